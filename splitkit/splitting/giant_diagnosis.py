"""Explaining a giant component, and finding by dry runs the options with which the split succeeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from splitkit.config.options import RunConfig
from splitkit.config.resolution import canonicalize_config, filter_key_settings
from splitkit.config.validation import format_flag
from splitkit.core.duplicates import find_duplicate_hashes
from splitkit.core.progress import report_progress
from splitkit.core.seeding import compute_splitmix64
from splitkit.errors import InfeasibleSplitError, MissingDependencyError, Option
from splitkit.formats.table import Table
from splitkit.graph.components import ComponentLabels
from splitkit.graph.hub_values import HubValue, rank_hub_values
from splitkit.graph.row_graph import RowGraph, link_rows
from splitkit.keys.key_hashes import KeyHashes
from splitkit.keys.lookup import fetch_original_values
from splitkit.keys.table_hashes import TableHashes
from splitkit.results.split_report import Giant, GiantError, GiantRemedy, GiantValue
from splitkit.sampling.giant_detection import GIANT_PERCENT, MIN_GIANT_ROW_COUNT, get_max_held_out_row_count
from splitkit.sampling.units import SamplingUnits
from splitkit.scanning.pipeline import ScannedTables
from splitkit.splitting.sampling_strategy import SamplingStrategy

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import
    from splitkit.extensions.incremental.extension import SplitExtension

# A key with so few values, on most rows, holds class labels and not entities.
MAX_CLASS_COUNT = 20
MAX_DROPPED_KEY_ATTEMPTS = 3
THRESHOLD_ATTEMPTS = 8
# In so small a sample of a chain, few values are similar to each other.
TEMPLATE_SAMPLE_SIZE = 12
# On a larger giant, a cut is tried only if it is in doubt, and only the highest thresholds are tried for a template.
MAX_EXHAUSTIVE_ROW_COUNT = 20_000


@dataclass(frozen=True)
class SplitDryRun:
    """Runs the pipeline from the link stage on, to test whether a split succeeds with other hashes or options."""

    table: Table
    config: RunConfig
    extension: SplitExtension | None = None

    def is_feasible(self, hashes: TableHashes, giant: str | None = None) -> bool:
        """Test `hashes` with `giant` as the choice of --giant. Classes and row contents cannot affect the answer."""
        config, row_count = replace(self.config, giant=giant), self.table.row_count
        graph = link_rows(hashes, row_count, config, has_previous_split=bool(self.extension))
        extension = self.extension and self.extension.rebind_values(graph)
        strategy = SamplingStrategy(config.sampling, None, compute_splitmix64(np.arange(row_count)), extension)
        try:
            strategy.assign_rows(graph).remove_leaks(graph)
        except InfeasibleSplitError, MissingDependencyError:
            return False
        return True


def build_giant_error(giant: Giant) -> GiantError:
    """Convert a diagnosis into the error that stops a split."""
    hint = t""
    for remedy in giant.ways_out:
        hint += t"{remedy.reason}"
        for flag, values in remedy.options.items():
            hint += sum((t" {Option(flag, value)}" for value in values), t"")
        hint += t". "
    error = GiantError(
        f"One component holds {giant.rows:,} rows, {giant.share:.1%} of the table. "
        "It would swamp the test set or be missing from it.",
        hint,
    )
    error.giant = giant
    return error


def diagnose_giant(
    scanned: ScannedTables,
    graph: RowGraph,
    config: RunConfig,
    extension: SplitExtension | None,
    units: SamplingUnits,
    giants: list[int],
) -> Giant:
    """Find what holds the `giants` among `units` together, and the remedies that succeed, the most specific first."""
    report_progress("Examining the giant")
    table, hashes = scanned.tables[0], graph.hashes.collect_hashes()
    dry_run = SplitDryRun(table, config, extension)
    input_hashes = replace(hashes.slice_rows(0, table.row_count), edges={})
    giant_size = int(units.sizes[giants[0]])

    similarity, remedies = _diagnose_similarity(dry_run, hashes, units, giants[0])
    hubs = [] if similarity else rank_hub_values(input_hashes, ComponentLabels(units.labels, units.sizes), giants)
    queries = [(hub.key_index, hub.first_row, hub.value_hash) for hub in hubs]
    originals = scanned.context.executor.call(fetch_original_values, table, hashes.keys, queries)
    values = [
        GiantValue(
            hashes.keys[hub.key_index].name,
            original.text,
            hub.row_count,
            hub.joined_row_count,
            hub.remaining_max_size,
            original.ignore_argument,
        )
        for hub, original in zip(hubs, originals, strict=True)
    ]

    distinct_counts = list(map(_count_distinct_values, input_hashes.key_hashes)) if len(hashes.keys) > 1 else []
    remedies += _suggest_dropping_classes(dry_run, hashes, input_hashes, distinct_counts)
    placeholder_count = 0 if remedies else _count_placeholder_values(dry_run, hashes, hubs)
    if placeholder_count:
        remedies.append(_suggest_ignoring(values[:placeholder_count], config.ignore))
    if not remedies:
        remedies += _suggest_dropping_one_key(dry_run, hashes, distinct_counts)

    has_enough_other_units = len(units.sizes) - len(giants) >= len(config.sampling.split_names)
    is_divisible = has_enough_other_units or all(2 * hub.row_count < giant_size for hub in hubs)
    is_cut_certain = giant_size > MAX_EXHAUSTIVE_ROW_COUNT and is_divisible
    if similarity != "template" and (is_cut_certain or dry_run.is_feasible(hashes, giant="cut")):
        remedies.append(
            GiantRemedy("To divide the giant, setting aside the rows that link its parts:", {"--giant": ["cut"]})
        )
    if dry_run.is_feasible(hashes, giant="keep"):
        remedies.append(GiantRemedy("To put it whole in the largest split:", {"--giant": ["keep"]}))
    return Giant(giant_size, giant_size / table.row_count, values, placeholder_count, len(giants), remedies, similarity)


def _diagnose_similarity(
    dry_run: SplitDryRun, hashes: TableHashes, units: SamplingUnits, giant: int
) -> tuple[str | None, list[GiantRemedy]]:
    """If one key's edges make the giant, return their shape ("chain" or "template") and the threshold that ends it."""
    for key, key_hashes in zip(hashes.keys, hashes.key_hashes, strict=True):
        other_edges = {name: edges for name, edges in hashes.edges.items() if name != key.name}
        index = hashes.indexes.get(key.name)
        if not index or not dry_run.is_feasible(replace(hashes, edges=other_edges)):
            continue
        rows, value_hashes = key_hashes.slice_rows(0, len(units.labels)).get_pairs()
        sample = np.unique(value_hashes[units.labels.take(rows) == giant])[:TEMPLATE_SAMPLE_SIZE]
        similar_count = len(index.find_earlier_matches(sample, np.arange(len(sample))))
        shape, column = "template" if 2 * similar_count > len(sample) else "chain", key.columns[0].name
        other_keys = [other for other in hashes.keys if other.similarity and other is not key]
        entries = [f"{other.columns[0].name}={hashes.indexes[other.name].threshold:g}" for other in other_keys]
        thresholds = np.unique(np.linspace(index.threshold, 1, THRESHOLD_ATTEMPTS + 1)[1:].round(2)).tolist()
        if shape == "template" and units.sizes[giant] > MAX_EXHAUSTIVE_ROW_COUNT:
            thresholds = thresholds[-2:]  # near a template's own similarity, nearly every pair has to be scored
        for threshold in (threshold for threshold in thresholds if threshold > index.threshold):
            if dry_run.is_feasible(
                replace(hashes, edges=other_edges | {key.name: index.find_spanning_pairs(threshold)})
            ):
                reason = f"A threshold of {threshold:g} breaks it up, and lets less similar values leak:"
                return shape, [GiantRemedy(reason, {"--near": [*entries, f"{column}={threshold:g}"]})]
        # An empty entry clears the --near that a previous split has stored.
        options = {"--near": ["", *entries] if dry_run.extension else entries}
        return shape, [GiantRemedy(f"No threshold breaks it up. To link only equal values of {column}:", options)]
    return None, []


