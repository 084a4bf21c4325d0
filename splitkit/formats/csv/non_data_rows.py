"""Rejecting CSV lines that have the table's width but are not data: units below the header, and totals at the end."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import polars as pl

from splitkit.errors import InvalidInputError, Option
from splitkit.formats.csv.blocks import CsvBlock
from splitkit.formats.csv.parser import parse_block
from splitkit.formats.csv.reader import CsvFragment
from splitkit.formats.csv.table_candidate import SAMPLE_ROW_COUNT, count_numbers, is_number
from splitkit.values.literals import MISSING_WORDS

SAMPLE_BYTES = 1 << 18
# The tolerance is relative. It is needed because the rows above a total are often rounded.
SUM_TOLERANCE = 0.005
_TOTALS_LABEL_PATTERN = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|suma|gesamt(summe)?|итого|合计|合計)( \(.*\))?", re.IGNORECASE
)
_UNIT_SYMBOL = (
    r"(?:[kMGTcdmnµμuh]?(?:m|g|s|l|L|Hz|Pa|bar|W|Wh|J|V|A|N|B|mol|cal)|K|h|t|min|sec|hrs?|ft|in|mi|lbs?|oz|mph|rpm|psi|"
    r"ppm|ppb|dB|mmHg|bpm|px|rad|deg\w*|°[CF]?|[%‰$€£¥]|USD|EUR|GBP|CHF|pcs|count|percent|units?|"
    r"(?:second|minute|hour|day|week|month|year|meter|metre|gram)s?)(?:\^?-?[1-3²³])?"
)
_UNIT_PATTERN = re.compile(rf"\[.+\]|\(.+\)|(?:1/)?{_UNIT_SYMBOL}(?:[/*· ]{_UNIT_SYMBOL})*")
_PLACEHOLDER_PATTERN = re.compile(
    r"\W*(?:unknown|missing|none|null|nan|n\W?[ad]|tbd|pending|not .*)?\W*", re.IGNORECASE
)


def reject_units_line(block: CsvBlock, text_columns: Collection[str]) -> None:
    """Raise if the block is the first of its file and starts with a line of units.

    Such a line contains no number, and has words above numeric columns. Words in `text_columns` are ordinary values.
    """
    dialect = block.reader.dialect
    if block.info.offset != dialect.data_offset or not dialect.header_cells:
        return
    rows = _iterate_rows(block, block.data[:SAMPLE_BYTES])
    first_row = next(rows, None)
    if not first_row or count_numbers(first_row) or tuple(first_row) == dialect.header_cells:
        return
    words_by_column = {}
    for name, cell, *cells_below in zip(dialect.column_names, first_row, *islice(rows, SAMPLE_ROW_COUNT), strict=True):
        values = [value for value in cells_below if value.strip() and value not in MISSING_WORDS]
        is_word = _UNIT_PATTERN.fullmatch(cell.strip()) or not _PLACEHOLDER_PATTERN.fullmatch(cell)
        if is_word and len(values) > 1 and all(map(is_number, values)):
            words_by_column[name] = cell.strip()
    # One arbitrary word above numbers is an ordinary value, and so are detection limits such as <5.
    labels = {word for word in words_by_column.values() if not re.search("[0-9]", word)}
    has_only_labels = len(first_row) > 1 and len(labels) == sum(map(bool, first_row))
    has_units = any(map(_UNIT_PATTERN.fullmatch, words_by_column.values())) or len(labels) > 1 or has_only_labels
    if has_units and (names := [name for name in words_by_column if name not in text_columns]):
        line_offset = len(block.data) - len(block.data.lstrip(b"\r\n"))
        description = f"units ({words_by_column[names[0]]!r} above the numbers of {names[0]!r})"
        raise _build_error(block, line_offset, description, names)


def reject_totals_line(file: CsvFragment, text_columns: Collection[str]) -> None:
    """Raise if the last row of `file` holds totals. A label in one of `text_columns` is an ordinary value.

    The file is read again, to sum its columns, only if that row starts with a label such as "Total", or with an empty
    cell that only numbers follow.
    """
    names = file.reader.dialect.column_names
    cells = [cell.strip(":* \t") for cell in file.last_row]
    label_index = next((index for index, cell in enumerate(cells) if cell), None)
    if label_index is None or len(names) < 2 or file.row_count < 3 or names[label_index] in text_columns:
        return
    has_label = bool(_TOTALS_LABEL_PATTERN.fullmatch(cells[label_index]))
    if not has_label and not (label_index and count_numbers(cells) == sum(map(bool, cells)) and file.row_count > 3):
        return
    column_sums, null_counts, label_count = np.zeros((len(names), 2)), [0] * len(names), 0
    for block in file.reader.reread_blocks(file.block_infos):
        if block.info.row_count:
            last_block = block
        _, frame = parse_block(block, dict.fromkeys(range(len(names)), pl.String()))
        label_count += int((frame[:, label_index] == file.last_row[label_index]).sum())
        for index, column in enumerate(frame):
            column_sums[index] += _sum_amounts(column)
            null_counts[index] += column.null_count()
    amounts = np.array([_sum_amounts(pl.Series([cell])) for cell in cells])
    # Each sum includes the last row, so it is twice the amount of a total.
    total_mask = (abs(column_sums - 2 * amounts) < SUM_TOLERANCE * abs(amounts)).any(axis=1)
    has_unique_null = any(not cell and null_count == 1 for cell, null_count in zip(cells, null_counts, strict=True))
    if has_label:
        # A label that other rows have too is a category, as in Female, Male, Total.
        is_totals_line = label_count == 1 and (
            any(total_mask) or has_unique_null or cells[label_index].lower() == "grand total"
        )
    else:
        is_totals_line = has_unique_null and sum(total_mask) == count_numbers(cells)
    if is_totals_line:
        description = f"totals (it starts with {file.last_row[label_index]!r})"
        raise _build_error(last_block, _find_last_line_offset(last_block), description, [names[label_index]])


def read_last_row(block: CsvBlock) -> list[str]:
    """Read the cells of the block's last non-blank line. The result is empty unless that line is a whole row."""
    return next(_iterate_rows(block, block.data[_find_last_line_offset(block) :]), [])


