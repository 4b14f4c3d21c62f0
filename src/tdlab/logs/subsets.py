"""Some of a log's episodes, as a log of their own."""

from dataclasses import replace
from typing import Any

import numpy as np

from tdlab.arrays import Flags, Integers
from tdlab.errors import InputError
from tdlab.logs.log import Log
from tdlab.logs.steps import Steps

_FEWEST_TO_HALVE = 10


def subset(log: Log, episodes: Flags) -> Log:
    """Those with a flag, of which there must be one. Labels keep their codes, so the log's policies still apply."""
    numbers, clusters = np.cumsum(episodes) - 1, np.unique(clusters_of(log)[episodes]) if log.clusters else ()

    def kept(steps: Steps) -> Steps:
        steps = steps[episodes[steps.episode]]
        arrays: dict[str, Any] = steps.arrays() | {"episode": numbers[steps.episode]}
        if steps.cluster is not None:
            arrays["cluster"] = np.searchsorted(clusters, steps.cluster)
        return Steps(**arrays)

    spool = log._spool.changed(kept)
    return replace(
        log, rows=spool.steps, episodes=int(episodes.sum()), dropped={}, clusters=len(clusters), _spool=spool
    )


def clusters_of(log: Log) -> Integers:
    """Each episode's; or its own number, if the log has none."""
    if not log.clusters:
        return np.arange(log.episodes)
    return np.concatenate(log.reduce(lambda steps: [steps.arrays()["cluster"][steps.first]]))


def halves(log: Log) -> tuple[Log, Log]:
    """One to learn from and one to judge by, of whole clusters drawn at random."""
    if (count := log.clusters or log.episodes) < _FEWEST_TO_HALVE:
        raise InputError(
            f"{log.name} has {count} {'clusters' if log.clusters else 'episodes'}, too few to learn a policy from some "
            f"and judge it by the rest. Log at least {_FEWEST_TO_HALVE}, or name stretches of it with --episode."
        )
    learning = (np.random.default_rng(1).permutation(count) % 2 == 0)[clusters_of(log)]
    return subset(log, learning), subset(log, ~learning)
