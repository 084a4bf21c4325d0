"""`score` from end to end: intervals, differences, slices, errors and the command line."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics

import splitkit
from tests.scoring.examples import PREDICTION_FRAME, estimate_metric
from tests.support import expect_error, run_cli, run_cli_json, write_content, write_frame


def test_standard_error_falls_with_square_root_of_row_count():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((1_000_000, 4))
    target = features.sum(axis=1) + rng.standard_normal(1_000_000)
    for row_count, expected_standard_error in (200_000, 0.0016), (800_000, 0.0008):
        weights = np.linalg.lstsq(features[row_count:], target[row_count:])[0]
        estimate = estimate_metric({"y": target[:row_count], "p": features[:row_count] @ weights}, "rmse")
        assert (estimate.value, estimate.se) == (
            pytest.approx(1, abs=0.005),
            pytest.approx(expected_standard_error, rel=0.1),
        )


def test_score_avoids_zero_width_interval_for_perfect_predictions():
    perfect_columns = {"y": [0, 1] * 10, "p": [0, 1] * 10}
    for metric in "accuracy", "f1", "auroc":
        estimate = estimate_metric(perfect_columns, metric)
        assert estimate.low < 0.9 and estimate.high == 1
    assert (estimate_metric(perfect_columns, "rmse").low, estimate_metric(perfect_columns, "rmse").high) == (None, None)
    assert (
        "cannot tell"
        in run_cli(
            "score", write_frame(pl.DataFrame(perfect_columns)), "--truth", "y", "--pred", "p", "-m", "rmse"
        ).stdout
    )


def test_paired_difference_detects_small_consistent_improvement():
    rng = np.random.default_rng(0)
    errors = rng.standard_normal(2000)
    frame = pl.DataFrame({"y": np.zeros(2000), "a": errors, "b": errors * 0.99, "c": errors[::-1], "d": errors})
    result = splitkit.score(frame, truth="y", pred=["a", "b", "c", "d"], metric="mae")
    difference = result.differences["b - a"]["mae"]
    assert difference.value == pytest.approx(-0.01 * np.abs(errors).mean())
    assert difference.se == pytest.approx(0.01 * stats.sem(np.abs(errors)), rel=0.1)
    assert [differences["mae"].distinguishable for differences in result.differences.values()] == [True, False, False]


def test_score_reports_each_slice_separately():
    frame = PREDICTION_FRAME.with_columns(_warm=pl.col("g") % 3 == 0)
    result = splitkit.score(frame, truth="y", pred="p", metric="auroc", by="_warm", keys="g")
    warm_frame = frame.filter("_warm")
    assert result.slices["true"].models["p"]["auroc"].value == pytest.approx(
        metrics.roc_auc_score(warm_frame["y"], warm_frame["p"])
    )
    assert result.slices["true"].components == 167
    single_class_result = splitkit.score(frame, truth="y", pred="p", metric="auroc", by="y")
    assert single_class_result.slices["0"].models["p"]["auroc"].value is None
    assert "only one class" in single_class_result.notes[0]


def test_margin_gives_required_row_count():
    estimate = estimate_metric({"y": [0] * 4000, "p": [0, 1] * 2000}, "accuracy", margin=0.01, resamples=5000)
    assert estimate.rows_for_margin == pytest.approx(9604, rel=0.06)


@pytest.mark.parametrize(
    ("frame", "metric", "message"),
    [
        ({"y": [0, 1, 1], "p": [0.1, None, 0.3]}, "rmse", "missing.*row 2"),
        ({"y": [0, 1, 1], "p": [0.1, float("nan"), 0.3]}, "auroc", "missing"),
        ({"y": ["1", "0"], "p": ["1", " "]}, "f1", "missing"),
        ({"y": [1, 1], "p": [0.1, 0.3]}, "auroc", "only one class"),
        ({"y": [0, 1], "p": [0.1, 3.0]}, "logloss", "not from 0 to 1"),
        ({"y": [0, 1], "p": ["a", "1"]}, "rmse", "not numbers"),
        ({"y": ["a", "b"], "p": ["a", "b"]}, "f1", "--positive"),
        ({"y": [0, 1], "p": [0, 0]}, "precision", "no row is predicted positive"),
        ({"y": [0.5, 1], "p": [0, 0]}, "accuracy", "continuous"),
        ({"y": [1, 1], "p": [0, 2]}, "r2", "never varies"),
        ({"y": [1], "p": [0]}, "rmse", "one component"),
        ({"y": [1e200, 0], "p": [0, 0]}, "rmse", "too large"),
        ({"y": [0, 1], "p": [0, 1]}, "bleu", "Choose from"),
    ],
)
def test_score_rejects_invalid_input_with_specific_message(frame, metric, message):
    with expect_error(message):
        estimate_metric(pl.DataFrame(frame, strict=False), metric)


def test_cli_matches_python_result():
    command = ["score", write_content(PREDICTION_FRAME.write_csv()), "--truth", "y", "--pred", "p", "--metric", "auroc"]
    assert "Rows were resampled" in run_cli(*command).stdout
    assert "a row bootstrap" in run_cli(*command, "--keys", "g").stdout
    assert run_cli_json(*command, "--keys", "g")["models"]["p"]["auroc"] == pytest.approx(
        vars(estimate_metric(PREDICTION_FRAME, "auroc", keys="g"))
    )


def test_estimate_ignores_row_order():
    shuffled_frame = PREDICTION_FRAME.sample(fraction=1, shuffle=True, seed=0)
    assert vars(estimate_metric(shuffled_frame, "auroc", keys="g")) == pytest.approx(
        vars(estimate_metric(PREDICTION_FRAME, "auroc", keys="g"))
    )


def test_bucketed_bootstrap_matches_standard_error_with_many_components():
    rng = np.random.default_rng(0)
    errors = np.abs(rng.standard_normal(20_000))
    estimate = estimate_metric(
        {"y": np.zeros(60_000), "p": errors.repeat(3), "g": np.arange(60_000) // 3}, "mae", keys="g"
    )
    assert estimate.se == pytest.approx(stats.sem(errors), rel=0.07)
    assert estimate.row_se == pytest.approx(stats.sem(errors.repeat(3)), rel=1e-3)


def test_slice_reports_no_interval_reason_with_single_component():
    result = splitkit.score(PREDICTION_FRAME.head(60), truth="y", pred=["p", "label"], metric="mae", keys="g", by="g")
    assert result.slices["3"].models["p"]["mae"].no_interval == "all rows form one component"
    assert not result.slices["3"].differences["label - p"]["mae"].distinguishable


def test_macro_average_reports_no_interval_reason_with_rare_classes():
    truth = [*"ab" * 200, *"cdefgh"]
    frame = pl.DataFrame({"y": truth, "p": [*truth[:-3], *"aaa"], "q": truth})
    result = splitkit.score(frame, truth="y", pred=["p", "q"], metric=["f1", "accuracy"])
    estimate = result.models["p"]["f1"]
    assert estimate.value == pytest.approx(metrics.f1_score(frame["y"], frame["p"], average="macro"))
    assert (estimate.se, estimate.low, estimate.high) == (None, None, None)
    assert not result.differences["q - p"]["f1"].distinguishable
    assert result.models["p"]["accuracy"].low is not None
    output = run_cli("score", write_frame(frame), "--truth", "y", "--pred", "p", "-m", "f1").stdout
    assert "6 of its 8 classes occur in fewer than 5 rows" in output
