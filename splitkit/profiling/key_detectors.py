"""Detectors for links between rows that equal values in one column do not show.

They find columns that share values, lists stored as text, group IDs inside names, near-duplicates, file paths and
duplicate rows. All but the last examine only samples, so a result is a hypothesis to evaluate on the whole table.
"""

import os
import re
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import combinations, compress

import numpy as np
import polars as pl

from splitkit.core.arrays import HashArray
from splitkit.core.arrow_types import ColumnBatch
from splitkit.core.union_find import UnionFind
from splitkit.errors import InvalidInputError, InvalidOptionError
from splitkit.formats.table import Table
from splitkit.keys.binding import find_shared_columns
from splitkit.profiling.column_roles import ColumnProfile
from splitkit.profiling.column_scan import MAX_ID_LIST_LENGTH, SKETCH_SIZE
from splitkit.profiling.key_heuristics import (
    MAX_CLASS_COUNT,
    MIN_COMPONENT_COUNT,
    TextSample,
    is_name_pair,
    rate_text_values,
    score_column_name,
)
from splitkit.profiling.value_counts import ValueCounts
from splitkit.results.profile_report import ColumnRole
from splitkit.similarity.index import SimilarityIndex
from splitkit.similarity.kinds import DEFAULT_THRESHOLDS, SimilarityKind, infer_similarity_kind
from splitkit.similarity.signatures import compute_signatures
from splitkit.values.hashing import hash_bytes
from splitkit.values.list_parsing import parse_lists
from splitkit.values.normalization import normalize_values
from splitkit.values.regex_extraction import extract_pattern
from splitkit.values.special_structs import can_hold_bytes, get_media_bytes

MAX_PAIRED_COLUMN_COUNT = 40
# The fraction of values that two columns must share. Words and codes coincide by chance; sentences and files do not.
MIN_CONTENT_OVERLAP = 0.005
MIN_WORD_OVERLAP = 0.3
MIN_CODE_OVERLAP = 0.05
MAX_LIST_ITEM_LENGTH = 40
MAX_PREFIX_TOKEN_COUNT = 4
# If a smaller fraction of the distinct values have near-duplicates, --near is not worth its run time.
MIN_NEAR_DUPLICATE_FRACTION = 0.02
MIN_NEAR_DUPLICATE_PAIR_COUNT = 3
FILE_SAMPLE_SIZE = 20
MAX_ROW_HASH_COLUMN_COUNT = 30

_LIST_LITERAL_PATTERN = re.compile(r"""\[\s*(?:['"0-9].*)?\]|\{'[^:]*\}""", re.DOTALL)
_IDENTIFIER_PATTERN = re.compile(r"[^\s@]*[^\W0-9][^\s@]*|.*\.[A-Za-z][A-Za-z0-9]{1,4}")
_FILE_PATH_PATTERN = re.compile(r"[^\0\n]{1,1000}\.[A-Za-z][A-Za-z0-9]{1,4}")
_IMAGE_PATH_PATTERN = re.compile(r".*\.(?:jpe?g|png|webp|gif|bmp|tiff?|avif|ppm)", re.IGNORECASE)
_IMAGE_MAGIC_NUMBERS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"BM", b"II*\0", b"MM\0*")


def group_columns_by_shared_values(columns: Sequence[ColumnProfile]) -> list[tuple[ColumnProfile, ...]]:
    """Return the groups of two or more columns that draw on the same values, such as question1 and question2."""
    columns = [column for column in columns if column.sketch is not None][:MAX_PAIRED_COLUMN_COUNT]
    union_find = UnionFind(len(columns))
    for left, right in combinations(range(len(columns)), 2):
        roots = union_find.find_roots(np.array([left, right]))
        if roots[0] != roots[1] and _has_shared_values(columns[left], columns[right]):
            union_find.merge_sets(roots[:1], roots[1:])
    labels, group_count = union_find.convert_to_labels()
    groups = [tuple(compress(columns, labels == label)) for label in range(group_count)]
    return [group for group in groups if len(group) > 1]


