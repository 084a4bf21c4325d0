"""The statistics of a report that depend only on the histograms of component sizes."""

from collections.abc import Sequence
from math import inf, sqrt

import numpy as np

from splitkit.graph.histogram import SizeHistogram
from splitkit.results.common import ComponentStatistics, DistributionVerdict, SubsetStatistics
from splitkit.results.split_report import AccuracyMargin

SIZE_RANGES = frozendict(
    {
        "1": (1, 1),
        "2": (2, 2),
        "3-4": (3, 4),
        "5-9": (5, 9),
        "10-99": (10, 99),
        "100-999": (100, 999),
        "1000+": (1000, inf),
    }
)
# The size distributions of two splits are compared only if both have this many components.
MIN_COMPARED_COMPONENT_COUNT = 30
# They agree up to this Kolmogorov-Smirnov (KS) distance and this ratio of their mean sizes.
MAX_KS_DISTANCE = 0.1
MAX_MEAN_RATIO = 1.5
# This is the verdict for splits that are not random samples of components.
NO_VERDICT = DistributionVerdict("does not apply", None, None)


def compute_component_statistics(histogram: SizeHistogram) -> ComponentStatistics:
    singleton_count = int(histogram.counts[histogram.sizes == 1].sum())
    range_counts = _count_by_size_range(histogram, histogram.max_size)
    return ComponentStatistics(histogram.component_count, histogram.max_size, singleton_count, range_counts)


def compute_split_statistics(
    histograms: Sequence[SizeHistogram], row_counts: Sequence[int], split_count: int | None = None
) -> list[SubsetStatistics]:
    """Compute the statistics of each subset of a table, from its histogram and its row count.

    Only the first `split_count` subsets, by default all, count toward `component_share`. The others are unused rows.
    """
    component_count = sum(histogram.component_count for histogram in histograms[:split_count])
    max_size = max(histogram.max_size for histogram in histograms)
    return [
        SubsetStatistics(
            rows=row_count,
            share=row_count / max(1, sum(row_counts)),
            components=histogram.component_count,
            component_share=(
                histogram.component_count / max(1, component_count)
                if split_count is None or index < split_count
                else 0.0
            ),
            mean_size=histogram.row_count / max(1, histogram.component_count),
            largest=histogram.max_size,
            sizes=_count_by_size_range(histogram, max_size),
        )
        for index, (histogram, row_count) in enumerate(zip(histograms, row_counts, strict=True))
    ]


def compute_accuracy_margin(row_count: float, effective_row_count: float) -> AccuracyMargin:
    """Compute the half-width of the 95% Wald interval for both counts, at an accuracy of 0.5, where it is widest."""
    return AccuracyMargin(*(min(0.5, 1.96 * 0.5 / sqrt(max(count, 1))) for count in (row_count, effective_row_count)))


def compute_random_leak(histogram: SizeHistogram, train_fraction: float) -> float:
    """Compute the expected fraction of test rows whose component is also in train, if rows are split at random."""
    leak_probabilities = 1 - (1 - train_fraction) ** (histogram.sizes - 1.0)
    return round(float((histogram.sizes * histogram.counts * leak_probabilities).sum() / histogram.row_count), 9)


def compare_distributions(histograms: Sequence[SizeHistogram]) -> DistributionVerdict:
    """Compare the component sizes of each split with those of the first.

    The criterion is the effect size, because on large data any significance test rejects an unbiased split.
    """
    reference, *others = histograms
    comparable = [
        other
        for other in others
        if min(reference.component_count, other.component_count) >= MIN_COMPARED_COMPONENT_COUNT
    ]
    if not comparable:
        return DistributionVerdict("too few to tell", None, None)
    distances = [_compute_ks_distance(reference, other) for other in comparable]
    reference_mean = reference.row_count / reference.component_count
    mean_ratios = [reference_mean / (other.row_count / other.component_count) for other in comparable]
    max_ratio = max(max(ratio, 1 / ratio) for ratio in mean_ratios)
    # A distance below the two-sample KS test's critical value at the 5% level may be due to chance.
    critical_values = [1.36 * sqrt(1 / reference.component_count + 1 / other.component_count) for other in comparable]
    has_large_distance = any(
        distance > max(MAX_KS_DISTANCE, critical_value)
        for distance, critical_value in zip(distances, critical_values, strict=True)
    )
    if max_ratio > MAX_MEAN_RATIO or has_large_distance:
        return DistributionVerdict("differ", max(distances), max_ratio)
    is_conclusive = max(distances) <= MAX_KS_DISTANCE and len(comparable) == len(others)
    return DistributionVerdict("agree" if is_conclusive else "too few to tell", max(distances), max_ratio)


def _count_by_size_range(histogram: SizeHistogram, max_size: int) -> dict[str, int]:
    """Count the components in each of SIZE_RANGES, up to the range that contains `max_size`."""
    return {
        name: int(histogram.counts[(histogram.sizes >= lower_bound) & (histogram.sizes <= upper_bound)].sum())
        for name, (lower_bound, upper_bound) in SIZE_RANGES.items()
        if lower_bound <= max_size
    }


def _compute_ks_distance(left: SizeHistogram, right: SizeHistogram) -> float:
    """Compute the largest difference between the two empirical cumulative distribution functions."""
    sizes = np.concatenate([left.sizes, right.sizes])
    left_cdf, right_cdf = (
        np.append(0, np.cumsum(histogram.counts))[np.searchsorted(histogram.sizes, sizes, side="right")]
        / histogram.component_count
        for histogram in (left, right)
    )
    return float(np.abs(left_cdf - right_cdf).max())
