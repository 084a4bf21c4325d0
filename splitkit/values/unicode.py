"""Unicode normalization of text, with fast paths for text that needs little of it.

`_normalize_fully` is the definition: drop invisible characters, normalize to NFKC, fold case, straighten quotes, and
leave single spaces between words. It is many times slower than lowercasing ASCII. A search for the characters that need
it is far cheaper, so each value takes the first path that applies:

1. It is ASCII, or has only SIMPLE_CHARACTERS and no uppercase letters but A to Z. Arrow lowercases its bytes.
2. It has only SIMPLE_CHARACTERS. Arrow lowercases its code points.
3. The definition.

The tests compare all three with a plain Python implementation, for every character.
"""

import unicodedata
from collections.abc import Mapping
from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from splitkit.core.arrow_types import get_string_buffers
from splitkit.values.series_operations import transform_matches, transform_with_fast_path

# Normalization maps each of these characters to one lowercase character, regardless of its neighbors.
SIMPLE_CHARACTERS = (
    "\x00-\x7f\xa1-\xa7\xa9\xab\xae\xb0\xb7\xbb\xbf-\xde\xe0-\u012f\u0131\u0134-\u013e\u0141-\u0148\u014a-\u017e"
    "\u01a0\u01a1\u01af\u01b0\u0218-\u021b\u0386\u0388-\u03c1\u03c3-\u03ce\u0400-\u0482\u0490\u0491\u05d0-\u05ea"
    "\u060c\u061b\u061f-\u064a\u0660-\u0669\u0679-\u06d4\u06f0-\u06f9\u0901-\u0939\u093e-\u094c\u0964-\u096f"
    "\u0e01-\u0e32\u0e34-\u0e37\u0e40-\u0e47\u0e4c\u0e4d\u1ea0-\u1ef9\u2013\u2014\u2020-\u2022\u20ac\u2600-\u27bf"
    "\u3001\u3002\u3005-\u3011\u3041-\u3096\u30a1-\u30fc\u4e00-\u9fff\uac00-\ud7a3\U0001f300-\U0001faff"
)
# The same is true of these Devanagari and Thai combining marks, unless two are adjacent and need canonical ordering.
SIMPLE_MARKS = "\u094d\u0e38-\u0e3a\u0e48-\u0e4b"
_COMPLEX_TEXT = f"[^{SIMPLE_CHARACTERS}{SIMPLE_MARKS}]|[{SIMPLE_MARKS}]{{2}}"
# A character that is unassigned in the regex engine's Unicode version may be uppercase in that of another library.
_UPPERCASE = r"[\p{Changes_When_Lowercased}\p{Unassigned}]"
# These include zero-width spaces and joiners, soft hyphens, the BOM, direction marks and variation selectors.
_INVISIBLE = r"\p{Default_Ignorable_Code_Point}"
_COMBINING_ACCENTS = "\u0300-\u036f"

_STRAIGHT_QUOTES = dict.fromkeys("\u2018\u2019\u201a\u201b", "'") | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
_SPACES_KEPT_BY_NFKC = dict.fromkeys("\x85\u1680\u2028\u2029", " ")
_COMMON_VARIANTS = "\xa0\u0e33\u2026\u202f\u2116\u2122\u3000\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f\uff5e"
# These characters, such as Chinese punctuation, most often keep text off the fast paths. Replacing them first changes
# no result.
_COMMON_REPLACEMENTS = {
    **{variant: unicodedata.normalize("NFKC", variant) for variant in _COMMON_VARIANTS},
    **dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\ufe0f", ""),
    **_STRAIGHT_QUOTES,
    "\xdf": "ss",
    "\u03c2": "\u03c3",
}
_SPACE = ord(" ")


def normalize_text(text: pl.Series) -> pl.Series:
    """Normalize the Unicode form, case, quotes and whitespace of each string."""
    arrow_text = text.to_arrow()
    if get_string_buffers(arrow_text)[1].max(initial=0) < 128:
        return _normalize_ascii(arrow_text)
    non_ascii_mask = text.str.len_chars() != text.str.len_bytes()
    return transform_with_fast_path(text, non_ascii_mask, _normalize_non_ascii, lambda _: _normalize_ascii(arrow_text))


def _normalize_ascii(text: pa.LargeStringArray) -> pl.Series:
    return _normalize_whitespace(pc.ascii_lower(text))


