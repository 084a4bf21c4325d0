"""Profiling one column: its statistics, its role (key, classes, measurement, time) and its placeholder values.

A placeholder, such as "unknown", stands for a missing value, and would link rows that have nothing in common.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from splitkit.core.arrays import HashArray, IntArray
from splitkit.graph.histogram import SizeHistogram
from splitkit.keys.definitions import format_hash_literal
from splitkit.keys.key_hashes import KeyHashes
from splitkit.keys.lookup import MAX_DISPLAYED_LENGTH
from splitkit.profiling.column_scan import EncodedColumn, TableField
from splitkit.profiling.integer_heuristics import rate_integer_values
from splitkit.profiling.key_heuristics import (
    MAX_CLASS_COUNT,
    KeyLikelihood,
    TextSample,
    rate_text_values,
    score_column_name,
)
from splitkit.profiling.value_counts import ValueCounts, compute_component_sizes
from splitkit.results.profile_report import ColumnRole
from splitkit.sampling.giant_detection import GIANT_PERCENT
from splitkit.values.date_syntax import COMPACT_DATE
from splitkit.values.datetimes.reader import is_time_sample
from splitkit.values.hashing import hash_values
from splitkit.values.literals import MISSING_WORDS

# No smaller number is a recent Unix time.
MIN_UNIX_TIME = 6e8
MIN_COMPACT_DATE = 19000101
MAX_PLACEHOLDER_COUNT = 4
MIN_FREQUENT_PHRASE_ROW_COUNT = 10

# NaT is case-sensitive, because Nat is a name, and ignoring a real value would cause a leak.
_MISSING_WORD = "|".join("(?-i:NaT)" if word == "NaT" else re.escape(word) for word in MISSING_WORDS)
_PLACEHOLDER_PATTERN = re.compile(
    rf"\W+|00+|-1|-9+|9{{4,}}|[0-]{{8,}}|\W*(?:{_MISSING_WORD}|n\.a\.|nil|undefined|unknown|unk|missing|empty|tbd"
    r"|anonymous|guest|deleted|removed|untitled|not (?:available|applicable|given|specified|provided))\W*",
    re.IGNORECASE,
)
_PLACEHOLDER_SUBSTRING_PATTERN = re.compile(
    r"no[-_ ]?(?:photo|image|img|pic|cover|avatar|thumb|title|description|reply|e?mail)"
    r"|placeholder|default|missing|unknown|blank|dummy|not[-_ ]?(?:found|available)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class PlaceholderValue:
    literal: str
    """The value as --ignore accepts it."""
    row_count: int


@dataclass(frozen=True)
class ColumnProfile:
    """What is known of one field. The attributes with defaults are set only for the roles "key" and "unique"."""

    field: TableField
    dtype: pl.DataType
    role: ColumnRole
    component_sizes: SizeHistogram
    """The components with this column as the only key, and no value ignored."""
    value_count: int
    """The number of values that are not missing."""
    distinct_count: int
    min_frequency: int
    sample: pl.Series
    text_sample: TextSample | None
    likelihood: KeyLikelihood = KeyLikelihood.NO
    example: str = ""
    placeholders: tuple[PlaceholderValue, ...] = ()
    sketch: HashArray | None = None
    """The smallest hashes (a bottom-k sketch), which are a uniform sample of the distinct values."""
    value_range: tuple[float, float] | None = None
    """The minimum and the maximum of a numeric column."""

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def scale(self) -> str | None:
        """The maximum to two significant digits, for a numeric key whose name does not suggest an ID."""
        if self.value_range and self.role == "key" and score_column_name(self.name) <= 0:
            return f"{self.value_range[1]:.1e}"
        return None


def profile_column(column: EncodedColumn, row_count: int) -> tuple[ColumnProfile, KeyHashes | None]:
    """Return the profile of `column`, and if its role is "key" also its hashes, without those of placeholders."""
    profiler = _ColumnProfiler(column, row_count)
    counts, row_indices = profiler.counts, column.row_indices
    has_multivalued_rows = row_indices is not None and (row_indices[1:] == row_indices[:-1]).any()
    if has_multivalued_rows:
        component_sizes = compute_component_sizes([column.to_key_hashes()], row_count)
    else:
        component_sizes = counts.to_component_sizes(row_count)
    profile = ColumnProfile(
        field=column.field,
        dtype=column.dtype,
        role=profiler.infer_role(component_sizes),
        component_sizes=component_sizes,
        value_count=counts.total_count,
        distinct_count=counts.distinct_count,
        min_frequency=int(counts.histogram.sizes[0]) if counts.distinct_count else 0,
        sample=column.sample,
        text_sample=profiler.text_sample,
    )
    if profile.role not in ("key", "unique"):
        return profile, None

    real_values = profiler.counts_without_placeholders.values
    value_range = (float(real_values[0]), float(real_values[-1])) if column.is_numeric else None
    profile = replace(profile, sketch=column.compute_sketch(real_values), value_range=value_range)
    if profile.role == "unique":
        return replace(profile, likelihood=KeyLikelihood.LIKELY, example=profiler.format_example(0)), None

    placeholder_indices = profiler.placeholder_indices
    placeholders = tuple(map(profiler.build_placeholder, placeholder_indices))
    key_hashes = column.to_key_hashes()
    if placeholders:
        key_hashes = key_hashes.mask_pairs(~np.isin(column.codes, counts.values[placeholder_indices]))
    top_indices = counts.find_most_frequent(len(placeholders) + 1)
    example = profiler.format_example(next(index for index in top_indices if index not in placeholder_indices))
    return replace(profile, likelihood=profiler.likelihood, example=example, placeholders=placeholders), key_hashes


class _ColumnProfiler:
    """Computes the properties of a column lazily, since most roles need only a few. Indices refer to `counts`."""

    def __init__(self, column: EncodedColumn, row_count: int) -> None:
        self._column, self._row_count = column, row_count
        self.counts = ValueCounts.from_values(column.codes)
        self.text_sample = TextSample.from_series(column.sample) if column.sample.dtype == pl.String else None

    def infer_role(self, component_sizes: SizeHistogram) -> ColumnRole:
        """Return the first role that fits. A column with fractional numbers is never "key" or "unique"."""
        column, distinct_count, text_sample = self._column, self.counts.distinct_count, self.text_sample
        if not distinct_count:
            return "empty"
        if distinct_count > 1 and self._has_times():
            return "time"
        has_amounts = (
            self._has_fractions()
            or column.dtype in (pl.Time, pl.Duration)
            or bool(text_sample and text_sample.has_amounts)
        )
        if component_sizes.max_size == 1:
            return "measurement" if has_amounts else "unique"
        if not has_amounts and distinct_count > 1 and self.likelihood.is_key(column.field.name):
            return "key"
        has_numbers = has_amounts or column.is_numeric or bool(text_sample and text_sample.has_integers)
        has_classes = distinct_count <= (2 if has_amounts else MAX_CLASS_COUNT)
        return "measurement" if has_numbers and not has_classes else "classes"

    def _has_fractions(self) -> bool:
        """Return whether any value is a float that int64 cannot represent."""
        values = self.counts.values
        if values.dtype.kind != "f":
            return False
        return not (max(-values[0], values[-1]) < 2.0**63 and (values == np.floor(values)).all())

    def _has_times(self) -> bool:
        """Detect dates and timestamps: typed, as text or as numbers. Integers under the name of an ID are not times."""
        column, values, text_sample = self._column, self.counts.values, self.text_sample
        if column.dtype in (pl.Date, pl.Datetime):
            return True
        has_id_name = score_column_name(column.field.name) > 0
        if text_sample:
            if text_sample.has_integers and has_id_name:
                return False
            has_digits = all(any(map(str.isdecimal, text)) for text in text_sample.texts[:3])
            is_plausible = text_sample.mean_length < 45 and has_digits
            return text_sample.has_dates or (is_plausible and is_time_sample(pl.Series(text_sample.texts)))
        if not column.dtype.is_numeric() or not column.is_numeric or values[-1] < MIN_COMPACT_DATE or has_id_name:
            return False
        is_unix_time = values[-1] > MIN_UNIX_TIME and is_time_sample(pl.Series(values[[0, 1, -1]]))
        return is_unix_time or self._has_compact_dates()

    def _has_compact_dates(self) -> bool:
        """Return whether all values are compact dates, such as 20240131 or 202401311200."""
        values = self.counts.values
        if not np.isfinite(values[[0, -1]]).all() or not re.fullmatch(COMPACT_DATE, str(int(values[0]))):
            return False
        texts = pl.Series(values).cast(pl.Int64, strict=False).cast(pl.String)
        return texts.fill_null("").str.contains(f"^{COMPACT_DATE}$").all()

    @cached_property
    def likelihood(self) -> KeyLikelihood:
        """How strongly the values, placeholders aside, indicate a key."""
        column, counts = self._column, self.counts
        if counts.distinct_count <= MAX_CLASS_COUNT and counts.total_count < self._row_count / 2:
            return KeyLikelihood.NO
        if column.is_numeric:
            return rate_integer_values(self.counts_without_placeholders, column.codes)
        if not self.text_sample or not self.text_sample.has_integers:
            return rate_text_values(self.counts_without_placeholders, self.text_sample)
        # So small a sample cannot show the distribution of the integers.
        if len(column.sample) < counts.distinct_count:
            return KeyLikelihood.LIKELY
        integers = column.sample.str.strip_chars().cast(pl.Int64, strict=False).drop_nulls().to_numpy()
        return rate_integer_values(ValueCounts.from_values(integers), integers)

    @cached_property
    def counts_without_placeholders(self) -> ValueCounts:
        return self.counts.drop_values(self.placeholder_indices)

    @cached_property
    def placeholder_indices(self) -> IntArray:
        """The frequent values that read as placeholders, and at most one that is an outlier by frequency.

        Ignoring a real value would cause a leak, so a value that is merely popular does not qualify.
        """
        counts = self.counts
        top_indices = counts.find_most_frequent(MAX_PLACEHOLDER_COUNT + 1)
        frequencies = counts.frequencies[top_indices].tolist()
        other_mean = (counts.total_count - sum(frequencies[:-1])) / (counts.distinct_count - len(top_indices) + 1)
        # Among few values, a dominant one is a majority class.
        if counts.distinct_count <= MAX_CLASS_COUNT or frequencies[0] < 3 * other_mean:
            return top_indices[:0]

        texts = [self._find_text(index) for index in top_indices]
        placeholder_mask = np.array(
            [
                frequency >= 3 * other_mean and _is_placeholder_text(text, frequency)
                for text, frequency in zip(texts, frequencies, strict=True)
            ]
        )
        other_ranks = np.flatnonzero(~placeholder_mask)
        if len(other_ranks) > 1 and frequencies[other_ranks[0]] >= 10 * max(2, frequencies[other_ranks[1]]):
            outlier, runner_up = other_ranks[:2]
            percent = 100 * frequencies[outlier] / counts.total_count
            placeholder_mask[outlier] = percent > GIANT_PERCENT or (
                percent > 1 and _has_atypical_format(texts[outlier], texts[runner_up])
            )
        return top_indices[placeholder_mask]

    @cached_property
    def _sample_hashes(self) -> HashArray:
        return hash_values(self._column.sample)

    def _find_text(self, index: int) -> str | None:
        """Return the value at `index` as text, or None if it is binary or is not in the sample."""
        code = self.counts.values[index]
        if self._column.is_numeric:
            return str(int(code))
        if not self.text_sample:
            return None
        sample_indices = np.flatnonzero(self._sample_hashes == code)
        return str(self._column.sample[int(sample_indices[0])]) if len(sample_indices) else None

    def format_example(self, index: int) -> str:
        """Format the value at `index`. For a text that is unique or not sampled, format the first sampled text."""
        if not self.text_sample:
            return self._find_text(index) or "<bytes>"
        text = self._find_text(index) if self.counts.frequencies[index] > 1 else None
        return (text or next(iter(self.text_sample.texts), ""))[:MAX_DISPLAYED_LENGTH]

    def build_placeholder(self, index: int) -> PlaceholderValue:
        """Describe the value at `index`, by its hash if a user could not type it."""
        literal = self._find_text(index)
        if not literal or len(literal) > MAX_DISPLAYED_LENGTH or not literal.isprintable():
            literal = format_hash_literal(int(self.counts.values[index]))
        return PlaceholderValue(literal, int(self.counts.frequencies[index]))


def _is_placeholder_text(text: str | None, row_count: int) -> bool:
    if text is None:
        return False
    # Substrings count only in short and frequent values, because a sentence may mention that something is missing.
    is_frequent_phrase = row_count >= MIN_FREQUENT_PHRASE_ROW_COUNT and text.count(" ") < 4
    return bool(
        _PLACEHOLDER_PATTERN.fullmatch(text.strip())
        or (is_frequent_phrase and _PLACEHOLDER_SUBSTRING_PATTERN.search(text))
    )


def _has_atypical_format(text: str | None, typical_text: str | None) -> bool:
    """Return whether `text` has another arrangement of words, numbers and punctuation than `typical_text`."""
    # So frequent a binary value is a stock image. Zero has the format of an ID, but may stand for a missing one.
    if text is None or typical_text is None or text == "0":
        return True
    return _compute_format_signature(text) != _compute_format_signature(typical_text)


def _compute_format_signature(text: str) -> str:
    """Replace each run of words with "a", and each token that contains a digit with "0"."""
    return re.sub(r"\w*[0-9]\w*", "0", re.sub(r"\b[^\W0-9]+(?: [^\W0-9]+)*\b", "a", text))
