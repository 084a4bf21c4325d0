"""Inspection of nested Arrow types, and conversion from Arrow to Polars that works around the defects of both."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from splitkit.core.arrays import IntArray
from splitkit.errors import InvalidInputError

type ColumnBatch = dict[str, pl.Series]
"""Series by column name. The series themselves are unnamed, because Polars reads a name such as ^a$ as a regex."""
type ArrowColumn = pa.Array | pa.ChunkedArray

_POLARS_COMPATIBLE_TYPES = {
    *(pa.type_for_alias(name) for name in ("bool", "float", "double", "date32")),
    *(pa.type_for_alias(f"{sign}int{bit_count}") for sign in ("", "u") for bit_count in (8, 16, 32, 64)),
    *(pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()),
    *(pa.timestamp(unit, zone) for unit in ("ms", "us", "ns") for zone in (None, "UTC")),
}
_TICKS_PER_DAY: frozendict[str | None, float] = frozendict({"ms": 864e5, "us": 864e8, "ns": 864e11})
_MAX_DAYS_FROM_EPOCH = 10_000_000


def is_polars_compatible(data_type: pa.DataType) -> bool:
    """Test whether Polars represents `data_type` without loss, including all nested types."""
    if types.is_list(data_type) or types.is_large_list(data_type) or types.is_struct(data_type):
        return all(is_polars_compatible(data_type.field(index).type) for index in range(data_type.num_fields))
    return not isinstance(data_type, pa.BaseExtensionType) and data_type in _POLARS_COMPATIBLE_TYPES


def is_any_list(data_type: pa.DataType) -> bool:
    """Test for all five list layouts of Arrow."""
    is_variable_size = types.is_list(data_type) or types.is_large_list(data_type)
    is_view = types.is_list_view(data_type) or types.is_large_list_view(data_type)
    return bool(is_variable_size or is_view or types.is_fixed_size_list(data_type))


def is_out_of_calendar_range(values: pl.Series) -> pl.Series:
    """Return a mask of the dates or timestamps that cannot be formatted. Databases store 'infinity' as such a value."""
    ticks_per_day = _TICKS_PER_DAY.get(getattr(values.dtype, "time_unit", None), 1)
    return (values.to_physical().cast(pl.Float64).abs() / ticks_per_day > _MAX_DAYS_FROM_EPOCH).fill_null(False)


def iterate_nested_fields(field: pa.Field) -> Iterator[pa.Field]:
    """Yield `field` and all of its descendants, in pre-order."""
    yield field
    for index in range(field.type.num_fields):
        yield from iterate_nested_fields(field.type.field(index))


def iterate_leaf_arrays(column: ArrowColumn) -> Iterator[pa.Array]:
    """Yield the non-nested arrays that hold the values of `column`."""
    if isinstance(column, pa.ChunkedArray):
        for chunk in column.chunks:
            yield from iterate_leaf_arrays(chunk)
    elif types.is_struct(column.type):
        for child in column.flatten():
            yield from iterate_leaf_arrays(child)
    elif column.type.num_fields:
        yield from iterate_leaf_arrays(column.values)
    else:
        yield column


def iterate_leaf_series(values: pl.Series) -> Iterator[pl.Series]:
    """Yield the non-nested series that hold the items of `values`."""
    values = values.alias("")
    if isinstance(values.dtype, pl.Struct):
        for field in values.struct.unnest().get_columns():
            yield from iterate_leaf_series(field)
    elif isinstance(values.dtype, pl.List | pl.Array):
        yield from iterate_leaf_series(values.explode())
    else:
        yield values


def get_string_buffers(strings: pa.LargeStringArray) -> tuple[IntArray, IntArray]:
    """Return views of the `len(strings) + 1` offsets, and of the UTF-8 bytes that they index."""
    _, offsets, data = strings.buffers()
    return np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset), np.frombuffer(data or b"", np.uint8)


@contextmanager
def translate_int128_errors(table_label: str) -> Iterator[None]:
    """Convert Arrow's failure to import a 128-bit integer column into an InvalidInputError."""
    try:
        yield
    except pa.ArrowException as error:
        if not any(marker in str(error) for marker in ("more than 64 bits", "_pli128", "_plu128")):
            raise
        raise InvalidInputError(
            f"{table_label} has a column of 128-bit integers, a type that only Polars supports.",
            "In Polars, cast it to pl.Decimal(38, 0) or pl.String.",
        ) from None


