"""Tests of `check`, which finds leaks between files or in an output directory of `split`."""

import os
import re
import shutil
from pathlib import Path

import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import splitkit
from tests.support import (
    KEYS,
    SAMPLE,
    SAMPLE_FRAME,
    expect_error,
    generate_zipf_sizes,
    list_row_values,
    make_component_frame,
    read_splits,
    run_cli,
    run_cli_json,
    write_content,
    write_frame,
)


def count_leaked_rows(*tables, **options):
    """Write `tables` to 0.parquet, 1.parquet and so on, check them, and return the last file's leaked row count."""
    paths = [write_frame(pl.DataFrame(table), f"{index}.parquet") for index, table in enumerate(tables)]
    return splitkit.check(paths, **options).files[paths[-1]].leaked_rows


def test_check_counts_and_exports_same_leaks_as_oracle():
    frames_by_path = {
        "a.csv": SAMPLE_FRAME[:1000],
        "b.parquet": SAMPLE_FRAME[1000:1500].drop("ctr"),
        "c.csv": SAMPLE_FRAME[1500:],
    }

    result = splitkit.check(
        [write_frame(frame, path) for path, frame in frames_by_path.items()], keys=KEYS, out="leaks"
    )

    seen_values = set()
    for file_number, (path, frame) in enumerate(frames_by_path.items(), 1):
        values_by_row = list_row_values(frame, KEYS)
        leaking_row_numbers = [number for number, values in enumerate(values_by_row, 1) if values & seen_values]
        assert (result.files[path].rows, result.files[path].leaked_rows) == (frame.height, len(leaking_row_numbers))
        for key in KEYS:
            expected_count = sum(any(name == key for name, _ in values & seen_values) for values in values_by_row)
            assert result.files[path].keys[key].leaked_rows == expected_count
        if leaking_row_numbers:
            export_path = f"leaks/leaks_{file_number}{Path(path).suffix}"
            exported_rows = pl.read_csv(export_path) if path.endswith("csv") else pl.read_parquet(export_path)
            assert exported_rows["_row"].to_list() == leaking_row_numbers
            assert exported_rows.drop("_row").equals(frame[[number - 1 for number in leaking_row_numbers]])
        seen_values.update(*values_by_row)
    with expect_error("--force"):
        splitkit.check(list(frames_by_path), keys=KEYS, out="leaks")


def test_check_reports_examples_and_leaks_due_to_normalization():
    paths = (
        write_content("k\nx\nCute Cat\ndog\n", "train.csv"),
        write_content("K;other\nnew;1\ncute cat ;2\ndog;3\n", "test.csv"),
    )
    result = run_cli_json("check", *paths, "--keys", "k")
    key_result = result["files"]["test.csv"]["keys"]["k"]
    assert (result["leak"], key_result["leaked_rows"], key_result["only_after_folding"]) == (True, 2, 1)
    assert key_result["examples"][0] == {"value": "cute cat ", "row": 2, "other_file": "train.csv", "other_row": 2}
    assert run_cli("check", *paths, "--keys", "k").returncode == 1


@pytest.mark.parametrize(
    ("stored_values", "text", "options"),
    [
        ([7, 8], "7.0", {}),
        ([1.5, 2], "1.50", {}),
        ([["a", "b"]], "B", {}),
        (["b"], "a|b", {"list": "k", "list_separator": "|"}),
    ],
)
def test_check_matches_values_across_column_types(stored_values, text, options):
    paths = [write_frame(pl.DataFrame({"k": stored_values}, strict=False)), write_content(f"k,j\n{text},1\nzzz,1\n")]
    assert splitkit.check(paths, keys="k", **options).files["data.csv"].leaked_rows == 1
    assert splitkit.check(paths[::-1], keys="k", **options).leak


def test_check_detects_size_biased_split():
    table = make_component_frame(generate_zipf_sizes(3000))
    is_sampled = pl.col("g").is_in(table["g"].sample(300, seed=0).to_list())
    result = splitkit.check(
        write_frame(table.filter(~is_sampled), "a.csv"), write_frame(table.filter(is_sampled), "b.csv"), keys="g"
    )
    assert (result.leak, result.distribution.verdict) == (False, "differ")


