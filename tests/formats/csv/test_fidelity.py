"""CSV input and output preserve every value and every row."""

import shutil

import polars as pl
import pytest

import splitkit
from tests.formats.csv.support import format_csv, join_lines, read_csv_splits, round_trip_csv
from tests.support import expect_error, read_splits, write_content


@pytest.mark.parametrize(
    ("separator", "other_cell", "cells", "expected"),
    [
        (";", "0,75", ["2.500", "12.345"], ["2.500", "12.345"]),
        ("\t", "0,75", ["2.500", "12.345"], ["2.500", "12.345"]),
        (";", "word", ["2.500", "12.345"], ["2.500", "12.345"]),
        (",", "word", ["2.500", "800"], ["2.500", "800"]),
        (";", "0.75", ["2.500", "12.345"], [2.5, 12.345]),
        (",", "word", ["2.500", "12.345"], [2.5, 12.345]),
    ],
)
def test_ambiguous_thousands_separators_stay_text(separator, other_cell, cells, expected):
    rows = [[index, other_cell, cell] for index, cell in enumerate(cells)]

    assert round_trip_csv(format_csv([["id", "other", "v"], *rows], delimiter=separator))["v"].to_list() == expected


@pytest.mark.parametrize("units_line", [",kg,m/s", "name,[g],", "-,bushels,furlongs", ",bushels,", ",$,-"])
def test_reader_rejects_units_line(units_line):
    text = join_lines("Title,,", "k,mass,speed", units_line, (f"r{index},{index},1.5" for index in range(5)))

    with expect_error("line 3: this line looks like units.*sed 3d.*--text mass"):
        round_trip_csv(text, keys="k")
    assert round_trip_csv(text, keys="k", text="mass,speed").height == 6


@pytest.mark.parametrize("first_row", ["a,unknown,?", "a,NA,#N/A", "a,<5,<1", "a,heavy,1.5", "a,,", "kg,1,2"])
def test_reader_keeps_ordinary_first_row(first_row):
    text = join_lines("k,mass,speed", first_row, (f"r{index},{index},1.5" for index in range(5)))

    assert round_trip_csv(text, keys="k").height == 6


@pytest.mark.parametrize("last_row", ["Total,x,10", '"Grand Total:",x,10', "Summe,,99", ",,10", "Total,,10\n,,\n"])
def test_reader_rejects_totals_line(last_row):
    text = join_lines("k,v,amount", (f"r{index},x,{index}" for index in range(5)), last_row)

    with expect_error("line 7: this line looks like totals.*sed 7d") as error:
        round_trip_csv(text, keys="k")
    assert round_trip_csv(text, keys="k", text=error.value.cli_message.split()[-1].rstrip(".")).height == 6


@pytest.mark.parametrize(
    ("first_label", "last_row"), [("a", "Total Recall,x,10"), ("a", "Total,x,3"), ("Total", "Total,x,10"), ("a", ",,3")]
)
def test_reader_keeps_ordinary_last_row(first_label, last_row):
    text = join_lines("k,v,amount", f"{first_label},x,0", (f"r{index},x,{index}" for index in range(5)), last_row)

    assert round_trip_csv(text, keys="k").height == 7


@pytest.mark.parametrize(
    ("file_name", "values"),
    [
        ("data.csv", ["./a/cat.png", "./b/dog.png", "./c/eel.jpg"]),
        ("data.csv", ["cat.png,cat", "dog.png,dog", "eel.png,eel"]),
        ("data.csv", ["scan_7", "scan_12", "scan_9"]),
        ("data.txt", ["apple", "pear", "plum"]),
    ],
)
def test_value_like_first_line_requires_header_option(file_name, values):
    path = write_content(join_lines(values), file_name)

    with expect_error("line 1: .*--no-header"):
        splitkit.split(path, no_keys=True)
    assert splitkit.split(path, no_keys=True, header=False).rows == 3


@pytest.mark.parametrize("header", ["path", "file.name"])
def test_reader_accepts_header_above_paths(header):
    assert round_trip_csv(join_lines(header, "./a.png", "./b.png")).columns == [header]


