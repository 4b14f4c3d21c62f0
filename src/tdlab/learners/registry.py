"""Find a method by the name that it has on the command line and in saved files."""

from tdlab import learners
from tdlab.errors import InputError
from tdlab.learners.base import Learner, LearnerState


def method_named(name: str) -> type[Learner[LearnerState]]:
    """The learner class of that name, in any letter case."""
    wanted = _normal(name)
    if wanted == learners.LSTD.name:
        return learners.LSTD
    methods = all_methods()
    if wanted not in methods:
        raise InputError(f"There is no method called {name!r}. Choose from {', '.join(sorted(methods))}.")
    return methods[wanted]


def all_methods() -> dict[str, type[Learner[LearnerState]]]:
    """tdlab's own, and any that the program has defined under other names."""
    own = [kind for name in dir(learners) if isinstance(kind := getattr(learners, name), type)]
    kinds = [*_descendants(Learner), *own]
    return {_normal(kind.name): kind for kind in kinds if issubclass(kind, Learner) and "name" in vars(kind)}


def _normal(name: str) -> str:
    return name.lower().replace("_", "-")


def _descendants(kind: type[object]) -> list[type]:
    return [each for child in kind.__subclasses__() for each in (child, *_descendants(child))]
