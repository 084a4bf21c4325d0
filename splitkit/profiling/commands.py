"""`report`: choosing among a stored report, the components of named keys, and a search for keys."""

import glob
import os
import posixpath
import re
from collections.abc import Mapping
from typing import Any

from splitkit.config.applicability import validate_applicability
from splitkit.config.resolution import resolve_config, validate_key_choice
from splitkit.execution.run_context import open_run_context
from splitkit.formats.dataframes import is_frame
from splitkit.output.transaction import SIDECAR_NAMES
from splitkit.results.manifest import MANIFEST_FILE_NAME, OUTPUT_NAME_PATTERN, read_manifest
from splitkit.results.profile_report import Profile
from splitkit.results.split_report import Report
from splitkit.splitting.pipeline import report_components
from splitkit.storage.location import Location
lazy from splitkit.profiling.pipeline import profile_columns


def report_inputs(inputs: list[Any], options: Mapping[str, Any]) -> Report | Profile:
    """Return the report that fits `inputs` and `options`."""
    config = resolve_config(options)
    has_key_choice = bool(config.keys or config.no_keys)
    if not has_key_choice and len(inputs) == 1 and _is_split_directory(inputs[0]):
        stored_report = read_manifest(Location.parse_path(inputs[0])).report
        validate_applicability(options, {**vars(config), "stored_report": stored_report})
        return stored_report
    if config.exact or config.ignore or config.list_columns or config.extract or config.near or config.files:
        validate_key_choice(config)
    with open_run_context() as context:
        build_report = report_components if has_key_choice else profile_columns
        return build_report(context, context.open_input(inputs, config), config)


def _is_split_directory(path: Any) -> bool:
    """Return whether `path` is meant as a split. A path with neither a split nor data counts, for its error message."""
    if is_frame(path) or os.fspath(path) == "-":
        return False
    location = Location.parse_path(path)
    if not location.is_directory():
        return not location.exists() and not glob.has_magic(location.path)
    if (location / MANIFEST_FILE_NAME).exists():
        return True
    # The name of a data file has a suffix, or the number of a shard.
    names = [
        name
        for name in location.list_files()
        if re.search("[.0-9]", posixpath.basename(name)) and name not in SIDECAR_NAMES
    ]
    # In an object store, a split's files appear before its manifest does.
    return not names or (not location.is_local and all(map(OUTPUT_NAME_PATTERN.fullmatch, names)))
