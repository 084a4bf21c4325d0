"""Hashes of scalars, nested values and whole rows."""

import datetime as dt
import itertools

import polars as pl
import pytest

from splitkit.values.hashing import NULL_HASH, hash_row_contents, hash_values, hash_whole_rows


def compute_hashes(*values, **options):
    return hash_values(pl.Series(values), **options).tolist()


def compute_row_hashes(columns, exact=(), **options):
    batch = {name: pl.Series(values) for name, values in columns.items()}
    return hash_whole_rows(batch, len(next(iter(batch.values()))), exact, **options).tolist()


def test_media_hash_uses_bytes_and_falls_back_to_path():
    images = [(b"\xff1", "a.png"), (b"\xff1", "b.png"), (b"\xff2", "a.png"), (None, "A.png"), (None, None)]
    hashes = compute_hashes(*({"bytes": data, "path": path} for data, path in images))
    assert hashes == [*compute_hashes(b"\xff1", b"\xff1", b"\xff2"), *compute_hashes("a.png"), NULL_HASH]
    assert (
        compute_hashes({"bytes": b"\xff1"})
        == compute_hashes({"bytes": b"\xff1", "path": "c.png", "rate": None})
        == hashes[:1]
    )


def test_struct_hash_includes_other_fields_beside_path():
    assert len(set(compute_hashes({"path": "a", "line": 1}, {"path": "a", "line": 2}, {"path": "b", "line": 1}))) == 3


def test_struct_hash_ignores_empty_fields_at_any_depth():
    plain = [{"role": "user", "meta": {"lang": "en"}}]
    padded = [{"name": None, "meta": {"tags": [], "lang": "EN", "by": {"id": None}}, "role": "user"}]
    assert compute_hashes(plain) == compute_hashes(padded) != [NULL_HASH]
    assert compute_hashes({"a": None, "b": ""}, None) == [NULL_HASH, NULL_HASH]


def test_struct_hash_depends_on_field_names():
    structs = [{"a": a, "b": b} for a, b in itertools.product([1, 2, None], repeat=2)]
    assert len(set(compute_hashes(*structs))) == 9


def test_binary_as_text_normalizes_valid_utf8():
    assert compute_hashes(b"AB1", b"007", b"\xffA", b" ", None, binary_as_text=True) == [
        *compute_hashes("ab1", "7"),
        *compute_hashes(b"\xffA"),
        NULL_HASH,
        NULL_HASH,
    ]
    assert (
        compute_hashes(b"AB1", binary_as_text=True, exact=True)
        == compute_hashes("AB1", exact=True)
        != compute_hashes("AB1")
    )
    assert compute_hashes([{"a": "É".encode()}], binary_as_text=True) == compute_hashes([{"a": "é"}])
    assert compute_hashes(b"AB1") != compute_hashes(b"ab1")


def test_binary_as_text_matches_python_utf8_validation():
    boundary_bytes = [0x0A, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0]
    suffixes = [bytes(suffix) for length in range(4) for suffix in itertools.product(boundary_bytes, repeat=length)]
    values = [b"A" + bytes([first]) + suffix for first in range(0x7F, 0x100) for suffix in suffixes]
    normalized_mask = hash_values(pl.Series(values), binary_as_text=True) != hash_values(pl.Series(values))
    assert normalized_mask.tolist() == [value.decode(errors="ignore").encode() == value for value in values]


def test_row_hash_ignores_storage_types():
    typed = {"n": [7, None], "x": [1.5, float("nan")], "day": [dt.date(2024, 5, 1), None], "ok": [True, None]}
    text = {"ok": ["TRUE", ""], "day": ["2024-05-01", None], "x": ["1.50", "NaN"], "n": ["007", "NA"]}
    assert compute_row_hashes(typed) == compute_row_hashes(text)
    assert compute_row_hashes(typed, exact=["n"])[0] != compute_row_hashes(text, exact=["n"])[0]
    assert compute_row_hashes({"k": [b"AB"]}, binary_as_text=["k"]) == compute_row_hashes({"k": ["ab"]})


def test_row_hash_distinguishes_different_rows():
    a, b, c = zip(*itertools.product(["x", "y", None], repeat=3), strict=True)
    hashes = compute_row_hashes({"a": a, "b": b, "c": c})
    assert len(set(hashes)) == 27
    assert max(hashes) < 2**63


# Seeded splits depend on these hashes, which release 0.1.0 gave.
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Cute Cat", 4688172192302122722),
        ("Привет", 8285475600117674346),
        (7, 249783215589507837),
        (1.5e-07, 763002905293939427),
        (4.611686018427388e18, 8825493764473287968),
        (b"AB1", 5621695834090368796),
        ([1, 2], 7684694631626617919),
    ],
)
def test_value_hashes_match_pinned_values(value, expected):
    assert compute_hashes(value) == [expected]


def test_content_hashes_match_pinned_values():
    batch = {"Größe  x": pl.Series(["Straße", "1.50"]), "01": pl.Series([1e20, 0.5], dtype=pl.Float32)}
    assert hash_row_contents(batch, 2).tolist() == [8664983810943979455, 4640203372727138548]
