"""Reading from an S3 server that is started here, on 127.0.0.1."""

import logging
import uuid

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import splitkit
from splitkit.formats.jsonl import lines
from splitkit.formats.parquet import metadata
from tests.storage.support import SAMPLE_FRAME
from tests.support import KEYS, SAMPLE, read_splits

pytestmark = pytest.mark.filterwarnings("default")


@pytest.fixture
def bucket(s3):
    """The name of a new, empty bucket."""
    name = uuid.uuid4().hex
    s3.create_bucket(Bucket=name)
    return name


@pytest.mark.parametrize(("row_group_count", "small_file_bytes"), [(50, metadata.SMALL_FILE_BYTES), (5, 0)])
def test_wide_parquet_file_stays_within_request_limit(
    row_group_count, small_file_bytes, s3, bucket, caplog, monkeypatch
):
    monkeypatch.setattr(metadata, "SMALL_FILE_BYTES", small_file_bytes)
    columns = np.random.default_rng(0).random((99, 9000))
    table = pa.table(
        {"id": np.arange(9000).astype(str)} | {f"c{index}": column for index, column in enumerate(columns)}
    )
    pq.write_table(table, "wide.parquet", row_group_size=9000 // row_group_count)
    s3.upload_file("wide.parquet", bucket, "wide.parquet")
    with caplog.at_level(logging.INFO, "werkzeug"):
        splitkit.split(f"s3://{bucket}/wide.parquet", keys="id,c50")
    assert 0 < sum(f"GET /{bucket}/wide.parquet" in message for message in caplog.messages) <= 40
    splitkit.split("wide.parquet", keys="id,c50", out="expected")
    assert read_splits()["test"].equals(read_splits("expected")["test"])


@pytest.mark.parametrize("codec", ["none", "gzip", "zstd"])
def test_split_reads_and_writes_json_lines(codec, s3, bucket, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 100_000)
    s3.put_object(Bucket=bucket, Key="data.jsonl", Body=SAMPLE_FRAME.write_ndjson().encode())
    splitkit.split(f"s3://{bucket}/data.jsonl", keys=KEYS, format="jsonl", compression=codec, out=f"s3://{bucket}/out")
    (test_object,) = s3.list_objects_v2(Bucket=bucket, Prefix="out/test")["Contents"]
    splitkit.split(SAMPLE, keys=KEYS)
    assert pl.read_ndjson(s3.get_object(Bucket=bucket, Key=test_object["Key"])["Body"].read()).equals(
        read_splits()["test"]
    )
    assert not splitkit.check(f"s3://{bucket}/out").problems


@pytest.mark.parametrize(("suffix", "codec"), [("csv", "gzip"), ("jsonl", "zstd")])
def test_compressed_text_stays_within_request_limit(suffix, codec, s3, store, bucket):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"id": range(3000), "text": [rng.bytes(1000).hex() for _ in range(3000)]})
    text = frame.write_csv() if suffix == "csv" else frame.write_ndjson()
    s3.put_object(Bucket=bucket, Key="data", Body=pa.compress(text.encode(), codec, asbytes=True))
    methods = []
    store.fault = lambda request: methods.append(request.method)

    assert splitkit.split(f"s3://{bucket}/data", keys="id").rows == 3000

    # One pass over the 3 MB in reads of 64 KiB would take 46 requests.
    assert methods.count("GET") <= 12


@pytest.mark.parametrize(("pattern", "expected_row_count"), [("p?.arrow", 30), ("p[12].arrow", 20), ("**/p1*", 20)])
def test_glob_matches_keys_below_prefix_with_special_characters(pattern, expected_row_count, s3, bucket):
    for name in "p1", "p2", "p3", "p10":
        s3.put_object(Bucket=bucket, Key=f"in #2/{name}.arrow", Body=SAMPLE_FRAME[:10].write_ipc(None).getvalue())
    assert splitkit.report(f"s3://{bucket}/in #2/{pattern}", no_keys=True).rows == expected_row_count
