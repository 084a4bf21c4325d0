"""One output type for a dictionary column whose dictionary differs between files, row groups or batches."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from splitkit.core.arrow_types import (
    cast_losslessly,
    iterate_leaf_arrays,
    iterate_nested_fields,
    replace_child_types,
    replace_view_types,
)
from splitkit.errors import InvalidInputError, Option


@dataclass(frozen=True)
class UnifiedDictionaries:
    schema: pa.Schema
    """The input's schema, with an index type that can address all values of each dictionary column."""
    ordered_categories: dict[str, pa.Array]
    """The complete dictionary of each ordered column of which some batches have only a subset."""
    conflicting_columns: list[str]
    """The ordered columns that have no single order."""

    def validate_orders(self) -> None:
        """Raise if a column has conflicting category orders, which only matters for Parquet output."""
        for name in self.conflicting_columns:
            raise InvalidInputError(
                f"The ordered categories of the column {name!r} differ between files or batches, and Parquet stores "
                "one order.",
                t"Use the same categories everywhere, or pass {Option('--text', name)} to write the values as text.",
            )

    def encode_table(self, table: pa.Table) -> pa.Table:
        """Convert a batch with all columns to `schema`."""
        if not self.ordered_categories and table.schema.equals(self.schema):
            return table
        columns = []
        for field, column in zip(self.schema, table.columns, strict=True):
            if (categories := self.ordered_categories.get(field.name)) is not None:
                indices = pc.index_in(column.cast(categories.type), categories).cast(field.type.index_type)
                column = pa.DictionaryArray.from_arrays(indices.combine_chunks(), categories, ordered=True)
            columns.append(cast_losslessly(column, field.type))
        return pa.Table.from_arrays(columns, schema=self.schema)


def unify_dictionaries(
    schema: pa.Schema, read_columns: Callable[[list[str]], Iterable[pa.Table]]
) -> UnifiedDictionaries:
    """Scan the dictionaries that are ordered or have an index of under 32 bits. Others need no change.

    Args:
        schema: The schema of the input.
        read_columns: Reads the named columns. It may yield nothing if each has only one dictionary.
    """
    names = [field.name for field in schema if any(_needs_scan(child.type) for child in iterate_nested_fields(field))]
    # The successive versions of each dictionary, by column and by the position among the column's leaves.
    dictionaries: dict[str, dict[int, list[pa.Array]]] = {name: {} for name in names}
    for table in read_columns(names) if names else ():
        for name in names:
            for chunk in table[name].chunks:
                for position, leaf in enumerate(leaf for leaf in iterate_leaf_arrays(chunk) if _needs_scan(leaf.type)):
                    versions = dictionaries[name].setdefault(position, [])
                    if not versions or not versions[-1].equals(leaf.dictionary):
                        versions.append(leaf.dictionary)
    ordered_categories, conflicting_columns = {}, []
    for name, versions_by_position in dictionaries.items():
        if all(len(versions) == 1 for versions in versions_by_position.values()):
            continue
        field = schema.field(name)
        leaf_types = [child.type for child in iterate_nested_fields(field) if _needs_scan(child.type)]
        category_counts = []
        for leaf_type, versions in zip(leaf_types, versions_by_position.values(), strict=True):
            versions = [version.cast(replace_view_types(version.type)) for version in versions]
            category_counts.append(len(pa.chunked_array(versions).unique()))
            if not leaf_type.ordered:
                continue
            longest, is_top_level = max(versions, key=len), types.is_dictionary(field.type)
            # A nested dictionary is not encoded again, so the writer appends each new category to the previous ones.
            if not all(_is_subsequence(version, longest, is_prefix=not is_top_level) for version in versions):
                conflicting_columns.append(name)
            elif is_top_level:
                ordered_categories[name] = longest
                if any(key.startswith(b"_PL_ENUM") for key in field.metadata or ()):
                    enum_schema = pl.DataFrame(schema={name: pl.Enum(longest.to_pylist())}).to_arrow().schema
                    field = field.with_metadata(field.metadata | enum_schema.field(0).metadata)
        if any(map(_is_index_too_narrow, leaf_types, category_counts, strict=True)):
            field = field.with_type(_widen_indices(field.type))
        schema = schema.set(schema.get_field_index(name), field)
    return UnifiedDictionaries(schema, ordered_categories, conflicting_columns)


def _needs_scan(column_type: pa.DataType) -> bool:
    """Test for an ordered or narrow dictionary type. Parquet cannot store one with nested values."""
    if not types.is_dictionary(column_type) or types.is_nested(column_type.value_type):
        return False
    return bool(column_type.ordered or column_type.index_type.bit_width < 32)


def _is_subsequence(categories: pa.Array, all_categories: pa.Array, *, is_prefix: bool) -> bool:
    if is_prefix:
        return bool(categories.equals(all_categories[: len(categories)]))
    return bool(categories.equals(all_categories.filter(pc.is_in(all_categories, categories))))


def _is_index_too_narrow(dictionary_type: pa.DictionaryType, category_count: int) -> bool:
    index_type = dictionary_type.index_type
    return bool(category_count >= 1 << (index_type.bit_width - types.is_signed_integer(index_type)))


def _widen_indices(column_type: pa.DataType) -> pa.DataType:
    if types.is_dictionary(column_type):
        return pa.dictionary(pa.int32(), column_type.value_type, column_type.ordered)
    return replace_child_types(column_type, _widen_indices)
