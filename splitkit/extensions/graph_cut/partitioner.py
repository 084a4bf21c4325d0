"""Dividing the rows of a giant component among the splits, by a balanced minimum cut of its hypergraph.

Each shared value (a vertex) is assigned to one split (a block). A row whose values are in different splits is excluded,
and the other rows are kept, so no value occurs in two splits.
"""

import numpy as np

from splitkit.config.split_sizes import SamplingConfig
from splitkit.core.arrays import BoolArray, HashArray, IntArray, SplitIndexArray
from splitkit.core.progress import report_progress
from splitkit.core.seeding import RandomStream, derive_seed
from splitkit.errors import InfeasibleSplitError
from splitkit.extensions.graph_cut.hypergraph import build_hypergraph, partition_hypergraph
from splitkit.extensions.graph_cut.rebalancing import PartitionTargets, count_by_split, grow_blocks, rebalance_blocks
from splitkit.graph.incidence import Incidence
from splitkit.sampling.units import EXCLUDED, UNASSIGNED, SamplingUnits

# Mt-KaHyPar balances vertex weights, not kept rows. Up to this size, it is run several times with corrected targets.
MAX_RETRY_PIN_COUNT = 1_000_000
ATTEMPT_COUNT = 4
# A block's weight may exceed its target by this fraction of the target.
MAX_IMBALANCE = 0.01

type RowsPerValue = dict[str, dict[str, float]]


def cut_giant_units(
    units: SamplingUnits, giant_mask: BoolArray, incidence: Incidence, config: SamplingConfig, row_sort_keys: HashArray
) -> tuple[SamplingUnits, RowsPerValue]:
    """Divide the rows in `giant_mask` among the splits, and exclude those that would link two.

    Raises:
        InfeasibleSplitError: The cut leaves a split empty.
        MissingDependencyError: Mt-KaHyPar is not installed.
    """
    report_progress("Cutting the giant")
    giant = incidence.select_rows(giant_mask)
    row_counts = units.count_by_split()[0]
    unassigned_count = int(row_counts[UNASSIGNED]) - giant.row_count
    targets = PartitionTargets(row_counts[: len(config.split_names)], unassigned_count, config.compute_quotas)
    row_splits, allowed_counts = _find_cut(giant, targets, derive_seed(config.seed, RandomStream.GRAPH_CUT))
    _exclude_excess_rows(row_splits, allowed_counts, row_sort_keys[giant_mask])
    rows_per_value = compute_rows_per_value(giant, row_splits, config.split_names)
    return units.divide_units(giant_mask, row_splits, giant, config.seed), rows_per_value


def _find_cut(giant: Incidence, targets: PartitionTargets, seed: int) -> tuple[SplitIndexArray, IntArray]:
    """Return the split of each row of `giant` in the best partition found, and the rows that each split may keep."""
    hypergraph = build_hypergraph(giant, seed)
    requested_counts = targets.divide_rows(giant.row_count)
    fractions = requested_counts / requested_counts.sum()
    weights = hypergraph.compute_vertex_weights(float(fractions.max()))

    def count_kept_rows(blocks: SplitIndexArray) -> IntArray:
        return targets.count_kept_rows(hypergraph.compute_row_splits(blocks))

    def compute_score(blocks: SplitIndexArray) -> float:
        return targets.compute_score(count_kept_rows(blocks))

    def is_acceptable(blocks: SplitIndexArray) -> bool:
        kept_counts = count_kept_rows(blocks)
        return not (targets.has_empty_split(kept_counts) or targets.has_shortfall(targets.trim_counts(kept_counts)))

    candidates = []
    for _ in range(ATTEMPT_COUNT if len(hypergraph.pin_vertices) <= MAX_RETRY_PIN_COUNT else 1):
        blocks = partition_hypergraph(hypergraph, weights, requested_counts / requested_counts.sum(), MAX_IMBALANCE)
        candidates.append(rebalance_blocks(hypergraph, blocks, targets))
        # The next attempt requests more for the blocks that kept too few rows. The correction is damped.
        kept_counts = count_kept_rows(blocks)
        corrections = np.clip((targets.divide_rows(kept_counts.sum()) + 1) / (kept_counts + 1), 0.5, 2)
        requested_counts = requested_counts * corrections**0.6
    blocks = max(candidates, key=compute_score)

    if not is_acceptable(blocks):
        # The block weights are only upper bounds, so the imbalance of a large block can absorb all of a small one.
        strict_imbalance = MAX_IMBALANCE * float(fractions[fractions > 0].min())
        strict_blocks = partition_hypergraph(hypergraph, weights, fractions, strict_imbalance)
        strict_targets = targets.tighten_tolerance(count_kept_rows(blocks))
        candidates = [grow_blocks(hypergraph, initial, strict_targets) for initial in (blocks, strict_blocks)]
        blocks = max(candidates, key=lambda candidate: (is_acceptable(candidate), compute_score(candidate)))
        if not strict_targets.has_shortfall(count_kept_rows(blocks)):
            targets = strict_targets
    row_splits = hypergraph.compute_row_splits(blocks)
    kept_counts = targets.count_kept_rows(row_splits)
    if targets.has_empty_split(kept_counts):
        raise InfeasibleSplitError(
            "The giant component cannot be cut so that every split gets rows: nearly all of its rows share one value.",
            t"Pass that value to --ignore, or remove its key.",
            flag="--giant",
            value="cut",
        )
    return row_splits, targets.trim_counts(kept_counts)


def _exclude_excess_rows(row_splits: SplitIndexArray, allowed_counts: IntArray, sort_keys: HashArray) -> None:
    """Reduce each split to its allowed count, in place, by excluding the rows with the highest `sort_keys`."""
    for split in np.flatnonzero(allowed_counts < count_by_split(row_splits, len(allowed_counts))):
        rows = np.flatnonzero(row_splits == split)
        rows = rows[np.argsort(sort_keys[rows], kind="stable")]
        row_splits[rows[allowed_counts[split] :]] = EXCLUDED


def compute_rows_per_value(giant: Incidence, row_splits: SplitIndexArray, split_names: list[str]) -> RowsPerValue:
    """Compute the mean rows per value, by key and split. It shows if the cut gave one split the dense core."""
    rows_per_value = {}
    for key, relation in zip(giant.keys, giant.mask_rows(row_splits != EXCLUDED).key_relations, strict=True):
        pair_splits = relation.pairs.expand_to_pairs(row_splits)
        first_pair_mask = relation.value_ids == np.arange(len(pair_splits))
        pair_counts = count_by_split(pair_splits, len(split_names))
        value_counts = count_by_split(pair_splits[first_pair_mask], len(split_names))
        rows_per_value[key.name] = {
            name: float(pair_counts[split] / value_counts[split])
            for split, name in enumerate(split_names)
            if pair_counts[split]
        }
    return rows_per_value
