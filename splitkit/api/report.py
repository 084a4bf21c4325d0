"""The public function `report`."""

from splitkit.config.resolution import parse_options
from splitkit.config.validation import ColumnEntries, ColumnNames, DataArgument, reject_unknown_keywords
from splitkit.execution.run_context import list_inputs
from splitkit.profiling.commands import report_inputs
from splitkit.results.profile_report import Profile
from splitkit.results.split_report import Report


@reject_unknown_keywords
def report(
    source: DataArgument = "splits",
    *,
    keys: ColumnNames | None = None,
    no_keys: bool = False,
    exact: ColumnNames | None = None,
    ignore: ColumnEntries | None = None,
    list: ColumnNames | None = None,
    list_separator: str | None = None,
    extract: ColumnEntries | None = None,
    near: ColumnEntries | None = None,
    files: ColumnNames | None = None,
    separator: str | None = None,
    header: bool | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    text: ColumnNames | None = None,
) -> Report | Profile:
    """Return the report of the split in a directory, or examine files or a frame that are not split yet.

        splitkit.report("splits")
        splitkit.report("data.parquet")
        splitkit.report("data.parquet", keys=["title", "thumb"])

    The options are those of `splitkit.split`.

    Returns:
        The report. A giant is returned in its `giant`, not raised.
        For data without keys, a `Profile`: the columns that could link rows, and the options of a split.

    Raises:
        SplitkitError: An option or the input is at fault.
    """
    return report_inputs(list_inputs(source), parse_options(locals()))
