"""Encodes and reads the index files of output directories.

An index is a JSON file that lists the other files of its directory. The index of a split is its manifest, which also
stores the settings and the report. The outputs of `check --out` and `check --clean` have their own indexes.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

lazy from pydantic import TypeAdapter

from splitkit.errors import StorageError, StoredSplitError
from splitkit.results.split_report import Report
from splitkit.storage.location import Location

FORMAT_VERSION = 1
MANIFEST_FILE_NAME = "_manifest.json"
LEAK_INDEX_FILE_NAME = "_leaks.json"
CLEAN_INDEX_FILE_NAME = "_clean.json"
INDEX_FILE_NAMES = (LEAK_INDEX_FILE_NAME, CLEAN_INDEX_FILE_NAME, MANIFEST_FILE_NAME)
# This is a Parquet file, named so that a reader of DIR/*.parquet does not mistake it for a split.
HISTORY_FILE_NAME = "_history.bin"
WARM_COLUMN = "_warm"
# This setting holds the base directory of the paths in --files columns, relative to the split directory.
FILES_DIRECTORY_SETTING = "files_folder"
# An index is not trusted: a file that it lists is read or deleted only if its name matches one of these patterns.
OUTPUT_NAME_PATTERN = re.compile(r"(train|validation|test|unused|(fold|leaks)_\d+)(/part-\d+)?\.[a-z]+(\.gz|\.zst)?")
# The outputs of --clean are named after the input files.
_CLEAN_NAME_PATTERN = re.compile(r"\w[\w.-]*(/part-\d+)?\.[a-z]+")


@dataclass(frozen=True)
class Manifest:
    """The index of a split directory.

    Attributes:
        settings: The stored options, most of which come from `RunConfig.to_settings`.
        files: The relative paths of the files of each split.
        report: The report, whose fields are stored at the top level of the JSON object.
        history_entries: The number of entries in the history file, which exists only if it has any. It is None before
            version 0.3.0.
    """

    settings: dict[str, Any]
    files: dict[str, list[str]]
    report: Report
    history_entries: int | None = None

    def to_bytes(self) -> bytes:
        return encode_index(
            {
                "settings": self.settings,
                "files": self.files,
                "history_entries": self.history_entries,
                **self.report.to_dict(),
            }
        )


def encode_index(content: dict[str, Any]) -> bytes:
    """Encode `content` as the JSON of an index file, with the format version first."""
    return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2).encode() + b"\n"


def read_manifest(directory: Location) -> Manifest:
    """Read and validate the manifest of `directory`. Raise StoredSplitError if it is missing, damaged or too new."""
    location = directory / MANIFEST_FILE_NAME
    hint = "Name the directory of a split, or data files."
    if directory.is_local and not directory.exists():
        raise StoredSplitError(f"{directory.label} does not exist.", hint)
    if not location.exists():
        raise StoredSplitError(f"{directory.label} holds no finished split: there is no {MANIFEST_FILE_NAME}.", hint)
    try:
        content = _read_json(location)
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise StoredSplitError(f"{location.label} has the newer format {version}.", "Upgrade splitkit.")
        manifest = TypeAdapter(Manifest).validate_python({**content, "report": content})
    except ValueError, KeyError, TypeError:
        raise build_damaged_manifest_error(directory) from None
    file_names = [*names for names in manifest.files.values()]
    has_same_splits = list(manifest.files) == list(manifest.report.splits)
    if not (file_names and has_same_splits and all(map(OUTPUT_NAME_PATTERN.fullmatch, file_names))):
        raise build_damaged_manifest_error(directory)
    return manifest


def build_damaged_manifest_error(directory: Location) -> StoredSplitError:
    return StoredSplitError(
        f"{(directory / MANIFEST_FILE_NAME).label} is damaged.", t"Restore it, or make the split again with --force."
    )


def read_listed_files(index_location: Location) -> list[str] | None:
    """Return the relative paths that an index file lists, or None if it is missing, unreadable or damaged."""
    name_pattern = _CLEAN_NAME_PATTERN if index_location.name == CLEAN_INDEX_FILE_NAME else OUTPUT_NAME_PATTERN
    try:
        file_names = [*names for names in _read_json(index_location)["files"].values()]
        return file_names if all(map(name_pattern.fullmatch, file_names)) else None
    except StorageError, ValueError, KeyError, TypeError, AttributeError:
        return None


def list_output_files(directory: Location) -> set[str]:
    """Return the relative paths that any index of `directory` lists."""
    return {*(read_listed_files(directory / index_name) or ()) for index_name in INDEX_FILE_NAMES}


def _read_json(location: Location) -> Any:
    with location.translate_read_errors(), location.open_file() as stream:
        return json.loads(stream.read())
