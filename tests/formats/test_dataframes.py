import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import splitkit
from splitkit.formats import dataframes
from tests.support import KEYS, SAMPLE, assert_valid_split, expect_error

SAMPLE_FRAME = pl.read_parquet(SAMPLE)


@pytest.mark.parametrize("convert_frame", [pl.DataFrame.lazy, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_split_writes_frame_as_parquet_and_csv(convert_frame, monkeypatch):
    monkeypatch.setattr(dataframes, "BATCH_BYTES", 20_000)
    splitkit.split(convert_frame(SAMPLE_FRAME), keys=KEYS)
    assert_valid_split(SAMPLE_FRAME, KEYS)
    splitkit.split(convert_frame(SAMPLE_FRAME), keys=KEYS, format="csv", out="text")
    assert pl.read_csv("text/test.csv").equals(pl.read_parquet("splits/test.parquet"))


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(100, 120, 2),
        pd.RangeIndex(10, name="n"),
        pd.Index(list("abcdefghij"), name="id"),
        pd.MultiIndex.from_product([["a", "b"], range(5)]),
    ],
)
def test_split_preserves_pandas_index(index):
    source = pd.DataFrame({"id": range(10), "timestamp": pd.date_range("2020", periods=10, tz="Europe/Rome")}, index)
    splitkit.split(source, keys="id", component_column="c")
    train = pd.read_parquet("splits/train.parquet").drop(columns="c")
    pd.testing.assert_frame_equal(train, source.iloc[train["id"].to_numpy()], check_index_type=False)


def test_split_rejects_frame_with_unwritable_columns():
    with expect_error("column v.*one type"):
        splitkit.split(pd.DataFrame({"k": [1, 2], "v": [1, "a"]}), keys="k")
    with expect_error("'v' holds Python objects"):
        splitkit.split(pl.DataFrame({"k": [1, 2], "v": [object(), object()]}), keys="k")
    with expect_error("CSV cannot hold the column 'v'"):
        splitkit.split(pa.table({"k": [1, 2], "v": [[1], [2]]}), keys="k", format="csv")
    with expect_error("two columns named 'c'"):
        splitkit.split(pd.DataFrame({"k": [1, 2]}, pd.Index([5, 6], name="c")), keys="k", component_column="c")
