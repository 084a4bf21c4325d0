"""The queries that an LSH search answers. A query tracks the matches so far, and tells the search which pairs to skip.

`left`, `right` and `members` are arrays of value IDs, which are indices into the LSH tables.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from splitkit.core.arrays import BoolArray, IntArray
from splitkit.core.union_find import UnionFind

MIN_PAIRS_PER_BLOCK = 1 << 14
MAX_PAIRS_PER_BLOCK = 1 << 26


class PairQuery(ABC):
    @abstractmethod
    def copy(self) -> PairQuery:
        """Return an independent query with the same state. Several threads may call this at once."""

    @abstractmethod
    def compute_pending_mask(self, members: IntArray, bucket_starts: IntArray) -> BoolArray:
        """Test whether each bucket can still contain a needed pair. `bucket_starts` are offsets into `members`."""

    @abstractmethod
    def select_needed_pairs(self, left: IntArray, right: IntArray) -> tuple[IntArray, IntArray]:
        """Return the pairs that would add information if they matched, oriented as they are to be reported."""

    @abstractmethod
    def record_matches(self, left: IntArray, right: IntArray) -> None:
        """Update the state with verified near-duplicate pairs."""

    @abstractmethod
    def iterate_pair_blocks(self, members: IntArray) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield blocks of one bucket's pair matrix until they have covered every needed pair.

        A block is a short array of row indices and a long array of column indices, both into `members`. Each block
        reflects the matches that were recorded since the previous one.
        """


class ConnectivityQuery(PairQuery):
    """Needs enough pairs to find the connected components, so it skips the pairs that are already connected."""

    def __init__(self, value_count: int) -> None:
        self._components = UnionFind(value_count)

    def copy(self) -> ConnectivityQuery:
        query = ConnectivityQuery(0)
        query._components = self._components.copy_sets()
        return query

    def compute_pending_mask(self, members: IntArray, bucket_starts: IntArray) -> BoolArray:
        roots = self._components.find_roots(members)
        return np.minimum.reduceat(roots, bucket_starts) < np.maximum.reduceat(roots, bucket_starts)

    def select_needed_pairs(self, left: IntArray, right: IntArray) -> tuple[IntArray, IntArray]:
        needed_mask = self._components.find_roots(left) != self._components.find_roots(right)
        left, right = left[needed_mask], right[needed_mask]
        return np.minimum(left, right), np.maximum(left, right)

    def record_matches(self, left: IntArray, right: IntArray) -> None:
        self._components.merge_sets(left, right)

    def iterate_pair_blocks(self, members: IntArray) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield rows only for the members outside the largest component, because each needed pair has one of them."""
        remaining_indices = np.arange(len(members))
        row_count = 0
        while len(remaining_indices) > 1:
            roots = self._components.find_roots(members[remaining_indices])
            distinct_roots, component_sizes = np.unique(roots, return_counts=True)
            if len(distinct_roots) == 1:
                return
            row_count = _choose_next_row_count(row_count, len(remaining_indices))
            row_positions = np.flatnonzero(roots != distinct_roots[component_sizes.argmax()])[:row_count]
            yield remaining_indices[row_positions], remaining_indices
            remaining_indices = np.delete(remaining_indices, row_positions)


@dataclass(frozen=True)
class EarlierMatchQuery(PairQuery):
    """Needs, for each value (`left`), one near-duplicate of a lower rank (`right`)."""

    rank_by_id: IntArray
    matched_mask: BoolArray

    def copy(self) -> EarlierMatchQuery:
        return EarlierMatchQuery(self.rank_by_id, self.matched_mask.copy())

    def compute_pending_mask(self, members: IntArray, bucket_starts: IntArray) -> BoolArray:
        ranks = self.rank_by_id.take(members)
        unmatched_ranks = np.where(self.matched_mask.take(members), 0, ranks)
        return np.minimum.reduceat(ranks, bucket_starts) < np.maximum.reduceat(unmatched_ranks, bucket_starts)

    def select_needed_pairs(self, left: IntArray, right: IntArray) -> tuple[IntArray, IntArray]:
        left_ranks, right_ranks = self.rank_by_id.take(left), self.rank_by_id.take(right)
        later_ids = np.where(left_ranks > right_ranks, left, right)
        earlier_ids = np.where(left_ranks > right_ranks, right, left)
        needed_mask = (left_ranks != right_ranks) & ~self.matched_mask.take(later_ids)
        return later_ids[needed_mask], earlier_ids[needed_mask]

    def record_matches(self, left: IntArray, right: IntArray) -> None:
        self.matched_mask[left] = True

    def iterate_pair_blocks(self, members: IntArray) -> Iterator[tuple[IntArray, IntArray]]:
        """Pair the members of each rank, from the lowest, with the unmatched members of all higher ranks."""
        ranks = self.rank_by_id.take(members)
        for rank in np.unique(ranks)[:-1]:
            remaining_indices = np.flatnonzero(ranks == rank)
            row_count = 0
            while len(remaining_indices):
                unmatched_indices = np.flatnonzero((ranks > rank) & ~self.matched_mask.take(members))
                if not len(unmatched_indices):
                    return
                row_count = _choose_next_row_count(row_count, len(unmatched_indices))
                yield remaining_indices[:row_count], unmatched_indices
                remaining_indices = remaining_indices[row_count:]


def _choose_next_row_count(row_count: int, column_count: int) -> int:
    """Grow the blocks fourfold. They start small, because in a template the first value can match all the others."""
    return max(1, MIN_PAIRS_PER_BLOCK // column_count, min(4 * row_count, MAX_PAIRS_PER_BLOCK // column_count))
