"""Rules for whether values of two Polars data types can be equal, and the names of types in messages.

If two types can never match, finding no shared value does not prove that there is no leak, so callers reject them.
"""

from collections.abc import Iterator

import polars as pl
from polars.datatypes import DataTypeClass

from splitkit.values.special_structs import is_media

_MAX_FIELD_LIST_LENGTH = 80


def is_text(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def are_comparable(left: pl.DataType, right: pl.DataType) -> bool:
    """Return whether key items of these types can be equal. For a list key, pass the type of its items."""
    return all(_can_categories_match(*pair) for pair in _iterate_compared_types(left, right))


def needs_binary_as_text(left: pl.DataType, right: pl.DataType) -> bool:
    """Return whether, at any depth, binary is compared with text or with a type that has a text form."""
    category_pairs = ({*map(_get_category, pair)} for pair in _iterate_compared_types(left, right))
    return any("binary" in pair and not pair <= {"binary", "empty", "struct", "list"} for pair in category_pairs)


def format_type(dtype: pl.DataType) -> str:
    """Describe `dtype` for a message, as in `list of struct (role, content)`."""
    if isinstance(dtype, pl.List | pl.Array):
        return f"list of {format_type(_instantiate_type(dtype.inner))}"
    if isinstance(dtype, pl.Struct):
        field_list = ", ".join(field.name for field in dtype.fields)
        ellipsis = "..." if len(field_list) > _MAX_FIELD_LIST_LENGTH else ""
        return f"struct ({field_list[:_MAX_FIELD_LIST_LENGTH]}{ellipsis})"
    if dtype.is_integer():
        return "integer"
    if dtype.is_float():
        return "float"
    if dtype == pl.Datetime:
        return "timestamp"
    return "text" if _get_category(dtype) == "text" else dtype.base_type().__name__.lower()


def _iterate_compared_types(left: pl.DataType, right: pl.DataType) -> Iterator[tuple[pl.DataType, pl.DataType]]:
    """Yield the pairs of types that are compared, descending into lists and into the fields that both structs have."""
    left_fields, right_fields = _get_field_types(left), _get_field_types(right)
    shared_names = left_fields.keys() & right_fields.keys()
    if isinstance(left, pl.List | pl.Array) and isinstance(right, pl.List | pl.Array):
        yield from _iterate_compared_types(_instantiate_type(left.inner), _instantiate_type(right.inner))
    elif shared_names and not (is_media(left) and is_media(right)):
        for name in shared_names:
            yield from _iterate_compared_types(left_fields[name], right_fields[name])
    else:
        yield left, right


def _can_categories_match(left: pl.DataType, right: pl.DataType) -> bool:
    """Return whether one pair from `_iterate_compared_types` can have equal values."""
    categories = {_get_category(left), _get_category(right)}
    has_text_or_binary = bool(categories & {"text", "binary"})
    if "empty" in categories or (is_media(left) and is_media(right)):
        return True
    if is_media(left) or is_media(right):
        return has_text_or_binary
    return not categories & {"struct", "list"} and (len(categories) == 1 or has_text_or_binary)


def _get_category(dtype: pl.DataType) -> str:
    """Name the group of types whose values are normalized to the same form as those of `dtype`."""
    if dtype == pl.Null or (dtype == pl.Struct and not _get_field_types(dtype)):
        return "empty"
    if is_text(dtype) or dtype == pl.Object:
        return "text"
    if dtype.is_numeric():
        return "number"
    if dtype in (pl.Date, pl.Datetime):
        return "instant"
    return "list" if dtype == pl.Array else dtype.base_type().__name__.lower()


def _get_field_types(dtype: pl.DataType) -> dict[str, pl.DataType]:
    """Map the lowercase field names of a struct to their types, omitting fields of the null type."""
    fields = dtype.fields if isinstance(dtype, pl.Struct) else []
    return {field.name.lower(): _instantiate_type(field.dtype) for field in fields if field.dtype != pl.Null}


def _instantiate_type(dtype: pl.DataType | DataTypeClass) -> pl.DataType:
    return dtype() if isinstance(dtype, DataTypeClass) else dtype
