"""Work on several items at once, with the results in order and only a few in memory."""

import contextlib
import contextvars
import itertools
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TYPE_CHECKING, Generic, Protocol, TypeAlias, TypeGuard, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from tdlab.errors import InputError, optional

if TYPE_CHECKING:
    from distributed import Client

Workers: TypeAlias = "Executor | Client"
_Awaited = TypeVar("_Awaited", covariant=True)
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_LIMITING = threading.Lock()
_MOST_THREADS = 16  # Each holds a partition, and what is made from it.


class Pending(Protocol[_Awaited]):
    """A future of either kind of workers."""

    def result(self) -> _Awaited: ...

    def cancel(self) -> object: ...


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_dask(executor: object) -> "TypeGuard[Client]":
    return hasattr(executor, "get_executor")


def threads_of(client: "Client") -> int:
    return sum(client.nthreads().values())  # type: ignore[no-untyped-call]


def require_executor(executor: object) -> None:
    if not (executor is None or isinstance(executor, Executor) or is_dask(executor)):
        raise InputError(f"executor is {executor!r}. Give a concurrent.futures.Executor or a Dask client.")


class Parcel(Generic[_Item, _Result]):
    """A function, even a closure, packed once for other processes, with the way NumPy is treating errors."""

    __name__ = "tdlab"  # Dask groups its tasks by this.

    def __init__(self, function: Callable[[_Item], _Result]) -> None:
        cloudpickle = optional("cloudpickle", "An executor with other processes needs cloudpickle", "cloudpickle")
        try:
            self._packed, self._errors = cloudpickle.dumps(function), np.geterr()
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The work can't be sent to the executor: {error}. Give a policy that pickles, or leave out executor."
            ) from error

    def __call__(self, item: _Item) -> _Result:
        with np.errstate(**self._errors):
            function: Callable[[_Item], _Result] = pickle.loads(self._packed)
            return function(item)


def mapped(
    function: Callable[[_Item], _Result], items: Iterable[_Item], executor: "Workers | None" = None
) -> Iterator[_Result]:
    """`map` on an executor, or else on threads that end with it, so that none is missing after a fork."""
    items, threads = iter(items), min(cores(), _MOST_THREADS)
    if isinstance(executor, ThreadPoolExecutor):
        # NumPy keeps its `errstate` in the context.
        futures = (executor.submit(contextvars.copy_context().run, function, item) for item in items)
        yield from in_order(futures, threads + 1)
    elif executor is not None:
        parcel, options = Parcel(function), {"pure": False} if is_dask(executor) else {}
        threads = threads_of(executor) if is_dask(executor) else threads
        yield from in_order((executor.submit(parcel, item, **options) for item in items), 2 * threads + 1)
    elif len(head := list(itertools.islice(items, 2))) < 2 or threads < 2:
        yield from map(function, itertools.chain(head, items))
    else:
        with _serial_blas(), ThreadPoolExecutor(threads) as pool:
            yield from mapped(function, itertools.chain(head, items), pool)


@contextlib.contextmanager
def _serial_blas() -> Iterator[None]:
    """Its threads would take turns with ours, and spin while they wait. Of two callers, only the first acts."""
    with contextlib.ExitStack() as stack:
        if _LIMITING.acquire(blocking=False):
            stack.callback(_LIMITING.release)
            stack.enter_context(threadpool_limits(1, "blas"))
        yield


def in_order(futures: Iterator[Pending[_Result]], ahead: int) -> Iterator[_Result]:
    """The results of futures that are submitted as they are drawn. After a failure the rest are cancelled."""
    waiting: deque[Pending[_Result]] = deque()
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
