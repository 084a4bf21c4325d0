"""The canonical text of a number, which is how Polars formats floats: 7, -1.5 and 0.00001, but 1e-6 and 1e+19.

Numbers in text are rewritten with string operations, because parsing them as floats would merge distinct long ids.
"""

from decimal import Decimal

import polars as pl

from splitkit.values.literals import EXPONENT, MANTISSA, SIGN
from splitkit.values.series_operations import transform_matches, transform_where

# From these magnitudes on, several integers round to the same float.
FLOAT32_INTEGER_LIMIT = 2**24
FLOAT64_INTEGER_LIMIT = 2**53

_WITH_EXPONENT = f"^{SIGN}{MANTISSA}{EXPONENT}$"
# The alternatives are a plus sign, leading zeros, no digit before the point, trailing zeros or no digit after the
# point, and minus zero.
_PADDED = r"^(?:\+[0-9]+\.?[0-9]*|-?0[0-9]+\.?[0-9]*|[+-]?\.[0-9]+|-?[0-9]+\.(?:[0-9]*0)?|-0)$"
_SMALL_FRACTION = r"^-?0\.00000[0-9]+$"
# These integers exceed int64, yet have few enough significant digits to be floats. Ids of this length seldom do.
_LARGE_ROUND_INTEGER = r"^-?(?:(?:9[3-9]|[1-9][0-9]{2})[0-9]{13}|[1-9][0-9]{16}0*)0000$"
_SCIENTIFIC = rf"^{SIGN}[0-9](?:\.[0-9]+)?{EXPONENT}$"

# Programs write floats in these three forms, so they are normalized even with `exact`.
_INTEGRAL_FLOAT = r"^-?(?:0|[1-9][0-9]*)\.0+$"
_SCIENTIFIC_FLOAT = r"^-?[0-9](?:\.[0-9]+)?[eE][+-][0-2]?[0-9]{1,2}$"
_SMALL_FLOAT32 = r"^-?0\.00000[1-9](?:[0-9]*[1-9])?$"

NONCANONICAL_NUMBER = f"{_PADDED}|{_SMALL_FRACTION}|{_WITH_EXPONENT}|{_LARGE_ROUND_INTEGER}"
NONCANONICAL_EXACT_NUMBER = f"{_INTEGRAL_FLOAT}|{_SCIENTIFIC_FLOAT}|{_SMALL_FLOAT32}"


def format_floats_or_decimals(values: pl.Series, *, exact: bool) -> pl.Series:
    """Format floats or decimals as canonical text. NaN becomes null."""
    if values.dtype.is_decimal():
        text = strip_trailing_zeros(values.cast(pl.String))
        return transform_matches(text, _SMALL_FLOAT32, _shift_decimal_point) if exact else normalize_number_text(text)
    floats = values if values.dtype == pl.Float64 else _widen_to_float64(values)
    text = _format_float64(floats)
    if exact:
        return text
    return transform_where(text, floats.is_finite() & (floats.abs() >= 2.0**63), normalize_number_text)


def format_integers(values: pl.Series, *, exact: bool) -> pl.Series:
    """Format integers as canonical text. Unless `exact`, a round one that exceeds int64 is written as its float."""
    text = values.cast(pl.String)
    can_exceed_int64 = values.dtype in (pl.UInt64, pl.Int128, pl.UInt128)
    return transform_matches(text, _LARGE_ROUND_INTEGER, _format_scientific) if can_exceed_int64 and not exact else text


def normalize_number_text(text: pl.Series) -> pl.Series:
    """Rewrite numbers in canonical form. `text` must already be lowercase and trimmed."""
    text = transform_matches(text, _SCIENTIFIC, _normalize_formatted_floats)
    text = transform_matches(text, _PADDED, _strip_padding)
    text = transform_matches(text, f"{_SMALL_FRACTION}|{_WITH_EXPONENT}", _shift_decimal_point)
    return transform_matches(text, _LARGE_ROUND_INTEGER, _format_scientific)


def normalize_exact_number_text(text: pl.Series) -> pl.Series:
    """Rewrite only the forms in which programs write floats, so that 7.0 equals 7, but 007 does not."""
    text = transform_matches(text, _INTEGRAL_FLOAT, lambda floats: strip_trailing_zeros(floats).replace("-0", "0"))
    text = transform_matches(text, _SMALL_FLOAT32, _shift_decimal_point)
    return transform_matches(text, _SCIENTIFIC_FLOAT, _normalize_formatted_floats)


def strip_trailing_zeros(text: pl.Series) -> pl.Series:
    """Strip the zeros that end a fractional part, and then the decimal point if no digit follows it."""
    fraction_mask = text.str.contains(".", literal=True)
    return transform_where(text, fraction_mask, lambda numbers: numbers.str.strip_chars_end("0").str.strip_suffix("."))


def _format_scientific(integer_text: pl.Series) -> pl.Series:
    digit_counts = integer_text.str.strip_prefix("-").str.len_bytes()
    mantissas = integer_text.str.strip_chars_end("0").str.replace("([0-9])([0-9])", "${1}.${2}")
    return mantissas + "e+" + (digit_counts - 1).cast(pl.String)


