"""Reading CSV files after the first pass, when their rows are validated and their column types are known."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from splitkit.config.column_resolver import ColumnResolver
from splitkit.core.arrow_types import ColumnBatch, build_frame
from splitkit.core.parallel import map_in_parallel
from splitkit.formats import text_types
from splitkit.formats.csv.batches import ColumnTypes, group_blocks, parse_batch
from splitkit.formats.csv.blocks import CsvBlock, CsvBlockInfo, CsvBlockReader
from splitkit.formats.csv.grammar import CsvGrammar
from splitkit.formats.csv.validation import SyntaxFlags, find_record_ends
from splitkit.formats.csv.writer import encode_header, encode_records
from splitkit.formats.input_files import build_changed_input_error
from splitkit.formats.records import RawRecords
from splitkit.formats.table import BatchData, ExtraColumns, FileTable, OutputLayout, RowBatch, convert_to_column_batch
from splitkit.formats.text_blocks import TextFragment
from splitkit.formats.text_types import TextKinds, get_matching_type


@dataclass(frozen=True)
class CsvFragment(TextFragment[CsvBlockReader, CsvBlockInfo]):
    """All blocks of one CSV file."""

    last_row: Sequence[str] = ()
    """The cells of the last row, which is checked for totals."""

    @property
    def size(self) -> int:
        """The stored size of the file, by which files are grouped into partitions."""
        return self.file.version[0]


class CsvTable(FileTable[CsvFragment]):
    """CSV files as a table. A column is text unless the first pass was asked to infer its type."""

    format = "csv"

    def __init__(
        self,
        fragments: list[CsvFragment],
        columns: ColumnResolver,
        column_kinds: dict[str, TextKinds],
        notes: list[str],
    ) -> None:
        self.fragments, self.columns, self.notes = fragments, columns, notes
        self.files = [fragment.file for fragment in fragments]
        self._column_kinds = column_kinds
        self._has_decimal_commas = any("comma" in kinds for kinds in column_kinds.values())

    def get_dtype(self, name: str) -> pl.DataType:
        return get_matching_type(self._column_kinds[name])

    def scan_columns[T](self, names: Sequence[str], function: Callable[[ColumnBatch, int], T]) -> Iterator[T]:
        def process_batch(batch: RowBatch[pl.DataFrame]) -> T:
            return function(convert_to_column_batch(batch.load(), names) if names else {}, batch.row_count)

        return map_in_parallel(process_batch, self._read_batches(partial(self._load_typed_rows, names)))

    def get_output_layout(self) -> OutputLayout:
        empty_frame = self._convert_text_columns(dict.fromkeys(self._column_kinds, pl.Series(dtype=pl.String)))
        row_sizes = (
            info.length // info.row_count
            for fragment in self.fragments
            for info in fragment.block_infos
            if info.row_count
        )
        return OutputLayout(
            empty_frame.to_arrow().schema,
            uses_polars_writer=True,
            row_bytes=max(row_sizes, default=1),
            has_decimal_commas=self._has_decimal_commas,
        )

    def iterate_batches(self, output_format: str) -> Iterator[RowBatch]:
        load = self._load_text_rows if output_format == "csv" else partial(self._load_typed_rows, self.columns.names)
        return self._read_batches(load)

    def iterate_raw_batches(self, output_format: str, extra_columns: ExtraColumns) -> Iterator[RowBatch] | None:
        can_copy = any(
            self._is_copyable(fragment.reader, info) for fragment in self.fragments for info in fragment.block_infos
        )
        if output_format != "csv" or extra_columns or not can_copy:
            return None
        header = encode_header(self.columns.names, self._has_decimal_commas)
        return self._read_batches(partial(self._load_records, header))

    def _read_batches[Data: BatchData](self, load: Callable[[list[CsvBlock]], Data]) -> Iterator[RowBatch[Data]]:
        """Read the blocks in groups, and defer `load` to the thread that consumes each batch."""
        all_blocks = (
            block for fragment in self.fragments for block in fragment.reader.reread_blocks(fragment.block_infos)
        )
        for blocks in group_blocks(all_blocks, self.fragments[0].reader.block_bytes):
            yield RowBatch(sum(block.info.row_count for block in blocks), partial(load, blocks))

    def _is_copyable(self, reader: CsvBlockReader, info: CsvBlockInfo) -> bool:
        """Test whether a block is already in the output dialect: commas, LF, strict quoting and no skipped line."""
        is_plain = (
            not info.syntax & (SyntaxFlags.IRREGULAR | SyntaxFlags.CARRIAGE_RETURNS) and not info.has_skipped_lines
        )
        return (
            is_plain
            and reader.dialect.grammar == CsvGrammar()
            and list(reader.dialect.column_names) == self.columns.names
        )

    def _load_records(self, header: bytes, blocks: list[CsvBlock]) -> RawRecords:
        """Copy the bytes of `blocks` if they are all in the output dialect, and re-encode the rows otherwise."""
        if not all(self._is_copyable(block.reader, block.info) for block in blocks):
            return replace(encode_records(self._load_text_rows(blocks)), header=header)
        data = b"".join(block.data for block in blocks)
        return RawRecords.from_block(
            data, find_record_ends(data, sum(block.info.row_count for block in blocks)), header
        )

    def _load_text_rows(self, blocks: list[CsvBlock]) -> pl.DataFrame:
        return build_frame(_reparse_blocks(blocks, dict.fromkeys(self.columns.names, pl.String())))

    def _load_typed_rows(self, names: Sequence[str], blocks: list[CsvBlock]) -> pl.DataFrame:
        parser_dtypes = {name: text_types.get_parser_type(self._column_kinds[name]) for name in names}
        return self._convert_text_columns(_reparse_blocks(blocks, parser_dtypes))

    def _convert_text_columns(self, batch: ColumnBatch) -> pl.DataFrame:
        """Convert the columns that the parser left as text to their inferred types."""
        converted_columns = {
            name: text_types.convert_cells(column, self._column_kinds[name])
            for name, column in batch.items()
            if column.dtype == pl.String
        }
        return build_frame(batch | converted_columns)


def _reparse_blocks(blocks: list[CsvBlock], dtypes: ColumnTypes) -> ColumnBatch:
    """Parse `blocks`, and raise if their counts differ from those of the first pass."""
    infos, batch = parse_batch(blocks, dtypes)
    for block, info in zip(blocks, infos, strict=True):
        if info != block.info:
            raise build_changed_input_error(block.reader.file.label)
    return batch
