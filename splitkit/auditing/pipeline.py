"""`check`: finding the rows that overlap an earlier file, or that precede its end in time."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import polars as pl

from splitkit.auditing.inputs import AuditInput, open_audit_input
from splitkit.auditing.leak_export import AuditResult, acquire_exports
from splitkit.auditing.leak_statistics import AuditFindings, FileLayout, LeakCollector, LeakExamples
from splitkit.config.applicability import validate_applicability
from splitkit.config.split_sizes import TEST, UNUSED, VALIDATION
from splitkit.core.arrays import BoolArray
from splitkit.errors import InvalidInputError, Option
from splitkit.execution.run_context import RunContext, open_run_context
from splitkit.execution.stored_split import StoredSplit
from splitkit.formats.table import ScanRequest, Table, TableSource
from splitkit.graph.components import ComponentLabels, count_by_label, find_components
from splitkit.graph.histogram import SizeHistogram
from splitkit.graph.overlap import find_similar_overlaps
from splitkit.graph.size_statistics import NO_VERDICT, compare_distributions, compute_component_statistics
from splitkit.keys.lookup import fetch_shared_values
from splitkit.keys.table_hashes import TableHashes, find_keyless_rows
from splitkit.results.check_report import Check, LeakExample, SimilarLeakExample
from splitkit.results.common import SimilarityStatistics, SimilarPair
from splitkit.results.manifest import WARM_COLUMN
from splitkit.scanning.notes import count_ignored_rows, generate_empty_key_notes, generate_value_notes
from splitkit.scanning.pipeline import ScannedTables, add_similarity_edges, hash_tables, reject_empty_table, scan_keys
from splitkit.scanning.row_attributes import read_times
from splitkit.storage.location import PathArgument
from splitkit.values.nested_fields import select_path
lazy from splitkit.scanning.near_duplicates import compute_similarity_statistics
lazy from splitkit.similarity.index import SimilarPairs
lazy from splitkit.values.datetimes.tick_encoding import NO_TIME


def check_inputs(
    inputs: list[Any],
    options: Mapping[str, Any],
    out: PathArgument | None,
    clean: PathArgument | None,
    force: bool,
    client: object,
) -> Check:
    """Audit `inputs`, and write their leaking rows to `out` and their other rows to `clean`."""
    validate_applicability({"force": force}, {"out": out is not None, "clean": clean is not None})
    with open_run_context(client) as context:
        audit_input = open_audit_input(context, inputs, options)
        exports = acquire_exports(context, audit_input, out, clean, force)
        result = _audit_tables(context, audit_input, writes_rows=bool(exports))
        notes = [*export.write_files(result) for export in exports]
    return replace(result.check, notes=[*result.check.notes, *notes])


def _audit_tables(context: RunContext, audit_input: AuditInput, *, writes_rows: bool) -> AuditResult:
    """Scan the inputs, find their overlaps and components in one pass over the links, and summarize them."""
    config, labels, stored = audit_input.config, audit_input.labels, audit_input.stored
    requests = [_build_scan_request(audit_input, source, writes_rows) for source in audit_input.sources]
    scanned, hashes = scan_keys(context, audit_input.sources, config, requests, stored)
    layout = _read_file_layout(context, audit_input, scanned.tables)
    hashes = add_similarity_edges(hashes)

    collector = LeakCollector(layout, len(hashes.keys))
    components = find_components(hashes, collector.inspect_links(hashes.iterate_links()))
    equality_masks, similar_pairs, similarity_statistics = collector.leak_masks, {}, {}
    if any(key.similarity for key in hashes.keys):
        equality_masks = [mask.copy() for mask in collector.leak_masks]
        similar_pairs = _record_similar_leaks(collector, hashes.collect_hashes())
        similarity_statistics = _describe_similar_leaks(scanned, hashes.collect_hashes(), similar_pairs, layout, labels)

    keyless_counts = layout.count_by_file(find_keyless_rows(hashes)) if config.keys else [0] * len(labels)
    ignored_counts = count_ignored_rows(hashes.counters, layout.row_files, labels)
    notes = [
        *(note for table in scanned.tables for note in table.notes),
        *generate_value_notes(hashes.counters, hashes.row_count),
    ]
    table_bounds = pairwise(accumulate((table.row_count for table in scanned.tables), initial=0))
    for table, (start, stop) in zip(scanned.tables, table_bounds, strict=True):
        notes += generate_empty_key_notes(hashes.counters.slice_rows(start, stop), table.columns.table_label)
    del hashes

    early_mask, time_notes = _find_early_rows(scanned, audit_input, layout)
    leak_mask = layout.merge_masks([*collector.leak_masks, early_mask])
    if config.keys and not leak_mask.any():
        _reject_uncompared_files(audit_input, layout, keyless_counts, ignored_counts)

    unnormalized_masks = _find_unnormalized_leaks(scanned, layout, equality_masks)
    findings = AuditFindings(collector, equality_masks, unnormalized_masks, early_mask, keyless_counts)
    sizes_by_file = [_measure_components(components, layout, file_index) for file_index in range(len(labels))]
    examples = _fetch_examples(scanned, collector, similar_pairs, labels)
    was_cut = (
        stored
        and stored.config.giant == "cut"
        and any(split.giant_rows for split in stored.manifest.report.splits.values())
    )
    key_names = [key.name for key in scanned.keys[0]]
    check = Check(
        leak=bool(leak_mask.any()),
        rows=sum(layout.row_counts),
        keys=key_names,
        components=compute_component_statistics(SizeHistogram.from_sizes(components.sizes)),
        files=dict(zip(labels, findings.compute_file_statistics(key_names, sizes_by_file, examples), strict=True)),
        distribution=NO_VERDICT if config.time or was_cut else compare_distributions(sizes_by_file),
        problems=_compare_with_manifest(context, stored, collector) if stored else [],
        notes=[*notes, *time_notes],
        ignored=ignored_counts,
        near=similarity_statistics,
        time=config.time,
    )
    for table in scanned.tables:
        table.validate_unchanged()
    return AuditResult(check, scanned.tables, layout.bounds, leak_mask)


def _build_scan_request(audit_input: AuditInput, source: TableSource, writes_rows: bool) -> ScanRequest:
    config = audit_input.config
    columns = [source.columns.resolve_path(config.time).column] if config.time else []
    if config.allows_overlap:
        columns.append(source.columns.find_column(WARM_COLUMN))
    return ScanRequest((), tuple(columns), source.format if writes_rows else None)


def _read_file_layout(context: RunContext, audit_input: AuditInput, tables: list[Table]) -> FileLayout:
    """Count the rows of each file, and read the warm marks of a split that permits overlap."""
    stored = audit_input.stored
    if not stored:
        for table in tables:
            reject_empty_table(table)
        return FileLayout([table.row_count for table in tables])
    row_counts = stored.count_rows_by_split(tables[0])
    if not audit_input.config.allows_overlap:
        return FileLayout(list(row_counts.values()))
    name = tables[0].columns.find_column(WARM_COLUMN)
    batches = context.executor.scan_columns(
        tables[0], [name], lambda batch, _: batch[name].cast(str).eq_missing("true").to_numpy()
    )
    warm_mask = np.concatenate(list(batches))
    if stored.config.time:
        return FileLayout(list(row_counts.values()), warm_mask, len(warm_mask))
    warm_mask[: len(warm_mask) - row_counts[TEST]] = False  # only test rows can be warm, and test comes last
    training_count = sum(count for name, count in row_counts.items() if name not in (VALIDATION, TEST))
    return FileLayout(list(row_counts.values()), warm_mask, training_count)


def _record_similar_leaks(collector: LeakCollector, hashes: TableHashes) -> dict[int, SimilarPairs]:
    """Record the rows with a value that is similar to one in an earlier file. Returns those pairs by key index."""
    similar_pairs = {}
    for key_index, (key, key_hashes) in enumerate(zip(hashes.keys, hashes.key_hashes, strict=True)):
        if index := hashes.indexes.get(key.name):
            similar_pairs[key_index], rows, partner_rows = find_similar_overlaps(
                key_hashes, index, collector.layout.row_files
            )
            collector.record_links((key_index, rows, partner_rows))
    return similar_pairs


def _describe_similar_leaks(
    scanned: ScannedTables,
    hashes: TableHashes,
    similar_pairs: dict[int, SimilarPairs],
    layout: FileLayout,
    labels: list[str],
) -> dict[str, SimilarityStatistics]:
    """Fetch the least similar of the leaking pairs, with their row numbers within their files."""

    def locate_pair(pair: SimilarPair) -> SimilarPair:
        locations = [layout.locate_row(row_number - 1) for row_number in pair.rows]
        return replace(pair, rows=[number for _, number in locations], files=[labels[file] for file, _ in locations])

    pairs_by_name = {hashes.keys[key_index].name: pairs for key_index, pairs in similar_pairs.items()}
    statistics = compute_similarity_statistics(scanned.context, scanned.tables, scanned.keys, hashes, pairs_by_name)
    return {name: replace(item, weakest=list(map(locate_pair, item.weakest))) for name, item in statistics.items()}


def _find_early_rows(
    scanned: ScannedTables, audit_input: AuditInput, layout: FileLayout
) -> tuple[BoolArray, list[str]]:
    """With --time, return the rows from before the end of an earlier file, and notes on the rows without a time."""
    config, stored, table = audit_input.config, audit_input.stored, scanned.tables[0]
    early_mask, notes = np.zeros(layout.bounds[-1], bool), []
    if not config.time:
        return early_mask, []
    time_format = config.time_format
    if stored and time_format == stored.config.time_format:
        path = table.columns.resolve_path(config.time)
        if select_path(pl.Series(dtype=table.get_dtype(path.column)), path).dtype.is_temporal():
            time_format = None  # version 0.2.0 stored a format that it had ignored on a typed column
    all_ticks = np.concatenate(
        [times.ticks for times in read_times(scanned.context, scanned.tables, config.time, time_format)]
    )
    latest_tick = NO_TIME
    for label, (start, stop) in zip(audit_input.labels, pairwise(layout.bounds), strict=True):
        ticks = all_ticks[start:stop]
        missing_count = int(np.count_nonzero(ticks == NO_TIME))
        if missing_count == len(ticks):
            raise InvalidInputError(f"No row of {label} has a time in {config.time!r}.", t"Name another --time column.")
        if missing_count:
            notes.append(f"{missing_count:,} row(s) of {label} have no time to compare.")
        early_mask[start:stop] = (ticks < latest_tick) & (ticks != NO_TIME)
        latest_tick = max(latest_tick, int(ticks.max()))
    return early_mask, notes


def _find_unnormalized_leaks(
    scanned: ScannedTables, layout: FileLayout, leak_masks: list[BoolArray]
) -> list[BoolArray]:
    """Return by key the leaks that remain if the values are hashed again as --exact does."""
    is_normalized = any(
        not column.exact and column.files_directory is None for key in scanned.keys[0] for column in key.columns
    )
    if not is_normalized or not any(mask.any() for mask in leak_masks):
        return leak_masks
    collector = LeakCollector(layout, len(leak_masks))
    exact_keys = [
        [replace(key, similarity=None).replace_column_fields(exact=True) for key in keys] for keys in scanned.keys
    ]
    for links in hash_tables(scanned.context, scanned.tables, exact_keys).iterate_links():
        collector.record_links(links)
    return collector.leak_masks


def _fetch_examples(
    scanned: ScannedTables, collector: LeakCollector, similar_pairs: dict[int, SimilarPairs], labels: list[str]
) -> LeakExamples:
    """Read the value that each example row shares with its partner."""
    links = [(key_index, *rows) for (_, key_index), examples in collector.example_rows.items() for rows in examples]
    values = (
        scanned.context.executor.call(fetch_shared_values, scanned.tables, scanned.keys, links, similar_pairs)
        if links
        else []
    )
    examples: LeakExamples = {}
    for (key_index, *rows), shared in zip(links, values, strict=True):
        (file_index, row_number), (partner_file, partner_number) = map(collector.layout.locate_row, rows)
        example = LeakExample(shared.value, row_number, labels[partner_file], partner_number)
        if shared.other_value is not None:
            example = SimilarLeakExample(**vars(example), other_value=shared.other_value, score=shared.score)
        examples.setdefault((file_index, key_index), []).append(example)
    return examples


def _reject_uncompared_files(
    audit_input: AuditInput, layout: FileLayout, keyless_counts: list[int], ignored_counts: dict[str, dict[str, int]]
) -> None:
    """Raise if no row of some file has a value. But rows with empty keys may fill one split of a directory."""
    counts = zip(audit_input.labels, layout.row_counts, keyless_counts, strict=True)
    labels = [label for label, row_count, keyless_count in counts if row_count == keyless_count]
    if audit_input.stored and len(labels) < len(audit_input.labels):
        labels = [label for label in labels if any(row_counts[label] for row_counts in ignored_counts.values())]
    if labels:
        raise InvalidInputError(
            f"No row of {labels[0]} has a value to compare: its keys are empty or ignored, or a part of each is.",
            t"Name other --keys. {Option('--keys', '*')} compares whole rows, with empty cells equal.",
        )


def _measure_components(components: ComponentLabels, layout: FileLayout, file_index: int) -> SizeHistogram:
    """Return the sizes that the components have within one file, without its warm rows."""
    rows = slice(layout.bounds[file_index], layout.bounds[file_index + 1])
    labels = components.labels[rows] if layout.warm_mask is None else components.labels[rows][~layout.warm_mask[rows]]
    return SizeHistogram.from_sizes(count_by_label(labels, len(components.sizes)))


def _compare_with_manifest(context: RunContext, stored: StoredSplit, collector: LeakCollector) -> list[str]:
    """Describe each way in which the directory differs from its manifest."""
    row_counts = dict(zip(stored.used_split_names, collector.layout.row_counts, strict=True))
    if UNUSED in stored.manifest.files:
        row_counts[UNUSED] = context.infer_schema(context.open_splits(stored, [UNUSED]), ScanRequest()).row_count
    problems = [
        f"{name} has {row_counts[name]:,} rows, but the manifest counts {statistics.rows:,}."
        for name, statistics in stored.manifest.report.splits.items()
        if row_counts[name] != statistics.rows
    ]
    problems += [
        f"{name} is not in the manifest, but would be loaded with the split." for name in stored.find_unlisted_files()
    ]
    warm_mask = collector.layout.warm_mask
    if warm_mask is not None and (false_count := np.count_nonzero(warm_mask & ~collector.permitted_mask)):
        problems.append(f"{false_count:,} rows are marked {WARM_COLUMN} but share no value with an earlier split.")
    return problems
