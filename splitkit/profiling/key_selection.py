"""Ranking the candidate keys, and selecting those that together create no giant component."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from splitkit.config.key_syntax import WHOLE_ROW
from splitkit.config.options import EntryTuple, KeyOptions, RunConfig
from splitkit.config.split_sizes import SamplingConfig
from splitkit.core.seeding import compute_splitmix64
from splitkit.formats.table import Table
from splitkit.graph.components import ComponentLabels, find_components
from splitkit.graph.histogram import SizeHistogram
from splitkit.keys.key_hashes import KeyHashes
from splitkit.keys.table_hashes import TableHashes
from splitkit.profiling.column_roles import ColumnProfile, PlaceholderValue
from splitkit.profiling.key_heuristics import MAX_CLASS_COUNT, MIN_COMPONENT_COUNT, KeyLikelihood, score_column_name
from splitkit.profiling.value_counts import build_table_hashes, compute_default_leak
from splitkit.results.profile_report import CandidateOutcome
from splitkit.sampling.giant_detection import GIANT_PERCENT, MIN_GIANT_ROW_COUNT, find_giants
from splitkit.sampling.units import build_sampling_units
from splitkit.splitting.giant_diagnosis import SplitDryRun

MAX_ACCEPTED_GIANT_FRACTION = 0.6


@dataclass(frozen=True)
class KeyCandidate:
    """A key that might be suggested, with the options that it needs."""

    columns: tuple[ColumnProfile, ...]
    """Several columns share their values. No column means that the key is the whole row."""
    list_separator: str | None = None
    extract_pattern: str | None = None
    uses_files: bool = False
    uses_near: bool = False
    example: str | None = None

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def expression(self) -> str:
        """The key as --keys accepts it."""
        return "=".join(self.column_names) or WHOLE_ROW

    @property
    def placeholders(self) -> list[tuple[str, PlaceholderValue]]:
        """The placeholders by column name. They are whole values, so they match no prefix and no item of a literal."""
        placeholders = [(column.name, value) for column in self.columns for value in column.placeholders]
        if self.list_separator:
            return [(name, value) for name, value in placeholders if not value.literal.startswith(("[", "{"))]
        return [] if self.extract_pattern else placeholders

    @property
    def key_options(self) -> KeyOptions:
        first_names = self.column_names[:1]
        return KeyOptions(
            keys=(self.expression,),
            ignore=EntryTuple(tuple(f"{name}={value.literal}" for name, value in self.placeholders)),
            list_columns=self.column_names if self.list_separator else (),
            list_separator=self.list_separator or ",",
            extract=EntryTuple(tuple(f"{name}={self.extract_pattern}" for name in first_names if self.extract_pattern)),
            near=EntryTuple(first_names if self.uses_near else ()),
            files=first_names if self.uses_files else (),
        )

    def has_conflict(self, other: KeyCandidate) -> bool:
        """Return whether no command can use both, since it reads each column in one way and has one list separator."""
        separators = {self.list_separator, other.list_separator} - {None}
        return len(separators) > 1 or not set(self.column_names).isdisjoint(other.column_names)

    def is_subset(self, other: KeyCandidate) -> bool:
        """Return whether `other` reads all the columns of this candidate."""
        return set(self.column_names) <= set(other.column_names)


@dataclass(frozen=True)
class EvaluatedCandidate:
    """A candidate, with the components that it creates by itself in the whole table."""

    candidate: KeyCandidate
    key_hashes: list[KeyHashes]
    """The hashes of its values, and with --near also hashes that stand for pairs of similar values."""
    component_sizes: SizeHistogram

    @cached_property
    def sort_key(self) -> tuple[int, float, bool, int, int]:
        """Sorts by highest confidence, largest leak, no --extract, most columns and options, and most components."""
        candidate = self.candidate
        has_pattern = candidate.extract_pattern is not None
        confidence = 3 if has_pattern else max(map(_rate_confidence, candidate.columns), default=0)
        leak = round(compute_default_leak(self.component_sizes), 3)
        breadth = len(candidate.columns) + candidate.uses_near + candidate.uses_files + bool(candidate.list_separator)
        return -confidence, -leak, has_pattern, -breadth, -self.component_sizes.component_count


def _rate_confidence(column: ColumnProfile) -> int:
    """Rate a key from 0 to 3: IDs above content, and content above names, which different entities may share."""
    sample, has_id_name = column.text_sample, score_column_name(column.name) > 0
    if column.distinct_count <= MAX_CLASS_COUNT:
        return 1 if has_id_name else 0
    if column.value_range or (sample and sample.has_codes):
        return 3 if column.likelihood == KeyLikelihood.YES or has_id_name else 2
    return 2 if not sample or sample.is_prose or has_id_name else 1


@dataclass(frozen=True)
class KeySelection:
    outcomes: list[tuple[EvaluatedCandidate, CandidateOutcome]]
    """In the order of their rank."""
    component_sizes: SizeHistogram
    """The components under all suggested keys together."""
    has_giant: bool = False

    @property
    def suggested(self) -> list[EvaluatedCandidate]:
        return [evaluated for evaluated, outcome in self.outcomes if outcome == "suggested"]


def rank_candidates(candidates: Sequence[EvaluatedCandidate]) -> list[EvaluatedCandidate]:
    return sorted(candidates, key=lambda evaluated: evaluated.sort_key)


def select_keys(candidates: Sequence[EvaluatedCandidate], row_count: int, config: SamplingConfig) -> KeySelection:
    """Select greedily by rank, skipping a candidate that links no further rows, conflicts or creates a giant."""
    outcomes: list[tuple[EvaluatedCandidate, CandidateOutcome]] = []
    selected_sizes = SizeHistogram(np.array([1]), np.array([row_count]))
    selected_hashes: list[KeyHashes] = []
    for evaluated in rank_candidates(candidates):
        selected = [other.candidate for other, outcome in outcomes if outcome == "suggested"]
        hashes = build_table_hashes([*selected_hashes, *evaluated.key_hashes], row_count)
        components = find_components(hashes) if selected_hashes else None
        sizes = SizeHistogram.from_sizes(components.sizes) if components else evaluated.component_sizes
        has_conflict = any(map(evaluated.candidate.has_conflict, selected))
        # A column in which only a placeholder repeats is still an ID, and does not constrain the split.
        is_unique_id = evaluated.component_sizes.max_size == 1 and not has_conflict
        if sizes.component_count == selected_sizes.component_count and not is_unique_id:
            # A narrower variant of a suggested key is not worth reporting.
            if not any(map(evaluated.candidate.is_subset, selected)):
                outcomes.append((evaluated, "covered"))
        elif has_conflict:
            outcomes.append((evaluated, "clash"))
        elif _has_giant(sizes, components, hashes, config):
            outcomes.append((evaluated, "giant"))
        else:
            outcomes.append((evaluated, "suggested"))
            selected_sizes, selected_hashes = sizes, hashes.key_hashes
            if components and len(selected_hashes) > 2:
                # The component labels replace the selected keys, which then need not be linked again.
                selected_hashes = [KeyHashes(compute_splitmix64(components.labels) >> np.uint64(1))]
    return KeySelection(outcomes, selected_sizes)


def _has_giant(
    sizes: SizeHistogram, components: ComponentLabels | None, hashes: TableHashes, config: SamplingConfig
) -> bool:
    """Return whether a component is too large to sample. If `components` is None, it is computed when needed."""
    row_count = sizes.row_count
    if sizes.max_size <= row_count * GIANT_PERCENT // 100:
        return False
    if sizes.max_size <= MIN_GIANT_ROW_COUNT:
        # `split` accepts so small a component, but it would harm the test split just as much.
        return sizes.max_size > row_count / 2 or sizes.component_count < min(MIN_COMPONENT_COUNT, row_count // 3)
    return bool(find_giants(build_sampling_units(components or find_components(hashes), hashes, config.seed), config))


def select_key_with_giant(selection: KeySelection, table: Table, config: RunConfig) -> KeySelection:
    """Suggest the first candidate that succeeds with --giant keep and leaves enough other rows, if there is one."""
    for index, (evaluated, outcome) in enumerate(selection.outcomes):
        sizes = evaluated.component_sizes
        is_too_coarse = (
            sizes.max_size > MAX_ACCEPTED_GIANT_FRACTION * table.row_count or sizes.component_count <= MAX_CLASS_COUNT
        )
        if outcome != "giant" or is_too_coarse:
            continue
        hashes = build_table_hashes(evaluated.key_hashes, table.row_count)
        if SplitDryRun(table, config).is_feasible(hashes, giant="keep"):
            outcomes = list(selection.outcomes)
            outcomes[index] = evaluated, "suggested"
            return KeySelection(outcomes, sizes, has_giant=True)
    return selection
