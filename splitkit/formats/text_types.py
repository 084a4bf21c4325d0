"""Lossless conversion of text to typed values, for CSV cells, Hive partition values and numbers in JSON.

A column gets a type only if every value keeps its meaning. Each cell has a kind, such as "int" or "date", and the set
of a column's kinds determines its type. The sets of several blocks or files therefore merge by union.
"""

import re
from functools import cache

import polars as pl
import pyarrow as pa

from splitkit.values.date_syntax import TYPED_ISO_DATE, TYPED_ISO_DATETIME, TYPED_ISO_TIME, TYPED_ISO_UTC_DATETIME
from splitkit.values.literals import INFINITY, MISSING_WORDS
from splitkit.values.normalization import normalize_values

type TextKinds = frozenset[str]

# A float64 preserves any number of this many significant digits, unless its exponent is out of range.
SAFE_DIGIT_COUNT = 15
# This matches a number whose point or comma could be a thousands separator.
THOUSANDS_PATTERN = r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}$"

# A float64 has at most 17 significant digits, so any further digits would be lost.
_MANTISSA_FROM_ONE = "|".join(
    rf"[1-9][0-9]{{{digit_count - 1}}}\.[0-9]{{0,{17 - digit_count}}}0*" for digit_count in range(1, 16)
)
_MANTISSA = rf"{_MANTISSA_FROM_ONE}|0?\.0*[0-9]{{1,17}}0*"
_INTEGER = r"(?:0|[1-9][0-9]{0,14})"
_EXPONENT = r"[0-2]?[0-9]{1,2}"
_NUMPY_SAVETXT = r"[0-9]\.[0-9]{18}e[+-][0-9]{2}"

KIND_PATTERNS = frozendict(
    {
        "int": r"0|-?[1-9][0-9]{0,14}",
        "float": (
            rf"-?(?:(?:{_MANTISSA})(?:[eE][+-]?{_EXPONENT})?|{_INTEGER}[eE][+-]{_EXPONENT}|{_NUMPY_SAVETXT}|{INFINITY})"
        ),
        "float or id": rf"-?{_INTEGER}[eE]{_EXPONENT}",  # A cell such as 12e45 can be an identifier.
        "long": r"-?[1-9][0-9]{15,18}",  # These integers have too many digits to share a column with floats.
        "missing": "|".join(map(pl.escape_regex, MISSING_WORDS)),
        "bool": "true|false|True|False|TRUE|FALSE",
        "date": TYPED_ISO_DATE,
        "time": TYPED_ISO_TIME,
        "datetime": TYPED_ISO_DATETIME,
        "utc": TYPED_ISO_UTC_DATETIME,  # Any other offset would be lost in the conversion.
    }
)
# These kinds have no pattern:
#   text                Any other cell.
#   comma               A float with a decimal comma.
#   comma or thousands  The same, but it could also be an integer, as in 1,234.
#   padded              A value of any kind with spaces around it.
#   noncanonical        A float in a key column whose conversion would change its matches under --exact, as in 1.10.
TEXT: TextKinds = frozenset({"text"})
FRACTION_KINDS: TextKinds = frozenset({"float", "float or id", "comma", "comma or thousands"})
# A column gets the first type whose set contains all of its kinds.
_KINDS_AND_TYPES: list[tuple[set[str], pl.DataType]] = [
    ({"int", "long", "missing"}, pl.Int64()),
    ({"int", "float", "float or id", "noncanonical", "missing"}, pl.Float64()),
    ({"int", "comma", "comma or thousands", "noncanonical", "missing"}, pl.Float64()),
    ({"bool"}, pl.Boolean()),
    ({"date"}, pl.Date()),
    ({"time"}, pl.Time()),
    ({"datetime"}, pl.Datetime("us")),
    ({"utc"}, pl.Datetime("us", "UTC")),
]
# A column with an ambiguous kind stays text, unless it also has the kind that resolves the ambiguity.
_RESOLVING_KINDS = frozendict({"float or id": "float", "comma or thousands": "comma"})
# The patterns of these kinds also match invalid values, such as February 30, which only a cast detects.
_CAST_VALIDATED_KINDS = frozenset({"long", "date", "datetime", "utc"})
# A key must have the same matches after it is written, but a cast can change 1.10 to 1.1, and TRUE to true.
_REFORMATTED_KINDS = FRACTION_KINDS | {"bool"}


