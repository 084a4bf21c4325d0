"""The --near option in every command that takes keys, compared with the exact Jaccard similarity of all pairs."""

import random
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

import splitkit
from tests.similarity.support import encode_image, extract_character_trigrams
from tests.support import (
    expect_error,
    find_components_by_flood_fill,
    read_split_by_row_id,
    read_splits,
    run_cli,
    write_frame,
)


def make_title_frame(chain_count, max_chain_length, seed=0):
    """Make chains of titles. Each title replaces one word of the previous one, so a chain's ends are dissimilar."""
    rng, titles = random.Random(seed), []

    def generate_word():
        return "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=5))

    for _ in range(chain_count):
        words = [generate_word() for _ in range(14)]
        for step in range(rng.randint(1, max_chain_length)):
            titles += [" ".join(words)] * rng.choice([1, 1, 2])
            words[step % 14] = generate_word()
    rng.shuffle(titles)
    return pl.DataFrame({"title": titles}).with_row_index("id")


def compute_jaccard(left, right):
    left_trigrams, right_trigrams = extract_character_trigrams(left), extract_character_trigrams(right)
    return len(left_trigrams & right_trigrams) / len(left_trigrams | right_trigrams)


def compute_leak_mask(frame, earlier_frame):
    return [any(compute_jaccard(title, other) >= 0.8 for other in earlier_frame["title"]) for title in frame["title"]]


TITLE_FRAME = make_title_frame(120, 5)
NEAR_OPTIONS = {"keys": "title", "near": {"title": 0.8}}


def assert_no_leak(directory="splits"):
    splits = [split for name, split in read_splits(directory).items() if name != "unused"]
    for index, split in enumerate(splits[1:], 1):
        expected = split["_warm"].to_list() if "_warm" in split.columns else [False] * split.height
        assert compute_leak_mask(split, pl.concat(splits[:index])) == expected
    result = splitkit.check(directory)
    assert (result.leak, result.problems) == (False, [])


def test_components_and_statistics_match_brute_force():
    titles = TITLE_FRAME["title"].to_list()
    edge_sets = [
        {frozenset([title, other]) for other in titles if compute_jaccard(title, other) >= 0.8} for title in titles
    ]
    assert splitkit.components(TITLE_FRAME, **NEAR_OPTIONS).tolist() == find_components_by_flood_fill(edge_sets)
    report = splitkit.report(TITLE_FRAME, **NEAR_OPTIONS)
    assert report.linked_by_similarity == sum(
        len(edges) > 1 and titles.count(title) == 1 for title, edges in zip(titles, edge_sets, strict=True)
    )
    statistics = report.near["title"]
    assert (statistics.kind, statistics.threshold, len(statistics.weakest)) == ("text", 0.8, 5)
    for pair in statistics.weakest:
        assert pair.values == [titles[row - 1] for row in pair.rows]
        assert pair.score == pytest.approx(compute_jaccard(*pair.values), abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [{}, {"folds": 3}, {"warm": 0.5, "val": 0.1}, {"time": "id", "val": 0.2}, {"time": "id", "warm": "natural"}],
    ids=str,
)
def test_split_leaks_no_near_duplicate(options):
    report = splitkit.split(write_frame(TITLE_FRAME), **NEAR_OPTIONS, **options)
    assert_no_leak()
    assert splitkit.report() == report
    splitkit.split(write_frame(TITLE_FRAME.reverse(), "data.csv"), out="reversed", **NEAR_OPTIONS, **options)
    assert read_split_by_row_id("reversed") == read_split_by_row_id()


def test_check_counts_direct_matches_but_not_transitive_ones():
    first, second = TITLE_FRAME[:200], TITLE_FRAME[200:].rename({"title": "text"})
    paths = write_frame(first, "first.csv"), write_frame(second, "second.parquet")
    result = splitkit.check(paths, keys="title=text", near="text=0.8", clean="clean").files[paths[1]]
    leak_mask = compute_leak_mask(TITLE_FRAME[200:], first)
    labels = splitkit.components(TITLE_FRAME, **NEAR_OPTIONS)
    assert result.leaked_rows == sum(leak_mask) < np.isin(labels[200:], labels[:200]).sum()
    assert result.only_by_similarity == sum(leak_mask) - second["text"].is_in(first["title"].implode()).sum()
    assert pl.read_parquet("clean/second.parquet").equals(second.filter(~pl.Series(leak_mask)))
    assert "weakest" in run_cli("check", *paths, "-k", "title=text", "--near", "title").stdout


@pytest.mark.parametrize("previous_options", [NEAR_OPTIONS, {"keys": "title"}], ids=["near stored", "near added"])
def test_keep_moves_rows_only_to_remove_new_leaks(previous_options):
    splitkit.split(write_frame(TITLE_FRAME[:300]), out="previous", **previous_options)
    splitkit.split(write_frame(TITLE_FRAME), keep="previous", near="title=0.8")
    assert_no_leak()
    current = read_split_by_row_id()
    moves = {(split, current[row]) for row, split in read_split_by_row_id("previous").items() if current[row] != split}
    assert moves == (set() if "near" in previous_options else {("test", "unused")})


def test_check_threshold_overrides_stored_threshold():
    splitkit.split(write_frame(TITLE_FRAME), keys="title", near="title=0.95")
    assert not splitkit.check().leak
    assert splitkit.check(near="title=0.8").leak


