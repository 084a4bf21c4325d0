"""Validation that an output format can represent the types and values of a table's columns."""

import io

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from splitkit.core.arrow_types import (
    convert_to_series,
    is_out_of_calendar_range,
    is_polars_compatible,
    iterate_leaf_series,
    iterate_nested_fields,
)
from splitkit.errors import InvalidInputError, Option

_FORMAT_TITLES = frozendict(csv="CSV", jsonl="JSON Lines", parquet="Parquet")
# These extension types have a meaningful text form. Others store a code, such as 600 for the month 2020-01.
_PRINTABLE_EXTENSIONS = ("arrow.uuid", "arrow.json")


def build_unwritable_type_error(
    output_format: str, name: str, reason: str, alternative_format: str = "parquet"
) -> InvalidInputError:
    """Return the error for a column that `output_format` cannot represent, with a hint to use `alternative_format`."""
    has_alternative = alternative_format != output_format
    hint = t"Use {Option('--format', alternative_format)}." if has_alternative else "Drop or convert the column."
    return InvalidInputError(f"{_FORMAT_TITLES[output_format]} cannot hold the column {name!r}: {reason}.", hint)


def validate_writable_types(schema: pa.Schema, output_format: str, alternative_format: str = "parquet") -> None:
    """Raise if `output_format` cannot represent a type in `schema`. The last argument is the format to suggest."""
    for field in schema:
        if not (_is_parquet_writable(field) if output_format == "parquet" else _is_text_writable(field, output_format)):
            reason = f"its type is {_get_extension_name(field) or field.type}"
            raise build_unwritable_type_error(output_format, field.name, reason, alternative_format)


def validate_date_range(frame: pl.DataFrame, output_format: str) -> pl.DataFrame:
    """Return `frame`, or raise if it has a date that the text format `output_format` cannot represent."""
    for column in frame.get_columns():
        for values in iterate_leaf_series(column):
            if values.dtype in (pl.Date, pl.Datetime) and is_out_of_calendar_range(values).any():
                raise build_unwritable_type_error(output_format, column.name, "a date is infinite or out of range")
    return frame


def _is_text_writable(field: pa.Field, output_format: str) -> bool:
    column = convert_to_series(pa.chunked_array([], field.type), field.name)
    if output_format == "csv" and column.dtype.is_nested():
        return False
    if any(values.dtype in (pl.Binary, pl.Duration) for values in iterate_leaf_series(column)):
        return False
    extension_names = filter(None, map(_get_extension_name, iterate_nested_fields(field)))
    # The array types of Hugging Face's `datasets` are plain nested lists.
    return column.dtype == pl.String or all(
        name in _PRINTABLE_EXTENSIONS or name.startswith("datasets.") for name in extension_names
    )


def _is_parquet_writable(field: pa.Field) -> bool:
    """Test `field` by writing an empty file. Flat types skip that, which saves a wide table thousands of writes."""
    if not field.type.num_fields and is_polars_compatible(field.type):
        return True
    try:
        pq.ParquetWriter(io.BytesIO(), pa.schema([field])).close()
    except pa.ArrowException, OSError:
        return False
    return True


def _get_extension_name(field: pa.Field) -> str:
    """Return the name of the field's extension type, whether registered or not, or "" if it has none."""
    registered_name = getattr(field.type, "extension_name", None)
    return str(registered_name or (field.metadata or {}).get(b"ARROW:extension:name", b"").decode())
