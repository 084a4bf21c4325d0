"""Reducing a batch of values to the signatures that a `SimilarityIndex` stores, with the metric for their kind."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from splitkit.core.arrays import HashArray, IntArray
from splitkit.core.parallel import map_in_parallel
from splitkit.similarity.kinds import MIN_DOCUMENT_LENGTH, SimilarityKind, get_short_text_threshold
from splitkit.similarity.metric import SimilarityMetric, ValueSignatures
from splitkit.values.hashing import NULL_HASH
lazy from splitkit.similarity.hyperplane_lsh import CosineMetric, find_vector_length
lazy from splitkit.similarity.minhash import CharacterTrigramMetric, WordTrigramMetric
lazy from splitkit.similarity.perceptual_hash import ImageMetric

# The second view of an image is identified by the image's hash with this bit set. No value hash has this bit.
SECOND_VIEW_BIT = np.uint64(1 << 63)


@dataclass(frozen=True)
class SignatureBatch:
    """The signatures of one batch of values. It can be pickled, so that a worker can send it to the driver."""

    chunks: list[tuple[HashArray, ValueSignatures]]
    """Chunks of signatures, each with the hashes that identify them."""
    unreadable_hashes: HashArray
    """The images that could not be decoded, or have too many pixels."""
    vector_length: int | None = None
    short_text_batch: SignatureBatch | None = None
    """For documents, the signatures that the short values have as text."""


def build_metric(kind: SimilarityKind, threshold: float) -> SimilarityMetric:
    """Build the metric for `kind`. Only the module of that metric is imported."""
    match kind:
        case "text":
            return CharacterTrigramMetric(threshold)
        case "documents":
            return WordTrigramMetric(threshold)
        case "images":
            return ImageMetric(threshold)
        case "vectors":
            return CosineMetric(threshold)


def compute_signatures(values: pl.Series, hashes: HashArray, kind: SimilarityKind, threshold: float) -> SignatureBatch:
    """Compute the signatures of the distinct, non-null `values`, in parallel.

    Args:
        values: Normalized text, encoded images or vectors, according to `kind`.
        hashes: The hash that identifies each value. `NULL_HASH` marks a missing value.
        threshold: The lowest threshold at which the signatures can be searched.
    """
    selection_mask = pl.Series(hashes).is_first_distinct() & pl.Series(hashes != NULL_HASH) & values.is_not_null()
    if not selection_mask.any():
        return SignatureBatch([], np.empty(0, np.uint64))
    values, hashes = values.filter(selection_mask).rechunk(), hashes[selection_mask.to_numpy()]
    metric = build_metric(kind, threshold)

    def compute_chunk(indices: IntArray) -> tuple[HashArray, ValueSignatures]:
        return hashes[indices], metric.compute_signatures(values.gather(indices))

    chunks, unreadable_hashes = [], [np.empty(0, np.uint64)]
    for chunk_hashes, signatures in map_in_parallel(compute_chunk, metric.iterate_index_chunks(values)):
        unreadable_hashes.append(chunk_hashes[list(signatures.unreadable_indices)])
        if len(signatures.value_indices):
            chunks.append((_compute_view_hashes(chunk_hashes, signatures.value_indices), signatures))
    return SignatureBatch(
        chunks,
        np.concatenate(unreadable_hashes),
        vector_length=find_vector_length(values) if kind == "vectors" else None,
        short_text_batch=_compute_short_text_signatures(values, hashes, threshold) if kind == "documents" else None,
    )


def _compute_short_text_signatures(documents: pl.Series, hashes: HashArray, threshold: float) -> SignatureBatch:
    short_mask = documents.str.len_chars() < MIN_DOCUMENT_LENGTH
    return compute_signatures(
        documents.filter(short_mask), hashes[short_mask.to_numpy()], "text", get_short_text_threshold(threshold)
    )


def _compute_view_hashes(hashes: HashArray, value_indices: IntArray) -> HashArray:
    """Return `hashes[value_indices]`, with `SECOND_VIEW_BIT` set where an index occurs for the second time."""
    view_hashes = hashes[value_indices] | SECOND_VIEW_BIT
    _, first_positions = np.unique(value_indices, return_index=True)
    view_hashes[first_positions] &= ~SECOND_VIEW_BIT
    return view_hashes