@cache
def _find_compatible_type(kinds: TextKinds) -> pl.DataType | None:
    return next((dtype for allowed_kinds, dtype in _KINDS_AND_TYPES if kinds - {"padded"} <= allowed_kinds), None)


def is_always_text(kinds: TextKinds) -> bool:
    """Return whether a column with `kinds` is text regardless of any further cells."""
    return _find_compatible_type(kinds) is None


@cache
def infer_type(kinds: TextKinds) -> pl.DataType:
    """Infer the type of a column from the kinds of all its cells."""
    is_ambiguous = any(kind in kinds and resolving not in kinds for kind, resolving in _RESOLVING_KINDS.items())
    if is_ambiguous or "noncanonical" in kinds or kinds <= {"missing", "padded"}:
        return pl.String()
    return _find_compatible_type(kinds) or pl.String()


def get_matching_type(kinds: TextKinds) -> pl.DataType:
    """Return the type by which a key column is compared with other columns.

    A numeric column that stays text only to preserve its spelling is compared as numbers.
    """
    kinds -= {"noncanonical"}
    return infer_type(kinds) if kinds - {"missing"} else pl.Null()


def get_parser_type(kinds: TextKinds) -> pl.DataType:
    """Return the type to request from the CSV parser, which parses plain numbers faster than `convert_cells`."""
    return infer_type(kinds) if kinds <= {"int", "long", "float", "float or id"} else pl.String()


def is_matching_changed(kinds: TextKinds) -> bool:
    """Return whether some cells have other key matches after `convert_cells` than they have as text."""
    return infer_type(kinds) != pl.String and bool(kinds & {"missing", "padded", "comma"})


def build_pattern(kinds: TextKinds) -> str:
    """Build a regular expression that matches a whole cell of any of `kinds`."""
    return "^(?:" + "|".join(pattern for kind, pattern in KIND_PATTERNS.items() if kind in kinds) + ")$"


def is_pattern_sufficient(kinds: TextKinds, *, is_key: bool) -> bool:
    """Return whether cells that match `build_pattern(kinds)` need no further classification."""
    return kinds <= KIND_PATTERNS.keys() and not _needs_trial_cast(kinds, is_key=is_key)


def _needs_trial_cast(kinds: TextKinds, *, is_key: bool) -> bool:
    return bool(kinds & _CAST_VALIDATED_KINDS or (is_key and kinds & _REFORMATTED_KINDS))


def convert_cells(text: pl.Series, kinds: TextKinds) -> pl.Series:
    """Convert `text` to `infer_type(kinds)`. `kinds` must include the kinds of all its cells."""
    dtype = infer_type(kinds)
    return text if dtype == pl.String else _cast_cells(_normalize_cells(text, kinds), dtype)


def _normalize_cells(text: pl.Series, kinds: TextKinds) -> pl.Series:
    """Remove padding, replace decimal commas with points, and replace missing-value words with null."""
    if "padded" in kinds:
        text = text.str.strip_chars(" ").replace("", None)
    if kinds & {"comma", "comma or thousands"}:
        text = text.str.replace(",", ".", literal=True)
    if "missing" in kinds:
        text = text.set(text.is_in(MISSING_WORDS), None)
    return text


