"""Conversion of a pandas RangeIndex, which a file stores only in its metadata, into a column.

The rows of a split are not contiguous, so a range cannot describe their index.
"""

import json
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from splitkit.formats.schema_metadata import PANDAS_KEY, edit_metadata


class RangeIndex(NamedTuple):
    name: str | None
    values: range


def _parse_range_index(schema: pa.Schema) -> RangeIndex | None:
    try:
        (index,) = json.loads(schema.metadata[PANDAS_KEY])["index_columns"]
        return RangeIndex(index["name"], range(index["start"], index["stop"], index["step"]))
    except KeyError, TypeError, ValueError:
        return None


def find_valid_index(schema: pa.Schema, row_count: int) -> RangeIndex | None:
    """Ignore an index of another length, as PyArrow does: the table was sliced or extended after pandas wrote it."""
    index = _parse_range_index(schema)
    return index if index and len(index.values) == row_count else None


def _is_informative(index: RangeIndex) -> bool:
    """Test whether `index` differs from the default index, which only numbers the rows."""
    return index.name is not None or index.values != range(len(index.values))


def resolve_range_indexes(schema: pa.Schema, indexes: list[RangeIndex | None]) -> pa.Schema:
    """Append a column for the valid `indexes`, one per file, if they are named or not the default index."""
    valid_indexes = [index for index in indexes if index]
    name = next((index.name for index in valid_indexes if index.name is not None), None)
    if name is not None or (all(indexes) and any(map(_is_informative, valid_indexes))):
        return _append_index_column(schema, name)
    if (stale_index := _parse_range_index(schema)) and _is_informative(stale_index):
        # pandas would apply it to an output that happens to have its length.
        return edit_metadata(schema, PANDAS_KEY, lambda content: content.update(index_columns=[]))
    return schema


def _append_index_column(schema: pa.Schema, name: str | None) -> pa.Schema:
    column = "__index_level_0__" if name is None or name in schema.names else str(name)

    def declare_index(content: Any) -> None:
        content["index_columns"] = [column]
        content["columns"].append(
            {"name": name, "field_name": column, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        )

    return edit_metadata(schema.append(pa.field(column, pa.int64())), PANDAS_KEY, declare_index)


def build_index_column(index: RangeIndex | None, first_row: int, row_count: int) -> pa.Array:
    """Build `row_count` values of `index` from `first_row` on, or nulls for a file without a valid index."""
    if index is None:
        return pa.nulls(row_count, pa.int64())
    values = index.values[first_row : first_row + row_count]
    return pl.Series(np.arange(values.start, values.stop, values.step)).to_arrow()
