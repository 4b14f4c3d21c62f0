"""Worlds in which actions have delayed effects, which the defaults of `improve` may be tuned on."""

import numpy as np
from scipy.special import softmax

from .base import World, by_name, logistic, soft
from .tuning import Accounts, Inventory, Thresholds, drift


class Dosing(World):
    """A symptom drifts upwards, and a drug that lingers pushes it down. Patients far from the mark leave."""

    def start(self, n, rng):
        return rng.normal(0.8, 0.7, n), rng.uniform(0, 0.5, n)

    def logging(self, state, t):
        return 0.05 + 0.85 * softmax(-0.7 * (np.arange(3) - np.clip(0.5 + 0.8 * state[0], 0, 2)[:, None]) ** 2, axis=1)

    def target(self, state, t):
        return soft(np.clip(np.round(1.2 + 1.5 * state[0] - state[1]), 0, 2), 3, epsilon=0)

    def step(self, state, action, t, rng):
        n, drug = len(action), 0.5 * state[1] + 0.5 * action
        symptom = 0.8 * state[0] + 0.5 - 0.9 * np.tanh(drug) + rng.normal(0, 0.25, n)
        reward = np.exp(-2 * symptom**2) - 0.05 * action + rng.normal(0, 0.3, n)
        return reward, (symptom, drug), 0.06 + 0.3 * np.tanh(symptom**2 / 2)


class Overhaul(World):
    """Output falls with wear, the more so under load. An overhaul costs more than one step's output."""

    discount = 0.95

    def start(self, n, rng):
        return rng.uniform(0, 2, n), rng.normal(size=n)

    def logging(self, state, t):
        return logistic(0.5 * state[0] - 2)

    def target(self, state, t):
        return soft(state[0] > 1.1 - 0.2 * state[1], epsilon=0)

    def step(self, state, action, t, rng):
        (wear, load), n = state, len(action)
        reward = 4 - np.minimum(wear, 3) ** 2 * (0.6 + 0.3 * np.tanh(load)) - 2.5 * action + rng.normal(0, 1.5, n)
        return (
            reward,
            (np.where(action, 0, wear) + rng.gamma(2, 0.15, n) * (1.3 + np.tanh(load)), drift(load, rng)),
            0.1,
        )


class Ridge(World):
    """An investment pays later, in a ring of two columns, and costs at once everywhere."""

    def start(self, n, rng):
        return *rng.normal(size=(2, n)), np.zeros(n)

    def logging(self, state, t):
        return logistic(0.6 * state[0])

    def target(self, state, t):
        return soft(state[0] ** 2 + state[1] ** 2 < 1.6, epsilon=0)

    def step(self, state, action, t, rng):
        stock = 0.6 * state[2] + action * np.exp(-(state[0] ** 2 + state[1] ** 2) / 2)
        reward = state[2] + np.sin(2 * state[0]) - 0.9 * action + rng.normal(size=len(action))
        return reward, (drift(state[0], rng), drift(state[1], rng), stock), 0.1


WORLDS = by_name(
    *(
        world(name, kind="improve", episodes=3000, distractors=distractors)
        for world, name, distractors in [
            (Dosing, "dosing", 3),
            (Overhaul, "overhaul", 3),
            (Ridge, "ring", 3),
            (Thresholds, "thresholds", 10),
            (Accounts, "mixed-columns", 8),
            (Inventory, "inventory", 0),
        ]
    )
)
