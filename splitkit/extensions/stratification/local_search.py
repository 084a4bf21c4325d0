"""Local search that reduces the class errors of a sample by exchanging selected and unselected units.

Systematic sampling controls only each unit's primary class, so it leaves errors in the other classes, and in classes
that have no single-row units. Two kinds of moves reduce them, and both preserve the total row count within the
objective's limits: swaps of two units of equal size, and then short ejection chains.

Throughout, `signs` is 1 for a unit that a flip would add to the selection, and -1 for one that it would remove.
"""

import numpy as np

from splitkit.core.arrays import BoolArray, Float64Array, IntArray
from splitkit.core.seeding import derive_seed
from splitkit.extensions.stratification.class_matrix import UnitClassMatrix, compute_segmented_cumsum
from splitkit.extensions.stratification.objective import BalanceObjective
from splitkit.sampling.sampler import generate_uniform_floats

_MIN_GAIN = 1e-11
# A round has stalled if its moves number at most this fraction of the unbalanced classes.
_MIN_PROGRESS_FRACTION = 0.1

_MAX_SWAP_ROUND_COUNT = 40
_MIN_SWAP_PARTNER_COUNT = 1000
_SWAP_FILTER_PASS_COUNT = 2

_MAX_CHAIN_ROUND_COUNT = 12
_MAX_STALLED_ROUND_COUNT = 3
_CHAINS_PER_ROUND = 24
_MAX_CHAIN_LENGTH = 4
# The candidates for a chain are about this many units of each unbalanced class, and this many other units.
_CHAIN_CANDIDATES_PER_CLASS = 40
_OTHER_CHAIN_CANDIDATE_COUNT = 1000
# A randomized flip is the cheapest in a random subset of about this many candidates.
_RANDOM_SUBSET_SIZE = 20


def balance_selection(
    matrix: UnitClassMatrix, selected_mask: BoolArray, objective: BalanceObjective, seed: int
) -> tuple[BoolArray, BalanceObjective]:
    """Apply rounds of swaps and then of chains until they stall, and return the new mask and its objective."""
    signs = np.where(selected_mask, -1, 1)
    for round_index in range(_MAX_SWAP_ROUND_COUNT):
        unbalanced_count = np.count_nonzero(objective.compute_directions())
        flip_indices, objective = _find_swaps(matrix, signs, objective, derive_seed(seed, round_index))
        signs[flip_indices] *= -1
        if len(flip_indices) <= 2 * _MIN_PROGRESS_FRACTION * unbalanced_count:
            break

    stalled_count = 0
    for round_index in range(_MAX_CHAIN_ROUND_COUNT):
        unbalanced_count = np.count_nonzero(objective.compute_directions())
        # Chains are built one at a time, so they would have a negligible effect on thousands of classes.
        is_tractable = 0 < unbalanced_count <= _CHAINS_PER_ROUND * _MAX_CHAIN_ROUND_COUNT
        if stalled_count == _MAX_STALLED_ROUND_COUNT or not is_tractable:
            break
        round_seed = derive_seed(seed, _MAX_SWAP_ROUND_COUNT + round_index)
        flip_indices, objective = _find_chains(matrix, signs, objective, round_seed)
        signs[flip_indices] *= -1
        stalled_count = 0 if len(flip_indices) > _MIN_PROGRESS_FRACTION * unbalanced_count else stalled_count + 1
    return signs < 0, objective


