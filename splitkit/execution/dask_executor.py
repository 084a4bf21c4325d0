"""The executor for a Dask cluster: it verifies the workers' version, waits for workers, and stops after a failure."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pkgutil import resolve_name
from typing import Any

from splitkit import __version__
from splitkit.core.arrow_types import ColumnBatch
from splitkit.core.progress import report_progress
from splitkit.errors import ClusterError, InvalidOptionError, build_missing_extra_error
from splitkit.execution.executor import ArgumentLists, Executor
from splitkit.formats.table import Table
from splitkit.storage.s3 import BusyStoreError

try:
    from dask.utils import funcname
    from distributed import Client, KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm.core import CommClosedError
except ImportError:
    raise build_missing_extra_error("Dask", "dask") from None

WORKER_TIMEOUT_SECONDS = 60
# The workers of an adaptive cluster start on demand, and may have to wait in a queue first.
ADAPTIVE_WORKER_TIMEOUT_SECONDS = 30 * 60
# A task is repeated because Arrow does not retry a read that is shorter than the store's error reply.
RETRY_DELAYS_SECONDS = (0.5, 2)
# Resolved by a function of the standard library, since the remote process may lack splitkit.
VERSION_REFERENCE = "splitkit:__version__"

# On a worker: the ids of the runs that have failed, and whose tasks must stop.
_cancelled_run_ids: set[str] = set()


class DaskExecutor(Executor):
    """Runs the tasks of one run on a cluster. The driver receives row indices and hashes, never rows."""

    is_distributed = True

    def __init__(self, client: Any) -> None:
        self._client = client
        self._run_id = uuid.uuid4().hex
        is_adaptive = getattr(client.cluster, "_adaptive", None) is not None
        self._worker_timeout_seconds = ADAPTIVE_WORKER_TIMEOUT_SECONDS if is_adaptive else WORKER_TIMEOUT_SECONDS
        self._has_timed_out = False

    def validate_versions(self) -> None:
        """Raise unless the scheduler and all workers have this version of splitkit."""
        try:
            version = self._client.run_on_scheduler(resolve_name, VERSION_REFERENCE)
        except ImportError, AttributeError:
            version = None
        _validate_version("The Dask scheduler", version, __version__)
        # An adaptive cluster starts no worker until there is a task.
        self._wait_for_result(self._client.submit(int, pure=False))
        for version in self._client.run(resolve_name, VERSION_REFERENCE, on_error="return").values():
            if isinstance(version, str | ImportError | AttributeError):  # any other error is of a departing worker
                _validate_version("A Dask worker", version, __version__)

    def submit(self, function: Callable[..., object], *arguments: object) -> object:
        task_key = f"{funcname(function)}-{uuid.uuid4().hex}"
        return self._client.submit(_run_task, __version__, self._run_id, function, *arguments, key=task_key)

    def map[T](self, function: Callable[..., T], argument_lists: ArgumentLists) -> Iterator[T]:
        return self._map_ahead(function, argument_lists, writes_files=False)

    def map_writes[T](self, function: Callable[..., T], argument_lists: ArgumentLists) -> Iterator[T]:
        cancellable = partial(function, raise_if_cancelled=partial(_raise_if_cancelled, self._run_id))
        return self._map_ahead(cancellable, argument_lists, writes_files=True)

    def scan_columns[T](
        self, table: Table, names: Sequence[str], function: Callable[[ColumnBatch, int], T]
    ) -> Iterator[T]:
        for results in self.map(_scan_partition, ((part, names, function) for part in table.list_partitions())):
            yield from results

    def _map_ahead[T](
        self, function: Callable[..., T], argument_lists: ArgumentLists, *, writes_files: bool
    ) -> Iterator[T]:
        """Submit only as many tasks as keep the workers busy, so that few results wait in their memory."""
        futures = (self.submit(function, *arguments) for arguments in argument_lists)
        pending: deque[object] = deque()
        try:
            while True:
                free_slot_count = 2 * max(1, self._count_worker_threads()) - len(pending)
                pending.extend(islice(futures, max(0, free_slot_count)))
                if not pending:
                    return
                result = self._wait_for_result(pending[0])
                pending.popleft()
                yield result
        finally:
            if pending:
                self._cancel_tasks(list(pending), writes_files)

    def _wait_for_result(self, future: Any) -> Any:
        """Return the result of `future`. Unlike Dask, raise if the cluster has had no worker for the timeout."""
        fetch = asyncio.run_coroutine_threadsafe(_await_future(future), self._client.loop.asyncio_loop)
        last_worker_time = time.monotonic()
        try:
            while not wait([fetch], timeout=0.5).done:
                if self._count_worker_threads():
                    last_worker_time = time.monotonic()
                elif time.monotonic() - last_worker_time < self._worker_timeout_seconds:
                    report_progress("Waiting for a Dask worker")
                else:
                    self._has_timed_out = True
                    future.cancel()
                    raise ClusterError(
                        f"The Dask cluster has had no workers for {self._worker_timeout_seconds} seconds.",
                        "Start some, and run again.",
                    )
            return fetch.result()
        finally:
            fetch.cancel()

    def _count_worker_threads(self) -> int:
        if self._client.status == "running":
            with suppress(OSError):
                return sum(self._client.nthreads().values())
        raise _build_connection_error()

    def _cancel_tasks(self, futures: list[object], writes_files: bool) -> None:
        """Cancel `futures`. Dask lets a cancelled task run on, so one that writes files is stopped and awaited."""
        try:
            if writes_files and self._count_worker_threads():
                self._client.run(_cancel_run, self._run_id, on_error="ignore")
                for future in futures:
                    if not self._has_timed_out:
                        with suppress(Exception):  # only the first failure is reported
                            self._wait_for_result(future)
        finally:
            self._client.cancel(futures)


@contextmanager
def open_dask_executor(client: Any) -> Iterator[DaskExecutor]:
    """Connect to `client`: a Dask client, a Dask cluster, or the address of a scheduler."""
    owns_client = not isinstance(client, Client)
    if getattr(client, "asynchronous", False):
        raise InvalidOptionError(
            "client is asynchronous, which is not supported.", "Pass the address of its scheduler.", flag="--scheduler"
        )
    if owns_client:
        client = _create_client(client)
    try:
        executor = DaskExecutor(client)
        executor.validate_versions()
        yield executor
    except CancelledError, ClosedClientError, CommClosedError:
        raise _build_connection_error() from None
    except KilledWorker:
        raise ClusterError("Dask workers keep dying on one task.", "Give them more memory, or fewer threads.") from None
    finally:
        if owns_client:
            client.close()


def _create_client(target: Any) -> Any:
    """Connect to `target`, which is an address or a cluster. Closing the client leaves the cluster running."""
    address = target if isinstance(target, str) else getattr(target, "scheduler_address", None)
    if not isinstance(address, str):
        raise InvalidOptionError(
            f"client cannot be of type {type(target).__name__}.",
            "Pass a Dask Client, a Dask cluster, or the address of a scheduler.",
            flag="--scheduler",
        )
    try:
        return Client(target, set_as_default=False, timeout=10)
    except OSError, ValueError, RuntimeError:  # a RuntimeError if the cluster is closed
        address = address.rpartition("@")[2]
        raise ClusterError(f"No Dask scheduler answers at {address}.", "Check the address, or start one.") from None


def _build_connection_error() -> ClusterError:
    return ClusterError("The connection to the Dask scheduler was lost.", "Check the cluster, and run again.")


def _validate_version(process_name: str, actual: object, expected: str) -> None:
    if actual != expected:
        state = f"has splitkit {actual}" if isinstance(actual, str) else "lacks splitkit"
        cause = f"{process_name} {state}, and this run needs {expected}."
        raise ClusterError(cause, "Install that there, by path or git URL.")


async def _await_future(future: Any) -> Any:
    return await future


def _scan_partition[T](partition: Table, names: Sequence[str], function: Callable[[ColumnBatch, int], T]) -> list[T]:
    return list(partition.scan_columns(names, function))


def _cancel_run(run_id: str) -> None:
    _cancelled_run_ids.add(run_id)


def _raise_if_cancelled(run_id: str) -> None:
    if run_id in _cancelled_run_ids:
        raise ClusterError("Another task of this run has failed.")


def _run_task[T](driver_version: str, run_id: str, function: Callable[..., T], *arguments: object) -> T:
    """Run `function` on a worker, and repeat it if the object store is busy.

    Dask's own retries would also repeat a task that fails on invalid input.
    """
    # A worker can join at any time, and another version may hash values differently.
    _validate_version("A Dask worker", __version__, driver_version)
    for delay_seconds in RETRY_DELAYS_SECONDS:
        _raise_if_cancelled(run_id)
        try:
            return function(*arguments)
        except BusyStoreError:
            time.sleep(delay_seconds)
    _raise_if_cancelled(run_id)
    return function(*arguments)