def _find_last_line_offset(block: CsvBlock) -> int:
    """Find the start of the last non-blank line within the block's last `SAMPLE_BYTES`."""
    tail_offset = max(0, len(block.data) - SAMPLE_BYTES)
    tail = block.data[tail_offset:].rstrip(b"\r\n \t" + block.reader.dialect.grammar.separator.encode())
    return tail_offset + max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1


def _iterate_rows(block: CsvBlock, data: bytes) -> Iterator[list[str]]:
    """Yield the non-blank records of full width in `data`, which is a slice of `block`."""
    dialect = block.reader.dialect
    lines = (line.decode(errors="replace") for line in data.splitlines(keepends=True))
    with suppress(csv.Error):  # A cell over the field size limit ends the sample.
        for cells, _ in dialect.grammar.iterate_records(lines):
            if len(cells) == len(dialect.column_names) and any(cells):
                yield cells


def _sum_amounts(cells: pl.Series) -> list[float]:
    """Sum cells such as $1,234.50 twice: with a point as the decimal mark, and with a comma."""
    amounts = cells.str.replace_all(r"[\s$€£¥%']", "")
    interpretations = amounts.str.replace_all(",", ""), amounts.str.replace_many([".", ","], ["", "."])
    floats = [text.cast(pl.Float64, strict=False) for text in interpretations]
    return [float(values.filter(values.is_finite()).sum()) for values in floats]


def _build_error(block: CsvBlock, offset: int, description: str, names: list[str]) -> InvalidInputError:
    """Return the error for the line at `offset` in `block`. Reading the columns `names` as text would accept it."""
    line_number = block.reader.count_lines(block.info.offset + offset)
    return InvalidInputError(
        f"{block.reader.file.label}, line {line_number}: this line looks like {description}, not like a row.",
        t"Delete it, as in: sed {line_number}d FILE > data.csv. "
        t"If it is a row, pass {Option('--text', ','.join(names))}.",
    )
