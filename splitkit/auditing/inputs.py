"""What `check` compares: several files, or the splits of one directory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from splitkit.config.options import RunConfig
from splitkit.config.resolution import resolve_config
from splitkit.errors import InvalidOptionError, Option
from splitkit.execution.run_context import RunContext
from splitkit.execution.stored_split import StoredSplit, open_stored_split
from splitkit.formats.dataframes import is_frame
from splitkit.formats.table import TableSource
from splitkit.storage.location import Location


@dataclass(frozen=True)
class AuditInput:
    sources: list[TableSource]
    """One for each file, or one for all used splits of `stored`."""
    labels: list[str]
    """The name of each file or split."""
    config: RunConfig
    stored: StoredSplit | None = None


def open_audit_input(context: RunContext, inputs: list[Any], options: Mapping[str, Any]) -> AuditInput:
    """Open one split directory, or two or more paths and frames."""
    if len(inputs) == 1:
        return _open_directory(context, inputs[0], options)
    config = resolve_config(options)
    if not (config.keys or config.time) or not inputs:
        raise InvalidOptionError(
            t"Name the files, and the columns that must not be shared, as in {Option('--keys', 'title,thumb')}.",
            t"{Option('--keys', '*')} compares whole rows.",
        )
    labels = [
        f"frame {number}" if is_frame(item) else Location.parse_path(item).label
        for number, item in enumerate(inputs, 1)
    ]
    if len(set(labels)) < len(labels):
        raise InvalidOptionError("A file is given twice, and would leak into itself.", "Name each once.")
    sources = [context.open_input(item, config, frame_label=label) for item, label in zip(inputs, labels, strict=True)]
    return AuditInput(sources, labels, config)


def _open_directory(context: RunContext, path: Any, options: Mapping[str, Any]) -> AuditInput:
    """Open a split directory. `options` add to its stored settings, and their keys to its keys."""
    directory = None if is_frame(path) else Location.parse_path(path)
    if not directory or directory.label == "-" or (directory.exists() and not directory.is_directory()):
        raise InvalidOptionError(
            "One file cannot leak.", "Name two or more, as in train.csv test.csv, or a split's directory."
        )
    stored = open_stored_split(path)
    if options.get("no_keys"):
        raise InvalidOptionError("A split is checked by its own keys.", t"Drop --no-keys.", flag="--no-keys")
    if options.get("keys"):
        options = {**options, "keys": (*stored.config.keys, *options["keys"])}
    names = stored.used_split_names
    labels = [(directory / stored.manifest.files[name][0].partition("/")[0]).label for name in names]
    return AuditInput([context.open_splits(stored, names)], labels, resolve_config(options, stored.options), stored)
