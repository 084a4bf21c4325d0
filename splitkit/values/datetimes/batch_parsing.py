"""Parsing of one batch of a time column into ticks, with the evidence from which the column's format is inferred.

Batches are parsed independently, on any thread or worker.
"""

import re
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations

import numpy as np
import polars as pl

from splitkit.values.date_syntax import ISO_FORMATS, MISSING_TIMES, match_formats
from splitkit.values.datetimes.numeric_dates import DateSamples, build_trailing_zero_error, match_numeric_dates
from splitkit.values.datetimes.text_parsing import parse_with_date_format, parse_with_time_format
from splitkit.values.datetimes.tick_encoding import (
    NO_TIME,
    EncodedTimes,
    FixedPointScale,
    encode_number_text,
    encode_typed_values,
)
from splitkit.values.normalization import normalize_values

# The pseudo-format of numbers in text, worded for error messages.
NUMBER_FORMAT = "a number"
_PROBE_SIZE = 50


@dataclass(frozen=True)
class TimeBatch:
    """The result of parsing one batch."""

    times: EncodedTimes
    """Text is parsed in the first of `formats`. There are no ticks if the type or the text cannot be parsed."""
    first_text: str | None = None
    """The first non-missing value, if the batch is text."""
    formats: tuple[str, ...] = ()
    """The formats that match every value, if the batch is text. There is nearly always one."""
    mismatches: dict[str, str] = field(default_factory=dict)
    """For each other candidate format, a value that does not match it."""
    conflicts: dict[frozenset[str], str] = field(default_factory=dict)
    """For each pair of `formats` that give different times, a value on which they do."""
    dtype: pl.DataType | None = None
    """The type, if the batch is not parsed as text and has a non-null value."""
    numeric_dates: DateSamples | None = None
    """The date patterns that match, if the batch has numbers."""
    max_day: int = 0
    """The greatest day of the month, if the batch has typed dates and a time format is given."""


def is_supported_dtype(dtype: pl.DataType) -> bool:
    """Return whether `dtype`, which is not a text type, can hold times."""
    return dtype.is_numeric() or dtype in (pl.Date, pl.Datetime, pl.Duration)


def parse_time_batch(values: pl.Series, time_format: str | None, inferred_format: str | None = None) -> TimeBatch:
    """Parse a batch of any type.

    Args:
        values: The values of consecutive rows.
        time_format: The user's strftime format, which applies to text and numbers.
        inferred_format: The only format to try on text, if a previous scan has determined it.
    """
    values = values.alias("")
    dtype = values.dtype
    if dtype.is_float():
        values = values.fill_nan(None)
    if values.null_count() == len(values):
        return TimeBatch(_encode_nulls(len(values)))
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return _parse_text_batch(values.cast(pl.String), time_format, inferred_format)
    if dtype.is_numeric() and time_format:
        return _parse_text_batch(_restore_date_text(values, time_format), time_format, inferred_format)
    if not is_supported_dtype(dtype):
        return TimeBatch(_encode_nulls(0), dtype=dtype)
    batch = TimeBatch(encode_typed_values(values), dtype=dtype)
    if dtype.is_numeric():
        return replace(batch, numeric_dates=match_numeric_dates(values))
    if time_format and dtype != pl.Duration:
        return replace(batch, max_day=int(values.dt.day().fill_null(0).to_numpy().max()))
    return batch


def parse_candidate_formats(
    text: pl.Series, time_format: str | None, inferred_format: str | None = None
) -> dict[str, EncodedTimes | str]:
    """Parse `text` in each format that its first non-null value can have, starting with `time_format`.

    Returns:
        For each candidate format, the times, or a value that does not match it.
    """
    non_null_text = text.drop_nulls()
    parsers = {
        date_format: partial(parse_with_date_format, date_format=date_format)
        for date_format in match_formats(non_null_text[0])
        # With a time format, one of several files may still be in ISO 8601, which needs none.
        if not time_format or (date_format in ISO_FORMATS and date_format != time_format)
    }
    if time_format:
        parsers = {time_format: partial(parse_with_time_format, time_format=time_format), **parsers}
    elif not parsers:
        parsers = {NUMBER_FORMAT: partial(encode_number_text)}
    # Most incorrect formats fail on a few values, which saves parsing the whole batch.
    probe = non_null_text.gather_every(len(non_null_text) // _PROBE_SIZE + 1)
    results = {}
    for candidate, parse_text in parsers.items():
        if inferred_format in (None, candidate):
            probe_result = parse_text(probe)
            results[candidate] = probe_result if isinstance(probe_result, str) else parse_text(text)
    return results


def _parse_text_batch(text: pl.Series, time_format: str | None, inferred_format: str | None) -> TimeBatch:
    text = text.str.strip_chars()
    missing_mask = text.is_in(MISSING_TIMES)
    if missing_mask.any():
        text = text.set(missing_mask, None)
    non_null_text = text.drop_nulls()
    if non_null_text.is_empty():
        return TimeBatch(_encode_nulls(len(text)))
    results = parse_candidate_formats(text, time_format, inferred_format)
    times_by_format = {candidate: result for candidate, result in results.items() if not isinstance(result, str)}
    return TimeBatch(
        next(iter(times_by_format.values()), _encode_nulls(0)),
        first_text=non_null_text[0],
        formats=tuple(times_by_format),
        mismatches={candidate: result for candidate, result in results.items() if isinstance(result, str)},
        conflicts=_find_conflicts(times_by_format, text),
        numeric_dates=match_numeric_dates(non_null_text) if NUMBER_FORMAT in times_by_format else None,
    )


def _find_conflicts(times_by_format: dict[str, EncodedTimes], text: pl.Series) -> dict[frozenset[str], str]:
    conflicts = {}
    for (left_format, left_times), (right_format, right_times) in combinations(times_by_format.items(), 2):
        difference_mask = left_times.ticks != right_times.ticks
        if difference_mask.any() or left_times.scale != right_times.scale:
            conflicts[frozenset((left_format, right_format))] = text[int(difference_mask.argmax())]
    return conflicts


def _restore_date_text(numbers: pl.Series, time_format: str) -> pl.Series:
    """Convert `numbers` to text, with the zeros that `time_format` requires and a numeric type drops."""
    text = normalize_values(numbers, exact=True)
    if re.fullmatch("(?:%[YymdHMS])+", time_format) and not time_format.startswith("%Y"):
        width = len(time_format) + 2 * time_format.count("%Y")
        return text.zip_with(text.str.len_bytes() != width - 1, "0" + text)
    if time_format.endswith(".%Y"):
        return text.str.replace(r"\.[0-9]{3}$", "${0}0")
    if re.search(r"\.%-?[mdjUVW]$", time_format) and not numbers.dtype.is_integer():
        for value in text.drop_nulls().unique().sort():
            if isinstance(parse_with_time_format(pl.Series([f"{value}0"]), time_format), EncodedTimes):
                raise build_trailing_zero_error("The time column", value)
    return text


def _encode_nulls(row_count: int) -> EncodedTimes:
    return EncodedTimes(np.full(row_count, NO_TIME), FixedPointScale(0))