def _find_swaps(
    matrix: UnitClassMatrix, signs: IntArray, objective: BalanceObjective, seed: int
) -> tuple[IntArray, BalanceObjective]:
    """Find a batch of swaps between units of equal size, which preserve the total row count and favor no size.

    Returns:
        The indices of the units to flip, and the objective after those flips.
    """
    # The candidates are the units whose flip lowers the cost, and a random sample of partners for them.
    costs = matrix.reduce_by_unit(objective.compute_flip_costs(matrix, signs))
    improving_mask = costs < 0
    random_values = generate_uniform_floats(np.arange(len(matrix)), seed)
    partner_mask = random_values * len(matrix) < _MIN_SWAP_PARTNER_COUNT + 2 * improving_mask.sum()
    indices = np.flatnonzero(improving_mask | partner_mask)
    indices = indices[np.lexsort((random_values[indices], costs[indices]))]
    candidates, signs = matrix.take_units(indices), signs[indices]

    # Swaps that share a class can overshoot together, so each must still lower the cost after those before it.
    swaps = _pair_equal_sizes(candidates.unit_sizes, signs, _estimate_marginal_costs(candidates, signs, objective))
    for _ in range(_SWAP_FILTER_PASS_COUNT):
        swaps = swaps[_compute_swap_costs(candidates, signs, swaps, objective) < -_MIN_GAIN]
    prefix_costs = np.append(0, np.cumsum(_compute_swap_costs(candidates, signs, swaps, objective)))
    flip_indices = swaps[: np.argmin(prefix_costs)].ravel()
    return indices[flip_indices], objective.apply_flips(candidates.take_units(flip_indices), signs[flip_indices])


def _estimate_marginal_costs(candidates: UnitClassMatrix, signs: IntArray, objective: BalanceObjective) -> Float64Array:
    """Estimate each flip's cost after the earlier flips of the same sign in the class that dominates its cost."""
    entry_costs = objective.compute_flip_costs(candidates, signs)
    dominant_entries = candidates.find_max_entries(np.abs(entry_costs))
    classes, row_counts = candidates.entry_classes[dominant_entries], candidates.entry_row_counts[dominant_entries]
    entry_costs[dominant_entries] = objective.compute_sequential_costs(
        classes, row_counts, signs, queue_ids=2 * classes + (signs > 0)
    )
    return candidates.reduce_by_unit(entry_costs) + objective.compute_penalties(candidates)


def _pair_equal_sizes(unit_sizes: IntArray, signs: IntArray, costs: Float64Array) -> IntArray:
    """Pair the nth cheapest addition with the nth cheapest removal of each unit size.

    Returns:
        One row of (added index, removed index) for each pair that lowers the cost, with the cheapest pair first.
    """
    order = np.lexsort((costs, unit_sizes))
    additions, removals = order[signs[order] > 0], order[signs[order] < 0]
    join_keys = _pack_size_and_rank(unit_sizes[additions]), _pack_size_and_rank(unit_sizes[removals])
    _, addition_indices, removal_indices = np.intersect1d(*join_keys, assume_unique=True, return_indices=True)
    swaps = np.column_stack([additions[addition_indices], removals[removal_indices]])
    swap_costs = costs[swaps].sum(axis=1)
    cheapest_first = np.argsort(swap_costs, kind="stable")
    improving_swaps: IntArray = swaps[cheapest_first[: np.count_nonzero(swap_costs < -_MIN_GAIN)]]
    return improving_swaps


def _pack_size_and_rank(sorted_sizes: IntArray) -> IntArray:
    """Pack each size and its rank among the equal sizes into one integer."""
    ranks = compute_segmented_cumsum(np.ones(len(sorted_sizes), np.int64), sorted_sizes)
    return sorted_sizes.astype(np.int64) << 31 | ranks


def _compute_swap_costs(
    candidates: UnitClassMatrix, signs: IntArray, swaps: IntArray, objective: BalanceObjective
) -> Float64Array:
    """Return the exact cost of each swap after all the swaps before it."""
    flipped_units = candidates.take_units(swaps.ravel())
    classes, entry_signs = flipped_units.entry_classes, flipped_units.expand_to_entries(signs[swaps.ravel()])
    entry_costs = objective.compute_sequential_costs(classes, flipped_units.entry_row_counts, entry_signs, classes)
    unit_costs = flipped_units.reduce_by_unit(entry_costs) + objective.compute_penalties(flipped_units)
    return unit_costs.reshape(-1, 2).sum(axis=1)


