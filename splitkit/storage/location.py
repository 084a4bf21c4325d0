"""`Location`, a file or directory on the local file system or in an object store, and the parsing of its URL.

A URL can contain a token or a password, which must not appear in any message.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from http import HTTPStatus

import pyarrow as pa
from pyarrow import fs

from splitkit.errors import InvalidInputError, StorageError, translate_errors
from splitkit.storage.s3 import S3Bucket, S3RequestError, build_store_error
from splitkit.storage.s3_upload import S3UploadStream

type PathArgument = str | os.PathLike[str]

# Arrow decompresses from reads of 64 KiB, and each read of a remote file is a request.
REMOTE_READ_BYTES = 8 << 20
# In an S3 URL, a question mark is a wildcard or part of the key. It can start a token only if `name=` follows.
_QUERY_PATTERN = r"\?[\w-]+="


@dataclass(frozen=True)
class Location:
    """A path in a store. It can be pickled, and it need not exist."""

    store: S3Bucket | fs.FileSystem
    path: str
    """An absolute local path, or "bucket/key"."""
    label: str
    """The path for messages: as the user wrote it, but without a query string."""

    @staticmethod
    def parse_path(path_or_url: PathArgument) -> Location:
        """Parse a local path, an s3:// URL, or the URL of another file system that Arrow supports."""
        text = os.fspath(path_or_url)
        if not is_url(text):
            return Location(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text)), text)
        if re.match(r"[^/]+//[^/@]*:[^@]*@|[sS]3://[^/]*@", text):
            raise InvalidInputError(
                "A URL holds a password or secret key.",
                "Set the credentials in the environment instead, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
            )
        label = redact_url(text)
        _validate_utf8(text, label)
        store, path = _parse_s3_url(text, label) if _is_s3_url(text) else _parse_arrow_url(text, label)
        return Location(store, path, label)

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=posixpath.join(self.path, name), label=posixpath.join(self.label, name))

    @property
    def parent(self) -> Location:
        return replace(self, path=posixpath.dirname(self.path), label=posixpath.dirname(self.label.rstrip("/")))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def filesystem(self) -> fs.FileSystem:
        return self.store.filesystem if self.is_s3 else self.store

    @property
    def is_local(self) -> bool:
        return isinstance(self.store, fs.LocalFileSystem)

    @property
    def is_s3(self) -> bool:
        return isinstance(self.store, S3Bucket)

    @property
    def canonical_path(self) -> str:
        """The path with symbolic links resolved, for testing whether two locations are the same."""
        return os.path.realpath(self.path) if self.is_local else self.path

    def translate_read_errors(self) -> AbstractContextManager[None]:
        """Convert the I/O and decoding errors of a `with` block into a StorageError that names this location."""
        return self._translate_errors("read", "Check that it is complete and undamaged, and that you can read it.")

    def translate_write_errors(self) -> AbstractContextManager[None]:
        """Convert the I/O and encoding errors of a `with` block into a StorageError that names this location."""
        return self._translate_errors("write to", "Check its permissions and free space, or choose another directory.")

    def _translate_errors(self, verb: str, hint: str) -> AbstractContextManager[None]:
        _validate_utf8(self.path, self.path)
        translate = translate_errors if self.is_local else _translate_remote_errors
        return translate(f"{verb} {self.label}", hint)

    def _fetch_file_info(self) -> fs.FileInfo:
        with self.translate_read_errors():
            return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self._fetch_file_info().type != fs.FileType.NotFound)

    def is_directory(self) -> bool:
        file_info = self._fetch_file_info()
        # An empty object may be a directory marker, which has the same name as its directory.
        if not self.is_local and file_info.is_file and file_info.size == 0:
            return bool(self.list_files())
        return bool(file_info.type == fs.FileType.Directory)

    def read_version(self) -> tuple[int, ...]:
        """Read metadata that changes whenever the file does."""
        if not self.is_local:
            file_info = self._fetch_file_info()
            return file_info.size, file_info.mtime_ns
        with self.translate_read_errors():
            stat_result = os.stat(self.path)
        return stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ctime_ns, stat_result.st_ino

    def list_files(self) -> list[str]:
        """List the relative paths of all files below this directory, in sorted order."""
        with self.translate_read_errors():
            if self.is_local:  # Arrow would skip a broken symbolic link, so its rows would be lost silently.
                return sorted(
                    os.path.relpath(f"{directory}/{name}", self.path)
                    for directory, _, names in os.walk(self.path, onerror=_raise_error, followlinks=True)
                    for name in names
                )
            entries = self.filesystem.get_file_info(fs.FileSelector(self.path, recursive=True, allow_not_found=True))
        directory_paths = {entry.path for entry in entries if not entry.is_file}
        files = [entry for entry in entries if entry.is_file and not _is_directory_marker(entry, directory_paths)]
        return sorted(file.path.removeprefix(self.path.rstrip("/") + "/") for file in files)

    def open_file(self) -> pa.NativeFile:
        """Open the file for random-access reading."""
        return self.filesystem.open_input_file(self.path)

    def decompress_stream(self, stream: pa.NativeFile, codec: str) -> pa.NativeFile:
        """Wrap `stream`, a result of `open_file`, for reading the whole file sequentially."""
        return pa.input_stream(stream, compression=codec, buffer_size=None if self.is_local else REMOTE_READ_BYTES)

    def create_file(self) -> S3UploadStream | pa.NativeFile:
        """Open an output stream for a `with` block. On S3, an exception in the block leaves no object."""
        if self.is_s3:
            return S3UploadStream(self.store, self.path)
        return self.filesystem.open_output_stream(self.path, compression=None)

    def create_exclusively(self, content: bytes) -> None:
        """Write `content`, or raise FileExistsError. This is atomic only if the store has S3's conditional writes."""
        if self.is_s3:
            try:
                self.store.send_request("put_object", self.path, Body=content, IfNoneMatch="*")
                return
            except S3RequestError as error:
                if error.status_code in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.CONFLICT):
                    raise FileExistsError(self.label) from error
                if error.status_code != HTTPStatus.NOT_IMPLEMENTED:
                    raise
        if self.exists():
            raise FileExistsError(self.label)
        with self.create_file() as stream:
            stream.write(content)

    def delete_file(self) -> None:
        if self.is_s3:  # Arrow would add a marker object for the parent directory.
            self.store.send_request("delete_object", self.path, is_cleanup=True)
        else:
            self.filesystem.delete_file(self.path)


