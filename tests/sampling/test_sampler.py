"""The sampler: equal inclusion probabilities, exact split sizes and reproducibility."""

import hashlib
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import splitkit
from splitkit.core.seeding import compute_splitmix64
from splitkit.sampling.sampler import sample_units
from tests.support import (
    KEYS,
    SAMPLE,
    expect_error,
    generate_zipf_sizes,
    make_component_frame,
    read_split_by_row_id,
    read_splits,
    run_cli,
    write_frame,
)


def sample_test_sizes(sizes, **options):
    """Split a table with components of `sizes`, and return the sizes of those in test."""
    split_names = splitkit.assign(make_component_frame(sizes), keys="g", **options)
    return np.asarray(sizes)[split_names[np.cumsum(sizes) - 1] == "test"]


def sample_with_splitkit(sizes, quota, seed):
    sort_keys = compute_splitmix64(np.arange(len(sizes)), seed)
    return sample_units(sizes.astype(np.uint32), sort_keys, np.ones(len(sizes), bool), quota, seed)


def sample_by_random_rows(sizes, quota, seed):
    order = np.argsort(np.random.default_rng(seed).exponential(1 / sizes))
    return np.isin(np.arange(len(sizes)), order[np.cumsum(sizes[order]) <= quota])


def sample_greedily(sizes, quota, seed):
    selected_mask = np.zeros(len(sizes), bool)
    for component in np.random.default_rng(seed).permutation(len(sizes)):
        selected_mask[component] = sizes[component] <= quota
        quota -= sizes[component] * selected_mask[component]
    return selected_mask


def is_unbiased(sampler, seed_count=1500):
    """Test whether each range of sizes has an inclusion rate of 20%, within four standard errors."""
    sizes = np.array([*[1] * 200, *[2] * 50, *[5] * 20, 20, 25, 30, 35, 110])
    samples = np.array([sampler(sizes, round(0.2 * sizes.sum()), seed) for seed in range(seed_count)])
    rates_by_range = [
        samples[:, size_mask].mean(axis=1)
        for size_mask in (sizes == 1, sizes == 2, sizes == 5, sizes >= 20, sizes == 110)
    ]
    return all(abs(rates.mean() - 0.2) <= 4 * rates.std() / seed_count**0.5 for rates in rates_by_range)


def compute_digest(values):
    return hashlib.sha256(str(values).encode()).hexdigest()[:16]


def test_sample_units_selects_all_sizes_with_equal_probability():
    assert is_unbiased(sample_with_splitkit)


@pytest.mark.parametrize("sampler", [sample_by_random_rows, sample_greedily])
def test_bias_check_rejects_biased_sampler(sampler):
    assert not is_unbiased(sampler)


def test_assign_selects_all_components_with_equal_probability():
    sizes = [*[1] * 60, *[2] * 10, 3, 4, 5, 8]
    frame, last_rows = make_component_frame(sizes), np.cumsum(sizes) - 1
    rates = np.mean([splitkit.assign(frame, keys="g", seed=seed)[last_rows] == "test" for seed in range(400)], axis=0)
    assert np.abs(rates - 0.2).max() < 0.08


@pytest.mark.parametrize("seed", range(3))
def test_assign_balances_rows_and_components_with_all_sizes_distinct(seed):
    sizes = np.arange(1, 1501)
    test_sizes = sample_test_sizes(sizes, test=0.5, seed=seed)
    assert test_sizes.sum() == sizes.sum() / 2
    assert abs(len(test_sizes) - 750) <= 15
    assert test_sizes.mean() == pytest.approx((sizes.sum() - test_sizes.sum()) / (1500 - len(test_sizes)), rel=0.03)


@pytest.mark.parametrize("fraction", [0.01, 0.2, 0.8])
@pytest.mark.parametrize(
    "sizes",
    [generate_zipf_sizes(5000), [7] * 3000 + [10] * 3001, np.arange(20, 420), [2] * 1001],
    ids=["zipf", "7-10", "20+", "2"],
)
def test_assign_meets_fraction_within_one_row(sizes, fraction):
    tolerance = 1.5 if min(sizes) == 2 else 1
    for seed in range(4):
        assert abs(sample_test_sizes(sizes, test=fraction, seed=seed).sum() - fraction * sum(sizes)) <= tolerance


@pytest.mark.parametrize(
    ("sizes", "expected_row_counts"),
    [([5, 3, 1, 1], {2}), ([4, 3, 3], {3}), ([240, 230, 220, 210, 100], {240, 230, 220, 210}), ([50, 50], {50})],
)
def test_assign_selects_among_near_optimal_subsets_with_few_components(sizes, expected_row_counts):
    assert {sample_test_sizes(sizes, seed=seed).sum() for seed in range(40)} == expected_row_counts


