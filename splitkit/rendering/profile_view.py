"""The terminal view of a `Profile`: the candidate keys of a table, its other columns, and a suggested command."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from splitkit.rendering.text import (
    format_percent,
    render_command,
    render_notes,
    render_paragraph,
    render_table,
    render_text,
    truncate_text,
)
from splitkit.results.profile_report import CandidateKey, Profile

MAX_LISTED_NAME_COUNT = 6
_COLUMN_ROLE_TITLES = frozendict(
    key="Also repeating",
    unique="Unique",
    classes="Few classes",
    measurement="Measurements",
    time="Times",
    empty="Empty",
)
_REJECTION_REASONS = frozendict(
    giant="Left out, since it would make a giant component",
    covered="Left out, since it links no further rows",
    clash="Left out, since its options clash with another key's",
)
# By flag, how the label of a candidate says that it needs that flag.
_FLAG_QUALIFIERS = frozendict(
    {"--ignore": "the rest", "--list": "items", "--extract": "start", "--files": "files", "--near": "near"}
)


def render_profile(profile: Profile, command_prefix: Sequence[str]) -> Iterator[RenderableType]:
    """Render `profile`. The suggested command starts with `command_prefix`, which is `splitkit split` and the input."""
    yield Text(f"{profile.rows:,} rows, {len(profile.columns):,} column(s)", "bold")
    yield Text()
    if profile.candidates:
        rows = [
            [
                truncate_text(_format_candidate(candidate), 30),
                format_percent(candidate.random_leak),
                f"{candidate.largest:,}",
                truncate_text(candidate.example, 30),
            ]
            for candidate in profile.candidates
        ]
        yield render_table(["could link rows", "leak*", "largest", "example"], rows, left_aligned=(0, 3))
        yield Text("* the share of a random test set that would have a partner in train", "dim")
    else:
        yield Text("No column repeats as a key would.")
    yield Text()
    yield from _render_other_columns(profile)
    yield from render_paragraph([*profile.findings, *_describe_rejected_candidates(profile.candidates)])
    yield from render_notes(profile.notes)
    yield Text()
    yield Text("These are candidates: only you know what must be new at test time.")
    if "-" in command_prefix:
        yield Text("Pipe the same input into:")
    yield render_command([*command_prefix, *profile.suggestion])


def _format_candidate(candidate: CandidateKey) -> str:
    """Format the key of `candidate`, with a qualifier for each flag that it needs, as in `tags (items)`."""
    qualifiers = [qualifier for flag, qualifier in _FLAG_QUALIFIERS.items() if flag in candidate.options[::2]]
    return f"{candidate.key} ({', '.join(qualifiers)})" if qualifiers else candidate.key


def _render_other_columns(profile: Profile) -> Iterator[Text]:
    """Render the names of the columns that are no candidates, with one line per role."""
    candidate_columns = {*(candidate.key, *candidate.key.split("=")) for candidate in profile.candidates}
    roles = {name: column.role for name, column in profile.columns.items() if name not in candidate_columns}
    for role, title in _COLUMN_ROLE_TITLES.items():
        if names := [name for name in roles if roles[name] == role]:
            yield render_text(f"{title}: {_format_names(names)}.")


def _format_names(names: Sequence[str]) -> str:
    text = ", ".join(truncate_text(name, 30) or "(unnamed)" for name in names[:MAX_LISTED_NAME_COUNT])
    omitted_count = len(names) - MAX_LISTED_NAME_COUNT
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def _describe_rejected_candidates(candidates: list[CandidateKey]) -> Iterator[str]:
    for outcome, reason in _REJECTION_REASONS.items():
        if labels := [_format_candidate(candidate) for candidate in candidates if candidate.outcome == outcome]:
            yield f"{reason}: {', '.join(labels)}."
