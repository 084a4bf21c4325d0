"""Which values of a key are equal: normalization, data types, composites and lists."""

import datetime as dt
import re
import sys
import unicodedata
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import splitkit
from splitkit.values.normalization import normalize_values
from splitkit.values.unicode import SIMPLE_CHARACTERS, SIMPLE_MARKS
from tests.reference_normalization import normalize_value
from tests.support import expect_error, find_components_by_flood_fill, list_row_values, write_frame


def compute_component_ids(columns, keys="k", **options):
    frame = pl.DataFrame(columns) if isinstance(columns, dict) else columns
    return splitkit.components(frame, keys=keys, **options).tolist()


def test_text_matches_after_normalization_unless_exact():
    values = ["Cute Cat ", "cute cat", "ＣＵＴＥ\u00a0CAT", "café", "CAFE\u0301", "cute  cat"]
    assert compute_component_ids({"k": values}) == [0, 0, 0, 1, 1, 0]
    assert compute_component_ids({"k": values}, exact="k") == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "variants",
    [
        ("Straße", "STRASSE", "STRAẞE"),
        ("İzmir", "izmir", "İzmir".lower()),
        ("ΟΔΟΣ", "οδος", "οδοσ"),
        ("ΐ", "ΐ".upper()),
        ("a b", "a  b", "a\tb", "a\r\nb", "a \u200b b", "a\u2028b", "\n a\xa0 b\t"),
        ("café", "\ufeffcafé", "ca\xadfé", "cafe\u200d\u0301", "\u202acafé\u202c"),
        ('it\'s "so"', "it\u2019s \u201cso\u201d", "it\u2018s \u201eso\u201c"),
    ],
)
def test_unicode_variants_match_unless_exact(variants):
    assert set(compute_component_ids({"k": variants})) == {0}
    assert compute_component_ids({"k": variants}, exact="k") == list(range(len(variants)))


@given(st.lists(st.none() | st.text("aB \t\n\r\x0b\x00\x1f", max_size=6), max_size=30), st.integers(0, 3))
def test_normalization_matches_reference_for_ascii_whitespace(texts, start):
    normalized_texts = normalize_values(pl.Series(texts, dtype=pl.String).slice(start), exact=False)
    assert [text or None for text in normalized_texts] == [normalize_value(text) for text in texts[start:]]


@pytest.mark.parametrize("exact", [[], ["k"]])
def test_empty_values_link_no_rows(exact):
    assert compute_component_ids({"k": [None, None, "", "", " ", " "]}, exact=exact) == [0, 1, 2, 3, 4, 5]
    assert compute_component_ids({"k": [float("nan"), float("nan"), None, 1.5, 1.5]}, exact=exact) == [0, 1, 2, 3, 3]


def test_separate_keys_share_no_values():
    assert compute_component_ids({"user": [7, 1], "film": [2, 7]}, "user,film") == [0, 1]
    assert compute_component_ids({"user": [7, 1], "film": [2, 7]}, "user=film") == [0, 0]


@pytest.mark.parametrize(
    ("left", "right", "is_match"),
    [
        (7, 7.0, True),
        (7, "7", True),
        (7, "7.00", True),
        (7, "007", True),
        (0, -0.0, True),
        (0, "-0.0", True),
        ("1.1", "1.10", True),
        ("1e3", "1000", True),
        (9780439023480, "9.78043902348e+12", True),
        (1e-7, "1e-07", True),
        (2**53 + 1, 2**53, False),
        (Decimal("7.50"), 7.5, True),
        (Decimal("700"), 7, False),
        (True, "True", True),
        (dt.date(2024, 5, 1), "2024-05-01", True),
        (dt.date(2024, 5, 1), dt.datetime(2024, 5, 1), True),
        (dt.datetime(2024, 5, 1, 10, 30, 0, 500000), "2024-05-01T10:30:00.5", True),
        (dt.datetime(2024, 5, 1, 10, 30, tzinfo=dt.UTC), "2024-05-01 12:30+02:00", True),
        (dt.datetime(2024, 5, 1, 10, 30), "2024-05-01 10:31:00", False),
        (dt.time(10, 30), "10:30:00.000", True),
        (b"abc", "abc", True),
        (b"abc", b"ABC", False),
    ],
)
def test_values_match_across_types(left, right, is_match):
    assert compute_component_ids({"a": [left, None], "b": [None, right]}, "a=b") == [0, 0 if is_match else 1]


