"""The public function `split`."""

from splitkit.config.resolution import parse_options
from splitkit.config.validation import (
    CodecName,
    ColumnEntries,
    ColumnNames,
    DataArgument,
    GiantChoice,
    OutputFormatName,
    SizeArgument,
    TimeArgument,
    reject_unknown_keywords,
)
from splitkit.results.split_report import Report
from splitkit.splitting.commands import split_table
from splitkit.storage.location import PathArgument


@reject_unknown_keywords
def split(
    inputs: DataArgument,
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
    test: SizeArgument | None = None,
    val: SizeArgument | None = None,
    train: SizeArgument | None = None,
    folds: int | None = None,
    stratify: ColumnNames | None = None,
    warm: SizeArgument | None = None,
    giant: GiantChoice | None = None,
    keep: PathArgument | None = None,
    allow_missing: bool = False,
    seed: int | None = None,
    time: str | None = None,
    time_format: str | None = None,
    since: TimeArgument | None = None,
    gap: str | float | None = None,
    out: PathArgument = "splits",
    force: bool = False,
    format: OutputFormatName | None = None,
    compression: CodecName | None = None,
    shards: bool | None = None,
    component_column: str | None = None,
    client: object = None,
    separator: str | None = None,
    header: bool | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    text: ColumnNames | None = None,
) -> Report:
    """Split a table into the directory `out`, so that rows linked by any key stay in one split.

        splitkit.split("data.parquet", keys=["title", "thumb"], test=0.2)

    An option left at None takes its default, or with `keep` the setting of the previous split.

    Args:
        inputs: Files, directories, globs or URLs that form one table, or a Polars, pandas or Arrow table.
        keys: The columns that link rows. "a=b" share their values, "a+b" form one, and "*" is the whole row.
        no_keys: Treat every row as independent.
        exact: Key columns whose spellings stay apart.
        ignore: Placeholders that link nothing, as "column=value" or {column: values}.
        list: Text columns to read as lists.
        list_separator: What stands between their items. Default a comma.
        extract: Key on a part of each value, as "column=pattern" or {column: pattern}.
        near: Key columns whose similar values link too, as "column", "column=0.8" or {column: threshold}.
        files: Key columns that name local files, which match by their contents.
        test: A share (0.2, "20%") or a number of rows. Default 0.2, or none with `folds`.
        val: The same, for a validation set.
        train: The same, for a training set smaller than what remains.
        folds: Write so many folds in place of train.
        stratify: Columns whose classes each get the same share.
        warm: The share of test rows that have a key value in train. With `time`, also "natural".
        giant: What to do with a component that is too large to be sampled.
        keep: The directory of a previous split, whose rows stay in their splits.
        allow_missing: Let `keep` go on although most of its rows are not in the input.
        seed: Default 0.
        time: Hold out the latest rows by this column.
        time_format: How it spells times, in strftime's codes. Default: the one usual spelling that fits.
        since: Start the test period at this time.
        gap: Exclude the rows this long before each held-out period, as in "7d".
        out: A directory or URL.
        force: Replace an earlier split there.
        format: Default "parquet".
        compression: Default "zstd" for Parquet, and "none" for text.
        shards: Write a directory of shards for each split.
        component_column: Add each row's component id under this name.
        client: A Dask client, a Dask cluster, or the address of a scheduler.
        separator: Of a CSV input. Default: found from the header.
        header: Whether a CSV input has one.
        quotes: Whether quotes enclose the fields of a CSV input.
        encoding: Of a text input. Default UTF-8.
        text: Columns to read as text.

    Returns:
        The report, which the directory's manifest holds too.

    Raises:
        GiantError: A component is too large, and `giant` was not chosen.
        SplitkitError: The job cannot be done. Nothing is published.
    """
    return split_table(inputs, parse_options(locals()), keep, allow_missing, out, force, client)
