"""Reading of the local files that a `--files` column names, so that rows are linked by file content."""

import os
import stat

import polars as pl

from splitkit.errors import InvalidOptionError, StoredSplitError
from splitkit.storage.location import is_url
from splitkit.values.special_structs import get_media_bytes, get_media_paths, is_media

# This replaces the base directory of relative file names when a split does not record it. No real path contains NUL.
UNKNOWN_DIRECTORY = "\0"


class UnreadableFileError(Exception):
    """An internal error with the arguments (index, file name, reason). Callers convert the index to a row number."""


def read_file_contents(names: pl.Series, directory: str, *, missing_ok: bool = False) -> pl.Series:
    """Read each distinct file once, and return a binary series that is null where the name is null or blank.

    Args:
        names: File names or media structs. Binary values, and structs that contain their bytes, need no file.
        directory: The base directory of relative names, or UNKNOWN_DIRECTORY.
        missing_ok: Whether a file that does not exist gives null instead of UnreadableFileError.
    """
    if names.dtype == pl.Binary:
        return names
    if is_media(names.dtype):
        embedded_bytes = get_media_bytes(names)
        paths = get_media_paths(names).cast(pl.String).set(embedded_bytes.is_not_null(), None)
        file_bytes = read_file_contents(paths, directory, missing_ok=missing_ok)
        return embedded_bytes.zip_with(embedded_bytes.is_not_null(), file_bytes).alias("")
    if names.dtype.is_nested():
        raise InvalidOptionError(
            t"--files needs the names of files, but these values have fields.", "Name one of them, as in meta.file."
        )
    content_by_name: dict[str, bytes] = {}
    name_list = names.cast(pl.String).to_list()
    for index, name in enumerate(name_list):
        if name in content_by_name or not name or not name.strip():
            continue
        if not missing_ok or os.path.exists(_resolve_path(name, directory)):
            content_by_name[name] = _read_file(index, name, directory)
    return pl.Series([content_by_name.get(name) for name in name_list], dtype=pl.Binary)


def choose_file_names(names: pl.Series, matches: pl.Series, directory: str) -> pl.Series:
    """Choose each whole name, or its `--extract` match if only that is a file, as in talk.wav#t=30."""

    def is_file(name: str | None) -> bool:
        return bool(name and os.path.isfile(_resolve_path(name, directory)))

    pairs = zip(names, matches, strict=True)
    return pl.Series(
        [match if not is_file(name) and is_file(match) else name for name, match in pairs], dtype=pl.String
    )


def _resolve_path(name: str, directory: str) -> str:
    if directory == UNKNOWN_DIRECTORY and not os.path.isabs(name) and not is_url(name):
        # A shell command is interpolated, so that its flags are not rendered as keywords for Python callers.
        command = "splitkit split INPUT --keep DIR --out DIR --force"
        raise StoredSplitError(
            f"The file name {name!r} is relative, and the split does not record where its input was.",
            t"To record it, run: {command}",
            value=name,
        )
    return os.path.join(directory, name)


def _read_file(index: int, name: str, directory: str) -> bytes:
    """Read one regular file. `index` is only passed on to UnreadableFileError."""
    if is_url(name):
        # The query string is omitted, because it may contain a token.
        raise UnreadableFileError(index, name.partition("?")[0], "is a URL, and splitkit reads only local files")
    path = _resolve_path(name, directory)
    try:
        # Reading a pipe or a device could block indefinitely.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise UnreadableFileError(index, name, "is not a regular file")
        with open(path, "rb") as file:
            # Empty bytes would be hashed as null, but an empty file is a value.
            return file.read() or b"\0"
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "Not a file name"
        location = "" if os.path.isabs(name) else f" in {directory}"
        raise UnreadableFileError(index, name, f"cannot be read{location}: {reason}") from None
