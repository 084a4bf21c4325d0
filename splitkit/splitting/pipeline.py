"""The pipeline from an input to a split for each row: scan, link, assign, remove leaks, summarize.

`split`, `assign` and `ComponentKFold` run all stages, and `report --keys` stops before it samples. A plain split uses
none of the lazy imports.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from splitkit.config.options import RunConfig
from splitkit.core.arrays import BoolArray, IntArray, SplitIndexArray
from splitkit.execution.run_context import RunContext
from splitkit.formats.table import ScanRequest, Table, TableSource
from splitkit.graph.row_graph import RowGraph, link_rows
from splitkit.results.split_report import Report
from splitkit.sampling.giant_detection import MIN_GIANT_ROW_COUNT, find_giants
from splitkit.sampling.units import build_sampling_units
from splitkit.scanning.notes import count_ignored_rows
from splitkit.scanning.pipeline import ScannedTables, add_similarity_edges, reject_empty_table, scan_keys
from splitkit.scanning.row_attributes import compute_row_sort_keys, list_path_columns, read_classes, read_times
from splitkit.splitting.plan import Strategy
from splitkit.splitting.sampling_strategy import SamplingStrategy, UnresolvedGiantError
from splitkit.splitting.summary import summarize_table
lazy from splitkit.extensions.incremental.extension import SplitExtension, extend_split
lazy from splitkit.extensions.incremental.history import append_remembered_values
lazy from splitkit.extensions.incremental.previous_split import PreviousSplit
lazy from splitkit.extensions.stratification.class_matrix import Strata
lazy from splitkit.extensions.time_split.strategy import TimeStrategy
lazy from splitkit.splitting.giant_diagnosis import build_giant_error, diagnose_giant

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import
    from splitkit.extensions.incremental.history import History


@dataclass(frozen=True)
class Assignment:
    """The result of the pipeline."""

    table: Table
    row_splits: SplitIndexArray
    """Each row's index among the splits of `report`."""
    warm_mask: BoolArray | None
    component_ids: IntArray | None
    report: Report
    history: History | None


def run_pipeline(
    context: RunContext,
    source: TableSource,
    config: RunConfig,
    previous: PreviousSplit | None = None,
    output_format: str | None = None,
) -> Assignment:
    """Assign each row of `source` to a split.

    Args:
        context: The run.
        source: The input.
        config: The options.
        previous: The split to extend, with --keep.
        output_format: The format in which the caller will write the rows, if it will.
    """
    scanned, graph = scan_and_link(context, source, config, previous, output_format)
    table, counters = scanned.tables[0], graph.hashes.counters.slice_rows(0, graph.row_count)
    if not config.time:  # --time validates the number of rows that have a time
        config.sampling.validate_row_count(table.row_count)
    report, component_sizes = summarize_table(scanned, graph), graph.size_histogram

    extension = extend_split(scanned, graph, previous, config) if previous else None
    strategy = _select_strategy(context, table, config, extension)
    try:
        plan = strategy.assign_rows(graph)
    except UnresolvedGiantError as error:
        raise build_giant_error(diagnose_giant(scanned, graph, config, extension, error.units, error.giants)) from None

    plan = plan.remove_leaks(graph)
    row_splits = plan.row_splits
    history = extension.build_history(graph, row_splits) if extension else None
    del graph  # frees the incidence

    report = plan.extend_report(report, component_sizes)
    report = replace(report, ignored=count_ignored_rows(counters, row_splits, list(report.splits)))
    warm_mask = None if config.warm is None else plan.warm_mask
    component_ids = plan.component_ids if config.component_column else None
    return Assignment(table, row_splits, warm_mask, component_ids, report, history)


def report_components(context: RunContext, source: TableSource, config: RunConfig) -> Report:
    """Report the components of `source`, with the diagnosis of any giant that would stop a split."""
    scanned, graph = scan_and_link(context, source, config)
    report = summarize_table(scanned, graph)
    if report.components.largest <= MIN_GIANT_ROW_COUNT:
        return report
    units = build_sampling_units(graph.components, graph.link_source, config.seed)
    giants = find_giants(units, config.sampling)
    return replace(report, giant=diagnose_giant(scanned, graph, config, None, units, giants)) if giants else report


def scan_and_link(
    context: RunContext,
    source: TableSource,
    config: RunConfig,
    previous: PreviousSplit | None = None,
    output_format: str | None = None,
) -> tuple[ScannedTables, RowGraph]:
    """Run the first two stages. The graph is the only holder of the hashes, so it can free them."""
    columns = source.columns
    attribute_paths = [columns.resolve_path(config.time)] if config.time else columns.resolve_paths(config.stratify)
    reads_whole_rows = previous or _needs_row_order(config, has_previous_split=False)
    other_columns = tuple(columns.names) if reads_whole_rows else list_path_columns(attribute_paths)
    sources, requests = [source], [ScanRequest(other_columns=other_columns, output_format=output_format)]
    if previous:
        sources.append(context.open_splits(previous.stored, previous.stored.used_split_names))
        requests.append(ScanRequest(other_columns=tuple(sources[-1].columns.names)))
    scanned, hashes = scan_keys(
        context, sources, config, requests, previous.stored if previous else None, is_extended=bool(previous)
    )
    reject_empty_table(scanned.tables[0])

    if previous:
        hashes = append_remembered_values(hashes.collect_hashes(), previous.history)
    hashes = add_similarity_edges(hashes, is_dense=bool(previous) or config.giant == "cut")
    return scanned, link_rows(hashes, scanned.tables[0].row_count, config, has_previous_split=bool(previous))


def _select_strategy(
    context: RunContext, table: Table, config: RunConfig, extension: SplitExtension | None
) -> Strategy:
    """Choose the strategy, and read the row attributes that it needs."""
    needs_row_order = _needs_row_order(config, has_previous_split=bool(extension))
    row_sort_keys = compute_row_sort_keys(context, table, config.seed) if needs_row_order else None
    if config.time:
        (times,) = read_times(context, [table], config.time, config.time_format)
        return TimeStrategy(config, times, row_sort_keys)
    class_paths = table.columns.resolve_paths(config.stratify)
    strata = Strata(read_classes(context, table, class_paths, config)) if class_paths else None
    return SamplingStrategy(config.sampling, strata, row_sort_keys, extension)


def _needs_row_order(config: RunConfig, *, has_previous_split: bool) -> bool:
    """Return whether the assignment may select single rows, and not only whole components."""
    may_thin_component = config.train and (config.giant or has_previous_split)
    return bool(config.sampling.warm or config.giant == "cut" or may_thin_component)
