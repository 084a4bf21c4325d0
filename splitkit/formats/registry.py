"""The list of file formats, and the dispatch to the reader or writer of one of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from splitkit.config.column_resolver import validate_same_columns
from splitkit.config.options import OutputFormat, ReadOptions
from splitkit.errors import InvalidInputError
from splitkit.formats.csv.writer import CSV_WRITER
from splitkit.formats.input_files import InputFile
from splitkit.formats.jsonl.writer import JSONL_WRITER
from splitkit.formats.parquet.writer import PARQUET_WRITER
from splitkit.formats.records import RawRecords, write_records
from splitkit.formats.table import BatchData, OutputLayout, ReaderConfig, TableSource, scale_batch_bytes
from splitkit.formats.unsupported import reject_unsupported_file
from splitkit.formats.writers import FormatWriter, WriteTarget
lazy from splitkit.formats.arrow_ipc import IpcTable, is_ipc
lazy from splitkit.formats.csv.schema_inference import open_csv
lazy from splitkit.formats.jsonl.schema_inference import is_jsonl, open_jsonl
lazy from splitkit.formats.parquet.reader import ParquetTable, is_parquet

# Each writer buffers a few row groups, and all splits are written concurrently.
ROW_GROUP_BYTES = 16 << 20
MAX_ROW_GROUP_ROW_COUNT = 1 << 16
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")


@dataclass(frozen=True)
class FileFormat:
    name: str
    """The value of --format."""
    title: str
    """The name in messages."""
    suffixes: tuple[str, ...]
    """These select the data files of a directory. The format of a file is detected by `matches_file`."""
    matches_file: Callable[[InputFile, ReadOptions], bool]
    open_files: Callable[[list[InputFile], ReaderConfig], TableSource]
    writer: FormatWriter | None = None


# The first format that matches a file reads it. CSV matches any file, so it is last.
# The lambdas defer the lazy imports, so that a run loads only the readers that it tries.
FORMATS = (
    FileFormat(
        "parquet",
        "Parquet",
        PARQUET_SUFFIXES,
        lambda file, _: is_parquet(file),
        lambda files, config: ParquetTable(files, config),
        PARQUET_WRITER,
    ),
    FileFormat(
        "arrow",
        "Arrow",
        (".arrow", ".arrows", ".feather", ".ipc"),
        lambda file, _: is_ipc(file),
        lambda files, config: IpcTable(files, config),
    ),
    FileFormat(
        "jsonl",
        "JSON Lines",
        (".jsonl", ".ndjson"),
        lambda file, options: is_jsonl(file, options),
        lambda files, config: open_jsonl(files, config),
        JSONL_WRITER,
    ),
    FileFormat(
        "csv",
        "CSV",
        (".csv", ".tsv", ".psv", ".tab"),
        lambda file, _: True,
        lambda files, config: open_csv(files, config),
        CSV_WRITER,
    ),
)
WRITERS = frozendict({file_format.name: file_format.writer for file_format in FORMATS if file_format.writer})
DATA_SUFFIXES = tuple(*file_format.suffixes for file_format in FORMATS)


def open_files(files: list[InputFile], config: ReaderConfig) -> TableSource:
    """Open `files` as one input. They must have the same format and the same Hive partition columns."""
    # An empty file has no detectable format, and Spark writes some among its part files.
    first_file, *other_files = [file for file in files if file.prefix] or files
    file_format = _detect_format(first_file, config.options)
    for file in other_files:
        if (other_format := _detect_format(file, config.options)) != file_format:
            raise InvalidInputError(
                f"{first_file.label} is {file_format.title}, but {file.label} is {other_format.title}.",
                "Pass files of one format.",
            )
    for file in files:
        validate_same_columns(
            first_file.label, list(first_file.partition_values), file.label, list(file.partition_values)
        )
    return file_format.open_files(files, config)


def _detect_format(file: InputFile, options: ReadOptions) -> FileFormat:
    reject_unsupported_file(file, options)
    return next(file_format for file_format in FORMATS if file_format.matches_file(file, options))


def write_file(
    batches: Iterator[Any],
    empty_batch: BatchData,
    destination: Any,
    layout: OutputLayout,
    output_format: OutputFormat,
    concurrent_file_count: int,
) -> None:
    """Write `batches`, which have the type and columns of `empty_batch`, to a local path or an open stream.

    If `concurrent_file_count` exceeds 4, the row groups shrink so that the total memory stays constant.
    """
    if isinstance(empty_batch, RawRecords):
        write_records(batches, empty_batch.header, destination, output_format.compression)
        return
    row_group_bytes = scale_batch_bytes(ROW_GROUP_BYTES, len(layout.schema)) * 4 // max(4, concurrent_file_count)
    row_group_size = max(1, min(MAX_ROW_GROUP_ROW_COUNT, row_group_bytes // layout.row_bytes))
    target = WriteTarget(destination, output_format.compression, layout, empty_batch, row_group_size)
    WRITERS[output_format.name].write(batches, target)
