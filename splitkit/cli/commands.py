"""The Typer application and its four commands.

A command only declares its parameters, and its docstring is its help text. `run_command` reads the parsed values from
the context, and passes them as keywords to the public function of the same name.
"""

from typing import Annotated

import typer

import splitkit
from splitkit.cli import flags
from splitkit.cli.process import CommandExit

# The import is lazy so that --help does not wait for Polars, NumPy or Arrow.
lazy from splitkit.cli.runner import run_command

app = typer.Typer(
    help="Split large tables into train and test sets: no leak, the exact share, no size bias.",
    epilog="Example: splitkit split data.parquet --keys title,thumb --test 0.2",
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"splitkit {splitkit.__version__}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(epilog="Example: splitkit split data.parquet --keys title,thumb --test 0.2")
def split(
    context: typer.Context,
    inputs: Annotated[list[str], typer.Argument(help="Files, folders, globs, URLs, or - for standard input.")],
    keys: flags.KeysOption = None,
    no_keys: flags.NoKeysOption = False,
    test: flags.TestSizeOption = None,
    val: flags.ValidationSizeOption = None,
    out: flags.OutputDirectoryOption = "splits",
    force: flags.ForceOption = False,
    seed: flags.SeedOption = None,
    exact: flags.ExactOption = None,
    ignore: flags.IgnoreOption = None,
    list_columns: flags.ListColumnOption = None,
    list_separator: flags.ListSeparatorOption = None,
    extract: flags.ExtractOption = None,
    near: flags.NearOption = None,
    files: flags.FilesOption = None,
    giant: flags.GiantOption = None,
    stratify: flags.StratifyOption = None,
    folds: flags.FoldsOption = None,
    train: flags.TrainSizeOption = None,
    warm: flags.WarmOption = None,
    keep: flags.KeepOption = None,
    allow_missing: flags.AllowMissingOption = False,
    time: flags.TimeColumnOption = None,
    since: flags.SinceOption = None,
    gap: flags.GapOption = None,
    time_format: flags.TimeFormatOption = None,
    format: flags.FormatOption = None,
    compression: flags.CompressionOption = None,
    shards: flags.ShardsOption = None,
    component_column: flags.ComponentColumnOption = None,
    client: flags.SchedulerOption = None,
    plot: flags.PlotOption = None,
    json: flags.JsonOption = False,
    quiet: flags.QuietOption = False,
    separator: flags.SeparatorOption = None,
    header: flags.HeaderOption = None,
    quotes: flags.QuotesOption = None,
    encoding: flags.EncodingOption = None,
    text: flags.TextColumnOption = None,
) -> None:
    """Split a table so that rows linked by any key stay on one side.

    Reads the input twice. Memory follows the number of rows, not their size.
    """
    raise CommandExit(run_command(context))


@app.command(epilog="Example: splitkit report data.parquet")
def report(
    context: typer.Context,
    inputs: Annotated[list[str] | None, typer.Argument(help="A split's folder (default splits), or data.")] = None,
    keys: flags.KeysOption = None,
    no_keys: flags.NoKeysOption = False,
    exact: flags.ExactOption = None,
    ignore: flags.IgnoreOption = None,
    list_columns: flags.ListColumnOption = None,
    list_separator: flags.ListSeparatorOption = None,
    extract: flags.ExtractOption = None,
    near: flags.NearOption = None,
    files: flags.FilesOption = None,
    plot: flags.PlotOption = None,
    json: flags.JsonOption = False,
    quiet: flags.QuietOption = False,
    separator: flags.SeparatorOption = None,
    header: flags.HeaderOption = None,
    quotes: flags.QuotesOption = None,
    encoding: flags.EncodingOption = None,
    text: flags.TextColumnOption = None,
) -> None:
    """Find the columns that could be keys, look at given --keys, or print a split's report again."""
    raise CommandExit(run_command(context))


@app.command(epilog="Example: splitkit check train.csv test.csv --keys title,thumb")
def check(
    context: typer.Context,
    inputs: Annotated[
        list[str] | None, typer.Argument(help="A split's folder (default splits), or two or more files.")
    ] = None,
    keys: flags.KeysOption = None,
    out: flags.LeakDirectoryOption = None,
    clean: flags.CleanDirectoryOption = None,
    force: flags.ForceOption = False,
    exact: flags.ExactOption = None,
    ignore: flags.IgnoreOption = None,
    list_columns: flags.ListColumnOption = None,
    list_separator: flags.ListSeparatorOption = None,
    extract: flags.ExtractOption = None,
    near: flags.NearOption = None,
    files: flags.FilesOption = None,
    time: flags.TimeOrderOption = None,
    time_format: flags.TimeFormatOption = None,
    client: flags.SchedulerOption = None,
    plot: flags.PlotOption = None,
    json: flags.JsonOption = False,
    quiet: flags.QuietOption = False,
    separator: flags.SeparatorOption = None,
    header: flags.HeaderOption = None,
    quotes: flags.QuotesOption = None,
    encoding: flags.EncodingOption = None,
    text: flags.TextColumnOption = None,
) -> None:
    """Audit a split made by any tool. Exits 1 on a leak.

    Each file is compared with those before it.
    """
    raise CommandExit(run_command(context))


@app.command(epilog="Example: splitkit score predictions.parquet --truth y --pred p --keys title,thumb --metric rmse")
def score(
    context: typer.Context,
    inputs: Annotated[list[str], typer.Argument(help="Files with truth and predictions.")],
    truth: flags.TruthOption,
    pred: flags.PredictionOption,
    metric: flags.MetricOption = None,
    keys: flags.KeysOption = None,
    positive: flags.PositiveOption = None,
    by: flags.SliceColumnOption = None,
    margin: flags.MarginOption = None,
    resamples: flags.ResamplesOption = 1000,
    confidence: flags.ConfidenceOption = 0.95,
    seed: flags.SeedOption = None,
    exact: flags.ExactOption = None,
    ignore: flags.IgnoreOption = None,
    list_columns: flags.ListColumnOption = None,
    list_separator: flags.ListSeparatorOption = None,
    extract: flags.ExtractOption = None,
    near: flags.NearOption = None,
    files: flags.FilesOption = None,
    json: flags.JsonOption = False,
    quiet: flags.QuietOption = False,
    separator: flags.SeparatorOption = None,
    header: flags.HeaderOption = None,
    quotes: flags.QuotesOption = None,
    encoding: flags.EncodingOption = None,
    text: flags.TextColumnOption = None,
) -> None:
    """Score predictions, with error bars that allow for related rows."""
    raise CommandExit(run_command(context))
