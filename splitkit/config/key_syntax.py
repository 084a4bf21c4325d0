"""The grammar of --keys and --near.

In --keys, `,` separates keys, `=` separates the sources of one key, whose values are compared with each other, and `+`
separates the columns that form one composite value. So `a+b=c+d,e` has two keys, and the first has two sources.
"""

import re
from collections.abc import Sequence

from splitkit.config.column_resolver import ColumnResolver
from splitkit.errors import InvalidOptionError, Option

MAX_KEY_COUNT = 64
MIN_SIMILARITY_THRESHOLD = 0.3
WHOLE_ROW = "*"

# The columns of each source of one key: `a+b=c+d` is [["a", "b"], ["c", "d"]].
type KeyExpression = list[list[str]]


def resolve_key_expressions(columns: ColumnResolver, keys: Sequence[str]) -> dict[str, KeyExpression]:
    """Parse the entries of --keys into expressions of the table's exact column names, by canonical key name."""
    expressions = {}
    try:
        for expression in _parse_key_expressions(columns, keys):
            if not is_whole_row(expression, columns):
                expression = [[str(columns.resolve_path(name)) for name in source] for source in expression]
            expressions["=".join("+".join(source) for source in expression)] = expression
    except InvalidOptionError as error:
        error.option = "keys"  # The resolver does not know which option named the column.
        raise
    if len(expressions) > MAX_KEY_COUNT:
        raise InvalidOptionError(
            t"--keys has {len(expressions)} keys, which is over the limit of {MAX_KEY_COUNT}.",
            "Combine some of them with + or =.",
            value=keys,
        )
    return expressions


def _parse_key_expressions(columns: ColumnResolver, keys: Sequence[str]) -> list[KeyExpression]:
    """Parse `keys` without resolving the names. `columns` only tells which operators are part of a column name."""
    expressions = []
    for text in columns.split_entries(keys):
        expression = [columns.split_expression(source, "+") for source in columns.split_expression(text, "=")]
        if len({len(source) for source in expression}) > 1:
            raise InvalidOptionError(
                f"The sources of the key {text!r} have different numbers of parts.",
                "Write a+b=c+d.",
                flag="--keys",
                value=text,
            )
        expressions.append(expression)
    return expressions


def is_whole_row(expression: KeyExpression, columns: ColumnResolver) -> bool:
    """Return whether `expression` is `*` and stands for all columns, which it does unless a column has that name."""
    return expression == [[WHOLE_ROW]] and not columns.has_column(WHOLE_ROW)


def has_key_columns(columns: ColumnResolver, keys: Sequence[str]) -> bool:
    """Return whether `keys` can be parsed, and `columns` has all the columns of at least one source of each key."""
    try:
        return all(
            is_whole_row(expression, columns) or any(all(map(columns.has_column, source)) for source in expression)
            for expression in _parse_key_expressions(columns, keys)
        )
    except InvalidOptionError:
        return False


def parse_thresholds(columns: ColumnResolver, entries: Sequence[str]) -> dict[str, float | None]:
    """Parse the entries of --near into the similarity threshold by column, with None for the default.

    The last threshold of a column takes precedence. An entry may name a whole key, such as `a=b` or `a=b=0.8`, which
    stands for its first column.
    """
    thresholds: dict[str, float | None] = {}
    for entry in columns.split_entries(entries):
        first_source, *other_parts = columns.split_expression(entry, "=")
        first_name = columns.split_expression(first_source, "+")[0]
        column = first_name if first_name == WHOLE_ROW else str(columns.resolve_path(first_name))
        if not other_parts or columns.has_column(last_part := other_parts[-1]):
            thresholds.setdefault(column, None)
        elif re.fullmatch(r"[01]?\.?[0-9]+", last_part) and MIN_SIMILARITY_THRESHOLD <= float(last_part) <= 1:
            thresholds[column] = float(last_part)
        else:
            raise InvalidOptionError(
                t"{Option('--near', entry)} needs a threshold from {MIN_SIMILARITY_THRESHOLD} to 1.",
                f"Write it like {column}=0.8.",
            )
    return thresholds
