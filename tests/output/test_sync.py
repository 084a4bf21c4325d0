"""The order of syncs, removals and renames, which determines the state after a power failure."""

import errno
import os
from pathlib import Path

import pytest

import splitkit
from tests.support import KEYS, SAMPLE, expect_error, read_directory_bytes


@pytest.mark.parametrize("shards", [False, True])
def test_force_syncs_new_files_before_removing_old_files(monkeypatch, shards):
    splitkit.split(SAMPLE, keys=KEYS, shards=shards)
    old_paths = [Path("splits", name) for name in read_directory_bytes()]
    old_inodes = [path.stat().st_ino for path in old_paths]
    early_inodes, root_listings = set(), []

    def record_sync(descriptor):
        inode = os.fstat(descriptor).st_ino
        if [path.stat().st_ino for path in old_paths if path.exists()] == old_inodes:
            early_inodes.add(inode)
        if inode == os.stat("splits").st_ino:
            root_listings.append(set(os.listdir("splits")))

    monkeypatch.setattr(os, "fsync", record_sync)
    splitkit.split(SAMPLE, keys=KEYS, shards=shards, seed=1, force=True)

    assert {Path("splits", name).stat().st_ino for name in [".", *read_directory_bytes()]} <= early_inodes
    assert len(early_inodes) == len(old_paths) + (4 if shards else 2)  # These are the root and staged directories.
    assert root_listings[-1] - root_listings[-2] == {"_manifest.json"}


def inject_sync_error(monkeypatch, error_number):
    def raise_error(descriptor):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(os, "fsync", raise_error)


def test_failed_sync_keeps_old_split(monkeypatch):
    splitkit.split(SAMPLE, keys=KEYS)
    expected_files = read_directory_bytes()
    inject_sync_error(monkeypatch, errno.EIO)

    with expect_error("Cannot write to splits: Input/output error"):
        splitkit.split(SAMPLE, keys=KEYS, seed=1, force=True)

    assert read_directory_bytes() == expected_files


def test_split_succeeds_on_file_system_without_sync(monkeypatch):
    inject_sync_error(monkeypatch, errno.EINVAL)
    assert splitkit.split(SAMPLE, keys=KEYS).rows == 2000
