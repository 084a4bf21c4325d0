"""One input file as every reader sees it: its location, version, compression and first bytes."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyarrow as pa

from splitkit.core.parallel import map_in_parallel
from splitkit.errors import InvalidInputError, InvalidOptionError, StorageError
from splitkit.storage.location import Location

# The second zstd pattern is a skippable frame, with which the output of pzstd starts.
CODEC_BY_MAGIC = frozendict({rb"\x1f\x8b": "gzip", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd"})
# Arrow does not retry a read that is shorter than the object store's error message.
PREFIX_BYTES = 4096
SEARCH_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class InputFile:
    location: Location
    version: tuple[int, ...]
    """The size in bytes, followed by other attributes that change whenever the file does."""
    compression: str
    """The codec of the whole file, detected from its content: "gzip", "zstd", or "text" if it has none."""
    partition_values: dict[str, str | None] = field(default_factory=dict)
    """The values of the Hive `key=value` directories in its path."""
    prefix: bytes = b""
    """The first decompressed bytes, from which the format is detected."""

    @property
    def label(self) -> str:
        return self.location.label

    @property
    def byte_count(self) -> int:
        return self.version[0]

    @staticmethod
    def from_location(location: Location, partition_values: dict[str, str | None] | None = None) -> InputFile:
        """Read the version and the prefix of the file at `location`, and detect its compression."""
        version = location.read_version()
        with location.translate_read_errors(), location.open_file() as stream:
            prefix = stream.read(PREFIX_BYTES)
            compression = next((codec for magic, codec in CODEC_BY_MAGIC.items() if re.match(magic, prefix)), "text")
            if compression != "text":
                stream.seek(0)
                prefix = pa.CompressedInputStream(stream, compression).read(PREFIX_BYTES)
        return InputFile(location, version, compression, partition_values or {}, prefix)

    @contextmanager
    def open_stream(self) -> Iterator[pa.NativeFile]:
        """Open the decompressed content. A read error inside the `with` block becomes a StorageError."""
        with self.location.translate_read_errors(), self.location.open_file() as stream:
            yield stream if self.compression == "text" else self.location.decompress_stream(stream, self.compression)

    def decode_prefix(self, encoding: str | None) -> str:
        """Decode `prefix` without its byte order mark, and replace invalid bytes. The default encoding is UTF-8."""
        try:
            return self.prefix.decode(encoding or "utf-8", "replace").removeprefix("\ufeff")
        except LookupError, UnicodeError:
            raise InvalidOptionError(
                f"There is no text encoding {encoding!r}.",
                "Specify one such as cp1252 or utf-16.",
                flag="--encoding",
                value=encoding,
            ) from None

    def has_suffix(self, suffixes: tuple[str, ...]) -> bool:
        return has_file_suffix(self.location.name, suffixes)

    def reject_compression(self, format_title: str) -> None:
        """Raise if the file is compressed as a whole. Formats with a footer need random access."""
        if self.compression != "text":
            raise InvalidInputError(
                f"{self.label} is {format_title} inside {self.compression}, which allows no random access.",
                "Decompress it.",
            )

    def reject_concatenation(self, magic: bytes, data_size: int, footer_start: int) -> None:
        """Raise if the trailing `magic` of one file occurs directly before the leading `magic` of another.

        The offsets in the last footer then refer to the first file, which Arrow decodes without an error if it has the
        same layout. The file is searched only if `footer_start` is far beyond the `data_size` in its footer.
        """
        if footer_start < 1.5 * data_size:
            return
        boundary = 2 * magic
        with self.open_stream() as stream:
            for offset in range(0, footer_start, SEARCH_BLOCK_BYTES):
                if boundary in stream.read_at(min(SEARCH_BLOCK_BYTES + len(boundary), footer_start - offset), offset):
                    raise InvalidInputError(
                        f"{self.label} consists of several concatenated files.", "Pass each separately."
                    )

    def validate_unchanged(self) -> None:
        if not self.location.exists() or self.location.read_version() != self.version:
            raise build_changed_input_error(self.label)


def has_file_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    """Test whether `name` ends in one of `suffixes`, ignoring case and a compression suffix."""
    return name.lower().removesuffix(".gz").removesuffix(".zst").endswith(suffixes)


def map_over_files[T, R](function: Callable[[T], R], items: Iterable[T], sample_location: Location) -> list[R]:
    """Apply a short I/O `function` to `items`, in parallel if `sample_location` is remote.

    Threads hide network latency, but on a local disk they only add overhead.
    """
    return list(map(function, items) if sample_location.is_local else map_in_parallel(function, items))


def build_changed_input_error(label: str) -> StorageError:
    return StorageError(f"{label} changed while it was being read.", "Run again when no process is writing to it.")
