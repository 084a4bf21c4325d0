"""Validating that CSV text is regular: quoting is strict, each CR precedes an LF, and every row has the full width.

Polars parses regular text correctly even when it reads only a few columns, and silently misparses other text. This
validation therefore lets a scan skip most columns, and it must cost far less than parsing them.

The method is bit-parallel scanning, as in simdjson. One bitmap, with a bit per byte, marks the quotes, one the
separators and one the line feeds. A rule such as "a separator follows each closing quote" is then a shift and an AND,
which cover 64 bytes per word.
"""

from enum import Flag, auto

import numpy as np
import polars as pl
from numpy.typing import NDArray

from splitkit.core.arrays import IntArray

type Bitmap = NDArray[np.uint64]
"""Bit `i % 64` of word `i // 64` describes byte `i` of the text."""

QUOTE, CR, LF = b'"\r\n'
_ONE, _HIGH_BIT_INDEX = np.uint64(1), np.uint64(63)
_POLARS_CHUNK_BYTES = 1 << 20


class SyntaxFlags(Flag):
    """The syntax features of a block that the parser must handle. Concatenated blocks have the union of their flags."""

    NONE = 0
    QUOTES = auto()
    QUOTED_EMPTY = auto()
    """Some field may be an empty pair of quotes."""
    CARRIAGE_RETURNS = auto()
    """The text contains a CR."""
    IRREGULAR = auto()
    """The text failed validation, so the other flags are unknown."""


def measure_regular_records(
    data: bytes, separator: str, has_quoting: bool, column_count: int
) -> tuple[int, SyntaxFlags, int]:
    """Validate `data` up to its last LF, and measure its whole records.

    Returns:
        The offset after the last whole record, the syntax flags and the record count. The offset and the count are 0
        if the text is irregular or contains no whole record.
    """
    irregular_result, flags = (0, SyntaxFlags.IRREGULAR, 0), SyntaxFlags.NONE
    text = np.frombuffer(data, np.uint8, data.rfind(LF) + 1)
    separators, line_feeds = _build_bitmap(text, ord(separator)), _build_bitmap(text, LF)
    field_boundaries = field_terminators = separators | line_feeds
    if data.find(CR, 0, len(text)) >= 0:
        carriage_returns = _build_bitmap(text, CR)
        if (_shift_forward(carriage_returns) & ~line_feeds).any():
            return irregular_result
        flags, field_terminators = SyntaxFlags.CARRIAGE_RETURNS, field_boundaries | carriage_returns
    if has_quoting and data.find(QUOTE, 0, len(text)) >= 0:
        quotes = _build_bitmap(text, QUOTE)
        inside_quotes = _compute_prefix_xor(quotes)
        opening_quotes = quotes & inside_quotes
        after_closing_quotes = _shift_forward(quotes & ~inside_quotes)
        # Each quote must start a field, end a field, or be adjacent to the other quote of an escaped pair.
        valid_openings = _shift_forward(field_boundaries) | after_closing_quotes
        valid_openings[0] |= _ONE
        if (opening_quotes & ~valid_openings).any() or (after_closing_quotes & ~(field_terminators | quotes)).any():
            return irregular_result
        flags |= SyntaxFlags.QUOTES
        if (_shift_forward(opening_quotes) & quotes).any():
            flags |= SyntaxFlags.QUOTED_EMPTY
        separators, line_feeds = separators & ~inside_quotes, line_feeds & ~inside_quotes
    word_indices = np.flatnonzero(line_feeds != 0)
    line_feeds = line_feeds.take(word_indices)
    if not len(word_indices) or not _has_column_count(separators, line_feeds, word_indices, column_count):
        return irregular_result
    end_offset = int(word_indices[-1]) * 64 + int(line_feeds[-1]).bit_length()
    return end_offset, flags, int(np.bitwise_count(line_feeds).sum())


def find_record_ends(data: bytes, row_count: int) -> IntArray:
    """Find the offset after each record of `data`, which must be strictly quoted.

    Quotes are examined only if the number of line feeds differs from the expected `row_count`.
    """
    text = np.frombuffer(data, np.uint8)
    line_feed_offsets = np.flatnonzero(text == LF)
    if len(line_feed_offsets) != row_count:
        preceding_quote_counts = np.searchsorted(np.flatnonzero(text == QUOTE), line_feed_offsets)
        line_feed_offsets = line_feed_offsets[preceding_quote_counts % 2 == 0]
    return line_feed_offsets + 1


def _build_bitmap(text: NDArray[np.uint8], byte: int) -> Bitmap:
    """Build the bitmap of the occurrences of `byte`, with at least one spare bit for `_shift_forward`."""
    bitmap = np.empty((len(text) // 64 + 1) * 8, np.uint8)
    bitmap[-8:] = 0
    # Polars compares directly into bits, which takes NumPy two steps, but it has a higher overhead per call.
    if prefix_length := len(text) // _POLARS_CHUNK_BYTES * _POLARS_CHUNK_BYTES:
        match_mask = (pl.Series(text[:prefix_length]) == byte).to_arrow()
        bitmap[: prefix_length // 8] = np.frombuffer(match_mask.buffers()[1], np.uint8, prefix_length // 8)
    bitmap[prefix_length // 8 : (len(text) + 7) // 8] = np.packbits(text[prefix_length:] == byte, bitorder="little")
    return bitmap.view("<u8")


def _shift_forward(bitmap: Bitmap) -> Bitmap:
    """Mark the byte after each marked byte."""
    shifted = bitmap << _ONE
    shifted[1:] |= bitmap[:-1] >> _HIGH_BIT_INDEX
    return shifted


def _compute_prefix_xor(quotes: Bitmap) -> Bitmap:
    """Mark the bytes with an odd quote count so far: from each opening quote up to, but excluding, its closing one."""
    parity = quotes.copy()
    for shift in 1, 2, 4, 8, 16, 32:
        parity ^= parity << np.uint64(shift)
    # A word that starts inside quotes is inverted. Negating the carry of 1 gives a mask of all ones.
    parity[1:] ^= -np.bitwise_xor.accumulate(parity[:-1] >> _HIGH_BIT_INDEX)
    return parity


def _has_column_count(separators: Bitmap, line_feeds: Bitmap, word_indices: IntArray, column_count: int) -> bool:
    """Return whether the n-th line feed has exactly `n * (column_count - 1)` separators before it, for every n.

    `separators` is a whole bitmap, whereas `line_feeds` holds only its nonzero words, which are at `word_indices`.
    """
    # For each of those words, count the separators and the line feeds in all earlier words.
    separator_counts = np.cumsum(np.bitwise_count(separators), dtype=np.int64).take(word_indices)
    separators = separators.take(word_indices)
    separator_counts -= np.bitwise_count(separators)
    line_feed_counts = np.bitwise_count(line_feeds)
    line_numbers = np.cumsum(line_feed_counts, dtype=np.int64) - line_feed_counts
    # A word can contain several line feeds. Each iteration checks and clears the lowest one of every word.
    while len(line_feeds):
        line_numbers += 1
        lower_bits_mask = (line_feeds - _ONE) & ~line_feeds
        expected_counts = line_numbers * (column_count - 1)
        if (separator_counts + np.bitwise_count(separators & lower_bits_mask) != expected_counts).any():
            return False
        line_feeds = line_feeds & (line_feeds - _ONE)
        remaining_indices = np.flatnonzero(line_feeds)
        line_feeds, separators = line_feeds[remaining_indices], separators[remaining_indices]
        separator_counts, line_numbers = separator_counts[remaining_indices], line_numbers[remaining_indices]
    return True
