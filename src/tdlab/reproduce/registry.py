"""Reproductions by name."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from tdlab import checks
from tdlab.errors import InputError
from tdlab.reproduce.results import Reproduction

Progress: TypeAlias = Callable[[float], None]
Recipe: TypeAlias = Callable[[int, int, Progress], Reproduction]


class Entry(NamedTuple):
    recipe: Recipe
    runs: int | None


REPRODUCTIONS: dict[str, Entry] = {}


def reproduction(name: str, runs: int | None = None) -> Callable[[Recipe], Recipe]:
    """List a function of (runs, seed, progress). `runs` is the original's number, if it averages any."""

    def register(recipe: Recipe) -> Recipe:
        REPRODUCTIONS[name] = Entry(recipe, runs)
        return recipe

    return register


def find(name: str) -> str:
    """The listed form of a name. A figure's number is enough."""
    listed = re.sub(r"^(?:fig(?:ure)?[-_. ]*)?(\d+)[-_.](\d+)$", r"figure-\1.\2", name.lower())
    if listed not in REPRODUCTIONS:
        raise InputError(f"There is no reproduction called {name!r}. Choose from {', '.join(sorted(REPRODUCTIONS))}.")
    return listed


def run(name: str, *, runs: int | None = None, seed: int = 0, progress: Progress | None = None) -> Reproduction:
    """Compute a figure or study. `progress` is called with the fraction done."""
    recipe, usual_runs = REPRODUCTIONS[find(name)]
    if usual_runs is None and runs not in (None, 1):
        raise InputError(f"{name} is not an average over runs. Leave runs out; another seed gives another sample.")
    runs = (usual_runs or 1) if runs is None else checks.count("runs", runs, 2 if usual_runs else 1)
    return recipe(runs, checks.count("seed", seed, 0), progress or (lambda done: None))
