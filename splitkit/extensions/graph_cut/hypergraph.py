"""A giant component as a hypergraph, and its partitioning by Mt-KaHyPar.

Each shared value is a vertex, each row is a hyperedge, and a pin is one value of one row. A partition gives each vertex
a block, which is a split index. A row is kept if all its vertices are in one block, and is cut otherwise.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
lazy import mtkahypar

from splitkit.core.arrays import (
    BoolArray,
    Float64Array,
    HashArray,
    IntArray,
    SplitIndexArray,
    find_run_starts,
    sort_pairs,
)
from splitkit.core.parallel import get_thread_count
from splitkit.core.seeding import compute_splitmix64
from splitkit.errors import MissingDependencyError, Option
from splitkit.graph.incidence import Incidence
from splitkit.graph.shared_values import build_shared_value_graph
from splitkit.keys.table_hashes import rank_keys
from splitkit.sampling.units import EXCLUDED

# A larger giant is approximated by a plain graph, which is partitioned five times as fast.
MAX_HYPERGRAPH_PIN_COUNT = 2_000_000


@dataclass(frozen=True)
class Hypergraph:
    """The vertices of each row, in compressed sparse row (CSR) layout."""

    pin_vertices: IntArray
    row_starts: IntArray
    pin_counts: IntArray
    """The number of vertices of each row."""
    vertex_count: int

    def compute_row_splits(self, blocks: SplitIndexArray) -> SplitIndexArray:
        """Return the block that contains all vertices of each row, or EXCLUDED if the row is cut."""
        pin_blocks = blocks.take(self.pin_vertices)
        min_blocks = np.minimum.reduceat(pin_blocks, self.row_starts)
        return np.where(min_blocks == np.maximum.reduceat(pin_blocks, self.row_starts), min_blocks, np.uint8(EXCLUDED))

    def sum_by_vertex(self, row_weights: IntArray | BoolArray) -> IntArray:
        """Sum `row_weights` over the rows of each vertex."""
        return np.bincount(self.pin_vertices, row_weights.repeat(self.pin_counts), self.vertex_count).astype(np.int64)

    def hash_rows(self) -> HashArray:
        """Hash each row's set of vertices."""
        return np.add.reduceat(compute_splitmix64(self.pin_vertices), self.row_starts)

    def compute_vertex_weights(self, max_block_fraction: float) -> IntArray:
        """Spread each row's weight evenly over its vertices, and cap the vertices to fit into the largest block."""
        # Mt-KaHyPar sums the weights in 32 bits.
        row_weight = max(1, min(12, 2**29 // len(self.pin_vertices)))
        weights = self.sum_by_vertex(np.maximum(row_weight // self.pin_counts, 1))
        return np.minimum(weights, max(1, int(weights.sum() * max_block_fraction)))

    def build_hyperedges(self) -> tuple[list[list[int]], IntArray]:
        """Return the distinct vertex sets of the rows with at least two vertices, and the row count of each."""
        linking_rows = np.flatnonzero(self.pin_counts > 1)
        _, first_indices, row_counts = np.unique(self.hash_rows()[linking_rows], return_index=True, return_counts=True)
        rows, vertices = linking_rows[first_indices], self.pin_vertices.tolist()
        ranges = zip(self.row_starts[rows].tolist(), self.pin_counts[rows].tolist(), strict=True)
        return [vertices[start : start + pin_count] for start, pin_count in ranges], row_counts

    def build_cycle_edges(self) -> tuple[list[list[int]], IntArray]:
        """Replace each row by a cycle through its vertices, and return the distinct edges with their multiplicities.

        With up to three vertices per row and two blocks, this is exact: every cut row costs two edges.
        """
        successors = np.roll(self.pin_vertices, -1)
        successors[self.row_starts + self.pin_counts - 1] = self.pin_vertices[self.row_starts]
        low, high = sort_pairs(np.minimum(self.pin_vertices, successors), np.maximum(self.pin_vertices, successors))
        low, high = low[low != high], high[low != high]
        run_starts = find_run_starts(low.astype(np.uint64) << np.uint64(32) | high)
        return np.column_stack([low[run_starts], high[run_starts]]).tolist(), np.diff(run_starts, append=len(low))


def build_hypergraph(giant: Incidence, seed: int) -> Hypergraph:
    """Number the vertices by a seeded hash of their values, so that the cut depends on `seed` and not on row order."""
    graph = build_shared_value_graph(giant)
    value_order = np.lexsort(
        (np.take(rank_keys(giant.keys), graph.value_keys), compute_splitmix64(graph.value_hashes, seed))
    )
    value_vertices = np.empty(graph.value_count, np.uint32)
    value_vertices[value_order] = np.arange(graph.value_count)
    pin_rows, pin_vertices = sort_pairs(graph.pair_rows, value_vertices.take(graph.pair_values))
    row_starts = find_run_starts(pin_rows)
    return Hypergraph(pin_vertices, row_starts, np.diff(row_starts, append=len(pin_rows)), graph.value_count)


def partition_hypergraph(
    hypergraph: Hypergraph, vertex_weights: IntArray, block_fractions: Float64Array, imbalance: float
) -> SplitIndexArray:
    """Return a block for each vertex, such that few rows are cut. The result is deterministic.

    A block gets at most `1 + imbalance` times its fraction of the total weight. If there is nothing to cut, all
    vertices go to the largest block.
    """
    library = _initialize_library()
    splits, max_pin_count = np.flatnonzero(block_fractions).astype(np.uint8), hypergraph.pin_counts.max()
    if len(splits) < 2 or hypergraph.vertex_count < len(splits) or max_pin_count < 2:
        return np.full(hypergraph.vertex_count, np.argmax(block_fractions), np.uint8)
    context = library.context_from_preset(mtkahypar.PresetType.DETERMINISTIC)
    context.set_partitioning_parameters(len(splits), imbalance, mtkahypar.Objective.CUT)
    context.logging = False
    context.set_individual_target_block_weights(
        [int(fraction * vertex_weights.sum() * (1 + imbalance)) + 1 for fraction in block_fractions[splits]]
    )
    is_plain_graph = len(hypergraph.pin_vertices) > MAX_HYPERGRAPH_PIN_COUNT or max_pin_count == 2
    edges, edge_weights = hypergraph.build_cycle_edges() if is_plain_graph else hypergraph.build_hyperedges()
    create_graph = library.create_graph if is_plain_graph else library.create_hypergraph
    graph = create_graph(
        context, hypergraph.vertex_count, len(edges), edges, vertex_weights.tolist(), edge_weights.tolist()
    )
    del edges
    return splits.take(np.array(graph.partition(context).get_partition()))


@cache
def _initialize_library() -> mtkahypar.Initializer:
    """Import Mt-KaHyPar and start its thread pool, once per process."""
    try:
        return mtkahypar.initialize(get_thread_count(), False)
    except ImportError:
        raise MissingDependencyError(
            t"{Option('--giant', 'cut')} needs Mt-KaHyPar, which splitkit installs on x86-64 and Arm Linux and macOS.",
            "Run: pip install mtkahypar",
        ) from None
