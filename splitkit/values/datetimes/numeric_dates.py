"""Detection of dates in a time column of numbers, such as 202001011200, 25122020 or 2020.9."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import pairwise

import polars as pl

from splitkit.errors import InvalidInputError, Option
from splitkit.values.date_syntax import COMPACT_DATE_OR_MONTH, NUMERIC_DATE_PATTERNS, YEAR_DOT_PERIOD, build_time_format
from splitkit.values.normalization import normalize_values

# For each of NUMERIC_DATE_PATTERNS that matches all values, a sample of the distinct values.
type DateSamples = dict[str, list[str]]

_PROBE_SIZE = 20
_SAMPLE_SIZE = 400
_PLACEHOLDER_PATTERN = r"^(?:0|-1|9{6,})$"


def match_numeric_dates(numbers: pl.Series) -> DateSamples | None:
    """Match a batch of numbers, typed or in text. Return None if it has only nulls and placeholders such as 0."""
    numbers = numbers.drop_nulls()
    # Most columns fail on a few values, which saves converting the whole batch to text.
    probe = _format_numbers(numbers.gather_every(len(numbers) // _PROBE_SIZE + 1)).to_list()
    patterns = [pattern for pattern in NUMERIC_DATE_PATTERNS if all(re.fullmatch(pattern, text) for text in probe)]
    if not patterns:
        return {}
    text = _format_numbers(numbers.unique(maintain_order=True))
    if text.is_empty():
        return None
    lengths = text.str.len_bytes().to_numpy()
    sample = [
        *text.gather_every(len(text) // _SAMPLE_SIZE + 1),
        text[int(lengths.argmin())],
        text[int(lengths.argmax())],
    ]
    return {pattern: sample for pattern in patterns if text.str.contains(f"^(?:{pattern})$").all()}


def _format_numbers(numbers: pl.Series) -> pl.Series:
    """Convert `numbers` to the text that the patterns match, without the placeholders for an unknown time."""
    text = numbers if numbers.dtype == pl.String else normalize_values(numbers, exact=True)
    # A year keeps one decimal, so that 2020.0 matches the same pattern as 2020.1.
    text = text.str.strip_suffix(".0").str.replace("^[0-9]{4}$", "${0}.0")
    return text.filter(~text.str.contains(_PLACEHOLDER_PATTERN))


def merge_date_samples(batches: Sequence[DateSamples]) -> DateSamples:
    """Keep the patterns that match every batch."""
    return {
        pattern: sorted({text for batch in batches for text in batch[pattern]})
        for pattern in NUMERIC_DATE_PATTERNS
        if batches and all(pattern in batch for batch in batches)
    }


def validate_numeric_order(column: str, samples: DateSamples, *, is_float: bool) -> None:
    """Raise if the numbers can be dates whose chronological order differs from their numeric order.

    Args:
        column: The name of the time column.
        samples: The matches of the whole column, in all files.
        is_float: Whether the column is stored in a type that drops trailing zeros.
    """
    for pattern, sample in samples.items():
        if pattern == YEAR_DOT_PERIOD and all(Decimal(text) % Decimal("0.25") == 0 for text in sample):
            continue  # These are decimal years in steps of a quarter.
        matches = [match for text in sample if (match := re.fullmatch(pattern, text))]
        if is_float and pattern == YEAR_DOT_PERIOD and (year := _find_year_with_october(sample)):
            raise build_trailing_zero_error(f"The time column {column!r}", f"{year}.1")
        matches.sort(key=_get_date_fields)
        for earlier, later in pairwise(matches):
            if Decimal(earlier.string) >= Decimal(later.string) and _get_date_fields(earlier) < _get_date_fields(later):
                time_format = build_time_format(earlier)
                if pattern == YEAR_DOT_PERIOD and (max_period := max(int(match["m"]) for match in matches)) > 12:
                    time_format = "%Y.%j" if max_period > 53 else "%G.%V"
                raise InvalidInputError(
                    f"The time column {column!r} is ambiguous: {earlier.string} precedes {later.string} as a date, "
                    "but not as a number.",
                    t"Give the date format, such as {Option('--time-format', time_format)}, or "
                    t"{Option('--time-format', '%s')} for numeric order.",
                )
        if pattern == COMPACT_DATE_OR_MONTH:
            return  # 201012 is December 2010, although it also matches 20 October 2012.


def build_trailing_zero_error(column_label: str, value: str) -> InvalidInputError:
    """Build the error for a float such as 2020.1, which can be January or October."""
    return InvalidInputError(
        f"{column_label} is read as floats, so {value} can also be the date {value}0.",
        t"Read it as text with --text, or store it as text, and give a format, such as "
        t"{Option('--time-format', '%Y.%m')}.",
        value=value,
    )


def _find_year_with_october(sample: Collection[str]) -> str | None:
    """Find a year in which .1 can be month 10. Decimal years have the fraction .0, and quarters end at .4."""
    if any(text.endswith(".0") for text in sample):
        return None
    return next((text[:4] for text in sample if re.search(r"\.[5-9]$", text) and f"{text[:4]}.1" in sample), None)


def _get_date_fields(match: re.Match[str]) -> list[int]:
    """Return the fields from the most significant to the least, with 0 for an absent one."""
    fields = match.groupdict()
    return [int((fields.get("Y") or "").ljust(4, "0")), *(int(fields.get(letter) or 0) for letter in "ymdHMSf")]
