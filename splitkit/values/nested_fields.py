"""Evaluation of a path, such as `messages[role=user].content`, on a column of structs, lists and maps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import takewhile

import numpy as np
import polars as pl
import pyarrow as pa

from splitkit.config.column_resolver import MAX_LISTED_COLUMN_COUNT, ColumnResolver, normalize_column_name
from splitkit.config.value_paths import FieldStep, FilterStep, PathStep, ValuePath
from splitkit.core.arrays import IntArray
from splitkit.core.arrow_types import convert_to_series
from splitkit.errors import InvalidInputError, InvalidOptionError
from splitkit.values.normalization import normalize_values
from splitkit.values.series_operations import SeriesTransform, explode_lists

_MAP_ENTRY_FIELDS = ["key", "value"]


@dataclass(frozen=True)
class _PathSelection:
    """The items that a prefix of a path selects. Until a list is exploded, there is exactly one item per row."""

    items: pl.Series
    row_indices: IntArray | None = None
    """The row index of each item, or None if no list has been exploded."""
    null_row_mask: pl.Series | None = None
    """For each row, whether the first exploded list was null."""

    def replace_items(self, items: pl.Series) -> _PathSelection:
        return replace(self, items=items.alias(""))

    def explode_one_level(self) -> _PathSelection:
        parent_indices, items = explode_lists(self.items)
        if self.row_indices is None:
            return _PathSelection(items, parent_indices, self.items.is_null())
        return _PathSelection(items, self.row_indices[parent_indices], self.null_row_mask)

    def explode_all_levels(self) -> _PathSelection:
        is_list = isinstance(self.items.dtype, pl.List | pl.Array)
        return self.explode_one_level().explode_all_levels() if is_list else self

    def filter_items(self, mask: pl.Series) -> _PathSelection:
        """Drop the items outside `mask`, or set them to null if each row must keep one item."""
        if self.row_indices is None:
            return self.replace_items(self.items.gather(pl.int_range(len(mask), eager=True).set(~mask, None)))
        return _PathSelection(self.items.filter(mask), self.row_indices[mask.to_numpy()], self.null_row_mask)

    def group_by_row(self) -> pl.Series:
        """Return one value per row: the list of its items, or its only item if no list has been exploded."""
        if self.row_indices is None or self.null_row_mask is None:
            return self.items
        offsets = np.zeros(len(self.null_row_mask) + 1, np.int64)
        np.cumsum(np.bincount(self.row_indices, minlength=len(self.null_row_mask)), out=offsets[1:])
        # Arrow has no 128-bit integers. The cast is safe, because a number has the same hash as its text.
        items = self.items.cast(pl.String) if self.items.dtype in (pl.Int128, pl.UInt128) else self.items
        arrow_items = items.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
        return pl.Series("", pa.LargeListArray.from_arrays(offsets, arrow_items, mask=self.null_row_mask.to_arrow()))


def select_path(values: pl.Series, path: ValuePath) -> pl.Series:
    """Evaluate the steps of `path` on `values`, giving one result per row.

    If the path passes through a list, each result is a flat list of all selected items.

    Raises:
        InvalidOptionError: A step does not fit the type of `values`.
    """
    if not path.steps:
        return values
    selection = _apply_steps(_PathSelection(values.alias("")), path.steps, ValuePath(path.column))
    return selection.items if selection.row_indices is None else selection.explode_all_levels().group_by_row()


def transform_items(values: pl.Series, transform: SeriesTransform) -> pl.Series:
    """Apply `transform` to scalars, or to the items of lists. Nested lists are flattened to one level."""
    selection = _PathSelection(values.alias("")).explode_all_levels()
    return selection.replace_items(transform(selection.items)).group_by_row()


def list_leaf_paths(name: str, dtype: pl.DataType) -> list[ValuePath]:
    """List the path of each scalar in the column `name`. The keys of a map are data, so it has `key` and `value`."""
    return _list_paths_below(ValuePath(name), dtype)


def _list_paths_below(path: ValuePath, dtype: object) -> list[ValuePath]:
    if isinstance(dtype, pl.List | pl.Array):
        return _list_paths_below(path, dtype.inner)
    if isinstance(dtype, pl.Map):
        return _list_paths_below(path, pl.Struct({"key": dtype.key, "value": dtype.value}))
    if isinstance(dtype, pl.Struct):
        return [*_list_paths_below(path.append_step(FieldStep(field.name)), field.dtype) for field in dtype.fields]
    return [path]


def _apply_steps(selection: _PathSelection, steps: Sequence[PathStep], prefix: ValuePath) -> _PathSelection:
    """Apply the remaining `steps` recursively. `prefix` is the path that led to `selection`, for error messages."""
    if not steps or selection.items.dtype == pl.Null:
        return selection
    if isinstance(selection.items.dtype, pl.Map):
        entry_lists = convert_to_series(pa.chunked_array([selection.items.to_arrow()]), prefix.column)
        selection = selection.replace_items(entry_lists)
    step, dtype = steps[0], selection.items.dtype
    if isinstance(step, FieldStep) and _is_map(dtype) and normalize_column_name(step.name) not in _MAP_ENTRY_FIELDS:
        return _apply_map_lookup(selection, steps, prefix)
    if isinstance(dtype, pl.List | pl.Array):
        return _apply_steps(selection.explode_one_level(), steps, prefix)
    if not isinstance(dtype, pl.Struct):
        raise _build_scalar_step_error(dtype, step, prefix)
    if isinstance(step, FilterStep):
        selection = selection.filter_items(_evaluate_filter(selection.items, step, prefix))
        return _apply_steps(selection, steps[1:], prefix.append_step(step))
    return _apply_field_access(selection, steps, prefix)


def _apply_field_access(selection: _PathSelection, steps: Sequence[PathStep], prefix: ValuePath) -> _PathSelection:
    """Select a struct field, with backtracking: a field name may contain dots, and so span several steps."""
    resolver = ColumnResolver(selection.items.struct.fields, str(prefix))
    candidate_names = _list_dotted_names(steps)
    last_error = None
    for step_count, name in enumerate(candidate_names, 1):
        if resolver.find_matches(name):
            field_name = resolver.find_column(name)
            # Select by index, because Polars reads a name such as * as a pattern.
            field = selection.items.struct.unnest().to_series(resolver.names.index(field_name))
            try:
                return _apply_steps(
                    selection.replace_items(field), steps[step_count:], prefix.append_step(FieldStep(field_name))
                )
            except (InvalidOptionError, InvalidInputError) as error:
                last_error = error
    raise last_error or _build_unknown_field_error(candidate_names[0], resolver)


def _apply_map_lookup(selection: _PathSelection, steps: Sequence[PathStep], prefix: ValuePath) -> _PathSelection:
    """Look up a key in each map. If the values are scalars, all consecutive field steps form the key."""
    map_indices, entries = explode_lists(selection.items)
    keys, values = entries.struct.unnest().get_columns()
    candidate_names = _list_dotted_names(steps)
    step_count = 1 if values.dtype.is_nested() else len(candidate_names)
    key_name = candidate_names[step_count - 1]
    key_mask = _compare_normalized(keys.alias(""), key_name)
    map_indices, values = map_indices[key_mask.to_numpy()], values.filter(key_mask).alias("")
    if (np.diff(map_indices) == 0).any():
        # A map with a duplicate key keeps all of its values, so the result is a list.
        value_lists = _PathSelection(values, map_indices, selection.items.is_null()).group_by_row()
        selection = selection.replace_items(value_lists).explode_one_level()
    else:
        value_indices = pl.repeat(None, len(selection.items), dtype=pl.Int64, eager=True)
        selection = selection.replace_items(
            values.gather(value_indices.scatter(map_indices, np.arange(len(map_indices))))
        )
    return _apply_steps(selection, steps[step_count:], prefix.append_step(FieldStep(key_name)))


def _is_map(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is a list of {key, value} structs, which is the form in which Arrow maps are read."""
    return (
        isinstance(dtype, pl.List)
        and isinstance(dtype.inner, pl.Struct)
        and [field.name for field in dtype.inner.fields] == _MAP_ENTRY_FIELDS
    )


