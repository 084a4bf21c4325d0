"""Rejection of directories whose data files, read together, would include deleted or duplicate rows.

These are the table formats Delta Lake, Iceberg and Hudi, and the cache directories of Hugging Face datasets.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from pyarrow import fs

from splitkit.errors import InvalidInputError, StorageError
from splitkit.storage.location import Location
from splitkit.storage.s3 import BusyStoreError


@dataclass(frozen=True)
class TableFormat:
    title: str
    metadata_directory: str
    reader_function: str
    metadata_file_pattern: str | None = None
    """Required where the name of `metadata_directory` is also common outside the format."""


TABLE_FORMATS = (
    TableFormat("a Delta Lake", "_delta_log", "polars.read_delta"),
    TableFormat("an Iceberg", "metadata", "polars.scan_iceberg", r"(v\d+|\d{5,}-.+)(\.gz)?\.metadata\.json(\.gz)?"),
    TableFormat("a Hudi", ".hoodie", 'spark.read.format("hudi")'),
)
# With `num_proc`, one result has several shards.
DATASET_CACHE_PATTERN = r"cache-(.+?)(_\d+_of_\d+)?\.arrow"


def list_ancestors(locations: Iterable[Location]) -> list[Location]:
    """List each directory above `locations` once, including those above the targets of symbolic links."""
    ancestors: dict[str, Location] = {}
    for location in locations:
        for path in location.path, location.canonical_path:
            directory = replace(location, path=path)
            while (directory := directory.parent).path and directory.path not in ancestors:
                # A relative label has fewer components than the path.
                is_labelled = path == location.path and posixpath.basename(directory.label) == directory.name != ""
                ancestors[directory.path] = directory if is_labelled else replace(directory, label=directory.path)
    return list(ancestors.values())


def reject_table_root(directory: Location) -> None:
    """Raise if `directory` is the root of a table whose metadata selects the current rows."""
    for table_format in TABLE_FORMATS:
        names, pattern = _list_names(directory / table_format.metadata_directory), table_format.metadata_file_pattern
        if names is not None and (pattern is None or any(re.fullmatch(pattern, name) for name in names)):
            raise InvalidInputError(
                f"{directory.label} is {table_format.title} table, whose data files can hold deleted and outdated "
                "rows.",
                f"Read it with {table_format.reader_function}, write the rows to Parquet outside that directory, and "
                "pass that file.",
            )


def _list_names(directory: Location) -> list[str] | None:
    """Return None if `directory` does not exist or cannot be listed: access is often limited to one prefix."""
    if directory.is_local:
        with suppress(OSError):
            return os.listdir(directory.path)
        return None
    try:
        with directory.translate_read_errors():
            entries = directory.filesystem.get_file_info(fs.FileSelector(directory.path, allow_not_found=True))
    except BusyStoreError:
        raise
    except StorageError:
        return None
    return [entry.base_name for entry in entries] or None


def reject_dataset_caches(files: list[Location]) -> None:
    """Raise if `files` hold several versions of a Hugging Face dataset, which `map` and `filter` store together."""
    versions_by_directory: defaultdict[str, set[str | None]] = defaultdict(set)
    cache_files: dict[str, Location] = {}
    for file in files:
        directory_path, name = posixpath.split(file.path)
        if match := re.fullmatch(DATASET_CACHE_PATTERN, name):
            cache_files.setdefault(directory_path, file)
        versions_by_directory[directory_path].add(match[1] if match else None)
    for directory_path, file in cache_files.items():
        if len(versions_by_directory[directory_path]) > 1 and (file.parent / "dataset_info.json").exists():
            raise InvalidInputError(
                f"{file.label} is a Hugging Face cache file, which repeats rows of the files beside it.",
                "Pass the other .arrow files, or write the Dataset with save_to_disk and pass that directory.",
            )
