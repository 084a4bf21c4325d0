"""Reading CSV in blocks, reporting invalid rows, and copying records to CSV output."""

import csv
import io
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import splitkit
from splitkit.formats.csv import blocks as csv_blocks
from tests.formats.csv.support import (
    SAMPLE_CSV_ROWS,
    format_csv,
    join_lines,
    read_csv_splits,
    round_trip_column,
    round_trip_csv,
    set_block_bytes,
)
from tests.support import expect_error, find_components_by_flood_fill, list_row_values, read_splits, write_content


@pytest.mark.parametrize("block_bytes", [16, 1 << 20])
@pytest.mark.parametrize(
    ("invalid_line", "message"),
    [
        ("7,x", "expected 3 field.* found 2"),
        ("7,x,y,z", "expected 3 field.* found 4"),
        ("7,x\n8,x,y,z", "expected 3 field.* found 2"),
        ('7,x,"open', "a quote is never closed"),
        ('7,"Hello" she said,y', "a quote is unclosed, or text follows"),
    ],
)
def test_parse_errors_name_file_and_line(invalid_line, message, block_bytes, monkeypatch):
    set_block_bytes(block_bytes, monkeypatch)
    text = f'Title\nid,title,note\n1,"two\nlines",a\n\n2,b,c\r\n3,b,c\n{invalid_line}\n9,d,e\n10,d,e\n'
    for command in splitkit.split, splitkit.report:
        with expect_error(f"data.csv, line 8: {message}"):
            command(write_content(text), keys="title")


def test_reader_rejects_row_over_size_limit(monkeypatch):
    set_block_bytes(1000, monkeypatch)
    monkeypatch.setattr(csv_blocks, "MAX_ROW_BYTES", 1000)
    with expect_error("line 3: this row is over the limit"):
        round_trip_csv("a,b\n1,2\n3," + "x" * 5000 + "\n")


def test_reader_preserves_long_cells():
    assert round_trip_column("x" * 300_000, "y\n" * 200_000).str.len_bytes().to_list() == [300_000, 400_000]


@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
def test_csv_output_preserves_cell_text(compression):
    rows = [["id", "v"], ["1", "0.50"], ["2", "NA"], ["3", "1e3"]]
    splitkit.split(write_content(format_csv(rows)), keys="id", format="csv", compression=compression)
    suffix = {None: "", "gzip": ".gz", "zstd": ".zst"}[compression]
    texts = [pa.input_stream(f"splits/{name}.csv{suffix}").read().decode() for name in ("train", "test")]
    assert sorted(row for text in texts for row in list(csv.reader(io.StringIO(text)))[1:]) == rows[1:]
    assert not splitkit.check().leak


CELL_STRATEGY = st.text('ab7x(^ ,;\t|"\n\r\ufeffé\x00', max_size=5)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(CELL_STRATEGY, st.sampled_from(["", "a", "A ", "b", "c"]), CELL_STRATEGY), max_size=15),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, 7, 64, 1 << 20]),
)
def test_csv_output_rows_equal_input_rows(monkeypatch, cells, separator, line_end, quoting, block_bytes):
    set_block_bytes(block_bytes, monkeypatch)
    rows = [[*row, str(index)] for index, row in enumerate([*cells, ("", "y", ""), ("", "z", "")])]
    records = (
        format_csv([row], delimiter=separator, quoting=quoting, lineterminator="\r\n")[:-2]
        for row in [["u", "k", "v", "id"], *rows]
    )
    write_content("".join(record + line_end for record in records))

    report = splitkit.split("data.csv", keys="k", format="csv", quotes=True, force=True)
    output_rows = [row for split_rows in read_csv_splits().values() for row in split_rows[1:]]
    assert sorted(output_rows, key=lambda row: int(row[3])) == rows
    assert report.components.count == len(
        set(find_components_by_flood_fill(list_row_values(pl.DataFrame({"k": [row[1] for row in rows]}), "k")))
    )
    check_report = splitkit.check()
    assert not check_report.leak and not check_report.problems


@settings(max_examples=300)
@given(st.text('a,,"\n\r', max_size=14), st.sampled_from([3, 1 << 20]))
def test_reader_matches_csv_module_or_rejects_arbitrary_text(monkeypatch, body, block_bytes):
    set_block_bytes(block_bytes, monkeypatch)
    text = "p,q\nb,b\nc,c\n" + body
    try:
        expected_rows = list(csv.reader(io.StringIO(text, newline=""), strict=True))[1:]
    except csv.Error:
        expected_rows = None
    if expected_rows is None or any(len(row) != 2 and any(row) for row in expected_rows):
        with expect_error("line [0-9]+"):
            round_trip_csv(text, keys="p")
    elif all(len(row) <= 2 for row in expected_rows):
        try:
            actual_rows = round_trip_csv(text, keys="p").fill_null("").rows()
        except splitkit.SplitkitError:
            assert [""] in expected_rows  # A line of only "" can be rejected as a short row.
        else:
            # A last cell of "" marks a row of missing values.
            assert actual_rows.count(("", "")) <= body.count(',""')
            assert sorted(filter(any, actual_rows)) == sorted(tuple(row) for row in expected_rows if any(row))


SPECIAL_CELL_STRATEGY = st.sampled_from(["", "x", "a b", "a,b", 'a"b', "a\nb", "\ufeff"])
FILE_STRATEGY = st.tuples(
    st.lists(st.tuples(SPECIAL_CELL_STRATEGY, SPECIAL_CELL_STRATEGY), max_size=3),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\n", "\r\n"]),
    st.sampled_from([1, 1, 1, -1]),
)


