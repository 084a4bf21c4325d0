"""Runs a parsed command: calls the public function of its name, prints the result or error, and picks the exit code."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import typer
from rich.console import Console, RenderableType
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

import splitkit
from splitkit.cli.process import (
    EXIT_FAILURE,
    EXIT_LEAK,
    EXIT_SUCCESS,
    SIGNAL_HANDLER,
    describe_crash,
    restore_sigint_handler,
)
from splitkit.cli.suggestions import build_split_command, format_input_arguments
from splitkit.config.split_sizes import UNUSED
from splitkit.core.progress import LOGGER
from splitkit.errors import InvalidOptionError, SplitkitError
from splitkit.rendering.check_view import render_check
from splitkit.rendering.plots import plot_component_sizes, validate_plot_path
from splitkit.rendering.profile_view import render_profile
from splitkit.rendering.score_view import render_score
from splitkit.rendering.split_view import render_giant, render_report
from splitkit.rendering.text import escape_control_characters
from splitkit.results.check_report import Check
from splitkit.results.profile_report import Profile
from splitkit.results.score_report import Score
from splitkit.results.split_report import GiantError, Report


def run_command(context: typer.Context) -> int:
    """Run the command that `context` holds, report any failure on stderr, and return the exit code."""
    try:
        restore_sigint_handler()
        return _execute_command(context)
    except BaseException as error:  # A panic in Polars is not an Exception.
        try:
            if not SIGNAL_HANDLER.signal_number:
                _report_failure(error, context)
        finally:
            for note in getattr(error, "__notes__", ()):
                _print_error(note)
        return EXIT_FAILURE


def _execute_command(context: typer.Context) -> int:
    """Call the public function with the command's options, print its result, and return the exit code."""
    options = {name: value for name, value in context.params.items() if value is not None and value != ()}
    inputs = options.pop("inputs", None) or ["splits"]
    prints_json, is_quiet = options.pop("json"), options.pop("quiet")
    options["list"] = options.pop("list_columns", None)
    if plot_path := options.pop("plot", None):
        validate_plot_path(Path(plot_path), options.get("out"))

    with _show_progress_bar() if sys.stderr.isatty() and not is_quiet else nullcontext():
        result = getattr(splitkit, str(context.command.name))(inputs, **options)

    if plot_path:
        _plot_result(result, Path(plot_path))
    if prints_json:
        _print_json(result.to_dict())
    elif not is_quiet:
        _print_renderables(_render_result(result, context), sys.stdout)
    if not isinstance(result, Check):
        return EXIT_SUCCESS
    for problem in result.problems:
        _print_error(f"{problem} Restore the directory, or make the split again.")
    if result.leak:
        return EXIT_LEAK
    return EXIT_FAILURE if result.problems else EXIT_SUCCESS


def _report_failure(error: BaseException, context: typer.Context) -> None:
    """Print `error` on stderr, and with --json also as an object on stdout."""
    message = error.cli_message if isinstance(error, SplitkitError) else describe_crash(error)
    json_content: dict[str, Any] = {"error": message}
    if isinstance(error, GiantError):
        _print_renderables(render_giant(error.giant, partial(build_split_command, context)), sys.stderr)
        json_content["giant"], message = error.giant.to_dict(), "Nothing was written."
    _print_error(message)
    if context.params["json"]:
        _print_json(json_content)


def _plot_result(result: Report | Check | Profile, path: Path) -> None:
    """Plot the component sizes of each split or checked file, or of the whole table if it is not split."""
    if isinstance(result, Profile):
        raise InvalidOptionError(t"--plot needs keys, since it plots component sizes.", t"Add --keys, or drop --plot.")
    subsets = result.files if isinstance(result, Check) else result.splits
    histograms = {name: subset.sizes for name, subset in subsets.items() if name != UNUSED}
    plot_component_sizes(histograms or {"all": result.components.sizes}, result.near, path)


def _render_result(result: Report | Check | Profile | Score, context: typer.Context) -> Iterator[RenderableType]:
    if isinstance(result, Profile):
        yield from render_profile(result, ["splitkit", "split", *format_input_arguments(context)])
    elif isinstance(result, Check):
        yield from render_check(result)
    elif isinstance(result, Score):
        yield from render_score(result)
    else:
        yield from render_report(result)
        if result.giant:
            yield ""
            yield from render_giant(result.giant, partial(build_split_command, context))


class ProgressBarHandler(logging.Handler):
    """Draws the records of `report_progress` as one bar, which restarts when the stage or its total changes."""

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress = progress
        self._stage_and_total: tuple[str, int | None] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        stage, completed_rows, total_rows = (vars(record)[name] for name in ("stage", "completed_rows", "total_rows"))
        if (stage, total_rows) != self._stage_and_total:
            self._stage_and_total = stage, total_rows
            for task_id in self._progress.task_ids:
                self._progress.remove_task(task_id)
            self._progress.add_task(stage, total=total_rows)
        self._progress.update(self._progress.task_ids[0], completed=completed_rows)


@contextmanager
def _show_progress_bar() -> Iterator[None]:
    """Show a progress bar on stderr during the `with` block, and erase it afterwards."""
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        handler = ProgressBarHandler(progress)
        LOGGER.setLevel(logging.DEBUG)
        LOGGER.addHandler(handler)
        try:
            yield
        finally:
            LOGGER.removeHandler(handler)


def _print_renderables(renderables: Iterable[RenderableType], stream: TextIO) -> None:
    """Write `renderables` to `stream`, without the trailing spaces with which Rich pads the rows of a table."""
    console = Console(file=stream, highlight=False, markup=False, emoji=False)
    with console.capture() as capture:
        for renderable in renderables:
            # A command must stay on one line to be pasted.
            console.print(renderable, soft_wrap=bool(getattr(renderable, "no_wrap", False)))
    stream.write("".join(line.rstrip(" ") + "\n" for line in capture.get().split("\n")[:-1]))


def _print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def _print_error(message: str) -> None:
    print(f"splitkit: {escape_control_characters(message)}", file=sys.stderr)
