"""Parsing of text cells into lists, for `--list`.

A cell is either a list literal, as Python, pandas, NumPy or JSON write one, or plain text to split at a separator.
"""

import re

import polars as pl
import pyarrow as pa

from splitkit.errors import InvalidInputError
from splitkit.values.literals import MISSING_WORDS, NUMBER
from splitkit.values.series_operations import transform_matches, transform_where

_MAX_ITEM_DEPTH = 8

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_MISSING = "|".join(map(pl.escape_regex, (*MISSING_WORDS, "np.nan")))
_BOOLEAN = r"true|false|(?:np\.)?(?:True|False)_?"
_ELLIPSIS = r"\.\.\.|…"
_SCALAR = rf"[bu]?{_QUOTED}|{NUMBER}|{_MISSING}|{_BOOLEAN}"
_TYPE_NAME = "[A-Za-z][A-Za-z0-9_.]*"


def _build_bracket_pattern(depth: int) -> str:
    """Build a pattern for brackets nested up to `depth`. A regular expression cannot count, so levels are unrolled."""
    inner_pattern = f"|{_build_bracket_pattern(depth - 1)}" if depth > 1 else ""
    return rf"""[\[({{](?:{_QUOTED}|[^'"\[\](){{}}]{inner_pattern})*[\])}}]"""


_ITEM = rf"(?:(?:{_TYPE_NAME})?{_build_bracket_pattern(_MAX_ITEM_DEPTH)}|{_SCALAR}|{_ELLIPSIS})"
_ITEMS = rf"\s*(?:{_ITEM}(?:[\s,]+{_ITEM})*[\s,]*)?"
_LIST_LITERAL = rf"^[\[({{]{_ITEMS}[\])}}]$"
# This text only resembles a list. A tuple always has a comma, so (1999) is prose, and so is [...].
_BRACKETED_PROSE = rf"^\([^,]+\)$|^.(?:{_ELLIPSIS}).$"
# These calls wrap a list, as in array([1, 2], dtype=int8).
_CONTAINER_CALL = r"(?s)^(?:array|set|frozenset)\(([\[{].*[\]}])?(?:,\s*(?:dtype|shape)=.*)?\)$"
# These calls wrap one value, as in np.str_('a'), Decimal('1.5') or Timestamp('2024-05-01 10:30:00+0000', tz='UTC').
_SCALAR_CALL = rf"^(?:(?:np|numpy)\.[a-z0-9_]+|Decimal|UUID|Timestamp)\(({_SCALAR})(?:, tz=.*)?\)$"
_DATE_CALL = r"^datetime\.date\(([0-9]+), ([0-9]+), ([0-9]+)\)$"

_ESCAPE_SEQUENCE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)")
_ESCAPED_CHARACTERS = frozendict(
    {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "\\": "\\", "/": "/", "'": "'", '"': '"'}
)


def parse_lists(text: pl.Series, separator: str) -> pl.Series:
    """Parse each cell into a list of strings. An item that is itself a list or a dict remains one string.

    Raises:
        InvalidInputError: A list literal was truncated with an ellipsis.
    """
    text = text.cast(pl.String)
    if not text.str.contains(r"^\s*(?:[\[({]|array\(|set\(|frozenset\()").any():
        return text.str.split(separator)
    literals = transform_matches(
        text.str.strip_chars(), _CONTAINER_CALL, lambda calls: calls.str.extract(_CONTAINER_CALL).fill_null("[]")
    )
    list_mask = (literals.str.contains(_LIST_LITERAL) & ~literals.str.contains(_BRACKETED_PROSE)).fill_null(False)
    lists = _parse_list_literals(literals.set(~list_mask, None))
    return lists if lists.null_count() == text.null_count() else lists.zip_with(list_mask, text.str.split(separator))


def _parse_list_literals(literals: pl.Series) -> pl.Series:
    """Tokenize the literals, parse all items as one flat series, and rebuild the lists from the offsets."""
    _reject_truncated_lists(literals)
    token_lists = _strip_delimiters(literals).str.extract_all(_ITEM).to_arrow()
    items = _parse_items(pl.Series(token_lists.values))
    return pl.Series(pa.LargeListArray.from_arrays(token_lists.offsets, items.to_arrow(), mask=token_lists.is_null()))


def _reject_truncated_lists(literals: pl.Series) -> None:
    """Raise if a literal has an ellipsis outside quotes, as NumPy writes in a long array."""
    candidates = literals.filter(literals.str.contains(_ELLIPSIS))
    truncated_literals = candidates.filter(candidates.str.replace_all(_QUOTED, "").str.contains(_ELLIPSIS))
    if truncated_literals.len():
        raise InvalidInputError(
            f"The list {truncated_literals[0][:80]!r} was cut short with '...' when it was written, so its items "
            "cannot be compared.",
            "Write the file again as Parquet, or turn each array into a list with .tolist() first.",
            value=truncated_literals[0],
        )


def _parse_items(items: pl.Series) -> pl.Series:
    items = transform_where(items, items.str.ends_with(")"), _unwrap_calls)
    quoted_mask = items.str.ends_with("'") | items.str.ends_with('"')
    return transform_where(items, quoted_mask, _parse_quoted_items, otherwise=_parse_unquoted_items)


def _unwrap_calls(items: pl.Series) -> pl.Series:
    return transform_matches(items, _DATE_CALL, _format_iso_dates).str.replace(_SCALAR_CALL, "${1}")


def _format_iso_dates(date_calls: pl.Series) -> pl.Series:
    year, month, day = (date_calls.str.extract(_DATE_CALL, group) for group in (1, 2, 3))
    return year.str.zfill(4) + "-" + month.str.zfill(2) + "-" + day.str.zfill(2)


def _parse_unquoted_items(items: pl.Series) -> pl.Series:
    """Replace booleans by `true` or `false`, and missing words by null."""
    items = transform_matches(items, f"^(?:{_BOOLEAN})$", lambda words: words.str.contains("(?i)true").cast(pl.String))
    return transform_matches(items, f"^(?:{_MISSING})$", lambda words: words.clear(words.len()))


def _parse_quoted_items(items: pl.Series) -> pl.Series:
    """Remove the prefix and the quotes. Only items with a backslash take the slow path through Python."""
    escape_mask = items.str.contains("\\", literal=True)
    return transform_where(
        items, escape_mask, _unescape_items, otherwise=lambda text: _strip_delimiters(text.str.strip_chars_start("bu"))
    )


def _strip_delimiters(text: pl.Series) -> pl.Series:
    return text.str.slice(1).str.head(-1)


def _unescape_items(items: pl.Series) -> pl.Series:
    distinct_items = items.unique()
    return items.replace_strict(distinct_items, pl.Series([_unescape_item(item) for item in distinct_items]))


def _unescape_item(item: str) -> str:
    """Decode the escape sequences of both Python and JSON, since a double-quoted item may come from either."""
    text = _ESCAPE_SEQUENCE.sub(_decode_escape_sequence, item.lstrip("bu")[1:-1])
    if item.startswith("b"):
        return text.encode("latin-1", "backslashreplace").decode("utf-8", "backslashreplace")
    # JSON writes a character beyond U+FFFF as a surrogate pair.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _decode_escape_sequence(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED_CHARACTERS.get(code, match[0])
