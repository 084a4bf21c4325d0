"""The detection of giant components, their diagnosis, and the commands that it suggests."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import splitkit
from tests.support import (
    assert_valid_split,
    make_clustered_giant,
    make_component_frame,
    make_dense_giant,
    run_cli,
    run_cli_json,
    write_frame,
)

KEYS = ["user", "item"]


def make_placeholder_frame(placeholder):
    """Make 1,000 rows with two per title, of which the first 300 have `placeholder` as their thumbnail."""
    titles = [f"t{index // 2}" for index in range(1000)]
    return pl.DataFrame({"id": range(1000), "title": titles, "thumb": [placeholder] * 300 + [None] * 700})


def run_suggested_commands(*arguments):
    """Run a split that stops at a giant, then assert that each suggested command succeeds and passes `check`.

    Returns:
        The options of each suggested command, and the diagnosis as printed.
    """
    result = run_cli("split", *arguments, "--force")
    assert result.returncode == 2
    commands = [shlex.split(line)[1:] for line in result.stderr.splitlines() if line.startswith("  splitkit split")]
    for command in commands:
        assert run_cli(*command).returncode == 0
        assert not splitkit.check().leak
    return [" ".join(word for word in command[2:] if word != "--force") for command in commands], result.stderr


@pytest.mark.parametrize(
    ("sizes", "has_giant"),
    [
        ([101] + [1] * 572, True),
        ([101] + [1] * 573, False),
        ([100] + [1] * 100, False),
        ([200, 210, 190, 205, 195], False),
        ([201, 20, 20], True),
        ([200, 20, 20], True),
        ([240, 230, 220, 210, 100], False),
        ([10, 330, 330, 330], False),
        ([800, 100, 100], True),
        ([500, 500], True),
        ([520, 480], True),
        ([101], True),
    ],
)
def test_report_detects_giant_from_component_sizes(sizes, has_giant):
    assert bool(splitkit.report(write_frame(make_component_frame(sizes)), keys="g").giant) == has_giant


@pytest.mark.parametrize(
    "placeholder", ["no photo's $HOME [b].png", "a\x1b[31m\nb", b"\x89PNG\x00", "x" * 500], ids=range(4)
)
def test_suggested_commands_run_in_shell_with_special_characters(placeholder):
    input_path = write_frame(make_placeholder_frame(placeholder), "my data.parquet")

    result = run_cli("split", input_path, "-k", "title,thumb", "--test", "10%", "-f")

    assert (result.returncode, result.stdout) == (2, "")
    assert "300 rows" in result.stderr and "\x1b" not in result.stderr
    assert not Path("splits").exists()
    commands = [line.strip() for line in result.stderr.splitlines() if line.startswith("  splitkit split")]
    assert len(commands) == 3
    for command in reversed(commands):
        script = f'splitkit() {{ {shlex.quote(sys.executable)} -m splitkit "$@"; }}; {command}'
        subprocess.run(["bash", "-c", script], check=True, capture_output=True, env=os.environ)
    report = splitkit.report()
    assert (report.components.largest, report.splits["test"].rows) == (2, 100)
    assert not splitkit.check().leak


def test_diagnosis_ranks_values_by_joined_row_count():
    # "busy" has more rows than "bridge", but all of them have the same user.
    rows = [("u0", "busy")] * 90 + [(f"u{user}", item) for user in range(1, 9) for item in [None] * 40 + ["bridge"]]
    rows += [("u0", "bridge"), *((f"v{index}", None) for index in range(500))]
    giant = splitkit.report(write_frame(pl.DataFrame(rows, schema=KEYS, orient="row")), keys=KEYS).giant
    assert (giant.rows, giant.to_blame) == (419, 1)
    assert (giant.values[0].value, giant.values[0].rows, giant.values[0].largest_without) == ("bridge", 9, 91)


@pytest.mark.parametrize("keys", ["user,item", "user=item", "user+user,item"])
def test_diagnosis_predicts_largest_component_after_ignoring_values(keys):
    giant = splitkit.report(write_frame(make_clustered_giant()), keys=keys).giant
    for ignored_count in 1, 7, 20:
        ignore_entries = [value.ignore for value in giant.values[:ignored_count]]
        max_size = splitkit.report("data.parquet", keys=keys, ignore=ignore_entries).components.largest
        assert max_size == giant.values[ignored_count - 1].largest_without


def test_diagnosis_finds_no_placeholder_in_dense_giant():
    input_path = write_frame(make_dense_giant())
    assert "No few values are to blame" in run_cli("report", input_path, "--keys", "user,item").stdout
    assert run_cli_json("split", input_path, "--keys", "user,item")["giant"]["to_blame"] == 0


@pytest.mark.parametrize(
    ("test_fraction", "giant_split", "other_split"), [(0.2, "train", "test"), (0.8, "test", "train")]
)
def test_giant_keep_assigns_giant_to_largest_split(test_fraction, giant_split, other_split):
    source = make_placeholder_frame("none.png")
    report = splitkit.split(write_frame(source), keys="title,thumb", giant="keep", test=test_fraction)
    assert_valid_split(source, ["title", "thumb"])
    assert (report.splits[giant_split].giant_rows, report.splits[other_split].rows) == (300, 200)
    assert any(f"{other_split} lacks" in note for note in report.notes)


def test_giant_keep_assigns_giant_to_fold_when_test_exceeds_fold_size():
    split_names = splitkit.assign(make_placeholder_frame("none.png"), keys="thumb", giant="keep", folds=5, test=0.2)
    assert set(split_names[:300]) == {"fold_1"}


def test_split_rejects_components_too_large_to_hold_out():
    chats = [
        [{"role": "user", "text": f"q{index}"}, {"role": "bot", "text": "no" if index % 3 else "yes"}]
        for index in range(900)
    ]
    commands, stderr = run_suggested_commands(write_frame(pl.DataFrame({"chat": chats})), "-k", "chat")
    assert "text: no" in stderr and "text: yes" in stderr and "A real value would leak" in " ".join(stderr.split())
    assert commands[0].count("--ignore") == 2
    with pytest.raises(splitkit.GiantError):
        splitkit.assign(make_component_frame([140] + [1] * 860), keys="g", test=0.1)
    for options in {"test": 0.14}, {"folds": 10}, {"test": 0.1, "giant": "keep"}:
        assert len(splitkit.assign(make_component_frame([140] + [1] * 860), keys="g", **options)) == 1000


def test_diagnosis_first_suggests_stratifying_keys_with_class_labels():
    frame = make_component_frame([2] * 300).with_columns(sex=pl.col("g") % 2, site=pl.col("g") % 3)
    commands, _ = run_suggested_commands(write_frame(frame), "-k", "g,sex,site", "--exact", "sex,g")
    assert commands[0] == "--keys g --exact g --stratify sex --stratify site"
    assert not any("--ignore" in command for command in commands)


def test_diagnosis_suggests_only_feasible_commands():
    frame = pl.DataFrame({"user": np.arange(900) // 30, "item": np.arange(900) % 30})
    commands, _ = run_suggested_commands(write_frame(frame), "-k", "user,item")
    assert commands == ["--keys item", "--keys user,item --giant cut"]


def test_report_omits_distribution_verdict_after_cut():
    report = splitkit.split(write_frame(make_clustered_giant()), keys=KEYS, giant="cut")
    assert report.distribution.verdict == splitkit.check().distribution.verdict == "does not apply"
