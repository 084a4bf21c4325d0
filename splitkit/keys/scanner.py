"""Reading the key columns batch by batch, and keeping only their hashes."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from splitkit.core.arrow_types import ColumnBatch
from splitkit.core.parallel import map_in_parallel
from splitkit.core.progress import report_progress
from splitkit.errors import InvalidInputError
from splitkit.formats.table import ScanRequest, SchemaInference, Table, TableSource
from splitkit.keys.definitions import Key, list_key_columns
from splitkit.keys.extraction import extract_key_items
from splitkit.keys.file_contents import UnreadableFileError
from splitkit.keys.key_hashes import KeyHashesBuilder, merge_key_hashes, validate_row_limit
from splitkit.keys.scan_counters import CounterKey, ScanCounters, concatenate_counters
from splitkit.keys.table_hashes import TableHashes
from splitkit.values.hashing import NULL_HASH, hash_text
from splitkit.values.literals import MISSING_WORDS
lazy from splitkit.similarity.index import SimilarityIndex
lazy from splitkit.similarity.signatures import SignatureBatch, compute_signatures

# Reading files and computing signatures take many times the memory and the time of the cells themselves.
MAX_FILES_PER_CHUNK = 64
MAX_TEXT_BYTES_PER_CHUNK = 2 << 20

type SimilarityIndexes = dict[str, SimilarityIndex]


class TableHashesBuilder:
    """Concatenates the hashes of consecutive batches. It adds their signatures to `indexes`, or else passes them on."""

    def __init__(
        self, keys: Sequence[Key], expected_row_count: int, indexes: SimilarityIndexes, first_row: int = 0
    ) -> None:
        validate_row_limit(expected_row_count)
        self.row_count = 0
        self._keys, self._indexes, self._first_row = keys, indexes, first_row
        self._builders = [KeyHashesBuilder(expected_row_count) for _ in keys]
        self._counters: list[tuple[ScanCounters, int]] = []
        self._pending_signatures: list[tuple[str, SignatureBatch]] = []

    def append_batch(self, batch: TableHashes) -> None:
        validate_row_limit(self.row_count + batch.row_count)
        for builder, key_hashes in zip(self._builders, batch.key_hashes, strict=True):
            builder.append_batch(key_hashes, self.row_count)
        for key_name, signatures in batch.pending_signatures:
            if key_name in self._indexes:
                self._indexes[key_name].add_signatures(signatures)
            else:
                self._pending_signatures.append((key_name, signatures))
        self._counters.append((batch.counters, self.row_count))
        self.row_count += batch.row_count

    def build_hashes(self) -> TableHashes:
        return TableHashes(
            self._keys,
            [builder.build_hashes() for builder in self._builders],
            self.row_count,
            self._first_row,
            concatenate_counters(self._counters),
            self._indexes,
            self._pending_signatures,
        )


def hash_sources(
    sources: Sequence[TableSource],
    keys: Sequence[Sequence[Key]],
    requests: Sequence[ScanRequest],
    indexes: SimilarityIndexes,
) -> tuple[list[SchemaInference], TableHashes]:
    """Infer the schemas of `sources` and hash their keys in the same pass, on this machine.

    Args:
        sources: The inputs. Their rows are numbered consecutively in the result.
        keys: The keys, as bound to each source.
        requests: The columns of each source that the run will read.
        indexes: The indexes that receive the signatures of the keys with --near.
    """
    known_row_counts = [source.row_count for source in sources if isinstance(source, Table)]
    total_rows = sum(known_row_counts) if len(known_row_counts) == len(sources) else None
    builder = TableHashesBuilder(keys[0], sum(known_row_counts), indexes)
    arguments = zip(sources, keys, requests, strict=True)
    inferences = [_hash_source(builder, *source_arguments, total_rows=total_rows) for source_arguments in arguments]
    return inferences, builder.build_hashes()


def hash_partition(partition: Table, keys: Sequence[Key], table_offset: int, first_row: int) -> TableHashes:
    """Hash a `partition` that starts at row `table_offset` of its own table, and at `first_row` of all tables."""
    builder = TableHashesBuilder(keys, partition.row_count, {}, first_row)
    _hash_source(builder, partition, keys, ScanRequest(list_key_columns(keys)), table_offset=table_offset)
    return builder.build_hashes()


def _hash_source(
    builder: TableHashesBuilder,
    source: TableSource,
    keys: Sequence[Key],
    request: ScanRequest,
    total_rows: int | None = None,
    table_offset: int = 0,
) -> SchemaInference:
    """Append the hashes of `source` to `builder`."""

    def append_chunks(chunks: list[TableHashes]) -> None:
        for chunk in chunks:
            builder.append_batch(chunk)
        report_progress("Reading keys", builder.row_count, total_rows)

    first_row = builder.row_count
    try:
        return source.infer_schema(request, partial(_hash_batch, keys), append_chunks)
    except UnreadableFileError as error:
        batch_row, file_name, problem = error.args
        row_number = table_offset + builder.row_count - first_row + batch_row + 1
        raise InvalidInputError(
            f"Row {row_number:,} of {source.columns.table_label} names the file {file_name!r}, which {problem}.",
            t"Put the file there, correct the row, or --ignore that value.",
            value=file_name,
        ) from None


def _hash_batch(keys: Sequence[Key], batch: ColumnBatch, row_count: int) -> list[TableHashes]:
    """Hash one batch, in parallel chunks if its keys read files or compute signatures."""
    chunk_length = _choose_chunk_length(keys, batch, row_count)
    if chunk_length >= row_count:
        return [_hash_chunk(keys, batch, row_count)]

    def hash_slice(start: int) -> TableHashes:
        chunk = {name: series.slice(start, chunk_length) for name, series in batch.items()}
        try:
            return _hash_chunk(keys, chunk, min(chunk_length, row_count - start))
        except UnreadableFileError as error:
            raise UnreadableFileError(start + error.args[0], *error.args[1:]) from None

    return list(map_in_parallel(hash_slice, range(0, row_count, chunk_length)))


def _choose_chunk_length(keys: Sequence[Key], batch: ColumnBatch, row_count: int) -> int:
    if any(column.files_directory is not None for key in keys for column in key.columns):
        return MAX_FILES_PER_CHUNK
    text_keys = [key for key in keys if key.similarity and key.similarity.kind in ("text", "documents")]
    text_bytes = sum(int(batch[name].estimated_size()) for name in list_key_columns(text_keys))
    return max(1, row_count * MAX_TEXT_BYTES_PER_CHUNK // max(MAX_TEXT_BYTES_PER_CHUNK, text_bytes))


def _hash_chunk(keys: Sequence[Key], chunk: ColumnBatch, row_count: int) -> TableHashes:
    """Hash the values of each key, compute their signatures, and count what the report will mention."""
    key_hashes, ignored_rows, signatures = [], [], []
    counts: Counter[CounterKey] = Counter()
    for key in keys:
        source_items = [extract_key_items(key, source, chunk) for source in key.sources]
        key_hashes.append(merge_key_hashes([items.to_key_hashes() for items in source_items]))
        for items in source_items:
            ignored_rows += items.ignored_rows
            counts.update(items.counts)
            similarity, values = key.similarity, items.comparable_values
            if similarity and similarity.kind and similarity.threshold and values is not None:
                signatures.append(
                    (key.name, compute_signatures(values, items.hashes, similarity.kind, similarity.threshold))
                )
        hashes, column = key_hashes[-1].hashes, key.columns[0]
        counts["values", key.name, ""] += int(np.count_nonzero(hashes != NULL_HASH))
        for word_hash, word in _hash_missing_words(column.exact).items():
            counts["placeholder", column.name, word] += int(np.count_nonzero(hashes == word_hash))
    counters = ScanCounters([(0, counts)], ignored_rows)
    return TableHashes(keys, key_hashes, row_count, counters=counters, pending_signatures=signatures)


@cache
def _hash_missing_words(exact: bool) -> dict[np.uint64, str]:
    """Map each hash to the first word that has it: normalization makes NaN and nan one value, with one note."""
    return dict(reversed(list(zip(hash_text(*MISSING_WORDS, exact=exact), MISSING_WORDS, strict=True))))
