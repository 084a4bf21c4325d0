"""The Parquet writer. Polars writes the schemas that it preserves, and Arrow writes all others."""

import base64
import io
from collections.abc import Iterator
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from splitkit.formats.schema_metadata import declare_added_columns
from splitkit.formats.writers import FormatWriter, WriteTarget, convert_to_lazy_frame
from splitkit.storage.location import Location


def is_preserved_by_polars(schema: pa.Schema) -> bool:
    """Test `schema` by a round trip of an empty file, since nullability, field names and ids depend on the writer."""
    buffer = io.BytesIO()
    try:
        metadata = _build_footer_metadata(schema)
    except UnicodeDecodeError:
        return False
    pl.DataFrame(schema=pl.Schema(schema)).write_parquet(buffer, metadata=metadata)
    written_schema = pq.ParquetFile(buffer).schema_arrow
    return bool(written_schema.with_metadata(schema.metadata or {}).equals(schema, check_metadata=True))


def _build_footer_metadata(schema: pa.Schema) -> dict[str, str]:
    """Build the key-value metadata with which Arrow reads exactly `schema` from a file that Polars wrote."""
    metadata = {key.decode(): value.decode() for key, value in (schema.metadata or {}).items()}
    return metadata | {"ARROW:schema": base64.b64encode(schema.serialize()).decode()}


def write_parquet(batches: Iterator[Any], target: WriteTarget) -> None:
    """Write Arrow tables with Arrow, or Polars frames with Polars."""
    schema = declare_added_columns(target.layout.schema)
    if isinstance(target.empty_batch, pa.Table):
        _write_with_arrow(batches, schema, target)
    else:
        convert_to_lazy_frame(batches, target).sink_parquet(
            target.destination,
            compression=target.polars_codec,
            compression_level=target.compression_level,
            row_group_size=target.row_group_size,
            metadata=_build_footer_metadata(schema),
        )


def _write_with_arrow(batches: Iterator[pa.Table], schema: pa.Schema, target: WriteTarget) -> None:
    """Buffer `batches` until they reach `target.row_group_size` rows, and write them as one row group."""
    # Older writers name the child of a list `item`, and the compliant mode would rename it to `element`.
    has_legacy_lists = any("list<item:" in str(column_type) for column_type in schema.types)
    with pq.ParquetWriter(
        target.destination,
        schema,
        compression=target.compression,
        compression_level=target.compression_level,
        use_compliant_nested_type=not has_legacy_lists,
        write_time_adjusted_to_utc=target.layout.times_in_utc,
        dictionary_pagesize_limit=1 << 17,
    ) as writer:
        pending_batches: list[pa.Table] = []
        for batch in batches:
            pending_batches.append(batch)
            if sum(table.num_rows for table in pending_batches) >= target.row_group_size:
                writer.write_table(pa.concat_tables(pending_batches))
                pending_batches = []
        if pending_batches:
            writer.write_table(pa.concat_tables(pending_batches))


def _read_row_count(location: Location) -> int:
    with location.open_file() as stream:
        return int(pq.read_metadata(stream).num_rows)


PARQUET_WRITER = FormatWriter(write_parquet, count_rows=_read_row_count)
