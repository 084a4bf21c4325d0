"""Dividing a CSV file into blocks of whole records. A quoted cell may hold line ends, so quotes decide the boundaries.

A block is regular if it has strict quoting, no bare CR and only rows of full width. A fast check finds the end of
regular text, and the grammar's regular expression finds the end of any other.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from splitkit.errors import InvalidInputError
from splitkit.formats.csv.dialect import CsvDialect, build_encoding_error
from splitkit.formats.csv.grammar import PLACEHOLDER_DELIMITER
from splitkit.formats.csv.validation import SyntaxFlags, measure_regular_records
from splitkit.formats.table import scale_batch_bytes
from splitkit.formats.text_blocks import BlockInfo, BlockReader

BLOCK_BYTES = 10 << 20
MAX_ROW_BYTES = 64 << 20
LOOK_AHEAD_BYTES = 64 << 10


@dataclass(frozen=True)
class CsvBlockInfo(BlockInfo):
    """The position and syntax of a CSV block. Its counts are final only after it has been parsed."""

    syntax: SyntaxFlags
    blank_line_count: int = 0
    """The number of skipped lines that hold only separators."""
    repeated_line_count: int = 0
    """The number of skipped lines that repeat the header or a line above it, as in files joined by `cat`."""

    @property
    def has_skipped_lines(self) -> bool:
        return bool(self.blank_line_count or self.repeated_line_count)


@dataclass(frozen=True)
class CsvBlock:
    """The bytes of whole CSV records."""

    reader: CsvBlockReader
    info: CsvBlockInfo
    data: bytes

    def decode_text(self) -> pl.Series:
        """Decode the block to a single string, for the regular expressions of the grammar."""
        return self.reader.decode_text(self.data, self.info.offset)


@dataclass(frozen=True)
class CsvBlockReader(BlockReader[CsvBlockInfo, CsvBlock]):
    """Reads a CSV file of a known dialect in blocks."""

    dialect: CsvDialect

    is_cr_line_end = True

    @property
    def start_offset(self) -> int:
        return self.dialect.data_offset

    @property
    def block_bytes(self) -> int:
        return scale_batch_bytes(BLOCK_BYTES, len(self.dialect.column_names))

    def format_location(self, offset: int) -> str:
        """Format the file and the line number of byte `offset`, for an error message."""
        return f"{self.file.label}, line {self.count_lines(offset)}"

    def decode_text(self, data: bytes, offset: int) -> pl.Series:
        """Decode `data`, which starts at byte `offset`, to a series of one string.

        A separator of several bytes is replaced with the control character 0x1F, so the text must not contain that.
        """
        grammar = self.dialect.grammar
        if grammar.delimiter != grammar.separator and (index := data.find(PLACEHOLDER_DELIMITER.encode())) >= 0:
            raise InvalidInputError(
                f"{self.format_location(offset + index)}: the control character 0x1F cannot be read in a file "
                f"whose separator is {grammar.separator!r}.",
                "Remove it.",
            )
        try:
            return pl.Series([str(grammar.mask_separators(data), "utf-8")])
        except UnicodeDecodeError as error:
            raise build_encoding_error(self.format_location(offset + error.start)) from None

    def _get_encoding(self) -> str | None:
        return self.dialect.encoding

    def _build_block(self, info: CsvBlockInfo, data: bytes) -> CsvBlock:
        return CsvBlock(self, info, data)

    def _read_chunks(self, stream: pa.NativeFile, chunk_bytes: int) -> Iterator[bytes]:
        """Extend each chunk to a line end where that is cheap: a chunk that ends with a record is never copied."""
        # Each read allocates the full size that it requests, which is wasteful for a small file.
        chunk_bytes = min(chunk_bytes, 16 * self.file.version[0])
        can_look_ahead = self.file.location.is_local and stream.seekable()
        while chunk := stream.read(chunk_bytes + (_measure_line_tail(stream, chunk_bytes) if can_look_ahead else 0)):
            yield chunk

    def _find_records(self, data: bytes, offset: int, is_end_of_file: bool) -> CsvBlockInfo:
        grammar = self.dialect.grammar
        if grammar.is_plain:
            length, syntax, row_count = measure_regular_records(
                data, grammar.separator, grammar.has_quoting, len(self.dialect.column_names)
            )
            if length:
                return CsvBlockInfo(offset, length, row_count, syntax)
        # A final CR may be the first half of a CRLF.
        last_line_end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1))
        records = self.decode_text(data[: last_line_end + 1], offset).str.extract_all(
            rf"\A(?:{grammar.record_pattern})*"
        )
        length = records.list.first().str.len_bytes().item()
        if not length:
            self._validate_incomplete_record(data, offset, is_end_of_file)
        return CsvBlockInfo(offset, length, 0, SyntaxFlags.IRREGULAR)

    def _validate_incomplete_record(self, data: bytes, offset: int, is_end_of_file: bool) -> None:
        """Raise unless more text can still complete the record at the start of `data`."""
        grammar = self.dialect.grammar
        hint = t"Fix the line, or pass --no-quotes if quotes are plain text in this file."
        last_line_end = max(data.rfind(b"\n"), data.rfind(b"\r"))
        lines = self.decode_text(data[: last_line_end + 1], offset)
        if grammar.has_quoting and lines.str.contains(grammar.text_after_quote_pattern).item():
            raise InvalidInputError(
                f"{self.format_location(offset)}: a quote is unclosed, or text follows the closing quote.", hint
            )
        if is_end_of_file:
            raise InvalidInputError(f"{self.format_location(offset)}: a quote is never closed.", hint)
        if len(data) > MAX_ROW_BYTES:
            raise InvalidInputError(
                f"{self.format_location(offset)}: this row is over the limit of {MAX_ROW_BYTES >> 20} MB.",
                "Look for an unclosed quote, or use Parquet for such rows.",
            )


def _measure_line_tail(stream: pa.NativeFile, distance: int) -> int:
    """Count the bytes from `distance` bytes ahead through the next LF. Return 0 if none is within LOOK_AHEAD_BYTES."""
    position = stream.tell()
    tail: bytes = stream.read_at(LOOK_AHEAD_BYTES, position + distance)
    stream.seek(position)
    return tail.find(b"\n") + 1
