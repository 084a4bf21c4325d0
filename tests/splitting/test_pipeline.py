"""Tests of the split pipeline as a whole: folds, train size, warm rows, option combinations and input formats."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

import splitkit
from tests.support import (
    KEYS,
    SAMPLE,
    SAMPLE_FRAME,
    assert_valid_split,
    expect_error,
    find_components_by_flood_fill,
    generate_zipf_sizes,
    list_row_values,
    make_clustered_giant,
    make_component_frame,
    read_split_by_row_id,
    read_splits,
    write_frame,
)


def concatenate_training_splits(splits):
    return pl.concat(frame for name, frame in splits.items() if name.startswith(("train", "fold")))


def assert_warm_column_marks_overlap(splits, keys):
    """Assert that `_warm` is true in exactly the test rows that share a value with a training row."""
    training_frame = concatenate_training_splits(splits)
    training_values = set().union(*list_row_values(training_frame, keys))
    assert [bool(values & training_values) for values in list_row_values(splits["test"], keys)] == splits["test"][
        "_warm"
    ].to_list()
    assert not training_frame["_warm"].any()


def test_split_balances_fold_sizes_within_one_row():
    input_frame = make_component_frame(generate_zipf_sizes(5000))
    report = splitkit.split(write_frame(input_frame), keys="g", folds=7)
    row_counts = [frame.height for frame in assert_valid_split(input_frame, ["g"]).values()]
    assert len(row_counts) == 7 and max(row_counts) - min(row_counts) <= 1
    assert report.distribution.verdict == "agree"


def test_split_writes_100_folds():
    assert (
        len(splitkit.split(SAMPLE, no_keys=True, folds=100).splits) == len(assert_valid_split(SAMPLE_FRAME, [])) == 100
    )


@pytest.mark.parametrize("options", [{"folds": 4}, {"train": 0.3}, {"train": 100, "folds": 2}], ids=str)
@pytest.mark.parametrize("base_options", [{}, {"stratify": "label"}, {"warm": 0.1, "val": 0.1}], ids=str)
def test_assign_preserves_test_split_across_train_and_fold_options(base_options, options):
    baseline_names = splitkit.assign(SAMPLE_FRAME, keys=KEYS, test=0.2, **base_options)

    split_names = splitkit.assign(SAMPLE_FRAME, keys=KEYS, test=0.2, **base_options, **options)

    assert np.array_equal(baseline_names == "test", split_names == "test")
    training_row_count = np.isin(split_names, ["test", "validation", "unused"], invert=True).sum()
    assert training_row_count == {None: (baseline_names == "train").sum(), 0.3: 600, 100: 100}[options.get("train")]


def test_split_subsamples_train_without_size_bias():
    report = splitkit.split(write_frame(make_component_frame(generate_zipf_sizes(9000))), keys="g", train=0.1)
    assert report.splits["train"].mean_size == pytest.approx(report.splits["test"].mean_size, rel=0.05)


@pytest.mark.parametrize("warm_fraction", [0, 0.3, 1])
def test_warm_marks_requested_fraction_of_test_rows(warm_fraction):
    splitkit.split(SAMPLE, keys=KEYS, warm=warm_fraction, val=0.1)
    splits = assert_valid_split(SAMPLE_FRAME, KEYS)
    assert (splits["test"].height, splits["test"]["_warm"].sum()) == (400, 400 * warm_fraction)
    assert_warm_column_marks_overlap(splits, KEYS)
    result = splitkit.check()
    assert (result.leak, result.problems, result.files["splits/test.parquet"].warm_rows) == (
        False,
        [],
        400 * warm_fraction,
    )


def test_check_accepts_exactly_marked_overlap():
    splitkit.split(SAMPLE, keys=KEYS, warm=0.3)
    test_frame = read_splits()["test"]
    write_frame(test_frame.with_columns(_warm=False), "splits/test.parquet")
    assert splitkit.check().files["splits/test.parquet"].leaked_rows == 120
    write_frame(test_frame.with_columns(_warm=True), "splits/test.parquet")
    assert "280 rows are marked" in splitkit.check().problems[0]


def test_warm_samples_rows_without_size_bias():
    sizes = np.array([2] * 3000 + [30] * 200)
    frame, component_size_by_row = make_component_frame(sizes), np.repeat(sizes, sizes)
    test_frequencies = np.mean(
        [splitkit.assign(frame, keys="g", warm=1, seed=seed) == "test" for seed in range(10)], axis=0
    )
    assert test_frequencies[component_size_by_row == 2].mean() == pytest.approx(
        test_frequencies[component_size_by_row == 30].mean(), abs=0.01
    )


def test_warm_selects_same_rows_for_any_row_order_and_format():
    splitkit.split(SAMPLE, keys=KEYS, warm=0.5, stratify="topic")
    splitkit.split(write_frame(SAMPLE_FRAME.reverse(), "data.csv"), keys=KEYS, warm=0.5, stratify="topic", out="again")
    assert read_split_by_row_id("again") == read_split_by_row_id()


def test_warm_reports_available_row_count_for_infeasible_quota():
    frame = make_component_frame([3] * 5 + [1] * 85)
    assert (splitkit.assign(frame, keys="g", warm=1, test=10) == "test").sum() == 10
    with expect_error("can supply 10"):
        splitkit.assign(frame, keys="g", warm=1, test=11)
    with expect_error("cold, but the data can supply 10"):
        splitkit.assign(make_component_frame([990] + [1] * 10), keys="g", warm=0.5, giant="keep")


COMBINABLE_OPTIONS = {"val": 0.1, "folds": 3, "train": 0.4, "warm": 0.4, "stratify": "label"}


@pytest.mark.parametrize("giant", ["keep", "cut"])
@pytest.mark.parametrize(
    "option_names", [*combinations(COMBINABLE_OPTIONS, 2), tuple(COMBINABLE_OPTIONS)], ids="+".join
)
def test_split_meets_quotas_without_leak_for_combined_options(option_names, giant):
    input_frame = make_clustered_giant(cluster_count=30, singleton_count=2500).with_columns(label=pl.col("id") % 3)
    options = {name: COMBINABLE_OPTIONS[name] for name in option_names}
    report = splitkit.split(write_frame(input_frame), keys="user,item", giant=giant, test=0.2, **options)
    splits = assert_valid_split(input_frame, ["user", "item"])
    retained_row_count = input_frame.height - report.set_aside
    assert splits["test"].height == round(0.2 * retained_row_count)
    if "train" in options:
        assert concatenate_training_splits(splits).height == round(0.4 * retained_row_count)
    if "warm" in options:
        assert_warm_column_marks_overlap(splits, ["user", "item"])
    result = splitkit.check()
    assert (result.leak, result.problems) == (False, [])


def test_component_column_matches_flood_fill():
    splitkit.split(SAMPLE, keys=KEYS, component_column="c", train=0.5)
    assert pl.concat(read_splits().values()).sort("id")["c"].to_list() == find_components_by_flood_fill(
        list_row_values(SAMPLE_FRAME, KEYS)
    )
    with expect_error("two columns named 'id'"):
        splitkit.split(SAMPLE, keys=KEYS, component_column="id", force=True)


@pytest.mark.parametrize(
    "convert_frame", [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow]
)
def test_assign_matches_file_split_for_each_frame_type(convert_frame):
    options = {"keys": KEYS, "val": "10%", "stratify": "ctr", "warm": 0.2, "train": 900, "seed": 4}
    splitkit.split(SAMPLE, **options)
    assert (
        dict(zip(SAMPLE_FRAME["id"], splitkit.assign(convert_frame(SAMPLE_FRAME), **options), strict=True))
        == read_split_by_row_id()
    )


def test_assign_accepts_train_size_equal_to_remaining_row_count():
    # The default test fraction of 0.2 gives 178.2 of 891 rows. That rounds to 178, so 713 rows remain.
    assert (splitkit.assign(SAMPLE_FRAME[:891], no_keys=True, train=713) == "train").sum() == 713


def test_stratify_treats_csv_label_lists_like_typed_lists():
    frame = pl.DataFrame({"id": range(400), "tags": [[f"a{index % 4}", f"b{index % 5}"] for index in range(400)]})
    splitkit.split(write_frame(frame), no_keys=True, stratify="tags", out="typed")
    text_frame = frame.with_columns(pl.col("tags").list.join(", "))
    splitkit.split(write_frame(text_frame, "data.csv"), no_keys=True, stratify="tags", list="tags")
    assert read_split_by_row_id() == read_split_by_row_id("typed")
    with expect_error("holds lists"):
        splitkit.score(frame, truth="id", pred="id", by="tags")


def test_assign_accepts_float_fractions_summing_to_one():
    assert set(splitkit.assign(SAMPLE_FRAME, keys=KEYS, train=0.7, test=1 - 0.7)) == {"train", "test"}


@pytest.mark.parametrize(
    "options",
    [
        {"keys": "*"},
        {"keys": KEYS, "extract": "thumb=[0-9a-f]{3}", "stratify": "topic"},
        {"keys": "title", "near": "title=0.9", "folds": 3},
        {"keys": KEYS, "time": "ctr", "warm": 0.3},
        {"keys": KEYS, "warm": 0.2, "train": 0.5, "ignore": "thumb=x"},
    ],
    ids=str,
)
def test_split_matches_across_formats_and_passes_check(options):
    input_frame = SAMPLE_FRAME[:600]
    input_frame.write_ndjson("data.jsonl")
    input_frame.write_ipc("data.arrow")
    expected = splitkit.assign(input_frame, **options).tolist()
    for path, output_format in (
        ("data.jsonl", "jsonl"),
        ("data.arrow", "csv"),
        (write_frame(input_frame, "data.csv"), "jsonl"),
    ):
        assert splitkit.assign(path, **options).tolist() == expected
        report = splitkit.split(path, format=output_format, force=True, **options)
        assert [split.rows for split in report.splits.values()] == [expected.count(name) for name in report.splits]
        result = splitkit.check()
        assert (result.leak, result.problems) == (False, [])
        if "warm" not in options:
            assert splitkit.assign(input_frame, keep="splits", seed=1).tolist() == expected


@pytest.mark.parametrize("keyless_fraction", [0.002, 0.2])
@pytest.mark.parametrize(
    "options", [{}, {"stratify": "label"}, {"stratify": "tags", "val": 0.1}, {"folds": 3, "train": 0.5}], ids=str
)
def test_assign_preserves_split_of_keyed_rows_for_any_keyless_row_order(options, keyless_fraction):
    rng = np.random.default_rng(0)
    key_values = [None if rng.random() < keyless_fraction else f"u{rng.integers(500)}" for _ in range(1000)]
    tags = [rng.choice(list("abcd"), 2, replace=False).tolist() for _ in key_values]
    frame = pl.DataFrame({"id": range(1000), "key": key_values, "label": rng.integers(3, size=1000), "tags": tags})

    def assign_keyed_rows(table):
        split_names = splitkit.assign(table, keys="key", **options)
        return {row_id: name for row_id, key, name in zip(table["id"], table["key"], split_names, strict=True) if key}

    expected = assign_keyed_rows(frame)

    assert None in key_values
    for seed in range(3):
        assert assign_keyed_rows(frame.sample(fraction=1, shuffle=True, seed=seed)) == expected
