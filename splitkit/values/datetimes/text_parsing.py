"""Parsing of dates in text with Polars and Arrow, in a supported date format or in the user's time format."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

import polars as pl
import pyarrow as pa

from splitkit.errors import InvalidOptionError, Option
from splitkit.values.date_syntax import (
    COMPACT_DATE,
    ISO_FORMATS,
    ZONE_OFFSETS,
    ZONE_SUFFIX,
    build_validation_pattern,
    has_zone,
    match_formats,
)
from splitkit.values.datetimes.tick_encoding import EncodedTimes, encode_fixed_point, encode_typed_values

_SUBMICROSECOND_PATTERN = r"[.,][0-9]{6}([0-9]+)"
_MAX_DATE_LENGTH = 100
_FORMAT_HINT = t"Write it like {Option('--time-format', '%d/%m/%Y %H:%M')}."


def parse_dates(text: pl.Series) -> pl.DataFrame:
    """Parse each value in every supported date format whose pattern it matches, and skip the values that match none.

    Returns:
        One row per value and format: the `index` in `text`, the `date_format` without its zone, the `microseconds`
        since 1970, which are null if the date is invalid, and the `submicrosecond_digits` of the fraction.
    """
    values = text.str.strip_chars().to_frame("text").with_row_index("index")
    # The formats do not depend on which digits a value has, so Python only has to match a few templates.
    values = values.filter(pl.col("text").str.len_bytes() <= _MAX_DATE_LENGTH).with_columns(
        template=pl.col("text").str.replace_all("[0-9]", "1")
    )
    templates_by_format = defaultdict(list)
    for template in values["template"].unique():
        for date_format, time_format in match_formats(template).items():
            templates_by_format[date_format.removesuffix(ZONE_SUFFIX), time_format].append(template)

    def build_rows(matches: pl.DataFrame, date_format: str, microseconds: pl.Series) -> pl.DataFrame:
        return matches.select(
            "index",
            date_format=pl.lit(date_format, pl.Categorical),
            microseconds=microseconds,
            submicrosecond_digits=_extract_submicrosecond_digits(matches["text"]),
        )

    # Only its digits distinguish a compact date such as 20201225 from a number, so no template identifies it.
    compact_dates = values.filter(pl.col("text").str.contains(f"^{COMPACT_DATE}$"))
    padded_text = compact_dates["text"].str.pad_end(17, "0")
    frames = [build_rows(compact_dates, "%Y%m%d", _parse_microseconds(padded_text, "%Y%m%d%H%M%S%f"))]
    for (date_format, time_format), templates in templates_by_format.items():
        matches = values.filter(pl.col("template").is_in(templates))
        frames.append(build_rows(matches, date_format, _parse_microseconds(matches["text"], time_format)))
    return pl.concat(frames)


def compute_date_fraction(sample: Sequence[str]) -> float:
    """Return the fraction of a small `sample` that is valid dates in a supported format. Numbers do not count."""
    candidates = [text for text in sample if len(text) <= _MAX_DATE_LENGTH and match_formats(text.strip())]
    if not candidates:
        return 0
    return parse_dates(pl.Series(candidates)).drop_nulls()["index"].n_unique() / len(sample)


def parse_with_date_format(text: pl.Series, date_format: str) -> EncodedTimes | str:
    """Parse `text` in a supported date format, or return a value that does not match it."""
    if date_format in ISO_FORMATS:
        # Arrow parses strict ISO 8601 several times as fast as Polars.
        for unit in ("us", "ns"):
            timestamp_type = pa.timestamp(unit, "UTC" if has_zone(date_format) else None)
            with suppress(pa.ArrowInvalid):
                text.head(100).to_arrow().cast(timestamp_type)  # A cast that fails on a whole batch is slow.
                return encode_typed_values(pl.Series(text.to_arrow().cast(timestamp_type)))
    return _parse_variants(text, lambda value: match_formats(value).get(date_format))


def parse_with_time_format(text: pl.Series, time_format: str) -> EncodedTimes | str:
    """Parse `text` in the user's `time_format`, or return a value that does not match. The time of day may vary."""
    option = Option("--time-format", time_format)
    if not re.search(r"%[YyGgFDcxsv+]", time_format):
        raise InvalidOptionError(t"{option} has no year.", _FORMAT_HINT)
    if time_format.count("%f") > 1:
        raise InvalidOptionError(t"{option} has %f more than once.", "Remove all but one.")

    def select_format(value: str) -> str:
        if _parse_microseconds(pl.Series([value]), time_format).has_nulls():
            for date_format, value_format in match_formats(value).items():
                has_same_date = "%d" in date_format and time_format.startswith(date_format.removesuffix(ZONE_SUFFIX))
                if has_same_date and has_zone(date_format) == has_zone(time_format):
                    return value_format
        return time_format

    if "." not in time_format:  # pandas writes 20201225 as 20201225.0 in a column with nulls.
        text = text.str.strip_suffix(".0")
    return _parse_variants(text, select_format)


