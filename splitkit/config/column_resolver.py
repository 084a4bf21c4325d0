"""Resolves the column names in options against a table's columns, ignoring case and surrounding whitespace."""

from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from splitkit.config.value_paths import ValuePath, parse_path, split_path_expression
from splitkit.errors import InvalidInputError, InvalidOptionError, Message

MAX_LISTED_COLUMN_COUNT = 40


def normalize_column_name(name: str) -> str:
    return name.strip().casefold()


class ColumnResolver:
    """Maps the names and paths that a user types to the columns of one table. An exact name takes precedence."""

    def __init__(self, names: Sequence[str], table_label: str, hint: Message = "") -> None:
        """`hint` is appended to the error for an unknown column, so it must start with a space."""
        self.names = list(names)
        self.table_label = table_label
        self._hint = hint
        self._names_by_normalized_name: dict[str, list[str]] = {}
        for name in self.names:
            self._names_by_normalized_name.setdefault(normalize_column_name(name), []).append(name)

    def add_names(self, names: Sequence[str]) -> ColumnResolver:
        """Return a new resolver that also knows the columns `names`."""
        return ColumnResolver([*self.names, *names], self.table_label, self._hint)

    def has_column(self, text: str) -> bool:
        """Return whether `text` is a column name, or a path that starts with one."""
        return bool(self.find_matches(text) or parse_path(text, self.find_matches))

    def find_matches(self, name: str) -> list[str]:
        """Return the column that is named exactly `name`, or else all that equal it after normalization."""
        matches = self._names_by_normalized_name.get(normalize_column_name(name), [])
        return [name] if name in matches else matches

    def find_column(self, name: str) -> str:
        """Return the one column that matches `name`. Raise InvalidOptionError if there are none or several."""
        matches = self.find_matches(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InvalidOptionError(
                f"{name!r} could be {' or '.join(map(repr, matches))} in {self.table_label}.",
                "Type it exactly.",
                value=name,
            )
        close_names = get_close_matches(normalize_column_name(name), self._names_by_normalized_name, 1)
        suggestion = f"Did you mean {self._names_by_normalized_name[close_names[0]][0]!r}? " if close_names else ""
        column_list = ", ".join(repr(column[:60]) for column in self.names[:MAX_LISTED_COLUMN_COUNT])
        if len(self.names) > MAX_LISTED_COLUMN_COUNT:
            column_list += f" and {len(self.names) - MAX_LISTED_COLUMN_COUNT:,} more"
        raise InvalidOptionError(
            f"{self.table_label} has no column {name!r}.",
            t"{suggestion}Its columns: {column_list}.{self._hint}",
            value=name,
        )

    def find_columns(self, entries: Sequence[str]) -> list[str]:
        """Return the distinct columns that the comma-separated `entries` name, in order."""
        return list(dict.fromkeys(map(self.find_column, self.split_entries(entries))))

    def resolve_path(self, text: str) -> ValuePath:
        """Resolve a column name or a path into nested values. A column that is named `text` takes precedence."""
        path = None if self.find_matches(text) else parse_path(text, self.find_matches)
        return path or ValuePath(self.find_column(text))

    def resolve_paths(self, entries: Sequence[str]) -> list[ValuePath]:
        """Return the distinct paths that the comma-separated `entries` name, in order."""
        return list(dict.fromkeys(map(self.resolve_path, self.split_entries(entries))))

    def split_expression(self, text: str, separator: str) -> list[str]:
        """Split `text` at `separator`, except inside a column name, a quoted field or the brackets of a path."""
        return split_path_expression(text, separator, self.find_matches)

    def split_entries(self, entries: Sequence[str]) -> list[str]:
        """Flatten the values of a repeatable option, each of which may be a comma-separated list."""
        return [*self.split_expression(entry, ",") for entry in entries]


def reject_duplicate_columns(names: Sequence[str], source_label: str) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InvalidInputError(
            f"{source_label}: the column name {duplicates[0]!r} is a duplicate.",
            "Rename one of the columns.",
            value=duplicates[0],
        )


def validate_same_columns(
    first_label: str, first_names: Sequence[str], other_label: str, other_names: Sequence[str]
) -> None:
    """Raise InvalidInputError unless two files of one table have the same column names, in any order."""
    if unshared_names := sorted(set(first_names) ^ set(other_names)):
        raise InvalidInputError(
            f"{first_label} and {other_label} have different columns: {unshared_names[0]!r} is in only one of them.",
            "The files of one table need the same columns.",
            value=unshared_names[0],
        )