def test_composite_key_matches_on_all_columns():
    table = {"a": ["a b", "a", "x", "x", "A B"], "b": ["c", "b c", None, None, "c"]}
    assert compute_component_ids(table, "a+b") == compute_component_ids(table, "b+a") == [0, 1, 2, 3, 0]
    assert compute_component_ids({"a": ["x", "y"], "b": ["y", "x"]}, "a+b") == [0, 1]
    assert compute_component_ids({"a": [1, 0], "b": [2, 0], "c": [5, 1], "d": [5, 2]}, "a+b=c+d") == [0, 0]


@pytest.mark.parametrize("name", ["a+b", "a=b", "a,b", "^a$", "*", "price[usd]"])
def test_column_name_overrides_key_syntax(name):
    table = pl.DataFrame({"a": [1, 1, 2], "b": [1, 1, 2], name: [1, 2, 2]})
    assert compute_component_ids(table, name) == [0, 1, 1]
    for file in "data.parquet", "data.csv":
        report = splitkit.split(write_frame(table, file), keys=name, force=True)
        assert report.components.count == 2
        assert pl.read_parquet("splits/train.parquet").rows() == [(1, 1, 2), (2, 2, 2)]


def test_list_key_links_rows_by_any_item():
    assert compute_component_ids({"k": [["a", "b"], ["c"], ["B", None], [], None, [None], [None]]}) == [
        0,
        1,
        0,
        2,
        3,
        4,
        5,
    ]
    assert compute_component_ids({"k": ["a, b", "c,", "B", ","]}, list="k") == [0, 1, 0, 2]
    assert compute_component_ids({"k": ["a|b", "a,b", "b"]}, list="k", list_separator="|") == [0, 1, 0]
    assert compute_component_ids({"k": [[1, 2], [2], [2]], "j": ["x", "x", "y"]}, "k+j") == [0, 0, 1]
    assert compute_component_ids({"k": [[[1, 2]], [[2, 1]], [[1, 2], [3]]]}) == [0, 1, 0]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([b"\xff", b"\x00", b"\xff"]),
        pa.array([b"ab", b"cd", b"ab"], pa.binary(2)),
        pa.array(["x", "y", "X"]).dictionary_encode(),
        pa.array([5, 6, 5]).dictionary_encode(),
        pa.array([0, 86_400_000, 0], pa.date64()),
        pa.array([1, 2, 1], pa.timestamp("s", "+05:30")),
        pa.array([1, 2, 1], pa.duration("s")),
        pa.array([1, 2, 1], pa.time32("s")),
        pa.array([Decimal(1), Decimal(2), Decimal(1)], pa.decimal256(50, 2)),
        pa.array([uuid.UUID(int=n).bytes for n in (1, 2, 1)], pa.uuid()),
        pa.array([{"bytes": data, "path": None} for data in (b"1", b"2", b"1")]),
        pa.array([[1, 2], [3, 4], [2, 5]], pa.list_(pa.int8(), 2)),
        pa.array([[("a", 1)], [("a", 2)], [("a", 1)]], pa.map_(pa.string(), pa.int8())),
        pa.array(["x", "y", "x"], pa.string_view()),
    ],
    ids=lambda column: str(column.type),
)
def test_key_accepts_any_arrow_type(column):
    assert compute_component_ids(pa.table({"k": column})) == [0, 1, 0]


def test_key_accepts_pandas_objects_of_mixed_types():
    assert compute_component_ids(pd.DataFrame({"k": [7, "7", None, np.nan, "x", 7.0]})) == [0, 0, 1, 2, 3, 0]


def test_ignore_removes_links_of_named_value():
    table = {"a": ["None ", "none", "k=v", "k=v", "z"], "b": [0, 0, 1, 2, 3]}
    assert compute_component_ids(table, "a", ignore=["a=NONE", "a=k=v"]) == [0, 1, 2, 3, 4]
    assert compute_component_ids(table, "b", ignore={"b": 0}) == [0, 1, 2, 3, 4]
    assert compute_component_ids(table, "a+b", ignore="b=0") == [0, 1, 2, 3, 4]
    assert compute_component_ids({"a": ["-", "x", "y"], "b": ["z", "-", "-"]}, "a=b", ignore="a=-") == [0, 1, 2]
    with expect_error("in no key"):
        compute_component_ids(table, "a", ignore="b=0")
    with expect_error("COLUMN=VALUE"):
        compute_component_ids(table, "a", ignore="a")


def test_column_names_match_case_insensitively_unless_ambiguous():
    assert compute_component_ids({" Title ": [1, 1]}, "title") == [0, 0]
    assert compute_component_ids({"ID": [1, 1], "id": [1, 2]}, "id") == [0, 1]
    with expect_error("could be 'ID' or 'id'"):
        compute_component_ids({"ID": [1], "id": [1]}, "Id")
    with expect_error("Did you mean 'title'.*'title', 'thumb'"):
        compute_component_ids({"title": [1], "thumb": [1]}, "titel")


