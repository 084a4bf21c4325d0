"""The second pass over the input: streaming each row to the file of the split that it was assigned to.

Batches are decoded and filtered on all cores, and each output file is encoded on a separate thread.
"""

import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from queue import Full, Queue, ShutDown

import numpy as np
import polars as pl
import pyarrow as pa

from splitkit.config.options import OutputFormat
from splitkit.core.arrays import AnyArray, BoolArray, SplitIndexArray
from splitkit.core.arrow_types import cast_losslessly, replace_view_types
from splitkit.core.parallel import map_in_parallel
from splitkit.core.progress import report_progress
from splitkit.errors import StorageError
from splitkit.formats.input_files import build_changed_input_error
from splitkit.formats.records import RawRecords
from splitkit.formats.registry import WRITERS, write_file
from splitkit.formats.table import ExtraColumns, OutputLayout, RowBatch, Table, TaskMapper, build_duplicate_column_error
from splitkit.output.directory import OutputDirectory
from splitkit.storage.location import Location

type BatchData = pl.DataFrame | pa.Table | RawRecords

# Up to this row count, compacting the strings of a batch costs more, in a call for each column, than it saves.
MIN_COMPACTION_ROW_COUNT = 4000


@dataclass(frozen=True)
class WriteDestination:
    """Where and in which format rows are written."""

    directory: OutputDirectory
    output_format: OutputFormat
    split_names: Sequence[str]
    """The base name of the output for each split index. Rows with a higher index are not written."""


def write_table(
    table: Table,
    split_indices: SplitIndexArray,
    extra_columns: ExtraColumns,
    destination: WriteDestination,
    mapper: TaskMapper,
    *,
    shards: bool,
) -> dict[str, list[str]]:
    """Write each row of `table`, with `extra_columns` appended, to the staged file of its split.

    Args:
        table: The input, which must not have changed since the first pass.
        split_indices: For each row, an index into `destination.split_names`.
        extra_columns: Boolean or integer columns with one value for each row.
        destination: The directory, the format and the split names.
        mapper: Runs `write_partition` for each partition, locally or on a cluster.
        shards: Whether each split is a directory with a file for each partition, or a single file.

    Returns:
        The relative paths of the files of each split. A split without rows has none.
    """
    table.validate_output_format(destination.output_format.name)
    # The table computes its layout here, once, and its partitions inherit it.
    column_names = table.get_output_layout().schema.names
    for name in extra_columns:
        if name in column_names:
            raise build_duplicate_column_error(name)
    destination.directory.lock_for_writing()

    def iterate_task_arguments() -> Iterator[tuple[Table, SplitIndexArray, ExtraColumns, WriteDestination, str]]:
        row_slice, suffix = slice(0, 0), destination.output_format.suffix
        for partition_index, partition in enumerate(table.list_partitions() if shards else [table]):
            row_slice = slice(row_slice.stop, row_slice.stop + partition.row_count)
            partition_columns = {name: column[row_slice] for name, column in extra_columns.items()}
            path_suffix = f"/part-{partition_index:05}{suffix}" if shards else suffix
            yield partition, split_indices[row_slice], partition_columns, destination, path_suffix

    files_by_split: dict[str, list[str]] = {name: [] for name in destination.split_names}
    try:
        for partition_files in mapper(write_partition, iterate_task_arguments()):
            for split_name, file_name in partition_files.items():
                files_by_split[split_name].append(file_name)
    finally:
        # This also runs after a failure, because a changed input is its most likely cause.
        table.validate_unchanged()
    return files_by_split


def write_partition(
    table: Table,
    split_indices: SplitIndexArray,
    extra_columns: ExtraColumns,
    destination: WriteDestination,
    path_suffix: str,
    raise_if_cancelled: Callable[[], None] = lambda: None,
) -> dict[str, str]:
    """Write one file for each split that has rows in the partition `table`, and return its path by split name.

    The path is the split name followed by `ending`. `raise_if_cancelled` is called after each batch.
    """
    format_name, split_names = destination.output_format.name, destination.split_names
    row_counts = [int(np.count_nonzero(split_indices == index)) for index in range(len(split_names))]
    file_names = {index: name + path_suffix for index, name in enumerate(split_names) if row_counts[index]}
    layout = table.get_output_layout()
    for name, column in extra_columns.items():
        extra_field = pa.field(name, pa.from_numpy_dtype(_widen_integers(column[:0]).dtype))
        layout = replace(layout, schema=layout.schema.append(extra_field))
    if not file_names:
        return {}

    def iterate_batches() -> Iterator[tuple[RowBatch, slice]]:
        row_slice = slice(0, 0)
        for batch in table.iterate_raw_batches(format_name, extra_columns) or table.iterate_batches(format_name):
            row_slice = slice(row_slice.stop, row_slice.stop + batch.row_count)
            yield batch, row_slice

    def split_batch(item: tuple[RowBatch, slice]) -> tuple[list[BatchData], int]:
        """Load a batch, and return its rows for each file and the index of the row after it."""
        batch, row_slice = item
        data = batch.load()
        if len(data) != len(split_indices[row_slice]):
            raise build_changed_input_error(table.columns.table_label)
        if not isinstance(data, RawRecords):  # Raw records are already encoded, and include the extra columns.
            if prepare_batch := WRITERS[format_name].prepare:
                data = prepare_batch(data)
            for name, column in extra_columns.items():
                data = _append_column(data, pl.Series(name, _widen_integers(column[row_slice])))
        return _filter_batch(data, [split_indices[row_slice] == index for index in file_names]), row_slice.stop

    directory, file_count = destination.directory, len(file_names)
    with directory.location.translate_write_errors(), ThreadPoolExecutor(file_count) as pool, ExitStack() as stack:
        writers = [
            _BackgroundFileWriter(directory.staging / name, layout, destination.output_format, row_counts[index])
            for index, name in file_names.items()
        ]
        for writer in writers:
            stack.callback(writer.close_queue)
            writer.start_thread(pool, file_count)
        for subsets, completed_row_count in map_in_parallel(split_batch, iterate_batches()):
            for writer, subset in zip(writers, subsets, strict=True):
                writer.put_batch(subset)
            raise_if_cancelled()
            report_progress("Writing", completed_row_count, len(split_indices))
        stack.close()
        for writer in writers:
            writer.finish_file()
    return {split_names[index]: name for index, name in file_names.items()}


