"""Reading JSON Lines. Python's json module and the same table in Parquet are the oracles."""

import gzip
import json
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
lazy from distributed import Client

import splitkit
from splitkit.formats.jsonl import lines, schema_inference
from tests.formats.jsonl.support import read_parquet_rows, write_field_literals, write_jsonl
from tests.support import KEYS, SAMPLE, expect_error, read_split_by_row_id, read_splits, write_content, write_frame

SAMPLE_FRAME = pl.read_parquet(SAMPLE)
FLAT_ROWS = [{"id": row, "k": f"k{row // 2}"} for row in range(20)]


@pytest.fixture
def small_blocks(monkeypatch):
    """Put one or two lines in each block, and only the first line in the sample."""
    monkeypatch.setattr(lines, "BLOCK_BYTES", 40)
    monkeypatch.setattr(schema_inference, "SAMPLE_BYTES", 1)


def read_output_lines(directory="splits"):
    return [line for path in sorted(Path(directory).glob("*.jsonl")) for line in path.read_bytes().splitlines(True)]


def remove_null_fields(value):
    if isinstance(value, dict):
        return {name: remove_null_fields(item) for name, item in value.items() if item is not None}
    return [remove_null_fields(item) for item in value] if isinstance(value, list) else value


def compress_like_pzstd(data):
    """Compress `data` as two zstd frames, each preceded by a skippable frame that holds its size."""
    frames = [pa.compress(part, "zstd", asbytes=True) for part in (data[:1000], data[1000:])]
    return b"".join(b"\x50\x2a\x4d\x18\4\0\0\0" + len(frame).to_bytes(4, "little") + frame for frame in frames)


@pytest.mark.parametrize(
    "compress", [bytes, gzip.compress, lambda data: pa.compress(data, "zstd", asbytes=True), compress_like_pzstd]
)
def test_split_matches_parquet_input(compress, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 50_000)
    splitkit.split(SAMPLE, keys=KEYS, out="expected")
    path = write_content(compress(SAMPLE_FRAME.write_ndjson().encode()), "no_suffix")
    splitkit.split(path, keys=KEYS)
    assert read_splits()["test"].equals(read_splits("expected")["test"])
    splitkit.split(path, keys=KEYS, format="jsonl", shards=True, out="lines")
    assert pl.read_ndjson("lines/test/*.jsonl").equals(read_splits("expected")["test"])


def test_cluster_split_matches_local_split():
    rows = [*FLAT_ROWS, {"id": 20, "k": "k0", "late": [1.5]}]
    paths = [write_jsonl(rows[:9], "in/a.jsonl"), write_jsonl([], "in/b.jsonl"), write_jsonl(rows[9:], "in/c.jsonl")]
    splitkit.split(paths, keys="k", out="expected")
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with Client(n_workers=1, processes=False, protocol="tcp", **options) as client:
        splitkit.split("in", keys="k", client=client)
        splitkit.split("in", keys="k", client=client, format="jsonl", out="lines")
    assert all(frame.equals(read_splits("expected")[name]) for name, frame in read_splits().items())
    assert pl.read_ndjson("lines/test/*.jsonl")["id"].equals(read_splits()["test"]["id"])


@pytest.mark.parametrize("has_small_blocks", [False, True])
def test_jsonl_output_copies_lines_byte_for_byte(has_small_blocks, request):
    if has_small_blocks:
        request.getfixturevalue("small_blocks")
    rows = [
        b'{"k":1,"v":1.10}\n',
        b'  { "v" : [1, "a", {}], "k" : 2 }\t\r\n',
        b'{"k":3,"v":NaN,"v":1e999}\n',
        b'{"k":4,"v":"\\ud83d \xe2\x80\xa8 \\u00e9"}\r\n',
        b"{}\n",
        b'{"k":5,"v":1' + b"0" * 60 + b"}\n",
    ]
    path = write_content(b"\xef\xbb\xbf" + b"\n \r\n".join(rows)[:-1], "data.jsonl")
    assert splitkit.split(path, keys="k", format="jsonl").rows == len(rows)
    assert sorted(read_output_lines()) == sorted(rows)
    assert not splitkit.check("splits").problems
    splitkit.split(path, keys="k", format="jsonl", component_column="é", out="added")
    output_rows = [json.loads(line) for line in read_output_lines("added")]
    assert len({row.pop("é") for row in output_rows}) == len(rows)
    assert sorted(map(repr, output_rows)) == sorted(repr(json.loads(row)) for row in rows)


INVALID_LINES = [
    '{"k": "a"',
    '{"k": "a", "v": nul}',
    '{"k": "a"}{"k": "b"}',
    '{"k": "a"},',
    "[1]",
    "null",
    "{'k': 'a'}",
]


@pytest.mark.parametrize("output_format", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    "line",
    [*INVALID_LINES, '{"k": "a", "v": "\udcff"}', '{"v":\n{}}', '{"v":' + "[" * 5000 + "}"],
    ids=lambda line: ascii(line[:30]),
)
def test_invalid_line_error_names_line_number(line, output_format, small_blocks):
    text = "".join(json.dumps(row) + "\n\n" for row in FLAT_ROWS) + line + '\n{"k": "z"}\n'
    with expect_error("data.jsonl, line 41 is "):
        splitkit.split(
            write_content(text.encode(errors="surrogateescape"), "data.jsonl"), keys="k", format=output_format
        )


