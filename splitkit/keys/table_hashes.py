"""The result of the scan stage: the hashes of a table's key values, and the edges between similar values.

Later stages ask two things of it. Links say which rows share a value. A row's identity is its smallest hash, which
gives each component a name that does not depend on row order, file format or thread count.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

import numpy as np
import polars as pl

from splitkit.config.column_resolver import normalize_column_name
from splitkit.config.key_syntax import MAX_KEY_COUNT
from splitkit.core.arrays import BoolArray, HashArray, IntArray, iterate_chunks
from splitkit.core.duplicates import find_duplicate_hashes
from splitkit.core.parallel import map_in_parallel
from splitkit.core.seeding import compute_splitmix64
from splitkit.keys.definitions import Key
from splitkit.keys.key_hashes import KeyHashes, find_rows_by_hash
from splitkit.keys.scan_counters import ScanCounters
from splitkit.values.hashing import NULL_HASH, combine_hashes

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import
    from splitkit.similarity.index import SimilarityIndex, SimilarPairs
    from splitkit.similarity.signatures import SignatureBatch

# Set in the identity of a row without a key value. No hash has this bit.
KEYLESS_BIT = np.uint64(2**63)
# The low bits of an identity hold the key's rank, so that user 7 and film 7 differ.
KEY_RANK_MASK = np.uint64(MAX_KEY_COUNT - 1)

# The index of a key, some rows, and for each of them another row with the same value of that key.
type LinkBatch = tuple[int, IntArray, IntArray]


class LinkSource(Protocol):
    """What the link stage needs to find the components of a table."""

    @property
    def row_count(self) -> int: ...

    @property
    def is_first_key_dense(self) -> bool:
        """Whether the first key gives no row more than one value."""

    def iterate_links(self) -> Iterator[LinkBatch]:
        """Link each row to the first row with the same value. Indices beyond the keys are of similarity edges."""

    def iterate_identities(self) -> Iterator[HashArray]:
        """Yield the identity of each row, in consecutive chunks."""


class HashedTable(LinkSource, Protocol):
    """The key hashes of a table, on this machine or on a cluster."""

    @property
    def keys(self) -> Sequence[Key]: ...

    @property
    def counters(self) -> ScanCounters: ...

    def collect_hashes(self) -> TableHashes:
        """Return the hashes on this machine."""


@dataclass(frozen=True)
class TableHashes:
    keys: Sequence[Key]
    key_hashes: list[KeyHashes]
    row_count: int
    first_row: int = 0
    """In one partition on a cluster: the index of its first row in the whole table."""
    counters: ScanCounters = field(default_factory=ScanCounters)
    indexes: dict[str, SimilarityIndex] = field(default_factory=dict)
    """By the name of each key with --near: the index of its values."""
    pending_signatures: list[tuple[str, SignatureBatch]] = field(default_factory=list)
    """In one batch or partition: the signatures that have yet to be added to `indexes`."""
    edges: dict[str, SimilarPairs] = field(default_factory=dict)
    """By the name of each key with --near: an edge list of similar values, once the indexes have been searched."""

    @property
    def is_first_key_dense(self) -> bool:
        return all(key_hashes.row_indices is None for key_hashes in self.key_hashes[:1])

    def collect_hashes(self) -> TableHashes:
        return self

    def slice_rows(self, start: int, stop: int) -> TableHashes:
        """Keep only the rows from `start` to `stop`, which are bounds of tables, and number them from 0."""
        key_hashes = [hashes.slice_rows(start, stop) for hashes in self.key_hashes]
        counters = self.counters.slice_rows(start, stop)
        return replace(self, key_hashes=key_hashes, row_count=stop - start, counters=counters)

    def select_rows(self, row_mask: BoolArray) -> TableHashes:
        """Keep only the rows in `row_mask`, and number them from 0."""
        key_hashes = [hashes.select_rows(row_mask) for hashes in self.key_hashes]
        return TableHashes(self.keys, key_hashes, int(row_mask.sum()), edges=self.edges)

    def select_keys(self, key_indices: Sequence[int]) -> TableHashes:
        """Keep only the keys at `key_indices`, each with its edges."""
        keys = [self.keys[index] for index in key_indices]
        return replace(self, keys=keys, key_hashes=[self.key_hashes[index] for index in key_indices])

    def iterate_edge_pairs(self, *, includes_all_rows: bool) -> Iterator[tuple[int, KeyHashes]]:
        """Yield each key's index with the incidence of rows and its edges, in which each edge has a hash of its own.

        The first row of each value is enough to link components. Dividing a component needs all rows.
        """
        for key_index, key in enumerate(self.keys):
            if (edges := self.edges.get(key.name)) is None:
                continue
            endpoints = np.concatenate([edges.left, edges.right])
            edge_hashes = np.tile(combine_hashes([edges.left, edges.right]), 2)
            rows = find_rows_by_hash(self.key_hashes[key_index], endpoints)
            if not includes_all_rows:
                rows = rows.unique("value", keep="first", maintain_order=True)
            pairs = rows.join(pl.DataFrame({"value": endpoints, "edge": edge_hashes}), "value").sort("row", "edge")
            yield key_index, KeyHashes(pairs["edge"].to_numpy(writable=True), pairs["row"].to_numpy(writable=True))

    def iterate_links(self) -> Iterator[LinkBatch]:
        edge_pairs = [pairs for _, pairs in self.iterate_edge_pairs(includes_all_rows=False)]
        for index, pairs in enumerate([*self.key_hashes, *edge_pairs]):
            for later_pairs, first_pairs in find_duplicate_hashes(pairs.hashes):
                yield index, pairs.get_rows(later_pairs), pairs.get_rows(first_pairs)

    def iterate_identities(self) -> Iterator[HashArray]:
        key_ranks = rank_keys(self.keys)
        return map_in_parallel(lambda chunk: self._compute_identities(key_ranks, chunk), iterate_chunks(self.row_count))

    def _compute_identities(self, key_ranks: list[int], chunk: slice) -> HashArray:
        """Return each row's smallest hash, or a hash of its index with KEYLESS_BIT if it has no value."""
        identities = np.full(chunk.stop - chunk.start, NULL_HASH)
        for key_hashes, rank in zip(self.key_hashes, key_ranks, strict=True):
            pairs = key_hashes.slice_rows(chunk.start, chunk.stop)
            ranked_hashes = pairs.hashes & ~KEY_RANK_MASK | np.uint64(rank)
            if pairs.row_indices is None:
                np.minimum(identities, ranked_hashes, out=identities)
            else:
                np.minimum.at(identities, pairs.row_indices, ranked_hashes)
        keyless_rows = np.flatnonzero(identities >= KEYLESS_BIT)
        identities[keyless_rows] = compute_splitmix64(keyless_rows + (self.first_row + chunk.start)) | KEYLESS_BIT
        return identities


def rank_keys(keys: Sequence[Key]) -> list[int]:
    """Rank `keys` by their column names, so that their order on the command line does not change a split."""
    column_names = [sorted(normalize_column_name(column.name) for column in key.columns) for key in keys]
    return [sorted(column_names).index(names) for names in column_names]


def find_keyless_rows(source: LinkSource) -> BoolArray:
    """Return the mask of the rows to which no key gives a value."""
    return np.concatenate([np.empty(0, bool), *(chunk >= KEYLESS_BIT for chunk in source.iterate_identities())])
