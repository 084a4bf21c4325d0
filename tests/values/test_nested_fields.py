"""Parsing of paths, and their evaluation on structs, lists and maps."""

import random

import polars as pl
import pyarrow as pa
import pytest

from splitkit.config.column_resolver import ColumnResolver
from splitkit.config.value_paths import FieldStep, FilterStep, ValuePath, parse_path, split_path_expression
from splitkit.core.arrow_types import convert_to_series
from splitkit.errors import InvalidOptionError, SplitkitError
from splitkit.values.nested_fields import list_leaf_paths, select_path

FIND_COLUMNS = ColumnResolver(["c", "meta", "meta.id", "a,b", "price[usd]", "Twin", "twin "], "data").find_matches


def evaluate_path(values, text):
    series = values if isinstance(values, pl.Series) else convert_to_series(pa.chunked_array([values]), "c")
    return select_path(series, parse_path(text, FIND_COLUMNS)).to_list()


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("meta.id", ValuePath("meta.id")),
        ("META.id.x", ValuePath("meta.id", (FieldStep("x"),))),
        ('meta."id"', ValuePath("meta", (FieldStep("id"),))),
        ("price[usd]", ValuePath("price[usd]")),
        (
            "c[by.role = a.b=c].text",
            ValuePath("c", (FilterStep((FieldStep("by"), FieldStep("role")), "a.b=c"), FieldStep("text"))),
        ),
        ("other.id", None),
        ("metadata", None),
    ],
)
def test_parse_path_returns_column_and_steps(text, path):
    assert parse_path(text, FIND_COLUMNS) == path


@pytest.mark.parametrize("text", ["c.", "c..a", "c[0]", "c[a=b", "c[a=b]x", "c[=b]", "TWIN.a"])
def test_parse_path_rejects_malformed_or_ambiguous_path(text):
    with pytest.raises(SplitkitError, match=r"Cannot read the path|Type it exactly"):
        parse_path(text, FIND_COLUMNS)


def test_random_paths_round_trip_and_survive_expression_splitting():
    rng = random.Random(0)

    def make_word():
        return "".join(rng.choices('ab.[]=,+"\\ é\n', k=rng.randrange(4)))

    for _ in range(1000):
        steps = [
            rng.choice(
                [FieldStep(make_word()), FilterStep((FieldStep(make_word()), FieldStep(make_word())), make_word())]
            )
            for _ in range(3)
        ]
        path = ValuePath(rng.choice(["c", "a,b", "price[usd]"]), tuple(steps))
        assert parse_path(str(path), FIND_COLUMNS) == path
        for separator in ",=+":
            assert split_path_expression(f"{path}{separator}x{separator}{path}", separator, FIND_COLUMNS) == [
                str(path),
                "x",
                str(path),
            ]


def test_select_path_matches_reference_on_chunked_and_sliced_chats():
    rng = random.Random(1)

    def make_nullable(value):
        return None if rng.random() < 0.15 else value

    def make_message():
        parts = [make_nullable({"text": make_nullable(str(rng.random()))}) for _ in range(rng.randrange(3))]
        return make_nullable(
            {"role": make_nullable(rng.choice(["user", " User", "bot"])), "parts": make_nullable(parts)}
        )

    rows = [
        make_nullable({"turns": make_nullable([make_message() for _ in range(rng.randrange(4))])}) for _ in range(300)
    ]
    array = pa.array(rows)
    series = pl.concat([pl.Series(array.slice(5, 100)), pl.Series(array.slice(105))], rechunk=False).slice(7, 250)

    def compute_expected(row):
        if row is None or row["turns"] is None:
            return None
        users = [turn for turn in row["turns"] if turn and turn["role"] in ("user", " User")]
        return [part and part["text"] for turn in users for part in turn["parts"] or []]

    assert evaluate_path(series, "c.Turns[role=USER].parts.text") == [compute_expected(row) for row in rows[12:262]]
    assert evaluate_path(series.clear(), "c.turns[role=user].parts.text") == []


