"""Type inference for CSV columns, which must preserve the meaning and the key matches of every cell."""

import datetime as dt
import math
import random
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import splitkit
from splitkit.formats import text_types
from splitkit.values.normalization import normalize_values
from tests.formats.csv.support import (
    format_csv,
    join_lines,
    read_csv_splits,
    round_trip_column,
    round_trip_csv,
    set_block_bytes,
)
from tests.support import read_split_by_row_id, read_splits, write_content


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "", "NA", "null", "NaN"], [1, -2, None, None, None, None]),
        (["9223372036854775807", "1"], [2**63 - 1, 1]),
        (["0.50", "1e3", "2", ".25", "3.", "-inf", "Infinity"], [0.5, 1000.0, 2.0, 0.25, 3.0, -math.inf, math.inf]),
        (["0.30000000000000004", "1.2345678901234567e-05", "NA"], [0.1 + 0.2, 1.2345678901234567e-05, None]),
        (["  1.50", " 12 ", "   ", " NA"], [1.5, 12.0, None, None]),
        (["7", "7.0", "1e-05", "0.00001"], [7.0, 7.0, 1e-5, 1e-5]),
        (["1e+05", "3"], [1e5, 3.0]),
        (["true", "FALSE", ""], [True, False, None]),
        (["2024-02-29", ""], [dt.date(2024, 2, 29), None]),
        (["10:30:00", "10:30:00.25"], [dt.time(10, 30), dt.time(10, 30, 0, 250000)]),
        (
            ["2024-01-01 10:30", "2024-01-01T10:30:01.5"],
            [dt.datetime(2024, 1, 1, 10, 30, second, microsecond) for second, microsecond in ((0, 0), (1, 500000))],
        ),
        (["10:30:00.250000000000", ""], [dt.time(10, 30, 0, 250000), None]),
        (
            ["2024-01-01 10:30:00.000001000", "", "1000-01-01T00:00:00.0000000000"],
            [dt.datetime(2024, 1, 1, 10, 30, 0, 1), None, dt.datetime(1000, 1, 1)],
        ),
        (
            ["2024-01-01T10:30+0000", "2024-01-01T10:30:00.0000000Z"],
            [dt.datetime(2024, 1, 1, 10, 30, tzinfo=dt.UTC)] * 2,
        ),
        (["2024-01-01T10:30:00Z", "2024-01-01 10:30:00+00:00"], [dt.datetime(2024, 1, 1, 10, 30, tzinfo=dt.UTC)] * 2),
    ],
)
def test_inference_converts_lossless_columns(cells, expected):
    values = round_trip_column(*cells).to_list()
    assert values == expected
    assert list(map(type, values)) == list(map(type, expected))


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "1"],
        ["+442071234567", "1"],
        ["12345678901234567890", "1"],
        ["9223372036854775808", "1"],
        ["9007199254740993", "0.5"],
        ["1700000000.123456789", "1.5"],
        ["1e999", "1"],
        ["3.1", "3.10"],
        ["12e45", "12345"],
        [" 007", " 1"],
        [" a", " 1"],
        ["NA", "US"],
        ["NA", "NA"],
        ["2023-02-30", "2023-02-01"],
        ["2023-02-29 10:30", "2023-02-01 10:30"],
        ["2023-02-01 24:00Z", "2023-02-01 10:30Z"],
        ["2024-01-01T10:30:00+02:00", "2024-01-01T10:30:00Z"],
        ["2024-01-01T10:30:00.123456789", "2024-01-01T10:30:00"],
        ["1,5", "2"],
        ["١٢", "1"],
    ],
)
def test_inference_keeps_text_when_conversion_alters_values(cells):
    assert round_trip_column(*cells).to_list() == cells


@pytest.mark.parametrize("last_cell", ["A12", "012", "1" * 20])
def test_last_cell_forces_text_across_blocks(last_cell, monkeypatch):
    set_block_bytes(64_000, monkeypatch)
    cells = [*map(str, range(140_000)), last_cell]
    assert round_trip_column(*cells).to_list() == cells


