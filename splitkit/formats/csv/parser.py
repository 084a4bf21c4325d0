"""Parsing one block of CSV records into columns, without dropping or altering a row.

Polars is the fastest parser, but is correct only on text that `validation` has proven regular. Arrow parses the other
blocks, after the grammar has excluded the quoting that Arrow would misparse.
"""

from dataclasses import replace

import polars as pl
import pyarrow as pa
lazy import pyarrow.csv as arrow_csv

from splitkit.errors import InvalidInputError
from splitkit.formats.csv.blocks import CsvBlock, CsvBlockInfo
from splitkit.formats.csv.dialect import CsvDialect
from splitkit.formats.csv.grammar import PLACEHOLDER_DELIMITER, CsvGrammar
from splitkit.formats.csv.table_candidate import count_numbers
from splitkit.formats.csv.validation import QUOTE, SyntaxFlags, find_record_ends
from splitkit.formats.csv.writer import encode_empty_row, encode_header_like_row, encode_line
from splitkit.formats.records import RawRecords

_BOM = "\ufeff"
# At the start of their input, the parsers take these bytes for a BOM or for compressed data, or drop the line.
# A block that starts with one of them is therefore parsed below a dummy row.
_UNSAFE_PREFIXES = (_BOM.encode(), b"\x1f", b"x", b"(", b"\r", b"\n")


def parse_block(block: CsvBlock, dtypes: dict[int, pl.DataType]) -> tuple[CsvBlockInfo, pl.DataFrame]:
    """Parse a block, and skip its blank rows and repeated headers.

    Args:
        dtypes: The preferred type of each column to parse, by column index. A column is returned as text unless the
            parser can produce that type at no extra cost.

    Returns:
        The block's metadata with its counts of rows and skipped lines, and a frame of at least the requested columns,
        which are named by index.

    Raises:
        InvalidInputError: A row has the wrong number of fields, or the text is not UTF-8.
    """
    dialect = block.reader.dialect
    text_dtypes: dict[int, pl.DataType] = dict.fromkeys(range(len(dialect.column_names)), pl.String())
    blank_count = repeat_count = 0
    if SyntaxFlags.IRREGULAR in block.info.syntax:
        frame, blank_count, repeat_count = _parse_with_arrow(block)
    else:
        frame = _parse_with_polars(block, text_dtypes if block.info.repeated_line_count else dtypes or {0: pl.String()})
    blank_mask, header_mask = _find_blank_rows(frame, block), _find_repeated_headers(frame, dialect)
    if blank_mask.any() or header_mask.any():
        if frame.width < len(text_dtypes):  # Whether these rows are skipped depends on the other columns too.
            return parse_block(block, text_dtypes | dtypes)
        if dialect.grammar == CsvGrammar() and SyntaxFlags.IRREGULAR not in block.info.syntax:
            unmarked_mask = ~_find_marked_rows(block, frame.height)
            blank_mask, header_mask = blank_mask & unmarked_mask, header_mask & unmarked_mask
        frame = frame.filter(~(blank_mask | header_mask))
    blank_count += int(blank_mask.sum())
    repeat_count += int(header_mask.sum())
    return replace(
        block.info, row_count=frame.height, blank_line_count=blank_count, repeated_line_count=repeat_count
    ), frame


def _parse_with_polars(block: CsvBlock, dtypes: dict[int, pl.DataType]) -> pl.DataFrame:
    """Parse only the columns in `dtypes` from a regular block."""
    dialect, data, flags = block.reader.dialect, block.data, block.info.syntax
    needs_dummy_row = data.startswith(_UNSAFE_PREFIXES)
    scan = pl.scan_csv(
        _prepend_dummy_row(data, dialect) if needs_dummy_row else data,
        has_header=False,
        schema={str(index): dtypes.get(index, pl.String) for index in range(len(dialect.column_names))},
        separator=dialect.grammar.separator,
        quote_char='"' if SyntaxFlags.QUOTES in flags else None,
        null_values="" if SyntaxFlags.QUOTED_EMPTY in flags else None,  # An unquoted empty cell is null in any case.
    )
    try:
        frame = scan.select(map(str, sorted(dtypes))).collect()
    except pl.exceptions.ComputeError:
        block.decode_text()  # If the cause is invalid UTF-8, decoding raises an error that names the line.
        raise
    return frame[1:] if needs_dummy_row else frame


