"""The public function `check`."""

from splitkit.auditing.pipeline import check_inputs
from splitkit.config.resolution import parse_options
from splitkit.config.validation import (
    ColumnEntries,
    ColumnNames,
    DataArgument,
    reject_unknown_keywords,
)
from splitkit.execution.run_context import list_inputs
from splitkit.results.check_report import Check
from splitkit.storage.location import PathArgument


@reject_unknown_keywords
def check(
    sources: DataArgument = "splits",
    *more: DataArgument,
    keys: ColumnNames | None = None,
    no_keys: bool = False,
    exact: ColumnNames | None = None,
    ignore: ColumnEntries | None = None,
    list: ColumnNames | None = None,
    list_separator: str | None = None,
    extract: ColumnEntries | None = None,
    near: ColumnEntries | None = None,
    files: ColumnNames | None = None,
    time: str | None = None,
    time_format: str | None = None,
    out: PathArgument | None = None,
    clean: PathArgument | None = None,
    force: bool = False,
    client: object = None,
    separator: str | None = None,
    header: bool | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    text: ColumnNames | None = None,
) -> Check:
    """Audit a split directory, or files or frames from any tool. Each is compared with those before it.

        splitkit.check(["train.csv", "test.csv"], keys=["title", "thumb"]).leak

    Args:
        sources: A split's directory, whose stored options the given ones add to, or two or more files or frames.
        time: Rows from before the end of an earlier file, by this column, leak too.
        out: Write the leaking rows to this directory.
        clean: Write each file without its leaking rows to this directory.
        force: Replace earlier output there.

    The other options are those of `splitkit.split`.

    Returns:
        The findings. A leak is returned in `leak`, not raised.

    Raises:
        SplitkitError: An option or an input is at fault, or the files cannot be compared.
    """
    return check_inputs([*list_inputs(sources), *list_inputs(more)], parse_options(locals()), out, clean, force, client)
