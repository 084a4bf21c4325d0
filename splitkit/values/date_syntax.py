"""The definition of a date in text: the supported formats, and the regular expressions that recognize them.

Two terms apply throughout this package. A `time_format` is an exact strftime format. A `date_format` is only its date
part, followed by ZONE_SUFFIX if it has a time zone. The time of day may vary among the values of one date format,
because programs omit a zero fraction, zero seconds or midnight.
"""

import re
from functools import cache

import polars as pl

from splitkit.values.literals import MISSING_WORDS

SECONDS_PER_DAY = 86_400
# Two-digit years are parsed as 1970 to 2069. A column that comes near both ends probably runs from 1950 to 1999.
MAX_TWO_DIGIT_YEAR_SPAN_SECONDS = 70 * 365 * SECONDS_PER_DAY
# MySQL writes an unknown date as zeros.
MISSING_TIMES = ["", *MISSING_WORDS, "0000-00-00", "0000-00-00 00:00:00"]

ISO_FORMAT = "%Y-%m-%d"
ZONE_SUFFIX = " %z"
ISO_FORMATS = (ISO_FORMAT, ISO_FORMAT + ZONE_SUFFIX)
ZONE_OFFSETS = frozendict(
    {
        **dict.fromkeys(["UTC", "GMT", "UT"], "+0000"),
        "EDT": "-0400",
        "EST": "-0500",
        "CDT": "-0500",
        "CST": "-0600",
        "MDT": "-0600",
        "MST": "-0700",
        "PDT": "-0700",
        "PST": "-0800",
        "CET": "+0100",
        "CEST": "+0200",
    }
)

# The subset of ISO 8601 that key normalization matches by instant. The patterns are valid in Python and in Polars.
_ISO_MONTH_DAY = r"-[0-9]{2}-[0-9]{2}"
_ISO_MINUTE = r"[0-9]{2}:[0-9]{2}"
ISO_DATE = rf"[0-9]{{4}}{_ISO_MONTH_DAY}"
ISO_FRACTIONAL_TIME = rf"{_ISO_MINUTE}:[0-9]{{2}}\.[0-9]+"
ISO_INSTANT = (
    rf"(?P<day>{ISO_DATE})[Tt ](?P<minute>{_ISO_MINUTE})(?P<second>:[0-9]{{2}}(?:\.[0-9]+)?)?"
    r"(?:[Zz]|(?P<sign>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)?"
)
# The subset that type inference converts: years 1000 to 2999, at most microsecond precision, and no offset but UTC.
TYPED_ISO_DATE = rf"[12][0-9]{{3}}{_ISO_MONTH_DAY}"
TYPED_ISO_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]{1,6}0*)?"
TYPED_ISO_DATETIME = rf"{TYPED_ISO_DATE}[T ](?:{TYPED_ISO_TIME}|{_ISO_MINUTE})"
TYPED_ISO_UTC_DATETIME = rf"{TYPED_ISO_DATETIME}(?:Z|\+00:?00)"

