"""The Hamming filter: bit sketches that reject most pairs of values at a thousandth of the cost of an exact score."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from splitkit.core.arrays import BoolArray, Float64Array, HashArray, IntArray
from splitkit.core.parallel import map_in_parallel

MAX_SKETCH_BIT_COUNT = 4096
# This exceeds the float32 rounding error of a sum of two radii.
RADIUS_TOLERANCE = 0.01
WORDS_PER_CHUNK = 1 << 16
PAIRS_PER_CHUNK = 1 << 17
PAIRS_PER_TASK = 1 << 23
# Testing one pair on the full sketches costs about as much as comparing this many words in a matrix of pairs.
FULL_TEST_COST_IN_WORDS = 80


@dataclass(frozen=True)
class HammingSketches:
    """A bit string and a radius for each value.

    A pair passes the filter if the Hamming distance of its bit strings is at most the sum of its radii.
    """

    words: HashArray
    """The packed bits, with shape (word count, value count)."""
    radii: NDArray[np.float32]

    @classmethod
    def from_bits(cls, bits: BoolArray, radii: Float64Array | float) -> HammingSketches:
        """Pack `bits`, which has one row per value and a multiple of 64 columns."""
        words = np.packbits(bits, axis=1).view(np.uint64).T
        return cls(np.ascontiguousarray(words), np.full(len(bits), radii, np.float32))

    def __len__(self) -> int:
        return len(self.radii)

    def take(self, indices: IntArray) -> HammingSketches:
        return HammingSketches(self.words.take(indices, axis=1), self.radii.take(indices))

    def compute_pass_mask(self, left_indices: IntArray, right_indices: IntArray) -> BoolArray:
        """Test whether each pair (`left_indices[i]`, `right_indices[i]`) passes the filter."""
        pass_mask = np.empty(len(left_indices), bool)
        chunk_length = WORDS_PER_CHUNK // max(1, len(self.words))
        for start in range(0, len(left_indices), chunk_length):
            chunk = slice(start, start + chunk_length)
            left, right = self.take(left_indices[chunk]), self.take(right_indices[chunk])
            distances = np.bitwise_count(left.words ^ right.words).sum(axis=0, dtype=np.uint16)
            pass_mask[chunk] = distances <= left.radii + right.radii + RADIUS_TOLERANCE
        return pass_mask

    def estimate_pass_rate(self, sample_size: int) -> float:
        """Estimate the fraction of pairs that pass. Values are sorted by hash, so adjacent ones form random pairs."""
        indices = np.arange(min(sample_size, len(self) - 1))
        return float(self.compute_pass_mask(indices, indices + 1).mean())

    def build_prefilter(self) -> HammingSketches:
        """Return shorter sketches that pass every pair that these pass, as a first test of very many pairs.

        Combining the two halves of each bit string by OR never increases a distance. That is repeated for as long as it
        lowers the estimated cost per pair.
        """

        def estimate_cost(sketches: HammingSketches) -> float:
            return len(sketches.words) + FULL_TEST_COST_IN_WORDS * sketches.estimate_pass_rate(512)

        # Flipping the bits that most values have changes no distance, and leaves few set bits to collide.
        majority_bits = np.unpackbits(self.words[:, :63].T.copy().view(np.uint8), axis=1).mean(axis=0) > 0.5
        prefilter = HammingSketches(self.words ^ np.packbits(majority_bits).view(np.uint64)[:, None], self.radii)
        while half_word_count := len(prefilter.words) // 2:
            halved = HammingSketches(prefilter.words[:half_word_count] | prefilter.words[half_word_count:], self.radii)
            if estimate_cost(halved) > estimate_cost(prefilter):
                break
            prefilter = halved
        return prefilter

    def find_passing_pairs(
        self, row_indices: IntArray, column_indices: IntArray, prefilter: HammingSketches
    ) -> tuple[IntArray, IntArray]:
        """Find the pairs that pass in the Cartesian product of `row_indices` and `column_indices`.

        `prefilter` comes from `build_prefilter`. Threads divide `column_indices`, which should be the longer array.
        """

        def filter_columns(task_indices: IntArray) -> tuple[IntArray, IntArray]:
            rows, columns = _prefilter_pairs(prefilter.take(row_indices), prefilter.take(task_indices))
            left, right = row_indices[rows], task_indices[columns]
            pass_mask = self.compute_pass_mask(left, right)
            return left[pass_mask], right[pass_mask]

        task_count = min(len(column_indices), 1 + len(row_indices) * len(column_indices) // PAIRS_PER_TASK)
        if task_count == 1:
            return filter_columns(column_indices)
        task_results = map_in_parallel(filter_columns, np.array_split(column_indices, task_count))
        left, right = map(np.concatenate, zip(*task_results, strict=True))
        return left, right


def _prefilter_pairs(rows: HammingSketches, columns: HammingSketches) -> tuple[IntArray, IntArray]:
    """Return the row and column indices of all pairs that pass, and of some that fail by less than one bit."""
    # Within these limits the sum of two radii fits in 16 bits, and the clipping rejects no pair.
    limits = -MAX_SKETCH_BIT_COUNT, 2 * MAX_SKETCH_BIT_COUNT
    row_radii = np.ceil(rows.radii + RADIUS_TOLERANCE).clip(*limits).astype(np.int16)
    column_radii = np.floor(columns.radii).clip(*limits).astype(np.int16)
    rows_per_chunk = max(1, PAIRS_PER_CHUNK // len(columns))
    flat_indices = []
    for start in range(0, len(rows), rows_per_chunk):
        chunk = slice(start, start + rows_per_chunk)
        margins = row_radii[chunk, None] + column_radii
        for row_word, column_word in zip(rows.words, columns.words, strict=True):
            margins -= np.bitwise_count(row_word[chunk, None] ^ column_word)
        flat_indices.append(np.flatnonzero(margins >= 0) + start * len(columns))
    return np.divmod(np.concatenate(flat_indices), len(columns))
