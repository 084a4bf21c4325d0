"""Rows of a text format as encoded bytes, which can be filtered and written to an output file without parsing."""

import gzip
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from io import Writer
from typing import Any

import numpy as np
import pyarrow as pa

from splitkit.core.arrays import BoolArray, IntArray

GZIP_LEVEL = 4


@dataclass(frozen=True)
class RawRecords:
    """A batch of rows, each as the bytes that the output file will hold."""

    values: pa.LargeBinaryArray
    """One value per row, including its line end. No value is null."""
    header: bytes = b""
    """The first line of an output file, including its line end. It is written once, from the first batch."""

    @staticmethod
    def from_block(data: bytes, end_offsets: IntArray, header: bytes = b"") -> RawRecords:
        """Create a zero-copy view of `data`. `end_offsets` holds the exclusive end of each record."""
        offsets = np.concatenate([[0], end_offsets]).astype(np.int64, copy=False)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
        return RawRecords(pa.Array.from_buffers(pa.large_binary(), len(end_offsets), buffers), header)

    def __len__(self) -> int:
        return len(self.values)

    def slice(self, start: int, length: int) -> RawRecords:
        return replace(self, values=self.values.slice(start, length))

    def filter(self, row_mask: BoolArray) -> RawRecords:
        # The mask is built from its buffer, because `pa.array` would import pandas.
        bitmap = pa.py_buffer(np.packbits(row_mask, bitorder="little"))
        arrow_mask = pa.Array.from_buffers(pa.bool_(), len(row_mask), [None, bitmap])
        return replace(self, values=self.values.filter(arrow_mask))

    def to_buffer(self) -> pa.Buffer:
        """Return the bytes of all rows, without the header and without a copy."""
        _, offset_buffer, data = self.values.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, count=len(self) + 1, offset=8 * self.values.offset)
        return data[int(offsets[0]) : int(offsets[-1])]


def write_records(batches: Iterator[RawRecords], header: bytes, destination: Any, compression: str) -> None:
    """Write `header` and then `batches` to `destination`, which is a local path or an open stream."""
    with pa.OSFile(destination, "wb") if isinstance(destination, str) else nullcontext(destination) as file:
        if compression == "none":
            _write_to_stream(batches, header, file)
        elif compression == "gzip":
            # Arrow's gzip stream supports only the slowest compression level.
            with gzip.GzipFile("", "wb", GZIP_LEVEL, file, mtime=0) as stream:
                _write_to_stream(batches, header, stream)
        else:
            with pa.CompressedOutputStream(file, compression) as stream:
                _write_to_stream(batches, header, stream)


def _write_to_stream(batches: Iterator[RawRecords], header: bytes, stream: Writer[bytes]) -> None:
    stream.write(header)
    for batch in batches:
        stream.write(batch.to_buffer())
