"""Dividing a giant component with --giant cut."""

import numpy as np
import polars as pl
import pytest

import splitkit
from splitkit.extensions.graph_cut import hypergraph
from tests.support import (
    assert_valid_split,
    expect_error,
    make_clustered_giant,
    make_component_frame,
    make_dense_giant,
    read_split_by_row_id,
    run_cli,
    write_frame,
)

KEYS = ["user", "item"]


def make_random_giant():
    return pl.DataFrame(np.random.default_rng(0).integers(600, size=(12_000, 2)), KEYS).with_row_index("id")


@pytest.mark.parametrize("options", [{}, {"val": 0.1}, {"test": 0.7}, {"folds": 3}, {"test": 500}], ids=str)
@pytest.mark.parametrize(
    ("source", "max_unused_fraction"),
    [(make_clustered_giant(), 0.01), (make_dense_giant(), 0.6)],
    ids=["clustered", "dense"],
)
def test_cut_meets_fractions_and_reports_rows_per_value(source, max_unused_fraction, options):
    report = splitkit.split(write_frame(source), keys=KEYS, giant="cut", **options)

    splits = assert_valid_split(source, KEYS)
    kept_row_count = source.height - splits.pop("unused").height
    assert kept_row_count >= (1 - max_unused_fraction) * source.height
    assert any("not a random sample" in note for note in report.notes)
    for name, frame in splits.items():
        assert frame.height / kept_row_count == pytest.approx(report.splits[name].asked, abs=0.01)
        assert report.splits[name].giant_rows > 0.5 * frame.height
        giant_users = frame.filter(pl.col("user") < 10**6)["user"]
        assert report.rows_per_value["user"][name] == pytest.approx(len(giant_users) / giant_users.n_unique())


def test_cut_ignores_row_order_key_order_and_thread_count():
    splitkit.split(write_frame(make_dense_giant()), keys=KEYS, giant="cut")
    shuffled_path = write_frame(make_dense_giant().sample(fraction=1, shuffle=True, seed=0), "shuffled.csv")
    run_cli("split", shuffled_path, "-k", "item,user", "--giant", "cut", "-o", "rerun", env={"POLARS_MAX_THREADS": "1"})
    assert read_split_by_row_id("rerun") == read_split_by_row_id()


def test_cut_requires_other_components_with_single_value_giant():
    report = splitkit.split(write_frame(make_component_frame([900] + [1] * 100)), keys="g", giant="cut")
    assert report.splits["test"].rows / (1000 - report.set_aside) == pytest.approx(0.2, abs=0.01)
    with expect_error("cannot be cut"):
        splitkit.assign(make_component_frame([900]), keys="g", giant="cut")


@pytest.mark.parametrize("max_pin_count", [0, 10**6], ids=["graph", "hypergraph"])
def test_cut_excludes_few_rows_with_three_keys(max_pin_count, monkeypatch):
    monkeypatch.setattr(hypergraph, "MAX_HYPERGRAPH_PIN_COUNT", max_pin_count)
    source = make_clustered_giant().with_columns(shop=pl.col("id") // 25)
    report = splitkit.split(write_frame(source), keys="user,item,shop", giant="cut")
    assert_valid_split(source, [*KEYS, "shop"])
    assert 0 < report.set_aside < 50 < report.splits["test"].giant_rows


@pytest.mark.parametrize(
    ("source", "test_size", "max_unused_fraction"),
    [
        (make_clustered_giant(cluster_count=600, singleton_count=0), 100, 0.002),
        (make_clustered_giant(singleton_count=0), 10, 0.02),
        (make_random_giant(), 0.001, 0.03),
        (make_random_giant(), 1, 0.01),
    ],
    ids=["two clusters", "part of a cluster", "random", "one row"],
)
def test_cut_meets_small_test_size(source, test_size, max_unused_fraction):
    split_names = splitkit.assign(source, keys=KEYS, giant="cut", test=test_size)

    kept_row_count = (split_names != "unused").sum()
    expected_row_count = test_size if test_size >= 1 else test_size * kept_row_count
    assert (split_names == "test").sum() == pytest.approx(expected_row_count, abs=1.5)
    assert "test" in split_names
    assert kept_row_count >= (1 - max_unused_fraction) * source.height
    for key in KEYS:
        assert not set(source[key].filter(split_names == "test")) & set(source[key].filter(split_names == "train"))
    assert (
        splitkit.assign(source.reverse(), keys=KEYS, giant="cut", test=test_size).tolist() == split_names[::-1].tolist()
    )