@settings(max_examples=60)
@given(st.lists(FILE_STRATEGY, min_size=1, max_size=4))
def test_small_files_with_mixed_dialects_keep_rows_and_partitions(tmp_path_factory, files):
    input_directory, expected_rows = tmp_path_factory.mktemp("in"), []
    for file_index, (cells, quoting, line_end, column_step) in enumerate(files):
        rows = [("p", "q"), (f"k{file_index}", "b"), (f"l{file_index}", "c"), *cells]
        (input_directory / f"day={file_index}").mkdir()
        text = format_csv([row[::column_step] for row in rows], quoting=quoting, lineterminator=line_end)
        (input_directory / f"day={file_index}" / "rows.csv").write_bytes(text.encode())
        expected_rows += [(*row, file_index) for row in rows[1:] if any(row)]
    splitkit.split(input_directory, no_keys=True, force=True)
    assert sorted(pl.concat(read_splits().values()).select("p", "q", "day").fill_null("").rows()) == sorted(
        expected_rows
    )


@pytest.mark.parametrize("invalid_line", [b"1,\xff\n", b"1\n", b'1,"a\n'])
def test_parse_error_names_invalid_file_among_small_files(tmp_path, invalid_line):
    (tmp_path / "in").mkdir()
    for file_index in range(5):
        (tmp_path / "in" / f"{file_index}.csv").write_bytes(
            b"id,k\n1,a\n" + invalid_line * (file_index == 3) + b"2,b\n"
        )
    with expect_error(r"3\.csv, line 3"):
        splitkit.split(tmp_path / "in", keys="k")


@pytest.mark.parametrize("last_cell", ["plain", "a,b", 'a"b', "a\nb", ""])
def test_reader_preserves_special_cell_at_end_of_large_block(last_cell):
    rows = [[index, f"title {index}"] for index in range(80_000)] + [[80_000, last_cell], [80_001, "z"]]
    assert round_trip_csv(format_csv([["id", "v"], *rows], quoting=csv.QUOTE_ALL)).fill_null("").rows() == [
        *map(tuple, rows)
    ]


@pytest.mark.parametrize("first_cell", ["x", "(", "\ufeff", "", " "])
def test_reader_removes_redundant_quotes(first_cell):
    rows = [(first_cell, 0), *((f"title {index}" * 9, index) for index in range(1, 40_000))]
    frame = round_trip_csv(format_csv([["v", "id"], *rows], quoting=csv.QUOTE_ALL))
    assert frame.sort("id").rows() == [(text or None, row_id) for text, row_id in rows]


def test_csv_output_copies_regular_records_verbatim():
    records = [f'{index},"needless",0.50,"a\nb ""c"""\n' for index in range(20)]
    splitkit.split(write_content("\ufeffid,u,v,w\n" + "".join(records).rstrip()), keys="id", format="csv")
    for split_name, rows in read_csv_splits().items():
        expected = "id,u,v,w\n" + "".join(records[int(row[0])] for row in rows[1:])
        assert Path(f"splits/{split_name}.csv").read_bytes() == expected.encode()


@pytest.mark.parametrize("block_bytes", [30, 1 << 20])
@pytest.mark.parametrize(
    "second_file_text",
    [
        "id,v\r\n8,é\r\n9,x\r\n",
        "id;v\n8;é\n9;x\n",
        "v,id\né,8\nx,9\n",
        "id,v\n8,é\n,\n9,x\n",
        "id,v\n8,é\nid,v\n9,x\n",
        "id, v\n8, é\n9, x\n",
    ],
)
def test_csv_output_normalizes_mixed_input_dialects(second_file_text, block_bytes, monkeypatch):
    set_block_bytes(block_bytes, monkeypatch)
    plain_lines = [f"{index},word {index}" for index in range(8)]
    paths = [
        write_content(join_lines("id,v", plain_lines).encode("cp1252"), "a.csv"),
        write_content(second_file_text.encode("cp1252"), "b.csv"),
    ]
    splitkit.split(paths, keys="id", format="csv", encoding="cp1252")
    texts = [Path(f"splits/{name}.csv").read_bytes().decode().split("\n") for name in ("train", "test")]
    assert all(text[0] == "id,v" and text[-1] == "" for text in texts)
    assert sorted(line for text in texts for line in text[1:-1]) == [*plain_lines, "8,é", "9,x"]


def test_csv_output_includes_partition_and_component_columns():
    Path("in/day=1").mkdir(parents=True)
    write_content(format_csv(), "in/day=1/rows.csv")
    splitkit.split("in", keys="title", format="csv")
    assert read_csv_splits()["test"][0] == [*SAMPLE_CSV_ROWS[0], "day"]
    splitkit.split("in/day=1/rows.csv", keys="title", format="csv", component_column="c", force=True)
    assert {len(row) for row in read_csv_splits()["test"]} == {4}


@pytest.mark.parametrize("invalid_line", [b"9,x\n", b"9,x,y,z\n", b'9,x,"y\n', b"9,x,\xff\n"])
def test_reader_validates_whole_rows_when_parsing_only_keys(invalid_line):
    with expect_error("line 32"):
        splitkit.split(write_content(format_csv().encode() + invalid_line), keys="id", format="csv")
