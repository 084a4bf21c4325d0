"""Expansion of the paths, globs, directories and pipes that the user passes into a list of input files."""

import glob
import json
import os
import posixpath
import re
import select
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from fnmatch import fnmatchcase
from io import BufferedReader
from typing import cast
from urllib.parse import unquote

from splitkit.errors import InvalidInputError, translate_errors
from splitkit.formats.input_files import InputFile, has_file_suffix, map_over_files
from splitkit.formats.registry import DATA_SUFFIXES, PARQUET_SUFFIXES
from splitkit.formats.table_formats import list_ancestors, reject_dataset_caches, reject_table_root
from splitkit.results.manifest import list_output_files
from splitkit.storage.location import Location, PathArgument

POLL_TIMEOUT_MILLISECONDS = 100
STDIN_PATHS = ("-", "/dev/stdin", "/dev/fd/0")
# Hive and Hadoop name their part files with a number and no suffix.
PART_FILE_PATTERN = r"[^.]*\d[^.]*"
DATASET_STATE_FILE = "state.json"
_STDIN_HINT = "Pipe a file into splitkit, or pass its path."

# A file, and its path relative to the directory or glob root that it was listed in. The relative path is None for a
# file that the user named directly, and empty for the temporary copy of a pipe.
type ListedFile = tuple[Location, str | None]


def find_files(paths: Iterable[PathArgument], cleanup: ExitStack) -> tuple[list[InputFile], list[str]]:
    """Return the files that `paths` denote, in reading order, and notes on the files that were skipped.

    A pipe is copied to a temporary file, which is deleted when `cleanup` exits.
    """
    notes: list[str] = []
    listed_files = [*_expand_path(path, cleanup, notes) for path in paths]
    if not listed_files:
        raise InvalidInputError("No input was given.", "Pass a data file, or a directory of them.")
    locations = [location for location, _ in listed_files]
    canonical_paths: set[str] = set()
    for location in locations:
        if (canonical_path := location.canonical_path) in canonical_paths:
            raise InvalidInputError(
                f"{location.label} is given twice, which would duplicate its rows.",
                "Pass it once.",
                value=location.label,
            )
        canonical_paths.add(canonical_path)
    reject_dataset_caches(locations)

    # The shell expands a glob before splitkit starts, so files that are named directly are treated like its matches:
    # their ancestors are validated too, and their Hive partitions are parsed below their common directory.
    possible_table_files = [
        location
        for location, relative_path in listed_files
        if relative_path != "" and _is_possible_table_file(location.name)
    ]
    map_over_files(reject_table_root, list_ancestors(possible_table_files), locations[0])
    parents = [location.parent.path.lstrip("/") for location, relative_path in listed_files if relative_path is None]
    common_prefix_length = len(posixpath.commonpath(parents)) if parents else 0

    def inspect_file(listed_file: ListedFile) -> InputFile:
        location, relative_path = listed_file
        if relative_path is None:
            relative_path = location.path.lstrip("/")[common_prefix_length:]
        return InputFile.from_location(location, _parse_partition_values(relative_path))

    return map_over_files(inspect_file, listed_files, locations[0]), notes


def _expand_path(path: PathArgument, cleanup: ExitStack, notes: list[str]) -> list[ListedFile]:
    """List the files of one argument. An existing file takes precedence over a glob with the same spelling."""
    location = Location.parse_path(path)
    if os.fspath(path) in STDIN_PATHS and (sys.stdin is None or sys.stdin.closed):
        raise InvalidInputError("Standard input is closed.", _STDIN_HINT)
    if os.fspath(path) == "-" or _is_pipe(location):
        return [(_spool_pipe(location, cleanup), "")]
    if location.is_directory():
        return [(location / name, name) for name in _list_data_files(location, notes)]
    return [(location, None)] if location.exists() else _expand_glob(location, notes)


