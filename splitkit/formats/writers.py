"""The interface that the writer of each output format implements."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from splitkit.formats.table import OutputLayout
from splitkit.storage.location import Location


@dataclass(frozen=True)
class WriteTarget:
    """One output file, and the settings to write it with."""

    destination: Any
    """A local path, or an open binary stream."""
    compression: str
    layout: OutputLayout
    empty_batch: pl.DataFrame | pa.Table
    """A batch with the output's columns and no rows."""
    row_group_size: int
    """The number of rows to encode at once."""

    @property
    def compression_level(self) -> int | None:
        return 1 if self.compression == "zstd" else None

    @property
    def polars_codec(self) -> Any:
        return "uncompressed" if self.compression == "none" else self.compression


@dataclass(frozen=True)
class FormatWriter:
    """The functions that write one format."""

    write: Callable[[Iterator[Any], WriteTarget], None]
    """Writes the decoded batches of `Table.iterate_batches` to one file."""
    count_rows: Callable[[Location], int] | None = None
    """Reads the row count of a written file. None if the format stores no row count."""
    prepare: Callable[[Any], Any] | None = None
    """Converts a decoded batch for `write`, and raises for a value that the format cannot represent."""


def convert_to_lazy_frame(batches: Iterator[pl.DataFrame], target: WriteTarget) -> pl.LazyFrame:
    """Wrap `batches` for the `sink_*` methods of Polars, which encode on all cores."""
    return register_io_source(lambda *_: batches, schema=target.empty_batch.schema)


def iterate_slices(batches: Iterator[pl.DataFrame], target: WriteTarget) -> Iterator[pl.DataFrame]:
    """Slice `batches` to `target.row_group_size` rows, since a text format has no row groups to bound its memory."""
    return (*batch.iter_slices(target.row_group_size) for batch in batches)
