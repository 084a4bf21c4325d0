"""The hash tables of LSH banding. Each band is one table, and a bucket is the values that have the same key in it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from splitkit.core.arrays import BoolArray, HashArray, IntArray, find_run_starts, sort_pairs
from splitkit.similarity.hamming_filter import HammingSketches
from splitkit.similarity.record_store import RecordArray, RecordStore, iterate_chunks_by_size

TEMPLATE_SAMPLE_SIZE = 2048
# A bucket with more than this fraction of the sample is a heavy hitter, and is attributed to a template.
MIN_HEAVY_FRACTION = 0.01
# Apart from its pairs, each member of a bucket costs about as much as prefiltering this many pairs.
MEMBER_COST_IN_PAIRS = 8000


@dataclass(frozen=True)
class LshTables:
    """The signatures of distinct values.

    A value's ID is its index in the sorted `hashes`, so no result depends on the order of the rows.
    """

    hashes: HashArray
    band_keys: list[IntArray]
    """For each band, the 32-bit key of each value."""
    sketches: HammingSketches
    record_store: RecordStore
    record_indices: IntArray
    """The index in `record_store` of each value."""

    def read_records(self, value_ids: IntArray) -> RecordArray:
        return self.record_store.read_records(self.record_indices.take(value_ids))

    def get_record_sizes(self, value_ids: IntArray) -> IntArray:
        return self.record_store.get_sizes(self.record_indices.take(value_ids))

    def iterate_records(self, value_ids: IntArray, chunk_size: int) -> Iterator[RecordArray]:
        """Read the records of `value_ids` in chunks of about `chunk_size` bytes."""
        chunks = iterate_chunks_by_size(self.get_record_sizes(value_ids), chunk_size)
        return (self.read_records(value_ids[chunk]) for chunk in chunks)

    def find_buckets(self, band: int, value_ids: IntArray) -> tuple[IntArray, IntArray]:
        """Return the concatenated members, and the sizes, of the buckets that have at least two of `value_ids`."""
        keys, members = sort_pairs(self.band_keys[band].take(value_ids), value_ids)
        repeat_mask = keys[1:] == keys[:-1]
        shared_indices = np.flatnonzero(np.append(repeat_mask, False) | np.append(False, repeat_mask))
        bucket_starts = find_run_starts(keys.take(shared_indices))
        return members.take(shared_indices), np.diff(bucket_starts, append=len(shared_indices))

    def compute_collision_mask(self, left_ids: IntArray, right_ids: IntArray, band_count: int) -> BoolArray:
        """Test whether each pair shares a bucket in any of the first `band_count` bands."""
        remaining_indices = np.arange(len(left_ids))
        for keys in self.band_keys[:band_count]:
            if len(remaining_indices):
                different_mask = keys.take(left_ids[remaining_indices]) != keys.take(right_ids[remaining_indices])
                remaining_indices = remaining_indices[different_mask]
        collision_mask = np.ones(len(left_ids), bool)
        collision_mask[remaining_indices] = False
        return collision_mask

    def find_template_values(self, value_ids: IntArray) -> IntArray:
        """Find the values that share so many large buckets that testing all their pairs once is faster.

        Such values typically fill in one template, as "Invoice N for order M" does. Both costs are estimated from a
        sample. The result is empty if searching bucket by bucket is faster.
        """
        sample_ids = value_ids[:TEMPLATE_SAMPLE_SIZE]
        sample_weight = len(value_ids) / max(1, len(sample_ids))
        heavy_keys_by_band, bucket_search_cost = [], 0.0
        for keys in self.band_keys:
            distinct_keys, counts = np.unique(keys.take(sample_ids), return_counts=True)
            heavy_mask = counts > max(8, MIN_HEAVY_FRACTION * len(sample_ids))
            heavy_keys_by_band.append(distinct_keys[heavy_mask])
            bucket_sizes = counts[heavy_mask] * sample_weight
            bucket_search_cost += (bucket_sizes**2 / 2 + MEMBER_COST_IN_PAIRS * bucket_sizes).sum()

        def select_heavy_members(candidate_ids: IntArray) -> IntArray:
            member_mask = np.zeros(len(candidate_ids), bool)
            for keys, heavy_keys in zip(self.band_keys, heavy_keys_by_band, strict=True):
                member_mask |= np.isin(keys.take(candidate_ids), heavy_keys)
            return candidate_ids.compress(member_mask)

        all_pairs_cost = (len(select_heavy_members(sample_ids)) * sample_weight) ** 2 / 2
        return select_heavy_members(value_ids) if all_pairs_cost < bucket_search_cost else value_ids[:0]
