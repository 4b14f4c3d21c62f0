"""Make a rule's functions ready to compile, and explain what is wrong with those that aren't."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import numba

from tdlab.compiling import inlined
from tdlab.errors import InputError


def with_helpers(function: object) -> list[FunctionType]:
    """The function, and the helpers that it reaches: those of its own module, and those marked as `inlined`."""
    if not inspect.isfunction(function):
        raise InputError(f"A rule takes plain functions of (step, dot), with no decorator, but this is {function!r}.")
    found = [function]
    for caller in found:
        names = inspect.getclosurevars(caller)
        for helper in filter(inspect.isfunction, (*names.globals.values(), *names.nonlocals.values())):
            if helper not in found and (helper.__module__ == caller.__module__ or hasattr(helper, "is_inlined")):
                found.append(helper)
    return list(map(inlined, found))


def returned_type(function: Callable[..., object], *arguments: type[NamedTuple]) -> Any:
    """Compile the function alone, for arguments that are these named tuples of floats."""
    signature = tuple(numba.types.NamedUniTuple(numba.float64, len(kind._fields), kind) for kind in arguments)
    try:
        compiled = numba.njit(signature, _nrt=False)(function)
    except (numba.core.errors.NumbaError, numba.core.errors.UnsupportedBytecodeError, TypeError) as error:
        raise InputError(
            f"Numba can't compile {function.__name__}(step, dot). Keep to arithmetic, `if`, `min`, `max`, `math` and "
            f"the fields of Step and Dots; mark a helper from another module `@inlined`. Numba says:\n{error}"
        ) from None
    return compiled.nopython_signatures[0].return_type


def is_a(numba_type: object, kind: type) -> bool:
    return getattr(numba_type, "instance_class", None) is kind


def holds_floats(numba_type: Any, kind: type) -> bool:
    return is_a(numba_type, kind) and set(numba_type) == {numba.float64}
