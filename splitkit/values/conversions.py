"""Conversions that give equal values equal hashes when two columns store them in different representations.

A data type does not show whether a conversion is needed: a float64 may be a widened float32, and text may be a UUID.
So `observe_values` classifies the values, `choose_conversion` decides, and `convert_values` runs before hashing. A key
that needs no conversion keeps its hashes, on which seeded splits depend.
"""

from collections.abc import Collection, Sequence
from enum import Flag, auto
from typing import Literal

import polars as pl
import pyarrow.compute as pc

from splitkit.values.data_types import is_text
from splitkit.values.literals import FINITE_NUMBER, SIGN
from splitkit.values.numbers import FLOAT32_INTEGER_LIMIT, FLOAT64_INTEGER_LIMIT, format_floats_or_decimals
from splitkit.values.series_operations import transform_where
from splitkit.values.special_structs import get_media_bytes, get_media_paths, is_media

type FieldPath = tuple[str, ...]
"""The lowercase names of the struct fields that lead to a leaf: a scalar or a media struct. Lists add no name."""
type Conversion = Literal["float32", "hexadecimal"]
type Conversions = tuple[tuple[FieldPath, Conversion], ...]

# These are the lengths of a UUID or an MD5 digest, a SHA-1 digest and a SHA-256 digest.
_IDENTIFIER_BYTE_LENGTHS = (16, 20, 32)
_UUID = r"(?i)^(?:urn:uuid:|\{)?([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})\}?$"
_HEXADECIMAL_IDENTIFIER = rf"{_UUID}|^(?:[0-9a-f]{{40}}|[0-9a-f]{{64}})$"


class ValueTraits(Flag):
    """The properties that at least one value of a column has."""

    NONE = 0
    FLOAT32 = auto()
    """A float32 that may have been rounded: any but a small integer."""
    FLOAT64 = auto()
    """A float in another type, or in text."""
    WIDENED = auto()
    """A fraction that equals a float32 but is formatted with more digits, as 0.10000000149011612 is."""
    BEYOND_FLOAT32 = auto()
    """A float that no float32 equals."""
    LARGE_FLOAT32 = auto()
    """A float32 of magnitude FLOAT32_INTEGER_LIMIT or more. The next three flags use the same limits."""
    LARGE_FLOAT64 = auto()
    INTEGER_BEYOND_FLOAT32 = auto()
    INTEGER_BEYOND_FLOAT64 = auto()
    BINARY = auto()
    HEXADECIMAL = auto()
    """A UUID or a digest in text."""
    TEXT = auto()
    MEDIA_BYTES = auto()
    MEDIA_PATH = auto()
    """A media struct without bytes."""


def needs_observation(dtypes: Collection[pl.DataType]) -> bool:
    """Return whether leaves of these types can store equal values in different representations."""
    if any(dtype == pl.Float64 or is_media(dtype) for dtype in dtypes):
        return True
    if pl.Float32() in dtypes:
        return any(dtype != pl.Float32 for dtype in dtypes)
    return any(map(is_text, dtypes)) and any(dtype.is_numeric() or dtype == pl.Binary for dtype in dtypes)


def observe_values(values: pl.Series) -> ValueTraits:
    """Classify the values of one leaf. Results for several batches combine by union."""
    if is_media(values.dtype):
        bytes_mask = get_media_bytes(values).is_not_null()
        path_only_mask = get_media_paths(values).is_not_null() & ~bytes_mask
        return _get_trait(bytes_mask, ValueTraits.MEDIA_BYTES) | _get_trait(path_only_mask, ValueTraits.MEDIA_PATH)
    if values.dtype == pl.Binary:
        return _get_trait(values.is_not_null(), ValueTraits.BINARY)
    if values.dtype.is_float():
        return _observe_floats(values)
    if values.dtype.is_integer():
        return _observe_integers(values)
    if values.dtype.is_decimal():
        return _observe_number_text(format_floats_or_decimals(values, exact=True))
    if not is_text(values.dtype):
        return ValueTraits.NONE
    text = values.cast(pl.String).str.strip_chars()
    hexadecimal_trait = _get_trait(text.str.contains(_HEXADECIMAL_IDENTIFIER), ValueTraits.HEXADECIMAL)
    return _get_trait(text != "", ValueTraits.TEXT) | hexadecimal_trait | _observe_number_text(text)


