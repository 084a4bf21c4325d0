"""Conversion between the ticks of a time column and text: formatting for reports, and parsing of --since and --gap."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal

import numpy as np
import polars as pl

from splitkit.errors import InvalidOptionError, Option
from splitkit.values.date_syntax import COMPACT_DATE, SECONDS_PER_DAY
from splitkit.values.datetimes.batch_parsing import NUMBER_FORMAT, parse_candidate_formats
from splitkit.values.datetimes.tick_encoding import (
    EXACT_CONTEXT,
    MAX_TICK,
    NO_TIME,
    EncodedTimes,
    TickScale,
    compute_nonzero_range,
)
from splitkit.values.literals import NUMBER

# A Unix time counts units of 10 ** -decimals seconds, and `decimals` identifies the unit.
UNIX_UNIT_NAMES = frozendict({0: "seconds", 3: "milliseconds", 6: "microseconds", 9: "nanoseconds"})
_SECONDS_BY_GAP_UNIT = frozendict(
    dict.fromkeys(["s", "sec", "second", "seconds"], 1)
    | dict.fromkeys(["m", "min", "minute", "minutes"], 60)
    | dict.fromkeys(["h", "H", "hour", "hours"], 3600)
    | dict.fromkeys(["d", "D", "day", "days"], SECONDS_PER_DAY)
    | dict.fromkeys(["w", "W", "week", "weeks"], 7 * SECONDS_PER_DAY)
)
_GAP_PATTERN = re.compile(rf"([0-9]+(?:\.[0-9]+)?) *({'|'.join(_SECONDS_BY_GAP_UNIT)})?")
_NUMERIC_DATE_HINT = (
    t"If the numbers are dates, give their format, such as {Option('--time-format', '%Y%m%d')}, or "
    t"{Option('--time-format', '%s')} for Unix seconds."
)


@dataclass(frozen=True)
class TimeAxis:
    """The meaning of the ticks of a time column, which all inputs of a run share."""

    column: str
    scale: TickScale
    is_calendar: bool
    """Whether the values are dates or timestamps, and not numbers."""
    is_zoned: bool
    unix_decimals: int | None
    """For numbers that are Unix times: 0 if they count seconds, 3 if milliseconds, and so on."""
    column_formats: frozenset[str]
    """The formats of the column's text. They resolve an ambiguous date in --since."""
    time_format: str | None

    def format_tick(self, tick: int) -> str:
        """Format `tick` as an ISO time or a number, which `parse_time` accepts."""
        if tick == NO_TIME:
            return "no time"
        value = self.scale.decode_tick(int(tick))
        return _format_timestamp(value, self.is_zoned) if self.is_calendar else _format_decimal(value)

    def describe_tick(self, tick: int) -> str:
        """Format `tick` as `format_tick` does, and append the timestamp if it is a Unix time."""
        if self.unix_decimals is None or tick == NO_TIME:
            return self.format_tick(tick)
        return f"{self.format_tick(tick)} ({self._format_unix_timestamp(tick)})"

    def format_unix_date(self, tick: int) -> str:
        """Format the UTC date of a Unix time."""
        return self._format_unix_timestamp(tick).partition(" ")[0]

    def _format_unix_timestamp(self, tick: int) -> str:
        seconds = self.scale.decode_tick(int(tick)).scaleb(-(self.unix_decimals or 0), EXACT_CONTEXT)
        return _format_timestamp(seconds, is_zoned=True)

    def parse_time(self, text: str) -> int:
        """Return the least tick that is at or after the time in `text`. A time without a zone is in UTC."""
        return self.scale.find_lower_bound(self._parse_since(text))

    def subtract_gap(self, start: int | str, gap: str) -> int:
        """Return the least tick that is at most `gap` before `start`, which is a tick or the text of --since."""
        value = self._parse_since(start) if isinstance(start, str) else self.scale.decode_tick(int(start))
        return self.scale.find_lower_bound(EXACT_CONTEXT.subtract(value, self._parse_gap(gap)))

    def _parse_since(self, text: str) -> Decimal:
        """Parse a time in the unit of the column's values."""
        text = text.strip()
        if self.is_calendar:
            return self._parse_date(text)
        if re.fullmatch(NUMBER, text):
            return Decimal(text)
        if self.unix_decimals is None:
            cause = t"{Option('--since', text)} must be a number, as {self.column!r} holds numbers."
            raise InvalidOptionError(cause, _NUMERIC_DATE_HINT)
        return self._parse_date(text).scaleb(self.unix_decimals, EXACT_CONTEXT)

    def _parse_date(self, text: str) -> Decimal:
        """Parse a date as seconds since 1970. The formats of the column take precedence over the others."""
        seconds_by_format = _parse_date_candidates(text, "%Y" if re.fullmatch("[0-9]{4}", text) else None)
        if self.time_format:
            seconds_by_format |= _parse_date_candidates(text, self.time_format)
        preferred_formats = self.column_formats.intersection(seconds_by_format)
        distinct_seconds = {seconds_by_format[name] for name in preferred_formats or seconds_by_format}
        if len(distinct_seconds) != 1:
            problem = "can be read in more than one way" if distinct_seconds else "is not a date"
            hint = "Write it like 2020-12-25 or '2020-12-25 18:30'."
            raise InvalidOptionError(t"{Option('--since', text)} {problem}.", hint)
        return distinct_seconds.pop()

    def _parse_gap(self, gap: str) -> Decimal:
        """Parse a duration in the unit of the column's values."""
        option = Option("--gap", gap)
        match = _GAP_PATTERN.fullmatch(gap.strip())
        if not match:
            hint = "Write it like 45s, 30m, 12h, 7d or 2w, or as a number if the times are numbers."
            raise InvalidOptionError(t"Cannot read {option}.", hint)
        amount, unit = Decimal(match[1]), match[2]
        if amount == 0 or (unit is None and not self.is_calendar):
            return amount
        if unit is None:
            cause = t"{option} needs a unit, as {self.column!r} holds dates."
            raise InvalidOptionError(cause, f"Write it like {amount}d or {amount}h.")
        if not self.is_calendar and self.unix_decimals is None:
            cause = t"{option} must be a plain number, as {self.column!r} holds numbers of no known unit."
            raise InvalidOptionError(cause, _NUMERIC_DATE_HINT)
        return EXACT_CONTEXT.multiply(amount, _SECONDS_BY_GAP_UNIT[unit]).scaleb(self.unix_decimals or 0, EXACT_CONTEXT)


