import io
import os
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from PIL import Image

import splitkit
from splitkit.formats.parquet import metadata as parquet_footer
from splitkit.formats.parquet import reader as parquet
from tests.storage.support import SAMPLE_FRAME, assert_same_rows, download_directory, write_input_files
from tests.support import (
    KEYS,
    SAMPLE,
    assert_valid_split,
    expect_error,
    make_clustered_giant,
    run_cli,
    write_content,
    write_frame,
)

pytestmark = pytest.mark.filterwarnings("default")


def test_shards_follow_row_groups(monkeypatch):
    monkeypatch.setattr(parquet_footer, "BATCH_BYTES", 1)
    pq.write_table(pq.read_table(SAMPLE), "data.parquet", row_group_size=500)
    splitkit.split("data.parquet", keys=KEYS, shards=True)
    assert sorted(os.listdir("splits/train")) == [f"part-0000{number}.parquet" for number in range(4)]
    assert_valid_split(SAMPLE_FRAME, KEYS)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(
    "options",
    [
        {"keys": KEYS},
        {"no_keys": True, "folds": 3},
        {"keys": "title=thumb", "list": "thumb", "stratify": "ctr", "warm": 0.2, "component_column": "c"},
    ],
    ids=["plain", "no keys", "everything"],
)
def test_cluster_split_equals_local_split(client, options, suffix):
    paths = write_input_files(suffix=suffix)
    assert splitkit.split(paths, client=client, **options) == splitkit.split(paths, out="local", **options)
    assert_same_rows("splits", "local")
    assert splitkit.check(client=client) == splitkit.check()


def test_cluster_supports_giants_and_keep(client):
    paths = write_input_files(make_clustered_giant())
    with pytest.raises(splitkit.GiantError) as error:
        splitkit.split(paths, keys="user,item", client=client)
    assert error.value.giant == splitkit.report(paths, keys="user,item").giant
    splitkit.split(paths[:5], keys="user,item", giant="cut", client=client, out="old")
    assert splitkit.split(paths, keep="old", client=client) == splitkit.split(paths, keep="old", out="local")


def test_cluster_check_equals_local_check(client):
    paths = write_input_files()
    assert splitkit.check(paths, keys=KEYS, client=client, out="leaks") == splitkit.check(paths, keys=KEYS)


def test_cli_splits_s3_input_on_scheduler_address(s3, bucket, client):
    address = client.scheduler.address
    result = run_cli(
        "split", f"s3://{bucket}/in", "-k", "title,thumb", "-o", f"s3://{bucket}/out", "--scheduler", address
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert not splitkit.check(f"s3://{bucket}/out", client=address).leak
    assert run_cli("check", f"s3://{bucket}/out", "--scheduler", address).returncode == 0
    assert_valid_split(SAMPLE_FRAME, KEYS, download_directory(s3, bucket, "out"))


def test_driver_reads_no_rows(client, monkeypatch):
    paths = write_input_files()

    def reject_call(*arguments, **options):
        raise AssertionError("the driver opened an input")

    for owner, name in (pl, "scan_parquet"), (parquet, "open_parquet"), (parquet_footer, "open_parquet"):
        monkeypatch.setattr(owner, name, reject_call)
    assert splitkit.split(paths, keys=KEYS, client=client).rows == 2000


def test_cluster_rejects_frame(client):
    with expect_error("cannot read a frame"):
        splitkit.split(SAMPLE_FRAME, keys=KEYS, client=client)
    with expect_error("cannot read a frame"):
        splitkit.check([SAMPLE, SAMPLE_FRAME], keys=KEYS, client=client)


def encode_jpeg(seed, quality):
    pixels = np.random.default_rng(seed).integers(256, size=(8, 8), dtype=np.uint8)
    data = io.BytesIO()
    Image.fromarray(pixels).resize((64, 64), Image.Resampling.BICUBIC).save(data, "JPEG", quality=quality)
    return data.getvalue()


@pytest.fixture
def duplicate_paths():
    """Three files. In most columns, a row of the first has a duplicate in the second, and only there."""
    Path("in").mkdir()
    rows = []
    for row in range(150):
        source_row = row % 50 if row < 100 else row
        write_content(f"contents {source_row}", f"in/{row}.txt")
        words = np.random.default_rng(source_row).bytes(30).hex()
        rows.append(
            {
                "id": row,
                "text": f"{words} {row // 50}",
                "image": encode_jpeg(source_row, quality=70 + row // 50),
                "file": f"{row}.txt",
                "url": f"https://site{source_row}.example/{row}",
                "user": "nobody" if row % 7 == 0 else f"user {source_row}",
                "day": f"2024-{row % 12 + 1:02}-{row % 28 + 1:02}",
            }
        )
    return write_input_files(pl.DataFrame(rows), rows_per_file=50)


KEY_OPTIONS = {
    "near text": {"keys": "text", "near": "text"},
    "near images": {"keys": "image", "near": "image"},
    "files": {"keys": "file", "files": "file"},
    "extract": {"keys": "url", "extract": {"url": "//([^/]+)"}},
    "ignore": {"keys": "user", "ignore": "user=nobody"},
    "time": {"keys": "user", "ignore": "user=nobody", "time": "day"},
}


@pytest.mark.parametrize("options", KEY_OPTIONS.values(), ids=KEY_OPTIONS)
def test_cluster_matching_equals_local_matching(client, duplicate_paths, options):
    report = splitkit.split(duplicate_paths, client=client, **options)
    assert report == splitkit.split(duplicate_paths, out="local", shards=True, **options)
    assert report.components.largest == 2
    assert bool(report.ignored) == ("ignore" in options)
    assert_same_rows("splits", "local")
    assert splitkit.check(client=client) == splitkit.check()
    findings = splitkit.check(duplicate_paths, client=client, **options)
    assert findings.leak and findings == splitkit.check(duplicate_paths, **options)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_cluster_whole_row_key_equals_local(client, suffix):
    paths = write_input_files(SAMPLE_FRAME.select("title", "label"), suffix)
    report = splitkit.split(paths, keys="*", client=client)
    assert report == splitkit.split(paths, keys="*", out="local")
    assert report.components.largest > 1
    assert_same_rows("splits", "local")
    assert splitkit.check(paths, keys="*", client=client) == splitkit.check(paths, keys="*")


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_cluster_exports_equal_local_exports(client, suffix):
    paths = [
        write_frame(part, f"{name}.{suffix}") for name, part in zip("ab", SAMPLE_FRAME.iter_slices(1000), strict=True)
    ]
    on_cluster = splitkit.check(paths, keys=KEYS, client=client, out="cluster", clean="cluster")
    assert on_cluster == splitkit.check(paths, keys=KEYS, out="local", clean="local")
    read = pl.read_csv if suffix == "csv" else pl.read_parquet
    for name in "a", "b", "leaks_2":
        assert read(f"cluster/{name}/*").equals(read(f"local/{name}.{suffix}"))
