"""The keywords of the public functions: their agreement with the flags, their types and where they apply."""

import inspect
import subprocess
import sys
from dataclasses import fields

import polars as pl
import pytest
import typer

import splitkit
from splitkit.cli.commands import app
from splitkit.config.options import RunConfig
from tests.support import KEYS, SAMPLE, assert_valid_split, expect_error, read_split_by_row_id

SAMPLE_FRAME = pl.read_parquet(SAMPLE)


def get_keywords(function):
    parameters = inspect.signature(function).parameters
    return {name for name, parameter in parameters.items() if parameter.kind == parameter.KEYWORD_ONLY}


@pytest.mark.parametrize("command", ["split", "report", "check", "score"])
def test_flags_match_keywords(command):
    parameters = typer.main.get_command(app).commands[command].params
    names = {parameter.name.removesuffix("_columns") for parameter in parameters} - {"inputs", "plot", "json", "quiet"}

    assert names - {"no_keys"} == get_keywords(getattr(splitkit, command)) - {"no_keys"}


def test_split_accepts_and_documents_every_option():
    split_keywords = get_keywords(splitkit.split)
    output_keywords = {"out", "force", "format", "compression", "shards", "component_column"}

    assert {field.name.removesuffix("_columns") for field in fields(RunConfig)} <= split_keywords
    assert [name for name in split_keywords if f"  {name}: " not in splitkit.split.__doc__] == []
    assert get_keywords(splitkit.assign) - {"return_warm"} == split_keywords - output_keywords


def test_package_lists_and_documents_public_names():
    assert {"split", "assign", "Report", "Check", "Score"} <= set(dir(splitkit))
    assert all(getattr(splitkit, name).__doc__ for name in splitkit.__all__)


def test_import_leaves_environment_unchanged():
    script = (
        "import os; expected = dict(os.environ); import polars; expected |= os.environ; "
        "import splitkit; splitkit.split; assert expected == dict(os.environ)"
    )

    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"seed": "abc"}, "--seed cannot be 'abc'"),
        ({"seed": 1.5}, "Give an integer"),
        ({"folds": "many"}, "--folds"),
        ({"ignore": {"title": b"abc"}}, "--ignore cannot be b'abc'"),
        ({"keys": {"title": 1}}, "--keys cannot be"),
        ({"keys": [None]}, "--keys cannot be"),
        ({"giant": 1}, "--giant"),
        ({"header": "no"}, "True or False"),
        ({"keep": 3}, "a path"),
        ({"tset": 0.5}, "no option 'tset'"),
    ],
)
def test_assign_rejects_invalid_option(options, expected_message):
    with expect_error(expected_message):
        splitkit.assign(SAMPLE_FRAME, **{"keys": KEYS, **options})


def test_unknown_keyword_raises_type_error():
    with pytest.raises(TypeError, match="tset"):
        splitkit.assign(SAMPLE_FRAME, keys=KEYS, tset=0.5)


@pytest.mark.parametrize(("keyword", "value"), [("folds", 3), ("seed", "abc"), ("test", 7.5)])
def test_kfold_constructor_rejects_invalid_option(keyword, value):
    with expect_error(keyword):
        splitkit.ComponentKFold(5, **{keyword: value})


def test_functions_accept_paths_and_frames_interchangeably():
    report = splitkit.split(SAMPLE_FRAME, keys=KEYS)
    csv_split_names = splitkit.assign(SAMPLE.with_suffix(".csv"), keys=KEYS)
    check = splitkit.check([SAMPLE_FRAME[:1000].to_arrow(), SAMPLE], keys=KEYS)

    assert_valid_split(SAMPLE_FRAME, KEYS)
    assert report == splitkit.split(SAMPLE, keys=KEYS, out="from_path")
    assert dict(zip(SAMPLE_FRAME["id"], csv_split_names, strict=True)) == read_split_by_row_id()
    assert splitkit.components(SAMPLE, keys=KEYS).tolist() == splitkit.components(SAMPLE_FRAME, keys=KEYS).tolist()
    assert splitkit.report(SAMPLE_FRAME.to_pandas(), keys=KEYS) == splitkit.report(SAMPLE, keys=KEYS)
    assert list(check.files) == ["frame 1", str(SAMPLE)] and check.leak
    with expect_error("a path"):
        splitkit.split(7, keys=KEYS, out="other")


@pytest.mark.parametrize(
    ("command", "options", "expected_message"),
    [
        ("assign", {"keys": KEYS, "list_separator": ";"}, "--list-separator.*Add --list"),
        ("assign", {"no_keys": True, "giant": "cut"}, "--giant has no effect without keys"),
        ("split", {"keys": KEYS, "shards": False, "client": object()}, "--no-shards"),
        ("score", {"truth": "ctr", "pred": "ctr", "metric": "rmse", "positive": "x"}, "--positive"),
    ],
)
def test_command_rejects_option_without_effect(command, options, expected_message):
    with expect_error(expected_message):
        getattr(splitkit, command)(SAMPLE, **options)


@pytest.mark.parametrize(
    "options",
    [{"near": "title"}, {"exact": "title"}, {"ignore": "title=x"}, {"extract": "title=."}, {"files": "thumb"}],
    ids=str,
)
def test_report_rejects_key_options_for_stored_split(options):
    splitkit.split(SAMPLE, keys=KEYS)

    with expect_error(f"--{next(iter(options))} has no effect on the stored report"):
        splitkit.report("splits", **options)


def test_check_rejects_force_without_output():
    with expect_error("--force.*Add --out or --clean"):
        splitkit.check([SAMPLE_FRAME[:9], SAMPLE_FRAME[9:]], keys=KEYS, force=True)


def test_assign_ignores_seed_and_csv_options_without_effect():
    expected_names = splitkit.assign(SAMPLE, time="id")

    names = splitkit.assign(SAMPLE, time="id", seed=3, separator=";", header=False, quotes=False, encoding="cp1252")

    assert names.tolist() == expected_names.tolist()
