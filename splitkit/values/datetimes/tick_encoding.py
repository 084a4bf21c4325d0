"""Lossless, order-preserving encoding of times and numbers as int64 values, called ticks.

A date or a timestamp is encoded as its number of seconds since 1970 in UTC. A scale defines the number that each tick
represents. Each batch is encoded on a scale that suits it, and `rescale_in_place` converts them to a common one.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, Context, Decimal

import numpy as np
import polars as pl

from splitkit.core.arrays import Float64Array, IntArray
from splitkit.values.date_syntax import SECONDS_PER_DAY
from splitkit.values.literals import NUMBER

# The tick of a row without a time. It is lower than any other.
NO_TIME = -(2**63)
MAX_TICK = 2**63 - 1
# This precision is enough for the difference of any two floats.
EXACT_CONTEXT = Context(prec=1000, Emin=MIN_EMIN, Emax=MAX_EMAX)
# Any decimal with this many significant digits survives a round trip through float64.
_MAX_EXACT_FLOAT_DIGITS = 15
_DECIMAL_38_9_PATTERN = r"^-?[0-9]{1,28}(?:\.[0-9]{1,9})?$"
_DECIMALS_BY_TIME_UNIT = frozendict(ms=3, us=6, ns=9)


@dataclass(frozen=True)
class FixedPointScale:
    """A tick is the number multiplied by 10 ** `decimals`."""

    decimals: int

    def decode_tick(self, tick: int) -> Decimal:
        return Decimal(tick).scaleb(-self.decimals, EXACT_CONTEXT)

    def find_lower_bound(self, value: Decimal) -> int:
        tick = value.scaleb(self.decimals, EXACT_CONTEXT).to_integral_value(ROUND_CEILING)
        return int(tick.max(NO_TIME + 1, EXACT_CONTEXT).min(MAX_TICK, EXACT_CONTEXT))


@dataclass(frozen=True)
class FloatScale:
    """A tick is the signed bit pattern of a float64, and represents the decimal that `repr` prints for it."""

    def decode_tick(self, tick: int) -> Decimal:
        magnitude = Decimal(repr(float(np.int64(abs(tick)).view(np.float64))))
        return magnitude.copy_negate() if tick < 0 else magnitude

    def find_lower_bound(self, value: Decimal) -> int:
        nearest_tick = int(_encode_floats(np.array([float(value)]))[0])
        return nearest_tick + 1 if self.decode_tick(nearest_tick) < value else nearest_tick


@dataclass(frozen=True)
class RankScale:
    """A tick is an index into the sorted distinct values (coordinate compression).

    This is the slow fallback for values that no other scale holds exactly, such as nanosecond timestamps with the
    placeholder 0001-01-01, or Unix microseconds that are integers in one file and floats in another.
    """

    sorted_values: tuple[Decimal, ...]

    def decode_tick(self, tick: int) -> Decimal:
        return self.sorted_values[min(tick, len(self.sorted_values) - 1)]

    def find_lower_bound(self, value: Decimal) -> int:
        return bisect_left(self.sorted_values, value)


# On every scale, `find_lower_bound` returns the least tick that decodes to at least `value`.
type TickScale = FixedPointScale | FloatScale | RankScale


@dataclass(frozen=True)
class EncodedTimes:
    """The ticks of consecutive rows, and their scale."""

    ticks: IntArray
    scale: TickScale

    def get_non_null_ticks(self) -> IntArray:
        return self.ticks[self.ticks != NO_TIME]


def encode_typed_values(values: pl.Series) -> EncodedTimes:
    """Encode dates, timestamps, durations or numbers. A duration is encoded as its number of seconds."""
    dtype = values.dtype
    if dtype == pl.Date:
        return encode_fixed_point(values.cast(pl.Int64) * SECONDS_PER_DAY, 0)
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return encode_fixed_point(values.to_physical(), _DECIMALS_BY_TIME_UNIT[dtype.time_unit])
    if isinstance(dtype, pl.Decimal):
        return encode_fixed_point(values.to_physical(), dtype.scale)
    if dtype.is_integer():
        return encode_fixed_point(values, 0)
    if dtype != pl.Float64:  # A direct cast would turn the float32 0.1 into 0.10000000149.
        values = values.cast(pl.String).cast(pl.Float64)
    return EncodedTimes(_encode_floats(values.to_numpy()), FloatScale())


def encode_number_text(text: pl.Series) -> EncodedTimes | str:
    """Encode numbers in text through the fastest type that is exact, or return the first value that is no number."""
    integers = text.cast(pl.Int64, strict=False)
    if integers.null_count() == text.null_count():
        return encode_typed_values(integers)
    if text.str.contains(_DECIMAL_38_9_PATTERN).all():
        return encode_typed_values(text.cast(pl.Decimal(38, 9)))
    non_numbers = text.filter(~text.str.contains(f"^{NUMBER}$"))
    if len(non_numbers):
        return str(non_numbers[0])
    floats = text.cast(pl.Float64)
    may_round_mask = (text.str.len_bytes() > _MAX_EXACT_FLOAT_DIGITS) | text.str.contains("[eE][+-]?[0-9]{3}")
    unverified_numbers = text.filter(may_round_mask & (floats.cast(pl.String) != text))
    if all(Decimal(number) == Decimal(repr(float(number))) for number in unverified_numbers):
        return encode_typed_values(floats)
    return _encode_ranks([None if number is None else Decimal(number) for number in text])


def encode_fixed_point(integers: pl.Series, decimals: int) -> EncodedTimes:
    """Encode `integers` of any width, which count units of 10 ** -`decimals`.

    Trailing zeros that all values share are removed until they fit int64. If that is not enough, they are ranked.
    """
    ten = pl.Series([10], dtype=pl.Int128)
    while True:
        scale = FixedPointScale(decimals)
        ticks = integers.cast(pl.Int64, strict=False)
        if ticks.null_count() == integers.null_count() and ticks.min() != NO_TIME:
            return EncodedTimes(ticks.fill_null(NO_TIME).to_numpy(), scale)
        if not decimals or (integers % ten != 0).any():
            return _encode_ranks([None if integer is None else scale.decode_tick(integer) for integer in integers])
        integers, decimals = integers // ten, decimals - 1


def _encode_floats(floats: Float64Array) -> IntArray:
    """Map floats to ticks. The bit patterns of non-negative IEEE 754 floats sort as their values do."""
    magnitudes = np.abs(floats).view(np.int64)
    ticks = np.where(floats < 0, -magnitudes, magnitudes)
    ticks[np.isnan(floats)] = NO_TIME
    return ticks


def _encode_ranks(values: Sequence[Decimal | None]) -> EncodedTimes:
    scale = RankScale(tuple(sorted({value for value in values if value is not None})))
    ticks = [NO_TIME if value is None else scale.find_lower_bound(value) for value in values]
    return EncodedTimes(np.array(ticks, np.int64), scale)


def compute_nonzero_range(batches: Sequence[EncodedTimes]) -> tuple[Decimal, Decimal]:
    """Return the minimum and the maximum value, or two zeros. Zero is skipped, as it often means an unknown time."""
    extremes = []
    for batch in batches:
        ticks = batch.get_non_null_ticks()
        zero_tick = batch.scale.find_lower_bound(Decimal(0))
        if batch.scale.decode_tick(zero_tick) == 0:
            ticks = ticks[ticks != zero_tick]
        if len(ticks):
            extremes += [batch.scale.decode_tick(int(ticks.min())), batch.scale.decode_tick(int(ticks.max()))]
    return min(extremes, default=Decimal(0)), max(extremes, default=Decimal(0))


def rescale_in_place(batches: Sequence[EncodedTimes]) -> TickScale:
    """Overwrite the ticks of `batches` with those of one lossless scale, which supersedes theirs, and return it."""
    if len({batch.scale for batch in batches}) == 1:
        return batches[0].scale
    batches = [batch for batch in batches if len(batch.get_non_null_ticks())]
    scale = _select_common_scale(batches)
    for batch in batches:
        if batch.scale != scale:
            batch.ticks[batch.ticks != NO_TIME] = _convert_ticks(batch.get_non_null_ticks(), batch.scale, scale)
    return scale


def _select_common_scale(batches: Sequence[EncodedTimes]) -> TickScale:
    """Select the first of fixed point, float and rank that represents every value exactly."""
    fixed_point_limits = [
        (int(np.abs(batch.get_non_null_ticks()).max()), batch.scale.decimals)
        for batch in batches
        if isinstance(batch.scale, FixedPointScale)
    ]
    max_decimals = max((decimals for _, decimals in fixed_point_limits), default=0)
    if len(fixed_point_limits) == len(batches) and all(
        max(magnitude, 1) * 10 ** (max_decimals - decimals) <= MAX_TICK for magnitude, decimals in fixed_point_limits
    ):
        return FixedPointScale(max_decimals)
    is_exact_as_float = max_decimals <= _MAX_EXACT_FLOAT_DIGITS and all(
        magnitude < 10**_MAX_EXACT_FLOAT_DIGITS for magnitude, _ in fixed_point_limits
    )
    if is_exact_as_float and not any(isinstance(batch.scale, RankScale) for batch in batches):
        return FloatScale()
    values = {
        batch.scale.decode_tick(tick) for batch in batches for tick in np.unique(batch.get_non_null_ticks()).tolist()
    }
    return RankScale(tuple(sorted(values)))


def _convert_ticks(ticks: IntArray, source_scale: TickScale, target_scale: TickScale) -> IntArray:
    if isinstance(source_scale, FixedPointScale) and isinstance(target_scale, FixedPointScale):
        return np.asarray(ticks * np.int64(10 ** (target_scale.decimals - source_scale.decimals)))
    if isinstance(source_scale, FixedPointScale) and isinstance(target_scale, FloatScale):
        return _encode_floats(ticks / 10**source_scale.decimals)
    distinct_ticks, inverse_indices = np.unique(ticks, return_inverse=True)
    converted = [target_scale.find_lower_bound(source_scale.decode_tick(tick)) for tick in distinct_ticks.tolist()]
    return np.array(converted, np.int64).take(inverse_indices)
