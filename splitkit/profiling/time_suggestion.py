"""Deciding whether to suggest a split by time, and with which options."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from splitkit.config.options import NATURAL_WARM, RunConfig
from splitkit.errors import InfeasibleSplitError, InvalidInputError, InvalidOptionError, StorageError
from splitkit.execution.run_context import RunContext
from splitkit.extensions.time_split.periods import assign_periods
from splitkit.formats.table import Table
from splitkit.graph.incidence import build_incidence
from splitkit.graph.overlap import find_overlapping_rows
from splitkit.profiling.column_roles import ColumnProfile
from splitkit.profiling.key_heuristics import is_birth_date_name
from splitkit.profiling.key_selection import KeySelection
from splitkit.profiling.value_counts import build_table_hashes
from splitkit.results.manifest import WARM_COLUMN
from splitkit.scanning.row_attributes import read_times

MIN_DISTINCT_TIME_COUNT = 10
MIN_NON_NULL_FRACTION = 0.95
# If a larger fraction of the test rows overlap with the training rows, excluding them loses too much.
MAX_EXCLUDED_FRACTION = 0.5
# With this many rows per component, the table is an event log of recurring entities.
MIN_EVENT_LOG_COMPONENT_SIZE = 10
TRAIN_INDEX, TEST_INDEX = 0, 1


def suggest_time_options(
    context: RunContext, table: Table, config: RunConfig, columns: Sequence[ColumnProfile], selection: KeySelection
) -> tuple[dict[str, str], list[str]]:
    """Try a split by the best time column, under the selected keys.

    Returns:
        The options by keyword, which are empty if the split is unsuitable, and the findings that explain them.
    """
    min_value_count = MIN_NON_NULL_FRACTION * table.row_count
    # The time of the event itself has the fewest nulls and the finest resolution.
    column = max(
        filter(_is_event_time, columns),
        key=lambda column: (column.value_count >= min_value_count, column.distinct_count > MIN_DISTINCT_TIME_COUNT),
        default=None,
    )
    if not column:
        return {}, []
    name = column.name
    optional_finding = f"{name} holds times. If the model must predict later rows, consider --time {name}."
    if column.value_count < min_value_count or column.distinct_count < MIN_DISTINCT_TIME_COUNT:
        return {}, [optional_finding]
    try:
        row_splits = assign_periods(read_times(context, [table], name, None)[0], replace(config, time=name)).row_splits
    except (InvalidInputError, InvalidOptionError, InfeasibleSplitError, StorageError) as error:
        return {}, [f"{name} seems to hold times, but --time would stop: {error.cli_message}"]

    test_mask = row_splits == TEST_INDEX
    if not 0.1 <= test_mask.mean() <= 0.3:
        return {}, [optional_finding]
    hashes = build_table_hashes([*evaluated.key_hashes for evaluated in selection.suggested], table.row_count)
    overlap_masks = find_overlapping_rows(build_incidence(hashes), test_mask, row_splits == TRAIN_INDEX)
    overlap_count = np.count_nonzero(np.logical_or.reduce(overlap_masks)) if overlap_masks else 0
    overlap_fraction = overlap_count / np.count_nonzero(test_mask)

    if overlap_fraction <= MAX_EXCLUDED_FRACTION:
        finding = f"{name} holds times, so the latest rows are held out. Drop --time if their order does not matter."
        if overlap_count:
            finding += f" {overlap_fraction:.1%} of them share a key with earlier rows, and are set aside."
        return {"time": name}, [finding]
    is_event_log = table.row_count >= MIN_EVENT_LOG_COMPONENT_SIZE * selection.component_sizes.component_count
    if not is_event_log or table.columns.find_matches(WARM_COLUMN):
        return {}, [optional_finding]
    return {"time": name, "warm": NATURAL_WARM}, [
        f"{name} holds times, so the latest rows are held out. {overlap_fraction:.1%} of them share a key with earlier "
        "rows, and are kept and marked. If the keys must be new at test time, drop --time and --warm."
    ]


def _is_event_time(column: ColumnProfile) -> bool:
    """Return whether `column` has a name and one time per row, and is not a date of birth."""
    is_scalar_time = column.role == "time" and not column.field.is_in_list
    return is_scalar_time and bool(column.name.strip()) and not is_birth_date_name(column.name)
