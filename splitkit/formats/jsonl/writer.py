"""Writing JSON Lines: encoding decoded rows, and appending a field to lines that are copied from the input."""

import json
from collections.abc import Iterator

import polars as pl

from splitkit.core.arrow_types import build_frame, iterate_leaf_series
from splitkit.formats.records import RawRecords
from splitkit.formats.writable_types import build_unwritable_type_error
from splitkit.formats.writers import FormatWriter, WriteTarget, convert_to_lazy_frame, iterate_slices
from splitkit.values.numbers import strip_trailing_zeros


def write_jsonl(batches: Iterator[pl.DataFrame], target: WriteTarget) -> None:
    convert_to_lazy_frame(iterate_slices(batches, target), target).sink_ndjson(
        target.destination,
        compression=target.polars_codec,
        compression_level=target.compression_level,
        check_extension=False,
    )


def _prepare_batch(frame: pl.DataFrame) -> pl.DataFrame:
    """Reject non-finite floats, which Polars would write as null, and format the decimal columns."""
    columns = {column.name: column.alias("") for column in frame.get_columns()}
    for name, column in columns.items():
        for values in iterate_leaf_series(column):
            if values.dtype.is_float() and not values.is_finite().all():
                raise build_unwritable_type_error("jsonl", name, "it has NaN or an infinite number")
        # A decimal is written as a string, in which --exact would distinguish 1.50 from 1.5.
        if column.dtype.is_decimal():
            columns[name] = strip_trailing_zeros(column.cast(pl.String))
    return build_frame(columns)


def append_field(records: RawRecords, name: str, json_values: pl.Series) -> RawRecords:
    """Add the field `name` at the end of each line, keeping its LF or CRLF. `json_values` are already encoded."""
    lines = pl.Series(records.values).cast(pl.String)
    unclosed_lines = lines.str.strip_chars_end().str.strip_suffix("}")
    empty_object_mask = unclosed_lines.str.strip_chars() == "{"
    commas = pl.Series([",", ""]).gather(empty_object_mask.cast(pl.UInt8))
    suffixes = pl.Series(["}\n", "}\r\n"]).gather(lines.str.ends_with("\r\n").cast(pl.UInt8))
    fields = f"{json.dumps(name, ensure_ascii=False)}:" + json_values
    return RawRecords((unclosed_lines + commas + fields + suffixes).cast(pl.Binary).to_arrow())


JSONL_WRITER = FormatWriter(write_jsonl, prepare=_prepare_batch)
