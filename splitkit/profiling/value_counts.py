"""The frequency table of a column's values, and the components that result if equal values link rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from splitkit.config.split_sizes import DEFAULT_TEST_SIZE
from splitkit.core.arrays import AnyArray, IntArray, find_run_starts
from splitkit.graph.components import find_components
from splitkit.graph.histogram import SizeHistogram
from splitkit.graph.size_statistics import compute_random_leak
from splitkit.keys.definitions import Key
from splitkit.keys.key_hashes import KeyHashes
from splitkit.keys.table_hashes import TableHashes


@dataclass(frozen=True)
class ValueCounts:
    values: AnyArray
    """The distinct values, in ascending order."""
    frequencies: IntArray
    """The number of occurrences of each value."""

    @staticmethod
    def from_values(values: AnyArray) -> ValueCounts:
        """Count `values` by sorting and run-length encoding. Frequencies are uint32, to save memory."""
        sorted_values = np.sort(values)
        if not (sorted_values[1:] == sorted_values[:-1]).any():
            return ValueCounts(sorted_values, np.ones(len(sorted_values), np.uint32))
        run_starts = find_run_starts(sorted_values)
        distinct_values, run_starts = sorted_values.take(run_starts), run_starts.astype(np.uint32)
        return ValueCounts(distinct_values, np.diff(run_starts, append=np.uint32(len(sorted_values))))

    @cached_property
    def histogram(self) -> SizeHistogram:
        """The number of values that have each frequency."""
        return SizeHistogram.from_sizes(self.frequencies)

    @property
    def distinct_count(self) -> int:
        return len(self.values)

    @property
    def total_count(self) -> int:
        return self.histogram.row_count

    @property
    def perplexity(self) -> float:
        """The number of equally frequent values with the same entropy. Rare misspellings hardly increase it."""
        probabilities = self.histogram.sizes / self.total_count
        return float(np.exp(-(self.histogram.counts * probabilities * np.log(probabilities)).sum()))

    def find_most_frequent(self, max_count: int) -> IntArray:
        """Return the indices of the `max_count` most frequent values, by descending frequency and then by value."""
        # The histogram gives the lowest frequency that qualifies, so only the values above it need sorting.
        cumulative_counts = np.cumsum(self.histogram.counts[::-1])
        cutoff_index = min(int(np.searchsorted(cumulative_counts, max_count)), len(cumulative_counts) - 1)
        cutoff = self.histogram.sizes[::-1][cutoff_index]
        indices = np.flatnonzero(self.frequencies > cutoff)
        indices = indices[np.argsort(-self.frequencies[indices].astype(np.int64), kind="stable")]
        return np.concatenate([indices, np.flatnonzero(self.frequencies == cutoff)[:max_count]])[:max_count]

    def drop_values(self, indices: IntArray) -> ValueCounts:
        if not len(indices):
            return self
        return ValueCounts(np.delete(self.values, indices), np.delete(self.frequencies, indices))

    def to_component_sizes(self, row_count: int) -> SizeHistogram:
        """Return the component sizes, provided that no row has two values. A row without a value is a singleton."""
        if row_count == self.total_count:
            return self.histogram
        return self.histogram + SizeHistogram(np.array([1]), np.array([row_count - self.total_count]))


def build_table_hashes(key_hashes: list[KeyHashes], row_count: int) -> TableHashes:
    """Treat each item of `key_hashes` as a separate key, named by its index."""
    return TableHashes([Key(str(index), ()) for index in range(len(key_hashes))], key_hashes, row_count)


def compute_component_sizes(key_hashes: list[KeyHashes], row_count: int) -> SizeHistogram:
    return SizeHistogram.from_sizes(find_components(build_table_hashes(key_hashes, row_count)).sizes)


def compute_default_leak(component_sizes: SizeHistogram) -> float:
    """Return the expected fraction of test rows that leak in a random split with the default test size."""
    return compute_random_leak(component_sizes, 1 - float(DEFAULT_TEST_SIZE))
