"""`Profile`, the result of `report` without keys: the columns that could be keys, and a suggested split."""

from dataclasses import dataclass
from typing import Literal

from splitkit.results.common import SerializableResult

type ColumnRole = Literal["key", "unique", "classes", "measurement", "time", "empty"]
type CandidateOutcome = Literal["suggested", "giant", "covered", "clash"]


@dataclass(frozen=True)
class ColumnStatistics:
    """The statistics that `--keys COLUMN` would give, with no other option. They are None for a column of vectors.

    Attributes:
        random_leak: The fraction of a plain random test split that would share a component with train.
        largest: The row count of the largest component.
    """

    role: ColumnRole
    random_leak: float | None
    largest: int | None


@dataclass(frozen=True)
class CandidateKey:
    """A key that could link rows. Its statistics are computed with its `options`, and without the other keys.

    Attributes:
        options: The command-line arguments that the key needs, as alternating flags and values.
        random_leak: The fraction of a plain random test split that would share a component with train.
        largest: The row count of the largest component.
        outcome: "suggested", or why it is not: it makes a giant component ("giant"), it links no further rows
            ("covered"), or its options conflict with those of another key ("clash").
    """

    key: str
    options: list[str]
    random_leak: float
    largest: int
    example: str
    outcome: CandidateOutcome


@dataclass(frozen=True)
class Profile(SerializableResult):
    """The candidate keys of a table.

    Attributes:
        findings: The reason for each option of `suggestion`, and other observations about the table.
        random_leak: The fraction of a plain random test split that would leak by any of the suggested keys.
        suggestion: The arguments of `splitkit split` that follow the input.
    """

    rows: int
    columns: dict[str, ColumnStatistics]
    candidates: list[CandidateKey]
    findings: list[str]
    random_leak: float
    suggestion: list[str]
    notes: list[str]
