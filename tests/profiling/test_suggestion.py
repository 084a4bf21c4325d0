"""`report` without keys suggests the expected keys and options, and the suggested command succeeds."""

import shutil
import subprocess
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import splitkit
from splitkit.rendering.text import format_shell_command
from tests.profiling import tables
from tests.profiling.support import get_flag_values, run_suggestion
from tests.support import (
    COMMAND,
    ROOT,
    SAMPLE,
    expect_error,
    make_component_frame,
    read_splits,
    run_cli,
    run_cli_json,
    write_content,
    write_frame,
)


def get_suggested_keys(profile):
    return [key for entry in get_flag_values(profile, "--keys") for key in entry.split(",")]


@pytest.mark.parametrize("frame_factory", tables.EXPECTED_KEYS, ids=lambda frame_factory: frame_factory.__name__)
def test_suggestion_has_expected_keys_for_well_known_tables(frame_factory):
    profile = splitkit.report(write_frame(tables.make_seeded_frame(frame_factory)))
    assert get_suggested_keys(profile) == tables.EXPECTED_KEYS[frame_factory]
    report = run_suggestion("data.parquet", profile)
    if not report.time:
        assert report.random_leak == profile.random_leak


@pytest.mark.parametrize("frame_factory", tables.EXPECTED_KEYS, ids=lambda frame_factory: frame_factory.__name__)
def test_suggestion_has_expected_keys_without_column_names(frame_factory):
    frame = tables.make_seeded_frame(frame_factory, seed=1)
    anonymous_frame = frame.rename({name: f"c{index}" for index, name in enumerate(frame.columns)})
    expected = tables.EXPECTED_KEYS[frame_factory]
    for index, name in enumerate(frame.columns):
        expected = [key.replace(name, f"c{index}") for key in expected]
    assert get_suggested_keys(splitkit.report(anonymous_frame)) == expected


def test_column_name_decides_only_for_inconclusive_values():
    rng = np.random.default_rng(0)
    inconclusive_values = rng.integers(1, 31, 2000)
    assert get_suggested_keys(splitkit.report(pl.DataFrame({"subject": inconclusive_values}))) == ["subject"]
    assert get_suggested_keys(splitkit.report(pl.DataFrame({"day": inconclusive_values}))) == []
    misnamed_columns = {
        "user_id": rng.integers(2, size=2000),
        "item_id": rng.normal(170, 10, 2000).astype(int),
        "shop_id": rng.integers(400, size=2000) / 8,
        "price": [f"P{number:04}" for number in rng.integers(700, size=2000)],
    }
    assert get_suggested_keys(splitkit.report(pl.DataFrame(misnamed_columns))) == ["price"]


def test_suggestion_omits_many_columns_with_same_scale():
    rng = np.random.default_rng(0)
    features = {f"f{index}": rng.integers(1000, size=3000) for index in range(40)}
    assert get_suggested_keys(splitkit.report(pl.DataFrame({**features, "g": rng.integers(700, size=3000)}))) == ["g"]


def test_profile_reports_candidate_creating_giant():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"user": rng.integers(200, size=4000), "film": rng.integers(2000, size=4000)})
    profile = splitkit.report(frame)
    assert {candidate.key: candidate.outcome for candidate in profile.candidates} == {
        "user": "suggested",
        "film": "giant",
    }
    assert splitkit.report(frame, keys="user,film").giant
    assert "giant component: film." in run_cli("report", write_frame(frame)).stdout


def test_suggestion_keeps_giant_of_only_candidate():
    frame = make_component_frame([400, 100, *[2] * 300]).with_columns(pl.format("G{}", "g").alias("g"))
    profile = splitkit.report(write_frame(frame))
    assert profile.suggestion == ["--keys", "g", "--giant", "keep"]
    run_suggestion("data.parquet", profile)


@pytest.mark.parametrize("placeholder", ["unknown", "N/A", "-", "0"])
def test_suggestion_ignores_placeholder_among_unique_values(placeholder):
    frame = pl.DataFrame({"code": [f"K{row}" if row % 10 else placeholder for row in range(1000)]})
    profile = splitkit.report(write_frame(frame))
    assert profile.suggestion == ["--keys", "code", "--ignore", f"code={placeholder}"]
    assert profile.columns["code"].largest == 100
    assert run_suggestion("data.parquet", profile).components.largest == 1


def test_suggestion_does_not_ignore_frequent_real_value():
    users = np.random.default_rng(0).zipf(1.1, 5000) % 2000 - 1
    assert splitkit.report(pl.DataFrame({"user": np.abs(users)})).suggestion == ["--keys", "user"]


def test_suggestion_ignores_stock_image_by_hash():
    rng = np.random.default_rng(0)
    files = [tables.generate_jpeg(rng) for _ in range(100)]
    profile = splitkit.report(write_frame(pl.DataFrame({"image": [*files, *files[1:9], *[files[0]] * 50]})))
    assert run_suggestion("data.parquet", profile).components.largest == 2