def _has_shared_values(left: ColumnProfile, right: ColumnProfile) -> bool:
    """Return whether the columns have more values in common than chance explains for their kind of value."""
    if (left.value_range is None) != (right.value_range is None) or not (overlap := _estimate_overlap(left, right)):
        return False
    has_paired_names = is_name_pair(left.name, right.name)
    min_distinct_count, max_distinct_count = sorted((left.distinct_count, right.distinct_count))
    if left.value_range:
        # Any two sequences that start at 1 overlap, so only sparse IDs are evidence.
        density = max(_compute_density(left), _compute_density(right))
        has_sparse_overlap = density < 0.1 and overlap > max(MIN_CODE_OVERLAP, 3 * density)
        has_ids = "key" in (left.role, right.role) or score_column_name(left.name) > 0
        return (has_paired_names and has_ids) or (has_sparse_overlap and min_distinct_count > MAX_CLASS_COUNT)
    if _is_often_equal_within_rows(left, right):
        return False
    if has_paired_names or not left.text_sample or left.text_sample.is_prose:
        return overlap >= MIN_CONTENT_OVERLAP
    if left.text_sample.has_codes:
        return not left.text_sample.has_integers and overlap >= MIN_CODE_OVERLAP
    return overlap * min_distinct_count / max_distinct_count >= MIN_WORD_OVERLAP


def _estimate_overlap(left: ColumnProfile, right: ColumnProfile) -> float:
    """Estimate the overlap coefficient of the distinct values, from the hash range that both sketches cover."""
    assert left.sketch is not None and right.sketch is not None
    sketches = left.sketch, right.sketch
    hash_limits = [sketch[-1] for sketch in sketches if len(sketch) == SKETCH_SIZE]
    left_hashes, right_hashes = (sketch[sketch <= min(hash_limits)] if hash_limits else sketch for sketch in sketches)
    shared_count = len(np.intersect1d(left_hashes, right_hashes, assume_unique=True))
    return shared_count / max(1, min(len(left_hashes), len(right_hashes)))


def _compute_density(column: ColumnProfile) -> float:
    assert column.value_range
    return column.distinct_count / (column.value_range[1] - column.value_range[0] + 1)


def _is_often_equal_within_rows(left: ColumnProfile, right: ColumnProfile) -> bool:
    """Detect columns such as a title and an original title, whose common values link no two rows."""
    if len(left.sample) != len(right.sample) or left.sample.dtype != right.sample.dtype:
        return False
    return bool((left.sample == right.sample).sum() > 0.2 * min(left.sample.count(), right.sample.count()))


def detect_list_separator(column: ColumnProfile) -> str | None:
    """Return the separator of the lists that `column` stores as text, or None if it stores none."""
    sample = column.text_sample
    if not sample or column.field.is_in_list:
        return None
    if sample.compute_match_fraction(_LIST_LITERAL_PATTERN) > 0.9:
        return ","
    for separator in "|;,":
        is_common = sum(separator in text for text in sample.texts) >= max(2, 0.05 * len(sample.texts))
        if is_common and _has_interchangeable_items(column.sample.drop_nulls().unique(maintain_order=True), separator):
            return separator
    return None


def _has_interchangeable_items(texts: pl.Series, separator: str) -> bool:
    """Return whether later items are short and also occur first. A surname, a town or a clause has a fixed position."""
    lists = texts.str.split(separator)
    first_items = lists.list.first().str.strip_chars()
    later_items = lists.filter(lists.list.len() > 1).list.slice(1).explode().str.strip_chars()
    short_count = (later_items.str.len_chars() <= MAX_LIST_ITEM_LENGTH).sum()
    recurring_mask = later_items.unique().is_in(first_items.implode())
    return bool(short_count > 0.9 * len(later_items) and recurring_mask.sum() >= max(3, 0.1 * len(recurring_mask)))


def infer_list_item_role(column: ColumnProfile, separator: str) -> ColumnRole | None:
    """Return the role of the items of the lists in `column`, or None if its text cannot be parsed as lists."""
    try:
        items = parse_lists(column.sample, separator).explode().drop_nulls().str.strip_chars()
    except InvalidInputError, InvalidOptionError:
        return None
    if not len(items):
        return None
    sample = TextSample.from_series(items)
    if sample.has_amounts or (sample.has_integers and len(items) > MAX_ID_LIST_LENGTH * len(column.sample)):
        return "measurement"
    likelihood = rate_text_values(ValueCounts.from_values(items.hash().to_numpy()), sample)
    return "key" if likelihood.is_key(column.name) else "classes"


