"""The default strategy of the assign stage: sample components at random, so that each has the same chance."""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from splitkit.config.split_sizes import TEST, SamplingConfig, divide_evenly, round_half_up
from splitkit.core.arrays import BoolArray, HashArray
from splitkit.core.progress import report_progress
from splitkit.core.seeding import RandomStream, derive_seed
from splitkit.errors import InfeasibleSplitError
from splitkit.graph.components import select_rows_by_label
from splitkit.graph.row_graph import RowGraph
from splitkit.sampling.allocation import SplitQuota, allocate_units
from splitkit.sampling.giant_detection import find_giants
from splitkit.sampling.units import EXCLUDED, SURPLUS, TRAINING, UNASSIGNED, WARM, SamplingUnits, build_sampling_units
from splitkit.splitting.sampling_plan import SamplingPlan
lazy from splitkit.extensions.graph_cut.partitioner import RowsPerValue, cut_giant_units
lazy from splitkit.extensions.stratification.sampler import StratifiedSampler
lazy from splitkit.extensions.warm_sampling import WarmSelection, select_warm_rows
lazy from splitkit.graph.shared_values import build_shared_value_graph

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import
    from splitkit.extensions.incremental.extension import SplitExtension
    from splitkit.extensions.stratification.class_matrix import Strata


class UnresolvedGiantError(InfeasibleSplitError):
    """Some units are too large to be sampled, and --giant does not say what to do with them."""

    def __init__(self, units: SamplingUnits, giants: list[int]) -> None:
        super().__init__("A component is too large to be sampled.")
        self.units, self.giants = units, giants


