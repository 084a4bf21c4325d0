"""Monte Carlo simulations of coverage: how often the 95% interval contains a known population value.

`python -m tests.scoring.simulations [TRIALS]` prints the table of docs/error-bars.md.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from scipy import integrate, stats

import splitkit


@dataclass(frozen=True)
class SimulationCase:
    design: Callable
    """Takes a random generator. Returns the key columns, and a function that samples standard normal noise for each
    row, correlated between rows that share a key value."""
    generate_columns: Callable
    """Takes that function. Returns the columns `y`, `p` and optionally `q`. With `q`, the estimate is of q - p."""
    metric: str
    population_value: float


@dataclass(frozen=True)
class CoverageResult:
    interval_rate: float
    """The fraction of trials that give an interval."""
    coverage: float
    """The fraction of those intervals that contain the population value."""
    naive_coverage: float
    """The same for value ± 1.96 standard errors of independent rows."""


def measure_coverage(case, trial_count, resample_count=1000):
    """Score one generated table per trial, with the index of the trial as the seed."""
    covered, naively_covered = [], []
    for seed in range(trial_count):
        key_columns, sample_noise = case.design(np.random.default_rng(seed))
        columns = case.generate_columns(sample_noise)
        models = [name for name in ("p", "q") if name in columns]
        result = splitkit.score(
            pl.DataFrame(columns | key_columns),
            truth="y",
            pred=models,
            metric=case.metric,
            keys=list(key_columns) or None,
            resamples=resample_count,
            seed=seed,
        )
        estimate = (result.differences["q - p"] if "q" in models else result.models["p"])[case.metric]
        if estimate.low is not None:
            row_standard_error = estimate.row_se if key_columns else estimate.se
            covered.append(estimate.low <= case.population_value <= estimate.high)
            naively_covered.append(abs(estimate.value - case.population_value) <= 1.96 * row_standard_error)
    denominator = max(1, len(covered))
    return CoverageResult(len(covered) / trial_count, sum(covered) / denominator, sum(naively_covered) / denominator)


# In these designs, `correlation` is the fraction of the noise variance that each key value explains.


def make_independent_design(row_count):
    return lambda rng: ({}, partial(rng.standard_normal, row_count))


def make_component_design(component_count, correlation=0.5):
    return lambda rng: _generate_components(rng, rng.integers(2, 20, component_count), correlation)


def make_zipf_design(component_count, correlation):
    return lambda rng: _generate_components(rng, rng.zipf(2, component_count).clip(max=1000), correlation)


def _generate_components(rng, sizes, correlation):
    component_ids = np.repeat(np.arange(len(sizes)), sizes)

    def sample_noise():
        effects = rng.standard_normal(len(sizes))[component_ids]
        return correlation**0.5 * effects + (1 - correlation) ** 0.5 * rng.standard_normal(len(component_ids))

    return {"g": component_ids}, sample_noise


def make_crossed_design(user_count, film_count, row_count, exponent=0.0, correlation=0.25):
    """Give each row a random user and film, whose frequencies follow Zipf's law with `exponent`."""

    def generate_keys(rng):
        users, films = (
            rng.choice(count, row_count, p=compute_zipf_frequencies(count, exponent))
            for count in (user_count, film_count)
        )

        def sample_noise():
            effects = rng.standard_normal(user_count)[users] + rng.standard_normal(film_count)[films]
            return correlation**0.5 * effects + (1 - 2 * correlation) ** 0.5 * rng.standard_normal(row_count)

        return {"user": users, "film": films}, sample_noise

    return generate_keys


def make_match_design(player_count, row_count):
    """Give each row a list of two different players, so that one key crosses itself."""

    def generate_keys(rng):
        home_players = rng.integers(player_count, size=row_count)
        pairs = np.stack([home_players, (home_players + rng.integers(1, player_count, row_count)) % player_count], 1)

        def sample_noise():
            effects = rng.standard_normal(player_count)[pairs].sum(axis=1)
            return 0.5 * effects + 0.5**0.5 * rng.standard_normal(row_count)

        return {"players": pl.Series(pairs).arr.to_list()}, sample_noise

    return generate_keys


