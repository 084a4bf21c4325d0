"""Encoding of a column as named classes, for stratification and for scores by class.

Each label is a class. Continuous numbers and dates are binned by quantiles. `prepare_label_batch` reduces each batch
during the scan, and `build_class_labels` combines the results.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from splitkit.core.arrays import AnyArray, ArrayBuilder, IntArray, iterate_chunks
from splitkit.core.parallel import map_in_parallel
from splitkit.errors import InvalidInputError, Option
from splitkit.values.date_syntax import MAX_TWO_DIGIT_YEAR_SPAN_SECONDS, MISSING_TIMES, SECONDS_PER_DAY, match_formats
from splitkit.values.normalization import normalize_values
lazy from splitkit.values.datetimes.text_parsing import parse_dates

_MAX_CLASS_COUNT = 100_000
_BIN_COUNT = 10
# A column with at most this many distinct values is never binned.
_MAX_DISCRETE_VALUE_COUNT = 20
# A value with fewer rows is rare.
_MIN_FREQUENT_ROW_COUNT = 5
_MISSING_CLASS = "(missing)"

# A dictionary encoding: the distinct labels, and each item's index among them.
type EncodedLabels = tuple[list[str | None], IntArray]


@dataclass(frozen=True)
class ClassLabels:
    """The class or classes of each row, in one column."""

    column: str
    names: list[str]
    """The class names, in an order that does not depend on the order of the rows."""
    codes: IntArray
    """Each row's index in `names`. A list column has one code for each label, in row order."""
    by_quantiles: bool = False
    labels_per_row: IntArray | None = None
    """The label counts of a list column. None of them is zero, because a row without labels has the missing class."""

    @property
    def is_list(self) -> bool:
        return self.labels_per_row is not None

    def expand_to_labels(self, row_values: AnyArray) -> AnyArray:
        """Repeat each row's item of `row_values` once for each of its labels, to align them with `codes`."""
        return row_values if self.labels_per_row is None else row_values.repeat(self.labels_per_row)


@dataclass(frozen=True)
class _ListLabelBatch:
    labels: EncodedLabels
    labels_per_row: IntArray


@dataclass(frozen=True)
class _TextLabelBatch:
    """Labels that are binned by quantiles if all of them are dates."""

    labels: EncodedLabels


type LabelBatch = pl.Series | EncodedLabels | _ListLabelBatch | _TextLabelBatch


def encode_labels(values: pl.Series) -> EncodedLabels:
    """Return the distinct labels of `values` as text, and each row's index among them."""
    if values.dtype.is_nested() or values.dtype == pl.Binary:
        cause = f"A column of type {values.dtype} cannot give classes."
        raise InvalidInputError(cause, "Name a column with one label per row.")
    distinct_values = values.unique()
    indices = pl.int_range(len(distinct_values), eager=True)
    codes = values.replace_strict(distinct_values, indices, return_dtype=pl.UInt32)
    names = distinct_values if values.dtype == pl.String else normalize_values(distinct_values, exact=True)
    return names.to_list(), codes.to_numpy()


def prepare_label_batch(values: pl.Series, as_text: bool) -> LabelBatch:
    """Reduce one batch to what `build_class_labels` needs. With `as_text`, each value is a class, and none is binned.

    Numbers and typed dates are returned unchanged, because only the whole column shows whether they are continuous.
    """
    if isinstance(values.dtype, pl.Array):
        values = values.arr.to_list()
    if isinstance(values.dtype, pl.List):
        return _encode_list_labels(values)
    if not as_text and (values.dtype.is_numeric() or values.dtype.is_temporal()):
        return values
    labels = _encode_scalar_labels(values)
    return _TextLabelBatch(labels) if not as_text and values.dtype in (pl.String, pl.Categorical, pl.Enum) else labels


def _encode_scalar_labels(values: pl.Series) -> EncodedLabels:
    return encode_labels(values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum, pl.Null) else values)


