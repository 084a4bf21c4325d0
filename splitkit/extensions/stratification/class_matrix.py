"""The input of stratified sampling: the classes of each row, and the row count of each class in each sampling unit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from splitkit.core.arrays import (
    BoolArray,
    Float64Array,
    HashArray,
    IntArray,
    count_by_index,
    find_run_starts,
    gather_items,
    iterate_chunks,
    sort_in_parallel,
    sum_by_index,
)
from splitkit.core.seeding import compute_splitmix64
from splitkit.sampling.units import SamplingUnits
from splitkit.values.class_labels import ClassLabels
from splitkit.values.hashing import combine_hashes


@dataclass(frozen=True)
class Strata:
    """The classes of all --stratify columns. Class indices continue from one column to the next."""

    columns: Sequence[ClassLabels]

    @property
    def class_count(self) -> int:
        return sum(len(column.names) for column in self.columns)

    def iterate_columns(self) -> Iterator[tuple[ClassLabels, slice]]:
        """Yield each column with the range of its class indices."""
        start = 0
        for column in self.columns:
            yield column, slice(start, start + len(column.names))
            start += len(column.names)

    def count_rows_by_class(self, row_mask: BoolArray) -> IntArray:
        column_counts = [
            count_by_index(column.codes[column.expand_to_labels(row_mask)], len(column.names))
            for column in self.columns
        ]
        return np.concatenate(column_counts)

    def hash_classes(self) -> HashArray:
        """Return one hash of all the classes of each row, including every label of a list."""
        column_hashes = []
        for column, class_range in self.iterate_columns():
            hashes = compute_splitmix64(column.codes, class_range.start)
            if column.labels_per_row is not None:
                hashes = np.add.reduceat(hashes, _compute_offsets(column.labels_per_row))
            column_hashes.append(hashes)
        return combine_hashes(column_hashes)

    def compute_row_strata(self) -> IntArray:
        """Return each row's stratum index. A stratum is a combination of one class from each column."""
        row_strata = _compute_row_codes(self.columns[0])
        for column in self.columns[1:]:
            combinations = row_strata.astype(np.int64) * len(column.names) + _compute_row_codes(column)
            sorted_combinations = np.sort(combinations)
            distinct = sorted_combinations[find_run_starts(sorted_combinations)]
            stratum_indices = np.arange(len(distinct), dtype=np.uint32)
            row_strata = pl.Series(combinations).replace_strict(distinct, stratum_indices).to_numpy()
        return row_strata


def _compute_row_codes(column: ClassLabels) -> IntArray:
    """Return one code for each row. For a list column, that is the frequency rank of the row's rarest label."""
    if column.labels_per_row is None:
        return column.codes
    rarest_first = np.argsort(count_by_index(column.codes, len(column.names)), kind="stable")
    frequency_ranks = np.argsort(rarest_first).astype(np.uint32)
    return np.minimum.reduceat(frequency_ranks.take(column.codes), _compute_offsets(column.labels_per_row))


