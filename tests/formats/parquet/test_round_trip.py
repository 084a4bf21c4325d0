import datetime as dt
import gc
import uuid
from decimal import Decimal

import datasets
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import splitkit
from splitkit.formats.parquet import metadata, reader
from tests.support import KEYS, SAMPLE, assert_valid_split, expect_error, read_splits, write_content, write_frame

COLUMNS = [
    pa.array(["a", None]),
    pa.array(["a", None], pa.string_view()),
    pa.array([["a"], None], pa.list_(pa.string_view())),
    pa.array([b"\xff", None], pa.large_binary()),
    pa.array([b"ab", None], pa.binary(2)),
    pa.array([2**64 - 1, None], pa.uint64()),
    pa.array([1.5, None], pa.float16()),
    pa.array([[1, None], []]),
    pa.array([[1.0, 2.0], [3.0, 4.0]], pa.list_(pa.float32(), 2)),
    pa.array(
        [{"a": [{"b": "x"}], "c": None}, None],
        pa.struct({"a": pa.list_(pa.struct({"b": pa.string()})), "c": pa.int8()}),
    ),
    pa.array([{"a": 1}, None], pa.struct([pa.field("a", pa.int8(), nullable=False)])),
    pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int32())),
    pa.DictionaryArray.from_arrays(pa.array([2, 0], pa.int8()), ["low", "mid", "high"], ordered=True),
    pa.array([Decimal("1.50"), None]),
    pa.array([Decimal("1.50"), None], pa.decimal256(60, 2)),
    pa.array([1, None], pa.time32("s")),
    pa.array([86_400_000, None], pa.date64()),
    pa.array([1, None], pa.duration("s")),
    *(pa.array([1, None], pa.timestamp(unit, zone)) for unit in ("s", "ms", "ns") for zone in (None, "UTC", "+05:30")),
    pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()),
    pa.array(["{}", None], pa.json_()),
    pa.nulls(2),
]


def assert_splits_match_input(input_path):
    source = pq.read_table(input_path)
    for name in "train", "test":
        split_table = pq.read_table(f"splits/{name}.parquet")
        assert split_table.schema.equals(source.schema, check_metadata=True)
        assert split_table.equals(pa.concat_tables(source.slice(row, 1) for row in split_table["id"].to_pylist()))


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_split_preserves_column_type(column):
    table = pa.table({"id": range(10), "v": pa.concat_arrays([column] * 5)}, metadata={"note": "é"})
    pq.write_table(table, "data.parquet", row_group_size=4)
    splitkit.split("data.parquet", keys="id", test=0.5)
    assert_splits_match_input("data.parquet")
    splitkit.split("data.parquet", keys="id", keep="splits", out="again", component_column="c")
    assert pq.read_table("again/test.parquet").drop_columns("c").equals(pq.read_table("splits/test.parquet"))


@pytest.mark.parametrize("options", [{}, {"store_schema": False}, {"use_compliant_nested_type": False}], ids=str)
@pytest.mark.parametrize("nullable", [True, False])
def test_split_preserves_fields_and_metadata(nullable, options):
    fields = [pa.field("id", pa.int64(), nullable, {"unit": "m"}), pa.field("v", pa.list_(pa.string()))]
    table = pa.table([range(10), [["a"]] * 10], schema=pa.schema(fields, {"raw": b"\xff" if options else b"x"}))
    pq.write_table(table, "data.parquet", **options)
    splitkit.split("data.parquet", keys="id")
    assert_splits_match_input("data.parquet")


