"""Key hashes that stay on the workers of a cluster, and the hash shuffle that finds the equal ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter, getitem

import numpy as np

from splitkit.core.arrays import HashArray, IntArray
from splitkit.core.duplicates import find_duplicate_hashes
from splitkit.core.progress import report_progress
from splitkit.execution.executor import Executor
from splitkit.formats.table import Table
from splitkit.keys.definitions import Key
from splitkit.keys.key_hashes import KeyHashes, KeyHashesBuilder, validate_row_limit
from splitkit.keys.scan_counters import ScanCounters, concatenate_counters
from splitkit.keys.scanner import SimilarityIndexes, TableHashesBuilder, hash_partition
from splitkit.keys.table_hashes import HashedTable, LinkBatch, TableHashes

ROWS_PER_BUCKET = 1_000_000
MAX_BUCKET_COUNT = 256


@dataclass(frozen=True)
class DistributedHashes:
    """The `HashedTable` of a cluster."""

    executor: Executor
    keys: Sequence[Key]
    partitions: list[object]
    """The handle of each partition's `TableHashes`, in row order."""
    row_count: int
    counters: ScanCounters
    is_first_key_dense: bool

    def iterate_links(self) -> Iterator[LinkBatch]:
        """Shuffle the pairs into buckets by hash, so that equal hashes meet, and match each bucket in one task."""
        bucket_count = min(MAX_BUCKET_COUNT, self.row_count // ROWS_PER_BUCKET + 2)
        submit = self.executor.submit
        for key_index in range(len(self.keys)):
            bucket_lists = [submit(_divide_into_buckets, part, key_index, bucket_count) for part in self.partitions]
            buckets = (tuple(submit(getitem, items, index) for items in bucket_lists) for index in range(bucket_count))
            for batches in self.executor.map(_match_bucket, buckets):
                yield from ((key_index, rows, first_rows) for rows, first_rows in batches)

    def iterate_identities(self) -> Iterator[HashArray]:
        for chunks in self.executor.map(_list_identities, zip(self.partitions)):
            yield from chunks

    def collect_hashes(self, indexes: SimilarityIndexes | None = None) -> TableHashes:
        """Fetch all hashes to the driver, and add their signatures to `indexes`."""
        builder = TableHashesBuilder(self.keys, self.row_count, indexes or {})
        for partition in self.executor.map(TableHashes.collect_hashes, zip(self.partitions)):
            builder.append_batch(partition)
        return builder.build_hashes()


def hash_on_cluster(
    executor: Executor, tables: Sequence[Table], keys: Sequence[Sequence[Key]], indexes: SimilarityIndexes
) -> HashedTable:
    """Hash each partition of `tables` in a task. The driver searches `indexes`, so with any it fetches the hashes."""
    report_progress("Reading keys")
    validate_row_limit(sum(table.row_count for table in tables))
    partitions, first_rows, row_count = [], [], 0
    for table, table_keys in zip(tables, keys, strict=True):
        table_start = row_count
        for partition in table.list_partitions():
            partitions.append(
                executor.submit(hash_partition, partition, table_keys, row_count - table_start, row_count)
            )
            first_rows.append(row_count)
            row_count += partition.row_count
    summaries = list(executor.map(attrgetter("counters", "is_first_key_dense"), zip(partitions)))
    counters = concatenate_counters(zip((counters for counters, _ in summaries), first_rows, strict=True))
    is_dense = all(is_dense for _, is_dense in summaries)
    hashes = DistributedHashes(executor, keys[0], partitions, row_count, counters, is_dense)
    return hashes.collect_hashes(indexes) if indexes else hashes


def _list_identities(partition: TableHashes) -> list[HashArray]:
    return list(partition.iterate_identities())


def _divide_into_buckets(partition: TableHashes, key_index: int, bucket_count: int) -> list[KeyHashes]:
    """Divide the pairs of one key by hash, with the row indices of the whole table."""
    rows, hashes = partition.key_hashes[key_index].get_pairs()
    buckets = (hashes % np.uint64(bucket_count)).astype(np.uint8)
    bucket_ends = np.cumsum(np.bincount(buckets, minlength=bucket_count))
    members = np.split(np.argsort(buckets, kind="stable"), bucket_ends[:-1])
    return [KeyHashes(hashes.take(pairs), rows.take(pairs) + np.uint32(partition.first_row)) for pairs in members]


def _match_bucket(*parts: KeyHashes) -> list[tuple[IntArray, IntArray]]:
    """Link the rows with equal hashes in one bucket, given its part from each partition."""
    builder = KeyHashesBuilder(sum(len(part.hashes) for part in parts))
    for part in parts:
        builder.append_batch(part, 0)
    pairs = builder.build_hashes()
    return [(pairs.get_rows(later), pairs.get_rows(first)) for later, first in find_duplicate_hashes(pairs.hashes)]
