"""Inferring the schema of a JSON field from its values, and the Arrow type that holds them all.

A schema is the set of value kinds seen in the field, with the schemas of its list items and object fields. Schemas
combine by union, so the inferred types do not depend on the order of blocks and files.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import pyarrow as pa

# Every integer of a smaller magnitude is exact in float64.
FLOAT_INTEGER_LIMIT = 2**53
# An object with more field names than this uses them as data. As columns, they would be nearly all null.
MAX_FIELD_COUNT = 2000
MAX_DEPTH = 40

_SMALL_INTEGER_KINDS = {"int", "negative"}
_INTEGER_KINDS = {*_SMALL_INTEGER_KINDS, "long", "unsigned", "decimal"}
# Each type with the kinds that it can hold. The first match is used.
_SCALAR_TYPES: list[tuple[set[str], pa.DataType]] = [
    (set(), pa.null()),
    ({"text"}, pa.large_string()),
    ({"bool"}, pa.bool_()),
    ({*_SMALL_INTEGER_KINDS, "long"}, pa.int64()),
    ({*_SMALL_INTEGER_KINDS, "float"}, pa.float64()),
    ({"int", "long", "unsigned"}, pa.uint64()),
    (_INTEGER_KINDS, pa.decimal128(38, 0)),
]
# The kinds that no type can hold, each with the reason for the error message.
_UNSTORABLE_KINDS = frozendict(
    duplicate="is given twice in one object",
    surrogate="holds half of a surrogate pair, such as \\ud83d, which is not a valid character",
    overflow="holds a number that is too large for any type",
    rounded="holds a number that a float would round, such as 1e-400 or one of over 17 digits",
    too_many_fields=f"holds objects with over {MAX_FIELD_COUNT:,} different names",
    too_deep=f"is nested over {MAX_DEPTH} levels deep",
)
_KIND_LABELS = frozendict(text="text", bool="booleans", list="lists", object="objects")

type FieldSchemas = dict[str, FieldSchema]


@dataclass(frozen=True)
class DuplicateField:
    """The parsed value of a field name that occurs more than once in one object."""

    last_value: Any


@dataclass(frozen=True)
class RoundedNumber:
    """The parsed value of a number literal that float64 would alter."""

    literal: str


class NonFiniteConstant(float):
    """The literal NaN or Infinity, which Python writes although JSON has neither."""


@dataclass(frozen=True)
class FieldSchema:
    """The kinds of value seen in one field. Null has no kind. `a | b` is the schema of the values of both."""

    kinds: frozenset[str] = frozenset()
    item_schema: FieldSchema | None = None
    fields: FieldSchemas = field(default_factory=dict)

    def __or__(self, other: FieldSchema) -> FieldSchema:
        if other is self:
            return self
        left_items, right_items = self.item_schema, other.item_schema
        item_schema = left_items | right_items if left_items and right_items else left_items or right_items
        return _build_bounded_schema(self.kinds | other.kinds, item_schema, merge_schemas(self.fields, other.fields))

    @cached_property
    def scalar_type(self) -> pa.DataType | None:
        """The non-nested type that holds all values unchanged, if there is one."""
        return next((arrow_type for kinds, arrow_type in _SCALAR_TYPES if self.kinds <= kinds), None)

    @cached_property
    def coerced_item_schema(self) -> FieldSchema:
        """The schema of the list items, if each value that is not a list counts as a list of one item."""
        non_list_schema = FieldSchema(self.kinds - {"list", "duplicate"}, None, self.fields)
        return (self.item_schema or FieldSchema()) | non_list_schema

    @cached_property
    def arrow_type(self) -> pa.DataType:
        """The type of the decoded column. Values that have no common type become text, so that keys can match."""
        if "list" in self.kinds:
            return pa.list_(self.coerced_item_schema.arrow_type)
        kinds = self.kinds - {"duplicate"}
        if kinds == {"object"}:
            return pa.struct({name: schema.arrow_type for name, schema in self.fields.items()})
        return FieldSchema(kinds).scalar_type or pa.large_string()

    @cached_property
    def is_arrow_parsable(self) -> bool:
        """Whether Arrow's JSON parser, given `arrow_type`, accepts the values of this schema and no others."""
        if self.kinds in ({"list"}, {"object"}):
            return all(schema.is_arrow_parsable for schema in [self.item_schema, *self.fields.values()] if schema)
        # Arrow would read the string "7" as a decimal.
        return self.scalar_type is not None and not pa.types.is_decimal(self.scalar_type)

    def iterate_nested(self, path: str) -> Iterator[tuple[str, FieldSchema]]:
        """Yield this schema and all schemas nested in it, each with its dotted path, starting from `path`."""
        yield path, self
        if self.item_schema:
            yield from self.item_schema.iterate_nested(path)
        for name, schema in self.fields.items():
            yield from schema.iterate_nested(f"{path}.{name}")

    def has_nested_kind(self, kind: str) -> bool:
        """Test whether a value of `kind` occurs at any depth."""
        return any(kind in schema.kinds for _, schema in self.iterate_nested(""))

    def describe_type_conflict(self) -> str | None:
        """Explain why no type holds the values unchanged, or return None. Nested schemas are not examined."""
        if self.kinds in ({"list"}, {"object"}) or self.scalar_type is not None:
            return None
        for kind, reason in _UNSTORABLE_KINDS.items():
            if kind in self.kinds:
                return reason
        if self.kinds <= {*_INTEGER_KINDS, "float"}:
            return "holds both fractions and integers that a float would round"
        labels = sorted({_KIND_LABELS.get(kind, "numbers") for kind in self.kinds})
        return f"holds both {labels[0]} and {labels[1]}"


