"""The history of a split: the values and rows that it has used, but that none of its used rows holds now.

The files of a split tell --keep where its current rows and values are. The history tells it the rest, so that a value
or a row that is absent or unused for some runs can only return to the split that it was in. It holds hashes, and the
values themselves only for a key with --near, since similarity cannot be computed from a hash.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from splitkit.config.column_resolver import normalize_column_name
from splitkit.config.split_sizes import UNUSED
from splitkit.core.arrays import BoolArray, SplitIndexArray
from splitkit.core.arrow_types import ColumnBatch
from splitkit.errors import StoredSplitError
from splitkit.execution.stored_split import StoredSplit
from splitkit.graph.incidence import Incidence
from splitkit.keys.definitions import Key, list_key_columns
from splitkit.keys.extraction import extract_key_items
from splitkit.keys.key_hashes import KeyHashes, KeyHashesBuilder
from splitkit.keys.table_hashes import TableHashes
from splitkit.results.manifest import HISTORY_FILE_NAME
from splitkit.sampling.units import EXCLUDED
from splitkit.scanning.pipeline import ScannedTables
lazy from splitkit.similarity.signatures import compute_signatures

VALUE_SCHEMA = pl.Schema(
    {
        "split": pl.String(),
        "key": pl.String(),
        "hash": pl.UInt64(),
        "text": pl.String(),
        "image": pl.Binary(),
        "vector": pl.List(pl.Float64),
    }
)
CONTENT_COLUMN_BY_KIND = frozendict(text="text", documents="text", images="image", vectors="vector")


@dataclass(frozen=True)
class History:
    values: pl.DataFrame
    """One entry for each key value, in VALUE_SCHEMA."""
    rows: pl.DataFrame
    """One entry for each row: its `split`, and its fingerprints."""

    def __len__(self) -> int:
        return len(self.values) + len(self.rows)

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        concatenate_entries([self.values, self.rows]).write_parquet(buffer)
        return buffer.getvalue()


def read_history(split: StoredSplit) -> History:
    """Read the history file of `split`, and verify it against the manifest."""
    location, entries = split.directory / HISTORY_FILE_NAME, VALUE_SCHEMA.to_frame()
    if split.manifest.history_entries and location.exists():
        with location.translate_read_errors(), location.open_file() as stream:
            entries = pl.read_parquet(stream.read())
    is_complete = len(entries) == (split.manifest.history_entries or 0) and set(VALUE_SCHEMA) <= set(entries.columns)
    if not is_complete or not set(entries["split"].unique()) <= {*split.used_split_names, UNUSED}:
        raise StoredSplitError(
            f"{location.label} is missing or damaged, so rows that were held out could reach train.",
            t"Restore it, or make a new split without --keep.",
        )
    is_value = entries["key"].is_not_null()
    rows = entries.filter(~is_value).drop(name for name in VALUE_SCHEMA if name != "split")
    return History(entries.filter(is_value).select(VALUE_SCHEMA.names()), rows)


def concatenate_entries(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate frames of entries that have different columns."""
    return pl.concat(frames, how="diagonal")


def encode_splits(names: pl.Series, split_names: Sequence[str]) -> SplitIndexArray:
    """Convert split names to indices into `split_names`. UNUSED becomes EXCLUDED."""
    indices = {name: index for index, name in enumerate(split_names)} | {UNUSED: EXCLUDED}
    return names.replace_strict(indices, return_dtype=pl.UInt8).to_numpy()


def decode_splits(indices: SplitIndexArray, split_names: Sequence[str]) -> pl.Series:
    """Invert `encode_splits`."""
    return pl.Series("split", [*split_names, UNUSED]).gather(np.minimum(indices, len(split_names)))


def append_remembered_values(hashes: TableHashes, history: History) -> TableHashes:
    """Append one row to `hashes` for each value in `history`, and add those values to its similarity indexes."""
    if history.values.is_empty():
        return hashes
    extended_hashes = []
    for key, key_hashes in zip(hashes.keys, hashes.key_hashes, strict=True):
        entries = history.values.with_row_index("row").filter(_select_entries(history, key))
        remembered = KeyHashes(entries["hash"].to_numpy(), entries["row"].to_numpy())
        builder = KeyHashesBuilder()
        builder.append_batch(key_hashes, 0)
        builder.append_batch(remembered, hashes.row_count)
        extended_hashes.append(builder.build_hashes())
        if index := hashes.indexes.get(key.name):
            contents = entries[CONTENT_COLUMN_BY_KIND[index.kind]]
            index.add_signatures(compute_signatures(contents, remembered.hashes, index.kind, index.threshold))
    return replace(hashes, key_hashes=extended_hashes, row_count=hashes.row_count + len(history.values))


def _select_entries(history: History, key: Key) -> pl.Series:
    """Select the values that were stored for `key`, or for a key that shares a source with it, as `a` and `a=b` do."""

    def parse_sources(name: str) -> set[frozenset[str]]:
        return {frozenset(map(normalize_column_name, source.split("+"))) for source in name.split("=")}

    stored_names = history.values["key"]
    return stored_names.is_in([name for name in stored_names.unique() if parse_sources(name) & parse_sources(key.name)])


def collect_absent_values(
    scanned: ScannedTables,
    incidence: Incidence,
    used_mask: BoolArray,
    previous_splits: SplitIndexArray,
    history: History,
    split_names: Sequence[str],
) -> pl.DataFrame:
    """Return the entries of the previous values that no input row in `used_mask` has.

    The entries of a key that is no longer in use are carried over, because a later run can add that key again.
    """
    previous_table, input_count = scanned.tables[1], len(used_mask)
    is_stored_value_used = pl.repeat(False, len(history.values), eager=True)
    frames = []
    for key, relation in zip(scanned.keys[1], incidence.key_relations, strict=True):
        used_hashes = pl.Series(
            relation.pairs.slice_rows(0, input_count).select_rows(used_mask).get_pairs()[1]
        ).implode()
        is_stored_value_used |= _select_entries(history, key) & history.values["hash"].is_in(used_hashes)
        rows, hashes = relation.pairs.slice_rows(input_count, input_count + previous_table.row_count).get_pairs()
        pairs = pl.DataFrame({"split": previous_splits[rows], "hash": hashes})
        absent = pairs.filter(~pairs["hash"].is_in(used_hashes)).group_by("hash").min().sort("hash")
        entries = absent.with_columns(decode_splits(absent["split"].to_numpy(), split_names), key=pl.lit(key.name))
        if key.similarity and len(entries):
            read_contents = partial(_read_compared_values, key, entries["hash"])
            contents = pl.concat(
                scanned.context.executor.scan_columns(previous_table, list_key_columns([key]), read_contents)
            )
            entries = entries.join(contents.unique("hash"), "hash", how="left", maintain_order="left")
        frames.append(entries)
    return concatenate_entries([history.values.filter(~is_stored_value_used), *frames])


def _read_compared_values(key: Key, query_hashes: pl.Series, batch: ColumnBatch, row_count: int) -> pl.DataFrame:
    """Return the `hash` and the content that --near compares, for the values in `batch` among `query_hashes`."""
    assert key.similarity and key.similarity.kind
    name = CONTENT_COLUMN_BY_KIND[key.similarity.kind]
    frames = []
    for source in key.sources:
        items = extract_key_items(key, source, batch)
        frame = pl.DataFrame({"hash": items.hashes, name: items.comparable_values})
        frames.append(frame.filter(pl.col("hash").is_in(query_hashes.implode())).cast({name: VALUE_SCHEMA[name]}))
    return pl.concat(frames)
