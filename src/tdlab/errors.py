"""The two ways in which tdlab declines to answer."""

import errno
import importlib
from typing import Any

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""The codes of an `OSError` that mean a full disk."""

GROWTH_LIMIT = 1e12
"""Predictions have diverged once they outgrow the rewards and the initial values this many times."""


class InputError(ValueError):
    """The input can't be used. The message names the cause and the remedy, and nothing was changed."""


class MissingExtraError(InputError, ModuleNotFoundError):
    """An optional package is needed. The message says what to install."""


def optional(module: str, need: str, package: str) -> Any:
    """Import a module that tdlab can do without, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MissingExtraError(f"{need}. Install it with: pip install '{package}'") from None


class DivergenceError(ArithmeticError):
    """Predictions stopped being finite or grew without bound.

    Attributes:
        step: The number of updates that had been made when this was noticed.
    """

    def __init__(self, step: int, remedy: str) -> None:
        super().__init__(step, remedy)
        self.step = step
        self.remedy = remedy

    def __str__(self) -> str:
        return f"Learning diverged at step {self.step:,}. {self.remedy}"
