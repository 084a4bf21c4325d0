"""Listing a table's fields, nested ones included, and reading them for profiling.

Each value is encoded in eight bytes or fewer, and only a random sample of the original values is retained.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from splitkit.config.value_paths import FieldStep, FilterStep, ValuePath
from splitkit.core.arrays import AnyArray, ArrayBuilder, HashArray, IntArray, iterate_chunks
from splitkit.core.arrow_types import ColumnBatch
from splitkit.core.progress import report_progress
from splitkit.core.seeding import compute_splitmix64
from splitkit.errors import InvalidInputError, InvalidOptionError
from splitkit.formats.table import Table, group_by_size
from splitkit.keys.key_hashes import KeyHashes
from splitkit.values.hashing import NULL_HASH, hash_values
from splitkit.values.nested_fields import list_leaf_paths, select_path
from splitkit.values.series_operations import explode_lists
from splitkit.values.special_structs import is_media

# Longer lists of numbers are tokens or signals, not IDs.
MAX_ID_LIST_LENGTH = 32
# The fields of a nested column are found in this many leading rows.
HEAD_ROW_COUNT = 1000
USER_ROLES = ("user", "human")

# A table with more values is read in several passes, a few columns at a time.
MAX_VALUES_PER_PASS = 64_000_000
# Counting values needs as much memory as this many additional columns.
WORKING_COLUMN_COUNT = 4
SKETCH_SIZE = 4000
MAX_SAMPLE_ROW_COUNT = 20_000
MAX_SAMPLE_BYTES = 32 << 20
MAX_TOTAL_SAMPLE_BYTES = 128 << 20
_EMPTY_SAMPLE = pl.Series()


@dataclass(frozen=True)
class TableField:
    """A flat column, or a leaf inside a nested column."""

    path: ValuePath
    is_in_list: bool = False
    """Whether a row can have several values."""
    values_per_row: float = 1
    is_vector: bool = False
    is_unfiltered_chat: bool = False
    """Whether it holds all turns of a chat, of which another field holds only the user's."""

    @property
    def name(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class EncodedColumn:
    """The non-null values of a field, in a table or in one batch of it."""

    field: TableField
    dtype: pl.DataType
    codes: AnyArray
    """The values themselves if they are numbers, and otherwise their hashes."""
    row_indices: IntArray | None
    """The row of each code, or None if each row has exactly one."""
    sample: pl.Series
    """The values of some random rows, in row order and with nulls. It is empty for numbers, which need none."""

    @property
    def is_numeric(self) -> bool:
        return is_number_type(self.dtype)

    def compute_sketch(self, distinct_codes: AnyArray) -> HashArray:
        """Return the bottom-k sketch of the ascending `distinct_codes`: their SKETCH_SIZE smallest hashes."""
        if not self.is_numeric:
            return distinct_codes[:SKETCH_SIZE].copy()
        # Hashes are uniform, so about twice as many as are needed lie below this limit.
        hash_limit = np.uint64(min(1, 2 * SKETCH_SIZE / len(distinct_codes)) * 2.0**63)
        hash_chunks = (_hash_integers(distinct_codes[chunk]) for chunk in iterate_chunks(len(distinct_codes)))
        return np.sort(np.concatenate([hashes[hashes < hash_limit] for hashes in hash_chunks]))[:SKETCH_SIZE]

    def to_key_hashes(self) -> KeyHashes:
        """Convert the codes to hashes. Numbers must have no fractional part, since it is truncated."""
        return KeyHashes(_hash_integers(self.codes) if self.is_numeric else self.codes, self.row_indices)


def is_number_type(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is stored as a number of at most 64 bits."""
    is_narrow_integer = dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128)
    return is_narrow_integer or dtype in (pl.Float32, pl.Float64, pl.Boolean) or dtype.is_temporal()


def _hash_integers(numbers: AnyArray) -> HashArray:
    """Hash `numbers` so that an integer has the same hash whether it is stored as an integer or as a float."""
    return compute_splitmix64(numbers.astype(np.int64, copy=False)) >> np.uint64(1)


def list_table_fields(table: Table) -> list[TableField]:
    """List the flat columns of `table` and the leaves of its nested columns, in column order."""
    nested_names = [name for name in table.columns.names if table.get_dtype(name).is_nested()]
    head = _read_head(table, nested_names) if nested_names else {}
    fields: list[TableField] = []
    for name in table.columns.names:
        fields += _iterate_nested_fields(name, head) if name in head else [TableField(ValuePath(name))]
    return fields


def _read_head(table: Table, names: list[str]) -> ColumnBatch:
    """Read the leading rows of the first batch that is not empty."""
    for batch, row_count in table.scan_columns(names, lambda batch, row_count: (batch, row_count)):
        if row_count:
            return {name: values.head(HEAD_ROW_COUNT) for name, values in batch.items()}
    return {}


def _extract_values(path: ValuePath, batch: ColumnBatch) -> tuple[IntArray | None, pl.Series]:
    """Return the row index of each value at `path` (None if each row has exactly one), and the values."""
    values = select_path(batch[path.column], path)
    return explode_lists(values) if isinstance(values.dtype, pl.List | pl.Array) else (None, values)


def _iterate_nested_fields(name: str, head: ColumnBatch) -> Iterator[TableField]:
    """Yield each leaf of the column `name`, and for the text of a chat also a field with only the user's turns."""
    row_count = len(head[name])
    leaves = {path: _extract_values(path, head) for path in _iterate_leaf_paths(name, head)}
    user_roles = {path: _find_user_role(path, values, row_count) for path, (_, values) in leaves.items()}
    for path, (row_indices, values) in leaves.items():
        is_in_list, values_per_row = row_indices is not None, len(values) / row_count
        is_signal = values.dtype.is_float() or (values.dtype.is_numeric() and values_per_row > MAX_ID_LIST_LENGTH)
        is_vector = is_in_list and (is_signal or isinstance(values.dtype, pl.List | pl.Array))
        user_path = _build_user_turns_path(path, user_roles) if values.dtype == pl.String and is_in_list else None
        yield TableField(path, is_in_list, max(1, values_per_row), is_vector, is_unfiltered_chat=user_path is not None)
        if user_path:
            yield TableField(user_path, is_in_list, max(1, values_per_row / 2))


def _iterate_leaf_paths(name: str, head: ColumnBatch) -> Iterator[ValuePath]:
    """Yield the path of each leaf. A media struct is one value, so its path replaces that of its `bytes` field."""
    for path in list_leaf_paths(name, head[name].dtype):
        # A path that cannot be selected here could not be a key either.
        with suppress(InvalidInputError, InvalidOptionError):
            _extract_values(path, head)
            parent = ValuePath(name, path.steps[:-1])
            is_media_bytes = path.steps[-1:] == (FieldStep("bytes"),) and is_media(
                _extract_values(parent, head)[1].dtype
            )
            yield parent if is_media_bytes else path


def _find_user_role(path: ValuePath, values: pl.Series, row_count: int) -> str | None:
    """Return the role that denotes the user, if `values` are the roles of the turns of a chat."""
    if not path.steps or values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return None
    roles = values.cast(pl.String)
    return next((role for role in USER_ROLES if (roles == role).sum() >= row_count / 2), None)


def _build_user_turns_path(path: ValuePath, user_roles: dict[ValuePath, str | None]) -> ValuePath | None:
    """Filter `path` by a sibling role field, since system prompts and stock answers would link every chat."""
    for role_path, user_role in user_roles.items():
        is_sibling = role_path != path and role_path.steps[:-1] == path.steps[:-1]
        if user_role and is_sibling and isinstance(role_step := role_path.steps[-1], FieldStep):
            return ValuePath(path.column, (*path.steps[:-1], FilterStep((role_step,), user_role), path.steps[-1]))
    return None


def scan_fields(table: Table, fields: Sequence[TableField]) -> Iterator[list[EncodedColumn]]:
    """Yield the encoded `fields` of one pass at a time, so that the caller can free them before the next pass."""
    sample_bytes = min(MAX_SAMPLE_BYTES, MAX_TOTAL_SAMPLE_BYTES // max(1, len(fields)))
    max_value_count = MAX_VALUES_PER_PASS - WORKING_COLUMN_COUNT * table.row_count
    for group in group_by_size(fields, lambda field: int(field.values_per_row * table.row_count), max_value_count):
        names = list(dict.fromkeys(field.path.column for field in group))
        batches = table.scan_columns(names, partial(_encode_batch, group, table.row_count, sample_bytes))
        builders: list[_ColumnBuilder] = []
        row_offset = 0
        for columns, row_count in batches:
            builders = builders or [_ColumnBuilder(column, table.row_count) for column in columns]
            for builder, column in zip(builders, columns, strict=True):
                builder.append_batch(column, row_offset)
            row_offset += row_count
            report_progress("Counting values", row_offset, table.row_count)
        yield [builders.pop(0).build_column() for _ in group]


def _encode_batch(
    fields: Sequence[TableField], table_row_count: int, sample_bytes: int, batch: ColumnBatch, row_count: int
) -> tuple[list[EncodedColumn], int]:
    """Encode `fields` in one batch, with Bernoulli samples that total about `sample_bytes` per field in the table."""
    # All fields use the same random numbers, so samples of equal length can be compared row by row.
    random_values = np.random.default_rng(row_count).random(row_count, np.float32)
    columns = []
    for field in fields:
        row_indices, values = _extract_values(field.path, batch)
        if is_number_type(values.dtype):
            columns.append(EncodedColumn(field, values.dtype, *_encode_numbers(values, row_indices), _EMPTY_SAMPLE))
            continue
        max_fraction_by_size = sample_bytes * row_count / table_row_count / max(1, values.estimated_size())
        sample_fraction = min(MAX_SAMPLE_ROW_COUNT / table_row_count, max_fraction_by_size)
        sample_mask = (random_values if row_indices is None else random_values.take(row_indices)) < sample_fraction
        sample = _copy_sample(values, np.flatnonzero(sample_mask))
        columns.append(EncodedColumn(field, values.dtype, *_encode_as_hashes(values, row_indices), sample))
    return columns, row_count


def _encode_numbers(values: pl.Series, row_indices: IntArray | None) -> tuple[AnyArray, IntArray | None]:
    """Return the physical numbers of `values` and their row indices, without nulls and NaNs."""
    numbers = values.cast(pl.UInt8) if values.dtype == pl.Boolean else values.to_physical()
    if numbers.dtype.is_float():
        codes = numbers.to_numpy()
        valid_mask = ~np.isnan(codes)
    elif numbers.has_nulls():
        codes, valid_mask = numbers.fill_null(0).to_numpy(), numbers.is_not_null().to_numpy()
    else:
        return numbers.to_numpy(), row_indices
    if valid_mask.all():
        return codes, row_indices
    valid_rows = np.flatnonzero(valid_mask).astype(np.uint32) if row_indices is None else row_indices[valid_mask]
    return codes[valid_mask], valid_rows


def _encode_as_hashes(values: pl.Series, row_indices: IntArray | None) -> tuple[HashArray, IntArray | None]:
    """Return the hashes of `values` and their row indices, without missing values."""
    hashes = hash_values(values)
    if row_indices is None and hashes.max(initial=0) != NULL_HASH:
        return hashes, None
    valid_indices = np.flatnonzero(hashes != NULL_HASH).astype(np.uint32)
    return hashes.take(valid_indices), valid_indices if row_indices is None else row_indices.take(valid_indices)


def _copy_sample(values: pl.Series, indices: IntArray) -> pl.Series:
    """Copy the values at `indices`. Without a copy, Polars keeps the whole batch alive for a few of its strings."""
    if len(indices) < len(values):
        values = values.gather(indices)
        if values.dtype in (pl.String, pl.Binary, pl.Struct):
            values = pl.Series(values.to_arrow())
    return values if values.dtype in (pl.String, pl.Binary) or values.dtype.is_nested() else values.cast(pl.String)


class _ColumnBuilder:
    """Concatenates the consecutive batches of one field. Row indices are stored only once a batch needs them."""

    def __init__(self, first_batch: EncodedColumn, table_row_count: int) -> None:
        self._field, self._dtype = first_batch.field, first_batch.dtype
        self._codes = ArrayBuilder(first_batch.codes.dtype, table_row_count)
        self._row_indices: ArrayBuilder | None = None
        self._samples: list[pl.Series] = []

    def append_batch(self, batch: EncodedColumn, row_offset: int) -> None:
        self._codes.append(batch.codes)
        self._samples.append(batch.sample)
        if batch.row_indices is not None and not self._row_indices:
            self._row_indices = ArrayBuilder(np.uint32)
            self._row_indices.append(np.arange(row_offset, dtype=np.uint32))
        if self._row_indices:
            indices = np.arange(len(batch.codes), dtype=np.uint32) if batch.row_indices is None else batch.row_indices
            self._row_indices.append(indices + np.uint32(row_offset))

    def build_column(self) -> EncodedColumn:
        sample = _EMPTY_SAMPLE if is_number_type(self._dtype) else pl.concat(self._samples, rechunk=True).alias("")
        row_indices = self._row_indices.finish() if self._row_indices else None
        return EncodedColumn(self._field, self._dtype, self._codes.finish(), row_indices, sample)