def detect_unix_unit(batches: Sequence[EncodedTimes], seconds_range: tuple[float, float] = (1e8, 4.2e9)) -> int | None:
    """Return the decimals of the unit in which all nonzero values are Unix times within `seconds_range`, or None.

    The default range is from 1973 to 2103. Compact dates such as 2020122518 are not Unix times.
    """
    min_value, max_value = compute_nonzero_range(batches)
    if all(re.fullmatch(COMPACT_DATE, _format_decimal(value)) for value in (min_value, max_value)):
        return None
    for decimals in UNIX_UNIT_NAMES:
        if seconds_range[0] <= float(min_value) / 10**decimals and float(max_value) / 10**decimals <= seconds_range[1]:
            return decimals
    return None


def _parse_date_candidates(text: str, time_format: str | None) -> dict[str, Decimal]:
    """Map each format in which `text` is a valid date to its seconds since 1970."""
    return {
        candidate: result.scale.decode_tick(int(result.ticks[0]))
        for candidate, result in parse_candidate_formats(pl.Series([text]), time_format).items()
        if candidate != NUMBER_FORMAT and isinstance(result, EncodedTimes)
    }


def _format_decimal(value: Decimal) -> str:
    return f"{value.normalize(EXACT_CONTEXT):f}"


def _format_timestamp(seconds: Decimal, is_zoned: bool) -> str:
    """Format seconds since 1970 as an ISO time, without a zero fraction, and without midnight unless `is_zoned`."""
    if seconds.copy_abs() > MAX_TICK:
        return _format_decimal(seconds)
    whole_seconds = seconds.to_integral_value(ROUND_FLOOR)
    fraction = _format_decimal(EXACT_CONTEXT.subtract(seconds, whole_seconds)).removeprefix("0")
    text = str(np.datetime64(int(whole_seconds), "s")).replace("T", " ") + fraction
    return f"{text} UTC" if is_zoned else text.removesuffix(" 00:00:00")
