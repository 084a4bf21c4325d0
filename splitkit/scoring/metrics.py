"""The metrics that `score` supports. Each computes scikit-learn's value together with its influence function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import sqrt
from typing import Literal

import numpy as np

from splitkit.core.arrays import AnyArray, BoolArray, Float64Array, IntArray
from splitkit.scoring.influence import (
    LinearizedMetric,
    MacroAverage,
    estimate_tail_loss,
    linearize_mean,
    linearize_ratio,
)

type InputKind = Literal["numbers", "labels", "scores", "probabilities"]
type IntervalKind = Literal["loss", "one minus loss", "proportion", "ranking", "difference"]

# With a smaller ratio of the total to the residual sum of squares, the interval of R² would overflow.
MIN_VARIATION_RATIO = 1e-60


class UndefinedMetricError(Exception):
    """A metric has no value on the given rows. The message is the reason, which a slice reports as `no_interval`."""


def _linearize_mean_loss(losses: Float64Array) -> LinearizedMetric:
    tail_shift = estimate_tail_loss(losses) / len(losses)
    return replace(linearize_mean(losses), tail_shift=tail_shift)


def linearize_rmse(truth: Float64Array, predictions: Float64Array) -> LinearizedMetric:
    """Apply the delta method to the square root of the mean squared error."""
    mse = _linearize_mean_loss((truth - predictions) ** 2)
    rmse = sqrt(mse.value)
    if not rmse:
        return mse
    influence = np.divide(mse.influence, 2 * rmse, out=mse.influence)  # Dividing in place saves a copy.
    return LinearizedMetric(rmse, influence, tail_shift=sqrt(mse.value + mse.tail_shift) - rmse)


def linearize_mae(truth: Float64Array, predictions: Float64Array) -> LinearizedMetric:
    return _linearize_mean_loss(np.abs(truth - predictions))


def linearize_r2(truth: Float64Array, predictions: Float64Array) -> LinearizedMetric:
    """Linearize one minus the ratio of the residual to the total sum of squares."""
    squared_deviations = (truth - truth.mean()) ** 2
    squared_errors = (truth - predictions) ** 2
    if truth.min() == truth.max() or squared_deviations.sum() <= MIN_VARIATION_RATIO * squared_errors.sum():
        raise UndefinedMetricError("the truth never varies")
    unexplained = linearize_ratio(squared_errors, squared_deviations)
    tail_shift = estimate_tail_loss(squared_errors) / float(squared_deviations.sum())
    return LinearizedMetric(1 - unexplained.value, -unexplained.influence, unexplained.weights, tail_shift=-tail_shift)


def linearize_accuracy(truth: IntArray, predictions: IntArray) -> LinearizedMetric:
    return linearize_mean(truth == predictions)


def linearize_log_loss(positive_mask: BoolArray, probabilities: Float64Array) -> LinearizedMetric:
    epsilon = np.finfo(probabilities.dtype).eps
    likelihoods = np.where(positive_mask, probabilities, 1 - probabilities)
    return linearize_mean(-np.log(np.clip(likelihoods, epsilon, 1 - epsilon)))


@dataclass(frozen=True)
class FMeasure:
    """Precision, recall or F1: the true positives over a weighted mean of the actual and the predicted positives."""

    truth_weight: float
    prediction_weight: float

    def __call__(self, truth: AnyArray, predictions: AnyArray) -> LinearizedMetric:
        """Linearize the positive class's score if the arguments are masks, and the macro average for class codes."""
        if truth.dtype != bool:
            return self.linearize_macro_average(truth, predictions, true_classes_only=False)
        denominators = self.truth_weight * truth + self.prediction_weight * predictions
        if not denominators.any():
            raise UndefinedMetricError("no row is positive" if self.truth_weight else "no row is predicted positive")
        return linearize_ratio(truth & predictions, denominators)

    def linearize_macro_average(
        self, truth: IntArray, predictions: IntArray, *, true_classes_only: bool
    ) -> LinearizedMetric:
        """Average over the classes that occur in `truth` and, unless `true_classes_only`, in `predictions`."""
        truth_weight, prediction_weight = self.truth_weight, self.prediction_weight
        class_count = int(max(truth.max(), predictions.max())) + 1
        correct_mask = truth == predictions
        correct_counts, true_counts, predicted_counts = (
            np.bincount(codes, minlength=class_count) for codes in (truth[correct_mask], truth, predictions)
        )
        class_mask = true_counts > 0 if true_classes_only else true_counts + predicted_counts > 0
        # A class whose denominator is zero scores 0, as in scikit-learn.
        denominators = np.maximum(truth_weight * true_counts + prediction_weight * predicted_counts, 0.5)
        class_scores = correct_counts / denominators

        # One more in a class's numerator raises the average by its gain. One more in its denominator costs its penalty.
        gains = class_mask / (denominators * class_mask.sum())
        penalties = class_scores * gains
        weights = truth_weight * gains[truth] + prediction_weight * gains[predictions]
        influence = (
            correct_mask * gains[truth] - truth_weight * penalties[truth] - prediction_weight * penalties[predictions]
        )
        # Each class's F1 is biased downward. Averaging over many classes reduces the variance, but not the bias.
        bias = -2 * truth_weight * prediction_weight * float((penalties * (1 - class_scores)).sum())
        denominator_codes = [
            codes for codes, weight in ((truth, truth_weight), (predictions, prediction_weight)) if weight
        ]
        return LinearizedMetric(
            float(class_scores[class_mask].mean()),
            influence,
            weights / weights.sum() if weights.any() else None,
            bias=bias,
            macro_average=MacroAverage(class_mask, denominator_codes),
        )


