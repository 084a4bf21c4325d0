"""Columns of truth and predictions: their validation, and their conversion to numbers, probabilities or labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from splitkit.core.arrays import BoolArray, Float64Array, IntArray
from splitkit.errors import InvalidInputError, Message, Option
from splitkit.values.class_labels import encode_labels
from splitkit.values.normalization import normalize_values

MAX_MAGNITUDE = 1e60
MAX_LISTED_LABEL_COUNT = 10
# A label on fewer rows may be absent from the other column by chance.
MIN_FREQUENT_ROW_COUNT = 5
BOOLEAN_LABELS = frozendict(true="1", false="0")


def normalize_labels(original_texts: list[str | None]) -> list[str]:
    """Return the texts by which labels are compared, in which 1, 1.0, "1" and True are equal."""
    texts = normalize_values(pl.Series(original_texts, dtype=pl.String), exact=True).fill_null("")
    return [BOOLEAN_LABELS.get(text.lower(), text) for text in texts]


@dataclass(frozen=True)
class NormalizedLabels:
    """The dictionary-encoded labels of one column."""

    names: list[str]
    """The distinct normalized labels, sorted."""
    codes: IntArray
    """Each row's index in `names`."""
    original_texts: dict[str, str]
    """The text of each of `names` in the column."""

    def build_mask(self, name: str) -> BoolArray:
        """Mark the rows whose label is `name`, which need not occur in the column."""
        if name not in self.original_texts:
            return np.zeros(len(self.codes), bool)
        return np.asarray(self.codes == self.names.index(name))

    def recode_rows(self, code_by_name: dict[str, int]) -> IntArray:
        return np.array([code_by_name[name] for name in self.names], np.uint32)[self.codes]

    def find_most_frequent(self, candidate_names: set[str]) -> tuple[str, int]:
        """Return the most frequent of `candidate_names`, and its row count. A tie goes to the first in sorted order."""
        row_counts = dict(zip(self.names, np.bincount(self.codes).tolist(), strict=True))
        name = max(sorted(candidate_names), key=row_counts.__getitem__)
        return name, row_counts[name]

    def format_names(self, names: Iterable[str]) -> str:
        """List the original texts of the first few `names`, for a message."""
        texts = [repr(self.original_texts[name]) for name in sorted(names)]
        return ", ".join(texts if len(texts) <= MAX_LISTED_LABEL_COUNT else [*texts[:MAX_LISTED_LABEL_COUNT], "..."])


class ScoringColumn:
    """The truth or one model's predictions, with no missing values. Each conversion is validated at its first use."""

    def __init__(self, name: str, values: pl.Series) -> None:
        dtype = values.dtype
        if dtype.is_nested() or dtype == pl.Binary:
            raise InvalidInputError(
                f"{name!r} has the type {dtype}, which cannot be scored.",
                "Name a column with one number or label per row.",
                value=name,
            )
        if dtype == pl.Boolean:
            values = values.cast(pl.UInt8)
        elif dtype in (pl.Categorical, pl.Enum):
            values = values.cast(pl.String)
        self.name = name
        self.values = values
        missing_mask = ~values.is_finite().fill_null(False) if dtype.is_float() else values.is_null()
        if values.dtype == pl.String:
            missing_mask |= values.str.strip_chars() == ""
        self._reject_rows(missing_mask, "are missing or not finite", "Fill them in, or drop those rows.")

    def _reject_rows(self, invalid_mask: pl.Series, description: str, hint: Message) -> None:
        """Raise an error that quotes the first row in `invalid_mask`, if there is one."""
        if invalid_mask.any():
            row_index = int(invalid_mask.arg_max() or 0)
            raise InvalidInputError(
                f"{invalid_mask.sum():,} value(s) of {self.name!r} {description}, "
                f"first {self.values[row_index]!r} in row {row_index + 1:,}.",
                hint,
                value=self.values[row_index],
            )

    @cached_property
    def numbers(self) -> Float64Array:
        stripped_values = self.values.str.strip_chars() if self.values.dtype == pl.String else self.values
        numbers = stripped_values.cast(pl.Float64, strict=False)
        self._reject_rows(
            ~numbers.is_finite().fill_null(False), "are not numbers", t"Correct them, or choose another --metric."
        )
        self._reject_rows(numbers.abs() > MAX_MAGNITUDE, "are too large to square and sum", "Scale them down.")
        return numbers.to_numpy()

    @cached_property
    def probabilities(self) -> Float64Array:
        out_of_range_mask = pl.Series((self.numbers < 0) | (self.numbers > 1))
        self._reject_rows(out_of_range_mask, "are not from 0 to 1", "Give probabilities.")
        # Float32 is preserved, because scikit-learn's log loss clips at the epsilon of the stored type.
        return self.values.to_numpy() if self.values.dtype == pl.Float32 else self.numbers

    @cached_property
    def is_fractional(self) -> bool:
        """Whether any value is a number that is not an integer."""
        is_real = self.values.dtype.is_float() or self.values.dtype.is_decimal()
        return is_real and bool((self.numbers != np.floor(self.numbers)).any())

    @cached_property
    def is_probability(self) -> bool:
        return self.is_fractional and bool(self.numbers.min() >= 0 and self.numbers.max() <= 1)

    @cached_property
    def labels(self) -> NormalizedLabels:
        original_texts, original_codes = encode_labels(self.values)
        normalized_texts = normalize_labels(original_texts)
        names, name_indices = np.unique(np.array(normalized_texts, object), return_inverse=True)
        text_by_name = {name: str(text) for name, text in zip(normalized_texts, original_texts, strict=True)}
        return NormalizedLabels(names.tolist(), name_indices.astype(np.uint32)[original_codes], text_by_name)


