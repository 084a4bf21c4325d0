import os
import threading
from pathlib import Path

import polars as pl
import pytest

import splitkit
from tests.support import (
    KEYS,
    SAMPLE,
    expect_error,
    read_directory_bytes,
    read_splits,
    run_cli,
    write_content,
    write_frame,
)

SAMPLE_FRAME = pl.read_parquet(SAMPLE)


def assert_splits_equal_single_file_result():
    splitkit.split(SAMPLE, keys=KEYS, out="expected", force=True)
    assert all(frame.equals(read_splits("expected")[name]) for name, frame in read_splits().items())


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("input_form", ["paths", "glob", "directory"])
def test_split_reads_several_files_as_one_table(input_form, suffix):
    frames = [SAMPLE_FRAME[:700], SAMPLE_FRAME[:0], SAMPLE_FRAME[700:].select(reversed(SAMPLE_FRAME.columns))]
    paths = [write_frame(frame, f"in/part-{index}.{suffix}") for index, frame in enumerate(frames)]
    write_content("about", "in/README.md"), write_content("", "in/_SUCCESS")
    splitkit.split({"paths": paths, "glob": f"in/*.{suffix}", "directory": "in"}[input_form], keys=KEYS)
    assert_splits_equal_single_file_result()


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("input_form", ["paths", "glob", "directory"])
def test_split_adds_hive_partition_columns(input_form, suffix):
    directories = ["z=007/y=2020", "z=7/y=2021", "z=a%2Fb/y=__HIVE_DEFAULT_PARTITION__"]
    paths = [
        write_frame(pl.DataFrame({"id": [2 * index, 2 * index + 1]}), f"in/{directory}/p.{suffix}")
        for index, directory in enumerate(directories)
    ]
    source = {"paths": paths, "glob": f"in/**/*.{suffix}", "directory": "in"}[input_form]
    report = splitkit.split(source, keys="z", exact="z")
    assert report.components.count == 3
    assert pl.concat(read_splits().values()).sort("id").rows()[::2] == [
        (0, "007", 2020),
        (2, "7", 2021),
        (4, "a/b", None),
    ]


@pytest.mark.parametrize(
    ("other_path", "other_columns"),
    [
        ("b.parquet", {"k": ["x"]}),
        ("b.parquet", {"k": [1], "extra": [1]}),
        ("b.parquet", {"k": [0.5]}),
        ("b.csv", {"k": [1]}),
    ],
)
def test_split_rejects_files_with_incompatible_schemas(other_path, other_columns):
    paths = [
        write_frame(pl.DataFrame({"k": [1, 2]}), "a.parquet"),
        write_frame(pl.DataFrame(other_columns), other_path),
    ]
    with expect_error(f"a.parquet.*{other_path}"):
        splitkit.split(paths, keys="k")


def test_split_unifies_schemas_of_csv_files():
    splitkit.split([write_content("id,v\n1,5\n", "a.csv"), write_content("id;v\n2;007\n", "b.csv")], keys="id")
    assert pl.concat(read_splits().values()).sort("id")["v"].to_list() == ["5", "007"]
    with expect_error("a.csv and c.csv have different columns"):
        splitkit.split(["a.csv", write_content("id,w\n2,7\n", "c.csv")], keys="id", force=True)


@pytest.mark.parametrize("source", ["in", "in/**/*.parquet"])
@pytest.mark.parametrize("output_directory", ["in", "in/splits"])
def test_split_skips_previous_output_in_input_directory(source, output_directory):
    write_frame(SAMPLE_FRAME, "in/data.parquet")
    splitkit.split(source, keys=KEYS, out="in/older", shards=True)
    for _ in range(2):
        assert splitkit.split(source, keys=KEYS, out=output_directory, force=True).rows == SAMPLE_FRAME.height


def test_split_rejects_overwriting_input_file():
    splitkit.split(SAMPLE, keys=KEYS)
    original_contents = read_directory_bytes()
    os.symlink("splits/train.parquet", "link.parquet")
    for source in "splits/train.parquet", "link.parquet", "splits":
        with expect_error("both input and output"):
            splitkit.split(source, keys=KEYS, force=True)
    assert read_directory_bytes() == original_contents
    assert splitkit.split("splits", keys=KEYS, out="again").rows == SAMPLE_FRAME.height


def test_split_rejects_duplicate_input_file():
    with expect_error("given twice"):
        splitkit.split([SAMPLE, SAMPLE], keys=KEYS)


def test_split_prefers_existing_file_to_glob_pattern():
    write_frame(SAMPLE_FRAME[:10], "d1.parquet")
    splitkit.split(write_frame(SAMPLE_FRAME, "d[1].parquet"), keys=KEYS)
    assert_splits_equal_single_file_result()


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_split_reads_standard_input(suffix):
    with SAMPLE.with_suffix(suffix).open("rb") as stream:
        assert run_cli("split", "-", "--keys", "title,thumb", stdin=stream).returncode == 0
    assert_splits_equal_single_file_result()


def test_split_reads_named_pipe():
    os.mkfifo("pipe")
    writer_thread = threading.Thread(target=Path("pipe").write_bytes, args=[SAMPLE.with_suffix(".csv").read_bytes()])
    writer_thread.start()
    splitkit.split("pipe", keys=KEYS)
    writer_thread.join()
    assert_splits_equal_single_file_result()


def test_split_rejects_broken_symlink_in_directory():
    write_frame(SAMPLE_FRAME, "in/a.parquet")
    os.symlink("gone.parquet", "in/b.parquet")
    with expect_error("Cannot read in/b.parquet"):
        splitkit.split("in", keys=KEYS)


def test_split_reads_csv_starting_with_parquet_magic():
    assert splitkit.split(write_content("PAR1,b\n1,2\n3,4\n"), keys="b").rows == 2


@pytest.mark.parametrize("source", ["in", "in/*"])
def test_report_notes_skipped_hidden_data_file(source):
    write_frame(SAMPLE_FRAME, "in/a.csv"), write_frame(SAMPLE_FRAME, "in/_b.csv"), write_content("", "in/_SUCCESS")
    report = splitkit.report(source, keys=KEYS)
    assert report.rows == SAMPLE_FRAME.height
    assert any("1 data file(s)" in note and "'_b.csv'" in note for note in report.notes)
