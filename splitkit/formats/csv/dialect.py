"""The dialect of a CSV file: its encoding, grammar, column names and the offset of its first row.

`detect_dialect` derives all of these from the options and the first lines of the file, before any row is parsed.
"""

import codecs
import csv
import re
from dataclasses import dataclass, replace

import pyarrow as pa

from splitkit.config.column_resolver import reject_duplicate_columns
from splitkit.config.options import ReadOptions
from splitkit.errors import InvalidInputError, InvalidOptionError
from splitkit.formats.csv.grammar import CsvGrammar
from splitkit.formats.csv.separator_detection import (
    MAX_TITLE_LINE_COUNT,
    SEPARATORS_BY_NAME,
    HeaderPredicate,
    LineSample,
    detect_table,
)
from splitkit.formats.csv.table_candidate import SAMPLE_ROW_COUNT, TableCandidate, is_number
from splitkit.formats.csv.writer import has_decimal_comma_marker
from splitkit.formats.input_files import InputFile
from splitkit.formats.text_blocks import open_utf8_stream

INITIAL_SAMPLE_BYTES = 64 << 10
MAX_HEADER_BYTES = 4 << 20
MAX_COMMENT_BYTES = 64 << 20
MAX_SAMPLE_LINE_COUNT = 600
_ENCODING_EXAMPLES = t"as in --encoding cp1252 or --encoding utf-16"
# These match a URL or a path, an email address, and a hash or a UUID.
_VALUE_PATTERNS = (r"(?:\w+://|\.{0,2}/|[A-Z]:\\).+", r"\S+@\S+\.\w+", r"[0-9a-fA-F-]{16,}")
_COMMENT_LINES_PATTERN = re.compile(rb"(?:#[^\r\n]*|[\r\n])*+")


@dataclass(frozen=True)
class CsvDialect:
    """All that the parser needs to know about one file. Offsets refer to the decompressed text in UTF-8."""

    column_names: tuple[str, ...]
    grammar: CsvGrammar
    encoding: str | None = None
    """The file's encoding, or None for UTF-8."""
    data_offset: int = 0
    """The byte offset of the first row."""
    header_cells: tuple[str, ...] = ()
    """The unmodified cells of the header, by which a repeated header is recognized."""
    title_lines: tuple[str, ...] = ()
    """The non-blank lines above the table."""
    header_line: str = ""
    keeps_empty_rows: bool = False
    """Whether a line of only separators is a row of missing values. Otherwise it is skipped."""
    identifying_prefix: bytes = b""
    """The text before the first row, if every file that starts with it has this dialect."""

    @property
    def allows_decimal_commas(self) -> bool:
        """Whether a cell such as 1,5 can be a number."""
        has_compatible_separator = self.grammar.separator in (";", "\t") and len(self.column_names) > 1
        return has_compatible_separator or has_decimal_comma_marker(self.header_line, self.column_names)


def build_encoding_error(location: str) -> InvalidInputError:
    """Return the error for invalid UTF-8 at `location`, which names a file and optionally a line."""
    return InvalidInputError(
        f"{location}: this is neither Parquet nor UTF-8 text.",
        t"If it is CSV, specify its encoding, {_ENCODING_EXAMPLES}.",
    )