def replace_child_types(data_type: pa.DataType, convert_type: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Apply `convert_type` to the direct children of a struct, map or list type. A list becomes a large list."""
    fields = [field.with_type(convert_type(field.type)) for field in map(data_type.field, range(data_type.num_fields))]
    if types.is_struct(data_type):
        return pa.struct(fields)
    if types.is_map(data_type):
        return pa.map_(*fields[0].type)
    if types.is_fixed_size_list(data_type):
        return pa.list_(fields[0], data_type.list_size)
    return pa.large_list(fields[0]) if types.is_list(data_type) or types.is_large_list(data_type) else data_type


def replace_view_types(data_type: pa.DataType) -> pa.DataType:
    """Replace the string and binary view types at any depth, because Arrow cannot filter them."""
    if types.is_string_view(data_type):
        return pa.large_string()
    if types.is_binary_view(data_type):
        return pa.large_binary()
    if types.is_dictionary(data_type):
        return pa.dictionary(data_type.index_type, replace_view_types(data_type.value_type), data_type.ordered)
    if isinstance(data_type, pa.BaseExtensionType):
        return replace_view_types(data_type.storage_type) if "view" in str(data_type.storage_type) else data_type
    return replace_child_types(data_type, replace_view_types) if "view" in str(data_type) else data_type


def cast_losslessly(column: ArrowColumn, target_type: pa.DataType) -> ArrowColumn:
    """Cast `column` to `target_type`, which must be able to hold all of its values."""
    if column.type == target_type:
        return column
    has_null_type = any(types.is_null(field.type) for field in iterate_nested_fields(pa.field("", target_type)))
    # Arrow's cast gives nested null arrays the wrong length, and assumes that the items of a list view are in order.
    if has_null_type or "list_view" in str(column.type):
        return pa.array(column.to_pylist(), target_type)
    return column.cast(target_type)


def convert_to_series(column: ArrowColumn, name: str) -> pl.Series:
    """Convert `column` to an unnamed series, for comparing values or for text output. Errors call the column `name`.

    The values are preserved but the type may not be, so the result must not be written to Parquet.
    """
    if isinstance(column.type, pa.UuidType):
        uuid_bytes = column.cast(column.type.storage_type).to_pylist()
        return pl.Series([value and str(uuid.UUID(bytes=value)) for value in uuid_bytes], dtype=pl.String)
    if not is_polars_compatible(column.type):
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        try:
            column = pa.chunked_array(map(_decode_layout, chunks), _decode_layout(pa.nulls(0, column.type)).type)
            column = column.cast(_simplify_type(column.type))
            pl.Series(column.slice(0, 0))  # This raises if Polars does not support the simplified type either.
        except pa.ArrowNotImplementedError, pl.exceptions.PolarsError, pl.exceptions.PanicException:
            raise InvalidInputError(
                f"The column {name!r} has the type {column.type}, which cannot be compared or printed.",
                "Convert it to another type.",
                value=name,
            ) from None
        # Polars silently converts the time 24:00:00 to null.
        time_arrays = (leaf for leaf in iterate_leaf_arrays(column) if types.is_time(leaf.type))
        if any(pl.Series(times).null_count() > times.null_count for times in time_arrays):
            raise InvalidInputError(
                f"The column {name!r} holds the time 24:00:00, which can be copied to Parquet but not compared or "
                "printed.",
                "Store the column as text.",
                value=name,
            )
    return pl.Series("", column)


def _simplify_type(data_type: pa.DataType) -> pa.DataType:
    """Return a type that Polars supports and that holds the values of `data_type`, if there is one."""
    if isinstance(data_type, pa.BaseExtensionType):
        return _simplify_type(data_type.storage_type)
    if types.is_dictionary(data_type) or types.is_run_end_encoded(data_type):
        return _simplify_type(data_type.value_type)
    if types.is_timestamp(data_type):
        # Polars panics on some time zones, and only the instant matters.
        return pa.timestamp("ms" if data_type.unit == "s" else data_type.unit, data_type.tz and "UTC")
    if types.is_map(data_type):
        return pa.list_(_simplify_type(data_type.field(0).type))
    if types.is_string(data_type) or types.is_decimal256(data_type):
        return pa.large_string()
    if types.is_decimal(data_type):
        return pa.decimal128(data_type.precision, data_type.scale)
    aliases = {pa.date64(): pa.date32(), pa.float16(): pa.float32(), pa.binary(): pa.large_binary()}
    return replace_child_types(data_type, _simplify_type) if data_type.num_fields else aliases.get(data_type, data_type)


def _decode_layout(array: pa.Array) -> pa.Array:
    """Decode list views, run-end encoding and dictionaries of string views, which Arrow casts wrongly or not at all."""
    if not any(marker in str(array.type) for marker in ("list_view", "run_end", "values=string_view")):
        return array
    if types.is_dictionary(array.type):
        return array.dictionary.cast(replace_view_types(array.type.value_type)).take(array.indices)
    if types.is_run_end_encoded(array.type):
        return _decode_layout(pc.run_end_decode(array))
    if types.is_struct(array.type):
        children = list(map(_decode_layout, array.flatten()))
        return pa.StructArray.from_arrays(children, array.type.names, mask=array.is_null())
    if not is_any_list(array.type):
        return array
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, _decode_layout(array.flatten()), mask=array.is_null())


def convert_to_frame(table: pa.Table) -> pl.DataFrame:
    """Convert each column of `table` with `convert_to_series`."""
    return build_frame({name: convert_to_series(table[name], name) for name in table.column_names})


def build_frame(columns: ColumnBatch) -> pl.DataFrame:
    """Build a frame with exactly the names in `columns`. Polars' constructor would replace an empty name."""
    frame = pl.DataFrame([series.alias(str(index)) for index, series in enumerate(columns.values())])
    frame.columns = list(columns)
    return frame
