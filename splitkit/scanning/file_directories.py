"""The directory in which the relative file names of a --files column start."""

import os

from splitkit.formats.table import TableSource
from splitkit.keys.file_contents import UNKNOWN_DIRECTORY
from splitkit.results.manifest import FILES_DIRECTORY_SETTING, MANIFEST_FILE_NAME, read_listed_files, read_manifest
from splitkit.storage.location import Location


def find_table_directory(source: TableSource) -> str:
    """Return the directory of the table's files or, if they are a split, that of the split's input.

    For a frame, a pipe or a remote table, return the working directory.
    """
    # A pipe is copied to a temporary file, whose label is not its path.
    locations = [file.location for file in source.files if file.location.label.endswith(file.location.name)]
    if not locations or not locations[0].is_local:
        return os.getcwd()
    directory = Location.parse_path(os.path.commonpath([location.parent.path for location in locations]))
    for ancestor in directory, directory.parent:  # shards are one level below their manifest
        if os.path.relpath(locations[0].path, ancestor.path) in (
            read_listed_files(ancestor / MANIFEST_FILE_NAME) or ()
        ):
            stored_path = read_manifest(ancestor).settings.get(FILES_DIRECTORY_SETTING)
            return os.path.join(os.path.realpath(ancestor.path), stored_path) if stored_path else UNKNOWN_DIRECTORY
    return directory.path
