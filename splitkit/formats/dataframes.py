"""The `Table` interface for data in memory: a Polars, pandas or Arrow table, or a Hugging Face Dataset."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from splitkit.config.column_resolver import ColumnResolver, reject_duplicate_columns
from splitkit.core.arrays import iterate_chunks
from splitkit.core.arrow_types import ColumnBatch, convert_to_frame, convert_to_series, translate_int128_errors
from splitkit.core.parallel import map_in_parallel
from splitkit.errors import InvalidInputError, translate_errors
from splitkit.formats.dictionaries import UnifiedDictionaries, unify_dictionaries
from splitkit.formats.nesting import translate_depth_errors, validate_object_depth, validate_type_depth
from splitkit.formats.pandas_index import build_index_column, find_valid_index, resolve_range_indexes
from splitkit.formats.table import OutputLayout, RowBatch, Table
from splitkit.formats.text_columns import convert_schema_to_text, convert_values_to_text, validate_text_type
from splitkit.formats.writable_types import validate_date_range, validate_writable_types

LIST_TYPES = (list, tuple, set, np.ndarray)
BATCH_BYTES = 16 << 20
SAMPLE_ROW_COUNT = 1000


def is_frame(data: object) -> bool:
    """Test whether `data` is a Polars, pandas, Arrow or Hugging Face object, rather than a path or an array."""
    return (
        isinstance(data, pl.DataFrame | pl.LazyFrame | pa.Table | pa.RecordBatch)
        or hasattr(data, "iloc")
        or _is_datasets_instance(data, "Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
    )


def _is_datasets_instance(data: object, *class_names: str) -> bool:
    """Test for a class of Hugging Face's `datasets` without an import: if an instance exists, the library is loaded."""
    return any(isinstance(data, getattr(sys.modules.get("datasets"), name, ())) for name in class_names)


def convert_array_to_series(values: Any, name: str) -> pl.Series:
    """Convert a pandas, NumPy or Python sequence. Mixed types, such as 7 and "7", become text or lists of text."""
    validate_object_depth(values, name)
    with suppress(pa.ArrowException, OverflowError):
        return _convert_arrow_column(pa.array(values, from_pandas=True), name)
    if any(isinstance(value, LIST_TYPES) for value in values):
        lists = [list(map(_format_object, value if isinstance(value, LIST_TYPES) else [value])) for value in values]
        return pl.Series(lists, dtype=pl.List(pl.String))
    return pl.Series([_format_object(value) for value in values], dtype=pl.String)


def _convert_arrow_column(column: pa.Array | pa.ChunkedArray, name: str) -> pl.Series:
    validate_type_depth(column.type, name)
    return convert_to_series(column, name)


def _format_object(value: object) -> str | None:
    """Return `str(value)`, or None for None, NaN and the missing values of pandas."""
    is_missing = value is None or type(value).__name__ in ("NAType", "NaTType") or value != value
    return None if is_missing else str(value)