def _parse_variants(text: pl.Series, select_format: Callable[[str], str | None]) -> EncodedTimes | str:
    """Parse `text` with one vectorized pass per exact time format, or return a value that cannot be parsed.

    Each pass applies the format that `select_format` returns for the first unparsed value to all unparsed values.
    """
    microseconds = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    unparsed_indices = text.is_not_null().arg_true()
    has_fractions = False
    while len(unparsed_indices):
        is_whole_batch = len(unparsed_indices) == len(text)
        unparsed_text = text if is_whole_batch else text.gather(unparsed_indices)
        time_format = select_format(unparsed_text[0])
        if time_format is None or (parsed := _parse_microseconds(unparsed_text, time_format))[0] is None:
            return str(unparsed_text[0])
        microseconds = parsed if is_whole_batch else microseconds.scatter(unparsed_indices, parsed)
        unparsed_indices = unparsed_indices.filter(parsed.is_null())
        has_fractions |= bool(re.search(r"%\.?[369]?f|%[+s]", time_format))
    if has_fractions and text.str.contains(_SUBMICROSECOND_PATTERN).any():
        return _append_submicrosecond_digits(microseconds, text)
    return encode_fixed_point(microseconds, 6)


def _extract_submicrosecond_digits(text: pl.Series) -> pl.Series:
    return text.str.extract(_SUBMICROSECOND_PATTERN).fill_null("").str.strip_chars_end("0")


def _append_submicrosecond_digits(microseconds: pl.Series, text: pl.Series) -> EncodedTimes | str:
    """Extend `microseconds` with up to 12 further digits of each fraction in `text`, or return a value with more.

    Polars cannot parse them, because its nanoseconds overflow outside the years 1678 to 2262.
    """
    digits = _extract_submicrosecond_digits(text)
    overlong_values = text.filter(digits.str.len_bytes() > 12)
    if len(overlong_values):
        return str(overlong_values[0])
    digit_count = max(3, int(digits.str.len_bytes().to_numpy().max()))
    scaled_microseconds = microseconds.cast(pl.Int128) * pl.Series([10**digit_count], dtype=pl.Int128)
    remainders = digits.str.pad_end(digit_count, "0").cast(pl.Int128)
    return encode_fixed_point(scaled_microseconds + remainders, 6 + digit_count)


def _parse_microseconds(text: pl.Series, time_format: str) -> pl.Series:
    """Return the microseconds since 1970, with a null for each value that does not match `time_format`."""
    polars_text, polars_format = _adapt_to_polars(text, time_format)
    try:
        times = polars_text.str.to_datetime(polars_format, time_unit="us", strict=False, cache=False)
    except pl.exceptions.PolarsError as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        cause = f"Cannot use the time format {time_format!r}: {reason}."
        raise InvalidOptionError(cause, _FORMAT_HINT, flag="--time-format", value=time_format) from error
    # Polars is lenient: it parses 25/12/20 as %d/%m/%Y in the year 20, and 25.12.2x as %d.%m.%y.
    return times.to_physical().set(~text.str.contains(build_validation_pattern(time_format)).fill_null(False), None)


def _adapt_to_polars(text: pl.Series, time_format: str) -> tuple[pl.Series, str]:
    """Rewrite `text` and `time_format` so that Polars parses them as Python's strptime does."""
    if "%f" in time_format and ".%f" not in time_format:
        # Polars parses a fraction of variable length only after a point, so one is inserted.
        pattern = re.sub(r"\(\?P<fraction>.*?\)", r")\g<0>(?P<suffix>", build_validation_pattern(time_format)[1:-1])
        text = text.str.replace(f"^(?P<prefix>{pattern})$", "${prefix}.${fraction}${suffix}")
        time_format = time_format.replace("%f", ".%f")
    if "%Z" in time_format:  # Polars would skip the name of the zone, and so ignore its offset.
        offsets = [""] * len(ZONE_OFFSETS) if "%z" in time_format else list(ZONE_OFFSETS.values())
        text = text.str.replace_many(list(ZONE_OFFSETS), offsets, ascii_case_insensitive=True, leftmost=True)
        time_format = time_format.replace("%Z", "" if "%z" in time_format else "%z")
    if time_format == "%s":
        time_format = "%s%.f"
    time_format = time_format.replace(".%f", "%.f").replace("%z", "%#z")
    # Polars requires a minute with an hour, a weekday with a week, and a day with a month.
    if re.search(r"%-?[HI]", time_format) and not re.search(r"%-?M", time_format):
        text, time_format = text + "|00", time_format + "|%M"
    if re.search(r"%[UVW]", time_format) and not re.search(r"%[aAuwd]", time_format):
        text, time_format = text + "|1", time_format + "|%u"
    if re.search(r"%-?[mbB]", time_format) and not re.search(r"%[-_]?[dejUVW]", time_format):
        text, time_format = text + "|01", time_format + "|%d"
    return text, time_format
