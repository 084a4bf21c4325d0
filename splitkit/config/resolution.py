"""Builds the `RunConfig` of a run from the keywords of a public function and the settings of any stored split.

`parse_options` validates each keyword by itself. `resolve_config` then applies the stored settings and the defaults,
and validates the combination. `canonicalize_config` needs the table's columns, and gives the form that is stored.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from splitkit.config import validation
from splitkit.config.applicability import validate_applicability
from splitkit.config.column_resolver import ColumnResolver, normalize_column_name
from splitkit.config.key_syntax import WHOLE_ROW, parse_thresholds, resolve_key_expressions
from splitkit.config.options import NATURAL_WARM, EntryTuple, NameTuple, QuantityText, RunConfig, parse_output_format
from splitkit.config.split_sizes import DEFAULT_TEST_SIZE
from splitkit.errors import InvalidOptionError, Option, validate_choice

# Each entry of these options qualifies one key column, so new entries are added to the stored ones.
KEY_COLUMN_OPTIONS = ("exact", "ignore", "list_columns", "extract", "near", "files")

_PARSERS_BY_FIELD_TYPE: frozendict[object, Callable[[str, object], object]] = frozendict(
    {
        NameTuple: validation.parse_names,
        EntryTuple: validation.parse_entries,
        QuantityText | None: validation.parse_quantity,
        str: validation.parse_text,
        str | None: validation.parse_text,
        int: validation.parse_integer,
        int | None: validation.parse_integer,
        bool: validation.parse_boolean,
        bool | None: validation.parse_boolean,
    }
)


def parse_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Parse the fields of `RunConfig` that `keywords` sets. Other keywords, and values of None, are skipped."""
    keywords = {"list_columns": keywords.get("list"), **keywords}
    return {
        field.name: _PARSERS_BY_FIELD_TYPE[field.type](validation.format_flag(field.name), keywords[field.name])
        for field in fields(RunConfig)
        if keywords.get(field.name) is not None
    }


def resolve_config(explicit_options: Mapping[str, Any], stored_options: Mapping[str, Any] | None = None) -> RunConfig:
    """Combine the caller's options with those of a stored split and with the defaults, and validate the result.

    Both arguments are results of `parse_options`.
    """
    options = explicit_options if stored_options is None else _merge_options(explicit_options, stored_options)
    config = RunConfig(**options)
    if "since" in explicit_options and "test" in explicit_options:
        raise InvalidOptionError(
            t"--since and --test both set the start of the test period.",
            "Give one of them.",
            value=explicit_options["since"],
        )
    if config.test is None and (config.since or not config.folds):
        config = replace(config, test=QuantityText(DEFAULT_TEST_SIZE))
    output_format = parse_output_format(config.format, config.compression)
    giant = None if config.giant is None else validate_choice("--giant", config.giant, ("keep", "cut"))
    config = replace(config, giant=giant, format=output_format.name, compression=output_format.compression)

    # Stored options are exempt, because one that has no effect must not prevent its split from being opened.
    validate_applicability(explicit_options, vars(config))
    config.sampling.validate_sizes()
    if not config.list_separator:
        raise InvalidOptionError(t"--list-separator is empty.", "Give the text between the list items.", value="")
    if config.warm == NATURAL_WARM and not config.time:
        raise InvalidOptionError(
            t"{Option('--warm', NATURAL_WARM)} keeps the overlap between periods, so it needs a time split.",
            t"Add --time.",
        )
    if config.allows_overlap and not config.keys:
        raise InvalidOptionError(
            t"--warm needs --keys, since a warm row shares a key value with train.",
            t"Add --keys, or drop --warm.",
            value=config.warm,
        )
    return config


