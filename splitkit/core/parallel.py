"""Running functions on a thread for each core. NumPy, Polars and Arrow release the GIL while they work."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

lazy from polars import thread_pool_size


def get_thread_count() -> int:
    """Return the size of Polars' pool, which respects CPU affinity, container quotas and POLARS_MAX_THREADS."""
    return thread_pool_size()


def map_in_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map `function` over `items` in order. To bound memory, it runs one item per thread ahead of the consumer."""
    thread_count = get_thread_count()
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield from pool.map(function, items, buffersize=thread_count)
    finally:
        pool.shutdown(cancel_futures=True)


def run_in_parallel(function: Callable[..., None], argument_lists: Iterable[Iterable[Any]]) -> None:
    """Call `function` with each of `argument_lists`, and wait for all calls."""
    deque(map_in_parallel(lambda arguments: function(*arguments), argument_lists), maxlen=0)
