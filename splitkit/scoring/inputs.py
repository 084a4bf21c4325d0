"""From the columns of truth and predictions to the arrays that each metric takes.

This includes the two choices that depend on the data: the default metrics, and the positive class, which all metrics
and models share.
"""

from dataclasses import dataclass

import numpy as np

from splitkit.core.arrays import AnyArray, BoolArray, Float64Array
from splitkit.errors import InvalidInputError, InvalidOptionError
from splitkit.scoring.columns import ScoringColumn, normalize_labels, validate_labels
from splitkit.scoring.metrics import METRICS

MIN_POSITIVE_PROBABILITY = 0.5
# Integers are quantities if the mean error is below this fraction of the mean distance between unequal true values.
MAX_QUANTITY_ERROR_RATIO = 0.65
# Fewer wrong predictions cannot distinguish quantities from class ids.
MIN_ERROR_COUNT = 10
# More distinct integers suggest scores or quantities.
MAX_TYPICAL_CLASS_COUNT = 20


@dataclass(frozen=True)
class MetricArrays:
    """The arguments of one metric. Labels are masks of the positive class, or class codes if there is none."""

    truth: AnyArray
    predictions: dict[str, AnyArray]
    """Indexed by model name."""

    def select_rows(self, row_mask: BoolArray) -> MetricArrays:
        predictions = {model: values[row_mask] for model, values in self.predictions.items()}
        return MetricArrays(self.truth[row_mask], predictions)


@dataclass(frozen=True)
class ScoringInputs:
    arrays_by_metric: dict[str, MetricArrays]
    positive_label: str | None
    """As the truth column writes it."""
    notes: list[str]


def build_scoring_inputs(
    truth: ScoringColumn,
    predictions: list[ScoringColumn],
    metric_names: list[str],
    requested_positive: object,
    *,
    is_sliced_by_truth: bool,
) -> ScoringInputs:
    """Validate the columns for each metric, and convert them to its arrays.

    Args:
        truth: The true values.
        predictions: One column per model.
        metric_names: The metrics to compute. If there are none, they are inferred from the columns.
        requested_positive: The value of --positive, or None.
        is_sliced_by_truth: Whether each class gets a separate score, so that two classes need no positive one.
    """
    notes: list[str] = []
    if not metric_names:
        metric_names, notes = _infer_default_metrics(truth, predictions, has_positive=requested_positive is not None)
    class_metric_names = [name for name in metric_names if METRICS[name].input_kind != "numbers"]
    if class_metric_names and truth.is_fractional:
        raise InvalidInputError(
            f"{class_metric_names[0]} needs labels, but {truth.name!r} is continuous.",
            "Use rmse, mae or r2.",
            flag="--metric",
            value=class_metric_names[0],
        )
    if any(METRICS[name].input_kind == "labels" for name in metric_names):
        for column in predictions:
            if column.is_fractional:
                notes.append(
                    f"{column.name!r} holds probabilities, so {MIN_POSITIVE_PROBABILITY} or more counts as positive."
                )
            else:
                notes += validate_labels(truth, column)

    positive = None
    if class_metric_names and requested_positive is not None:
        positive = _parse_positive_label(str(requested_positive), truth, predictions)
    elif class_metric_names:
        positive = _infer_positive_label(truth, predictions, class_metric_names, is_sliced_by_truth)
    positive_text = None if positive is None else truth.labels.original_texts.get(positive, positive)
    if positive is None and any(METRICS[name].is_per_class for name in metric_names):
        notes.append("Precision, recall and F1 are macro averages over the classes.")
    elif positive not in (None, "1") and requested_positive is None:
        notes.append(f"The positive class is {positive_text!r}. --positive names another.")
    arrays_by_metric = {name: _build_metric_arrays(name, truth, predictions, positive) for name in metric_names}
    return ScoringInputs(arrays_by_metric, positive_text, notes)


def _infer_default_metrics(
    truth: ScoringColumn, predictions: list[ScoringColumn], *, has_positive: bool
) -> tuple[list[str], list[str]]:
    """Return the names of the metrics that suit the columns, and a note if that choice could be wrong."""
    if truth.is_fractional:
        return ["rmse"], []
    may_be_quantity = truth.values.dtype.is_numeric() and not has_positive and truth.values.n_unique() > 2
    if any(column.is_fractional for column in predictions):
        return (["rmse"] if may_be_quantity else _select_metrics_for_scores(truth, predictions)), []
    if not all(column.values.dtype.is_numeric() for column in predictions):
        return ["accuracy"], []
    if not may_be_quantity:
        has_scores = len(truth.labels.names) == 2 and any(
            column.values.n_unique() > MAX_TYPICAL_CLASS_COUNT for column in predictions
        )
        return ["auroc" if has_scores else "accuracy"], []
    if any(_is_quantity(truth.numbers, column.numbers) for column in predictions):
        return ["rmse"], [f"{truth.name!r} was taken for a quantity. If it holds classes, use --metric accuracy."]
    return ["accuracy"], [f"{truth.name!r} was taken for classes. If it holds a quantity, use --metric rmse."]


def _select_metrics_for_scores(truth: ScoringColumn, predictions: list[ScoringColumn]) -> list[str]:
    are_probabilities = all(column.is_probability for column in predictions)
    if len(truth.labels.names) > 1:
        return ["auroc", "logloss"] if are_probabilities else ["auroc"]
    return ["logloss"] if are_probabilities else ["rmse"]


