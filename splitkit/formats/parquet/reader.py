"""The Parquet reader. Polars reads local files whose types it preserves, and Arrow reads all others."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import polars as pl
import pyarrow as pa

from splitkit.core.arrow_types import is_polars_compatible
from splitkit.errors import InvalidInputError
from splitkit.formats.input_files import InputFile, map_over_files
from splitkit.formats.parquet.metadata import (
    BATCH_BYTES,
    ParquetFragment,
    choose_int96_unit,
    measure_decoded_row_bytes,
    open_parquet,
    read_footer,
)
from splitkit.formats.parquet.writer import is_preserved_by_polars
from splitkit.formats.table import OutputLayout, ReaderConfig, RowBatch, group_by_size, scale_batch_bytes
from splitkit.formats.typed_table import DecodedBatch, TypedTable, concatenate_tables

# Up to this decoded size, each thread decodes a fragment by itself. A larger one is divided among the threads.
MAX_THREAD_DECODED_BYTES = 100 << 20
# The compressed bytes are in memory at the same time, so the sum of both has a limit too.
MAX_THREAD_TOTAL_BYTES = 160 << 20
_ASSIGN_HINT = "or get each row's split from splitkit.assign and write the files with the program that wrote the input"


def is_parquet(file: InputFile) -> bool:
    # PAR1 followed by text is a CSV column name. An encrypted column starts with its 32-bit length.
    return bool(re.match(rb"PAR1([^\t\n\r -~]|..\0\0)", file.prefix, re.DOTALL))


class ParquetTable(TypedTable[ParquetFragment]):
    def __init__(self, files: list[InputFile], config: ReaderConfig) -> None:
        for file in files:
            file.reject_compression("Parquet")
        footers = map_over_files(read_footer, files, files[0].location)
        self._int96_unit = None
        if int96_files := [footer.file for footer in footers if footer.has_int96]:
            self._int96_unit = choose_int96_unit(int96_files)
            footers = [read_footer(file, self._int96_unit) for file in files]
        schemas = [footer.schema for footer in footers]
        super().__init__(files, schemas, [footer.pandas_index for footer in footers], config)
        names = schemas[0].names
        self._is_polars_readable = not self._int96_unit and all(
            footer.is_polars_readable and footer.file.location.is_local and footer.schema.names == names
            for footer in footers
        )
        largest_footer = max(footers, key=lambda footer: sum(group.encoded_bytes for group in footer.row_groups))
        row_bytes = measure_decoded_row_bytes(largest_footer)
        self.fragments = [*footer.iterate_fragments(row_bytes) for footer in footers]
        self._unwritable_types = {**footer.unwritable_types for footer in footers}
        self._time_column_by_utc_flag = {**footer.time_column_by_utc_flag for footer in footers}

    @cached_property
    def _output_layout(self) -> OutputLayout:
        uses_polars_writer = all(map(is_polars_compatible, self.schema.types)) and is_preserved_by_polars(self.schema)
        times_in_utc = True in self._time_column_by_utc_flag
        return OutputLayout(self._dictionaries.schema, uses_polars_writer, self._estimate_row_bytes(), times_in_utc)

    def get_output_layout(self) -> OutputLayout:
        return self._output_layout

    def validate_output_format(self, output_format: str) -> None:
        for name, type_name in self._unwritable_types.items():
            raise InvalidInputError(
                f"The column {name!r} has the type {type_name}, which splitkit can read but not write.",
                f"Store it as text or drop it, {_ASSIGN_HINT}.",
            )
        if len(time_columns := self._time_column_by_utc_flag) > 1:
            raise InvalidInputError(
                f"The times of day in {time_columns[True]!r} have a zone and those in {time_columns[False]!r} have "
                "none, and splitkit cannot write both types to one file.",
                f"Convert one of the columns, {_ASSIGN_HINT}.",
            )
        super().validate_output_format(output_format)

    def _read_batches(self, names: list[str], as_arrow: bool) -> Iterator[DecodedBatch]:
        """Yield small fragments whole, for any thread to decode. Decode a large one on all cores, and slice it."""
        stored_names = [name for name in names if name in self._stored_columns]
        schema = pa.schema([self.schema.field(name) for name in names])
        uses_polars = (
            not as_arrow
            and self._is_polars_readable
            and stored_names == names
            and not any(name in self._text_columns for name in names)
            # Polars interprets these names as patterns, even in a list of columns.
            and not any(name == "*" or name.startswith("^") for name in names)
        )
        expected_schema = pl.Schema(schema) if uses_polars else None

        def load_fragments(fragments: list[ParquetFragment]) -> pl.DataFrame | pa.Table:
            if uses_polars:
                # If Polars fails or returns other types, Arrow reads the file and reports any error.
                with suppress(pl.exceptions.PolarsError, OSError):
                    if (frame := _read_with_polars(fragments, names)).schema == expected_schema:
                        return frame
            tables = [*self._read_with_arrow(fragment, schema, use_threads=False) for fragment in fragments]
            return concatenate_tables(tables, as_arrow)

        for fragments in group_by_size(self.fragments, lambda fragment: fragment.size, BATCH_BYTES):
            fragment = fragments[0]  # A fragment that exceeds `BATCH_BYTES` is the only one in its group.
            max_size = min(MAX_THREAD_DECODED_BYTES, MAX_THREAD_TOTAL_BYTES - fragment.compressed_bytes)
            if fragment.size <= max_size or not stored_names:
                yield RowBatch(sum(fragment.row_count for fragment in fragments), partial(load_fragments, fragments))
            elif not uses_polars or _should_stream(fragment, len(self.schema)):
                for table in self._read_with_arrow(fragment, schema, use_threads=True):
                    yield RowBatch(table.num_rows, partial(concatenate_tables, [table], as_arrow))
            else:
                frame, batch_row_count = load_fragments(fragments), self._compute_batch_row_count(fragment)
                for start in range(0, fragment.row_count, batch_row_count):
                    row_count = min(batch_row_count, fragment.row_count - start)
                    yield RowBatch(row_count, partial(frame.slice, start, batch_row_count))
                del frame

    def _read_dictionary_columns(self, names: list[str]) -> Iterator[pa.Table]:
        if sum(len(fragment.row_group_indices) for fragment in self.fragments) > 1:
            schema = pa.schema([self.schema.field(name) for name in names])
            for fragment in self.fragments:
                # With compressed_bytes=0, only these columns of a remote file are fetched.
                yield from self._read_with_arrow(replace(fragment, compressed_bytes=0), schema, use_threads=True)

    def _compute_batch_row_count(self, fragment: ParquetFragment) -> int:
        batch_bytes = scale_batch_bytes(BATCH_BYTES // 2, len(self.schema))
        return max(1, fragment.row_count * batch_bytes // max(batch_bytes, fragment.size))

    def _read_with_arrow(
        self, fragment: ParquetFragment, schema: pa.Schema, *, use_threads: bool
    ) -> Iterator[pa.Table]:
        """Read the columns of `schema` in small batches, on which Arrow is twice as fast as on a whole row group."""
        batch_row_count, first_row = self._compute_batch_row_count(fragment), fragment.first_row
        # Arrow needs at least one column to count the rows.
        stored_names = [name for name in schema.names if name in self._stored_columns] or self.schema.names[:1]
        with open_parquet(fragment.file, self._int96_unit, fragment.compressed_bytes) as parquet_file:
            # Each row group is read separately, because Arrow cannot concatenate nested dictionaries across them.
            for index in fragment.row_group_indices:
                for batch in parquet_file.iter_batches(batch_row_count, [index], stored_names, use_threads=use_threads):
                    yield self._convert_batch(batch, schema, fragment.file, first_row, fragment.pandas_index)
                    first_row += batch.num_rows


def _should_stream(fragment: ParquetFragment, column_count: int) -> bool:
    """Test whether Arrow should stream `fragment`, which Polars would decode whole.

    Arrow buffers one page per column and has a higher cost per value. It is therefore used neither for a wide table nor
    for its default row group of 2**20 short rows.
    """
    return fragment.size > max(column_count * (512 << 10), min(fragment.row_count, 1 << 20) * 200)


def _read_with_polars(fragments: list[ParquetFragment], names: list[str]) -> pl.DataFrame:
    """Read the columns `names` of consecutive `fragments`, which may span several files."""
    paths = list(dict.fromkeys(fragment.file.location.path for fragment in fragments))
    row_count = sum(fragment.row_count for fragment in fragments)
    scan = pl.scan_parquet(paths, glob=False, hive_partitioning=False)
    frame = scan.slice(fragments[0].first_row, row_count).select(names).collect()
    return frame.rechunk() if len(paths) > 1 else frame
