"""The terminal view of a `Report` and of a `Giant`. The view of a check reuses the public sections."""

from collections.abc import Callable, Iterator
from posixpath import basename

from rich.console import RenderableType
from rich.text import Text

from splitkit.config.split_sizes import UNUSED
from splitkit.rendering.text import (
    format_percent,
    render_command,
    render_notes,
    render_table,
    render_text,
    truncate_text,
)
from splitkit.results.common import ComponentStatistics, DistributionVerdict, SimilarityStatistics, SimilarPair
from splitkit.results.split_report import AccuracyMargin, Giant, Report, StratificationStatistics, TimeStatistics

# These limits fit the tables into a terminal of 80 columns.
MAX_SPLIT_COLUMN_COUNT = 5
MAX_HISTOGRAM_WIDTH = 68
MAX_CLASS_LABEL_WIDTH = 28

MAX_CLASS_COUNT = 5
MAX_PAIR_COUNT = 3
MIN_GIANT_VALUE_COUNT = 5
# The character at index `i` fills `i` eighths of a cell.
_PARTIAL_BLOCKS = " ▏▎▍▌▋▊▉"

_UNUSED_CAUSE_DESCRIPTIONS = frozendict(
    no_time="have no time",
    gap="lie in a gap",
    before_train="come before train",
    familiar="share a value with an earlier split (--warm natural keeps them)",
    thinned="were thinned out for --warm",
)
_SIMILARITY_METRIC_DESCRIPTIONS = frozendict(
    text="short text, by its character trigrams",
    documents="documents, by their word trigrams",
    images="images",
    vectors="vectors, by their cosine",
)
_GIANT_STRUCTURE_DESCRIPTIONS = frozendict(
    chain="Similar values hold it together, as a chain: each is like the next, but few are like each other.",
    template="Similar values hold it together: they fill in one template, so most are like each other.",
)


def render_report(report: Report) -> Iterator[RenderableType]:
    """Render the report of a split, or of a table that has keys but is not split. `report.giant` is not included."""
    yield render_headline(report.rows, report.components, report.keys)
    if report.splits:
        yield Text()
        yield _render_split_table(report)
    if report.time:
        yield from _render_periods(report.time)
    elif report.keys:
        yield from _render_component_sizes(report)
    yield from _render_warm_rows(report)
    for key, rows_per_value in report.rows_per_value.items():
        averages = ", ".join(f"{average:,.1f} in {name}" for name, average in rows_per_value.items())
        yield render_text(f"Rows per value of {key} in the giant: {averages}.")
    yield from render_ignored_values(report.ignored)
    yield from _render_stratification(report)
    if report.near:
        yield Text(f"{report.linked_by_similarity:,} row(s) are linked by similarity alone.")
        yield from render_similarity(report.near)
    if report.margins:
        yield Text()
        rows = [
            [percentage, f"{report.rows * int(percentage.removesuffix('%')) // 100:,}", _format_margin(margin)]
            for percentage, margin in report.margins.items()
        ]
        yield render_table(["test share", "rows", "margin*"], rows)
    yield Text("* 95% margin of an accuracy, in points: independent rows to identical ones.", "dim")
    yield from render_notes(report.notes)


def render_headline(row_count: int, components: ComponentStatistics, keys: list[str]) -> Text:
    key_description = f"by {', '.join(keys)}" if keys else "(no keys)"
    noun = "component" if components.count == 1 else "components"
    return render_text(f"{row_count:,} rows in {components.count:,} {noun} {key_description}", "bold")


def _render_split_table(report: Report) -> RenderableType:
    """Render one row per split. A time split does not sample components, so it has no component columns."""
    component_headers = [] if report.time else ["of components", "mean size"]
    rows = []
    for name, split in report.splits.items():
        cells = [name, f"{split.rows:,}", format_percent(split.asked), format_percent(split.kept_share or None)]
        if component_headers:
            cells += ["", ""] if name == UNUSED else [format_percent(split.component_share), f"{split.mean_size:,.2f}"]
        rows.append([*cells, _format_margin(split.margin)])
    return render_table(["split", "rows", "asked", "of rows", *component_headers, "margin*"], rows)


