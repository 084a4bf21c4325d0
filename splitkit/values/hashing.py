"""Stable 63-bit hashes of values and of whole rows.

`hash_values` and `hash_whole_rows` decide which rows a key links: they hash normalized values with XXH3, and combine
nested ones with SplitMix64. `hash_row_contents` identifies a row. Seeded splits depend on all three, so no hash may
change between versions of splitkit or of its libraries.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache

import numpy as np
import polars as pl
import polars_hash
import pyarrow.compute as pc

from splitkit.core.arrays import HashArray
from splitkit.core.arrow_types import ColumnBatch
from splitkit.core.seeding import compute_splitmix64
from splitkit.values.conversions import Conversions, FieldPath, convert_values
from splitkit.values.literals import MISSING_WORDS
from splitkit.values.normalization import normalize_values
from splitkit.values.series_operations import explode_lists
from splitkit.values.special_structs import is_media, unwrap_text_parts

# This is the hash of a null or empty value. All other hashes have a clear top bit, so it sorts last.
NULL_HASH = np.uint64(2**64 - 1)
_ONE_BIT = np.uint64(1)
_XXH3_OF_EMPTY_INPUT = 0x2D06800538D394C2
_XXH3_EXPRESSION = polars_hash.col("value").nchash.xxh3_64()
_MAX_CHUNK_LENGTH = 1 << 16
_MAX_CHUNK_BYTES = 4 << 20
# This tests each value, whereas a cast would only tell whether all values of a column are valid.
_VALID_UTF8 = (
    r"^(?:[\x00-\x7f]|(?:[\xc2-\xdf]|\xe0[\xa0-\xbf]|\xed[\x80-\x9f]"
    r"|(?:[\xe1-\xec\xee\xef]|\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf])*$"
)


def hash_bytes(values: pl.Series) -> HashArray:
    """Hash binary values, or text that is already normalized. Null and empty values get NULL_HASH."""
    # A single expression runs on this thread, where the text is in cache. A longer query would use Polars' pool.
    digests = values.to_frame("value").select(_XXH3_EXPRESSION).to_series()
    full_hashes: HashArray = (digests.fill_null(_XXH3_OF_EMPTY_INPUT) if digests.has_nulls() else digests).to_numpy()
    hashes = full_hashes >> _ONE_BIT
    hashes[full_hashes == _XXH3_OF_EMPTY_INPUT] = NULL_HASH
    return hashes


def combine_hashes(hash_arrays: Iterable[HashArray]) -> HashArray:
    """Combine arrays of hashes element by element. The result depends on the order of the arrays."""
    first_hashes, *other_arrays = hash_arrays
    combined_hashes = compute_splitmix64(first_hashes)
    for hashes in other_arrays:
        combined_hashes = compute_splitmix64(combined_hashes ^ hashes)
    return combined_hashes >> _ONE_BIT


def hash_values(
    values: pl.Series, *, exact: bool = False, binary_as_text: bool = False, conversions: Conversions = ()
) -> HashArray:
    """Hash each value after normalization. A list or a struct is one value, and an empty value gets NULL_HASH.

    Args:
        values: A series of any type.
        exact: Whether case, spacing and the padding of numbers distinguish values.
        binary_as_text: Whether bytes that are valid UTF-8 are hashed as that text, at any depth.
        conversions: The conversion to apply first to the leaf at each field path.
    """

    def hash_node(node: pl.Series, path: FieldPath) -> HashArray:
        if isinstance(node.dtype, pl.Struct):
            return _hash_structs(
                node, lambda field, name: hash_node(field, (*path, name)), ignore_metadata=is_media(node.dtype)
            )
        if node.dtype.is_nested():
            return _hash_lists(node, lambda items: hash_node(unwrap_text_parts(items), path))
        return _hash_leaf(convert_values(node, dict(conversions).get(path), exact=exact), exact, binary_as_text)

    return hash_node(values, ())


def hash_text(*texts: str, exact: bool = False) -> HashArray:
    return hash_values(pl.Series(texts, dtype=pl.String), exact=exact)


def iterate_leaves(values: pl.Series, path: FieldPath = ()) -> Iterator[tuple[FieldPath, pl.Series]]:
    """Yield the scalars and the media structs in `values`, each with the field path that `hash_values` gives it."""
    if isinstance(values.dtype, pl.List | pl.Array):
        yield from iterate_leaves(explode_lists(values)[1], path)
    elif isinstance(values.dtype, pl.Struct) and not is_media(values.dtype):
        for field in values.struct.unnest().get_columns():
            yield from iterate_leaves(field.alias(""), (*path, field.name.lower()))
    else:
        yield path, values


def _hash_leaf(values: pl.Series, exact: bool, binary_as_text: bool) -> HashArray:
    """Hash scalars. Binary values are not normalized, unless `binary_as_text` is set and they are valid UTF-8."""
    if values.dtype != pl.Binary:
        return _hash_normalized(values, exact)
    hashes = hash_bytes(values)
    if binary_as_text:
        text_mask = pl.Series(pc.match_substring_regex(values.to_arrow(), _VALID_UTF8)).fill_null(False)
        hashes[text_mask.to_numpy()] = _hash_normalized(values.filter(text_mask).cast(pl.String), exact)
    return hashes


def _hash_normalized(values: pl.Series, exact: bool) -> HashArray:
    """Normalize and hash in chunks, because normalization copies the text several times, which is cheap in cache."""
    bytes_per_value = int(values.estimated_size()) // max(1, len(values))
    chunk_length = max(1, min(_MAX_CHUNK_LENGTH, _MAX_CHUNK_BYTES // max(1, bytes_per_value)))
    chunks = (values.slice(start, chunk_length) for start in range(0, len(values) or 1, chunk_length))
    return np.concatenate([hash_bytes(normalize_values(chunk, exact=exact)) for chunk in chunks])


def _hash_structs(
    structs: pl.Series, hash_field: Callable[[pl.Series, str], HashArray], *, ignore_metadata: bool = False
) -> HashArray:
    """Sum the salted hashes of the non-empty fields, so that an empty field equals an absent one in any field order.

    A struct whose only non-empty fields are `bytes` and `path` gets the hash of its bytes, or else that of its path.
    With `ignore_metadata`, so does one that also has other fields.
    """
    hash_sums = np.zeros(len(structs), np.uint64)
    content_hashes = path_hashes = np.full(len(structs), NULL_HASH)
    record_mask = np.zeros(len(structs), bool)
    for field in structs.struct.unnest().get_columns():
        hashes = hash_field(field.alias(""), field.name.lower())
        non_empty_mask = hashes != NULL_HASH
        salted_hashes = compute_splitmix64(hashes, _compute_name_salt(field.name))
        np.add(hash_sums, salted_hashes, out=hash_sums, where=non_empty_mask)
        if field.name == "bytes" and field.dtype == pl.Binary:
            content_hashes = hashes
        elif field.name == "path":
            path_hashes = hashes
        else:
            record_mask |= non_empty_mask
    media_hashes = np.where(content_hashes != NULL_HASH, content_hashes, path_hashes)
    if ignore_metadata:
        record_mask &= media_hashes == NULL_HASH
    return np.where(record_mask, hash_sums >> _ONE_BIT, media_hashes)


def _hash_lists(lists: pl.Series, hash_items: Callable[[pl.Series], HashArray]) -> HashArray:
    """Hash each list as one ordered value. A list gets NULL_HASH only if all of its items are empty."""
    row_indices, items = explode_lists(lists)
    item_hashes = hash_items(items)
    indices_in_list = np.arange(len(row_indices)) - np.searchsorted(row_indices, row_indices)
    hash_sums, non_empty_mask = np.zeros(len(lists), np.uint64), np.zeros(len(lists), bool)
    np.add.at(hash_sums, row_indices, combine_hashes([item_hashes, indices_in_list.astype(np.uint64)]))
    non_empty_mask[row_indices[item_hashes != NULL_HASH]] = True
    return np.where(non_empty_mask, hash_sums >> _ONE_BIT, NULL_HASH)


def hash_whole_rows(
    batch: ColumnBatch,
    row_count: int,
    exact: Collection[str],
    binary_as_text: Collection[str] = (),
    conversions: Mapping[str, Conversions] = frozendict(),
) -> HashArray:
    """Hash each row as the value of a whole-row key. Empty cells are equal, so no row gets NULL_HASH.

    `exact`, `binary_as_text` and `conversions` give the options of `hash_values` by column name.
    """
    hash_sums = np.zeros(row_count, np.uint64)
    for name, values in batch.items():
        hashes = hash_values(
            values, exact=name in exact, binary_as_text=name in binary_as_text, conversions=conversions.get(name, ())
        )
        # A file that stores the column as numbers has nulls instead of these words.
        hashes[np.isin(hashes, _hash_missing_words(name in exact))] = NULL_HASH
        hash_sums += compute_splitmix64(hashes, _compute_exact_name_salt(name))
    return hash_sums >> _ONE_BIT


@cache
def _hash_missing_words(exact: bool) -> HashArray:
    return hash_text(*MISSING_WORDS, exact=exact)


@cache
def _compute_exact_name_salt(name: str) -> int:
    return int(hash_text(name, exact=True)[0])


@cache
def _compute_name_salt(name: str) -> int:
    """Hash a column or field name. Seeded splits depend on the result, so this does not use `normalize_text`."""
    normalized_name = pl.Series([name]).str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    return int(hash_values(normalized_name, exact=True)[0])


def hash_row_contents(batch: ColumnBatch, row_count: int) -> HashArray:
    """Hash the content of each row, with the same result whether a column is stored as numbers or as their text."""
    hash_sums = np.zeros(row_count, np.uint64)
    for name, values in batch.items():
        hash_sums += compute_splitmix64(_hash_column_content(values), _compute_name_salt(name))
    return hash_sums >> _ONE_BIT


def _hash_column_content(values: pl.Series) -> HashArray:
    """Hash one column for `hash_row_contents`. Text is hashed as it is, unless another type could have stored it."""
    if values.dtype in (pl.Float32, pl.Categorical, pl.Enum) or values.dtype.is_decimal():
        values = values.cast(pl.String)
    if values.dtype.is_numeric():
        return _hash_numbers(values, np.full(len(values), NULL_HASH))
    if values.dtype != pl.String:
        return _hash_as_stored(values)
    hashes = hash_bytes(values)
    # Only such text can be a number, a time, a boolean or a missing word. The colon follows the digits in ASCII.
    short_mask = values.str.len_bytes() <= len("false")
    literal_indices = ((values < ":") | short_mask | values.is_in(["Infinity", "infinity"])).arg_true()
    literals = values.gather(literal_indices).str.strip_chars(" ")
    literals = literals.str.to_lowercase().set(literals.is_in(MISSING_WORDS), None)
    hashes[literal_indices.to_numpy()] = _hash_numbers(literals, hash_values(literals, exact=True))
    return hashes


def _hash_as_stored(values: pl.Series) -> HashArray:
    """Hash like `hash_values`, but include the metadata of a media struct and do not unwrap chat parts."""
    if isinstance(values.dtype, pl.Struct):
        return _hash_structs(values, lambda field, _: _hash_as_stored(field))
    return _hash_lists(values, _hash_as_stored) if values.dtype.is_nested() else hash_values(values, exact=True)


def _hash_numbers(values: pl.Series, fallback_hashes: HashArray) -> HashArray:
    """Hash numbers by their bits, which is far cheaper than formatting them. Other values get `fallback_hashes`."""
    floats = values.cast(pl.Float64, strict=False).fill_nan(None)
    # The integer bits distinguish integers over 2^53 that round to the same float.
    integers = values.cast(pl.Int64, strict=False).fill_null(floats.cast(pl.Int64, strict=False)).fill_null(0)
    # Adding zero turns -0.0 into 0.0.
    float_bits = (floats.fill_null(0).to_numpy() + 0.0).view(np.uint64)
    return np.where(
        floats.is_null().to_numpy(),
        fallback_hashes,
        compute_splitmix64(float_bits) ^ integers.to_numpy().view(np.uint64),
    )