@pytest.mark.parametrize(
    "time", [dt.datetime(9999, 12, 31), dt.datetime(2020, 1, 1), pd.Timestamp("2020-01-01 00:00:00.000000001")]
)
def test_split_preserves_int96_timestamps(time):
    times = pa.array([time] * 4, pa.timestamp("ns" if isinstance(time, pd.Timestamp) else "us"))
    table = pa.table({"id": range(4), "t": times, "nested": pa.ListArray.from_arrays(range(5), times)})
    pq.write_table(table, "data.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    splitkit.split("data.parquet", keys="id")
    (row,) = pq.read_table("splits/test.parquet").to_pylist()
    assert (row["t"], row["nested"]) == (time, [time])
    assert pq.read_schema("splits/test.parquet").field("t").type == times.type


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(100, 120, 2), pd.RangeIndex(10, name="n"), pd.Index(list("abcdefghij"))]
)
def test_split_preserves_pandas_index_and_categories(index):
    source = pd.DataFrame({"id": range(10), "c": pd.Categorical(["b", "a"] * 5, ["z", "b", "a"], ordered=True)}, index)
    source.to_parquet("data.parquet", row_group_size=3)
    splitkit.split("data.parquet", keys="id")
    train = pd.read_parquet("splits/train.parquet")
    pd.testing.assert_frame_equal(train, source.iloc[train["id"].to_numpy()], check_index_type=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"shards": True}, {"format": "csv"}], ids=str)
def test_output_loads_in_other_libraries(options, tmp_path):
    source = SAMPLE if "shards" in options else SAMPLE.with_suffix(".csv")
    splitkit.split(source, keys=KEYS, val=0.1, train=0.5, **options)
    loaded_splits = datasets.load_dataset("splits", cache_dir=tmp_path / "cache")
    assert loaded_splits.num_rows == {"train": 1000, "validation": 200, "test": 400}
    if not options:
        path = "splits/test.parquet"
        expected = pl.read_parquet(SAMPLE).filter(pl.col("id").is_in(list(loaded_splits["test"]["id"])))
        assert pl.read_parquet(path).equals(expected)
        assert pl.from_pandas(pd.read_parquet(path)).equals(expected)
        assert duckdb.sql(f"from '{path}'").fetchall() == expected.rows()


@pytest.mark.filterwarnings("ignore")
def test_split_preserves_hugging_face_features(tmp_path):
    features = datasets.Features({"id": datasets.Value("int64"), "label": datasets.ClassLabel(names=["no", "yes"])})
    datasets.Dataset.from_dict({"id": range(10), "label": [0, 1] * 5}, features).to_parquet("data.parquet")
    splitkit.split("data.parquet", keys="id", component_column="c")
    loaded_splits = datasets.load_dataset("splits", cache_dir=tmp_path / "cache")
    assert loaded_splits["test"].features["label"].names == ["no", "yes"]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical], ids=["by Polars", "by Arrow"])
@pytest.mark.parametrize(
    ("max_decoded_bytes", "should_stream"),
    [(1, True), (1, False), (1 << 30, False)],
    ids=["streamed", "sliced", "whole"],
)
def test_split_reads_row_groups_in_many_batches(max_decoded_bytes, should_stream, dtype, monkeypatch):
    monkeypatch.setattr(reader, "MAX_THREAD_DECODED_BYTES", max_decoded_bytes)
    monkeypatch.setattr("splitkit.output.row_writer.MIN_COMPACTION_ROW_COUNT", 0)
    monkeypatch.setattr(reader, "_should_stream", lambda *_: should_stream)
    monkeypatch.setattr("splitkit.formats.table.BYTES_PER_COLUMN", 1)
    for module in reader, metadata:
        monkeypatch.setattr(module, "BATCH_BYTES", 5000)
    frame = pl.read_parquet(SAMPLE).cast({"topic": dtype})
    pq.write_table(frame.to_arrow(), "data.parquet", row_group_size=300)
    splitkit.split("data.parquet", keys=KEYS)
    assert_valid_split(frame, KEYS)


