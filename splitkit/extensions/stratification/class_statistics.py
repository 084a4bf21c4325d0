"""The report on each --stratify column: its rows by class and split, and which classes miss their fraction and why."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from splitkit.core.arrays import (
    BoolArray,
    Float64Array,
    IntArray,
    SplitIndexArray,
    count_by_index,
    find_run_starts,
    gather_items,
)
from splitkit.extensions.stratification.class_matrix import Strata, count_packed_pairs
from splitkit.results.split_report import ClassMisses, MissCause, MissedClass, StratificationStatistics
from splitkit.values.class_labels import ClassLabels

_MAX_LISTED_CLASS_COUNT = 5
_MAX_DETAILED_CLASS_COUNT = 3
# In a class with fewer rows, one row is over half a percentage point.
_MIN_COMMON_CLASS_SIZE = 200
# A class is unbalanced if its error in a split exceeds both this fraction of its rows and this number of rows.
_MAX_ERROR_FRACTION, _MAX_ERROR_ROW_COUNT = 0.01, 2


@dataclass(frozen=True)
class UnitAssignment:
    """The final split of each unit and row, as indices into `split_names`."""

    split_names: list[str]
    used_split_count: int
    """The number of leading `split_names` that should contain every class."""
    unit_labels: IntArray
    """The unit of each row."""
    unit_splits: SplitIndexArray
    row_splits: SplitIndexArray
    was_cut: bool


def compute_class_statistics(strata: Strata, assignment: UnitAssignment) -> dict[str, StratificationStatistics]:
    """Return the statistics of each column of `strata`, by column name."""
    fractions = count_by_index(assignment.row_splits, len(assignment.split_names)) / len(assignment.row_splits)
    return {column.column: _compute_column_statistics(column, assignment, fractions) for column in strata.columns}


def _compute_column_statistics(
    column: ClassLabels, assignment: UnitAssignment, split_fractions: Float64Array
) -> StratificationStatistics:
    """Compare each class's row counts with `split_fractions` of its size, and group the deviations by cause."""
    split_names, used_count = assignment.split_names, assignment.used_split_count
    label_splits = column.expand_to_labels(assignment.row_splits)
    row_counts = _count_by_class_and_split(column.codes, label_splits, len(column.names), len(split_names))
    del label_splits
    class_sizes = row_counts.sum(axis=1)
    expected_counts = np.outer(class_sizes, split_fractions[:used_count])
    errors = np.abs(row_counts[:, :used_count] - expected_counts)
    max_errors = errors.max(axis=1)
    common_mask = class_sizes >= min(_MIN_COMMON_CLASS_SIZE, class_sizes.max())

    absent_mask = (row_counts[:, :used_count] == 0).any(axis=1)
    unbalanced_mask = ~absent_mask & (max_errors > np.maximum(_MAX_ERROR_FRACTION * class_sizes, _MAX_ERROR_ROW_COUNT))
    # Quantile bins have equal sizes, so none of them is listed as rare.
    rarest_codes = np.argsort(class_sizes, kind="stable")[: 0 if column.by_quantiles else _MAX_LISTED_CLASS_COUNT]
    reported_mask = absent_mask | unbalanced_mask
    reported_mask[rarest_codes] = True
    unit_counts, max_rows_per_unit = _count_class_units(column, assignment, reported_mask)

    scarce_mask = unit_counts[:, :used_count].sum(axis=1) < used_count
    oversize_mask = 2 * max_rows_per_unit > expected_counts.min(axis=1)
    cause_masks: dict[MissCause, BoolArray] = {
        "cut": unbalanced_mask & assignment.was_cut,
        "large component": unbalanced_mask & oversize_mask & (not assignment.was_cut),
        "other aims": unbalanced_mask & ~oversize_mask & (not assignment.was_cut),
        "no room": absent_mask & ~scarce_mask,
        "too rare": absent_mask & scarce_mask,
    }
    # Of two splits with equal errors, the later one is reported, because it is the held-out split.
    max_error_splits = used_count - 1 - errors.round(6)[:, ::-1].argmax(axis=1)
    reported_splits = np.where(absent_mask, row_counts[:, :used_count].argmin(axis=1), max_error_splits)
    codes_by_severity = np.argsort(-max_errors / np.sqrt(class_sizes), kind="stable")

    def build_missed_class(code: int) -> MissedClass:
        split = reported_splits[code]
        expected_count = float(expected_counts[code, split])
        return MissedClass(column.names[code], split_names[split], expected_count, int(max_rows_per_unit[code]))

    misses = []
    for cause, cause_mask in cause_masks.items():
        codes = codes_by_severity[cause_mask[codes_by_severity]]
        if len(codes):
            worst_classes = [build_missed_class(code) for code in codes[:_MAX_LISTED_CLASS_COUNT]]
            misses.append(ClassMisses(cause, len(codes), worst_classes))
    return StratificationStatistics(
        column.by_quantiles,
        _label_counts(row_counts, column.names, split_names),
        float((max_errors / class_sizes)[common_mask].max()),
        _label_counts(unit_counts[rarest_codes], [column.names[code] for code in rarest_codes], split_names),
        misses,
    )