_DIGIT_FORMATS = [
    *(ISO_FORMAT, "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
    *("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d"),
    *("%Y.%m.%d", "%d.%m.%Y", "%m.%d.%Y", "%d.%m.%y", "%m.%d.%y", "%y.%m.%d", "%Y年%m月%d日"),
]
_MONTH_NAME_FORMATS = ["%b %d %Y", "%d %b %Y", "%Y %b %d", "%d %b %y", "%b %d %y"]
_PERIOD_FORMATS = ["%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%b %Y", "%Y %b", "%G-W%V", "%G-W%V-%u"]

# In all patterns below, a named group matches the strftime directive of the same letter.
_FULL_MONTH_NAMES = "january|february|march|april|june|july|august|september|october|november|december"
_MONTH_NAME = rf"(?:(?P<B>{_FULL_MONTH_NAMES})|(?P<b>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)t?\.?)"
_TOKEN_PATTERNS = frozendict(
    {
        "%Y": r"(?P<Y>[0-9]{4})",
        "%y": r"(?P<y>[0-9]{2})",
        "%m": r"(?P<m>[0-9]{1,2})",
        "%d": r"(?P<d>[0-9]{1,2})(?:st|nd|rd|th)?",
        "%b": _MONTH_NAME,
        "%G": r"(?P<G>[0-9]{4})",
        "%V": r"(?P<V>[0-9]{2})",
        "%u": r"(?P<u>[1-7])",
        " ": r"(?:[,.]?\s+|[-/,])?",
        ".": r"\.",
    }
)
_WEEKDAY = r"(?:(?P<A>(?:mon|tue|wed|thu|fri|sat|sun)(?:[a-z]*day)?),?\s+)?"
_FRACTION = r"(?:[.,](?P<f>[0-9]+))?"
_TIME_OF_DAY = rf"(?P<H>[0-9]{{1,2}})(?::(?P<M>[0-9]{{1,2}})(?::(?P<S>[0-9]{{1,2}}){_FRACTION})?)?(?:\s*(?P<p>[ap]m))?"
_OFFSET = r"(?:GMT|UTC)?(?P<z>z|[+-][0-9]{2}(?::?[0-9]{2})?)(?: UTC| \([a-z ]+\))?"
_ZONE = rf"(?:\s*(?:{_OFFSET}|(?P<Z>{'|'.join(ZONE_OFFSETS)})))?"
_TIME_SUFFIX = rf"(?:(?:T|(?<=[0-9]{{4}}):|_|,?\s+(?:at\s+)?){_TIME_OF_DAY}{_ZONE})?"
_COMPACT_TIME = rf"(?P<H>[0-9]{{2}})(?P<M>[0-9]{{2}})(?:(?P<S>[0-9]{{2}}){_FRACTION})?"

# Dates that are also valid numbers. Only the range of each field identifies them, so these patterns check it.
_YEAR = r"(?P<Y>(?:19|20)[0-9]{2})"
_PADDED_MONTH = r"(?P<m>0[1-9]|1[0-2])"
_PADDED_DAY = r"(?P<d>0[1-9]|[12][0-9]|3[01])"
# An integer has lost the leading zero of its first field.
_LEADING_MONTH = r"(?P<m>0?[1-9]|1[0-2])"
_LEADING_DAY = r"(?P<d>0?[1-9]|[12][0-9]|3[01])"
_HOUR = r"(?P<H>[01][0-9]|2[0-4])"
_MINUTE_AND_SECOND = r"(?P<M>[0-5][0-9])(?:(?P<S>[0-5][0-9])(?P<f>[0-9]{3})?)?"
_OPTIONAL_TIME = rf"(?:{_HOUR}(?:{_MINUTE_AND_SECOND})?)?"
COMPACT_DATE = rf"{_YEAR}{_PADDED_MONTH}{_PADDED_DAY}{_OPTIONAL_TIME}"
COMPACT_DATE_OR_MONTH = rf"{_YEAR}{_PADDED_MONTH}(?:{_PADDED_DAY}{_OPTIONAL_TIME})?"
# The period is a month, a week or a day of the year.
YEAR_DOT_PERIOD = rf"{_YEAR}\.(?P<m>[1-9]?[0-9]|[12][0-9]{{2}}|3[0-6][0-9])"
NUMERIC_DATE_PATTERNS = (
    COMPACT_DATE_OR_MONTH,
    YEAR_DOT_PERIOD,
    rf"(?P<y>[0-9]{{2}}){_PADDED_MONTH}{_PADDED_DAY}{_HOUR}{_MINUTE_AND_SECOND}",
    rf"{_YEAR}(?P<m>[1-9]|1[0-2])",
    rf"{_LEADING_MONTH}{_YEAR}",
    rf"{_LEADING_MONTH}\.(?P<Y>(?:19|20)[0-9]{{1,2}})",  # The float 9.2020 prints as 9.202.
    *(
        # A two-digit year ends at 39, so that a sequence of row numbers does not match.
        rf"{day_and_month}(?:{_YEAR}{_OPTIONAL_TIME}|(?P<y>[0-3][0-9]))"
        for day_and_month in (_LEADING_DAY + _PADDED_MONTH, _LEADING_MONTH + _PADDED_DAY)
    ),
)


def match_formats(value: str) -> dict[str, str]:
    """Map each date format whose pattern matches `value` to the exact time format. The date may still be invalid."""
    time_formats = {}
    for date_format, pattern in _compile_value_patterns():
        if match := pattern.fullmatch(value):
            time_format = build_time_format(match)
            time_formats[date_format + ZONE_SUFFIX if has_zone(time_format) else date_format] = time_format
    return time_formats


def has_zone(time_format: str) -> bool:
    return bool(re.search(r"%(?:[:#]*z|[Zs+])", time_format))


def build_time_format(match: re.Match[str]) -> str:
    """Replace each named group of a matched value with the strftime directive of that letter."""
    letters = [letter for letter, text in match.groupdict().items() if text is not None]
    time_format = match.string
    # Replacing from right to left keeps the offsets of the remaining groups valid.
    for letter in sorted(letters, key=match.start, reverse=True):
        directive = "%I" if letter == "H" and "p" in letters else f"%{letter}"
        time_format = time_format[: match.start(letter)] + directive + time_format[match.end(letter) :]
    return re.sub(r"\s+", " ", time_format)


def build_validation_pattern(time_format: str) -> str:
    """Build a Polars regex that all text in `time_format` matches. It checks the widths of fields, not their ranges."""
    is_compact = re.search(r"%[YymdHIMS]%[YymdHIMS]", time_format)
    token_patterns = {
        **dict.fromkeys(["%m", "%d", "%H", "%I", "%M", "%S"], "[0-9]{2}" if is_compact else "[0-9]{1,2}"),
        **dict.fromkeys(["%A", "%a", "%B", "%b", "%p", "%Z"], "[A-Za-z]+"),
        "%Y": "[0-9]{4}",
        "%y": "[0-9]{2}",
        # Digits beyond microseconds are parsed only after a point or a comma. Elsewhere strptime's limit applies.
        "%f": "(?P<fraction>[0-9]+)" if re.search("[.,]%f", time_format) else "(?P<fraction>[0-9]{1,6})",
        "%T": "[0-9]{1,2}:[0-9]{1,2}:[0-9]{1,2}",
        "%z": "(?:[Zz]|[+-][0-9:]+)",
        " ": r"\s+",
    }
    # A token is a directive or one literal character. A directive that is not listed above matches any text.
    tokens = re.findall(r"%[-_.:#0-9]*.|.", re.sub(r"\s+", " ", time_format.strip()))
    patterns = [token_patterns.get(token, ".*" if token[0] == "%" else pl.escape_regex(token)) for token in tokens]
    return f"^{''.join(patterns)}$"


@cache
def _compile_value_patterns() -> list[tuple[str, re.Pattern[str]]]:
    """Pair each supported date format with the pattern of a whole value, including its weekday, time and zone."""
    patterns = {
        **{
            date_format: rf"\[?{_WEEKDAY}{_build_date_pattern(date_format)}{_TIME_SUFFIX}\]?"
            for date_format in _DIGIT_FORMATS + _MONTH_NAME_FORMATS
        },
        **{date_format: _build_date_pattern(date_format) for date_format in _PERIOD_FORMATS},
        "%Y%m%d": rf"(?P<Y>[0-9]{{4}})(?P<m>[0-9]{{2}})(?P<d>[0-9]{{2}})[T_ -]{_COMPACT_TIME}{_ZONE}",
        "%b %d %T %Y": rf"{_WEEKDAY}{_build_date_pattern('%b %d')}\s+{_TIME_OF_DAY}{_ZONE}\s+{_TOKEN_PATTERNS['%Y']}",
    }
    return [(date_format, re.compile(pattern, re.IGNORECASE)) for date_format, pattern in patterns.items()]


def _build_date_pattern(date_format: str) -> str:
    pattern = re.sub(r"%.|[ .]", lambda token: _TOKEN_PATTERNS[token[0]], date_format)
    # The day must not be adjacent to another digit: Dec 2020 is not 20 December of the year 20.
    return pattern.replace(_TOKEN_PATTERNS["%d"], rf"(?<![0-9]){_TOKEN_PATTERNS['%d']}(?![0-9])")
