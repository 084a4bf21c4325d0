"""Lookup of the original values behind a few hashes, for reports and error messages.

A scan keeps only hashes, so these functions reread single rows and extract their key values again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from splitkit.core.arrays import HashArray
from splitkit.core.arrow_types import ColumnBatch, is_out_of_calendar_range
from splitkit.formats.table import Table
from splitkit.keys.definitions import Key, KeyColumn, format_hash_literal, list_key_columns
from splitkit.keys.extraction import KeyItems, extract_key_items
from splitkit.keys.key_hashes import merge_key_hashes
from splitkit.values.hashing import hash_text
lazy from splitkit.similarity.index import SimilarPairs

MAX_DISPLAYED_LENGTH = 200


@dataclass(frozen=True)
class OriginalValue:
    """A key value as it is stored, formatted for display."""

    text: str
    ignore_argument: str
    """The argument with which --ignore names this value."""


@dataclass(frozen=True)
class SharedValue:
    """The value that links two rows. `other_value` and `score` are set only for near-duplicates."""

    value: str
    other_value: str | None = None
    score: float = 1


def fetch_original_values(
    table: Table, keys: Sequence[Key], queries: Sequence[tuple[int, int, int]]
) -> list[OriginalValue]:
    """Fetch the value for each (key index, row index, value hash) in `queries`."""
    rows = _fetch_rows(table, list_key_columns(keys), [row_index for _, row_index, _ in queries])
    return [
        format_original_value(keys[key_index], rows[row_index], value_hash)
        for key_index, row_index, value_hash in queries
    ]


def fetch_shared_values(
    tables: Sequence[Table],
    keys_by_table: Sequence[Sequence[Key]],
    links: Sequence[tuple[int, int, int]],
    similar_pairs: Mapping[int, SimilarPairs],
) -> list[SharedValue]:
    """Fetch the value that links each pair of rows, as the left row stores it. An equal value precedes a similar one.

    Args:
        tables: The tables, whose rows are indexed as if they were concatenated.
        keys_by_table: The keys as each table binds them.
        links: Triples of key index, left row index and right row index.
        similar_pairs: The pairs of near-duplicate hashes, by key index.
    """
    rows = fetch_key_columns(tables, keys_by_table, [*row_indices for _, *row_indices in links])
    shared_values = []
    for key_index, left_index, right_index in links:
        (left_keys, left_row), (right_keys, right_row) = rows[left_index], rows[right_index]
        left_key, right_key = left_keys[key_index], right_keys[key_index]
        left_hashes, right_hashes = _hash_key_values(left_key, left_row), _hash_key_values(right_key, right_row)
        if len(equal_hashes := np.intersect1d(left_hashes, right_hashes)):
            shared_values.append(SharedValue(format_original_value(left_key, left_row, int(equal_hashes[0])).text))
        else:
            pairs = similar_pairs[key_index]
            pair_index = np.flatnonzero(np.isin(pairs.left, left_hashes) & np.isin(pairs.right, right_hashes))[0]
            left_text = format_original_value(left_key, left_row, pairs.left[pair_index]).text
            right_text = format_original_value(right_key, right_row, pairs.right[pair_index]).text
            shared_values.append(SharedValue(left_text, right_text, round(float(pairs.score[pair_index]), 4)))
    return shared_values


def fetch_key_columns(
    tables: Sequence[Table], keys_by_table: Sequence[Sequence[Key]], row_indices: Sequence[int]
) -> dict[int, tuple[Sequence[Key], ColumnBatch]]:
    """Map each index into the concatenated `tables` to its table's keys and a one-row batch of their columns."""
    rows = {}
    stop = 0
    for table, keys in zip(tables, keys_by_table, strict=True):
        start, stop = stop, stop + table.row_count
        local_indices = [row_index - start for row_index in row_indices if start <= row_index < stop]
        for local_index, row in _fetch_rows(table, list_key_columns(keys), local_indices).items():
            rows[start + local_index] = keys, row
    return rows


def _fetch_rows(table: Table, names: Sequence[str], row_indices: Sequence[int]) -> dict[int, ColumnBatch]:
    """Map each row index to a one-row batch. A fragment is read only up to the last requested row in it."""
    rows: dict[int, ColumnBatch] = {}
    stop = 0
    for fragment in table.list_fragments():
        start, stop = stop, stop + fragment.row_count
        fragment_indices = [row_index for row_index in row_indices if start <= row_index < stop]
        if not fragment_indices:
            continue
        for batch, row_count in fragment.scan_columns(names, lambda batch, row_count: (batch, row_count)):
            for row_index in fragment_indices:
                if start <= row_index < start + row_count:
                    rows[row_index] = {name: values.gather([row_index - start]) for name, values in batch.items()}
            start += row_count
            if start > max(fragment_indices):
                break
    return rows


def _hash_key_values(key: Key, row: ColumnBatch) -> HashArray:
    source_hashes = [extract_key_items(key, source, row).to_key_hashes() for source in key.sources]
    return merge_key_hashes(source_hashes).get_pairs()[1]


def find_item_by_hash(key: Key, row: ColumnBatch, value_hash: int) -> tuple[Sequence[KeyColumn], KeyItems, int]:
    """Find the first source of `key` with `value_hash` in `row`. Return it, its items and the index of that item."""
    for source in key.sources:
        items = extract_key_items(key, source, row)
        if len(item_indices := np.flatnonzero(items.hashes == np.uint64(value_hash))):
            return source, items, int(item_indices[0])
    raise LookupError(f"The row has no value of the key {key.name!r} with the hash {value_hash}.")


def format_original_value(key: Key, row: ColumnBatch, value_hash: int) -> OriginalValue:
    """Format the item with `value_hash`. Its `--ignore` argument is a hash literal unless its text has that hash."""
    source, items, item_index = find_item_by_hash(key, row, value_hash)
    text = " + ".join(_format_item(values.slice(item_index, 1)) for values in items.column_values)
    is_text_usable = (
        len(text) <= MAX_DISPLAYED_LENGTH
        and text.isprintable()
        and not key.is_whole_row
        and hash_text(text, exact=source[0].exact)[0] == np.uint64(value_hash)
    )
    target = "+".join(column.name for column in source) if len(key.sources) > 1 else key.name
    return OriginalValue(
        text[:MAX_DISPLAYED_LENGTH], f"{target}={text if is_text_usable else format_hash_literal(value_hash)}"
    )


def _format_item(item: pl.Series) -> str:
    """Format the only element of `item`."""
    if item.dtype.is_nested() or item.dtype in (pl.Binary, pl.Duration):
        return _format_object(item.to_list()[0])
    if item.dtype in (pl.Date, pl.Datetime) and is_out_of_calendar_range(item).item():
        item = item.to_physical()
    return str(item.cast(pl.String).item() or "")


def _format_object(value: object) -> str:
    """Format a Python value recursively. Bytes are replaced by their length, unless they are short ASCII text."""
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_format_object(field)}" for name, field in value.items() if field is not None)
    if isinstance(value, list):
        return f"[{', '.join(map(_format_object, value[:MAX_DISPLAYED_LENGTH]))}]"
    if isinstance(value, bytes):
        is_short_text = len(value) <= MAX_DISPLAYED_LENGTH and value.isascii() and value.decode().isprintable()
        return value.decode() if is_short_text else f"<{len(value):,} bytes>"
    return str(value)