def validate_labels(truth: ScoringColumn, prediction: ScoringColumn) -> list[str]:
    """Reject two columns that name their classes differently. Return a note on any labels that are only predicted."""
    true_labels, predicted_labels = truth.labels, prediction.labels
    predicted_only = set(predicted_labels.names) - set(true_labels.names)
    true_only = set(true_labels.names) - set(predicted_labels.names)
    if not predicted_only or predicted_only | set(true_labels.names) == {"0", "1"}:
        return []
    predicted_text = predicted_labels.format_names(predicted_only)
    if true_only and _has_renamed_classes(true_labels, predicted_labels, true_only, predicted_only):
        raise InvalidInputError(
            f"The labels differ: only {truth.name!r} has {true_labels.format_names(true_only)}, "
            f"and only {prediction.name!r} has {predicted_text}.",
            t"Give each class the same label in both or, for quantities, use {Option('--metric', 'rmse')}.",
        )
    return [f"{prediction.name!r} has labels that {truth.name!r} never has, which count as wrong: {predicted_text}."]


def _has_renamed_classes(
    true_labels: NormalizedLabels, predicted_labels: NormalizedLabels, true_only: set[str], predicted_only: set[str]
) -> bool:
    """Return whether labels in `predicted_only` probably stand for classes that the truth names differently.

    With many classes, each column lacks some rare ones by chance, so unmatched labels alone are not evidence.
    """
    true_class_count, predicted_class_count = len(true_labels.names), len(predicted_labels.names)
    if len(predicted_only) == predicted_class_count or true_class_count == predicted_class_count == 2:
        return True
    if _normalize_fully(predicted_only) & _normalize_fully(true_only):
        return True
    min_row_count = max(MIN_FREQUENT_ROW_COUNT, len(true_labels.codes) / true_class_count / 2)
    name, row_count = predicted_labels.find_most_frequent(predicted_only)
    if row_count < min_row_count:
        return False
    if true_class_count == predicted_class_count and true_labels.find_most_frequent(true_only)[1] >= min_row_count:
        return True
    # A label that stands for a class, as when one column counts from 0 and the other from 1, mostly coincides with it.
    confusion_counts = np.bincount(true_labels.codes[predicted_labels.build_mask(name)])
    class_row_count = np.count_nonzero(true_labels.codes == confusion_counts.argmax())
    return bool(confusion_counts.max() > max(row_count, int(class_row_count)) / 2)


def _normalize_fully(names: set[str]) -> set[str]:
    """Normalize `names` as key values are, which also ignores case."""
    return set(normalize_values(pl.Series(list(names)), exact=False))
