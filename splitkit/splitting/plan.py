"""The interface of the assign stage. Each way of choosing a row's split is a strategy that returns a plan."""

from typing import Protocol, Self

from splitkit.core.arrays import BoolArray, IntArray, SplitIndexArray
from splitkit.graph.histogram import SizeHistogram
from splitkit.graph.row_graph import RowGraph
from splitkit.results.split_report import Report


class Plan(Protocol):
    """A split for each row."""

    @property
    def row_splits(self) -> SplitIndexArray:
        """Each row's index among the split names. Unused rows have the index after the last."""

    @property
    def warm_mask(self) -> BoolArray:
        """The held-out rows that are permitted to overlap an earlier split."""

    @property
    def component_ids(self) -> IntArray: ...

    def remove_leaks(self, graph: RowGraph) -> Self:
        """Exclude, or mark as warm, the rows that overlap an earlier split."""

    def extend_report(self, report: Report, component_sizes: SizeHistogram) -> Report:
        """Add the statistics of the splits to the `report` on the whole table."""


class Strategy(Protocol):
    """Holds the options and the row attributes that an assignment needs, so that it reads no table."""

    def assign_rows(self, graph: RowGraph) -> Plan: ...
