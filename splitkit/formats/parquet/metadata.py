"""Opening a Parquet file with Arrow, and reading what the reader needs from its footer: schema, sizes and fragments."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from splitkit.config.column_resolver import reject_duplicate_columns
from splitkit.core.arrow_types import is_polars_compatible, iterate_leaf_arrays, translate_int128_errors
from splitkit.errors import InvalidInputError
from splitkit.formats.input_files import InputFile
from splitkit.formats.nesting import translate_depth_errors
from splitkit.formats.pandas_index import RangeIndex, find_valid_index
from splitkit.formats.unsupported import ENCRYPTED_PARQUET, build_unsupported_file_error

BATCH_BYTES = 32 << 20
SAMPLE_ROW_COUNT = 64
# One request to an object store takes as long as several megabytes, so a file up to this size is fetched whole.
SMALL_FILE_BYTES = 16 << 20
# In a larger file, adjacent column chunks are fetched in one request if their row groups are within this size.
MAX_PREBUFFER_BYTES = 128 << 20
_UNWRITABLE_TYPES = ("Variant", "Geometry", "Geography", "Interval")
# A line of a printed Parquet schema. The groups are its indentation, field name and logical type.
_SCHEMA_LINE_PATTERN = re.compile(r"^( +).*? field_id=-?\d+ (.*?)( \([A-Z].*\))?(?:;| \{)$", re.MULTILINE)
# The footer has no flag for checksums, but writers add them to all pages or none. The Thrift header of the first
# page starts with three required int32 fields, and the optional fourth one is the CRC.
_PREFIX_WITHOUT_CHECKSUM = re.compile(rb"PAR1(?:\x15[\x80-\xff]*[\x00-\x7f]){3}[^\x15]")


class RowGroupSize(NamedTuple):
    row_count: int
    encoded_bytes: int


@dataclass(frozen=True)
class ParquetFragment:
    """Consecutive row groups of one file."""

    file: InputFile
    row_group_indices: range
    first_row: int
    row_count: int
    size: int
    """The estimated decoded size in bytes."""
    compressed_bytes: int
    """The file's size, prorated by row count."""
    pandas_index: RangeIndex | None
    """The file's pandas index, if it is stored only in the metadata."""


@dataclass(frozen=True)
class ParquetFooter:
    file: InputFile
    schema: pa.Schema
    row_groups: list[RowGroupSize]
    has_int96: bool
    unwritable_types: dict[str, str]
    """By column, each Parquet logical type that Arrow reads as a simpler type and therefore cannot write back."""
    time_column_by_utc_flag: dict[bool, str]
    """One time-of-day column for each value of `isAdjustedToUTC` that occurs. Arrow's types lack this flag."""
    is_polars_readable: bool
    serialized_size: int

    @property
    def row_count(self) -> int:
        return sum(group.row_count for group in self.row_groups)

    @property
    def pandas_index(self) -> RangeIndex | None:
        return find_valid_index(self.schema, self.row_count)

    def iterate_fragments(self, row_bytes: int) -> Iterator[ParquetFragment]:
        """Merge consecutive row groups into non-empty fragments, given a decoded size of `row_bytes` per row."""
        pandas_index, file_row_count = self.pandas_index, self.row_count
        # The footer is parsed again for each fragment, so a large footer needs larger fragments.
        max_size = min(max(BATCH_BYTES, 16 * self.serialized_size), 4 * BATCH_BYTES)
        decoded_sizes = [max(group.encoded_bytes, group.row_count * row_bytes) for group in self.row_groups]
        start = first_row = row_count = size = 0
        for end, group in enumerate(self.row_groups, 1):
            row_count += group.row_count
            size += decoded_sizes[end - 1]
            if row_count and (end == len(self.row_groups) or size + decoded_sizes[end] > max_size):
                compressed_bytes = self.file.byte_count * row_count // file_row_count
                yield ParquetFragment(
                    self.file, range(start, end), first_row, row_count, size, compressed_bytes, pandas_index
                )
                start, first_row, row_count, size = end, first_row + row_count, 0, 0


