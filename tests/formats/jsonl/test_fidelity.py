"""JSON Lines input loses or alters no value."""

import json

import polars as pl
import pytest

import splitkit
from tests.formats.jsonl.support import read_parquet_rows, write_field_literals, write_jsonl
from tests.support import expect_error, write_content


@pytest.fixture(autouse=True)
def one_line_sample(monkeypatch):
    monkeypatch.setattr("splitkit.formats.jsonl.schema_inference.SAMPLE_BYTES", 1)


@pytest.mark.parametrize("literal", ["2e-500", "3e-324", "1600000000.1234568", "0.12345678901234567891"])
def test_split_rejects_number_that_float_rounds(literal):
    path = write_field_literals("0.5", literal)

    with expect_error("'v' .* a float would round.*--text v"):
        splitkit.split(path, keys="id")
    splitkit.split(path, keys="id", text="v")
    assert read_parquet_rows()[-1]["v"] == literal


def test_split_rejects_underflowing_array_item():
    with expect_error("a float would round"):
        splitkit.split(write_field_literals("[0.5]", "[1.5, -1e-400]"), keys="id")


def test_split_accepts_formatted_floats():
    literals = ["0.10000000000000001", "0.30000000000000004", "5e-324", "0e-400", "1.000000000000000056e-01"]

    splitkit.split(write_field_literals(*literals), keys="id")

    assert [row["v"] for row in read_parquet_rows()[7:]] == list(map(float, literals))


def test_keys_stay_distinct_despite_equal_floats():
    assert (
        splitkit.report(write_field_literals("1600000000.1234567", "1600000000.1234568"), keys="v").components.count
        == 2
    )


@pytest.mark.parametrize("output_format", ["parquet", "csv"])
def test_text_option_preserves_number_literals(output_format):
    path = write_field_literals("1.10", "1.1", "-0", "1E3", "true", '"a"', "null")

    report = splitkit.split(path, keys="v", exact="v", text="V", format=output_format)

    is_csv = output_format == "csv"
    frame = (
        pl.read_csv("splits/*.csv", schema_overrides={"v": pl.String}) if is_csv else pl.DataFrame(read_parquet_rows())
    )
    assert frame.sort("id")["v"].to_list()[7:] == ["1.10", "1.1", "-0", "1E3", "true", "a", None]
    assert report.components.count == splitkit.check().components.count == 7


def test_text_option_finds_late_field_and_rejects_unknown_field():
    path = write_jsonl([{"id": 0}, {"id": 1}, {"id": 2, "late": [7]}])

    splitkit.split(path, keys="id", text="late")

    assert read_parquet_rows()[-1]["late"] == ["7"]
    with expect_error("no column 'other'"):
        splitkit.report(path, keys="id", text="other")


@pytest.mark.parametrize("content", ["", "\n\n"])
def test_split_rejects_empty_file(content):
    with expect_error("data.jsonl is empty"):
        splitkit.split(write_content(content, "data.jsonl"), keys="k")


def test_array_line_hint_wraps_whole_array():
    with expect_error(r"a JSON array on each line.*jq -c '\{items: \.\}'"):
        splitkit.report(write_jsonl([json.dumps([{"content": "x" * 5000}])] * 3), no_keys=True)