@pytest.mark.parametrize("name", ["data.jsonl", "data.csv"])
def test_format_detection_ignores_csv_suffix(name):
    assert splitkit.split(write_jsonl([{"text": f"line {row}"} for row in range(10)], name), no_keys=True).rows == 10
    with expect_error("line 1 is not valid JSON"):
        splitkit.report(write_jsonl([INVALID_LINES[0], *FLAT_ROWS], name), no_keys=True)


def test_separator_option_reads_json_first_cell_as_csv():
    path = write_content('{"a": 1}\tx\n{"a": 2}\ty\n', "data.tsv")
    assert splitkit.report(path, keys="column_2", header=False, separator="tab", quotes=False).rows == 2


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_encoding_option_transcodes_input(encoding):
    path = write_content('{"id": 0, "k": "é"}\n{"id": 1, "k": "b"}\n'.encode(encoding), "data")
    splitkit.split(path, keys="k", encoding=encoding)
    assert read_parquet_rows()[0]["k"] == "é"
    with expect_error("no text encoding 'nope'"):
        splitkit.report(path, keys="k", encoding="nope")


@pytest.mark.parametrize(
    ("values", "expected_type"),
    [
        (["1", str(2**63 - 1), "-5"], "BIGINT"),
        (["1", str(2**64 - 1)], "UBIGINT"),
        (["-1", str(2**64 - 1), str(10**37)], "DECIMAL(38,0)"),
        ([str(2**63), "-1"], "DECIMAL(38,0)"),
        (["1", "0.5", "1e300", "Infinity"], "DOUBLE"),
        (["null", '"2020-01-01"', '"007"'], "VARCHAR"),
        (["[]", "[null]", "[[1]]", "null"], "BIGINT[][]"),
        (["{}", '{"a": 1}', '{"b": [{"c": true}], "a": 0.5}'], "STRUCT(a DOUBLE, b STRUCT(c BOOLEAN)[])"),
        (["null", '[{"a": null}]', '[null, {"b": 1, "a": "x"}]'], "STRUCT(a VARCHAR, b BIGINT)[]"),
    ],
)
def test_type_widens_for_late_value(values, expected_type, small_blocks):
    splitkit.split(write_field_literals(*values), keys="id")
    assert [remove_null_fields(row["v"]) for row in read_parquet_rows()[7:]] == remove_null_fields(
        list(map(json.loads, values))
    )
    assert duckdb.sql("select typeof(v) from 'splits/test.parquet'").fetchall()[0] == (expected_type,)


def test_type_widens_beside_null_only_field(small_blocks):
    values = ['[{"a": null, "b": 1}, {"b": 2}, null, {}]', '[{"b": 0.5}]']
    splitkit.split(write_field_literals(*values), keys="id")
    assert [remove_null_fields(row["v"]) for row in read_parquet_rows()[7:]] == remove_null_fields(
        list(map(json.loads, values))
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["7", '"7"'], "'v' .* both numbers and text"),
        ([str(10**20), '"7"'], "'v' .* both numbers and text"),
        (["1", "true"], "'v' .* both booleans and numbers"),
        (["0.5", str(2**53 + 1)], "'v' .* a float would round"),
        (["1", str(2**53 + 1), "0.5"], "'v' .* a float would round"),
        (["1", str(10**38)], "'v' .* too large"),
        (["0.5", "1e999"], "'v' .* too large"),
        (['[{"a": "x"}]', '[{"a": ["x"]}]'], "'v.a' .* both lists and text"),
        (['{"a": {}}'], "'v.a' .* empty objects"),
        (['{"a": 1}', '{"a": 1, "a": 2}'], "'v.a' .* twice"),
        (["1", '1, "v": 2'], "'v' .* twice"),
        (['"a"', '"\\ud83d"'], "'v' .* surrogate"),
        (["{}", json.dumps({f"n{n}": 1 for n in range(2001)})], "'v' .* different names"),
        (["null", "[" * 100 + "]" * 100], "'v' .* levels deep"),
    ],
)
def test_unstorable_field_requires_jsonl_output(values, message, small_blocks):
    path = write_field_literals(*values)
    with expect_error(f"{message}.*--format jsonl"):
        splitkit.split(path, keys="id")
    splitkit.split(path, keys="id", format="jsonl")
    assert sorted(read_output_lines()) == sorted(Path(path).read_bytes().splitlines(True))


SCALAR_STRATEGIES = st.sampled_from(
    [st.integers(-(2**70), 2**70), st.integers(0, 9) | st.floats(-9, 9), st.text(max_size=3)]
)
FIELD_STRATEGIES = st.recursive(
    SCALAR_STRATEGIES,
    lambda strategies: (
        strategies.map(lambda values: st.lists(st.none() | values, max_size=2))
        | st.tuples(strategies, strategies).map(
            lambda pair: st.fixed_dictionaries({}, optional={"a": pair[0], "": pair[1]})
        )
    ),
    max_leaves=4,
)


