"""One hypothesis about a CSV file, namely a separator and a start line, with the features by which it is ranked."""

import csv
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from splitkit.formats.csv.grammar import WHITESPACE_SEPARATOR, CsvGrammar
from splitkit.values.literals import FINITE_NUMBER

SAMPLE_ROW_COUNT = 30
_NUMBER_PATTERN = re.compile(FINITE_NUMBER)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number, with a decimal point or a decimal comma."""
    return bool(_NUMBER_PATTERN.fullmatch(cell.strip().replace(",", ".")))


def count_numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))


@dataclass(frozen=True)
class TableCandidate:
    """The table that results from parsing `lines` with `grammar`, from `start_index` on.

    Attributes:
        lines: The first lines of the file, including those above the table.
        start_index: The index in `lines` at which the table's first record starts.
        end_index: The index in `lines` after that record, which can contain quoted line breaks.
        first_cells: The cells of that record: the header, or the first row if there is no header.
    """

    grammar: CsvGrammar
    lines: list[str]
    start_index: int
    end_index: int
    first_cells: list[str]

    @cached_property
    def rows(self) -> list[list[str]]:
        """Up to `SAMPLE_ROW_COUNT` non-blank records that follow the first record."""
        rows: list[list[str]] = []
        with suppress(csv.Error):  # A cell over the field size limit ends the sample.
            for cells, _ in self.grammar.iterate_records(islice(self.lines, self.end_index, None)):
                if "".join(cells).strip():
                    rows.append(cells)
                if len(rows) == SAMPLE_ROW_COUNT:
                    break
        return rows

    @property
    def separator(self) -> str:
        return self.grammar.separator

    @property
    def is_quoted(self) -> bool:
        """Whether the table's first two lines both start with a quote."""
        first_lines = self.lines[self.start_index : self.start_index + 2]
        return self.grammar.has_quoting and all(line.startswith('"') for line in first_lines)

    @cached_property
    def modal_width(self) -> int:
        """The most frequent cell count among the rows."""
        return Counter(map(len, self.rows or [self.first_cells])).most_common(1)[0][0]

    @cached_property
    def has_uniform_width(self) -> bool:
        """Whether at least 90% of the rows have the modal width."""
        return 10 * sum(len(row) == self.modal_width for row in self.rows) >= 9 * len(self.rows)

    @property
    def ragged_row_count(self) -> int:
        expected_width = self.modal_width if self.is_tabular else len(self.first_cells)
        return sum(len(row) != expected_width for row in self.rows)

    @cached_property
    def has_row_names(self) -> bool:
        """Whether each row starts with a unique name for which the header has no cell, as R writes tables.

        A stray comma or space in every row would look the same, so those separators also require R's quotes.
        """
        row_width = len(self.first_cells) + 1
        rows = [row for row in self.rows if row != self.first_cells]
        row_names = {row[0] for row in rows if len(row) == row_width and row[0]}
        if len(row_names) < len(rows) or not any(row[-1].strip() for row in rows):
            return False
        return self.is_quoted or (self.separator in ";\t" and row_width > 2 and any(self.first_cells[1:]))

    @property
    def starts_with_single_cell(self) -> bool:
        """Whether the first record is blank after its first cell, as when a spreadsheet pads a title.

        A record of two cells is exempt, because it can be a header with one unnamed column.
        """
        return len(self.first_cells) != 2 and not "".join(self.first_cells[1:]).strip()

    @cached_property
    def is_tabular(self) -> bool:
        """Whether the first record and the rows agree on a width of several columns."""
        return self.has_row_names or (len(self.first_cells) == self.modal_width and not self.starts_with_single_cell)

    @property
    def is_above_blank_line(self) -> bool:
        """Whether a blank line lies between the first record and the first row of the modal width."""
        modal_row_index = [len(row) for row in self.rows or [self.first_cells]].index(self.modal_width)
        return any(not line.strip() for line in self.lines[self.end_index : self.end_index + modal_row_index + 1])

    @cached_property
    def numeric_cell_count(self) -> int:
        return sum(map(count_numbers, self.rows))

    @property
    def is_mostly_numeric(self) -> bool:
        return 2 * self.numeric_cell_count > sum(map(len, self.rows))

    @property
    def has_text_above_numbers(self) -> bool:
        """Whether the rows contain numbers and the first record contains none, which indicates a header."""
        return bool(self.numeric_cell_count) and not count_numbers(self.first_cells)


def build_candidate(lines: list[str], start_index: int, separator: str, has_quoting: bool) -> TableCandidate:
    """Parse the record that starts at `lines[start_index]` as the first record of a table."""
    grammar = CsvGrammar(
        separator, has_quoting, _is_padded(lines[start_index : start_index + SAMPLE_ROW_COUNT], separator)
    )
    try:
        first_cells, line_count = next(grammar.iterate_records(islice(lines, start_index, None)))
    except csv.Error:  # A cell is over the field size limit, which is too long for a header.
        first_cells, line_count = [lines[start_index]], 1
    return TableCandidate(grammar, lines, start_index, start_index + line_count, first_cells)


def _is_padded(lines: list[str], separator: str) -> bool:
    """Return whether a space follows each `separator` that precedes an unquoted, non-empty cell."""
    delimited_lines = [line for line in lines if separator in line]
    if separator == WHITESPACE_SEPARATOR or len(delimited_lines) < 2 or f"{separator} " not in delimited_lines[0]:
        return False
    unquoted_text = re.sub(r'"[^"]*"', '"', "".join(delimited_lines))
    has_unpadded_cell = re.search(re.escape(separator) + r'[^ "\r\n]', unquoted_text)
    return unquoted_text.count(f"{separator} ") >= len(delimited_lines) and not has_unpadded_cell
