"""Detecting the separator of a CSV file and the line on which its table starts.

No heuristic is always correct, so these rules raise an error where the text is ambiguous:

1. For each separator, the table starts at the first line that contains the requested columns, which are those that the
   options name. If no line does, it starts below the comments and titles.
2. A rare separator, such as a space, also occurs in ordinary text. It qualifies only if it gives rows of uniform width
   and no common separator does as well.
3. The best candidate contains the requested columns, is tabular and starts first. A tie is an error.
4. The file has a single column only if no candidate is tabular, or the options name that column. A tabular candidate
   without further evidence is an error too.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from splitkit.errors import InvalidInputError, Option
from splitkit.formats.csv.grammar import WHITESPACE_SEPARATOR
from splitkit.formats.csv.table_candidate import TableCandidate, build_candidate, count_numbers

type HeaderPredicate = Callable[[list[str]], bool]

COMMON_SEPARATORS = (",", ";", "\t", "|", "::")
SEPARATORS_BY_NAME = frozendict(comma=",", semicolon=";", tab="\t", pipe="|", space=WHITESPACE_SEPARATOR)
MAX_TITLE_LINE_COUNT = 30
_SEPARATOR_NAMES = frozendict({separator: name for name, separator in SEPARATORS_BY_NAME.items()})
_RARE_SEPARATOR_PATTERN = re.compile("[:~^#!§¦\x01-\x08\x1c-\x1f]+")


@dataclass(frozen=True)
class LineSample:
    """The first lines of a file, with the options that affect how they are parsed."""

    file_label: str
    lines: list[str]
    has_quoting: bool
    is_headerless: bool
    header_predicate: HeaderPredicate | None
    """Tests whether a record contains the requested columns. It is None if the options name no column."""

    def has_requested_columns(self, candidate: TableCandidate) -> bool:
        if self.header_predicate is None or self.is_headerless:
            return False
        return self.header_predicate(candidate.first_cells)


def detect_table(sample: LineSample, separator: str | None) -> TableCandidate:
    """Find the table in `sample`, and detect its separator if `separator` is None.

    Raises:
        InvalidInputError: The file is empty, or its separator is ambiguous.
    """
    separators = [separator] if separator else COMMON_SEPARATORS
    common_candidates = [candidate for trial in separators if (candidate := _find_table_start(sample, trial))]
    if not common_candidates:
        raise InvalidInputError(f"{sample.file_label} is empty.", "Pass a file with a header and rows.")
    if separator:
        return common_candidates[0]

    multi_column = [table for table in common_candidates if len(table.first_cells) > 1 or table.is_tabular]
    best_tables = _select_best_candidates(sample, [*multi_column, *_iterate_rare_candidates(sample, common_candidates)])
    single_column = min(
        (table for table in common_candidates if table not in multi_column),
        key=lambda table: (not sample.has_requested_columns(table), table.start_index, table.ragged_row_count),
        default=None,
    )
    if single_column and (not best_tables or _is_single_column(sample, single_column, best_tables[0])):
        _reject_misparsed_table(sample, single_column)
        return single_column
    if len(best_tables) > 1 and best_tables[0].is_tabular:
        choices = " or ".join(_format_separator(table.separator) for table in best_tables)
        raise InvalidInputError(
            f"The separator of {sample.file_label} could be {choices}.", t"Specify it with --separator."
        )
    return best_tables[0]


def _find_table_start(sample: LineSample, separator: str) -> TableCandidate | None:
    """Find the candidate for `separator` that starts at the header, or at the first row if there is none (rule 1)."""
    candidates = _iterate_candidates(sample, separator)
    if sample.is_headerless:
        return next((candidate for candidate, is_comment in candidates if not is_comment), None)
    matches: list[TableCandidate] = []
    first_non_title = None
    for candidate, is_comment in candidates:
        if sample.has_requested_columns(candidate):
            if candidate.is_tabular and not candidate.is_above_blank_line:
                return candidate
            matches.append(candidate)
        if not first_non_title and not _is_title(candidate, is_comment):
            first_non_title = candidate
            if not sample.header_predicate:
                break
    if tabular_matches := [candidate for candidate in matches if candidate.is_tabular]:
        return tabular_matches[-1]
    # Whitespace splits a title into words, so a column name among them is no evidence of a ragged table.
    return matches[0] if matches and separator != WHITESPACE_SEPARATOR else first_non_title


def _iterate_candidates(sample: LineSample, separator: str) -> Iterator[tuple[TableCandidate, bool]]:
    """Yield a candidate for each possible start line, in file order, with whether that line is a comment.

    Only the last comment is a candidate, both with and without its `#`, because NumPy writes the header there.
    """
    lines = sample.lines
    nonblank_indices = [index for index, line in enumerate(lines) if line.strip().strip(separator)]
    if comment_count := _count_comments(sample, nonblank_indices, separator):
        index = nonblank_indices[comment_count - 1]
        for header_line in lines[index], lines[index].lstrip("# "):
            edited_lines = [*lines[:index], header_line, *lines[index + 1 :]]
            yield build_candidate(edited_lines, index, separator, sample.has_quoting), True
    for index in nonblank_indices[comment_count : comment_count + MAX_TITLE_LINE_COUNT + 1]:
        yield build_candidate(lines, index, separator, sample.has_quoting), False


def _count_comments(sample: LineSample, nonblank_indices: list[int], separator: str) -> int:
    """Count the leading comment lines.

    A line such as `#fff,white` can be a row, so it is a comment only if its width differs from the table's.
    """
    lines, has_quoting = sample.lines, sample.has_quoting
    body_index = next((index for index in nonblank_indices if not lines[index].startswith("#")), None)
    table_width = None if body_index is None else build_candidate(lines, body_index, separator, has_quoting).modal_width
    for comment_count, index in enumerate(nonblank_indices):
        if index == body_index:
            return comment_count
        if re.match(r"#(#|\s*$| )", lines[index]):
            continue
        if table_width in (None, len(build_candidate([lines[index]], 0, separator, has_quoting).first_cells)):
            return comment_count
    return len(nonblank_indices)


def _is_title(candidate: TableCandidate, is_comment: bool) -> bool:
    """Return whether the first record cannot be a header. Skipping any other would hide a ragged table's error."""
    if is_comment:
        return not (candidate.is_tabular and candidate.rows and count_numbers(candidate.rows[0]))
    if candidate.is_tabular or candidate.modal_width == 1:
        return False
    return (
        candidate.starts_with_single_cell
        or candidate.is_above_blank_line
        or candidate.lines[candidate.start_index].startswith("#")
    )