def _format_margin(margin: AccuracyMargin | None) -> str:
    """Format `margin` in percentage points, as a range unless both bounds round to the same number."""
    if not margin:
        return ""
    decimal_count = 1 if margin.low >= 0.005 else 2
    low, high = (f"{100 * bound:.{decimal_count}f}" for bound in (margin.low, margin.high))
    return f"±{low}" if low == high else f"±{low} to {high}"


def _render_warm_rows(report: Report) -> Iterator[Text]:
    caveat = "" if report.time else " Its component figures omit them."
    for name, split in report.splits.items():
        if warm_count := split.warm_rows:
            yield Text(f"{warm_count:,} rows of {name} ({format_percent(warm_count / split.rows)}) are warm.{caveat}")


def render_ignored_values(row_counts_by_entry: dict[str, dict[str, int]]) -> Iterator[Text]:
    """Render, for each --ignore entry, how many rows of each split or file have its value."""
    for entry, row_counts in row_counts_by_entry.items():
        counts_text = ", ".join(f"{row_count:,} in {name}" for name, row_count in row_counts.items())
        yield render_text(f"Rows with the ignored {truncate_text(entry, 48)}: {counts_text}.")


def _render_component_sizes(report: Report) -> Iterator[RenderableType]:
    """Render the size histograms, the largest components and the leak of a random split."""
    histograms = {name: split.sizes for name, split in report.splits.items() if name != UNUSED}
    yield from render_size_histograms(histograms or {"components": report.components.sizes})
    if report.distribution:
        yield render_distribution_verdict(report.distribution)
    largest_components = ", ".join(
        f"{component.rows:,} ({component.split})" if component.split else f"{component.rows:,}"
        for component in report.largest[:4]
    )
    yield Text(f"Largest components: {largest_components}.")
    yield Text(f"In a plain random split, {format_percent(report.random_leak)} of the test rows would leak into train.")