def test_simple_characters_stay_unchanged_under_nfkc():
    simple_characters = re.findall(f"[{SIMPLE_CHARACTERS}]", "".join(map(chr, range(sys.maxunicode))))
    pairs = (unicodedata.decomposition(chr(code)).split() for code in range(sys.maxunicode))
    composing_characters = {chr(int(pair[1], 16)) for pair in pairs if len(pair) == 2 and not pair[0].startswith("<")}
    assert [
        character
        for character in simple_characters
        if unicodedata.normalize("NFKC", character) != character
        or unicodedata.combining(character)
        or character in composing_characters
    ] == []


@pytest.mark.parametrize("prefix", ["a", "A", "É", "Ａ", "Σ"])
def test_normalization_matches_reference_for_every_character(prefix):
    letters = (letter for letter in map(chr, range(0x21, 0x20000)) if unicodedata.category(letter) not in ("Cn", "Cs"))
    texts = [prefix + letter for letter in letters]
    assert normalize_values(pl.Series(texts), exact=False).to_list() == [normalize_value(text) for text in texts]


def test_fast_paths_match_reference_for_every_simple_character():
    simple_characters = re.findall(f"[{SIMPLE_CHARACTERS}]", "".join(map(chr, range(0x20000))))
    assigned_characters = [letter for letter in simple_characters if unicodedata.category(letter) != "Cn"]
    for letters in assigned_characters, [letter for letter in assigned_characters if letter == letter.lower()]:
        texts = [f"é{letter}x{letter}" for letter in letters]
        assert normalize_values(pl.Series(texts), exact=False).to_list() == [normalize_value(text) for text in texts]


@given(
    st.lists(
        st.none()
        | st.text(
            "aAÉИΣİ水，…™\u3000\xa0 \u0301\u0e33\u0e48\u0e38\u094dﬁßςJ\u030c\u0307\u2019\u200b\xad\n", max_size=4
        ),
        max_size=30,
    )
)
def test_normalization_matches_reference_for_mixed_scripts(texts):
    normalized_texts = normalize_values(pl.Series(texts, dtype=pl.String), exact=False)
    assert [text or None for text in normalized_texts] == [normalize_value(text) for text in texts]


def test_normalization_matches_reference_for_single_and_paired_marks():
    characters = "".join(map(chr, range(0x3000)))
    marks = re.findall(f"[{SIMPLE_MARKS}]", characters)
    texts = [
        f"x{letter}{mark}x"
        for letter in re.findall(f"[{SIMPLE_CHARACTERS}{SIMPLE_MARKS}]", characters)
        for mark in marks
    ]
    assert normalize_values(pl.Series(texts), exact=False).to_list() == [normalize_value(text) for text in texts]


CELL_STRATEGY = st.none() | st.sampled_from(["7", "7.0", "007", " "]) | st.text("aAbß ﬁfiİΣσé\u0301eＡ\t", max_size=2)


@given(st.lists(st.tuples(CELL_STRATEGY, CELL_STRATEGY, CELL_STRATEGY), min_size=1, max_size=40))
def test_components_match_flood_fill_reference(rows):
    frame = pl.DataFrame(rows, schema=dict.fromkeys("abc", pl.String), orient="row")
    assert compute_component_ids(frame, "a,b,c") == find_components_by_flood_fill(list_row_values(frame, "abc"))
    shared_values = [{value for _, value in row} for row in list_row_values(frame, "ab")]
    assert compute_component_ids(frame, "a=b") == find_components_by_flood_fill(shared_values)


def test_key_accepts_lists_among_pandas_objects():
    assert compute_component_ids(pd.DataFrame({"k": [["a", "b"], "", ["b", 7], "7", pd.NA, pd.NA]})) == [
        0,
        1,
        0,
        0,
        2,
        3,
    ]


def test_key_accepts_polars_extension_map_and_object_types():
    pd.DataFrame({"k": pd.PeriodIndex(["2020-01", "2020-02", "2020-01"], freq="M")}).to_parquet("data.parquet")
    maps = pa.table({"k": pa.array([[("a", 1)], [("b", 1)], [("a", 1)]], pa.map_(pa.string(), pa.int8()))})
    objects = pl.DataFrame({"k": pl.Series([uuid.UUID(int=n) for n in (1, 2, 1)], dtype=pl.Object)})
    assert (
        compute_component_ids(pl.read_parquet("data.parquet"))
        == compute_component_ids(pl.from_arrow(maps))
        == compute_component_ids(objects)
        == [0, 1, 0]
    )
    with expect_error("CSV cannot hold.*pandas.period"):
        splitkit.split("data.parquet", keys="k", format="csv")
