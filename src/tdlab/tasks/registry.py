"""Tasks by the names that the command line uses."""

import inspect
import os
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeVar

from tdlab import checks
from tdlab.errors import InputError
from tdlab.files import PathLike
from tdlab.tasks.task import Task

Builder = TypeVar("Builder", bound=Callable[..., Task | list[Task]])

BUILT_IN: dict[str, partial[Task | list[Task]]] = {}


def built_in(name: str, **settings: object) -> Callable[[Builder], Builder]:
    """List a function that takes `discount`, and perhaps `seed`, and builds a task or several that share a stream.

    Stack the decorator to name variants.
    """

    def register(builder: Builder) -> Builder:
        BUILT_IN[name] = partial(builder, **settings)
        return builder

    return register


def for_run(name: PathLike, seed: int = 0, discount: float | None = None) -> list[Task]:
    """The tasks whose errors are averaged in the run with this seed: one, or the eight of Rooms.

    Sampled with one seed, they all follow the same run of the behaviour.

    Args:
        name: A built-in task, an .npz file, or a Gymnasium id, which gets the uniformly random policy.
        seed: Draws what is random in a built-in task, such as Collision's features.
        discount: Replaces the task's own.
    """
    name, seed = os.fspath(name), checks.count("seed", seed, 0)
    discount = None if discount is None else checks.number("discount", discount, 0, 1)
    if builder := BUILT_IN.get(name.lower().replace("_", "-")):
        return list(_build(builder, discount, seed if "seed" in inspect.signature(builder).parameters else None))
    if name.lower().endswith(".npz"):
        return [Task.load(name, discount=discount)]
    if not re.search(r"-v\d+$", name):
        raise InputError(
            f"There is no task called {name!r}. Choose from {', '.join(sorted(BUILT_IN))}; "
            "or give an .npz file, or a Gymnasium id such as FrozenLake-v1."
        )
    if discount is None:
        raise InputError(f"{name} has no discount of its own. Give one, such as --discount 0.99.")
    return [Task.from_gymnasium(name, discount=discount)]


def named(name: PathLike, discount: float | None = None, *, seed: int = 0, prediction: int = 0) -> Task:
    """One of the tasks that `for_run` gives."""
    tasks = for_run(name, seed, discount)
    if checks.count("prediction", prediction, 0) >= len(tasks):
        raise InputError(f"{name} has no prediction {prediction}. They count from 0, and the last is {len(tasks) - 1}.")
    return tasks[prediction]


@lru_cache(maxsize=4)
def _build(builder: Callable[..., Task | list[Task]], discount: float | None, seed: int | None) -> list[Task]:
    """Cached, so that the runs of a sweep share a task's exact answers."""
    built = builder(
        **{name: value for name, value in {"discount": discount, "seed": seed}.items() if value is not None}
    )
    return built if isinstance(built, list) else [built]
