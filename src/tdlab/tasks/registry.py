"""Tasks by the names that the command line uses."""

import re
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tdlab.errors import InputError
from tdlab.tasks.task import Task

Builder = TypeVar("Builder", bound=Callable[..., Task])

BUILT_IN: dict[str, Callable[..., Task]] = {}


def built_in(name: str, **settings: object) -> Callable[[Builder], Builder]:
    """List a function that builds a task and takes `discount`. Stack the decorator to name variants."""

    def register(builder: Builder) -> Builder:
        BUILT_IN[name] = partial(builder, **settings)
        return builder

    return register


def named(name: str, discount: float | None = None) -> Task:
    """A built-in task, or a Gymnasium environment under the uniformly random policy."""
    if builder := BUILT_IN.get(name.lower().replace("_", "-")):
        return builder() if discount is None else builder(discount=discount)
    if not re.search(r"-v\d+$", name):
        raise InputError(
            f"There is no task called {name!r}. Choose from {', '.join(sorted(BUILT_IN))}; "
            "or give a Gymnasium id, such as FrozenLake-v1."
        )
    if discount is None:
        raise InputError(f"{name} has no discount of its own. Give one, such as --discount 0.99.")
    return Task.from_gymnasium(name, discount=discount)