def test_suggestion_compares_file_contents_unless_file_missing():
    Path("set/clips").mkdir(parents=True)
    for row in range(60):
        write_content(f"sound {row % 40}", f"set/clips/{row}.wav")
    source = write_frame(pl.DataFrame({"path": [f"clips/{row}.wav" for row in range(60)]}), "set/list.csv")
    profile = splitkit.report(source)
    assert profile.suggestion == ["--keys", "path", "--files", "path"]
    assert run_suggestion(source, profile).components.count == 40

    Path("set/clips/59.wav").unlink()
    profile = splitkit.report(source)
    assert "--files" not in profile.suggestion
    assert "clips/59.wav" in "".join(profile.findings)


def test_suggestion_omits_time_when_key_overlaps_periods():
    rng = np.random.default_rng(0)
    frame = tables.make_seeded_frame(tables.make_patient_frame)
    days = [date(2020, 1, 1) + timedelta(int(day)) for day in rng.integers(900, size=len(frame))]
    frame = frame.with_columns(visit=pl.Series(days))
    profile = splitkit.report(frame)
    assert (get_suggested_keys(profile), get_flag_values(profile, "--time")) == (["patient"], [])
    assert "--time visit" in "".join(profile.findings)
    assert splitkit.report(frame.select("visit", "age")).suggestion == ["--time", "visit"]


def test_suggestion_omits_time_with_ambiguous_format():
    days = [f"{day:02}/{month:02}/2024" for day in range(1, 13) for month in range(1, 13)]
    profile = splitkit.report(pl.DataFrame({"day": days}))
    assert profile.suggestion == ["--no-keys"]
    assert "--time-format" in "".join(profile.findings)


def test_suggestion_omits_stratify_for_label_with_rare_class():
    assert splitkit.report(pl.DataFrame({"label": ["a", "b"] * 50})).suggestion == ["--no-keys", "--stratify", "label"]
    assert splitkit.report(pl.DataFrame({"label": ["a", "b"] * 50 + ["c"]})).suggestion == ["--no-keys"]


def run_printed_command(output, **options):
    """Run the last line of `output` in a shell, as if a user had pasted it."""
    command = output.splitlines()[-1].replace("splitkit", format_shell_command(COMMAND), 1)
    result = subprocess.run(["bash", "-c", command], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr


def test_printed_command_quotes_special_characters_for_shell():
    name = "it's $(a), [b]=c\x1b[31m"
    frame = pl.DataFrame({name: [f"K{row // 2}" if row % 5 else "(none)" for row in range(600)]})
    output = run_cli("report", write_frame(frame, "my data.parquet")).stdout
    assert "\x1b" not in output
    run_printed_command(output)
    report = splitkit.report("splits")
    assert (report.keys, report.components.largest) == ([name], 2)


def test_printed_command_repeats_read_options_for_standard_input():
    text = tables.make_seeded_frame(tables.make_question_pair_frame).write_csv(include_header=False, separator=";")
    output = run_cli("report", "-", "--no-header", "--separator", ";", input=text).stdout
    assert "--keys column_1=column_2" in output
    run_printed_command(output, input=text)
    assert sum(map(len, read_splits().values())) == 3000


def test_report_distinguishes_data_directory_from_split_directory():
    frame = tables.make_seeded_frame(tables.make_lesion_frame)
    write_frame(frame[:900], "set/train.csv")
    write_frame(frame[900:], "set/test.csv")
    assert splitkit.report("set") == splitkit.report("set/*.csv")
    run_suggestion("set", splitkit.report("set"))
    assert isinstance(splitkit.report("splits"), splitkit.Report)

    second_profile = splitkit.report("set")
    assert get_flag_values(second_profile, "--out") == ["splits-2"]
    run_suggestion("set", second_profile)


def test_profile_of_dataframes_matches_cli_json():
    output = run_cli_json("report", SAMPLE)
    frame = pl.read_parquet(SAMPLE)
    for dataframe in frame, frame.to_pandas(), frame.to_arrow():
        assert splitkit.report(dataframe).to_dict() == output
    assert set(output["suggestion"][1].split(",")) == {"title", "thumb"}


def test_profile_rejects_tiny_tables_and_key_dependent_options():
    with expect_error("has no rows"):
        splitkit.report(write_content("a,b\n"))
    with expect_error("has one row"):
        splitkit.report(write_content("a,b\nx,y\n"))
    with expect_error("Say which columns"):
        splitkit.report(SAMPLE, near="title")
    assert "Add --keys" in run_cli("report", SAMPLE, "--plot", "sizes.png").stderr


def test_documentation_matches_report_output():
    shutil.copytree(SAMPLE.parent, "sample_data")
    output = run_cli("report", "sample_data/data.parquet").stdout
    assert f"```text\n{output}```" in (ROOT / "docs" / "find-keys.md").read_text()


def test_profile_reports_unsearched_images_without_pillow(monkeypatch):
    monkeypatch.setattr("splitkit.profiling.key_detectors.find_spec", lambda name: None)
    findings = splitkit.report(SAMPLE.with_name("retyped.parquet")).findings
    assert any(finding.startswith("thumb was not searched") for finding in findings)
