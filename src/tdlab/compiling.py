"""How tdlab compiles: serial kernels that release the GIL, cached on disk where there is a place to write."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fast-math would assume that there is no NaN, and so hide divergence.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
# Counting references to the arrays that pass between inlined functions would triple the cost of a small step.
_NO_ALLOCATION = {"_nrt": False}
_INLINED: set[Callable[..., Any]] = set()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # There is no writable cache folder.
        compiled.enable_caching()
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Let kernels call a function, at no cost. It stays an ordinary Python function too."""
    if function not in _INLINED:  # The mark won't do: it travels to other processes with a pickled function.
        _INLINED.add(function)
        register_jitable(forceinline=True, **_OPTIONS, **_NO_ALLOCATION)(function).is_inlined = True
    return function


def variant(function: Function, signature: Any, identity: str | None) -> Function:
    """Compile a closure, which `identity` tells from its siblings. With no identity it is not kept on disk.

    Each variant gets cache files of its own, named for its source too. Numba would not notice an edit to a
    function that the closure calls, and two processes that add variants to one index can swap their code.
    """
    digest = hashlib.sha256(f"{identity} {signature} {_source_digest()}".encode())
    function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:16]}"
    compiled = numba.njit(nogil=True, **_OPTIONS, **_NO_ALLOCATION)(function)
    if identity is not None:
        with contextlib.suppress(RuntimeError):
            compiled._cache = _CacheByName(function)
    compiled.compile(signature)
    compiled.disable_compile()
    return cast(Function, compiled)


class _CacheByName(FunctionCache):  # type: ignore[misc]
    """Numba's own key holds a pickle of the closure, which differs from one process to the next."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return codegen.magic_tuple()


def read_only(dtype: Any, dimensions: int = 1, layout: str = "A") -> Any:
    """The type of an array argument, such that writable, read-only and broadcast arrays share one kernel."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, layout, readonly=True)


@functools.cache
def _source_digest() -> str:
    package = Path(__file__).parent
    files = sorted([Path(__file__), *package.glob("rules/*.py"), *package.glob("engines/*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