def test_check_detects_modified_split_files():
    splitkit.split(SAMPLE, keys=KEYS, train=0.5)
    assert run_cli("check").returncode == 0
    train_frame, test_frame = pl.read_parquet("splits/train.parquet"), pl.read_parquet("splits/test.parquet")
    write_frame(pl.concat([test_frame[1:], train_frame[:1]]), "splits/test.parquet")
    assert run_cli("check", "splits").returncode == 1
    assert splitkit.check(out="leaks").files["splits/test.parquet"].leaked_rows == 1
    assert pl.read_parquet("leaks/leaks_2.parquet")["_row"].to_list() == [400]
    write_frame(test_frame[1:], "splits/test.parquet")
    truncated_result = run_cli("check")
    assert truncated_result.returncode == 2 and "399 rows, but the manifest counts 400" in truncated_result.stderr
    os.remove("splits/unused.parquet")
    with expect_error("unused.parquet is missing"):
        splitkit.check()


def test_check_compares_unused_row_count_with_manifest():
    splitkit.split(SAMPLE, keys=KEYS, train=0.5)
    write_frame(pl.read_parquet("splits/unused.parquet")[1:], "splits/unused.parquet")
    assert "599 rows, but the manifest counts 600" in splitkit.check().problems[0]


def test_check_rejects_single_file():
    with expect_error("two or more"):
        splitkit.check(SAMPLE, keys=KEYS)


CELL_STRATEGY = st.sampled_from([None, "1", "1.0", "1.10", "1.1", "NA", "a", "A ", "a,b"]) | st.integers(0, 60).map(str)


def is_ignored_split_named(report, message):
    """Return whether `message` names a split that has ignored values and only singletons."""
    name = re.search(r"No row of splits/(\w+)", message)[1]
    return report.splits[name].largest == 1 and any(row_counts[name] for row_counts in report.ignored.values())


@given(
    st.lists(st.tuples(CELL_STRATEGY, CELL_STRATEGY, st.integers(0, 2)), min_size=12, max_size=40),
    st.sampled_from(["data.csv", "data.parquet"]),
    st.fixed_dictionaries(
        {"keys": st.sampled_from(["a", "a,b", "a=b", "a+b"]), "test": st.sampled_from([0.2, 0.6, 3])},
        optional={
            "val": st.just(0.1),
            "folds": st.just(2),
            "train": st.just(0.25),
            "warm": st.just(0.3),
            "stratify": st.just("label"),
            "exact": st.just("a"),
            "list": st.just("a"),
            "ignore": st.just("a=1"),
            "format": st.just("csv"),
            "shards": st.just(True),
        },
    ),
)
def test_check_passes_after_every_split(rows, path, options):
    input_frame = pl.DataFrame(rows, schema={"a": pl.String, "b": pl.String, "label": pl.Int8}, orient="row")
    try:
        report = splitkit.split(write_frame(input_frame, path), force=True, **options)
    except splitkit.SplitkitError as error:
        assert any(reason in str(error) for reason in ("cannot fill", "can supply", "too few", "partners"))
        assume(False)
    assert sum(split.rows for split in report.splits.values()) == len(rows)
    try:
        result = splitkit.check()
    except splitkit.SplitkitError as error:
        assert "has a value to compare" in str(error)
        assert report.components.largest == 1 or is_ignored_split_named(report, str(error))
    else:
        assert (result.leak, result.problems) == (False, [])


def test_check_treats_na_as_value_in_all_files_with_one_text_column():
    numeric_path = write_content("k\nNA\n5\n", "b.csv")
    assert splitkit.check(write_content("k\nNA\nUS\n", "a.csv"), numeric_path, keys="k").leak
    assert not splitkit.check(write_content("k\nNA\n6\n", "a.csv"), numeric_path, keys="k").leak


def test_check_applies_text_columns_from_manifest():
    report = splitkit.split(write_content("k\nNA\nNA\n1\n2\n3\n"), keys="k", text="k", format="csv")
    assert splitkit.check().components.count == report.components.count == 4


