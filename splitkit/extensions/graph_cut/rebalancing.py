"""The rows that each split needs from a cut giant, and the greedy vertex moves that bring a partition closer to them.

Mt-KaHyPar balances the weights of the vertices (values). The quotas count kept rows: those with all their vertices in
one block. The blocks are the splits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from splitkit.core.arrays import BoolArray, Float64Array, IntArray, SplitIndexArray
from splitkit.extensions.graph_cut.hypergraph import Hypergraph

# The deviations of all splits from their targets may sum to this fraction of the kept rows.
TOTAL_TOLERANCE = 0.004
# One split may deviate by this fraction of its quota, however small the quota is.
SPLIT_TOLERANCE = 0.02
MAX_REBALANCING_ROUNDS = 40
MAX_GROWTH_ROUNDS = 200


@dataclass(frozen=True)
class PartitionTargets:
    """What the splits need from the giant, given the rest of the table.

    The quotas shrink with each excluded row, so they are recomputed from `kept_counts`: the giant's rows in each split.
    """

    assigned_counts: IntArray
    """The rows outside the giant that each split has already."""
    unassigned_count: int
    """The rows outside the giant that are yet to be sampled."""
    compute_table_quotas: Callable[[int], list[int]]
    """Returns the quota of each split for a table with the given row count."""
    split_tolerance: Float64Array | float = SPLIT_TOLERANCE

    def count_kept_rows(self, row_splits: SplitIndexArray) -> IntArray:
        return count_by_split(row_splits, len(self.assigned_counts))

    def divide_rows(self, giant_row_count: int | np.integer) -> Float64Array:
        """Divide `giant_row_count` rows among the splits, in proportion to their shortfalls without the giant."""
        shortfalls = np.maximum(self._compute_quotas(giant_row_count) - self.assigned_counts, 0)
        return np.asarray(shortfalls * (giant_row_count / max(1, int(shortfalls.sum()))))

    def compute_score(self, kept_counts: IntArray) -> float:
        """Score a partition by its kept rows minus their total deviation from the targets. Higher is better."""
        return float(kept_counts.sum() - np.abs(kept_counts - self.divide_rows(kept_counts.sum())).sum())

    def has_empty_split(self, kept_counts: IntArray) -> bool:
        """Test whether more splits are empty than the unassigned rows can fill."""
        empty_mask = (kept_counts + self.assigned_counts == 0) & (self._compute_quotas(kept_counts.sum()) > 0)
        return int(np.count_nonzero(empty_mask)) > self.unassigned_count

    def has_shortfall(self, kept_counts: IntArray) -> bool:
        """Test whether a split would be empty or below its tolerance even after the unassigned rows are sampled."""
        quotas = self._compute_quotas(kept_counts.sum())
        shortfalls = np.maximum(quotas - kept_counts - self.assigned_counts, 0)
        remaining_shortfalls = shortfalls * (1 - self.unassigned_count / max(1, int(shortfalls.sum())))
        return self.has_empty_split(kept_counts) or bool(self._is_above_tolerance(remaining_shortfalls, quotas).any())

    def tighten_tolerance(self, kept_counts: IntArray) -> PartitionTargets:
        """Return a copy with a tolerance of 0 for the splits that are more than SPLIT_TOLERANCE below their targets."""
        shortfall_mask = kept_counts < (1 - SPLIT_TOLERANCE) * self.divide_rows(kept_counts.sum())
        return replace(self, split_tolerance=np.where(shortfall_mask, 0, SPLIT_TOLERANCE))

    def trim_counts(self, kept_counts: IntArray) -> IntArray:
        """Reduce the counts of the splits that are so far above their quotas that other components cannot compensate.

        Each reduction lowers the quotas, so this iterates to a fixed point.
        """
        while True:
            quotas = self._compute_quotas(kept_counts.sum())
            excess_counts = np.clip(kept_counts + self.assigned_counts - quotas, 0, kept_counts)
            total_row_count = int((kept_counts + self.assigned_counts).sum()) + self.unassigned_count
            if excess_counts.sum() <= max(1, 2 * TOTAL_TOLERANCE * total_row_count):
                excess_counts = np.where(self._is_above_tolerance(excess_counts, quotas), excess_counts, 0)
            if not excess_counts.any():
                return kept_counts
            kept_counts = kept_counts - excess_counts

    def _compute_quotas(self, giant_row_count: int | np.integer) -> IntArray:
        table_row_count = int(giant_row_count + self.unassigned_count + self.assigned_counts.sum())
        return np.array(self.compute_table_quotas(table_row_count))

    def _is_above_tolerance(self, deviations: IntArray | Float64Array, quotas: IntArray) -> BoolArray:
        return np.asarray(deviations > np.maximum(self.split_tolerance * quotas, 1))


def count_by_split(splits: SplitIndexArray, split_count: int) -> IntArray:
    """Count the occurrences of each split index, ignoring codes such as EXCLUDED."""
    return np.bincount(splits, minlength=split_count)[:split_count]


def rebalance_blocks(hypergraph: Hypergraph, blocks: SplitIndexArray, targets: PartitionTargets) -> SplitIndexArray:
    """Return a copy of `blocks` whose kept rows are within TOTAL_TOLERANCE of `targets`, if greedy moves achieve that.

    Each round moves vertices from the block with the largest excess to the one with the largest shortfall. Those that
    lose the fewest kept rows per transferred row go first, and no vertex may overshoot.
    """
    blocks = blocks.copy()
    for _ in range(MAX_REBALANCING_ROUNDS):
        row_splits = hypergraph.compute_row_splits(blocks)
        kept_counts = targets.count_kept_rows(row_splits)
        deviations = kept_counts - targets.divide_rows(kept_counts.sum())
        if np.abs(deviations).sum() <= TOTAL_TOLERANCE * kept_counts.sum():
            break
        source, destination = int(np.argmax(deviations)), int(np.argmin(deviations))
        gains, losses = _compute_gains(hypergraph, blocks, destination), hypergraph.sum_by_vertex(row_splits == source)
        transfers, max_transfer = (gains + losses) / 2, min(deviations[source], -deviations[destination])
        vertices = np.flatnonzero((blocks == source) & (gains > 0) & (transfers <= max_transfer))
        if not len(vertices):
            break
        costs = (losses - gains)[vertices] / transfers[vertices]
        blocks[_select_cheapest_vertices(vertices, costs, transfers, max_transfer / 2)] = destination
    return blocks


def grow_blocks(hypergraph: Hypergraph, blocks: SplitIndexArray, targets: PartitionTargets) -> SplitIndexArray:
    """Return a copy of `blocks` in which each block with a shortfall is enlarged by greedy region growing.

    Unlike `rebalance_blocks`, this also works if the block is empty, or if a single vertex overshoots its target.
    """
    blocks = blocks.copy()
    for _ in range(MAX_GROWTH_ROUNDS):
        row_splits = hypergraph.compute_row_splits(blocks)
        kept_counts = targets.count_kept_rows(row_splits)
        if not targets.has_shortfall(kept_counts):
            break
        target_counts = targets.divide_rows(kept_counts.sum())
        shortfalls = target_counts - kept_counts
        source, destination = int(np.argmin(shortfalls)), int(np.argmax(shortfalls / np.maximum(target_counts, 1e-9)))
        gains, losses = _compute_gains(hypergraph, blocks, destination), hypergraph.sum_by_vertex(row_splits == source)
        movable_mask = (blocks == source) & (2 * losses < kept_counts[source])
        vertices = np.flatnonzero(movable_mask & (gains > 0))
        if len(vertices):
            # The steps are small, because each move lowers the costs of the adjacent vertices.
            max_gain = min(shortfalls[destination], kept_counts[destination]) / 4
            blocks[_select_cheapest_vertices(vertices, losses[vertices] / gains[vertices], gains, max_gain)] = (
                destination
            )
        else:
            # No single vertex adds a row to the block, so a new region starts from all vertices of one row.
            rows = np.flatnonzero(
                np.logical_and.reduceat(movable_mask.take(hypergraph.pin_vertices), hypergraph.row_starts)
            )
            if not len(rows):
                break
            blocks[_find_cheapest_row_vertices(hypergraph, rows, losses)] = destination
    return blocks


def _compute_gains(hypergraph: Hypergraph, blocks: SplitIndexArray, destination: int) -> IntArray:
    """Count for each vertex outside `destination` the rows that would be kept there if only that vertex moved."""
    destination_pin_counts = np.add.reduceat(
        blocks.take(hypergraph.pin_vertices) == destination, hypergraph.row_starts, dtype=np.int64
    )
    return hypergraph.sum_by_vertex(destination_pin_counts == hypergraph.pin_counts - 1)


def _select_cheapest_vertices(
    vertices: IntArray, costs: Float64Array, vertex_weights: IntArray | Float64Array, max_weight: float
) -> IntArray:
    """Select `vertices` by ascending `costs` while their total weight is below `max_weight`, but at least one."""
    vertices = vertices[np.argsort(costs, kind="stable")]
    return vertices[: max(1, int(np.searchsorted(np.cumsum(vertex_weights[vertices]), max_weight)))]


def _find_cheapest_row_vertices(hypergraph: Hypergraph, rows: IntArray, losses: IntArray) -> IntArray:
    """Return the vertices of the row in `rows` with the lowest total of `losses`. Ties go by hash, not by row order."""
    costs = np.add.reduceat(losses.take(hypergraph.pin_vertices), hypergraph.row_starts)[rows]
    row = rows[np.lexsort((hypergraph.hash_rows()[rows], costs))[0]]
    return hypergraph.pin_vertices[hypergraph.row_starts[row] :][: hypergraph.pin_counts[row]]
