"""The histogram of component sizes, which is the input of the sampler and of the size statistics."""

from dataclasses import dataclass

import numpy as np

from splitkit.core.arrays import BoolArray, IntArray, find_run_starts, iterate_chunks, sum_by_index


@dataclass(frozen=True)
class SizeHistogram:
    sizes: IntArray
    """The distinct row counts of the components, positive and ascending."""
    counts: IntArray
    """The number of components of each size."""

    @staticmethod
    def from_sizes(sizes: IntArray, selection_mask: BoolArray | None = None) -> SizeHistogram:
        """Count the positive `sizes`, or only those in `selection_mask`."""
        histograms = []
        for chunk in iterate_chunks(len(sizes)):
            # Zeroing the unselected sizes by multiplication is much faster than indexing by a random mask.
            sorted_sizes = np.sort(sizes[chunk] if selection_mask is None else sizes[chunk] * selection_mask[chunk])
            sorted_sizes = sorted_sizes[np.searchsorted(sorted_sizes, sorted_sizes.dtype.type(1)) :]
            starts = find_run_starts(sorted_sizes)
            histograms.append(
                SizeHistogram(sorted_sizes[starts].astype(np.int64), np.diff(starts, append=len(sorted_sizes)))
            )
        empty_histogram = SizeHistogram(np.empty(0, np.int64), np.empty(0, np.int64))
        return histograms[0] if len(histograms) == 1 else sum(histograms, empty_histogram)

    def __add__(self, other: SizeHistogram) -> SizeHistogram:
        sizes, size_indices = np.unique(np.append(self.sizes, other.sizes), return_inverse=True)
        return SizeHistogram(sizes, sum_by_index(size_indices, np.append(self.counts, other.counts), len(sizes)))

    def count_rows_above(self, size: float) -> int:
        """Count the rows of the components that are larger than `size`."""
        return int((self.sizes * self.counts)[self.sizes > size].sum())

    @property
    def row_count(self) -> int:
        return int(self.sizes @ self.counts)

    @property
    def component_count(self) -> int:
        return int(self.counts.sum())

    @property
    def max_size(self) -> int:
        return int(self.sizes.max(initial=0))

    @property
    def effective_row_count(self) -> float:
        """Kish's effective sample size: the equivalent count of independent rows, if a component's are identical."""
        return self.row_count**2 / float(self.sizes.astype(float) ** 2 @ self.counts) if self.row_count else 0.0