def _widen_integers(column: AnyArray) -> AnyArray:
    """Convert an extra column to its output type: int64, unless it is Boolean."""
    return column if column.dtype == bool else column.astype(np.int64)


def _append_column(data: pl.DataFrame | pa.Table, column: pl.Series) -> BatchData:
    if isinstance(data, pl.DataFrame):
        return data.hstack([column])
    return data.append_column(column.name, column.to_arrow())


def _filter_batch(data: BatchData, row_masks: list[BoolArray]) -> list[BatchData]:
    """Return the rows of `data` that each of `row_masks` selects, with the same types."""
    if isinstance(data, RawRecords):
        return [data.filter(mask) for mask in row_masks]
    if isinstance(data, pl.DataFrame):
        subsets = (data.filter(pl.Series(mask)) for mask in row_masks)
        return [
            _compact_strings(subset) if MIN_COMPACTION_ROW_COUNT < len(subset) < len(data) / 3 else subset
            for subset in subsets
        ]
    filterable_schema = pa.schema([field.with_type(replace_view_types(field.type)) for field in data.schema])
    if filterable_schema.types == data.schema.types:
        return [data.filter(pl.Series(mask).to_arrow()) for mask in row_masks]
    # Arrow cannot filter view types, so they are cast to other types and back.
    return [
        _cast_table(subset, data.schema) for subset in _filter_batch(_cast_table(data, filterable_schema), row_masks)
    ]


def _cast_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays(list(map(cast_losslessly, table.columns, schema.types, strict=True)), schema=schema)


def _compact_strings(frame: pl.DataFrame) -> pl.DataFrame:
    """Copy the string columns of `frame` to contiguous buffers, in place.

    Filtered strings remain views of the whole batch, so each value of a sparse subset would be a cache miss to encode.
    """
    for index, dtype in enumerate(frame.dtypes):
        if dtype == pl.String:
            column = frame.to_series(index)
            frame.replace_column(index, pl.Series(column.name, column.to_arrow()))
    return frame


class _BackgroundFileWriter:
    """A consumer thread that writes one file from a queue. The queue holds one batch, which bounds memory."""

    def __init__(
        self, location: Location, layout: OutputLayout, output_format: OutputFormat, expected_row_count: int
    ) -> None:
        self._location, self._layout, self._output_format = location, layout, output_format
        # An earlier attempt at a retried task may still be running, so each attempt writes to a unique temporary name.
        self._write_location = location.parent / f".{uuid.uuid4().hex}" if location.is_local else location
        self._queue: Queue[BatchData] = Queue(1)
        self._row_count, self._expected_row_count = 0, expected_row_count

    def start_thread(self, pool: ThreadPoolExecutor, concurrent_file_count: int) -> None:
        self._future = pool.submit(self._write_batches, concurrent_file_count)

    def put_batch(self, batch: BatchData) -> None:
        """Enqueue `batch`, blocking while the queue is full. Raises the thread's exception if it has failed."""
        while len(batch) and not self._future.done():
            with suppress(Full):
                self._queue.put(batch, timeout=0.05)
                break
        if self._future.done():
            self._future.result()

    def close_queue(self) -> None:
        """Signal the end of the batches. This must not block: if it were interrupted, the thread would wait forever."""
        self._queue.shutdown()

    def finish_file(self) -> None:
        """Wait for the thread, validate the row count, and give a local file its final name."""
        self._future.result()
        if count_rows := WRITERS[self._output_format.name].count_rows:
            self._row_count = count_rows(self._write_location)
        self._validate_row_count()
        if self._location.is_local:
            os.replace(self._write_location.path, self._location.path)

    def _get_batch(self) -> BatchData | None:
        """Wait for the next batch. Returns None after the last one."""
        try:
            return self._queue.get()
        except ShutDown:
            return None

    def _write_batches(self, concurrent_file_count: int) -> None:
        """Encode batches until the queue is closed. The first batch determines the schema."""
        if (first_batch := self._get_batch()) is None:
            return
        # The first batch moves to a list, so that no reference keeps it in memory once it has been written.
        empty_batch, peeked_batches = first_batch.slice(0, 0), [first_batch]
        del first_batch

        def iterate_batches() -> Iterator[BatchData]:
            while (batch := peeked_batches.pop() if peeked_batches else self._get_batch()) is not None:
                self._row_count += len(batch)
                yield batch

        location, batches = self._write_location, iterate_batches()
        if location.is_local:
            with suppress(FileExistsError):
                os.mkdir(location.parent.path)
            write_file(batches, empty_batch, location.path, self._layout, self._output_format, concurrent_file_count)
        else:
            with location.create_file() as stream:
                write_file(batches, empty_batch, stream, self._layout, self._output_format, concurrent_file_count)
                # The queue is also closed when the run fails or is interrupted. This exception then aborts the upload.
                self._validate_row_count()

    def _validate_row_count(self) -> None:
        if self._row_count != self._expected_row_count:
            raise StorageError(
                f"{self._location.name} received {self._row_count:,} rows instead of {self._expected_row_count:,}, "
                "so no output was committed.",
                "Run again when no other process is modifying the input.",
            )
