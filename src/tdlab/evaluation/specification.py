"""Specification tests: if the state sums up the past, nothing earlier is correlated with a TD error."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tdlab.arrays import Floats, as_dense
from tdlab.evaluation.gain import Gain
from tdlab.fitting.blocks import Block
from tdlab.fitting.critic import Critic, Ratios, Values, on_policy
from tdlab.fitting.encoder import Encoder
from tdlab.fitting.folds import Folds, Part, whole

_STANDARD_ERRORS = 2.5
_LAGS, _STANDARD_ERRORS_OF_A_LAG = 32, 3.5  # Chance then gives one of the lags in 1.5% of logs.


def predicts_td_errors(folds: Folds, block: Block, encoder: Encoder) -> bool:
    """Whether any of the block's features does."""
    critic = Critic.on_sample(folds, encoder, on_policy, encoder.ridge(1, 0.1))
    return _any_correlated(folds, critic.values, lambda part: as_dense(block.encode(part)).T, _STANDARD_ERRORS)


def has_delayed_effects(folds: Folds, gain: Gain, ratios: Ratios) -> bool:
    """Whether a step's ratio predicts the TD error some steps on. A sum over the lags would bury a lone one."""

    def lagged(part: Part) -> Iterator[Floats]:
        excess = ratios(part) - 1
        for _ in range(min(_LAGS, folds.survey.longest - 1)):
            yield (excess := np.roll(excess * part.follows, 1))

    return _any_correlated(folds, lambda part: gain.nuisances(part).logged_values, lagged, _STANDARD_ERRORS_OF_A_LAG)


def _any_correlated(folds: Folds, values: Values, earlier: Callable[[Part], Iterable[Floats]], least: float) -> bool:
    def products(part: Part) -> Floats:
        errors = part.td_errors(values(part))
        return np.array([folds.by_cluster(part, each[: len(part)] * errors) for each in earlier(part)])

    sums = whole(folds.reduce_sample(products))
    return any(abs(each.sum()) > least * np.linalg.norm(each) + 1e-6 * folds.survey.reward_spread for each in sums)
