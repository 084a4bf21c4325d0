"""Extraction of substrings with the patterns of --extract."""

from datetime import date

import polars as pl
import pytest

from splitkit.errors import InvalidOptionError
from splitkit.values.regex_extraction import extract_pattern, validate_pattern


@pytest.mark.parametrize(
    ("values", "pattern", "expected"),
    [
        (["P1_a.png", "_b", None], "^[^_]+", ["P1", None, None]),
        (["Slide_12_3", "slide_4_5"], r"Slide_(\d+)_(\d+)", ["12", None]),
        (["ab"], "(?:a)b", ["ab"]),
        ([12345, None], "^..", ["12", None]),
        ([120.0], ".$", ["0"]),
        ([date(2020, 12, 25)], "^.{7}", ["2020-12"]),
        ([b"a_b"], "^[^_]+", ["a"]),
        ([None], "a", [None]),
        ([{"bytes": b"\xff", "path": "p7_1.png"}, {"bytes": b"", "path": None}], "^[^_]+", ["p7", None]),
        ([["a_1", "_"], [], None], "^[^_]+", [["a", None], [], None]),
    ],
)
def test_extract_pattern_returns_first_group_or_whole_match(values, pattern, expected):
    assert extract_pattern(pl.Series("^a$", values), validate_pattern(pattern)).to_list() == expected


@pytest.mark.parametrize(("pattern", "cause"), [("(", "unclosed group"), ("(?<=a)b", "look-around"), ("", "empty")])
def test_validate_pattern_reports_cause_for_invalid_pattern(pattern, cause):
    with pytest.raises(InvalidOptionError, match=cause):
        validate_pattern(pattern)


@pytest.mark.parametrize("values", [[b"\xff"], [{"id": 1}]])
def test_extract_pattern_rejects_values_without_text(values):
    with pytest.raises(InvalidOptionError, match="needs text"):
        extract_pattern(pl.Series(values), "a")
