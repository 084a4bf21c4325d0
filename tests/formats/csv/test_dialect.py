"""Detection of a CSV file's separator, header, quoting and encoding."""

import csv
import gzip

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import splitkit
from tests.formats.csv.support import SAMPLE_CSV_ROWS, format_csv, join_lines, round_trip_csv, set_block_bytes
from tests.support import expect_error, read_splits, write_content

PLAIN_CSV = format_csv()
DIALECT_VARIANTS = {
    "semicolon": format_csv(delimiter=";"),
    "tab": format_csv(delimiter="\t"),
    "pipe": format_csv(delimiter="|"),
    "sep line": "sep=;\n" + format_csv(delimiter=";"),
    "bom": "\ufeff" + PLAIN_CSV,
    "bom and quotes": "\ufeff" + format_csv(quoting=csv.QUOTE_ALL),
    "crlf": format_csv(lineterminator="\r\n"),
    "cr": format_csv(lineterminator="\r"),
    "mixed line ends": PLAIN_CSV.replace("\n", "\r\n", 5).replace("\n9,", "\r9,"),
    "no final newline": PLAIN_CSV.rstrip("\n"),
    "titles": 'Export of 5" disks\n\nMade,today\n\n' + PLAIN_CSV,
    "padded title": "Title,,\n,,\n" + PLAIN_CSV,
    "blank lines": PLAIN_CSV.replace("\n5,", "\n\n   \n,,\n,\n5,") + "\n\n",
    "space after separator": "".join(
        ", ".join(f'"{cell}"' if "," in cell else cell for cell in row) + "\n" for row in SAMPLE_CSV_ROWS
    ),
    "space before unquoted cells": "".join(
        ",".join(f'"{cell}"' if "," in cell else f" {cell}" for cell in row)[1:] + "\n" for row in SAMPLE_CSV_ROWS
    ),
    "comments": join_lines(f"# note {index}" + ", as sent" * (index % 3) for index in range(9000)) + PLAIN_CSV,
    "comments without space": "#made today\n#by,me\n" + PLAIN_CSV,
    "concatenated files": format_csv(SAMPLE_CSV_ROWS[:9]) + format_csv([SAMPLE_CSV_ROWS[0], *SAMPLE_CSV_ROWS[9:]]),
    "concatenated files with bom and title": "".join(
        "\ufeff# export\n" + format_csv([SAMPLE_CSV_ROWS[0], *rows], quoting=csv.QUOTE_ALL)
        for rows in (SAMPLE_CSV_ROWS[1:9], SAMPLE_CSV_ROWS[9:])
    ),
    "double colon": join_lines("::".join(row) for row in SAMPLE_CSV_ROWS),
    "double colon and quotes": join_lines("::".join(f'"{cell}"' for cell in row) for row in SAMPLE_CSV_ROWS),
    "padded numbers": format_csv(
        [SAMPLE_CSV_ROWS[0], *([row[0].rjust(3), *row[1:]] for row in SAMPLE_CSV_ROWS[1:])], delimiter="\t"
    ),
    "gzip": gzip.compress(PLAIN_CSV[:99].encode()) + gzip.compress(PLAIN_CSV[99:].encode()),
    "zstd": pa.compress(PLAIN_CSV.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("key_options", [{"keys": "TITLE"}, {"no_keys": True}], ids=["keys", "no keys"])
@pytest.mark.parametrize("variant", DIALECT_VARIANTS)
def test_dialect_variant_splits_like_plain_csv(variant, key_options):
    splitkit.split(write_content(PLAIN_CSV), out="expected", **key_options)
    splitkit.split(write_content(DIALECT_VARIANTS[variant], "d[1].dat"), **key_options)
    assert all(frame.equals(read_splits("expected")[split_name]) for split_name, frame in read_splits().items())


def test_report_notes_count_skipped_lines():
    notes = splitkit.report(write_content("My export\n" + DIALECT_VARIANTS["blank lines"]), keys="title").notes
    assert "1 line(s) above the header" in notes[0] and "'My export'" in notes[0]
    assert "Skipped 6 blank" in notes[1]


def test_headerless_file_requires_header_option():
    splitkit.split(write_content(PLAIN_CSV), keys="title", out="expected")
    splitkit.split(write_content(format_csv(SAMPLE_CSV_ROWS[1:])), keys="column_2", header=False)
    assert read_splits()["test"].rows() == read_splits("expected")["test"].rows()
    with expect_error("--no-header"):
        splitkit.split("data.csv", no_keys=True, force=True)
    assert round_trip_csv("name,2020\na,1\nb,2\n", header=True).columns == ["name", "2020"]


def test_unnamed_columns_get_positional_names_after_first():
    assert round_trip_csv(",a,\n0,x,\n1,y,\n", keys="a").columns == ["", "a", "column_3"]


def test_parser_keeps_quotes_inside_unquoted_cells():
    rows = round_trip_csv('id,size 5",b\n1,5" disk,"x,y"\n2,plain,z\n3,3" disk,z\n').rows()
    assert rows == [(1, '5" disk', "x,y"), (2, "plain", "z"), (3, '3" disk', "z")]


@pytest.mark.parametrize("cells", [['"Hello" she said', "b"], ['"open', "b"], ['"whole"', '5" disk']])
def test_quote_detection_keeps_literal_quotes_in_tsv(cells):
    assert round_trip_csv(f"id\tv\n1\t{cells[0]}\n2\t{cells[1]}\n")["v"].to_list() == cells


def test_quote_detection_parses_strict_quoting_in_tsv():
    cells = ['say "hi"', "b\nc", "d"]
    assert round_trip_csv(format_csv([["id", "v"], *enumerate(cells)], delimiter="\t"))["v"].to_list() == cells


def test_ambiguous_quoting_or_separator_requires_option():
    text = 'id\tv\n1\t"a\n2\tb"\n3\tc\n'
    with expect_error("--quotes or --no-quotes"):
        round_trip_csv(text)
    assert (round_trip_csv(text, quotes=True).height, round_trip_csv(text, quotes=False).height) == (2, 3)
    with expect_error("--separator"):
        round_trip_csv("1,5;2\n2,5;3\n", header=False)
    assert round_trip_csv("1,5;2\n2,5;3\n", header=False, separator=";").rows() == [(1.5, 2), (2.5, 3)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_non_utf8_file_requires_encoding_option(encoding):
    content = "id,v\n1,a\n2,café\n".encode(encoding)
    with expect_error("--encoding"):
        round_trip_csv(content)
    assert round_trip_csv(content, encoding=encoding)["v"].to_list() == ["a", "café"]


def test_reader_rejects_invalid_utf8_in_non_key_column_and_non_text_codec():
    with expect_error("line 3.*--encoding"):
        splitkit.report(write_content(b"k,v\na,x\nb,\xff\n"), keys="k", text="v")
    with expect_error("no text encoding"):
        round_trip_csv(PLAIN_CSV, encoding="rot13")


def test_reader_rejects_invalid_headers():
    with expect_error("data.csv, line 1: the column name 'a' is a duplicate"):
        round_trip_csv("a,b,a\n1,2,3\n")
    with expect_error("line 2: expected 2 field"):
        round_trip_csv("a,b\nx,y,z\nx,y,z\nx,y,z\n")
    with expect_error("line 1: a quote is never closed"):
        round_trip_csv('a,"b\n1,2\n3,4\n', keys="a")


def test_separator_detection_repeats_after_single_column_file():
    splitkit.split([write_content("k\na\nb\n", "1.csv"), write_content("k\nx,y\nz\nw\n", "2.csv")], keys="k")
    assert sorted(pl.concat(read_splits().values())["k"]) == ["a", "b", "w", "x,y", "z"]


NUMERIC_ROWS = [(index // 2, index * 7, index * 1.5) for index in range(12)]
ALIGNED_LINES = {
    "right": [f"{herd:>4} {cow:>4} {milk:>6}" for herd, cow, milk in NUMERIC_ROWS],
    "left": [f"{herd:<4} {cow:<4} {milk:<6}\r" for herd, cow, milk in NUMERIC_ROWS],
    "single": [f"{herd} {cow} {milk}" for herd, cow, milk in NUMERIC_ROWS],
    "with tabs": [f"{herd} {cow}  {milk}" if herd else f"{herd}\t{cow} \t{milk}" for herd, cow, milk in NUMERIC_ROWS],
}


@pytest.mark.parametrize("block_bytes", [16, 1 << 20])
@pytest.mark.parametrize("alignment", ALIGNED_LINES)
def test_reader_parses_space_aligned_columns(alignment, block_bytes, monkeypatch):
    set_block_bytes(block_bytes, monkeypatch)
    for preamble, options in [
        ("herd  cow   milk", {}),
        ("Milk by herd\n\nherd cow milk", {"keys": "herd"}),
        ("# herd cow milk", {"keys": "herd"}),
        ("", {"header": False, "keys": "column_1"}),
    ]:
        frame = round_trip_csv(join_lines(preamble, ALIGNED_LINES[alignment]), **options)
        assert sorted(frame.rows()) == NUMERIC_ROWS
        assert not preamble or frame.columns == ["herd", "cow", "milk"]


@settings(max_examples=40)
@given(
    st.lists(st.text('a :§"\t\n', min_size=1, max_size=4), max_size=6),
    st.sampled_from([" ", "::", "§", "~|~"]),
    st.sampled_from([5, 1 << 20]),
)
def test_reader_preserves_quoted_cells_with_special_separators(monkeypatch, cells, separator, block_bytes):
    set_block_bytes(block_bytes, monkeypatch)
    cells = ["x", "y", *cells]
    rows = [f'{index}{separator}"' + cell.replace('"', '""') + f'"{separator}z' for index, cell in enumerate(cells)]
    frame = round_trip_csv(
        join_lines(separator.join(["id", "v", "w"]), rows), separator=separator, quotes=True, keys="id"
    )
    assert frame["v"].to_list() == cells


@pytest.mark.parametrize("separator", [" ", "::"])
def test_reader_rejects_invalid_row_with_special_separators(separator):
    rows = [separator.join("ab")] + [f"{index}{separator}1" for index in range(20)]
    with expect_error("line 22: expected 2 field.* found 3"):
        round_trip_csv(join_lines(rows, separator.join("123")), keys="a")
    with expect_error("line 22: the control character"):
        round_trip_csv(join_lines(rows, f"x\x1f{separator}1"), keys="a")


@pytest.mark.parametrize(
    ("text", "options", "separator", "column_count"),
    [
        (join_lines("genres", (f"Action{index}|Comedy" for index in range(9))), {}, "pipe", 2),
        (join_lines("first last", (f"Jo S{index}" for index in range(9))), {}, "space", 2),
        (join_lines(f"u{index} red box" for index in range(9)), {"header": False, "keys": "column_1"}, "space", 3),
        (join_lines(f"u{index}^x" for index in range(9)), {"header": False, "keys": "column_1"}, "^", 2),
        (join_lines(f"u{index}\x01x" for index in range(9)), {"header": False, "keys": "column_1"}, "\x01", 2),
    ],
)
def test_ambiguous_single_column_requires_separator_option(text, options, separator, column_count):
    with expect_error("could be one column, or several.*--separator comma if it is one column"):
        round_trip_csv(text, **options)
    assert round_trip_csv(text, separator=separator, **({"header": True} | options)).width == column_count
    assert round_trip_csv(text, separator="comma", **options).width == 1


@pytest.mark.parametrize(
    ("header", "row_template", "options"),
    [
        ("genres", "Action{}|Comedy", {"keys": "genres"}),
        ("full name", "Jo S{}", {"keys": "full name"}),
        ("name", "Jo S{}", {}),
        ("url", "http://a/{}", {}),
        ("pair", "{},5", {"keys": "pair"}),
        ("#tag", "#t{}", {}),
    ],
)
def test_separator_detection_accepts_single_column(header, row_template, options):
    cells = [row_template.format(index) for index in range(9)]
    assert round_trip_csv(join_lines(header, cells), **options).to_dict(as_series=False) == {header: cells}


def test_separator_detection_handles_keys_equal_to_header_line():
    rows = [f"{index // 2},{index}" for index in range(12)]
    assert splitkit.report(write_content(join_lines("a,b", rows)), keys="a,b").components.count == 6
    with expect_error("line 2: expected 2 field.* found 3"):
        round_trip_csv(join_lines("a,b", (f"{row},x" for row in rows)), keys="a,b")
    with expect_error("line 2: expected 2 field.* found 1"):
        round_trip_csv(join_lines("a,b", (row.replace(",", ";") for row in rows)), keys="a,b")
    with expect_error("Remove the quotes around its lines"):
        round_trip_csv(join_lines(f'"{line}"' for line in ["a,b", *rows]), keys="a,b")
    with expect_error("--separator semicolon if it is a table"):
        round_trip_csv(join_lines("a,b", rows).replace(",", ";"), keys="a;b")
    assert (
        "as one column" in splitkit.report(write_content(join_lines("a,b", rows)), keys="a,b", separator=";").notes[0]
    )


def test_mixed_tabs_and_spaces_require_separator_option():
    text = join_lines(f'{index}.0  8  307.0\t"chevy nova"' for index in range(9))
    with expect_error("could be tab or space"):
        round_trip_csv(text, header=False)
    assert round_trip_csv(text, header=False, separator="space").row(0) == (0.0, 8, 307.0, "chevy nova")


def test_reader_keeps_rows_and_headers_starting_with_hash():
    rows = [(f"#f{index}", "white") for index in range(50)] + [("red", "red")]
    assert round_trip_csv(format_csv(rows), header=False).rows() == sorted(rows)
    assert round_trip_csv(format_csv([("#", "name"), *rows])).rows() == sorted(rows)
    vcf_text = join_lines("##format=4,2", "##source=x", "#CHROM\tPOS", "a\t1", "b\t2")
    assert round_trip_csv(vcf_text).columns == round_trip_csv(vcf_text, keys="pos").columns == ["#CHROM", "POS"]


@pytest.mark.parametrize(("separator", "quote"), [(";", '"'), (",", '"'), (" ", '"'), ("\t", "")])
@pytest.mark.parametrize("options", [{}, {"keys": "shop"}])
def test_reader_parses_r_row_names_as_unnamed_column(separator, quote, options):
    text = join_lines("'shop'|'sold'", (f"'r{index}'|'s{index // 2}'|{index}" for index in range(8)))
    frame = round_trip_csv(text.replace("'", quote).replace("|", separator), **options)
    assert frame.columns == ["", "shop", "sold"]
    assert frame.rows() == [(f"r{index}", f"s{index // 2}", index) for index in range(8)]


@pytest.mark.parametrize(
    ("header", "row_template"), [("a,b", "Smith{0}, Jo,{0}"), ("a;b", "{0};x;"), ("a;b", "x;y;{0}")]
)
def test_reader_rejects_extra_cell_without_row_name_evidence(header, row_template):
    with expect_error("line 2: expected 2 field"):
        round_trip_csv(join_lines(header, map(row_template.format, range(8))), keys="a")


def test_reader_skips_only_complete_unambiguous_repeated_header():
    report = splitkit.report(write_content("k,x\n1,2\nk,x\nk,3\n"), keys="k")
    assert report.rows == 2 and "1 line(s) that repeat the header" in report.notes[0]
    assert round_trip_csv("word\na\nword\n").height == 2
    assert round_trip_csv("0,1\n0,1\n2,3\n").height == 2


def test_mixed_escaped_and_literal_quotes_require_quotes_option():
    text = 'id\tv\n0\t"a ""b"""\n1\t5" disk\n'
    with expect_error("--quotes.*--no-quotes"):
        round_trip_csv(text)
    assert round_trip_csv(text, quotes=True)["v"].to_list() == ['a "b"', '5" disk']
    assert "quotes in the file as plain text" in splitkit.report(write_content('id\tv\n0\t"a" b\n'), keys="id").notes[0]
