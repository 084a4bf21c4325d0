"""The format-independent interface through which the pipeline reads its input.

A `TableSource` is an opened input. Schema inference turns it into a `Table`, whose row count and types are known.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Protocol, Self

import polars as pl
import pyarrow as pa

from splitkit.config.column_resolver import ColumnResolver
from splitkit.config.options import RunConfig
from splitkit.core.arrays import AnyArray
from splitkit.core.arrow_types import ColumnBatch
from splitkit.errors import InvalidOptionError
from splitkit.formats.input_files import InputFile, map_over_files
from splitkit.formats.records import RawRecords

type BatchData = pl.DataFrame | pa.Table | RawRecords
# Boolean or integer columns to append to the output, with one value per row.
type ExtraColumns = dict[str, AnyArray]
# Calls a function with each tuple of arguments, locally or on a cluster, and yields the results in order.
type TaskMapper = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterator[Any]]

MAX_PARTITION_BYTES = 256 << 20
MIN_PARTITION_COUNT = 16
BYTES_PER_COLUMN = 32 << 10
MAX_BATCH_BYTES = 64 << 20


@dataclass(frozen=True)
class RowBatch[Data: BatchData = BatchData]:
    """Consecutive rows, which are decoded on the thread that calls `load`."""

    row_count: int
    load: Callable[[], Data]


@dataclass(frozen=True)
class OutputLayout:
    """The properties of a table that its writer needs."""

    schema: pa.Schema
    uses_polars_writer: bool
    """Whether Polars writes the Parquet output. If not, Arrow does."""
    row_bytes: int
    """The estimated decoded size of one row."""
    times_in_utc: bool = False
    """Whether Parquet output marks its time-of-day columns as adjusted to UTC."""
    has_decimal_commas: bool = False
    """Whether CSV output contains numbers such as "1,5"."""


@dataclass(frozen=True)
class ReaderConfig:
    """The settings with which a reader opens its files."""

    label: str
    """The name of the input in messages."""
    options: RunConfig
    """The read options, and the key options, which decide the columns that keep their spelling."""
    has_named_columns: Callable[[ColumnResolver], bool] | None = None
    """Tests whether a header has the columns that the options name. None if they name no column."""
    is_splitkit_output: bool = False
    """Whether splitkit wrote the files, in which case their dialect and types need no detection."""
    notes: tuple[str, ...] = ()
    needs_every_column: bool = False
    """Whether the keys depend on the set of columns, as `*` and `a=b` do, so a field that first occurs late matters."""


@dataclass(frozen=True)
class ScanRequest:
    """The columns and the output format that a run needs, so that schema inference can skip the rest."""

    key_columns: tuple[str, ...] = ()
    """The columns that schema inference passes to its callback. Their values must match equally in the output."""
    other_columns: tuple[str, ...] = ()
    """The other columns that a later scan may read."""
    output_format: str | None = None


@dataclass(frozen=True)
class SchemaInference:
    """The result of schema inference."""

    table: Table
    provisional_columns: frozenset[str] = frozenset()
    """The key columns whose values in the callback differ from those in `table`, such as "NA" in a numeric column."""


class TableSource(ABC):
    """An opened input, whose row count and types may be unknown until it has been read once."""

    columns: ColumnResolver
    files: list[InputFile]
    format: str
    """The name of the output format that corresponds to the input's format."""

    @abstractmethod
    def infer_schema[T](
        self, request: ScanRequest, function: Callable[[ColumnBatch, int], T], collect: Callable[[T], None]
    ) -> SchemaInference:
        """Determine the row count and the types, and scan `request.key_columns` in the same pass.

        `function` is called as in `Table.scan_columns`, and `collect` receives its results in row order.
        """

    @abstractmethod
    def infer_schema_in_partitions(self, request: ScanRequest, mapper: TaskMapper) -> SchemaInference:
        """Infer the same schema as `infer_schema`, in tasks that may run on other machines."""

    def force_text_columns(self, names: Sequence[str]) -> TableSource:
        """Return a source that reads the provisional columns `names` as text."""
        return self

    def validate_output_format(self, output_format: str) -> None:  # noqa: B027
        """Raise if the rows cannot be written in `output_format`, so that a run fails before its expensive stages."""


