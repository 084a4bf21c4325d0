"""Parsing CSV blocks into batches of columns.

Each call to Polars has a fixed cost, so the blocks of many small files are concatenated and parsed together.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from operator import or_

import numpy as np
import polars as pl

from splitkit.core.arrow_types import ColumnBatch
from splitkit.errors import InvalidInputError, StorageError
from splitkit.formats.csv.blocks import CsvBlock, CsvBlockInfo
from splitkit.formats.csv.parser import parse_block
from splitkit.formats.csv.validation import SyntaxFlags
from splitkit.formats.table import group_by_size

type ColumnTypes = dict[str, pl.DataType]


def group_blocks(blocks: Iterable[CsvBlock], block_bytes: int) -> Iterator[list[CsvBlock]]:
    """Group consecutive blocks, so that each group is parsed as one batch."""
    # The limit is a little under `block_bytes`, so that a full block is yielded before the next one is read.
    return group_by_size(blocks, lambda block: block.info.length, block_bytes * 0.9)


def parse_batch(blocks: list[CsvBlock], dtypes: ColumnTypes) -> tuple[list[CsvBlockInfo], ColumnBatch]:
    """Parse the columns that `dtypes` names, which may include Hive partition columns.

    Returns:
        The info of each block with its final counts, and the columns. A column has the requested type if the parser
        can produce that at no extra cost, and is text otherwise.
    """
    if len(blocks) == 1:
        info, batch = _parse_stored_columns(blocks[0], dtypes)
        return [info], _add_partition_columns(batch, blocks, [info], dtypes)
    if (concatenated_batch := _parse_concatenated(blocks, dtypes)) is not None:
        infos = [block.info for block in blocks]
        return infos, _add_partition_columns(concatenated_batch, blocks, infos, dtypes)
    text_dtypes: ColumnTypes = dict.fromkeys(dtypes, pl.String())
    results = [parse_batch([block], text_dtypes) for block in blocks]
    columns = {name: pl.concat([batch[name] for _, batch in results]).rechunk() for name in dtypes}
    return [info for (info,), _ in results], columns


def _parse_stored_columns(block: CsvBlock, dtypes: ColumnTypes) -> tuple[CsvBlockInfo, ColumnBatch]:
    """Parse those columns of `dtypes` that the file itself stores."""
    index_by_name = {name: index for index, name in enumerate(block.reader.dialect.column_names) if name in dtypes}
    with block.reader.file.location.translate_read_errors():
        info, frame = parse_block(block, {index: dtypes[name] for name, index in index_by_name.items()})
    return info, {name: frame[str(index)] for name, index in index_by_name.items()}


def _parse_concatenated(blocks: list[CsvBlock], dtypes: ColumnTypes) -> ColumnBatch | None:
    """Parse `blocks` in one call. Return None unless they are regular, valid, in one dialect and skip no line."""
    infos = [block.info for block in blocks]
    dialects = {(block.reader.dialect.column_names, block.reader.dialect.grammar) for block in blocks}
    syntax = reduce(or_, (info.syntax for info in infos))
    if len(dialects) > 1 or SyntaxFlags.IRREGULAR in syntax or any(info.has_skipped_lines for info in infos):
        return None
    data = b"".join(block.data for block in blocks)
    expected_info = CsvBlockInfo(0, len(data), sum(info.row_count for info in infos), syntax)
    # Only a separate parse of each block can attribute an error or a skipped line to its file.
    with suppress(InvalidInputError, StorageError):
        parsed_info, batch = _parse_stored_columns(CsvBlock(blocks[0].reader, expected_info, data), dtypes)
        if parsed_info == expected_info:
            return batch
    return None


def _add_partition_columns(
    batch: ColumnBatch, blocks: list[CsvBlock], infos: list[CsvBlockInfo], names: Iterable[str]
) -> ColumnBatch:
    """Return the columns `names`. Those that `batch` lacks come from the `key=value` directories of each file."""

    def build_partition_column(name: str) -> pl.Series:
        values = pl.Series([block.reader.file.partition_values[name] for block in blocks], dtype=pl.String)
        return values.gather(np.arange(len(blocks), dtype=np.uint32).repeat([info.row_count for info in infos]))

    return {name: (batch[name] if name in batch else build_partition_column(name)).alias("") for name in names}
