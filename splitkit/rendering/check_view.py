"""The terminal view of a `Check`: a table of the files, examples of each leak, and the conclusion."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from splitkit.rendering.split_view import (
    render_distribution_verdict,
    render_headline,
    render_ignored_values,
    render_similarity,
    render_size_histograms,
)
from splitkit.rendering.text import format_percent, render_notes, render_table, render_text, truncate_text
from splitkit.results.check_report import Check, KeyLeak, SimilarLeakExample

MAX_FILE_LABEL_WIDTH = 24


def render_check(check: Check) -> Iterator[RenderableType]:
    """Render `check`. The conclusion comes last, so that it stays on the screen."""
    yield render_headline(check.rows, check.components, check.keys)
    yield Text()
    rows = [
        [
            truncate_text(label, MAX_FILE_LABEL_WIDTH, prefer_end=True),
            f"{file.rows:,}",
            format_percent(file.share),
            format_percent(file.component_share),
            f"{file.rows_without_value:,}" if check.keys else "",
            f"{file.leaked_rows:,}" if check.keys else "",
        ]
        for label, file in check.files.items()
    ]
    yield render_table(["file", "rows", "of rows", "of components", "no value", "leaked"], rows)
    if check.keys and not check.time:
        yield from render_size_histograms({label: file.sizes for label, file in check.files.items()})
        yield render_distribution_verdict(check.distribution)
    yield from render_ignored_values(check.ignored)
    yield from render_similarity(check.near)
    for label, file in check.files.items():
        if file.warm_rows:
            yield render_text(f"{file.warm_rows:,} rows of {label} are warm, as marked.")
        for key, leak in file.keys.items():
            if leak.leaked_rows:
                yield from _render_key_leak(label, key, leak)
    yield from render_notes(check.notes)
    yield Text()
    yield from _render_conclusion(check)


def _render_key_leak(file_label: str, key: str, leak: KeyLeak) -> Iterator[Text]:
    """Render how many rows of one file leak by `key`, and the examples."""
    row_counts_by_cause = {"after folding": leak.only_after_folding, "by similarity": leak.only_by_similarity}
    detail = "".join(f", {count:,} of them only {cause}" for cause, count in row_counts_by_cause.items() if count)
    yield Text()
    yield render_text(f"{file_label}: {leak.leaked_rows:,} row(s) share a value of {key}{detail}", "bold")
    for example in leak.examples:
        other_label = truncate_text(example.other_file, MAX_FILE_LABEL_WIDTH, prefer_end=True)
        location = f"row {example.row:,} and row {example.other_row:,} of {other_label}"
        if isinstance(example, SimilarLeakExample):
            yield Text(f"  {location}, at {example.score:.2f}:")
            yield Text(f"    {truncate_text(example.value, 74)}\n    {truncate_text(example.other_value, 74)}")
        else:
            yield Text(f"  {location}: {truncate_text(example.value, 34)}")


def _render_conclusion(check: Check) -> Iterator[Text]:
    """Render each kind of leak, or else how much the absence of a leak proves."""
    files = list(check.files.values())
    if leaked_row_count := sum(file.leaked_rows for file in files):
        # The first file has no earlier one, so its rows cannot leak.
        later_row_count = sum(file.rows for file in files[1:])
        yield Text(
            f"Leak: {leaked_row_count:,} of {later_row_count:,} rows "
            f"({format_percent(leaked_row_count / later_row_count)}) share a value with an earlier file.",
            "bold red",
        )
    for label, file in check.files.items():
        if file.early_rows:
            yield render_text(
                f"Leak: by {check.time}, {file.early_rows:,} row(s) of {label} come before the end of an earlier file.",
                "bold red",
            )
    if check.leak:
        return
    uncompared_row_count = sum(file.rows_without_value for file in files)
    if check.problems:
        yield Text("The directory differs from its manifest, so the split cannot be verified.", "bold red")
    elif not check.keys and not check.time:
        yield Text("This split has no keys, so no rows were compared.", "bold")
    elif check.keys and uncompared_row_count:
        yield Text(f"No leak. {uncompared_row_count:,} row(s) had no value to compare.", "bold green")
    else:
        yield Text("No leak.", "bold green")