def detect_dialect(
    file: InputFile,
    options: ReadOptions,
    header_predicate: HeaderPredicate | None,
    known_dialect: CsvDialect | None = None,
) -> CsvDialect:
    """Detect the dialect of `file` from its first lines, as far as `options` leave it open.

    Args:
        header_predicate: Tests whether a record contains the columns that the options name, if they name any.
        known_dialect: The dialect of another file, which is reused if `file` starts with its `identifying_prefix`.

    Raises:
        InvalidInputError: The file is empty, is not text, or has an invalid or ambiguous header or separator.
    """
    encoding, has_quoting = _resolve_encoding(options), options.quotes is not False
    with open_utf8_stream(file, encoding) as stream:
        initial_bytes = stream.read(INITIAL_SAMPLE_BYTES)
        if (
            known_dialect
            and known_dialect.identifying_prefix
            and initial_bytes.startswith(known_dialect.identifying_prefix)
        ):
            return replace(known_dialect, grammar=replace(known_dialect.grammar, has_quoting=has_quoting))
        raw_lines = _read_sample_lines(initial_bytes, stream)
    lines = [line.decode(errors="surrogateescape") for line in raw_lines] or [""]
    lines[0] = lines[0].removeprefix("\ufeff")
    separator = _resolve_separator(options.separator)
    # Excel declares the separator in a first line such as `sep=;`.
    if declaration := re.fullmatch(r'"?sep=([\t -~])"?[,;\t]*\s*', lines[0], re.IGNORECASE):
        separator, lines[0] = separator or declaration[1], ""
    _reject_binary_lines(lines[:1], file)
    table = detect_table(
        LineSample(file.label, lines, has_quoting, options.header is False, header_predicate), separator
    )
    _reject_binary_lines(lines[: table.end_index], file)

    title_lines = tuple(line.strip() for line in lines[: table.start_index] if line.strip().strip(table.separator))
    if options.header is False:
        data_offset = sum(map(len, raw_lines[: table.start_index])) or _get_bom_length(initial_bytes)
        names = tuple(f"column_{index + 1}" for index in range(len(table.first_cells)))
        return CsvDialect(names, table.grammar, encoding, data_offset, title_lines=title_lines)

    location = f"{file.label}, line {table.start_index + 1}"
    _validate_header(table, lines, raw_lines, location)
    if not (header_predicate or options.header) and (value := _find_value_in_header(table, file)):
        raise InvalidInputError(
            f"{location}: {value[:80]!r} could be a column name or a value.",
            t"Pass --header if this line names the columns, or --no-header if it is a row.",
            value=value,
        )
    names = _fill_empty_names(["", *table.first_cells] if table.has_row_names else table.first_cells)
    reject_duplicate_columns(names, location)
    prefix = b"".join(raw_lines[: table.end_index])
    header_line = "".join(lines[table.start_index : table.end_index])
    # Only the rows determine the separator of a single column, row names, and whether spaces are padding.
    depends_on_rows = not table.is_tabular or table.has_row_names or f"{table.separator} " in header_line
    return CsvDialect(
        names,
        table.grammar,
        encoding,
        data_offset=len(prefix),
        header_cells=tuple(table.first_cells),
        title_lines=title_lines,
        header_line=header_line,
        identifying_prefix=prefix if prefix.endswith(b"\n") and not depends_on_rows else b"",
    )


def read_output_dialect(file: InputFile) -> CsvDialect:
    """Read the dialect of a file that splitkit wrote, in which every record after the header is a row."""
    with open_utf8_stream(file, None) as stream:
        raw_lines = stream.read(MAX_HEADER_BYTES).splitlines(keepends=True)[:MAX_SAMPLE_LINE_COUNT]
    cells, line_count = next(CsvGrammar().iterate_records(line.decode(errors="replace") for line in raw_lines), ([], 0))
    header = b"".join(raw_lines[:line_count])
    header_line = header.decode(errors="replace")
    return CsvDialect(
        tuple(cells) or ("",), CsvGrammar(), data_offset=len(header), header_line=header_line, keeps_empty_rows=True
    )


def _get_bom_length(data: bytes) -> int:
    return len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0


def _read_sample_lines(data: bytes, stream: pa.NativeFile) -> list[bytes]:
    """Extend `data` from `stream`, and return all leading `#` lines and enough further lines to detect the table."""
    while True:
        comments = _COMMENT_LINES_PATTERN.match(data, _get_bom_length(data))
        body_offset = comments.end() if comments else 0
        body_lines = data[body_offset:].splitlines(keepends=True)
        if len(body_lines) > MAX_TITLE_LINE_COUNT + SAMPLE_ROW_COUNT:
            body_lines.pop()  # The last line can be truncated.
            break
        is_at_limit = len(data) - body_offset >= MAX_HEADER_BYTES or len(data) >= MAX_COMMENT_BYTES
        if is_at_limit or not (next_bytes := stream.read(3 * len(data))):
            break
        data += next_bytes
    line_count = len(data[:body_offset].splitlines()) + min(len(body_lines), MAX_SAMPLE_LINE_COUNT)
    return data.splitlines(keepends=True)[:line_count]