def _cast_cells(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast normalized cells. An out-of-range number becomes null, and an invalid date raises ArrowInvalid."""
    if dtype.is_numeric():
        return text.cast(dtype, strict=False)
    if dtype == pl.Boolean:
        return text.str.len_bytes() == len("true")
    if dtype == pl.Time:
        return text.str.to_time("%H:%M:%S%.f")
    # Arrow parses dates twice as fast as Polars, and timestamps ten times as fast.
    if isinstance(dtype, pl.Datetime):
        # Arrow rejects digits beyond microseconds, even if they are zeros.
        if text.str.slice(len("2000-01-01T00:00:00.000000"), 1).eq("0").any():
            text = text.str.replace(r"(\.[0-9]{6})0+", "${1}")
        return pl.Series(text.to_arrow().cast(pa.timestamp("us", dtype.time_zone)))
    return pl.Series(text.to_arrow().cast(pa.date32()))


def classify_cells(text: pl.Series, *, is_key: bool, allows_decimal_comma: bool = False) -> TextKinds:
    """Return the kinds of the cells in `text`, or `TEXT` if no other type preserves them all.

    If `is_key`, a type must also preserve each cell's matches under exact matching.
    """
    text = text.drop_nulls()
    kinds = _classify_plain_cells(text)
    if kinds == TEXT:
        kinds = _classify_formatted_cells(text, allows_decimal_comma)
    if (dtype := _find_compatible_type(kinds)) is None:
        return TEXT
    if not _needs_trial_cast(kinds, is_key=is_key):
        return kinds
    text = _normalize_cells(text, kinds).drop_nulls()
    try:
        values = _cast_cells(text, dtype)
    except pa.ArrowInvalid:
        return TEXT
    may_change_matches = is_key and kinds & _REFORMATTED_KINDS
    if may_change_matches and not normalize_values(values, exact=True).equals(normalize_values(text, exact=True)):
        return kinds | {"noncanonical"} if dtype.is_float() else TEXT
    return TEXT if values.null_count() else kinds


def classify_first_cell(text: pl.Series) -> TextKinds:
    """Return the kind of the first cell, or an empty set if it matches none of `KIND_PATTERNS`."""
    kind = _find_kind(text[0]) if text.len() and text[0] else None
    return frozenset({kind}) if kind else frozenset()


def _find_kind(cell: str) -> str | None:
    return next((kind for kind, pattern in KIND_PATTERNS.items() if re.fullmatch(pattern, cell)), None)


def _classify_plain_cells(text: pl.Series) -> TextKinds:
    """Classify by `KIND_PATTERNS` alone. Each iteration removes all cells that have the kind of the first one."""
    kinds: TextKinds = frozenset()
    while text.len():
        kind = _find_kind(text[0]) or "text"
        kinds |= {kind}
        if is_always_text(kinds):
            return TEXT
        text = text.filter(~text.str.contains(f"^(?:{KIND_PATTERNS[kind]})$"))
    return kinds


def _classify_formatted_cells(text: pl.Series, allows_decimal_comma: bool) -> TextKinds:
    """Classify cells that may have padding or decimal commas."""
    kinds: set[str] = set()
    trimmed = text.str.strip_chars(" ")
    if not trimmed.equals(text):
        kinds.add("padded")
        text = trimmed.filter(trimmed != "")
    if allows_decimal_comma:
        comma_mask = text.str.contains("[0-9],[0-9]")
        fractions, text = text.filter(comma_mask), text.filter(~comma_mask)
        if not _classify_plain_cells(fractions.str.replace(",", ".", literal=True)) <= {"float"}:
            return TEXT
        if fractions.len():
            kinds.add("comma or thousands" if fractions.str.contains(THOUSANDS_PATTERN).all() else "comma")
    return _classify_plain_cells(text) | kinds


def find_non_shortest(numbers: pl.Series) -> pl.Series:
    """Find the `numbers` whose significant digits differ from those of their float's shortest representation."""
    shortest = numbers.cast(pl.Float64).cast(pl.String)
    mismatch_mask = numbers != shortest
    numbers, shortest = numbers.filter(mismatch_mask), shortest.filter(mismatch_mask)
    return numbers.filter(_extract_digits(numbers) != _extract_digits(shortest))


def find_rounded(non_shortest: pl.Series) -> pl.Series:
    """Find the results of `find_non_shortest` that their float does not reproduce at the same precision either.

    0.10000000000000001 is the float 0.1 as %.17g formats it, but no float is formatted as 1700000000.1234568.
    """
    frame = pl.DataFrame({"number": non_shortest, "digits": _extract_digits(non_shortest)})
    rounded = [non_shortest.clear()]
    for (digit_count,), group in frame.group_by(pl.col("digits").str.len_bytes().alias("digit_count")):
        # Only the CSV writer of Polars formats floats to a specified precision.
        floats = group.select(pl.col("number").cast(pl.Float64))
        lines = floats.write_csv(include_header=False, float_scientific=True, float_precision=digit_count - 1)
        rounded.append(group["number"].filter(_extract_digits(pl.Series(lines.split())) != group["digits"]))
    return pl.concat(rounded)


def _extract_digits(numbers: pl.Series) -> pl.Series:
    """Extract the significant digits, without sign, point, exponent, and leading or trailing zeros."""
    return numbers.str.replace("[eE].*", "").str.replace(".", "", literal=True).str.strip_chars("-0")
