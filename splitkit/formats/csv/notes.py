"""The notes in a report that state how CSV files were read: skipped lines, literal quotes and decimal commas."""

from collections.abc import Iterator

from splitkit.formats.csv.blocks import CsvBlockReader
from splitkit.formats.csv.reader import CsvFragment
from splitkit.formats.csv.separator_detection import COMMON_SEPARATORS
from splitkit.formats.text_types import TextKinds, infer_type

MAX_LISTED_FILE_COUNT = 3


def describe_dialects(readers: list[CsvBlockReader], is_quoting_detected: bool) -> list[str]:
    """Describe skipped titles, quotes that were detected to be literal, and a single column that resembles a table."""
    title_notes, quote_notes, single_column_notes = [], [], []
    for reader in readers:
        dialect, file_name = reader.dialect, reader.file.location.name if len(readers) > 1 else "the file"
        if dialect.title_lines:
            first_record = "the header" if dialect.header_cells else "the first row"
            title_notes.append(
                f"Skipped {len(dialect.title_lines):,} line(s) above {first_record} of {file_name}, "
                f"starting with {dialect.title_lines[0][:50]!r}."
            )
        if is_quoting_detected and not dialect.grammar.has_quoting:
            quote_notes.append(f"Kept the quotes in {file_name} as plain text, since some do not enclose a cell.")
        if len(dialect.column_names) == 1 and any(
            separator in dialect.column_names[0] for separator in COMMON_SEPARATORS
        ):
            single_column_notes.append(f"Read {file_name} as one column, named {dialect.column_names[0][:50]!r}.")
    return [*title_notes[:MAX_LISTED_FILE_COUNT], *quote_notes[:MAX_LISTED_FILE_COUNT], *single_column_notes[:1]]


def describe_scanned_rows(fragments: list[CsvFragment], kinds: dict[str, TextKinds]) -> Iterator[str]:
    """Describe the lines that the scan skipped, and the columns that it read with decimal commas."""
    block_infos = [*file.block_infos for file in fragments]
    if blank_count := sum(info.blank_line_count for info in block_infos):
        yield f"Skipped {blank_count:,} blank line(s) or row(s) of bare separators."
    if repeat_count := sum(info.repeated_line_count for info in block_infos):
        yield f"Skipped {repeat_count:,} line(s) that repeat the header or a line above it."
    if names := [name for name in kinds if "comma" in kinds[name] and infer_type(kinds[name]).is_numeric()]:
        yield f"Read decimal commas in {len(names):,} column(s), such as {names[0]!r}. --text keeps a column as text."
