import base64
import bz2
import gzip
import io
import json
import lzma
import pickle
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import duckdb
import numpy as np
import polars as pl
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from pyarrow.parquet import encryption

import splitkit
from tests.support import SAMPLE, expect_error, write_content

CSV_CONTENT = b"k\n1\n2\n"
FRAME = pl.DataFrame({"k": [1, 2]})


def build_zip_archive(name):
    return capture_written_bytes(lambda buffer: zipfile.ZipFile(buffer, "w").writestr(name, CSV_CONTENT))


def capture_written_bytes(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("description", "content"),
    [
        ("an Excel workbook", build_zip_archive("[Content_Types].xml")),
        ("an Excel workbook", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"),
        ("a zip archive", build_zip_archive("data.csv")),
        ("an archive", gzip.compress(tarfile.TarInfo("data.csv").tobuf())),
        ("a JSON array", json.dumps(FRAME.to_dicts())),
        ("a JSON array", gzip.compress(json.dumps(FRAME.to_dicts(), indent=1).encode())),
        ("a JSON array", "[1, 2]\n[3, 4]\n"),
        ("JSON spread over several lines", json.dumps({"data": FRAME.to_dicts()}, indent=1)),
        ("JSON spread over several lines", '{"k": 1,\n "v": 2}'),
        ("Parquet inside gzip", gzip.compress(SAMPLE.read_bytes())),
        ("compressed with bzip2", bz2.compress(CSV_CONTENT)),
        ("compressed with xz", lzma.compress(CSV_CONTENT)),
        ("an ORC file", capture_written_bytes(lambda buffer: pyarrow.orc.write_table(FRAME.to_arrow(), buffer))),
        ("an Avro file", capture_written_bytes(FRAME.write_avro)),
        ("a Python pickle", pickle.dumps([1])),
        ("a NumPy array", capture_written_bytes(lambda buffer: np.save(buffer, np.arange(3)))),
        ("a NumPy archive", capture_written_bytes(lambda buffer: np.savez(buffer, k=np.arange(3)))),
        ("a Git LFS pointer", "version https://git-lfs.github.com/spec/v1\nsize 5\n"),
    ],
    ids=lambda value: value if isinstance(value, str) and value[0].isalpha() else "",
)
def test_split_identifies_unsupported_format(description, content):
    with expect_error(f"data is {description}"):
        splitkit.split(write_content(content, "data"), no_keys=True)


@pytest.mark.parametrize(("description", "connect"), [("an SQLite", sqlite3.connect), ("a DuckDB", duckdb.connect)])
def test_split_identifies_database_file(description, connect):
    with closing(connect("data.db")) as database:
        database.execute("create table t (k int)")
    with expect_error(f"is {description} database"):
        splitkit.split("data.db", keys="k")


class FakeKmsClient(encryption.KmsClient):
    def wrap_key(self, key, master_key_id):
        return base64.b64encode(key)


@pytest.mark.parametrize("has_plaintext_footer", [False, True])
def test_split_rejects_encrypted_parquet(has_plaintext_footer):
    config = encryption.EncryptionConfiguration("f", column_keys={"c": ["k"]}, plaintext_footer=has_plaintext_footer)
    properties = encryption.CryptoFactory(lambda _: FakeKmsClient()).file_encryption_properties(
        encryption.KmsConnectionConfig(), config
    )
    pq.write_table(FRAME.to_arrow(), "data", encryption_properties=properties)
    with expect_error("data is encrypted Parquet"):
        splitkit.split("data", keys="k")


@pytest.mark.parametrize("name", ["PARE", "ORCID", "ORC", "BZh9", "PK", "[id]", "[1]", "{id}", "ARROW1", "FEA1"])
def test_report_reads_csv_with_signature_like_column_name(name):
    assert splitkit.report(write_content(f"{name},k\n1,2\n3,4\n"), keys="k").rows == 2
