"""Pinning the rows of a grown table to the splits of a previous run.

A value or a row that has been in one split never enters another. A row that is pinned to two splits is excluded.
"""

from dataclasses import dataclass, replace

import numpy as np

from splitkit.config.split_sizes import SamplingConfig
from splitkit.core.arrays import BoolArray, HashArray, IntArray, SplitIndexArray, gather_items
from splitkit.graph.components import find_components
from splitkit.graph.incidence import Incidence
from splitkit.graph.overlap import find_earliest_splits, find_leaking_rows
from splitkit.graph.row_graph import RowGraph
from splitkit.sampling.units import EXCLUDED, SURPLUS, UNASSIGNED, SamplingUnits

NO_ROW = -1


@dataclass(frozen=True)
class ValuePins:
    """What the key values of the previous split say of the input."""

    previous_splits: SplitIndexArray
    """The split of each used previous row, and then of each value in the history."""
    previous_leaking_mask: BoolArray
    """Those among them that overlap an earlier split, as after a key was added."""
    row_splits: SplitIndexArray
    """The split to which its own values pin each input row: UNASSIGNED for none, and EXCLUDED for several."""
    new_pair_masks: list[BoolArray]
    """For each relation of the input's incidence: the pairs whose value has not been in any split."""


@dataclass(frozen=True)
class RowPins:
    """For each input row, what the previous split knows of the row itself."""

    splits: SplitIndexArray
    """The split in which the row has been used, or UNASSIGNED. EXCLUDED if that split is unknown."""
    previous_rows: IntArray
    """Its index among the used rows of the previous split, or NO_ROW."""
    unused_mask: BoolArray
    """The rows that were unused, and stay so."""


def find_value_pins(graph: RowGraph, previous_splits: SplitIndexArray) -> ValuePins:
    """Look up the previous split of each value of the input.

    A value that was in several splits stays in the earliest. The other values of a leaking row keep that row's split,
    unless a row that does not leak has them too.
    """
    incidence = graph.full_incidence
    assert incidence
    row_splits = np.concatenate([np.full(graph.row_count, UNASSIGNED, np.uint8), previous_splits])
    pair_splits = [find_earliest_splits(relation, row_splits) for relation in incidence.relations]
    row_splits_by_relation = (relation.pairs.expand_to_pairs(row_splits) for relation in incidence.relations)
    leaking_mask = np.zeros(len(row_splits), bool)
    if any(
        ((earliest < split) & (split != UNASSIGNED)).any()
        for earliest, split in zip(pair_splits, row_splits_by_relation, strict=True)
    ):
        leaking_mask = find_leaking_rows(incidence, row_splits, int(previous_splits.max()) + 1)
        row_splits[leaking_mask] = UNASSIGNED
        for relation, splits in zip(incidence.relations, pair_splits, strict=True):
            preferred_splits = find_earliest_splits(relation, row_splits)
            np.copyto(splits, preferred_splits, where=preferred_splits != UNASSIGNED)

    # The input's pairs come first in each relation.
    input_pairs = [relation.pairs for relation in graph.incidence.relations]
    pair_splits = [splits[: len(pairs.hashes)] for pairs, splits in zip(input_pairs, pair_splits, strict=True)]
    pair_rows = [pairs.expand_to_pairs(np.arange(graph.row_count, dtype=np.uint32)) for pairs in input_pairs]
    input_splits = _merge_pins(graph.row_count, list(zip(pair_rows, pair_splits, strict=True)))
    return ValuePins(
        previous_splits, leaking_mask[graph.row_count :], input_splits, [splits == UNASSIGNED for splits in pair_splits]
    )