class Table(TableSource):
    """An immutable input whose row count and types are known, so that schema inference is a plain scan."""

    notes: list[str]

    @property
    @abstractmethod
    def row_count(self) -> int: ...

    @abstractmethod
    def get_dtype(self, name: str) -> pl.DataType:
        """Return the type that the column `name` has in `scan_columns`."""

    @abstractmethod
    def scan_columns[T](self, names: Sequence[str], function: Callable[[ColumnBatch, int], T]) -> Iterator[T]:
        """Call `function` in parallel with each batch's columns `names` and row count. Yield results in row order."""

    @abstractmethod
    def get_output_layout(self) -> OutputLayout: ...

    @abstractmethod
    def iterate_batches(self, output_format: str) -> Iterator[RowBatch]:
        """Yield batches with all columns, decoded for the writer of `output_format`."""

    def iterate_raw_batches(self, output_format: str, extra_columns: ExtraColumns) -> Iterator[RowBatch] | None:
        """Yield batches of `RawRecords`, which are copied to the output without decoding or encoding.

        The records must include `extra_columns`, which have one value per row of this table. If that is impossible,
        return None: the writer then uses `iterate_batches`, and appends `extra_columns` itself.
        """
        return None

    def list_partitions(self) -> list[Self]:
        """Divide the table into the rows of each shard or cluster task. The result depends only on the input."""
        return [self]

    def list_fragments(self) -> list[Self]:
        """Divide the table into the smallest row ranges that can be read independently."""
        return [self]

    def infer_schema[T](
        self, request: ScanRequest, function: Callable[[ColumnBatch, int], T], collect: Callable[[T], None]
    ) -> SchemaInference:
        for result in self.scan_columns(request.key_columns, function):
            collect(result)
        return SchemaInference(self)

    def infer_schema_in_partitions(self, request: ScanRequest, mapper: TaskMapper) -> SchemaInference:
        return SchemaInference(self)

    def count_rows_by_file(self) -> list[int]:
        return [self.row_count]

    def validate_unchanged(self) -> None:
        """Raise if a file was modified or deleted after it was opened."""
        if self.files:
            map_over_files(InputFile.validate_unchanged, self.files, self.files[0].location)


class FileFragment(Protocol):
    """A row range of one file that can be read independently."""

    @property
    def file(self) -> InputFile: ...
    @property
    def row_count(self) -> int: ...
    @property
    def size(self) -> int:
        """The estimated size in bytes."""


class FileTable[Fragment: FileFragment](Table):
    """A table that is stored in files, as a list of fragments in row order."""

    fragments: list[Fragment]

    @property
    def row_count(self) -> int:
        return sum(fragment.row_count for fragment in self.fragments)

    def count_rows_by_file(self) -> list[int]:
        row_counts = {file.location.path: 0 for file in self.files}
        for fragment in self.fragments:
            row_counts[fragment.file.location.path] += fragment.row_count
        return list(row_counts.values())

    def list_partitions(self) -> list[Self]:
        return list(map(self._select_fragments, group_into_partitions(self.fragments, lambda fragment: fragment.size)))

    def list_fragments(self) -> list[Self]:
        return [self._select_fragments([fragment]) for fragment in self.fragments]

    def _select_fragments(self, fragments: list[Fragment]) -> Self:
        """Return a shallow copy that has only `fragments` and their files."""
        table = copy(self)
        table.fragments = fragments
        table.files = list({fragment.file.location.path: fragment.file for fragment in fragments}.values())
        return table


def group_by_size[T](items: Iterable[T], get_size: Callable[[T], int], max_size: float) -> Iterator[list[T]]:
    """Group consecutive `items` by next-fit bin packing. A group exceeds `max_size` only if it has a single item."""
    group: list[T] = []
    remaining_size = max_size
    for item in items:
        if group and get_size(item) > remaining_size:
            yield group
            group, remaining_size = [], max_size
        group.append(item)
        remaining_size -= get_size(item)
        if remaining_size < 0:  # No other item can fit, so the group is yielded before the next item is read.
            yield group
            group, remaining_size = [], max_size
    if group:
        yield group


def group_into_partitions[T](items: Sequence[T], get_size: Callable[[T], int]) -> list[list[T]]:
    """Group consecutive `items` within `MAX_PARTITION_BYTES`, and into `MIN_PARTITION_COUNT` groups if possible."""
    max_size = min(MAX_PARTITION_BYTES, sum(map(get_size, items)) / MIN_PARTITION_COUNT)
    return list(group_by_size(items, get_size, max_size))


def scale_batch_bytes(batch_bytes: int, column_count: int) -> int:
    """Increase `batch_bytes` for a wide table, to amortize the fixed cost of each column of a batch."""
    return max(batch_bytes, min(BYTES_PER_COLUMN * column_count, MAX_BATCH_BYTES))


def convert_to_column_batch(frame: pl.DataFrame, names: Sequence[str]) -> ColumnBatch:
    """Map `names` to the columns of `frame` by position."""
    return {name: series.alias("") for name, series in zip(names, frame.get_columns(), strict=True)}


def build_duplicate_column_error(name: str) -> InvalidOptionError:
    return InvalidOptionError(
        f"The output would have two columns named {name!r}.", "Rename or drop one of them.", value=name
    )
