"""Inferring the types of CSV columns from the cells that the first scan reads.

Each batch of cells yields observations that merge by union, so the result does not depend on the order of the blocks.

A column of fractions stays text if float64 would alter it, as it would merge the versions 3.1 and 3.10. The scan keeps
a summary of constant size for each such column. That proves most columns safe, because a format with a fixed number of
decimals, like the shortest representation, has one spelling for each float. The other columns are read again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import batched

import numpy as np
import polars as pl

from splitkit.core.arrow_types import ColumnBatch
from splitkit.formats import text_types
from splitkit.formats.table import Table, TaskMapper
from splitkit.formats.text_types import FRACTION_KINDS, TEXT, TextKinds

# Each cell takes 16 bytes while the spellings of its column are compared.
MAX_COMPARED_CELL_COUNT = 1 << 24
_TRAILING_ZERO_PATTERN = r"\.[0-9]*[1-9]0+(?:[eE]|$)"


@dataclass(frozen=True)
class FractionSummary:
    """Properties of the cells of one column that have a decimal mark."""

    decimal_counts: frozenset[int] = frozenset()
    """The distinct numbers of digits after the mark."""
    has_trailing_zero: bool = False
    has_non_shortest: bool = False
    has_rounded: bool = False
    loses_digits: bool = False
    """Whether a rounded cell has no exponent. One with an exponent was a float already, however it was formatted."""
    has_decimal_mark: bool = False
    """Whether the mark of some cell cannot be a thousands separator."""

    def __or__(self, other: FractionSummary) -> FractionSummary:
        return FractionSummary(**{name: value | getattr(other, name) for name, value in vars(self).items()})

    @property
    def may_collide(self) -> bool:
        """Whether two spellings could have the same float."""
        has_mixed_formats = len(self.decimal_counts) > 1 and (self.has_trailing_zero or self.has_non_shortest)
        return has_mixed_formats or self.has_rounded


@dataclass(frozen=True)
class ObservedTypes:
    """The kinds of text and the fraction summaries observed so far, by column name."""

    kinds: dict[str, TextKinds]
    fraction_summaries: dict[str, FractionSummary] = field(default_factory=dict)

    def merge_with(self, other: ObservedTypes) -> ObservedTypes:
        """Return the union with `other`, whose columns must be a subset of these."""
        merged_kinds = {name: kinds | other.kinds.get(name, kinds) for name, kinds in self.kinds.items()}
        summaries = {
            name: summary | self.fraction_summaries.get(name, summary)
            for name, summary in other.fraction_summaries.items()
        }
        return ObservedTypes(merged_kinds, self.fraction_summaries | summaries)

    def get_undecided_kinds(self) -> dict[str, TextKinds]:
        """Return the kinds of the columns that can still get a type other than text."""
        return {name: kinds for name, kinds in self.kinds.items() if not text_types.is_always_text(kinds)}


@dataclass(frozen=True)
class TypeInferrer:
    """Classifies batches of cells, and resolves the merged observations into the final kinds of each column."""

    key_columns: frozenset[str]
    exact_columns: frozenset[str]
    """The columns that are matched by their spelling."""
    decimal_comma_columns: frozenset[str]
    """The columns in which a comma may be a decimal mark."""
    has_semicolons: bool
    """Whether the separator is a semicolon, as in the locales in which a point separates thousands."""
    linked_columns: list[frozenset[str]]
    """The groups of key columns that share their values, as in a=b."""

    def observe_cells(self, observed: ObservedTypes, cells: ColumnBatch) -> ObservedTypes:
        """Return what `cells` add to the earlier observations, which serve only to skip work."""
        undecided_kinds = observed.get_undecided_kinds()
        kinds_by_column = {
            name: undecided_kinds[name] or text_types.classify_first_cell(cells[name])
            for name in cells
            if name in undecided_kinds
        }
        for name in self._find_columns_to_classify(kinds_by_column, cells):
            kinds_by_column[name] = text_types.classify_cells(
                cells[name], is_key=name in self.key_columns, allows_decimal_comma=name in self.decimal_comma_columns
            )
        numbers = {
            name: _normalize_numbers(cells[name]) if kinds & {"comma", "comma or thousands", "padded"} else cells[name]
            for name, kinds in kinds_by_column.items()
            if kinds & FRACTION_KINDS
        }
        return ObservedTypes(kinds_by_column, _summarize_fractions(numbers))

    def resolve_kinds(self, observed: ObservedTypes, colliding_columns: set[str]) -> dict[str, TextKinds]:
        """Return the kinds that determine each column's type, from the observations of all cells.

        Args:
            colliding_columns: The columns in which two different fractions have the same float.
        """
        text_columns = colliding_columns | self._find_altered_fractions(observed)
        final_kinds = {}
        for name, kinds in observed.kinds.items():
            if name in text_columns or (name in self.exact_columns and "noncanonical" in kinds):
                final_kinds[name] = TEXT
            elif text_types.is_matching_changed(kinds - {"noncanonical"}):
                # As text, a key such as 1.50 matches as its number does. But 1,50 and NA would not.
                final_kinds[name] = kinds - {"noncanonical"}
            else:
                final_kinds[name] = kinds
        for names in self.linked_columns:
            # 1,5 and NA must match the equal cells of a text column.
            if any(text_types.get_matching_type(final_kinds[name]) == pl.String for name in names):
                final_kinds |= {name: TEXT for name in names if text_types.is_matching_changed(final_kinds[name])}
        return final_kinds

    def _find_altered_fractions(self, observed: ObservedTypes) -> set[str]:
        """Find the columns that a float would round, or whose points or commas may not be decimal marks."""
        summaries = {
            name: observed.fraction_summaries[name]
            for name in observed.get_undecided_kinds()
            if name in observed.fraction_summaries
        }
        has_commas = any("comma" in observed.kinds[name] for name in summaries)
        has_points = any(summary.has_decimal_mark for summary in summaries.values())
        points_group_digits = has_commas or (self.has_semicolons and not has_points)
        names = set()
        for name, summary in summaries.items():
            kinds = observed.kinds[name]
            # No number format writes both 3,10 and 5,6, or both 1.200 and 900.
            is_list = "comma" in kinds and summary.has_trailing_zero and len(summary.decimal_counts) > 1
            suggests_grouping = points_group_digits or ("int" in kinds and summary.has_trailing_zero)
            is_grouped = suggests_grouping and not summary.has_decimal_mark and "comma" not in kinds
            if summary.loses_digits or is_list or is_grouped:
                names.add(name)
        return names

    def _find_columns_to_classify(self, kinds_by_column: dict[str, TextKinds], cells: ColumnBatch) -> list[str]:
        """Find the columns in which `cells` may contain a new kind of text.

        Most batches contain none, which a single regex match proves for all columns that have the same kinds.
        """
        unverified_names = []
        names_by_kinds: dict[TextKinds, list[str]] = {}
        for name, kinds in kinds_by_column.items():
            if kinds and text_types.is_pattern_sufficient(kinds, is_key=name in self.key_columns):
                names_by_kinds.setdefault(kinds, []).append(name)
            else:
                unverified_names.append(name)
        for kinds, names in names_by_kinds.items():
            text = pl.concat([cells[name] for name in names])
            mismatch_indices = (~text.str.contains(text_types.build_pattern(kinds))).arg_true().to_numpy()
            column_ends = np.cumsum([len(cells[name]) for name in names])
            column_indices = np.unique(np.searchsorted(column_ends, mismatch_indices, side="right"))
            unverified_names += [names[index] for index in column_indices]
        return unverified_names


def _normalize_numbers(cells: pl.Series) -> pl.Series:
    """Remove padding, and replace a decimal comma with a point."""
    return cells.str.strip_chars(" ").str.replace(",", ".", literal=True)


def _summarize_fractions(cells: ColumnBatch) -> dict[str, FractionSummary]:
    """Summarize columns of normalized numbers in one query, since a query for each would slow a wide table."""
    if not cells:
        return {}
    names, text = list(cells), pl.col("text")
    column_indices = np.arange(len(names), dtype=np.uint32).repeat([len(column) for column in cells.values()])
    frame = pl.DataFrame({"column_index": column_indices, "text": pl.concat(cells.values())})
    frame = frame.filter(text.str.contains(".", literal=True))
    non_shortest = text_types.find_non_shortest(
        frame["text"].filter(frame["text"].str.len_bytes() > text_types.SAFE_DIGIT_COUNT + 1)
    )
    rounded = text_types.find_rounded(non_shortest)
    point_index = text.str.find(".", literal=True)
    exponent_index = pl.coalesce(text.str.find(letter, literal=True) for letter in "eE")
    # Each regular expression runs only on the few cells that pass a cheaper test.
    may_end_in_zero = text.str.ends_with("0") | pl.col("exponent_index").is_not_null()
    is_short = text.str.len_bytes() <= len("-100.000")
    properties = frame.with_columns(exponent_index=exponent_index).select(
        "column_index",
        decimal_count=pl.col("exponent_index").fill_null(text.str.len_bytes()) - point_index - 1,
        has_trailing_zero=pl.when(may_end_in_zero).then(text).str.contains(_TRAILING_ZERO_PATTERN),
        has_non_shortest=_is_among(text, non_shortest),
        has_rounded=_is_among(text, rounded),
        loses_digits=_is_among(text, rounded.filter(~rounded.str.contains("[eE]"))),
        has_decimal_mark=~pl.when(is_short).then(text).str.contains(text_types.THOUSANDS_PATTERN).fill_null(False),
    )
    summaries = properties.group_by("column_index").agg(pl.col("decimal_count").unique(), pl.col(pl.Boolean).any())
    return {names[index]: FractionSummary(frozenset(counts), *flags) for index, counts, *flags in summaries.rows()}


def _is_among(text: pl.Expr, numbers: pl.Series) -> pl.Expr:
    return text.is_in(numbers.implode()) if len(numbers) else pl.lit(False)


def find_colliding_columns(text_table: Table, names: Sequence[str], mapper: TaskMapper) -> set[str]:
    """Find the columns among `names` in which two different fractions have the same float.

    `text_table` is scanned once for each group of columns that fits within `MAX_COMPARED_CELL_COUNT`.
    """
    colliding_names = set()
    for group in batched(names, max(1, MAX_COMPARED_CELL_COUNT // max(1, text_table.row_count)), strict=False):
        tasks = ((partition, group) for partition in text_table.list_partitions())
        for name, pairs in zip(group, _merge_spellings(mapper(_read_spellings, tasks)), strict=True):
            if pairs["value"].n_unique() < pairs.height:
                colliding_names.add(name)
    return colliding_names


def _read_spellings(table: Table, names: Sequence[str]) -> list[pl.DataFrame]:
    """Read the distinct pairs of float and spelling hash, as one frame for each of `names`."""
    return _merge_spellings(
        table.scan_columns(names, lambda cells, _: [_hash_spellings(cells[name]) for name in names])
    )


def _merge_spellings(batches: Iterable[list[pl.DataFrame]]) -> list[pl.DataFrame]:
    return [pl.concat(frames).unique() for frames in zip(*filter(None, batches), strict=True)]


def _hash_spellings(cells: pl.Series) -> pl.DataFrame:
    """Pair each float with a hash of its digits. 7.0 and 7.00, or .5 and 0.5, do not count as different spellings."""
    text = _normalize_numbers(cells.unique())
    text = text.filter(text.str.contains(r"\.0*[1-9]"))
    digits = text.str.replace("[eE].*", "").str.replace(".", "", literal=True).str.strip_chars_start("-0")
    return pl.DataFrame({"value": text.cast(pl.Float64), "spelling": digits.hash()})