@contextmanager
def open_parquet(file: InputFile, int96_unit: str | None = None, read_bytes: int = 0) -> Iterator[pq.ParquetFile]:
    """Open `file` with Arrow, and translate the errors of the `with` block.

    `read_bytes` is the stored size of the row groups that will be read. If it is 0, nothing is prefetched.
    """
    is_remote_read = read_bytes > 0 and not file.location.is_local
    with (
        file.location.translate_read_errors(),
        file.location.open_file() as stream,
        translate_int128_errors(file.label),
        translate_depth_errors(file.label),
        _translate_encryption_errors(file),
    ):
        is_fetched_whole = is_remote_read and file.byte_count <= SMALL_FILE_BYTES
        # Without pre_buffer=False and a buffer size, Arrow loads whole column chunks.
        yield pq.ParquetFile(
            pa.BufferReader(stream.read_buffer()) if is_fetched_whole else stream,
            pre_buffer=is_remote_read and read_bytes <= MAX_PREBUFFER_BYTES,
            buffer_size=1 << 20 if file.location.is_local else 16 << 20,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
        )


@contextmanager
def _translate_encryption_errors(file: InputFile) -> Iterator[None]:
    """Report encrypted columns. With a plaintext footer, they are detected only when they are read."""
    try:
        yield
    except OSError as error:
        if not re.search("[de][en]crypt", str(error).replace(file.location.path, ""), re.IGNORECASE):
            raise
        raise build_unsupported_file_error(file, *ENCRYPTED_PARQUET) from None


def read_footer(file: InputFile, int96_unit: str | None = None) -> ParquetFooter:
    """Read the footer of `file`, and reject duplicate column names and concatenated files."""
    with open_parquet(file, int96_unit) as parquet_file:
        metadata, schema = parquet_file.metadata, parquet_file.schema_arrow
        reject_duplicate_columns(schema.names, file.label)
        row_groups = [
            RowGroupSize(group.num_rows, group.total_byte_size)
            for group in map(metadata.row_group, range(metadata.num_row_groups))
        ]
        # `parquet_file.schema` forms a reference cycle, which would keep each footer until garbage collection.
        parquet_schema = pq.ParquetSchema(metadata)
        columns = list(parquet_schema)
        time_column_by_utc_flag = {
            json.loads(column.logical_type.to_json())["isAdjustedToUTC"]: column.path
            for column in columns
            if column.logical_type.type == "TIME"
        }
        is_polars_readable = (
            bool(_PREFIX_WITHOUT_CHECKSUM.match(file.prefix))  # Polars does not verify checksums.
            and all(map(is_polars_compatible, schema.types))
            and _is_metadata_polars_readable(metadata.metadata or {})
        )
        # Only `RowGroupMetaData.column` has the compressed sizes, and it aborts the process on a damaged footer.
        data_size = sum(group.encoded_bytes for group in row_groups)
        file.reject_concatenation(b"PAR1", data_size, file.byte_count - metadata.serialized_size)
        return ParquetFooter(
            file,
            schema,
            row_groups,
            has_int96=bool(_list_int96_paths(columns)),
            unwritable_types=_find_unwritable_types(parquet_schema),
            time_column_by_utc_flag=time_column_by_utc_flag,
            is_polars_readable=is_polars_readable,
            serialized_size=metadata.serialized_size,
        )


def _find_unwritable_types(parquet_schema: pq.ParquetSchema) -> dict[str, str]:
    """Map each top-level column that contains one of `_UNWRITABLE_TYPES` to that type's name."""
    # A VARIANT is a group, and only the printed schema shows the logical type of a group.
    schema_text = str(parquet_schema)
    if not any(f" ({type_name}" in schema_text for type_name in _UNWRITABLE_TYPES):
        return {}
    type_by_column, column_name = {}, ""
    for indentation, field_name, logical_type in _SCHEMA_LINE_PATTERN.findall(schema_text):
        if len(indentation) == 2:
            column_name = field_name
        for type_name in _UNWRITABLE_TYPES:
            if logical_type.startswith(f" ({type_name}"):
                type_by_column[column_name] = type_name.upper()
    return type_by_column