def find_leaking_input_rows(
    graph: RowGraph, value_pins: ValuePins, row_pins: RowPins
) -> tuple[BoolArray, SplitIndexArray]:
    """Return the input rows that are leaking previous rows, and the split to which each input row is pinned.

    A leaking row that is not in the input may have been edited, so any unidentified row with one of its values counts.
    """
    leaking_mask = np.zeros(graph.row_count, bool)
    if not value_pins.previous_leaking_mask.any():
        return leaking_mask, row_pins.splits
    identified_rows = np.flatnonzero(row_pins.previous_rows != NO_ROW)
    previous_rows = row_pins.previous_rows[identified_rows]
    leaking_mask[identified_rows] = value_pins.previous_leaking_mask[previous_rows]
    absent_mask = value_pins.previous_leaking_mask.copy()
    absent_mask[previous_rows] = False
    row_splits = row_pins.splits.copy()
    if absent_mask.any() and graph.full_incidence:
        ranks = np.concatenate([np.full(graph.row_count, UNASSIGNED), np.where(absent_mask, 0, UNASSIGNED)]).astype(
            np.uint8
        )
        for relation in graph.full_incidence.relations:
            rows = relation.pairs.get_rows(np.flatnonzero(find_earliest_splits(relation, ranks) == 0))
            rows = rows[rows < graph.row_count]
            candidate_rows = rows[row_pins.splits[rows] == UNASSIGNED]
            leaking_mask[candidate_rows] = True
            row_splits[candidate_rows] = value_pins.previous_splits[absent_mask].max()
    return leaking_mask, row_splits


def pin_units(
    units: SamplingUnits,
    incidence: Incidence,
    value_pins: ValuePins,
    row_splits: SplitIndexArray,
    excluded_mask: BoolArray,
    seed: int,
) -> SamplingUnits:
    """Exclude the rows in `excluded_mask`, and assign each unit with a pinned value or row to that split.

    A component that is pinned to two splits is divided. A previous value has one split, so only a group of rows that
    new values link can still be pinned to two, and only such groups are excluded.
    """
    pins = [value_pins.row_splits, row_splits]
    if excluded_mask.any():
        codes = np.where(excluded_mask, EXCLUDED, UNASSIGNED).astype(np.uint8)
        units = units.divide_units(np.ones(incidence.row_count, bool), codes, incidence, seed)
        pins = [np.where(excluded_mask, UNASSIGNED, splits).astype(np.uint8) for splits in pins]
    unit_splits = _merge_pins(len(units.sizes), [(units.labels, splits) for splits in pins])
    conflict_mask = gather_items(unit_splits == EXCLUDED, units.labels)
    unit_splits[units.splits == EXCLUDED] = EXCLUDED
    units = replace(units, splits=unit_splits)
    if not conflict_mask.any():
        return units
    groups = find_components(incidence.mask_pairs(value_pins.new_pair_masks).select_rows(conflict_mask))
    group_splits = _merge_pins(len(groups.sizes), [(groups.labels, splits[conflict_mask]) for splits in pins])
    return units.divide_units(
        conflict_mask, gather_items(group_splits, groups.labels), incidence.select_rows(conflict_mask), seed
    )


def limit_training_rows(
    units: SamplingUnits, row_pins: RowPins, config: SamplingConfig, row_sort_keys: HashArray
) -> SamplingUnits:
    """Leave unused the new rows that are linked to a training split, but exceed the size that --train asks for."""
    assert config.train
    row_splits = units.get_row_splits()
    training_mask = row_splits < len(config.training_names)
    new_rows = np.flatnonzero(training_mask & (row_pins.previous_rows == NO_ROW))
    target_row_count = config.train.count_rows(int(np.count_nonzero(row_splits != EXCLUDED)))
    surplus_count = int(np.count_nonzero(training_mask)) - target_row_count
    if surplus_count <= 0:
        return units
    surplus_mask = np.zeros(len(row_splits), bool)
    surplus_mask[new_rows[np.argsort(row_sort_keys[new_rows], kind="stable")[-surplus_count:]]] = True
    return units.move_rows(surplus_mask, SURPLUS)


def _merge_pins(group_count: int, pins: list[tuple[IntArray, SplitIndexArray]]) -> SplitIndexArray:
    """Reduce (group, split) arrays to one split for each group: UNASSIGNED for none, and EXCLUDED for several."""
    pins = [(groups[splits != UNASSIGNED], splits[splits != UNASSIGNED]) for groups, splits in pins]
    group_splits = np.full(group_count, UNASSIGNED, np.uint8)
    for groups, splits in pins:
        group_splits[groups] = splits
    conflicts = [groups[gather_items(group_splits, groups) != splits] for groups, splits in pins]
    for groups in conflicts:
        group_splits[groups] = EXCLUDED
    return group_splits
