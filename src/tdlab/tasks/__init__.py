"""Finite Markov decision processes with linear features, and their exact answers."""

from tdlab.tasks.examples import *  # noqa: F403 (so that a new example is written in one place)
from tdlab.tasks.registry import BUILT_IN as BUILT_IN
from tdlab.tasks.registry import for_run as for_run
from tdlab.tasks.registry import named as named
from tdlab.tasks.studies import *  # noqa: F403
from tdlab.tasks.task import Task as Task


def __dir__() -> list[str]:
    """The public names, without those that the examples import for themselves."""
    return sorted({"BUILT_IN", "Task", "for_run", "named", *(builder.func.__name__ for builder in BUILT_IN.values())})