def detect_group_id_pattern(column: ColumnProfile, class_counts: set[int]) -> tuple[str, str] | None:
    """Find a regex that extracts a group ID from names such as slide12_tile3.png.

    Args:
        column: The column of names.
        class_counts: The distinct counts of the class columns. A prefix with as many values only repeats that class.

    Returns:
        The regex and an example of the ID, or None.
    """
    sample = column.text_sample
    if not sample or sample.is_prose or column.distinct_count < column.value_count / 2:
        return None
    if sample.compute_match_fraction(_IDENTIFIER_PATTERN) < 0.9 or not (
        patterns := [*_iterate_prefix_patterns(sample)]
    ):
        return None
    names = column.sample.drop_nulls().unique(maintain_order=True)
    for pattern in patterns:
        prefixes = extract_pattern(names, pattern).drop_nulls()
        counts = ValueCounts.from_values(prefixes.hash().to_numpy())
        is_eligible = len(prefixes) >= 0.9 * len(names) and counts.distinct_count not in class_counts
        if is_eligible and _has_group_frequencies(counts, column.distinct_count):
            # A few prefixes without digits are classes, as in cat_001.jpg.
            is_numbered = prefixes.str.contains("[0-9]").sum() > 0.8 * len(prefixes)
            if is_numbered or counts.distinct_count > np.sqrt(len(names)):
                return pattern, prefixes[0]
    return None


