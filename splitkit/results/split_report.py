"""`Report`, the result of `split` and of `report` with keys, and the statistics that it contains."""

from dataclasses import dataclass, field
from typing import Literal

from splitkit.errors import InfeasibleSplitError
from splitkit.results.common import (
    ComponentStatistics,
    DistributionVerdict,
    SerializableResult,
    SimilarityStatistics,
    SubsetStatistics,
)

type MissCause = Literal["large component", "cut", "other aims", "no room", "too rare"]


@dataclass(frozen=True)
class AccuracyMargin:
    """The half-width of the 95% confidence interval of an accuracy.

    Attributes:
        low: The half-width if all rows are independent.
        high: The half-width if the rows of each component are identical.
    """

    low: float
    high: float


@dataclass(frozen=True)
class SplitStatistics(SubsetStatistics):
    """The statistics of one split.

    Attributes:
        asked: Its target fraction of the rows that were not excluded, or None if it has no target.
        kept_share: Its actual fraction of those rows.
        margin: The margin of an accuracy that is measured on it, or None if it is not for evaluation.
        too_large_share: The fraction of all rows whose component is larger than the quota of this held-out split.
        giant_rows: The number of its rows that belong to a giant component.
    """

    asked: float | None
    kept_share: float
    margin: AccuracyMargin | None
    too_large_share: float | None
    warm_rows: int
    giant_rows: int


@dataclass(frozen=True)
class LargeComponent:
    """One of the largest components. `split` is None if the table is not split."""

    rows: int
    split: str | None


@dataclass(frozen=True)
class MissedClass:
    """A class that deviates from its target row count in a split.

    Attributes:
        split: The split in which it deviates most, or from which it is absent.
        rows_expected: Its target row count in that split.
        most_in_one_component: The maximum number of its rows that are in one component.
    """

    label: str
    split: str
    rows_expected: float
    most_in_one_component: int


@dataclass(frozen=True)
class ClassMisses:
    """The classes that deviate from their targets for one cause.

    Attributes:
        cause: "no room" or "too rare" for classes that are absent from a split. For the others it is "large component",
            "cut", or "other aims" if the split sizes, the other classes and equal probabilities took precedence.
        count: The number of these classes.
        worst: Those with the largest deviations, in descending order.
    """

    cause: MissCause
    count: int
    worst: list[MissedClass]


@dataclass(frozen=True)
class StratificationStatistics:
    """The balance of one --stratify column.

    Attributes:
        by_quantiles: Whether the classes are quantile ranges of the column's values.
        classes: The row count by class and split.
        largest_gap: The largest difference between a split's fraction of one class and its fraction of all rows.
            Rare classes are omitted.
        components_of_rarest: The component count by class and split, for the classes with the lowest row counts.
        misses: The classes that deviate from their targets, grouped by cause.
    """

    by_quantiles: bool
    classes: dict[str, dict[str, int]]
    largest_gap: float
    components_of_rarest: dict[str, dict[str, int]] = field(default_factory=dict)
    misses: list[ClassMisses] = field(default_factory=list)


@dataclass(frozen=True)
class OverlapCount:
    """The number (`rows`) and fraction (`share`) of a period's rows that share a value with an earlier split."""

    rows: int
    share: float


@dataclass(frozen=True)
class PeriodStatistics:
    """One period of a time split. All counts are from before any row was excluded for its overlap.

    Attributes:
        dates: The range from `start` to `end` in UTC, if the times are Unix timestamps.
        familiar: The overlap by any key, or None if there is none to measure.
        familiar_by_key: The overlap by each key.
    """

    start: str
    end: str
    dates: str | None
    rows: int
    familiar: OverlapCount | None
    familiar_by_key: dict[str, OverlapCount]


@dataclass(frozen=True)
class TimeStatistics:
    """The statistics of a time split.

    Attributes:
        periods: The period of each split.
        unused: The number of unused rows by cause: "no_time", "gap", "before_train", "familiar" (the row overlaps an
            earlier split) and "thinned" (it was excluded to reach the fraction of --warm).
    """

    column: str
    periods: dict[str, PeriodStatistics]
    unused: dict[str, int]


@dataclass(frozen=True)
class GiantValue:
    """A value that links many rows of a giant component.

    Attributes:
        rows: The number of rows that have the value.
        joins: The number of rows that the value attaches to the largest cluster of rows that it touches.
            A row's cluster is that of its most frequent other value.
        largest_without: The row count of the largest component if this value and those before it are ignored.
        ignore: The argument of --ignore that names the value.
    """

    key: str
    value: str
    rows: int
    joins: int
    largest_without: int
    ignore: str


@dataclass(frozen=True)
class GiantRemedy:
    """A change of options with which the split succeeds. `options` has, by flag, the values that replace the user's."""

    reason: str
    options: dict[str, list[str]]


@dataclass(frozen=True)
class Giant(SerializableResult):
    """The diagnosis of a component that is too large to be sampled.

    Attributes:
        rows: The row count of the largest giant component.
        share: Its fraction of all rows.
        values: The values that link most of it, in descending order.
        to_blame: How many of the first `values` to ignore to break it up, or 0 if a small number does not suffice.
        components: The number of giant components.
        ways_out: The changes of options with which the split succeeds.
        similarity: "chain" or "template" if near-duplicates connect the component, and None if equal values do.
    """

    rows: int
    share: float
    values: list[GiantValue]
    to_blame: int
    components: int = 1
    ways_out: list[GiantRemedy] = field(default_factory=list)
    similarity: str | None = None


class GiantError(InfeasibleSplitError):
    """A component is too large to be sampled. `giant` holds the diagnosis."""

    giant: Giant


@dataclass(frozen=True)
class Report(SerializableResult):
    """The statistics of a split, or of a table that has keys but is not split.

    Attributes:
        largest: The largest components, in descending order.
        random_leak: The fraction of a plain random test split that would share a component with train.
        splits: The statistics by split name. It is empty if the table is not split.
        distribution: Whether the splits have the same distribution of component sizes.
        set_aside: The number of rows that were excluded to prevent a leak.
        rows_per_value: If a giant component was cut, the mean row count of its values, by key and split.
        strata: The statistics by --stratify column.
        margins: If the table is not split, the margin by test percentage, such as "20%".
        giant: If the table is not split, the diagnosis of its giant component.
        ignored: The number of rows with an ignored value, by --ignore entry and then by split, or "all" without splits.
        near: The statistics by --near key.
        linked_by_similarity: The number of rows that would be singletons if only equal values linked rows.
    """

    rows: int
    keys: list[str]
    components: ComponentStatistics
    largest: list[LargeComponent]
    random_leak: float
    notes: list[str]
    splits: dict[str, SplitStatistics] = field(default_factory=dict)
    distribution: DistributionVerdict | None = None
    set_aside: int = 0
    rows_per_value: dict[str, dict[str, float]] = field(default_factory=dict)
    strata: dict[str, StratificationStatistics] = field(default_factory=dict)
    margins: dict[str, AccuracyMargin] = field(default_factory=dict)
    giant: Giant | None = None
    ignored: dict[str, dict[str, int]] = field(default_factory=dict)
    near: dict[str, SimilarityStatistics] = field(default_factory=dict)
    linked_by_similarity: int = 0
    time: TimeStatistics | None = None
