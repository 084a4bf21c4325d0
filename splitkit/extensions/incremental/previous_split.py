"""Opening the split that --keep names, and inheriting its settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from splitkit.config.options import RunConfig
from splitkit.config.resolution import resolve_config
from splitkit.errors import InvalidOptionError
from splitkit.execution.stored_split import StoredSplit, open_stored_split
from splitkit.extensions.incremental.history import History, read_history
from splitkit.storage.location import Location, PathArgument


@dataclass(frozen=True)
class PreviousSplit:
    stored: StoredSplit
    history: History
    allows_missing: bool
    is_replaced: bool
    """Whether the run writes to the same directory, and so erases the rows that the input lacks."""


def open_previous_split(
    path: PathArgument, options: Mapping[str, Any], allows_missing: bool, output_location: Location | None
) -> tuple[RunConfig, PreviousSplit]:
    """Open the split at `path`, and fill in `options` from its settings."""
    stored = open_stored_split(path)
    config = resolve_config(options, stored.options)
    label = stored.directory.label
    if stored.config.time or config.time:
        raise InvalidOptionError(
            t"A split by --time follows from the times alone, so --keep has no assignment to extend.",
            t"To start the test period where it started before, use --since.",
            flag="--keep",
        )
    if stored.config.sampling.warm:
        cause = f"{label} is a warm split, whose values are in two splits."
        raise InvalidOptionError(cause, "Make a new split.", flag="--keep", value=label)
    if config.sampling.warm:
        raise InvalidOptionError(t"--warm puts values in two splits, and --keep pins each to one.", "Drop one of them.")
    if dropped_names := [name for name in stored.used_split_names if name not in config.sampling.split_names]:
        cause = f"{label} has the split {dropped_names[0]}, and the new one would not."
        raise InvalidOptionError(cause, "Ask for the same splits.", flag="--keep", value=label)
    is_replaced = output_location is not None and output_location.canonical_path == stored.directory.canonical_path
    return config, PreviousSplit(stored, read_history(stored), allows_missing, is_replaced)
