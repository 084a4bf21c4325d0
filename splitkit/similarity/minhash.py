"""The Jaccard similarity of trigram sets, for short text and for documents, searched by MinHash with LSH banding.

The Jaccard similarity of two sets is the size of their intersection divided by the size of their union. It equals the
probability that both have the same minimum under a random permutation, which is one MinHash. The trigram hashes of
value `i` are `trigrams[offsets[i] : offsets[i + 1]]`, and can repeat.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from splitkit.core.arrays import BoolArray, Float64Array, HashArray, IntArray
from splitkit.core.seeding import compute_splitmix64
from splitkit.similarity.hamming_filter import MAX_SKETCH_BIT_COUNT, HammingSketches
from splitkit.similarity.metric import SimilarityMetric, ValueSignatures, choose_band_shape
from splitkit.similarity.record_store import RecordArray, pack_records, take_records, unpack_records
from splitkit.similarity.shingles import hash_character_trigrams, hash_word_trigrams, normalize_separators

MAX_MINHASH_COUNT = 210
MAX_COUNTER_COUNT = 1 << 24


class JaccardMetric(SimilarityMetric):
    """The Jaccard similarity of trigram sets. A subclass defines the trigrams and the tuning parameters."""

    bytes_per_chunk: int
    minhash_dtype: type[np.uint16 | np.uint32]
    sketch_bit_count: int
    max_miss_probability: float

    def __init__(self, threshold: float) -> None:
        # The symmetric difference of two similar sets is at most this fraction of the sum of their sizes.
        super().__init__(threshold, radius_scale=(1 - threshold) / (1 + threshold))
        band_count, band_length = choose_band_shape(
            threshold, lambda jaccard: jaccard, self.max_miss_probability, MAX_MINHASH_COUNT, max_band_length=12
        )
        odd_numbers = compute_splitmix64(np.arange(band_count * band_length)) | 1
        self._multipliers = odd_numbers.astype(self.minhash_dtype).reshape(band_count, band_length)

    @abstractmethod
    def _build_records(self, values: pl.Series) -> tuple[IntArray, RecordArray]:
        """Return the indices of the values that contain a word, and the records of those values."""

    @abstractmethod
    def _extract_trigrams(self, records: RecordArray) -> tuple[IntArray, HashArray]:
        """Return the offsets and the trigram hashes of `records`."""

    def iterate_index_chunks(self, values: pl.Series) -> Iterator[IntArray]:
        """Group values of similar length, so that the matrix of their trigrams needs little padding."""
        lengths = values.str.len_bytes().to_numpy()
        order = np.argsort(lengths)
        stop = len(order)
        while stop:
            start = max(0, stop - 1 - self.bytes_per_chunk // (int(lengths[order[stop - 1]]) + 2))
            yield order[start:stop]
            stop = start

    def compute_signatures(self, values: pl.Series) -> ValueSignatures:
        indices, records = self._build_records(values)
        offsets, trigrams = self._extract_trigrams(records)
        radii = self.radius_scale * np.diff(offsets)
        sketches = HammingSketches.from_bits(_build_bitmaps(offsets, trigrams, self.sketch_bit_count), radii)
        return ValueSignatures(indices, self._compute_band_keys(offsets, trigrams), sketches, records)

    def _compute_band_keys(self, offsets: IntArray, trigrams: HashArray) -> IntArray:
        """Compute the MinHashes of each value, and combine those of each band into one key by a polynomial hash."""
        # The matrix has one column per value, padded with its last trigram, which does not change a minimum.
        row_indices = np.arange(np.diff(offsets).max(initial=1))[:, None]
        matrix = (trigrams.astype(self.minhash_dtype) | 1).take(np.minimum(offsets[:-1] + row_indices, offsets[1:] - 1))
        permuted = np.empty_like(matrix)
        keys = np.zeros((len(self._multipliers), matrix.shape[1]), np.uint32)
        for (band, _), multiplier in np.ndenumerate(self._multipliers):
            # Multiplication by an odd number permutes the odd numbers modulo a power of two.
            minhashes = np.multiply(matrix, multiplier, out=permuted).min(axis=0)
            keys[band] = keys[band] * np.uint32(0x9E3779B1) + minhashes
        return keys

    def compute_scores(self, left: RecordArray, right: RecordArray) -> Float64Array:
        """Compute the Jaccard similarity of all pairs with a single sort.

        Each occurrence of a trigram is encoded as a 64-bit entry. From the highest bits to the lowest, it contains the
        pair index, 47 bits of the trigram hash, and one bit that is 0 for `left` and 1 for `right`. Sorting makes the
        entries of one trigram of one pair adjacent, with those from `left` first.
        """
        pair_prefixes = np.arange(len(left), dtype=np.uint64) << (64 - len(left).bit_length())

        def encode_entries(records: RecordArray, operand_bit: int) -> HashArray:
            offsets, trigrams = self._extract_trigrams(records)
            # The fixed width of 47 bits allows 65,535 pairs, and makes a score independent of the pair count.
            return np.repeat(pair_prefixes | operand_bit, np.diff(offsets)) | (trigrams >> 17 << 1)

        entries = np.concatenate([encode_entries(left, 0), encode_entries(right, 1)])
        entries.sort()
        changed_bits = entries[1:] ^ entries[:-1]
        # An entry adds to the union if its pair or its trigram differs from that of the previous entry.
        union_mask = np.append(True, changed_bits > 1)
        # An entry adds to the intersection if only the operand bit differs, because then both sets have the trigram.
        intersection_mask = np.append(False, changed_bits == 1)
        pair_starts = np.searchsorted(entries, pair_prefixes)
        intersection_sizes = np.add.reduceat(intersection_mask, pair_starts, dtype=np.int64)
        union_sizes = np.add.reduceat(union_mask, pair_starts, dtype=np.int64)
        return intersection_sizes / union_sizes

    def refine_sketches(
        self, sketches: HammingSketches, iterate_records: Callable[[], Iterator[RecordArray]]
    ) -> HammingSketches:
        """Rebuild the sketches from only the trigrams that distinguish the members of the bucket.

        A trigram that nearly all members have is the fixed part of a template, and gets no bit. A trigram that occurs
        once is in the symmetric difference of every pair of its value, so it is subtracted from the radius instead.
        """
        # Refining one value costs about as much as verifying one pair.
        if sketches.estimate_pass_rate(1 << 14) * len(sketches) < 4:
            return sketches
        byte_count = sum(records.nbytes for records in iterate_records())
        # The low bits of a trigram hash select its counter, so a collision can only overestimate a frequency.
        counters = np.zeros(min(MAX_COUNTER_COUNT, 1 << byte_count.bit_length()), np.int32)
        counter_bitmask = len(counters) - 1
        for records in iterate_records():
            np.add.at(counters, self._extract_trigrams(records)[1].view(np.int64) & counter_bitmask, np.int32(1))
        # A sketch gets 8 to 16 bits per trigram of the average member.
        bit_count = int(np.clip(1 << (8 * int(counters.sum()) // len(sketches)).bit_length(), 64, MAX_SKETCH_BIT_COUNT))
        chunks = []
        for records in iterate_records():
            offsets, trigrams = self._extract_trigrams(records)
            frequencies = counters.take(trigrams.view(np.int64) & counter_bitmask)
            unique_counts = np.add.reduceat(frequencies == 1, offsets[:-1], dtype=np.int64)
            selected_indices = np.flatnonzero((frequencies > 1) & (frequencies < 0.9 * len(sketches)))
            bits = _build_bitmaps(
                np.searchsorted(selected_indices, offsets), trigrams.take(selected_indices), bit_count
            )
            chunks.append(HammingSketches.from_bits(bits, self.radius_scale * np.diff(offsets) - unique_counts))
        return HammingSketches(
            np.hstack([chunk.words for chunk in chunks]), np.hstack([chunk.radii for chunk in chunks])
        )


class CharacterTrigramMetric(JaccardMetric):
    """The metric for short text. A record is the text with normalized separators."""

    bytes_per_chunk = 1 << 18
    minhash_dtype = np.uint16
    sketch_bit_count = 256
    # The sets are small, so many pairs are exactly at the threshold.
    max_miss_probability = 0.002

    def _build_records(self, values: pl.Series) -> tuple[IntArray, RecordArray]:
        records = normalize_separators(values)
        indices = np.flatnonzero(np.diff(unpack_records(records)[0]) > 1)
        return indices, records if len(indices) == len(records) else take_records(records, indices)

    def _extract_trigrams(self, records: RecordArray) -> tuple[IntArray, HashArray]:
        return hash_character_trigrams(records)


class WordTrigramMetric(JaccardMetric):
    """The metric for documents. A record is an array of trigram hashes."""

    bytes_per_chunk = 1 << 19
    minhash_dtype = np.uint32
    # A document would set every bit of a small sketch, and unrelated documents rarely share a band anyway.
    sketch_bit_count = 0
    max_miss_probability = 0.005
    large_bucket_threshold = 16

    def _build_records(self, values: pl.Series) -> tuple[IntArray, RecordArray]:
        offsets, trigrams = hash_word_trigrams(values)
        indices = np.flatnonzero(np.diff(offsets))
        return indices, pack_records(np.append(0, offsets[indices + 1]), trigrams)

    def _extract_trigrams(self, records: RecordArray) -> tuple[IntArray, HashArray]:
        return unpack_records(records, np.uint64)


def _build_bitmaps(offsets: IntArray, trigrams: HashArray, bit_count: int) -> BoolArray:
    """Build one bitmap per value, in which the highest bits of each trigram hash select one bit to set.

    The Hamming distance of two bitmaps is therefore a lower bound on the symmetric difference of the two sets.
    """
    bits = np.zeros((len(offsets) - 1, bit_count), bool)
    if bit_count:
        flat_indices = np.repeat(np.arange(len(bits)) * bit_count, np.diff(offsets))
        flat_indices += (trigrams >> (65 - bit_count.bit_length())).view(np.int64)
        bits.ravel()[flat_indices] = True
    return bits