def _count_by_class_and_split(codes: IntArray, splits: SplitIndexArray, class_count: int, split_count: int) -> IntArray:
    """Return the contingency table of `codes` by `splits`."""
    cell_indices = codes.astype(np.uint32) * np.uint32(split_count) + splits
    return count_by_index(cell_indices, class_count * split_count).reshape(class_count, split_count)


def _count_class_units(
    column: ClassLabels, assignment: UnitAssignment, class_mask: BoolArray
) -> tuple[IntArray, IntArray]:
    """Count the units that contain each class in `class_mask`. The other classes get zeros.

    Returns:
        The unit counts by class and split, and the largest row count of each class within one unit.
    """
    class_count, split_count = len(class_mask), len(assignment.split_names)
    max_rows_per_unit = np.zeros(class_count, np.int64)
    if not class_mask.any():
        return np.zeros((class_count, split_count), np.int64), max_rows_per_unit
    label_mask = gather_items(class_mask, column.codes)
    packed_pairs = column.codes[label_mask].astype(np.uint64)
    packed_pairs <<= np.uint64(32)
    packed_pairs |= column.expand_to_labels(assignment.unit_labels)[label_mask].astype(np.uint32, copy=False)
    codes, unit_ids, row_counts = count_packed_pairs(packed_pairs)
    del packed_pairs
    class_starts = find_run_starts(codes)
    max_rows_per_unit[codes[class_starts]] = np.maximum.reduceat(row_counts, class_starts)
    splits = gather_items(assignment.unit_splits, unit_ids)
    return _count_by_class_and_split(codes, splits, class_count, split_count), max_rows_per_unit


def _label_counts(counts: IntArray, class_names: list[str], split_names: list[str]) -> dict[str, dict[str, int]]:
    return {
        class_name: dict(zip(split_names, split_counts, strict=True))
        for class_name, split_counts in zip(class_names, counts.tolist(), strict=True)
    }


def generate_class_notes(statistics_by_column: dict[str, StratificationStatistics]) -> Iterator[str]:
    """Yield one note for each column and each cause of missed classes."""
    for column_name, statistics in statistics_by_column.items():
        for misses in statistics.misses:
            yield _format_note(column_name, statistics, misses)


def _format_note(column_name: str, statistics: StratificationStatistics, misses: ClassMisses) -> str:
    def join_truncated(items: list[str], separator: str) -> str:
        suffix = f" and {misses.count - len(items):,} more" if misses.count > len(items) else ""
        return separator.join(items) + suffix

    def describe_class(missed_class: MissedClass) -> str:
        counts = statistics.classes[missed_class.label]
        text = (
            f"{missed_class.label[:40]!r} has {counts[missed_class.split]:,} rows in {missed_class.split}, "
            f"not {missed_class.rows_expected:,.0f}"
        )
        if misses.cause == "large component":
            text += f" ({missed_class.most_in_one_component:,} of its {sum(counts.values()):,} are in one component)"
        return text

    subject = f"Classes of {column_name!r}"
    labels = join_truncated([repr(missed_class.label[:40]) for missed_class in misses.worst], ", ")
    if misses.cause == "too rare":
        return f"{subject} that are too rare to be on every side: {labels}."
    if misses.cause == "no room":
        return f"{subject} that are not on every side, since the shares have no room for them: {labels}."
    reason = {
        "large component": "a component too large for the class's share is still drawn like any other",
        "cut": "the giant is cut without regard to classes",
        "other aims": "the size of each split, the other classes and equal chances come first",
    }[misses.cause]
    details = [describe_class(missed_class) for missed_class in misses.worst[:_MAX_DETAILED_CLASS_COUNT]]
    return f"{subject} that miss their share, since {reason}: {join_truncated(details, '; ')}."