def _widen_to_float64(values: pl.Series) -> pl.Series:
    """Convert to the float64 that has the same text. A plain cast would turn 0.1 into 0.10000000149."""
    floats = values.cast(pl.Float64)
    is_cast_exact = ((floats == floats.floor()) & (floats.abs() <= FLOAT32_INTEGER_LIMIT)).all()
    return floats if is_cast_exact else values.cast(pl.String).cast(pl.Float64)


def _format_float64(floats: pl.Series) -> pl.Series:
    """Format with the shortest round-trip digits, and as an integer where the value equals an int64."""
    floats = floats.fill_nan(None)
    integers = floats.cast(pl.Int64, strict=False)
    integer_mask = ((floats == floats.floor()) & integers.is_not_null()).fill_null(True)
    text = integers.cast(pl.String)
    return text if integer_mask.all() else text.zip_with(integer_mask, floats.cast(pl.String))


def _normalize_formatted_floats(text: pl.Series) -> pl.Series:
    """Shorten text that is a float64 at some precision, as 1.000000000000000056e-01 is 0.1. Other text is unchanged."""
    floats = text.cast(pl.Float64)
    float_mask = _get_significant_digits(text) == _get_significant_digits(floats.cast(pl.String))
    # That test covers only the shortest form. Polars cannot format to a precision, so Python tests the remainder.
    remaining_indices = (~float_mask).arg_true()
    if remaining_indices.len():
        results = [_is_formatted_float(number) for number in text.gather(remaining_indices)]
        float_mask = float_mask.scatter(remaining_indices, results)
    return _format_float64(floats).zip_with(float_mask, text)


def _get_significant_digits(text: pl.Series) -> pl.Series:
    mantissas = text.str.replace("E", "e", literal=True).str.split("e").list.first()
    return mantissas.str.replace(".", "", literal=True).str.strip_chars("+-0")


def _is_formatted_float(text: str) -> bool:
    """Return whether the nearest float64, formatted with as many digits as `text` has, equals `text`."""
    number = Decimal(text)
    precision = len(number.as_tuple().digits) - 1
    return number == Decimal(f"{float(text):.{precision}e}")


def _strip_padding(text: pl.Series) -> pl.Series:
    """Remove plus signs, redundant zeros and the sign of zero from numbers without an exponent."""
    magnitudes = strip_trailing_zeros(text.str.strip_chars_start("+-0"))
    # A magnitude below one is now empty or starts with the point, and so sorts before "0".
    magnitudes = transform_where(magnitudes, magnitudes < "0", lambda fractions: "0" + fractions)
    return transform_where(magnitudes, text.str.starts_with("-") & (magnitudes != "0"), lambda digits: "-" + digits)


def _shift_decimal_point(text: pl.Series) -> pl.Series:
    """Rewrite any finite number in positional notation, or in scientific notation if its magnitude is below 1e-5."""
    number, digits, point_index = pl.col("number"), pl.col("digits"), pl.col("point_index")
    # Decompose each number so that its magnitude is 0.DIGITS * 10^point_index, with no zero at either end of DIGITS.
    mantissa_and_exponent = number.str.split_exact("e", 1).struct
    mantissa = mantissa_and_exponent.field("field_0").str.strip_chars_start("+-")
    exponent = mantissa_and_exponent.field("field_1").cast(pl.Int64).fill_null(0)
    fraction_length = mantissa.str.strip_chars_start("0123456789").str.strip_prefix(".").str.len_bytes()
    mantissa_digits = mantissa.str.replace(".", "", literal=True).str.strip_chars_start("0")
    decomposition = (
        text.to_frame("number")
        .lazy()
        .with_columns(
            digits=mantissa_digits.str.strip_chars_end("0"),
            point_index=mantissa_digits.str.len_bytes().cast(pl.Int64) - fraction_length + exponent,
        )
    )
    # Polars evaluates every branch for every row, so the lengths are clipped to be valid in all of them.
    digit_count, integer_length = digits.str.len_bytes(), point_index.clip(lower_bound=0)
    scientific_mantissa = (digits.str.head(1) + "." + digits.str.slice(1)).str.strip_suffix(".")
    magnitude = (
        pl.when(point_index >= digit_count)
        .then(digits.str.pad_end(integer_length, "0"))
        .when(point_index > 0)
        .then(digits.str.head(integer_length) + "." + digits.str.slice(integer_length))
        .when(point_index > -5)
        .then("0." + digits.str.pad_start(digit_count - point_index.clip(-5, 0), "0"))
        .otherwise(scientific_mantissa + "e" + (point_index - 1).cast(pl.String))
    )
    signed_number = pl.when(number.str.starts_with("-")).then("-" + magnitude).otherwise(magnitude)
    canonical_number = pl.when(digits == "").then(pl.lit("0")).otherwise(signed_number)
    return decomposition.select(canonical_number).collect().to_series().alias("")
