"""A stream's state is held in records of floats, which kernels read by name and archives store as plain arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Record: TypeAlias = Any
"""In a kernel, where Numba gives the fields as attributes that no Python type describes."""
Records: TypeAlias = NDArray[np.void]


def record(*numbers: str, **parts: int | tuple[int, ...] | np.dtype[np.void]) -> np.dtype[np.void]:
    """A record of named numbers, and of parts that are given by their shape or are records themselves."""
    fields = [(name, part if isinstance(part, np.dtype) else (np.float64, part)) for name, part in parts.items()]
    return np.dtype([*((name, np.float64) for name in numbers), *fields], align=True)
