"""Find a method by the name that it has on the command line and in saved files."""

from typing import Any

from tdlab import learners
from tdlab.errors import InputError
from tdlab.learners.base import Learner


def method_named(name: str) -> type[Learner[Any]]:
    """The learner class of that name, in any letter case."""
    wanted = _normal(name)
    if wanted == learners.LSTD.name:
        return learners.LSTD
    methods = all_methods()
    if wanted not in methods:
        raise InputError(f"There is no method called {name!r}. Choose from {', '.join(sorted(methods))}.")
    return methods[wanted]


def all_methods() -> dict[str, type[Learner[Any]]]:
    """tdlab's own, and any that the program has defined under other names."""
    own: list[Any] = [kind for name in dir(learners) if isinstance(kind := getattr(learners, name), type)]
    return {_normal(kind.name): kind for kind in [*_descendants(Learner), *own] if "name" in vars(kind)}


def _normal(name: str) -> str:
    return name.lower().replace("_", "-")


def _descendants(kind: Any) -> list[Any]:
    return [each for child in kind.__subclasses__() for each in (child, *_descendants(child))]