@dataclass(frozen=True)
class SamplingStrategy:
    config: SamplingConfig
    strata: Strata | None = None
    row_sort_keys: HashArray | None = None
    """A random order of the rows, for the options that select single rows."""
    extension: SplitExtension | None = None
    """The previous split, with --keep."""

    def assign_rows(self, graph: RowGraph) -> SamplingPlan:
        """Apply the options in order. Test and validation precede --train and --folds, which so cannot change them."""
        config = self.config
        units = build_sampling_units(graph.components, graph.link_source, config.seed)
        notes: list[str] = []
        if self.extension:
            units, notes = self.extension.pin_units(units, graph, config, self.row_sort_keys)

        giants = find_giants(units, config)
        # If every held-out row is warm, no component is sampled, and a giant distorts nothing.
        is_all_warm = config.warm == 1 and not config.val and not config.folds
        if giants and not config.giant and not is_all_warm:
            raise UnresolvedGiantError(units, giants)
        graph.release_hashes()  # only a diagnosis would have needed them
        giant_mask = select_rows_by_label(units.labels, len(units.sizes), giants) if giants else None
        rows_per_value: RowsPerValue = {}
        if giant_mask is not None and config.giant == "cut":
            units, rows_per_value = cut_giant_units(units, giant_mask, graph.incidence, config, self._get_row_order())

        report_progress("Sampling components")
        component_ids, excluded_count = units.labels, int(units.count_by_split()[0][EXCLUDED])
        row_count = graph.row_count - excluded_count
        config.validate_row_count(row_count)
        if giants and config.giant != "cut":
            units = self._assign_giants(units, giants, row_count)
        if units.keyless_rows is not None:
            units.renumber_keyless_rows(self.strata.hash_classes() if self.strata else None, config.seed)
        units = self._sample_held_out_splits(units, row_count)
        warm = self._select_warm_rows(units, graph, row_count) if config.warm else None
        if warm:
            units = units.move_rows(warm.row_mask, WARM)
        if config.train and config.has_training_limit:
            units = self._reduce_training(units, config.train.count_rows(row_count), giant_mask, warm)
        units = self._divide_into_folds(units) if config.folds else units.assign_units(units.splits == TRAINING, 0)

        may_divide_components = giant_mask is not None or self.extension is not None
        return SamplingPlan(
            config,
            units,
            self.strata,
            component_ids,
            giant_mask,
            excluded_count,
            rows_per_value,
            notes,
            may_divide_components,
        )

    def _allocate_units(self, units: SamplingUnits, quotas: list[SplitQuota], stream: RandomStream) -> SamplingUnits:
        create_sampler = partial(StratifiedSampler, self.strata) if self.strata else None
        return allocate_units(units, quotas, derive_seed(self.config.seed, stream), create_sampler)

    def _get_row_order(self) -> HashArray:
        assert self.row_sort_keys is not None, "The pipeline reads the row order for each option that needs it."
        return self.row_sort_keys

    def _find_training_rows(self, units: SamplingUnits) -> BoolArray:
        row_splits = units.get_row_splits()
        training_mask: BoolArray = (row_splits == TRAINING) | (row_splits < len(self.config.training_names))
        return training_mask

    def _assign_giants(self, units: SamplingUnits, giants: list[int], row_count: int) -> SamplingUnits:
        """Put each giant, whole, into the split with the largest shortfall. The folds count as one split."""
        shortfalls, splits = np.array(self.config.compute_quotas(row_count)), units.splits.copy()
        fold_count = len(self.config.training_names)
        for giant in giants:
            training, held_out = shortfalls[:fold_count], shortfalls[fold_count:]
            split = (
                np.argmax(training) if training.sum() >= held_out.max(initial=0) else fold_count + np.argmax(held_out)
            )
            splits[giant] = split
            shortfalls[split] -= units.sizes[giant]
        return replace(units, splits=splits)

    def _sample_held_out_splits(self, units: SamplingUnits, row_count: int) -> SamplingUnits:
        """Fill test and then validation. The other unassigned units become TRAINING."""
        row_quotas, fold_count = self.config.compute_quotas(row_count), len(self.config.training_names)
        if self.config.warm and self.config.giant != "cut":
            available_count = units.count_by_split()[0][[UNASSIGNED, len(row_quotas) - 1]].sum()
            if available_count < row_quotas[-1]:
                raise InfeasibleSplitError(
                    t"--warm leaves {row_quotas[-1]:,} test rows to be cold, "
                    t"but the data can supply {available_count:,}.",
                    t"Raise --warm, lower --test, or use --giant cut.",
                )
        held_out_splits = reversed(range(fold_count, len(row_quotas)))
        quotas = [SplitQuota(split, row_quotas[split], min(1, row_quotas[split])) for split in held_out_splits]
        training_splits = (*range(fold_count), SURPLUS)
        quotas.append(SplitQuota(TRAINING, sum(row_quotas[:fold_count]), fold_count, training_splits, is_training=True))
        return self._allocate_units(units, quotas, RandomStream.HOLD_OUT)

    def _select_warm_rows(self, units: SamplingUnits, graph: RowGraph, row_count: int) -> WarmSelection:
        """Select the training rows to move to test. If the cold rows missed their quota, the warm ones follow suit."""
        config, test_split = self.config, self.config.split_names.index(TEST)
        warm_count, cold_count = config.count_warm_rows(row_count), int(units.count_by_split()[0][test_split])
        if config.warm and config.warm < 1 and cold_count != config.compute_quotas(row_count)[test_split]:
            warm_count = round_half_up(cold_count * config.warm / (1 - config.warm))
        value_graph = build_shared_value_graph(graph.incidence, self._find_training_rows(units))
        row_strata = self.strata.compute_row_strata() if self.strata else None
        return select_warm_rows(value_graph, self._get_row_order(), warm_count, row_strata)

    def _reduce_training(
        self, units: SamplingUnits, target_row_count: int, giant_mask: BoolArray | None, warm: WarmSelection | None
    ) -> SamplingUnits:
        """Sample `target_row_count` training rows, and make the others SURPLUS.

        Each warm row keeps one partner in training. A giant cannot be sampled, so it gives up its part row by row.
        """
        training_mask, fold_count = self._find_training_rows(units), len(self.config.training_names)
        available_count = int(training_mask.sum())
        if target_row_count >= available_count:
            return units
        candidates = units.assign_units(units.splits == TRAINING, UNASSIGNED)
        anchor_mask = warm.find_anchor_rows() if warm else np.zeros(len(training_mask), bool)
        anchor_count = int(anchor_mask.sum())
        if anchor_count > target_row_count:
            raise InfeasibleSplitError(
                t"The warm test rows need {anchor_count:,} partners in train, more than --train allows.",
                t"Raise --train, or lower --warm.",
            )
        if warm:
            candidates = candidates.move_rows(anchor_mask, 0)
        if giant_mask is not None:
            giant_mask = giant_mask & training_mask
            giant_quota = round_half_up(Fraction(int(giant_mask.sum()) * target_row_count, available_count))
            retained_count = min(giant_quota - int((giant_mask & anchor_mask).sum()), target_row_count - anchor_count)
            rows = np.flatnonzero(giant_mask & ~anchor_mask)
            rows = rows[np.argsort(self._get_row_order()[rows], kind="stable")]
            surplus_mask = np.zeros(len(training_mask), bool)
            surplus_mask[rows[max(0, retained_count) :]] = True
            candidates = candidates.move_rows(surplus_mask, SURPLUS)
        quotas = [
            SplitQuota(TRAINING, target_row_count, fold_count, tuple(range(fold_count)), is_training=True),
            SplitQuota(SURPLUS, available_count - target_row_count, min_unit_count=0),
        ]
        candidates = self._allocate_units(candidates, quotas, RandomStream.TRAIN_SUBSAMPLE)
        if candidates.labels is units.labels:
            return candidates
        # The anchors were separate units only for this sample.
        return units.move_rows(candidates.get_row_splits() == SURPLUS, SURPLUS)

    def _divide_into_folds(self, units: SamplingUnits) -> SamplingUnits:
        fold_count = len(self.config.training_names)
        row_count = int(units.count_by_split()[0][[TRAINING, *range(fold_count)]].sum())
        quotas = [SplitQuota(fold, quota) for fold, quota in enumerate(divide_evenly(row_count, fold_count))]
        return self._allocate_units(
            units.assign_units(units.splits == TRAINING, UNASSIGNED), quotas, RandomStream.FOLDS
        )
