"""The values of one key, as (row, hash) pairs. Every kind of key is reduced to this form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from splitkit.core.arrays import (
    MAX_ROW_COUNT,
    ArrayBuilder,
    BoolArray,
    HashArray,
    IntArray,
    gather_items,
    take_unchecked,
)
from splitkit.errors import InvalidInputError
from splitkit.values.hashing import NULL_HASH


@dataclass(frozen=True)
class KeyHashes:
    """The (row, hash) pairs of one key, in row order.

    The layout is dense if `row_indices` is None: pair i belongs to row i, and is NULL_HASH if that row has no value.
    Otherwise it is sparse, and a row has any number of pairs, none of them NULL_HASH.
    """

    hashes: HashArray
    row_indices: IntArray | None = None

    def get_rows(self, pair_indices: IntArray) -> IntArray:
        """Return the row of each of `pair_indices`."""
        return pair_indices if self.row_indices is None else take_unchecked(self.row_indices, pair_indices)

    def get_pairs(self) -> tuple[IntArray, HashArray]:
        """Return the row indices and hashes of the sparse layout."""
        if self.row_indices is not None:
            return self.row_indices, self.hashes
        row_indices = np.flatnonzero(self.hashes != NULL_HASH)
        return row_indices.astype(np.uint32), self.hashes.take(row_indices)

    def select_rows(self, row_mask: BoolArray) -> KeyHashes:
        """Keep only the rows in `row_mask`, and number them from 0."""
        if self.row_indices is None:
            return KeyHashes(self.hashes[row_mask])
        pair_mask = gather_items(row_mask, self.row_indices)
        row_numbers = gather_items(np.cumsum(row_mask, dtype=np.uint32), self.row_indices[pair_mask])
        return KeyHashes(self.hashes[pair_mask], row_numbers - np.uint32(1))

    def slice_rows(self, start: int, stop: int) -> KeyHashes:
        """Keep only the rows from `start` to `stop`, and number them from 0."""
        if self.row_indices is None:
            return KeyHashes(self.hashes[start:stop])
        pairs = slice(*np.searchsorted(self.row_indices, np.array([start, stop], np.uint32)))
        return KeyHashes(self.hashes[pairs], self.row_indices[pairs] - np.uint32(start))

    def mask_pairs(self, pair_mask: BoolArray) -> KeyHashes:
        """Remove the values outside `pair_mask`. The rows keep their indices."""
        if self.row_indices is None:
            hashes = np.subtract(pair_mask, 1, dtype=np.uint64)  # all bits set, which is NULL_HASH, outside the mask
            return KeyHashes(np.bitwise_or(hashes, self.hashes, out=hashes))
        return KeyHashes(self.hashes[pair_mask], self.row_indices[pair_mask])

    def expand_to_pairs[T: np.generic](self, row_items: NDArray[T]) -> NDArray[T]:
        """Convert an array with one item for each row into one with an item for each pair."""
        return row_items if self.row_indices is None else gather_items(row_items, self.row_indices)


def validate_row_limit(count: int) -> None:
    """Raise if `count` rows or pairs cannot be indexed by uint32."""
    if count > MAX_ROW_COUNT:
        cause = f"The input is over the limit of {MAX_ROW_COUNT:,} rows, or values of one key."
        raise InvalidInputError(cause, "Divide it first.")


class KeyHashesBuilder:
    """Concatenates the pairs of one key from consecutive batches."""

    def __init__(self, expected_pair_count: int = 0) -> None:
        self._hashes = ArrayBuilder(np.uint64, expected_pair_count)
        self._row_indices: ArrayBuilder | None = None

    def append_batch(self, batch: KeyHashes, first_row: int) -> None:
        if batch.row_indices is None and self._row_indices is None:
            self._hashes.append(batch.hashes)
            return
        if self._row_indices is None:  # a key can be a scalar in one file and a list in the next
            dense_pairs = KeyHashes(self._hashes.finish())
            self._hashes, self._row_indices = ArrayBuilder(np.uint64), ArrayBuilder(np.uint32)
            self.append_batch(dense_pairs, 0)
        row_indices, hashes = batch.get_pairs()
        self._hashes.append(hashes)
        self._row_indices.append(row_indices + np.uint32(first_row))

    def build_hashes(self) -> KeyHashes:
        hashes = self._hashes.finish()
        validate_row_limit(len(hashes))
        return KeyHashes(hashes, self._row_indices.finish() if self._row_indices else None)


def merge_key_hashes(sources: Sequence[KeyHashes]) -> KeyHashes:
    """Merge the pairs that several `sources` give to the same rows."""
    if len(sources) == 1:
        return sources[0]
    row_indices, hashes = map(np.concatenate, zip(*(source.get_pairs() for source in sources), strict=True))
    order = np.argsort(row_indices, kind="stable")
    return KeyHashes(hashes.take(order), row_indices.take(order))


def find_rows_by_hash(key_hashes: KeyHashes, query_hashes: HashArray) -> pl.DataFrame:
    """Return the `row` and `value` of each pair whose hash is among `query_hashes`, in row order."""
    row_indices, hashes = key_hashes.get_pairs()
    pairs = pl.DataFrame({"row": row_indices, "value": hashes})
    return pairs.filter(pl.col("value").is_in(pl.Series(query_hashes).implode()))


def find_first_rows(key_hashes: KeyHashes, query_hashes: HashArray) -> IntArray:
    """Return the first row that has each of `query_hashes`, all of which must occur."""
    firsts = find_rows_by_hash(key_hashes, query_hashes).unique("value", keep="first", maintain_order=True)
    return pl.Series(query_hashes).replace_strict(firsts["value"], firsts["row"], return_dtype=pl.UInt32).to_numpy()