def test_key_column_type_depends_on_spelling_and_options():
    assert round_trip_column("1.1", "1.10", "2", keys="v").to_list() == ["1.1", "1.10", "2"]
    assert round_trip_column("1.10", "2", keys="v").to_list() == ["1.10", "2"]
    assert round_trip_column("1.10", "2", "NA", keys="v").to_list() == [1.1, 2.0, None]
    assert round_trip_column("1.10", "2", "NA", keys="v", exact="v").to_list() == ["1.10", "2", "NA"]
    assert round_trip_column("7", "7.0", "8.5", keys="v").to_list() == [7.0, 7.0, 8.5]
    assert round_trip_column("1", "2", text="v").to_list() == ["1", "2"]


@given(st.sampled_from(sorted(text_types.KIND_PATTERNS)), st.data())
@settings(max_examples=150)
def test_conversion_preserves_normalized_key_value(kind, data):
    text = pl.Series([data.draw(st.from_regex(text_types.KIND_PATTERNS[kind], fullmatch=True))])
    values = text_types.convert_cells(text, text_types.classify_cells(text, is_key=True))
    for exact in True, False:
        assert normalize_values(values, exact=exact).to_list() == normalize_values(text, exact=exact).to_list()


def test_missing_words_link_rows_only_in_text_keys():
    assert splitkit.report(write_content("k\n1\nNA\nNA\nNA\n"), keys="k").components.largest == 1
    report = splitkit.report(write_content("k\nUS\nNA\nNA\nNA\n"), keys="k")
    assert report.components.largest == 3
    assert "'NA' links 3 rows" in report.notes[0]


def test_csv_split_equals_parquet_split():
    frame = pl.DataFrame({"id": range(200), "k": [index // 3 / 4 for index in range(200)]})
    frame.write_parquet("data.parquet")
    splitkit.split("data.parquet", keys="k", out="parquet")
    splitkit.split(write_content(frame.to_pandas().to_csv(index=False)), keys="k")
    assert read_split_by_row_id() == read_split_by_row_id("parquet")


@pytest.mark.parametrize("separator", ";\t")
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "-2", "", "NA", " 1,5e3"], [1.5, -2.0, None, None, 1500.0]),
        (["1,234", "0,123"], [1.234, 0.123]),
        (["1,234", "12"], None),
        (["1,5", "1.5"], None),
        (["1,5", "1,2,3"], None),
        (["1.234,5", "1,5"], None),
        (["3,1", "3,10"], None),
        (["01,5", "2"], None),
        (["2,30", "9", "8,100", "1,4"], None),
        (["2,30", "9,00", "1,45"], [2.3, 9.0, 1.45]),
    ],
)
def test_inference_converts_only_unambiguous_decimal_commas(cells, expected, separator, monkeypatch):
    for block_bytes in 1, 1 << 20:
        set_block_bytes(block_bytes, monkeypatch)
        frame = round_trip_csv(format_csv([["id", "v"], *enumerate(cells)], delimiter=separator))
        assert frame["v"].to_list() == (expected or cells)


def test_list_and_extract_options_disable_decimal_commas():
    report = splitkit.report(write_content("id;v\n0;1,2\n1;2,3\n2;4\n"), keys="v", list="v")
    assert report.components.count == 2
    assert (
        splitkit.report(write_content("id;v\n0;1,2\n1;1,3\n2;4,1\n"), keys="v", extract="v=(.*),").components.count == 2
    )


