"""How tdlab compiles: serial kernels that release the GIL, cached on disk where there is a place to write."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fast-math would assume that there is no NaN, and so hide divergence.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


def kernel(function: Function, signature: Any = None, cache: bool = True) -> Function:
    """Compile a function that Python calls."""
    try:
        return cast(Function, numba.njit(signature, nogil=True, cache=cache, **_OPTIONS)(function))
    except RuntimeError:  # There is no writable cache folder.
        return cast(Function, numba.njit(signature, nogil=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Let kernels call a function, at no cost. It stays an ordinary Python function too."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))