@pytest.mark.parametrize("component_column", [None, "component"])
def test_csv_output_preserves_decimal_commas_and_key_matches(component_column):
    keys = ["NA" if index % 4 == 0 else f"{index},5" for index in range(20)]
    rows = [[key, f"{index},25"] for index, key in enumerate(keys)]
    path = write_content(format_csv([["k", "v"], *rows], delimiter=";"))

    splitkit.split(path, keys="k", format="csv", test=0.5, component_column=component_column)

    assert sorted(row[:2] for split_rows in read_csv_splits().values() for row in split_rows[1:]) == sorted(rows)
    assert splitkit.check().components.count == 20
    copy_path = shutil.copy("splits/test.csv", "copy.csv")
    assert not splitkit.check(["splits/train.csv", copy_path], keys="k").leak
    assert splitkit.check([path, copy_path], keys="k").leak
    assert splitkit.check(
        [write_content(join_lines("k", (f"{index}.5" for index in range(20))), "b.csv"), copy_path], keys="k"
    ).leak


def test_clean_output_keeps_decimal_commas():
    paths = [
        write_content(join_lines("k;v", "1,5;a", "2,5;b"), "a.csv"),
        write_content(join_lines("k;v", "2,5;c", "3,5;d"), "b.csv"),
    ]

    splitkit.check(paths, keys="k", clean="clean")

    assert pl.read_csv("clean/b.csv").rows() == [("3,5", "d")]
    assert not splitkit.check(["clean/a.csv", "clean/b.csv"], keys="k").leak
    assert splitkit.check(["b.csv", "clean/b.csv"], keys="k").leak


@pytest.mark.parametrize("column_names", [["a"], ["a", "b"], ["a", "b", "c,d"]])
def test_csv_output_reads_back_empty_and_header_like_rows(column_names):
    frame = pl.DataFrame({name: [None, name, "", "x", "y", "z"] for name in column_names})
    splitkit.split(frame, no_keys=True, format="csv", test=0.5)
    copy_paths = [shutil.copy(f"splits/{name}.csv", f"{name}.csv") for name in ("train", "test")]

    splitkit.split(copy_paths, no_keys=True, out="second_split")

    assert sorted(pl.concat(read_splits("second_split").values()).fill_null("").rows()) == sorted(
        frame.fill_null("").rows()
    )


@pytest.mark.parametrize("output_format", ["parquet", "csv", "jsonl"])
def test_equal_cells_link_between_numeric_and_text_columns(output_format):
    path = write_content(join_lines("a\tb", (f"{index},5\t{index ^ 1},5" for index in range(10)), "20,5\tother"))

    report = splitkit.split(path, keys="a=b", format=output_format)

    assert report.components.count == splitkit.check().components.count == 6


@pytest.mark.parametrize("word", ["#N/A", r"\N", "<NA>"])
def test_missing_word_in_numeric_key_links_no_rows(word):
    assert splitkit.report(write_content(join_lines("k,v", "1,a", [f"{word},b"] * 4)), keys="k").components.count == 5


@pytest.mark.parametrize("keep_format", ["parquet", "csv"])
@pytest.mark.parametrize("output_format", ["parquet", "csv", "jsonl"])
def test_keep_identifies_keyless_rows_of_previous_split(output_format, keep_format):
    header = ["k", "comma", "padded", "grouped", "code", "flag", "time"]
    rows = [
        [
            "" if index % 2 else index,
            f"{index},50",
            f" {index}",
            f"{index + 1}.200",
            f"0{index}",
            "TRUE",
            f"2024-01-01 10:{index:02}",
        ]
        for index in range(30)
    ]
    path = write_content(format_csv([header, *rows], delimiter=";"))
    splitkit.split(path, keys="k", format=output_format)

    report = splitkit.split(path, keep="splits", format=keep_format, compression="zstd", out="second_split")

    assert "30 rows are held to a side of the kept split, and 0 were drawn." in report.notes