class FrameTable(Table):
    """A table in memory. A scan converts only its columns to Polars, and writing converts all columns to Arrow."""

    format = "parquet"

    def __init__(self, frame: Any, label: str = "The frame", text_entries: Sequence[str] = ()) -> None:
        """Wrap `frame`, and convert the columns that `text_entries`, the values of --text, name."""
        if _is_datasets_instance(frame, "DatasetDict", "IterableDatasetDict"):
            raise InvalidInputError(
                "A DatasetDict is already split.", f"Pass one of its splits: {', '.join(map(str, frame))}."
            )
        if _is_datasets_instance(frame, "IterableDataset"):
            raise InvalidInputError("An IterableDataset has no known row count.", "Load it without streaming=True.")
        if not is_frame(frame) or getattr(frame, "ndim", 2) != 2:
            raise InvalidInputError(f"Expected a Polars, pandas or Arrow table, but got {type(frame).__name__}.")
        self._is_dataset = _is_datasets_instance(frame, "Dataset")
        if self._is_dataset:
            # In this format, slices are undecoded Arrow tables in the row order of any `select` or `shuffle`.
            frame = frame.with_format("arrow")
        elif isinstance(frame, pl.LazyFrame):
            with translate_errors("compute the LazyFrame", "Fix its query."):
                frame = frame.collect()
        elif isinstance(frame, pa.RecordBatch):
            frame = pa.table(frame)
        self._frame, self._is_arrow = frame, self._is_dataset or isinstance(frame, pa.Table)
        names = [str(name) for name in (frame.column_names if self._is_arrow else frame.columns)]
        reject_duplicate_columns(names, label)
        self.columns, self.notes, self.files = ColumnResolver(names, label), [], []
        self._text_columns = self.columns.find_columns(text_entries)
        self._series_cache = {name: self._convert_column_to_text(name) for name in self._text_columns}

    @property
    def row_count(self) -> int:
        return len(self._frame)

    def get_dtype(self, name: str) -> pl.DataType:
        return self._get_series(name).dtype

    def add_column(self, name: str, values: pl.Series) -> FrameTable:
        """Return a copy with an additional column, which can be scanned but is not written."""
        table = copy(self)
        table.columns, table._series_cache = self.columns.add_names([name]), {**self._series_cache, name: values}
        return table

    def scan_columns[T](self, names: Sequence[str], function: Callable[[ColumnBatch, int], T]) -> Iterator[T]:
        columns = {name: self._get_series(name) for name in names}

        def process_chunk(chunk: slice) -> T:
            return function({name: series[chunk] for name, series in columns.items()}, chunk.stop - chunk.start)

        return map_in_parallel(process_chunk, iterate_chunks(self.row_count))

    def validate_output_format(self, output_format: str) -> None:
        validate_writable_types(self.get_output_layout().schema, output_format)
        if output_format == self.format:
            self._dictionaries.validate_orders()

    def get_output_layout(self) -> OutputLayout:
        schema, sample = self._dictionaries.schema, self._arrow_rows[:SAMPLE_ROW_COUNT]
        return OutputLayout(schema, uses_polars_writer=False, row_bytes=max(1, sample.nbytes // max(1, len(sample))))

    def iterate_batches(self, output_format: str) -> Iterator[RowBatch]:
        layout = self.get_output_layout()
        batch_row_count = max(1, BATCH_BYTES // layout.row_bytes)

        def load_batch(start: int) -> pa.Table | pl.DataFrame:
            batch = self._arrow_rows[start : start + batch_row_count]
            if self._is_dataset:  # A slice of a shuffled Dataset has one chunk per row.
                batch = pa.table(batch.combine_chunks().columns, schema=self._frame.features.arrow_schema)
            for name in self._text_columns:
                field, text = layout.schema.field(name), self._get_series(name).slice(start, batch_row_count).to_arrow()
                batch = batch.set_column(batch.schema.get_field_index(name), field, text.cast(field.type))
            if output_format == self.format:
                return self._dictionaries.encode_table(batch)
            return validate_date_range(convert_to_frame(batch), output_format)

        for start in range(0, self.row_count, batch_row_count):
            yield RowBatch(min(batch_row_count, self.row_count - start), partial(load_batch, start))

    @cached_property
    def _dictionaries(self) -> UnifiedDictionaries:
        schema = self._frame.features.arrow_schema if self._is_dataset else self._arrow_rows.schema
        for field in schema:
            validate_type_depth(field.type, field.name)
        # The features of a Dataset have no dictionary types, so the callback is called only for an Arrow table.
        return unify_dictionaries(convert_schema_to_text(schema, self._text_columns), lambda _: [self._arrow_rows])

    @cached_property
    def _arrow_rows(self) -> Any:
        """All rows as an Arrow table, or as a Dataset whose slices are Arrow tables."""
        if self._is_arrow:
            return self._frame if self._is_dataset else _materialize_range_index(self._frame)
        # A text column is replaced first, since its original values may have no Arrow type.
        text_series = {name: self._get_series(name) for name in self._text_columns}
        if isinstance(self._frame, pl.DataFrame):
            frame = self._frame.with_columns(values.alias(name) for name, values in text_series.items())
            return _convert_polars_to_arrow(frame, self.columns.table_label)
        frame = self._frame.rename(columns=str)
        for name, values in text_series.items():
            frame[name] = values.to_pandas().array
        return _convert_pandas_to_arrow(frame, self.columns.table_label)

    def _get_series(self, name: str) -> pl.Series:
        if name not in self._series_cache:
            self._series_cache[name] = self._convert_column(name)
        return self._series_cache[name]

    def _convert_column(self, name: str) -> pl.Series:
        """Convert the column `name` to an unnamed Polars series, with the type that it would have in a file."""
        index = self.columns.names.index(name)
        if isinstance(self._frame, pl.DataFrame):
            series = self._frame.to_series(index).alias("")
            validate_type_depth(series.dtype, name)
            if series.dtype == pl.Object:
                return convert_array_to_series(series.to_list(), name)
            if isinstance(series.dtype, pl.BaseExtension | pl.Map):
                with translate_depth_errors(self.columns.table_label):
                    return _convert_arrow_column(series.to_arrow(), name)
            return series
        if self._is_dataset:
            dataset = self._frame.select_columns(name)
            validate_type_depth(dataset.data.schema.field(name).type, name)
            chunks = [
                convert_to_series(dataset[chunk].combine_chunks().column(0), name)
                for chunk in iterate_chunks(self.row_count)
            ]
            return pl.concat(chunks) if chunks else convert_to_series(dataset[:0].column(0), name)
        if self._is_arrow:
            return _convert_arrow_column(self._frame.column(index), name)
        return convert_array_to_series(self._frame.iloc[:, index], name)

    def _convert_column_to_text(self, name: str) -> pl.Series:
        """Convert the column `name` for --text, or raise if its type has no text form."""
        index, values = self.columns.names.index(name), self._convert_column(name)
        # `values` has the storage type of an extension type, so the original type is validated too.
        if isinstance(self._frame, pl.DataFrame):
            if isinstance(self._frame.dtypes[index], pl.BaseExtension):
                validate_text_type(self._frame[:0, [index]].to_arrow().field(0))
        elif self._is_arrow:
            validate_text_type(self._frame[:0].field(index))
        elif hasattr(self._frame.iloc[:, index].array, "__arrow_array__"):
            validate_text_type(pa.field(name, pa.array(self._frame.iloc[:0, index]).type))
        if not values.dtype.is_integer():  # Arrow has no Int128.
            validate_text_type(pa.field(name, values.clear().to_arrow().type))
        return convert_values_to_text(values, name)


def _materialize_range_index(table: pa.Table) -> pa.Table:
    """Append the pandas RangeIndex in the metadata of `table` as a column, under the same rules as for a file."""
    index = find_valid_index(table.schema, len(table))
    schema = resolve_range_indexes(table.schema, [index])
    if len(schema) > table.num_columns:
        table = table.append_column(schema[-1], build_index_column(index, 0, len(table)))
    return table.replace_schema_metadata(schema.metadata)


def _convert_polars_to_arrow(frame: pl.DataFrame, label: str) -> pa.Table:
    for name, dtype in frame.schema.items():
        validate_type_depth(dtype, name)
        if dtype == pl.Object:  # Polars would export the objects' memory addresses.
            raise InvalidInputError(
                f"The column {name!r} holds Python objects, which no file format can store.",
                "Convert it to a Polars data type.",
            )
    with (
        translate_errors("store the frame", "Convert each column to a type that Arrow supports."),
        translate_int128_errors(label),
        translate_depth_errors(label),
    ):
        return frame.to_arrow()


def _convert_pandas_to_arrow(frame: Any, label: str) -> pa.Table:
    """Convert `frame` as `to_parquet` does, except that any index but the default RangeIndex becomes a column."""
    for name, values in frame.items():
        validate_object_depth(values, name)
    index = frame.index
    is_default = type(index).__name__ == "RangeIndex" and index.name is None and (index.start, index.step) == (0, 1)
    try:
        return pa.Table.from_pandas(frame, preserve_index=not is_default)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        cause = "; ".join(map(str, error.args))[:300]
        raise InvalidInputError(f"{label} cannot be stored: {cause}.", "Convert each column to one type.") from None
