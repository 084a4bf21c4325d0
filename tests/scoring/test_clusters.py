"""The choice between components and multi-way clusters, and the multi-way standard errors."""

import numpy as np
import polars as pl
import pytest

import splitkit
from tests.scoring.examples import REFERENCE_METRICS
from tests.support import expect_error, run_cli, write_frame

ROW_COUNT = 2400
RNG = np.random.default_rng(0)
USER_IDS, FILM_IDS = RNG.integers(120, size=ROW_COUNT), RNG.integers(150, size=ROW_COUNT)


def sample_correlated_noise():
    return RNG.standard_normal(120)[USER_IDS] + RNG.standard_normal(150)[FILM_IDS] + RNG.standard_normal(ROW_COUNT)


SIGNAL = sample_correlated_noise()
PROBABILITIES = 1 / (1 + np.exp(-SIGNAL - sample_correlated_noise()))
RATINGS = pl.DataFrame(
    {
        "y": (SIGNAL > 0) * 1,
        "p": PROBABILITIES,
        "label": (PROBABILITIES >= 0.5) * 1,
        "user": USER_IDS,
        "film": FILM_IDS,
        "film_parity": FILM_IDS % 2,
    }
)


def score_by_keys(frame, keys, metric="mae", pred="p", **options):
    return splitkit.score(frame, truth="y", pred=pred, metric=metric, keys=keys, **options)


def compute_pairwise_standard_error(losses, *keys):
    """Compute the standard error of a mean from all pairs of rows that share a value. Each key is a list of columns."""
    dependence_mask = np.eye(len(losses), dtype=bool)
    for columns in keys:
        for left_column in columns:
            for right_column in columns:
                dependence_mask |= left_column[:, None] == right_column
    centered_losses = losses - losses.mean()
    return (centered_losses @ dependence_mask @ centered_losses) ** 0.5 / len(losses)


def compute_absolute_errors(frame, pred="p"):
    return (frame["y"] - frame[pred]).abs().to_numpy()


def test_score_uses_multiway_clusters_for_crossed_keys():
    result = score_by_keys(RATINGS, ["user", "film"])
    assert (result.method, result.components, result.clusters) == ("multiway", 1, {"user": 120, "film": 150})
    assert result.models["p"]["mae"].se == pytest.approx(
        compute_pairwise_standard_error(compute_absolute_errors(RATINGS), [USER_IDS], [FILM_IDS]), rel=0.05
    )
    output = run_cli("score", write_frame(RATINGS), "--truth", "y", "--pred", "p", "--keys", "user,film").stdout
    assert "multi-way clusters: 150 by film and 120 by user" in output


def test_multiway_standard_error_ignores_duplicated_rows():
    original, triplicated = (
        score_by_keys(pl.concat([RATINGS] * copy_count), ["user", "film"]).models["p"]["mae"] for copy_count in (1, 3)
    )
    assert triplicated.se == pytest.approx(original.se)


def test_nested_keys_share_one_clustering():
    nested_result = score_by_keys(
        RATINGS.with_columns(session=USER_IDS * 2 + FILM_IDS % 2), ["session", "film", "user"]
    )
    assert nested_result.clusters == {"film": 150, "session, user": 120}
    assert nested_result.models == score_by_keys(RATINGS, ["user", "film"]).models


def test_multiway_standard_error_treats_missing_values_as_distinct():
    has_value_mask = np.arange(ROW_COUNT) % 3 > 0
    frame = RATINGS.with_columns(pl.when(pl.Series(has_value_mask)).then(pl.col("user", "film")))
    unique_ids = -1 - np.arange(ROW_COUNT)
    expected = compute_pairwise_standard_error(
        compute_absolute_errors(frame),
        [np.where(has_value_mask, USER_IDS, unique_ids)],
        [np.where(has_value_mask, FILM_IDS, unique_ids)],
    )
    assert score_by_keys(frame, ["user", "film"]).models["p"]["mae"].se == pytest.approx(expected, rel=0.05)


def test_score_uses_multiway_clusters_for_multivalued_key():
    result = score_by_keys(RATINGS, "user=film")
    assert (result.method, list(result.clusters.values())) == ("multiway", [150])
    assert result.models["p"]["mae"].se == pytest.approx(
        compute_pairwise_standard_error(compute_absolute_errors(RATINGS), [USER_IDS, FILM_IDS]), rel=0.05
    )


def test_multiway_standard_error_applies_to_paired_differences_in_slices():
    result = score_by_keys(RATINGS, ["user", "film"], pred=["p", "label"], by="film_parity")
    odd_film_mask = FILM_IDS % 2 == 1
    error_differences = (compute_absolute_errors(RATINGS, "label") - compute_absolute_errors(RATINGS))[odd_film_mask]
    estimate = result.slices["1"].differences["label - p"]["mae"]
    assert result.slices["1"].clusters == {"user": len(set(USER_IDS[odd_film_mask])), "film": 75}
    assert estimate.value == pytest.approx(error_differences.mean())
    assert estimate.se == pytest.approx(
        compute_pairwise_standard_error(error_differences, [USER_IDS[odd_film_mask]], [FILM_IDS[odd_film_mask]]),
        rel=0.07,
    )


@pytest.mark.parametrize("metric", REFERENCE_METRICS)
def test_multiway_clustering_supports_every_metric(metric):
    compute_reference, pred = REFERENCE_METRICS[metric]
    estimate = score_by_keys(RATINGS, ["user", "film"], metric, pred).models[pred][metric]
    assert estimate.value == pytest.approx(compute_reference(RATINGS["y"], RATINGS[pred]))
    assert estimate.low < estimate.value < estimate.high
    assert estimate.se > 1.3 * estimate.row_se


def test_slices_select_method_separately_with_giant_among_singletons():
    singletons = RATINGS.with_columns(
        user=1000 + pl.int_range(ROW_COUNT), film=1000 + pl.int_range(ROW_COUNT), is_singleton=True
    )
    result = score_by_keys(
        pl.concat([RATINGS.with_columns(is_singleton=False), singletons]), ["user", "film"], by="is_singleton"
    )
    assert (result.method, result.components) == ("multiway", ROW_COUNT + 1)
    assert (result.slices["false"].method, result.slices["true"].method) == ("multiway", "components")


def test_score_uses_components_without_giant():
    regions = pl.concat(RATINGS.with_columns(pl.col("user", "film") + 1000 * region) for region in range(8))
    assert score_by_keys(regions, ["user", "film"]).method == "components"


def test_score_uses_components_for_single_value_giant():
    frame = RATINGS.with_columns(
        user=pl.int_range(ROW_COUNT), film=pl.int_range(ROW_COUNT).clip(upper_bound=ROW_COUNT // 2)
    )
    assert score_by_keys(frame, ["user", "film"]).method == "components"


def test_score_rejects_crossed_key_with_two_values():
    with expect_error("one component"):
        score_by_keys(RATINGS, ["user", "film_parity"])
