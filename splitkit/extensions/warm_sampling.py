"""--warm: selecting training rows to move to test, such that each shares a key value with a row that stays in train.

Such a test row is a warm row, and the training row is its partner.
"""

from dataclasses import dataclass

import numpy as np

from splitkit.core.arrays import BoolArray, Float64Array, HashArray, IntArray, gather_items, sort_pairs
from splitkit.core.seeding import compute_splitmix64
from splitkit.errors import InfeasibleSplitError
from splitkit.graph.shared_values import SharedValueGraph

_MAX_UINT64 = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class WarmSelection:
    row_mask: BoolArray
    """The warm rows."""
    graph: SharedValueGraph
    sort_keys: HashArray

    def find_anchor_rows(self) -> BoolArray:
        """Return the mask of the rows that must stay in train: for each warm row, the partner with the lowest key."""
        graph, row_count = self.graph, len(self.row_mask)
        warm_pair_mask = self.row_mask.take(graph.pair_rows)
        # The row index replaces the low half of the sort key, so that a minimum also identifies its row.
        packed_rows = self.sort_keys.take(graph.pair_rows) >> np.uint64(32) << np.uint64(32) | graph.pair_rows
        value_minima, row_minima = np.full(graph.value_count, _MAX_UINT64), np.full(row_count, _MAX_UINT64)
        np.minimum.at(value_minima, graph.pair_values[~warm_pair_mask], packed_rows[~warm_pair_mask])
        np.minimum.at(row_minima, graph.pair_rows[warm_pair_mask], value_minima.take(graph.pair_values[warm_pair_mask]))
        return _build_mask(row_minima[self.row_mask].astype(np.uint32), row_count)


