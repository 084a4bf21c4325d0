"""Detecting whether the quotes in a CSV file enclose fields or are literal text.

Both are common with tabs and with multibyte separators such as `::`, so such a file is parsed in both modes.
"""

from dataclasses import replace

from splitkit.errors import InvalidInputError, StorageError
from splitkit.formats.csv.blocks import BLOCK_BYTES, CsvBlockReader
from splitkit.formats.csv.parser import parse_block
from splitkit.formats.csv.validation import SyntaxFlags
from splitkit.formats.text_blocks import open_utf8_stream


def detect_quoting(reader: CsvBlockReader) -> CsvBlockReader:
    """Disable quoting if the file is a valid table without it, and no writer that quotes could have produced it.

    This reads the file up to five times, but only if the separator is ambiguous and the rows contain a quote.

    Raises:
        InvalidInputError: Both modes are plausible and give different results.
    """
    grammar, file_label = reader.dialect.grammar, reader.file.label
    is_ambiguous = (grammar.separator == "\t" or grammar.is_multibyte) and not reader.dialect.header_line.startswith(
        '"'
    )
    if not is_ambiguous or not _has_quotes(reader):
        return reader
    unquoted_reader = replace(reader, dialect=replace(reader.dialect, grammar=replace(grammar, has_quoting=False)))
    if (unquoted_row_count := _count_rows(unquoted_reader)) is None:
        return reader
    if (quoted_row_count := _count_rows(reader)) is None:
        return unquoted_reader
    if not _is_strictly_quoted(reader):
        if any(
            block.decode_text().str.contains(grammar.escaped_quote_pattern).item() for block in reader.read_blocks()
        ):
            raise InvalidInputError(
                f'{file_label} has both doubled quotes, as in "a ""b""", and unescaped quotes.',
                t"Pass --quotes if quotes enclose cells, or --no-quotes if they are plain text.",
            )
        return unquoted_reader
    if quoted_row_count != unquoted_row_count:
        raise InvalidInputError(
            f"{file_label} has {quoted_row_count:,} rows if its quotes enclose line breaks, and "
            f"{unquoted_row_count:,} if they are plain text.",
            t"Pass --quotes or --no-quotes.",
        )
    return reader


def _has_quotes(reader: CsvBlockReader) -> bool:
    with open_utf8_stream(reader.file, reader.dialect.encoding) as stream:
        stream.read(reader.dialect.data_offset)
        return any(b'"' in data for data in iter(lambda: stream.read(BLOCK_BYTES), b""))


def _count_rows(reader: CsvBlockReader) -> int | None:
    """Count the rows of the file, or return None if it cannot be read with its dialect."""
    try:
        return sum(parse_block(block, {})[0].row_count for block in reader.read_blocks())
    except InvalidInputError, StorageError:
        return None


def _is_strictly_quoted(reader: CsvBlockReader) -> bool:
    """Return whether every quote encloses a field or is doubled inside one, as is already proven of regular blocks."""
    pattern = rf"\A(?:{reader.dialect.grammar.strict_record_pattern})*\z"
    return all(
        block.decode_text().str.contains(pattern).item()
        for block in reader.read_blocks()
        if SyntaxFlags.IRREGULAR in block.info.syntax
    )
