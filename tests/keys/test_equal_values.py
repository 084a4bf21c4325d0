"""Equal values link their rows, in whatever representation each column stores them."""

import hashlib
import json
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import splitkit
from splitkit.keys.file_contents import UNKNOWN_DIRECTORY, read_file_contents
from splitkit.values.hashing import hash_row_contents
from tests.support import expect_error, read_split_by_row_id, write_content, write_frame

ROW_COUNT = 40
FLOAT64 = pl.Series(np.random.default_rng(3).random(ROW_COUNT))
FLOAT32 = FLOAT64.cast(pl.Float32)
LARGE_FLOAT32 = (FLOAT64 * 1e9 + 1e8).cast(pl.Float32)
# The first 16 bytes of a digest are rarely valid UTF-8, and those of a small number always are.
UUIDS = [uuid.UUID(bytes=hashlib.sha256(b"%d" % n).digest()[:16]) for n in range(20)]
UUIDS += [uuid.UUID(int=n) for n in (*range(65, 75), *range(97, 107))]
DIGESTS = [hashlib.sha256(b"%d" % n) for n in range(ROW_COUNT)]
LONG_IDS = pl.Series([2**60 + 12345 * n + 1 for n in range(ROW_COUNT)])
EQUAL_COLUMNS = {
    "widened": (FLOAT32, FLOAT32.cast(pl.Float64)),
    "narrowed": (FLOAT64, FLOAT32),
    "printed and widened": (FLOAT32.cast(pl.String).cast(pl.Float64), FLOAT32.cast(pl.Float64)),
    "widened text": (FLOAT32, FLOAT32.cast(pl.Float64).cast(pl.String)),
    "large widened": (LARGE_FLOAT32, LARGE_FLOAT32.cast(pl.Float64)),
    "decimal": (FLOAT32, pl.Series([Decimal(f"{value:.18f}") for value in FLOAT32])),
    "uuid": (pl.Series([value.bytes for value in UUIDS]), pl.Series([str(value).upper() for value in UUIDS])),
    "uuid without dashes": (pl.Series([value.bytes for value in UUIDS]), pl.Series([value.hex for value in UUIDS])),
    "uuid text as binary": (pl.Series([value.hex.encode() for value in UUIDS]), pl.Series(list(map(str, UUIDS)))),
    "digest": (pl.Series([value.digest() for value in DIGESTS]), pl.Series([value.hexdigest() for value in DIGESTS])),
    "media with metadata": (
        pl.Series([{"bytes": b"\xff%d" % n, "path": f"a{n}", "width": n} for n in range(ROW_COUNT)]),
        pl.Series([{"bytes": b"\xff%d" % n, "path": f"b{n}", "width": "wide"} for n in range(ROW_COUNT)]),
    ),
}
parametrize_equal_columns = pytest.mark.parametrize(("left", "right"), EQUAL_COLUMNS.values(), ids=list(EQUAL_COLUMNS))


def count_leaked_rows(train, test, **options):
    return list(splitkit.check(train, test, **options).files.values())[-1].leaked_rows


def compute_component_ids(columns, **options):
    return splitkit.components(pl.DataFrame(columns), **options).tolist()


def build_frame(values):
    frame = pl.DataFrame({"k": values, "site": "north"})
    return frame.with_columns(items=pl.concat_list("k"), record=pl.struct("k", "site"))


@parametrize_equal_columns
@pytest.mark.parametrize("keys", ["k", "k+site", "items", "record", "*"])
def test_check_finds_equal_values_in_different_representations(left, right, keys):
    assert count_leaked_rows(build_frame(left[:30]), build_frame(right[23:]), keys=keys) == 7


