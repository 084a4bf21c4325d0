"""Keys that are paths, --extract patterns or the contents of files."""

import os

import polars as pl
import pytest

import splitkit
from tests.support import expect_error, write_content, write_frame

CHATS = pl.DataFrame(
    {
        "meta": [{"id": n // 2, "tags": f"t{n // 3}|all", "kind": "ab"[n % 2]} for n in range(12)],
        "messages": [[{"role": "user", "content": f"Q{n // 4}"}, {"role": "bot", "content": "yes"}] for n in range(12)],
    }
)


def compute_component_ids(table, **options):
    return splitkit.components(table, **options).tolist()


def test_path_key_links_rows_by_nested_field():
    assert compute_component_ids(CHATS, keys="meta.id") == [n // 2 for n in range(12)]
    assert compute_component_ids(CHATS, keys="messages.content") == [0] * 12
    assert compute_component_ids(CHATS, keys="messages[role=user].content") == [n // 4 for n in range(12)]
    assert compute_component_ids(CHATS, keys="messages.content", ignore="messages.content=yes") == [
        n // 4 for n in range(12)
    ]
    options = {"list": "meta.tags", "list_separator": "|", "ignore": {"meta.tags": "all"}}
    assert compute_component_ids(CHATS, keys="meta.tags", **options) == [n // 3 for n in range(12)]
    assert compute_component_ids(CHATS.with_columns(pl.lit(1).alias("meta.id")), keys="meta.id") == [0] * 12


def test_paths_work_in_stratify_and_stored_split():
    key = "messages[role=user].content"
    report = splitkit.split(write_frame(CHATS), keys=f"{key},meta.id", exact=key, stratify="meta.kind", test=4)
    assert report.strata["meta.kind"].classes["a"] == {"train": 4, "test": 2}
    assert splitkit.check().keys == [key, "meta.id"]
    with expect_error("'id'"):
        splitkit.split("data.parquet", keys="meta.idd", force=True)


def test_extract_links_rows_by_match_and_counts_unmatched_values():
    names = pl.DataFrame({"file": [f"slide{n // 5}_tile{n}.png" for n in range(50)] + ["notes", None]})
    report = splitkit.split(write_frame(names), keys="file", extract="file=^(s[a-z]{1,9}[0-9]+)=?_")
    assert report.components.count == splitkit.check().components.count == 12
    assert "1 value(s) of 'file' do not match" in report.notes[0]
    with expect_error("matches no value"):
        compute_component_ids(names, keys="file", extract={"file": "^patient"})
    with expect_error("COLUMN=PATTERN"):
        compute_component_ids(names, keys="file", extract="file")


def write_image_files(file_count=150):
    """Write files with equal content in groups of three, and return a frame of their relative names."""
    os.makedirs("data/images")
    names = [f"images/{n}.png" for n in range(file_count)]
    for index, name in enumerate(names):
        write_content(b"pixels %d" % (index // 3), f"data/{name}")
    return pl.DataFrame({"id": range(file_count), "thumb": names})


def test_files_match_by_content_relative_to_table_directory(monkeypatch):
    report = splitkit.split(
        write_frame(write_image_files(), "data/table.csv"), keys="thumb", files="thumb", out="runs/1"
    )
    assert report.components.count == 50
    monkeypatch.chdir("runs")
    assert splitkit.check("1").components.count == 50
    assert not splitkit.check("1/train.parquet", "1/test.parquet", keys="thumb", files="thumb").leak
    assert splitkit.split("../data/table.csv", keep="1", seed=5).splits == report.splits


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("gone.png", "No such file"),
        ("images", "not a regular file"),
        ("pipe", "not a regular file"),
        ("https://127.0.0.1/a.png", "URL"),
    ],
)
def test_unreadable_file_error_names_row_and_reason(name, reason):
    table = write_image_files().with_columns(thumb=pl.when(pl.col("id") == 99).then(pl.lit(name)).otherwise("thumb"))
    os.mkfifo("data/pipe")
    with expect_error(f"Row 100 of data/table.parquet.*{reason}"):
        splitkit.split(write_frame(table, "data/table.parquet"), keys="thumb", files="thumb")
    assert (
        splitkit.split("data/table.parquet", keys="thumb", files="thumb", ignore={"thumb": name}).components.count == 51
    )


def test_components_rejects_unmatched_filter_and_conflicting_patterns():
    with expect_error("some items have role=human"):
        compute_component_ids(CHATS, keys="messages[role=human].content")
    with expect_error("two patterns"):
        compute_component_ids(CHATS, keys="meta.tags", extract=["meta.tags=t", "meta.tags=all"])


def test_keep_succeeds_after_deletion_of_row_and_file():
    table = write_image_files()
    splitkit.split(write_frame(table, "data/table.csv"), keys="thumb", files="thumb", out="old")
    os.remove("data/images/0.png")
    report = splitkit.split(write_frame(table[1:], "data/table.csv"), keep="old")
    assert report.rows == 149 and not splitkit.check().leak
