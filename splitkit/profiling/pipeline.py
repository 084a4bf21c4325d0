"""`report` without keys: profile the columns, select keys, and suggest a `split` command that is known to succeed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from splitkit.config.options import RunConfig
from splitkit.config.validation import format_flag
from splitkit.errors import InvalidInputError
from splitkit.execution.run_context import RunContext
from splitkit.formats.table import ScanRequest, Table, TableSource
from splitkit.profiling.column_roles import ColumnProfile
from splitkit.profiling.column_scan import TableField, is_number_type, list_table_fields
from splitkit.profiling.key_heuristics import is_label_name
from splitkit.profiling.key_search import KeySearch
from splitkit.profiling.key_selection import (
    EvaluatedCandidate,
    KeyCandidate,
    KeySelection,
    select_key_with_giant,
    select_keys,
)
from splitkit.profiling.time_suggestion import suggest_time_options
from splitkit.profiling.value_counts import compute_default_leak
from splitkit.results.profile_report import CandidateKey, CandidateOutcome, ColumnStatistics, Profile
from splitkit.scanning.pipeline import reject_empty_table

DEFAULT_OUTPUT_DIRECTORY = "splits"
# Type inference is stricter for key columns. On a larger or wider input, that costs more than all other steps together.
MAX_STRICT_INFERENCE_BYTES = 32 << 20
MAX_STRICT_INFERENCE_COLUMN_COUNT = 100
MAX_LABEL_CLASS_COUNT = 1000
# A smaller class cannot have a fifth of its rows in the test split.
MIN_CLASS_ROW_COUNT = 5
MAX_DISPLAYED_PLACEHOLDER_LENGTH = 40

# The names of the options that a suggestion repeats, in the order in which it lists them.
_CANDIDATE_OPTION_NAMES = ("ignore", "list_columns", "extract", "files", "near")
_READ_OPTION_NAMES = ("header", "quotes", "separator", "encoding", "text")


def profile_columns(context: RunContext, source: TableSource, config: RunConfig) -> Profile:
    """Profile the columns of `source`, and suggest the arguments with which to split it."""
    table = _infer_table_schema(context, source)
    reject_empty_table(table)
    if table.row_count == 1:
        cause = f"{table.columns.table_label} has one row, which cannot be split."
        raise InvalidInputError(cause, "Check the step that made it.")

    fields = list_table_fields(table)
    search = KeySearch(context, table, config)
    search.add_plain_candidates([field for field in fields if not field.is_vector])
    search.add_derived_candidates()

    selection = select_keys(search.candidates, table.row_count, config.sampling)
    if not selection.suggested:  # A key with a giant component is better than no key.
        selection = select_key_with_giant(selection, table, config)
    keys = [evaluated.candidate for evaluated in selection.suggested]

    split_options, split_findings = suggest_time_options(context, table, config, search.columns, selection)
    if not split_options:
        split_options, sampling_findings = _suggest_sampling_options(search.columns, selection, table.row_count)
        split_findings += sampling_findings

    table.validate_unchanged()
    return Profile(
        rows=table.row_count,
        columns=_summarize_columns(fields, search),
        candidates=[_summarize_candidate(evaluated, outcome) for evaluated, outcome in selection.outcomes],
        findings=[*_iterate_key_findings(keys), *search.findings, *split_findings],
        random_leak=compute_default_leak(selection.component_sizes),
        suggestion=_build_suggestion(table, config, keys, split_options),
        notes=table.notes,
    )


def _infer_table_schema(context: RunContext, source: TableSource) -> Table:
    """Infer the type of every column, as strictly as for a key if the input is small."""
    names = tuple(source.columns.names)
    is_small = (
        len(names) <= MAX_STRICT_INFERENCE_COLUMN_COUNT
        and sum(file.version[0] for file in source.files) <= MAX_STRICT_INFERENCE_BYTES
    )
    request = ScanRequest(key_columns=names if is_small else (), other_columns=names)
    return source.infer_schema_in_partitions(request, context.executor.map).table


def _suggest_sampling_options(
    columns: Sequence[ColumnProfile], selection: KeySelection, row_count: int
) -> tuple[dict[str, str], list[str]]:
    """Return --giant or --stratify by keyword, if either applies, and the findings that explain the choice."""
    options: dict[str, str] = {}
    findings = []
    if selection.has_giant:
        options["giant"] = "keep"
        findings.append("Every candidate makes a giant. --giant keep leaves that of the first whole, on one side.")
    label = _find_label_column(columns, row_count)
    if label and label.name.strip():
        has_enough_components = selection.component_sizes.component_count >= MIN_CLASS_ROW_COUNT * label.distinct_count
        if not selection.has_giant and label.min_frequency >= MIN_CLASS_ROW_COUNT and has_enough_components:
            options["stratify"] = label.name
            findings.append(f"{label.name} may be what you predict, so each of its classes gets the same share.")
        else:
            findings.append(f"{label.name} may be what you predict, but has too few rows or groups for --stratify.")
    return options, findings


def _find_label_column(columns: Sequence[ColumnProfile], row_count: int) -> ColumnProfile | None:
    """Find the likely prediction target, which has exactly one class in every row.

    Unless its name suggests a label, it must be the only such column, and the first or the last of the table.
    """
    class_columns = [
        column
        for column in columns
        if column.role == "classes"
        and 2 <= column.distinct_count <= MAX_LABEL_CLASS_COUNT
        and column.value_count == row_count
        and not column.field.is_in_list
        and (column.text_sample or is_number_type(column.dtype))
    ]
    if len(class_columns) == 1 and class_columns[0].name in (columns[0].name, columns[-1].name):
        return class_columns[0]
    return next((column for column in class_columns if is_label_name(column.name)), None)


def _summarize_columns(fields: Sequence[TableField], search: KeySearch) -> dict[str, ColumnStatistics]:
    """Return the statistics by field name. Vectors are not profiled, and count as measurements."""
    key_names = {*evaluated.candidate.column_names for evaluated in search.candidates}
    statistics = {field.name: ColumnStatistics("measurement", None, None) for field in fields}
    for column in search.columns:
        role, sizes = "key" if column.name in key_names else column.role, column.component_sizes
        statistics[column.name] = ColumnStatistics(role, compute_default_leak(sizes), sizes.max_size)
    return statistics


def _summarize_candidate(evaluated: EvaluatedCandidate, outcome: CandidateOutcome) -> CandidateKey:
    candidate = evaluated.candidate
    return CandidateKey(
        key=candidate.expression,
        options=_format_candidate_options([candidate]),
        random_leak=compute_default_leak(evaluated.component_sizes),
        largest=evaluated.component_sizes.max_size,
        example=candidate.example or candidate.columns[0].example,
        outcome=outcome,
    )


def _iterate_key_findings(keys: Sequence[KeyCandidate]) -> Iterator[str]:
    """Yield a sentence for each option that one of `keys` needs."""
    for key in keys:
        if not key.columns:
            yield "Some rows are there twice, so the whole row is the key."
        if len(key.columns) > 1:
            yield f"{' and '.join(key.column_names)} share their values."
        for name, placeholder in key.placeholders:
            literal, max_length = placeholder.literal, MAX_DISPLAYED_PLACEHOLDER_LENGTH
            text = literal if len(literal) <= max_length else f"...{literal[-max_length:]}"
            yield f"{name} has {text!r} on {placeholder.row_count:,} rows, which looks like a placeholder."
        if key.list_separator:
            yield f"{key.expression} holds lists, whose items link rows."
        if key.extract_pattern:
            yield f"{key.expression} starts with what may be the id of a group, such as {key.example!r}."
        if key.uses_files:
            yield f"{key.expression} names files, which are compared by their contents."
        if key.uses_near:
            yield f"{key.expression} has near copies."


def _build_suggestion(
    table: Table, config: RunConfig, keys: Sequence[KeyCandidate], split_options: Mapping[str, str]
) -> list[str]:
    """Return the arguments of `splitkit split` that follow the input."""
    expressions = [key.expression for key in keys]
    # One --keys flag suffices, unless a comma in a column name makes the joined list ambiguous.
    if keys and table.columns.split_expression(",".join(expressions), ",") == expressions:
        expressions = [",".join(expressions)]
    read_options = {name: getattr(config, name) for name in _READ_OPTION_NAMES}
    return [
        *_format_options({"keys": expressions} if keys or "time" in split_options else {"no_keys": True}),
        *_format_candidate_options(keys),
        *_format_options({**split_options, **read_options, "out": _find_unused_output_directory()}),
    ]


def _format_candidate_options(candidates: Sequence[KeyCandidate]) -> list[str]:
    """Return the arguments that `candidates` need besides --keys."""
    arguments = []
    for options in (candidate.key_options for candidate in candidates):
        arguments += _format_options({name: getattr(options, name) for name in _CANDIDATE_OPTION_NAMES})
    separator = next((candidate.list_separator for candidate in candidates if candidate.list_separator), ",")
    return arguments + _format_options({"list_separator": None if separator == "," else separator})


def _format_options(options: Mapping[str, str | Sequence[str] | bool | None]) -> list[str]:
    """Convert `options` to command-line arguments. A sequence repeats its flag, False negates it, and None omits it."""
    arguments = []
    for name, value in options.items():
        if isinstance(value, bool):
            arguments.append(format_flag(name if value else f"no_{name}"))
        elif value is not None:
            arguments += [*(format_flag(name), item) for item in ([value] if isinstance(value, str) else value)]
    return arguments


def _find_unused_output_directory() -> str | None:
    """Return a directory name for --out if the default exists, since `split` does not overwrite earlier output."""
    if not os.path.lexists(DEFAULT_OUTPUT_DIRECTORY):
        return None
    names = (f"{DEFAULT_OUTPUT_DIRECTORY}-{number}" for number in count(2))
    return next(name for name in names if not os.path.lexists(name))
