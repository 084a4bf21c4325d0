"""Recognizing and opening JSON Lines, and their first pass, which validates every line and infers the field schemas."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice, starmap

import polars as pl

from splitkit.config.column_resolver import ColumnResolver
from splitkit.config.options import ReadOptions
from splitkit.core.arrays import raise_mmap_threshold
from splitkit.core.arrow_types import ColumnBatch
from splitkit.core.parallel import map_in_parallel
from splitkit.errors import InvalidInputError, InvalidOptionError
from splitkit.formats.hive_partitions import HivePartitions
from splitkit.formats.input_files import InputFile
from splitkit.formats.jsonl.field_schemas import FieldSchemas, infer_field_schemas, merge_schemas
from splitkit.formats.jsonl.lines import BLOCK_BYTES, JsonlBlock, JsonlBlockReader
from splitkit.formats.jsonl.parser import parse_block, parse_rows, validate_field_names
from splitkit.formats.jsonl.reader import (
    JSONL_FORMAT,
    JsonlFragment,
    JsonlTable,
    is_typed_output,
    validate_storable_fields,
)
from splitkit.formats.table import ReaderConfig, ScanRequest, SchemaInference, Table, TableSource, TaskMapper
from splitkit.formats.text_blocks import BlockInfo, TextFragment, TextSource

SAMPLE_BYTES = 128 << 10
SUFFIXES = (".jsonl", ".ndjson")


def is_jsonl(file: InputFile, options: ReadOptions) -> bool:
    """Test whether `file` is JSON Lines. A malformed first line counts, so that it is reported and not read as CSV."""
    if not re.match(r"""\s*\{\s*["'}]""", file.decode_prefix(options.encoding)):
        return file.has_suffix(SUFFIXES)
    if options.separator is None or file.has_suffix(SUFFIXES):
        return True
    # With --separator, the file may be a table without a header whose first cell is JSON.
    try:
        _infer_sample_schemas(JsonlBlockReader(file, options.encoding), 1)
    except InvalidInputError:
        return False
    return True


def open_jsonl(files: list[InputFile], config: ReaderConfig) -> TableSource:
    """Take the columns from a sample of the first lines. If a field outside the sample may matter, scan all lines."""
    source = _create_source(files, config, text_fields=())
    text_names = [*source.columns.split_expression(entry, ",") for entry in config.options.text]
    has_unsampled_text_field = not all(map(source.columns.find_matches, text_names))
    if text_names:
        columns = source.scan_all_fields().columns if has_unsampled_text_field else source.columns
        # In a stored split, a --text field may have occurred only in unused rows.
        if config.is_splitkit_output:
            text_names = [name for name in text_names if columns.find_matches(name)]
        source = _create_source(files, config, tuple(columns.find_columns(text_names)))
    has_sampled_keys = config.has_named_columns and config.has_named_columns(source.columns)
    if has_sampled_keys and not (config.needs_every_column or has_unsampled_text_field):
        return source
    table = source.scan_all_fields()
    if not table.row_count and not config.is_splitkit_output:
        raise InvalidInputError(f"{config.label} is empty.", "Pass a file with one JSON object on each line.")
    return table


def _create_source(files: list[InputFile], config: ReaderConfig, text_fields: tuple[str, ...]) -> JsonlSource:
    readers = [JsonlBlockReader(file, config.options.encoding, text_fields) for file in files]
    schemas = _infer_sample_schemas(readers[0], SAMPLE_BYTES)
    hive_partitions = HivePartitions.from_files(files, schemas, text_fields)
    columns = ColumnResolver([*schemas, *hive_partitions.names], config.label)
    return JsonlSource(files, columns, readers, list(config.notes), schemas, hive_partitions)


def _infer_sample_schemas(reader: JsonlBlockReader, sample_bytes: int) -> FieldSchemas:
    """Infer the field schemas from the lines that start within the first `sample_bytes` of the file."""
    schemas = infer_field_schemas([*parse_rows(block) for block in islice(reader.read_blocks(sample_bytes), 1)])
    validate_field_names(schemas, reader.file.label)
    return schemas


@dataclass(frozen=True)
class JsonlScan:
    """The result of the first pass over some files."""

    fragments: list[JsonlFragment]
    schemas: FieldSchemas
    key_dtypes: set[tuple[str, pl.DataType]]
    """Each key column, with every type in which it was processed. A later line may have widened that type."""
    has_unprocessed_keys: bool = False


@dataclass(frozen=True)
class JsonlSource(TextSource[JsonlBlockReader, JsonlScan]):
    """JSON Lines files of which only a sample has been read."""

    sample_schemas: FieldSchemas
    hive_partitions: HivePartitions
    format: str = JSONL_FORMAT

    def validate_output_format(self, output_format: str) -> None:
        validate_storable_fields(self.sample_schemas, self.columns.table_label, output_format, is_final=False)

    def scan_all_fields(self) -> Table:
        """Run the first pass now, and infer the schema of every field."""
        request = ScanRequest(other_columns=tuple(self.sample_schemas))
        return self._merge_scans([self._scan_types(request)], request, starmap).table

    def _select_fields(self, request: ScanRequest) -> list[str] | None:
        """List the fields whose schemas `request` needs. None means all, including those outside the sample."""
        if is_typed_output(request.output_format) or set(request.other_columns) >= set(self.sample_schemas):
            return None
        return [name for name in self.sample_schemas if name in request.key_columns or name in request.other_columns]

    def _scan_blocks[T](
        self, request: ScanRequest, process_keys: Callable[[ColumnBatch, int], T], collect: Callable[[T], None]
    ) -> JsonlScan:
        """Scan the blocks, and process their keys in the types that are known so far.

        Those types may not suit the key options yet: the path meta.id fails until a line has that field. Then only the
        types are scanned, and the key columns are reported as provisional. The caller processes them again in their
        final types, which raises the error if it still applies.
        """
        schemas, field_names = self.sample_schemas, self._select_fields(request)
        key_fields = [name for name in request.key_columns if name in schemas]

        def scan_block(block: JsonlBlock) -> tuple[InputFile, BlockInfo, FieldSchemas, ColumnBatch, list[T]]:
            file, parsed_block = block.reader.file, parse_block(block, schemas, field_names)
            row_count, key_results = parsed_block.row_count, []
            fields = parsed_block.select_columns(key_fields)
            key_batch = self.hive_partitions.append_columns(fields, request.key_columns, file, row_count)
            with suppress(InvalidOptionError, InvalidInputError):
                key_results.append(process_keys(key_batch, row_count))
            info = BlockInfo(block.info.offset, block.info.length, row_count)
            return file, info, parsed_block.schemas, key_batch, key_results

        raise_mmap_threshold(2 * BLOCK_BYTES)
        infos_by_path: dict[str, list[BlockInfo]] = {reader.file.location.path: [] for reader in self.readers}
        key_dtypes: set[tuple[str, pl.DataType]] = set()
        blocks = (*reader.read_blocks() for reader in self.readers)
        for file, info, block_schemas, key_batch, key_results in map_in_parallel(scan_block, blocks):
            if not key_results:
                return replace(self._scan_types(request), has_unprocessed_keys=True)
            infos_by_path[file.location.path].append(info)
            key_dtypes.update((name, column.dtype) for name, column in key_batch.items())
            if block_schemas is not schemas:
                schemas = merge_schemas(schemas, block_schemas)
                validate_storable_fields(schemas, self.columns.table_label, request.output_format, is_final=False)
            collect(key_results[0])
        fragments = [*_build_fragments(reader, infos_by_path[reader.file.location.path]) for reader in self.readers]
        return JsonlScan(fragments, schemas, key_dtypes)

    def _merge_scans(self, scans: list[JsonlScan], request: ScanRequest, mapper: TaskMapper) -> SchemaInference:
        label = self.columns.table_label
        schemas = reduce(merge_schemas, (scan.schemas for scan in scans), self.sample_schemas)
        _reject_duplicate_fields({name: schemas[name] for name in request.key_columns if name in schemas}, label)
        for name in self.hive_partitions.names:
            if name in schemas:
                cause = f"{name!r} names both a partition directory of {label} and a field of some lines."
                raise InvalidInputError(cause, "Rename one of them.", value=name)
        fragments = [*scan.fragments for scan in scans]
        columns = ColumnResolver([*schemas, *self.hive_partitions.names], label)
        table = JsonlTable(self.files, fragments, schemas, self.hive_partitions, columns, self.notes)
        if request.output_format:
            table.validate_output_format(request.output_format)
        if any(scan.has_unprocessed_keys for scan in scans):
            return SchemaInference(table, frozenset(request.key_columns))
        key_dtypes = {*scan.key_dtypes for scan in scans}
        return SchemaInference(table, frozenset(name for name, dtype in key_dtypes if dtype != table.get_dtype(name)))


def _build_fragments(reader: JsonlBlockReader, infos: list[BlockInfo]) -> list[JsonlFragment]:
    """Build one fragment per block of a seekable file, and one for all blocks of any other file."""
    if reader.is_seekable or not infos:
        return [TextFragment(reader, (info,)) for info in infos]
    return [TextFragment(reader, tuple(infos))]


def _reject_duplicate_fields(key_schemas: FieldSchemas, label: str) -> None:
    for name, key_schema in key_schemas.items():
        for path, schema in key_schema.iterate_nested(name):
            if "duplicate" in schema.kinds:
                raise InvalidInputError(
                    f"The key {path!r} is given twice in one object of {label}, and JSON parsers differ in which "
                    "value they read.",
                    "Keep one, as `jq -c .` does.",
                    value=path,
                )
