"""Replacing files in a local output directory, and what a failed run leaves there."""

import gzip
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import splitkit
from splitkit.keys import key_hashes
from splitkit.output import row_writer
from splitkit.splitting import pipeline
from tests.support import KEYS, SAMPLE, expect_error, read_directory_bytes, run_cli, write_content, write_frame

PARQUET_BYTES = SAMPLE.read_bytes()
SPLIT_ARGUMENTS = ["split", SAMPLE, "--keys", "title,thumb"]


def assert_one_line_error(result, expected_text):
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("\n") == 1
    assert expected_text in result.stderr
    assert "Unexpected" not in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n\n", "is empty"),
        (b"title,thumb\n", "has no rows"),
        (PARQUET_BYTES[: len(PARQUET_BYTES) // 2], "Cannot read bad"),
        (PARQUET_BYTES[:4000] + bytes(9000) + PARQUET_BYTES[13000:], "Cannot read bad"),
        (gzip.compress(SAMPLE.with_suffix(".csv").read_bytes())[:9000], "Cannot read bad"),
        (bytes(range(256)) * 9, "neither Parquet nor UTF-8"),
    ],
    ids=["empty", "blank", "header only", "truncated", "corrupt", "truncated gzip", "binary"],
)
def test_split_rejects_unreadable_input_file(content, message):
    assert_one_line_error(run_cli("split", write_content(content, "bad"), "--keys", "title"), message)
    assert not Path("splits").exists()


def test_cli_rejects_invalid_paths():
    assert_one_line_error(run_cli("split", "nowhere.csv", "--no-keys"), "does not exist")
    assert_one_line_error(
        run_cli(*SPLIT_ARGUMENTS, "--out", write_content("", "file") + "/below"), "Cannot write to file/below"
    )
    assert_one_line_error(run_cli("report"), "splits does not exist")
    assert_one_line_error(run_cli("report", "."), "no finished split")


@pytest.mark.parametrize(
    "damage", [b"", b"[]", b"\xff", b'{"format_version": 1}', {"rows": "many"}, {"files": {"train": ["../x"]}}]
)
def test_damaged_manifest_fails_until_replaced_with_force(damage):
    splitkit.split(SAMPLE, keys=KEYS, val=0.1)
    if isinstance(damage, dict):
        damage = json.dumps(json.loads(Path("splits/_manifest.json").read_text()) | damage)
    write_content(damage, "splits/_manifest.json")
    for command in splitkit.report, splitkit.check:
        with expect_error("damaged"):
            command("splits")
    splitkit.split(SAMPLE, keys=KEYS, val=0.1, force=True)
    assert splitkit.report().rows == 2000


def test_report_rejects_newer_manifest_version():
    os.mkdir("splits")
    write_content('{"format_version": 99}', "splits/_manifest.json")
    with expect_error("Upgrade splitkit"):
        splitkit.report()


def test_force_replaces_only_listed_files():
    splitkit.split(SAMPLE, keys=KEYS, folds=3, test=0.2, shards=True)
    for name in "notes.txt", "train.csv":
        write_content("user data", f"splits/{name}")
    with expect_error("--force"):
        splitkit.split(SAMPLE, keys=KEYS)
    splitkit.split(SAMPLE, keys=KEYS, force=True)
    output_names = {".huggingface.yaml", "_manifest.json", "test.parquet", "train.parquet"}
    assert set(os.listdir("splits")) == output_names | {"notes.txt", "train.csv"}


def test_split_succeeds_without_force_after_data_files_deleted():
    os.mkdir("splits")
    splitkit.split(SAMPLE, keys=KEYS)
    expected_files = read_directory_bytes()
    os.remove("splits/train.parquet"), os.remove("splits/test.parquet")
    splitkit.split(SAMPLE, keys=KEYS)
    assert read_directory_bytes() == expected_files


def test_force_rejects_old_split_file_without_manifest():
    splitkit.split(SAMPLE, keys=KEYS, val=0.1)
    os.remove("splits/_manifest.json")
    with expect_error("validation.parquet, which no manifest lists"):
        splitkit.split(SAMPLE, keys=KEYS, force=True)


def test_force_rejects_unlisted_files_named_like_shards():
    write_frame(pl.DataFrame({"value": [1]}), "splits/train/part-0.parquet")
    for shards in True, False:
        with expect_error("no manifest lists"):
            splitkit.split(SAMPLE, keys=KEYS, force=True, shards=shards)