def render_size_histograms(histograms: dict[str, dict[str, int]]) -> list[RenderableType]:
    """Render one column of bars per split or file, between blank lines. Of too many, show the first ones and the last.

    Args:
        histograms: The component count by split or file, and then by size range. All have the same size ranges.
    """
    names = list(histograms)
    columns = {name: histograms[name] for name in (*names[: MAX_SPLIT_COLUMN_COUNT - 1], names[-1])}
    column_width = min(28, MAX_HISTOGRAM_WIDTH // len(columns) - 2)
    rows: list[list[str | Text]] = [
        [size_range, *(_render_bar(histogram, size_range, column_width) for histogram in columns.values())]
        for size_range in histograms[names[0]]
        if any(histogram[size_range] for histogram in columns.values())
    ]
    headers = ["size", *(truncate_text(name, column_width, prefer_end=True) for name in columns)]
    return [Text(), render_table(headers, rows, left_aligned=range(len(headers))), Text()]


def _render_bar(histogram: dict[str, int], size_range: str, column_width: int) -> Text:
    """Render the fraction of the components that are in `size_range`, as a percentage and a bar."""
    fraction = histogram[size_range] / max(1, sum(histogram.values()))
    label = f"{format_percent(fraction) if fraction else '-':>6} "
    full_cell_count, eighth_count = divmod(round(fraction * (column_width - len(label)) * 8), 8)
    return Text.assemble(label, (("█" * full_cell_count + _PARTIAL_BLOCKS[eighth_count]).rstrip(), "cyan"))


def render_distribution_verdict(distribution: DistributionVerdict) -> Text:
    if distribution.verdict == "does not apply":
        return Text("The sides are no random draw, so their size distributions need not agree.")
    if distribution.verdict == "too few to tell":
        return Text("Do the size distributions agree? Components are too few to tell.")
    statistics = f"distance {distribution.distance:.2f}, mean sizes {distribution.mean_ratio:.2f}x apart"
    color = "green" if distribution.verdict == "agree" else "red"
    return Text(f"The size distributions {distribution.verdict} ({statistics}).", color)


def _render_periods(time: TimeStatistics) -> Iterator[RenderableType]:
    """Render the periods of a time split, their overlap with earlier splits, and the unused rows by cause."""
    rows = [
        [name, f"{period.rows:,}", period.start, period.end, period.dates or ""]
        for name, period in time.periods.items()
    ]
    yield Text()
    yield render_table([f"by {time.column}", "rows", "from", "to", ""], rows, left_aligned=(0, 2, 3, 4))
    yield Text()
    for name, period in time.periods.items():
        if period.familiar:
            by_key = [f"{format_percent(overlap.share)} by {key}" for key, overlap in period.familiar_by_key.items()]
            detail = f": {', '.join(by_key)}" if len(by_key) > 1 else ""
            percentage = format_percent(period.familiar.share)
            yield render_text(
                f"{period.familiar.rows:,} rows of the {name} period ({percentage}) are familiar{detail}."
            )
    for cause, row_count in time.unused.items():
        if row_count:
            yield Text(f"{row_count:,} unused row(s) {_UNUSED_CAUSE_DESCRIPTIONS[cause]}.")


def _render_stratification(report: Report) -> Iterator[RenderableType]:
    """Render how well each --stratify column is balanced over the splits."""
    split_row_counts = {name: split.rows for name, split in report.splits.items() if name != UNUSED}
    for column, statistics in report.strata.items():
        noun = "quantile ranges" if statistics.by_quantiles else "classes"
        hint = " If its values are classes, name it in --text." if statistics.by_quantiles else ""
        yield Text()
        yield render_text(
            f"Stratified by {column}: {len(statistics.classes):,} {noun}, "
            f"the common ones within {100 * statistics.largest_gap:.2f} points of the share.{hint}"
        )
        if statistics.components_of_rarest:
            yield from _render_rarest_classes(statistics, list(split_row_counts), has_keys=bool(report.keys))
        if report.rows_per_value:  # Only a split whose giant component was cut has these.
            yield from _render_most_skewed_classes(statistics, split_row_counts)
    if report.strata:
        yield Text()


def _render_rarest_classes(
    statistics: StratificationStatistics, split_names: list[str], *, has_keys: bool
) -> Iterator[RenderableType]:
    """Render the row count of the rarest classes in each split, and their component count if `has_keys`."""
    cell_format = "{0:,} ({1:,})" if has_keys else "{0:,}"
    cells_by_class = {
        label: [cell_format.format(statistics.classes[label][name], component_counts[name]) for name in split_names]
        for label, component_counts in statistics.components_of_rarest.items()
    }
    yield Text("Rows (components) of the rarest classes:" if has_keys else "Rows of the rarest classes:")
    yield _render_class_table(cells_by_class, split_names)


def _render_most_skewed_classes(
    statistics: StratificationStatistics, split_row_counts: dict[str, int]
) -> Iterator[RenderableType]:
    """Render the classes whose fraction of a split's rows has the widest range over the splits."""
    fractions = {
        label: [class_row_counts[name] / max(row_count, 1) for name, row_count in split_row_counts.items()]
        for label, class_row_counts in statistics.classes.items()
    }
    labels = sorted(fractions, key=lambda label: max(fractions[label]) - min(fractions[label]), reverse=True)
    cells_by_class = {label: list(map(format_percent, fractions[label])) for label in labels[:MAX_CLASS_COUNT]}
    yield Text("After the cut, these classes differ most in their share of each side's rows:")
    yield _render_class_table(cells_by_class, list(split_row_counts))


def _render_class_table(cells_by_class: dict[str, list[str]], split_names: list[str]) -> RenderableType:
    """Render one row per class and one column per split, or the transpose if the splits would not fit."""
    labels = [truncate_text(label, MAX_CLASS_LABEL_WIDTH) for label in cells_by_class]
    if len(split_names) > MAX_SPLIT_COLUMN_COUNT:
        return render_table(["split", *labels], zip(split_names, *cells_by_class.values(), strict=True))
    rows = [[label, *cells] for label, cells in zip(labels, cells_by_class.values(), strict=True)]
    return render_table(["class", *split_names], rows)


def render_similarity(statistics_by_key: dict[str, SimilarityStatistics]) -> Iterator[RenderableType]:
    """Render the metric, the threshold and the lowest-scoring near-duplicate pairs of each --near key."""
    for key, statistics in statistics_by_key.items():
        metric = _SIMILARITY_METRIC_DESCRIPTIONS[statistics.kind]
        pairs_title = "The weakest pairs:" if statistics.weakest else "No pair was found."
        yield Text()
        yield render_text(f"{key} is compared as {metric}, from {statistics.threshold:g}. {pairs_title}")
        for pair in statistics.weakest[:MAX_PAIR_COUNT]:
            yield from _render_pair(pair)
        if statistics.unreadable_rows:
            yield Text(
                f"{statistics.unreadable_rows:,} row(s) have an image that is undecodable or too large, "
                "which matches by its bytes alone."
            )


def _render_pair(pair: SimilarPair) -> Iterator[Text]:
    """Render one line for each row of `pair`, with the score on the first."""
    row_labels = [f"row {row_number:,}" for row_number in pair.rows]
    if pair.files:
        row_labels = [
            f"{truncate_text(basename(path), 14)}:{row_number}"
            for path, row_number in zip(pair.files, pair.rows, strict=True)
        ]
    label_width = max(13, *map(len, row_labels))
    for score_text, row_label, value in zip((f"{pair.score:.2f}", ""), row_labels, pair.values, strict=True):
        yield Text(f"  {score_text:4}  {row_label:{label_width}}  {truncate_text(value, 70 - label_width)}")


def render_giant(giant: Giant, build_command: Callable[[dict[str, list[str]]], list[str]]) -> Iterator[RenderableType]:
    """Render the diagnosis of a giant component, and a command for each remedy.

    Args:
        giant: The diagnosis.
        build_command: Takes the options of a remedy, and returns the user's command with those options replaced.
    """
    yield Text(f"A giant component holds {giant.rows:,} rows, {format_percent(giant.share)} of the table.", "bold red")
    yield Text("It would either swamp the test set or be missing from it.")
    if giant.components > 1:
        yield Text(f"{giant.components - 1:,} more component(s) are larger than the test set.")
    if giant.similarity:
        yield Text(_GIANT_STRUCTURE_DESCRIPTIONS[giant.similarity])
    yield Text()
    if giant.values:
        yield from _render_giant_values(giant)
    if not giant.ways_out:
        yield Text("No option gives a sound split of these keys. Choose other keys, or a larger --test.")
    for remedy in giant.ways_out:
        yield render_text(remedy.reason)
        yield render_command(build_command(remedy.options))


def _render_giant_values(giant: Giant) -> Iterator[RenderableType]:
    """Render the values that link most of the giant component, including all that a remedy would ignore."""
    rows = [
        [
            truncate_text(value.key, 14),
            truncate_text(value.value, 40),
            f"{value.rows:,}",
            f"{value.joins:,}",
            f"{value.largest_without:,}",
        ]
        for value in giant.values[: max(MIN_GIANT_VALUE_COUNT, giant.to_blame)]
    ]
    yield render_table(["key", "value", "rows", "joins", "leaves*"], rows, left_aligned=(0, 1))
    yield Text("* the largest component without this value and those above it", "dim")
    yield Text()
    remaining_row_count = giant.values[-1].largest_without
    if not giant.to_blame and remaining_row_count > giant.rows / 10:
        yield Text(
            f"No few values are to blame: without the top {len(giant.values)}, "
            f"{remaining_row_count:,} rows stay linked."
        )