def merge_schemas(known_schemas: FieldSchemas, new_schemas: FieldSchemas) -> FieldSchemas:
    """Return the union of the schemas of each field. Fields that `known_schemas` lacks come last."""
    return known_schemas | {
        name: known_schemas[name] | schema if name in known_schemas else schema for name, schema in new_schemas.items()
    }


def _build_bounded_schema(kinds: frozenset[str], item_schema: FieldSchema | None, fields: FieldSchemas) -> FieldSchema:
    """Build a schema, and drop its fields once there are over MAX_FIELD_COUNT."""
    if "too_many_fields" in kinds or len(fields) > MAX_FIELD_COUNT:
        return FieldSchema(kinds | {"too_many_fields"}, item_schema)
    return FieldSchema(kinds, item_schema, fields)


def infer_field_schemas(json_objects: Sequence[dict[str, Any]], depth: int = 0) -> FieldSchemas:
    """Infer the schema of each field of `json_objects`, in order of first occurrence."""
    values_by_name = defaultdict(list)
    for json_object in json_objects:
        for name, value in json_object.items():
            values_by_name[name].append(value)
    return {name: _infer_schema(values, depth) for name, values in values_by_name.items()}


def _infer_schema(values: Sequence[Any], depth: int) -> FieldSchema:
    if depth > MAX_DEPTH:
        return FieldSchema(frozenset({"too_deep"}))
    schema = FieldSchema()
    for value_type in set(map(type, values)) - {type(None)}:
        schema |= _infer_uniform_schema(value_type, [value for value in values if type(value) is value_type], depth)
    return schema


def _infer_uniform_schema(value_type: type, values: list[Any], depth: int) -> FieldSchema:
    """Infer the schema of `values`, which are all of `value_type`."""
    if value_type is DuplicateField:
        return FieldSchema(frozenset({"duplicate"})) | _infer_schema([value.last_value for value in values], depth)
    if value_type is RoundedNumber:
        return FieldSchema(frozenset({"rounded"}))
    if value_type is list:
        return FieldSchema(frozenset({"list"}), _infer_schema(list(chain.from_iterable(values)), depth + 1))
    if value_type is dict:
        fields = infer_field_schemas(values, depth + 1)
        if has_lone_surrogate("".join(fields)):
            return FieldSchema(frozenset({"surrogate"}))
        return _build_bounded_schema(frozenset({"object"}), None, fields)
    if value_type is int:
        return FieldSchema(classify_integer_range(min(values), max(values)))
    if value_type is str:
        return FieldSchema(frozenset({"surrogate" if has_lone_surrogate("".join(values)) else "text"}))
    # The literal Infinity is a NonFiniteConstant, so an infinite float is an overflow, such as 1e999.
    if value_type is float and any(map(math.isinf, values)):
        return FieldSchema(frozenset({"overflow"}))
    return FieldSchema(frozenset({"bool" if value_type is bool else "float"}))


def classify_integer_range(minimum: int, maximum: int) -> frozenset[str]:
    """Return the kinds of the integers from `minimum` to `maximum`. Each kind rules out some types."""
    magnitude = max(-minimum, maximum)
    conditions = {
        "int": True,
        "negative": minimum < 0,
        "long": magnitude >= FLOAT_INTEGER_LIMIT,
        "unsigned": maximum >= 2**63,
        "decimal": minimum < -(2**63) or maximum >= 2**64,
        "overflow": magnitude >= 10**38,
    }
    return frozenset(kind for kind, is_present in conditions.items() if is_present)


def has_lone_surrogate(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return True
    return False