def _parse_with_arrow(block: CsvBlock) -> tuple[pl.DataFrame, int, int]:
    """Parse all columns of an irregular block as text.

    Returns:
        The frame, and the counts of blank lines and of repeated lines that were skipped because of their width.
    """
    dialect, masked_text = block.reader.dialect, block.decode_text()
    grammar = dialect.grammar
    data = _prepend_dummy_row(
        block.data if grammar.is_plain else grammar.normalize_records(masked_text).item().encode(), dialect
    )
    blank_rows, repeated_rows, ragged_rows = [], [], []

    def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
        if not row.text.replace(grammar.delimiter, "").strip():
            blank_rows.append(row)
        elif _is_title_or_header(row.text.replace(grammar.delimiter, grammar.separator), dialect):
            repeated_rows.append(row)
        else:
            ragged_rows.append(row)
            return "error"
        return "skip"

    names = [str(index) for index in range(len(dialect.column_names))]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            # Arrow must read a single block, because it drops the LF of a quoted CRLF at a block boundary.
            arrow_csv.ReadOptions(column_names=names, skip_rows=1, block_size=len(data) + 1, use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=grammar.delimiter,
                quote_char='"' if grammar.has_quoting else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:
        if not ragged_rows:
            raise
        # Arrow numbers the rows from 1, and includes the dummy row.
        preceding_records = masked_text.str.extract_all(grammar.record_pattern).item().head(ragged_rows[0].number - 2)
        location = block.reader.format_location(block.info.offset + preceding_records.str.len_bytes().sum())
        raise InvalidInputError(
            f"{location}: expected {len(names)} field(s) but found {ragged_rows[0].actual_columns}.",
            t"Fix the row, or specify the file's syntax with --separator or --no-quotes.",
        ) from None
    frame = pl.DataFrame(table)
    if grammar.is_multibyte and QUOTE in block.data:  # A separator inside a quoted cell was masked too.
        frame = frame.select(pl.all().str.replace_all(PLACEHOLDER_DELIMITER, grammar.separator, literal=True))
    return frame, len(blank_rows), len(repeated_rows)


def _prepend_dummy_row(data: bytes, dialect: CsvDialect) -> bytes:
    return dialect.grammar.delimiter.join("1" * len(dialect.column_names)).encode() + b"\n" + data


def _is_title_or_header(line: str, dialect: CsvDialect) -> bool:
    line = line.removeprefix(_BOM).strip()
    # The line is truncated to stay below the field size limit of the standard library's parser.
    cells, _ = next(dialect.grammar.iterate_records([line[:100_000]]))
    return line in dialect.title_lines or tuple(cells) == dialect.header_cells


def _find_blank_rows(frame: pl.DataFrame, block: CsvBlock) -> pl.Series:
    """Return the mask of the rows that may be blank, judging by the columns in `frame`."""
    dialect = block.reader.dialect
    if dialect.keeps_empty_rows or not all(column.null_count() for column in frame):
        return _build_mask(frame, False)
    # Empty keys are common, and this substring search costs less than parsing the other columns.
    blank_record = dialect.grammar.separator.encode() * (len(dialect.column_names) - 1)
    if not block.info.syntax & (SyntaxFlags.IRREGULAR | SyntaxFlags.QUOTED_EMPTY) and blank_record not in block.data:
        return _build_mask(frame, False)
    return frame.select(pl.all_horizontal(pl.all().is_null())).to_series()


def _find_repeated_headers(frame: pl.DataFrame, dialect: CsvDialect) -> pl.Series:
    """Return the mask of the rows that equal the header in the columns of `frame`.

    A header of one cell, or of only numbers, could also be a row, so it never matches.
    """
    header = list(dialect.header_cells)
    if len(header) != len(dialect.column_names) or len(header) < 2 or any(dtype != pl.String for dtype in frame.dtypes):
        return _build_mask(frame, False)
    header_mask = _build_mask(frame, True)
    for column in reversed(frame.get_columns()):
        name = header[int(column.name)]
        name_mask = column.eq_missing(name or None)
        if column.name == "0":  # Each of several concatenated files can start with a BOM.
            name_mask = name_mask | column.eq_missing(_BOM + name) | column.eq_missing(f'{_BOM}"{name}"')
        header_mask = header_mask & name_mask
        if not header_mask.any():
            return header_mask
    return header_mask if count_numbers(header) < len(header) - header.count("") else _build_mask(frame, False)


def _find_marked_rows(block: CsvBlock, row_count: int) -> pl.Series:
    """Return the mask of the rows that splitkit's writer marked with redundant quotes, so that they are kept."""
    dialect = block.reader.dialect
    marked_lines = {encode_empty_row(len(dialect.column_names)), encode_header_like_row(dialect.column_names)}
    marked_lines -= {encode_line(dialect.column_names), dialect.header_line}
    lines = pl.Series(RawRecords.from_block(block.data, find_record_ends(block.data, row_count)).values)
    return lines.is_in([line.encode() for line in marked_lines])


def _build_mask(frame: pl.DataFrame, value: bool) -> pl.Series:
    """Build a mask that has `value` for every row of `frame`."""
    return pl.Series([value]).new_from_index(0, frame.height)
