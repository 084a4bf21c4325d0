"""The result of sampling components, and the statistics and notes that a report gives of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from splitkit.config.split_sizes import TEST, UNUSED, SamplingConfig
from splitkit.core.arrays import BoolArray, IntArray, SplitIndexArray, count_by_index, gather_items
from splitkit.core.parallel import map_in_parallel
from splitkit.errors import InfeasibleSplitError
from splitkit.graph.histogram import SizeHistogram
from splitkit.graph.overlap import find_leaking_rows
from splitkit.graph.row_graph import RowGraph
from splitkit.graph.size_statistics import (
    NO_VERDICT,
    compare_distributions,
    compute_accuracy_margin,
    compute_random_leak,
    compute_split_statistics,
)
from splitkit.results.split_report import Report, SplitStatistics, StratificationStatistics
from splitkit.sampling.units import CODE_COUNT, EXCLUDED, SURPLUS, WARM, SamplingUnits
from splitkit.splitting.summary import list_largest_components
lazy from splitkit.extensions.stratification.class_statistics import (
    UnitAssignment,
    compute_class_statistics,
    generate_class_notes,
)

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import
    from splitkit.extensions.graph_cut.partitioner import RowsPerValue
    from splitkit.extensions.stratification.class_matrix import Strata


@dataclass(frozen=True)
class SamplingPlan:
    config: SamplingConfig
    units: SamplingUnits
    strata: Strata | None
    component_ids: IntArray
    giant_mask: BoolArray | None
    excluded_count: int
    """The rows that would have linked two splits. The fractions of the splits count only the others."""
    rows_per_value: RowsPerValue
    notes: list[str]
    may_divide_components: bool

    @property
    def split_names(self) -> list[str]:
        has_unused = self.excluded_count or (self.config.train and (self.units.splits == SURPLUS).any())
        return [*self.config.split_names, UNUSED] if has_unused else self.config.split_names

    @cached_property
    def row_splits(self) -> SplitIndexArray:
        return gather_items(self.get_unit_splits(), self.units.labels)

    @property
    def warm_mask(self) -> BoolArray:
        return gather_items(self.units.splits == WARM, self.units.labels)

    def get_unit_splits(self) -> SplitIndexArray:
        """Return each unit's index among `split_names`. Warm units are in test, which is the last used split."""
        split_count = len(self.config.split_names)
        index_by_code = np.minimum(np.arange(CODE_COUNT), split_count).astype(np.uint8)
        index_by_code[WARM] = split_count - 1
        return gather_items(index_by_code, self.units.splits)

    def remove_leaks(self, graph: RowGraph) -> Self:
        """Exclude the rows with a near-duplicate in an earlier split.

        Sampling separates no linked rows. But the edge list omits pairs that a chain links already, and dividing a
        component can separate such a pair.
        """
        if not self.may_divide_components or not graph.full_incidence or not graph.full_incidence.indexes:
            return self
        split_count = len(self.config.split_names)
        cold_splits = np.where(self.warm_mask, split_count, self.row_splits).astype(np.uint8)
        leaking_mask = find_leaking_rows(graph.incidence, cold_splits, split_count)
        if not leaking_mask.any():
            return self
        excluded_count = self.excluded_count + int(leaking_mask.sum())
        plan = replace(self, units=self.units.move_rows(leaking_mask, EXCLUDED), excluded_count=excluded_count)
        if not count_by_index(plan.row_splits, split_count + 1)[:split_count].all():
            raise InfeasibleSplitError(
                "Every row of a held-out split has a near-duplicate in an earlier one, which leaves it empty.",
                t"Raise the threshold of --near.",
            )
        return plan

    def extend_report(self, report: Report, component_sizes: SizeHistogram) -> Report:
        config = self.config
        # Warm rows are not components of their own, so a warm test set is compared by its cold rows.
        unit_splits = self.get_unit_splits()
        np.putmask(unit_splits, self.units.splits == WARM, WARM)
        *cold_sizes, warm_sizes = map_in_parallel(
            lambda split: SizeHistogram.from_sizes(self.units.sizes, unit_splits == split),
            [*range(len(self.split_names)), WARM],
        )
        fractions = config.compute_target_fractions(report.rows - self.excluded_count)
        held_out_fraction = max(fractions[name] for name in config.held_out_sizes or config.training_names)
        was_cut = self.giant_mask is not None and config.giant == "cut"
        report = replace(
            report,
            largest=list_largest_components(dict(zip(config.split_names, cold_sizes, strict=False))),
            random_leak=compute_random_leak(component_sizes, 1 - held_out_fraction),
            splits=dict(self._compute_split_statistics(cold_sizes, warm_sizes)),
            distribution=NO_VERDICT if was_cut else compare_distributions(cold_sizes[: len(config.split_names)]),
            set_aside=self.excluded_count,
            rows_per_value=self.rows_per_value,
            strata=self._compute_class_statistics(was_cut),
            margins={},
        )
        notes = [*self.notes, *_generate_giant_notes(report, was_cut), *_generate_size_notes(report)]
        class_notes = generate_class_notes(report.strata) if self.strata else ()
        return replace(report, notes=[*report.notes, *notes, *class_notes])

    def _compute_class_statistics(self, was_cut: bool) -> dict[str, StratificationStatistics]:
        if not self.strata:
            return {}
        used_count, unit_splits = len(self.config.split_names), self.get_unit_splits()
        assignment = UnitAssignment(
            self.split_names, used_count, self.units.labels, unit_splits, self.row_splits, was_cut
        )
        return compute_class_statistics(self.strata, assignment)

    def _compute_split_statistics(
        self, cold_sizes: list[SizeHistogram], warm_sizes: SizeHistogram
    ) -> Iterator[tuple[str, SplitStatistics]]:
        config, names, total_count = self.config, self.split_names, len(self.row_splits)
        included_count = total_count - self.excluded_count
        fractions = config.compute_target_fractions(included_count)
        all_sizes = [
            sizes + warm_sizes if name == TEST else sizes for name, sizes in zip(names, cold_sizes, strict=True)
        ]
        subsets = compute_split_statistics(
            cold_sizes, [sizes.row_count for sizes in all_sizes], len(config.split_names)
        )
        giant_splits = self.row_splits[:0] if self.giant_mask is None else self.row_splits[self.giant_mask]
        giant_counts = count_by_index(giant_splits, len(names)).tolist()
        for name, subset, sizes, giant_count in zip(names, subsets, all_sizes, giant_counts, strict=True):
            margin = oversized_fraction = None
            if name in config.held_out_sizes or (config.folds and name != UNUSED):
                margin = compute_accuracy_margin(subset.rows, sizes.effective_row_count)
                max_size = fractions[name] * included_count + 0.5
                oversized_fraction = sum(histogram.count_rows_above(max_size) for histogram in cold_sizes) / total_count
            statistics = SplitStatistics(
                **vars(subset),
                asked=fractions.get(name),
                kept_share=(subset.rows - self.excluded_count if name == UNUSED else subset.rows) / included_count,
                margin=margin,
                too_large_share=oversized_fraction,
                warm_rows=warm_sizes.row_count if name == TEST else 0,
                giant_rows=giant_count,
            )
            yield name, statistics


