"""The canonical text of numbers."""

from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitkit.values.normalization import normalize_values
from tests.reference_normalization import normalize_value


def normalize_to_list(values, dtype=None, exact=False):
    return normalize_values(pl.Series(values, dtype=dtype), exact=exact).to_list()


@pytest.mark.parametrize(
    "variants",
    [
        ("7", "007", "+7", "7.", "7.00", "0.7e1", "70E-1", " ７ "),
        ("0", "-0", "+0", "000", "-0.0", ".0", "0e5", "-0e-999"),
        ("-0.5", "-.5", "-00.50", "-5e-1"),
        ("1000", "1e3", "1E+03", "01000.0"),
        ("1e-7", "0.0000001", "1e-07", "0.10e-6"),
        ("0.1", "1.000000000000000056e-01"),
        ("1e+20", "100000000000000000000", "1e20"),
        ("12345678901234567890123", "012345678901234567890123.0", "1.2345678901234567890123e+22"),
    ],
)
def test_number_variants_normalize_to_canonical_text(variants):
    assert set(normalize_to_list(variants)) == {variants[0]}


@pytest.mark.parametrize("exact", [False, True])
def test_long_numbers_stay_distinct(exact):
    templates = ["1234567890123456789{}", "09007199254740990{}", "0.1000000000000000{}0", "1.234567890123456789{}e+19"]
    values = [template.format(digit) for template in templates[:3] for digit in range(10)]
    assert len(set(normalize_to_list(values, exact=exact))) == 30
    assert len(set(normalize_to_list([templates[3].format(digit) for digit in range(10)], exact=exact))) == 10


def test_non_numeric_text_stays_unchanged():
    values = ["12e4567", "0e12345678901234567890", "1.2.30", "00-7", "+", "-", ".", "-.", "1e", "0x10", "1,000", "--07"]
    assert normalize_to_list(values) == values


def test_exact_keeps_number_variants_distinct():
    distinct_texts = ["7", "007", "+7", "1.5", "1.50", ".5", "0.5", "1e3", "1000"]
    assert normalize_to_list(distinct_texts, exact=True) == distinct_texts
    assert normalize_to_list(["7.0", "7e+00"], exact=True) == normalize_to_list([7.0, 7.0], exact=True) == ["7", "7"]


NUMBER_STRATEGY = st.from_regex(r"[+-]?[0-9]{0,3}0{0,7}\.?0{0,7}[0-9]{0,3}([eE][+-]?[0-9]{1,3})?", fullmatch=True)


@given(st.lists(NUMBER_STRATEGY | st.none(), min_size=1, max_size=20))
def test_number_normalization_matches_decimal_reference(values):
    assert [text or None for text in normalize_to_list(values, pl.String)] == [
        normalize_value(value) for value in values
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_match_formatted_text(dtype):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=3000) * 10.0 ** rng.integers(-30, 30, 3000)).astype(dtype)
    formatted_values = [str(value) for value in values]
    assert (
        normalize_to_list(values)
        == normalize_to_list(formatted_values)
        == normalize_to_list([float(text) for text in formatted_values])
    )
    assert normalize_to_list(values) == normalize_to_list([f"{float(text):.18e}" for text in formatted_values])
    assert normalize_to_list(values, exact=True) == normalize_to_list(pl.Series(values).cast(pl.String), exact=True)


def test_stored_numbers_match_across_types():
    assert normalize_to_list([123456792.0, 1e10], pl.Float32) == ["123456790", "10000000000"]
    assert normalize_to_list([Decimal("0.00000010"), Decimal("2.50")]) == normalize_to_list([1e-7, 2.5])
    assert normalize_to_list([2.0**62, 1e19]) == normalize_to_list([2**62, 10**19], pl.UInt64)
    assert normalize_to_list([float("inf"), float("nan"), None]) == ["inf", None, None]
