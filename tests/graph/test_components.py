"""Connected components, with SciPy as the oracle."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

import splitkit
from splitkit.core.duplicates import find_duplicate_hashes
from splitkit.core.union_find import UnionFind


@pytest.mark.parametrize("topology", ["random", "chain", "shuffled chain", "star"])
def test_components_match_scipy_on_large_graph(topology):
    row_count, rng = 700_000, np.random.default_rng(0)
    positions = rng.permutation(row_count) if topology == "shuffled chain" else np.arange(row_count)
    left, right = positions // 2, (positions + 1) // 2 + positions // 50_000
    if topology in ("random", "star"):
        left, right = rng.integers(row_count, size=(2, row_count))
        left[rng.random(row_count) < (0.5 if topology == "star" else 0)] = 0
    graph = coo_matrix((np.ones(row_count), (left, right + row_count)), shape=(2 * row_count, 2 * row_count))
    expected = pd.factorize(connected_components(graph, directed=False)[1][left])[0]
    assert np.array_equal(splitkit.components(pl.DataFrame({"a": left, "b": right}), keys="a,b"), expected)


@pytest.mark.parametrize("seed", range(3))
def test_union_find_matches_scipy_with_concurrent_merges(seed):
    node_count = 200_000
    left, right = np.random.default_rng(seed).integers(node_count, size=(2, node_count // 2))
    union_find = UnionFind(node_count)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(union_find.merge_sets, np.array_split(left, 16), np.array_split(right, 16)))
    graph = coo_matrix((np.ones(len(left)), (left, right)), shape=(node_count, node_count))
    expected = pd.factorize(connected_components(graph, directed=False)[1])[0]
    assert np.array_equal(union_find.convert_to_labels()[0], expected)


def test_find_duplicate_hashes_distinguishes_hashes_with_equal_high_bits():
    hashes = np.array([1, 2, 3, 2, 1, 3, 0], np.uint64) + np.uint64(1 << 40)
    index_pairs = {*zip(*batch, strict=True) for batch in find_duplicate_hashes(hashes)}
    assert index_pairs == {(3, 1), (4, 0), (5, 2)}
