"""Shingling: converting text to the hashes of its character trigrams or word trigrams.

A word is a run of letters, marks and digits. Each function processes many values at once, and a result
`(offsets, hashes)` gives value `i` the trigrams `hashes[offsets[i] : offsets[i + 1]]`.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
import pyarrow.compute as pc

from splitkit.core.arrays import BoolArray, HashArray, IntArray
from splitkit.core.seeding import compute_splitmix64
from splitkit.similarity.record_store import RecordArray, pack_records, unpack_records

_WORD_CHARACTER_PATTERN = r"[\p{L}\p{M}\p{N}]"
# In scripts without spaces, each character counts as a word.
_UNSPACED_SCRIPT_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_SPACE = np.uint8(ord(" "))
_POLYNOMIAL_BASE = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class _ClassifiedText:
    """The concatenated UTF-8 bytes of many values, each with a leading and a trailing space."""

    offsets: IntArray
    data: IntArray
    word_mask: BoolArray
    """Whether each byte belongs to a word."""
    multibyte_starts: IntArray
    """The byte offset of each non-ASCII character. The next two arrays are parallel to this one."""
    multibyte_code_points: IntArray
    multibyte_sizes: IntArray


def normalize_separators(values: pl.Series) -> RecordArray:
    """Return the words of each value, with one space between them and at both ends. No words give a single space."""
    text = _classify_bytes(values)
    # Keep the words, the first byte after each word, and the leading space of each value.
    keep_mask = text.word_mask.copy()
    keep_mask[1:] |= text.word_mask[:-1]
    keep_mask[text.offsets[:-1]] = True
    # This replaces every separator with a space, because all word bytes are greater than a space.
    data = np.maximum(text.data * text.word_mask, _SPACE)
    return pack_records(text.offsets - np.searchsorted(np.flatnonzero(~keep_mask), text.offsets), data[keep_mask])


def hash_character_trigrams(records: RecordArray) -> tuple[IntArray, HashArray]:
    """Hash the character trigrams of `records`, which come from `normalize_separators` and must each have a word."""
    offsets, code_points = unpack_records(records)
    if code_points.max(initial=0) >= 0x80:
        # Subtracting the UTF-8 continuation bytes converts byte offsets to character offsets.
        offsets = offsets - np.searchsorted(np.flatnonzero(code_points & 0xC0 == 0x80), offsets)
        code_points = _decode_code_points(code_points)
    # A code point has 21 bits, so three fit in one integer.
    trigrams = code_points.astype(np.uint64)
    for shift in 1, 2:
        trigrams <<= 21
        trigrams[:-shift] |= code_points[shift:]
    complete_mask = np.ones(len(code_points), bool)
    complete_mask[offsets[1:] - 1] = complete_mask[offsets[1:] - 2] = False
    return offsets - 2 * np.arange(len(offsets)), compute_splitmix64(trigrams[complete_mask])


def hash_word_trigrams(values: pl.Series) -> tuple[IntArray, HashArray]:
    """Hash the word trigrams of `values`. A value of one or two words has one trigram."""
    text = _classify_bytes(values)
    starts, stops = _find_word_boundaries(text)
    word_hashes = _hash_words(text.data, starts, stops - starts)
    word_offsets = np.searchsorted(starts, text.offsets)
    word_counts = np.diff(word_offsets)
    first_indices, last_indices = word_offsets[:-1][word_counts > 0], word_offsets[1:][word_counts > 0] - 1
    # Horner's rule gives a polynomial hash of each word and the next two words of the same value.
    trigrams = word_hashes
    for _ in range(2):
        suffix_hashes = np.roll(trigrams, -1)
        suffix_hashes[last_indices] = 0
        trigrams = suffix_hashes * _POLYNOMIAL_BASE + word_hashes
    keep_mask = np.ones(len(word_hashes), bool)
    keep_mask[last_indices] = keep_mask[last_indices - 1] = False
    keep_mask[first_indices] = True
    trigram_counts = np.where(word_counts > 2, word_counts - 2, word_counts > 0)
    return np.append(0, np.cumsum(trigram_counts)), compute_splitmix64(trigrams[keep_mask])


def _classify_bytes(values: pl.Series) -> _ClassifiedText:
    """Pad each value with spaces, and determine which bytes belong to words."""
    empty, space = pl.Series(["", " "]).to_arrow()  # `pyarrow.scalar` would import pandas.
    offsets, data = unpack_records(pc.binary_join_element_wise(empty, values.to_arrow(), empty, space))
    # Subtraction wraps around in uint8, so one comparison tests a range.
    word_mask = (data | 32) - ord("a") < 26
    word_mask |= data - ord("0") < 10
    non_ascii_indices = np.flatnonzero(data >= 0x80)
    non_ascii_bytes = data.take(non_ascii_indices)
    lead_indices = np.flatnonzero(non_ascii_bytes >= 0xC0)
    code_points, sizes = _decode_code_points(non_ascii_bytes), np.diff(lead_indices, append=len(non_ascii_bytes))
    word_mask[non_ascii_indices] = _match_code_points(_WORD_CHARACTER_PATTERN, code_points).repeat(sizes)
    return _ClassifiedText(offsets, data, word_mask, non_ascii_indices.take(lead_indices), code_points, sizes)


def _decode_code_points(utf8_bytes: IntArray) -> IntArray:
    return np.frombuffer(utf8_bytes.tobytes().decode().encode("utf-32-le"), np.uint32)


def _match_code_points(pattern: str, code_points: IntArray) -> BoolArray:
    return _build_lookup_table(pattern, 1 << int(code_points.max(initial=0)).bit_length()).take(code_points)


@cache
def _build_lookup_table(pattern: str, code_point_count: int) -> BoolArray:
    """Test each of the first `code_point_count` code points against the regular expression `pattern`."""
    characters = np.arange(code_point_count, dtype="<u4").tobytes().decode("utf-32-le", "replace")
    return pl.Series(list(characters)).str.contains(pattern).to_numpy()


def _find_word_boundaries(text: _ClassifiedText) -> tuple[IntArray, IntArray]:
    """Return the byte offsets at which the words start, and those at which they stop."""
    start_mask = np.append(False, text.word_mask[1:] > text.word_mask[:-1])
    stop_mask = np.append(False, text.word_mask[1:] < text.word_mask[:-1])
    unspaced_mask = _match_code_points(_UNSPACED_SCRIPT_PATTERN, text.multibyte_code_points)
    unspaced_starts = text.multibyte_starts[unspaced_mask]
    for boundaries in unspaced_starts, unspaced_starts + text.multibyte_sizes[unspaced_mask]:
        start_mask[boundaries] = text.word_mask[boundaries]
        stop_mask[boundaries] = text.word_mask[boundaries - 1]
    return np.flatnonzero(start_mask), np.flatnonzero(stop_mask)


def _hash_words(data: IntArray, starts: IntArray, sizes: IntArray) -> HashArray:
    """Hash each word in chunks of eight bytes. Most words are one chunk. XXH3 per word takes three times as long."""
    padded_data = np.append(data, np.zeros(8, np.uint8))
    uint64_by_offset = np.ndarray(len(data), "<u8", padded_data.data, strides=(1,))

    def hash_chunks(chunk_starts: IntArray, remaining_sizes: IntArray) -> HashArray:
        # The shift discards the bytes after the end of the word.
        shifts = (64 - 8 * np.minimum(remaining_sizes, 8)).view(np.uint64)
        return compute_splitmix64(uint64_by_offset[chunk_starts] << shifts)

    hashes = hash_chunks(starts, sizes)
    # Each further chunk of a long word is mixed with its offset in the word, so that the order of the chunks matters.
    long_indices = np.flatnonzero(sizes > 8)
    chunk_counts = (sizes[long_indices] - 1) // 8
    first_chunk_indices = np.cumsum(chunk_counts) - chunk_counts
    offsets = 8 * (1 + np.arange(chunk_counts.sum()) - first_chunk_indices.repeat(chunk_counts))
    chunk_hashes = hash_chunks(
        starts[long_indices].repeat(chunk_counts) + offsets, sizes[long_indices].repeat(chunk_counts) - offsets
    )
    mixed_hashes = compute_splitmix64(chunk_hashes + offsets.view(np.uint64))
    hashes[long_indices] += np.add.reduceat(mixed_hashes, first_chunk_indices)
    return hashes
