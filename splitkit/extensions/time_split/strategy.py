"""The strategy of --time: consecutive periods, from which the rows that overlap an earlier period are removed."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Self

import numpy as np

from splitkit.config.options import NATURAL_WARM, SplitOptions
from splitkit.config.split_sizes import UNUSED, round_half_up
from splitkit.core.arrays import BoolArray, HashArray, IntArray, SplitIndexArray, count_by_index
from splitkit.core.parallel import map_in_parallel
from splitkit.errors import InfeasibleSplitError, Option
from splitkit.extensions.time_split.periods import UNUSED_CODES, Periods, assign_periods
from splitkit.graph.components import ComponentLabels, count_by_label
from splitkit.graph.histogram import SizeHistogram
from splitkit.graph.overlap import find_leaking_rows
from splitkit.graph.row_graph import RowGraph
from splitkit.graph.size_statistics import NO_VERDICT, compute_accuracy_margin, compute_split_statistics
from splitkit.results.split_report import OverlapCount, PeriodStatistics, Report, SplitStatistics, TimeStatistics
from splitkit.sampling.units import CODE_COUNT
from splitkit.values.datetimes.reader import TimeColumn


class TimeStrategy:
    def __init__(self, options: SplitOptions, times: TimeColumn, row_sort_keys: HashArray | None) -> None:
        self._options, self._periods, self._row_sort_keys = options, assign_periods(times, options), row_sort_keys

    def assign_rows(self, graph: RowGraph) -> TimePlan:
        no_rows = np.zeros(graph.row_count, bool)
        return TimePlan(
            self._options, self._periods, self._row_sort_keys, graph.components, self._periods.row_splits, no_rows
        )


@dataclass(frozen=True)
class TimePlan:
    options: SplitOptions
    periods: Periods
    row_sort_keys: HashArray | None
    components: ComponentLabels
    row_codes: SplitIndexArray
    """As `periods.row_splits`, with the codes of the rows that `remove_leaks` has excluded."""
    warm_mask: BoolArray
    overlap_counts: dict[int, list[int]] = field(default_factory=dict)
    """By period, before any were excluded: its overlapping rows by each key, and then by any key."""

    @property
    def row_splits(self) -> SplitIndexArray:
        return np.minimum(self.row_codes, np.uint8(len(self.options.sampling.split_names)))

    @property
    def component_ids(self) -> IntArray:
        return self.components.labels

    def remove_leaks(self, graph: RowGraph) -> Self:
        """Exclude the overlapping rows of each later period, or with --warm keep all or a fraction of them."""
        config = self.options.sampling
        warm_mask, overlap_counts = np.zeros(graph.row_count, bool), {}

        def select_excluded_rows(split: int, period_mask: BoolArray, masks_by_key: list[BoolArray]) -> BoolArray:
            overlap_mask = np.logical_or.reduce([np.zeros_like(period_mask), *masks_by_key])
            overlap_counts[split] = [int(np.count_nonzero(mask)) for mask in (*masks_by_key, overlap_mask)]
            excluded_mask: BoolArray = overlap_mask & (self.options.warm != NATURAL_WARM)
            if config.warm and self.row_sort_keys is not None:
                excluded_mask = _select_surplus_rows(
                    overlap_mask, period_mask & ~overlap_mask, config.warm, self.row_sort_keys
                )
            if not (period_mask & ~excluded_mask).any():
                raise InfeasibleSplitError(
                    f"{overlap_counts[split][-1]:,} of the {np.count_nonzero(period_mask):,} rows of "
                    f"{config.split_names[split]} share a key value with an earlier split, which leaves it empty.",
                    t"To keep the whole period and mark those rows, pass {Option('--warm', NATURAL_WARM)}.",
                )
            np.logical_or(warm_mask, overlap_mask & ~excluded_mask, out=warm_mask)
            return excluded_mask

        excluded_mask = find_leaking_rows(
            graph.incidence, self.row_codes, len(config.split_names), select_excluded_rows
        )
        row_codes = self.row_codes.copy()
        np.putmask(row_codes, excluded_mask, UNUSED_CODES["thinned" if config.warm else "familiar"])
        return replace(self, row_codes=row_codes, warm_mask=warm_mask, overlap_counts=overlap_counts)

    def extend_report(self, report: Report, component_sizes: SizeHistogram) -> Report:
        config, row_splits, code_counts = (
            self.options.sampling,
            self.row_splits,
            count_by_index(self.row_codes, CODE_COUNT),
        )
        unused_counts = {cause: int(code_counts[code]) for cause, code in UNUSED_CODES.items()}
        names = [*config.split_names, UNUSED] if any(unused_counts.values()) else config.split_names

        def measure_sizes(split: int) -> SizeHistogram:
            labels = np.compress(row_splits == split, self.components.labels)
            return SizeHistogram.from_sizes(count_by_label(labels, len(self.components.sizes)))

        histograms = list(map_in_parallel(measure_sizes, range(len(names))))
        warm_counts = count_by_index(row_splits[self.warm_mask], len(names)).tolist()
        fractions = (
            {} if self.options.since else config.compute_target_fractions(report.rows - unused_counts["no_time"])
        )
        subsets = compute_split_statistics(
            histograms, [sizes.row_count for sizes in histograms], len(config.split_names)
        )
        splits = {
            name: SplitStatistics(
                **vars(subset),
                asked=fractions.get(name),
                kept_share=subset.share,
                margin=None
                if name in (names[0], UNUSED)
                else compute_accuracy_margin(subset.rows, sizes.effective_row_count),
                too_large_share=None,
                warm_rows=warm_count,
                giant_rows=0,
            )
            for name, subset, sizes, warm_count in zip(names, subsets, histograms, warm_counts, strict=True)
        }
        time = TimeStatistics(str(self.options.time), self._compute_period_statistics(report.keys), unused_counts)
        return replace(report, splits=splits, distribution=NO_VERDICT, margins={}, time=time)

    def _compute_period_statistics(self, key_names: list[str]) -> dict[str, PeriodStatistics]:
        statistics, row_counts = {}, count_by_index(self.periods.row_splits, CODE_COUNT).tolist()
        for split, name in enumerate(self.options.sampling.split_names):
            counts = self.overlap_counts.get(split, []) if key_names else []
            overlaps = [OverlapCount(count, count / row_counts[split]) for count in counts]
            by_key = dict(zip(key_names, overlaps, strict=False))
            statistics[name] = PeriodStatistics(
                *self.periods.time_ranges[split], row_counts[split], overlaps[-1] if overlaps else None, by_key
            )
        return statistics


def _select_surplus_rows(
    warm_mask: BoolArray, cold_mask: BoolArray, fraction: Fraction, sort_keys: HashArray
) -> BoolArray:
    """Select rows of whichever kind is too common, so that `fraction` of the remaining rows are warm."""
    warm_rows, cold_rows = np.flatnonzero(warm_mask), np.flatnonzero(cold_mask)
    if len(warm_rows) > fraction * (len(warm_rows) + len(cold_rows)):
        rows, retained_count = warm_rows, round_half_up(len(cold_rows) * fraction / (1 - fraction))
    else:
        rows, retained_count = cold_rows, round_half_up(len(warm_rows) * (1 - fraction) / fraction)
    surplus_mask = np.zeros(len(warm_mask), bool)
    surplus_mask[rows[np.argsort(sort_keys[rows], kind="stable")[retained_count:]]] = True
    return surplus_mask
