"""Extending a previous split: matching the input with it, pinning the units, and building the next history."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import polars as pl

from splitkit.config.options import KeyOptions, RunConfig
from splitkit.config.resolution import canonicalize_config
from splitkit.config.split_sizes import UNUSED, SamplingConfig
from splitkit.config.validation import format_flag
from splitkit.core.arrays import HashArray, IntArray, SplitIndexArray
from splitkit.errors import InfeasibleSplitError, StoredSplitError
from splitkit.execution.stored_split import StoredSplit
from splitkit.extensions.incremental.history import History, collect_absent_values, concatenate_entries, encode_splits
from splitkit.extensions.incremental.missing_rows import validate_previous_rows
from splitkit.extensions.incremental.pinning import (
    NO_ROW,
    ValuePins,
    find_leaking_input_rows,
    find_value_pins,
    limit_training_rows,
    pin_units,
)
from splitkit.extensions.incremental.previous_split import PreviousSplit
from splitkit.extensions.incremental.row_matching import RowMatches, build_row_entries, match_rows
from splitkit.formats.table import ScanRequest, Table
from splitkit.graph.row_graph import RowGraph
from splitkit.sampling.units import EXCLUDED, SURPLUS, UNASSIGNED, SamplingUnits
from splitkit.scanning.pipeline import ScannedTables

# A change of one of these gives the rows that were unused another chance of a split.
ASSIGNMENT_SETTINGS = frozenset(
    {*(field.name for field in fields(KeyOptions)), "test", "val", "train", "folds", "giant"}
)

# By name, the previous and the new value of a setting.
type SettingChanges = Mapping[str, tuple[object, object]]


@dataclass(frozen=True)
class SplitExtension:
    """The input, matched with the previous split."""

    scanned: ScannedTables
    """The input, and the used rows of the previous split."""
    split_names: list[str]
    history: History
    value_pins: ValuePins
    matches: RowMatches
    setting_changes: SettingChanges

    def rebind_values(self, graph: RowGraph) -> Self:
        """Return the extension for a dry run whose `graph` has other values or edges."""
        return replace(self, value_pins=find_value_pins(graph, self.value_pins.previous_splits))

    def pin_units(
        self, units: SamplingUnits, graph: RowGraph, config: SamplingConfig, row_sort_keys: HashArray | None
    ) -> tuple[SamplingUnits, list[str]]:
        """Assign `units` to the splits in which their values and rows have been used. Also returns notes."""
        row_pins = self.matches.pins
        leaking_mask, row_splits = find_leaking_input_rows(graph, self.value_pins, row_pins)
        excluded_mask = leaking_mask | row_pins.unused_mask | (row_splits == EXCLUDED)
        units = pin_units(units, graph.incidence, self.value_pins, row_splits, excluded_mask, config.seed)
        if config.train and row_pins.unused_mask.any():
            # The fractions of the splits count the rows that --train left over, but not those that would have leaked.
            pins = np.array([self.value_pins.row_splits, row_splits])
            could_train_mask = ((pins == UNASSIGNED) | (pins < len(config.training_names))).all(axis=0)
            units = units.move_rows(row_pins.unused_mask & could_train_mask, SURPLUS)
        if config.has_training_limit and row_sort_keys is not None:
            units = limit_training_rows(units, row_pins, config, row_sort_keys)
        row_counts = units.count_by_split()[0]
        for split, name in enumerate(self.split_names):
            if not row_counts[split] and not row_counts[UNASSIGNED]:
                cause = t"--keep pins every row to another split, which leaves {name} empty."
                raise InfeasibleSplitError(cause, "Add rows, or make a new split.")
        return units, list(self._generate_notes(row_counts, int(np.count_nonzero(leaking_mask))))

    def build_history(self, graph: RowGraph, row_splits: SplitIndexArray) -> History:
        """Return the history of the new split, given the final split of each input row."""
        used_mask = row_splits < len(self.split_names)
        pinned_splits = find_leaking_input_rows(graph, self.value_pins, self.matches.pins)[1]
        displaced_rows = np.flatnonzero(~used_mask & (pinned_splits != UNASSIGNED))
        displaced_entries = build_row_entries(
            self.scanned, 0, displaced_rows, pinned_splits[displaced_rows], self.split_names
        )
        row_entries = concatenate_entries([self.matches.absent_entries, displaced_entries])
        is_every_row_used = (
            np.count_nonzero(used_mask & self.matches.unchanged_mask) == self.scanned.tables[1].row_count
        )
        if is_every_row_used and self.history.values.is_empty():
            return History(self.history.values, row_entries)
        assert graph.full_incidence
        value_entries = collect_absent_values(
            self.scanned,
            graph.full_incidence,
            used_mask,
            self.value_pins.previous_splits,
            self.history,
            self.split_names,
        )
        return History(value_entries, row_entries)

    def _generate_notes(self, row_counts: IntArray, leaking_count: int) -> Iterator[str]:
        pinned_count = row_counts[: len(self.split_names)].sum()
        yield f"{pinned_count:,} rows are held to a side of the kept split, and {row_counts[UNASSIGNED]:,} were drawn."
        identified_count = int(np.count_nonzero(self.matches.pins.previous_rows != NO_ROW))
        if absent_count := self.scanned.tables[1].row_count - identified_count:
            yield f"{absent_count:,} old row(s) are not in the input. If they return, they keep their split."
        if edited_count := identified_count - int(np.count_nonzero(self.matches.unchanged_mask)):
            yield f"{edited_count:,} old row(s) were edited, and are identified by their other columns."
        if leaking_count:
            yield f"{leaking_count:,} old held-out row(s) now match a row of an earlier split, and are unused."
        if self.setting_changes:
            changes = (
                f"{format_flag(name)} from {_format_setting(previous)} to {_format_setting(current)}"
                for name, (previous, current) in self.setting_changes.items()
            )
            yield f"Changed from the kept split: {'; '.join(changes)}."


def extend_split(scanned: ScannedTables, graph: RowGraph, previous: PreviousSplit, config: RunConfig) -> SplitExtension:
    """Match the values and rows of the input with those of `previous`, and verify that it is a later version."""
    (table, previous_table), split_names, stored = scanned.tables, config.sampling.split_names, previous.stored
    row_counts = stored.count_rows_by_split(previous_table)
    for name, row_count in row_counts.items():
        _validate_row_count(stored, name, row_count)
    previous_splits = encode_splits(pl.Series(list(row_counts)), split_names).repeat(list(row_counts.values()))
    remembered_splits = encode_splits(previous.history.values["split"], split_names)
    value_pins = find_value_pins(graph, np.concatenate([previous_splits, remembered_splits]))

    unused_table = None
    if UNUSED in stored.manifest.files:
        source = scanned.context.open_splits(stored, [UNUSED])
        unused_table = scanned.context.infer_schema(source, ScanRequest(other_columns=tuple(source.columns.names)))
        _validate_row_count(stored, UNUSED, unused_table.row_count)
    matches = match_rows(scanned, split_names, value_pins, unused_table, previous.history.rows, graph.components.labels)
    validate_previous_rows(scanned, graph.hashes.collect_hashes(), previous, matches)
    setting_changes = _find_setting_changes(stored.config, canonicalize_config(config, table.columns))
    matches = _release_unused_rows(matches, table, config, stored, setting_changes)
    return SplitExtension(scanned, split_names, previous.history, value_pins, matches, setting_changes)


def _validate_row_count(stored: StoredSplit, name: str, row_count: int) -> None:
    if row_count != stored.manifest.report.splits[name].rows:
        cause = f"{name} in {stored.directory.label} no longer has the rows that its manifest counts."
        raise StoredSplitError(cause, "Restore it.")


def _release_unused_rows(
    matches: RowMatches, table: Table, config: RunConfig, stored: StoredSplit, setting_changes: SettingChanges
) -> RowMatches:
    """Let the unused rows count as new ones if the run asks for another assignment, or for more training rows."""
    pins, manifest, train_size = matches.pins, stored.manifest, config.sampling.train
    if manifest.history_entries is None and manifest.settings.get("keep") and manifest.report.set_aside:
        # Before version 0.3.0, --keep did not record which of the rows that it excluded had been held out.
        pins = replace(pins, splits=np.where(pins.unused_mask, EXCLUDED, pins.splits).astype(np.uint8))
    has_training_grown = train_size and train_size.count_rows(table.row_count) > train_size.count_rows(
        manifest.report.rows
    )
    if has_training_grown or ASSIGNMENT_SETTINGS & setting_changes.keys():
        pins = replace(pins, unused_mask=np.zeros_like(pins.unused_mask))
    return replace(matches, pins=pins)


def _find_setting_changes(previous_config: RunConfig, config: RunConfig) -> SettingChanges:
    def normalize_setting(setting: object) -> object:
        return set(setting) if isinstance(setting, tuple) else setting

    previous_settings = previous_config.to_settings()
    return {
        name: (previous_settings[name], value)
        for name, value in config.to_settings().items()
        if normalize_setting(value) != normalize_setting(previous_settings[name])
    }


def _format_setting(setting: object) -> str:
    if isinstance(setting, tuple):
        return ",".join(setting) or "none"
    return "none" if setting is None else str(setting)