@parametrize_equal_columns
def test_shared_columns_link_equal_values_in_different_representations(left, right):
    component_ids = compute_component_ids({"a": left, "b": right.gather([n ^ 1 for n in range(ROW_COUNT)])}, keys="a=b")

    assert component_ids == [n // 2 for n in range(ROW_COUNT)]


@parametrize_equal_columns
def test_keep_preserves_splits_after_representation_change(left, right):
    splitkit.split(write_frame(pl.DataFrame({"k": left}).with_row_index("id")), keys="k", out="old")

    splitkit.split(write_frame(pl.DataFrame({"k": right}).with_row_index("id")), keep="old", seed=9)

    assert read_split_by_row_id() == read_split_by_row_id("old")


@pytest.mark.parametrize("values", [FLOAT32, LARGE_FLOAT32, LARGE_FLOAT32.cast(pl.Float64) * 1e9])
def test_keep_preserves_splits_of_float_keys_written_as_csv(values):
    source = write_frame(pl.DataFrame({"k": values}).with_row_index("id"))
    splitkit.split(source, keys="k", out="old", format="csv")

    splitkit.split(source, keep="old", seed=9)

    assert Path("splits/test.csv").read_text() == Path("old/test.csv").read_text()


def test_float64_values_stay_unrounded_without_float32_column():
    train, test = pl.DataFrame({"k": [0.5, 0.25, 2.0**30]}), pl.DataFrame({"k": [0.5 + 1e-12, 2.0**30 + 1]})

    assert count_leaked_rows(train, test, keys="k") == 0


def test_float32_conversion_leaves_other_fields_unrounded():
    train = pl.DataFrame({"x": FLOAT32, "y": FLOAT64}).select(k=pl.struct("x", "y"))
    test = pl.DataFrame({"x": FLOAT64, "y": FLOAT64 + 1e-12}).select(k=pl.struct("x", "y"))

    assert count_leaked_rows(train, test, keys="k") == 0


def test_ignore_matches_stored_value_before_conversion():
    train = pl.DataFrame({"k": [UUIDS[0].bytes, b"unknown-customer"]})
    test = pl.DataFrame({"k": [str(UUIDS[1]), "unknown-customer"]})

    assert count_leaked_rows(train, test, keys="k") == 1
    assert count_leaked_rows(train, test, keys="k", ignore="k=unknown-customer") == 0


@pytest.mark.parametrize("keys", ["k", "k+site", "items", "record", "*"])
@pytest.mark.parametrize(
    ("integers", "float_type", "limit"), [(LONG_IDS, pl.Float64, "53"), (LONG_IDS % 10**9 + 10**8, pl.Float32, "24")]
)
def test_check_rejects_integers_against_rounded_floats(integers, float_type, limit, keys):
    with expect_error(rf"floats over 2\^{limit}"):
        splitkit.check(build_frame(integers), build_frame(integers.cast(float_type)), keys=keys)


@pytest.mark.parametrize("template", ["{!r}", "{:.1f}", "{:.5E}"])
def test_check_rejects_long_ids_against_floats_in_csv(template):
    write_content("k,x\n" + "".join(f"{template.format(float(value))},1\n" for value in LONG_IDS), "floats.csv")

    with expect_error(r"floats over 2\^53 in floats.csv"):
        splitkit.check(write_frame(pl.DataFrame({"k": LONG_IDS, "x": 1}), "ids.csv"), "floats.csv", keys="k")


def test_shared_columns_reject_long_ids_against_floats():
    with expect_error(r"'b' holds floats over 2\^53"):
        compute_component_ids({"a": LONG_IDS, "b": LONG_IDS.cast(pl.Float64)}, keys="a=b")


def test_integers_match_exactly_representable_floats():
    integers, floats = pl.DataFrame({"k": [7, 2**40, 2**60]}), pl.DataFrame({"k": [7.0, 2.0**40, 2.0**40 + 1, None]})

    assert count_leaked_rows(integers, floats, keys="k") == 2


@pytest.mark.parametrize("keys", ["k", "k+site", "items", "*"])
@pytest.mark.parametrize("names", [["a.png"], [{"bytes": None, "path": "a.png"}]])
def test_check_rejects_media_bytes_against_file_names(names, keys):
    with expect_error("holds the bytes of files"):
        splitkit.check(build_frame([{"bytes": b"\xff", "path": "a.png"}]), build_frame(names), keys=keys)


def test_row_content_includes_media_metadata():
    segments = pl.Series([{"bytes": b"\xff", "path": "a.wav", "start": start} for start in (0, 30)])

    assert len(set(hash_row_contents({"audio": segments}, 2))) == 2


def test_shared_columns_link_list_and_list_literal():
    assert compute_component_ids({"a": [["x"], ["y"], ["z"]], "b": ["['y', NA]", None, "[NA]"]}, keys="a=b") == [
        0,
        0,
        1,
    ]


def write_chats(name, contents, *, reply):
    chats = ([{"role": "user", "content": content}, {"role": "assistant", "content": reply}] for content in contents)
    return write_content("".join(json.dumps({"messages": chat}) + "\n" for chat in chats), name)


def build_parts(text):
    return [{"type": "text", "text": text}]


QUESTIONS = [f'Is "{n}" a\nprime, señor?' for n in range(12)]
USER_MESSAGES = "messages[role=user].content"


@pytest.mark.parametrize("reply", ["yes", build_parts("yes")])
@pytest.mark.parametrize("near", [None, {USER_MESSAGES: 0.99}])
def test_check_matches_chat_text_with_text_parts(reply, near):
    train = write_chats("train.jsonl", QUESTIONS[:8], reply="no")
    test = write_chats("test.jsonl", map(build_parts, QUESTIONS[5:]), reply=reply)

    assert count_leaked_rows(train, test, keys=USER_MESSAGES, near=near) == 3


@pytest.mark.parametrize("keys", [USER_MESSAGES, "messages[role=user]", "*"])
def test_chat_text_and_text_parts_link_within_one_file(keys):
    source = write_chats("chats.jsonl", [*QUESTIONS, *map(build_parts, QUESTIONS)], reply="yes")

    assert splitkit.components(source, keys=keys).tolist() == [*range(12)] * 2


def test_image_parts_match_between_structs_and_json_text():
    contents = [[{"type": "image_url", "image_url": {"url": f"{n}.png"}}] for n in range(6)]
    train = write_chats("train.jsonl", contents[:4], reply="no")
    test = write_chats("test.jsonl", contents[2:], reply=build_parts("yes"))

    assert count_leaked_rows(train, test, keys=USER_MESSAGES) == 2


def test_extract_links_equal_unmatched_values():
    names = ["p1_a", "p1_b", "scan.png", "SCAN.png", "other.png", None, None]

    for pattern in "^(p[0-9]+)_", "^(?:p[0-9]+)?":
        assert compute_component_ids({"f": names}, keys="f", extract={"f": pattern}) == [0, 0, 1, 1, 2, 3, 4]


def test_pattern_on_one_shared_column_applies_to_both():
    columns = {"a": ["p1_x", "p2_x", "p3_x", "p4_x", "p5_x"], "b": [None, "p1_x", "p2_y", "no_pair", "no_pair"]}

    assert compute_component_ids(columns, keys="a=b", extract="a=^[^_]+", ignore="b=no_pair") == [0, 0, 0, 1, 2]


def test_shared_column_without_pattern_keeps_whole_values():
    columns = {"file": ["a_1_x", "b_1_x", "c_1_x"], "patient": [None, "a_1", None]}

    assert compute_component_ids(columns, keys="file=patient", extract="file=^(.+)_") == [0, 0, 1]


def test_equal_values_link_under_different_patterns():
    columns = {"a": ["p_1", "q_2", "r_3"], "b": ["s_4", "p_1", "t_5"]}

    assert compute_component_ids(columns, keys="a=b", extract=["a=^[a-z]", "b=[0-9]"]) == [0, 0, 1]


FILE_CONTENTS = {"p1_a.bin": b"\xff1", "p1_b.bin": b"\xff2", "p2_a.bin": b"\xff2", "p3_a.bin": b"\xff3"}


def test_files_link_by_name_part_and_by_content():
    for name, content in FILE_CONTENTS.items():
        write_content(content, name)

    assert compute_component_ids({"f": list(FILE_CONTENTS)}, keys="f", files="f", extract="f=^[^_]+") == [0, 0, 0, 1]


def test_media_link_by_name_part_and_by_content():
    media = [{"bytes": content, "path": name} for name, content in FILE_CONTENTS.items()]

    assert compute_component_ids({"f": media}, keys="f", extract="f=^[^_]+") == [0, 0, 0, 1]
    assert (
        count_leaked_rows(pl.DataFrame({"f": media}), pl.DataFrame({"n": [3, 4]}), keys="f=n", extract="f=[0-9]") == 1
    )


def test_files_reads_extracted_name_when_whole_name_names_no_file():
    for name, content in FILE_CONTENTS.items():
        write_content(content, name)
    names = [f"{name}#t=30" for name in FILE_CONTENTS]

    assert compute_component_ids({"f": names}, keys="f", files="f", extract="f=^[^#]+") == [0, 1, 1, 2]


def test_near_compares_file_content_with_extract_pattern():
    image_module = pytest.importorskip("PIL.Image")
    names = {"p1_a.png": (1, 128), "p1_b.png": (2, 128), "p2_a.png": (2, 96), "p3_a.png": (3, 128)}
    for name, (seed, size) in names.items():
        pixels = np.random.default_rng(seed).integers(256, size=(8, 8), dtype=np.uint8)
        image_module.fromarray(pixels).resize((size, size)).save(name)

    component_ids = compute_component_ids({"f": list(names)}, keys="f", files="f", near="f", extract="f=^[^_]+")

    assert component_ids == [0, 0, 0, 1]


@pytest.mark.parametrize("missing_ok", [False, True])
def test_unknown_directory_resolves_only_absolute_names(missing_ok):
    absolute_names = pl.Series([str(Path(write_content(b"pixels", "a.png")).resolve()), None])

    assert read_file_contents(absolute_names, UNKNOWN_DIRECTORY, missing_ok=missing_ok).to_list() == [b"pixels", None]
    with expect_error("'a.png' is relative.*does not record where its input was.*--keep DIR --out DIR --force"):
        read_file_contents(pl.Series(["a.png"]), UNKNOWN_DIRECTORY, missing_ok=missing_ok)


@pytest.mark.parametrize("word", ["#N/A", "<NA>", r"\N", "NaN"])
def test_report_names_each_missing_word_once(word):
    notes = splitkit.report(pl.DataFrame({"k": [word] * 10 + [f"user{n}" for n in range(90)]}), keys="k").notes

    assert [note.partition(" links")[0] for note in notes] == [f"The word {word!r}"]


def test_score_lists_near_key_once():
    titles = [hashlib.sha256(b"%d" % (n // 2)).hexdigest() + "!" * (n % 2) for n in range(60)]
    frame = pl.DataFrame({"title": titles, "y": [0, 1] * 30, "p": [0, 1, 1] * 20})

    assert splitkit.score(frame, truth="y", pred="p", keys="title", near="title").keys == ["title"]
