"""Unification of the Arrow schemas of several files, whose writers may use different types for the same data.

`pa.unify_schemas` does not suffice: it rejects string with string_view, and silently merges int64 with float64.
"""

import pyarrow as pa
from pyarrow import types

from splitkit.config.column_resolver import validate_same_columns
from splitkit.core.arrow_types import is_any_list
from splitkit.errors import InvalidInputError

# Parquet stores the types of each tuple identically. The first one is their unified type.
_EQUIVALENT_TYPES = (
    (pa.large_string(), pa.string(), pa.string_view()),
    (pa.large_binary(), pa.binary(), pa.binary_view()),
    (pa.date32(), pa.date64()),
)


class _IncompatibleTypesError(Exception):
    """Two types have no common type that preserves the values of both."""


def unify_schemas(labels: list[str], schemas: list[pa.Schema]) -> pa.Schema:
    """Return the first schema, with types that can represent the values of all `schemas`. `labels` name the files."""
    schema = schemas[0]
    for label, other_schema in zip(labels[1:], schemas[1:], strict=True):
        if other_schema.equals(schema):
            continue
        validate_same_columns(labels[0], schema.names, label, other_schema.names)
        fields = []
        for field in schema:
            other_field = other_schema.field(field.name)
            try:
                fields.append(_unify_fields(field, other_field))
            except _IncompatibleTypesError:
                raise InvalidInputError(
                    f"The column {field.name!r} is {field.type} in {labels[0]} but {other_field.type} in {label}.",
                    "Convert it to the same type in all files.",
                ) from None
        schema = pa.schema(fields, schema.metadata)
    return schema


def _unify_fields(left: pa.Field, right: pa.Field) -> pa.Field:
    return left.with_type(_unify_types(left.type, right.type)).with_nullable(left.nullable or right.nullable)


def _unify_types(left: pa.DataType, right: pa.DataType) -> pa.DataType:
    """Return the common type of two Arrow types that correspond to the same Parquet type."""
    if left == right or types.is_null(right):
        return left
    if types.is_null(left):
        return right
    if types.is_dictionary(left):
        return _unify_types(left.value_type, right)
    if types.is_dictionary(right):
        return _unify_types(left, right.value_type)
    for equivalent_types in _EQUIVALENT_TYPES:
        if not isinstance(left, pa.BaseExtensionType) and left in equivalent_types and right in equivalent_types:
            return equivalent_types[0]
    if is_any_list(left) and is_any_list(right):
        return pa.large_list(_unify_fields(left.value_field, right.value_field))
    if types.is_map(left) and types.is_map(right):
        return pa.map_(_unify_fields(left.key_field, right.key_field), _unify_fields(left.item_field, right.item_field))
    if types.is_struct(left) and types.is_struct(right) and sorted(left.names) == sorted(right.names):
        return pa.struct([_unify_fields(field, right.field(field.name)) for field in left])
    if types.is_timestamp(left) and types.is_timestamp(right) and left.unit == right.unit and left.tz and right.tz:
        return left  # Both store UTC instants, and the time zone affects only their display.
    are_decimals = types.is_decimal(left) and types.is_decimal(right)
    if are_decimals and (left.precision, left.scale) == (right.precision, right.scale):
        return left
    raise _IncompatibleTypesError
