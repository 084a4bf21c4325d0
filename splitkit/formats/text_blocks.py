"""What the CSV and JSON Lines readers share: reading a file in blocks, and running schema inference over them.

A block is the raw bytes of whole records, so blocks can be parsed in parallel. The first pass finds their boundaries
and counts their rows. Later passes read the same blocks again, without searching for boundaries.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, ClassVar

import pyarrow as pa

from splitkit.config.column_resolver import ColumnResolver
from splitkit.core.arrow_types import ColumnBatch
from splitkit.errors import translate_errors
from splitkit.formats.input_files import InputFile, build_changed_input_error
from splitkit.formats.table import ScanRequest, SchemaInference, TableSource, TaskMapper, group_into_partitions


@contextmanager
def open_utf8_stream(file: InputFile, encoding: str | None) -> Iterator[pa.NativeFile]:
    """Open `file` as a stream of decompressed bytes, transcoded from `encoding` to UTF-8 if there is one."""
    with file.open_stream() as stream:
        if not encoding:
            yield stream
            return
        with translate_errors(f"read {file.label} as {encoding}", t"Name another --encoding."):
            yield pa.transcoding_input_stream(stream, encoding, "utf-8")


@dataclass(frozen=True)
class BlockInfo:
    """The byte range of a block in the decompressed UTF-8 text, and its row count once that is known."""

    offset: int
    length: int
    row_count: int


@dataclass(frozen=True)
class BlockReader[InfoT: BlockInfo, BlockT](ABC):
    """Reads one text file in blocks. A subclass defines where the records of its format end."""

    file: InputFile

    is_cr_line_end: ClassVar[bool] = False
    """Whether a CR ends a line even if no LF follows."""

    @property
    def start_offset(self) -> int:
        """The byte offset of the first row."""
        return 0

    @property
    @abstractmethod
    def block_bytes(self) -> int:
        """The target size of a block."""

    @abstractmethod
    def _get_encoding(self) -> str | None: ...

    @abstractmethod
    def _read_chunks(self, stream: pa.NativeFile, chunk_bytes: int) -> Iterator[bytes]:
        """Yield the rest of `stream` in non-empty chunks of about `chunk_bytes`."""

    @abstractmethod
    def _find_records(self, data: bytes, offset: int, is_end_of_file: bool) -> InfoT:
        """Describe the whole records at the start of `data`. A length of 0 requests more data.

        With `is_end_of_file` there is no more data, so it must find a record or raise.
        """

    @abstractmethod
    def _build_block(self, info: InfoT, data: bytes) -> BlockT: ...

    def read_blocks(self, block_bytes: int | None = None) -> Iterator[BlockT]:
        """Divide the rows of the file into blocks. An incomplete record is carried over to the next block."""
        offset, remainder = self.start_offset, b""
        with self._open_at_offset(offset) as stream:
            chunks = self._read_chunks(stream, block_bytes or self.block_bytes)
            while (chunk := next(chunks, b"")) or remainder:
                data = remainder + chunk
                if not chunk and not data.endswith(b"\n"):
                    data += b"\n"
                info = self._find_records(data, offset, is_end_of_file=not chunk)
                if info.length:
                    yield self._build_block(info, data[: info.length])
                offset, remainder = offset + info.length, data[info.length :]

    def reread_blocks(self, infos: Sequence[InfoT]) -> Iterator[BlockT]:
        """Read consecutive blocks that an earlier pass found."""
        with self._open_at_offset(infos[0].offset if infos else 0) as stream:
            for info in infos:
                data = stream.read(info.length)
                # The length of the last block may include an LF that the first pass appended.
                if len(data) < info.length - 1:
                    raise build_changed_input_error(self.file.label)
                yield self._build_block(info, data.ljust(info.length, b"\n"))

    def count_lines(self, offset: int) -> int:
        """Count the lines up to and including the one at byte `offset`. It rereads the file, so it is for errors."""
        line_count, previous_byte = 1, b""
        with self._open_at_offset(0) as stream:
            while offset and (data := stream.read(min(offset, self.block_bytes))):
                line_count += data.count(b"\n")
                if self.is_cr_line_end:
                    line_count += data.count(b"\r") - (previous_byte + data).count(b"\r\n")
                offset, previous_byte = offset - len(data), data[-1:]
        return line_count

    @contextmanager
    def _open_at_offset(self, offset: int) -> Iterator[pa.NativeFile]:
        with open_utf8_stream(self.file, self._get_encoding()) as stream:
            if stream.seekable():
                stream.seek(offset)
            elif offset:
                stream.read(offset)
            yield stream


@dataclass(frozen=True)
class TextFragment[ReaderT: BlockReader[Any, Any], InfoT: BlockInfo]:
    """Consecutive blocks of one file that can be read without its other blocks."""

    reader: ReaderT
    block_infos: tuple[InfoT, ...] = ()

    @property
    def file(self) -> InputFile:
        return self.reader.file

    @property
    def row_count(self) -> int:
        return sum(info.row_count for info in self.block_infos)

    @property
    def size(self) -> int:
        """The byte count by which fragments are grouped into partitions, and so into shards."""
        return sum(info.length for info in self.block_infos)


@dataclass(frozen=True)
class TextSource[ReaderT: BlockReader[Any, Any], ScanT](TableSource):
    """Text files before their first pass. A subclass scans the blocks, and builds a table from the scan results.

    Scan results combine by union, so the table is the same however the files are divided among tasks.
    """

    files: list[InputFile]
    columns: ColumnResolver
    readers: list[ReaderT]
    notes: list[str]

    @abstractmethod
    def _scan_blocks[T](
        self, request: ScanRequest, process_keys: Callable[[ColumnBatch, int], T], collect: Callable[[T], None]
    ) -> ScanT:
        """Validate every row of `readers`, and record the blocks and the observed types.

        `process_keys` gets the key columns and the row count of each batch, on a worker thread. `collect` gets its
        results in row order.
        """

    @abstractmethod
    def _merge_scans(self, scans: list[ScanT], request: ScanRequest, mapper: TaskMapper) -> SchemaInference:
        """Build the table from the scan results of all files, which are in file order."""

    def infer_schema[T](
        self, request: ScanRequest, process_keys: Callable[[ColumnBatch, int], T], collect: Callable[[T], None]
    ) -> SchemaInference:
        return self._merge_scans([self._scan_blocks(request, process_keys, collect)], request, starmap)

    def infer_schema_in_partitions(self, request: ScanRequest, mapper: TaskMapper) -> SchemaInference:
        partitions = group_into_partitions(self.readers, lambda reader: reader.file.version[0])
        tasks = ((replace(self, files=[], readers=readers), request) for readers in partitions)
        return self._merge_scans(list(mapper(TextSource._scan_types, tasks)), request, mapper)

    def _scan_types(self, request: ScanRequest) -> ScanT:
        """Scan the blocks without processing their keys."""
        return self._scan_blocks(request, lambda batch, row_count: None, lambda result: None)