def is_url(path: PathArgument) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+]+://", os.fspath(path), re.IGNORECASE))


def _is_s3_url(text: str) -> bool:
    return text[:5].lower() == "s3://"


def redact_url(text: str) -> str:
    """Remove or mask the query string of a URL, because it can contain a token. A local path is returned unchanged."""
    if not _is_s3_url(text):
        return text.partition("?")[0] if is_url(text) else text
    query = re.search(_QUERY_PATTERN, text)
    # The slashes stay, so that `Location.parent` removes the same number of segments from the label and the key.
    return text[: query.end()] + re.sub("[^/]+", "...", text[query.end() :]) if query else text


def _parse_s3_url(url: str, label: str) -> tuple[S3Bucket, str]:
    """Return the bucket and the path "bucket/key". As in the AWS CLI, percent-encoding is not decoded."""
    path = url.partition("://")[2].rstrip("/")
    bucket_name = path.partition("/")[0]
    # If Arrow's URL options were read as part of the key, the data would go to a store that the user did not intend.
    if re.search(r"\?(.*&)?(endpoint_override|region|scheme)=", url):
        raise InvalidInputError(
            f"{label} holds options, but an S3 URL can have only a bucket and a key.",
            "Set AWS_ENDPOINT_URL and AWS_REGION, or use an AWS profile.",
            value=label,
        )
    if not re.fullmatch(r"[\w.-]+", bucket_name, re.ASCII):
        raise InvalidInputError(f"{label} names no bucket.", "Write it as s3://bucket/key.", value=label)
    return S3Bucket.from_name(bucket_name), path


def _parse_arrow_url(url: str, label: str) -> tuple[fs.FileSystem, str]:
    """Return the file system and the path that Arrow resolves `url` to."""
    with _translate_remote_errors(f"open {label}", "Check the URL, the credentials and the endpoint."):
        try:
            filesystem, path = fs.FileSystem.from_uri(url.replace("#", "%23"))  # Arrow would drop a URL fragment.
        except (ImportError, ValueError) as error:
            if re.search("Unrecognized filesystem|Protocol not known", str(error)):
                raise InvalidInputError(
                    f"Cannot open {label}: the URL scheme {url.partition(':')[0]!r} is not supported.",
                    "Use a local path or an s3:// URL. To read a file from the web, download it first.",
                    value=label,
                ) from None
            raise OSError(str(error)) from error
    return filesystem, path


def _validate_utf8(path: str, label: str) -> None:
    """Reject a path that Arrow and Polars cannot open. Python represents its invalid bytes as surrogates."""
    if re.search(r"[\udc80-\udcff]", path):
        escaped_label = os.fsencode(label).decode(errors="backslashreplace")
        raise StorageError(
            f"The path {escaped_label} is not valid UTF-8.", "Rename it, or use a symbolic link to it.", value=label
        )


def _raise_error(error: OSError) -> None:
    raise error


def _is_directory_marker(file_info: fs.FileInfo, directory_paths: set[str]) -> bool:
    """Test for the empty object with which Hadoop and other tools represent a directory, even an empty one."""
    has_directory_name = file_info.path in directory_paths or not file_info.extension
    return bool(file_info.base_name.endswith("_$folder$") or (file_info.size == 0 and has_directory_name))


@contextmanager
def _translate_remote_errors(action: str, hint: str) -> Iterator[None]:
    """Extend `translate_errors`: redact tokens, and replace `hint` if the store's error has a more specific one."""
    try:
        with translate_errors(action, hint):
            yield
    except StorageError as error:
        library_error = error.__cause__
        if library_error is None or error.hint != hint:  # A nested block has raised or translated this error.
            raise
        error_number = getattr(library_error, "errno", None)
        reason = os.strerror(error_number) if error_number else str(library_error).strip().partition("\n")[0]
        # The library's message may quote a whole URL or key, so it is redacted and not chained.
        redacted_reason = re.sub(rf"({_QUERY_PATTERN})[^'\s]*", r"\1...", f"{reason[:300].rstrip('.')}.")
        raise build_store_error(f"Cannot {action}: {redacted_reason}", library_error, hint) from None
