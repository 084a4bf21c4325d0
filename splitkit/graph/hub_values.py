"""Ranking the hub values of giant components: the key values, such as placeholders, that connect most of their rows."""

from dataclasses import dataclass

import numpy as np

from splitkit.core.arrays import HashArray, IntArray, iterate_chunks, sum_by_index
from splitkit.core.duplicates import find_duplicate_hashes
from splitkit.core.seeding import compute_splitmix64
from splitkit.core.union_find import UnionFind
from splitkit.graph.components import ComponentLabels, select_rows_by_label
from splitkit.graph.incidence import build_incidence
from splitkit.graph.shared_values import SharedValueGraph, build_shared_value_graph
from splitkit.keys.table_hashes import TableHashes
from splitkit.values.hashing import NULL_HASH

MAX_HUB_COUNT = 20


@dataclass(frozen=True)
class HubValue:
    key_index: int
    value_hash: int
    first_row: int
    row_count: int
    joined_row_count: int
    """An estimate of the rows that only this value connects to the rest of the giant."""
    remaining_max_size: int
    """The size of the table's largest component if this value and all that rank above it are ignored."""


def rank_hub_values(hashes: TableHashes, components: ComponentLabels, giants: list[int]) -> list[HubValue]:
    """Return up to MAX_HUB_COUNT shared values of the components in `giants`, by descending `joined_row_count`."""
    giant_mask = select_rows_by_label(components.labels, len(components.sizes), giants)
    giant_rows = np.flatnonzero(giant_mask)
    graph = build_shared_value_graph(build_incidence(hashes.select_rows(giant_mask)))
    if not graph.value_count:
        return []
    frequencies = graph.count_rows_by_value()
    joined_row_counts = _count_joined_rows(graph, frequencies, len(giant_rows))
    scores = _pack_scores(joined_row_counts, graph)
    hubs = np.argpartition(scores, max(0, graph.value_count - MAX_HUB_COUNT))[-MAX_HUB_COUNT:]
    hubs = hubs[np.argsort(~scores[hubs])]
    max_other_size = int(np.delete(components.sizes, giants).max(initial=0))
    return [
        HubValue(
            key_index=int(graph.value_keys[hub]),
            value_hash=int(graph.value_hashes[hub]),
            first_row=int(giant_rows[graph.value_first_rows[hub]]),
            row_count=int(frequencies[hub]),
            joined_row_count=int(joined_row_counts[hub]),
            remaining_max_size=max(max_size, max_other_size),
        )
        for hub, max_size in zip(hubs, _compute_remaining_max_sizes(graph, hubs, len(giant_rows)), strict=True)
    ]


def _pack_scores(counts: IntArray, graph: SharedValueGraph) -> HashArray:
    """Pack each value's count above 32 bits of its hash, so that ties do not depend on row order."""
    return counts.astype(np.uint64) << np.uint64(32) | graph.value_hashes >> np.uint64(31)


def _count_joined_rows(graph: SharedValueGraph, frequencies: IntArray, row_count: int) -> IntArray:
    """Count for each value the rows that it connects to the largest of its adjacent groups.

    For a given value, each of its rows is in the group of the row's most frequent other value, whose frequency is the
    group's size. A row with no other value is a group of one. The result is the total size of the distinct groups
    without the largest, so it is 0 for a value whose rows are all in one group, however frequent the value is.
    """
    # A pair's group is the best value of its row, or the second best if that is the pair's value. 0 means no value.
    pair_scores = _pack_scores(frequencies, graph).take(graph.pair_values)
    best_scores, second_scores = np.zeros((2, row_count), np.uint64)
    np.maximum.at(best_scores, graph.pair_rows, pair_scores)
    group_scores = best_scores.take(graph.pair_rows)
    best_mask = pair_scores == group_scores
    np.maximum.at(second_scores, graph.pair_rows, pair_scores * ~best_mask)
    np.putmask(group_scores, best_mask, second_scores.take(graph.pair_rows))
    del pair_scores, best_scores, second_scores

    # Each group counts once for a value, so the repeats of a (value, group) combination get a size of 0.
    group_sizes = np.maximum(group_scores >> np.uint64(32), 1).astype(np.uint32)
    combination_hashes = compute_splitmix64(compute_splitmix64(graph.pair_values) ^ group_scores) >> np.uint64(1)
    np.putmask(combination_hashes, group_scores == 0, NULL_HASH)
    del group_scores
    for repeated_pairs, _ in find_duplicate_hashes(combination_hashes):
        group_sizes[repeated_pairs] = 0
    max_group_sizes = np.zeros(graph.value_count, np.uint32)
    np.maximum.at(max_group_sizes, graph.pair_values, group_sizes)
    return sum_by_index(graph.pair_values, group_sizes, graph.value_count) - max_group_sizes


def _compute_remaining_max_sizes(graph: SharedValueGraph, hubs: IntArray, row_count: int) -> list[int]:
    """Compute the size of the largest component without `hubs[:1]`, without `hubs[:2]`, and so on.

    This is offline decremental connectivity: link the rows without any hub, then add the hubs in reverse order.
    """
    hub_pair_mask = select_rows_by_label(graph.pair_values, graph.value_count, hubs)
    row_sets = UnionFind(row_count)
    for chunk in iterate_chunks(len(graph.pair_rows)):
        link_mask = ~hub_pair_mask[chunk]
        row_sets.merge_sets(
            graph.pair_rows[chunk][link_mask], graph.value_first_rows.take(graph.pair_values[chunk][link_mask])
        )
    labels, component_count = row_sets.convert_to_labels()
    sizes, component_sets = np.bincount(labels), UnionFind(component_count)
    pair_hubs, pair_components = graph.pair_values[hub_pair_mask], labels.take(graph.pair_rows[hub_pair_mask])
    max_sizes = [int(sizes.max())]
    for hub in reversed(hubs[1:]):
        # The smallest root becomes the root of the union, so it stores the size.
        roots = np.unique(component_sets.find_roots(pair_components[pair_hubs == hub]))
        component_sets.merge_sets(roots, np.full_like(roots, roots[0]))
        sizes[roots[0]] = sizes[roots].sum()
        max_sizes.append(max(max_sizes[-1], int(sizes[roots[0]])))
    return max_sizes[::-1]
