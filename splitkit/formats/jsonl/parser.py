"""Parsing a block of JSON Lines: validating its lines, inferring the field schemas and decoding fields to Arrow.

Arrow's parser is fast, but it is trusted only to confirm schemas that are already known. Its own type inference would
round large integers and convert text to timestamps. Every block that Arrow cannot confirm goes to Python's `json`,
which is slow, but preserves every value and reports what is wrong with a line.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from splitkit.core.arrow_types import ColumnBatch
from splitkit.errors import InvalidInputError
from splitkit.formats.jsonl.field_schemas import (
    FLOAT_INTEGER_LIMIT,
    DuplicateField,
    FieldSchema,
    FieldSchemas,
    NonFiniteConstant,
    RoundedNumber,
    classify_integer_range,
    has_lone_surrogate,
    infer_field_schemas,
    merge_schemas,
)
from splitkit.formats.jsonl.lines import WHITESPACE, JsonlBlock

MAX_COLUMN_COUNT = 20_000


@dataclass(frozen=True)
class ParsedBlock:
    row_count: int
    schemas: FieldSchemas
    """The union of the known schemas and those of the block."""
    table: pa.Table
    """The requested fields, in the types of `schemas`."""

    def select_columns(self, names: Collection[str]) -> ColumnBatch:
        return {name: pl.Series("", self.table[name]) for name in names}


def parse_block(block: JsonlBlock, known_schemas: FieldSchemas, names: Collection[str] | None) -> ParsedBlock:
    """Validate every line of `block`, and decode the fields `names`.

    Only the schemas of those fields are certain to be complete. None requests all fields, including new ones.
    """
    if (parsed_block := _parse_with_arrow(block, known_schemas, names)) is not None:
        return parsed_block
    rows = parse_rows(block)
    # The schemas of the other fields are inferred too, so that Arrow can confirm the following blocks.
    schemas = merge_schemas(known_schemas, infer_field_schemas(rows))
    validate_field_names(schemas, block.reader.file.label)
    arrays = {
        name: _build_array([row.get(name) for row in rows], schemas[name])
        for name in (schemas if names is None else names)
    }
    return ParsedBlock(len(rows), schemas, pa.table(arrays))


def validate_field_names(names: Collection[str], label: str) -> None:
    """Raise unless the top-level field `names` of the file `label` can be column names."""
    if len(names) > MAX_COLUMN_COUNT:
        raise InvalidInputError(
            f"The lines of {label} have over {MAX_COLUMN_COUNT:,} different fields, so their names seem to be data.",
            "Move them into one nested field.",
        )
    for name in names:
        if has_lone_surrogate(name):
            cause = f"The field {name!a} of {label} has half of a surrogate pair in its name."
            raise InvalidInputError(cause, "Rename it.", value=name)


def _parse_with_arrow(block: JsonlBlock, schemas: FieldSchemas, names: Collection[str] | None) -> ParsedBlock | None:
    """Parse `block`. Return None unless every line is valid and the values of the fields `names` fit `schemas`."""
    records = block.split_records()
    requested_schemas = schemas if names is None else {name: schemas[name] for name in names}
    has_floats = any(schema.has_nested_kind("float") for schema in requested_schemas.values())
    # Arrow rounds a number without an error.
    if not records or (has_floats and block.rounded_literals):
        return None
    data, table = records.to_buffer(), None
    if all(schema.is_arrow_parsable for schema in schemas.values()):
        table = _read_arrow_table(data, schemas, unexpected_fields="error")
    # With "ignore", Arrow also skips unknown fields inside a requested object. It skips a misspelled null too, so
    # Polars checks the syntax.
    elif all(
        schema.is_arrow_parsable and not schema.has_nested_kind("object") for schema in requested_schemas.values()
    ) and _is_valid_json_lines(data):
        table = _read_arrow_table(data, requested_schemas, unexpected_fields="ignore")
    # No JSON value continues from a line that ends with } to one that starts with {. So equal counts prove that each
    # line holds exactly one object.
    if table is None or table.num_rows != len(records):
        return None
    is_in_range = all(_is_in_range(table[name].combine_chunks(), schema) for name, schema in requested_schemas.items())
    return ParsedBlock(len(records), schemas, table) if is_in_range else None


def _read_arrow_table(data: pa.Buffer, schemas: FieldSchemas, unexpected_fields: str) -> pa.Table | None:
    try:
        arrow_schema = pa.schema({name: schema.arrow_type for name, schema in schemas.items()})
        return pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=arrow_schema, unexpected_field_behavior=unexpected_fields),
        )
    except pa.ArrowInvalid, UnicodeError:
        return None


def _is_valid_json_lines(data: pa.Buffer) -> bool:
    try:
        pl.read_ndjson(data.to_pybytes(), schema={"": pl.String})
    except pl.exceptions.PolarsError:
        return False
    return True


def _is_in_range(values: pa.Array, schema: FieldSchema) -> bool:
    """Test whether the numbers in `values`, at any depth, need no kind that `schema` lacks."""
    if schema.item_schema:
        return _is_in_range(values.values, schema.item_schema)
    if schema.fields:
        return all(map(_is_in_range, values.flatten(), schema.fields.values(), strict=True))
    if not schema.kinds & {"int", "float"} or values.null_count == len(values):
        return True
    bounds = pc.min_max(values)
    minimum, maximum = bounds["min"].as_py(), bounds["max"].as_py()
    if "float" in schema.kinds:
        return bool(max(-minimum, maximum) < FLOAT_INTEGER_LIMIT)
    return classify_integer_range(minimum, maximum) <= schema.kinds


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, and wrap the value of each duplicate name in a DuplicateField."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        fields = {}
        for name, value in pairs:
            fields[name] = DuplicateField(value) if name in fields else value
    return fields


_create_decoder = partial(json.JSONDecoder, object_pairs_hook=_build_object, parse_constant=NonFiniteConstant)
_LITERAL_DECODER = _create_decoder(parse_float=str, parse_int=str)


def parse_rows(block: JsonlBlock) -> list[dict[str, Any]]:
    """Parse each non-blank line of `block` with Python's `json`. Raise at the first line that is not a JSON object."""

    def parse_float(literal: str) -> float | RoundedNumber:
        return RoundedNumber(literal) if literal in block.rounded_literals else float(literal)

    decoder = _create_decoder(parse_float=parse_float if block.rounded_literals else None)
    rows, text_fields = [], block.reader.text_fields
    for line_index, line in enumerate(block.get_content().split(b"\n")):
        if not line.strip(WHITESPACE):
            continue
        try:
            row = decoder.decode(line.decode())
            if text_fields and isinstance(row, dict):
                literals = _LITERAL_DECODER.decode(line.decode())
                row |= {name: _convert_constants_to_text(literals[name]) for name in text_fields if name in row}
        except (ValueError, RecursionError) as error:
            raise _build_line_error(block.format_location(line_index), error) from None
        if not isinstance(row, dict):
            cause = f"{block.format_location(line_index)} is not a JSON object."
            raise InvalidInputError(cause, 'Write each row as {"name": value}.')
        rows.append(row)
    return rows


