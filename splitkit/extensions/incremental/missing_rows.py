"""The checks that stop --keep if the input is not a later version of the previous table."""

import numpy as np

from splitkit.core.arrays import BoolArray, HashArray, find_run_starts
from splitkit.errors import Option, StoredSplitError
from splitkit.extensions.incremental.pinning import NO_ROW
from splitkit.extensions.incremental.previous_split import PreviousSplit
from splitkit.extensions.incremental.row_matching import RowMatches
from splitkit.keys.lookup import fetch_original_values
from splitkit.keys.table_hashes import KEYLESS_BIT, TableHashes
from splitkit.sampling.units import UNASSIGNED
from splitkit.scanning.pipeline import ScannedTables

MIN_CHANGED_KEYLESS_ROWS = 10
HINT = t"If those rows are meant to be gone, pass --allow-missing."


def validate_previous_rows(
    scanned: ScannedTables, all_hashes: TableHashes, previous: PreviousSplit, matches: RowMatches
) -> None:
    """Raise if previous rows could change their split unnoticed, or if most of them are missing from the input."""
    row_count, previous_count = (table.row_count for table in scanned.tables)
    hashes, previous_hashes = (
        all_hashes.slice_rows(0, row_count),
        all_hashes.slice_rows(row_count, row_count + previous_count),
    )
    identities, previous_identities = (
        np.concatenate(list(part.iterate_identities())) for part in (hashes, previous_hashes)
    )
    keyless_mask, previous_keyless_mask = identities >= KEYLESS_BIT, previous_identities >= KEYLESS_BIT
    was_keyless = previous_keyless_mask[matches.pins.previous_rows[matches.unchanged_mask]]
    if (was_keyless & ~keyless_mask[matches.unchanged_mask]).any():
        raise StoredSplitError(
            t"Rows that had no key value in the split to --keep now have one, as when a numeric column turns to text "
            t"and its NA becomes a word.",
            t"Name that word, as in {Option('--ignore', 'COLUMN=NA')}.",
        )
    if previous.allows_missing:
        return

    label, unchanged_keyless_count = previous.stored.directory.label, int(np.count_nonzero(was_keyless))
    _validate_keyless_rows(matches, keyless_mask, int(np.count_nonzero(previous_keyless_mask)), unchanged_keyless_count)
    missing_count = previous_count - unchanged_keyless_count - _count_pairs(previous_identities, identities)
    if missing_count > previous_count / 2:
        new_value = _format_exclusive_value(scanned, 0, hashes, previous_hashes)
        previous_value = _format_exclusive_value(scanned, 1, previous_hashes, hashes)
        examples = f" It has {previous_value}, where the input has {new_value}." if previous_value and new_value else ""
        raise StoredSplitError(
            f"{missing_count:,} of the {previous_count:,} rows of {label} are not in the input.{examples}",
            t"Give the whole table, old rows and new, with its key values as they were. {HINT}",
        )

    stored_count = previous.stored.manifest.report.rows
    erased_count = stored_count - int(np.count_nonzero(matches.unchanged_mask)) - matches.unchanged_unused_count
    if previous.is_replaced and erased_count > stored_count / 2:
        raise StoredSplitError(
            f"{erased_count:,} of the {stored_count:,} rows of {label} are not in the input as they were, "
            "so replacing that split would erase them.",
            t"Give the whole table, old rows and new, or another --out. {HINT}",
        )


def _validate_keyless_rows(
    matches: RowMatches, keyless_mask: BoolArray, previous_count: int, unchanged_count: int
) -> None:
    """Raise if a new row without a key value could be an edited previous row.

    An id column settles that for a few rows. If most rows differ, the id may be a counter that was generated anew.
    """
    changed_count = previous_count - unchanged_count
    has_other_rows = (keyless_mask & ~matches.unchanged_mask & ~matches.pins.unused_mask).any()
    is_mostly_changed = changed_count >= max(MIN_CHANGED_KEYLESS_ROWS, previous_count / 2)
    unidentified_count = previous_count - np.count_nonzero(keyless_mask & (matches.pins.previous_rows != NO_ROW))
    has_new_rows = (keyless_mask & (matches.pins.splits == UNASSIGNED) & ~matches.pins.unused_mask).any()
    is_ambiguous = changed_count > 0 and unidentified_count > 0 and has_new_rows and not matches.has_id_column
    if is_ambiguous or (is_mostly_changed and has_other_rows):
        raise StoredSplitError(
            f"{changed_count:,} of the {previous_count:,} old rows without a key value are not in the input as they "
            "were, so they could change their split unnoticed.",
            t"Give the whole table, undo the change to their columns, or add to --keys a column of row ids that both "
            t"tables have. {HINT}",
        )


def _count_pairs(previous_identities: HashArray, identities: HashArray) -> int:
    """Return the size of the multiset intersection of the rows that have a key value. Sorts both arrays in place."""
    counters = []
    for hashes in previous_identities, identities:
        hashes.sort()
        starts = find_run_starts(hashes)
        counters.append((hashes.take(starts), np.diff(starts, append=len(hashes))))
    (previous_hashes, previous_counts), (hashes, counts) = counters
    indices = np.searchsorted(hashes, previous_hashes).clip(max=len(hashes) - 1)
    is_shared = (hashes.take(indices) == previous_hashes) & (previous_hashes < KEYLESS_BIT)
    return int(np.minimum(previous_counts, counts.take(indices))[is_shared].sum())


def _format_exclusive_value(
    scanned: ScannedTables, table_index: int, table_hashes: TableHashes, other: TableHashes
) -> str | None:
    """Return a value that `table_hashes` has and `other` lacks, as KEY 'value'."""
    table, keys = scanned.tables[table_index], scanned.keys[table_index]
    for key_index, key in enumerate(keys):
        rows, hashes = table_hashes.key_hashes[key_index].get_pairs()
        for index in np.flatnonzero(~np.isin(hashes, other.key_hashes[key_index].hashes))[:1]:
            query = [(key_index, int(rows[index]), int(hashes[index]))]
            (original,) = scanned.context.executor.call(fetch_original_values, table, keys, query)
            return f"{key.name} {original.text[:60]!r}"
    return None