def _iterate_prefix_patterns(sample: TextSample) -> Iterator[str]:
    """Yield regexes for each delimiter, the shortest prefix first, since the coarsest groups contain the finer ones."""
    has_directories = sum("/" in text for text in sample.texts) > len(sample.texts) / 2
    stems = [re.sub(r"\.[A-Za-z][A-Za-z0-9.]{1,6}$", "", text.rpartition("/")[2]) for text in sample.texts]
    for delimiter, escaped in ("_", "_"), ("-", "-"), (".", r"\."), (":", ":"), ("#", "#"):
        delimiter_counts = sorted(stem.count(delimiter) for stem in stems)
        # At least 90% of the stems have this many delimiters.
        token_count = min(delimiter_counts[len(stems) // 10], MAX_PREFIX_TOKEN_COUNT)
        if not token_count:
            continue
        token = f"[^/{delimiter}]+" if has_directories else f"[^{delimiter}]+"
        prefixes = [escaped.join([token] * count) for count in range(1, token_count + 1)]
        has_fixed_format = delimiter_counts[0] == delimiter_counts[-1]
        if has_fixed_format or all(re.search("[0-9]", stem.rpartition(delimiter)[0]) for stem in stems):
            yield from (f"({prefix}){escaped}[^/]*$" if has_directories else f"^{prefix}" for prefix in prefixes)
        else:
            yield f"([^/]+){escaped}[^/]*$" if has_directories else f"^(.+){escaped}"
    if has_directories and not any("://" in text for text in sample.texts):
        yield "^(.+)/"


def _has_group_frequencies(prefix_counts: ValueCounts, table_name_count: int) -> bool:
    """Return whether the sampled prefixes form several groups, none dominant, that link enough of the names."""
    sizes, sample_size = prefix_counts.frequencies.astype(np.float64), prefix_counts.total_count
    pair_count = float(sizes @ (sizes - 1)) / 2
    # A sample shows only a fraction of each name's group, so the count is scaled to the table.
    mean_partner_count = 2 * pair_count / sample_size * table_name_count / sample_size
    is_balanced = prefix_counts.distinct_count >= MIN_COMPONENT_COUNT and sizes.max() < 0.3 * sample_size
    return bool(is_balanced and pair_count >= 3 and mean_partner_count >= 0.5)


def has_near_duplicates(columns: tuple[ColumnProfile, ...]) -> bool:
    """Estimate from the pooled samples of `columns` whether they have enough near-duplicates to justify --near."""
    kind = _detect_similarity_kind(columns[0])
    if not kind or len({column.sample.dtype for column in columns}) > 1:
        return False
    sample = pl.concat([column.sample for column in columns])
    values = _extract_bytes(sample) if kind == "images" else normalize_values(sample, exact=False)
    hashes = hash_bytes(values)
    with SimilarityIndex(kind, DEFAULT_THRESHOLDS[kind]) as index:
        index.add_signatures(compute_signatures(values, hashes, kind, index.threshold))
        pair_count = len(index.find_spanning_pairs())
    # Both values of a pair must be sampled, so the pair count scales with the square of the sampling fraction.
    distinct_count = sum(column.distinct_count for column in columns)
    estimated_count = 2 * pair_count * (distinct_count / len(np.unique(hashes))) ** 2 if pair_count else 0
    return (
        pair_count >= MIN_NEAR_DUPLICATE_PAIR_COUNT and estimated_count >= MIN_NEAR_DUPLICATE_FRACTION * distinct_count
    )


def _detect_similarity_kind(column: ColumnProfile) -> SimilarityKind | None:
    if sample := column.text_sample:
        return infer_similarity_kind(column.name, pl.String(), sample.mean_length) if sample.is_prose else None
    return "images" if has_image_bytes(column) and is_pillow_installed() else None


def has_image_bytes(column: ColumnProfile) -> bool:
    """Return whether the first sampled value has the magic number of an image format."""
    if not can_hold_bytes(column.dtype):
        return False
    first_values = _extract_bytes(column.sample).drop_nulls().head(1)
    return any(value.startswith(_IMAGE_MAGIC_NUMBERS) or value[8:12] in (b"WEBP", b"avif") for value in first_values)


def _extract_bytes(sample: pl.Series) -> pl.Series:
    return sample if sample.dtype == pl.Binary else get_media_bytes(sample)


def is_pillow_installed() -> bool:
    return find_spec("PIL") is not None


def has_image_paths(column: ColumnProfile) -> bool:
    return bool(column.text_sample and column.text_sample.compute_match_fraction(_IMAGE_PATH_PATTERN) > 0.8)


def estimate_file_bytes(column: ColumnProfile, directory: str) -> float | None:
    """Estimate the total size of the files that `column` names relative to `directory`. None means it names none."""
    if not column.text_sample or column.text_sample.compute_match_fraction(_FILE_PATH_PATTERN) < 0.8:
        return None
    paths = [os.path.join(directory, name) for name in column.text_sample.texts[:FILE_SAMPLE_SIZE]]
    sizes = [os.path.getsize(path) for path in paths if os.path.isfile(path)]
    return sum(sizes) / len(sizes) * column.distinct_count if len(sizes) > len(paths) / 2 else None


def has_duplicate_rows(table: Table, columns: Sequence[ColumnProfile]) -> bool:
    """Return whether any two rows are equal in the columns with the most distinct values, other than by chance."""
    content_names = set(find_shared_columns([table.columns]))
    columns = [column for column in columns if column.field.path.column in content_names]
    columns = sorted(columns, key=lambda column: -column.distinct_count)[:MAX_ROW_HASH_COLUMN_COUNT]
    if not columns or (columns[0].component_sizes.max_size == 1 and columns[0].value_count == table.row_count):
        return False
    # By the birthday bound, rows collide by chance if there are fewer combinations than the square of the row count.
    log_combination_count = sum(np.log(column.component_sizes.effective_row_count) for column in columns)
    if log_combination_count < 2 * np.log(table.row_count):
        return False
    names = list(dict.fromkeys(column.field.path.column for column in columns))
    row_hashes = np.concatenate(list(table.scan_columns(names, _hash_raw_rows)))
    return ValueCounts.from_values(row_hashes).distinct_count < table.row_count


def _hash_raw_rows(batch: ColumnBatch, row_count: int) -> HashArray:
    """Hash each row without normalization."""
    frame = pl.DataFrame([values.alias(str(index)) for index, values in enumerate(batch.values())])
    return frame.hash_rows().to_numpy()
