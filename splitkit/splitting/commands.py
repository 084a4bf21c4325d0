"""`split`, `assign` and `components`: each resolves its options, runs the pipeline, and delivers the result."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitkit.config.applicability import validate_applicability
from splitkit.config.column_resolver import ColumnResolver
from splitkit.config.options import RunConfig, parse_output_format
from splitkit.config.resolution import canonicalize_config, resolve_config, validate_key_choice
from splitkit.config.split_sizes import UNUSED
from splitkit.config.validation import DataArgument, parse_boolean, parse_path_argument
from splitkit.core.arrays import BoolArray
from splitkit.execution.run_context import RunContext, open_run_context
from splitkit.formats.table import ExtraColumns, ScanRequest, TableSource, build_duplicate_column_error
from splitkit.graph.components import find_components
from splitkit.keys.file_contents import UNKNOWN_DIRECTORY
from splitkit.output.directory import OutputDirectory, acquire_output_directory
from splitkit.output.huggingface import HUGGINGFACE_CONFIG, build_huggingface_config
from splitkit.output.row_writer import WriteDestination, write_table
from splitkit.results.manifest import (
    FILES_DIRECTORY_SETTING,
    HISTORY_FILE_NAME,
    MANIFEST_FILE_NAME,
    WARM_COLUMN,
    Manifest,
)
from splitkit.results.split_report import Report
from splitkit.scanning.file_directories import find_table_directory
from splitkit.scanning.pipeline import add_similarity_edges, scan_keys
from splitkit.splitting.pipeline import Assignment, run_pipeline
from splitkit.storage.location import Location, PathArgument
lazy from splitkit.extensions.incremental.previous_split import PreviousSplit, open_previous_split

type Options = Mapping[str, Any]


def resolve_split_config(
    options: Options, keep: PathArgument | None, allow_missing: bool, output_location: Location | None = None
) -> tuple[RunConfig, PreviousSplit | None]:
    """Resolve the parsed `options`. With `keep`, the settings of that split fill in for those that are absent."""
    allows_missing = parse_boolean("--allow-missing", allow_missing)
    validate_applicability({"allow_missing": allows_missing}, {"keep": keep is not None})
    if keep is None:
        config, previous = resolve_config(options), None
    else:
        config, previous = open_previous_split(
            parse_path_argument("--keep", keep), options, allows_missing, output_location
        )
    validate_key_choice(config)
    return config, previous


def split_table(
    inputs: DataArgument,
    options: Options,
    keep: PathArgument | None,
    allow_missing: bool,
    out: PathArgument,
    force: bool,
    client: object,
) -> Report:
    """Assign the rows of `inputs`, write them to the directory `out`, and commit it with its manifest."""
    validate_applicability({"no_shards": options.get("shards") is False}, {"client": client is not None})
    location = Location.parse_path(parse_path_argument("--out", out))
    # The directory is acquired first, because that completes an interrupted run, whose split may be the one to keep.
    with acquire_output_directory(location, MANIFEST_FILE_NAME, parse_boolean("--force", force)) as directory:
        config, previous = resolve_split_config(options, keep, allow_missing, location)
        with open_run_context(client) as context:
            output_format = parse_output_format(config.format, config.compression)
            uses_shards = config.shards or context.executor.is_distributed
            source = context.open_input(inputs, config)
            source.validate_output_format(output_format.name)
            _validate_added_columns(source.columns, config)
            settings = canonicalize_config(config, source.columns).to_settings()
            settings |= {"shards": uses_shards, "keep": previous is not None}
            may_have_unused = config.train or config.giant == "cut" or config.time or previous
            names = [*config.sampling.split_names, *([UNUSED] if may_have_unused else [])]
            directory.reserve_output_names(
                names, output_format.suffix, [file.location for file in source.files], shards=uses_shards
            )

            assignment = run_pipeline(context, source, config, previous, output_format.name)

            destination = WriteDestination(directory, output_format, [*assignment.report.splits])
            files = _write_splits(context, assignment, config, destination, uses_shards)
            settings |= _record_input_directory(source, location, config)
            _commit_split(
                directory,
                Manifest(settings, files, assignment.report, len(assignment.history or ())),
                source,
                assignment,
            )
    return assignment.report


def assign_split_names(
    data: DataArgument, options: Options, keep: PathArgument | None, allow_missing: bool, client: object
) -> tuple[NDArray[np.object_], BoolArray]:
    """Return the name of each row's split, and the mask of the warm rows."""
    config, previous = resolve_split_config(options, keep, allow_missing)
    with open_run_context(client) as context:
        assignment = run_pipeline(context, context.open_input(data, config), config, previous)
    names = np.array([*assignment.report.splits], dtype=object)[assignment.row_splits]
    return names, np.zeros(len(names), bool) if assignment.warm_mask is None else assignment.warm_mask


def find_component_ids(data: DataArgument, options: Options, client: object) -> NDArray[np.int64]:
    """Return the component of each row."""
    config = resolve_config(options)
    validate_key_choice(config)
    with open_run_context(client) as context:
        _, hashes = scan_keys(context, [context.open_input(data, config)], config, [ScanRequest()])
        return find_components(add_similarity_edges(hashes)).labels.astype(np.int64)


def _validate_added_columns(columns: ColumnResolver, config: RunConfig) -> None:
    """Raise before the scan if a column that the run adds has the name of another."""
    names = [*columns.names, None if config.warm is None else WARM_COLUMN, config.component_column]
    for added_name in filter(None, names[-2:]):
        if names.count(added_name) > 1:
            raise build_duplicate_column_error(added_name)


def _write_splits(
    context: RunContext, assignment: Assignment, config: RunConfig, destination: WriteDestination, uses_shards: bool
) -> dict[str, list[str]]:
    """Write each row to its split, with the added columns. Returns the file names of each split."""
    columns = {WARM_COLUMN: assignment.warm_mask} | (
        {config.component_column: assignment.component_ids} if config.component_column else {}
    )
    extra_columns: ExtraColumns = {name: values for name, values in columns.items() if values is not None}
    return write_table(
        assignment.table,
        assignment.row_splits,
        extra_columns,
        destination,
        context.executor.map_writes,
        shards=uses_shards,
    )


def _record_input_directory(source: TableSource, output: Location, config: RunConfig) -> dict[str, str]:
    """Return the setting by which a later --files finds the input's directory. It is relative for a local split."""
    directory = find_table_directory(source)
    if directory == UNKNOWN_DIRECTORY or not (config.files or output.is_local):
        return {}
    if output.is_local:
        directory = os.path.relpath(os.path.realpath(directory), os.path.realpath(output.path))
    return {FILES_DIRECTORY_SETTING: directory}


def _commit_split(directory: OutputDirectory, manifest: Manifest, source: TableSource, assignment: Assignment) -> None:
    sidecars = {HUGGINGFACE_CONFIG: build_huggingface_config(manifest, source.files, assignment.row_splits)}
    if assignment.history:
        sidecars[HISTORY_FILE_NAME] = assignment.history.to_bytes()
    directory.commit_files(manifest.to_bytes(), sidecars)
