"""Rejection of keys whose dates are in different formats.

Key values match by their normalized text, which is the same for equal dates only if they are typed or in ISO 8601.
Parsing other formats into the hash would merge ids that resemble dates, and would make a hash depend on the other rows.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress, permutations, product

import polars as pl

from splitkit.core.arrow_types import ColumnBatch
from splitkit.errors import InvalidInputError, Option
from splitkit.execution.run_context import RunContext
from splitkit.formats.table import Table
from splitkit.keys.definitions import Key, KeyColumn
from splitkit.keys.extraction import explode_key_columns
from splitkit.values.date_syntax import ISO_DATE, ISO_INSTANT, MISSING_TIMES
from splitkit.values.hashing import hash_values
from splitkit.values.normalization import normalize_values
lazy from splitkit.values.datetimes.text_parsing import compute_date_fraction, parse_dates

_SAMPLE_SIZE = 20
# A key is scanned again only if, in some operand, this fraction of the sampled values with a digit are dates.
_MIN_SAMPLE_DATE_FRACTION = 0.3
# This fraction of the values that match a format's pattern must be valid dates. Ids such as 12-34-56 stay below it.
_MIN_VALID_FRACTION = 0.8
_VERSION_PATTERN = r"^(?:0|[1-9][0-9]{0,2})(?:\.(?:0|[1-9][0-9]{0,2})){2}$"
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_INSTANT_COLUMNS = ["microseconds", "submicrosecond_digits"]

# The last four fields of `_FileDates`, for one batch.
type _BatchDates = tuple[pl.DataFrame, bool, bool, bool]


@dataclass(frozen=True, eq=False)
class _KeyOperand:
    """A column of one table, whose values are compared with those of the other operands."""

    table: Table
    column: KeyColumn
    dtype: pl.DataType

    @property
    def is_typed_date(self) -> bool:
        return self.dtype in (pl.Date, pl.Datetime)


@dataclass(frozen=True)
class _FileDates:
    """The distinct values of an operand in one file."""

    operand: _KeyOperand
    label: str
    dates: pl.DataFrame
    """The result of `parse_dates`, with the `hash` of each value in place of its index."""
    has_values: bool
    has_digits: bool
    has_only_versions: bool

    @cached_property
    def formats_by_layout(self) -> dict[str, set[str]]:
        return _infer_formats(self.dates)


def validate_date_formats(context: RunContext, tables: Sequence[Table], table_keys: Sequence[Key]) -> None:
    """Raise if a key compares dates in different formats, between files or between the columns of `a=b`.

    Args:
        context: Provides the executor that scans the tables.
        tables: The inputs of the run.
        table_keys: The definition of the key in each of `tables`.
    """
    if len(tables) == len(table_keys[0].sources) == 1 and len(tables[0].files) <= 1:
        return
    # Each part of a composite key is a separate comparison between its operands.
    part_count = len(table_keys[0].sources[0])
    comparisons = [list(_iterate_operands(tables, table_keys, index)) for index in range(part_count)]
    comparisons = [operands for operands in comparisons if _can_differ_in_format(operands)]
    all_operands = [*operands for operands in comparisons]
    date_operands = {operand for operand in all_operands if operand.is_typed_date}
    for table in tables:
        text_operands = [operand for operand in all_operands if operand.table is table and operand.dtype in _TEXT_TYPES]
        if text_operands:
            columns = [operand.column for operand in text_operands]
            fractions = context.executor.call(_sample_date_fractions, table, columns)
            date_mask = [fraction >= _MIN_SAMPLE_DATE_FRACTION for fraction in fractions]
            date_operands.update(compress(text_operands, date_mask))
    for operands in comparisons:
        if date_operands.isdisjoint(operands) or all(_has_only_iso_dates(context, operand) for operand in operands):
            continue
        files = [file for operand in operands for file in _read_file_dates(context, operand)]
        if all(file.has_only_versions for file in files):
            continue  # 1.13.12 and 13.1.12 are two versions, and not one date in two formats.
        _reject_disjoint_formats(files, table_keys)
        _reject_unmatched_dates(files)


def _iterate_operands(tables: Sequence[Table], table_keys: Sequence[Key], part_index: int) -> Iterator[_KeyOperand]:
    """Yield the operands of one part of the key whose type can hold dates. Paths of files cannot."""
    for table, key in zip(tables, table_keys, strict=True):
        for column in (source[part_index] for source in key.sources):
            name = column.path.column
            dtype = _extract_items(column, {name: pl.Series(dtype=table.get_dtype(name))}).dtype
            if column.files_directory is None and (dtype in (*_TEXT_TYPES, pl.Date, pl.Datetime) or dtype.is_numeric()):
                yield _KeyOperand(table, column, dtype)


def _can_differ_in_format(operands: Sequence[_KeyOperand]) -> bool:
    """Return False if all operands are typed dates, or if --exact compares them as text."""
    if any(operand.is_typed_date for operand in operands):
        return not all(operand.is_typed_date for operand in operands)
    return not any(operand.column.exact for operand in operands)


def _extract_items(column: KeyColumn, batch: ColumnBatch) -> pl.Series:
    return explode_key_columns([column], batch).column_values[0]


def _sample_date_fractions(table: Table, columns: Sequence[KeyColumn]) -> list[float]:
    """Estimate the fraction of dates in each text column, from the first batch in which it has a value."""

    def sample_batch(batch: ColumnBatch, row_count: int) -> list[list[str]]:
        samples: list[pl.Series] = []
        for column in columns:
            items = _extract_items(column, batch).cast(pl.String)
            items = items.filter(~items.is_in(MISSING_TIMES))
            samples.append(items.gather_every(len(items) // (50 * _SAMPLE_SIZE) + 1).unique(maintain_order=True))
        return [sample.gather_every(len(sample) // _SAMPLE_SIZE + 1).to_list() for sample in samples]

    samples: list[list[str]] = [[] for _ in columns]
    column_names = list(dict.fromkeys(column.path.column for column in columns))
    for batch_samples in table.scan_columns(column_names, sample_batch):
        samples = [sample or batch_sample for sample, batch_sample in zip(samples, batch_samples, strict=True)]
        if all(samples):
            break
    return [compute_date_fraction([text for text in sample if re.search("[0-9]", text)]) for sample in samples]


def _has_only_iso_dates(context: RunContext, operand: _KeyOperand) -> bool:
    column = operand.column
    return operand.is_typed_date or all(
        context.executor.scan_columns(operand.table, [column.path.column], partial(_is_iso_batch, column))
    )


def _is_iso_batch(column: KeyColumn, batch: ColumnBatch, row_count: int) -> bool:
    text = _extract_items(column, batch).cast(pl.String)
    return text.filter(~text.str.contains(f"^(?:{ISO_DATE}|{ISO_INSTANT})$")).is_in(MISSING_TIMES).all()


def _read_file_dates(context: RunContext, operand: _KeyOperand) -> Iterator[_FileDates]:
    """Scan `operand`, and yield the dates of each of its files."""
    fragments = operand.table.list_fragments()
    results = context.executor.map(_parse_fragment, ((fragment, operand.column) for fragment in fragments))
    batches_by_file: dict[str, list[_BatchDates]] = defaultdict(list)
    for fragment, batches in zip(fragments, results, strict=True):
        batches_by_file[fragment.files[0].label if fragment.files else fragment.columns.table_label] += batches
    for file_label, batches in batches_by_file.items():
        if batches:
            frames, has_values, has_digits, has_only_versions = zip(*batches, strict=True)
            label = f"{operand.column.name!r} in {file_label}"
            dates = pl.concat(frames).unique()
            yield _FileDates(operand, label, dates, any(has_values), any(has_digits), all(has_only_versions))


def _parse_fragment(fragment: Table, column: KeyColumn) -> list[_BatchDates]:
    """Parse and hash the distinct values of each batch, without the values that the key ignores."""
    ignored_hashes = pl.Series([*entry.hashes for entry in column.ignored], dtype=pl.UInt64)

    def parse_batch(batch: ColumnBatch, row_count: int) -> _BatchDates:
        items = _extract_items(column, batch).drop_nulls().unique()
        text = items.cast(pl.String) if items.dtype in _TEXT_TYPES else normalize_values(items, exact=True).drop_nulls()
        text = text.filter(~text.str.strip_chars().is_in(MISSING_TIMES))
        dates = parse_dates(text)
        dates = dates.with_columns(hash=pl.Series(hash_values(text, exact=column.exact)).gather(dates["index"]))
        dates = dates.drop("index").filter(~pl.col("hash").is_in(ignored_hashes.implode()))
        digit_text = text.filter(text.str.contains("[0-9]"))
        return dates, len(text) > 0, len(digit_text) > 0, digit_text.str.contains(_VERSION_PATTERN).all()

    return list(fragment.scan_columns([column.path.column], parse_batch))


def _infer_formats(dates: pl.DataFrame) -> dict[str, set[str]]:
    """Find the formats that parse the most values, for each layout.

    The formats of one layout differ only in the order of their two-digit fields, as %d/%m/%Y and %m/%d/%Y do.
    """
    counts = dates.group_by("date_format").agg(valid_count=pl.col("microseconds").count(), total_count=pl.len())
    counts = counts.with_columns(layout=pl.col("date_format").cast(pl.String).str.replace_all("%[dmy]", "%n"))
    formats_by_layout = {}
    for (layout,), rows in counts.group_by("layout", maintain_order=True):
        max_valid_count = max(rows["valid_count"])
        if max_valid_count >= _MIN_VALID_FRACTION * max(rows["total_count"]):
            formats_by_layout[str(layout)] = set(rows.filter(valid_count=max_valid_count)["date_format"])
    return formats_by_layout


def _reject_disjoint_formats(files: Sequence[_FileDates], table_keys: Sequence[Key]) -> None:
    """Raise if one operand has dates, and another has values but none in the same format."""
    formats_by_operand: dict[_KeyOperand, set[str]] = defaultdict(set)
    for file in sorted(files, key=lambda file: not file.operand.is_typed_date):
        formats_by_operand[file.operand].update(*file.formats_by_layout.values())
    # A part of a composite key can be a word such as "pending" throughout one table, and a=b can join dates with ids.
    is_whole_key = len(table_keys[0].columns) == 1
    required_date_operands = {file.operand for file in files if file.has_digits or (is_whole_key and file.has_values)}
    if any(len(key.sources) > 1 for key in table_keys):
        required_date_operands.clear()
    for (operand, formats), (other, other_formats) in permutations(formats_by_operand.items(), 2):
        has_full_dates = any("%Y" in date_format and "%d" in date_format for date_format in formats)
        is_comparison_of_dates = bool(formats and other_formats) or (has_full_dates and other in required_date_operands)
        if is_comparison_of_dates and formats.isdisjoint(other_formats):
            other_name = "" if other.column.name == operand.column.name else f"{other.column.name!r} holds "
            descriptions = [" or ".join(sorted(names)) or "an unknown format" for names in (formats, other_formats)]
            raise _build_format_error(
                f"{operand.column.name!r} holds dates in {operand.table.columns.table_label}, but {other_name}other "
                f"{'numbers' if other.dtype.is_numeric() else 'text'} in {other.table.columns.table_label} "
                f"({' against '.join(descriptions)})",
                files,
            )


def _reject_unmatched_dates(files: Sequence[_FileDates]) -> None:
    """Raise if two files have one date under different hashes, as with 1/2/2020 and 01/02/2020 00:00."""
    # Files are assumed to share a format wherever their values allow it, so each combination of such formats is tried.
    layouts = sorted({layout for file in files for layout in file.formats_by_layout})
    shared_formats = [
        set.intersection(*(file.formats_by_layout[layout] for file in files if layout in file.formats_by_layout))
        for layout in layouts
    ]
    for combination in product(*(sorted(formats) or [""] for formats in shared_formats)):
        frames = []
        for file_index, file in enumerate(files):
            file_formats = [
                min(formats.intersection(combination) or formats) for formats in file.formats_by_layout.values()
            ]
            file_dates = file.dates.filter(pl.col("date_format").is_in(file_formats))
            frames.append(file_dates.with_columns(file_index=file_index))
        dates = pl.concat(frames).drop_nulls()
        dates = dates.filter(pl.col("hash").n_unique().over(_INSTANT_COLUMNS) > 1)
        conflicts = dates.filter(pl.col("file_index").n_unique().over(_INSTANT_COLUMNS) > 1)
        if len(conflicts):
            earliest = conflicts.filter(pl.col("microseconds") == pl.col("microseconds").min())
            date = normalize_values(earliest["microseconds"].cast(pl.Datetime("us")), exact=True)[0]
            first_label, last_label = (files[index].label for index in earliest["file_index"].sort()[[0, -1]])
            raise _build_format_error(
                f"{first_label} and {last_label} hold the date {date} in different formats", files
            )


def _build_format_error(cause: str, files: Sequence[_FileDates]) -> InvalidInputError:
    hint = t"Write the dates in one format, such as 2020-12-25"
    if not any(file.operand.is_typed_date for file in files):
        hint += t", or add {Option('--exact', files[0].operand.column.name)} to compare the values as text"
    return InvalidInputError(f"{cause}, so equal dates would not match.", hint + t".")
