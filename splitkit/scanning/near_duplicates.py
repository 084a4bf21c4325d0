"""--near in the scan stage: choosing each key's metric, searching for edges, and fetching examples for a report."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from splitkit.core.arrow_types import ColumnBatch
from splitkit.core.progress import report_progress
from splitkit.errors import InvalidInputError
from splitkit.execution.run_context import RunContext
from splitkit.execution.stored_split import StoredSplit
from splitkit.formats.table import Table
from splitkit.keys.compatibility import get_item_type
from splitkit.keys.definitions import Key, SimilarityConfig, list_key_columns
from splitkit.keys.extraction import explode_key_columns
from splitkit.keys.key_hashes import find_first_rows, find_rows_by_hash
from splitkit.keys.lookup import fetch_key_columns, find_item_by_hash, format_original_value
from splitkit.keys.table_hashes import TableHashes
from splitkit.results.common import SimilarityStatistics, SimilarPair
from splitkit.similarity.index import SimilarityIndex, SimilarPairs
from splitkit.similarity.kinds import DEFAULT_THRESHOLDS, SimilarityKind, infer_similarity_kind, measure_text_length
lazy from splitkit.similarity.image_decoding import decode_thumbnail, load_pillow

WEAKEST_PAIR_COUNT = 5
THUMBNAIL_PIXELS = 96


def resolve_similarity_config(
    context: RunContext, tables: Sequence[Table], key_by_table: Sequence[Key], stored: StoredSplit | None
) -> list[Key]:
    """Fill in the kind and the threshold of one key with --near. Text keeps the kind that it has in `stored`."""
    name, config = key_by_table[0].name, key_by_table[0].similarity
    assert config
    key_by_table = [key.replace_column_fields(holds_vectors=True) for key in key_by_table]
    dtypes = [
        get_item_type(table, key, column)
        for table, key in zip(tables, key_by_table, strict=True)
        for column in key.columns
        if not column.is_file_name
    ]
    kinds = {infer_similarity_kind(name, dtype, None) for dtype in dtypes if dtype != pl.Null} or {"text"}
    if len(kinds) > 1:
        cause = t"--near cannot compare the {' and the '.join(sorted(kinds))} of {name}."
        raise InvalidInputError(cause, "Store them alike.", value=name)
    kind: SimilarityKind = kinds.pop()
    stored_statistics = stored.manifest.report.near.get(name) if stored else None
    if kind == "text" and stored_statistics:
        kind = "documents" if stored_statistics.kind == "documents" else "text"
    elif kind == "text":
        kind = infer_similarity_kind(name, pl.String(), _measure_mean_length(context, tables, key_by_table))
    resolved_config = SimilarityConfig(config.threshold or DEFAULT_THRESHOLDS[kind], kind)
    return [replace(key, similarity=resolved_config) for key in key_by_table]


def create_indexes(context: RunContext, keys: Sequence[Key]) -> dict[str, SimilarityIndex]:
    """Create an empty index for each key with --near. It is closed when the run ends."""
    return {
        key.name: context.cleanup.enter_context(SimilarityIndex(key.similarity.kind, key.similarity.threshold))
        for key in keys
        if key.similarity and key.similarity.kind and key.similarity.threshold
    }


def search_indexes(hashes: TableHashes, is_dense: bool) -> TableHashes:
    """Return `hashes` with the edge list of each index."""
    report_progress("Finding near-duplicates")
    return replace(
        hashes, edges={name: index.find_spanning_pairs(dense=is_dense) for name, index in hashes.indexes.items()}
    )


def compute_similarity_statistics(
    context: RunContext,
    tables: Sequence[Table],
    keys: Sequence[Sequence[Key]],
    hashes: TableHashes,
    edges_by_key: Mapping[str, SimilarPairs],
) -> dict[str, SimilarityStatistics]:
    """Fetch the least similar of each key's edges as examples. Their row numbers run through all of `tables`."""
    statistics = {}
    for key_index, (key, key_hashes) in enumerate(zip(hashes.keys, hashes.key_hashes, strict=True)):
        if key.name not in edges_by_key:
            continue
        index, edges = hashes.indexes[key.name], edges_by_key[key.name]
        # An edge may end at a value that only a previous split has.
        present_hashes = find_rows_by_hash(key_hashes, np.append(edges.left, edges.right))["value"].implode()
        present = np.flatnonzero(
            pl.Series(edges.left).is_in(present_hashes) & pl.Series(edges.right).is_in(present_hashes)
        )
        weakest = present[np.argsort(edges.score[present], kind="stable")[:WEAKEST_PAIR_COUNT]]
        endpoints = np.column_stack([edges.left[weakest], edges.right[weakest]]).ravel()
        rows = find_first_rows(key_hashes, endpoints).tolist() if len(endpoints) else []
        examples = context.executor.call(_fetch_examples, tables, keys, key_index, rows, endpoints.tolist())
        pairs = [
            SimilarPair(
                round(float(score), 4),
                [row + 1 for row in rows[start : start + 2]],
                [text for text, _ in examples[start : start + 2]],
                [thumbnail for _, thumbnail in examples[start : start + 2] if thumbnail],
            )
            for start, score in zip(range(0, len(endpoints), 2), edges.score[weakest], strict=True)
        ]
        unreadable_hashes = index.unreadable_hashes
        unreadable_count = (
            find_rows_by_hash(key_hashes, unreadable_hashes)["row"].n_unique() if len(unreadable_hashes) else 0
        )
        statistics[key.name] = SimilarityStatistics(index.kind, index.threshold, unreadable_count, pairs)
    return statistics


