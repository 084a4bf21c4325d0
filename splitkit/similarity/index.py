"""The LSH index of one key: it collects the signatures of the key's values, and finds near-duplicates among them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from splitkit.core.arrays import ArrayBuilder, Float64Array, HashArray, IntArray, find_run_starts
from splitkit.core.parallel import map_in_parallel
from splitkit.similarity.hamming_filter import HammingSketches
from splitkit.similarity.kinds import SimilarityKind, get_short_text_threshold
from splitkit.similarity.lsh_search import LshSearch, ScoredPairs, concatenate_pairs
from splitkit.similarity.lsh_tables import LshTables
from splitkit.similarity.pair_queries import ConnectivityQuery, EarlierMatchQuery
from splitkit.similarity.record_store import RecordStore
from splitkit.similarity.signatures import SECOND_VIEW_BIT, SignatureBatch, build_metric
lazy from splitkit.similarity.hyperplane_lsh import unify_vector_lengths


@dataclass(frozen=True)
class SimilarPairs:
    """The value hashes and the score of each near-duplicate pair, sorted by `left`."""

    left: HashArray
    right: HashArray
    score: Float64Array

    def __len__(self) -> int:
        return len(self.score)


class SimilarityIndex:
    """Add all signatures first, then search any number of times. Closing the index deletes its temporary file."""

    def __init__(self, kind: SimilarityKind, threshold: float) -> None:
        self.kind = kind
        self.threshold = threshold
        self._metric = build_metric(kind, threshold)
        self._hashes = ArrayBuilder(np.uint64)
        self._band_keys: list[ArrayBuilder] = []
        self._sketch_words: list[ArrayBuilder] = []
        self._sketch_radii = ArrayBuilder(np.float32)
        self._unreadable_hashes = [np.empty(0, np.uint64)]
        self._vector_length: int | None = None
        self._record_store = RecordStore()
        # An index of documents also compares its short values as text, in a second index.
        self._short_text_index: SimilarityIndex | None = None
        # The first search moves the contents of the array builders into the tables.
        self._tables: LshTables | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._record_store.close()
        if self._short_text_index:
            self._short_text_index.close()

    def add_signatures(self, batch: SignatureBatch) -> None:
        """Add a batch that was computed for this kind and threshold. A value may occur in several batches."""
        if self._tables is not None:
            raise RuntimeError("Cannot add signatures to an index after its first search.")
        if batch.vector_length:
            self._vector_length = unify_vector_lengths(self._vector_length, batch.vector_length)
        self._unreadable_hashes.append(batch.unreadable_hashes)
        if batch.short_text_batch and batch.short_text_batch.chunks:
            threshold = get_short_text_threshold(self.threshold)
            self._short_text_index = self._short_text_index or SimilarityIndex("text", threshold)
            self._short_text_index.add_signatures(batch.short_text_batch)
        for hashes, signatures in batch.chunks:
            self._hashes.append(hashes)
            _append_columns(self._band_keys, signatures.band_keys)
            _append_columns(self._sketch_words, signatures.sketches.words)
            self._sketch_radii.append(signatures.sketches.radii)
            self._record_store.append(signatures.records)

    @property
    def unreadable_hashes(self) -> HashArray:
        """The distinct hashes of the images that could not be decoded."""
        return np.unique(np.concatenate(self._unreadable_hashes))

    def find_spanning_pairs(self, threshold: float | None = None, dense: bool = False) -> SimilarPairs:
        """Find enough near-duplicate pairs to give the same connected components as all of them would.

        Args:
            threshold: The minimum score. It defaults to the index's threshold, and must not be lower.
            dense: Also return pairs that are already connected, except in buckets that have too many.

        Returns:
            Each pair once, with `left < right`.
        """
        threshold = self.threshold if threshold is None else threshold
        if threshold < self.threshold:
            raise ValueError(f"threshold is {threshold}, but the signatures require at least {self.threshold}.")
        tables, metric = self._get_tables(), self._metric
        if threshold > self.threshold:
            metric = build_metric(self.kind, threshold)
            radii = tables.sketches.radii * (metric.radius_scale / self._metric.radius_scale)
            tables = replace(tables, sketches=HammingSketches(tables.sketches.words, radii))
        value_ids = np.arange(len(tables.hashes), dtype=np.uint32)
        id_pairs = LshSearch(tables, metric, value_ids, dense).find_pairs(ConnectivityQuery(len(value_ids)))
        left, right, scores = _convert_to_hash_pairs(id_pairs, tables)
        results: list[ScoredPairs] = [(np.minimum(left, right), np.maximum(left, right), scores)]
        if self._short_text_index:
            pairs = self._short_text_index.find_spanning_pairs(get_short_text_threshold(threshold), dense)
            results.append((pairs.left, pairs.right, pairs.score))
        return _deduplicate_pairs(results, unique_by=["left", "right"])

    def find_earlier_matches(self, hashes: HashArray, ranks: IntArray) -> SimilarPairs:
        """Find one near-duplicate of a lower rank (`right`) for each value that has any (`left`).

        Only the values in `hashes` are searched, and `ranks` is parallel to it. A match is direct, never transitive.
        """
        tables = self._get_tables()
        if self.kind == "images":
            hashes, ranks = np.append(hashes, hashes | SECOND_VIEW_BIT), np.tile(ranks, 2)
        order = np.argsort(hashes)
        hashes, ranks = hashes[order], ranks[order]
        positions = np.searchsorted(tables.hashes, hashes)
        indexed_mask = positions < len(tables.hashes)
        indexed_mask[indexed_mask] = tables.hashes[positions[indexed_mask]] == hashes[indexed_mask]
        value_ids = positions[indexed_mask].astype(np.uint32)
        rank_by_id = np.zeros(len(tables.hashes), np.uint32)
        rank_by_id[value_ids] = ranks[indexed_mask]
        query = EarlierMatchQuery(rank_by_id, matched_mask=np.zeros(len(rank_by_id), bool))
        results = [_convert_to_hash_pairs(LshSearch(tables, self._metric, value_ids).find_pairs(query), tables)]
        if self._short_text_index:
            pairs = self._short_text_index.find_earlier_matches(hashes, ranks)
            results.append((pairs.left, pairs.right, pairs.score))
        return _deduplicate_pairs(results, unique_by=["left"])

    def _get_tables(self) -> LshTables:
        """Return the LSH tables. The first call builds them, with one entry for each distinct hash."""
        if self._tables is None:
            hashes = self._hashes.finish()
            order = np.argsort(hashes)
            order = order[find_run_starts(hashes[order])]
            words = np.array(_finish_rows(self._sketch_words, order), np.uint64)
            words = words.reshape(len(words), len(order))
            sketches = HammingSketches(words, self._sketch_radii.finish()[order])
            self._record_store.finish_writing()
            band_keys = _finish_rows(self._band_keys, order)
            self._tables = LshTables(hashes[order], band_keys, sketches, self._record_store, order.astype(np.uint32))
        return self._tables


def _append_columns(row_builders: list[ArrayBuilder], matrix: IntArray) -> None:
    """Append each row of `matrix` to its builder. The first call creates the builders."""
    if not row_builders:
        row_builders.extend(ArrayBuilder(matrix.dtype) for _ in matrix)
    for builder, row in zip(row_builders, matrix, strict=True):
        builder.append(row)


def _finish_rows(row_builders: list[ArrayBuilder], order: IntArray) -> list[IntArray]:
    """Return `row[order]` for each row. This empties `row_builders`, to free each row as soon as it is copied."""
    popped_builders = (row_builders.pop(0) for _ in range(len(row_builders)))
    return list(map_in_parallel(lambda builder: builder.finish().take(order), popped_builders))


def _convert_to_hash_pairs(id_pairs: ScoredPairs, tables: LshTables) -> ScoredPairs:
    """Replace value IDs with value hashes, and drop the pairs that consist of the two views of one image."""
    left_ids, right_ids, scores = id_pairs
    left, right = (tables.hashes[value_ids] & ~SECOND_VIEW_BIT for value_ids in (left_ids, right_ids))
    distinct_mask = left != right
    return left[distinct_mask], right[distinct_mask], scores[distinct_mask]


def _deduplicate_pairs(results: list[ScoredPairs], unique_by: list[str]) -> SimilarPairs:
    """Merge `results`, and keep the highest-scoring pair among those that are equal in the columns `unique_by`."""
    pairs = pl.DataFrame(concatenate_pairs(results), schema=["left", "right", "score"], orient="col")
    pairs = pairs.sort("left", "score", "right", descending=[False, True, False])
    pairs = pairs.unique(unique_by, keep="first", maintain_order=True)
    return SimilarPairs(*(column.to_numpy(writable=True) for column in pairs))