def _generate_giant_notes(report: Report, was_cut: bool) -> Iterator[str]:
    """Say where the giant's rows are, which splits have few of them, and how many rows were excluded."""
    giant_counts = {name: split.giant_rows for name, split in report.splits.items() if split.giant_rows}
    total_count = sum(giant_counts.values())
    breakdown = ", ".join(f"{count:,} in {name}" for name, count in giant_counts.items())
    if was_cut:
        yield (
            f"The giant's {total_count:,} rows were cut: {breakdown}. A minimum cut is not a random sample: "
            "it parts loosely tied regions, so the sides can differ in kind, as the figures above show."
        )
    elif giant_counts:
        yield f"The giant was not drawn: of its {total_count:,} rows, {breakdown}."
    used = {name: split for name, split in report.splits.items() if name != UNUSED}
    overall_fraction = sum(split.giant_rows for split in used.values()) / sum(split.rows for split in used.values())
    for name, split in used.items():
        if split.giant_rows < overall_fraction * split.rows / 2:
            fraction = split.giant_rows / split.rows
            yield f"{name} lacks the giant's kind of row: {fraction:.1%} of it, against {overall_fraction:.1%} overall."
    if report.set_aside:
        yield (
            f"{report.set_aside:,} rows ({report.set_aside / report.rows:.1%}) are unused, to keep the sides apart. "
            "The table's shares count the other rows."
        )


def _generate_size_notes(report: Report) -> Iterator[str]:
    """Say which splits miss their quota, and where large components distort a held-out split."""
    included_count = report.rows - report.set_aside
    held_out = {name: split for name, split in report.splits.items() if split.margin and split.asked}
    deviations = {
        name: split.rows - split.asked * included_count for name, split in report.splits.items() if split.asked
    }
    # Train takes the remainder, so its deviation is reported only if no other split has one.
    missed_names = [name for name in held_out if abs(deviations[name]) > 0.999]
    if missed_names := missed_names or [name for name in deviations if abs(deviations[name]) > 2]:
        amounts = ", ".join(f"{name} by {deviations[name]:+,.0f}" for name in missed_names)
        yield f"Whole components miss the asked rows: {amounts}."
    for name, split in held_out.items():
        if split.largest > max(1, split.rows / 2):
            yield f"One component fills {split.largest / split.rows:.0%} of {name}, so it decides any score there."
    name, split = max(held_out.items(), key=lambda item: item[1].too_large_share or 0)
    if split.too_large_share and not any(statistics.giant_rows for statistics in report.splits.values()):
        yield f"{split.too_large_share:.1%} of the rows are in components too large for {name}."