def _list_dotted_names(steps: Sequence[PathStep]) -> list[str]:
    """List the names that the leading field steps can form: `a`, `a.b` and `a.b.c` for the steps a, b and c."""
    field_steps = takewhile(lambda step: isinstance(step, FieldStep), steps)
    names = [step.name for step in field_steps if isinstance(step, FieldStep)]
    return [".".join(names[: index + 1]) for index in range(len(names))]


def _evaluate_filter(items: pl.Series, step: FilterStep, prefix: ValuePath) -> pl.Series:
    """Return the mask of the items that satisfy `step`. If the tested field is a list, any element may match."""
    operands = _apply_steps(_PathSelection(items), step.fields, prefix).explode_all_levels()
    if operands.items.dtype.is_nested() or operands.items.dtype == pl.Binary:
        cause = f"{prefix.append_step(step)} tests a field of type {operands.items.dtype}."
        raise InvalidOptionError(cause, "Test text or a number.", value=str(prefix.append_step(step)))
    equal_mask = _compare_normalized(operands.items, step.value)
    if operands.row_indices is None:
        return equal_mask
    return pl.Series(np.bincount(operands.row_indices[equal_mask.to_numpy()], minlength=len(items)) > 0)


def _compare_normalized(values: pl.Series, text: str) -> pl.Series:
    """Return the mask of the values that equal `text` after normalization. Null equals the empty string."""
    normalized_text = normalize_values(pl.Series([text]), exact=False).fill_null("")
    return normalize_values(values, exact=False).fill_null("") == str(normalized_text.item())


def _build_unknown_field_error(name: str, resolver: ColumnResolver) -> InvalidOptionError:
    field_by_normalized_name = {normalize_column_name(field_name): field_name for field_name in resolver.names}
    close_matches = get_close_matches(normalize_column_name(name), field_by_normalized_name, 1)
    suggestion = f"Did you mean {field_by_normalized_name[close_matches[0]]!r}? " if close_matches else ""
    field_list = ", ".join(repr(field_name[:60]) for field_name in resolver.names[:MAX_LISTED_COLUMN_COUNT]) or "none"
    omitted_count = len(resolver.names) - MAX_LISTED_COLUMN_COUNT
    return InvalidOptionError(
        f"{resolver.table_label!r} has no field {name!r}.",
        f"{suggestion}Its fields: {field_list}{f' and {omitted_count:,} more' if omitted_count > 0 else ''}.",
        value=name,
    )


def _build_scalar_step_error(dtype: pl.DataType, step: PathStep, prefix: ValuePath) -> InvalidOptionError:
    path = str(prefix.append_step(step))
    cause = f"Cannot follow {path!r}: {str(prefix)!r} holds"
    if dtype != pl.String:
        return InvalidOptionError(
            f"{cause} values of type {dtype}, which have no fields.", "End the path there.", value=path
        )
    return InvalidOptionError(
        f"{cause} text, which has no fields.",
        t"If the text is JSON, store the data as JSON Lines or Parquet with that value decoded, "
        t"or select a substring with --extract.",
        value=path,
    )
