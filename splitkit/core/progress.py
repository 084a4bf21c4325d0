"""Progress of a long run, as records of the logger `splitkit`. The command line draws its progress bar from them."""

import logging

LOGGER = logging.getLogger("splitkit")


def report_progress(stage: str, completed_rows: int = 0, total_rows: int | None = None) -> None:
    """Log `stage` at level INFO when it starts, and at level DEBUG for each later row count."""
    level = logging.DEBUG if completed_rows else logging.INFO
    attributes = {"stage": stage, "completed_rows": completed_rows, "total_rows": total_rows}
    LOGGER.log(level, f"{stage}: {completed_rows:,} rows" if completed_rows else stage, extra=attributes)
