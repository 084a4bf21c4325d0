"""Tests of one `--keep` run: matching the rows of the previous split, inheriting its settings, and rejecting input."""

import json
from pathlib import Path

import polars as pl
import pytest

import splitkit
from tests.support import (
    KEYS,
    SAMPLE,
    SAMPLE_FRAME,
    assert_valid_split,
    expect_error,
    list_row_values,
    make_clustered_giant,
    read_directory_bytes,
    read_split_by_row_id,
    read_splits,
    run_cli,
    write_frame,
)


def make_pair_frame(row_ids):
    """Build a table whose key `k` links the rows in pairs, with one of four labels `y` for each pair."""
    key_values = [row_id // 2 for row_id in row_ids]
    return pl.DataFrame({"id": row_ids, "k": key_values, "y": [value % 4 for value in key_values], "code": row_ids})


def read_settings(directory="splits"):
    return json.loads(Path(directory, "_manifest.json").read_text())["settings"]


@pytest.mark.parametrize(
    "options", [{}, {"folds": 3, "test": 0.2}, {"format": "csv"}, {"shards": True, "val": 0.1}], ids=str
)
def test_keep_preserves_previous_assignment_after_input_grows(options):
    splitkit.split(write_frame(SAMPLE_FRAME[:1200]), keys=KEYS, **options)
    size_options = {name: value for name, value in options.items() if name in ("folds", "test", "val")}
    previous_split_names = splitkit.assign(SAMPLE_FRAME[:1200], keys=KEYS, **size_options)
    full_frame = SAMPLE_FRAME.sample(fraction=1, shuffle=True, seed=0)

    report = splitkit.split(write_frame(full_frame), keep="splits", force=True, seed=5, format="parquet")

    assert_valid_split(full_frame, KEYS)
    assert set(zip(SAMPLE_FRAME["id"][:1200], previous_split_names, strict=True)) <= read_split_by_row_id().items()
    assert report.splits["test"].rows == pytest.approx(0.2 * (2000 - report.set_aside), abs=1)


def test_keep_excludes_only_components_linking_two_splits():
    previous_rows = pl.DataFrame({"id": [0, 1], "a": ["p", "q"], "b": ["x", "y"]})
    splitkit.split(write_frame(previous_rows), keys="a,b", test=1, out="old")
    p_split, q_split = read_split_by_row_id("old")[0], read_split_by_row_id("old")[1]
    new_rows = pl.DataFrame(
        {"id": [2, 3, 4, 5, 6], "a": ["p", "q", "p", "n", "q"], "b": ["bridge", "bridge", "z", "z", None]}
    )

    splitkit.split(write_frame(pl.concat([new_rows, previous_rows])), keep="old")

    assert read_split_by_row_id() == {
        0: p_split,
        1: q_split,
        2: "unused",
        3: "unused",
        4: p_split,
        5: p_split,
        6: q_split,
    }


def test_keep_matches_keyless_rows_by_content():
    frame = pl.DataFrame(
        {"id": range(200), "price": [f"{index}.50" for index in range(199)] + ["n/a"], "ok": ["True"] * 199 + ["?"]}
    )
    splitkit.split(write_frame(frame[:100], "data.csv"), no_keys=True, out="old")

    splitkit.split(write_frame(frame.reverse(), "data.csv"), keep="old", seed=3)

    assert read_split_by_row_id("old").items() <= read_split_by_row_id().items()
    assert read_splits()["test"].height == 40


def test_keep_matches_identical_rows_by_count():
    splitkit.split(write_frame(pl.DataFrame({"x": [1] * 10})), no_keys=True, out="old")

    report = splitkit.split(write_frame(pl.DataFrame({"x": [1] * 20})), keep="old")

    assert {name: split.rows for name, split in report.splits.items()} == {"train": 16, "test": 4}


@pytest.mark.parametrize(
    "options", [{"giant": "cut"}, {"giant": "keep", "train": 0.5}, {"giant": "cut", "stratify": "label"}], ids=str
)
def test_keep_preserves_used_rows_with_giant_component(options):
    frame = make_clustered_giant(singleton_count=3000).with_columns(label=pl.col("id") % 2)
    splitkit.split(write_frame(frame.filter(pl.col("id") % 10 > 0)), keys="user,item", out="old", **options)

    splitkit.split(write_frame(frame), keep="old", **options)

    assert_valid_split(frame, ["user", "item"])
    assert {
        row_id: split_name for row_id, split_name in read_split_by_row_id("old").items() if split_name != "unused"
    }.items() <= read_split_by_row_id().items()


def test_keep_rejects_incompatible_options():
    splitkit.split(SAMPLE, keys=KEYS, warm=0.1, out="warm")
    splitkit.split(SAMPLE, keys="title", out="old")
    for message, options in {
        "is a warm split": {"keep": "warm"},
        "Drop one": {"keep": "old", "warm": 0.1},
        "use --since": {"keep": "old", "time": "id"},
        "Add --keep": {"keys": KEYS, "allow_missing": True},
        "has the split train": {"keep": "old", "folds": 3},
    }.items():
        with expect_error(message):
            splitkit.split(SAMPLE, **options)


def test_keep_ignores_pandas_index_column():
    frame = SAMPLE_FRAME.to_pandas()
    frame[:1500].to_csv("old.csv")
    frame[::-1].reset_index(drop=True).to_csv("new.csv")
    splitkit.split("old.csv", no_keys=True, out="old")

    splitkit.split("new.csv", keep="old")

    assert read_split_by_row_id("old").items() <= read_split_by_row_id().items()


def test_keep_rejects_unmatched_previous_rows_and_notes_deleted_rows():
    splitkit.split(SAMPLE, no_keys=True, out="old")
    with expect_error("2,000 of the 2,000 old rows"):
        splitkit.split(write_frame(SAMPLE_FRAME.with_columns(pl.col("ctr") + 1)), keep="old")
    assert "3 old row(s)" in splitkit.split(write_frame(SAMPLE_FRAME[3:]), keep="old").notes[1]


def test_keep_requires_ignore_when_null_marker_becomes_text_value():
    frame = pl.DataFrame({"id": range(101), "k": [str(index) if index % 10 else "NA" for index in range(100)] + ["A1"]})
    splitkit.split(write_frame(frame[:100], "old.csv"), keys="k", out="old")
    with expect_error("--ignore COLUMN=NA"):
        splitkit.split(write_frame(frame, "new.csv"), keep="old")

    splitkit.split("new.csv", keep="old", ignore="k=NA", seed=1)

    assert read_split_by_row_id("old").items() <= read_split_by_row_id().items()


def test_keep_inherits_every_setting_and_reports_overrides():
    options = {"stratify": "y", "format": "csv", "compression": "gzip", "seed": 7, "text": "code", "train": 0.5}
    options |= {"val": "10%", "shards": True, "component_column": "c", "exact": "k", "ignore": "k=3"}
    splitkit.split(write_frame(make_pair_frame(range(200)), "old.csv"), keys="K", out="old", **options)
    report = splitkit.split(write_frame(make_pair_frame(range(400)), "all.csv"), keep="old")
    assert read_settings() == read_settings("old") | {"keep": True}
    assert not any("Changed" in note for note in report.notes)

    result = run_cli(
        "split", "all.csv", "--keep", "old", "-f", "--seed", 1, "--stratify", "", "--no-shards", "--test", "20%"
    )
    assert "--stratify from y to none; --seed from 7 to 1; --shards from True to False." in " ".join(
        result.stdout.split()
    )


def test_keep_drops_only_settings_of_removed_keys():
    splitkit.split(SAMPLE, keys=KEYS, exact="thumb", ignore=["title=x", "thumb=y"], out="old")

    splitkit.split(SAMPLE, keep="old", keys="title", ignore="title=z")

    assert (read_settings()["exact"], read_settings()["ignore"]) == ([], ["title=x", "title=z"])


def test_keep_preserves_assignment_after_loss_of_leading_zeros():
    frame = make_pair_frame(range(300))
    splitkit.split(write_frame(frame.with_columns(pl.col("k").cast(str).str.zfill(5)), "old.csv"), keys="k", out="old")

    splitkit.split(write_frame(frame, "new.csv"), keep="old", seed=9)

    assert read_split_by_row_id() == read_split_by_row_id("old")


@pytest.mark.parametrize(
    ("new_frame", "message"),
    [
        (make_pair_frame(range(200, 400)), "200 of the 200 rows.*whole table"),
        (make_pair_frame(range(400)).with_columns(k="item-" + pl.col("k").cast(str)), r"k '\d+'.*k 'item-\d+'"),
        (make_pair_frame(range(110, 400)), "110 of the 200 rows"),
    ],
    ids=["only_new_rows", "renamed_values", "sliding_window"],
)
def test_keep_requires_allow_missing_for_missing_previous_rows(new_frame, message):
    previous_frame = make_pair_frame(range(200))
    splitkit.split(write_frame(previous_frame), keys="k")
    previous_files, previous_assignment = read_directory_bytes(), read_split_by_row_id()
    with expect_error(f"{message}.*--allow-missing"):
        splitkit.split(write_frame(new_frame), keep="splits", force=True)
    assert read_directory_bytes() == previous_files

    splitkit.split("data.parquet", keep="splits", force=True, allow_missing=True)

    if new_frame.schema == previous_frame.schema:
        assert all(
            read_split_by_row_id()[row_id] == split_name
            for row_id, split_name in previous_assignment.items()
            if row_id in new_frame["id"]
        )


def test_keep_distinguishes_new_rows_from_previous_rows_with_same_values():
    splitkit.split(write_frame(SAMPLE_FRAME[:1000]), keys=KEYS, out="old")
    with expect_error("are not in the input"):
        splitkit.split(write_frame(SAMPLE_FRAME[1000:]), keep="old")


@pytest.mark.parametrize("options", [{"val": 0.1}, {"folds": 3}], ids=str)
def test_keep_excludes_previous_rows_leaking_by_added_key(options):
    splitkit.split(SAMPLE, keys="title", out="old", **options)

    report = splitkit.split(SAMPLE, keep="old", keys=KEYS)

    assert_valid_split(SAMPLE_FRAME, KEYS)
    seen_values, expected = set(), {}
    for split_name, frame in read_splits("old").items():
        values_by_id = dict(zip(frame["id"], list_row_values(frame, KEYS), strict=True))
        expected |= {
            row_id: "unused" if values & seen_values else split_name for row_id, values in values_by_id.items()
        }
        seen_values.update(*(values for row_id, values in values_by_id.items() if expected[row_id] == split_name))
    assert read_split_by_row_id() == expected
    assert f"{report.splits['unused'].rows:,} old held-out row(s)" in " ".join(report.notes)


def test_keep_never_moves_edited_test_row_to_train_after_new_match():
    frame = pl.DataFrame({"id": range(200), "k": [f"{index // 2:0{3 + index % 2}}" for index in range(200)], "x": 0})
    splitkit.split(write_frame(frame), keys="k", exact="k", out="old")
    # Removing `exact` from the manifest simulates an earlier normalization that distinguished 007 from 0007.
    manifest_path = Path("old/_manifest.json")
    manifest_path.write_text(
        json.dumps(json.loads(manifest_path.read_text()) | {"settings": read_settings("old") | {"exact": []}})
    )

    splitkit.split(write_frame(frame.with_columns(x=1)), keep="old")

    assert {read_split_by_row_id()[row_id] for row_id in read_splits("old")["test"]["id"]} == {"test", "unused"}


def test_keep_rejects_incomparable_key_types():
    splitkit.split(write_frame(make_pair_frame(range(20))), keys="k", out="old")
    with expect_error("struct.*integer"):
        splitkit.split(write_frame(make_pair_frame(range(20)).with_columns(k=pl.struct(v="k"))), keep="old")
