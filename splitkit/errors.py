"""The exceptions that splitkit raises, and the translation of its libraries' exceptions into them.

A message that names an option is a template string. Its literal parts spell options as flags, which Python callers see
as keywords. Interpolated values, such as a user's column names, are never rewritten.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert

type Message = Template | str

_FLAG_PATTERN = re.compile(r"(?<![\w-])--[a-z]+(?:-[a-z]+)*")
# The flags whose keyword argument is not just their name with underscores.
_KEYWORD_ARGUMENTS = frozendict(
    {"--scheduler": "client="}
    | {f"--no-{name}": f"{name}=False" for name in ("header", "quotes", "shards")}
    | {f"--{name}": f"{name}=True" for name in ("header", "quotes", "shards", "force")}
    | {"--no-keys": "no_keys=True", "--allow-missing": "allow_missing=True"}
)


@dataclass(frozen=True)
class Option:
    """An option to interpolate into a message: `--keys a,b` on the command line, and `keys='a,b'` in Python."""

    flag: str
    value: object = None


class SplitkitError(Exception):
    """The base class of all errors. `str` gives the cause and then the hint, with options as keyword arguments.

    Attributes:
        option: The keyword of the option at fault, or None. It defaults to the first one that `cause` names.
        value: The value at fault, or None.
        hint: How to fix the error.
        cli_message: The cause and the hint, with options as command-line flags.
    """

    def __init__(self, cause: Message, hint: Message = "", *, flag: str | None = None, value: object = None) -> None:
        option = Option(flag) if flag else next(_iterate_options(cause), None)
        self.option = option and _format_keyword(option.flag).partition("=")[0]
        self.value = option.value if option and value is None else value
        self.hint = format_message(hint, for_cli=False)
        self.cli_message = f"{format_message(cause)} {format_message(hint)}".rstrip()
        super().__init__(f"{format_message(cause, for_cli=False)} {self.hint}".rstrip())


class InvalidOptionError(SplitkitError):
    """An option has an invalid value, contradicts another, or names something that the input lacks."""


class InvalidInputError(SplitkitError):
    """An input is malformed, ambiguous or unsupported, or its values cannot be compared, scored or written."""


class InfeasibleSplitError(SplitkitError):
    """The input is valid, but no split of it meets the options."""


class StoredSplitError(SplitkitError):
    """A split directory is missing or damaged, or the input cannot extend it."""


class OutputConflictError(SplitkitError):
    """Writing to the output directory would replace, or mix with, other files or another run."""


class StorageError(SplitkitError):
    """A file system, an object store or a decoder failed to read or write."""


class ClusterError(SplitkitError):
    """A Dask cluster is unreachable, lost its workers or runs another version."""


class MissingDependencyError(SplitkitError):
    """An optional library is not installed."""


def format_message(message: Message | Option | SplitkitError, *, for_cli: bool = True) -> str:
    """Render `message` with its options as flags, or as keyword arguments if not `for_cli`."""
    match message:
        case Template():
            return "".join(_format_part(part, for_cli) for part in message)
        case Option(flag, None):
            return flag if for_cli else _format_keyword(flag)
        case Option(flag, value):
            return f"{flag} {shlex.quote(str(value))}" if for_cli else f"{_format_keyword(flag)}{value!r}"
        case SplitkitError() if for_cli:
            return message.cli_message
    return str(message)


def _format_part(part: str | Interpolation[object], for_cli: bool) -> str:
    if isinstance(part, str):
        return part if for_cli else _FLAG_PATTERN.sub(lambda match: _format_keyword(match[0]), part)
    if isinstance(part.value, Template | Option | SplitkitError):
        return format_message(part.value, for_cli=for_cli)
    return format(convert(part.value, part.conversion), part.format_spec)


def _format_keyword(flag: str) -> str:
    return _KEYWORD_ARGUMENTS.get(flag, flag.removeprefix("--").replace("-", "_") + "=")


def _iterate_options(message: object) -> Iterator[Option]:
    """Yield the options that `message` names, in order."""
    if isinstance(message, Option):
        yield message
    for part in message if isinstance(message, Template) else ():
        yield from map(Option, _FLAG_PATTERN.findall(part)) if isinstance(part, str) else _iterate_options(part.value)


@contextmanager
def translate_errors(action: str, hint: Message) -> Iterator[None]:
    """Convert a failure of the operating system, Arrow or Polars into a one-line StorageError."""
    from polars.exceptions import PanicException, PolarsError
    from pyarrow import ArrowException

    try:
        yield
    except (OSError, UnicodeError, ArrowException, PolarsError, PanicException) as error:
        errno = getattr(error, "errno", None)
        cause = os.strerror(errno) if errno else str(error).strip().partition("\n")[0]
        raise StorageError(f"Cannot {action}: {cause[:300].rstrip('.')}.", hint) from error


def build_missing_extra_error(library: str, extra: str) -> MissingDependencyError:
    """Return the error for a `library` that the optional dependency group `extra` installs."""
    return MissingDependencyError(
        f"{library} is not installed.", f'In a checkout of splitkit, run: pip install ".[{extra}]"'
    )


def validate_choice(flag: str, value: str, choices: Collection[str], context: str = "") -> str:
    """Return `value` in lower case, if that is one of `choices`. `context` follows the flag in the error."""
    if value.lower() not in choices:
        cause = t"{Option(flag)}{context} cannot be {value!r}."
        raise InvalidOptionError(cause, f"Choose from: {', '.join(choices)}.", value=value)
    return value.lower()
