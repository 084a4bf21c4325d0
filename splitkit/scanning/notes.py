"""What a report says of the scan's counters: values that link nothing, or that probably should not."""

from collections.abc import Iterator
from shlex import quote

from splitkit.core.arrays import IntArray, count_by_index
from splitkit.keys.scan_counters import ScanCounters


def generate_value_notes(counters: ScanCounters, row_count: int) -> Iterator[str]:
    """Name the --extract patterns that miss some values, and the missing-value words that link many rows."""
    for (event, column, word), count in sorted(counters.sum_counts().items()):
        if event == "unmatched" and count:
            yield f"{count:,} value(s) of {column!r} do not match the --extract pattern, and are compared whole."
        if event == "placeholder" and count >= max(3, min(10, row_count // 10)):
            yield (
                f"The word {word!r} links {count:,} rows by {column!r}. "
                f"If it means no value, pass --ignore {quote(f'{column}={word}')}"
            )


def generate_empty_key_notes(counters: ScanCounters, table_label: str) -> Iterator[str]:
    for (event, key_name, _), count in counters.sum_counts().items():
        if event == "values" and not count:
            yield f"No row of {table_label} has a value of {key_name}, so that key links nothing there."


def count_ignored_rows(counters: ScanCounters, row_splits: IntArray, names: list[str]) -> dict[str, dict[str, int]]:
    """Count the rows with each ignored value, by the name of their split or file."""
    return {
        entry: dict(zip(names, count_by_index(row_splits.take(rows), len(names)).tolist(), strict=True))
        for entry, rows in counters.find_ignored_rows().items()
    }
