"""Binding of `--keys` and the per-column options to the columns of each input table.

The options are strings, and tables may differ in the case of a column name. `bind_keys` validates the options, and
builds for each table the `Key` objects from which values are extracted.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from splitkit.config.column_resolver import ColumnResolver, normalize_column_name
from splitkit.config.key_syntax import WHOLE_ROW, KeyExpression, is_whole_row, parse_thresholds, resolve_key_expressions
from splitkit.config.options import RunConfig
from splitkit.config.value_paths import ValuePath
from splitkit.errors import InvalidOptionError, Option
from splitkit.keys.definitions import IgnoredValue, Key, KeyColumn, SimilarityConfig, separate_name_from_content
from splitkit.results.manifest import WARM_COLUMN
from splitkit.values.hashing import hash_text
from splitkit.values.regex_extraction import validate_pattern

# This prefix marks a column that splitkit adds to a data frame for the duration of one call.
INTERNAL_COLUMN_PREFIX = "__splitkit_"
# Such a column is not row content. Neither is a pandas index, which may be unnamed, since each export renumbers it.
_NON_CONTENT_NAME = rf"|Unnamed: 0|__index_level_\d+__|{INTERNAL_COLUMN_PREFIX}.*"


def find_shared_columns(resolvers: Sequence[ColumnResolver]) -> list[str]:
    """Find the content columns that all tables have, sorted by their names in the first table."""
    names = [name for name in resolvers[0].names if all(len(other.find_matches(name)) == 1 for other in resolvers)]
    return sorted(name for name in names if not re.fullmatch(_NON_CONTENT_NAME, name))


def bind_keys(resolvers: Sequence[ColumnResolver], directories: Sequence[str], config: RunConfig) -> list[list[Key]]:
    """Build the keys of each table. If a key has several sources, as `a=b` does, a table needs only one of them.

    Args:
        resolvers: The columns of each table.
        directories: For each table, the base directory of the relative file names in a `--files` column.
        config: The key options.

    Returns:
        One list per table, with the keys in the same order in each.
    """
    all_columns = resolvers[0]
    for resolver in resolvers[1:]:
        all_columns = all_columns.add_names([name for name in resolver.names if not all_columns.find_matches(name)])
    expressions = resolve_key_expressions(all_columns, config.keys)
    builder = _KeyBuilder(all_columns, expressions, config)
    keys = [
        builder.build_whole_row_key(resolvers)
        if is_whole_row(expression, all_columns)
        else builder.build_key(name, expression)
        for name, expression in expressions.items()
    ]
    return [
        [_bind_key(key, resolver, directory) for key in keys]
        for resolver, directory in zip(resolvers, directories, strict=True)
    ]


def _bind_key(key: Key, resolver: ColumnResolver, directory: str) -> Key:
    """Restrict `key` to the sources that one table has, with that table's column names and file directory."""

    def bind_column(column: KeyColumn) -> KeyColumn:
        path = replace(column.path, column=resolver.find_column(column.path.column))
        return replace(column, path=path, files_directory=None if column.files_directory is None else directory)

    sources = [source for source in key.sources if all(resolver.find_matches(column.path.column) for column in source)]
    # If the table has no source, binding the first one raises an error that names the missing column.
    return replace(key, sources=tuple(tuple(map(bind_column, source)) for source in sources or key.sources))