def _build_line_error(location: str, error: ValueError | RecursionError) -> InvalidInputError:
    if isinstance(error, UnicodeDecodeError):
        return InvalidInputError(f"{location} is not UTF-8.", t"Name the file's --encoding.")
    if isinstance(error, json.JSONDecodeError):
        return InvalidInputError(
            f"{location} is not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1:,}.",
            "Fix or remove the line. Each line must be one whole object, as `jq -c .` writes them.",
        )
    return InvalidInputError(
        f"{location} is nested too deeply, or has a number with thousands of digits.", "Fix or remove the line."
    )


def _convert_constants_to_text(value: Any) -> Any:
    """Convert the booleans and non-finite constants that `_LITERAL_DECODER` leaves, at any depth."""
    if isinstance(value, list):
        return list(map(_convert_constants_to_text, value))
    if isinstance(value, dict):
        return {name: _convert_constants_to_text(item) for name, item in value.items()}
    return _format_as_text(value) if isinstance(value, bool | NonFiniteConstant) else value


def _build_array(values: list[Any], schema: FieldSchema) -> pa.Array:
    if not schema.is_arrow_parsable:
        values = [_coerce_value(value, schema) for value in values]
    return pa.array(values, schema.arrow_type)


def _coerce_value(value: Any, schema: FieldSchema) -> Any:
    """Convert a parsed JSON value to one that `schema.arrow_type` accepts."""
    if isinstance(value, DuplicateField):
        value = value.last_value
    if value is None or schema.is_arrow_parsable:
        return value
    if pa.types.is_list(schema.arrow_type):
        items = value if isinstance(value, list) else [value]
        return [_coerce_value(item, schema.coerced_item_schema) for item in items]
    if pa.types.is_struct(schema.arrow_type):
        return {name: _coerce_value(field_value, schema.fields[name]) for name, field_value in value.items()}
    return _format_as_text(value) if pa.types.is_large_string(schema.arrow_type) else value


def _unwrap_value(value: DuplicateField | RoundedNumber) -> Any:
    return value.last_value if isinstance(value, DuplicateField) else value.literal


def _format_as_text(value: Any) -> str | None:
    """Format a parsed JSON value as valid Unicode text. NaN becomes None, since pandas writes it for missing text."""
    if value != value:
        return None
    if isinstance(value, RoundedNumber):
        return value.literal
    if not isinstance(value, str):
        value = json.dumps(value, ensure_ascii=False, sort_keys=True, default=_unwrap_value)
    return str(value.encode(errors="backslashreplace").decode())
