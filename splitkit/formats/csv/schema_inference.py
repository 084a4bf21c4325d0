"""Opening CSV files, and their first pass, which validates every row and infers the column types."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import polars as pl

from splitkit.config.column_resolver import ColumnResolver, validate_same_columns
from splitkit.config.options import KeyOptions
from splitkit.core.arrays import raise_mmap_threshold
from splitkit.core.arrow_types import ColumnBatch
from splitkit.core.parallel import map_in_parallel
from splitkit.formats import text_types
from splitkit.formats.csv.batches import group_blocks, parse_batch
from splitkit.formats.csv.blocks import BLOCK_BYTES, CsvBlock, CsvBlockInfo, CsvBlockReader
from splitkit.formats.csv.dialect import CsvDialect, detect_dialect, read_output_dialect
from splitkit.formats.csv.non_data_rows import read_last_row, reject_totals_line, reject_units_line
from splitkit.formats.csv.notes import describe_dialects, describe_scanned_rows
from splitkit.formats.csv.quote_detection import detect_quoting
from splitkit.formats.csv.reader import CsvFragment, CsvTable
from splitkit.formats.csv.type_inference import FractionSummary, ObservedTypes, TypeInferrer, find_colliding_columns
from splitkit.formats.input_files import InputFile
from splitkit.formats.table import ReaderConfig, ScanRequest, SchemaInference, TaskMapper
from splitkit.formats.text_blocks import TextSource

type CsvScan = tuple[list[CsvFragment], ObservedTypes]


def open_csv(files: list[InputFile], config: ReaderConfig) -> CsvSource:
    """Detect the dialect of each file, and check that all files have the same columns."""
    first_reader = _create_reader(config, None, files[0])
    readers = [first_reader, *map_in_parallel(partial(_create_reader, config, first_reader.dialect), files[1:])]
    names = _list_column_names(first_reader)
    for reader in readers[1:]:
        validate_same_columns(first_reader.file.label, names, reader.file.label, _list_column_names(reader))
    may_lack_header = not config.is_splitkit_output and config.options.header is None
    hint = t" If the file has no header, pass --no-header." if may_lack_header else ""
    columns = ColumnResolver(names, config.label, hint)
    dialect_notes = [] if config.is_splitkit_output else describe_dialects(readers, config.options.quotes is None)
    text_columns = columns.find_columns(config.options.text)
    inferrer = _build_type_inferrer(columns, readers, config.options)
    return CsvSource(
        files, columns, readers, [*dialect_notes, *config.notes], text_columns, inferrer, config.is_splitkit_output
    )


def _create_reader(config: ReaderConfig, first_dialect: CsvDialect | None, file: InputFile) -> CsvBlockReader:
    """Detect the dialect of `file`. `first_dialect` is reused if the file starts like the first file."""
    if config.is_splitkit_output:
        return CsvBlockReader(file, read_output_dialect(file))

    def is_header(cells: list[str]) -> bool:
        columns = ColumnResolver(list(dict.fromkeys([*cells, *file.partition_values])), "")
        return bool(config.has_named_columns and config.has_named_columns(columns))

    dialect = detect_dialect(file, config.options, is_header if config.has_named_columns else None, first_dialect)
    return (
        detect_quoting(CsvBlockReader(file, dialect))
        if config.options.quotes is None
        else CsvBlockReader(file, dialect)
    )


def _list_column_names(reader: CsvBlockReader) -> list[str]:
    return list(dict.fromkeys([*reader.dialect.column_names, *reader.file.partition_values]))


def _build_type_inferrer(
    columns: ColumnResolver, readers: list[CsvBlockReader], key_options: KeyOptions
) -> TypeInferrer:
    """Configure type inference so that no conversion changes which key values match."""
    extract_targets = [columns.split_expression(entry, "=")[0] for entry in key_options.extract]
    extract_columns = _match_columns(columns, extract_targets)
    exact_columns = _match_columns(columns, key_options.exact) | extract_columns
    # With a semicolon or a tab as the separator, 1,5 is a number, unless --list or --extract parses the column's text.
    comma_columns = frozenset(columns.names) - _match_columns(columns, key_options.list_columns) - extract_columns
    if not all(reader.dialect.allows_decimal_commas for reader in readers):
        comma_columns = frozenset()
    has_semicolons = readers[0].dialect.grammar.separator == ";"
    linked_columns = _find_linked_columns(columns, key_options.keys)
    return TypeInferrer(frozenset(), exact_columns, comma_columns, has_semicolons, linked_columns)


def _match_columns(columns: ColumnResolver, entries: Sequence[str]) -> frozenset[str]:
    """Find the columns that `entries` name. An unknown name is no error, since another input may have that column."""
    names = [*columns.split_expression(entry, ",") for entry in entries]
    return frozenset(column for name in names for column in columns.find_matches(name))


def _find_linked_columns(columns: ColumnResolver, entries: Sequence[str]) -> list[frozenset[str]]:
    """Find the groups of columns that share their values: a with c, and b with d, for the key a+b=c+d.

    Unlike the parser in `key_syntax`, it accepts sources of unequal length. The key a+b=c is valid if another input
    has a column named "a+b", and only the columns of this input are known here.
    """
    keys = [*columns.split_expression(entry, ",") for entry in entries]
    sources_by_key = [
        [columns.split_expression(source, "+") for source in columns.split_expression(key, "=")] for key in keys
    ]
    return [_match_columns(columns, names) for sources in sources_by_key for names in zip(*sources, strict=False)]


@dataclass(frozen=True)
class CsvSource(TextSource[CsvBlockReader, CsvScan]):
    """CSV files whose dialects are known, but whose rows have not been read."""

    text_columns: list[str]
    type_inferrer: TypeInferrer
    is_splitkit_output: bool
    format: str = "csv"

    def force_text_columns(self, names: Sequence[str]) -> CsvSource:
        return replace(self, text_columns=[*self.text_columns, *names])

    def _get_type_inferrer(self, request: ScanRequest) -> TypeInferrer:
        return replace(self.type_inferrer, key_columns=frozenset(request.key_columns))

    def _build_initial_types(self, request: ScanRequest) -> ObservedTypes:
        """Mark as text each column whose typed values `request` does not need, so that the scan does not parse it."""
        # CSV output copies the cells. But its header states whether any column has decimal commas.
        is_csv_copy = request.output_format == "csv" and not self.type_inferrer.decimal_comma_columns
        needs_all_types = request.output_format is not None and not is_csv_copy
        requested_columns = self.columns.names if needs_all_types else [*request.key_columns, *request.other_columns]
        typed_columns = set(requested_columns) - set(self.text_columns)
        return ObservedTypes(
            {name: frozenset() if name in typed_columns else text_types.TEXT for name in self.columns.names}
        )

    def _scan_blocks[T](
        self, request: ScanRequest, process_keys: Callable[[ColumnBatch, int], T], collect: Callable[[T], None]
    ) -> CsvScan:
        observed_types, inferrer = self._build_initial_types(request), self._get_type_inferrer(request)

        def scan_batch(
            blocks: list[CsvBlock],
        ) -> tuple[list[tuple[CsvBlockReader, CsvBlockInfo, list[str]]], ObservedTypes, T]:
            # This snapshot may lag by a few blocks, which costs some work but does not change the result.
            known_types = observed_types
            names = [*known_types.get_undecided_kinds(), *request.key_columns]
            infos, batch = parse_batch(blocks, dict.fromkeys(names, pl.String()))
            for block in blocks:
                reject_units_line(block, self.text_columns)
            summaries = [(block.reader, info, read_last_row(block)) for block, info in zip(blocks, infos, strict=True)]
            return (
                summaries,
                inferrer.observe_cells(known_types, batch),
                process_keys(batch, sum(info.row_count for info in infos)),
            )

        raise_mmap_threshold(2 * BLOCK_BYTES)
        fragment_by_path = {reader.file.location.path: CsvFragment(reader) for reader in self.readers}
        block_groups = group_blocks((*reader.read_blocks() for reader in self.readers), self.readers[0].block_bytes)
        for summaries, batch_types, key_result in map_in_parallel(scan_batch, block_groups):
            for reader, info, last_row in summaries:
                fragment = fragment_by_path[reader.file.location.path]
                fragment_by_path[reader.file.location.path] = CsvFragment(
                    reader, (*fragment.block_infos, info), last_row if info.row_count else fragment.last_row
                )
            observed_types = observed_types.merge_with(batch_types)
            collect(key_result)
        if not self.is_splitkit_output:
            for fragment in fragment_by_path.values():
                reject_totals_line(fragment, self.text_columns)
        return list(fragment_by_path.values()), observed_types

    def _merge_scans(self, scans: list[CsvScan], request: ScanRequest, mapper: TaskMapper) -> SchemaInference:
        fragments = [*scan_fragments for scan_fragments, _ in scans]
        observed_types = reduce(ObservedTypes.merge_with, (scan_types for _, scan_types in scans))
        # A column stays text if two of its different numbers become one float. Only these columns need that check.
        suspect_columns = [
            name
            for name in observed_types.get_undecided_kinds()
            if observed_types.fraction_summaries.get(name, FractionSummary()).may_collide
        ]
        text_table = CsvTable(fragments, self.columns, dict.fromkeys(self.columns.names, text_types.TEXT), [])
        merging_columns = find_colliding_columns(text_table, suspect_columns, mapper)
        column_kinds = self._get_type_inferrer(request).resolve_kinds(observed_types, merging_columns)
        table = CsvTable(
            fragments, self.columns, column_kinds, [*self.notes, *describe_scanned_rows(fragments, column_kinds)]
        )
        provisional_columns = (
            name for name in request.key_columns if text_types.is_matching_changed(column_kinds[name])
        )
        return SchemaInference(table, frozenset(provisional_columns))
