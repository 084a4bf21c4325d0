"""The interface between the LSH search and a similarity metric, and the choice of parameters for LSH banding."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl

from splitkit.core.arrays import Float64Array, IntArray
from splitkit.similarity.hamming_filter import HammingSketches
from splitkit.similarity.record_store import RecordArray

# The probability that a pair shares no band although its score is 0.05 above the threshold.
MAX_MISS_PROBABILITY_ABOVE_THRESHOLD = 0.002


@dataclass(frozen=True)
class ValueSignatures:
    """The signatures of a chunk of values. Each signature depends only on its value."""

    value_indices: IntArray
    """The value of each signature. An image can have two, and a value without any matches only by equality."""
    band_keys: IntArray
    """32-bit keys with shape (band count, signature count). Two values are candidates if any band has equal keys."""
    sketches: HammingSketches
    records: RecordArray
    """The input of `SimilarityMetric.compute_scores`."""
    unreadable_indices: tuple[int, ...] = ()
    """The images that could not be decoded."""


@dataclass
class SimilarityMetric(ABC):
    """A similarity score and its LSH family, configured for one threshold."""

    threshold: float
    radius_scale: float
    """The radius of each sketch is proportional to this."""
    large_bucket_threshold = 128
    """A bucket with more values than this is searched separately, with refined sketches."""

    @abstractmethod
    def iterate_index_chunks(self, values: pl.Series) -> Iterator[IntArray]:
        """Yield the indices of the values to pass to each call of `compute_signatures`."""

    @abstractmethod
    def compute_signatures(self, values: pl.Series) -> ValueSignatures:
        """Compute the signatures of one chunk of non-null values."""

    @abstractmethod
    def compute_scores(self, left: RecordArray, right: RecordArray) -> Float64Array:
        """Compute the exact similarity of each pair (`left[i]`, `right[i]`)."""

    def refine_sketches(
        self, sketches: HammingSketches, iterate_records: Callable[[], Iterator[RecordArray]]
    ) -> HammingSketches:
        """Return more selective sketches for the members of one large bucket, whose records `iterate_records` yields.

        The result must pass every near-duplicate pair that `sketches` passes.
        """
        return sketches


def choose_band_shape(
    threshold: float,
    compute_collision_probability: Callable[[float], float],
    max_miss_probability: float,
    max_hash_count: int,
    max_band_length: int,
) -> tuple[int, int]:
    """Choose the longest bands that reach the required recall with at most `max_hash_count` hashes in total.

    If two values agree in one hash with probability `p`, they share no band with probability
    `(1 - p**band_length) ** band_count`.

    Args:
        compute_collision_probability: Maps a similarity score to `p`.
        max_miss_probability: The limit on the probability that a pair exactly at `threshold` shares no band.

    Returns:
        The band count, and the band length in hashes.
    """

    def count_required_bands(score: float, band_length: int, miss_probability: float) -> int:
        band_probability = compute_collision_probability(min(score, 1)) ** band_length
        return 1 if band_probability >= 1 else math.ceil(math.log(miss_probability) / math.log1p(-band_probability))

    for band_length in range(max_band_length, 0, -1):
        if compute_collision_probability(threshold) ** band_length * max_hash_count < 1:
            continue
        band_count = max(
            count_required_bands(threshold, band_length, max_miss_probability),
            count_required_bands(threshold + 0.05, band_length, MAX_MISS_PROBABILITY_ABOVE_THRESHOLD),
        )
        if band_count * band_length <= max_hash_count:
            return band_count, band_length
    # A band of length 0 makes every pair a candidate.
    return 1, 0