def test_reader_frees_footers_without_garbage_collection():
    gc.collect()
    gc.disable()
    try:
        splitkit.report(SAMPLE, keys=KEYS)
        assert pq.FileMetaData not in set(map(type, gc.get_objects()))
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("codec", "expected_codec"), [(None, "ZSTD"), ("snappy", "SNAPPY"), ("none", "UNCOMPRESSED"), ("gzip", "GZIP")]
)
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_split_applies_compression_codec(codec, expected_codec, dtype):
    splitkit.split(write_frame(pl.read_parquet(SAMPLE).cast({"topic": dtype})), keys=KEYS, compression=codec)
    assert pq.read_metadata("splits/test.parquet").row_group(0).column(1).compression == expected_codec


def test_split_converts_flat_parquet_to_csv_and_rejects_lists():
    splitkit.split(write_frame(pl.DataFrame({"k": [None, None, "a", "b"]})), keys="k", format="csv")
    check_report = splitkit.check()
    assert (check_report.rows, check_report.problems) == (4, [])
    with expect_error("CSV cannot hold the column 'v'"):
        splitkit.split(write_frame(pl.DataFrame({"k": [1, 2], "v": [[1], [2]]})), keys="k", format="csv", force=True)


def test_unnamed_csv_column_loads_in_other_libraries():
    splitkit.split(write_content(",k\n0,a\n1,b\n"), keys="k")
    assert read_splits()["test"].width == pd.read_parquet("splits/test.parquet").shape[1] == 2
    assert len(duckdb.sql("from 'splits/test.parquet'").fetchall()[0]) == 2


@pytest.mark.parametrize("time", ["'12:30:00+02'::timetz", "['12:30:00+02'::timetz]", "'12:30:00'::time"])
def test_split_preserves_utc_flag_of_time_column(time):
    duckdb.sql(f"copy (select i id, {time} t from range(10) t(i)) to 'data.parquet'")
    splitkit.split("data.parquet", no_keys=True)
    expected_rows, actual_rows = (
        duckdb.sql(f"select distinct typeof(t), t::varchar from '{path}'").fetchall()
        for path in ("data.parquet", "splits/*.parquet")
    )
    assert actual_rows == expected_rows


@pytest.mark.parametrize("date_literal", ["'infinity'::date", "'5000000-01-01'::date", "'-infinity'::timestamptz"])
def test_csv_output_rejects_out_of_range_date(date_literal, capfd):
    duckdb.sql(f"copy (select i id, if(i = 7, {date_literal}, null) until from range(10) t(i)) to 'data.parquet'")
    with expect_error("CSV cannot hold the column 'until'.*--format parquet"):
        splitkit.split("data.parquet", no_keys=True, format="csv")
    assert not capfd.readouterr().err


def test_infinite_date_supports_leak_check_and_ignore():
    duckdb.sql("copy (select i id, 'infinity'::date until from range(200) t(i)) to 'data.parquet'")
    duckdb.sql("copy (select 'infinity'::date until) to 'other.parquet'")
    assert splitkit.check(["data.parquet", "other.parquet"], keys="until").leak
    with pytest.raises(splitkit.GiantError) as error_info:
        splitkit.split("data.parquet", keys="until")
    ignored_value = error_info.value.giant.values[0].ignore
    assert splitkit.split("data.parquet", keys="until", ignore=ignored_value).components.count == 200


def test_end_of_day_time_copies_to_parquet_and_fails_as_key_or_csv():
    duckdb.sql("copy (select i id, '24:00:00'::time closes from range(10) t(i)) to 'data.parquet'")
    for options in {"keys": "closes"}, {"keys": "id", "format": "csv"}:
        with expect_error("'closes' holds the time 24:00:00"):
            splitkit.split("data.parquet", **options)
    with expect_error("'closes' holds the time 24:00:00"):
        splitkit.components(pq.read_table("data.parquet"), keys="closes")
    splitkit.split("data.parquet", keys="id")
    assert duckdb.sql("select distinct closes::varchar from 'splits/*.parquet'").fetchall() == [("24:00:00",)]


