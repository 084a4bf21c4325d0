"""Writing rows as CSV that splitkit reads back unchanged, wherever the file is copied.

The reader skips blank rows and repeated headers, and accepts no decimal commas in comma-separated text. The writer
therefore marks each such line with a redundant pair of quotes. CSV parsers discard these markers. No other writer
produces them, because each quotes either all text cells or only those that need it.
"""

import io
import re
from collections.abc import Iterator, Sequence

import polars as pl

from splitkit.core.parallel import map_in_parallel
from splitkit.formats.csv.validation import find_record_ends
from splitkit.formats.records import RawRecords, write_records
from splitkit.formats.writers import FormatWriter, WriteTarget, iterate_slices


def write_csv(batches: Iterator[pl.DataFrame], target: WriteTarget) -> None:
    """Encode `batches` in parallel, and write them in order below a header."""
    header = encode_header(target.empty_batch.columns, target.layout.has_decimal_commas)
    encoded_batches = map_in_parallel(encode_records, iterate_slices(batches, target))
    write_records(encoded_batches, header, target.destination, target.compression)


CSV_WRITER = FormatWriter(write_csv)


def encode_header(names: Sequence[str], has_decimal_commas: bool = False) -> bytes:
    """Encode the header line, with a marker if a cell such as "1,5" is a number in this file."""
    if has_decimal_commas:
        return encode_line(names, marker_index=0).encode()
    return pl.DataFrame(schema=dict.fromkeys(names, pl.String)).write_csv().encode()


def has_decimal_comma_marker(header_line: str, names: Sequence[str]) -> bool:
    """Return whether `header_line` is the header that this module writes for a file with decimal commas."""
    is_marked = header_line == encode_line(names, marker_index=0) != encode_line(names)
    # Polars quotes an empty name and no other, so that is not a marker.
    return is_marked and not header_line.startswith('"",')


def encode_records(rows: pl.DataFrame) -> RawRecords:
    """Encode `rows`, with a marker in each row that the reader would otherwise skip."""
    buffer = io.BytesIO()
    rows.write_csv(buffer, include_header=False)
    data = buffer.getvalue()
    records = RawRecords.from_block(data, find_record_ends(data, rows.height))
    lines = pl.Series(records.values).cast(pl.String)
    empty_mask = lines.str.contains(r'\A(?:"")?(?:,(?:"")?)*\n\z')
    header_like_mask = lines.is_in([encode_header(rows.columns).decode(), encode_line(rows.columns)])
    if not (empty_mask | header_like_mask).any():
        return records
    lines = lines.set(header_like_mask, encode_header_like_row(rows.columns))
    return RawRecords(lines.set(empty_mask, encode_empty_row(rows.width)).cast(pl.Binary).to_arrow())


def encode_header_like_row(names: Sequence[str]) -> str:
    """Encode a row that equals the header, so that it is not skipped as a repeated header."""
    return encode_line(names, marker_index=-1)


def encode_empty_row(column_count: int) -> str:
    """Encode a row of missing values, so that it is not skipped as a blank line."""
    return "," * (column_count - 1) + '""\n'


def encode_line(cells: Sequence[str], marker_index: int | None = None) -> str:
    """Encode a record, with quotes also around the cell at `marker_index` among those that need none.

    The marker is omitted if it would quote every cell, as other writers do.
    """
    unquoted_indices = [index for index, cell in enumerate(cells) if not re.search('[,"\r\n]', cell)]
    if marker_index is not None and len(unquoted_indices) > 1:
        del unquoted_indices[marker_index]
    fields = ['"' + cell.replace('"', '""') + '"' for cell in cells]
    for index in unquoted_indices:
        fields[index] = cells[index]
    return ",".join(fields) + "\n"
