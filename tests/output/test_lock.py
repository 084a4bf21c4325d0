"""The lock that gives one run at a time access to a local output directory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import polars as pl
import pytest

import splitkit
from splitkit.output.directory import acquire_output_directory
from splitkit.storage.location import Location
from tests.support import KEYS, SAMPLE, expect_error, read_directory_bytes, run_cli, write_frame

HOLD_LOCK_SCRIPT = """
import sys
from splitkit.storage.location import Location
from splitkit.output.directory import acquire_output_directory
with acquire_output_directory(Location.parse_path("splits"), "_manifest.json", force=False):
    print(flush=True)
    sys.stdin.read()
"""


def acquire_default_directory():
    return acquire_output_directory(Location.parse_path("splits"), "_manifest.json", force=False)


def test_split_fails_while_other_run_holds_lock():
    with acquire_default_directory() as directory:
        result = run_cli("split", SAMPLE, "--keys", "title", "--force")
        assert result.returncode == 2 and "Another run" in result.stderr
        with ThreadPoolExecutor() as pool, expect_error("Another run"):
            pool.submit(splitkit.split, SAMPLE, keys=KEYS).result()
        assert set(os.listdir("splits")) == {".splitkit-lock", directory.staging.name}
    assert not Path("splits").exists()


def test_killed_run_releases_lock():
    with subprocess.Popen(
        [sys.executable, "-c", HOLD_LOCK_SCRIPT], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        with expect_error("Another run"):
            splitkit.split(SAMPLE, keys=KEYS)
        process.kill()
    assert len(os.listdir("splits")) == 2
    splitkit.split(SAMPLE, keys=KEYS)
    assert sorted(os.listdir("splits")) == [".huggingface.yaml", "_manifest.json", "test.parquet", "train.parquet"]


def test_staging_path_differs_between_runs():
    with acquire_default_directory() as first:
        pass
    with acquire_default_directory() as second:
        assert first.staging.path != second.staging.path


@pytest.mark.parametrize("is_recreated", [False, True])
def test_split_rejects_lock_on_deleted_file(monkeypatch, is_recreated):
    original_lock_descriptor = filelock.lock_descriptor

    def lock_after_deletion(descriptor, **options):
        os.remove("splits/.splitkit-lock")
        if is_recreated:
            Path("splits/.splitkit-lock").touch()
        return original_lock_descriptor(descriptor, **options)

    monkeypatch.setattr(filelock, "lock_descriptor", lock_after_deletion)
    with expect_error("Another run"):
        splitkit.split(SAMPLE, keys=KEYS)
    assert Path("splits/.splitkit-lock").exists() == is_recreated


def write_sample_halves(*names):
    return [
        write_frame(half, name) for half, name in zip(pl.read_parquet(SAMPLE).iter_slices(1000), names, strict=True)
    ]


def test_check_writes_leaks_and_clean_files_to_one_directory():
    files = write_sample_halves("train.csv", "test.csv")
    splitkit.check(files, keys=KEYS, out="leaks", clean="clean")
    for force in False, True:
        splitkit.check(files, keys=KEYS, out="both", clean="./both/", force=force)
        assert read_directory_bytes("both") == read_directory_bytes("leaks") | read_directory_bytes("clean")
        assert len(os.listdir("both")) == 5


def test_check_rejects_same_name_for_leak_and_clean_file():
    with expect_error("would both write both/leaks_1.csv"):
        splitkit.check(write_sample_halves("leaks_1.csv", "leaks_2.csv"), keys=KEYS, out="both", clean="both")
    assert not Path("both").exists()