def _reject_binary_lines(lines: list[str], file: InputFile) -> None:
    """Raise if `lines` contain a NUL, or a byte that was decoded as a surrogate escape."""
    if re.search("[\0\udc80-\udcff]", "".join(lines)):
        raise build_encoding_error(file.label)


def _resolve_separator(argument: str | None) -> str | None:
    """Convert the value of the separator option, which can be a name such as `tab`, into the separator."""
    if argument is None:
        return None
    separator = SEPARATORS_BY_NAME.get(argument.lower(), argument.replace("\\t", "\t"))
    if not separator or any(character in '"\r\n' or character.isalnum() for character in separator):
        raise InvalidOptionError(
            t"--separator cannot be {argument!r}.",
            f"Use punctuation such as ';' or '::', or one of: {', '.join(SEPARATORS_BY_NAME)}.",
            value=argument,
        )
    return separator


def _resolve_encoding(options: ReadOptions) -> str | None:
    """Validate the encoding in `options`, and return None if it is UTF-8."""
    encoding = options.encoding or "utf-8"
    try:
        # Unlike `codecs.lookup`, this rejects codecs that are not text encodings, such as rot13.
        b"abcd".decode(encoding, "ignore")
    except LookupError:
        raise InvalidOptionError(
            f"There is no text encoding {encoding!r}.",
            t"Specify the file's encoding, {_ENCODING_EXAMPLES}.",
            flag="--encoding",
            value=encoding,
        ) from None
    return None if codecs.lookup(encoding).name == "utf-8" else encoding


def _fill_empty_names(names: list[str]) -> tuple[str, ...]:
    """Name the unnamed columns by position, except the first, because pandas writes its index without a name."""
    unnamed_index = names.index("") if "" in names else None
    return tuple(name if name or index == unnamed_index else f"column_{index + 1}" for index, name in enumerate(names))


def _validate_header(table: TableCandidate, lines: list[str], raw_lines: list[bytes], location: str) -> None:
    """Raise if the header of `table` is too long, or spans several lines because of an unclosed quote."""
    if sum(map(len, raw_lines[table.start_index : table.end_index])) >= MAX_HEADER_BYTES:
        raise InvalidInputError(
            f"{location}: the header is over {MAX_HEADER_BYTES >> 20} MB long.", "Check that the file is CSV."
        )
    if table.end_index > table.start_index + 1:
        try:
            next(csv.reader(lines[table.start_index : table.end_index], delimiter=table.separator[0], strict=True))
        except csv.Error:
            raise InvalidInputError(
                f"{location}: a quote is never closed.", t"Close it, or pass --no-quotes."
            ) from None


def _find_value_in_header(table: TableCandidate, file: InputFile) -> str | None:
    """Find a cell of the first record that suggests a file without a header."""
    numbers = list(filter(is_number, table.first_cells))
    # pandas numbers the columns of an unnamed frame from 0.
    if numbers and numbers != [str(index) for index in range(max(2, len(numbers)))]:
        return numbers[0]
    rows = [row for row in table.rows if len(row) == len(table.first_cells) and row != table.first_cells]
    if numbers or not rows or table.has_text_above_numbers:
        return None
    for cell, *cells_below in zip(table.first_cells, *rows, strict=True):
        pattern = _derive_value_pattern(cell)
        if pattern and 2 * sum(_derive_value_pattern(other) == pattern for other in cells_below) > len(rows):
            return str(cell)
    # A list of words or sentences has no header, unless its first line is the only one that could be a name.
    if len(table.first_cells) == 1 and file.has_suffix((".txt",)):
        is_name = table.first_cells[0].isidentifier() and not any(row[0].isidentifier() for row in rows)
        return None if is_name else table.first_cells[0]
    return None


def _derive_value_pattern(cell: str) -> str | None:
    """Derive what `cell` would share with the other values of its column, or None if it resembles a column name."""
    for pattern in _VALUE_PATTERNS:
        if re.fullmatch(pattern, cell):
            return pattern
    if extension := re.search(r"\.[A-Za-z]\w{1,4}$", cell):
        return extension[0]
    return re.sub("[0-9]+", "0", cell) if re.search("[0-9]", cell) else None
