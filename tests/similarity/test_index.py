"""`SimilarityIndex`: its optimizations lose no pair, and its results are deterministic."""

import pickle
import subprocess
import sys
import tempfile

import numpy as np
import polars as pl
import pytest

from splitkit.core import parallel
from splitkit.errors import StorageError
from splitkit.similarity import hamming_filter, lsh_tables, record_store
from splitkit.similarity.index import SimilarityIndex
from splitkit.similarity.kinds import DEFAULT_THRESHOLDS
from splitkit.similarity.minhash import JaccardMetric
from splitkit.similarity.signatures import compute_signatures
from splitkit.values.hashing import NULL_HASH
from tests.similarity.support import ListIndex, compute_jaccard_matrix, label_components


def make_invoices(invoice_count, digit_count, suffix=""):
    numbers = np.random.default_rng(0).integers(10 ** (digit_count - 1), 10**digit_count, (invoice_count, 2))
    return sorted({f"invoice {first} for order {second}{suffix}" for first, second in numbers})


def make_pages(page_count, random_word_count):
    """Make pages of 60 fixed words and some random words, most of which every tenth page shares with the previous."""
    rng = np.random.default_rng(0)
    random_words = rng.integers(30, size=(page_count, random_word_count))
    random_words[10::10, 8:] = random_words[9:-1:10, 8:]
    pages = ([*range(100, 160), *words[: random_word_count - rng.integers(1, 10)]] for words in random_words)
    return [" ".join(f"w{word}" for word in page) for page in pages]


TEMPLATES = {
    "linked": ("text", make_invoices(1000, 4, " is attached, and thank you for shopping with us")),
    "partly linked": ("text", make_invoices(1000, 4, " is attached")),
    "sparsely linked": ("text", make_invoices(1000, 3)),
    "two templates": (
        "text",
        make_invoices(500, 3, " is attached herewith") + make_invoices(500, 3, " was paid in full today"),
    ),
    "many templates": (
        "text",
        [f"{letter * 9}x{letter * 9} {text}" for letter in "abcdefgh" for text in make_invoices(150, 3)],
    ),
    "linked pages": ("documents", make_pages(400, 20)),
    "partly linked pages": ("documents", make_pages(400, 40)),
    "sparsely linked pages": ("documents", make_pages(400, 60)),
}


def compute_collision_matrix(texts, kind):
    """Test whether each pair of `texts` shares a band."""
    batch = compute_signatures(pl.Series(texts), np.arange(len(texts), dtype=np.uint64), kind, DEFAULT_THRESHOLDS[kind])
    order = np.argsort(np.concatenate([hashes for hashes, _ in batch.chunks]))
    band_keys = np.hstack([signatures.band_keys for _, signatures in batch.chunks])[:, order]
    return np.logical_or.reduce([keys[:, None] == keys for keys in band_keys])


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("min_heavy_fraction", [0.01, 1], ids=["all pairs", "by bucket"])
def test_search_finds_every_candidate_in_template(name, min_heavy_fraction, monkeypatch):
    monkeypatch.setattr(lsh_tables, "MIN_HEAVY_FRACTION", min_heavy_fraction)
    monkeypatch.setattr(hamming_filter, "PAIRS_PER_TASK", 200_000)
    kind, texts = TEMPLATES[name]
    true_scores = compute_jaccard_matrix(texts, kind)
    similar_mask = true_scores >= DEFAULT_THRESHOLDS[kind]
    findable_mask = similar_mask & compute_collision_matrix(texts, kind)
    assert findable_mask.sum() >= 0.98 * similar_mask.sum() > 0
    ranks = np.random.default_rng(0).integers(4, size=len(texts))
    with ListIndex(texts, kind) as index:
        expected = label_components(len(texts), *np.nonzero(findable_mask))
        assert (index.find_components() == expected).all()
        assert (index.find_components(dense=True) == expected).all()
        expected_at_higher_threshold = label_components(len(texts), *np.nonzero(findable_mask & (true_scores >= 0.8)))
        assert (index.find_components(threshold=0.8) == expected_at_higher_threshold).all()
        left, right, scores = index.find_earlier_indices(ranks)
    assert sorted(left) == np.flatnonzero((findable_mask & (ranks[:, None] > ranks)).any(axis=1)).tolist()
    assert (ranks[left] > ranks[right]).all()
    assert scores == pytest.approx(true_scores[left, right])
    assert similar_mask[left, right].all()


