"""Class balance, inclusion probabilities and rare-class coverage of stratified sampling."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold

import splitkit
from tests.support import generate_zipf_sizes, make_component_frame, read_split_by_row_id, run_cli, write_frame

PATIENT_ROW_COUNTS = [11, 8, 8, 5, 3, 2, 4, 2, 3, 13, 6, 7, 4, 9, 5, 3, 7, 2, 12, 6]


def make_mixed_class_frame(sizes, mixed_fraction, weights=(0.6, 0.3, 0.08, 0.02), seed=0):
    """Give each component a random label, and then `mixed_fraction` of the rows an independent one."""
    rng = np.random.default_rng(seed)
    component_labels = np.repeat(rng.choice(len(weights), len(sizes), p=weights), sizes)
    row_labels = rng.choice(len(weights), len(component_labels), p=weights)
    labels = np.where(rng.random(len(row_labels)) < mixed_fraction, row_labels, component_labels)
    return make_component_frame(sizes).with_columns(label=labels)


def make_pure_class_frame(sizes, component_labels):
    """Give all the rows of a component the same label."""
    return make_component_frame(sizes).with_columns(label=np.repeat(component_labels, sizes))


def compute_max_class_error(labels, selected_mask, expected_fraction):
    labels = np.asarray(labels)
    return max(abs(selected_mask[labels == label].mean() - expected_fraction) for label in np.unique(labels))


def estimate_inclusion_probabilities(frame, seed_count):
    """Return the fraction of the seeds that put each component in the test split."""
    first_rows = np.unique(frame["g"], return_index=True)[1]
    samples = [splitkit.assign(frame, keys="g", stratify="label", seed=seed)[first_rows] for seed in range(seed_count)]
    return np.mean(np.array(samples) == "test", axis=0)


@pytest.mark.parametrize("seed", range(8))
def test_sampler_finds_only_balanced_split_of_mixed_components(seed):
    frame = pl.DataFrame({"label": [1, 1, 0, 0, 2, 2], "g": list("abbccd")})

    split_names = splitkit.assign(frame, keys="g", stratify="label", test=0.5, seed=seed)

    assert set(frame.filter(split_names == "test")["g"]) in ({"a", "c"}, {"b", "d"})


@pytest.mark.parametrize("mixed_fraction", [0, 0.3, 1])
@pytest.mark.parametrize(
    "sizes", [generate_zipf_sizes(6000, max_size=10), np.arange(1500) % 10 + 8], ids=["zipf", "no singletons"]
)
def test_every_class_gets_split_fraction_with_small_components(sizes, mixed_fraction):
    frame = make_mixed_class_frame(sizes, mixed_fraction)

    split_names = splitkit.assign(frame, keys="g", stratify="label", val=0.1)

    for name, fraction in ("test", 0.2), ("validation", 0.1):
        assert abs((split_names == name).sum() - fraction * frame.height) <= 1
        assert compute_max_class_error(frame["label"], split_names == name, fraction) <= 0.005


def test_inclusion_probability_does_not_depend_on_component_size():
    sizes = generate_zipf_sizes(1500, max_size=30)
    frame, last_rows = make_mixed_class_frame(sizes, 0.3, weights=(0.7, 0.3)), np.cumsum(sizes) - 1

    samples = [splitkit.assign(frame, keys="g", stratify="label", seed=seed)[last_rows] == "test" for seed in range(60)]

    for size_mask in sizes == 1, (sizes > 1) & (sizes < 10), sizes >= 10:
        assert np.mean(samples, axis=0)[size_mask].mean() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("mixed_fraction", [0, 0.5])
def test_fold_error_does_not_exceed_scikit_learn(mixed_fraction):
    frame = make_mixed_class_frame(generate_zipf_sizes(5000), mixed_fraction)
    actual_folds = splitkit.ComponentKFold(5, keys="g", stratify="label").split(frame)
    reference_folds = StratifiedGroupKFold(5).split(frame, frame["label"], frame["g"])

    actual_error, reference_error = (
        max(
            compute_max_class_error(frame["label"], np.isin(np.arange(frame.height), test_indices), 0.2)
            for _, test_indices in folds
        )
        for folds in (actual_folds, reference_folds)
    )

    assert actual_error <= reference_error + 1e-12


def test_sampler_balances_label_and_quantile_columns_together():
    frame = make_mixed_class_frame(generate_zipf_sizes(5000), 0.3)
    frame = frame.with_columns(y=np.random.default_rng(1).lognormal(size=frame.height))
    deciles = frame["y"].rank("ordinal").to_numpy() * 10 // (frame.height + 1)

    test_mask = splitkit.assign(frame, keys="g", stratify=["label", "y"]) == "test"

    assert max(compute_max_class_error(labels, test_mask, 0.2) for labels in (frame["label"], deciles)) <= 0.005


def test_common_classes_stay_balanced_with_many_rare_classes():
    labels = np.array([*np.arange(600) // 2, *[-1] * 700, *[-2] * 700]).astype(str)

    test_mask = splitkit.assign(pl.DataFrame({"label": labels}), no_keys=True, stratify="label") == "test"

    assert test_mask.sum() == 400
    assert compute_max_class_error(labels[600:], test_mask[600:], 0.2) <= 0.006


@pytest.mark.parametrize("test_fraction", [0.2, 0.8])
def test_rare_classes_fill_train_before_test(test_fraction):
    labels = ["lone"] * 2 + ["pair"] * 2 + [None] * 10 + ["common"] * 486
    frame = make_component_frame([2] + [1] * 498).with_columns(label=pl.Series(labels))
    for seed in range(5):
        report = splitkit.split(
            write_frame(frame), keys="g", stratify="label", test=test_fraction, seed=seed, force=True
        )

        classes = report.strata["label"].classes
        assert (classes["lone"], classes["pair"]) == ({"train": 2, "test": 0}, {"train": 1, "test": 1})
        assert classes["(missing)"]["test"] == 10 * test_fraction
        assert "'lone'" in report.notes[-1]


def test_split_ignores_row_order_and_file_format():
    frame = make_mixed_class_frame(generate_zipf_sizes(800) + 1, 0.5)
    expected_ids = np.flatnonzero(splitkit.assign(frame, keys="g", stratify="label") == "test").tolist()

    splitkit.split(write_frame(frame.reverse(), "data.csv"), keys="g", stratify="label")

    assert sorted(pl.read_parquet("splits/test.parquet")["id"]) == expected_ids


def test_stratify_bins_integer_counts_but_not_class_ids():
    rng = np.random.default_rng(0)
    view_counts = rng.zipf(1.7, 5000)
    frame = pl.DataFrame({"label": rng.permutation(400)[view_counts.clip(max=300)], "views": view_counts})

    strata = splitkit.split(write_frame(frame), no_keys=True, stratify="label,views").strata

    assert (strata["label"].by_quantiles, strata["views"].by_quantiles) == (False, True)


@pytest.mark.parametrize("mixed_fraction", [0, 0.3])
def test_large_components_keep_inclusion_probability_with_many_classes(mixed_fraction):
    sizes = generate_zipf_sizes(2000, max_size=200)

    probabilities = estimate_inclusion_probabilities(
        make_mixed_class_frame(sizes, mixed_fraction, weights=[0.02] * 50), seed_count=25
    )

    for size_mask in sizes == 1, (sizes > 1) & (sizes < 10), (sizes >= 10) & (sizes < 50), sizes >= 50:
        assert probabilities[size_mask].mean() == pytest.approx(0.2, abs=0.03)


def test_oversize_component_preserves_inclusion_probabilities():
    # Filling the class's quota whenever the large component is not selected would give its singletons 32%.
    frame = make_pure_class_frame([100] + [1] * 100 + [100] * 4 + [1] * 1000, [0] * 101 + [1] * 1004)

    probabilities = estimate_inclusion_probabilities(frame, seed_count=250)

    assert probabilities[0] == pytest.approx(0.2, abs=0.075)
    assert probabilities[1:101].mean() == pytest.approx(0.2, abs=0.03)


def test_sampler_rounds_small_classes_without_bias():
    frame = make_pure_class_frame([1] * 1200, np.minimum(np.arange(1200) // 7, 100))

    assert estimate_inclusion_probabilities(frame, seed_count=3)[:700].mean() == pytest.approx(0.2, abs=0.005)


@pytest.mark.parametrize("options", [{"folds": 5}, {"folds": 4, "test": 0.2}], ids=str)
def test_class_with_five_components_covers_five_splits(options):
    frame = make_pure_class_frame(PATIENT_ROW_COUNTS, [1] * 5 + [0] * 15)
    for seed in range(12):
        split_names = splitkit.assign(frame, keys="g", stratify="label", seed=seed, **options)

        assert len(set(split_names[frame["label"] == 1])) == 5
        assert np.ptp(np.unique(split_names, return_counts=True)[1]) <= 4


def test_rare_classes_cover_every_split_when_quota_allows():
    frame = make_pure_class_frame([1] * 2120, np.minimum(np.arange(2120) // 3, 40))

    split_names = splitkit.assign(frame, keys="g", stratify="label", val=0.1)

    assert (split_names == "test").sum() == 424
    assert all(len(set(class_splits)) == 3 for class_splits in split_names[:120].reshape(-1, 3))


def test_quota_takes_priority_over_class_coverage():
    frame = make_pure_class_frame([1] * 600, np.arange(600) % 30)

    report = splitkit.split(write_frame(frame), keys="g", stratify="label", test=10)

    assert report.splits["test"].rows == 10
    assert [(misses.cause, misses.count) for misses in report.strata["label"].misses] == [("no room", 20)]


@given(
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=30), min_size=3, max_size=8),
    st.integers(1, 9),
    st.integers(0, 99),
)
def test_split_keeps_components_whole_and_approximates_quota_with_few_components(components, test_tenths, seed):
    sizes = [len(labels) for labels in components]
    frame = make_component_frame(sizes).with_columns(label=np.concatenate(components))
    quota = max(1, int(sum(sizes) * test_tenths / 10 + 0.5))
    min_error = min(abs(sum(subset) - quota) for count in range(1, len(sizes)) for subset in combinations(sizes, count))

    test_mask = splitkit.assign(frame, keys="g", stratify="label", test=test_tenths / 10, seed=seed) == "test"

    assert 0 < test_mask.sum() < frame.height
    assert not set(frame.filter(test_mask)["g"]) & set(frame.filter(~test_mask)["g"])
    assert abs(test_mask.sum() - quota) <= max(4 * min_error, 1, quota // 2)


def test_split_ignores_thread_count_with_many_mixed_classes():
    frame = make_mixed_class_frame(generate_zipf_sizes(1500), 0.5, weights=[0.005] * 200).with_columns(
        other=pl.col("id") % 7
    )
    splitkit.split(write_frame(frame), keys="g", stratify="label,other", folds=3)
    shuffled_path = write_frame(frame.sample(fraction=1, shuffle=True, seed=0), "data.csv")
    options = "-k", "g", "--stratify", "label,other", "--folds", 3, "-o", "single_thread"

    run_cli("split", shuffled_path, *options, env={"POLARS_MAX_THREADS": "1"})

    assert read_split_by_row_id("single_thread") == read_split_by_row_id()


def test_new_rows_balance_classes_of_previous_split():
    previous_frame = make_component_frame([1] * 500).with_columns(label=pl.col("id") % 2)
    previous_test_mask = splitkit.assign(previous_frame, keys="g") == "test"
    splitkit.split(write_frame(previous_frame), keys="g", out="previous")
    frame = make_component_frame([1] * 1000).with_columns(
        label=pl.Series([*previous_test_mask.astype(int), *[0, 1] * 250])
    )
    frame = frame.with_columns(label=pl.when(pl.col("id") % 10 < 7).then(pl.col("id") % 2).otherwise("label"))

    classes = splitkit.split(write_frame(frame), keep="previous", stratify="label").strata["label"].classes

    for row_counts in classes.values():
        assert row_counts["test"] == pytest.approx(0.2 * sum(row_counts.values()), abs=0.5)


def test_coarse_split_misses_quota_to_cover_every_class():
    frame = make_pure_class_frame([22, 22] + [10] * 5 + [6], [1] * 2 + [0] * 6)
    for seed in range(5):
        test_mask = splitkit.assign(frame, keys="g", stratify="label", seed=seed) == "test"

        assert sorted(frame.filter(test_mask)["label"].value_counts()["count"]) == [6, 22]


def test_single_component_classes_keep_unstratified_inclusion_probability():
    sizes = np.arange(40) % 10 + 1

    probabilities = estimate_inclusion_probabilities(make_pure_class_frame(sizes, np.arange(40)), seed_count=60)

    assert probabilities[sizes <= 5].mean() == pytest.approx(0.2, abs=0.03)
