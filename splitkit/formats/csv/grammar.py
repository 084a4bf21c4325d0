"""The syntax of CSV records for one separator and quoting mode: as regular expressions, and as a reader of samples."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl

WHITESPACE_SEPARATOR = " "
"""The separator that denotes any run of spaces and tabs."""
PLACEHOLDER_DELIMITER = "\x1f"
"""The parsers accept only a single-byte delimiter, so any other separator is first replaced with this character."""
_QUOTED_FIELD = r'"(?:[^"]|"")*"'
_LINE_END = r"(?:\r\n|\r|\n)"


@dataclass(frozen=True)
class CsvGrammar:
    """The rules that divide text into records and fields. A quote inside an unquoted field is literal text.

    The patterns apply to text in which each byte of a multibyte separator is masked with the placeholder 0x1F.
    """

    separator: str = ","
    has_quoting: bool = True
    """Whether quotes enclose fields. Otherwise all quotes are literal text."""
    is_padded: bool = False
    """Whether a space follows every separator, also in the header. That space is not part of the cell."""

    @property
    def is_multibyte(self) -> bool:
        return len(self.separator.encode()) > 1

    @property
    def is_plain(self) -> bool:
        """Whether the parsers accept the text without `normalize_records`."""
        return not (self.is_multibyte or self.is_padded or self.separator == WHITESPACE_SEPARATOR)

    @property
    def delimiter(self) -> str:
        """The single-byte separator in the result of `normalize_records`."""
        return PLACEHOLDER_DELIMITER if self.is_multibyte or self.separator == WHITESPACE_SEPARATOR else self.separator

    @property
    def record_pattern(self) -> str:
        """A pattern for one record, including its line end."""
        return self._build_record_pattern(self._field_pattern)

    @property
    def strict_record_pattern(self) -> str:
        """A pattern for a record in which every quote encloses a field or is doubled inside one."""
        return self._build_record_pattern(rf'(?:{_QUOTED_FIELD}|[^"{self._separator_characters}\r\n]*)')

    @property
    def text_after_quote_pattern(self) -> str:
        """A pattern for text whose first record is invalid because a character follows a closing quote."""
        preceding_fields = rf"{self._padding_pattern}(?:{self._field_pattern}{self._separator_pattern})*"
        return rf'\A{preceding_fields}{_QUOTED_FIELD}[^"{self._separator_characters}\r\n]'

    @property
    def escaped_quote_pattern(self) -> str:
        """A pattern for a quoted field that contains a doubled quote."""
        boundary = rf"[{self._separator_characters}\r\n]"
        return rf'(?:\A|{boundary}){self._padding_pattern}"[^"]*""(?:[^"]|"")*"{boundary}'

    @property
    def _separator_characters(self) -> str:
        """The characters that end an unquoted field, escaped for use in a character class."""
        return r" \t" if self.separator == WHITESPACE_SEPARATOR else rf"\x{ord(self.delimiter):02x}"

    @property
    def _padding_pattern(self) -> str:
        if self.separator == WHITESPACE_SEPARATOR:
            return r"[ \t]*"
        return " *" if self.is_padded else ""

    @property
    def _separator_pattern(self) -> str:
        return f"[{self._separator_characters}]{{{len(self.separator.encode())}}}{self._padding_pattern}"

    @property
    def _field_pattern(self) -> str:
        unquoted_character = rf"[^{self._separator_characters}\r\n]"
        if not self.has_quoting:
            return f"{unquoted_character}*"
        excluded_at_start = '" ' if self.is_padded else '"'
        return rf"(?:{_QUOTED_FIELD}|[^{excluded_at_start}{self._separator_characters}\r\n]{unquoted_character}*)?"

    def _build_record_pattern(self, field_pattern: str) -> str:
        return f"{self._padding_pattern}{field_pattern}(?:{self._separator_pattern}{field_pattern})*{_LINE_END}"

    def mask_separators(self, data: bytes) -> bytes:
        """Replace each byte of a multibyte separator with the placeholder, which preserves all byte offsets."""
        separator = self.separator.encode()
        return data.replace(separator, PLACEHOLDER_DELIMITER.encode() * len(separator)) if self.is_multibyte else data

    def normalize_records(self, text: pl.Series) -> pl.Series:
        """Remove the padding from `text`, which holds whole masked records, and put one `delimiter` between cells."""
        if self.is_multibyte:
            text = text.str.replace_all(
                PLACEHOLDER_DELIMITER * len(self.separator.encode()), PLACEHOLDER_DELIMITER, literal=True
            )
        if self.is_padded:
            padded_field = rf" *({self._field_pattern})({self._separator_characters}|{_LINE_END})"
            return text.str.replace_all(padded_field, "${1}${2}")
        if self.separator == WHITESPACE_SEPARATOR:
            aligned_field = rf"[ \t]*({self._field_pattern})(?:[ \t]*({_LINE_END})|[ \t]+)"
            text = text.str.replace_all(aligned_field, "${1}" + PLACEHOLDER_DELIMITER + "${2}")
            return text.str.replace_many([f"{PLACEHOLDER_DELIMITER}\r", f"{PLACEHOLDER_DELIMITER}\n"], ["\r", "\n"])
        return text

    def iterate_records(self, lines: Iterable[str]) -> Iterator[tuple[list[str], int]]:
        """Yield the cells of each record in `lines`, with the number of lines read up to its end.

        This uses the standard library's lenient parser, so it suits samples and validates nothing.

        Raises:
            csv.Error: A cell exceeds `csv.field_size_limit()`.
        """
        delimiter = PLACEHOLDER_DELIMITER if self.is_multibyte else self.separator
        if self.separator == WHITESPACE_SEPARATOR:
            lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
        elif self.is_multibyte:
            lines = (line.replace(self.separator, delimiter) for line in lines)
        reader = csv.reader(
            lines,
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if self.has_quoting else csv.QUOTE_NONE,
            skipinitialspace=self.is_padded or self.separator == WHITESPACE_SEPARATOR,
        )
        for cells in reader:
            yield [cell.replace(delimiter, self.separator) for cell in cells], reader.line_num
