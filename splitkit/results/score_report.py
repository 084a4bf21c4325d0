"""`Score`, the result of `score`: metrics with confidence intervals that allow for dependent rows."""

from dataclasses import dataclass
from typing import Literal

from splitkit.results.common import SerializableResult

type DependenceModel = Literal["rows", "components", "multiway"]


@dataclass(frozen=True)
class MetricEstimate:
    """One metric of one model.

    Attributes:
        value: The point estimate, or None in a slice on which the metric is undefined.
        se: The standard error.
        low: The lower bound of the confidence interval, or None if no interval is reliable.
        high: The upper bound, or None together with `low`.
        row_se: The standard error if rows were independent, or None without keys.
        rows_for_margin: The number of test rows at which the interval would have the half-width `Score.margin`.
        no_interval: Why there is no interval, or no value.
    """

    value: float | None
    se: float | None
    low: float | None
    high: float | None
    row_se: float | None = None
    rows_for_margin: int | None = None
    no_interval: str | None = None


@dataclass(frozen=True)
class MetricDifference(MetricEstimate):
    """The difference between two models in one metric. It is `distinguishable` if its interval excludes zero."""

    distinguishable: bool = False


@dataclass(frozen=True)
class SliceScore:
    """The estimates for all rows, or for those with one value of the --by column.

    Attributes:
        method: What the intervals assume to be independent: "rows", "components", or with "multiway" (multi-way
            clustering) the rows that share no value.
        clusters: With "multiway", the cluster count by key.
        models: The estimates by prediction column and metric.
        differences: Each later model minus the first, by a name such as "b - a" and by metric.
    """

    rows: int
    components: int
    method: DependenceModel
    clusters: dict[str, int]
    models: dict[str, dict[str, MetricEstimate]]
    differences: dict[str, dict[str, MetricDifference]]


@dataclass(frozen=True)
class Score(SliceScore, SerializableResult):
    """The estimates for all rows and for each slice, with the options that produced them.

    Attributes:
        margin: The target half-width of --margin.
        positive: The positive label, if all models and metrics have the same one.
        by: The column whose values name the `slices`.
    """

    keys: list[str]
    confidence: float
    resamples: int
    margin: float | None
    positive: str | None
    by: str | None
    slices: dict[str, SliceScore]
    notes: list[str]