def test_commands_agree_on_components_for_shared_key_of_floats_and_text():
    frame = pl.DataFrame(
        {"a": [index + 0.5 for index in range(20)], "b": [f"{index - index % 2}.50" for index in range(19)] + ["x"]}
    )
    for path in "data.csv", "data.parquet":
        report = splitkit.split(write_frame(frame, path), keys="a=b", force=True)
        result = splitkit.check()
        assert (result.leak, result.components.count) == (False, 11)
        assert result.components == report.components == splitkit.report(path, keys="a=b").components


def test_check_matches_list_literal_with_typed_list():
    assert count_leaked_rows({"k": [["a", "b"], ["c"]]}, {"k": ["['x', 'b']", "c", "x,a", '["y"]']}, keys="k") == 2


def test_check_matches_utf8_binary_with_text():
    assert count_leaked_rows({"k": ["AB1", "x"]}, {"k": [b"ab1", b"\xff"]}, keys="k") == 1


def test_check_rejects_incomparable_key_types():
    chat = {"k": [[{"role": "user", "content": "hi"}]]}
    with expect_error(r"list of struct \(role, content\) in 0.parquet.*text in 1.parquet"):
        count_leaked_rows(chat, {"k": ["hi"]}, keys="k")
    assert count_leaked_rows(chat, {"text": ["hi", "user"]}, keys="k.content=text") == 1


def test_check_compares_media_with_file_names_only_without_bytes():
    assert count_leaked_rows({"k": [{"bytes": None, "path": "a.png"}]}, {"k": ["a.png"]}, keys="k") == 1
    with expect_error("--files k"):
        count_leaked_rows({"k": [{"bytes": b"pixels", "path": "a.png"}]}, {"k": ["a.png"]}, keys="k")
    write_content(b"pixels", "b.png")
    assert count_leaked_rows({"k": [{"bytes": b"pixels", "path": "a.png"}]}, {"k": ["b.png"]}, keys="k", files="k") == 1


def test_check_counts_rows_without_value_and_rejects_file_without_values():
    first_path = write_content("a,b\n1,\n2,x\n", "a.csv")
    result = run_cli("check", first_path, write_content("a,b\n1,\n3,x\n", "b.csv"), "-k", "a+b")
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "No leak. 2 row(s) had no value to compare.")
    result = run_cli("check", first_path, write_content("a,b\n1,\n", "b.csv"), "-k", "a+b")
    assert result.returncode == 2 and "No row of b.csv has a value" in result.stderr


def test_check_compares_whole_rows_on_shared_columns():
    first_path = write_frame(pl.DataFrame({"Age": [31, 45, 19], "town": ["Leeds", None, "Hull"], "label": [0, 1, 0]}))
    second_path = write_content(",town,age\n0,,45\n1,LEEDS,31.0\n2,Hull,45\n3,,\n")
    result = splitkit.check(first_path, second_path, keys="*")
    assert (result.files[second_path].leaked_rows, result.files[second_path].rows_without_value) == (2, 0)
    assert splitkit.check(first_path, second_path, keys="*", exact="town").files[second_path].leaked_rows == 1
    with expect_error("share no column"):
        splitkit.check(first_path, write_content("other\nx\n"), keys="*")


def test_check_passes_after_split_by_whole_rows():
    duplicate_frame = pl.concat([SAMPLE_FRAME[:300].drop("id")] * 2)
    report = splitkit.split(write_frame(duplicate_frame, "data.csv"), keys="*", component_column="c")
    assert report.components.count == duplicate_frame.n_unique()
    assert splitkit.check().components == report.components and not splitkit.check().leak


def test_check_requires_one_column_of_shared_key_in_each_file():
    assert (
        count_leaked_rows(
            {"prompt": ["Name a colour", "x"]}, {"question": ["name a colour", "why"]}, keys="prompt=question"
        )
        == 1
    )
    with expect_error("no column 'qestion'"):
        count_leaked_rows({"prompt": ["x"]}, {"question": ["x"]}, keys="prompt=qestion")
    with expect_error("1.parquet has no column 'prompt'"):
        count_leaked_rows({"prompt": ["x"], "question": ["y"]}, {"other": ["x"]}, keys="prompt=question")