def test_search_scores_linear_pair_count_in_linked_template(monkeypatch):
    pair_counts = []
    compute_scores = JaccardMetric.compute_scores
    monkeypatch.setattr(
        JaccardMetric,
        "compute_scores",
        lambda metric, left, right: pair_counts.append(len(left)) or compute_scores(metric, left, right),
    )
    texts = make_invoices(10_000, 5, " is attached, and thank you for shopping with us")
    with ListIndex(texts, "text") as index:
        assert not index.find_components().any()
        assert not index.find_components(dense=True).any()
        assert len(index.find_earlier_indices(np.arange(len(texts)) % 2)[0]) == len(texts) // 2
    assert sum(pair_counts) < 30 * len(texts)


@pytest.mark.parametrize("name", ["partly linked", "partly linked pages"])
def test_search_returns_same_pairs_for_any_order_batching_thread_count_and_mapping(name, monkeypatch):
    kind, texts = TEMPLATES[name]

    def run_searches(batches):
        with ListIndex(texts, kind, batches=batches) as index:
            results = (
                index.find_spanning_indices(),
                index.find_spanning_indices(dense=True),
                index.find_earlier_indices(np.arange(len(texts)) % 3),
            )
        return [[column.tolist() for column in pairs] for pairs in results]

    expected = run_searches(None)
    monkeypatch.setattr(parallel, "get_thread_count", lambda: 1)
    monkeypatch.setattr(record_store, "MAX_MAPPED_BYTES", -(10**9))
    shuffled_duplicate_indices = np.random.default_rng(0).permutation(2 * len(texts)) // 2
    assert run_searches(np.array_split(shuffled_duplicate_indices, 7)) == expected


def test_earlier_matches_exclude_transitive_and_unlisted_values():
    chain = [" ".join(f"word{number}" for number in range(start, start + 12)) for start in (0, 3, 6)]
    with ListIndex(chain, "documents") as index:
        assert index.find_components().tolist() == [0, 0, 0]
        assert [indices.tolist() for indices in index.find_earlier_indices([0, 1, 1])[:2]] == [[1], [0]]
        assert len(index.find_earlier_indices([0, 1], selection=[0, 2])[0]) == 0
        assert len(index.find_earlier_indices([5, 5, 5])[0]) == 0
        assert len(index.find_earlier_matches(np.array([1, NULL_HASH], np.uint64), np.array([0, 1]))) == 0


def test_dense_search_returns_already_connected_pairs():
    with ListIndex([f"the quick brown fox jumps over the lazy dog {number}" for number in range(20)], "text") as index:
        assert len(index.find_spanning_pairs(dense=True)) == 20 * 19 // 2


def test_signatures_skip_null_and_duplicate_values_and_survive_pickling():
    values = pl.Series(["a long title", "a long title", None, "a long title!", "a long title?"])
    hashes = np.array([7, 7, NULL_HASH, NULL_HASH, 8], np.uint64)
    batch = pickle.loads(pickle.dumps(compute_signatures(values, hashes, "text", 0.7)))
    assert sorted(np.concatenate([chunk_hashes for chunk_hashes, _ in batch.chunks])) == [7, 8]
    with SimilarityIndex("text", 0.7) as index:
        index.add_signatures(batch)
        pairs = index.find_spanning_pairs()
        assert (pairs.left.tolist(), pairs.right.tolist(), pairs.score.tolist()) == ([7], [8], [1])
        with pytest.raises(RuntimeError):
            index.add_signatures(batch)
        with pytest.raises(ValueError, match=r"signatures require at least 0\.7"):
            index.find_spanning_pairs(0.6)


@pytest.mark.parametrize("kind", ["text", "documents", "images", "vectors"])
def test_empty_index_returns_no_pairs(kind):
    with SimilarityIndex(kind, 0.9) as index:
        index.add_signatures(compute_signatures(pl.Series([None]), np.array([NULL_HASH]), kind, 0.9))
        assert len(index.find_spanning_pairs()) == 0
        assert len(index.find_earlier_matches(np.array([1], np.uint64), np.array([1]))) == 0
        assert len(index.unreadable_hashes) == 0


def test_index_suggests_tmpdir_without_temporary_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(StorageError, match="TMPDIR"):
        SimilarityIndex("text", 0.7)


def test_text_search_imports_no_other_metric():
    script = """
import sys, numpy, polars
from splitkit.similarity.index import SimilarityIndex
from splitkit.similarity.signatures import compute_signatures
with SimilarityIndex("text", 0.7) as index:
    index.add_signatures(compute_signatures(polars.Series(["a b", "a b!"]), numpy.uint64([1, 2]), "text", 0.7))
    index.find_spanning_pairs()
print(*(name.rpartition(".")[2] for name in sys.modules))
"""
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert modules & {"minhash", "hyperplane_lsh", "perceptual_hash", "image_decoding", "PIL"} == {"minhash"}
