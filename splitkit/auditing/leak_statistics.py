"""Collecting the rows that overlap an earlier file, and counting them by file and key."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from splitkit.core.arrays import BoolArray, IntArray
from splitkit.graph.histogram import SizeHistogram
from splitkit.graph.overlap import select_overlaps
from splitkit.graph.size_statistics import compute_split_statistics
from splitkit.keys.table_hashes import LinkBatch
from splitkit.results.check_report import FileStatistics, KeyLeak, LeakExample

EXAMPLE_COUNT = 3

# By file index and key index.
type LeakExamples = dict[tuple[int, int], list[LeakExample]]


@dataclass(frozen=True)
class FileLayout:
    """The rows of all files are numbered consecutively, so a value's first row is in the earliest file that has it."""

    row_counts: list[int]
    warm_mask: BoolArray | None = None
    """The rows that may overlap those before `training_end`."""
    training_end: int = 0

    @cached_property
    def bounds(self) -> IntArray:
        """The first row of each file, and the end of the last."""
        return np.cumsum([0, *self.row_counts])

    @cached_property
    def row_files(self) -> IntArray:
        """The index of each row's file."""
        file_count = len(self.row_counts)
        return np.arange(file_count, dtype=np.min_scalar_type(file_count)).repeat(self.row_counts)

    def count_by_file(self, row_mask: BoolArray) -> list[int]:
        return [int(np.count_nonzero(row_mask[start:stop])) for start, stop in pairwise(self.bounds)]

    def locate_row(self, row: int) -> tuple[int, int]:
        """Return the index of the file that holds `row`, and the row's number within it, from 1."""
        file_index = int(self.row_files[row])
        return file_index, row - int(self.bounds[file_index]) + 1

    def merge_masks(self, masks: Iterable[BoolArray]) -> BoolArray:
        """Return the union of `masks`, of which there may be none."""
        union = np.zeros(self.bounds[-1], bool)
        for mask in masks:
            union |= mask
        return union


class LeakCollector:
    """Records the leaking rows of each key, and the first few of them as examples."""

    def __init__(self, layout: FileLayout, key_count: int) -> None:
        self.layout = layout
        self.leak_masks = [np.zeros(layout.bounds[-1], bool) for _ in range(key_count)]
        self.permitted_mask = np.zeros(layout.bounds[-1], bool)
        """The warm rows that do overlap."""
        self.example_rows: dict[tuple[int, int], list[tuple[int, int]]] = {}
        """By file index and key index: the first leaking rows, each with its partner."""

    def inspect_links(self, batches: Iterable[LinkBatch]) -> Iterator[LinkBatch]:
        """Pass `batches` on, and record those of equal values, so that one pass also finds the components."""
        for links in batches:
            if links[0] < len(self.leak_masks):
                self.record_links(links)
            yield links

    def record_links(self, links: LinkBatch) -> None:
        """Record the links that lead to an earlier file."""
        layout = self.layout
        key_index, rows, partner_rows = select_overlaps(links, layout.row_files)
        if layout.warm_mask is not None:
            is_permitted = layout.warm_mask.take(rows) & (partner_rows < layout.training_end)
            self.permitted_mask[rows[is_permitted]] = True
            rows, partner_rows = rows[~is_permitted], partner_rows[~is_permitted]
        self.leak_masks[key_index][rows] = True
        files = layout.row_files.take(rows)
        for file_index in np.flatnonzero(np.bincount(files)).tolist():
            self._record_examples((file_index, key_index), rows[files == file_index], partner_rows[files == file_index])

    def _record_examples(self, file_and_key: tuple[int, int], rows: IntArray, partner_rows: IntArray) -> None:
        is_candidate = rows <= np.partition(rows, min(EXAMPLE_COUNT, len(rows)) - 1)[:EXAMPLE_COUNT].max()
        partner_by_row = dict(self.example_rows.get(file_and_key, ()))
        for row, partner in zip(rows[is_candidate].tolist(), partner_rows[is_candidate].tolist(), strict=True):
            partner_by_row[row] = min(partner, partner_by_row.get(row, partner))
        self.example_rows[file_and_key] = sorted(partner_by_row.items())[:EXAMPLE_COUNT]


@dataclass(frozen=True)
class AuditFindings:
    collector: LeakCollector
    equality_masks: list[BoolArray]
    """By key, the rows that leak without similarity."""
    unnormalized_masks: list[BoolArray]
    """By key, the rows that leak without normalization either."""
    early_mask: BoolArray
    """With --time, the rows from before the end of an earlier file."""
    keyless_counts: list[int]

    def compute_file_statistics(
        self, key_names: list[str], sizes_by_file: list[SizeHistogram], examples: LeakExamples
    ) -> Iterator[FileStatistics]:
        layout = self.collector.layout
        masks_by_level = self.collector.leak_masks, self.equality_masks, self.unnormalized_masks
        leaked, by_similarity, by_normalization = self._count_leaks(*map(layout.merge_masks, masks_by_level))
        counts_by_key = [self._count_leaks(*masks) for masks in zip(*masks_by_level, strict=True)]
        warm_counts, early_counts = map(layout.count_by_file, (self.collector.permitted_mask, self.early_mask))
        for file, subset in enumerate(compute_split_statistics(sizes_by_file, layout.row_counts)):
            yield FileStatistics(
                **vars(subset),
                leaked_rows=leaked[file],
                only_after_folding=by_normalization[file],
                only_by_similarity=by_similarity[file],
                warm_rows=warm_counts[file],
                early_rows=early_counts[file],
                rows_without_value=self.keyless_counts[file],
                keys={
                    name: KeyLeak(total[file], normalized[file], examples.get((file, key_index), []), similar[file])
                    for key_index, (name, (total, similar, normalized)) in enumerate(
                        zip(key_names, counts_by_key, strict=True)
                    )
                },
            )

    def _count_leaks(
        self, leak_mask: BoolArray, equality_mask: BoolArray, unnormalized_mask: BoolArray
    ) -> list[list[int]]:
        """Count by file all leaks, those by similarity alone, and those by normalization alone."""
        masks = leak_mask, leak_mask & ~equality_mask, equality_mask & ~unnormalized_mask
        return list(map(self.collector.layout.count_by_file, masks))
