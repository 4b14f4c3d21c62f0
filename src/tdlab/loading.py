"""Open anything that tdlab saved."""

from typing import Any

from tdlab.archive import open_archive
from tdlab.control import Agent
from tdlab.errors import InputError
from tdlab.features import FeatureMap
from tdlab.files import PathLike
from tdlab.fitting import MappedLearner, ValueModel
from tdlab.fitting.learnt_policy import LearntPolicy
from tdlab.learners.registry import method_named
from tdlab.streams import Stream

_KINDS: dict[str, Any] = {
    kind.kind: kind for kind in (Agent, FeatureMap, MappedLearner, ValueModel, LearntPolicy, Stream)
}


def load(path: PathLike) -> Any:
    """The learner, agent, map or `Stream` that `save` wrote, ready to carry on; or what `fit` or `improve` learnt."""
    with open_archive(path) as (description, arrays):
        if description["kind"] != "network learner":
            kind = _KINDS.get(description["kind"]) or method_named(description["method"])
            return kind.from_archive(description, arrays)
    raise InputError(f"{path} holds a network's weights, but not its code. Build the learner, and call its `restore`.")