def _measure_mean_length(context: RunContext, tables: Sequence[Table], key_by_table: Sequence[Key]) -> float:
    """Return the mean number of characters in the key's non-empty values."""
    character_count = value_count = 0
    for table, key in zip(tables, key_by_table, strict=True):
        for lengths in context.executor.scan_columns(table, list_key_columns([key]), partial(_measure_lengths, key)):
            character_count += sum(characters for characters, _ in lengths)
            value_count += sum(values for _, values in lengths)
    return character_count / max(1, value_count)


def _measure_lengths(key: Key, batch: ColumnBatch, row_count: int) -> list[tuple[int, int]]:
    return [measure_text_length(explode_key_columns(source, batch).column_values[0]) for source in key.sources]


def _fetch_examples(
    tables: Sequence[Table], keys: Sequence[Sequence[Key]], key_index: int, rows: list[int], value_hashes: list[int]
) -> list[tuple[str, str | None]]:
    """Return the text of the value with each of `value_hashes` in each of `rows`, and its thumbnail if it has one."""
    columns_by_row = fetch_key_columns(tables, [[table_keys[key_index]] for table_keys in keys], rows)
    examples = []
    for row, value_hash in zip(rows, value_hashes, strict=True):
        (key,), columns = columns_by_row[row]
        is_image = key.similarity and key.similarity.kind == "images"
        thumbnail = _encode_thumbnail(key, columns, value_hash) if is_image else None
        examples.append((format_original_value(key, columns, value_hash).text, thumbnail))
    return examples


def _encode_thumbnail(key: Key, columns: ColumnBatch, value_hash: int) -> str | None:
    """Return a small JPEG of the image in base64, or None if it cannot be decoded."""
    _, items, index = find_item_by_hash(key, columns, value_hash)
    pixels = (
        None if items.comparable_values is None else decode_thumbnail(items.comparable_values[index], THUMBNAIL_PIXELS)
    )
    if pixels is None:
        return None
    jpeg = io.BytesIO()
    load_pillow().fromarray(pixels).save(jpeg, "JPEG", quality=60)
    return base64.b64encode(jpeg.getvalue()).decode()