def _rank_scores(positive_mask: BoolArray, scores: Float64Array) -> tuple[IntArray, IntArray, IntArray]:
    """Return each row's dense rank, from the lowest score, and the counts of positives and of negatives by rank."""
    if positive_mask.all() or not positive_mask.any():
        raise UndefinedMetricError("the truth has only one class")
    _, ranks, row_counts = np.unique(scores, return_inverse=True, return_counts=True)
    positive_counts = np.bincount(ranks[positive_mask], minlength=len(row_counts))
    return ranks, positive_counts, row_counts - positive_counts


def linearize_auroc(positive_mask: BoolArray, scores: Float64Array) -> LinearizedMetric:
    """Use DeLong's placement values: the fraction of the other class against which each row is ranked correctly."""
    ranks, positive_counts, negative_counts = _rank_scores(positive_mask, scores)
    positive_total, negative_total = int(positive_counts.sum()), int(negative_counts.sum())
    positive_placements = (np.cumsum(negative_counts) - negative_counts / 2) / negative_total
    negative_placements = 1 - (np.cumsum(positive_counts) - positive_counts / 2) / positive_total
    auroc = float((positive_counts * positive_placements).sum()) / positive_total
    positive_influence = (positive_placements - auroc) / positive_total
    negative_influence = (negative_placements - auroc) / negative_total
    influence = np.where(positive_mask, positive_influence[ranks], negative_influence[ranks])
    minority_mask = positive_mask if positive_total < negative_total else ~positive_mask
    return LinearizedMetric(auroc, influence, minority_mask / minority_mask.sum())


def linearize_average_precision(positive_mask: BoolArray, scores: Float64Array) -> LinearizedMetric:
    """Linearize the mean, over the positives, of the precision among the rows that score at least as high."""
    ranks, positive_counts, negative_counts = _rank_scores(positive_mask, scores)
    positive_total = int(positive_counts.sum())
    # With each rank as the threshold, the rows of that rank or a higher one are retrieved.
    retrieved_counts = np.cumsum((positive_counts + negative_counts)[::-1])[::-1]
    precisions = np.cumsum(positive_counts[::-1])[::-1] / retrieved_counts
    average = float((positive_counts * precisions).sum()) / positive_total
    # A row changes the precision of each positive at or below its rank. A positive also adds a term to the mean.
    negative_influence = -np.cumsum(positive_counts * precisions / retrieved_counts)
    positive_influence = np.cumsum(positive_counts * (1 - precisions) / retrieved_counts) + precisions - average
    influence = np.where(positive_mask, positive_influence[ranks], negative_influence[ranks]) / positive_total
    return LinearizedMetric(average, influence, positive_mask / positive_total)


@dataclass(frozen=True)
class MetricDefinition:
    """How to compute a metric from the truth and one model's predictions, and which form its interval takes."""

    linearize: Callable[[AnyArray, AnyArray], LinearizedMetric]
    input_kind: InputKind
    interval_kind: IntervalKind

    @property
    def is_per_class(self) -> bool:
        """Whether each class has a separate score."""
        return isinstance(self.linearize, FMeasure)


METRICS = frozendict(
    rmse=MetricDefinition(linearize_rmse, "numbers", "loss"),
    mae=MetricDefinition(linearize_mae, "numbers", "loss"),
    r2=MetricDefinition(linearize_r2, "numbers", "one minus loss"),
    accuracy=MetricDefinition(linearize_accuracy, "labels", "proportion"),
    precision=MetricDefinition(FMeasure(truth_weight=0.0, prediction_weight=1.0), "labels", "proportion"),
    recall=MetricDefinition(FMeasure(truth_weight=1.0, prediction_weight=0.0), "labels", "proportion"),
    f1=MetricDefinition(FMeasure(truth_weight=0.5, prediction_weight=0.5), "labels", "proportion"),
    auroc=MetricDefinition(linearize_auroc, "scores", "ranking"),
    average_precision=MetricDefinition(linearize_average_precision, "scores", "ranking"),
    logloss=MetricDefinition(linearize_log_loss, "probabilities", "loss"),
)
