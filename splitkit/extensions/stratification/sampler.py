"""Stratified sampling of units for one split: systematic sampling, followed by a local search that balances classes.

Units are visited in bands of sizes, from largest to smallest. A unit's inclusion probability is the fraction of its
primary class's unvisited rows that the split still needs. That fraction is a martingale while it stays between 0 and
1, so the probability does not depend on a unit's size. If a unit is so large that the smaller units of its class could
not compensate for it, the class's target is adjusted, which preserves every probability.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from splitkit.core.arrays import (
    BoolArray,
    Float64Array,
    HashArray,
    IntArray,
    find_run_starts,
    gather_items,
    sort_pairs,
    sum_by_index,
)
from splitkit.core.seeding import compute_splitmix64, derive_seed
from splitkit.extensions.stratification.class_matrix import Strata, UnitClassMatrix, compute_segmented_cumsum
from splitkit.extensions.stratification.local_search import balance_selection
from splitkit.extensions.stratification.objective import (
    BalanceObjective,
    ClassTargets,
    PreassignedCounts,
    compute_class_targets,
)
from splitkit.graph.histogram import SizeHistogram
from splitkit.sampling.allocation import SampleRequest, SplitQuota, sample_by_size
from splitkit.sampling.sampler import generate_uniform_floats
from splitkit.sampling.subset_sums import RowQuota
from splitkit.sampling.units import CODE_COUNT, SamplingUnits

_CLASS_SET_HASH_BITS = np.uint64(10)
# A split is coarse if it has fewer units than this, and the pool has fewer single-row units to fill it with.
_COARSE_UNIT_THRESHOLD = 20
# A coarse split may miss its target row count by this fraction, if that puts a class in every split.
_MAX_COARSE_ERROR_FRACTION = 0.5
# In a class with fewer rows, always rounding to the nearest row would shift a row's probability by over two points.
_RANDOM_ROUNDING_THRESHOLD = 25
# Sampling leaves an error of about sqrt(n) in a class of n units. The local search gets this many times as many units.
_CANDIDATES_PER_ERROR = 10
# It gets about this many units at least, and so all of a smaller pool.
_MIN_CANDIDATE_COUNT = 20_000


@dataclass(frozen=True)
class SamplingFrame:
    """The units in the order of systematic sampling, in which adjacent units are similar (implicit stratification).

    The sort keys are the size band (descending), the primary class, the size, the set of classes and a random key.
    """

    matrix: UnitClassMatrix
    primary_classes: IntArray

    @classmethod
    def from_matrix(cls, matrix: UnitClassMatrix, sort_keys: HashArray, seed: int) -> SamplingFrame:
        """Sort the units of `matrix`, by the least significant key first. `sort_keys` is indexed by unit id."""
        primary_classes = matrix.compute_primary_classes()
        tie_breakers = compute_splitmix64(gather_items(sort_keys, matrix.unit_ids)) >> _CLASS_SET_HASH_BITS
        tie_breakers |= matrix.hash_class_sets() << (np.uint64(64) - _CLASS_SET_HASH_BITS)
        order = np.argsort(tie_breakers)
        del tie_breakers
        class_ranks = np.argsort(compute_splitmix64(np.arange(matrix.class_count), seed)).astype(np.uint32)
        band_class_keys = _compute_size_bands(matrix.unit_sizes) * np.uint32(matrix.class_count)
        band_class_keys += gather_items(class_ranks, primary_classes)
        for keys in matrix.unit_sizes, band_class_keys:
            order = order.take(sort_pairs(gather_items(keys, order), np.arange(len(order), dtype=np.uint32))[1])
        return cls(matrix, primary_classes).take_units(order[::-1])

    def take_units(self, indices: IntArray) -> SamplingFrame:
        return SamplingFrame(self.matrix.take_units(indices), self.primary_classes.take(indices))


class StratifiedSampler:
    """A `UnitSampler` that gives a split its fraction of each class. The steps of one allocation share a frame."""

    def __init__(self, strata: Strata, units: SamplingUnits, quotas: Sequence[SplitQuota], seed: int) -> None:
        self._strata, self._seed = strata, seed
        self._frame: SamplingFrame | None = None
        row_counts = units.count_by_split()[0]
        self._preassigned = []
        for quota in quotas:
            class_counts: IntArray = np.zeros(strata.class_count, np.int64)
            if row_counts[quota.splits].any():
                split_mask = np.isin(np.arange(CODE_COUNT), quota.splits)
                class_counts = strata.count_rows_by_class(gather_items(split_mask, units.get_row_splits()))
            self._preassigned.append(PreassignedCounts(class_counts, quota.min_unit_count > 0, quota.is_training))

    def __call__(self, units: SamplingUnits, request: SampleRequest) -> BoolArray:
        row_count, step = request.target_row_count, request.step
        if not row_count:
            return sample_by_size(units, request)
        frame = self._frame = self._restrict_frame(units, request.pool_mask)
        if request.needs_unit:
            row_count = max(row_count, int(frame.matrix.unit_sizes.min()))
        fraction = (request.assigned_row_count + row_count) / request.total_row_count
        targets = compute_class_targets(
            frame.matrix, row_count, fraction, self._preassigned[step], self._preassigned[step + 1 :]
        )
        frame_mask = _select_balanced_sample(frame, self._strata, targets, row_count, request.seed)
        selected_mask = np.zeros(len(request.pool_mask), bool)
        selected_mask[frame.matrix.unit_ids[frame_mask]] = True
        return selected_mask

    def _restrict_frame(self, units: SamplingUnits, pool_mask: BoolArray) -> SamplingFrame:
        """Return the sampling frame of the units in `pool_mask`. It is sorted only for the first step."""
        if self._frame:
            return self._frame.take_units(np.flatnonzero(gather_items(pool_mask, self._frame.matrix.unit_ids)))
        matrix = UnitClassMatrix.from_units(units, self._strata)
        if not pool_mask.all():
            matrix = matrix.take_units(np.flatnonzero(gather_items(pool_mask, matrix.unit_ids)))
        return SamplingFrame.from_matrix(matrix, units.sort_keys, self._seed)


def _select_balanced_sample(
    frame: SamplingFrame, strata: Strata, targets: ClassTargets, target_row_count: int, seed: int
) -> BoolArray:
    """Sample the units of `frame`, balance the classes by local search, and return the mask of the selected units."""
    matrix = frame.matrix
    sampling_seed, candidate_seed, balance_seed, coverage_seed = (derive_seed(seed, step) for step in range(4))
    selected_mask, row_targets = _select_systematic_sample(frame, targets, target_row_count, sampling_seed)
    sample = matrix.take_units(np.flatnonzero(selected_mask))
    row_targets = _calibrate_targets(row_targets, sample.class_row_counts, matrix.class_row_counts, strata)
    total_error = int(sample.unit_sizes.sum()) - target_row_count
    objective = BalanceObjective(
        replace(targets, row_counts=row_targets),
        class_weights=1 / np.maximum(matrix.class_row_counts, 1),
        class_errors=sample.class_row_counts - row_targets,
        class_unit_counts=sample.class_unit_counts,
        total_error=total_error,
        total_tolerance=abs(total_error),
        max_total_error=abs(total_error),
    )
    if not objective.compute_directions().any():
        return selected_mask

    indices = _sample_search_candidates(frame, candidate_seed)
    candidates = matrix.take_units(indices)
    selected_mask[indices], objective = balance_selection(candidates, selected_mask[indices], objective, balance_seed)
    if _is_coarse_split(matrix.unit_sizes, len(sample)):
        max_total_error = max(abs(total_error), int(_MAX_COARSE_ERROR_FRACTION * target_row_count))
        objective = replace(objective, targets=objective.targets.relax_to_coverage(), max_total_error=max_total_error)
        if objective.count_violations().any():
            selected_mask[indices], _ = balance_selection(candidates, selected_mask[indices], objective, coverage_seed)
    return selected_mask


def _select_systematic_sample(
    frame: SamplingFrame, targets: ClassTargets, target_row_count: int, seed: int
) -> tuple[BoolArray, Float64Array]:
    """Sample one size band of `frame` after another.

    Returns:
        The mask of the selected units, and the target row count of each class after adjustment for oversize units.
    """
    matrix, row_targets = frame.matrix, targets.row_counts
    quota = RowQuota(SizeHistogram.from_sizes(matrix.unit_sizes), target_row_count)
    selected_mask = np.zeros(len(matrix), bool)
    selected_row_counts = np.zeros(matrix.class_count, np.int64)
    unvisited_row_counts = matrix.class_row_counts
    # These counts attribute all the rows of a unit to its primary class.
    unvisited_primary_counts = sum_by_index(frame.primary_classes, matrix.unit_sizes, matrix.class_count)
    for start, stop in pairwise([*find_run_starts(_compute_size_bands(matrix.unit_sizes)), len(matrix)]):
        band, primary_classes = matrix.slice_units(start, stop), frame.primary_classes[start:stop]
        class_fractions = np.clip((row_targets - selected_row_counts) / np.maximum(unvisited_row_counts, 1), 0, 1)
        scaled_fractions = _scale_fractions(class_fractions, unvisited_primary_counts, quota.remaining_row_count)
        probabilities = gather_items(scaled_fractions, primary_classes)
        random_start = float(generate_uniform_floats(np.array([start]), seed)[0])
        band_mask = _fit_to_quota(_sample_with_probabilities(probabilities, random_start), band.unit_sizes, quota, seed)

        selected_mask[start:stop] = band_mask
        selected_row_counts += band.take_units(np.flatnonzero(band_mask)).class_row_counts
        unvisited_row_counts = unvisited_row_counts - band.class_row_counts
        unvisited_primary_counts -= sum_by_index(primary_classes, band.unit_sizes, matrix.class_count)
        row_targets = row_targets + _compute_target_adjustments(
            band, probabilities, band_mask, targets.oversize_thresholds, class_fractions, unvisited_row_counts
        )
    return selected_mask, row_targets


def _compute_size_bands(unit_sizes: IntArray) -> IntArray:
    """Return the bit length of each size, so that the sizes double from one band to the next."""
    return np.asarray(np.frexp(unit_sizes)[1], np.uint32)


def _scale_fractions(fractions: Float64Array, row_counts: IntArray, target_row_count: int) -> Float64Array:
    """Scale `fractions` toward 0 or 1, so that they select `target_row_count` of `row_counts` in expectation."""
    expected_count, total_count = float((fractions * row_counts).sum()), int(row_counts.sum())
    target_row_count = min(max(target_row_count, 0), total_count)
    if expected_count > target_row_count:
        return fractions * (target_row_count / expected_count)
    if expected_count < target_row_count:
        return 1 - (1 - fractions) * ((total_count - target_row_count) / (total_count - expected_count))
    return fractions


def _sample_with_probabilities(probabilities: Float64Array, random_start: float) -> BoolArray:
    """Select the units at which `random_start` plus the cumulative probability passes an integer.

    This is Madow's systematic sampling: any run of adjacent units gets the sum of its probabilities, rounded.
    """
    cumulative_sums = np.cumsum(probabilities)
    cumulative_sums += random_start
    return np.diff(cumulative_sums.astype(np.uint32), prepend=np.uint32(0)) > 0


def _fit_to_quota(proposed_mask: BoolArray, unit_sizes: IntArray, quota: RowQuota, seed: int) -> BoolArray:
    """Add or remove random units of each size where `quota` would become infeasible, and deduct the result from it."""
    selected_mask = proposed_mask.copy()
    histogram = SizeHistogram.from_sizes(unit_sizes, proposed_mask)
    proposed_counts = dict(zip(histogram.sizes.tolist(), histogram.counts.tolist(), strict=True))
    for size in SizeHistogram.from_sizes(unit_sizes).sizes[::-1].tolist():
        proposed_count = proposed_counts.get(size, 0)
        if count_change := quota.choose_feasible_count(size, proposed_count) - proposed_count:
            candidates = np.flatnonzero((unit_sizes == size) & (proposed_mask == (count_change < 0)))
            random_order = np.argpartition(compute_splitmix64(candidates, seed), abs(count_change) - 1)
            selected_mask[candidates[random_order[: abs(count_change)]]] = count_change > 0
    return selected_mask


def _compute_target_adjustments(
    band: UnitClassMatrix,
    probabilities: Float64Array,
    selected_mask: BoolArray,
    oversize_thresholds: IntArray,
    class_fractions: Float64Array,
    unvisited_row_counts: IntArray,
) -> Float64Array:
    """Return, for each class, the sampling error of the oversize units of `band` that later bands will not offset.

    Later bands must offset the same proportion of a surplus as of a deficit, or their own inclusion probabilities
    would be biased. That proportion is the largest one that they could offset in the worst case in either direction.
    The caller adds the rest of the error to the class's target.
    """
    entries = np.flatnonzero(band.entry_row_counts > gather_items(oversize_thresholds, band.entry_classes))
    if not len(entries):
        return np.zeros(band.class_count)
    # Sort by class, and then by descending row count. The bitwise complement reverses the order of unsigned integers.
    entries = entries[np.lexsort((~band.entry_row_counts[entries], band.entry_classes[entries]))]
    entry_units = np.searchsorted(band.entry_offsets, entries, side="right") - 1
    classes, row_counts = band.entry_classes[entries], band.entry_row_counts[entries].astype(float)
    entry_probabilities = probabilities[entry_units]

    # The sampling error is the selected row count minus its expectation.
    entry_errors = row_counts * (selected_mask[entry_units] - entry_probabilities)
    sampling_errors = np.bincount(classes, entry_errors, band.class_count)

    # Later bands are expected to supply `class_fractions` of their rows. They can supply none at least, or all at most.
    removable_row_counts = class_fractions * unvisited_row_counts
    addable_row_counts = (1 - class_fractions) * unvisited_row_counts
    max_surpluses, max_deficits = _compute_error_bounds(classes, row_counts, entry_probabilities, band.class_count)
    surplus_proportions = removable_row_counts / np.maximum(max_surpluses, 1e-9)
    deficit_proportions = addable_row_counts / np.maximum(max_deficits, 1e-9)
    offset_proportions: Float64Array = np.minimum(np.minimum(surplus_proportions, deficit_proportions), 1)
    return sampling_errors * (1 - offset_proportions)


def _compute_error_bounds(
    classes: IntArray, row_counts: Float64Array, probabilities: Float64Array, class_count: int
) -> tuple[Float64Array, Float64Array]:
    """Return each class's worst-case row surplus and deficit, from entries sorted by class and descending row count.

    Of a class's n largest entries, systematic sampling selects the expected number, rounded up or down. In summation by
    parts, that rounding error is weighted by the difference between the row counts of entries n and n + 1.
    """
    expected_counts = compute_segmented_cumsum(probabilities, classes).round(9)
    last_in_class_mask = np.append(classes[1:] != classes[:-1], True)
    row_differences = row_counts - np.where(last_in_class_mask, 0, np.roll(row_counts, -1))
    return (
        np.bincount(classes, row_differences * (np.ceil(expected_counts) - expected_counts), class_count),
        np.bincount(classes, row_differences * (expected_counts - np.floor(expected_counts)), class_count),
    )


def _calibrate_targets(
    row_targets: Float64Array, selected_row_counts: IntArray, pool_row_counts: IntArray, strata: Strata
) -> Float64Array:
    """Shift the `row_targets` of each column in proportion to class size, so that they sum to the selected rows.

    A small class that is within one row of its target keeps that random rounding. List columns are not changed.
    """
    row_targets = row_targets.copy()
    for column, class_range in strata.iterate_columns():
        if not column.is_list:
            class_sizes = pool_row_counts[class_range]
            errors = selected_row_counts[class_range] - row_targets[class_range]
            rounded_mask = (class_sizes < _RANDOM_ROUNDING_THRESHOLD) & (np.abs(errors) < 0.999)
            shifted_targets = row_targets[class_range] + errors.sum() * class_sizes / class_sizes.sum()
            row_targets[class_range] = np.where(rounded_mask, selected_row_counts[class_range], shifted_targets)
    return row_targets


def _sample_search_candidates(frame: SamplingFrame, seed: int) -> IntArray:
    """Return the indices of the random subset of units that the local search may flip."""
    unit_count = len(frame.matrix)
    class_rates = _CANDIDATES_PER_ERROR / np.sqrt(np.maximum(frame.matrix.class_unit_counts, 1))
    class_rates = np.maximum(class_rates, _MIN_CANDIDATE_COUNT / unit_count)
    random_values = generate_uniform_floats(np.arange(unit_count), seed)
    return np.flatnonzero(random_values < gather_items(class_rates, frame.primary_classes))


def _is_coarse_split(pool_sizes: IntArray, selected_count: int) -> bool:
    singleton_count = int(np.count_nonzero(pool_sizes == 1))
    has_few_singletons = singleton_count < min(_COARSE_UNIT_THRESHOLD, len(pool_sizes) / 2)
    return selected_count < _COARSE_UNIT_THRESHOLD and has_few_singletons
