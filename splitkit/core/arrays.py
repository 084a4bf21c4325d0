"""NumPy array types, and array operations that use all cores or less memory than their NumPy equivalents."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from splitkit.core.parallel import get_thread_count, run_in_parallel

type BoolArray = NDArray[np.bool_]
type Float64Array = NDArray[np.float64]
type HashArray = NDArray[np.uint64]
type SplitIndexArray = NDArray[np.uint8]
type IntArray = NDArray[np.integer]
"""Integers of any width, so that each array can use the smallest dtype that holds its values."""
type AnyArray = NDArray[Any]
"""An array whose dtype depends on the input data."""

# Row indices are stored as uint32.
MAX_ROW_COUNT = 2**32 - 2
# The temporary arrays of a chunk of this length stay in the CPU cache and add nothing to peak memory.
CHUNK_LENGTH = 1 << 18


def raise_mmap_threshold(byte_count: int) -> None:
    """Make glibc reuse heap memory for allocations of up to `byte_count` bytes, which avoids page faults.

    glibc maps new pages for every allocation above the largest that it has freed, so this function frees one without
    touching it. A `byte_count` of 32 MB or more has no effect.
    """
    np.empty(byte_count, np.uint8)


def iterate_chunks(length: int) -> Iterator[slice]:
    """Yield consecutive slices of at most CHUNK_LENGTH items that cover `range(length)`."""
    return (slice(start, min(start + CHUNK_LENGTH, length)) for start in range(0, length, CHUNK_LENGTH))


def process_chunks(function: Callable[[slice], None], length: int) -> None:
    """Call `function` with each chunk of `range(length)`, in parallel and in no defined order."""
    if length > CHUNK_LENGTH:
        run_in_parallel(function, zip(iterate_chunks(length)))
    else:
        function(slice(0, length))


def take_unchecked[T: np.generic](values: NDArray[T], indices: IntArray) -> NDArray[T]:
    """Return `values[indices]` by NumPy's fastest method for random access. An index out of range wraps around."""
    items: NDArray[T] = values.take(indices, mode="wrap")
    return items


def gather_items[T: np.generic](values: NDArray[T], indices: IntArray) -> NDArray[T]:
    """Return `values[indices]` chunk by chunk, which avoids NumPy's int64 copy of all `indices`."""
    result = np.empty(len(indices), values.dtype)

    def fill_chunk(chunk: slice) -> None:
        result[chunk] = take_unchecked(values, indices[chunk])

    process_chunks(fill_chunk, len(indices))
    return result


def find_run_starts(sorted_values: IntArray) -> IntArray:
    """Return the index of the first item of each run of equal values."""
    start_mask = np.ones(len(sorted_values), bool)
    start_mask[1:] = sorted_values[1:] != sorted_values[:-1]
    return np.flatnonzero(start_mask)


def sort_in_parallel(values: IntArray) -> None:
    """Sort `values` in place. NumPy sorts on one core, so partition at the median until each core has a segment."""
    if len(values) <= CHUNK_LENGTH:
        values.sort()
        return
    segments = [values]
    while len(segments) < get_thread_count() and len(segments[0]) > CHUNK_LENGTH:
        run_in_parallel(lambda segment: segment.partition(len(segment) // 2), zip(segments))
        segments = [*np.split(segment, [len(segment) // 2]) for segment in segments]
    run_in_parallel(np.ndarray.sort, zip(segments))


def sort_pairs(primary: IntArray, secondary: IntArray, *, distinct: bool = False) -> tuple[IntArray, IntArray]:
    """Sort pairs of uint32 values by `primary` and then by `secondary`, and drop duplicate pairs if `distinct`.

    Each pair is packed into one uint64, which sorts ten times faster than `argsort`.
    """
    packed = primary.astype(np.uint64)
    packed <<= np.uint64(32)
    packed |= secondary.astype(np.uint32, copy=False)
    sort_in_parallel(packed)
    if distinct and (packed[1:] == packed[:-1]).any():
        packed = packed.take(find_run_starts(packed))
    secondary = packed.astype(np.uint32)
    packed >>= np.uint64(32)
    return packed.astype(np.uint32), secondary


def sum_by_index(indices: IntArray, weights: IntArray, length: int) -> IntArray:
    """Sum the integer `weights` for each index in `range(length)`."""
    return np.bincount(indices, weights, length).astype(np.int64)


def count_by_index(indices: IntArray, length: int) -> IntArray:
    """Count the occurrences of each index in `range(length)`, without an int64 copy of all `indices`."""
    chunk_counts = (np.bincount(indices[chunk], minlength=length) for chunk in iterate_chunks(len(indices)))
    return sum(chunk_counts, np.zeros(length, np.int64))


class ArrayBuilder:
    """A dynamic array that is resized in place. Concatenating its parts would need twice the memory."""

    def __init__(self, dtype: DTypeLike, capacity: int = 0) -> None:
        self._array: AnyArray = np.empty(capacity, dtype)
        self._length = 0

    def append(self, items: AnyArray) -> None:
        new_length = self._length + len(items)
        if new_length > len(self._array):
            self._array.resize(new_length + new_length // 8, refcheck=False)
        self._array[self._length : new_length] = items
        self._length = new_length

    def finish(self) -> AnyArray:
        """Release the unused capacity and return the array itself, which a later `append` would reallocate."""
        self._array.resize(self._length, refcheck=False)
        return self._array
