"""Reading of a time column as ticks: integers that sort as the times do, and are equal only for equal times.

One scan parses each batch in the first format that matches it, and infers the format of the whole column. A second
scan is needed only if an ambiguous batch, such as one with no day above 12, was parsed in another format.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import combinations

import numpy as np
import polars as pl

from splitkit.core.arrays import ArrayBuilder, IntArray
from splitkit.errors import InvalidInputError, InvalidOptionError, Option
from splitkit.values.date_syntax import ISO_FORMAT, MAX_TWO_DIGIT_YEAR_SPAN_SECONDS, has_zone
from splitkit.values.datetimes.batch_parsing import NUMBER_FORMAT, TimeBatch, parse_time_batch
from splitkit.values.datetimes.format_inference import TimeFormatInferrer
from splitkit.values.datetimes.numeric_dates import merge_date_samples, validate_numeric_order
from splitkit.values.datetimes.tick_encoding import EncodedTimes, compute_nonzero_range, rescale_in_place
from splitkit.values.datetimes.time_axis import UNIX_UNIT_NAMES, TimeAxis, detect_unix_unit

# Calls a function on each batch of the column, on any thread or worker, and yields the results in row order.
type TimeScanner = Callable[[Callable[[pl.Series], TimeBatch]], Iterable[TimeBatch]]
# The label of an input for error messages, which may be empty, its scanner, and its row count if that is known.
type TimeInput = tuple[str, TimeScanner, int | None]

# From 1990 to 2039. The range is narrow, because ids and amounts are numbers too.
_RECENT_SECONDS_RANGE = (6.3e8, 2.2e9)
# From 1979 to 2103. The placeholder 9999-12-31 in seconds equals a time of 1978 in milliseconds.
_MIXED_UNIT_SECONDS_RANGE = (Decimal("3e8"), Decimal("4.2e9"))


@dataclass(frozen=True)
class TimeColumn:
    """The parsed time column of one input."""

    ticks: IntArray
    """One int64 for each row, which is NO_TIME if the row has no time."""
    axis: TimeAxis


@dataclass(frozen=True)
class _ScannedTimes:
    """The result of one scan of one input."""

    inferrer: TimeFormatInferrer
    ticks: IntArray
    batches: list[EncodedTimes]
    """Views of `ticks`, each with the scale of its batch."""
    applied_formats: set[str]
    """The formats in which the text batches were parsed."""


def parse_time_columns(column: str, inputs: Sequence[TimeInput], time_format: str | None) -> list[TimeColumn]:
    """Parse `column` in each of `inputs` onto one axis, so that the ticks of all inputs are comparable."""
    scans = [_scan_input(column, time_input, time_format) for time_input in inputs]
    inferrers = [scan.inferrer for scan in scans]
    if time_format:
        _validate_time_format(column, inferrers, time_format)
    formats_by_input = [inferrer.select_formats(inferrers) for inferrer in inferrers]
    is_calendar = _has_calendar_values(column, inferrers)

    for index, formats in enumerate(formats_by_input):
        if formats and scans[index].applied_formats != {formats[0]}:
            scans[index] = _scan_input(column, inputs[index], time_format, inferred_format=formats[0])
        if formats and "%y" in formats[0] and not time_format:
            _reject_ambiguous_century(scans[index])

    unix_decimals = None if is_calendar else _infer_unix_unit(column, scans)
    scale = rescale_in_place([*scan.batches for scan in scans])
    all_formats = frozenset({*formats for formats in formats_by_input})
    has_typed_zone = any(getattr(dtype, "time_zone", None) for inferrer in inferrers for dtype in inferrer.dtypes)
    is_zoned = has_typed_zone or any(map(has_zone, all_formats))
    axis = TimeAxis(column, scale, is_calendar, is_zoned, unix_decimals, all_formats, time_format)
    return [TimeColumn(scan.ticks, axis) for scan in scans]


def is_time_sample(sample: pl.Series) -> bool:
    """Return whether `sample` holds typed dates, dates in text, or recent Unix times."""
    batch = parse_time_batch(sample, None)
    if batch.dtype in (pl.Date, pl.Datetime) or any(candidate != NUMBER_FORMAT for candidate in batch.formats):
        return True
    return batch.dtype != pl.Duration and detect_unix_unit([batch.times], _RECENT_SECONDS_RANGE) is not None


def _scan_input(
    column: str, time_input: TimeInput, time_format: str | None, inferred_format: str | None = None
) -> _ScannedTimes:
    """Parse the batches of one input into one array of ticks, and collect the evidence of their format."""
    input_label, scan_batches, row_count = time_input
    column_label = f"The time column {column!r}" + (f" of {input_label}" if input_label else "")
    inferrer = TimeFormatInferrer(column_label, time_format)
    builder = ArrayBuilder(np.int64, row_count or 0)
    offsets, scales = [0], []
    applied_formats: set[str] = set()
    for batch in scan_batches(partial(parse_time_batch, time_format=time_format, inferred_format=inferred_format)):
        inferrer.add_batch(batch)
        builder.append(batch.times.ticks)
        offsets.append(offsets[-1] + len(batch.times.ticks))
        scales.append(batch.times.scale)
        applied_formats.update(batch.formats[:1])
    ticks = builder.finish()
    batches = [EncodedTimes(ticks[offsets[index] : offsets[index + 1]], scale) for index, scale in enumerate(scales)]
    return _ScannedTimes(inferrer, ticks, batches, applied_formats)


def _validate_time_format(column: str, inferrers: Sequence[TimeFormatInferrer], time_format: str) -> None:
    """Raise if `time_format` matches no input that has text, or if typed dates contradict it."""
    text_inferrers = [inferrer for inferrer in inferrers if inferrer.formats]
    if text_inferrers and not any(time_format in inferrer.formats for inferrer in text_inferrers):
        raise text_inferrers[0].build_mismatch_error()
    # An ISO format is accepted without text, because type inference converts such text to dates.
    is_unused = not text_inferrers and not time_format.startswith((ISO_FORMAT, "%F", "%+"))
    for inferrer in inferrers:
        # Type inference parses 2020-03-04 as 4 March. Only a day above 12 proves that the day was not first.
        may_be_transposed = time_format.startswith("%Y-%d") and 0 < inferrer.max_day <= 12
        if may_be_transposed or (inferrer.dtypes and is_unused):
            raise InvalidOptionError(
                t"{inferrer.column_label} is typed as dates or durations, so {Option('--time-format', time_format)} "
                t"does not apply to it.",
                t"Remove --time-format, or add {Option('--text', column)} if the file has text in that format.",
            )


def _has_calendar_values(column: str, inferrers: Sequence[TimeFormatInferrer]) -> bool:
    """Return True if the inputs hold dates, and False if they hold numbers. Raise if they hold both or neither."""
    label_by_is_calendar: dict[bool, str] = {}
    for inferrer in inferrers:
        for dtype in inferrer.dtypes:
            label_by_is_calendar[dtype in (pl.Date, pl.Datetime)] = inferrer.column_label
        if inferrer.formats:
            label_by_is_calendar[NUMBER_FORMAT not in inferrer.formats] = inferrer.column_label
    if not label_by_is_calendar:
        cause = f"The time column {column!r} is empty."
        raise InvalidInputError(cause, t"Give --time a column that holds times.", flag="--time", value=column)
    if len(label_by_is_calendar) > 1:
        raise InvalidInputError(
            f"Cannot compare numbers with dates. {label_by_is_calendar[False]} holds numbers. "
            f"{label_by_is_calendar[True]} holds dates.",
            t"Store both in one type, or give the format of the numbers, such as {Option('--time-format', '%s')} for "
            t"Unix seconds.",
        )
    return True in label_by_is_calendar


def _reject_ambiguous_century(scan: _ScannedTimes) -> None:
    min_seconds, max_seconds = compute_nonzero_range(scan.batches)
    if max_seconds - min_seconds > MAX_TWO_DIGIT_YEAR_SPAN_SECONDS:
        raise InvalidInputError(
            f"{scan.inferrer.column_label} has two-digit years, as in {scan.inferrer.first_text!r}, that span over "
            "70 years, so their century is ambiguous.",
            t"Write the years in full, or give --time-format with %y to read them as 1970 to 2069.",
        )


def _infer_unix_unit(column: str, scans: Sequence[_ScannedTimes]) -> int | None:
    """Return the decimals of the unit if the numbers are Unix times. Raise if their numeric order can be wrong."""
    date_samples = merge_date_samples([*scan.inferrer.numeric_dates for scan in scans])
    is_float = any(dtype.is_float() or dtype.is_decimal() for scan in scans for dtype in scan.inferrer.dtypes)
    validate_numeric_order(column, date_samples, is_float=is_float)
    if date_samples:
        return None
    batches = [*scan.batches for scan in scans]
    if (decimals := detect_unix_unit(batches)) is not None:
        return decimals
    input_units = {unit for scan in scans if (unit := detect_unix_unit(scan.batches)) is not None}
    if mixed_units := (sorted(input_units) if len(input_units) > 1 else _find_mixed_units(batches)):
        raise InvalidInputError(
            f"The time column {column!r} holds Unix times in different units: "
            f"{' and '.join(UNIX_UNIT_NAMES[unit] for unit in mixed_units)}.",
            "Convert them to one unit.",
        )
    return None


def _find_mixed_units(batches: Sequence[EncodedTimes]) -> Sequence[int]:
    """Find two units that each have more values than lie between their ranges. A wide counter fills that interval."""
    bounds = [seconds.scaleb(unit) for unit in UNIX_UNIT_NAMES for seconds in _MIXED_UNIT_SECONDS_RANGE]
    _, max_value = compute_nonzero_range(batches)
    if max_value < bounds[2]:  # No value reaches the range of milliseconds.
        return ()
    cumulative_counts = [
        sum(int(np.count_nonzero(batch.ticks < batch.scale.find_lower_bound(bound))) for batch in batches)
        for bound in bounds
    ]
    # Item 2 * i is the count in the range of unit i, and item 2 * i + 1 the count up to the next range.
    counts = np.diff(cumulative_counts)
    for (coarse_index, coarse_unit), (fine_index, fine_unit) in combinations(enumerate(UNIX_UNIT_NAMES), 2):
        if counts[2 * coarse_index + 1 : 2 * fine_index].sum() < min(counts[2 * coarse_index], counts[2 * fine_index]):
            return coarse_unit, fine_unit
    return ()