@dataclass(frozen=True)
class UnitClassMatrix:
    """A sparse matrix of row counts by unit and class, in compressed sparse row (CSR) layout.

    A unit has one entry for each of its classes, and at least one. Entries are ordered by unit and then by class.
    Methods address a unit by its index in this matrix.
    """

    unit_ids: IntArray
    """Each unit's index in `SamplingUnits`."""
    unit_sizes: IntArray
    entry_counts: IntArray
    """The number of entries of each unit."""
    entry_classes: IntArray
    entry_row_counts: IntArray
    class_count: int

    @classmethod
    def from_units(cls, units: SamplingUnits, strata: Strata) -> UnitClassMatrix:
        """Build the matrix of every unit that has rows."""
        entry_units, entry_classes, row_counts = count_packed_pairs(_pack_unit_class_pairs(units, strata))
        unit_ids, entry_counts = _encode_runs(entry_units)
        del entry_units
        return cls(unit_ids, units.sizes.take(unit_ids), entry_counts, entry_classes, row_counts, strata.class_count)

    def __len__(self) -> int:
        return len(self.unit_ids)

    @cached_property
    def entry_offsets(self) -> IntArray:
        """The index of each unit's first entry."""
        return _compute_offsets(self.entry_counts)

    @cached_property
    def class_row_counts(self) -> IntArray:
        row_counts = np.zeros(self.class_count, np.int64)
        for chunk in iterate_chunks(len(self.entry_classes)):
            row_counts += sum_by_index(self.entry_classes[chunk], self.entry_row_counts[chunk], self.class_count)
        return row_counts

    @cached_property
    def class_unit_counts(self) -> IntArray:
        return count_by_index(self.entry_classes, self.class_count)

    def take_units(self, indices: IntArray) -> UnitClassMatrix:
        """Copy the units at `indices`, in that order."""
        entry_counts = self.entry_counts.take(indices)
        offset_shifts = self.entry_offsets.take(indices) - _compute_offsets(entry_counts)
        entry_indices = offset_shifts.repeat(entry_counts)
        entry_indices += np.arange(len(entry_indices))
        return UnitClassMatrix(
            self.unit_ids.take(indices),
            self.unit_sizes.take(indices),
            entry_counts,
            gather_items(self.entry_classes, entry_indices),
            gather_items(self.entry_row_counts, entry_indices),
            self.class_count,
        )

    def slice_units(self, start: int, stop: int) -> UnitClassMatrix:
        """Return a view of the units from `start` to `stop`. The range must not be empty."""
        entry_range = slice(self.entry_offsets[start], self.entry_offsets[stop - 1] + self.entry_counts[stop - 1])
        return UnitClassMatrix(
            self.unit_ids[start:stop],
            self.unit_sizes[start:stop],
            self.entry_counts[start:stop],
            self.entry_classes[entry_range],
            self.entry_row_counts[entry_range],
            self.class_count,
        )

    def expand_to_entries[T: np.generic](self, unit_values: NDArray[T]) -> NDArray[T]:
        return unit_values.repeat(self.entry_counts)

    def reduce_by_unit[T: np.generic](self, entry_values: NDArray[T], reduction: np.ufunc = np.add) -> NDArray[T]:
        return reduction.reduceat(entry_values, self.entry_offsets)

    def find_max_entries(self, entry_scores: Float64Array) -> IntArray:
        """Return the index of each unit's entry with the highest score. The first entry wins a tie."""
        max_entries = np.flatnonzero(
            entry_scores == self.expand_to_entries(self.reduce_by_unit(entry_scores, np.maximum))
        )
        if len(max_entries) == len(self):
            return max_entries
        return max_entries.take(np.searchsorted(max_entries, self.entry_offsets))

    def compute_primary_classes(self) -> IntArray:
        """Return each unit's primary class: the class of whose rows it holds the largest fraction."""
        fractions = self.entry_row_counts / gather_items(self.class_row_counts, self.entry_classes)
        return self.entry_classes.take(self.find_max_entries(fractions))

    def hash_class_sets(self) -> HashArray:
        """Return a hash for each unit that depends only on which classes it has."""
        return self.reduce_by_unit(gather_items(compute_splitmix64(np.arange(self.class_count)), self.entry_classes))


def _pack_unit_class_pairs(units: SamplingUnits, strata: Strata) -> HashArray:
    """Return `unit_id << 32 | class_index` for each label of each row."""
    packed_pairs = np.empty(sum(len(column.codes) for column in strata.columns), np.uint64)
    start = 0
    for column, class_range in strata.iterate_columns():
        column_pairs = packed_pairs[start : start + len(column.codes)]
        column_pairs[:] = column.expand_to_labels(units.labels)
        column_pairs <<= np.uint64(32)
        column_pairs += column.codes
        column_pairs += np.uint64(class_range.start)
        start += len(column_pairs)
    return packed_pairs


def count_packed_pairs(packed_pairs: HashArray) -> tuple[IntArray, IntArray, IntArray]:
    """Count the occurrences of pairs that are packed as `high << 32 | low`. This sorts `packed_pairs` in place.

    Returns:
        The high half, the low half and the count of each distinct pair, in ascending order of the pairs.
    """
    sort_in_parallel(packed_pairs)
    packed_pairs, counts = _encode_runs(packed_pairs)
    low_halves = packed_pairs.astype(np.uint32)
    packed_pairs >>= np.uint64(32)
    return packed_pairs.astype(np.uint32), low_halves, counts


def _encode_runs[T: np.integer](values: NDArray[T]) -> tuple[NDArray[T], IntArray]:
    """Return the run-length encoding of `values`: the value and the length of each run."""
    run_starts = find_run_starts(values)
    run_lengths = np.empty(len(run_starts), np.uint32)
    np.subtract(run_starts[1:], run_starts[:-1], out=run_lengths[:-1], casting="unsafe")
    run_lengths[-1:] = len(values) - run_starts[-1:]
    return gather_items(values, run_starts), run_lengths


def _compute_offsets(lengths: IntArray) -> IntArray:
    """Return the exclusive prefix sum of `lengths`."""
    offsets = np.cumsum(lengths, dtype=np.int64)
    offsets -= lengths
    return offsets


def compute_segmented_cumsum[T: np.number](values: NDArray[T], segment_ids: IntArray) -> NDArray[T]:
    """Return the cumulative sums of `values`, restarting at each run of equal `segment_ids`."""
    sums = np.cumsum(values)
    run_starts = find_run_starts(segment_ids)
    sums -= (sums[run_starts] - values[run_starts]).repeat(np.diff(run_starts, append=len(segment_ids)))
    return sums
