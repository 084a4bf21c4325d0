"""Reconciliation of the data types of the columns that one key compares, in one table or several.

These functions read only schemas. `table_keys` is one key as each table binds it, in the order of `tables`. Two columns
are compared if they have the same index in their sources, as a and c do in `a+b=c+d`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, product

import polars as pl

from splitkit.core.arrow_types import ColumnBatch
from splitkit.errors import InvalidInputError, Option
from splitkit.formats.table import SchemaInference, Table
from splitkit.keys.definitions import Key, KeyColumn, separate_name_from_content
from splitkit.keys.extraction import explode_key_columns
from splitkit.values.data_types import are_comparable, format_type, is_text, needs_binary_as_text
from splitkit.values.nested_fields import select_path
from splitkit.values.special_structs import is_chat_part, is_media

# Text does not contain this separator, so only list literals are split.
_NO_SEPARATOR = "\0"


def find_columns_to_keep_as_text(
    inferences: Sequence[SchemaInference], keys_by_table: Sequence[Sequence[Key]]
) -> list[list[str]]:
    """Find, for each table, the provisionally typed columns that are compared with text in another table.

    They must be read as text too, so that a word such as NA is a value in every table and not a null in some.
    """
    text_columns: list[list[str]] = [[] for _ in inferences]
    for table_keys in zip(*keys_by_table, strict=True):
        if table_keys[0].is_whole_row:
            continue
        for column_index in range(len(table_keys[0].sources[0])):
            names_by_table = [[source[column_index].path.column for source in key.sources] for key in table_keys]
            has_text = [
                any(inference.table.get_dtype(name) == pl.String for name in names)
                for inference, names in zip(inferences, names_by_table, strict=True)
            ]
            for table_index, inference in enumerate(inferences):
                if any(has_text) and not has_text[table_index]:
                    text_columns[table_index] += inference.provisional_columns.intersection(names_by_table[table_index])
    return text_columns


def select_items(key: Key, column: KeyColumn, batch: ColumnBatch) -> pl.Series:
    """Select the items that `column` contributes to `key`, without reading any file."""
    return batch[column.path.column] if key.is_whole_row else explode_key_columns([column], batch).column_values[0]


def build_empty_items(table: Table, key: Key, column: KeyColumn) -> pl.Series:
    """Build an empty series of the type that `select_items` returns."""
    return select_items(key, column, {column.path.column: pl.Series(dtype=table.get_dtype(column.path.column))})


def get_item_type(table: Table, key: Key, column: KeyColumn) -> pl.DataType:
    """Get the type of the values that are hashed, after lists are exploded, patterns applied and files read."""
    return pl.Binary() if column.files_directory is not None else build_empty_items(table, key, column).dtype


def _get_stored_type(table: Table, column: KeyColumn) -> pl.DataType:
    """Get the type at the column's path, before lists are exploded."""
    return select_path(pl.Series(dtype=table.get_dtype(column.path.column)), column.path).dtype


def unify_key_structures(tables: Sequence[Table], table_keys: Sequence[Key]) -> list[Key]:
    """Adapt how each column is extracted to the structure of the columns that it is compared with."""
    if table_keys[0].is_whole_row:
        return list(table_keys)
    list_indices, text_indices = set(), set()
    for table, key in zip(tables, table_keys, strict=True):
        for index, column in (*enumerate(source) for source in key.sources):
            if isinstance(_get_stored_type(table, column), pl.List | pl.Array):
                list_indices.add(index)
            if is_text(get_item_type(table, key, replace(column, pattern=None))):
                text_indices.add(index)

    def adapt_column(table: Table, key: Key, index: int, column: KeyColumn) -> list[KeyColumn]:
        stored_type = _get_stored_type(table, column)
        item_type = get_item_type(table, key, replace(column, pattern=None))
        if column.pattern and not column.is_file_name and is_media(item_type):
            return separate_name_from_content(column)
        if index in text_indices and is_chat_part(item_type) and isinstance(stored_type, pl.List | pl.Array):
            return [replace(column, encodes_chat_parts=True)]
        if index in list_indices and stored_type == pl.String and not column.list_separator:
            # Text such as ['a', 'b'] is parsed as a list when it is compared with a list column.
            return [replace(column, list_separator=_NO_SEPARATOR)]
        return [column]

    return [
        key.expand_columns(partial(adapt_column, table, key)) for table, key in zip(tables, table_keys, strict=True)
    ]


def unify_key_types(tables: Sequence[Table], table_keys: Sequence[Key]) -> list[Key]:
    """Validate the item types of one key, and set `binary_as_text` on all its columns if binary is compared with text.

    Raises:
        InvalidInputError: No value of one table could equal a value of another.
    """
    binary_as_text = False
    for index in range(len(table_keys[0].sources[0])):
        types_by_table = [
            [get_item_type(table, key, source[index]) for source in key.sources]
            for table, key in zip(tables, table_keys, strict=True)
        ]
        for table_pair in combinations(range(len(tables)), 2):
            type_pairs = product(*(types_by_table[table_index] for table_index in table_pair))
            if not any(are_comparable(*type_pair) for type_pair in type_pairs):
                left, right = (
                    _describe_column(tables[table_index], table_keys[table_index].sources[0][index])
                    for table_index in table_pair
                )
                raise InvalidInputError(
                    f"{left}, but {right}, so no value could match.",
                    t"Store both in the same type, or name a field of a struct, as in "
                    t"{Option('--keys', 'messages.content=text')}.",
                )
        # The content of a file is never decoded as text.
        if all(source[index].files_directory is None for source in table_keys[0].sources):
            binary_as_text |= any(needs_binary_as_text(*pair) for pair in combinations(chain(*types_by_table), 2))
    return [key.replace_column_fields(binary_as_text=True) if binary_as_text else key for key in table_keys]


def _describe_column(table: Table, column: KeyColumn) -> str:
    return f"{column.name!r} holds {format_type(_get_stored_type(table, column))} in {table.columns.table_label}"
