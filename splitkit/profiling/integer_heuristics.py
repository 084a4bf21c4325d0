"""Heuristics that distinguish integer IDs from measurements such as counts, ages and prices.

The frequency of a measurement is a smooth function of its value, whereas the frequency of an ID is independent of the
adjacent IDs. The rules form a decision list, in which the first that applies decides. Their thresholds are empirical.
"""

import numpy as np

from splitkit.core.arrays import AnyArray, Float64Array
from splitkit.profiling.key_heuristics import MAX_CLASS_COUNT, MIN_COMPONENT_COUNT, KeyLikelihood
from splitkit.profiling.value_counts import ValueCounts

# Ages, percentages and grades do not exceed this value.
MAX_SHORT_SCALE_VALUE = 121
# The maxima of other common scales: bytes, degrees and days.
COMMON_SCALE_MAXIMA = (255, 359, 360, 364, 365, 366)
# Lengths and durations are overdispersed like IDs, but seldom have more distinct values than this.
MAX_MEASUREMENT_DISTINCT_COUNT = 1000
MIN_LONG_ID = 100_000
# A spreadsheet rounds IDs above this value.
MAX_UNROUNDED_ID = 10**12
MAX_FIXED_GROUP_SIZE = 20
HEAPING_SAMPLE_SIZE = 40
MIN_ADJACENT_PAIR_COUNT = 20
# The tests of row order and of overdispersion examine only this many leading rows or smallest values.
MAX_EXAMINED_COUNT = 100_000


