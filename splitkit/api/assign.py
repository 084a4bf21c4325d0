"""A component or a split for each row, without writing any."""

import numpy as np
from numpy.typing import NDArray

from splitkit.config.resolution import parse_options
from splitkit.config.validation import (
    ColumnEntries,
    ColumnNames,
    DataArgument,
    DurationArgument,
    GiantChoice,
    SizeArgument,
    TimeArgument,
    reject_unknown_keywords,
)
from splitkit.splitting.commands import assign_split_names, find_component_ids
from splitkit.storage.location import PathArgument

type SplitNames = NDArray[np.object_]


@reject_unknown_keywords
def components(
    data: DataArgument,
    *,
    keys: ColumnNames | None = None,
    no_keys: bool = False,
    exact: ColumnNames | None = None,
    ignore: ColumnEntries | None = None,
    list: ColumnNames | None = None,
    list_separator: str | None = None,
    extract: ColumnEntries | None = None,
    near: ColumnEntries | None = None,
    files: ColumnNames | None = None,
    client: object = None,
    separator: str | None = None,
    header: bool | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    text: ColumnNames | None = None,
) -> NDArray[np.int64]:
    """Return one component id for each row of some files or a frame. Usable as scikit-learn's `groups`.

    The options are those of `splitkit.split`.

    Returns:
        The ids, numbered from 0 in order of appearance.

    Raises:
        SplitkitError: An option or the input is at fault.
    """
    return find_component_ids(data, parse_options(locals()), client)


@reject_unknown_keywords
def assign(
    data: DataArgument,
    *,
    keys: ColumnNames | None = None,
    no_keys: bool = False,
    exact: ColumnNames | None = None,
    ignore: ColumnEntries | None = None,
    list: ColumnNames | None = None,
    list_separator: str | None = None,
    extract: ColumnEntries | None = None,
    near: ColumnEntries | None = None,
    files: ColumnNames | None = None,
    test: SizeArgument | None = None,
    val: SizeArgument | None = None,
    train: SizeArgument | None = None,
    folds: int | None = None,
    stratify: ColumnNames | None = None,
    warm: SizeArgument | None = None,
    giant: GiantChoice | None = None,
    keep: PathArgument | None = None,
    allow_missing: bool = False,
    seed: int | None = None,
    time: str | None = None,
    time_format: str | None = None,
    since: TimeArgument | None = None,
    gap: DurationArgument | None = None,
    return_warm: bool = False,
    client: object = None,
    separator: str | None = None,
    header: bool | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    text: ColumnNames | None = None,
) -> SplitNames | tuple[SplitNames, NDArray[np.bool_]]:
    """Return the split that `splitkit.split` would make of some files or a frame, without writing the rows.

    The options are those of `splitkit.split`.

    Returns:
        A NumPy array with each row's split name. With `return_warm`, that and an array of the rows' warm marks.

    Raises:
        GiantError: A component is too large, and `giant` was not chosen.
        SplitkitError: The job cannot be done.
    """
    split_names, warm_mask = assign_split_names(data, parse_options(locals()), keep, allow_missing, client)
    return (split_names, warm_mask) if return_warm else split_names