def _is_quantity(truth: Float64Array, predictions: Float64Array) -> bool:
    """Return whether the integers in `truth` are quantities, such as counts, rather than class ids.

    A wrong quantity is close to the true one, while a wrong class id can be anywhere in the range.
    """
    errors = np.abs(truth - predictions)[truth != predictions]
    if len(errors) < MIN_ERROR_COUNT:
        return False
    values, row_counts = np.unique(truth, return_counts=True)
    frequencies = row_counts / len(truth)
    cumulative = np.cumsum(frequencies)[:-1]
    # This is Gini's mean difference, over the pairs of rows with unequal values.
    mean_distance = 2 * (np.diff(values) * cumulative * (1 - cumulative)).sum() / (1 - (frequencies**2).sum())
    if errors.mean() < MAX_QUANTITY_ERROR_RATIO * mean_distance:
        return True

    # The errors of a weak model are uninformative. Quantities then show by having many values, or a thin upper tail.
    accuracy = 1 - len(errors) / len(truth)
    if accuracy < 0.05 and len(values) > MAX_TYPICAL_CLASS_COUNT:
        return True
    return accuracy < 0.5 and _has_thin_upper_tail(values, frequencies)


def _has_thin_upper_tail(values: Float64Array, frequencies: Float64Array) -> bool:
    """Return whether the top quarter of the range is nearly empty, or decays faster than long-tailed classes do."""
    (_, _, third_quarter, top_quarter), _ = np.histogram(values, bins=4, weights=frequencies)
    return bool(top_quarter < 0.01 or top_quarter < min(0.05, third_quarter / 3))


def _parse_positive_label(text: str, truth: ScoringColumn, predictions: list[ScoringColumn]) -> str:
    """Normalize `text`. It must be a true or predicted label, or the one of 0 and 1 that the truth lacks."""
    (label,) = normalize_labels([text])
    names = set(truth.labels.names)
    if label in names or names | {label} == {"0", "1"}:
        return label
    if any(not column.is_fractional and label in column.labels.names for column in predictions):
        return label
    raise InvalidOptionError(
        t"--positive {text!r} is not a label of {truth.name!r}.",
        f"Choose from: {truth.labels.format_names(names)}.",
        value=text,
    )


def _infer_positive_label(
    truth: ScoringColumn, predictions: list[ScoringColumn], metric_names: list[str], is_sliced_by_truth: bool
) -> str | None:
    """Follow scikit-learn: label 1, or the larger label if there are scores. Return None if no metric needs one."""
    has_scores = any(column.is_fractional for column in predictions) or any(
        METRICS[name].input_kind != "labels" for name in metric_names
    )
    binary_metric_names = [name for name in metric_names if has_scores or METRICS[name].is_per_class]
    if not binary_metric_names:
        return None
    labels = set(truth.labels.names)
    if len(labels) == 1 and not has_scores:
        labels = labels.union(*(column.labels.names for column in predictions))
    if len(labels) <= 2 and all(label.removeprefix("-").isdecimal() for label in labels):
        if labels == {"0"} or ("1" in labels and not has_scores):
            return "1"
        return max(labels, key=int)
    if has_scores or (len(labels) <= 2 and not is_sliced_by_truth):
        raise InvalidOptionError(
            f"{binary_metric_names[0]} needs to know the positive class.",
            t"Pass --positive with one of: {truth.labels.format_names(truth.labels.names)}.",
            flag="--positive",
        )
    return None


def _build_metric_arrays(
    metric_name: str, truth: ScoringColumn, predictions: list[ScoringColumn], positive: str | None
) -> MetricArrays:
    """Convert the columns to the metric's input kind. `positive` is a normalized label."""
    input_kind = METRICS[metric_name].input_kind
    if input_kind == "numbers":
        return MetricArrays(truth.numbers, {column.name: column.numbers for column in predictions})
    # Accuracy covers all classes, unless a model only distinguishes one class from the rest.
    is_multiclass_accuracy = metric_name == "accuracy" and not any(column.is_fractional for column in predictions)
    if positive is None or is_multiclass_accuracy:
        return encode_classes(truth, predictions)
    positive_mask = truth.labels.build_mask(positive)
    if input_kind == "labels":
        return MetricArrays(
            positive_mask, {column.name: _binarize_predictions(column, positive) for column in predictions}
        )

    scores = {}
    for column in predictions:
        if _has_binary_labels(column, truth):
            scores[column.name] = _binarize_predictions(column, positive).astype(float)
        else:
            scores[column.name] = column.numbers if input_kind == "scores" else column.probabilities
    return MetricArrays(positive_mask, scores)


def encode_classes(truth: ScoringColumn, predictions: list[ScoringColumn]) -> MetricArrays:
    """Encode the labels of all columns with one shared set of class codes."""
    names = set(truth.labels.names).union(*(column.labels.names for column in predictions))
    code_by_name = {name: code for code, name in enumerate(sorted(names))}
    return MetricArrays(
        truth.labels.recode_rows(code_by_name),
        {column.name: column.labels.recode_rows(code_by_name) for column in predictions},
    )


def _binarize_predictions(prediction: ScoringColumn, positive: str) -> BoolArray:
    if prediction.is_fractional:
        return prediction.probabilities >= MIN_POSITIVE_PROBABILITY
    return prediction.labels.build_mask(positive)


def _has_binary_labels(prediction: ScoringColumn, truth: ScoringColumn) -> bool:
    """Return whether `prediction` holds the labels of a binary `truth`, rather than scores."""
    if prediction.is_fractional or len(truth.labels.names) > 2 or prediction.values.n_unique() > 2:
        return False
    return set(prediction.labels.names) <= set(truth.labels.names)