def _encode_list_labels(lists: pl.Series) -> _ListLabelBatch:
    """Encode the distinct labels of each list. An empty or null list gets one null label."""
    if isinstance(lists.dtype, pl.List) and (lists.dtype.inner.is_nested() or lists.dtype.inner == pl.Binary):
        cause = f"A column of type {lists.dtype} cannot give classes."
        raise InvalidInputError(cause, "Name a column of labels or of label lists.")
    lists = lists.list.drop_nulls().list.unique()
    labels = lists.explode(empty_as_null=True, keep_nulls=True)
    labels_per_row = lists.list.len().fill_null(1).clip(lower_bound=1)
    return _ListLabelBatch(_encode_scalar_labels(labels), labels_per_row.to_numpy())


def build_class_labels(column: str, batches: list[LabelBatch]) -> ClassLabels:
    """Combine the results of `prepare_label_batch`, in row order, into the classes of `column`."""
    if list_batches := [batch for batch in batches if isinstance(batch, _ListLabelBatch)]:
        classes = _merge_labels(column, (batch.labels for batch in list_batches))
        return replace(classes, labels_per_row=np.concatenate([batch.labels_per_row for batch in list_batches]))
    if text_batches := [batch.labels for batch in batches if isinstance(batch, _TextLabelBatch)]:
        return _bin_text_dates(column, text_batches) or _merge_labels(column, text_batches)
    numeric_batches = [batch for batch in batches if isinstance(batch, pl.Series)]
    if not numeric_batches:
        return _merge_labels(column, (batch for batch in batches if isinstance(batch, tuple)))
    values = pl.concat(numeric_batches)
    if values.dtype.is_float() or values.dtype.is_decimal():
        values = values.cast(pl.Float64).fill_nan(None)
    return _bin_if_continuous(column, values) or _merge_labels(
        column, map_in_parallel(lambda chunk: encode_labels(values[chunk]), iterate_chunks(len(values)))
    )


def _bin_text_dates(column: str, batches: list[EncodedLabels]) -> ClassLabels | None:
    """Bin text by quantiles as typed dates are. Return None if it has other values, or if its dates are classes."""
    first_label = next(
        (name for names, _ in batches for name in names if name and name.strip() not in MISSING_TIMES), ""
    )
    if not match_formats(first_label.strip()):
        return None
    labels_by_batch = [pl.Series(names, dtype=pl.String).str.strip_chars() for names, _ in batches]
    labels = pl.concat(labels_by_batch).drop_nulls().unique()
    labels = labels.filter(~labels.is_in(MISSING_TIMES))
    microseconds_by_format = {
        str(date_format): rows.sort("index")["microseconds"]
        for (date_format,), rows in parse_dates(labels).drop_nulls().group_by("date_format")
        if len(rows) == len(labels)
    }
    if not microseconds_by_format:
        return None
    date_format, microseconds = min(microseconds_by_format.items())
    dates = microseconds.cast(pl.Datetime("us"))
    if (microseconds % (SECONDS_PER_DAY * 10**6) == 0).all():
        dates = dates.cast(pl.Date)
    row_labels = pl.concat(names.gather(codes) for names, (_, codes) in zip(labels_by_batch, batches, strict=True))
    classes = _bin_if_continuous(column, row_labels.replace_strict(labels, dates, default=None))

    # Ambiguity matters only if the dates are binned, because otherwise each label is a class in any format.
    has_ambiguous_century = (
        "%y" in date_format and np.ptp(microseconds.to_numpy()) > MAX_TWO_DIGIT_YEAR_SPAN_SECONDS * 10**6
    )
    if classes and (has_ambiguous_century or not all(map(microseconds.equals, microseconds_by_format.values()))):
        ambiguity = "century" if has_ambiguous_century else f"format ({' or '.join(sorted(microseconds_by_format))})"
        raise InvalidInputError(
            f"{column!r} holds dates such as {labels.min()!r}, but their {ambiguity} is ambiguous, so they cannot be "
            "divided into ranges.",
            t"Write them as 2020-12-25, or add {Option('--text', column)} to make each value a class.",
        )
    return classes


