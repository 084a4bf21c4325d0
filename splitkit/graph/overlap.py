"""The overlap detector, which `check`, --keep, --time and --near all use.

A row overlaps an earlier split if one of its own values, or a similar value, occurs in a split with a lower index.
A chain through a third value does not count. The row's partner is the first row of the earliest such split.
"""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from splitkit.core.arrays import BoolArray, HashArray, IntArray, SplitIndexArray, iterate_chunks, take_unchecked
from splitkit.graph.incidence import Incidence, Relation
from splitkit.keys.key_hashes import KeyHashes, find_first_rows, find_rows_by_hash
from splitkit.keys.table_hashes import LinkBatch
lazy from splitkit.similarity.index import SimilarityIndex, SimilarPairs

# The split index of a row that takes no part in a search.
NO_SPLIT = 255
_SPLIT_SHIFT = np.uint64(32)

# Takes a split's index, its rows, and its overlapping rows by key. Returns the rows to exclude.
type LeakPolicy = Callable[[int, BoolArray, list[BoolArray]], BoolArray]


def select_overlaps(links: LinkBatch, row_splits: IntArray) -> LinkBatch:
    """Keep the links to a row in an earlier split.

    Each link must lead to the earliest holder of its value. The links of `iterate_links` do so if the rows are sorted
    by split, as files that are read one after another are. Such a search needs no incidence.
    """
    key_index, rows, partner_rows = links
    overlaps = np.flatnonzero(row_splits.take(partner_rows) < row_splits.take(rows))
    return key_index, rows.take(overlaps), partner_rows.take(overlaps)


def find_similar_overlaps(
    key_hashes: KeyHashes, index: SimilarityIndex, row_splits: IntArray
) -> tuple[SimilarPairs, IntArray, IntArray]:
    """Search `index` for the values that are similar to a value of an earlier split.

    The edge list cannot answer this, since it omits the pairs that a chain links already.

    Returns:
        One pair for each such value, the rows that have those values, and a partner for each row.
    """
    rows, hashes = key_hashes.get_pairs()
    earliest = pl.DataFrame({"value": hashes, "split": row_splits.take(rows)}).group_by("value").min()
    matches = index.find_earlier_matches(earliest["value"].to_numpy(), earliest["split"].to_numpy())
    if not len(matches):
        return matches, rows[:0], rows[:0]
    matching_rows = find_rows_by_hash(key_hashes, matches.left)
    partner_rows = find_first_rows(key_hashes, matches.right)[np.searchsorted(matches.left, matching_rows["value"])]
    return matches, matching_rows["row"].to_numpy(), partner_rows


def find_earliest_splits(relation: Relation, row_splits: SplitIndexArray) -> SplitIndexArray:
    """Return for each pair the earliest split that holds its value, which may be its own, or NO_SPLIT."""
    return (_find_earliest_rows(relation, row_splits) >> _SPLIT_SHIFT).astype(np.uint8).take(relation.value_ids)


def iterate_overlaps(incidence: Incidence, row_splits: SplitIndexArray) -> Iterator[LinkBatch]:
    """Yield each overlapping row with its partner, by key, for rows in any order."""
    for relation in incidence.relations:
        earliest_rows = _find_earliest_rows(relation, row_splits)
        pair_splits = relation.pairs.expand_to_pairs(row_splits)
        for chunk in iterate_chunks(len(pair_splits)):
            pair_indices = np.flatnonzero((pair_splits[chunk] > 0) & (pair_splits[chunk] != NO_SPLIT)) + chunk.start
            partner_rows = take_unchecked(earliest_rows, relation.value_ids.take(pair_indices)).astype(np.uint32)
            yield select_overlaps((relation.key_index, relation.pairs.get_rows(pair_indices), partner_rows), row_splits)
    for key, relation in zip(incidence.keys, incidence.key_relations, strict=True):
        if index := incidence.indexes.get(key.name):
            key_hashes = relation.pairs.mask_pairs(relation.pairs.expand_to_pairs(row_splits) != NO_SPLIT)
            yield relation.key_index, *find_similar_overlaps(key_hashes, index, row_splits)[1:]


def find_overlapping_rows(incidence: Incidence, query_mask: BoolArray, reference_mask: BoolArray) -> list[BoolArray]:
    """Return for each key the mask of the rows in `query_mask` that overlap those in `reference_mask`."""
    row_splits = np.full(incidence.row_count, NO_SPLIT, np.uint8)
    np.putmask(row_splits, query_mask, 1)
    np.putmask(row_splits, reference_mask, 0)
    overlap_masks = [np.zeros(incidence.row_count, bool) for _ in incidence.keys]
    for key_index, rows, _ in iterate_overlaps(incidence, row_splits):
        overlap_masks[key_index][rows] = True
    return overlap_masks


def find_leaking_rows(
    incidence: Incidence, row_splits: SplitIndexArray, split_count: int, policy: LeakPolicy | None = None
) -> BoolArray:
    """Return the rows to exclude so that none of the first `split_count` splits leaks from an earlier one.

    The splits are visited in order, because an excluded row makes no later row overlap. By default every overlapping
    row is excluded. A `policy` can permit some.
    """
    excluded_mask, reference_mask = np.zeros(len(row_splits), bool), row_splits == 0
    for split_index in range(1, split_count):
        split_mask = row_splits == split_index
        overlap_masks = find_overlapping_rows(incidence, split_mask, reference_mask)
        excluded_mask |= policy(split_index, split_mask, overlap_masks) if policy else np.any(overlap_masks, axis=0)
        reference_mask |= split_mask & ~excluded_mask
    return excluded_mask


def _find_earliest_rows(relation: Relation, row_splits: SplitIndexArray) -> HashArray:
    """Return by value id the minimum of (split, row) over the value's rows, packed into one integer."""
    pair_splits = relation.pairs.expand_to_pairs(row_splits)
    earliest_rows = np.full(len(pair_splits), np.uint64(NO_SPLIT) << _SPLIT_SHIFT)
    for chunk in iterate_chunks(len(pair_splits)):
        rows = relation.pairs.get_rows(np.arange(chunk.start, chunk.stop, dtype=np.uint32))
        np.minimum.at(
            earliest_rows, relation.value_ids[chunk], pair_splits[chunk].astype(np.uint64) << _SPLIT_SHIFT | rows
        )
    return earliest_rows