def test_split_diagnoses_and_cuts_giant_chain():
    frame = pl.concat([make_title_frame(1, 600, seed=5), make_title_frame(100, 1)]).drop("id").with_row_index("id")
    with pytest.raises(splitkit.GiantError) as error_info:
        splitkit.split(write_frame(frame), **NEAR_OPTIONS)
    giant = error_info.value.giant
    assert giant.similarity == "chain"
    assert splitkit.split("data.parquet", keys="title", near=giant.ways_out[0].options["--near"], out="higher").splits
    assert splitkit.split("data.parquet", giant="cut", **NEAR_OPTIONS).splits["test"].giant_rows
    assert_no_leak()


def test_split_diagnoses_giant_template():
    titles = [f"Invoice {number * 37} is attached for the order that you placed with us" for number in range(400)]
    stderr = run_cli("split", write_frame(pl.DataFrame({"title": titles})), "-k", "title", "--near", "title").stderr
    assert "one template" in stderr
    assert run_cli(*re.search("splitkit (split .*)", stderr)[1].split()).returncode == 0


def generate_smooth_jpeg(seed, size):
    pixels = np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return encode_image(Image.fromarray(pixels).resize((size, size), Image.BICUBIC))


@pytest.mark.parametrize("representation", ["binary", "struct", "files"])
def test_split_links_resized_images(representation):
    images = [generate_smooth_jpeg(index // 2, 90 + 40 * (index % 2)) for index in range(40)] + [b"not an image"] * 2
    for index, data in enumerate(images):
        Path(f"{index}.jpg").write_bytes(data)
    column = {
        "binary": images,
        "struct": [{"bytes": data, "path": None} for data in images],
        "files": [f"{index}.jpg" for index in range(42)],
    }[representation]
    flags = ["--near", "thumb", "--plot", "plot.svg", *(["--files", "thumb"] if representation == "files" else [])]
    result = run_cli("split", write_frame(pl.DataFrame({"thumb": column})), "-k", "thumb", *flags)
    assert "42 rows in 21 components" in result.stdout and result.stderr == ""
    statistics = splitkit.report().near["thumb"]
    assert (statistics.kind, statistics.unreadable_rows) == ("images", 2)
    assert Path("plot.svg").read_text().count("<image") == 10


def test_components_link_similar_vectors_and_documents():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(30, 32)).repeat(2, axis=0) + rng.normal(0, 0.05, (60, 32))
    words = rng.integers(10**6, size=(30, 100)).repeat(2, axis=0).astype(str)
    words[::2, 50] = "changed"
    frame = pl.DataFrame({"vector": vectors.tolist(), "text": [" ".join(row) for row in words]})
    for key, kind in ("vector", "vectors"), ("text", "documents"):
        assert splitkit.components(frame, keys=key, near=key).tolist() == [index // 2 for index in range(60)]
        assert splitkit.report(frame, keys=key, near=key).near[key].kind == kind


def test_score_resamples_near_duplicates_together():
    frame = TITLE_FRAME.with_columns(truth=pl.col("id") % 2, prediction=pl.col("id") % 3)
    assert splitkit.score(frame, truth="truth", pred="prediction", metric="mae", **NEAR_OPTIONS).components == 120


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": "id", "near": "title"}, "in no key"),
        ({"keys": "id", "near": "id"}, "compares text, images"),
        ({"keys": "title", "near": "title=70"}, "threshold from 0.3 to 1"),
        ({"keys": "title+id", "near": "title"}, "only a part of a key"),
    ],
)
def test_components_rejects_invalid_near_option(options, message):
    with expect_error(message):
        splitkit.components(TITLE_FRAME, **options)


def test_split_rejects_cut_with_empty_test_split():
    titles = [f"Invoice number {number} for the customer order placed online {number * 7}" for number in range(600)]
    with expect_error("leaves it empty"):
        splitkit.split(pl.DataFrame({"title": titles}), keys="title", near="title", giant="cut")


def test_check_compares_short_documents_as_text():
    questions = make_title_frame(20, 1).unique("title", maintain_order=True).select(pl.col("title").str.head(35))
    retyped = questions.select(pl.col("title").str.head(15) + "0" + pl.col("title").str.slice(16))
    document = pl.DataFrame({"title": [" ".join(map(str, range(3000)))]})
    result = splitkit.check([questions, pl.concat([retyped, document])], keys="title", near="title")
    assert (result.near["title"].kind, result.files["frame 2"].leaked_rows) == ("documents", 20)


def test_keep_assigns_retyped_value_to_split_of_original():
    frame = make_title_frame(200, 1)
    splitkit.split(frame, out="previous", **NEAR_OPTIONS)
    retyped = frame.with_columns(pl.when(pl.col("title") < "j").then(pl.col("title") + "s").otherwise("title"))
    splitkit.split(retyped, keep="previous", seed=1)
    assert read_split_by_row_id() == read_split_by_row_id("previous")


def test_stored_threshold_applies_unless_overridden():
    splitkit.split(TITLE_FRAME.with_columns(other="title"), keys="title,other", near="other,title=0.6", out="previous")
    assert splitkit.check("previous", near="title").near["title"].threshold == 0.6
    assert list(splitkit.split(TITLE_FRAME, keep="previous", keys="title").near) == ["title"]
