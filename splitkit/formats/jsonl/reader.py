"""Reading JSON Lines after the first pass, when the lines are validated and the required field schemas are known."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import polars as pl
import pyarrow as pa

from splitkit.config.column_resolver import ColumnResolver
from splitkit.core.arrow_types import ColumnBatch, build_frame
from splitkit.core.parallel import map_in_parallel
from splitkit.errors import InvalidInputError, Option
from splitkit.formats.hive_partitions import HivePartitions
from splitkit.formats.input_files import InputFile, build_changed_input_error
from splitkit.formats.jsonl.field_schemas import FieldSchemas
from splitkit.formats.jsonl.lines import JsonlBlock, JsonlBlockReader
from splitkit.formats.jsonl.parser import parse_block, parse_rows
from splitkit.formats.jsonl.writer import append_field
from splitkit.formats.records import RawRecords
from splitkit.formats.table import ExtraColumns, FileTable, OutputLayout, RowBatch, build_duplicate_column_error
from splitkit.formats.text_blocks import BlockInfo, TextFragment
from splitkit.formats.writable_types import validate_writable_types

JSONL_FORMAT = "jsonl"
_JSONL_OPTION = Option("--format", JSONL_FORMAT)

type JsonlFragment = TextFragment[JsonlBlockReader, BlockInfo]


def is_typed_output(output_format: str | None) -> bool:
    """Test whether there is an output that stores typed columns, and not copies of the lines."""
    return output_format not in (None, JSONL_FORMAT)


def validate_storable_fields(schemas: FieldSchemas, label: str, output_format: str | None, *, is_final: bool) -> None:
    """Raise if storing a field as a typed column of `output_format` would change its values.

    An object without fields is an error only if `schemas` is final, because a later line may add a field.
    """
    if not is_typed_output(output_format):
        return
    for name, top_level_schema in schemas.items():
        for path, schema in top_level_schema.iterate_nested(name):
            conflict = schema.describe_type_conflict()
            if is_final and schema.kinds == {"object"} and not schema.fields:
                conflict = "holds only empty objects"
            if conflict:
                is_scalar = not schema.kinds & {"list", "object", "duplicate", "surrogate", "too_deep"}
                text_hint = t" Or pass {Option('--text', name)} to store it as text." if is_scalar else ""
                raise InvalidInputError(
                    f"The field {path!r} of {label} {conflict}, so no column can store it unchanged.",
                    t"Use {_JSONL_OPTION}, which copies each line as it is.{text_hint}",
                    value=path,
                )


@dataclass
class JsonlTable(FileTable[JsonlFragment]):
    """JSON Lines files as a table, whose columns are the top-level fields and the Hive partition columns."""

    files: list[InputFile]
    fragments: list[JsonlFragment]
    _schemas: FieldSchemas
    _hive_partitions: HivePartitions
    columns: ColumnResolver
    notes: list[str]
    format: str = JSONL_FORMAT

    def get_dtype(self, name: str) -> pl.DataType:
        if name not in self._schemas:
            return self._hive_partitions.get_dtype(name)
        return pl.Series(pa.nulls(0, self._schemas[name].arrow_type)).dtype

    def validate_output_format(self, output_format: str) -> None:
        if is_typed_output(output_format):
            if self.row_count and not self.columns.names:
                raise InvalidInputError(f"No line of {self.columns.table_label} has a field.", t"Use {_JSONL_OPTION}.")
            validate_storable_fields(self._schemas, self.columns.table_label, output_format, is_final=True)
            validate_writable_types(self.get_output_layout().schema, output_format, alternative_format=JSONL_FORMAT)

    def get_output_layout(self) -> OutputLayout:
        empty_frame = build_frame({name: pl.Series(dtype=self.get_dtype(name)) for name in self.columns.names})
        row_sizes = (fragment.size // fragment.row_count for fragment in self.fragments if fragment.row_count)
        return OutputLayout(empty_frame.to_arrow().schema, uses_polars_writer=True, row_bytes=max(row_sizes, default=1))

    def scan_columns[T](self, names: Sequence[str], function: Callable[[ColumnBatch, int], T]) -> Iterator[T]:
        def process_block(block: JsonlBlock) -> T:
            return function(self._decode_columns(block, names) if names else {}, block.info.row_count)

        return map_in_parallel(process_block, self._read_blocks())

    def iterate_batches(self, output_format: str) -> Iterator[RowBatch]:
        def load_frame(block: JsonlBlock) -> pl.DataFrame:
            return build_frame(self._decode_columns(block, self.columns.names))

        return (RowBatch(block.info.row_count, partial(load_frame, block)) for block in self._read_blocks())

    def iterate_raw_batches(self, output_format: str, extra_columns: ExtraColumns) -> Iterator[RowBatch] | None:
        return self._iterate_line_batches(extra_columns) if output_format == JSONL_FORMAT else None

    def _iterate_line_batches(self, extra_columns: ExtraColumns) -> Iterator[RowBatch]:
        first_row = 0
        for block in self._read_blocks():
            end_row = first_row + block.info.row_count
            block_columns = {name: values[first_row:end_row] for name, values in extra_columns.items()}
            yield RowBatch(block.info.row_count, partial(self._copy_lines, block, block_columns))
            first_row = end_row

    def _copy_lines(self, block: JsonlBlock, extra_columns: ExtraColumns) -> RawRecords:
        """Copy the lines of `block`, and append the Hive partition columns and `extra_columns` as fields."""
        file, row_count, records = block.reader.file, block.info.row_count, block.split_records()
        if records is None or len(records) != row_count:
            raise build_changed_input_error(file.label)
        partitions = self._hive_partitions
        new_fields = {name: partitions.encode_json_values(name, file, row_count) for name in partitions.names}
        new_fields |= {name: pl.Series(values).cast(pl.String) for name, values in extra_columns.items()}
        for name, json_values in new_fields.items():
            if _has_field(block, name):
                raise build_duplicate_column_error(name)
            records = append_field(records, name, json_values)
        return records

    def _read_blocks(self) -> Iterator[JsonlBlock]:
        """Yield the blocks that have rows. Each file is opened once for all its fragments."""
        for reader, fragments in groupby(self.fragments, lambda fragment: fragment.reader):
            infos = [*fragment.block_infos for fragment in fragments]
            yield from (block for block in reader.reread_blocks(infos) if block.info.row_count)

    def _decode_columns(self, block: JsonlBlock, names: Sequence[str]) -> ColumnBatch:
        field_names = [name for name in names if name in self._schemas]
        parsed_block = parse_block(block, self._schemas, field_names)
        if parsed_block.row_count != block.info.row_count:
            raise build_changed_input_error(block.reader.file.label)
        fields = parsed_block.select_columns(field_names)
        return self._hive_partitions.append_columns(fields, names, block.reader.file, block.info.row_count)


def _has_field(block: JsonlBlock, name: str) -> bool:
    """Test whether a line has the top-level field `name`, which the first pass may not have recorded."""
    # A substring search avoids parsing nearly all blocks.
    json_names = {json.dumps(name), json.dumps(name, ensure_ascii=False)}
    is_name_in_text = any(json_name.encode() in block.data for json_name in json_names)
    return is_name_in_text and any(name in row for row in parse_rows(block))
