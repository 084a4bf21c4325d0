"""Dividing a JSON Lines file into blocks of whole lines, and inspecting a block without parsing it."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from splitkit.errors import InvalidInputError
from splitkit.formats.records import RawRecords
from splitkit.formats.text_blocks import BlockInfo, BlockReader
from splitkit.formats.text_types import find_non_shortest, find_rounded

# Shards consist of whole blocks, so changing this size changes the shards.
BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 1 << 30
WHITESPACE = b" \t\r\n"
LF, CR, OPENING_BRACE, CLOSING_BRACE = b"\n\r{}"
# The number literals that float64 may round: long ones, and those that may underflow. A number of 16 or 17 digits
# counts only as a plain field value. In an array or with an exponent it was already a float, whose last digit some
# JSON writers do not round correctly.
_SUSPECT_NUMBER_PATTERN = (
    r":\s*-?[0-9][0-9.]{16,}[\s,}]"
    r"|[:,\[]\s*-?(?:0\.0*[1-9][0-9]{17,}|[1-9][0-9.]{18,})(?:[eE][+-]?[0-9]+)?"
    r"|[:,\[]\s*-?[0-9][0-9.]*[eE]-0*(?:[3-9][0-9]{2}|[1-9][0-9]{3,})"
)


@dataclass(frozen=True)
class JsonlBlock:
    """The bytes of whole lines."""

    reader: JsonlBlockReader
    info: BlockInfo
    data: bytes

    def get_content(self) -> bytes:
        """Return `data` without a byte order mark, and with an LF after the last line."""
        data = self.data if self.info.offset else self.data.removeprefix(codecs.BOM_UTF8)
        return data if data.endswith(b"\n") else data + b"\n"

    def split_records(self) -> RawRecords | None:
        """Split the block into its non-blank lines. Return None unless each of them is enclosed in braces."""
        data = self.get_content()
        byte_values = np.frombuffer(data, np.uint8)
        end_offsets = np.flatnonzero(byte_values == LF) + 1
        start_offsets = np.concatenate([[0], end_offsets[:-1]])
        # The last byte of each line, before its LF or CRLF.
        last_offsets = np.maximum(end_offsets - 2, 0)
        last_offsets -= byte_values[last_offsets] == CR
        row_mask = (byte_values[start_offsets] == OPENING_BRACE) & (byte_values[last_offsets] == CLOSING_BRACE)
        # The other lines are blank, padded with whitespace or invalid.
        for index in np.flatnonzero(~row_mask):
            if line := data[start_offsets[index] : end_offsets[index]].strip(WHITESPACE):
                if (line[0], line[-1]) != (OPENING_BRACE, CLOSING_BRACE):
                    return None
                row_mask[index] = True
        records = RawRecords.from_block(data, end_offsets)
        return records if row_mask.all() else records.filter(row_mask)

    @cached_property
    def rounded_literals(self) -> frozenset[str]:
        """The number literals that float64 would alter, such as 1e-400. It may include parts of strings."""
        matches = pl.Series([self.data.decode(errors="replace")]).str.extract_all(_SUSPECT_NUMBER_PATTERN).explode()
        literals = matches.str.strip_chars(":,[} \t\r\n")
        float_mask = literals.str.contains("[.eE]") & literals.cast(pl.Float64, strict=False).is_finite()
        return frozenset(find_rounded(find_non_shortest(literals.filter(float_mask))))

    def format_location(self, line_index: int) -> str:
        """Format the file and the line number of line `line_index` of this block, for an error message."""
        return f"{self.reader.file.label}, line {self.reader.count_lines(self.info.offset) + line_index:,}"


@dataclass(frozen=True)
class JsonlBlockReader(BlockReader[BlockInfo, JsonlBlock]):
    """Reads a JSON Lines file in blocks. JSON escapes the line ends in strings, so every LF ends a record."""

    encoding: str | None
    text_fields: tuple[str, ...] = ()
    """The fields of --text, whose numbers and booleans are read as text."""

    @property
    def is_seekable(self) -> bool:
        return self.file.compression == "text" and not self.encoding

    @property
    def block_bytes(self) -> int:
        return BLOCK_BYTES

    def _get_encoding(self) -> str | None:
        return self.encoding

    def _build_block(self, info: BlockInfo, data: bytes) -> JsonlBlock:
        return JsonlBlock(self, info, data)

    def _read_chunks(self, stream: pa.NativeFile, chunk_bytes: int) -> Iterator[bytes]:
        """Extend each chunk through the next LF, so that it holds whole lines."""
        buffered_stream = io.BufferedReader(stream, 1 << 16)
        while chunk := buffered_stream.read(chunk_bytes):
            line_tail = buffered_stream.readline(MAX_LINE_BYTES)
            if len(line_tail) == MAX_LINE_BYTES:
                raise InvalidInputError(f"{self.file.label} has a line of over 1 GB.", "Put each row on its own line.")
            yield chunk + line_tail

    def _find_records(self, data: bytes, offset: int, is_end_of_file: bool) -> BlockInfo:
        return BlockInfo(offset, len(data), 0)
