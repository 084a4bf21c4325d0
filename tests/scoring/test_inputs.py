"""The interpretation of the columns: labels, the positive class and the default metrics."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import splitkit
from tests.scoring.examples import estimate_metric
from tests.support import expect_error

RNG = np.random.default_rng(0)
TRUE_CLASSES = RNG.integers(10, size=1000)
PREDICTED_CLASSES = np.where(RNG.random(1000) < 0.7, TRUE_CLASSES, RNG.integers(10, size=1000))
COUNTS = RNG.poisson(3, 1000)
PROBABILITIES = RNG.random(1000)


def score_models(columns, **options):
    model_names = [name for name in "pq" if name in columns]
    return splitkit.score(pl.DataFrame(columns), truth="y", pred=model_names, resamples=100, **options)


@pytest.mark.parametrize(
    "pred",
    [[1, 0, 0, 1], [1.0, 0.0, 0.0, 1.0], ["1", "0", "0.0", "1.0"], ["True", "false", "FALSE", "1"]],
)
@pytest.mark.parametrize("positive", [None, 1, 1.0, "1", True, "true"])
def test_labels_match_across_equivalent_representations(pred, positive):
    estimate = estimate_metric({"y": [True, False, True, True], "p": pred}, "recall", positive=positive, resamples=100)
    assert estimate.value == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("negative", "positive", "requested_positive"),
    [(1, 2, None), (-1, 1, None), (2, 1, 1), (1, 0, 0), ("ham", "spam", "spam")],
)
def test_probabilities_and_equivalent_labels_give_equal_scores(negative, positive, requested_positive):
    positive_mask, predicted_positive_mask = TRUE_CLASSES < 3, PREDICTED_CLASSES < 4
    columns = {
        "y": np.where(positive_mask, positive, negative),
        "p": np.where(predicted_positive_mask, 0.8, 0.1),
        "q": np.where(predicted_positive_mask, positive, negative),
    }
    result = score_models(
        columns, metric="accuracy,precision,recall,f1,auroc,average_precision", positive=requested_positive
    )
    assert result.positive == str(positive)
    assert result.models["q"]["recall"].value == pytest.approx(
        metrics.recall_score(positive_mask, predicted_positive_mask)
    )
    for difference in result.differences["q - p"].values():
        assert (difference.value, difference.distinguishable) == (0, False)


def test_accuracy_binarizes_labels_when_another_model_gives_probabilities():
    result = score_models(
        {"y": TRUE_CLASSES, "p": np.where(PREDICTED_CLASSES == 3, 0.9, 0.2), "q": PREDICTED_CLASSES},
        metric="accuracy",
        positive=3,
    )
    assert result.differences["q - p"]["accuracy"].value == 0


def test_positive_label_matches_scikit_learn_without_scores():
    truth, pred = TRUE_CLASSES % 2 + 1, PREDICTED_CLASSES % 2 + 1
    assert estimate_metric({"y": truth, "p": pred}, "recall").value == pytest.approx(metrics.recall_score(truth, pred))


@pytest.mark.parametrize("names", [list("abcd"), ["no", "yes"], [0, 1]])
def test_slices_by_truth_give_per_class_scores(names):
    truth, pred = (np.array(names)[labels % len(names)] for labels in (TRUE_CLASSES, PREDICTED_CLASSES))
    slices = score_models({"y": truth, "p": pred}, metric="precision,recall,f1", by="y").slices
    expected = metrics.precision_recall_fscore_support(truth, pred, average=None)
    for metric, class_scores in zip(["precision", "recall", "f1"], expected, strict=False):
        assert [slices[str(name)].models["p"][metric].value for name in names] == pytest.approx(class_scores)


def test_slices_by_truth_give_per_class_scores_for_probabilities():
    slices = score_models({"y": TRUE_CLASSES % 2, "p": PROBABILITIES}, metric="recall", by="y").slices
    expected = metrics.recall_score(TRUE_CLASSES % 2, PROBABILITIES >= 0.5, average=None)
    assert [slice_score.models["p"]["recall"].value for slice_score in slices.values()] == pytest.approx(expected)


def test_slice_macro_average_covers_only_true_classes():
    slice_mask = TRUE_CLASSES < 3
    slice_score = score_models(
        {"y": TRUE_CLASSES, "p": PREDICTED_CLASSES, "in_slice": slice_mask}, metric="recall", by="in_slice"
    ).slices["true"]
    expected = metrics.recall_score(
        TRUE_CLASSES[slice_mask], PREDICTED_CLASSES[slice_mask], labels=[0, 1, 2], average="macro"
    )
    assert slice_score.models["p"]["recall"].value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("truth", "pred"),
    [
        ([-1, 1, 1, 1], [0, 1, 1, 1]),
        ([1, 2] * 5, [0, 1] * 5),
        (["no", "yes"], [0, 1]),
        (["cat", "dog", "owl"], ["cat", "dog", "Owl"]),
        (TRUE_CLASSES + 1, PREDICTED_CLASSES),
        (TRUE_CLASSES + 1, TRUE_CLASSES[::-1]),
        (COUNTS + 1, COUNTS),
    ],
)
def test_score_rejects_renamed_classes(truth, pred):
    with expect_error("The labels differ"):
        estimate_metric({"y": truth, "p": pred}, "accuracy")


@pytest.mark.parametrize(
    ("truth", "pred"),
    [
        ([0, 0, 0], [0, 1, 0]),
        ([0, 1, 2], [0, 0, 0]),
        (["a", "b"] * 20, ["a", "b", "a", "unsure"] * 10),
        ([*TRUE_CLASSES, 10], [*PREDICTED_CLASSES, 11]),
    ],
)
def test_score_accepts_labels_absent_by_chance(truth, pred):
    assert estimate_metric({"y": truth, "p": pred}, "accuracy").value == pytest.approx(
        metrics.accuracy_score(truth, pred)
    )


def generate_long_tailed_ids():
    truth, random_ids = RNG.zipf(1.3, (2, 2000)) % 500
    return truth, np.where(RNG.random(2000) < 0.6, truth, random_ids)


@pytest.mark.parametrize(
    ("truth", "pred", "expected"),
    [
        (PROBABILITIES, PROBABILITIES[::-1], ["rmse"]),
        (np.arange(50), np.arange(50) + 2, ["rmse"]),
        (COUNTS, COUNTS + RNG.integers(-1, 2, 1000), ["rmse"]),
        (COUNTS, np.full(1000, 3), ["rmse"]),
        (COUNTS, COUNTS * 0.9, ["rmse"]),
        (TRUE_CLASSES, PREDICTED_CLASSES, ["accuracy"]),
        (*generate_long_tailed_ids(), ["accuracy"]),
        (TRUE_CLASSES.astype(str), PREDICTED_CLASSES.astype(str), ["accuracy"]),
        (TRUE_CLASSES % 2, PREDICTED_CLASSES % 2, ["accuracy"]),
        (TRUE_CLASSES == 0, PROBABILITIES, ["auroc", "logloss"]),
        (TRUE_CLASSES == 0, PROBABILITIES * 8 - 4, ["auroc"]),
        (TRUE_CLASSES == 0, (PROBABILITIES * 100).astype(int), ["auroc"]),
    ],
)
def test_default_metric_depends_on_column_values(truth, pred, expected):
    assert list(score_models({"y": truth, "p": pred}).models["p"]) == expected


def test_accuracy_compares_boolean_truth_with_float_predictions():
    assert estimate_metric({"y": [True, False, True, True], "p": [1.0, 0.0, 0.0, 1.0]}, "accuracy").value == 0.75