def compute_zipf_frequencies(value_count, exponent=1.0):
    weights = np.arange(1, value_count + 1) ** -float(exponent)
    return weights / weights.sum()


def make_regression_case(design, metric):
    def generate_columns(sample_noise):
        truth = 2 * sample_noise()
        return {"y": truth, "p": truth + sample_noise()}

    return SimulationCase(design, generate_columns, metric, {"rmse": 1, "mae": (2 / np.pi) ** 0.5, "r2": 0.75}[metric])


def make_heavy_tail_case(design, metric, degrees_of_freedom):
    distribution = stats.t(degrees_of_freedom)

    def generate_columns(sample_noise):
        errors = distribution.ppf(stats.norm.cdf(sample_noise()))
        return {"y": np.zeros(len(errors)), "p": errors}

    population_value = distribution.std() if metric == "rmse" else distribution.expect(abs)
    return SimulationCase(design, generate_columns, metric, population_value)


def make_binary_case(design, metric, accuracy, second_accuracy=None):
    """Use balanced classes, so that precision, recall and F1 equal `accuracy`."""

    def generate_columns(sample_noise):
        truth, difficulty = sample_noise() > 0, sample_noise()
        columns = {"y": truth, "p": truth ^ (difficulty > stats.norm.ppf(accuracy))}
        if second_accuracy:
            columns["q"] = truth ^ (0.8 * difficulty + 0.6 * sample_noise() > stats.norm.ppf(second_accuracy))
        return columns

    return SimulationCase(design, generate_columns, metric, second_accuracy - accuracy if second_accuracy else accuracy)


def make_ranking_case(design, metric, auroc, positive_fraction=0.5, positive_count=None):
    """Use normal scores in each class. A `positive_count` is exact, and `positive_fraction` is an expectation."""
    mean_difference = 2**0.5 * stats.norm.ppf(auroc)

    def compute_precision(threshold):
        true_positives = positive_fraction * stats.norm.sf(threshold - mean_difference)
        return true_positives / (true_positives + (1 - positive_fraction) * stats.norm.sf(threshold))

    def generate_columns(sample_noise):
        uniform = stats.norm.cdf(sample_noise())
        truth = (
            uniform < positive_fraction if positive_count is None else uniform <= np.sort(uniform)[positive_count - 1]
        )
        return {"y": truth, "p": sample_noise() + mean_difference * truth}

    average_precision, _ = integrate.quad(
        lambda threshold: compute_precision(threshold) * stats.norm.pdf(threshold - mean_difference), -8, 12
    )
    return SimulationCase(design, generate_columns, metric, auroc if metric == "auroc" else average_precision)


def make_log_loss_case(design):
    """Predict perfectly calibrated probabilities."""

    def generate_columns(sample_noise):
        signal = sample_noise()
        return {"y": signal + sample_noise() > 0, "p": stats.norm.cdf(signal)}

    return SimulationCase(design, generate_columns, "logloss", 0.5)


def make_multiclass_case(design, metric, class_frequencies, copy_probability=0.7):
    """Copy the true class or else sample one, so that the model's precision, recall and F1 are equal."""

    def generate_columns(sample_noise):
        truth, random_classes = (
            np.searchsorted(np.cumsum(class_frequencies)[:-1], stats.norm.cdf(sample_noise())) for _ in range(2)
        )
        return {"y": truth, "p": np.where(sample_noise() < stats.norm.ppf(copy_probability), truth, random_classes)}

    population_value = copy_probability + (1 - copy_probability) / len(class_frequencies)
    return SimulationCase(design, generate_columns, metric, population_value)


COMPONENT_DESIGN = make_component_design(200)
RATING_DESIGN = make_crossed_design(100, 200, 3000)

