"""Find a method by the name that it has on the command line and in saved files."""

from typing import Any

from tdlab import learners
from tdlab.errors import InputError
from tdlab.learners.base import Learner


def method_named(name: str) -> type[Learner[Any]]:
    """The learner class of that name, in any letter case."""
    wanted = name.lower().replace("_", "-")
    if wanted == learners.LSTD.name:
        return learners.LSTD
    methods = all_methods()
    if wanted not in methods:
        raise InputError(f"There is no method called {name!r}. Choose from {', '.join(sorted(methods))}.")
    return methods[wanted]


def all_methods() -> dict[str, type[Learner[Any]]]:
    exported = (getattr(learners, name) for name in dir(learners))
    return {kind.name: kind for kind in exported if isinstance(kind, type) and hasattr(kind, "name")}
