"""Identifying the rows of a previous split in the input of --keep."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from splitkit.core.arrays import BoolArray, IntArray, SplitIndexArray
from splitkit.core.duplicates import pair_equal_hashes
from splitkit.extensions.incremental.fingerprints import (
    ColumnSet,
    build_fingerprint_frame,
    compute_fingerprints,
    decode_column_sets,
    get_fingerprints,
)
from splitkit.extensions.incremental.history import concatenate_entries, decode_splits, encode_splits
from splitkit.extensions.incremental.pinning import NO_ROW, RowPins, ValuePins
from splitkit.formats.table import Table
from splitkit.keys.binding import find_shared_columns
from splitkit.keys.definitions import list_key_columns
from splitkit.sampling.units import EXCLUDED, UNASSIGNED
from splitkit.scanning.pipeline import ScannedTables
from splitkit.values.hashing import NULL_HASH


@dataclass(frozen=True)
class RowMatches:
    pins: RowPins
    unchanged_mask: BoolArray
    """The input rows that are equal to a used row of the previous split."""
    unchanged_unused_count: int
    """The number of unused rows of the previous split that are in the input."""
    absent_entries: pl.DataFrame
    """The history entries of the rows that were once used, and are not in the input."""
    has_id_column: bool
    """Whether one column identifies the previous rows, which tells an edited row from a new one."""


def match_rows(
    scanned: ScannedTables,
    split_names: list[str],
    value_pins: ValuePins,
    unused_table: Table | None,
    stored_entries: pl.DataFrame,
    component_ids: IntArray,
) -> RowMatches:
    """Pair the input rows with previous rows: first the unchanged ones, and then the others by their fingerprints.

    Args:
        scanned: The input, and the used rows of the previous split.
        split_names: The splits of the new run.
        value_pins: The splits of the previous rows, and those to which their values pin the input rows.
        unused_table: The unused rows of the previous split, if it has any.
        stored_entries: The row entries of its history.
        component_ids: The component of each input row.
    """
    context, (table, previous_table), previous_splits = scanned.context, scanned.tables, value_pins.previous_splits
    content_columns = _list_content_columns(scanned)
    (content_hashes,) = compute_fingerprints(context, table, [content_columns])
    (previous_hashes,) = compute_fingerprints(context, previous_table, [content_columns])
    matched_previous_rows, matched_rows = pair_equal_hashes(previous_hashes, content_hashes)
    previous_rows, row_splits = np.full(table.row_count, NO_ROW), np.full(table.row_count, UNASSIGNED, np.uint8)
    previous_rows[matched_rows] = matched_previous_rows
    row_splits[matched_rows] = previous_splits[matched_previous_rows]
    unchanged_mask = previous_rows != NO_ROW
    other_rows = np.flatnonzero(~unchanged_mask)

    unused_mask = np.zeros(table.row_count, bool)
    if unused_table:
        unused_columns = tuple(find_shared_columns([table.columns, unused_table.columns]))
        (unused_hashes,) = compute_fingerprints(context, unused_table, [unused_columns])
        if unused_columns != content_columns:  # JSON Lines files have only the fields that occur in them
            (content_hashes,) = compute_fingerprints(context, table, [unused_columns])
        unused_mask[other_rows[pair_equal_hashes(unused_hashes, content_hashes[other_rows])[1]]] = True

    absent_rows = np.delete(np.arange(previous_table.row_count), matched_previous_rows)
    new_entries = build_row_entries(scanned, 1, absent_rows, previous_splits[absent_rows], split_names)
    entries = concatenate_entries([new_entries, stored_entries])
    entry_splits = encode_splits(entries["split"], split_names)
    entry_rows = np.concatenate([absent_rows, np.full(len(stored_entries), NO_ROW)])
    is_absent = np.ones(len(entries), bool)
    column_sets = [columns for columns in decode_column_sets(entries) if all(map(table.columns.find_matches, columns))]
    if len(other_rows) and len(entries) and column_sets:
        key_columns = set(list_key_columns(scanned.keys[0]))
        for columns, hashes in zip(column_sets, compute_fingerprints(context, table, column_sets), strict=True):
            candidate_rows = np.flatnonzero(row_splits == UNASSIGNED)
            entry_hashes = get_fingerprints(entries, columns)
            candidate_entries = np.flatnonzero(is_absent & (entry_hashes != NULL_HASH))
            left, right = pair_equal_hashes(entry_hashes[candidate_entries], hashes[candidate_rows])
            paired_entries, paired_rows = candidate_entries[left], candidate_rows[right]
            proposed_splits = row_splits.copy()
            proposed_splits[paired_rows] = entry_splits[paired_entries]
            covers_keys = key_columns <= {*table.columns.find_matches(name) for name in columns}
            if covers_keys or _is_consistent(proposed_splits, component_ids, value_pins.row_splits):
                row_splits, previous_rows[paired_rows] = proposed_splits, entry_rows[paired_entries]
                is_absent[paired_entries] = False

    return RowMatches(
        RowPins(row_splits, previous_rows, unused_mask),
        unchanged_mask,
        int(np.count_nonzero(unused_mask)),
        entries.filter(is_absent),
        has_id_column=any(len(columns) == 1 for columns in decode_column_sets(new_entries)),
    )


def _list_content_columns(scanned: ScannedTables) -> ColumnSet:
    """Return the columns that both the input and the previous split have."""
    return tuple(find_shared_columns([table.columns for table in scanned.tables]))


def build_row_entries(
    scanned: ScannedTables, table_index: int, rows: IntArray, splits: SplitIndexArray, split_names: list[str]
) -> pl.DataFrame:
    """Return the history entries of some `rows` of the input (`table_index` 0) or of the previous split (1)."""
    table, key_columns = scanned.tables[table_index], list_key_columns(scanned.keys[table_index])
    fingerprints = build_fingerprint_frame(scanned.context, table, rows, _list_content_columns(scanned), key_columns)
    return pl.DataFrame([decode_splits(splits, split_names), *fingerprints])


def _is_consistent(row_splits: SplitIndexArray, component_ids: IntArray, value_splits: SplitIndexArray) -> bool:
    """Test whether the pinned `row_splits` agree with the keys more than they would by chance.

    A counter that restarts in each batch looks like an id column, but pairs unrelated rows. Each pinned row is
    compared with the split of its key values, or else with the first pinned row of its component. The test is
    Cohen's kappa >= 0.5.
    """
    rows = np.flatnonzero(row_splits < EXCLUDED)
    splits, expected_splits = row_splits[rows], value_splits[rows]
    _, first_indices, group_ids = np.unique(component_ids[rows], return_index=True, return_inverse=True)
    peer_splits = splits[first_indices][group_ids]
    peer_splits[first_indices] = UNASSIGNED
    expected_splits = np.where(expected_splits == UNASSIGNED, peer_splits, expected_splits)
    is_comparable = expected_splits < EXCLUDED
    if not is_comparable.any():
        return True
    splits, expected_splits = splits[is_comparable], expected_splits[is_comparable]
    actual_counts, expected_counts = (
        np.bincount(indices, minlength=UNASSIGNED) for indices in (splits, expected_splits)
    )
    chance_disagreement = 1 - (actual_counts @ expected_counts) / len(splits) ** 2
    return bool((splits != expected_splits).mean() <= chance_disagreement / 2)