@given(st.lists(st.integers(1, 60), min_size=2, max_size=9), st.integers(1, 9), st.integers(0, 99))
def test_assign_limits_quota_deviation_to_four_times_minimum(sizes, tenths, seed):
    quota = max(1, int(sum(sizes) * tenths / 10 + 0.5))
    min_deviation = min(
        abs(sum(subset) - quota) for length in range(1, len(sizes)) for subset in combinations(sizes, length)
    )
    test_sizes = sample_test_sizes(sizes, test=tenths / 10, seed=seed)
    assert 0 < len(test_sizes) < len(sizes)
    assert abs(test_sizes.sum() - quota) <= max(4 * min_deviation, 1)


@pytest.mark.parametrize(
    ("size", "expected_row_count"), [(0.07, 7), ("7%", 7), ("0.29", 29), (13, 13), ("1", 1), (0.001, 1), (0.999, 99)]
)
def test_assign_meets_test_size_exactly_with_singletons(size, expected_row_count):
    assert sample_test_sizes([1] * 100, test=size).sum() == expected_row_count


@pytest.mark.parametrize("size", [0, 1.0, "100%", -0.2, 2.5, "abc", "nan", "", True])
def test_assign_rejects_invalid_test_size(size):
    with expect_error("--test cannot be"):
        sample_test_sizes([1] * 10, test=size)


@pytest.mark.parametrize(
    ("sizes", "options", "error_pattern"),
    [
        ([9], {}, "1 component.* cannot fill 2"),
        ([5, 5], {"val": 0.2}, "2 component.* cannot fill 3"),
        ([1] * 10, {"test": 10}, "too few"),
        ([1] * 10, {"test": 0.5, "val": 0.5}, "no rows to train on"),
    ],
)
def test_assign_rejects_infeasible_split_sizes(sizes, options, error_pattern):
    with expect_error(error_pattern):
        sample_test_sizes(sizes, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"train": 0.8, "val": 0.1, "test": 0.1},
        {"train": "70%", "test": "30%", "folds": 3},
        {"train": 1 / 3, "val": 1 / 3, "test": 1 / 3},
    ],
    ids=str,
)
def test_assign_uses_all_rows_when_fractions_sum_to_one(options):
    options_without_train = {name: value for name, value in options.items() if name != "train"}
    for component_count in range(20, 30):
        frame = make_component_frame([5] * component_count)
        split_names = splitkit.assign(frame, keys="g", **options)
        assert "unused" not in split_names
        assert split_names.tolist() == splitkit.assign(frame, keys="g", **options_without_train).tolist()


def test_assign_fills_every_split_with_one_component_per_split():
    split_names = splitkit.assign(make_component_frame([1, 1, 90]), keys="g", test=0.6, val=0.3)
    assert set(split_names) == {"train", "validation", "test"}


def test_split_depends_only_on_key_values_and_seed():
    source = pl.read_parquet(SAMPLE)
    splitkit.split(SAMPLE, keys=KEYS, val=0.1)
    expected = read_split_by_row_id()
    shuffled_path = write_frame(source.sample(fraction=1, shuffle=True, seed=1).rename({"title": "z"}), "shuffled.csv")
    for thread_count in "1", "7":
        environment = {"POLARS_MAX_THREADS": thread_count}
        run_cli("split", shuffled_path, "-k", "thumb,z", "--val", "10%", "-o", thread_count, env=environment)
        assert read_split_by_row_id(thread_count) == expected
    splitkit.split(SAMPLE, keys=KEYS, val=0.1, seed=1, force=True)
    assert read_split_by_row_id() != expected


def test_assign_ignores_row_and_key_order_with_equal_values_in_different_keys():
    frame = pl.DataFrame({"a": range(101), "b": range(100, -1, -1)})
    split_names = splitkit.assign(frame, keys="a,b", test=21)
    assert (split_names == "test").sum() == 21
    assert splitkit.assign(frame.reverse(), keys="b,a", test=21).tolist() == split_names[::-1].tolist()


def test_seeded_splits_match_golden_digests():
    # If this fails, users' splits have changed.
    splitkit.split(SAMPLE, keys=KEYS)
    assert compute_digest(read_splits()["test"]["id"].to_list()) == "911dc8391668f3f0"
    frame = pl.DataFrame({"k": [index / 8 * 10.0 ** (index % 40 - 20) for index in range(200)], "j": [None] * 200})
    for options, expected_digest in (
        ({"keys": "k"}, "a0325a0b5446e8e4"),
        ({"keys": "k+k", "seed": -1}, "642da2de463a7ae4"),
        ({"keys": "j"}, "f174bb0b4c685ceb"),
    ):
        assert compute_digest(splitkit.assign(frame, **options).tolist()) == expected_digest
