"""The syntax of paths into nested values, such as `meta.id` and `messages[role=user].content`.

A column name may itself contain `.`, `[` or a separator, so the parser takes the longest prefix that names a column.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from splitkit.errors import InvalidOptionError

# Returns the columns that a name matches, as `ColumnResolver.find_matches` does.
type ColumnMatcher = Callable[[str], list[str]]

# Any field name or value can be written as a JSON string.
_JSON_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_FIELD_PATTERN = re.compile(rf"\.({_JSON_STRING}|[^.\[]+)")
_FILTER_PATTERN = re.compile(rf"\[((?:{_JSON_STRING}|[^=\[\]])+)=({_JSON_STRING}|[^\]]*)\]")
# A separator inside a quoted field or inside brackets does not split an expression.
_ENCLOSED_PATTERN = re.compile(rf"\.{_JSON_STRING}|\[(?:{_JSON_STRING}|[^\[\]])*\]")
_BARE_TOKEN_PATTERN = re.compile(r"[\w-]+(?: [\w-]+)*")


@dataclass(frozen=True)
class FieldStep:
    """Selects a field of a struct, or a key of a map."""

    name: str

    def __str__(self) -> str:
        return f".{_quote_token(self.name)}"


@dataclass(frozen=True)
class FilterStep:
    """Selects the list items in which the path `fields` leads to `value`."""

    fields: tuple[FieldStep, ...]
    value: str

    def __str__(self) -> str:
        field_path = "".join(map(str, self.fields)).removeprefix(".")
        return f"[{field_path}={_quote_token(self.value)}]"


type PathStep = FieldStep | FilterStep


@dataclass(frozen=True)
class ValuePath:
    """A column, and the steps into its values. `str` gives the canonical text, which `parse_path` reads back."""

    column: str
    steps: tuple[PathStep, ...] = ()

    def __str__(self) -> str:
        return self.column + "".join(map(str, self.steps))

    def append_step(self, step: PathStep) -> ValuePath:
        return ValuePath(self.column, (*self.steps, step))


def parse_path(text: str, find_matches: ColumnMatcher) -> ValuePath | None:
    """Parse `text` as a column name followed by steps, or return None if it does not start with a column name."""
    prefix_length = _find_column_prefix_length(text, find_matches, (".", "["))
    if prefix_length is None:
        return None
    name, steps_text = text[:prefix_length], text[prefix_length:].rstrip()
    matches = find_matches(name)
    if len(matches) > 1:
        raise InvalidOptionError(
            f"{name!r} could be {' or '.join(map(repr, matches))}.", "Type it exactly.", value=name
        )
    return ValuePath(matches[0], _parse_steps(steps_text, text))


def split_path_expression(text: str, separator: str, find_matches: ColumnMatcher) -> list[str]:
    """Split `text` at `separator`, except inside a column name, a quoted field or brackets."""
    parts = []
    while True:
        end = _find_column_prefix_length(text, find_matches, (".", "[", separator)) or 0
        while end < len(text) and not text.startswith(separator, end):
            enclosed_match = _ENCLOSED_PATTERN.match(text, end)
            end = enclosed_match.end() if enclosed_match else end + 1
        parts.append(text[:end])
        if end == len(text):
            return parts
        text = text[end + len(separator) :]


def _find_column_prefix_length(text: str, find_matches: ColumnMatcher, terminators: tuple[str, ...]) -> int | None:
    """Return the length of the longest column name that starts `text` and precedes a terminator or the end."""
    for length in range(len(text), -1, -1):
        is_terminated = length == len(text) or text.startswith(terminators, length)
        if is_terminated and find_matches(text[:length]):
            return length
    return None


def _parse_steps(text: str, full_path: str) -> tuple[PathStep, ...]:
    """Parse the steps that follow the column name in `full_path`, which only the error needs."""
    steps: list[PathStep] = []
    while text:
        if match := _FIELD_PATTERN.match(text):
            steps.append(FieldStep(_unquote_token(match[1])))
        elif match := _FILTER_PATTERN.match(text):
            fields = tuple(step for step in _parse_steps(f".{match[1]}", full_path) if isinstance(step, FieldStep))
            steps.append(FilterStep(fields, _unquote_token(match[2])))
        else:
            raise InvalidOptionError(
                f"Cannot read the path {full_path!r} at {text!r}.",
                "Write it like meta.id or messages[role=user].content, "
                'and put a field name with special characters in double quotes: meta."price[usd]".',
                value=full_path,
            )
        text = text[match.end() :]
    return tuple(steps)


def _quote_token(text: str) -> str:
    return text if _BARE_TOKEN_PATTERN.fullmatch(text) else json.dumps(text, ensure_ascii=False)


def _unquote_token(text: str) -> str:
    text = text.strip()
    return str(json.loads(text)) if re.fullmatch(_JSON_STRING, text) else text
