"""An index over plain lists, brute-force reference results, and synthetic images for the near-duplicate tests."""

import io
import unicodedata
from functools import cache

import numpy as np
import polars as pl
from PIL import Image, ImageDraw
from scipy.sparse import coo_matrix, csr_matrix
from scipy.sparse.csgraph import connected_components

from splitkit.core.seeding import compute_splitmix64
from splitkit.similarity.index import SimilarityIndex
from splitkit.similarity.kinds import DEFAULT_THRESHOLDS
from splitkit.similarity.signatures import compute_signatures


class ListIndex(SimilarityIndex):
    """An index of `values`, whose added search methods return list indices instead of hashes."""

    def __init__(self, values, kind, threshold=None, batches=None):
        super().__init__(kind, threshold or DEFAULT_THRESHOLDS[kind])
        values = values if isinstance(values, pl.Series) else pl.Series(values)
        self.hashes = compute_splitmix64(np.arange(len(values))) >> np.uint64(1)
        try:
            for batch in batches or [np.arange(len(values))]:
                self.add_signatures(compute_signatures(values.gather(batch), self.hashes[batch], kind, self.threshold))
        except BaseException:
            self.close()
            raise

    def find_indices(self, hashes):
        order = np.argsort(self.hashes)
        return order[np.searchsorted(self.hashes[order], hashes)]

    def find_spanning_indices(self, **options):
        return self._convert_pairs(self.find_spanning_pairs(**options))

    def find_earlier_indices(self, ranks, selection=slice(None)):
        return self._convert_pairs(self.find_earlier_matches(self.hashes[selection], np.asarray(ranks)))

    def find_components(self, **options):
        left, right, _ = self.find_spanning_indices(**options)
        return label_components(len(self.hashes), left, right)

    def _convert_pairs(self, pairs):
        return self.find_indices(pairs.left), self.find_indices(pairs.right), pairs.score


def label_components(node_count, left, right):
    adjacency = coo_matrix((np.ones(len(left)), (left, right)), (node_count, node_count))
    return connected_components(adjacency, directed=False)[1]


def cluster_values(values, kind, threshold=None):
    """Return the component label of each value."""
    with ListIndex(values, kind, threshold) as index:
        return index.find_components().tolist()


def _split_words(text):
    return "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in text).split()


@cache
def extract_character_trigrams(text):
    padded = f" {' '.join(_split_words(text))} "
    return {padded[start : start + 3] for start in range(len(padded) - 2)}


def extract_word_trigrams(text):
    unspaced_scripts = ("CJK", "THAI", "HIRAGANA")
    words = _split_words(
        "".join(f" {char} " if unicodedata.name(char, "").startswith(unspaced_scripts) else char for char in text)
    )
    return {tuple(words[start : start + 3]) for start in range(max(1, len(words) - 2))} - {()}


def compute_jaccard_matrix(texts, kind):
    """Compute the Jaccard similarity of all pairs of `texts`, with zeros on the diagonal."""
    trigram_sets = list(map(extract_character_trigrams if kind == "text" else extract_word_trigrams, texts))
    trigram_ids = {}
    columns = [trigram_ids.setdefault(trigram, len(trigram_ids)) for trigrams in trigram_sets for trigram in trigrams]
    sizes = np.array([len(trigrams) for trigrams in trigram_sets])
    incidence = csr_matrix((np.ones(len(columns)), columns, np.append(0, sizes.cumsum())))
    intersection_sizes = (incidence @ incidence.T).toarray()
    np.fill_diagonal(intersection_sizes, 0)
    return intersection_sizes / np.maximum(sizes[:, None] + sizes - intersection_sizes, 1)


def assert_recall(true_scores, match_mask, threshold):
    """Assert the documented recall, and no false matches. Each pair must be the only path between its two values."""
    similar_mask, margin_mask = true_scores >= threshold, true_scores >= threshold + 0.05
    assert similar_mask.sum() >= 100
    assert match_mask[similar_mask].mean() >= 0.98
    assert match_mask[margin_mask].sum() >= 0.995 * margin_mask.sum()
    assert not match_mask[true_scores < threshold - 1e-5].any()


def generate_image(seed, size=(192, 128)):
    """Generate an image with about as much detail at each scale as a photograph has."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(30, 226, (4, 6, 3), np.uint8)).resize(size, Image.BICUBIC)
    canvas = ImageDraw.Draw(image, "RGBA")
    for radius in 0.25 / np.sqrt(np.arange(1, 60)):
        center, extent = rng.random(2) * size, radius * rng.uniform(0.4, 1.2, 2) * size
        draw_shape = canvas.ellipse if rng.random() < 0.5 else canvas.rectangle
        box = [*(center - extent).tolist(), *(center + extent).tolist()]
        draw_shape(box, (*rng.integers(256, size=3).tolist(), 170))
    return image


def encode_image(image, format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def crop_image(image, left, top, right, bottom):
    """Remove these fractions of the image size from the four edges."""
    edges = np.array([left, top, 1 - right, 1 - bottom]) * np.tile(image.size, 2)
    return image.crop(edges.round().tolist())
