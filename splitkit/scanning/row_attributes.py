"""Reading what some options need of each row besides its keys: its classes, its time and a hash of its content."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from splitkit.config.options import RunConfig
from splitkit.config.value_paths import ValuePath
from splitkit.core.arrays import HashArray
from splitkit.core.arrow_types import ColumnBatch
from splitkit.core.duplicates import disambiguate_hashes
from splitkit.core.seeding import RandomStream, compute_splitmix64, derive_seed
from splitkit.execution.run_context import RunContext
from splitkit.formats.table import Table
from splitkit.keys.binding import find_shared_columns
from splitkit.values.hashing import hash_row_contents
from splitkit.values.list_parsing import parse_lists
from splitkit.values.nested_fields import select_path
lazy from splitkit.values.class_labels import ClassLabels, build_class_labels, prepare_label_batch
lazy from splitkit.values.datetimes.reader import TimeColumn, parse_time_columns


def list_path_columns(paths: Sequence[ValuePath]) -> tuple[str, ...]:
    """List the distinct columns at which `paths` start."""
    return tuple(dict.fromkeys(path.column for path in paths))


def read_classes(context: RunContext, table: Table, paths: Sequence[ValuePath], config: RunConfig) -> list[ClassLabels]:
    """Read the class labels at each of `paths`, in one pass."""
    text_columns = table.columns.find_columns(config.text)
    list_paths = table.columns.resolve_paths(config.list_columns)
    separator = config.list_separator

    def select_labels(path: ValuePath, batch: ColumnBatch) -> pl.Series:
        values = select_path(batch[path.column], path)
        if path not in list_paths or values.dtype.is_nested():
            return values
        return parse_lists(values, separator).list.eval(pl.element().str.strip_chars())

    batches = context.executor.scan_columns(
        table,
        list_path_columns(paths),
        lambda batch, _: [
            prepare_label_batch(select_labels(path, batch), path.column in text_columns) for path in paths
        ],
    )
    batches_by_path = zip(*batches, strict=True)
    return [build_class_labels(str(path), list(parts)) for path, parts in zip(paths, batches_by_path, strict=True)]


def read_times(context: RunContext, tables: Sequence[Table], column: str, time_format: str | None) -> list[TimeColumn]:
    """Parse the time `column` of each table, in one unit for all of them."""

    def scan_times[T](table: Table, parse: Callable[[pl.Series], T]) -> Iterator[T]:
        path = table.columns.resolve_path(column)
        return context.executor.scan_columns(
            table, [path.column], lambda batch, _: parse(select_path(batch[path.column], path))
        )

    # An error names the table only if there are several.
    labels = [table.columns.table_label for table in tables] if len(tables) > 1 else [""]
    inputs = [(label, partial(scan_times, table), table.row_count) for label, table in zip(labels, tables, strict=True)]
    return parse_time_columns(column, inputs, time_format)


def compute_row_sort_keys(context: RunContext, table: Table, seed: int) -> HashArray:
    """Return a random order of the rows that follows from their content, and so not from their order in the table."""
    batches = context.executor.scan_columns(table, find_shared_columns([table.columns]), hash_row_contents)
    content_hashes = disambiguate_hashes(np.concatenate(list(batches)))
    return compute_splitmix64(content_hashes, derive_seed(seed, RandomStream.ROW_ORDER))
