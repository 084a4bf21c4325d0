"""Sort-based detection of equal values in arrays of 63-bit hashes."""

from collections.abc import Iterator

import numpy as np

from splitkit.core.arrays import (
    HashArray,
    IntArray,
    find_run_starts,
    iterate_chunks,
    process_chunks,
    sort_in_parallel,
    sort_pairs,
    take_unchecked,
)
from splitkit.core.parallel import map_in_parallel
from splitkit.core.seeding import compute_splitmix64


def find_duplicate_hashes(hashes: HashArray) -> Iterator[tuple[IntArray, IntArray]]:
    """Find each hash that has occurred at a lower index. Values of 2**63 or more are ignored.

    `sort` is ten times faster than `argsort`, so the low bits of each hash are replaced with its index. After sorting,
    hashes with the same high bits form a run in index order, and each is compared in full with the first of its run.

    Yields:
        Batches of the indices of duplicates, and the indices of their first occurrences. Within a batch, the
        duplicates of one hash are adjacent.
    """
    if len(hashes) < 2:
        return
    index_mask = np.uint64(2 ** (len(hashes) - 1).bit_length() - 1)
    packed = np.empty(len(hashes), np.uint64)

    def pack_chunk(chunk: slice) -> None:
        np.bitwise_and(hashes[chunk], ~index_mask, out=packed[chunk])
        packed[chunk] |= np.arange(chunk.start, chunk.stop, dtype=np.uint64)

    process_chunks(pack_chunk, len(hashes))
    sort_in_parallel(packed)

    def match_chunk(chunk: slice) -> tuple[IntArray, IntArray, IntArray]:
        """Return the indices of duplicates, of their first occurrences, and of collisions in the high bits."""
        # The first run may start in an earlier chunk. In that case, its first item is prepended.
        run_start = np.searchsorted(packed, packed[chunk.start] & ~index_mask)
        items = packed[chunk] if run_start == chunk.start else np.concatenate([packed[[run_start]], packed[chunk]])
        # A pair is two adjacent items with the same high bits. Consecutive pairs belong to the same run.
        pair_offsets = np.flatnonzero((items[1:] ^ items[:-1]) <= index_mask)
        run_start_mask = np.diff(pair_offsets, prepend=-2) != 1
        run_ids = np.cumsum(run_start_mask) - 1
        candidate_indices = (items[1:].take(pair_offsets) & index_mask).view(np.int64)
        first_index_by_run = (items.take(pair_offsets.compress(run_start_mask)) & index_mask).view(np.int64)
        first_indices = first_index_by_run.take(run_ids)
        first_hash_by_run = take_unchecked(hashes, first_index_by_run)
        equal_mask = take_unchecked(hashes, candidate_indices) == first_hash_by_run.take(run_ids)
        if equal_mask.all():
            return candidate_indices, first_indices, candidate_indices[:0]
        return candidate_indices[equal_mask], first_indices[equal_mask], candidate_indices[~equal_mask]

    valid_count = int(np.searchsorted(packed, np.uint64(2**63)))
    collision_batches: list[IntArray] = [np.empty(0, np.int64)]
    for duplicate_indices, first_indices, collisions in map_in_parallel(match_chunk, iterate_chunks(valid_count)):
        collision_batches.append(collisions)
        yield duplicate_indices, first_indices
    # The colliding hashes differ from the first of their run, but they may equal each other.
    collision_indices = np.sort(np.concatenate(collision_batches))
    for duplicate_indices, first_indices in find_duplicate_hashes(hashes[collision_indices]):
        yield collision_indices[duplicate_indices], collision_indices[first_indices]


def _collect_duplicates(hashes: HashArray) -> tuple[IntArray, IntArray]:
    """Concatenate the batches of `find_duplicate_hashes`."""
    no_indices = np.empty(0, np.int64)
    duplicate_batches, first_batches = zip((no_indices, no_indices), *find_duplicate_hashes(hashes), strict=True)
    return np.concatenate(duplicate_batches), np.concatenate(first_batches)


def pair_equal_hashes(left_hashes: HashArray, right_hashes: HashArray) -> tuple[IntArray, IntArray]:
    """Return the indices of equal hashes in both arrays. The n-th copy on the left pairs with the n-th on the right."""
    right_indices, left_indices = _collect_duplicates(
        np.concatenate([disambiguate_hashes(left_hashes), disambiguate_hashes(right_hashes)])
    )
    return left_indices, right_indices - len(left_hashes)


def disambiguate_hashes(hashes: HashArray) -> HashArray:
    """Make `hashes` distinct by rehashing the n-th duplicate of each value with n. The input is not modified."""
    duplicate_indices, first_indices = _collect_duplicates(hashes)
    first_indices, duplicate_indices = sort_pairs(first_indices, duplicate_indices)
    run_starts = find_run_starts(first_indices)
    ranks = np.arange(len(first_indices)) - np.repeat(run_starts, np.diff(run_starts, append=len(first_indices)))
    result = hashes.copy()
    # The shift keeps the new hashes below 2**63.
    result[duplicate_indices] = compute_splitmix64(compute_splitmix64(ranks) ^ hashes[duplicate_indices]) >> np.uint64(
        1
    )
    return result
