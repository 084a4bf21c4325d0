"""`Check`, the result of `check`: the rows of each file that share a key value with an earlier file."""

from dataclasses import dataclass

from splitkit.results.common import (
    ComponentStatistics,
    DistributionVerdict,
    SerializableResult,
    SimilarityStatistics,
    SubsetStatistics,
)


@dataclass(frozen=True)
class LeakExample:
    """A leaking row, and a row of an earlier file with its value. Row numbers start at 1, and skip the header."""

    value: str
    row: int
    other_file: str
    other_row: int


@dataclass(frozen=True)
class SimilarLeakExample(LeakExample):
    """A leak between near-duplicates. `score` is the similarity of `value` and `other_value`."""

    other_value: str
    score: float


@dataclass(frozen=True)
class KeyLeak:
    """The rows of one file that leak by one key.

    Attributes:
        only_after_folding: How many of `leaked_rows` match only after normalization.
        only_by_similarity: How many of `leaked_rows` match only as near-duplicates.
    """

    leaked_rows: int
    only_after_folding: int
    examples: list[LeakExample]
    only_by_similarity: int


@dataclass(frozen=True)
class FileStatistics(SubsetStatistics):
    """The statistics of one checked file.

    Attributes:
        leaked_rows: The number of rows that leak by any key.
        only_after_folding: How many of `leaked_rows` match only after normalization.
        warm_rows: The number of rows that are marked as warm and do overlap the training rows.
        keys: The leaks by key.
        rows_without_value: The number of rows that have no key value, and so were not compared.
        only_by_similarity: How many of `leaked_rows` match only as near-duplicates.
        early_rows: With a time column, the number of rows whose time precedes the end of an earlier file.
    """

    leaked_rows: int
    only_after_folding: int
    warm_rows: int
    keys: dict[str, KeyLeak]
    rows_without_value: int
    only_by_similarity: int
    early_rows: int


@dataclass(frozen=True)
class Check(SerializableResult):
    """The audit of a split.

    Attributes:
        leak: Whether any file has `leaked_rows` or `early_rows`.
        distribution: Whether the files have the same distribution of component sizes.
        problems: The differences between a split directory and its manifest.
        ignored: The number of rows with an ignored value, by --ignore entry and then by file.
        near: The statistics by --near key.
        time: The column whose order was checked.
    """

    leak: bool
    rows: int
    keys: list[str]
    components: ComponentStatistics
    files: dict[str, FileStatistics]
    distribution: DistributionVerdict
    problems: list[str]
    notes: list[str]
    ignored: dict[str, dict[str, int]]
    near: dict[str, SimilarityStatistics]
    time: str | None
