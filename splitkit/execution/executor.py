"""The interface through which a run executes its tasks, and its implementation for one machine."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from splitkit.core.arrow_types import ColumnBatch
from splitkit.formats.table import Table

type ArgumentLists = Iterable[tuple[Any, ...]]


class Executor:
    """Runs each task in the calling process. `DaskExecutor` overrides it to run them on a cluster."""

    is_distributed = False

    def submit(self, function: Callable[..., object], *arguments: object) -> object:
        """Start a task, and return a handle that later tasks accept as an argument in place of its result."""
        return function(*arguments)

    def map[T](self, function: Callable[..., T], argument_lists: ArgumentLists) -> Iterator[T]:
        """Call `function` with each of `argument_lists`, and yield the results in order."""
        return (function(*arguments) for arguments in argument_lists)

    def map_writes[T](self, function: Callable[..., T], argument_lists: ArgumentLists) -> Iterator[T]:
        """Map a `function` that writes files. After a failure, no task is still running when this returns.

        `function` must accept a keyword argument `raise_if_cancelled`, and call it regularly.
        """
        return self.map(function, argument_lists)

    def call[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Run one task, and return its result."""
        return next(self.map(function, [arguments]))

    def scan_columns[T](
        self, table: Table, names: Sequence[str], function: Callable[[ColumnBatch, int], T]
    ) -> Iterator[T]:
        """Call `function` with the columns `names` and the row count of each batch, and yield the results in order."""
        return table.scan_columns(names, function)
