"""Near-duplicate search over vectors, compared with the exact cosine similarity."""

from math import inf, nan

import numpy as np
import polars as pl
import pytest

from splitkit.errors import InvalidInputError
from tests.similarity.support import ListIndex, assert_recall, cluster_values, label_components


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
def test_vector_recall_and_scores_match_brute_force(threshold):
    rng = np.random.default_rng(0)
    pair_count = 1000 if threshold > 0.5 else 300
    originals, noise = (normalize_rows(rng.standard_normal((pair_count, 384))) for _ in range(2))
    orthogonal = normalize_rows(noise - originals * (noise * originals).sum(axis=1, keepdims=True))
    cosines = rng.uniform(threshold - 0.02, min(1, threshold + 0.15), (pair_count, 1))
    vectors = np.vstack([originals, cosines * originals + np.sqrt(1 - cosines**2) * orthogonal])
    with ListIndex(pl.Series(vectors * rng.uniform(0.1, 10, (2 * pair_count, 1))), "vectors", threshold) as index:
        left, right, scores = index.find_spanning_indices()
    labels = label_components(2 * pair_count, left, right)
    assert scores == pytest.approx((vectors[left] * vectors[right]).sum(axis=1), abs=2e-6)
    assert_recall(cosines.ravel(), labels[:pair_count] == labels[pair_count:], threshold)


def test_search_reaches_recall_in_three_dimensions():
    vectors = normalize_rows(np.random.default_rng(0).standard_normal((1500, 3)))
    similar_mask = np.tril(vectors @ vectors.T >= 0.999, -1)
    with ListIndex(pl.Series(vectors), "vectors", 0.999) as index:
        left, _, _ = index.find_earlier_indices(np.arange(1500) // 750)
    expected = 750 + np.flatnonzero(similar_mask[750:, :750].any(axis=1))
    assert set(left) <= set(expected)
    assert len(left) >= 0.98 * len(expected)


def test_search_ignores_magnitude_and_vectors_without_direction():
    collinear = [[1.0, 2.0], [3e300, 6e300], [1e-300, 2e-300]]
    unrelated = [[-1.0, -2.0], [0.0, 0.0], [0.0, -0.0], [nan, 1.0], [nan, 1.0], [inf, 1.0], [1.0, None], [], None]
    assert cluster_values(collinear + unrelated, "vectors", 1) == [0, 0, 0, *range(1, 10)]
    assert cluster_values([[0.0], [nan]], "vectors") == [0, 1]


@pytest.mark.parametrize("batches", [None, [[0], [1]]])
def test_index_rejects_vectors_of_different_lengths(batches):
    with pytest.raises(InvalidInputError, match="vectors of 2 and of 3 numbers"):
        ListIndex([[1.0, 2.0], [1.0, 2.0, 3.0]], "vectors", batches=batches)
