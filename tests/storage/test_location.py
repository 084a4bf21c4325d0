"""Paths and URLs that cannot be opened."""

import os
import shutil
import socket

import pytest

import splitkit
from tests.support import KEYS, SAMPLE, expect_error, run_cli, write_content

LATIN1_NAME = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize("scheme", ["https", "http", "HTTPS", "ftp", "s3a", "fsspec+absent"])
def test_split_rejects_unsupported_url_without_connecting(scheme):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"{scheme}://127.0.0.1:{server.getsockname()[1]}/data.csv?token=secret"
        for source, output in (url, "splits"), (SAMPLE, url):
            with expect_error("URL scheme .* is not supported") as error:
                splitkit.split(source, keys=KEYS, out=output)
            assert "secret" not in str(error.value)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert os.listdir() == []


@pytest.mark.parametrize(
    "arguments", [[f"in/{LATIN1_NAME}.parquet"], ["in"], ["in/*.parquet"], [SAMPLE, "--out", LATIN1_NAME]]
)
def test_split_rejects_non_utf8_path(arguments):
    os.mkdir("in")
    shutil.copy(SAMPLE, f"in/{LATIN1_NAME}.parquet")

    result = run_cli("split", *arguments, "--keys", "title")

    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert r"caf\xe9" in result.stderr and "is not valid UTF-8" in result.stderr
    assert os.listdir() == ["in"]


def test_split_accepts_non_utf8_name_of_skipped_file():
    os.makedirs(f"in/{LATIN1_NAME}")
    shutil.copy(SAMPLE, "in/data.parquet")
    write_content("notes", f"in/{LATIN1_NAME}/notes.md")
    assert splitkit.split("in", keys=KEYS).rows == 2000


def test_split_accepts_symbolic_link_to_non_utf8_path():
    os.mkdir(LATIN1_NAME)
    shutil.copy(SAMPLE, f"{LATIN1_NAME}/data.parquet")
    os.symlink(LATIN1_NAME, "link")
    assert splitkit.split("link/data.parquet", keys=KEYS, out="link/splits").rows == 2000
