"""Parsing of list literals and delimited text into lists."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitkit.values.list_parsing import parse_lists
from tests.support import expect_error

SERIALIZERS = {
    "list": str,
    "tuple": lambda items: str(tuple(items)),
    "json": json.dumps,
    "indented json": lambda items: json.dumps(items, ensure_ascii=False, indent=1),
    "array": lambda items: str(np.array(items, object)),
    "array repr": lambda items: repr(np.array(items, object)),
}


def parse_cells(*cells, separator=","):
    lists = parse_lists(pl.Series(cells, dtype=pl.String), separator)
    assert lists.dtype == pl.List(pl.String)
    return lists.to_list()


ITEM_STRATEGY = st.none() | st.text("ab ,.'\"\\/[](){}\n\t\x00é\u200b😀\U000e0001…", max_size=8)


@pytest.mark.parametrize("serializer", SERIALIZERS)
@given(lists=st.lists(st.lists(ITEM_STRATEGY, max_size=20), max_size=4))
def test_split_list_round_trips_text_items(serializer, lists):
    assert parse_cells(*map(SERIALIZERS[serializer], lists)) == lists


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        (np.arange(100), [str(number) for number in range(100)]),
        (np.array([1, -2.5, np.nan]), ["1.", "-2.5", None]),
        (np.array(["a", "b c"]), ["a", "b c"]),
        ([np.str_("a'"), np.int64(3), np.float32(0.5), np.float64("nan"), np.True_], ["a'", "3", "0.5", None, "true"]),
        ([Decimal("1.50"), dt.date(2024, 5, 1), 1e-7, False], ["1.50", "2024-05-01", "1e-07", "false"]),
        ([b"ab", "é".encode()], ["ab", "é"]),
        ([{"a": [1, "]"]}, (1, 2)], ["{'a': [1, ']']}", "(1, 2)"]),
        ({"a"}, ["a"]),
        (frozenset([1]), ["1"]),
        (set(), []),
        (["...", "a"], ["...", "a"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_split_list_parses_typed_and_nested_items(container, expected):
    assert parse_cells(str(container)) == [expected]


@pytest.mark.parametrize("separator", [",", "|", " "])
def test_split_list_splits_plain_text_at_separator(separator):
    cells = ["a, b|c", "", " [x],[y] ", "(1999)", "[deleted]", "[...]", "['a', 'b", "{'a': 1, 'b': 2}", "[1],[2]"]
    expected = [cell.split(separator) for cell in cells]
    assert parse_cells(*cells, None, "[1, 2]", separator=separator) == [*expected, None, ["1", "2"]]
    assert parse_cells(*cells, separator=separator) == expected


@pytest.mark.parametrize("array", [np.arange(2000), np.arange(2000).astype(str), np.zeros((2, 2000))])
@pytest.mark.parametrize("serialize", [str, repr])
def test_split_list_rejects_truncated_array(array, serialize):
    with expect_error("cut short.*tolist"):
        parse_cells("[1]", serialize(array))
