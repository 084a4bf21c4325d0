"""The base class of the Parquet and Arrow IPC readers, whose files store their schema.

It unifies the files' schemas, applies --text, and adds the columns that no file stores: Hive partition columns and a
pandas RangeIndex.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import polars as pl
import pyarrow as pa

from splitkit.config.column_resolver import ColumnResolver
from splitkit.core.arrow_types import ColumnBatch, cast_losslessly, convert_to_frame, convert_to_series
from splitkit.core.parallel import map_in_parallel
from splitkit.formats.dictionaries import UnifiedDictionaries, unify_dictionaries
from splitkit.formats.hive_partitions import HivePartitions
from splitkit.formats.input_files import InputFile
from splitkit.formats.pandas_index import RangeIndex, build_index_column, resolve_range_indexes
from splitkit.formats.schema_metadata import merge_metadata
from splitkit.formats.schemas import unify_schemas
from splitkit.formats.table import FileFragment, FileTable, ReaderConfig, RowBatch, convert_to_column_batch
from splitkit.formats.text_columns import convert_schema_to_text, convert_values_to_text
from splitkit.formats.writable_types import validate_date_range, validate_writable_types

type DecodedBatch = RowBatch[pl.DataFrame | pa.Table]


class TypedTable[Fragment: FileFragment](FileTable[Fragment]):
    format = "parquet"

    def __init__(
        self, files: list[InputFile], schemas: list[pa.Schema], indexes: list[RangeIndex | None], config: ReaderConfig
    ) -> None:
        """Build the table's schema from `schemas` and the pandas `indexes`, which have one entry per file."""
        self.files, self.notes = files, list(config.notes)
        labels, self._stored_columns = [file.label for file in files], set(schemas[0].names)
        # An output has its final types and columns, even if it dates from when --text did not apply to Parquet.
        if config.is_splitkit_output:
            indexes = [None] * len(files)
        all_names = dict.fromkeys([*resolve_range_indexes(schemas[0], indexes).names, *files[0].partition_values])
        text_entries = () if config.is_splitkit_output else config.options.text
        self._text_columns = ColumnResolver(list(all_names), config.label).find_columns(text_entries)
        # Each schema is converted before unification, so that the files may differ in the type of a text column.
        text_schemas = [convert_schema_to_text(schema, self._text_columns) for schema in schemas]
        schema = merge_metadata(unify_schemas(labels, text_schemas), labels, schemas)
        self.schema = convert_schema_to_text(resolve_range_indexes(schema, indexes), self._text_columns)
        self._hive_partitions = HivePartitions.from_files(files, self._stored_columns, self._text_columns)
        for name in self._hive_partitions.names:
            column_type = self._hive_partitions.build_column(name, files[0], 1).to_arrow().type
            self.schema = self.schema.append(pa.field(name, column_type))
        self.columns = ColumnResolver(self.schema.names, config.label)

    @abstractmethod
    def _read_batches(self, names: list[str], as_arrow: bool) -> Iterator[DecodedBatch]:
        """Read the columns `names`, as Arrow tables with the types of `schema` or else as Polars frames."""

    @abstractmethod
    def _read_dictionary_columns(self, names: list[str]) -> Iterator[pa.Table]:
        """Read the columns `names` for `unify_dictionaries`."""

    @cached_property
    def _dictionaries(self) -> UnifiedDictionaries:
        return unify_dictionaries(self.schema, self._read_dictionary_columns)

    def get_dtype(self, name: str) -> pl.DataType:
        return convert_to_series(pa.chunked_array([], self.schema.field(name).type), name).dtype

    def validate_output_format(self, output_format: str) -> None:
        validate_writable_types(self.schema, output_format)
        if output_format == self.format:
            self._dictionaries.validate_orders()

    def scan_columns[T](self, names: Sequence[str], function: Callable[[ColumnBatch, int], T]) -> Iterator[T]:
        def process_batch(batch: DecodedBatch) -> T:
            return function(convert_to_column_batch(batch.load(), names) if names else {}, batch.row_count)

        return map_in_parallel(process_batch, self._read_batches(list(names), as_arrow=False))

    def iterate_batches(self, output_format: str) -> Iterator[RowBatch]:
        is_parquet_output = output_format == self.format
        if is_parquet_output and self.get_output_layout().uses_polars_writer:
            return self._read_batches(self.schema.names, as_arrow=False)

        def load_batch(batch: DecodedBatch) -> pa.Table | pl.DataFrame:
            if is_parquet_output:
                return self._dictionaries.encode_table(batch.load())
            return validate_date_range(batch.load(), output_format)

        batches = self._read_batches(self.schema.names, as_arrow=is_parquet_output)
        return (RowBatch(batch.row_count, partial(load_batch, batch)) for batch in batches)

    def _estimate_row_bytes(self) -> int:
        return max([1, *(fragment.size // fragment.row_count for fragment in self.fragments)])

    def _convert_batch(
        self, batch: pa.RecordBatch, schema: pa.Schema, file: InputFile, first_row: int, index: RangeIndex | None
    ) -> pa.Table:
        """Convert a `batch` that starts at `first_row` of `file` to `schema`, and build the columns that it lacks."""
        columns = []
        for name in schema.names:
            if name in self._stored_columns:
                column = batch[name]
            elif name in self._hive_partitions.names:
                column = self._hive_partitions.build_column(name, file, batch.num_rows).to_arrow()
            else:
                column = build_index_column(index, first_row, batch.num_rows)
            if name in self._text_columns:
                column = convert_values_to_text(convert_to_series(column, name), name).to_arrow()
            columns.append(cast_losslessly(column, schema.field(name).type))
        return pa.Table.from_arrays(columns, schema=schema)


def concatenate_tables(tables: list[pa.Table], as_arrow: bool) -> pa.Table | pl.DataFrame:
    table = pa.concat_tables(tables)
    return table if as_arrow else convert_to_frame(table)