def _is_metadata_polars_readable(metadata: dict[bytes, bytes]) -> bool:
    """Test the key-value metadata. Polars fails on some types of the Arrow schema in it, even in unread columns."""
    try:
        b"".join([*metadata, *metadata.values()]).decode()
    except UnicodeDecodeError:
        return False
    return b"ARROW:schema" not in metadata or _is_arrow_schema_polars_compatible(metadata[b"ARROW:schema"])


@lru_cache(1)  # The files of a table usually have the same schema.
def _is_arrow_schema_polars_compatible(encoded_schema: bytes) -> bool:
    return all(map(is_polars_compatible, pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded_schema))).types))


def measure_decoded_row_bytes(footer: ParquetFooter) -> int:
    """Measure the decoded size of a row on a sample. The footer's sizes omit the repetitions of dictionary values."""
    bit_widths = {field.name: field.type.bit_width for field in footer.schema if pa.types.is_primitive(field.type)}
    variable_width_names = [
        field.name for field in footer.schema if not (field.name in bit_widths or pa.types.is_dictionary(field.type))
    ]
    group_index = next((index for index, group in enumerate(footer.row_groups) if group.row_count), None)
    sample = None
    if variable_width_names and group_index is not None:
        with open_parquet(footer.file, read_bytes=footer.row_groups[group_index].encoded_bytes) as parquet_file:
            batches = parquet_file.iter_batches(
                SAMPLE_ROW_COUNT, [group_index], variable_width_names, use_threads=False
            )
            sample = next(batches, None)
    return int(sum(bit_widths.values()) // 8 + (sample.nbytes // sample.num_rows if sample else 0))


def _list_int96_paths(columns: Iterable[pq.ColumnSchema]) -> list[str]:
    return [column.path for column in columns if column.physical_type == "INT96"]


def choose_int96_unit(files: list[InputFile]) -> str:
    """Scan the INT96 timestamps of `files`, and return "ns" if a value needs that precision and "us" otherwise.

    Microseconds are preferred because Spark cannot read nanoseconds, and 9999-12-31 overflows in them.
    """
    out_of_range_file = nanosecond_file = None
    for file in files:
        with open_parquet(file, "us") as microsecond_reader, open_parquet(file, "ns") as nanosecond_reader:
            paths = _list_int96_paths(microsecond_reader.schema)
            batch_pairs = zip(
                microsecond_reader.iter_batches(columns=paths),
                nanosecond_reader.iter_batches(columns=paths),
                strict=True,
            )
            for batch_pair in batch_pairs:
                microseconds, nanoseconds = map(_extract_timestamps, batch_pair)
                out_of_range_file = file if (np.abs(microseconds) >= 2**63 // 1000).any() else out_of_range_file
                nanosecond_file = file if (microseconds * 1000 != nanoseconds).any() else nanosecond_file
    if out_of_range_file and nanosecond_file:
        raise InvalidInputError(
            f"{out_of_range_file.label} has INT96 timestamps outside the years 1677-2262, and {nanosecond_file.label} "
            "has some with nanoseconds. No Arrow type can represent both.",
            "Rewrite the timestamps in microseconds.",
        )
    return "ns" if nanosecond_file else "us"


def _extract_timestamps(batch: pa.RecordBatch) -> NDArray[np.int64]:
    """Concatenate the non-null timestamps of all columns, including nested ones, as integers."""
    leaves = (*iterate_leaf_arrays(column) for column in batch.columns)
    return np.concatenate(
        [leaf.drop_null().view(pa.int64()).to_numpy() for leaf in leaves if pa.types.is_timestamp(leaf.type)]
    )