@pytest.mark.parametrize("block_bytes", [500, 1 << 20])
@pytest.mark.parametrize("distinct_count", [3, 1001])
@pytest.mark.parametrize(
    ("first_cell", "last_cell", "expected_dtype"),
    [
        ("0.50", "0.5", pl.String),
        ("0.1", "0.10000000000000001", pl.String),
        ("1600000000.1234567", "1600000000.1234568", pl.String),
        ("1.2345678901234567e-05", "1.2345678901234568e-05", pl.String),
        ("0.25", "1600000000.1234568", pl.String),
        ("0.50", "0.25", pl.Float64),
        ("0.10000000000000001", "1.000000000000000056e-02", pl.Float64),
    ],
)
def test_fraction_type_ignores_distinct_count(
    first_cell, last_cell, expected_dtype, distinct_count, block_bytes, monkeypatch
):
    set_block_bytes(block_bytes * 8, monkeypatch)
    cells = [first_cell, *(f"{index}.5" for index in range(1, distinct_count)), "7", last_cell]

    values = round_trip_column(*cells)

    assert values.to_list() == (cells if expected_dtype == pl.String else list(map(float, cells)))


KEY_SPELLINGS = {
    "plain": str,
    "padded": lambda number: f"{number:>7}",
    "decimal comma": lambda number: str(number).replace(".", ","),
    "two decimals": lambda number: f"{number:.2f}",
    "two decimals, padded, comma": lambda number: f"{number:7.2f}".replace(".", ","),
}


@pytest.mark.parametrize("spelling", KEY_SPELLINGS)
def test_split_ignores_number_spelling_and_output_format(spelling):
    keys = [None if index % 9 == 0 else index // 3 / 4 for index in range(120)]
    pl.DataFrame({"id": range(120), "k": keys}).write_parquet("data.parquet")
    cells = ["NA" if key is None else KEY_SPELLINGS[spelling](key) for key in keys]
    write_content(format_csv([["id", "k"], *enumerate(cells)], delimiter=";"))
    expected_report = splitkit.split("data.parquet", keys="k", out="parquet")
    for output_format in "parquet", "csv":
        splitkit.split("data.csv", keys="k", format=output_format, out=f"to_{output_format}")
        assert splitkit.check(f"to_{output_format}").components.count == expected_report.components.count
    assert read_split_by_row_id("to_parquet") == read_split_by_row_id("parquet")
    assert {
        int(row[0]): split_name for split_name, rows in read_csv_splits("to_csv").items() for row in rows[1:]
    } == read_split_by_row_id("parquet")

    for output_format in "parquet", "csv":
        for exact in (), "k":
            previous_report = splitkit.split("data.csv", keys="k", exact=exact, format=output_format, force=True)
            assert not splitkit.check().leak
            incremental_report = splitkit.split("data.csv", keep="splits", seed=5, force=True)
            assert incremental_report.components == previous_report.components


@pytest.mark.parametrize("other_cells", [["1,5", "n/a"], ["1,50", "2,50"], ["1.50", "2.50"], ["1.5", "2.5"]])
def test_decimal_commas_match_across_files(other_cells):
    paths = [
        write_content(format_csv([["id", "k"], *enumerate(cells)], delimiter=";"), f"{name}.csv")
        for name, cells in [("a", ["1,5", "7,5"]), ("b", other_cells)]
    ]
    assert splitkit.check(paths, keys="k").leak


@pytest.mark.parametrize(
    ("column_index", "late_cell", "expected_dtype"),
    [
        (1, "5", pl.Float64),
        (1, "NA", pl.Float64),
        (1, "007", pl.String),
        (3, "-", pl.String),
        (6, "1.2.3", pl.String),
        (6, "0.123456789012345678901", pl.String),
        (6, "1\n2", pl.String),
        (7, "1.5", pl.Float64),
        (8, "01", pl.String),
    ],
)
def test_late_cell_determines_type_in_wide_numeric_table(column_index, late_cell, expected_dtype, monkeypatch):
    set_block_bytes(20_000, monkeypatch)
    generator = random.Random(0)
    rows = [
        [f'r,"{index:04}', *(round(generator.gauss(), 5) for _ in range(6)), index, index % 7] for index in range(3000)
    ]
    rows[-2][column_index] = late_cell
    frame = round_trip_csv(format_csv([list("abcdefghi"), *rows]))
    expected_dtypes = [pl.String, *[pl.Float64] * 6, pl.Int64, pl.Int64]
    expected_dtypes[column_index] = expected_dtype
    assert frame.dtypes == expected_dtypes
    assert frame["c"].to_list() == [row[2] for row in rows]
    assert expected_dtype != pl.String or frame[-2, column_index] == late_cell


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["", "1", " 2", "NA", "1.5", "1.50", "1,5", "1,250", "1e3", "inf"]), max_size=5))
def test_inference_ignores_block_boundaries(monkeypatch, cells):
    text = join_lines("id;v", (f"{index};{cell}\n" for index, cell in enumerate([*cells, "", ""])))
    columns = []
    for block_bytes in 1, 1 << 20:
        set_block_bytes(block_bytes, monkeypatch)
        columns.append(round_trip_csv(text)["v"])
    assert columns[0].equals(columns[1], check_dtypes=True)


