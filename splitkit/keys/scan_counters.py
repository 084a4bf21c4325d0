"""What the scan counts while it hashes, for the notes and the --ignore statistics of a report."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from splitkit.core.arrays import IntArray

# What was counted, in which column or key, and the missing-value word or the --extract pattern.
type CounterKey = tuple[Literal["placeholder", "matched", "unmatched", "values"], str, str]


@dataclass(frozen=True)
class ScanCounters:
    batch_counts: list[tuple[int, Counter[CounterKey]]] = field(default_factory=list)
    """The first row of each batch, and its counts."""
    ignored_rows: list[tuple[str, IntArray]] = field(default_factory=list)
    """An --ignore argument, and the rows of one batch that have its value."""

    def slice_rows(self, start: int, stop: int) -> ScanCounters:
        """Keep the counters of the whole batches from row `start` to row `stop`."""
        return ScanCounters(
            [(row - start, counts) for row, counts in self.batch_counts if start <= row < stop],
            [(entry, rows[(rows >= start) & (rows < stop)] - np.uint32(start)) for entry, rows in self.ignored_rows],
        )

    def sum_counts(self) -> Counter[CounterKey]:
        """Sum the counts of all batches. Unlike `sum`, this keeps the counts that are zero."""
        totals: Counter[CounterKey] = Counter()
        for _, counts in self.batch_counts:
            totals.update(counts)
        return totals

    def find_ignored_rows(self) -> dict[str, IntArray]:
        """Return the distinct rows that have each ignored value."""
        batches_by_entry: dict[str, list[IntArray]] = {}
        for entry, rows in self.ignored_rows:
            batches_by_entry.setdefault(entry, []).append(rows)
        return {entry: np.unique(np.concatenate(batches)) for entry, batches in batches_by_entry.items()}


def concatenate_counters(parts: Iterable[tuple[ScanCounters, int]]) -> ScanCounters:
    """Concatenate counters, each of which comes with the index of its first row."""
    combined = ScanCounters()
    for counters, first_row in parts:
        combined.batch_counts.extend((row + first_row, counts) for row, counts in counters.batch_counts)
        combined.ignored_rows.extend((entry, rows + np.uint32(first_row)) for entry, rows in counters.ignored_rows)
    return combined
