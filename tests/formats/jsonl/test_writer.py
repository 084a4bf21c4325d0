"""Writing typed columns as JSON Lines."""

import datetime as dt
import json
import uuid
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import splitkit
from tests.support import KEYS, SAMPLE, expect_error

NOON = dt.datetime(2020, 1, 1, 12, 0, 0, 500)
WRITABLE_COLUMNS = [
    (pa.array(['a"\né']), 'a"\né'),
    (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
    (pa.array([0.1], pa.float32()), 0.1),
    (pa.array([1e22]), 1e22),
    (pa.array([Decimal("1.50")]), "1.5"),
    (pa.array([NOON.date()]), "2020-01-01"),
    (pa.array([NOON.time()]), "12:00:00.000500"),
    (pa.array([NOON]), "2020-01-01 12:00:00.000500"),
    (pa.array([1], pa.timestamp("ns", "+05:30")), "1970-01-01T00:00:00.000000001+00:00"),
    (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), str(uuid.UUID(int=1))),
    (pa.array(["x"]).dictionary_encode(), "x"),
    (pa.array([[{"a": [1], "b": None}]]), [{"a": [1], "b": None}]),
    (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), [{"key": "k", "value": 1}]),
]


def write_parquet_column(column):
    pq.write_table(pa.table({"id": [0, 1], "v": pa.concat_arrays([column] * 2)}), "data.parquet")
    return "data.parquet"


@pytest.mark.parametrize(
    ("column", "expected"), WRITABLE_COLUMNS, ids=[str(column.type) for column, _ in WRITABLE_COLUMNS]
)
def test_written_values_match_original_values(column, expected):
    splitkit.split(write_parquet_column(column), keys="id", test=0.5, format="jsonl")
    assert json.loads(Path("splits/test.jsonl").read_text())["v"] == expected
    for exact in None, "v":
        assert splitkit.check(["data.parquet", "splits/test.jsonl"], keys="v", exact=exact).leak


@pytest.mark.parametrize(
    "column",
    [
        pa.array([b"x"]),
        pa.array([{"bytes": b"x", "path": "a.png"}]),
        pa.array([1], pa.duration("s")),
        pa.array([float("nan")]),
        pa.array([[{"a": float("inf")}]]),
        pa.array([[2**31 - 1]], pa.list_(pa.date32())),
    ],
    ids=lambda column: str(column.type),
)
def test_writer_rejects_unrepresentable_column(column):
    with expect_error("JSON Lines cannot hold the column 'v'.*--format parquet"):
        splitkit.split(write_parquet_column(column), keys="id", test=0.5, format="jsonl")


@pytest.mark.parametrize(("codec", "suffix"), [("none", ""), ("gzip", ".gz"), ("zstd", ".zst")])
def test_compression_preserves_encoded_and_copied_rows(codec, suffix):
    splitkit.split(SAMPLE, keys=KEYS, format="jsonl", compression=codec)
    splitkit.split("splits", keys=KEYS, format="jsonl", compression=codec, out="again")
    for directory in "splits", "again":
        frames = [pl.read_ndjson(f"{directory}/{name}.jsonl{suffix}") for name in ("train", "test")]
        assert pl.concat(frames).sort("id").equals(pl.read_parquet(SAMPLE))