@pytest.mark.parametrize(
    ("last_cell", "expected"),
    [
        ("2.5", 2.5),
        ("", None),
        ("NA", None),
        ("NaN", None),
        ("-", "-"),
        ("1.5 kg", "1.5 kg"),
        ("9" * 25, "9" * 25),
        ("1e999", "1e999"),
        ("1e-400", "1e-400"),
        ("0012", "0012"),
        ("123456789012.123456789", "123456789012.123456789"),
    ],
)
@pytest.mark.parametrize(("note", "shards"), [("x", False), ('5" disk', True)], ids=["regular", "irregular"])
def test_last_cell_determines_type_of_float_column(last_cell, expected, note, shards, monkeypatch):
    set_block_bytes(40_000, monkeypatch)
    cells = [f"{index / 64}" for index in range(20_000)]
    records = [f"{index},{cell},x" for index, cell in enumerate(cells)] + [f"20000,{last_cell},{note}"]
    splitkit.split(write_content("id,v,note\n" + "\n".join(records)), keys="id", shards=shards)
    values = pl.concat(read_splits().values()).sort("id")["v"].to_list()
    assert values == [*(cells if isinstance(expected, str) else map(float, cells)), expected]
    assert not [path for path in Path("splits").rglob(".*") if path.name != ".huggingface.yaml"]


@pytest.mark.parametrize(("separator", "row"), [(".", ["1", "5"]), ("-", ["1e", "5"]), ("+", ["1e", "5"])])
def test_reader_splits_on_separators_from_number_syntax(separator, row):
    frame = round_trip_csv(format_csv([["a", "b"], *[row] * 9], delimiter=separator), separator=separator)
    assert frame.cast(pl.String).rows() == [tuple(row)] * 9


@pytest.mark.parametrize(
    ("late_cell", "expected_dtype"),
    [
        ("1", pl.Int64),
        ("NA", pl.Int64),
        ("1.5", pl.Float64),
        ("1E+3", pl.Float64),
        ("1E3", pl.String),
        ("01", pl.String),
    ],
)
@pytest.mark.parametrize("file_count", [1, 4])
def test_late_cell_determines_type_across_files(late_cell, expected_dtype, file_count, monkeypatch):
    set_block_bytes(1 << 20, monkeypatch)
    rows = [[index, index / 8, "", index % 7] for index in range(120_000)]
    rows[-2][-1] = late_cell
    header = ["id", "share", "blank", "v"]
    splitkit.split(
        [write_content(format_csv([header, *rows[index::file_count]]), f"{index}.csv") for index in range(file_count)],
        keys="id",
    )
    frame = pl.concat(read_splits().values()).sort("id")
    assert frame.dtypes == [pl.Int64, pl.Float64, pl.String, expected_dtype]
    assert frame["share"].to_list() == [row[1] for row in rows]