def select_warm_rows(
    graph: SharedValueGraph, sort_keys: HashArray, target_row_count: int, row_strata: IntArray | None
) -> WarmSelection:
    """Select `target_row_count` rows in a random order, skipping those that other selected rows need as partners.

    Args:
        graph: The values that the training rows share. Only the rows with such a value are eligible.
        sort_keys: A random order of all rows of the table.
        target_row_count: The exact number of rows to select.
        row_strata: The stratum of each row, if the strata are to be represented in proportion to their sizes.

    Raises:
        InfeasibleSplitError: Too few rows can be warm at the same time.
    """
    row_count = len(sort_keys)
    eligible_rows = np.flatnonzero(_build_mask(graph.pair_rows, row_count))
    frequencies = graph.count_rows_by_value()
    sort_keys = _make_antithetic_keys(graph, frequencies, sort_keys)
    queue_keys = (
        sort_keys.take(eligible_rows)
        if row_strata is None
        else _interleave_strata(eligible_rows, sort_keys, row_strata)
    )
    # Only a prefix of the order is sorted. It grows until enough rows remain without the reserved partners.
    prefix_length = min(len(eligible_rows), target_row_count + target_row_count // 8)
    while True:
        prefix = (
            np.flatnonzero(queue_keys <= np.partition(queue_keys, prefix_length - 1)[prefix_length - 1])
            if prefix_length
            else eligible_rows[:0]
        )
        queue: IntArray = eligible_rows[prefix[np.lexsort((sort_keys[eligible_rows[prefix]], queue_keys[prefix]))]]
        queue = queue[~_reserve_partners(graph, frequencies, queue, row_count)]
        if len(queue) >= target_row_count:
            return WarmSelection(_build_mask(queue[:target_row_count], row_count), graph, sort_keys)
        if prefix_length == len(eligible_rows):
            raise InfeasibleSplitError(
                t"--warm needs {target_row_count:,} test rows that share a key value with train, "
                t"but the data can supply {len(queue):,}.",
                t"Lower --warm or --test.",
            )
        prefix_length = min(len(eligible_rows), prefix_length + prefix_length // 2 + 1)


def _build_mask(indices: IntArray, length: int) -> BoolArray:
    mask = np.zeros(length, bool)
    mask[indices] = True
    return mask


def _make_antithetic_keys(graph: SharedValueGraph, frequencies: IntArray, sort_keys: HashArray) -> HashArray:
    """Return sort keys in which the only two rows of a value are half the key range apart (antithetic sampling).

    Two rows that have only each other as partners cannot both be warm. In opposite halves of the order, they do not
    compete, so neither has a lower inclusion probability.
    """
    # Each value with a frequency of 2 is an edge from its first row to its other row.
    pair_indices = np.flatnonzero((frequencies == 2).take(graph.pair_values))
    left_rows = graph.value_first_rows.take(graph.pair_values.take(pair_indices))
    right_rows = graph.pair_rows.take(pair_indices)
    edges = np.flatnonzero(left_rows != right_rows)
    left_rows, right_rows = left_rows.take(edges), right_rows.take(edges)
    left_keys, right_keys = gather_items(sort_keys, left_rows), gather_items(sort_keys, right_rows)

    # A row can have several edges. Those with the lowest hash at both of their rows form a matching.
    edge_hashes = compute_splitmix64(left_keys + right_keys)
    min_hashes = np.full(len(sort_keys), _MAX_UINT64)
    for rows in left_rows, right_rows:
        np.minimum.at(min_hashes, rows, edge_hashes)
    matching = np.flatnonzero(
        (gather_items(min_hashes, left_rows) == edge_hashes) & (gather_items(min_hashes, right_rows) == edge_hashes)
    )
    del min_hashes

    # The two rows of a matched edge get the same low 63 bits. The one with the higher key gets the top bit.
    low_bits = compute_splitmix64(edge_hashes.take(matching)) >> np.uint64(1)
    left_higher_mask, new_keys = (left_keys > right_keys).take(matching), sort_keys.copy()
    for rows, top_bits in (left_rows, left_higher_mask), (right_rows, ~left_higher_mask):
        new_keys[rows.take(matching)] = low_bits | top_bits.astype(np.uint64) << np.uint64(63)
    return new_keys


def _interleave_strata(eligible_rows: IntArray, sort_keys: HashArray, row_strata: IntArray) -> Float64Array:
    """Return for each eligible row its rank within its stratum, as a fraction of the stratum's size.

    Any prefix of that order is a proportional allocation to the strata (the Sainte-Laguë method).
    """
    key_order = sort_pairs(sort_keys.take(eligible_rows) >> np.uint64(32), np.arange(len(eligible_rows)))[1]
    strata, stratum_order = sort_pairs(row_strata.take(eligible_rows.take(key_order)), np.arange(len(eligible_rows)))
    stratum_sizes = np.bincount(row_strata)
    stratum_starts = np.searchsorted(strata, np.arange(len(stratum_sizes), dtype=np.uint32))
    ranks = np.arange(len(strata)) - stratum_starts.take(strata)
    relative_ranks = np.empty(len(eligible_rows))
    relative_ranks[key_order.take(stratum_order)] = (ranks + 0.5) / stratum_sizes.take(strata)
    return relative_ranks


def _reserve_partners(graph: SharedValueGraph, frequencies: IntArray, queue: IntArray, row_count: int) -> BoolArray:
    """Return the mask of the entries of `queue` that must stay in train, so that all other entries have a partner.

    The reserved rows are a greedy maximal independent set of the rows without a partner, from the end of the queue.
    """
    queue_indices = np.zeros(row_count, np.uint32)
    queue_indices[queue] = np.arange(len(queue))
    pair_indices = np.flatnonzero(gather_items(_build_mask(queue, row_count), graph.pair_rows))
    entries, values = queue_indices.take(graph.pair_rows.take(pair_indices)), graph.pair_values.take(pair_indices)
    training_value_mask = frequencies > np.bincount(values, minlength=graph.value_count)
    reserved_mask = np.zeros(len(queue), bool)
    while True:
        # Only the (entry, value) pairs of the entries without a partner go on.
        unresolved_mask = ~_build_mask(entries[training_value_mask.take(values)], len(queue)).take(entries)
        entries, values = entries[unresolved_mask], values[unresolved_mask]
        if not len(entries):
            return reserved_mask
        # An entry is reserved if it is the last one for each of its values.
        last_entries = np.zeros(graph.value_count, np.uint32)
        np.maximum.at(last_entries, values, entries)
        reserved_pair_mask = ~_build_mask(entries[last_entries.take(values) != entries], len(queue)).take(entries)
        reserved_mask[entries[reserved_pair_mask]] = True
        training_value_mask[values[reserved_pair_mask]] = True
