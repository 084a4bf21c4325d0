"""Subset sums of the unit sizes, with which a sampler keeps its quota reachable.

A sampler visits the sizes from largest to smallest. `RowQuota` corrects the number of units that it selects of a size
if no subset of the smaller units could make up the rest of the quota.
"""

from dataclasses import dataclass
from math import gcd

import numpy as np

from splitkit.core.arrays import IntArray
from splitkit.graph.histogram import SizeHistogram

# Beyond this, the narrowest gaps between intervals are closed. The sums are then so dense that little is lost.
MAX_INTERVAL_COUNT = 1 << 14
# The search for a feasible unit count goes this far from the proposed count, in both directions.
MAX_COUNT_CORRECTION = 4096


@dataclass(frozen=True)
class SubsetSums:
    """The row counts that subsets of some units can have, as the multiples of `step` within sorted intervals.

    The intervals are disjoint and include their ends. With enough small units, they merge into a single one.
    """

    step: int
    """The greatest common divisor of the unit sizes, or 0 if there are no units."""
    starts: IntArray
    ends: IntArray

    def add_units(self, size: int, unit_count: int) -> SubsetSums:
        """Return the sums with `unit_count` more units of `size` rows, by binary splitting as for a bounded knapsack.

        Groups of 1, 2, 4, ... units can form every count up to `unit_count`, so each group is added as one item.
        """
        sums, group_size = self._refine_step(gcd(self.step, size)), 1
        while unit_count:
            if len(sums.starts) == 1 and size <= sums.ends[0] + sums.step:
                # Each further unit extends the only interval without a gap.
                return SubsetSums(sums.step, sums.starts, sums.ends + size * unit_count)
            group_size = min(group_size, unit_count)
            sums = sums._add_item(size * group_size)
            unit_count, group_size = unit_count - group_size, group_size * 2
        return sums

    def compute_distance(self, row_counts: IntArray | int) -> IntArray:
        """Compute the absolute difference between each of `row_counts` and the nearest subset sum."""
        intervals = np.maximum(np.searchsorted(self.starts, row_counts, side="right") - 1, 0)
        next_starts = self.starts[np.minimum(intervals + 1, len(self.starts) - 1)]
        step = max(self.step, 1)
        nearest_multiples = (row_counts + step // 2) // step * step
        nearest_sums = np.minimum(np.maximum(nearest_multiples, self.starts[intervals]), self.ends[intervals])
        return np.asarray(np.minimum(np.abs(row_counts - nearest_sums), np.abs(row_counts - next_starts)))

    def _refine_step(self, step: int) -> SubsetSums:
        """Change to a divisor of the current step. Each sum becomes an interval, unless there would be too many."""
        if self.step in (0, step) or (self.ends - self.starts).sum() // self.step > MAX_INTERVAL_COUNT:
            return SubsetSums(step, self.starts, self.ends)
        intervals = zip(self.starts, self.ends, strict=True)
        sums = np.concatenate([np.arange(start, end + 1, self.step) for start, end in intervals])
        return SubsetSums(step, sums, sums)

    def _add_item(self, row_count: int) -> SubsetSums:
        """Return the union of the intervals and their copies shifted by `row_count`."""
        starts = np.sort(np.concatenate([self.starts, self.starts + row_count]))
        ends = np.sort(np.concatenate([self.ends, self.ends + row_count]))
        gaps = starts[1:] - ends[:-1]
        max_closed_gap = (
            self.step if len(gaps) <= MAX_INTERVAL_COUNT else max(self.step, np.sort(gaps)[-MAX_INTERVAL_COUNT - 1])
        )
        open_gaps = np.flatnonzero(gaps > max_closed_gap)
        return SubsetSums(self.step, np.append(starts[0], starts[open_gaps + 1]), np.append(ends[open_gaps], ends[-1]))


class RowQuota:
    """The rows that a sample still needs, while its units are selected by descending size.

    Attributes:
        remaining_row_count: `target_row_count` minus the rows selected so far.
        min_deviation: The smallest difference from `target_row_count` that any subset of the units achieves.
    """

    def __init__(self, histogram: SizeHistogram, target_row_count: int) -> None:
        self.target_row_count = self.remaining_row_count = target_row_count
        self._unit_counts = dict(zip(histogram.sizes.tolist(), histogram.counts.tolist(), strict=True))
        self._sums_below_size: dict[int, SubsetSums] = {}
        sums = SubsetSums(0, np.zeros(1, np.int64), np.zeros(1, np.int64))
        for size, unit_count in self._unit_counts.items():
            self._sums_below_size[size] = sums
            sums = sums.add_units(size, unit_count)
        self.min_deviation = int(sums.compute_distance(target_row_count))
        # A unit of over half the quota may cause this deviation. Without it, every seed would select the same few.
        self._large_unit_tolerance = min(
            target_row_count // 5, max(4 * self.min_deviation, int(histogram.sizes[0]) // 50)
        )

    def choose_feasible_count(self, size: int, proposed_count: int) -> int:
        """Choose how many units of `size` to select, and subtract their rows from the quota.

        The result is the count nearest to `proposed_count` among those with which the smaller units can come closest
        to the quota, or within the tolerance for large units.
        """
        smaller_sums = self._sums_below_size[size]
        tolerance = self._large_unit_tolerance if 2 * size > self.target_row_count else 0
        unit_count = proposed_count
        if smaller_sums.compute_distance(self.remaining_row_count - size * proposed_count) > tolerance:
            candidates = np.arange(
                max(0, proposed_count - MAX_COUNT_CORRECTION),
                min(self._unit_counts[size], proposed_count + MAX_COUNT_CORRECTION) + 1,
            )
            deviations = smaller_sums.compute_distance(self.remaining_row_count - size * candidates)
            feasible_counts = candidates[deviations <= max(tolerance, int(deviations.min()))]
            unit_count = int(feasible_counts[np.argmin(np.abs(feasible_counts - proposed_count))])
        self.remaining_row_count -= size * unit_count
        return unit_count
