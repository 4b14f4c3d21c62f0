"""Choose λ for least squares from the log alone.

Where features can't represent the values, λ = 0 can be far from the best weights, and λ = 1 is noisy. Candidates
are scored on held-out episodes against one target, since their own TD errors don't rank them.
"""

import itertools

import numpy as np

from tdlab.arrays import Floats, sums_by
from tdlab.errors import InputError
from tdlab.fitting.encoding import Encoding
from tdlab.fitting.episodes import Running
from tdlab.learners import LSTD
from tdlab.logs import Steps
from tdlab.transitions import Transitions

_CANDIDATES = (0.0, 0.5, 0.8, 0.95, 1.0)
_MOST_BATCHES, _FEWEST_EPISODES, _CLEAR_WIN = 4, 20, 2.0


def choose_trace_decay(encoding: Encoding) -> float:
    """0, unless another λ beats it by two standard errors."""
    batches = list(itertools.islice(encoding.batches(), _MOST_BATCHES))
    episodes = batches[-1].episode[-1] + 1
    if episodes < _FEWEST_EPISODES:
        return 0.0
    try:
        held_out = np.array(
            [[_fitted_without(half, decay, encoding, batches) for decay in _CANDIDATES] for half in (0, 1)]
        )
    except InputError:  # Half of the log determines no values.
        return 0.0

    losses, traces = np.zeros((len(_CANDIDATES), episodes)), [Running() for _ in _CANDIDATES]
    for steps in batches:
        now, then = (
            np.where(steps.episode % 2, held_out[1] @ x.T, held_out[0] @ x.T) for x in encoding.features(steps)
        )
        # The target is V-trace's return under the last candidate: on-policy, the episode's own return.
        errors = steps.td_errors(encoding.discount, now[-1], then[-1])
        ratios = encoding.ratios(steps)
        kept = encoding.discount * np.minimum(ratios, 1)
        for loss, trace, gap in zip(losses, traces, now - now[-1], strict=True):
            toward_target = ratios * errors * (gap + trace.before(steps, kept, kept * gap))
            loss += sums_by(steps.episode, gap**2 - 2 * toward_target, episodes)
    gains = losses[0] - losses
    best = int(gains.sum(axis=1).argmax())
    return _CANDIDATES[best] if gains[best].mean() > _CLEAR_WIN * gains[best].std() / np.sqrt(episodes) else 0.0


def _fitted_without(half: int, trace_decay: float, encoding: Encoding, batches: list[Steps]) -> Floats:
    learner = LSTD(trace_decay, ridge=encoding.ridge)
    for steps in batches:
        (x, next_x), ratios = encoding.features(steps), encoding.ratios(steps) * (steps.episode % 2 != half)
        learner.partial_fit(
            Transitions(x, steps.reward, next_x, encoding.discount, ratios, steps.terminated, steps.truncated)
        )
    return learner.weights
