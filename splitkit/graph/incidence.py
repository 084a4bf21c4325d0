"""The incidence of rows and values: which row has which value, with an integer id for each distinct value.

Building it sorts the hashes once. Components, overlaps and the graphs of subsets then follow without another sort.
A similarity edge is incident to the rows of both its values, so the algorithms on rows treat it like a value.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from splitkit.core.arrays import MAX_ROW_COUNT, BoolArray, HashArray, IntArray, gather_items, iterate_chunks
from splitkit.core.duplicates import find_duplicate_hashes
from splitkit.keys.definitions import Key
from splitkit.keys.key_hashes import KeyHashes
from splitkit.keys.table_hashes import LinkBatch, TableHashes
from splitkit.values.hashing import NULL_HASH

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import
    from splitkit.similarity.index import SimilarityIndex


@dataclass(frozen=True)
class Relation:
    """The (row, value) pairs of one key, or the (row, edge) pairs of its similarity edges."""

    key_index: int
    pairs: KeyHashes
    value_ids: IntArray
    """For each pair, the index of the first pair with the same hash."""

    def select_pairs(self, pair_mask: BoolArray) -> Relation:
        """Keep only the pairs in `pair_mask`, in the sparse layout. The rows keep their indices."""
        pair_indices = np.flatnonzero(pair_mask & (self.pairs.hashes != NULL_HASH))
        old_ids = self.value_ids.take(pair_indices)
        new_ids = np.full(len(pair_mask), MAX_ROW_COUNT, np.uint32)
        np.minimum.at(new_ids, old_ids, np.arange(len(old_ids), dtype=np.uint32))
        row_indices = self.pairs.get_rows(pair_indices).astype(np.uint32, copy=False)
        pairs = KeyHashes(self.pairs.hashes.take(pair_indices), row_indices)
        return Relation(self.key_index, pairs, gather_items(new_ids, old_ids))


@dataclass(frozen=True)
class Incidence:
    keys: Sequence[Key]
    relations: list[Relation]
    """One for each key, and then one for the edges of each key with --near."""
    row_count: int
    indexes: dict[str, SimilarityIndex]

    @property
    def key_relations(self) -> list[Relation]:
        return self.relations[: len(self.keys)]

    @property
    def is_first_key_dense(self) -> bool:
        return all(relation.pairs.row_indices is None for relation in self.relations[:1])

    def iterate_links(self) -> Iterator[LinkBatch]:
        for index, relation in enumerate(self.relations):
            for chunk in iterate_chunks(len(relation.value_ids)):
                is_repeat = relation.value_ids[chunk] != np.arange(chunk.start, chunk.stop, dtype=np.uint32)
                repeats = np.flatnonzero(is_repeat) + chunk.start
                yield index, relation.pairs.get_rows(repeats), relation.pairs.get_rows(relation.value_ids.take(repeats))

    def iterate_identities(self) -> Iterator[HashArray]:
        key_hashes = [relation.pairs for relation in self.key_relations]
        return TableHashes(self.keys, key_hashes, self.row_count).iterate_identities()

    def mask_pairs(self, pair_masks: Iterable[BoolArray]) -> Incidence:
        """Remove the pairs outside each relation's mask. The rows keep their indices."""
        masks = zip(self.relations, pair_masks, strict=True)
        return replace(self, relations=[relation.select_pairs(pair_mask) for relation, pair_mask in masks])

    def mask_rows(self, row_mask: BoolArray) -> Incidence:
        """Remove the values of the rows outside `row_mask`, which then link nothing."""
        return self.mask_pairs(relation.pairs.expand_to_pairs(row_mask) for relation in self.relations)

    def select_rows(self, row_mask: BoolArray) -> Incidence:
        """Keep only the rows in `row_mask`, and number them from 0."""
        relations = self.mask_rows(row_mask).relations
        relations = [replace(relation, pairs=relation.pairs.select_rows(row_mask)) for relation in relations]
        return replace(self, relations=relations, row_count=int(row_mask.sum()))

    def truncate_rows(self, row_count: int) -> Incidence:
        """Keep only the first `row_count` rows. Their value ids stay valid, since an id is that of an earlier pair."""
        relations = []
        for relation in self.relations:
            pairs = relation.pairs.slice_rows(0, row_count)
            relations.append(Relation(relation.key_index, pairs, relation.value_ids[: len(pairs.hashes)]))
        return replace(self, relations=relations, row_count=row_count)


def build_incidence(hashes: TableHashes, *, expands_edges: bool = False) -> Incidence:
    """Number the distinct values and edges of `hashes`.

    With `expands_edges`, an edge is incident to all rows of its two values, and not just to the first row of each.
    """
    relations = []
    for key_index, pairs in *enumerate(hashes.key_hashes), *hashes.iterate_edge_pairs(includes_all_rows=expands_edges):
        value_ids = np.arange(len(pairs.hashes), dtype=np.uint32)
        for later_pairs, first_pairs in find_duplicate_hashes(pairs.hashes):
            value_ids[later_pairs] = first_pairs
        relations.append(Relation(key_index, pairs, value_ids))
    return Incidence(hashes.keys, relations, hashes.row_count, hashes.indexes)
