"""The kinds of value that near-duplicate search compares, their default thresholds, and the kind of a column."""

from typing import Literal

import polars as pl

from splitkit.errors import InvalidOptionError
from splitkit.values.data_types import is_text
from splitkit.values.special_structs import can_hold_bytes

SimilarityKind = Literal["text", "documents", "images", "vectors"]

DEFAULT_THRESHOLDS = frozendict(text=0.7, documents=0.5, images=0.85, vectors=0.95)
# In characters. Unrelated texts share more character trigrams as they grow, so long ones are compared by words.
MIN_DOCUMENT_LENGTH = 200


def get_short_text_threshold(document_threshold: float) -> float:
    """Return the threshold at which the short values in a column of documents are also compared as text.

    They need that second comparison, because one typo changes most word trigrams of a short value.
    """
    return max(document_threshold, DEFAULT_THRESHOLDS["text"])


def measure_text_length(values: pl.Series) -> tuple[int, int]:
    """Return the total character count and the number of non-empty values. Both are 0 unless `values` is text."""
    if not is_text(values.dtype):
        return 0, 0
    lengths = values.cast(pl.String).str.len_chars().cast(pl.Int64)
    return int(lengths.sum()), int((lengths > 0).sum())


def infer_similarity_kind(column: str, dtype: pl.DataType, mean_length: float | None) -> SimilarityKind:
    """Choose how to compare the column named `column`. `mean_length` is in characters, and applies only to text."""
    if is_text(dtype) or dtype == pl.Null:
        return "documents" if (mean_length or 0) >= MIN_DOCUMENT_LENGTH else "text"
    if can_hold_bytes(dtype):
        return "images"
    if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_float():
        return "vectors"
    raise InvalidOptionError(
        t"The column {column!r} has the type {dtype}, but --near compares text, images or lists of floats.",
        t"Remove it from --near to match its values by equality.",
        value=column,
    )
