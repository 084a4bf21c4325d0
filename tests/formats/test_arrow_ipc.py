from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import splitkit
from splitkit.formats import arrow_ipc
from tests.support import KEYS, SAMPLE, expect_error, read_splits, write_content

SAMPLE_TABLE = pq.read_table(SAMPLE)


def write_ipc(table, name="data.arrow", create_writer=pa.ipc.new_file, codec=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with create_writer(name, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(table, max_chunksize=300)
    return name


@pytest.mark.parametrize("batch_bytes", [10_000, 100_000, 1 << 30])
@pytest.mark.parametrize(("create_writer", "codec"), [(pa.ipc.new_file, "lz4"), (pa.ipc.new_stream, None)])
def test_ipc_split_equals_parquet_split(create_writer, codec, batch_bytes, monkeypatch):
    monkeypatch.setattr(arrow_ipc, "BATCH_BYTES", batch_bytes)
    splitkit.split(SAMPLE, keys=KEYS, out="expected")
    tables = [SAMPLE_TABLE[:1500], SAMPLE_TABLE[:0], SAMPLE_TABLE[1500:].select(SAMPLE_TABLE.column_names[::-1])]
    for index, table in enumerate(tables):
        write_ipc(table, f"in/{index}.arrow", create_writer, codec)
    splitkit.split("in", keys=KEYS, shards=True)
    assert all(frame.equals(read_splits("expected")[name]) for name, frame in read_splits().items())
    assert splitkit.report("in", no_keys=True).rows == len(SAMPLE_TABLE)


def test_split_reads_ipc_files_from_pandas_and_polars():
    frame = pd.DataFrame({"id": range(10), "c": pd.Categorical(["a", "b"] * 5)}, pd.RangeIndex(5, 15, name="n"))
    frame.to_feather("pandas.feather")
    splitkit.split("pandas.feather", keys="id")
    train = pd.read_parquet("splits/train.parquet")
    pd.testing.assert_frame_equal(train, frame.iloc[train["id"].to_numpy()], check_index_type=False)
    polars_frame = pl.DataFrame(
        {"id": range(10), "c": pl.Series(["a", "b"] * 5, dtype=pl.Categorical), "l": [["x"]] * 10}
    )
    polars_frame.write_ipc("polars.arrow")
    splitkit.split("polars.arrow", keys="c+id", force=True)
    assert pl.concat(read_splits().values()).sort("id").rows() == polars_frame.rows()


@pytest.mark.parametrize("is_nested", [False, True])
def test_split_preserves_list_views_with_unordered_offsets(is_nested):
    views = pa.ListViewArray.from_arrays([2, 0, 1, 3], [1, 1, 2, 0], ["a", "b", "c"])
    column = pa.StructArray.from_arrays([views], ["f"]) if is_nested else views
    path = write_ipc(pa.table({"id": range(4), "v": column}))
    assert list(splitkit.components(path, keys="v.f" if is_nested else "v")) == [0, 1, 0, 2]
    splitkit.split(path, keys="id", test=0.5)
    rows = [row for name in ("train", "test") for row in pq.read_table(f"splits/{name}.parquet").to_pylist()]
    assert [row["v"] for row in sorted(rows, key=lambda row: row["id"])] == column.to_pylist()


def test_split_and_report_reject_union_type():
    union = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])])
    path = write_ipc(pa.table({"id": [0, 1], "v": union}))
    with expect_error("Parquet cannot hold the column 'v'"):
        splitkit.split(path, keys="id")
    with expect_error("'v' has the type sparse_union"):
        splitkit.report(path, keys="v")


@pytest.mark.parametrize("create_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_split_rejects_truncated_ipc_file(create_writer):
    with expect_error("Cannot read truncated.arrow"):
        splitkit.split(
            write_content(
                Path(write_ipc(SAMPLE_TABLE, create_writer=create_writer)).read_bytes()[:-999], "truncated.arrow"
            ),
            keys=KEYS,
        )


@pytest.mark.parametrize("write_input", [pl.DataFrame.write_ipc, pl.DataFrame.write_parquet, None])
def test_split_rejects_128_bit_integers(write_input):
    frame = pl.DataFrame({"k": pl.Series(range(10), dtype=pl.Int128)})
    if write_input:
        write_input(frame, "data")
    with expect_error("128-bit integers.*pl.Decimal"):
        splitkit.split("data" if write_input else frame, keys="k")