def test_check_counts_ignored_values_per_split_and_extends_stored_options():
    report = splitkit.split(write_frame(make_component_frame([300] + [12] * 100)), keys="g", ignore="g=0")
    row_counts = {name: pl.read_parquet(f"splits/{name}.parquet").filter(g=0).height for name in report.splits}
    assert report.ignored == splitkit.report().ignored == {"g=0": row_counts}
    assert splitkit.report("data.parquet", keys="g", ignore="g=0").ignored == {"g=0": {"all": 300}}
    result = splitkit.check(ignore="g=1", keys="id")
    assert (result.leak, result.keys) == (False, ["g", "id"])
    assert list(result.ignored["g=0"].values()) == list(row_counts.values())
    assert sum(result.ignored["g=1"].values()) == 12
    assert f"ignored g=0: {row_counts['train']} in train" in run_cli("report").stdout


def test_check_clean_writes_only_non_leaking_rows():
    frames_by_path = {
        "a/data.csv": SAMPLE_FRAME[:1000],
        "b/data.parquet": SAMPLE_FRAME[1000:],
        "again.csv": SAMPLE_FRAME[:5],
    }
    paths = [write_frame(frame, path) for path, frame in frames_by_path.items()]
    result = splitkit.check(paths, keys=KEYS, clean="clean")
    seen_values = set().union(*list_row_values(SAMPLE_FRAME[:1000], KEYS))
    expected = SAMPLE_FRAME[1000:].filter(
        [not values & seen_values for values in list_row_values(SAMPLE_FRAME[1000:], KEYS)]
    )
    assert pl.read_csv("clean/1_data.csv").equals(SAMPLE_FRAME[:1000])
    assert pl.read_parquet("clean/2_data.parquet").equals(expected)
    assert "Every row of again.csv leaks" in result.notes[-1]
    with expect_error("--force"):
        splitkit.check(paths, keys=KEYS, clean="clean")
    splitkit.check(paths[::-2], keys=KEYS, clean="clean", force=True)
    assert sorted(os.listdir("clean")) == ["_clean.json", "again.csv", "data.csv"]
    with expect_error("both input and output"):
        splitkit.check(paths[::-2], keys=KEYS, clean="a", force=True)


def test_check_notes_key_without_values_in_one_file():
    result = splitkit.check(
        write_content("id,text\n1,hello\n", "a.csv"), write_content("id,text\n2,\n", "b.csv"), keys="id,text"
    )
    assert result.notes == ["No row of b.csv has a value of text, so that key links nothing there."]


def test_check_rejects_incomparable_dates_and_times():
    with expect_error("holds dates in a.csv, but other text in b.csv"):
        splitkit.check(
            write_content("k,n\n2020-12-25,1\n", "a.csv"), write_content("k,n\n12/25/2020,1\n", "b.csv"), keys="k"
        )
    with expect_error("different units"):
        splitkit.check([pl.DataFrame({"t": [1_700_000_000]}), pl.DataFrame({"t": [1_600_000_000_000]})], time="t")


def test_check_rejects_shard_missing_from_manifest():
    splitkit.split(SAMPLE, keys=KEYS, shards=True)
    Path("splits/test/_SUCCESS").touch()
    assert splitkit.check().problems == []
    shutil.copy("splits/train/part-00000.parquet", "splits/test/extra.parquet")

    result = run_cli("check")

    assert result.returncode == 2
    assert "test/extra.parquet is not in the manifest" in result.stderr
    assert "No leak" not in result.stdout


def test_check_rejects_split_with_only_ignored_values():
    splitkit.split(write_frame(pl.DataFrame({"id": range(10), "site": list("aabbccddee")})), keys="site")
    (test_site,) = read_splits()["test"]["site"].unique()

    with expect_error("No row of splits/test.parquet has a value"):
        splitkit.check(ignore={"site": test_site})


def test_check_resolves_file_names_relative_to_input_directory(monkeypatch):
    names = [f"{index}.txt" for index in range(10)]
    for directory, is_duplicate in ("data", True), ("elsewhere", False):
        Path(directory).mkdir()
        for name in names:
            Path(directory, name).write_text("same" if is_duplicate else name)
    splitkit.split(write_frame(pl.DataFrame({"file": names}), "data/table.csv"), keys="file")
    monkeypatch.chdir("elsewhere")

    result = splitkit.check("../splits", files="file")

    assert result.files["../splits/test.parquet"].leaked_rows == 2
