"""The formulas of the confidence intervals, and their coverage in simulations."""

import numpy as np
import pytest
from scipy import stats

from splitkit.scoring.intervals import compute_t_quantile
from tests.scoring.examples import estimate_metric
from tests.scoring.simulations import (
    CROSSED_CASES,
    EDGE_CASES,
    NO_INTERVAL_CASES,
    TYPICAL_CASES,
    make_independent_design,
    make_ranking_case,
    measure_coverage,
)


@pytest.mark.parametrize("degrees_of_freedom", [1, 2.5, 4, 30, 999, 5000])
def test_t_quantile_matches_scipy(degrees_of_freedom):
    for confidence in 0.8, 0.95, 0.99:
        assert compute_t_quantile(confidence, degrees_of_freedom) == pytest.approx(
            stats.t.ppf((1 + confidence) / 2, degrees_of_freedom), rel=1e-4
        )


def test_accuracy_interval_matches_wilson_for_independent_rows():
    estimate = estimate_metric({"y": np.ones(2000, int), "p": np.arange(2000) < 1400}, "accuracy", resamples=5000)
    expected_bounds = stats.binomtest(1400, 2000).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(expected_bounds, abs=0.001)


@pytest.mark.parametrize(
    "case_name", ["RMSE, 200 components", "AUROC 0.8, 200 components", "RMSE, 100 users by 200 films"]
)
def test_coverage_matches_confidence_in_typical_cases(case_name):
    result = measure_coverage((TYPICAL_CASES | CROSSED_CASES)[case_name], trial_count=400, resample_count=200)
    assert result.interval_rate == 1
    assert 0.92 <= result.coverage <= 0.98
    assert result.naive_coverage < 0.8


@pytest.mark.parametrize(
    "case_name",
    [
        "RMSE, 5 components",
        "Accuracy 0.5, 5 components",
        "Accuracy 0.97, 300 Zipf-sized components of identical rows",
        "AUROC 0.98, 10 positives in 1,000 rows",
        "RMSE, heavy-tailed errors (Student's t, 3 degrees), 1,000 rows",
        "Macro F1, 100 equal classes, 2,000 rows",
    ],
)
def test_coverage_reaches_confidence_in_edge_cases(case_name):
    result = measure_coverage(EDGE_CASES[case_name], trial_count=300, resample_count=200)
    assert result.interval_rate == 1
    assert result.coverage >= 0.92


@pytest.mark.parametrize("positive_count", [1, 2, 5])
def test_auroc_coverage_reaches_confidence_with_few_positives(positive_count):
    case = make_ranking_case(make_independent_design(300), "auroc", 0.76, positive_count=positive_count)
    assert measure_coverage(case, trial_count=100, resample_count=200).coverage >= 0.92


@pytest.mark.parametrize("case_name", NO_INTERVAL_CASES)
def test_macro_average_omits_interval_with_many_rare_classes(case_name):
    assert measure_coverage(NO_INTERVAL_CASES[case_name], trial_count=20, resample_count=100).interval_rate == 0
