"""Searching a table for candidate keys, and evaluating each on all rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from splitkit.config.key_syntax import resolve_key_expressions
from splitkit.config.options import RunConfig
from splitkit.core.parallel import map_in_parallel
from splitkit.errors import InvalidInputError, InvalidOptionError, MissingDependencyError, StorageError
from splitkit.execution.run_context import RunContext
from splitkit.formats.table import ScanRequest, Table
from splitkit.profiling.column_roles import ColumnProfile, profile_column
from splitkit.profiling.column_scan import TableField, scan_fields
from splitkit.profiling.key_detectors import (
    detect_group_id_pattern,
    detect_list_separator,
    estimate_file_bytes,
    group_columns_by_shared_values,
    has_duplicate_rows,
    has_image_bytes,
    has_image_paths,
    has_near_duplicates,
    infer_list_item_role,
    is_pillow_installed,
)
from splitkit.profiling.key_selection import EvaluatedCandidate, KeyCandidate, rank_candidates
from splitkit.profiling.value_counts import compute_component_sizes
from splitkit.scanning.file_directories import find_table_directory
from splitkit.scanning.pipeline import add_similarity_edges, scan_keys

MAX_PLAIN_CANDIDATE_COUNT = 10
# More numeric columns with the same maximum are features, however much each resembles IDs.
MAX_KEYS_PER_SCALE = 5
# Only the columns with the longest values are searched for lists, group IDs, files and near-duplicates.
MAX_SEARCHED_COLUMN_COUNT = 30
MAX_NEAR_DUPLICATE_SEARCH_COUNT = 4
MAX_FILE_BYTES = 500 << 20


@dataclass
class KeySearch:
    """Accumulates the profiles of the columns, the candidates, and findings that explain omitted candidates."""

    context: RunContext
    table: Table
    config: RunConfig
    columns: list[ColumnProfile] = field(default_factory=list)
    candidates: list[EvaluatedCandidate] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)

    def add_plain_candidates(self, fields: Sequence[TableField]) -> None:
        """Profile `fields`, and retain the best of those that are keys by their whole values."""
        row_count = self.table.row_count
        scale_counts: Counter[str | None] = Counter()
        for encoded_columns in scan_fields(self.table, fields):
            # Popping frees each column as soon as it is profiled.
            pending_columns = (encoded_columns.pop(0) for _ in range(len(encoded_columns)))
            for column, key_hashes in map_in_parallel(partial(profile_column, row_count=row_count), pending_columns):
                self.columns.append(column)
                scale = column.scale
                scale_counts[scale] += 1
                if scale and scale_counts[scale] > MAX_KEYS_PER_SCALE:
                    self.candidates = [other for other in self.candidates if other.candidate.columns[0].scale != scale]
                elif key_hashes and self._is_addressable(column):
                    sizes = (
                        compute_component_sizes([key_hashes], row_count)
                        if column.placeholders
                        else column.component_sizes
                    )
                    evaluated = EvaluatedCandidate(KeyCandidate((column,)), [key_hashes], sizes)
                    self.candidates = rank_candidates([*self.candidates, evaluated])[:MAX_PLAIN_CANDIDATE_COUNT]
        for index, column in enumerate(self.columns):
            if column.scale and scale_counts[column.scale] > MAX_KEYS_PER_SCALE:
                self.columns[index] = replace(column, role="measurement")

    def add_derived_candidates(self) -> None:
        """Add keys that link more rows than plain columns do: by joining columns, or by options such as --list."""
        eligible = [
            column for column in self.columns if column.role in ("key", "unique") and self._is_addressable(column)
        ]
        column_groups = [group for group in group_columns_by_shared_values(eligible) if self._is_joinable(group)]
        for group in column_groups:
            self._add_candidate(KeyCandidate(group))

        grouped_names = {column.name for group in column_groups for column in group}
        ungrouped = [column for column in eligible if column.name not in grouped_names and len(column.sample)]
        ungrouped.sort(key=lambda column: -column.text_sample.mean_length if column.text_sample else -np.inf)
        for column in ungrouped[:MAX_SEARCHED_COLUMN_COUNT]:
            if not self._search_list_items(column):
                self._search_group_ids(column)
                self._search_file_contents(column)
                column_groups.append((column,))

        content_groups = [group for group in column_groups if not group[0].text_sample or group[0].text_sample.is_prose]
        for group in filter(has_near_duplicates, content_groups[:MAX_NEAR_DUPLICATE_SEARCH_COUNT]):
            self._add_candidate(KeyCandidate(group, uses_near=True))
        image_names = [column.name for column in eligible if self._has_images(column)]
        if image_names and not is_pillow_installed():
            self.findings.append(
                f"{image_names[0]} was not searched for near copies of pictures, which needs Pillow. "
                'In a checkout of splitkit, run: pip install ".[images]"'
            )

        if not self.candidates and has_duplicate_rows(self.table, self.columns):
            self._add_candidate(KeyCandidate((), example="<the whole row>"))

    def _is_addressable(self, column: ColumnProfile) -> bool:
        """Return whether --keys can name `column`. Of a chat, only the field with the user's turns qualifies."""
        if column.field.is_unfiltered_chat or not column.name.strip() or "\0" in column.name:
            return False
        return not column.field.path.steps or self.table.columns.resolve_path(column.name) == column.field.path

    def _is_joinable(self, group: tuple[ColumnProfile, ...]) -> bool:
        """Return whether the expression `a=b` for `group` parses back into the same columns."""
        expression = KeyCandidate(group).expression
        resolved_names = resolve_key_expressions(self.table.columns, [expression]).get(expression)
        return resolved_names == [[column.name] for column in group]

    def _has_images(self, column: ColumnProfile) -> bool:
        if has_image_paths(column):
            return estimate_file_bytes(column, find_table_directory(self.table)) is not None
        return has_image_bytes(column)

    def _search_list_items(self, column: ColumnProfile) -> bool:
        """Return whether `column` holds lists. If so, add a --list candidate, or give it the role of its items."""
        separator = detect_list_separator(column)
        role = infer_list_item_role(column, separator) if separator else None
        if role == "key":
            self._add_candidate(KeyCandidate((column,), list_separator=separator))
        elif role:
            self.candidates = [other for other in self.candidates if column.name not in other.candidate.column_names]
            self.columns = [replace(other, role=role) if other is column else other for other in self.columns]
            self.findings.append(f"{column.name} holds lists, but their items are no keys.")
        return role is not None

    def _search_group_ids(self, column: ColumnProfile) -> None:
        """Add an --extract candidate if the values of `column` start with a group ID."""
        class_counts = {other.distinct_count for other in self.columns if other.role == "classes"}
        if detection := detect_group_id_pattern(column, class_counts):
            self._add_candidate(KeyCandidate((column,), extract_pattern=detection[0], example=detection[1]))

    def _search_file_contents(self, column: ColumnProfile) -> None:
        """Add a --files candidate if `column` names files, and for images also one with --near."""
        file_bytes = estimate_file_bytes(column, find_table_directory(self.table))
        if file_bytes is None:
            return
        if file_bytes > MAX_FILE_BYTES:
            self.findings.append(f"{column.name} names files, too large to read now. --files compares their contents.")
            return
        is_added = self._add_candidate(KeyCandidate((column,), uses_files=True))
        if has_image_paths(column) and is_pillow_installed():
            is_added |= self._add_candidate(KeyCandidate((column,), uses_files=True, uses_near=True))
        if not is_added:
            self.findings.append(f"{column.name} names files, but --files finds no copies among those it can read.")

    def _add_candidate(self, candidate: KeyCandidate) -> bool:
        """Scan the table with `candidate` as `split` would, and return whether it was added.

        It is omitted if it links no rows, or gives as many components as an earlier candidate on a subset of its
        columns. If the scan fails, the error becomes a finding.
        """
        try:
            config = replace(self.config, **vars(candidate.key_options))
            hashes = scan_keys(self.context, [self.table], config, [ScanRequest()])[1]
            hashes = add_similarity_edges(hashes).collect_hashes()
            edge_hashes = [pairs for _, pairs in hashes.iterate_edge_pairs(includes_all_rows=False)]
        except (InvalidInputError, InvalidOptionError, MissingDependencyError, StorageError) as error:
            self.findings.append(error.cli_message)
            return False
        key_hashes = [*hashes.key_hashes, *edge_hashes]
        sizes = compute_component_sizes(key_hashes, self.table.row_count)
        baseline_counts = [
            other.component_sizes.component_count for other in self.candidates if other.candidate.is_subset(candidate)
        ]
        if sizes.component_count in (self.table.row_count, *baseline_counts):
            return False
        self.candidates.append(EvaluatedCandidate(candidate, key_hashes, sizes))
        return True
