"""The commands as a user runs them: terminal reports, JSON, plots, help and usage errors."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from rich.cells import cell_len

import splitkit
from tests.support import (
    COMMAND,
    KEYS,
    SAMPLE,
    assert_valid_split,
    find_components_by_flood_fill,
    generate_zipf_sizes,
    list_row_values,
    make_component_frame,
    read_directory_bytes,
    run_cli,
    run_cli_json,
    write_frame,
)

SPLIT_ARGUMENTS = ["split", SAMPLE, "--keys", "title,thumb"]
SAMPLE_FRAME = pl.read_parquet(SAMPLE)


def test_report_repeats_output_of_split():
    result = run_cli(*SPLIT_ARGUMENTS, "--val", "10%")

    assert (result.returncode, result.stderr) == (0, "")
    assert run_cli("report").stdout == result.stdout
    lines = result.stdout.splitlines()
    assert len(lines) <= 24 and max(map(cell_len, lines)) <= 80
    splits = assert_valid_split(SAMPLE_FRAME, KEYS)
    assert {name: frame.height for name, frame in splits.items()} == {"train": 1400, "validation": 200, "test": 400}


def test_json_output_matches_flood_fill_and_python_result():
    sizes = np.bincount(find_components_by_flood_fill(list_row_values(SAMPLE_FRAME, KEYS)))
    expected_components = {"count": len(sizes), "largest": sizes.max(), "singletons": (sizes == 1).sum()}

    result = run_cli_json(*SPLIT_ARGUMENTS)

    assert expected_components.items() <= result["components"].items()
    assert (result["rows"], result["splits"]["test"]["rows"], result["splits"]["test"]["share"]) == (2000, 400, 0.2)
    assert sum(split["components"] for split in result["splits"].values()) == len(sizes)
    assert result == run_cli_json("report") == splitkit.report().to_dict()
    assert run_cli_json("report", SAMPLE, "--keys", "title,thumb")["components"] == result["components"]
    assert "--force" in run_cli_json(*SPLIT_ARGUMENTS)["error"]


def test_split_writes_identical_bytes_on_rerun(tmp_path):
    assert run_cli(*SPLIT_ARGUMENTS, "--quiet").stdout == ""

    run_cli(*SPLIT_ARGUMENTS, "--out", tmp_path / "rerun")

    assert read_directory_bytes() == read_directory_bytes("rerun")
    assert json.loads(read_directory_bytes()["_manifest.json"])["format_version"] == 1


def test_commands_open_directory_of_format_version_1():
    directory = Path(__file__).parents[1] / "format_1"

    result = splitkit.check(directory)

    assert (result.leak, result.problems, result.rows) == (False, [], 20)
    assert splitkit.report(directory).splits["test"].rows == 4
    assert splitkit.assign(SAMPLE_FRAME[:20], keep=directory).tolist().count("test") == 4


def test_random_leak_matches_simulation():
    frame = make_component_frame(generate_zipf_sizes(3000))
    labels, test_masks = frame["g"].to_numpy(), np.random.default_rng(0).random((30, frame.height)) < 0.2
    expected_leak = np.mean([np.isin(labels[test_mask], labels[~test_mask]).mean() for test_mask in test_masks])

    assert splitkit.report(write_frame(frame), keys="g").random_leak == pytest.approx(expected_leak, abs=0.01)


def test_accuracy_margin_spans_independent_to_identical_rows():
    margin = splitkit.split(write_frame(make_component_frame([4] * 4802)), keys="g", test=9604).splits["test"].margin
    margins = splitkit.report("data.parquet", keys="g").margins

    assert (margin.low, margin.high) == pytest.approx((0.01, 0.02))
    assert (list(margins), margins["50%"]) == (["10%", "20%", "50%", "80%"], margin)


def test_split_notes_missed_quota():
    report = splitkit.split(write_frame(make_component_frame([4, 3, 3])), keys="g")

    assert report.distribution.verdict == "too few to tell"
    assert "test by +1" in report.notes[0]
    assert "fills 100% of test" in report.notes[1]
    assert "100.0% of the rows" in report.notes[2]


@pytest.mark.parametrize(("suffix", "magic_bytes"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_plot_format_follows_suffix(suffix, magic_bytes):
    assert run_cli(*SPLIT_ARGUMENTS, "--plot", f"splits/sizes.{suffix}").stderr == ""
    assert Path(f"splits/sizes.{suffix}").read_bytes().startswith(magic_bytes)


def test_split_rejects_invalid_plot_suffix_before_writing():
    assert run_cli(*SPLIT_ARGUMENTS, "--plot", "sizes.bmp").returncode == 2
    assert not Path("splits").exists()


def test_output_escapes_markup_and_control_characters_in_user_text():
    column = "price[usd]:smile:\x1b[2J"
    frame = pl.DataFrame({"y": [0, 1, 0, 1], column: ["[/b]\x1b]0;x\x07", "[/b]\x1b]0;x\x07", "b", "b"]})
    paths = write_frame(frame, "[red]a.parquet"), write_frame(frame, "_$x^$.parquet")

    for arguments in (
        ["check", *paths, "--keys", column, "--plot", "plot.svg"],
        ["split", paths[0], "--keys", column, "--stratify", column],
        ["split", paths[0], "--keys", "other", "-f"],
        ["score", paths[0], "--truth", "y", "--pred", "y", "--by", column],
    ):
        result = run_cli(*arguments)
        output = result.stdout + result.stderr
        assert "price[usd]:smile:\\x1b[2J" in output
        assert "\x1b" not in output and "\x07" not in output
    assert "_$x^$.parquet" in Path("plot.svg").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        ["split", SAMPLE],
        [*SPLIT_ARGUMENTS, "--no-keys"],
        [*SPLIT_ARGUMENTS, "--bogus"],
        [*SPLIT_ARGUMENTS, "--seed", "x"],
    ],
)
def test_cli_exits_2_on_usage_error(arguments):
    result = run_cli(*arguments)

    assert (result.returncode, result.stdout) == (2, "")
    assert "Traceback" not in result.stderr and "Unexpected" not in result.stderr


def test_cli_exits_2_on_unexpected_exception():
    script = "import splitkit, splitkit.cli.main as m; splitkit.check = lambda *a, **k: 1 / 0; m.main()"

    result = subprocess.run([sys.executable, "-c", script, "check"], capture_output=True, text=True)

    assert (result.returncode, result.stderr.count("\n")) == (2, 1)


def test_check_exits_0_on_broken_pipe():
    splitkit.split(SAMPLE, keys=KEYS)
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)

    result = subprocess.run([*COMMAND, "check"], stdout=write_descriptor, stderr=subprocess.PIPE)
    os.close(write_descriptor)

    assert (result.returncode, result.stderr) == (0, b"")


def test_progress_bar_writes_only_to_stderr_terminal():
    controller, terminal = pty.openpty()
    command = [*COMMAND, *SPLIT_ARGUMENTS, "--json"]

    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"})

    assert json.loads(result.stdout)["rows"] == 2000
    assert b"Writing" in os.read(controller, 1 << 16) + os.read(controller, 0)
    os.close(controller), os.close(terminal)


@pytest.mark.parametrize("command", [[], ["split"], ["report"], ["check"], ["score"]])
def test_help_prints_example_without_importing_polars_or_numpy(command):
    result = run_cli(*command, "-h", env={"PYTHONPROFILEIMPORTTIME": "1"})

    assert "Example: splitkit" in result.stdout
    assert "typer" in result.stderr and "polars" not in result.stderr and "numpy" not in result.stderr


def test_version_flag_prints_version():
    assert run_cli("--version").stdout == f"splitkit {splitkit.__version__}\n"


def test_shell_completion_completes_flag():
    environment = {"_SPLITKIT_COMPLETE": "complete_bash", "COMP_WORDS": "splitkit split --str", "COMP_CWORD": "2"}

    assert run_cli(env=environment).stdout.split() == ["--stratify"]
