"""How tdlab compiles: serial kernels that release the GIL, cached on disk where there is a place to write."""

import contextlib
import functools
import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable
from numpy.typing import DTypeLike

from tdlab.errors import InputError

if numba.config.DISABLE_JIT:
    raise InputError(
        "NUMBA_DISABLE_JIT is set, but tdlab's kernels use vector instructions that have no Python form. Unset it. "
        "To debug a rule, call its functions directly: they are plain Python."
    )

Function = TypeVar("Function", bound=Callable[..., object])

# Full fast-math would assume that there is no NaN, and so hide divergence.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
# Counting references to the arrays that pass between inlined functions would triple the cost of a small step.
_NO_ALLOCATION = {"_nrt": False}
_INLINED: set[Callable[..., object]] = set()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    return cast(Function, _with_cache(numba.njit(nogil=True, **_OPTIONS)(function)))


def inlined(function: Function) -> Function:
    """Let kernels call a function, at no cost. It stays an ordinary Python function too."""
    if function not in _INLINED:  # The mark won't do: it travels to other processes with a pickled function.
        _INLINED.add(function)
        as_part = {"forceinline": True, "no_cfunc_wrapper": True, "pipeline_class": _PartCompiler}
        register_jitable(**as_part, **_OPTIONS, **_NO_ALLOCATION)(function).is_inlined = True
    return function


def variant(function: Function, signature: object, identity: str | None, atomic: bool = False) -> Function:
    """Compile a closure, which `identity` tells from its siblings. With no identity it is not kept on disk.

    An atomic one keeps the GIL, so that no other thread's call overlaps it.
    """
    function.__qualname__ = f"{function.__name__}_{_digest(identity, signature)}"
    compiled = numba.njit(nogil=not atomic, **_OPTIONS, **_NO_ALLOCATION)(function)
    (compiled if identity is None else _with_cache(compiled)).compile(signature)
    compiled.disable_compile()
    return cast(Function, compiled)


class _Part(JITCodeLibrary):  # type: ignore[misc]
    """Code that is optimised and made into machine code only as part of a kernel.

    Numba would do both for each function alone. That is slow, and settles which arguments are constants too early.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in ((self._shared_module, "linkonce_odr"), (self._final_module, "available_externally")):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class _PartCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: FunctionType) -> object:
        self.state.library = _Part(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def _with_cache(compiled: Any) -> Any:
    with contextlib.suppress(RuntimeError):  # There is no writable cache folder.
        compiled._cache = _Cache(compiled.py_func)
    return compiled


class _Cache(FunctionCache):  # type: ignore[misc]
    """Files of their own for each signature and processor, stamped with all the compiled source.

    Numba's own cache misses a closure in each new process, doesn't notice an edit to a function that a kernel calls,
    and lets two processes that add signatures to one index at once swap their code.
    """

    def load_overload(self, signature: object, context: object) -> object:
        found = None
        with contextlib.suppress(Exception):  # A file that is damaged or can't be read is compiled again.
            found = super().load_overload(signature, context)
        if found is None:
            logging.getLogger("tdlab").info("Compiling for this machine. Later runs will start at once.")
        return found

    def save_overload(self, signature: object, compiled: object) -> None:
        with contextlib.suppress(OSError):  # A full disk costs only the next start.
            super().save_overload(signature, compiled)

    def _index_key(self, signature: object, codegen: Any) -> str:
        key = _digest(signature, codegen.magic_tuple())
        self._cache_file = _Entry(self._cache_path, f"{self._impl.filename_base}.{key}", _source_digest())
        return key


class _Entry(IndexDataCacheFile):  # type: ignore[misc]
    def save(self, key: str, data: object) -> None:
        """The index comes last. Written first, it would vouch for an earlier release's code if the disk filled."""
        self._save_data(self._data_name(1), data)
        self._save_index({key: self._data_name(1)})


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def read_only(dtype: DTypeLike, dimensions: int = 1, layout: str = "A") -> Any:
    """The type of an array argument, such that writable, read-only and broadcast arrays share one kernel."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, layout, readonly=True)


@functools.cache
def _source_digest() -> str:
    """Of this file, and every other that has compiled code."""
    sources = (file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py")))
    return _digest(
        *(source for source in sources if re.search(rb"tdlab\.(compiling|rules)|import numba|llvmlite", source))
    )