class _IntegerFeatures:
    """The properties of an integer column that several rules use."""

    def __init__(self, counts: ValueCounts, values_in_row_order: AnyArray) -> None:
        self.counts = counts
        self.minimum, self.maximum = int(counts.values[0]), int(counts.values[-1])
        self.median_distinct_value = counts.values[counts.distinct_count // 2]
        self.range_length = self.maximum - self.minimum + 1
        self.is_dense = counts.distinct_count >= 0.7 * self.range_length

        leading_values = values_in_row_order[:MAX_EXAMINED_COUNT].astype(np.float64)
        deltas = np.diff(leading_values)
        # If equal values are in consecutive rows, the value changes about once for each distinct value.
        self.is_grouped = bool(np.count_nonzero(deltas) < 1.1 * ValueCounts.from_values(leading_values).distinct_count)
        self.is_row_counter = np.count_nonzero(deltas == 1) > 0.8 * len(deltas) and not self.is_grouped


def rate_integer_values(counts: ValueCounts, values_in_row_order: AnyArray) -> KeyLikelihood:
    """Rate whether repeated integers are IDs. The result is never YES, so the column's name can override a LIKELY."""
    features = _IntegerFeatures(counts, values_in_row_order)

    # First exclude what cannot be an ID. Below -1, only a signed hash can, and its magnitude is large.
    if counts.distinct_count < MIN_COMPONENT_COUNT or -(2**30) < features.minimum < -1:
        return KeyLikelihood.NO
    if _has_digit_heaping(counts):
        # IDs that rounding has made equal have nothing in common.
        is_rounded_id = features.median_distinct_value > MAX_UNROUNDED_ID
        return KeyLikelihood.NO if is_rounded_id else KeyLikelihood.UNLIKELY
    is_year_range = features.minimum > 1000 and 1900 < features.maximum < 2100
    if is_year_range or features.is_row_counter:
        return KeyLikelihood.UNLIKELY

    # Then apply the rule for the shape of the distribution.
    if counts.distinct_count <= MAX_CLASS_COUNT:
        is_id = _is_low_cardinality_id(features)
    elif features.is_dense and _is_too_regular_for_chance(features):
        is_id = True
    elif _is_bell_shaped(counts):
        has_id_trait = features.is_grouped or _is_overdispersed(counts) or _has_isolated_repeats(counts)
        return KeyLikelihood.UNLIKELY if has_id_trait else KeyLikelihood.NO
    else:
        is_id = _is_sorted_by_id(features) or _has_id_frequencies(features)
    return KeyLikelihood.LIKELY if is_id else KeyLikelihood.UNLIKELY


def _is_low_cardinality_id(features: _IntegerFeatures) -> bool:
    """Return whether a column with few enough values to be classes holds IDs nevertheless."""
    counts = features.counts
    has_small_groups = features.is_dense and counts.total_count <= 5 * counts.distinct_count
    is_grouped_by_id = features.is_grouped and (has_small_groups or features.minimum > MAX_SHORT_SCALE_VALUE)
    return is_grouped_by_id or (features.minimum >= MIN_LONG_ID and _has_isolated_repeats(counts))


def _is_sorted_by_id(features: _IntegerFeatures) -> bool:
    # A table may be sorted by a count too, but then most of its rows are at one end of the range.
    return features.is_grouped and features.is_dense and bool(0.3 < _compute_cdf(features.counts, [0.5])[0] < 0.7)


def _has_id_frequencies(features: _IntegerFeatures) -> bool:
    """Return whether the range and the frequencies fit IDs, in a column with many values and no bell shape."""
    counts, minimum, maximum = features.counts, features.minimum, features.maximum
    is_uniform = _is_uniform(counts)

    is_common_scale = maximum <= MAX_SHORT_SCALE_VALUE or (minimum <= 1 and maximum in COMMON_SCALE_MAXIMA)
    if is_common_scale:
        is_complete_sequence = minimum == 1 and counts.distinct_count == maximum
        return is_complete_sequence and is_uniform and _is_overdispersed(counts)
    if _has_isolated_repeats(counts):
        has_fixed_width = len(str(minimum)) == len(str(maximum)) > 3
        return is_uniform or features.is_grouped or has_fixed_width or features.median_distinct_value >= MIN_LONG_ID
    if _is_overdispersed(counts):
        return features.is_dense or counts.distinct_count > MAX_MEASUREMENT_DISTINCT_COUNT
    is_half_dense = counts.distinct_count >= (maximum - minimum) / 2
    return is_uniform and is_half_dense and _has_sequence_start(features)


def _is_too_regular_for_chance(features: _IntegerFeatures) -> bool:
    """Detect small groups of equal size, or rare values without the gaps that random sampling would leave."""
    histogram = features.counts.histogram
    has_fixed_group_size = len(histogram.sizes) == 1 and histogram.sizes[0] <= MAX_FIXED_GROUP_SIZE
    singleton_count = int(histogram.counts[0]) if histogram.sizes[0] == 1 else 0
    gap_count = features.range_length - features.counts.distinct_count
    return has_fixed_group_size or singleton_count > 10 * (gap_count + 1)


def _has_sequence_start(features: _IntegerFeatures) -> bool:
    """Return whether the values start at 0 or at a round number such as 1000, apart from a few missing IDs."""
    minimum, distinct_count = features.minimum, features.counts.distinct_count
    tolerance = 1 + 3 * (features.range_length // distinct_count - 1) + distinct_count // 200
    return minimum <= tolerance or (minimum >= 100 and minimum % 10 ** (len(str(minimum)) - 1) <= tolerance)


def _compute_cdf(counts: ValueCounts, range_fractions: list[float]) -> Float64Array:
    """Evaluate the empirical distribution function at `range_fractions`, where 0 is the minimum and 1 the maximum."""
    minimum, maximum = float(counts.values[0]), float(counts.values[-1])
    bounds = (minimum + (maximum - minimum) * np.array(range_fractions)).astype(counts.values.dtype)
    end_indices = np.searchsorted(counts.values, bounds, side="right")
    return np.array([int(counts.frequencies[:end].sum()) / counts.total_count for end in end_indices])


def _is_uniform(counts: ValueCounts) -> bool:
    """Test the Kolmogorov-Smirnov distance from the uniform distribution, at five points."""
    range_fractions = [0.1, 0.25, 0.5, 0.75, 0.9]
    tolerance = 0.06 + 0.6 / np.sqrt(counts.distinct_count)
    return bool(np.abs(_compute_cdf(counts, range_fractions) - range_fractions).max() < tolerance)


def _is_bell_shaped(counts: ValueCounts) -> bool:
    lower_tail_end, center_start, center_end, upper_tail_start = _compute_cdf(counts, [0.1, 0.4, 0.6, 0.9])
    # Two separate ranges of IDs can have thin tails too, but their center is empty.
    return bool(lower_tail_end < 0.03 and upper_tail_start > 0.97 and center_end - center_start > 0.25)


def _has_digit_heaping(counts: ValueCounts) -> bool:
    """Return whether the most frequent values tend to end in 0, 5 or 9, as prices and estimates do."""
    if counts.distinct_count <= MAX_CLASS_COUNT:
        return False
    last_digits = counts.values[counts.find_most_frequent(HEAPING_SAMPLE_SIZE)].astype(np.int64) % 10
    return bool(np.isin(last_digits, (0, 5)).mean() > 0.5 or np.isin(last_digits, (0, 5, 9)).mean() > 0.65)


def _has_isolated_repeats(counts: ValueCounts) -> bool:
    """Return whether values repeat far more often than they are adjacent. By chance, both are equally common."""
    repeated_count = np.count_nonzero(counts.frequencies > 1)
    return bool(repeated_count > 2 * np.count_nonzero(np.diff(counts.values) == 1) + 2)


def _is_overdispersed(counts: ValueCounts) -> bool:
    """Return whether the frequencies of adjacent values differ by more than Poisson noise."""
    frequencies = counts.frequencies[:MAX_EXAMINED_COUNT].astype(np.float64)
    adjacent_mask = np.diff(counts.values[:MAX_EXAMINED_COUNT]) == 1
    lower, upper = frequencies[:-1][adjacent_mask], frequencies[1:][adjacent_mask]
    # By chance, 3 pairs in 1,000 differ by three standard deviations.
    outlier_mask = (lower - upper) ** 2 > 9 * (lower + upper)
    return len(lower) >= MIN_ADJACENT_PAIR_COUNT and bool(outlier_mask.mean() > 0.1)
