"""The part of a report that describes the whole table, and needs no split."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from splitkit.config.split_sizes import DEFAULT_TEST_SIZE
from splitkit.graph.components import find_components
from splitkit.graph.histogram import SizeHistogram
from splitkit.graph.row_graph import RowGraph
from splitkit.graph.size_statistics import compute_accuracy_margin, compute_component_statistics, compute_random_leak
from splitkit.results.split_report import LargeComponent, Report
from splitkit.scanning.notes import generate_empty_key_notes, generate_value_notes
from splitkit.scanning.pipeline import ScannedTables
lazy from splitkit.scanning.near_duplicates import compute_similarity_statistics

LARGEST_COMPONENT_COUNT = 5
EXAMPLE_TEST_PERCENTS = (10, 20, 50, 80)


def summarize_table(scanned: ScannedTables, graph: RowGraph) -> Report:
    """Report the components of the first of the `scanned` tables."""
    table, keys, sizes = scanned.tables[0], scanned.keys[0], graph.size_histogram
    counters = graph.hashes.counters.slice_rows(0, table.row_count)
    notes = [
        *table.notes,
        *generate_empty_key_notes(counters, "the table"),
        *generate_value_notes(counters, table.row_count),
    ]
    if keys and sizes.max_size == 1:
        notes.append(
            "No two rows share a key value, so each row is its own component. "
            "To see which columns do link rows, run: splitkit report FILE"
        )
    report = Report(
        rows=table.row_count,
        keys=[key.name for key in keys],
        components=compute_component_statistics(sizes),
        largest=list_largest_components({None: sizes}),
        random_leak=compute_random_leak(sizes, 1 - float(DEFAULT_TEST_SIZE)),
        notes=notes,
        margins={
            f"{percent}%": compute_accuracy_margin(
                sizes.row_count * percent / 100, sizes.effective_row_count * percent / 100
            )
            for percent in EXAMPLE_TEST_PERCENTS
        },
        ignored={entry: {"all": len(rows)} for entry, rows in counters.find_ignored_rows().items()},
    )
    if not any(key.similarity for key in keys):
        return report
    hashes = graph.hashes.collect_hashes().slice_rows(0, table.row_count)
    singleton_count_by_equality = int(np.count_nonzero(find_components(replace(hashes, edges={})).sizes == 1))
    return replace(
        report,
        near=compute_similarity_statistics(scanned.context, [table], [keys], hashes, hashes.edges),
        linked_by_similarity=singleton_count_by_equality - report.components.singletons,
    )


def list_largest_components(sizes_by_split: Mapping[str | None, SizeHistogram]) -> list[LargeComponent]:
    """List the largest components of all splits, in descending size."""
    limit = LARGEST_COMPONENT_COUNT
    components = [
        LargeComponent(int(size), name)
        for name, histogram in sizes_by_split.items()
        for size, count in zip(histogram.sizes[-limit:], histogram.counts[-limit:], strict=True)
        for _ in range(min(count, limit))
    ]
    return sorted(components, key=lambda component: -component.rows)[:limit]