TYPICAL_CASES = {
    "RMSE, 200 components": make_regression_case(COMPONENT_DESIGN, "rmse"),
    "MAE, 200 components": make_regression_case(COMPONENT_DESIGN, "mae"),
    "R², 200 components": make_regression_case(COMPONENT_DESIGN, "r2"),
    "Log loss, 200 components": make_log_loss_case(COMPONENT_DESIGN),
    "Accuracy 0.8, 200 components": make_binary_case(COMPONENT_DESIGN, "accuracy", 0.8),
    "Accuracy 0.97, 500 single rows": make_binary_case(make_independent_design(500), "accuracy", 0.97),
    "F1 0.8, 200 components": make_binary_case(COMPONENT_DESIGN, "f1", 0.8),
    "Macro F1, 10 classes, 200 components": make_multiclass_case(COMPONENT_DESIGN, "f1", compute_zipf_frequencies(10)),
    "AUROC 0.8, 200 components": make_ranking_case(COMPONENT_DESIGN, "auroc", 0.8),
    "Average precision, 10% positives, 200 components": make_ranking_case(
        COMPONENT_DESIGN, "average_precision", 0.9, 0.1
    ),
    "Difference in accuracy, 200 components": make_binary_case(COMPONENT_DESIGN, "accuracy", 0.8, 0.82),
}
CROSSED_CASES = {
    "RMSE, 100 users by 200 films": make_regression_case(RATING_DESIGN, "rmse"),
    "Accuracy 0.8, the same": make_binary_case(RATING_DESIGN, "accuracy", 0.8),
    "AUROC 0.8, the same": make_ranking_case(RATING_DESIGN, "auroc", 0.8),
    "Difference in accuracy, the same": make_binary_case(RATING_DESIGN, "accuracy", 0.8, 0.82),
    "RMSE, long-tailed users and films": make_regression_case(
        make_crossed_design(150, 600, 3000, exponent=0.8), "rmse"
    ),
    "Accuracy 0.8, matches between 60 players": make_binary_case(make_match_design(60, 2000), "accuracy", 0.8),
}
EDGE_CASES = {
    "RMSE, 5 components": make_regression_case(make_component_design(5), "rmse"),
    "Accuracy 0.5, 5 components": make_binary_case(make_component_design(5), "accuracy", 0.5),
    "Accuracy 0.97, 300 Zipf-sized components of identical rows": make_binary_case(
        make_zipf_design(300, correlation=1), "accuracy", 0.97
    ),
    "AUROC 0.98, 10 positives in 1,000 rows": make_ranking_case(
        make_independent_design(1000), "auroc", 0.98, positive_count=10
    ),
    "Average precision, the same": make_ranking_case(
        make_independent_design(1000), "average_precision", 0.98, 0.01, positive_count=10
    ),
    "RMSE, heavy-tailed errors (Student's t, 3 degrees), 1,000 rows": make_heavy_tail_case(
        make_independent_design(1000), "rmse", 3
    ),
    "MAE, the same": make_heavy_tail_case(make_independent_design(1000), "mae", 3),
    "Macro F1, 100 equal classes, 2,000 rows": make_multiclass_case(
        make_independent_design(2000), "f1", compute_zipf_frequencies(100, 0)
    ),
    "Macro F1, 100 long-tailed classes, 20,000 rows": make_multiclass_case(
        make_independent_design(20_000), "f1", compute_zipf_frequencies(100)
    ),
}
NO_INTERVAL_CASES = {
    "Macro F1, 100 long-tailed classes, 2,000 rows": make_multiclass_case(
        make_independent_design(2000), "f1", compute_zipf_frequencies(100, 1.5)
    )
}


def print_coverage_table(cases, trial_count):
    print("| Case | Interval given | Holds the truth | Plain interval over rows |\n|---|--:|--:|--:|")
    for name, case in cases.items():
        result = measure_coverage(case, trial_count)
        coverage_cells = f"{result.coverage:.1%} | {result.naive_coverage:.1%}" if result.interval_rate else " | "
        print(f"| {name} | {result.interval_rate:.0%} | {coverage_cells} |", flush=True)


if __name__ == "__main__":
    print_coverage_table(
        TYPICAL_CASES | CROSSED_CASES | EDGE_CASES | NO_INTERVAL_CASES, int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    )
