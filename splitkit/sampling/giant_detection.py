"""Detecting giant components: sampling units so large that they would dominate a held-out split, or never be in one."""

import numpy as np

from splitkit.config.split_sizes import SamplingConfig
from splitkit.core.arrays import IntArray
from splitkit.graph.histogram import SizeHistogram
from splitkit.sampling.subset_sums import RowQuota
from splitkit.sampling.units import UNASSIGNED, SamplingUnits

# A giant has more rows than this.
MIN_GIANT_ROW_COUNT = 100
# A unit is a size outlier if it exceeds both this part of the table and this multiple of the other units' median size.
GIANT_PERCENT = 15
MIN_RATIO_TO_MEDIAN = 10
# The units that can never be held out may have this part of the table in total.
MAX_UNTESTABLE_PERCENT = 10
# A unit that exceeds the quota by no more than this is one of several of about the right size, and not a giant.
MAX_QUOTA_EXCESS_PERCENT = 20


def find_giants(units: SamplingUnits, config: SamplingConfig) -> list[int]:
    """Find the unassigned units that require a choice of --giant, by descending size."""
    large_units = np.flatnonzero(units.sizes > MIN_GIANT_ROW_COUNT)
    large_units = large_units[units.splits[large_units] == UNASSIGNED]
    row_count = len(units.labels)
    candidates = large_units[units.sizes[large_units] > row_count * GIANT_PERCENT // 100]
    giants = {unit for unit in candidates.tolist() if _is_size_outlier(units.sizes, unit)}
    # With --giant keep, the untestable units are left to the sampler, which skips them. Folds test every row.
    if config.giant != "keep" and not config.folds:
        giants.update(_find_untestable_units(units, large_units, get_max_held_out_row_count(config, row_count)))
    return sorted(giants, key=lambda unit: (-int(units.sizes[unit]), int(units.sort_keys[unit])))


def get_max_held_out_row_count(config: SamplingConfig, row_count: int) -> int:
    """Return the larger of the test and validation sizes for a table of `row_count` rows, or `row_count` if neither."""
    return max((size.count_rows(row_count) for size in config.held_out_sizes.values()), default=row_count)


def _is_size_outlier(sizes: IntArray, unit: int) -> bool:
    """Compare `unit` with the median size of the other non-empty units. The only unit of a table is an outlier."""
    other_sizes = np.delete(sizes, unit)
    other_sizes = other_sizes[other_sizes > 0]
    return not len(other_sizes) or bool(
        sizes[unit] > MIN_RATIO_TO_MEDIAN * np.median(other_sizes, overwrite_input=True)
    )


def _find_untestable_units(units: SamplingUnits, large_units: IntArray, quota: int) -> list[int]:
    """Return all `large_units` above `quota`, if those that no sample can hold exceed MAX_UNTESTABLE_PERCENT."""
    oversized_units = large_units[units.sizes[large_units] > quota]
    if not len(oversized_units):
        return []
    row_count = len(units.labels)
    histogram = SizeHistogram.from_sizes(units.sizes, units.splits == UNASSIGNED)
    # If no subset of the units comes near the quota, the sampler selects the nearest one, and leaves no split empty.
    target_row_count = max(quota, int(histogram.sizes[0]))
    max_excess = max(
        RowQuota(histogram, target_row_count).min_deviation, target_row_count * MAX_QUOTA_EXCESS_PERCENT // 100
    )
    # Either of two classes of equal size can be sampled, but a test set that consists of one class is useless.
    max_testable_size = min(target_row_count + max_excess, max(2 * quota, row_count * GIANT_PERCENT // 100))
    sizes = units.sizes[oversized_units]
    untestable_row_count = int(sizes[sizes > max_testable_size].sum(dtype=np.int64))
    return oversized_units.tolist() if untestable_row_count * 100 > row_count * MAX_UNTESTABLE_PERCENT else []
