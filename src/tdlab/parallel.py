"""Work on several items at once, with the results in order and only a few in memory."""

import contextvars
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_Item, _Result = TypeVar("_Item"), TypeVar("_Result")
_MOST_THREADS = 16  # Each holds a partition, and what is made from it.


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threaded(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`map` on every core. The threads end with it, so none is missing after a fork."""
    items, threads = iter(items), min(cores(), _MOST_THREADS)
    head = list(itertools.islice(items, 2))
    if len(head) < 2 or threads < 2:
        yield from map(function, itertools.chain(head, items))
        return
    with ThreadPoolExecutor(threads) as pool:
        # NumPy keeps its `errstate` in the context.
        futures = (pool.submit(contextvars.copy_context().run, function, each) for each in itertools.chain(head, items))
        yield from in_order(futures, threads + 1)


def in_order(futures: Iterator[Any], ahead: int) -> Iterator[Any]:
    """The results of futures that are submitted as they are drawn. After a failure the rest are cancelled."""
    waiting: deque[Any] = deque()
    try:
        while True:
            waiting.extend(itertools.islice(futures, ahead - len(waiting)))
            if not waiting:
                return
            yield waiting[0].result()
            waiting.popleft()
    finally:
        for future in waiting:
            future.cancel()
