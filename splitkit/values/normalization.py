"""Conversion of scalars to canonical text, which is the same for equal values in any data type and file format."""

import polars as pl
import pyarrow as pa

from splitkit.core.arrow_types import is_out_of_calendar_range
from splitkit.values.date_syntax import ISO_FRACTIONAL_TIME, ISO_INSTANT
from splitkit.values.numbers import (
    NONCANONICAL_EXACT_NUMBER,
    NONCANONICAL_NUMBER,
    format_floats_or_decimals,
    format_integers,
    normalize_exact_number_text,
    normalize_number_text,
    strip_trailing_zeros,
)
from splitkit.values.series_operations import transform_matches, transform_where
from splitkit.values.unicode import normalize_text

_FRACTIONAL_TIME = f"^{ISO_FRACTIONAL_TIME}$"
_INSTANT = f"^{ISO_INSTANT}$"


def normalize_values(values: pl.Series, *, exact: bool) -> pl.Series:
    """Convert scalars to canonical text. The result is null or empty for a value that links no rows.

    With `exact`, text keeps its case, spacing and zero padding. Timestamps and the forms in which programs write floats
    are still normalized, so that a column matches its export as text.
    """
    dtype = values.dtype
    if dtype.is_float() or dtype.is_decimal():
        return format_floats_or_decimals(values, exact=exact)
    if dtype in (pl.Date, pl.Datetime):
        return _format_dates_or_timestamps(values)
    if dtype == pl.Time:
        return strip_trailing_zeros(values.dt.to_string("%H:%M:%S%.f"))
    if dtype == pl.Duration:
        return values.dt.total_nanoseconds().cast(pl.String)
    if dtype.is_integer():
        return format_integers(values, exact=exact)
    text = values.cast(pl.String)
    if dtype == pl.Boolean:
        return text
    text = _replace_blanks_with_null(text) if exact else normalize_text(text)
    # A number or a time starts with a digit, a sign or a point, which sort before the colon. This test is cheap.
    return transform_where(text, text < ":", lambda candidates: _normalize_numbers_and_times(candidates, exact))


def _replace_blanks_with_null(text: pl.Series) -> pl.Series:
    return transform_where(text, text.str.strip_chars() == "", lambda blanks: blanks.clear(blanks.len()))


def _normalize_numbers_and_times(text: pl.Series, exact: bool) -> pl.Series:
    """Rewrite the numbers, times of day and ISO 8601 timestamps in `text` in canonical form."""
    number_pattern = NONCANONICAL_EXACT_NUMBER if exact else NONCANONICAL_NUMBER
    if not text.str.contains(f"{number_pattern}|{_FRACTIONAL_TIME}|{_INSTANT}").any():
        return text
    text = transform_matches(text, number_pattern, normalize_exact_number_text if exact else normalize_number_text)
    text = transform_matches(text, _FRACTIONAL_TIME, strip_trailing_zeros)
    return transform_matches(text, _INSTANT, _normalize_timestamp_text)


def _format_dates_or_timestamps(values: pl.Series) -> pl.Series:
    """Format in UTC. A value outside the calendar's range is formatted as its integer tick count."""
    ticks, unit = values.to_physical(), getattr(values.dtype, "time_unit", None)
    out_of_range_mask = is_out_of_calendar_range(values)
    valid_values = ticks.set(out_of_range_mask, None).cast(pl.Datetime(unit) if unit else pl.Date)
    # Arrow formats a timestamp, as 2000-01-31 23:59:59.500, several times as fast as Polars.
    text = pl.Series(valid_values.to_arrow().cast(pa.large_string()))
    text = _trim_timestamps(text) if unit else text
    return ticks.cast(pl.String).zip_with(out_of_range_mask, text) if out_of_range_mask.any() else text


def _trim_timestamps(text: pl.Series) -> pl.Series:
    """Strip trailing zeros from the fraction of a second, and write midnight as its date, as pandas does."""
    return strip_trailing_zeros(text).str.strip_suffix(" 00:00:00")


def _normalize_timestamp_text(text: pl.Series) -> pl.Series:
    """Convert ISO 8601 timestamps to UTC. The seconds stay text, so no digit is lost. An invalid date is unchanged."""
    offset_hours = pl.col("hours").cast(pl.Int64).fill_null(0)
    offset_minutes = offset_hours * 60 + pl.col("minutes").cast(pl.Int64).fill_null(0)
    local_time = (pl.col("day") + pl.col("minute")).str.to_datetime("%Y-%m-%d%H:%M", strict=False)
    utc_time = local_time - pl.duration(
        minutes=pl.when(pl.col("sign") == "-").then(-offset_minutes).otherwise(offset_minutes)
    )
    groups = text.str.extract_groups(_INSTANT).struct.unnest()
    utc_text = groups.select(utc_time.dt.to_string("%Y-%m-%d %H:%M") + pl.col("second").fill_null(":00")).to_series()
    return _trim_timestamps(utc_text.alias("")).fill_null(text)
