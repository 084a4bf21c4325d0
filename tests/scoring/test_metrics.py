"""The value and the influence function of each metric, against scikit-learn."""

from functools import partial

import numpy as np
import pytest

from splitkit.scoring.metrics import METRICS
from tests.scoring.examples import PREDICTION_FRAME, REFERENCE_METRICS, TRUTH, estimate_metric


@pytest.mark.parametrize("metric", REFERENCE_METRICS)
def test_value_and_standard_error_match_scikit_learn_bootstrap(metric):
    compute_reference, pred = REFERENCE_METRICS[metric]
    estimate, predicted = estimate_metric(PREDICTION_FRAME, metric, keys="g"), PREDICTION_FRAME[pred].to_numpy()
    assert estimate.value == pytest.approx(compute_reference(TRUTH, predicted), rel=1e-12)
    assert estimate.low < estimate.value < estimate.high
    resamples = np.random.default_rng(1).integers(500, size=(300, 500, 1)) * 6 + np.arange(6)
    assert estimate.se == pytest.approx(
        np.std([compute_reference(TRUTH[indices.ravel()], predicted[indices.ravel()]) for indices in resamples]),
        rel=0.15,
    )


@pytest.mark.parametrize("metric", ["precision", "recall", "f1"])
def test_f_measure_matches_scikit_learn_for_text_labels(metric):
    truth, pred = np.random.default_rng(0).choice(["cat", "dog", "owl"], (2, 200))
    compute_reference = partial(REFERENCE_METRICS[metric][0], truth, pred, average="macro")
    assert estimate_metric({"y": truth, "p": pred}, metric).value == pytest.approx(compute_reference())
    assert estimate_metric({"y": truth, "p": pred}, metric, positive="owl").value == pytest.approx(
        compute_reference(labels=["owl"])
    )


def compute_weight_gradient(compute_reference, row_count):
    """Differentiate the metric with respect to each row's weight, by central differences."""
    steps = 1e-6 * np.eye(row_count)
    return [
        (compute_reference(sample_weight=1 + step) - compute_reference(sample_weight=1 - step)) / 2e-6 for step in steps
    ]


@pytest.mark.parametrize("metric", METRICS)
def test_influence_matches_gradient_of_scikit_learn_metric(metric):
    compute_reference, column = REFERENCE_METRICS[metric]
    truth, pred = TRUTH[:25], PREDICTION_FRAME[column].to_numpy()[:25]
    input_kind = METRICS[metric].input_kind
    linearized = METRICS[metric].linearize(
        truth if input_kind == "numbers" else truth == 1, pred == 1 if input_kind == "labels" else pred
    )
    assert linearized.influence == pytest.approx(
        compute_weight_gradient(partial(compute_reference, truth, pred), 25), abs=1e-6
    )


@pytest.mark.parametrize("metric", ["precision", "recall", "f1"])
def test_macro_average_matches_scikit_learn_with_unmatched_classes(metric):
    rng = np.random.default_rng(0)
    truth, pred = rng.choice([0, 1, 2, 3], 25), rng.choice([0, 1, 2, 5], 25)
    compute_reference = partial(REFERENCE_METRICS[metric][0], truth, pred, average="macro", zero_division=0)
    linearized = METRICS[metric].linearize(truth, pred)
    assert linearized.value == pytest.approx(compute_reference())
    assert linearized.influence == pytest.approx(compute_weight_gradient(compute_reference, 25), abs=1e-6)


@pytest.mark.parametrize("metric", ["auroc", "average_precision", "logloss"])
def test_score_metric_matches_scikit_learn_for_one_class_versus_rest(metric):
    rng = np.random.default_rng(0)
    truth, probabilities = rng.choice(["cat", "dog", "owl"], 300), rng.random(300, np.float32)
    expected = REFERENCE_METRICS[metric][0](truth == "dog", probabilities)
    assert estimate_metric({"y": truth, "p": probabilities}, metric, positive="dog").value == pytest.approx(expected)