def test_select_path_returns_null_below_null_parent():
    structs = pa.StructArray.from_arrays([pa.array([1, 2])], ["id"], mask=pa.array([False, True]))
    assert evaluate_path(structs, "c.id") == [1, None]
    assert evaluate_path(pa.ListArray.from_arrays([0, 1, 2], structs, mask=pa.array([True, False])), "c.id") == [
        None,
        [None],
    ]


def test_leaf_paths_select_fields_with_special_characters():
    series = pl.Series(pa.array([{"^a$": 1, "*": 2, "a": {"b": 3}, "a.b": 4, "a.c": 5, "x[0]": [6], "": 7}]))
    assert [evaluate_path(series, str(path))[0] for path in list_leaf_paths("c", series.dtype)] == [
        1,
        2,
        3,
        4,
        5,
        [6],
        7,
    ]
    assert [evaluate_path(series, text) for text in ("c.*", "c.^a$", "c.a.c")] == [[2], [1], [5]]


@pytest.mark.parametrize("convert", [lambda array: array, pl.Series])
def test_select_path_looks_up_map_keys(convert):
    map_type = pa.map_(pa.string(), pa.string())
    maps = convert(pa.array([[("size", "s"), ("colour", "red")], [], None, [("a.b", "x")]], map_type))
    assert evaluate_path(maps, "c.Colour") == ["red", None, None, None]
    assert evaluate_path(maps, "c.a.b") == [None, None, None, "x"]
    assert evaluate_path(maps, "c.absent") == [None] * 4
    assert evaluate_path(maps, "c.value") == [["s", "red"], [], None, ["x"]]
    assert evaluate_path(convert(pa.array([[("k", "1"), ("K", "2")], []], map_type)), "c.k") == [["1", "2"], []]
    lists = convert(pa.array([[[("k", "1")], [("k", "2")]]], pa.list_(map_type)))
    assert evaluate_path(lists, "c.k") == [["1", "2"]]


def test_filter_selects_items_by_normalized_value():
    items = [{"n": 1.5, "ok": True, "tags": ["a", "b"], "v": "x"}, {"n": 2.0, "ok": False, "tags": [], "v": "y"}]
    for condition, expected in ("n=1.50", "x"), ("n=2", "y"), ("ok=True", "x"), ("tags=b", "x"):
        assert evaluate_path(pa.array([items]), f"c[{condition}].v") == [[expected]]
    assert evaluate_path(pa.array([items]), "c[v=y]") == [items[1:]]
    assert evaluate_path(pa.array([items]), "c[v=z].v") == [[]]
    assert evaluate_path(pa.array(items), "c[ok=false].v") == [None, "y"]


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Binary, pl.Decimal(10, 2), pl.Date])
def test_select_path_preserves_item_type(dtype):
    item = pl.Series("v", ["1"]).cast(pl.Int32 if dtype == pl.Date else pl.String).cast(dtype)
    assert evaluate_path(item.to_frame().to_struct().implode(), "c.v") == [item.to_list()]


def test_select_path_preserves_digits_of_int128():
    items = pl.Series("v", [10**30], pl.Int128).to_frame().to_struct().implode()
    assert evaluate_path(items, "c.v") == [[str(10**30)]]


def test_select_path_returns_null_below_null_type():
    assert evaluate_path(pa.nulls(2), "c.a[b=c].d") == [None, None]
    assert evaluate_path(pa.array([{"a": None}]), "c.a.b") == [None]
    assert evaluate_path(pa.array([[], None]), "c.a") == [[], None]
    assert evaluate_path(pa.array([[{"a": None, "b": 1}]]), "c[a=x].b") == [[]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("c.contnt", "no field 'contnt'. Did you mean 'content'\\? Its fields: 'content', 'n', 'by'"),
        ("c[rol=user]", "no field 'rol'"),
        ("c.n.x", "'c.n' holds values of type Int64"),
        ("c.content.x", "JSON Lines"),
        ("c[by=x]", "Test text or a number"),
    ],
)
def test_select_path_reports_cause_for_invalid_step(text, message):
    with pytest.raises(InvalidOptionError, match=message):
        evaluate_path(pa.array([[{"content": "{}", "n": 1, "by": {"id": 1}}]]), text)
