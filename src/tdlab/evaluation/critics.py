"""What a fitted model of action values offers the estimators."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from tdlab.arrays import Floats
from tdlab.fitting.encoding import ratios_of
from tdlab.logs import Policy, Steps


class Values(NamedTuple):
    """For each step: the logged action's value, and the policy's value of the state and of its successor."""

    action: Floats
    state: Floats
    successor: Floats

    def td_errors(self, steps: Steps, discount: float) -> Floats:
        return steps.td_errors(discount, self.action, self.successor)


def trace_weights(steps: Steps, policy: Policy | None) -> Floats:
    """How much of a later TD error to pass back through each step: Retrace's weight, or else tree backup's."""
    if policy is not None and steps.propensity is None:
        return policy.taken(steps)
    return np.minimum(ratios_of(steps, policy), 1)


class Critic(Protocol):
    def values(self, steps: Steps) -> Values: ...


class WeightedCritic(Critic, Protocol):
    def weights(self, steps: Steps) -> tuple[Floats, Floats]:
        """How much each step's reward moves the mean start value, and how much it moves its own action value."""


@dataclass(frozen=True)
class Model:
    """Action values learnt from a log.

    Attributes:
        critic: Learnt from all of it.
        held_out: `held_out[k]` is learnt without the units whose number is k modulo 2.
        bias: How far the mean start value may be off, as when rare actions borrow from others.
        amplification: The most by which an error in each reward is multiplied in a value.
        settings: What was chosen from the log.
    """

    critic: WeightedCritic
    held_out: tuple[Critic, Critic]
    bias: float
    amplification: float
    settings: dict[str, float | str]
