"""The reader of Arrow IPC: both the file format (Feather version 2) and the stream format, which Hugging Face uses."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice

import pyarrow as pa

from splitkit.config.column_resolver import reject_duplicate_columns
from splitkit.core.arrow_types import replace_view_types, translate_int128_errors
from splitkit.errors import InvalidInputError
from splitkit.formats.input_files import SEARCH_BLOCK_BYTES, InputFile, map_over_files
from splitkit.formats.nesting import translate_depth_errors, validate_type_depth
from splitkit.formats.pandas_index import RangeIndex, find_valid_index
from splitkit.formats.table import OutputLayout, ReaderConfig, RowBatch, group_by_size
from splitkit.formats.typed_table import DecodedBatch, TypedTable, concatenate_tables

BATCH_BYTES = 16 << 20
FILE_MAGIC = b"ARROW1\0\0"

type IpcReader = pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader


def is_ipc(file: InputFile) -> bool:
    # A stream starts with a continuation marker and the 32-bit size of its schema message.
    return file.prefix.startswith(FILE_MAGIC) or bool(re.match(rb"\xff{4}...\0", file.prefix, re.DOTALL))


@dataclass(frozen=True)
class IpcFragment:
    """Consecutive record batches of one file. A stream has no random access, so it is a single fragment."""

    file: InputFile
    batch_indices: range
    first_row: int
    row_count: int
    size: int
    pandas_index: RangeIndex | None


class IpcTable(TypedTable[IpcFragment]):
    def __init__(self, files: list[InputFile], config: ReaderConfig) -> None:
        schemas, indexes, fragments_by_file = zip(*map_over_files(_inspect_file, files, files[0].location), strict=True)
        super().__init__(files, list(map(_replace_schema_views, schemas)), list(indexes), config)
        self.fragments = [*fragments for fragments in fragments_by_file]

    def get_output_layout(self) -> OutputLayout:
        return OutputLayout(self._dictionaries.schema, uses_polars_writer=False, row_bytes=self._estimate_row_bytes())

    def _read_dictionary_columns(self, names: list[str]) -> Iterator[pa.Table]:
        return (*self._read_slices(fragment, names, fragment.row_count) for fragment in self.fragments)

    def _read_batches(self, names: list[str], as_arrow: bool) -> Iterator[DecodedBatch]:
        for fragment in self.fragments:
            max_row_count = max(1, BATCH_BYTES * fragment.row_count // fragment.size)
            for tables in group_by_size(self._read_slices(fragment, names, max_row_count), len, max_row_count):
                yield RowBatch(sum(map(len, tables)), partial(concatenate_tables, tables, as_arrow))

    def _read_slices(self, fragment: IpcFragment, names: list[str], max_row_count: int) -> Iterator[pa.Table]:
        """Read the columns `names` of each record batch, in slices of at most `max_row_count` rows."""
        with _open_reader(fragment.file) as reader:
            file_schema = reader.schema
        field_indices = sorted(file_schema.get_field_index(name) for name in names if name in self._stored_columns)
        schema, first_row = pa.schema([self.schema.field(name) for name in names]), fragment.first_row
        # Arrow reads all fields if the list is empty, but one suffices to count the rows.
        with _open_reader(fragment.file, field_indices or [0]) as reader:
            for batch in _read_record_batches(reader, fragment.batch_indices):
                # Arrow maps the buffers without validation, so a damaged offset would crash the process.
                batch.validate(full=True)
                table = (
                    self._convert_batch(batch, schema, fragment.file, first_row, fragment.pandas_index)
                    if names
                    else batch
                )
                for start in range(0, batch.num_rows, max_row_count):
                    yield table.slice(start, max_row_count)
                first_row += batch.num_rows


def _inspect_file(file: InputFile) -> tuple[pa.Schema, RangeIndex | None, list[IpcFragment]]:
    """Read and validate the schema and the pandas index of `file`, and divide it into non-empty fragments."""
    with _open_reader(file) as reader:
        schema, is_seekable = reader.schema, isinstance(reader, pa.ipc.RecordBatchFileReader)
        reject_duplicate_columns(schema.names, file.label)
        for field in schema:
            validate_type_depth(field.type, field.name)
        batches = _read_record_batches(reader)
        row_bytes = next((max(1, batch.nbytes // batch.num_rows) for batch in batches if batch.num_rows), 0)
    # No footer has the row counts, so the first column of each batch is read.
    with _open_reader(file, [0] if schema.names else None, validate_end=True) as reader:
        row_counts = [batch.num_rows for batch in _read_record_batches(reader)]
    pandas_index = find_valid_index(schema, sum(row_counts))
    row_bytes = max(row_bytes, file.byte_count // max(1, sum(row_counts)))
    fragments, first_row = [], 0
    max_size = BATCH_BYTES if is_seekable else float("inf")
    for indices in group_by_size(range(len(row_counts)), lambda index: row_counts[index] * row_bytes, max_size):
        row_count = sum(row_counts[index] for index in indices)
        batch_indices = range(indices[0], indices[-1] + 1)
        fragments.append(IpcFragment(file, batch_indices, first_row, row_count, row_count * row_bytes, pandas_index))
        first_row += row_count
    return schema, pandas_index, [fragment for fragment in fragments if fragment.row_count]


@contextmanager
def _open_reader(
    file: InputFile, field_indices: list[int] | None = None, *, validate_end: bool = False
) -> Iterator[IpcReader]:
    """Open `file` to read the fields `field_indices`, or all fields.

    With `validate_end`, the caller must read all batches, and data outside of them is an error: of several concatenated
    files, Arrow silently reads only one.
    """
    options = pa.ipc.IpcReadOptions(included_fields=field_indices, use_threads=False)
    with file.open_stream() as stream, translate_int128_errors(file.label), translate_depth_errors(file.label):
        if file.prefix.startswith(FILE_MAGIC):
            file.reject_compression("Arrow")
            yield pa.ipc.open_file(stream, options=options)
            if validate_end:
                file.reject_concatenation(b"ARROW1", *_read_data_bounds(stream))
        else:
            yield pa.ipc.open_stream(stream, options=options)
            while validate_end and (block := stream.read(SEARCH_BLOCK_BYTES)):
                if block.strip(b"\0"):  # Only zero padding may follow the end-of-stream marker.
                    raise InvalidInputError(
                        f"{file.label} has bytes after the end of its Arrow stream, so it is damaged or consists of "
                        "several concatenated streams.",
                        "Pass each stream as a separate file.",
                    )


def _read_data_bounds(stream: pa.NativeFile) -> tuple[int, int]:
    """Read the end offset of the last record batch and the start offset of the footer. PyArrow exposes neither."""
    footer_end = stream.size() - len(b"size" + b"ARROW1")
    footer_size = int.from_bytes(stream.read_at(4, footer_end), "little")
    footer = stream.read_at(footer_size, footer_end - footer_size)

    def unpack_integer(format_code: str, offset: int) -> int:
        return int(struct.unpack_from(f"<{format_code}", footer, offset)[0])

    # The footer is a FlatBuffers table, whose fourth field is a vector of (offset, metadata size, body size).
    table_start = unpack_integer("I", 0)
    vtable_start = table_start - unpack_integer("i", table_start)
    data_end = 0
    if unpack_integer("H", vtable_start) > 10 and (field_offset := unpack_integer("H", vtable_start + 10)):
        vector_start = table_start + field_offset + unpack_integer("I", table_start + field_offset)
        blocks = footer[vector_start + 4 : vector_start + 4 + 24 * unpack_integer("I", vector_start)]
        data_end = max(map(sum, struct.iter_unpack("<qi4xq", blocks)), default=0)
    return data_end, footer_end - footer_size


def _read_record_batches(reader: IpcReader, batch_indices: range | None = None) -> Iterator[pa.RecordBatch]:
    """Read the batches `batch_indices`, or all batches. For a stream, the range must start at 0."""
    if isinstance(reader, pa.ipc.RecordBatchStreamReader):
        return islice(reader, batch_indices.stop if batch_indices else None)
    return map(reader.get_batch, batch_indices or range(reader.num_record_batches))


def _replace_schema_views(schema: pa.Schema) -> pa.Schema:
    """Replace the view types that Polars writes, which Arrow can neither filter nor store in a dictionary."""
    return pa.schema([field.with_type(replace_view_types(field.type)) for field in schema], schema.metadata)