def _is_continuous(sorted_values: AnyArray) -> bool:
    """Return whether values are measurements, and not class ids.

    Integers are class ids unless many rows have a rare one, or they have a sparse tail, as counts and prices do.
    """
    run_ends = np.flatnonzero(sorted_values[1:] != sorted_values[:-1])
    row_counts = np.diff(run_ends, prepend=-1, append=len(sorted_values) - 1)
    distinct_count = len(row_counts)
    if distinct_count <= _MAX_DISCRETE_VALUE_COUNT:
        return False
    has_fractions = sorted_values.dtype.kind == "f" and (sorted_values != np.floor(sorted_values)).any()
    rare_mask = row_counts < _MIN_FREQUENT_ROW_COUNT
    is_sparse = rare_mask.mean() > 0.1 and float(sorted_values[-1]) - float(sorted_values[0]) > 5 * distinct_count
    has_many_rare_rows = row_counts[rare_mask].sum() > 0.1 * len(sorted_values)
    return bool(has_fractions or is_sparse or distinct_count > _MAX_CLASS_COUNT or has_many_rare_rows)


def _bin_if_continuous(column: str, values: pl.Series) -> ClassLabels | None:
    """Apply equal-frequency binning, or return None if `values` are discrete. Equal values always share a bin."""
    sorted_values = np.sort(values.drop_nulls().to_physical().to_numpy())
    if not _is_continuous(sorted_values):
        return None
    bin_maxima = np.unique(sorted_values[np.arange(1, _BIN_COUNT + 1) * len(sorted_values) // _BIN_COUNT - 1])
    bin_minima = sorted_values[np.concatenate([[0], np.searchsorted(sorted_values, bin_maxima[:-1], side="right")])]

    def format_bounds(bounds: AnyArray) -> Iterable[str]:
        if values.dtype.is_float():
            return [f"{bound:.4g}" for bound in bounds]
        return normalize_values(pl.Series(bounds).cast(values.dtype), exact=True)

    names = list(map("{} to {}".format, format_bounds(bin_minima), format_bounds(bin_maxima), strict=True))
    if len(set(names)) < len(names):  # Rounding to four digits has made two names equal.
        names = [f"{minimum} to {maximum}" for minimum, maximum in zip(bin_minima, bin_maxima, strict=True)]
    numbers = values.to_physical().fill_null(0).to_numpy()
    codes = np.zeros(len(values), np.uint8)
    for maximum in bin_maxima[:-1]:
        codes += numbers > maximum
    if values.null_count():
        codes[values.is_null().to_numpy()] = len(names)
        names.append(_MISSING_CLASS)
    return ClassLabels(column, names, codes, by_quantiles=True)


def _merge_labels(column: str, batches: Iterable[EncodedLabels]) -> ClassLabels:
    """Merge the dictionaries of `batches` into one that is sorted, and translate their codes."""
    code_by_name: dict[str, int] = {}
    codes = ArrayBuilder(np.uint32)
    for batch_names, batch_codes in batches:
        merged_codes = [code_by_name.setdefault(name or _MISSING_CLASS, len(code_by_name)) for name in batch_names]
        if len(code_by_name) > _MAX_CLASS_COUNT:
            cause = f"{column!r} has over {_MAX_CLASS_COUNT:,} different values."
            raise InvalidInputError(cause, "Name a column of labels.", value=column)
        codes.append(np.array(merged_codes, np.uint32).take(batch_codes))
    # Integers come first, by value, and then the other names, by text.
    names = sorted(code_by_name, key=lambda name: (0, len(name), name) if name.isdecimal() else (1, 0, name))
    rank_by_code = np.empty(len(names), np.min_scalar_type(len(names)))
    rank_by_code[[code_by_name[name] for name in names]] = np.arange(len(names))
    return ClassLabels(column, names, rank_by_code[codes.finish()])
