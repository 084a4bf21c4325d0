"""The bipartite graph of the rows and the values that at least two of them share, as compact integer arrays."""

from dataclasses import dataclass

import numpy as np

from splitkit.core.arrays import ArrayBuilder, BoolArray, HashArray, IntArray, gather_items, sort_pairs
from splitkit.graph.components import count_by_label
from splitkit.graph.incidence import Incidence


@dataclass(frozen=True)
class SharedValueGraph:
    """Distinct (row, value) pairs, sorted by row. The shared values of all keys are numbered from 0."""

    pair_rows: IntArray
    pair_values: IntArray
    value_keys: IntArray
    value_hashes: HashArray
    value_first_rows: IntArray

    @property
    def value_count(self) -> int:
        return len(self.value_hashes)

    def count_rows_by_value(self) -> IntArray:
        return count_by_label(self.pair_values, self.value_count)


def build_shared_value_graph(incidence: Incidence, row_mask: BoolArray | None = None) -> SharedValueGraph:
    """Drop the values that only one row has, which link nothing. With `row_mask`, only its rows count."""
    rows, values, keys, hashes, first_rows = (ArrayBuilder(dtype) for dtype in ("u4", "u4", "u1", "u8", "u4"))
    value_count = 0
    for relation in incidence.relations:
        if row_mask is not None:
            relation = relation.select_pairs(relation.pairs.expand_to_pairs(row_mask))
        pairs, value_ids = relation.pairs, relation.value_ids
        pair_rows = pairs.get_rows(np.arange(len(value_ids), dtype=np.uint32))
        is_shared = np.zeros(len(value_ids), bool)
        is_shared[value_ids[pair_rows != pairs.get_rows(value_ids)]] = True
        shared_ids, pair_mask = np.flatnonzero(is_shared), gather_items(is_shared, value_ids)
        numbers_from_one = gather_items(np.cumsum(is_shared, dtype=np.uint32), value_ids[pair_mask])
        rows.append(pair_rows[pair_mask])
        values.append(numbers_from_one + np.uint32(value_count) - np.uint32(1))
        keys.append(np.full(len(shared_ids), relation.key_index))
        hashes.append(pairs.hashes.take(shared_ids))
        first_rows.append(pair_rows.take(shared_ids))
        value_count += len(shared_ids)
    sorted_pairs = sort_pairs(rows.finish(), values.finish(), distinct=True)
    return SharedValueGraph(*sorted_pairs, keys.finish(), hashes.finish(), first_rows.finish())
