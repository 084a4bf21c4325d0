"""Tests of `ComponentKFold`, the cross-validation splitter for scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import splitkit
from tests.support import KEYS, SAMPLE_FRAME, expect_error, find_shared_values


def test_kfold_works_as_scikit_learn_splitter():
    frame, splitter = SAMPLE_FRAME.to_pandas(), splitkit.ComponentKFold(4, keys=KEYS)
    model = make_pipeline(make_column_transformer(("passthrough", ["ctr"])), LogisticRegression())
    assert len(cross_val_score(model, frame, frame["label"], cv=splitter)) == 4
    assert (
        GridSearchCV(model, {"logisticregression__fit_intercept": [True, False]}, cv=splitter)
        .fit(frame, frame["label"])
        .n_splits_
        == 4
    )
    split_names = splitkit.assign(frame, keys=KEYS, folds=4)
    for fold_number, (train_indices, test_indices) in enumerate(splitter.split(np.zeros(2000), groups=frame[KEYS]), 1):
        assert np.array_equal(test_indices, np.flatnonzero(split_names == f"fold_{fold_number}"))
        assert np.array_equal(train_indices, np.flatnonzero(split_names != f"fold_{fold_number}"))
    groups = splitkit.components(frame, keys=KEYS)
    for train_indices, test_indices in splitkit.ComponentKFold(3).split(np.zeros(2000), groups=groups):
        assert not set(groups[train_indices]) & set(groups[test_indices])


def test_kfold_leaves_rows_with_null_groups_unlinked():
    groups = pl.Series(["a", "a", *[None] * 198]).to_pandas()
    assert [
        len(test_indices) for _, test_indices in splitkit.ComponentKFold(2).split(np.zeros(200), groups=groups)
    ] == [100, 100]


def test_kfold_receives_groups_through_metadata_routing():
    features, labels = SAMPLE_FRAME.select("ctr").to_numpy(), SAMPLE_FRAME["label"].to_numpy()
    groups, splitter = splitkit.components(SAMPLE_FRAME, keys=KEYS), splitkit.ComponentKFold(3)
    expected_scores = cross_val_score(LogisticRegression(), features, labels, groups=groups, cv=splitter)
    with sklearn.config_context(enable_metadata_routing=True):
        routed_scores = cross_val_score(LogisticRegression(), features, labels, params={"groups": groups}, cv=splitter)
        search = clone(GridSearchCV(LogisticRegression(), {"alpha": [1]}, cv=splitter)).fit(
            features, labels, groups=groups
        )
    assert routed_scores.tolist() == expected_scores.tolist()
    assert search.best_score_ == pytest.approx(expected_scores.mean())


def test_kfold_stratifies_on_y():
    split_names = splitkit.assign(SAMPLE_FRAME, keys=KEYS, folds=4, stratify="topic")
    splitter = splitkit.ComponentKFold(4, keys=KEYS, stratify=True)
    for fold_number, (_, test_indices) in enumerate(
        splitter.split(SAMPLE_FRAME.drop("topic"), SAMPLE_FRAME["topic"].to_numpy()), 1
    ):
        assert np.array_equal(test_indices, np.flatnonzero(split_names == f"fold_{fold_number}"))
    with expect_error("needs y"):
        next(splitter.split(SAMPLE_FRAME))


@pytest.mark.parametrize("has_keys", [False, True])
def test_kfold_trains_on_earlier_rows_with_time_column(has_keys):
    frame = SAMPLE_FRAME.with_columns(t=pl.col("id") * 7 % 500)
    splitter = splitkit.ComponentKFold(3, time="t", keys=KEYS if has_keys else None)
    folds = list(splitter.split(frame, groups=frame[KEYS] if has_keys else None))
    assert len(folds) == splitter.get_n_splits() == 3
    for train_indices, test_indices in folds:
        assert frame[train_indices]["t"].max() < frame[test_indices]["t"].min()
        assert bool(find_shared_values(frame[train_indices], frame[test_indices], KEYS)) != has_keys
    assert set(folds[0][0]) | set(folds[0][1]) == set(folds[1][0])


def test_kfold_excludes_labels_and_times_from_whole_row_key():
    duplicate_frame, row_indices = pl.DataFrame({"x": np.arange(100) // 2}), np.arange(100)
    stratified_folds = splitkit.ComponentKFold(3, keys="*", stratify=True).split(duplicate_frame, row_indices % 2)
    time_frame = pl.DataFrame({"t": row_indices * 3 % 140})
    time_folds = splitkit.ComponentKFold(2, keys="*", time="t").split(time_frame, groups=duplicate_frame)
    for train_indices, test_indices in [*stratified_folds, *time_folds]:
        assert not set(train_indices // 2) & set(test_indices // 2)
    with expect_error("100 rows, but groups has 60"):
        next(splitkit.ComponentKFold(3).split(duplicate_frame, groups=row_indices[:60]))


MATRIX_CONVERTERS = {
    "numpy": np.asarray,
    "lists": np.ndarray.tolist,
    "tuples": lambda matrix: tuple(map(tuple, matrix.tolist())),
    "list_of_arrays": list,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "lazy_polars": pl.LazyFrame,
    "arrow": lambda matrix: pa.table(pl.DataFrame(matrix)),
    "csr": sparse.csr_matrix,
    "coo": sparse.coo_array,
}
INDICATOR_CONVERTERS = {
    "booleans": lambda matrix: matrix.astype(bool),
    "floats": lambda matrix: matrix.astype(float),
    "sparse_pandas": lambda matrix: pd.DataFrame(matrix).astype(pd.SparseDtype(int, 0)),
    "pandas_vectors": lambda matrix: pd.Series(list(matrix)),
    "polars_vectors": pl.Series,
}


def assert_balanced_folds(y, indicator_matrix):
    """Assert that stratifying on `y` gives each fold a quarter of each indicator column's positives, within 2 rows."""
    folds = splitkit.ComponentKFold(4, stratify=True).split(np.zeros(1200), y, groups=np.arange(1200) // 2)
    positive_counts = np.array([indicator_matrix[test_indices].sum(axis=0) for _, test_indices in folds])
    assert np.abs(positive_counts - indicator_matrix.sum(axis=0) / 4).max() <= 2


@pytest.mark.parametrize("container", MATRIX_CONVERTERS | INDICATOR_CONVERTERS)
def test_kfold_balances_each_column_of_indicator_matrix(container):
    matrix = (np.random.default_rng(0).random((1200, 4)) < [0.02, 0.1, 0.3, 0.5]).astype(int)

    assert_balanced_folds((MATRIX_CONVERTERS | INDICATOR_CONVERTERS)[container](matrix), matrix)


@pytest.mark.parametrize("column_count", [1, 2])
@pytest.mark.parametrize("container", MATRIX_CONVERTERS)
def test_kfold_balances_each_class_of_each_column(container, column_count):
    matrix = np.random.default_rng(0).integers(3, size=(1200, column_count))

    assert_balanced_folds(MATRIX_CONVERTERS[container](matrix), np.hstack([matrix == label for label in range(3)]))


def test_kfold_balances_label_lists_of_different_lengths():
    matrix = np.random.default_rng(0).random((1200, 3)) < 0.3

    assert_balanced_folds([np.flatnonzero(row).tolist() for row in matrix], matrix)


@pytest.mark.parametrize("container", MATRIX_CONVERTERS)
def test_kfold_uses_each_column_of_groups_as_separate_key(container):
    # There are 30 components of 4 rows. If the columns shared their values, all rows would form one component.
    row_indices = np.arange(120)
    matrix = np.column_stack([row_indices // 2, (row_indices // 4 * 2 + row_indices % 2 + 1) % 60])

    folds = list(splitkit.ComponentKFold(3).split(row_indices, groups=MATRIX_CONVERTERS[container](matrix)))

    assert [len(test_indices) for _, test_indices in folds] == [40, 40, 40]
    for train_indices, test_indices in folds:
        assert not set(train_indices // 4) & set(test_indices // 4)


@pytest.mark.parametrize(
    ("groups", "keys"),
    [
        (np.arange(120)[:, None] // 2, None),
        (pd.Series([[index, index ^ 1] for index in range(120)]), None),
        (pl.Series([[index, index ^ 1] for index in range(120)]), None),
        ([[index, index - 1] if index % 2 else [index] for index in range(120)], None),
        ([(index, index ^ 1) for index in range(120)], "0=1"),
        ([(f"user {index // 2}", index) for index in range(120)], None),
    ],
    ids=["column_vector", "pandas_lists", "polars_lists", "ragged_lists", "shared_columns", "mixed_types"],
)
def test_kfold_keeps_linked_row_pairs_together(groups, keys):
    for train_indices, test_indices in splitkit.ComponentKFold(3, keys=keys).split(np.zeros(120), groups=groups):
        assert len(test_indices) == 40
        assert not set(train_indices // 2) & set(test_indices // 2)


def test_kfold_excludes_stratify_column_from_default_keys():
    groups = pl.DataFrame({"user": np.arange(120) // 2, "label": np.arange(120) // 60})

    for train_indices, test_indices in splitkit.ComponentKFold(3, stratify="label").split(np.zeros(120), groups=groups):
        assert groups[test_indices]["label"].sum() == 20
        assert not set(train_indices // 2) & set(test_indices // 2)


def test_kfold_rejects_three_dimensional_y():
    with expect_error("y has 3 dimensions"):
        next(splitkit.ComponentKFold(2, no_keys=True, stratify=True).split(np.zeros(8), np.zeros((8, 2, 2))))


def test_kfold_rejects_empty_frame_as_y():
    with expect_error("one label for each row"):
        next(splitkit.ComponentKFold(2, no_keys=True, stratify=True).split(np.zeros(8), pl.DataFrame({"label": []})))