def _find_chains(
    matrix: UnitClassMatrix, signs: IntArray, objective: BalanceObjective, seed: int
) -> tuple[IntArray, BalanceObjective]:
    """Find chains of flips that start in an unbalanced class, for errors that no swap of equal sizes removes.

    Returns:
        The indices of the units to flip, and the objective after those flips.
    """
    # The classes with the highest costs come first. A random factor varies them between rounds.
    priorities = objective.count_violations() * objective.violation_cost
    priorities += objective.class_errors**2 * objective.class_weights
    priorities *= generate_uniform_floats(np.arange(matrix.class_count), seed)
    unbalanced_classes = np.flatnonzero(objective.compute_directions())
    start_classes = unbalanced_classes[np.argsort(-priorities[unbalanced_classes], kind="stable")[:_CHAINS_PER_ROUND]]

    indices = _sample_chain_candidates(matrix, start_classes, seed)
    candidates, candidate_signs = matrix.take_units(indices), signs[indices]
    entry_units = candidates.expand_to_entries(np.arange(len(indices)))
    penalties = objective.compute_penalties(candidates)
    for attempt, class_index in enumerate(np.resize(start_classes, _CHAINS_PER_ROUND)):
        start_units = entry_units[candidates.entry_classes == class_index]
        start_units = start_units[candidate_signs[start_units] == objective.compute_directions()[class_index]]
        if not objective.count_violations()[class_index] and not objective.exceeds_tolerance:
            start_units = start_units[penalties[start_units] == 0]
        if len(start_units):
            chain, objective = _build_chain(
                candidates, candidate_signs, penalties, start_units, objective, derive_seed(seed, attempt)
            )
            candidate_signs[chain] *= -1
    return indices[candidate_signs != signs[indices]], objective


def _sample_chain_candidates(matrix: UnitClassMatrix, start_classes: IntArray, seed: int) -> IntArray:
    """Return the indices of a sample of units in random order, with a higher rate for units of `start_classes`."""
    class_rates = np.full(matrix.class_count, _OTHER_CHAIN_CANDIDATE_COUNT / len(matrix.entry_classes))
    class_rates[start_classes] += _CHAIN_CANDIDATES_PER_CLASS / np.maximum(matrix.class_unit_counts[start_classes], 1)
    random_values = generate_uniform_floats(np.arange(len(matrix)), seed)
    indices = np.flatnonzero(random_values < matrix.reduce_by_unit(class_rates.take(matrix.entry_classes), np.maximum))
    return indices[np.argsort(random_values[indices])]


def _build_chain(
    candidates: UnitClassMatrix,
    signs: IntArray,
    penalties: Float64Array,
    start_units: IntArray,
    baseline: BalanceObjective,
    seed: int,
) -> tuple[list[int], BalanceObjective]:
    """Extend a chain from one of `start_units` until its flips together lower the cost of `baseline`.

    Flips alternate between a randomized one and the best response to it. Without the randomization, the smallest
    units would always be the cheapest.

    Returns:
        The indices of the units to flip and the objective after those flips, or an empty chain and `baseline`.
    """
    row_changes = signs * candidates.unit_sizes
    random_values = generate_uniform_floats(np.arange(len(candidates)), seed)
    chain = [int(start_units[np.argmin(random_values[start_units])])]
    objective = baseline
    while True:
        objective = objective.apply_flips(candidates.slice_units(chain[-1], chain[-1] + 1), signs[chain[-1:]])
        gain = objective.compute_gain(baseline)
        if gain - baseline.compute_total_error_costs(objective.total_error) > _MIN_GAIN:
            return chain, objective
        if len(chain) == _MAX_CHAIN_LENGTH:
            return [], baseline
        costs = candidates.reduce_by_unit(objective.compute_flip_costs(candidates, signs))
        costs += penalties
        costs[chain] = np.inf
        # Only the last flip pays for the total row count, so the chain may deviate from it in between.
        last_flip_costs = costs + baseline.compute_total_error_costs(objective.total_error + row_changes)
        if last_flip_costs.min() < gain - _MIN_GAIN or len(chain) == _MAX_CHAIN_LENGTH - 1:
            costs = last_flip_costs
        elif len(chain) % 2 == 0:
            costs[random_values * len(candidates) > _RANDOM_SUBSET_SIZE] = np.inf
        if costs.min() == np.inf:
            return [], baseline
        chain.append(int(np.argmin(costs)))