@settings(max_examples=25)
@given(values=FIELD_STRATEGIES.flatmap(lambda values: st.lists(st.none() | values, min_size=2, max_size=6)))
def test_split_preserves_all_values(values, small_blocks):
    rows = [remove_null_fields({"id": row, "v": value}) for row, value in enumerate(values)]
    try:
        splitkit.split(write_jsonl(rows), keys="id", test=0.5, force=True)
    except splitkit.SplitkitError as error:
        assert "empty objects" in str(error)
        assert "{}" in json.dumps(rows)
    else:
        assert remove_null_fields(read_parquet_rows()) == rows


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("v", ["7", '"7"', "7.0"]),
        ("v", ['"a"', '["b", "a"]', '["b"]']),
        ("v", [str(10**30), f'"{10**30}"']),
        ("v", ['"a\\ud83d"', '"A\\ud83d"']),
        ("v", ['{"a": 7}', '{"b": null, "a": "7"}']),
        ("v.a", ['{"a": 7, "b": 1}', '{"a": 7, "b": [{}]}']),
        ("v[r=u].c", ['[{"r": "u", "c": "x"}]', '[{"r": "u", "c": ["x", {"image": 1}]}]']),
    ],
)
def test_key_links_equal_values_of_different_types(key, values, small_blocks):
    assert set(splitkit.components(write_field_literals(*values), keys=key)) == {0}


def test_key_path_resolves_late_nested_field(small_blocks):
    path = write_field_literals('{"a": 1}', '{"a": 1, "b": 5}', '{"a": 2, "b": 5}')
    assert splitkit.report(path, keys="v.b").components.count == 9
    with expect_error("no field 'c'"):
        splitkit.report(path, keys="v.c")


def test_missing_file_error_names_row_after_late_nested_field(small_blocks):
    path = write_field_literals('{"a": 1}', '{"file": "data.jsonl"}', '{"file": "missing.png"}')
    with expect_error("Row 10 of .*data.jsonl names the file 'missing.png'"):
        splitkit.report(path, keys="v.file", files="v.file")


@pytest.mark.parametrize("options", [{"keys": "late"}, {"keys": "*"}, {"keys": "k", "warm": 0.5}], ids=str)
def test_split_matches_parquet_input_with_late_field(options, small_blocks):
    rows = [{"id": row, "k": row // 3} | ({"late": row // 2} if row > 9 else {}) for row in range(60)]
    splitkit.split(write_frame(pl.DataFrame(rows)), out="expected", **options)
    splitkit.split(write_jsonl(rows), format="jsonl", **options)
    assert set(pl.read_ndjson("splits/test.jsonl")["id"]) == set(read_splits("expected")["test"]["id"])
    assert not splitkit.check("splits").problems


def test_split_rejects_duplicate_key_field(small_blocks):
    with expect_error("The key 'v' is given twice"):
        splitkit.split(write_field_literals("1", '1, "v": 2'), keys="v", format="jsonl")


@pytest.mark.parametrize("output_format", ["parquet", "jsonl"])
def test_component_column_conflicts_with_late_field(output_format, small_blocks):
    with expect_error("two columns named 'é'"):
        splitkit.split(write_jsonl([*FLAT_ROWS, {"é": 1}]), keys="k", component_column="é", format=output_format)


def test_hive_partitions_become_fields():
    write_jsonl(FLAT_ROWS[:10], "in/year=2020/part-0.json")
    write_jsonl(FLAT_ROWS[10:], "in/year=2021/part-0.json")
    expected = [row | {"year": 2020 + row["id"] // 10} for row in FLAT_ROWS]
    splitkit.split("in", keys="k+year")
    splitkit.split("in", keys="k+year", format="jsonl", out="lines")
    assert (
        read_parquet_rows()
        == sorted(map(json.loads, read_output_lines("lines")), key=lambda row: row["id"])
        == expected
    )


def test_check_writes_jsonl_output():
    paths = [write_jsonl(FLAT_ROWS[:11], "a.jsonl"), write_jsonl(FLAT_ROWS[11:], "b.jsonl")]
    splitkit.check(paths, keys="k", out="leaks")
    assert list(map(json.loads, read_output_lines("leaks"))) == [FLAT_ROWS[11] | {"_row": 1}]
    splitkit.check(paths, keys="k", clean="clean")
    assert len(read_output_lines("clean")) == len(FLAT_ROWS) - 1


def test_keep_extends_jsonl_split(small_blocks):
    splitkit.split(write_jsonl(FLAT_ROWS), keys="k", format="jsonl", compression="gzip")
    previous_test_ids = set(pl.read_ndjson("splits/test.jsonl.gz")["id"])
    splitkit.split(
        write_jsonl([{"id": 20, "k": "new", "v": 1}, *FLAT_ROWS[::-1]]),
        keep="splits",
        format="parquet",
        compression="zstd",
        out="new",
    )
    assert {row_id for row_id, split in read_split_by_row_id("new").items() if split == "test"} - {
        20
    } == previous_test_ids