def _iterate_rare_candidates(sample: LineSample, common_candidates: list[TableCandidate]) -> Iterator[TableCandidate]:
    """Yield the qualifying candidates for whitespace, and for the first five rare separators in a header (rule 2)."""
    start_indices = [candidate.start_index for candidate in common_candidates]
    rare_separators = dict.fromkeys([*_RARE_SEPARATOR_PATTERN.findall(sample.lines[index]) for index in start_indices])
    for separator in WHITESPACE_SEPARATOR, *islice(rare_separators, 5):
        table = _find_table_start(sample, separator)
        if not (table and table.is_tabular and table.has_uniform_width and table.rows):
            continue
        starts_first = table.start_index <= min(start_indices) and all(table.first_cells)
        competitors = [
            other for other in common_candidates if other.is_tabular and other.start_index <= table.start_index
        ]
        if (starts_first or table.is_mostly_numeric or sample.has_requested_columns(table)) and all(
            table.is_mostly_numeric and table.numeric_cell_count > other.numeric_cell_count for other in competitors
        ):
            yield table


def _select_best_candidates(sample: LineSample, candidates: list[TableCandidate]) -> list[TableCandidate]:
    """Select all candidates that tie for the best rank (rule 3)."""
    ranks = [
        (not sample.has_requested_columns(table), not table.is_tabular, table.start_index, table.ragged_row_count > 0)
        for table in candidates
    ]
    return [table for table, rank in zip(candidates, ranks, strict=True) if rank == min(ranks)]


def _is_single_column(sample: LineSample, single_column: TableCandidate, table: TableCandidate) -> bool:
    """Decide between the best single-column candidate and the best multi-column `table` (rule 4).

    Raises:
        InvalidInputError: The evidence supports both candidates or neither.
    """
    if sample.has_requested_columns(table):
        return False
    is_column_requested = sample.has_requested_columns(single_column)
    table_starts_first = table.start_index <= single_column.start_index
    if not table.is_tabular:
        # If the table is selected, the parser reports its ragged row, which is the more useful error.
        return is_column_requested or not table_starts_first
    if table.separator in COMMON_SEPARATORS:
        is_below_blank_line = not sample.lines[table.start_index - 1].strip()
        is_table_likely = table_starts_first or is_below_blank_line or table.has_text_above_numbers
    else:
        is_table_likely = table.separator == WHITESPACE_SEPARATOR and (table.is_mostly_numeric or table.is_quoted)
    if is_column_requested == is_table_likely:
        raise _build_ambiguity_error(sample, table.separator, single_column, has_quoted_lines=False)
    return is_column_requested


def _reject_misparsed_table(sample: LineSample, single_column: TableCandidate) -> None:
    """Raise if the column's values form a table, as they do if whole lines are quoted or the first row is short."""
    lines = [",".join(cells) + "\n" for cells in (single_column.first_cells, *single_column.rows)]
    for separator in COMMON_SEPARATORS:
        table = build_candidate(lines, 0, separator, has_quoting=False)
        has_several_columns = table.rows and table.has_uniform_width and table.modal_width > 1
        if has_several_columns and (table.is_tabular or sample.is_headerless):
            raise _build_ambiguity_error(sample, separator, single_column, has_quoted_lines=single_column.is_quoted)


def _build_ambiguity_error(
    sample: LineSample, separator: str, single_column: TableCandidate, *, has_quoted_lines: bool
) -> InvalidInputError:
    """Return the error for a file that is either `single_column` or a table delimited by `separator`."""
    table_hint = "Remove the quotes around its lines" if has_quoted_lines else t"Pass {_build_option(separator)}"
    return InvalidInputError(
        f"{sample.file_label} could be one column, or several delimited by {separator!r}.",
        t"{table_hint} if it is a table, or pass {_build_option(single_column.separator)} if it is one column.",
    )


def _build_option(separator: str) -> Option | str:
    """Build the option that selects `separator`. A control character needs the shell's ANSI-C quoting."""
    name = _SEPARATOR_NAMES.get(separator, separator)
    return Option("--separator", name) if name.isprintable() else f"--separator {_format_separator(separator)}"


def _format_separator(separator: str) -> str:
    """Format `separator` as a shell argument."""
    return _SEPARATOR_NAMES.get(separator, repr(separator) if separator.isprintable() else f"${separator!r}")
