"""The --text option for Parquet, Arrow and in-memory inputs: each value becomes the text that CSV output has for it."""

from collections.abc import Collection

import polars as pl
import pyarrow as pa

from splitkit.core.arrow_types import is_out_of_calendar_range
from splitkit.errors import InvalidInputError, InvalidOptionError, Option
from splitkit.formats.schema_metadata import declare_text_columns
from splitkit.formats.writable_types import validate_writable_types

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_TYPE_METADATA_PREFIXES = (b"ARROW:extension:", b"_PL_")


def validate_text_type(field: pa.Field) -> None:
    """Raise if the type of `field` has no text form, which is the case if CSV cannot represent it."""
    try:
        validate_writable_types(pa.schema([field]), "csv")
    except InvalidInputError:
        raise InvalidOptionError(
            t"--text names the column {field.name!r}, whose type {field.type!s:.100} has no text form.",
            t"Convert the column, or remove it from --text. "
            t"With --keep, {Option('--text', '')} clears the stored setting.",
            value=field.name,
        ) from None


def convert_schema_to_text(schema: pa.Schema, names: Collection[str]) -> pa.Schema:
    """Change the type of the columns `names` to text. Those that already have a text type are unchanged."""
    fields = [field for field in schema if field.name in names and not any(field.type == text for text in _TEXT_TYPES)]
    for field in fields:
        validate_text_type(field)
        metadata = {
            key: value for key, value in (field.metadata or {}).items() if not key.startswith(_TYPE_METADATA_PREFIXES)
        }
        text_field = pa.field(field.name, pa.large_string(), field.nullable, metadata or None)
        schema = schema.set(schema.get_field_index(field.name), text_field)
    return declare_text_columns(schema, [field.name for field in fields]) if fields else schema


def convert_values_to_text(values: pl.Series, name: str) -> pl.Series:
    """Format the values of the column `name`. Timestamps use ISO 8601, in UTC if they have a time zone."""
    if values.dtype in (pl.Date, pl.Datetime) and is_out_of_calendar_range(values).any():
        raise InvalidOptionError(
            t"--text names the column {name!r}, which has an infinite or out-of-range date with no text form.",
            t"Convert the column, or remove it from --text.",
            value=name,
        )
    if isinstance(values.dtype, pl.Datetime):
        fraction_format = {"ms": "%.3f", "us": "%.6f", "ns": "%.9f"}[values.dtype.time_unit]
        if values.dtype.time_zone:
            return values.dt.convert_time_zone("UTC").dt.to_string(f"%Y-%m-%dT%H:%M:%S{fraction_format}%z")
        return values.dt.to_string(f"%Y-%m-%dT%H:%M:%S{fraction_format}")
    # A cast would drop the fraction of a second.
    return values.dt.to_string("%H:%M:%S%.9f") if values.dtype == pl.Time else values.cast(pl.String)
