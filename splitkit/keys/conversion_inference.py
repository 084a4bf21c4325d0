"""A scan of a key's columns that infers which conversions they need, where their data types do not show it.

For example, a float64 column may contain widened float32 values, which match another column only if both are rounded.
`splitkit.values.conversions` classifies the values and implements the conversions.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations

import polars as pl

from splitkit.core.arrow_types import ColumnBatch
from splitkit.errors import InvalidInputError, Option
from splitkit.execution.run_context import RunContext
from splitkit.formats.table import Table
from splitkit.keys.compatibility import build_empty_items, select_items
from splitkit.keys.definitions import Key, KeyColumn
from splitkit.values.conversions import (
    Conversion,
    FieldPath,
    ValueTraits,
    choose_conversion,
    needs_observation,
    observe_values,
)
from splitkit.values.hashing import iterate_leaves


@dataclass
class _ObservedLeaf:
    """A key column of one table, or a field inside it, with the traits of the values scanned so far."""

    table: Table
    column: KeyColumn
    path: FieldPath
    dtype: pl.DataType
    traits: ValueTraits = ValueTraits.NONE
    conclusive_traits: ValueTraits = ValueTraits.NONE
    """Once any of these is observed, further values cannot change the result."""

    @property
    def name(self) -> str:
        return ".".join((self.column.name, *self.path))


def infer_key_conversions(context: RunContext, tables: Sequence[Table], table_keys: Sequence[Key]) -> list[Key]:
    """Add to one key, as each table binds it, the conversions after which equal values have equal hashes.

    Raises:
        InvalidInputError: Two columns are compared, but one has lost information that the comparison needs.
    """
    groups = _group_leaves(tables, table_keys)
    for table, key in zip(tables, table_keys, strict=True):
        if leaves := [leaf for group in groups.values() for leaf in group if leaf.table is table]:
            _observe_leaves(context, table, key, leaves)
    conversions: dict[int, list[tuple[FieldPath, Conversion]]] = defaultdict(list)
    for (column_index, path), group in groups.items():
        for left, right in permutations(group, 2):
            _reject_rounded_integers(left, right)
            _reject_media_against_names(left, right)
        if conversion := choose_conversion([leaf.traits for leaf in group]):
            conversions[column_index].append((path, conversion))
    return [
        key.expand_columns(lambda index, column: [replace(column, conversions=tuple(conversions[index]))])
        for key in table_keys
    ]


def _group_leaves(
    tables: Sequence[Table], table_keys: Sequence[Key]
) -> dict[tuple[int, FieldPath], list[_ObservedLeaf]]:
    """Group the compared leaves by column index in the source and by field path. Omit groups that need no scan."""
    groups: dict[tuple[int, FieldPath], list[_ObservedLeaf]] = defaultdict(list)
    for table, key in zip(tables, table_keys, strict=True):
        # Rounding hardly changes the cosine similarity of vectors.
        if key.similarity and key.similarity.kind == "vectors":
            continue
        # With a pattern, a media struct can match text by its file name.
        file_name_paths = {column.path for column in key.columns if column.is_file_name}
        for index, column in dict.fromkeys([*enumerate(source) for source in key.sources]):
            if (
                column.files_directory is None
                and column.path not in file_name_paths
                and not column.is_pattern_inherited
            ):
                for path, values in iterate_leaves(build_empty_items(table, key, column)):
                    groups[index, path].append(_ObservedLeaf(table, column, path, values.dtype))
    for group in groups.values():
        if all(leaf.dtype == group[0].dtype for leaf in group):
            # With these traits, the scan of two ordinary float64 or media columns stops after one batch of each.
            for leaf in group:
                leaf.conclusive_traits = ValueTraits.BEYOND_FLOAT32 | ValueTraits.MEDIA_BYTES
    return {
        position: group
        for position, group in groups.items()
        if len(group) > 1 and needs_observation([leaf.dtype for leaf in group])
    }


def _observe_leaves(context: RunContext, table: Table, key: Key, leaves: Sequence[_ObservedLeaf]) -> None:
    """Scan `table` and accumulate the traits of `leaves`, until each has a conclusive trait."""
    names = list(dict.fromkeys(leaf.column.path.column for leaf in leaves))
    observe_batch = partial(_observe_batch, key, [(leaf.column, leaf.path) for leaf in leaves])
    for batch_traits in context.executor.scan_columns(table, names, observe_batch):
        for leaf, traits in zip(leaves, batch_traits, strict=True):
            leaf.traits |= traits
        if all(leaf.traits & leaf.conclusive_traits for leaf in leaves):
            return


def _observe_batch(
    key: Key, positions: Sequence[tuple[KeyColumn, FieldPath]], batch: ColumnBatch, row_count: int
) -> list[ValueTraits]:
    """Return the traits of the leaf at each of `positions` in one batch."""
    leaves = {column: dict(iterate_leaves(select_items(key, column, batch))) for column in dict(positions)}
    return [observe_values(leaves[column][path]) for column, path in positions]


def _reject_rounded_integers(floats: _ObservedLeaf, integers: _ObservedLeaf) -> None:
    """Raise if large integers are compared with floats that are too large to store integers exactly.

    Rounding the integers too would merge distinct ids, and miss floats that were formatted with fewer digits.
    """
    for float_trait, integer_trait, limit in (
        (ValueTraits.LARGE_FLOAT32, ValueTraits.INTEGER_BEYOND_FLOAT32, "2^24"),
        (ValueTraits.LARGE_FLOAT64, ValueTraits.INTEGER_BEYOND_FLOAT64, "2^53"),
    ):
        if float_trait in floats.traits and integer_trait in integers.traits:
            raise InvalidInputError(
                f"{floats.name!r} holds floats over {limit} in {floats.table.columns.table_label}. They have lost "
                f"digits, so they cannot be compared with the integers of {integers.name!r} in "
                f"{integers.table.columns.table_label}.",
                "Export the column again as integers or text, or cast the integers to the same float type.",
            )


def _reject_media_against_names(media: _ObservedLeaf, names: _ObservedLeaf) -> None:
    """Raise if file contents are compared with a column that has only file names, since no value could match."""
    has_only_names = (
        names.traits & (ValueTraits.TEXT | ValueTraits.MEDIA_PATH) and ValueTraits.MEDIA_BYTES not in names.traits
    )
    if ValueTraits.MEDIA_BYTES in media.traits and has_only_names:
        raise InvalidInputError(
            f"{media.name!r} holds the bytes of files in {media.table.columns.table_label}, but {names.name!r} holds "
            f"text in {names.table.columns.table_label}.",
            t"If that names local files, make it a key and add {Option('--files', names.name)}. "
            t"To compare the names, use {media.name}.path as the key.",
        )
