"""Near-duplicate search over text and documents, compared with the exact Jaccard similarity."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitkit.similarity.signatures import build_metric
from tests.similarity.support import ListIndex, assert_recall, cluster_values, compute_jaccard_matrix

PAIR_COUNT = 600
# The alphabet and the word separator of each script.
SCRIPTS = {
    "latin": ("abcdefghijklmnopqrstuvwxyz0123é", " "),
    "cyrillic": ("абвгдежзиклмнопрстуфхцчшыэюя", ", "),
    "hindi": ("कखगचजटडतदनपबमयरलवसहािीुेों", " "),
    "thai": ("กขคงจชซดตถทนบปผพฟมยรลวสหอะาิีุูเแ่้", ""),
    "chinese": ("".join(map(chr, range(0x4E00, 0x4F00))) + "\U00020000\U00020001", ""),
}
EDGE_CASE_TEXT = st.text("ab1 .\n\0é\u0301’—中文ก่я😀\U00020000", max_size=30) | st.text("ab ", min_size=20, max_size=60)


@pytest.fixture(autouse=True)
def single_metric(monkeypatch):
    """Prevent the short documents in these tests from also being compared as text."""
    monkeypatch.setattr("splitkit.similarity.signatures.MIN_DOCUMENT_LENGTH", 0)


def make_originals_and_copies(script, word_count, max_change_rate):
    """Make `PAIR_COUNT` random texts, followed by a copy of each in which some words are replaced."""
    alphabet, separator = SCRIPTS[script]
    rng = np.random.default_rng(0)
    vocabulary = np.array(["".join(rng.choice(list(alphabet), size)) for size in rng.integers(2, 7, 5000)], object)
    originals = rng.choice(vocabulary, (PAIR_COUNT, word_count))
    change_mask = rng.random(originals.shape) < rng.random((PAIR_COUNT, 1)) * max_change_rate
    copies = np.where(change_mask, rng.choice(vocabulary, originals.shape), originals)
    lengths = np.tile(rng.integers(word_count // 2, word_count + 1, PAIR_COUNT), 2)
    return [separator.join(words[:length]) for words, length in zip([*originals, *copies], lengths, strict=True)]


@pytest.mark.parametrize(("kind", "word_count"), [("text", 12), ("documents", 50)])
@pytest.mark.parametrize(
    ("script", "threshold"),
    [
        *((script, 0.7) for script in SCRIPTS),
        *(("latin", threshold) for threshold in (0.3, 0.5, 0.6, 0.8, 0.9, 1)),
    ],
)
def test_text_recall_and_scores_match_brute_force(kind, word_count, script, threshold):
    texts = make_originals_and_copies(script, word_count, max_change_rate=0.8 * (1.05 - threshold))
    true_scores = compute_jaccard_matrix(texts, kind)
    with ListIndex(texts, kind, threshold) as index:
        left, right, scores = index.find_spanning_indices()
        labels = index.find_components()
    assert scores == pytest.approx(true_scores[left, right])
    assert_recall(true_scores.diagonal(PAIR_COUNT), labels[:PAIR_COUNT] == labels[PAIR_COUNT:], threshold)


@pytest.mark.parametrize("kind", ["text", "documents"])
@given(texts=st.lists(EDGE_CASE_TEXT, min_size=2, max_size=6))
def test_scores_match_brute_force_on_edge_case_text(kind, texts):
    metric = build_metric(kind, 0.5)
    signatures = metric.compute_signatures(pl.Series(texts))
    texts_with_words = [text for text in texts if any(char.isalnum() or char in "\u0301่" for char in text)]
    assert [texts[index] for index in signatures.value_indices] == texts_with_words
    if len(texts_with_words) > 1:
        scores = metric.compute_scores(signatures.records[:-1], signatures.records[1:])
        assert scores == pytest.approx(compute_jaccard_matrix(texts_with_words, kind).diagonal(1))


@pytest.mark.parametrize("kind", ["text", "documents"])
def test_search_ignores_punctuation_and_text_without_words(kind):
    texts = ["hello, big world!", "“hello” big—world", "!!!", "???", "😀", "😀😀", "hi", "hi."]
    assert cluster_values(texts, kind) == [0, 0, 1, 2, 3, 4, 5, 5]
    assert cluster_values(["!", "?"], kind) == [0, 1]


def test_long_word_hash_depends_on_every_byte_and_on_chunk_order():
    word = "abcdefgh" + "ijklmnop" + "qrstuvwx" + "yz"
    variants = [word[:index] + "0" + word[index + 1 :] for index in range(len(word))]
    texts = [word, word[:8] + word[16:24] + word[8:16] + "yz", word[:-1], *variants]
    assert cluster_values(texts, "documents") == list(range(len(texts)))


@pytest.mark.parametrize("kind", ["text", "documents"])
def test_search_links_very_long_values_among_short_values(kind):
    long_text = " ".join(map(str, range(150_000)))
    assert cluster_values(["one small title", long_text, "another thing", long_text + " the end"], kind) == [0, 1, 2, 1]
