"""The exit code and the cleanup when a standard stream, an import or a signal ends a command."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import splitkit
from tests.support import COMMAND, KEYS, SAMPLE

TERMINATION_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
LEAKING_CHECK_ARGUMENTS = ["check", SAMPLE, SAMPLE.with_suffix(".csv"), "--keys", "title"]
# This exceeds the capacity of a pipe, so the write returns only once splitkit is reading.
CSV_CONTENT = b"id,value\n" + b"".join(b"%d,a\n" % index for index in range(50_000))


def run_cli_with_redirection(arguments, redirection):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def run_cli_after_setup(setup_code, *arguments):
    script = f"import os, signal, sys, splitkit\n{setup_code}\nfrom splitkit.cli.main import main\nmain()"
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=120)


@contextmanager
def start_split_on_open_pipe(signal_number, disposition):
    Path("temporary").mkdir()
    with subprocess.Popen(
        [*COMMAND, "split", "-", "--keys", "id", "--quiet"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": os.path.abspath("temporary")},
        preexec_fn=lambda: signal.signal(signal_number, disposition),
    ) as process:
        process.stdin.write(CSV_CONTENT)
        process.stdin.flush()
        yield process


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("arguments", "redirection", "expected_exit_code"),
    [
        (["check", "--json"], ">/dev/full", 2),
        (["check"], ">&-", 2),
        (["check"], ">/dev/full 2>&1", 2),
        (["check", "--quiet"], ">&-", 0),
        (["check"], "2>&-", 0),
        (["check"], "<&- 2>/dev/full", 0),
        (["check", "missing", "--json"], ">/dev/full 2>&-", 2),
        (["check", "--unknown"], "2>/dev/full", 2),
        (["report"], ">/dev/full", 2),
        (["--help"], ">/dev/full", 2),
        (["--version"], ">&-", 2),
        (LEAKING_CHECK_ARGUMENTS, ">/dev/full", 1),
        (LEAKING_CHECK_ARGUMENTS, "2>&-", 1),
    ],
)
def test_exit_code_reflects_result_with_unwritable_stream(arguments, redirection, expected_exit_code):
    splitkit.split(SAMPLE, keys=KEYS)

    result = run_cli_with_redirection(arguments, redirection)

    assert result.returncode == expected_exit_code
    if expected_exit_code and "2>" not in redirection:
        assert result.stderr.startswith("splitkit: Cannot write the result to standard output")
        assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("module", ["typer", "rich", "polars"])
def test_cli_exits_2_on_failed_import(module):
    result = run_cli_after_setup(f"sys.modules[{module!r}] = None", "check")

    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert module in result.stderr


def test_cli_exits_2_on_failure_while_reporting_error():
    result = run_cli_after_setup(
        "import splitkit.cli.runner as runner; runner.escape_control_characters = None", "check", "missing"
    )

    assert result.returncode == 2


@pytest.mark.parametrize(
    ("path", "redirection", "expected_message"),
    [
        ("-", "<&-", "Standard input is closed"),
        ("/dev/stdin", "<&-", "Standard input is closed"),
        ("-", "0>file", "Cannot read standard input: Bad file descriptor"),
    ],
)
def test_split_reports_unreadable_stdin(path, redirection, expected_message):
    result = run_cli_with_redirection(["split", path, "--no-keys"], redirection)

    assert result.returncode == 2
    assert expected_message in result.stderr


def test_split_reads_non_blocking_stdin_to_end():
    with subprocess.Popen(
        [*COMMAND, "split", "-", "--keys", "id", "--quiet"],
        stdin=subprocess.PIPE,
        preexec_fn=lambda: os.set_blocking(0, False),
        bufsize=0,
    ) as process:
        for line in CSV_CONTENT.splitlines(keepends=True):
            process.stdin.write(line)

    assert splitkit.report("splits").rows == 50_000


@pytest.mark.parametrize("signal_number", TERMINATION_SIGNALS)
def test_signal_removes_copy_of_open_pipe(signal_number):
    with start_split_on_open_pipe(signal_number, signal.SIG_DFL) as process:
        assert os.listdir("temporary")

        process.send_signal(signal_number)

        assert (process.wait(timeout=60), process.stderr.read()) == (128 + signal_number, b"")
    assert (os.listdir(), os.listdir("temporary")) == (["temporary"], [])


@pytest.mark.parametrize("signal_number", TERMINATION_SIGNALS)
def test_split_ignores_signal_ignored_by_parent(signal_number):
    with start_split_on_open_pipe(signal_number, signal.SIG_IGN) as process:
        process.send_signal(signal_number)
        process.communicate(timeout=60)

    assert process.returncode == 0
    assert splitkit.report("splits").rows == 50_000


def test_split_removes_staging_directory_despite_repeated_signal():
    setup_code = """
def send_signal(event, arguments):
    if event in ("os.rename", "shutil.rmtree") and "/splits/" in str(arguments[0]):
        signal.raise_signal(signal.SIGTERM)
sys.addaudithook(send_signal)
"""
    result = run_cli_after_setup(setup_code, "split", SAMPLE, "--keys", "title")

    assert (result.returncode, result.stderr, os.listdir()) == (143, "", [])


@pytest.mark.parametrize(
    ("statement", "expected_exit_code"),
    [("signal.raise_signal(signal.SIGTERM)", 143), ("raise splitkit.SplitkitError('Failed.')", 2), ("1 / 0", 2)],
)
def test_cli_prints_exception_notes(statement, expected_exit_code):
    setup_code = f"""
def raise_with_note(*arguments, **keywords):
    try:
        {statement}
    except BaseException as error:
        error.add_note("Delete train.csv.")
        raise
splitkit.check = raise_with_note
"""
    result = run_cli_after_setup(setup_code, "check")

    assert result.returncode == expected_exit_code
    assert result.stderr.endswith("splitkit: Delete train.csv.\n")
