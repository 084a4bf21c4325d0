"""Metrics linearized by their influence functions, the one form from which all confidence intervals are computed."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from splitkit.core.arrays import AnyArray, BoolArray, Float64Array, IntArray, iterate_chunks
from splitkit.scoring.clusters import compute_effective_count

# The tail is this fraction of the losses, the largest ones, within these counts.
TAIL_FRACTION = 0.05
MIN_TAIL_COUNT, MAX_TAIL_COUNT = 10, 50
# Losses have no finite variance from an extreme value index of 1/2, and no finite mean from 1.
MAX_EXTREME_VALUE_INDEX = 0.9


@dataclass(frozen=True)
class MacroAverage:
    """The classes and rows on which a macro average depends."""

    class_mask: BoolArray
    """Whether each class is in the average."""
    denominator_codes: list[IntArray]
    """The class codes that are counted in each class's denominator: the true ones, the predicted ones or both."""


@dataclass(frozen=True)
class LinearizedMetric:
    """A metric whose value on a resample of its rows is `value + sum(influence) / sum(weights)`.

    That is exact for means and ratios, and holds to first order for other metrics. A resample therefore only adds up
    two numbers per cluster, whatever the metric.
    """

    value: float
    influence: Float64Array
    """The derivative of the metric with respect to each row's weight. It sums to 0."""
    weights: Float64Array | None = None
    """Each row's fraction of the metric's denominator, such as the positives. None if the fractions are equal."""
    bias: float = 0.0
    """The expected excess of `value` over the population value, if the rows are independent."""
    tail_shift: float = 0.0
    """How far losses larger than any in the sample may move `value`, if the rows are independent."""
    macro_average: MacroAverage | None = None

    @property
    def effective_row_count(self) -> float:
        return len(self.influence) if self.weights is None else compute_effective_count(self.weights)

    def __sub__(self, other: LinearizedMetric) -> LinearizedMetric:
        """Linearize the paired difference of two metrics on the same rows. It has no `tail_shift`."""
        weights = None
        if self.weights is not None and other.weights is not None:
            weights = (self.weights + other.weights) / 2
        return LinearizedMetric(
            self.value - other.value, self.influence - other.influence, weights, self.bias - other.bias
        )


def linearize_mean(row_values: AnyArray) -> LinearizedMetric:
    mean = float(row_values.mean(dtype=np.float64))
    influence = np.subtract(row_values, mean, dtype=np.float64)
    influence /= len(row_values)
    return LinearizedMetric(mean, influence)


def linearize_ratio(numerators: AnyArray, denominators: AnyArray) -> LinearizedMetric:
    """Linearize `sum(numerators) / sum(denominators)`. Both have one item per row."""
    denominator_sum = float(denominators.sum())
    ratio = float(numerators.sum()) / denominator_sum
    influence = (numerators - ratio * denominators) / denominator_sum
    return LinearizedMetric(ratio, influence, denominators / denominator_sum)


def estimate_tail_loss(losses: Float64Array) -> float:
    """Estimate the sum of the losses beyond the largest of `losses`, if their tail continues as a power law.

    A standard error already covers a tail with finite variance, so only the excess over such a tail is counted.
    """
    tail_count = min(MAX_TAIL_COUNT, int(TAIL_FRACTION * len(losses)))
    if tail_count < MIN_TAIL_COUNT:
        return 0.0
    # The additional loss is the threshold against which the others are measured.
    candidates = np.concatenate(
        [_select_largest(losses[chunk], tail_count + 1) for chunk in iterate_chunks(len(losses))]
    )
    tail = np.sort(_select_largest(candidates, tail_count + 1))
    tail = tail[tail > 0]
    if len(tail) <= MIN_TAIL_COUNT:
        return 0.0
    hill_estimate = float(np.log(tail[1:] / tail[0]).mean())
    # Add two standard errors of Hill's estimator.
    extreme_value_index = min(hill_estimate * (1 + 2 / sqrt(len(tail) - 1)), MAX_EXTREME_VALUE_INDEX)
    return float(tail[-1]) * max(0.0, extreme_value_index / (1 - extreme_value_index) - 1)


def _select_largest(values: Float64Array, count: int) -> Float64Array:
    return np.partition(values, -count)[-count:].copy() if len(values) > count else values
