"""The array-like values that scikit-learn passes as `y` and `groups`, converted to columns."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from splitkit.config.value_paths import ValuePath
from splitkit.errors import InvalidOptionError
from splitkit.formats.dataframes import FrameTable, convert_array_to_series, is_frame
from splitkit.values.nested_fields import select_path


def is_table(values: Any) -> bool:
    """Unlike `is_frame`, false for a pandas Series."""
    return is_frame(values) and getattr(values, "ndim", 2) == 2


def read_column(table: FrameTable, path: ValuePath) -> pl.Series:
    batches = table.scan_columns([path.column], lambda cells, _: select_path(cells[path.column], path))
    return pl.concat(batches) if table.row_count else pl.Series()


def convert_to_columns(values: Any, parameter: str) -> list[pl.Series]:
    """Return one Series per column. A Series of lists, or a list of rows of different lengths, is one list column."""
    if isinstance(values, pl.Series):
        values = values.to_frame(parameter)
    if is_table(values):
        table = FrameTable(values)
        return [read_column(table, ValuePath(name)) for name in table.columns.names]
    if hasattr(values, "toarray"):
        values = values.toarray()
    if isinstance(values, list | tuple):
        is_nested = all(isinstance(row, list | tuple | np.ndarray) for row in values)
        is_matrix = is_nested and len(set(map(len, values))) == 1 and len(values[0]) > 0
        columns = list(zip(*values, strict=True)) if is_matrix else [values]
    else:
        dimension_count = getattr(values, "ndim", 1 if hasattr(values, "__len__") else 0)
        if dimension_count not in (1, 2):
            raise InvalidOptionError(
                f"{parameter} has {dimension_count} dimensions.", "Pass a vector, a matrix or a frame."
            )
        columns = list(np.asarray(values).T) if dimension_count == 2 else [values]
    return [convert_array_to_series(column, parameter) for column in columns]


def convert_labels(y: Any) -> list[pl.Series]:
    """Return the columns to stratify by.

    An indicator matrix becomes one column of label lists: with many labels, that is balanced faster and more evenly
    than a column of two classes per label.
    """
    if hasattr(y, "tocsr") and y.ndim == 2 and _is_indicator(y.shape[1], (matrix := y.tocsr()).data):
        return [_build_label_lists(matrix)]
    columns = convert_to_columns(y, "y")
    vectors = _unpack_vectors(columns[0]) if len(columns) == 1 else columns
    if all(column.dtype.is_numeric() or column.dtype == pl.Boolean for column in vectors) and vectors:
        matrix = np.column_stack([column.to_numpy() for column in vectors])
        if _is_indicator(len(vectors), matrix):
            return [_build_label_lists(matrix)]
    return columns


def _unpack_vectors(column: pl.Series) -> list[pl.Series]:
    """Return one Series per index if `column` holds lists of one length, as multi-hot vectors are."""
    if isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    if not isinstance(column.dtype, pl.List) or column.has_nulls() or column.list.len().n_unique() != 1:
        return []
    return [column.list.get(index) for index in range(len(column[0]))]


def _is_indicator(column_count: int, values: Any) -> bool:
    return column_count > 1 and bool(((values == 0) | (values == 1)).all())


def _build_label_lists(matrix: Any) -> pl.Series:
    row_indices, column_indices = matrix.nonzero()
    offsets = np.searchsorted(row_indices, np.arange(matrix.shape[0] + 1))
    return pl.Series(pa.LargeListArray.from_arrays(offsets, column_indices.astype(np.int64)))