class _KeyBuilder:
    """Parses and validates the per-column options, and builds keys that are not yet bound to one table."""

    def __init__(self, resolver: ColumnResolver, expressions: dict[str, KeyExpression], config: RunConfig) -> None:
        self._resolver = resolver
        has_whole_row = any(is_whole_row(expression, resolver) for expression in expressions.values())
        self._sources = [*expression for expression in expressions.values()]
        self._exact_names = self._resolve_names("--exact", config.exact, resolver.names if has_whole_row else ())
        stratify_names = [str(path) for path in resolver.resolve_paths(config.stratify)]
        list_names = self._resolve_names("--list", config.list_columns, stratify_names)
        self._separators = dict.fromkeys(list_names, config.list_separator)
        self._ignore_entries = [self._parse_ignore_entry(entry) for entry in config.ignore]
        self._file_column_names = self._resolve_names("--files", config.files)
        self._patterns: dict[str, str] = {}
        for name, pattern in map(self._parse_extract_entry, config.extract):
            if self._patterns.setdefault(name, pattern) != pattern:
                raise InvalidOptionError(
                    t"--extract has two patterns for {name!r}.", "Combine them into one with |.", value=name
                )
        self._similarity_configs = {
            self._resolve_near_name(name): SimilarityConfig(threshold)
            for name, threshold in parse_thresholds(resolver, config.near).items()
        }

    def _resolve_names(self, flag: str, entries: Sequence[str], allowed_non_keys: Sequence[str] = ()) -> list[str]:
        """Resolve the comma-separated names in `entries`. Each must be in a key or in `allowed_non_keys`."""
        terms = [*self._resolver.split_expression(entry, ",") for entry in entries]
        names = [term if term == WHOLE_ROW else str(self._resolver.resolve_path(term)) for term in terms]
        for name in names:
            if not any(name in source for source in self._sources) and name not in allowed_non_keys:
                raise InvalidOptionError(
                    t"{Option(flag)} names {name!r}, which is in no key.", t"Add it to --keys.", value=name
                )
        return names

    def _parse_ignore_entry(self, entry: str) -> tuple[set[str], str, str]:
        """Parse COLUMN=VALUE into the column names, the value and `entry`. A composite needs a hash literal."""
        target, *value_parts = self._resolver.split_expression(entry, "=")
        if not value_parts:
            raise InvalidOptionError(t"--ignore takes COLUMN=VALUE, but got {entry!r}.", value=entry)
        names = self._resolve_names("--ignore", self._resolver.split_expression(target, "+"))
        value = "=".join(value_parts)
        if len(names) > 1 and not (_parse_hash_literal(value) and names in self._sources):
            raise InvalidOptionError(
                t"{Option('--ignore', entry)} names several columns.", "Ignore the value of one of them."
            )
        return set(names), value, entry

    def _parse_extract_entry(self, entry: str) -> tuple[str, str]:
        """Parse COLUMN=PATTERN into the column name and the validated pattern."""
        target = self._resolver.split_expression(entry, "=")[0]
        if target == entry:
            raise InvalidOptionError(
                t"--extract takes COLUMN=PATTERN, as in 'file=^[^_]+', but got {entry!r}.", value=entry
            )
        return self._resolve_names("--extract", [target])[0], validate_pattern(entry.removeprefix(f"{target}="))

    def _resolve_near_name(self, target: str) -> str:
        (name,) = self._resolve_names("--near", [target])
        if name == WHOLE_ROW or any(name in source and len(source) > 1 for source in self._sources):
            raise InvalidOptionError(
                t"--near compares one column, but {name!r} is only a part of a key.", "Make it a key.", value=name
            )
        return name

    def _hash_ignored_values(self, targets: Sequence[set[str]], exact: bool) -> tuple[IgnoredValue, ...]:
        """Hash the `--ignore` entries whose set of column names is in `targets`."""
        return tuple(
            IgnoredValue(entry, (int(hash_text(value, exact=exact)[0]), *_parse_hash_literal(value)))
            for names, value, entry in self._ignore_entries
            if names in targets
        )

    def _build_compared_columns(self, names: Sequence[str]) -> list[KeyColumn]:
        """Build columns that are compared together. `--exact`, `--ignore` or `--files` on one applies to all."""
        exact = any(name in self._exact_names for name in names)
        ignored_values = self._hash_ignored_values([{name} for name in names], exact)
        # `_bind_key` replaces the empty string by the directory of each table.
        directory = "" if any(name in self._file_column_names for name in names) else None
        return [
            KeyColumn(
                self._resolver.resolve_path(name),
                exact,
                self._separators.get(name),
                ignored_values,
                self._patterns.get(name),
                directory,
            )
            for name in names
        ]

    def build_key(self, name: str, expression: KeyExpression) -> Key:
        """Build the key for `expression`. In `a+b=c+d`, the groups of compared columns are (a, c) and (b, d)."""
        groups = [self._build_compared_columns(names) for names in zip(*expression, strict=True)]
        if len(expression) == 1:
            # Sorting makes a+b and b+a give the same split.
            groups.sort(key=lambda group: normalize_column_name(group[0].name))
        similarity = next(filter(None, (self._similarity_configs.get(source[0]) for source in expression)), None)
        ignored_values = self._hash_ignored_values(
            [set(source) for source in expression if len(source) > 1], exact=True
        )
        key = Key(name, tuple(zip(*groups, strict=True)), ignored_values, similarity=similarity)
        return key.expand_columns(lambda index, column: _build_pattern_variants(column, groups[index]))

    def build_whole_row_key(self, resolvers: Sequence[ColumnResolver]) -> Key:
        """Build the key `*` from the content columns that all tables have."""
        names = sorted(
            (name for name in find_shared_columns(resolvers) if name != WARM_COLUMN), key=normalize_column_name
        )
        if not names:
            raise InvalidOptionError(
                t"The files share no column, so {Option('--keys', WHOLE_ROW)} has nothing to compare.",
                "Name the columns to compare, as in a=b.",
            )
        columns = tuple(
            KeyColumn(ValuePath(name), name in self._exact_names or WHOLE_ROW in self._exact_names) for name in names
        )
        return Key(WHOLE_ROW, (columns,), self._hash_ignored_values([{WHOLE_ROW}], exact=True), is_whole_row=True)


def _build_pattern_variants(column: KeyColumn, compared_columns: Sequence[KeyColumn]) -> list[KeyColumn]:
    """List the variants of `column` that make equal values of `compared_columns` link, whatever their patterns."""
    patterns = dict.fromkeys(other.pattern for other in compared_columns if other.pattern)
    variants = [column]
    if not column.pattern:
        # The whole values are kept too, since they may already be what the pattern extracts, as in file=patient.
        variants += [replace(column, pattern=pattern, is_pattern_inherited=True) for pattern in patterns]
    elif len(patterns) > 1 and column.files_directory is None:
        variants.append(replace(column, pattern=None))
    if column.files_directory is None:
        return variants
    return [*(separate_name_from_content(variant) if variant.pattern else [variant]) for variant in variants]


def _parse_hash_literal(value: str) -> tuple[int, ...]:
    """Return the hash in a literal such as #00c0ffee00c0ffee as a 1-tuple, or an empty tuple for other text."""
    return (int(value[1:], 16),) if re.fullmatch("#[0-7][0-9a-f]{15}", value) else ()