def choose_conversion(column_traits: Sequence[ValueTraits]) -> Conversion | None:
    """Choose the one conversion that all the columns need for their equal values to have equal hashes."""
    all_traits = {*traits for traits in column_traits}
    if {ValueTraits.BINARY, ValueTraits.HEXADECIMAL} <= all_traits:
        return "hexadecimal"
    has_widened_column = any(
        ValueTraits.WIDENED in traits and ValueTraits.BEYOND_FLOAT32 not in traits for traits in column_traits
    )
    if has_widened_column and ValueTraits.BEYOND_FLOAT32 in all_traits:
        return "float32"
    return "float32" if {ValueTraits.FLOAT32, ValueTraits.FLOAT64} <= all_traits else None


def convert_values(values: pl.Series, conversion: Conversion | None, *, exact: bool) -> pl.Series:
    """Apply `conversion` to the values of one leaf. With `exact`, a number in text keeps its digits."""
    if conversion == "hexadecimal" and (values.dtype == pl.Binary or is_text(values.dtype)):
        return _encode_identifiers(values if values.dtype == pl.Binary else values.cast(pl.String).cast(pl.Binary))
    if conversion != "float32":
        return values
    if values.dtype.is_float():
        return values.cast(pl.Float32)
    if values.dtype.is_decimal():
        return _round_float_text(format_floats_or_decimals(values, exact=True))
    if is_text(values.dtype) and not exact:
        return _round_float_text(values.cast(pl.String).str.strip_chars())
    return values


def _get_trait(mask: pl.Series, trait: ValueTraits) -> ValueTraits:
    """Return `trait` if any element of `mask` is true."""
    return trait if mask.any() else ValueTraits.NONE


def _is_float_text(text: pl.Series) -> pl.Series:
    # Programs write a float with a point or a signed exponent. Without either, 12e45 is more likely an id.
    return text.str.contains(f"^{FINITE_NUMBER}$") & text.str.contains(r"\.|[eE][+-]")


def _observe_number_text(text: pl.Series) -> ValueTraits:
    integers = text.filter(text.str.contains(f"^{SIGN}[0-9]+$")).cast(pl.Float64)
    return _observe_integers(integers) | _observe_floats(text.filter(_is_float_text(text)).cast(pl.Float64))


def _observe_integers(integers: pl.Series) -> ValueTraits:
    magnitudes = integers.cast(pl.Float64).abs()
    traits = _get_trait(magnitudes >= FLOAT32_INTEGER_LIMIT, ValueTraits.INTEGER_BEYOND_FLOAT32)
    return traits | _get_trait(magnitudes >= FLOAT64_INTEGER_LIMIT, ValueTraits.INTEGER_BEYOND_FLOAT64)


def _observe_floats(floats: pl.Series) -> ValueTraits:
    """Classify the finite floats by magnitude, and by whether they survive a round trip through float32."""
    floats = floats.filter(floats.is_finite())
    fraction_mask = floats != floats.floor()
    if floats.dtype == pl.Float32:
        large_mask = floats.abs() >= FLOAT32_INTEGER_LIMIT
        traits = _get_trait(fraction_mask | large_mask, ValueTraits.FLOAT32)
        return traits | _get_trait(large_mask, ValueTraits.LARGE_FLOAT32)
    traits = _get_trait(floats.is_not_null(), ValueTraits.FLOAT64)
    traits |= _get_trait(floats.abs() >= FLOAT64_INTEGER_LIMIT, ValueTraits.LARGE_FLOAT64)
    if (floats.cast(pl.Float32).cast(pl.Float64) != floats).any():
        return traits | ValueTraits.BEYOND_FLOAT32
    fractions = floats.filter(fraction_mask)
    reparsed_fractions = fractions.cast(pl.Float32).cast(pl.String).cast(pl.Float64)
    return traits | _get_trait(reparsed_fractions != fractions, ValueTraits.WIDENED)


def _round_float_text(text: pl.Series) -> pl.Series:
    return transform_where(
        text, _is_float_text(text), lambda floats: format_floats_or_decimals(floats.cast(pl.Float32), exact=True)
    )


def _encode_identifiers(values: pl.Series) -> pl.Series:
    """Encode identifiers in lowercase hexadecimal, and those of 16 bytes as a UUID. Other values are unchanged."""
    encoded_mask = pl.Series(pc.match_substring_regex(values.to_arrow(), _HEXADECIMAL_IDENTIFIER)).fill_null(False)
    encoded_text = values.zip_with(encoded_mask, values.clear(len(values))).cast(pl.String)
    raw_mask = values.bin.size().is_in(_IDENTIFIER_BYTE_LENGTHS).fill_null(False)
    digits = encoded_text.zip_with(encoded_mask, values.bin.encode("hex")).str.to_lowercase()
    identifiers = digits.str.replace(_UUID, "${1}-${2}-${3}-${4}-${5}").cast(pl.Binary)
    return identifiers.zip_with(encoded_mask | raw_mask, values)
