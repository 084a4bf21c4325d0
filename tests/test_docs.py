"""Tests that the documentation is accurate: its examples, options, links, installation and benchmark command."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from splitkit.cli.commands import app
from tests.support import ROOT, SAMPLE, run_cli

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def run_command(*command, **options):
    """Run `command`, assert that it succeeds, and return its standard output."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{name}.md" for name in ("recipes", "error-bars", "near", "python"))]
)
def test_examples_print_documented_output(page):
    shutil.copytree(SAMPLE.parent, "sample_data")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "MPLBACKEND": "agg"}
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    if page == "README.md":
        # The README shows the output of only one of several commands, so the next test checks it.
        blocks = [(language, code) for language, code in blocks if language != "text"]
    assert blocks
    stdout = ""
    for language, code in blocks:
        if language == "text":
            assert stdout == code
        else:
            stdout = run_command(*{"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[language], code, env=env)


def test_readme_contains_actual_split_output():
    stdout = run_cli("split", SAMPLE, "--keys", "title,thumb", "--test", "0.2").stdout
    assert f"```text\n{stdout}```" in (ROOT / "README.md").read_text()


def test_docs_mention_every_flag():
    text = "".join(page.read_text() for page in PAGES)
    commands = typer.main.get_command(app).commands.values()
    flags = {name for command in commands for parameter in command.params for name in parameter.opts if "--" in name}
    assert [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", text)] == []


def test_links_resolve_to_existing_files_and_headings():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
            assert (page.parent / target).exists()
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("install_method", ["wheel", "git"])
def test_installed_package_runs_outside_checkout(install_method, tmp_path):
    shutil.copytree(ROOT / "splitkit", "source/splitkit", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, "source")
    pip_command, offline_flags = [sys.executable, "-m", "pip"], ["--no-deps", "--no-index", "--no-build-isolation"]
    if install_method == "wheel":
        run_command(*pip_command, "wheel", *offline_flags, "./source")
        (package,) = Path().glob("*.whl")
    else:
        for arguments in ["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test"]:
            run_command("git", *arguments, cwd="source")
        package = f"git+file://{tmp_path}/source"
    run_command(*pip_command, "install", *offline_flags, "--target", "site", package)
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in run_command(sys.executable, "-c", "import splitkit; print(splitkit.__file__)", env=env)
    assert "2,000 rows" in run_command(
        sys.executable, "site/bin/splitkit", "split", SAMPLE, "--keys", "title,thumb", env=env
    )


def test_benchmark_runs_on_small_input():
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    assert "| plain copy |" in run_command(sys.executable, "-m", "tests.bench", "--rows", 2000, "--rounds", 1, env=env)
