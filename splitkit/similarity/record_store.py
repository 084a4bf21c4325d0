"""Records, which are the bytes that exact scoring needs of each value, and the temporary file that stores them."""

import mmap
import tempfile
from collections.abc import Buffer, Iterator
from contextlib import AbstractContextManager

import numpy as np
import pyarrow as pa

from splitkit.core.arrays import AnyArray, ArrayBuilder, IntArray
from splitkit.core.arrow_types import get_string_buffers
from splitkit.errors import translate_errors

type RecordArray = pa.LargeBinaryArray

# Pages that were read through a memory map count as resident memory until it is closed. A file therefore stays mapped
# only if its size is within a fixed allowance plus an allowance per record.
MAX_MAPPED_BYTES = 32 << 20
MAX_MAPPED_BYTES_PER_RECORD = 128
RECORDS_PER_MAPPING = 256


def pack_records(offsets: IntArray, items: AnyArray) -> RecordArray:
    """Return a view of `items` in which record `i` is `items[offsets[i] : offsets[i + 1]]`."""
    return _wrap_buffers(offsets.astype(np.int64) * items.itemsize, items.data)


def unpack_records(records: RecordArray, dtype: type[np.generic] = np.uint8) -> tuple[IntArray, AnyArray]:
    """Return the offsets and the items of `records`. This is the inverse of `pack_records`."""
    offsets, data = get_string_buffers(records)
    items = data[offsets[0] : offsets[-1]].view(dtype)
    return (offsets - offsets[0]) // items.itemsize, items


def pack_matrix(matrix: AnyArray) -> RecordArray:
    """Return one record per row of `matrix`."""
    return pack_records(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.ravel())


def unpack_matrix(records: RecordArray, dtype: type[np.generic]) -> AnyArray:
    return unpack_records(records, dtype)[1].reshape(len(records), -1)


def take_records(records: RecordArray, indices: IntArray) -> RecordArray:
    # Arrow would import pandas to convert a NumPy array.
    return records.take(pa.Array.from_buffers(pa.int64(), len(indices), [None, pa.py_buffer(indices.astype(np.int64))]))


def iterate_chunks_by_size(sizes: IntArray, chunk_size: int) -> Iterator[slice]:
    """Yield consecutive slices whose `sizes` sum to at most `chunk_size`, not counting the first item of each."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(sizes):
        stop = int(np.searchsorted(ends, ends[start] + chunk_size, "right"))
        yield slice(start, stop)
        start = stop


class RecordStore:
    """An append-only temporary file of records. After `finish_writing`, any thread can read them by index."""

    def __init__(self) -> None:
        with _translate_write_errors():
            # The file is unbuffered, so that a full disk raises an error in `append` and not in `close`.
            self._file = tempfile.TemporaryFile(prefix="splitkit-", buffering=0)  # noqa: SIM115
        self._offset_builder = ArrayBuilder(np.int64)
        self._offset_builder.append(np.zeros(1, np.int64))
        self._file_size = 0
        self._mapped_records: RecordArray | None = None

    def append(self, records: RecordArray) -> None:
        offsets, data = unpack_records(records)
        self._offset_builder.append(offsets[1:] + self._file_size)
        self._file_size += len(data)
        with _translate_write_errors():
            # An unbuffered write can be partial.
            while len(data):
                data = data[self._file.write(data.data) :]

    def finish_writing(self) -> None:
        self._offsets: IntArray = self._offset_builder.finish()
        if 0 < self._file_size <= MAX_MAPPED_BYTES + MAX_MAPPED_BYTES_PER_RECORD * len(self._offsets):
            self._mapped_records = self._map_file()

    def get_sizes(self, indices: IntArray) -> IntArray:
        """Return the size in bytes of each record in `indices`."""
        return self._offsets.take(indices + 1) - self._offsets.take(indices)

    def read_records(self, indices: IntArray) -> RecordArray:
        """Copy the records in `indices` into memory. A large file is mapped again for each chunk of them."""
        if self._mapped_records is not None:
            return take_records(self._mapped_records, indices)
        chunks = (indices[start : start + RECORDS_PER_MAPPING] for start in range(0, len(indices), RECORDS_PER_MAPPING))
        return pa.concat_arrays([take_records(self._map_file(), chunk) for chunk in chunks])

    def close(self) -> None:
        self._mapped_records = None
        self._file.close()

    def _map_file(self) -> RecordArray:
        return _wrap_buffers(self._offsets, mmap.mmap(self._file.fileno(), self._file_size, access=mmap.ACCESS_READ))


def _wrap_buffers(byte_offsets: IntArray, data: Buffer) -> RecordArray:
    """Build an Arrow array over the int64 `byte_offsets` and `data`, without copying either."""
    buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(byte_offsets) - 1, buffers)


def _translate_write_errors() -> AbstractContextManager[None]:
    return translate_errors(
        "write the temporary file of the near-duplicate search",
        "Set TMPDIR to a directory with enough free space for the column.",
    )
