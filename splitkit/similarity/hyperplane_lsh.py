"""Random hyperplane LSH (SimHash), and the cosine similarity of vectors, which is searched with it.

Each bit of a signature is the sign of a vector's dot product with the normal of one hyperplane. Two vectors at an angle
of `theta` agree in a bit with probability `1 - theta / pi`.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from splitkit.core.arrays import BoolArray, Float64Array, IntArray
from splitkit.core.seeding import compute_splitmix64
from splitkit.errors import InvalidInputError
from splitkit.similarity.hamming_filter import HammingSketches
from splitkit.similarity.metric import SimilarityMetric, ValueSignatures, choose_band_shape
from splitkit.similarity.record_store import RecordArray, pack_matrix, unpack_matrix

MAX_BAND_BIT_COUNT = 1024
# The probability that a pair exactly at the threshold shares no band.
MAX_MISS_PROBABILITY = 0.0105
ELEMENTS_PER_CHUNK = 1 << 18
SKETCH_BIT_COUNT = 512
# Vectors and normals are rounded to integers, whose products sum exactly in whichever order BLAS adds them.
QUANTIZATION_SCALE = 4096


class HyperplaneMetric(SimilarityMetric):
    """A metric whose band keys and sketches consist of the signs of projections."""

    def __init__(self, threshold: float, sketch_bit_count: int, cosine_per_score: float = 1) -> None:
        """Choose the bands and the sketch radius for bits that agree as at a cosine of `cosine_per_score * score`."""

        def compute_collision_probability(score: float) -> float:
            return 1 - math.acos(cosine_per_score * score) / math.pi

        # The Hamming distance is binomial. A pair at the threshold may exceed the mean by three standard deviations,
        # and each of its values contributes half of that limit.
        mean_distance = sketch_bit_count * (1 - compute_collision_probability(threshold))
        standard_deviation = math.sqrt(mean_distance * compute_collision_probability(threshold))
        super().__init__(threshold, radius_scale=(mean_distance + 3 * standard_deviation + 1) / 2)
        self._band_count, self._band_length = choose_band_shape(
            threshold, compute_collision_probability, MAX_MISS_PROBABILITY, MAX_BAND_BIT_COUNT, max_band_length=32
        )
        if 4 * self._band_count > 2**self._band_length:
            # Such short bands reject too few pairs to justify their cost.
            self._band_count, self._band_length = 1, 0

    def _pack_band_keys(self, bits: BoolArray) -> IntArray:
        """Pack `_band_count * _band_length` bits per value into uint32 keys with shape (band count, value count)."""
        padded_bits = np.zeros((len(bits), self._band_count, 32), bool)
        padded_bits[:, :, : self._band_length] = bits.reshape(len(bits), self._band_count, self._band_length)
        return np.packbits(padded_bits).view(np.uint32).reshape(len(bits), self._band_count).T


class CosineMetric(HyperplaneMetric):
    """The cosine similarity of lists of floats. A record is a unit vector in float32."""

    def __init__(self, threshold: float) -> None:
        super().__init__(threshold, SKETCH_BIT_COUNT)

    def iterate_index_chunks(self, values: pl.Series) -> Iterator[IntArray]:
        indices = (_get_lengths(values) > 0).arg_true().to_numpy()
        chunk_length = 1 + ELEMENTS_PER_CHUNK // (find_vector_length(values) or 1)
        return (indices[start : start + chunk_length] for start in range(0, len(indices), chunk_length))

    def compute_signatures(self, values: pl.Series) -> ValueSignatures:
        """Compute the signatures of the vectors that are finite and not zero."""
        vectors = values.explode().to_numpy().astype(np.float64).reshape(len(values), -1)
        max_magnitudes = np.abs(vectors).max(axis=1)
        indices = np.flatnonzero(np.isfinite(max_magnitudes) & (max_magnitudes > 0))
        # Scaling comes first, because the squares of extreme numbers would overflow or underflow.
        unit_vectors = vectors[indices] / max_magnitudes[indices, None]
        unit_vectors /= np.sqrt(np.square(unit_vectors).sum(axis=1, keepdims=True))
        unit_vectors = unit_vectors.astype(np.float32)

        band_bit_count = self._band_count * self._band_length
        normals = _generate_normals(unit_vectors.shape[1], max(band_bit_count, SKETCH_BIT_COUNT))
        bits = np.rint(unit_vectors * QUANTIZATION_SCALE) @ normals > 0
        sketches = HammingSketches.from_bits(bits[:, -SKETCH_BIT_COUNT:], self.radius_scale)
        return ValueSignatures(
            indices, self._pack_band_keys(bits[:, :band_bit_count]), sketches, pack_matrix(unit_vectors)
        )

    def compute_scores(self, left: RecordArray, right: RecordArray) -> Float64Array:
        products = unpack_matrix(left, np.float32) * unpack_matrix(right, np.float32)
        # The digits after the sixth decimal are only the rounding error of float32.
        return np.asarray(products.sum(axis=1, dtype=np.float64).round(6))


def find_vector_length(values: pl.Series) -> int | None:
    """Return the length that all non-empty vectors in `values` must have, or None if all are empty."""
    return unify_vector_lengths(*_get_lengths(values).unique())


def unify_vector_lengths(*lengths: int | None) -> int | None:
    """Return the only positive number in `lengths`, or None. Raise InvalidInputError if there are several."""
    distinct_lengths = {length for length in lengths if length}
    if len(distinct_lengths) > 1:
        raise InvalidInputError(
            f"Cannot compare vectors of {min(distinct_lengths):,} and of {max(distinct_lengths):,} numbers.",
            t"For --near, compute all vectors with the same model.",
            flag="--near",
        )
    return min(distinct_lengths, default=None)


def _get_lengths(values: pl.Series) -> pl.Series:
    return values.arr.len() if isinstance(values.dtype, pl.Array) else values.list.len()


@lru_cache(maxsize=4)
def _generate_normals(vector_length: int, hyperplane_count: int) -> NDArray[np.float32]:
    """Generate one hyperplane's normal per column. An element sums eight random bytes, so it is nearly Gaussian."""
    random_bytes = compute_splitmix64(np.arange(vector_length * hyperplane_count)).view(np.uint8)
    byte_sums = random_bytes.reshape(vector_length, hyperplane_count, 8).sum(axis=2)
    return np.asarray(np.rint((byte_sums - 8 * 127.5) / 8), np.float32)
