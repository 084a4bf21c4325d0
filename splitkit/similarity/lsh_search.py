"""The search for near-duplicate pairs in the buckets of LSH tables.

A pair matches if it shares a bucket, passes the Hamming filter and has an exact score of at least the threshold. All
three conditions depend only on its two values. No bucket is truncated: a pair is skipped only if the query does not
need it. `left`, `right` and `members` are arrays of value IDs, as `LshTables` defines them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from splitkit.core.arrays import BoolArray, Float64Array, IntArray
from splitkit.core.parallel import map_in_parallel
from splitkit.core.seeding import compute_splitmix64
from splitkit.similarity.lsh_tables import LshTables
from splitkit.similarity.metric import SimilarityMetric
from splitkit.similarity.pair_queries import PairQuery
from splitkit.similarity.record_store import iterate_chunks_by_size

BYTES_PER_CHUNK = 1 << 18
INITIAL_BATCH_SIZE = 256
# A dense search verifies every pair in a bucket up to this size, and only adjacent members in a larger one.
MAX_DENSE_BUCKET_SIZE = 32
MAX_BANDS_PER_ROUND = 8

type ScoredPairs = tuple[IntArray, IntArray, Float64Array]
"""The left value, the right value and the score of each pair."""


@dataclass(frozen=True)
class LshSearch:
    """A search among the values `value_ids`. With `is_dense`, it also reports pairs that the query does not need."""

    tables: LshTables
    metric: SimilarityMetric
    value_ids: IntArray
    is_dense: bool = False

    def find_pairs(self, query: PairQuery) -> ScoredPairs:
        """Find the matching pairs that `query` needs.

        Values that fill in a common template are searched once, as one large bucket. The bands follow in rounds. Each
        band starts from a copy of the query as the previous round left it, so the thread count has no effect.
        """
        band_count = len(self.tables.band_keys)
        template_ids = self.tables.find_template_values(self.value_ids)
        template_mask = np.zeros(len(self.tables.hashes), bool)
        template_mask[template_ids] = True
        searcher = _BucketSearcher(
            self.tables,
            self.metric,
            query,
            lambda left, right: self.tables.compute_collision_mask(left, right, band_count),
        )
        if len(template_ids):
            searcher.search_large_bucket(template_ids)
        matches = searcher.matches
        start = 0
        while start < band_count:
            # The rounds have 2, 2, 4, 8, 8, ... bands.
            stop = min(start + min(max(start, 2), MAX_BANDS_PER_ROUND), band_count)
            results = map_in_parallel(
                lambda band: self._search_band(band, query.copy(), template_mask), range(start, stop)
            )
            # `list` waits for the whole round, so that no band copies the query after it has changed.
            for left, right, scores in list(results):
                query.record_matches(left, right)
                matches.append((left, right, scores))
            start = stop
        return concatenate_pairs(matches)

    def _search_band(self, band: int, query: PairQuery, template_mask: BoolArray) -> ScoredPairs:
        """Search the buckets of one band, for the pairs that share no bucket in an earlier band."""
        searcher = _BucketSearcher(
            self.tables, self.metric, query, lambda left, right: ~self.tables.compute_collision_mask(left, right, band)
        )
        members, sizes = self.tables.find_buckets(band, self.value_ids)
        if self.is_dense:
            searcher.search_dense_pairs(members, sizes)
        starts = np.cumsum(sizes) - sizes
        only_template_mask = np.logical_and.reduceat(template_mask.take(members), starts)
        pending_mask = query.compute_pending_mask(members, starts) & ~only_template_mask
        large_mask = sizes > self.metric.large_bucket_threshold
        small_mask = pending_mask & ~large_mask
        searcher.search_small_buckets(members[small_mask.repeat(sizes)], sizes[small_mask])
        for bucket in np.flatnonzero(pending_mask & large_mask):
            searcher.search_large_bucket(members[starts[bucket] :][: sizes[bucket]])
        return concatenate_pairs(searcher.matches)


@dataclass(frozen=True)
class _BucketSearcher:
    """Filters and verifies the pairs inside buckets, and records the matches in `matches` and in `query`.

    Several buckets are passed as their concatenated `members` and their `sizes`.
    """

    tables: LshTables
    metric: SimilarityMetric
    query: PairQuery
    compute_ownership_mask: Callable[[IntArray, IntArray], BoolArray]
    """Selects the candidate pairs that this searcher is responsible for, so that no two bands verify the same pair."""
    matches: list[ScoredPairs] = field(default_factory=list)

    def search_dense_pairs(self, members: IntArray, sizes: IntArray) -> None:
        """Verify the pairs of a dense search, whether or not the query needs them."""
        successor_counts = _count_successors(sizes)
        max_offsets = np.where((sizes <= MAX_DENSE_BUCKET_SIZE).repeat(sizes), successor_counts, successor_counts > 0)
        for left, right in self._iterate_passing_pairs(members, max_offsets):
            self._verify_pairs(left, right)

    def search_small_buckets(self, members: IntArray, sizes: IntArray) -> None:
        for left, right in self._iterate_passing_pairs(members, _count_successors(sizes)):
            self._verify_needed_pairs(left, right)

    def search_large_bucket(self, members: IntArray) -> None:
        """Search one bucket in the blocks of pairs that the query chooses, with sketches refined for its members."""
        sketches = self.metric.refine_sketches(
            self.tables.sketches.take(members), lambda: self.tables.iterate_records(members, BYTES_PER_CHUNK)
        )
        prefilter = sketches.build_prefilter()
        for row_indices, column_indices in self.query.iterate_pair_blocks(members):
            left_indices, right_indices = sketches.find_passing_pairs(row_indices, column_indices, prefilter)
            # Shuffling makes the first pairs that are verified cover as many values as possible.
            order = np.argsort(compute_splitmix64(np.arange(len(left_indices))))
            self._verify_needed_pairs(members[left_indices[order]], members[right_indices[order]])

    def _iterate_passing_pairs(self, members: IntArray, max_offsets: IntArray) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the pairs (`members[i]`, `members[i + offset]`) that pass the Hamming filter, in all buckets at once.

        `offset` runs from 1 to `max_offsets[i]`. A batch is yielded whenever it reaches a power of two.
        """
        sketches = self.tables.sketches.take(members)
        indices = np.flatnonzero(max_offsets)
        offset = 1
        left_arrays, right_arrays = [], []
        while len(indices):
            passing_indices = indices[sketches.compute_pass_mask(indices, indices + offset)]
            left_arrays.append(members[passing_indices])
            right_arrays.append(members[passing_indices + offset])
            indices = indices.compress(max_offsets.take(indices) > offset)
            if offset.bit_count() == 1 or not len(indices):
                yield np.concatenate(left_arrays), np.concatenate(right_arrays)
                left_arrays, right_arrays = [], []
            offset += 1

    def _verify_needed_pairs(self, left: IntArray, right: IntArray) -> None:
        """Verify pairs in batches that double in size, because each batch can make many later pairs unnecessary."""
        batch_size = INITIAL_BATCH_SIZE
        left, right = self.query.select_needed_pairs(left, right)
        while len(left):
            self._verify_pairs(left[:batch_size], right[:batch_size])
            left, right = self.query.select_needed_pairs(left[batch_size:], right[batch_size:])
            batch_size *= 2

    def _verify_pairs(self, left: IntArray, right: IntArray) -> None:
        """Compute the exact scores of the pairs that this searcher owns, and record those that reach the threshold."""
        ownership_mask = self.compute_ownership_mask(left, right)
        left, right = left[ownership_mask], right[ownership_mask]
        pair_sizes = self.tables.get_record_sizes(left) + self.tables.get_record_sizes(right)
        for chunk in iterate_chunks_by_size(pair_sizes, BYTES_PER_CHUNK):
            scores = self.metric.compute_scores(
                self.tables.read_records(left[chunk]), self.tables.read_records(right[chunk])
            )
            match_mask = scores >= self.metric.threshold
            self.matches.append((left[chunk][match_mask], right[chunk][match_mask], scores[match_mask]))
            self.query.record_matches(left[chunk][match_mask], right[chunk][match_mask])


def concatenate_pairs(results: list[ScoredPairs]) -> ScoredPairs:
    """Concatenate `results`, which may be empty."""
    no_pairs = np.empty(0, np.uint32), np.empty(0, np.uint32), np.empty(0)
    left, right, scores = map(np.concatenate, zip(no_pairs, *results, strict=True))
    return left, right, scores


def _count_successors(bucket_sizes: IntArray) -> IntArray:
    """Count, for each member, the members that follow it in its bucket."""
    return np.cumsum(bucket_sizes).repeat(bucket_sizes) - np.arange(1, int(bucket_sizes.sum()) + 1)
