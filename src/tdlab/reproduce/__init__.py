"""Published figures and studies, computed afresh and set beside their reference numbers."""

import importlib
import pkgutil

from tdlab.reproduce.registry import REPRODUCTIONS, find, run
from tdlab.reproduce.results import Comparison, Reproduction

__all__ = ["REPRODUCTIONS", "Comparison", "Reproduction", "find", "run"]

# Importing a module lists its reproductions, so a new one needs only its own file.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
