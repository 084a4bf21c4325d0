"""The definition of a key, bound to the columns of one table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

from splitkit.config.value_paths import ValuePath
from splitkit.values.conversions import Conversions

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import
    from splitkit.similarity.kinds import SimilarityKind


@dataclass(frozen=True)
class IgnoredValue:
    """A value that links no rows."""

    entry: str
    """The argument of --ignore."""
    hashes: tuple[int, ...]


@dataclass(frozen=True)
class SimilarityConfig:
    """The --near settings of a key. The scan stage fills in the fields that are None from the column's contents."""

    threshold: float | None = None
    kind: SimilarityKind | None = None


@dataclass(frozen=True)
class KeyColumn:
    """One column of a key, or a path into it, with the options that say how its cells become values."""

    path: ValuePath
    exact: bool = False
    list_separator: str | None = None
    ignored: tuple[IgnoredValue, ...] = ()
    pattern: str | None = None
    files_directory: str | None = None
    """If the column names files: the directory that relative names start from."""
    files_may_be_gone: bool = False
    """Whether a missing file gives no value in place of an error, as for the rows of a previous split."""
    holds_vectors: bool = False
    """Whether a list of floats is one value, and not a list of values."""
    binary_as_text: bool = False
    conversions: Conversions = ()
    encodes_chat_parts: bool = False
    """The items are the structs of chat parts, and are compared with text."""
    is_pattern_inherited: bool = False
    """`pattern` is that of another column of a=b. It adds a value where it matches, and need not match anywhere."""
    is_file_name: bool = False
    """This source gives the part of a file's name that `pattern` picks, and another gives the file's content."""

    @property
    def name(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Key:
    """An expression whose equal values link rows.

    Each source gives a row a value, from one column or from the columns of a composite (`a+b`). The sources of one key
    share their values (`a=b`).
    """

    name: str
    sources: tuple[tuple[KeyColumn, ...], ...]
    ignored: tuple[IgnoredValue, ...] = ()
    """The ignored values of a whole composite."""
    is_whole_row: bool = False
    similarity: SimilarityConfig | None = None

    @property
    def columns(self) -> list[KeyColumn]:
        return [column for source in self.sources for column in source]

    def replace_column_fields(self, **fields: Any) -> Key:
        return self.expand_columns(lambda _, column: [replace(column, **fields)])

    def expand_columns(self, expand: Callable[[int, KeyColumn], Sequence[KeyColumn]]) -> Key:
        """Replace each column by its variants, each in a source of its own. `expand` also gets the column's index."""
        variants = [[expand(index, column) for index, column in enumerate(source)] for source in self.sources]
        return replace(
            self, sources=tuple(dict.fromkeys(source for columns in variants for source in product(*columns)))
        )


def separate_name_from_content(column: KeyColumn) -> list[KeyColumn]:
    """Make the variants of a column of files that has a pattern: the content, and the part of the name."""
    name = replace(column, files_directory=None, is_file_name=True)
    if column.is_pattern_inherited:
        return [name]
    return [column if column.files_directory is not None else replace(column, pattern=None), name]


def list_key_columns(keys: Sequence[Key]) -> tuple[str, ...]:
    """List the columns of the table that `keys` read."""
    return tuple(dict.fromkeys(column.path.column for key in keys for column in key.columns))


def format_hash_literal(value_hash: int) -> str:
    """Format the literal by which --ignore names a value that cannot be typed, such as an image."""
    return f"#{value_hash:016x}"
