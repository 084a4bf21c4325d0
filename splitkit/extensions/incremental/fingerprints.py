"""Row fingerprints: hashes of sets of columns, by which --keep identifies a row in a later version of its table.

The fingerprint of all columns identifies an unchanged row. That of the columns outside the keys identifies a row whose
key was corrected, and that of an id column identifies a row after any other edit.
"""

import json
from collections.abc import Sequence

import numpy as np
import polars as pl

from splitkit.core.arrays import BoolArray, HashArray, IntArray
from splitkit.core.arrow_types import ColumnBatch
from splitkit.core.duplicates import find_duplicate_hashes
from splitkit.execution.run_context import RunContext
from splitkit.formats.table import Table
from splitkit.values.hashing import NULL_HASH, hash_row_contents

type ColumnSet = tuple[str, ...]

# Below this fraction of rows with a fingerprint of their own, unrelated rows would often match by chance.
MIN_UNIQUE_FRACTION = 0.99
MAX_ID_COLUMNS = 3


def encode_column_set(columns: ColumnSet) -> str:
    """Return the name of the frame column that holds the fingerprints of `columns`."""
    return json.dumps(columns)


def decode_column_sets(frame: pl.DataFrame) -> list[ColumnSet]:
    """Return the column sets whose fingerprints `frame` holds, from the most columns to the fewest."""
    column_sets = [tuple(json.loads(name)) for name in frame.columns if name.startswith("[")]
    return sorted(column_sets, key=len, reverse=True)


def compute_fingerprints(context: RunContext, table: Table, column_sets: Sequence[ColumnSet]) -> list[HashArray]:
    """Hash each row of `table` once for each of `column_sets`, in one pass."""
    name_sets = [[table.columns.find_column(name) for name in columns] for columns in column_sets]

    def hash_batch(batch: ColumnBatch, row_count: int) -> list[HashArray]:
        return [hash_row_contents({name: batch[name] for name in names}, row_count) for names in name_sets]

    batches = list(
        context.executor.scan_columns(table, list(dict.fromkeys([*names for names in name_sets])), hash_batch)
    )
    return [np.concatenate([results[index] for results in batches]) for index in range(len(column_sets))]


def build_fingerprint_frame(
    context: RunContext, table: Table, rows: IntArray, content_columns: ColumnSet, key_columns: Sequence[str]
) -> pl.DataFrame:
    """Return the fingerprints of `rows`, with one column for each column set that identifies the rows of `table`.

    A fingerprint that different rows of `table` share is null.
    """
    if not len(rows):
        return pl.DataFrame()
    other_columns = tuple(name for name in content_columns if table.columns.find_column(name) not in key_columns)
    id_columns = _find_id_columns(context, table, other_columns)
    candidates = [content_columns, *([other_columns] if other_columns else []), *((name,) for name in id_columns)]
    column_sets = list(dict.fromkeys(candidates))
    fingerprints = compute_fingerprints(context, table, column_sets)
    frame_columns = []
    for columns, hashes in zip(column_sets, fingerprints, strict=True):
        ambiguous_mask = _find_ambiguous_rows(hashes, fingerprints[0])
        if 1 - ambiguous_mask.mean() >= MIN_UNIQUE_FRACTION:
            series = pl.Series(encode_column_set(columns), hashes[rows])
            frame_columns.append(series.set(pl.Series(ambiguous_mask[rows]), None))
    return pl.DataFrame(frame_columns)


def get_fingerprints(frame: pl.DataFrame, columns: ColumnSet) -> HashArray:
    """Return the fingerprints of `columns` in `frame`, with NULL_HASH in place of null."""
    return frame[encode_column_set(columns)].fill_null(int(NULL_HASH)).to_numpy()


def _find_id_columns(context: RunContext, table: Table, names: Sequence[str]) -> list[str]:
    """Return the first few integer or text columns whose values are distinct in the first batch of `table`."""
    real_names = {name: table.columns.find_column(name) for name in names}
    candidates = [name for name, real in real_names.items() if _can_be_id(table.get_dtype(real))]
    if not candidates:
        return []

    def select_distinct_columns(batch: ColumnBatch, row_count: int) -> list[str] | None:
        if not row_count:
            return None
        min_distinct_count = MIN_UNIQUE_FRACTION * pl.Series(hash_row_contents(batch, row_count)).n_unique()
        return [name for name in candidates if batch[real_names[name]].n_unique() >= min_distinct_count]

    batches = context.executor.scan_columns(table, list(real_names.values()), select_distinct_columns)
    return next(selected for selected in batches if selected is not None)[:MAX_ID_COLUMNS]


def _can_be_id(dtype: pl.DataType) -> bool:
    return dtype.is_integer() or dtype == pl.String


def _find_ambiguous_rows(fingerprints: HashArray, content_hashes: HashArray) -> BoolArray:
    """Return the rows whose fingerprint a row with other content has too."""
    ambiguous = [
        fingerprints[later[content_hashes[later] != content_hashes[first]]]
        for later, first in find_duplicate_hashes(fingerprints)
    ]
    ambiguous_hashes = pl.Series(np.concatenate([fingerprints[:0], *ambiguous]))
    return pl.Series(fingerprints).is_in(ambiguous_hashes.implode()).to_numpy()
