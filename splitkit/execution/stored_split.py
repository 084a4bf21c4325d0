"""A split directory that an earlier run wrote."""

from dataclasses import dataclass
from typing import Any

from splitkit.config.options import RunConfig
from splitkit.config.resolution import parse_options, resolve_config
from splitkit.config.split_sizes import UNUSED
from splitkit.errors import InvalidOptionError
from splitkit.formats.table import Table
from splitkit.results.manifest import Manifest, build_damaged_manifest_error, read_manifest
from splitkit.storage.location import Location, PathArgument


@dataclass(frozen=True)
class StoredSplit:
    directory: Location
    manifest: Manifest
    options: dict[str, Any]
    """The manifest's settings, parsed like the options of a run."""

    @property
    def config(self) -> RunConfig:
        return resolve_config({}, self.options)

    @property
    def used_split_names(self) -> list[str]:
        return [name for name in self.manifest.files if name != UNUSED]

    def find_unlisted_files(self) -> list[str]:
        """Return the files that the manifest does not list, but that a reader of a split's shards would load."""
        listed_names = [*self.manifest.files[name] for name in self.used_split_names]
        shard_directories = sorted({name.partition("/")[0] for name in listed_names if "/" in name})
        present_names = [
            f"{directory}/{name}"
            for directory in shard_directories
            for name in (self.directory / directory).list_files()
            if not any(part.startswith((".", "_")) for part in name.split("/"))
        ]
        return sorted(set(present_names) - set(listed_names))

    def count_rows_by_split(self, table: Table) -> dict[str, int]:
        """Count the rows of each used split in `table`, which is all their files opened as one."""
        file_row_counts = iter(table.count_rows_by_file())
        return {name: sum(next(file_row_counts) for _ in self.manifest.files[name]) for name in self.used_split_names}


def open_stored_split(path: PathArgument) -> StoredSplit:
    """Read and validate the manifest in the directory `path`."""
    directory = Location.parse_path(path)
    manifest = read_manifest(directory)
    try:
        return StoredSplit(directory, manifest, parse_options(manifest.settings))
    except InvalidOptionError:
        raise build_damaged_manifest_error(directory) from None
