"""The argument types of the public functions, and a parser for each type.

A parser takes the flag that names an option and the caller's value. It returns the value in one canonical form, or
raises InvalidOptionError. Constraints between options are in `applicability` and `resolution`.
"""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, timedelta
from functools import wraps
from numbers import Integral, Number
from typing import Any, Literal

import numpy as np

from splitkit.errors import InvalidOptionError, Option
from splitkit.storage.location import PathArgument

# `Any` stands for a Polars, pandas or Arrow table. pandas is optional, so its type cannot be named.
type DataArgument = PathArgument | Sequence[PathArgument] | Any
type ColumnNames = str | Sequence[str]
type ColumnEntries = str | Sequence[str] | Mapping[str, Any]
type SizeArgument = float | int | str
type TimeArgument = str | float | date
type DurationArgument = str | float | timedelta
type GiantChoice = Literal["keep", "cut"]
type OutputFormatName = Literal["parquet", "csv", "jsonl"]
type CodecName = Literal["zstd", "snappy", "lz4", "gzip", "brotli", "none"]


class UnknownOptionError(InvalidOptionError, TypeError):
    """A public function got an unknown keyword. It is also the TypeError that Python would raise."""


def reject_unknown_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` so that an unknown keyword raises a SplitkitError, as any other invalid option does."""
    parameters = inspect.signature(function).parameters
    function_name = function.__qualname__.removesuffix(".__init__")

    @wraps(function)
    def call_function(*arguments: P.args, **keywords: P.kwargs) -> R:
        if unknown_keywords := keywords.keys() - parameters.keys():
            keyword = min(unknown_keywords)
            raise UnknownOptionError(
                f"{function_name} has no option {keyword!r}.",
                f"See help(splitkit.{function_name}).",
                flag=keyword,
                value=keywords[keyword],
            )
        return function(*arguments, **keywords)

    return call_function


def format_flag(field_name: str) -> str:
    """Return the flag of an option: `--time-format` for `time_format`, and `--list` for `list_columns`."""
    return "--" + field_name.removesuffix("_columns").replace("_", "-")


def parse_names(flag: str, value: object) -> tuple[str, ...]:
    """Parse one column name or an iterable of them. Integers are accepted, since pandas numbers unnamed columns."""
    names = _to_list(value)
    if not all(isinstance(name, str | Integral) and not isinstance(name, bool) for name in names):
        raise _build_type_error(flag, value, "a column name, or a list of them")
    return tuple(map(str, names))


def parse_entries(flag: str, value: object) -> tuple[str, ...]:
    """Parse COLUMN=VALUE entries, from text or from a mapping of each column to its values.

    In a mapping, a compiled regular expression stands for its pattern, and None gives the entry COLUMN.
    """
    if not isinstance(value, Mapping):
        return parse_names(flag, value)
    pairs = [(column, item) for column, items in value.items() for item in _to_list(getattr(items, "pattern", items))]
    for _, item in pairs:
        if isinstance(item, bytes | Mapping):
            raise _build_type_error(flag, item, "text or a number. A diagnosis names any other value by its hash")
    return tuple(str(column) if item is None else f"{column}={item}" for column, item in pairs)


def parse_quantity(flag: str, value: object) -> str:
    """Convert a number, time or duration to text. The code that uses the option validates that text."""
    return f"{value.total_seconds():f}s" if isinstance(value, timedelta) else str(value)


def parse_text(flag: str, value: object) -> str:
    if not isinstance(value, str):
        raise _build_type_error(flag, value, "text")
    return value


def parse_integer(flag: str, value: Any) -> int:
    if isinstance(value, bool) or not re.fullmatch("-?[0-9]+", str(value)):
        raise _build_type_error(flag, value, "an integer")
    return int(value)


def parse_number(flag: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Number):
        raise _build_type_error(flag, value, "a number")
    return float(str(value))


def parse_boolean(flag: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        # Only a Python caller can pass another type, and the flag `--force` would be shown as `force=True`.
        raise _build_type_error(flag.removeprefix("--").replace("-", "_"), value, "True or False")
    return bool(value)


def parse_path_argument(flag: str, value: object) -> PathArgument:
    if not isinstance(value, str | os.PathLike):
        raise _build_type_error(flag, value, "a path")
    return value


def _build_type_error(name: str, value: object, expected: str) -> InvalidOptionError:
    """Build the error for a `value` of the wrong type. `name` is a flag, a keyword, or a phrase such as "An input"."""
    subject = name if " " in name else Option(name)
    return InvalidOptionError(t"{subject} cannot be {repr(value)[:80]}.", f"Give {expected}.", value=value)


def _to_list(value: object) -> list[object]:
    """Return the items of a collection, or a list of `value` alone if it is a scalar, a string or a mapping."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) else [value]
