"""Sampling units whose sizes sum to a target row count, with the same inclusion probability for every unit."""

from math import floor

import numpy as np

from splitkit.core.arrays import BoolArray, Float64Array, HashArray, IntArray, iterate_chunks, sort_pairs
from splitkit.core.seeding import compute_splitmix64
from splitkit.graph.histogram import SizeHistogram
from splitkit.sampling.subset_sums import RowQuota

# With fewer units in a band of sizes, systematic sampling degenerates into independent Bernoulli trials.
MIN_BAND_UNIT_COUNT = 10
RADIX_BIT_COUNT = 10


def sample_units(
    sizes: IntArray,
    sort_keys: HashArray,
    pool_mask: BoolArray,
    target_row_count: int,
    seed: int,
    *,
    at_least_one: bool = True,
) -> BoolArray:
    """Return the mask of a sample of the units in `pool_mask`, with as close to `target_row_count` rows as possible.

    The number of units of each size is chosen first. Within a size, the lowest `sort_keys` are selected.
    `at_least_one` raises the target to the smallest size in the pool.
    """
    selected_mask = np.zeros(len(sizes), bool)
    histogram = SizeHistogram.from_sizes(sizes, pool_mask)
    if not histogram.component_count:
        return selected_mask
    min_size = int(histogram.sizes[0])
    if at_least_one:
        target_row_count = max(target_row_count, min_size)
    sample_counts = _choose_counts_by_size(histogram, target_row_count, seed)

    # Most units have the smallest size, so those are neither sorted nor copied.
    if sample_counts[0]:
        selected_mask = sizes == min_size
        selected_mask &= pool_mask
        selected_mask &= sort_keys <= _find_nth_lowest_key(sort_keys, selected_mask, sample_counts[0])
    larger_units: IntArray = np.flatnonzero(pool_mask & (sizes > min_size))
    _, larger_units = sort_pairs(sizes.take(larger_units), larger_units)
    units_by_size = np.split(larger_units, np.cumsum(histogram.counts[1:]))
    for units, sample_count in zip(units_by_size, sample_counts[1:], strict=False):
        if sample_count:
            unit_keys = sort_keys.take(units)
            selected_mask[units[unit_keys <= np.partition(unit_keys, sample_count - 1)[sample_count - 1]]] = True
    return selected_mask


def generate_uniform_floats(counters: IntArray, seed: int) -> Float64Array:
    """Hash each of `counters` to a pseudo-random float in [0, 1)."""
    return (compute_splitmix64(counters, seed) >> np.uint64(11)) / 2**53


def _choose_counts_by_size(histogram: SizeHistogram, target_row_count: int, seed: int) -> list[int]:
    """Choose how many units of each size to select, by systematic sampling within bands of consecutive sizes.

    The bands are visited from the largest size down. The sampling fraction of a band is the remaining quota divided by
    the unvisited rows. That fraction is a martingale, so every unit has the same inclusion probability, and the small
    sizes absorb the rounding errors of the large ones.
    """
    sizes, unit_counts = histogram.sizes.tolist(), histogram.counts.tolist()
    random_starts = generate_uniform_floats(np.arange(len(sizes)), seed).tolist()
    quota = RowQuota(histogram, target_row_count)
    sample_counts = [0] * len(sizes)
    unvisited_row_count, band_unit_count = histogram.row_count, MIN_BAND_UNIT_COUNT
    for index in reversed(range(len(sizes))):
        size, unit_count = sizes[index], unit_counts[index]
        if band_unit_count >= MIN_BAND_UNIT_COUNT or unit_count >= MIN_BAND_UNIT_COUNT:
            fraction = min(1.0, max(0.0, quota.remaining_row_count / unvisited_row_count))
            position, band_unit_count = random_starts[index], 0
        # Each unit advances the position by `fraction`, and one is selected for each integer that it passes.
        proposed_count = min(unit_count, floor(position + fraction * unit_count) - floor(position))
        position += fraction * unit_count
        sample_counts[index] = quota.choose_feasible_count(size, proposed_count)
        # A corrected count ends the band, so that the next size gets a new fraction.
        band_unit_count += unit_count if sample_counts[index] == proposed_count else MIN_BAND_UNIT_COUNT
        unvisited_row_count -= size * unit_count
    return sample_counts


def _find_nth_lowest_key(sort_keys: HashArray, unit_mask: BoolArray, rank: int) -> np.uint64:
    """Find the key of the 1-based `rank` in `sort_keys[unit_mask]` by radix selection, which copies only one bucket."""
    shift = np.uint64(64 - RADIX_BIT_COUNT)
    bucket_sizes = np.zeros(1 << RADIX_BIT_COUNT, np.int64)
    for chunk in iterate_chunks(len(sort_keys)):
        bucket_sizes += np.bincount(
            (np.compress(unit_mask[chunk], sort_keys[chunk]) >> shift).view(np.int64), minlength=len(bucket_sizes)
        )
    bucket = int(np.searchsorted(np.cumsum(bucket_sizes), rank))
    keys_by_chunk = [
        sort_keys[chunk][unit_mask[chunk] & (sort_keys[chunk] >> shift == bucket)]
        for chunk in iterate_chunks(len(sort_keys))
    ]
    index_in_bucket = rank - 1 - int(bucket_sizes[:bucket].sum())
    return np.uint64(int(np.partition(np.concatenate(keys_by_chunk), index_in_bucket)[index_in_bucket]))
