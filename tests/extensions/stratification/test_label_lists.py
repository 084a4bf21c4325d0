"""Stratification by a list column, in which a row has several labels."""

import numpy as np
import polars as pl
import pytest
from iterstrat.ml_stratifiers import MultilabelStratifiedKFold, MultilabelStratifiedShuffleSplit

import splitkit
from tests.support import expect_error, generate_zipf_sizes, make_component_frame, read_split_by_row_id, write_frame

TAG_FREQUENCIES = {
    "long tail": 0.5 / np.arange(1, 61),
    "flat": np.full(40, 0.07),
    "dense": np.linspace(0.02, 0.75, 14),
}


def make_tagged_frame(frequencies, row_count=1500):
    """Return a frame with the list column `tags`, and its indicator matrix of rows by tags."""
    tag_matrix = np.random.default_rng(0).random((row_count, len(frequencies))) < frequencies
    return pl.DataFrame({"tags": [np.flatnonzero(row).tolist() for row in tag_matrix]}), tag_matrix


def compute_mean_error(tag_matrix, test_sets):
    """Return the mean absolute difference between a tag's row count in a test set and 20% of its rows."""
    return np.mean([np.abs(tag_matrix[test_set].sum(axis=0) - 0.2 * tag_matrix.sum(axis=0)) for test_set in test_sets])


@pytest.mark.parametrize("distribution", TAG_FREQUENCIES)
def test_holdout_error_does_not_exceed_iterative_stratification(distribution):
    frame, tag_matrix = make_tagged_frame(TAG_FREQUENCIES[distribution])
    reference_splitter = MultilabelStratifiedShuffleSplit(1, test_size=0.2, random_state=0)
    _, reference_indices = next(reference_splitter.split(tag_matrix, tag_matrix))

    test_mask = splitkit.assign(frame, no_keys=True, stratify="tags") == "test"

    assert test_mask.sum() == 300
    assert compute_mean_error(tag_matrix, [test_mask]) <= compute_mean_error(tag_matrix, [reference_indices]) + 1e-9


@pytest.mark.parametrize("distribution", TAG_FREQUENCIES)
def test_fold_error_does_not_exceed_iterative_stratification(distribution):
    frame, tag_matrix = make_tagged_frame(TAG_FREQUENCIES[distribution])
    reference_folds = [indices for _, indices in MultilabelStratifiedKFold(5).split(tag_matrix, tag_matrix)]

    split_names = splitkit.assign(frame, no_keys=True, stratify="tags", folds=5)

    fold_masks = [split_names == name for name in set(split_names)]
    assert compute_mean_error(tag_matrix, fold_masks) <= compute_mean_error(tag_matrix, reference_folds) + 1e-9


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical], ids=str)
def test_row_counts_once_per_distinct_label(dtype):
    tags = pl.Series([["a", "a", "b"], ["b", None], [], None, [None]] * 20, dtype=pl.List(dtype))

    report = splitkit.split(write_frame(pl.DataFrame({"tags": tags})), no_keys=True, stratify="tags")

    row_counts = {label: (counts["train"], counts["test"]) for label, counts in report.strata["tags"].classes.items()}
    assert row_counts == {"a": (16, 4), "b": (32, 8), "(missing)": (48, 12)}


def test_stratify_accepts_fixed_length_lists():
    frame = pl.DataFrame({"tags": np.column_stack([np.arange(100) % 2, 2 + np.arange(100) % 5])})

    classes = splitkit.split(write_frame(frame), no_keys=True, stratify="tags").strata["tags"].classes

    assert [row_counts["test"] for row_counts in classes.values()] == [10, 10, 4, 4, 4, 4, 4]


def test_split_ignores_row_and_label_order():
    frame = make_component_frame(generate_zipf_sizes(600, max_size=10))
    frame = frame.hstack(make_tagged_frame(TAG_FREQUENCIES["flat"], frame.height)[0]).with_columns(
        label=pl.col("id") % 3
    )
    options = {"keys": "g", "stratify": "tags,label", "val": 0.1, "train": 0.5}

    splitkit.split(write_frame(frame), **options)
    splitkit.split(write_frame(frame.reverse().with_columns(pl.col("tags").list.reverse())), out="reversed", **options)

    assert read_split_by_row_id("reversed") == read_split_by_row_id()


def test_warm_sampling_stratifies_by_rarest_label():
    frame = make_component_frame([10] * 100).with_columns(tags=pl.Series([["a", "rare"], *[["a"]] * 19] * 50))

    test_mask = splitkit.assign(frame, keys="g", stratify="tags", warm=1) == "test"

    assert test_mask[::20].sum() == 10


@pytest.mark.parametrize("values", [[[[1]], [[2]]], [{"a": 1}, {"a": 2}], [[{"a": 1}], []]], ids=str)
def test_stratify_rejects_nested_lists_and_structs(values):
    with expect_error("cannot give classes"):
        splitkit.assign(pl.DataFrame({"label": values}), no_keys=True, stratify="label")
