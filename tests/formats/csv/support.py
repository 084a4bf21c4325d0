"""Writing CSV with the standard library, and reading the splits that splitkit makes of it."""

import csv
import io

import polars as pl

import splitkit
from splitkit.formats.csv import blocks as csv_blocks
from tests.support import read_splits, write_content

SAMPLE_CSV_ROWS = [
    ["id", "title", "note"],
    *([str(row), f"t{row // 2}", f"a, b; {row}" if row % 3 else ""] for row in range(30)),
]


def format_csv(rows=SAMPLE_CSV_ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def set_block_bytes(block_bytes, monkeypatch):
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", block_bytes)
    # With so short a look-ahead, some reads stop at a line end and others do not.
    monkeypatch.setattr(csv_blocks, "LOOK_AHEAD_BYTES", 2)
    monkeypatch.setattr("splitkit.formats.table.BYTES_PER_COLUMN", 1)


def round_trip_csv(content, **options):
    """Split the CSV `content`, and return the rows of all splits, sorted by the first column."""
    options = options if "keys" in options else {"no_keys": True, **options}
    splitkit.split(write_content(content), force=True, **options)
    table = pl.concat(read_splits().values())
    return table.sort(pl.nth(0))


def round_trip_column(*cells, **options):
    """Split a CSV file whose column v holds `cells`, and return that column as it was written."""
    return round_trip_csv(format_csv([["id", "v"], *enumerate(cells)]), **options)["v"]


def join_lines(*parts):
    """Join `parts` with a line end after each line. A part is one line or an iterable of lines."""
    return "".join(f"{line}\n" for part in parts for line in ([part] if isinstance(part, str) else part))


def read_csv_splits(directory="splits"):
    """Read the rows of each split's CSV file, including the header."""
    rows_by_split = {}
    for name in "train", "test":
        with open(f"{directory}/{name}.csv", newline="", encoding="utf-8") as file:
            rows_by_split[name] = list(csv.reader(file))
    return rows_by_split