def _is_pipe(location: Location) -> bool:
    """Test for a FIFO, a device or an inherited file descriptor, all of which may be readable only once."""
    path = location.path
    if not location.is_local or not os.path.exists(path):
        return False
    return path.startswith(("/dev/stdin", "/dev/fd/")) or not (os.path.isfile(path) or os.path.isdir(path))


def _spool_pipe(location: Location, cleanup: ExitStack) -> Location:
    """Copy a pipe to a temporary file, because a run reads its input more than once."""
    is_stdin = location.label == "-"
    if is_stdin and sys.stdin.isatty():
        raise InvalidInputError("Standard input is a terminal.", _STDIN_HINT)
    label = "standard input" if is_stdin else location.label
    with translate_errors(f"copy {label} to a temporary file", "Set TMPDIR to a directory with enough free space."):
        temporary_file = cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="splitkit-"))  # noqa: SIM115
        temporary_file.writelines(_read_pipe_blocks(location, label))
        temporary_file.flush()
    return replace(Location.parse_path(temporary_file.name), label=label)


def _read_pipe_blocks(location: Location, label: str) -> Iterator[bytes]:
    with (
        translate_errors(f"read {label}", "Check that it is open for reading."),
        nullcontext(sys.stdin.buffer) if location.label == "-" else open(location.path, "rb") as stream,
    ):
        # A blocked read defers signal handlers, and a non-blocking pipe without data reads like the end of the file.
        poller = select.poll()
        poller.register(stream, select.POLLIN)
        while True:
            if poller.poll(POLL_TIMEOUT_MILLISECONDS):
                if not (block := cast(BufferedReader, stream).read1(1 << 20)):
                    return
                yield block


def _list_data_files(directory: Location, notes: list[str]) -> list[str]:
    """List the relative paths of the data files below `directory`, and append a note if others are skipped."""
    all_names = directory.list_files()
    if dataset_names := _list_saved_dataset_files(directory, all_names):
        return dataset_names
    visible_names = _drop_hidden_files(all_names, notes)
    # If a directory contains only a stored split, that split is the intended input.
    names = _drop_previous_outputs(directory, visible_names) or sorted(
        set(visible_names) & list_output_files(directory)
    )
    data_names = [
        name
        for name in names
        if has_file_suffix(name, DATA_SUFFIXES) or re.fullmatch(PART_FILE_PATTERN, posixpath.basename(name))
    ]
    # Next to other data, a .json file is metadata. Otherwise it is JSON Lines, for which Spark uses this suffix.
    data_names = data_names or [name for name in names if has_file_suffix(name, (".json",))] or names
    if not data_names:
        reject_table_root(directory)
        raise InvalidInputError(
            f"{directory.label} contains no data files.",
            "Pass a data file, or a directory of them.",
            value=directory.label,
        )
    if skipped_names := sorted(set(names) - set(data_names)):
        notes.append(f"Passed over {len(skipped_names):,} file(s) not named like data, such as {skipped_names[0]!r}.")
    return data_names


def _list_saved_dataset_files(directory: Location, names: list[str]) -> list[str]:
    """List the data files if Hugging Face's `save_to_disk` wrote `directory`, and no files otherwise.

    They are read from the state file, because `names` also include the caches of `map` and `filter`.
    """
    if "dataset_dict.json" in names:
        subdirectories = [posixpath.dirname(name) for name in names if name.split("/")[1:] == [DATASET_STATE_FILE]]
    else:
        subdirectories = [""] if DATASET_STATE_FILE in names and "dataset_info.json" in names else []
    if not subdirectories:
        return []
    if len(subdirectories) > 1:
        labels = " ".join((directory / name).label for name in subdirectories)
        raise InvalidInputError(
            f"{directory.label} is a DatasetDict, which is already split.", f"Pass one or more of its splits: {labels}"
        )
    state_file = directory / posixpath.join(subdirectories[0], DATASET_STATE_FILE)
    with state_file.translate_read_errors(), state_file.open_file() as stream:
        content = stream.read()
    try:
        entries = json.loads(content)["_data_files"]
        return [posixpath.join(subdirectories[0], posixpath.basename(entry["filename"])) for entry in entries]
    except ValueError, KeyError, TypeError:
        raise InvalidInputError(
            f"{state_file.label} is damaged.", "Save the dataset again, or pass its .arrow files."
        ) from None