@pytest.mark.parametrize("sql_template", ["[{}]", "{{'time': {}}}", "[{{'time': [{}]}}]", "map {{'time': {}}}"])
def test_report_rejects_end_of_day_time_in_nested_key(sql_template):
    def write_input(time):
        closes = sql_template.format(f"'{time}'::time")
        duckdb.sql(f"copy (select i id, {closes} closes from range(10) t(i)) to 'data.parquet'")

    write_input("23:59:59")
    assert splitkit.report("data.parquet", keys="closes").components.count == 1
    write_input("24:00:00")
    with expect_error("'closes' holds the time 24:00:00"):
        splitkit.report("data.parquet", keys="closes")


def test_split_preserves_infinite_dates_from_duckdb():
    columns = "i id, 'infinity'::date as day, if(i < 2, '-infinity'::timestamp, null) as moment"
    duckdb.sql(f"copy (select {columns} from range(10) t(i)) to 'data.parquet'")
    report = splitkit.split("data.parquet", keys="moment,day+id")
    assert report.components.count == 9
    assert_splits_match_input("data.parquet")


@pytest.mark.parametrize(
    ("value", "type_name"),
    [
        ("to_days(i::int)", "INTERVAL"),
        ("{'a': i}::variant", "VARIANT"),
        ("[to_days(i::int)]", "INTERVAL"),
        ("'POINT(1 1)'::geometry", "GEOMETRY"),
    ],
)
def test_unwritable_type_fails_split_but_not_report(value, type_name):
    duckdb.sql(f"copy (select i id, {value} v from range(10) t(i)) to 'data.parquet' (geoparquet_version 'V2')")
    with expect_error(f"'v' has the type {type_name}"):
        splitkit.split("data.parquet", keys="id")
    assert splitkit.report("data.parquet", keys="id").rows == 10


def test_split_preserves_geoparquet_type():
    duckdb.sql("copy (select i id, 'POINT(1 1)'::geometry v from range(10) t(i)) to 'data.parquet'")
    splitkit.split("data.parquet", keys="id")
    expected_row, actual_row = (
        duckdb.sql(f"select typeof(v), v::text from '{path}'").fetchall()[0]
        for path in ("data.parquet", "splits/test.parquet")
    )
    assert actual_row == expected_row


def test_split_rejects_time_columns_with_and_without_zone():
    duckdb.sql("copy (select i id, '12:00:00'::time a, '12:00:00+02'::timetz b from range(10) t(i)) to 'data.parquet'")
    with expect_error("'b' have a zone and those in 'a' have none"):
        splitkit.split("data.parquet", keys="id")


@pytest.mark.parametrize(
    ("value", "column_types"),
    [
        ("a", [pa.string(), pa.large_string(), pa.string_view()]),
        ("a", [pa.dictionary(pa.int8(), pa.string()), pa.string()]),
        (b"a", [pa.binary(), pa.large_binary()]),
        (["a"], [pa.list_(pa.string()), pa.large_list(pa.large_string()), pa.list_(pa.string(), 1)]),
        (["a"], [pa.list_view(pa.string()), pa.list_(pa.string())]),
        (
            {"a": "x", "b": 1},
            [pa.struct({"a": pa.string(), "b": pa.int8()}), pa.struct({"b": pa.int8(), "a": pa.large_string()})],
        ),
        (dt.datetime(2020, 1, 1, tzinfo=dt.UTC), [pa.timestamp("us", "UTC"), pa.timestamp("us", "Europe/Rome")]),
    ],
    ids=str,
)
def test_split_unifies_equivalent_arrow_types(value, column_types):
    paths = [f"{index}.parquet" for index in range(len(column_types))]
    for index, column_type in enumerate(column_types):
        pq.write_table(
            pa.table({"id": [2 * index, 2 * index + 1], "v": pa.array([value] * 2, column_type)}), paths[index]
        )
    assert splitkit.report(paths, keys="v").components.count == 1
    splitkit.split(paths, keys="id")
    assert pq.read_table("splits")["v"].to_pylist() == [value] * 2 * len(column_types)
