"""Extraction of a substring from each value with a regular expression, for `--extract`."""

from functools import cache

import polars as pl

from splitkit.errors import InvalidOptionError
from splitkit.values.nested_fields import transform_items
from splitkit.values.normalization import normalize_values
from splitkit.values.special_structs import get_media_paths, is_media


def validate_pattern(pattern: str) -> str:
    """Return `pattern`, or raise InvalidOptionError if it is empty or not a valid regular expression."""
    _select_capture_group(pattern)
    return pattern


def extract_pattern(values: pl.Series, pattern: str) -> pl.Series:
    """Extract the first group, or the whole match if `pattern` has no group. A value without a match gives null.

    A list gives a list, and a media struct is matched by its path.
    """
    group_index = _select_capture_group(pattern)
    return transform_items(values, lambda items: convert_to_text(items).str.extract(pattern, group_index))


@cache
def _select_capture_group(pattern: str) -> int:
    """Compile `pattern`, and return the index of the group to extract."""
    if not pattern:
        raise InvalidOptionError(t"--extract has an empty pattern.", "Write it like 'file=^[^_]+'.", value=pattern)
    try:
        groups = pl.Series([""]).str.extract_groups(pattern).struct.fields
    except pl.exceptions.PolarsError as error:
        lines = str(error).strip().splitlines()
        reason = next((line for line in lines if line.startswith("error: ")), lines[0]).removeprefix("error: ")
        raise InvalidOptionError(
            t"The --extract pattern {pattern!r} is not a valid regular expression: {reason.rstrip('.')}.",
            "Put the substring to extract in a group, as in 'slide_([0-9]+)', and escape a literal bracket with a "
            "backslash.",
            value=pattern,
        ) from error
    return 1 if groups else 0


def convert_to_text(values: pl.Series) -> pl.Series:
    """Convert scalars, or structs with a `path` field, to the text that a pattern is matched against."""
    dtype = values.dtype
    if is_media(dtype) or (isinstance(dtype, pl.Struct) and "path" in values.struct.fields):
        return convert_to_text(get_media_paths(values))
    if dtype.is_nested():
        raise InvalidOptionError(
            t"--extract needs text, but these values have fields.", "Name one of them, as in meta.file."
        )
    if dtype.is_numeric() or dtype.is_temporal():
        return normalize_values(values.alias(""), exact=True)
    try:
        return values.cast(pl.String)
    except pl.exceptions.PolarsError as error:
        raise InvalidOptionError(
            t"--extract needs text, but these values are bytes that are not valid UTF-8.", "Name a text column."
        ) from error