def _expand_glob(pattern: Location, notes: list[str]) -> list[ListedFile]:
    """List the files that match `pattern`. Its root is the longest prefix that is a directory or has no wildcard."""
    root, depth = pattern, 0
    while glob.has_magic(root.label) and not root.is_directory():
        root, depth = root.parent, depth + 1
    if not depth:
        raise InvalidInputError(f"{pattern.label} does not exist.", "Check the path.", value=pattern.label)
    pattern_segments = pattern.path.split("/")[-depth:]
    if root.is_local:
        names = sorted(glob.glob("/".join(pattern_segments), root_dir=root.path, recursive=True))
    else:
        names = [name for name in root.list_files() if _matches_glob(name.split("/"), pattern_segments)]
    names = [name for name in _drop_hidden_files(names, notes) if not (root.is_local and (root / name).is_directory())]
    if not names:
        raise InvalidInputError(f"No file matches {pattern.label}.", "Check the pattern.", value=pattern.label)
    return [(root / name, name) for name in _drop_previous_outputs(root, names) or names]


def _matches_glob(segments: list[str], pattern_segments: list[str]) -> bool:
    """Match a path segment by segment, as `glob` does. In `PurePath.full_match`, `[!x]` also matches a slash."""
    if not segments or not pattern_segments:
        return not segments and not pattern_segments
    if pattern_segments[0] == "**":
        return any(_matches_glob(segments[start:], pattern_segments[1:]) for start in range(len(segments) + 1))
    return fnmatchcase(segments[0], pattern_segments[0]) and _matches_glob(segments[1:], pattern_segments[1:])


def _drop_hidden_files(names: list[str], notes: list[str]) -> list[str]:
    """Drop the paths with a segment that starts with a dot or an underscore, as Spark and Arrow do."""
    visible_names, hidden_data_names = [], []
    for name in names:
        if not any(segment.startswith((".", "_")) and "=" not in segment for segment in name.split("/")):
            visible_names.append(name)
        elif has_file_suffix(name, DATA_SUFFIXES):
            hidden_data_names.append(name)
    if hidden_data_names:
        notes.append(
            f"Passed over {len(hidden_data_names):,} data file(s) whose path has a name that starts with _ or a dot, "
            f"such as {hidden_data_names[0]!r}. To include one, name it."
        )
    return visible_names


def _drop_previous_outputs(root: Location, names: list[str]) -> list[str]:
    """Drop the files that the manifest of a previous run lists."""
    # A manifest is in the directory of a split's files, or one level above its shards.
    parents = set(map(posixpath.dirname, names))
    directories = parents | set(map(posixpath.dirname, parents))
    output_names = {
        posixpath.join(directory, name) for directory in directories for name in list_output_files(root / directory)
    }
    return [name for name in names if name not in output_names]


def _is_possible_table_file(name: str) -> bool:
    """Test whether the file could belong to Delta Lake, Iceberg or Hudi, which store no CSV, JSON Lines or Arrow."""
    return has_file_suffix(name, PARQUET_SUFFIXES) or not has_file_suffix(name, DATA_SUFFIXES)


def _parse_partition_values(relative_path: str) -> dict[str, str | None]:
    """Parse the URL-encoded Hive `key=value` directories of `relative_path`."""
    pairs = (segment.split("=", 1) for segment in relative_path.split("/")[:-1] if "=" in segment)
    return {
        unquote(name): None if text in ("", "__HIVE_DEFAULT_PARTITION__") else unquote(text) for name, text in pairs
    }
