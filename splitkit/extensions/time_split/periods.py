"""Dividing rows into consecutive periods. Equal times are never divided, and no period is empty."""

from dataclasses import dataclass

import numpy as np

from splitkit.config.options import SplitOptions
from splitkit.core.arrays import IntArray, SplitIndexArray, iterate_chunks, sort_in_parallel
from splitkit.errors import InfeasibleSplitError
from splitkit.values.datetimes.reader import TimeColumn
from splitkit.values.datetimes.tick_encoding import NO_TIME
from splitkit.values.datetimes.time_axis import TimeAxis

# The code that an unused row has in place of a split index, by the cause that a report gives.
UNUSED_CODES = frozendict(no_time=255, gap=254, before_train=253, familiar=252, thinned=251)


@dataclass(frozen=True)
class Periods:
    row_splits: SplitIndexArray
    """Each row's index among the split names, or one of UNUSED_CODES."""
    time_ranges: list[tuple[str, str, str | None]]
    """The first and the last time of each period, and both as dates if they are Unix times."""


def assign_periods(times: TimeColumn, options: SplitOptions) -> Periods:
    """Assign each row to the period that contains its time."""
    sorted_ticks = times.ticks.copy()
    sort_in_parallel(sorted_ticks)
    sorted_ticks = sorted_ticks[np.searchsorted(sorted_ticks, NO_TIME, side="right") :]
    index_ranges = _find_period_ranges(sorted_ticks, times.axis, options)

    # From boundary i on, rows have code i + 1.
    boundaries, codes = [NO_TIME + 1], [UNUSED_CODES["no_time"], UNUSED_CODES["before_train"]]
    for split, (start, stop) in enumerate(index_ranges):
        boundaries += [int(sorted_ticks[start]), int(sorted_ticks[stop - 1]) + 1]
        codes += [split, UNUSED_CODES["gap"]]
    boundary_array, code_array = np.array(boundaries[:-1], np.int64), np.array(codes, np.uint8)
    row_splits = np.empty(len(times.ticks), np.uint8)
    for chunk in iterate_chunks(len(row_splits)):
        row_splits[chunk] = code_array.take(np.searchsorted(boundary_array, times.ticks[chunk], side="right"))
    time_ranges = [
        _format_range(times.axis, sorted_ticks[start], sorted_ticks[stop - 1]) for start, stop in index_ranges
    ]
    return Periods(row_splits, time_ranges)


def _format_range(axis: TimeAxis, first_tick: int, last_tick: int) -> tuple[str, str, str | None]:
    dates = (
        None
        if axis.unix_decimals is None
        else f"{axis.format_unix_date(first_tick)} to {axis.format_unix_date(last_tick)}"
    )
    return axis.format_tick(first_tick), axis.format_tick(last_tick), dates


def _find_period_ranges(sorted_ticks: IntArray, axis: TimeAxis, options: SplitOptions) -> list[tuple[int, int]]:
    """Return each period's range of indices into `sorted_ticks`. They are found from the last period to the first."""
    config, row_count = options.sampling, len(sorted_ticks)
    if not options.since:
        config.validate_row_count(row_count)
    ranges: list[tuple[int, int]] = []
    stop, training_count = row_count, config.train.count_rows(row_count) if config.train else row_count
    for split, name in reversed(list(enumerate(config.split_names))):
        since = None if ranges else options.since
        if since:
            start = _find_start_since(sorted_ticks, axis, since)
        elif name in config.held_out_sizes:
            start = _find_start(
                sorted_ticks, stop - config.held_out_sizes[name].count_rows(row_count), stop, split, name
            )
        else:
            start = _find_start(sorted_ticks, stop - min(stop, training_count) // (split + 1), stop, split, name)
            training_count = max(1, training_count - (stop - start))
        ranges.append((start, stop))
        stop = start
        if options.gap:
            stop = int(np.searchsorted(sorted_ticks, axis.subtract_gap(since or int(sorted_ticks[start]), options.gap)))
    return ranges[::-1]


def _find_start_since(sorted_ticks: IntArray, axis: TimeAxis, since: str) -> int:
    start = int(np.searchsorted(sorted_ticks, axis.parse_time(since)))
    if not 0 < start < len(sorted_ticks):
        first, last = axis.describe_tick(sorted_ticks[0]), axis.describe_tick(sorted_ticks[-1])
        cause = t"--since {since} leaves a split empty: the times run from {first} to {last}."
        raise InfeasibleSplitError(cause, "Name one between.", value=since)
    return start


def _find_start(sorted_ticks: IntArray, target: int, stop: int, earlier_period_count: int, name: str) -> int:
    """Return the index nearest to `target` that divides no equal times, and leaves a time for each earlier period."""
    min_start = 0
    for _ in range(earlier_period_count):
        min_start = (
            int(np.searchsorted(sorted_ticks, sorted_ticks[min_start], side="right")) if min_start < stop else stop
        )
    if min_start >= stop:
        raise InfeasibleSplitError(
            f"Too few different times are left for {name} and the splits before it, "
            "since equal times are never divided.",
            t"Ask for fewer or smaller splits, or a shorter --gap.",
        )
    tick = sorted_ticks[min(max(target, min_start), stop - 1)]
    before, after = (int(np.searchsorted(sorted_ticks, tick, side=side)) for side in ("left", "right"))
    return after if after < stop and after - target < target - before else before
