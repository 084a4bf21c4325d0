"""Writing JSON Lines inputs, and reading the rows of a split."""

import json
from pathlib import Path

import pyarrow.parquet as pq

from tests.support import write_content


def write_jsonl(rows, path="data.jsonl"):
    """Write one line per row. A row that is a string is written as it is."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_content("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows), path)


def write_field_literals(*literals):
    """Write JSON literals as the field v: the first on eight lines, and then each of the others on one."""
    literals = [literals[0]] * 8 + list(literals[1:])
    return write_jsonl(f'{{"id": {row_id}, "v": {literal}}}' for row_id, literal in enumerate(literals))


def read_parquet_rows(directory="splits"):
    """Read the rows of all splits as dictionaries, sorted by id."""
    rows = [*pq.read_table(path).to_pylist() for path in Path(directory).glob("*.parquet")]
    return sorted(rows, key=lambda row: row["id"])
