"""Extraction and hashing of a key's values from one batch of rows.

For each column, the steps are: evaluate the path, explode lists, apply the `--extract` pattern, read the files of
`--files`, hash, and remove the values of `--ignore`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from splitkit.config.value_paths import FilterStep
from splitkit.core.arrays import HashArray, IntArray
from splitkit.core.arrow_types import ColumnBatch
from splitkit.errors import InvalidOptionError
from splitkit.keys.definitions import IgnoredValue, Key, KeyColumn
from splitkit.keys.file_contents import UnreadableFileError, choose_file_names, read_file_contents
from splitkit.keys.key_hashes import KeyHashes
from splitkit.keys.scan_counters import CounterKey
from splitkit.keys.table_hashes import HashedTable
from splitkit.values.data_types import is_text
from splitkit.values.hashing import NULL_HASH, combine_hashes, hash_bytes, hash_values, hash_whole_rows
from splitkit.values.list_parsing import parse_lists
from splitkit.values.nested_fields import select_path, transform_items
from splitkit.values.normalization import normalize_values
from splitkit.values.regex_extraction import convert_to_text, extract_pattern
from splitkit.values.series_operations import explode_lists
from splitkit.values.special_structs import encode_chat_parts, get_media_bytes, is_media, unwrap_text_parts


@dataclass
class KeyItems:
    """The values that one source of a key has in one batch, with lists exploded into one item per element."""

    row_indices: IntArray | None
    """The row index of each item, or None if each row has exactly one."""
    column_values: list[pl.Series]
    """The items before normalization, with one series per column of the source."""
    hashes: HashArray = field(default_factory=lambda: np.empty(0, np.uint64))
    comparable_values: pl.Series | None = None
    """What --near compares: normalized text, the bytes of images, or vectors."""
    ignored_rows: list[tuple[str, IntArray]] = field(default_factory=list)
    """Each --ignore entry, with the indices of the rows from which it removed a value."""
    counts: Counter[CounterKey] = field(default_factory=Counter)
    """How many values each --extract pattern matched and did not match."""

    def to_key_hashes(self) -> KeyHashes:
        if self.row_indices is None:
            return KeyHashes(self.hashes)
        return KeyHashes(self.hashes, self.row_indices).mask_pairs(self.hashes != NULL_HASH)

    def clear_ignored_hashes(self, hashes: HashArray, ignored_values: Sequence[IgnoredValue]) -> None:
        """Overwrite each ignored hash in `hashes` with NULL_HASH, and record its row."""
        for ignored_value in ignored_values:
            ignored_hashes = np.array([value for value in ignored_value.hashes if value != NULL_HASH], np.uint64)
            item_indices = np.flatnonzero(np.isin(hashes, ignored_hashes)).astype(np.uint32)
            hashes[item_indices] = NULL_HASH
            row_indices = item_indices if self.row_indices is None else self.row_indices[item_indices]
            self.ignored_rows.append((ignored_value.entry, row_indices))


def extract_key_items(key: Key, source: Sequence[KeyColumn], batch: ColumnBatch) -> KeyItems:
    """Extract and hash the items of one source of `key`. A composite is null if any of its columns is null."""
    if key.is_whole_row:
        return _extract_whole_rows(key, batch)
    items = explode_key_columns(source, batch)
    column_hashes = [
        _hash_column(key, column, values, items) for column, values in zip(source, items.column_values, strict=True)
    ]
    if len(column_hashes) == 1:
        items.hashes = column_hashes[0]
    else:
        # NULL_HASH is the largest hash, so it is the maximum wherever it occurs.
        items.hashes = np.where(np.maximum.reduce(column_hashes) == NULL_HASH, NULL_HASH, combine_hashes(column_hashes))
        items.clear_ignored_hashes(items.hashes, key.ignored)
    return items


def explode_key_columns(source: Sequence[KeyColumn], batch: ColumnBatch) -> KeyItems:
    """Extract the items of `source` without hashing them. Several list columns give their Cartesian product per row."""
    items = KeyItems(None, [])
    for column in source:
        values = select_path(batch[column.path.column], column.path)
        if items.row_indices is not None:
            values = values.gather(items.row_indices)
        if column.list_separator and not values.dtype.is_nested():
            values = parse_lists(values, column.list_separator)
        dtype = values.dtype
        if isinstance(dtype, pl.List | pl.Array) and not (column.holds_vectors and dtype.inner.is_float()):
            parent_indices, values = explode_lists(values)
            values = unwrap_text_parts(encode_chat_parts(values) if column.encodes_chat_parts else values)
            items.column_values = [previous_values.gather(parent_indices) for previous_values in items.column_values]
            items.row_indices = parent_indices if items.row_indices is None else items.row_indices[parent_indices]
        if column.pattern and column.files_directory is None:
            values = _apply_pattern(column, column.pattern, _clear_ignored_values(column, values, items), items)
        items.column_values.append(values)
    return items


def reject_unmatched_patterns(hashed_table: HashedTable) -> None:
    """Raise if an `--extract` pattern or a path filter matched nothing in the whole table.

    That is almost certainly a mistake, and the result would be a plain random split.
    """
    totals = hashed_table.counters.sum_counts()
    for (counter_name, column_name, pattern), count in totals.items():
        if counter_name == "matched" and not count:
            raise InvalidOptionError(
                t"The --extract pattern {pattern!r} matches no value of {column_name!r}.",
                "Correct the pattern.",
                value=pattern,
            )
    for key in hashed_table.keys:
        filters = [step for column in key.columns for step in column.path.steps if isinstance(step, FilterStep)]
        if filters and hashed_table.row_count and not totals["values", key.name, ""]:
            raise InvalidOptionError(
                f"No row has a value of {key.name}.",
                f"Check that some items have {str(filters[0])[1:-1]}.",
                flag="--keys",
                value=key.name,
            )


def _apply_pattern(column: KeyColumn, pattern: str, values: pl.Series, items: KeyItems) -> pl.Series:
    """Extract `pattern` from each value. A value without a match is kept whole, so that it still links equal values."""
    if isinstance(values.dtype, pl.List | pl.Array):
        return transform_items(values, lambda elements: _apply_pattern(column, pattern, elements, items))
    text = convert_to_text(values)
    matches = extract_pattern(text, pattern)
    matches = matches.set(matches == "", None)
    if column.is_pattern_inherited:
        # Another source of the key already has the whole values.
        return matches.set(matches == text, None)
    items.counts["matched", column.name, pattern] += matches.count()
    items.counts["unmatched", column.name, pattern] += values.count() - matches.count()
    return matches.fill_null(text)


def _clear_ignored_values(column: KeyColumn, values: pl.Series, items: KeyItems) -> pl.Series:
    """Replace ignored values by null as they are stored, before a pattern, a conversion or a file read changes them."""
    if not column.ignored or values.dtype.is_nested():
        return values
    hashes = hash_values(values, exact=column.exact)
    items.clear_ignored_hashes(hashes, column.ignored)
    return values.zip_with(pl.Series(hashes != NULL_HASH), values.clear(len(values)))


def _hash_column(key: Key, column: KeyColumn, values: pl.Series, items: KeyItems) -> HashArray:
    """Hash the items of one column, and set `items.comparable_values` if `key` links near-duplicates."""
    if column.files_directory is not None:
        values = _read_files(column, column.files_directory, values, items)
    elif column.conversions:
        values = _clear_ignored_values(column, values, items)
    kind = key.similarity.kind if key.similarity and not column.is_file_name else None
    if kind in ("text", "documents"):
        items.comparable_values = normalize_values(values, exact=False)
    elif kind:
        items.comparable_values = get_media_bytes(values) if is_media(values.dtype) else values

    if items.comparable_values is not None and kind in ("text", "documents") and not column.exact:
        # The text is already normalized.
        hashes = hash_bytes(items.comparable_values)
    else:
        hashes = hash_values(
            values, exact=column.exact, binary_as_text=column.binary_as_text, conversions=column.conversions
        )
    items.clear_ignored_hashes(hashes, column.ignored)
    return hashes


def _read_files(column: KeyColumn, directory: str, names: pl.Series, items: KeyItems) -> pl.Series:
    """Read the files in `names`. An ignored file need not exist. An error's item index is converted to a row index."""
    names = _clear_ignored_values(column, names, items)
    if column.pattern and is_text(names.dtype):
        names = choose_file_names(names, extract_pattern(names, column.pattern), directory)
    try:
        return read_file_contents(names, directory, missing_ok=column.files_may_be_gone)
    except UnreadableFileError as error:
        item_index, *details = error.args
        row_index = item_index if items.row_indices is None else int(items.row_indices[item_index])
        raise UnreadableFileError(row_index, *details) from None


def _extract_whole_rows(key: Key, batch: ColumnBatch) -> KeyItems:
    """Hash each row as one item. Columns are labeled by index, because tables may differ in the case of a name."""
    columns = {str(index): column for index, column in enumerate(key.columns)}
    values = {label: batch[column.path.column] for label, column in columns.items()}
    hashes = hash_whole_rows(
        values,
        len(values["0"]),
        exact=[label for label, column in columns.items() if column.exact],
        binary_as_text=[label for label, column in columns.items() if column.binary_as_text],
        conversions={label: column.conversions for label, column in columns.items()},
    )
    items = KeyItems(None, list(values.values()), hashes)
    items.clear_ignored_hashes(items.hashes, key.ignored)
    return items