def _normalize_non_ascii(text: pl.Series) -> pl.Series:
    """Take path 1 where only ASCII letters change, and path 2 or 3 elsewhere."""
    # Searching all values would cost more than replacing, so a sample decides whether to replace.
    sample = text.gather_every(64)
    if sample.str.contains(f"[{''.join(_COMMON_REPLACEMENTS)}]").sum() > 0.1 * sample.len():
        text = _replace_substrings(text, _COMMON_REPLACEMENTS)
    slow_mask = text.str.contains(f"{_COMPLEX_TEXT}|[{_UPPERCASE}--A-Z]")
    return transform_with_fast_path(
        text, slow_mask, _normalize_code_points, lambda values: _normalize_ascii(values.to_arrow())
    )


def _normalize_code_points(text: pl.Series) -> pl.Series:
    """Take path 2 where all characters are simple, and path 3 elsewhere."""
    return transform_with_fast_path(
        text,
        text.str.contains(_COMPLEX_TEXT),
        _normalize_fully,
        lambda values: _normalize_whitespace(pc.utf8_lower(values.to_arrow())),
    )


def _normalize_fully(text: pl.Series) -> pl.Series:
    """Apply every step of the definition, which is correct for any text."""
    text = text.str.replace_all(_INVISIBLE, "").str.normalize("NFKC")
    # Arrow lowercases several times as fast as Polars, but knows fewer characters.
    text = transform_with_fast_path(
        text,
        text.str.contains(f"[{_UPPERCASE}--[{SIMPLE_CHARACTERS}]]"),
        lambda values: values.str.to_lowercase(),
        lambda values: pl.Series(pc.utf8_lower(values.to_arrow())),
    )
    text = transform_matches(text, f"[{''.join(_build_final_replacements())}{_COMBINING_ACCENTS}]", _fold_lowercase)
    return _normalize_whitespace(text.to_arrow())


def _fold_lowercase(text: pl.Series) -> pl.Series:
    """Complete the case folding of lowercase text, and replace curly quotes and the spaces that NFKC keeps."""
    # Lowercasing a dotted capital I leaves its dot as a combining accent.
    text = _replace_substrings(text, _build_final_replacements() | {"i\u0307": "i"})
    # A lowercase letter may compose with an accent with which its uppercase form could not.
    return transform_matches(text, f"[{_COMBINING_ACCENTS}]", lambda values: values.str.normalize("NFKC"))


@cache
def _build_final_replacements() -> dict[str, str]:
    """Map each character that still changes after lowercasing. All such letters are below U+2000."""
    foldings = {letter: letter.casefold().lower() for letter in map(chr, range(0x2000)) if letter == letter.lower()}
    changed_letters = {letter: folding for letter, folding in foldings.items() if folding != letter}
    return changed_letters | _STRAIGHT_QUOTES | _SPACES_KEPT_BY_NFKC


def _replace_substrings(text: pl.Series, replacements: Mapping[str, str]) -> pl.Series:
    # `leftmost` enables a SIMD search.
    return text.str.replace_many(replacements, leftmost=True)


def _normalize_whitespace(text: pa.LargeStringArray) -> pl.Series:
    """Trim and collapse ASCII whitespace. Each step copies all values, so the raw bytes decide whether it is needed."""
    offsets, data = get_string_buffers(text)
    min_byte = data.min(initial=255)
    if min_byte > _SPACE:
        return pl.Series(text)
    if any((data.take(edge_indices, mode="clip") <= _SPACE).any() for edge_indices in (offsets, offsets - 1)):
        text = pc.ascii_trim_whitespace(text)
    space_mask = get_string_buffers(text)[1] == _SPACE
    if min_byte < _SPACE or (space_mask[:-1] & space_mask[1:]).any():
        text = _collapse_whitespace(text)
    return pl.Series(text)


def _collapse_whitespace(trimmed_text: pa.LargeStringArray) -> pa.LargeStringArray:
    """Replace each run of whitespace by one space. No run spans two trimmed values, so one pass covers the buffer."""
    offsets, data = get_string_buffers(trimmed_text)
    data = data.copy()
    data[(data >= ord("\t")) & (data <= ord("\r"))] = _SPACE
    space_mask = data == _SPACE
    redundant_indices = np.flatnonzero(space_mask[:-1] & space_mask[1:])
    offsets = offsets - np.searchsorted(redundant_indices, offsets)
    data = np.delete(data, redundant_indices)
    validity = trimmed_text.is_valid().buffers()[1]
    return pa.LargeStringArray.from_buffers(len(trimmed_text), pa.py_buffer(offsets), pa.py_buffer(data), validity)