@pytest.mark.parametrize("options", [[], ["--format", "csv"], ["categorical"]], ids=str)
def test_full_disk_preserves_previous_split(options):
    splitkit.split(SAMPLE, keys=KEYS)
    expected_files = read_directory_bytes()
    command = [*SPLIT_ARGUMENTS, *options]
    if options == ["categorical"]:
        command = ["split", write_frame(pl.read_parquet(SAMPLE).cast({"topic": pl.Categorical})), "-k", "title"]
    result = run_cli(*command, "--force", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)))
    assert_one_line_error(result, "Cannot write to splits")
    assert read_directory_bytes() == expected_files


SIGNAL_AT_STEP_SCRIPT = """
import itertools, os, sys
from splitkit.cli.main import main
signal_number, signal_step, steps = int(sys.argv.pop(1)), int(sys.argv.pop(1)), itertools.count()
def send_signal_at_step(event, arguments):
    if event in ("os.rename", "os.remove") and "splits" in str(arguments[0]) and next(steps) == signal_step:
        os.kill(os.getpid(), signal_number)
sys.addaudithook(send_signal_at_step)
main()
"""


@pytest.mark.parametrize(("signal_number", "expected_exit_code"), [(9, -9), (2, 130)], ids=["kill", "ctrl-c"])
def test_commit_stays_consistent_after_signal_at_each_step(signal_number, expected_exit_code):
    splitkit.split(SAMPLE, keys=KEYS, val=0.1, seed=1, out="old")
    splitkit.split(SAMPLE, keys=KEYS, out="new")
    old_files, new_files = read_directory_bytes("old"), read_directory_bytes("new")
    for step in range(40):
        shutil.rmtree("splits", ignore_errors=True)
        shutil.copytree("old", "splits")
        command = [
            sys.executable,
            "-c",
            SIGNAL_AT_STEP_SCRIPT,
            str(signal_number),
            str(step),
            *SPLIT_ARGUMENTS,
            "--force",
        ]
        result = subprocess.run(command, capture_output=True, timeout=60)
        if result.returncode == 0:
            break
        assert (result.returncode, result.stderr) == (expected_exit_code, b"")
        visible_files = {name: data for name, data in read_directory_bytes().items() if not name.startswith(".")}
        assert visible_files.items() <= old_files.items() or visible_files.items() <= new_files.items()
        assert read_directory_bytes()[".huggingface.yaml"] in [
            files[".huggingface.yaml"] for files in (old_files, new_files) if visible_files.items() <= files.items()
        ]
        if signal_number == 2:
            assert read_directory_bytes() in (old_files, new_files)
        with expect_error("--force"):
            splitkit.split(SAMPLE, keys=KEYS)
        assert read_directory_bytes() in (old_files, new_files)
    assert 8 < step < 39


@pytest.mark.parametrize("name", ["data.parquet", "data.csv"])
@pytest.mark.parametrize("change", [pl.DataFrame.reverse, pl.DataFrame.head])
def test_split_fails_when_input_changes_between_passes(name, change, monkeypatch):
    source, original = pl.read_parquet(SAMPLE), pipeline.count_ignored_rows

    def change_input(*arguments):
        write_frame(change(source), name)
        return original(*arguments)

    monkeypatch.setattr(pipeline, "count_ignored_rows", change_input)
    with expect_error("changed while"):
        splitkit.split(write_frame(source, name), keys=KEYS)
    assert not Path("splits").exists()


def test_split_fails_when_writer_drops_rows(monkeypatch):
    write_file = row_writer.write_file
    monkeypatch.setattr(
        row_writer, "write_file", lambda batches, *arguments: write_file((batch[1:] for batch in batches), *arguments)
    )
    with expect_error("1,599 rows instead of 1,600"):
        splitkit.split(SAMPLE, keys=KEYS)
    assert not Path("splits").exists()


def test_split_rejects_input_above_max_row_count(monkeypatch):
    monkeypatch.setattr(key_hashes, "MAX_ROW_COUNT", 1999)
    with expect_error("over the limit of 1,999 rows"):
        splitkit.split(SAMPLE, keys=KEYS)


def test_force_rejects_old_split_file_with_damaged_manifest():
    splitkit.split(SAMPLE, keys=KEYS, val=0.1)
    write_content("{", "splits/_manifest.json")
    with expect_error("validation.parquet, which no manifest lists"):
        splitkit.split(SAMPLE, keys=KEYS, force=True)
