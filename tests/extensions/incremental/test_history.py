"""Tests of `--keep` over several runs: a row or value that one split has used never enters another split."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import splitkit
from tests.support import (
    ROOT,
    assert_valid_split,
    expect_error,
    make_clustered_giant,
    read_directory_bytes,
    read_split_by_row_id,
    read_splits,
    write_frame,
)


def make_user_frame(row_ids, user_count=50):
    return pl.DataFrame({"id": row_ids, "user": [f"user {row_id % user_count}" for row_id in row_ids]})


def update_split_in_place(frame, **options):
    """Split `frame` with `--keep`, and overwrite the previous split in the default output directory."""
    return splitkit.split(write_frame(frame), keep="splits", force=True, **options)


def read_row_ids(split_name):
    return read_splits()[split_name]["id"].to_list()


def test_keep_rejects_overwriting_split_with_new_batch_of_same_users():
    splitkit.split(write_frame(make_user_frame(range(300))), keys="user")
    original_files = read_directory_bytes()

    with expect_error("300 of the 300 rows.*would erase them.*--allow-missing"):
        update_split_in_place(make_user_frame(range(300, 600)))

    assert read_directory_bytes() == original_files


def test_keep_pins_new_batch_by_user_in_separate_directory():
    splitkit.split(write_frame(make_user_frame(range(300))), keys="user", out="first")

    splitkit.split(write_frame(make_user_frame(range(300, 600))), keep="first", seed=1)

    assert read_split_by_row_id() == {row_id + 300: split for row_id, split in read_split_by_row_id("first").items()}


def test_keep_ignores_restarted_counter_as_row_id():
    splitkit.split(write_frame(make_user_frame(range(300))), keys="user", out="first")
    split_by_user = {user: name for name, frame in read_splits("first").items() for user in frame["user"]}
    batch = make_user_frame(range(300)).with_columns(pl.col("user").shuffle(seed=0))

    splitkit.split(write_frame(batch), keep="first")

    assert read_split_by_row_id() == {row_id: split_by_user[user] for row_id, user in batch.iter_rows()}


@pytest.mark.parametrize("second_options", [{}, {"seed": 3}, {"test": 0.19}], ids=str)
def test_keep_leaves_rows_unused_after_exclusion_by_added_key(second_options):
    frame = pl.DataFrame({"id": range(200), "u": range(200), "v": [index // 2 for index in range(200)]})
    splitkit.split(write_frame(frame), keys="u")
    update_split_in_place(frame, keys="u,v")
    expected = read_split_by_row_id()

    update_split_in_place(frame, **second_options)

    assert "unused" in expected.values()
    assert read_split_by_row_id() == expected


@pytest.mark.parametrize(
    "options",
    [{"train": 150}, {"train": 0.2}, {"train": 150, "folds": 3, "test": 0.1}, {"val": 0.1}],
    ids=str,
)
def test_keep_preserves_assignment_for_unchanged_input(options):
    frame = make_clustered_giant(cluster_count=15, singleton_count=100)
    splitkit.split(write_frame(frame), keys="user,item", giant="cut", **options)
    expected = read_split_by_row_id()

    update_split_in_place(frame)

    assert read_split_by_row_id() == expected


def test_keep_respects_train_size_with_new_rows_of_training_users():
    splitkit.split(write_frame(make_user_frame(range(300))), keys="user", train=60)
    train_ids = read_row_ids("train")

    update_split_in_place(make_user_frame(range(900)))

    assert read_row_ids("train") == train_ids


def test_keep_fills_larger_train_size_from_unused_rows():
    frame = make_user_frame(range(300))
    splitkit.split(write_frame(frame), keys="user", train=60)
    original_assignment = read_split_by_row_id()

    report = update_split_in_place(frame, train=120)

    assert report.splits["train"].rows == 120
    assert all(
        read_split_by_row_id()[row_id] == split for row_id, split in original_assignment.items() if split != "unused"
    )


@pytest.mark.parametrize("output_format", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("options", [{"keys": "user"}, {"no_keys": True}], ids=str)
def test_keep_restores_split_of_temporarily_absent_rows(options, output_format):
    frame = make_user_frame(range(300), user_count=150)
    original_assignment = splitkit.assign(frame, **options)
    splitkit.split(write_frame(frame), format=output_format, **options)
    held_out_ids = np.flatnonzero(original_assignment == "test")
    remaining_rows = frame.filter(~(pl.col("id") % 150).is_in((held_out_ids[:20] % 150).tolist()))

    update_split_in_place(remaining_rows, seed=1)
    update_split_in_place(remaining_rows, seed=2)

    assert splitkit.assign(frame, keep="splits", seed=3).tolist() == original_assignment.tolist()


def test_keep_pins_new_rows_to_split_of_absent_value():
    splitkit.split(write_frame(make_user_frame(range(300))), keys="user")
    absent_users = read_splits()["test"]["user"].unique().sort()[:8].to_list()
    remaining_rows = make_user_frame(range(300)).filter(~pl.col("user").is_in(absent_users))
    update_split_in_place(remaining_rows)
    new_rows = pl.DataFrame({"id": range(1000, 1008), "user": [user.upper() for user in absent_users]})

    update_split_in_place(pl.concat([remaining_rows, new_rows]), seed=1)

    assert {read_split_by_row_id()[row_id] for row_id in new_rows["id"]} == {"test"}
    assert b"user 1" not in Path("splits/_history.bin").read_bytes()


def test_keep_pins_near_duplicates_to_split_of_absent_value():
    rng = np.random.default_rng(0)
    titles = ["".join(rng.choice(list("abcdefghijklmnop "), 60)) for _ in range(100)]
    frame = pl.DataFrame({"id": range(100), "title": titles})
    splitkit.split(write_frame(frame), keys="title", near="title")
    absent_ids = read_row_ids("test")[:15]
    remaining_rows = frame.filter(~pl.col("id").is_in(absent_ids))
    update_split_in_place(remaining_rows)
    update_split_in_place(remaining_rows)
    near_duplicates = frame.filter(pl.col("id").is_in(absent_ids)).select(pl.col("id") + 1000, pl.col("title") + "x")

    update_split_in_place(pl.concat([remaining_rows, near_duplicates]), seed=1)

    assert {read_split_by_row_id()[row_id] for row_id in near_duplicates["id"]} == {"test"}


@pytest.mark.parametrize("is_label_edited", [False, True])
def test_keep_preserves_split_of_rows_with_corrected_key(is_label_edited):
    frame = pl.DataFrame({"id": range(400), "lesion": [f"a{index // 2}" for index in range(400)], "label": 0})
    splitkit.split(write_frame(frame), keys="lesion", out="old")
    is_corrected = pl.col("id") < 120
    corrected = frame.with_columns(
        lesion=pl.when(is_corrected).then("b" + pl.col("lesion")).otherwise("lesion"),
        label=(is_corrected & is_label_edited).cast(pl.Int32),
    )

    report = splitkit.split(write_frame(corrected), keep="old", seed=1)

    assert read_split_by_row_id() == read_split_by_row_id("old")
    assert "120 old row(s) were edited" in " ".join(report.notes)


def test_keep_rejects_edited_row_without_identifier():
    frame = pl.DataFrame({"x": np.arange(100) / 7, "y": np.arange(100) / 3})
    splitkit.split(write_frame(frame), no_keys=True, out="old")
    edited = frame.with_columns(y=pl.when(pl.col("x") == 0).then(-1.0).otherwise("y"))

    with expect_error("1 of the 100 old rows.*--allow-missing"):
        splitkit.split(write_frame(edited), keep="old")


@pytest.mark.parametrize("options", [{}, {"val": 0.15}, {"folds": 3}, {"train": 0.4}], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_keep_confines_each_row_and_value_to_one_split_over_many_runs(seed, options):
    rng = np.random.default_rng(seed)
    table = pl.DataFrame({"id": range(400), "a": rng.integers(500, size=400), "b": rng.integers(900, size=400)})
    splitkit.split(write_frame(table[:200]), keys="a,b", **options)
    split_by_item = {}

    for run_index in range(5):
        for name, split_frame in read_splits().items():
            items = [(column, value) for column in table.columns for value in split_frame[column]]
            assert name == "unused" or all(split_by_item.setdefault(item, name) == name for item in items)
        edited_mask = pl.Series(rng.random(400) < 0.05)
        table = table.with_columns(pl.Series("a", rng.integers(500, size=400)).zip_with(edited_mask, table["a"]))
        current_rows = table[: 240 + 40 * run_index].sample(fraction=0.85, shuffle=True, seed=run_index)
        update_split_in_place(current_rows, seed=run_index, allow_missing=True)
        assert_valid_split(current_rows, ["a", "b"])


def test_keep_rejects_split_with_missing_history_file():
    frame = make_user_frame(range(300), user_count=150)
    splitkit.split(write_frame(frame), keys="user")
    update_split_in_place(frame[10:])
    Path("splits/_history.bin").unlink()

    with expect_error("_history.bin is missing or damaged"):
        update_split_in_place(frame)


def test_split_removes_history_file_of_overwritten_split():
    frame = make_user_frame(range(300), user_count=150)
    splitkit.split(write_frame(frame), keys="user")
    update_split_in_place(frame[10:])
    assert "_history.bin" in read_directory_bytes()

    splitkit.split(write_frame(frame), keys="user", force=True)

    assert "_history.bin" not in read_directory_bytes()


def test_keep_leaves_rows_unused_after_exclusion_by_version_0_2():
    shutil.copytree(ROOT / "tests" / "format_1_kept", "splits")
    splits = {name: pl.read_csv(f"splits/{name}.csv") for name in ("train", "test", "unused")}
    expected = {row_id: name for name, split_frame in splits.items() for row_id in split_frame["id"]}
    frame = pl.concat(splits.values())
    assert splitkit.check().problems == []

    for test_fraction in 0.21, 0.22:
        update_split_in_place(frame, test=test_fraction, format="parquet")

        assert read_split_by_row_id() == expected
