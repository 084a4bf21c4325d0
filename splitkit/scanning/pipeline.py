"""The scan stage: validate the inputs, infer their types, and hash their key values.

One pass usually does all of it. The keys are hashed again only if the inferred types change how they are read.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from splitkit.config.options import RunConfig
from splitkit.core.progress import report_progress
from splitkit.errors import InvalidInputError
from splitkit.execution.run_context import RunContext
from splitkit.execution.stored_split import StoredSplit
from splitkit.formats.table import ScanRequest, SchemaInference, Table, TableSource
from splitkit.keys.binding import bind_keys
from splitkit.keys.compatibility import find_columns_to_keep_as_text, unify_key_structures, unify_key_types
from splitkit.keys.conversion_inference import infer_key_conversions
from splitkit.keys.date_formats import validate_date_formats
from splitkit.keys.definitions import Key, list_key_columns
from splitkit.keys.extraction import reject_unmatched_patterns
from splitkit.keys.scanner import hash_sources
from splitkit.keys.table_hashes import HashedTable
from splitkit.scanning.file_directories import find_table_directory
lazy from splitkit.keys.distributed_hashes import hash_on_cluster
lazy from splitkit.scanning.near_duplicates import create_indexes, resolve_similarity_config, search_indexes

# By table, its binding of each key.
type BoundKeys = list[list[Key]]


@dataclass(frozen=True)
class ScannedTables:
    """Tables whose rows are validated and whose types are known. Their hashes are passed on separately."""

    context: RunContext
    tables: list[Table]
    keys: BoundKeys


def scan_keys(
    context: RunContext,
    sources: Sequence[TableSource],
    config: RunConfig,
    requests: Sequence[ScanRequest],
    stored: StoredSplit | None = None,
    *,
    is_extended: bool = False,
) -> tuple[ScannedTables, HashedTable]:
    """Hash the keys of `sources`, whose rows are numbered consecutively.

    Args:
        context: The run.
        sources: The inputs.
        config: The options that name the keys.
        requests: For each source, the other columns that the run will read.
        stored: The split whose files are the last source, if any.
        is_extended: Whether `stored` is a previous split of the first source.
    """
    bound_keys = _bind_keys(sources, config, stored if is_extended else None)
    requests = [
        replace(request, key_columns=list_key_columns(keys)) for keys, request in zip(bound_keys, requests, strict=True)
    ]
    inferences, hashes = _infer_schemas(context, sources, bound_keys, requests)

    # A word such as NA is a null among numbers, but must be a word in every table if the key is text in any.
    text_columns = find_columns_to_keep_as_text(inferences, bound_keys)
    if any(text_columns):
        del hashes
        sources = [source.force_text_columns(names) for source, names in zip(sources, text_columns, strict=True)]
        inferences, hashes = _infer_schemas(context, sources, bound_keys, requests)

    tables = [inference.table for inference in inferences]
    keys = _unify_keys(context, tables, bound_keys, stored)
    if hashes is None or keys != bound_keys or any(inference.provisional_columns for inference in inferences):
        del hashes
        hashes = hash_tables(context, tables, keys)

    reject_unmatched_patterns(hashes)
    for key_by_table in zip(*keys, strict=True):
        validate_date_formats(context, tables, key_by_table)
    return ScannedTables(context, tables, keys), hashes


def add_similarity_edges(hashes: HashedTable, *, is_dense: bool = False) -> HashedTable:
    """Search the keys with --near for similar values. With `is_dense`, also keep most edges that a chain implies."""
    return search_indexes(hashes.collect_hashes(), is_dense) if any(key.similarity for key in hashes.keys) else hashes


def reject_empty_table(table: Table) -> None:
    if not table.row_count:
        raise InvalidInputError(f"{table.columns.table_label} has no rows.", "Check the step that made it.")


def _bind_keys(sources: Sequence[TableSource], config: RunConfig, previous: StoredSplit | None) -> BoundKeys:
    """Bind the keys to each source. The last source holds the rows of `previous`, whose files may have been deleted."""
    directories = [find_table_directory(source) if config.files else "" for source in sources]
    if previous and not previous.config.files:
        directories[-1] = directories[0]
    bound_keys = bind_keys([source.columns for source in sources], directories, config)
    if previous and config.files:
        bound_keys[-1] = [key.replace_column_fields(files_may_be_gone=True) for key in bound_keys[-1]]
    return bound_keys


def _infer_schemas(
    context: RunContext, sources: Sequence[TableSource], keys: BoundKeys, requests: Sequence[ScanRequest]
) -> tuple[list[SchemaInference], HashedTable | None]:
    """Read each source once, and hash its keys in the same pass where that is possible.

    It is not possible on a cluster, nor with --near, whose similarity metric depends on the whole column.
    """
    if not context.executor.is_distributed and not any(key.similarity for key in keys[0]):
        return hash_sources(sources, keys, requests, {})
    report_progress("Checking rows")
    pairs = zip(sources, requests, strict=True)
    return [source.infer_schema_in_partitions(request, context.executor.map) for source, request in pairs], None


def _unify_keys(context: RunContext, tables: list[Table], keys: BoundKeys, stored: StoredSplit | None) -> BoundKeys:
    """Adapt each key to the types of its columns in all tables, so that equal values get equal hashes."""
    unified_keys: BoundKeys = [[] for _ in tables]
    for bindings in zip(*keys, strict=True):
        key_by_table = unify_key_structures(tables, bindings)
        if key_by_table[0].similarity:
            key_by_table = resolve_similarity_config(context, tables, key_by_table, stored)
        key_by_table = infer_key_conversions(context, tables, unify_key_types(tables, key_by_table))
        for table_keys, key in zip(unified_keys, key_by_table, strict=True):
            table_keys.append(key)
    return unified_keys


def hash_tables(context: RunContext, tables: Sequence[Table], keys: BoundKeys) -> HashedTable:
    """Hash the keys of `tables`, whose types are known, and index the values of those with --near."""
    indexes = create_indexes(context, keys[0]) if any(key.similarity for key in keys[0]) else {}
    if context.executor.is_distributed:
        return hash_on_cluster(context.executor, tables, keys, indexes)
    return hash_sources(tables, keys, [ScanRequest(list_key_columns(table_keys)) for table_keys in keys], indexes)[1]
