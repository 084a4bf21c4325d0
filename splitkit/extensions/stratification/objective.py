"""The targets of one split for each class, and the cost of a selection of units that deviates from them.

To flip a unit is to add it to the selection (sign 1) or to remove it (sign -1). From the most to the least important,
the cost counts: violations of a class's unit count bounds, the error of the split's total row count, flips of oversize
units, and the squared row error of each class divided by the size of the class.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from splitkit.core.arrays import MAX_ROW_COUNT, Float64Array, IntArray, sort_pairs
from splitkit.extensions.stratification.class_matrix import UnitClassMatrix, compute_segmented_cumsum

# The unit count bounds apply in full if they shift at most this fraction of the split's rows.
_MAX_SHIFTED_FRACTION = 1 / 3
# The lower bounds also apply if they add at most this many units.
_MAX_EXTRA_UNIT_COUNT = 20
# An expected unit count within this factor of an integer counts as that integer, since the quota itself is rounded.
_ROUNDING_FACTOR = 1.05

# These two costs rank the terms of the objective. The cost of a class's row error is far below either.
_OVERSIZE_FLIP_PENALTY = 1e5
_TOTAL_ERROR_COST_PER_ROW = 1e7
# A class within this many rows of its target is at the nearest integer.
_MAX_ROUNDING_ERROR = 0.5 + 1e-6


@dataclass(frozen=True)
class PreassignedCounts:
    """The rows that a split has before sampling, and its priority for the units of rare classes."""

    class_row_counts: IntArray
    requires_every_class: bool
    is_training: bool


@dataclass(frozen=True)
class ClassTargets:
    """What one split should get from the pool of unassigned units. Every array is indexed by class."""

    row_counts: Float64Array
    min_unit_counts: IntArray
    max_unit_counts: IntArray
    oversize_thresholds: IntArray
    """A unit with more rows of the class is oversize: it is sampled at random, and not moved to balance the class."""
    available_unit_counts: IntArray
    """The units that remain after one is reserved for each later split that lacks the class."""

    def relax_to_coverage(self) -> ClassTargets:
        """Drop all unit count bounds except those that put a class in every split."""
        feasible_mask = self.available_unit_counts > 0
        return replace(
            self,
            min_unit_counts=np.where(feasible_mask, self.min_unit_counts, 0),
            max_unit_counts=np.where(feasible_mask, self.available_unit_counts, MAX_ROW_COUNT),
        )


def compute_class_targets(
    pool: UnitClassMatrix,
    target_row_count: int,
    split_fraction: float,
    current_split: PreassignedCounts,
    later_splits: Sequence[PreassignedCounts],
) -> ClassTargets:
    """Compute the targets that give `current_split` its fraction of each class, and every split a unit of each class.

    Args:
        pool: The unassigned units.
        target_row_count: The number of rows to select from `pool`.
        split_fraction: The split's fraction of the rows that it and `later_splits` divide, including preassigned rows.
        current_split: The split that is being sampled.
        later_splits: The splits that will divide the rest of `pool`.
    """
    # Proportional allocation: each class supplies the rows that the split lacks of its fraction of that class.
    row_counts, unit_counts = pool.class_row_counts, pool.class_unit_counts
    later_row_counts = sum(split.class_row_counts for split in later_splits)
    total_row_counts = row_counts + current_split.class_row_counts + later_row_counts
    row_shortfalls = split_fraction * total_row_counts - current_split.class_row_counts
    expected_unit_counts = np.clip(row_shortfalls / np.maximum(row_counts, 1), 0, 1) * unit_counts

    # The split takes a unit of each class that it lacks, and leaves one for each later split that lacks the class.
    required_counts = _count_splits_lacking_class([current_split])
    available_counts = unit_counts - _count_splits_lacking_class(later_splits)

    # A scarce class has too few units for that. The split may take its one unit only if training still gets one.
    scarce_mask = available_counts < required_counts
    training_reserves = _count_splits_lacking_class([split for split in later_splits if split.is_training])
    scarce_max_counts = np.clip(unit_counts - training_reserves, 0, required_counts)
    max_counts = np.where(scarce_mask, scarce_max_counts, available_counts)

    # Only a training split is guaranteed a unit of a scarce class.
    min_counts = np.minimum(required_counts, max_counts)
    if not current_split.is_training:
        min_counts[scarce_mask] = 0

    # A class whose fraction amounts to one unit or less gets no second unit.
    max_counts[(expected_unit_counts <= _ROUNDING_FACTOR) & (max_counts > 1)] = 1

    # The size of the split has priority, so bounds that would shift too many of its rows are relaxed.
    mean_unit_sizes = row_counts / np.maximum(unit_counts, 1)
    max_shifted_row_count = _MAX_SHIFTED_FRACTION * min(target_row_count, int(pool.unit_sizes.sum()) - target_row_count)
    added_counts = np.maximum(min_counts - expected_unit_counts, 0)
    removed_counts = np.maximum(expected_unit_counts - max_counts, 0)
    if (added_counts * mean_unit_sizes).sum() > max_shifted_row_count:
        under_one_unit_mask = expected_unit_counts * _ROUNDING_FACTOR < 1
        adds_many_units = added_counts[~scarce_mask].sum() > _MAX_EXTRA_UNIT_COUNT
        min_counts[under_one_unit_mask & (scarce_mask | adds_many_units)] = 0
    if (removed_counts * mean_unit_sizes).sum() > max_shifted_row_count:
        max_counts = np.maximum(max_counts, np.ceil(expected_unit_counts / _ROUNDING_FACTOR).astype(np.int64))

    return ClassTargets(
        row_counts=np.clip(expected_unit_counts, min_counts, max_counts) * mean_unit_sizes,
        min_unit_counts=min_counts,
        max_unit_counts=max_counts,
        oversize_thresholds=np.maximum(row_counts * min(split_fraction, 1 - split_fraction) / 2, 1).astype(np.uint32),
        available_unit_counts=available_counts,
    )


def _count_splits_lacking_class(splits: Sequence[PreassignedCounts]) -> IntArray:
    """Count, for each class, the `splits` that require it and have no row of it. The result may be a scalar 0."""
    absence_masks = [split.class_row_counts == 0 for split in splits if split.requires_every_class]
    return np.asarray(np.sum(absence_masks, axis=0, dtype=np.int64))


@dataclass(frozen=True)
class BalanceObjective:
    """The deviation of one selection of units from `targets`, and the costs of changing that selection."""

    targets: ClassTargets
    class_weights: Float64Array
    class_errors: Float64Array
    """The selected rows of each class, minus its target."""
    class_unit_counts: IntArray
    """The number of selected units that contain each class."""
    total_error: int
    """The selected rows, minus the split's target row count."""
    total_tolerance: int
    """The absolute `total_error` that costs nothing."""
    max_total_error: int
    """The absolute `total_error` that is permitted in order to put a class in every split."""
    accrued_penalty: float = 0
    """The sum of the penalties for the oversize units that have been flipped."""

    @property
    def violation_cost(self) -> float:
        """The cost of one bound violation, which exceeds that of any permitted `total_error`."""
        return _TOTAL_ERROR_COST_PER_ROW * (self.max_total_error - self.total_tolerance + 1)

    @property
    def exceeds_tolerance(self) -> bool:
        return abs(self.total_error) > self.total_tolerance

    def apply_flips(self, flipped_units: UnitClassMatrix, signs: IntArray) -> BalanceObjective:
        """Return the objective after each of `flipped_units` is added (sign 1) or removed (sign -1)."""
        entry_signs = flipped_units.expand_to_entries(signs)
        errors, unit_counts = self.class_errors.copy(), self.class_unit_counts.copy()
        np.add.at(errors, flipped_units.entry_classes, (entry_signs * flipped_units.entry_row_counts).astype(float))
        np.add.at(unit_counts, flipped_units.entry_classes, entry_signs)
        return replace(
            self,
            class_errors=errors,
            class_unit_counts=unit_counts,
            total_error=self.total_error + int((signs * flipped_units.unit_sizes).sum()),
            accrued_penalty=self.accrued_penalty + float(self.compute_penalties(flipped_units).sum()),
        )

    def compute_gain(self, baseline: BalanceObjective) -> float:
        """Return the decrease in cost from `baseline`, without the cost of `total_error`."""
        repaired_count = int(baseline.count_violations().sum() - self.count_violations().sum())
        gain = repaired_count * self.violation_cost + (baseline.accrued_penalty - self.accrued_penalty)
        return gain + float(((baseline.class_errors**2 - self.class_errors**2) * self.class_weights).sum())

    def compute_total_error_costs(self, total_errors: IntArray | int) -> Float64Array:
        """Return the change in cost if `total_error` became each of `total_errors`, or infinity if not permitted."""
        current_error = max(abs(self.total_error), self.total_tolerance)
        increases = np.maximum(np.abs(total_errors), self.total_tolerance) - current_error
        return np.where(np.abs(total_errors) > self.max_total_error, np.inf, increases * _TOTAL_ERROR_COST_PER_ROW)

    def compute_penalties(self, matrix: UnitClassMatrix) -> Float64Array:
        """Return the penalty for flipping each unit.

        It keeps an oversize unit as it was sampled, unless a flip repairs a violation or the total row count.
        """
        oversize_mask = matrix.entry_row_counts > self.targets.oversize_thresholds.take(matrix.entry_classes)
        return np.where(matrix.reduce_by_unit(oversize_mask, np.logical_or), _OVERSIZE_FLIP_PENALTY, 0.0)

    def count_violations(self) -> IntArray:
        """Return the number of units by which each class is outside its bounds."""
        return np.abs(self._compute_unit_corrections())

    def compute_directions(self) -> IntArray:
        """Return 1 for each class that needs more rows or units, -1 for each that needs fewer, and 0 if balanced."""
        unit_directions = np.sign(self._compute_unit_corrections())
        row_directions = np.where(np.abs(self.class_errors) > _MAX_ROUNDING_ERROR, -np.sign(self.class_errors), 0)
        if self.exceeds_tolerance:
            row_directions = np.full(len(unit_directions), -np.sign(self.total_error))
        return np.where(unit_directions != 0, unit_directions, row_directions).astype(np.int64)

    def compute_flip_costs(self, matrix: UnitClassMatrix, signs: IntArray) -> Float64Array:
        """Return, for each entry, the change in the cost of its class if only its unit were flipped."""
        classes = matrix.entry_classes
        errors, unit_counts = self.class_errors.take(classes), self.class_unit_counts.take(classes)
        entry_signs = matrix.expand_to_entries(signs)
        return self._compute_entry_costs(classes, matrix.entry_row_counts, entry_signs, errors, unit_counts)

    def compute_sequential_costs(
        self, classes: IntArray, row_counts: IntArray, signs: IntArray, queue_ids: IntArray
    ) -> Float64Array:
        """Return the cost of flipping each entry after the earlier entries with the same queue id.

        All arguments are indexed by entry. The entries of one queue must have the same class.
        """
        queue_ids, order = sort_pairs(queue_ids, np.arange(len(queue_ids)))
        classes, row_counts, signs = classes[order], row_counts[order], signs[order]
        row_changes = signs * row_counts
        errors = self.class_errors.take(classes) + (compute_segmented_cumsum(row_changes, queue_ids) - row_changes)
        unit_counts = self.class_unit_counts.take(classes) + (compute_segmented_cumsum(signs, queue_ids) - signs)
        costs = np.empty(len(order))
        costs[order] = self._compute_entry_costs(classes, row_counts, signs, errors, unit_counts)
        return costs

    def _compute_unit_corrections(self) -> IntArray:
        """Return the change in each class's unit count that would bring it within its bounds."""
        clipped: IntArray = np.clip(self.class_unit_counts, self.targets.min_unit_counts, self.targets.max_unit_counts)
        return clipped - self.class_unit_counts

    def _compute_entry_costs(
        self, classes: IntArray, row_counts: IntArray, signs: IntArray, errors: Float64Array, unit_counts: IntArray
    ) -> Float64Array:
        """Return the cost of flipping each entry, given the `errors` and `unit_counts` of its class before the flip."""
        row_changes = signs * row_counts
        costs: Float64Array = row_changes * (2 * errors + row_changes) * self.class_weights.take(classes)
        # A step from n to n + 1 units repairs a violation if n < min, and adds one if n >= max. Removal reverses it.
        lower_counts = unit_counts - (signs < 0)
        violation_changes = (lower_counts >= self.targets.max_unit_counts.take(classes)).astype(np.int8)
        violation_changes -= lower_counts < self.targets.min_unit_counts.take(classes)
        costs += violation_changes * signs * self.violation_cost
        return costs