def _merge_options(explicit_options: Mapping[str, Any], stored_options: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `explicit_options` to `stored_options`.

    An explicit value replaces the stored one, except that the entries of `KEY_COLUMN_OPTIONS` and --text accumulate.
    An empty string clears a stored value, and so does an empty first entry.
    """
    options = {"no_keys": not stored_options.get("keys"), **stored_options}
    keys, no_keys = explicit_options.get("keys", ()), explicit_options.get("no_keys", False)
    if keys or no_keys:
        options |= {"keys": keys, "no_keys": no_keys, **filter_key_settings(stored_options, keys)}
    if "format" in explicit_options and explicit_options["format"] != stored_options.get("format"):
        options.pop("compression", None)  # The new format may not support the stored codec.
    for name, value in explicit_options.items():
        if name in ("keys", "no_keys") or value == ():
            continue
        if value == "":
            options.pop(name, None)
        elif isinstance(value, tuple) and value[0] == "":
            options[name] = value[1:]
        elif name in (*KEY_COLUMN_OPTIONS, "text"):
            options[name] = _merge_entries(name, options.get(name, ()), value)
        else:
            options[name] = value
    return options


def _merge_entries(option_name: str, stored_entries: Sequence[str], new_entries: Sequence[str]) -> tuple[str, ...]:
    """Return the stored entries that are not replaced, and then `new_entries`, since the last threshold applies."""

    def get_identity(entry: str) -> str:
        # A column can have only one --extract pattern.
        return normalize_column_name(entry.partition("=")[0]) if option_name == "extract" else entry

    replaced_identities = set(map(get_identity, new_entries))
    return (*(entry for entry in stored_entries if get_identity(entry) not in replaced_identities), *new_entries)


def filter_key_settings(stored_options: Mapping[str, Any], keys: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return the stored entries of each of `KEY_COLUMN_OPTIONS` whose column is still in use with `keys`."""
    key_columns = {*_split_column_names(key) for key in keys}
    stratify_columns = {*_split_column_names(entry) for entry in stored_options.get("stratify", ())}
    settings = {}
    for name in KEY_COLUMN_OPTIONS:
        used_columns = key_columns | stratify_columns if name == "list_columns" else key_columns
        uses_all_columns = name == "exact" and WHOLE_ROW in key_columns
        settings[name] = tuple(
            entry
            for entry in stored_options.get(name, ())
            if uses_all_columns or _split_column_names(entry)[0] in used_columns
        )
    return settings


def _split_column_names(entry: str) -> list[str]:
    """Split `entry` at every operator of the key syntax, even inside a column name, and normalize the parts."""
    return [normalize_column_name(part) for part in re.split("[,=+]", entry)]


def canonicalize_config(config: RunConfig, columns: ColumnResolver) -> RunConfig:
    """Return `config` with exact column names and one spelling of each size, so that equal options compare equal."""
    sizes = {"test": config.sampling.test, "val": config.sampling.val, "train": config.sampling.train}
    changes: dict[str, Any] = {name: str(size) for name, size in sizes.items() if size}
    for name in "exact", "list_columns", "files", "stratify", "text":
        entries = columns.split_entries(getattr(config, name))
        paths = (entry if entry == WHOLE_ROW else str(columns.resolve_path(entry)) for entry in entries)
        changes[name] = tuple(dict.fromkeys(paths))
    changes["near"] = tuple(
        column if threshold is None else f"{column}={threshold:g}"
        for column, threshold in parse_thresholds(columns, config.near).items()
    )
    if config.time:
        changes["time"] = str(columns.resolve_path(config.time))
    return replace(config, keys=tuple(resolve_key_expressions(columns, config.keys)), **changes)


def validate_key_choice(config: RunConfig) -> None:
    """Raise InvalidOptionError unless `config` has keys, a time column or --no-keys, since no default is safe."""
    if not config.keys and not config.no_keys and not config.time:
        raise InvalidOptionError(
            t"Say which columns link rows, as in {Option('--keys', 'title,thumb')}, "
            t"or pass --no-keys if all rows are independent.",
            "To find out, run: splitkit report FILE",
            flag="--keys",
        )
