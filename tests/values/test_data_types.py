"""Which data types are comparable, and how messages name them."""

import polars as pl
import pytest

from splitkit.values.data_types import are_comparable, format_type, needs_binary_as_text

TEXT, BINARY, NUMBER = pl.String(), pl.Binary(), pl.Float64()
IMAGE = pl.Struct({"bytes": BINARY, "path": TEXT})
MESSAGE = pl.Struct({"role": TEXT, "content": TEXT})


@pytest.mark.parametrize(
    ("left", "right", "expected_comparable", "expected_as_text"),
    [
        (pl.Int8(), pl.Decimal(5, 2), True, False),
        (pl.Date(), pl.Datetime("ms", "UTC"), True, False),
        (pl.Categorical(), pl.Time(), True, False),
        (pl.Null(), MESSAGE, True, False),
        (BINARY, BINARY, True, False),
        (BINARY, pl.Null(), True, False),
        (BINARY, TEXT, True, True),
        (BINARY, NUMBER, True, True),
        (IMAGE, BINARY, True, False),
        (IMAGE, TEXT, True, False),
        (IMAGE, pl.Struct({"bytes": pl.Null, "path": TEXT}), True, False),
        (MESSAGE, pl.Struct({"role": TEXT, "content": BINARY, "name": TEXT}), True, True),
        (pl.List(BINARY), pl.Array(pl.String, 2), True, True),
        (pl.Date(), NUMBER, False, False),
        (pl.Boolean(), NUMBER, False, False),
        (MESSAGE, TEXT, False, False),
        (MESSAGE, IMAGE, False, False),
        (IMAGE, NUMBER, False, False),
        (pl.List(TEXT), TEXT, False, False),
        (MESSAGE, pl.Struct({"from": TEXT, "value": TEXT}), False, False),
        (MESSAGE, pl.Struct({"role": TEXT, "content": pl.List(TEXT)}), False, False),
    ],
    ids=str,
)
def test_type_comparability_matches_expected_in_both_orders(left, right, expected_comparable, expected_as_text):
    assert are_comparable(left, right) == are_comparable(right, left) == expected_comparable
    assert needs_binary_as_text(left, right) == needs_binary_as_text(right, left) == expected_as_text


def test_format_type_returns_readable_names():
    dtypes = [pl.List(MESSAGE), pl.Enum(["a"]), pl.UInt8(), NUMBER, pl.Datetime("us"), BINARY]
    expected_names = ["list of struct (role, content)", "text", "integer", "float", "timestamp", "binary"]
    assert [format_type(dtype) for dtype in dtypes] == expected_names