def _count_placeholder_values(dry_run: SplitDryRun, hashes: TableHashes, hubs: list[HubValue]) -> int:
    """Return how many of the first `hubs` end the giant if ignored, and do nearly all that the whole list can."""
    if not hubs:
        return 0
    row_count = dry_run.table.row_count
    max_sampled_size = min(
        row_count * GIANT_PERCENT // 100, get_max_held_out_row_count(dry_run.config.sampling, row_count)
    )
    max_harmless_size = max(
        MIN_GIANT_ROW_COUNT, min(max_sampled_size, max(row_count // 100, hubs[-1].remaining_max_size * 1.1))
    )
    count = next((count for count, hub in enumerate(hubs, 1) if hub.remaining_max_size <= max_harmless_size), 0)
    remaining = []
    for key_index, key_hashes in enumerate(hashes.key_hashes):
        ignored = np.array([hub.value_hash for hub in hubs[:count] if hub.key_index == key_index], np.uint64)
        remaining.append(key_hashes.mask_pairs(~np.isin(key_hashes.hashes, ignored)) if len(ignored) else key_hashes)
    return count if count and dry_run.is_feasible(replace(hashes, key_hashes=remaining)) else 0


def _suggest_ignoring(values: list[GiantValue], ignored_entries: Sequence[str]) -> GiantRemedy:
    subject = "the first value is a placeholder" if len(values) == 1 else f"the first {len(values)} values mean nothing"
    return GiantRemedy(
        f"If {subject}, the largest component falls to {values[-1].largest_without:,} row(s). "
        "A real value would leak, since its rows go to both sides:",
        {"--ignore": [*ignored_entries, *(value.ignore for value in values)]},
    )


def _count_distinct_values(key_hashes: KeyHashes) -> int:
    hashes = key_hashes.get_pairs()[1]
    return len(hashes) - sum(len(repeats) for repeats, _ in find_duplicate_hashes(hashes))


def _suggest_dropping_classes(
    dry_run: SplitDryRun, hashes: TableHashes, input_hashes: TableHashes, distinct_counts: list[int]
) -> Iterator[GiantRemedy]:
    """Suggest --stratify in place of the keys that look like class labels."""
    table = dry_run.table
    is_filled = [2 * len(key_hashes.get_pairs()[0]) > table.row_count for key_hashes in input_hashes.key_hashes]
    dropped = [
        index for index, count in enumerate(distinct_counts) if 1 < count <= MAX_CLASS_COUNT and is_filled[index]
    ]
    retained = [index for index in range(len(distinct_counts)) if index not in dropped]
    if dropped and retained and dry_run.is_feasible(hashes.select_keys(retained)):
        options = _build_key_options(dry_run, hashes.select_keys(retained))
        if labels := [hashes.keys[index].name for index in dropped if _can_stratify(table, hashes.keys[index].name)]:
            options["--stratify"] = [*dry_run.config.stratify, *labels]
        counts = " and ".join(
            f"{hashes.keys[index].name} has only {distinct_counts[index]} values" for index in dropped
        )
        yield GiantRemedy(f"{counts}. Such a column is a class to balance, not a key to keep apart:", options)


def _can_stratify(table: Table, name: str) -> bool:
    return name in table.columns.names and not table.get_dtype(name).is_nested() and table.get_dtype(name) != pl.Binary


def _suggest_dropping_one_key(
    dry_run: SplitDryRun, hashes: TableHashes, distinct_counts: list[int]
) -> Iterator[GiantRemedy]:
    """Suggest dropping the key with the fewest values whose removal ends the giant."""
    for dropped in np.argsort(distinct_counts, kind="stable")[:MAX_DROPPED_KEY_ATTEMPTS].tolist():
        retained = hashes.select_keys([index for index in range(len(distinct_counts)) if index != dropped])
        if dry_run.is_feasible(retained):
            reason = f"If the values of {hashes.keys[dropped].name} may be on both sides, drop that key:"
            yield GiantRemedy(reason, _build_key_options(dry_run, retained))
            return


def _build_key_options(dry_run: SplitDryRun, retained: TableHashes) -> dict[str, list[str]]:
    """Return the flags that reduce the run to the `retained` keys, without the options of the other keys."""
    names = [key.name for key in retained.keys]
    settings = canonicalize_config(dry_run.config, dry_run.table.columns).to_settings()
    changed = {
        name: entries for name, entries in filter_key_settings(settings, names).items() if entries != settings[name]
    }
    if changed.get("list_columns") == ():
        changed["list_separator"] = ()
    return {"--keys": [",".join(names)], **{format_flag(name): list(entries) for name, entries in changed.items()}}
