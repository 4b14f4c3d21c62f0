"""Small worlds for `baseline`, `by` and `average`. Those were designed with these in view."""

import numpy as np

from worlds.base import World, binary, by_name, logistic, soft


class Queue(World):
    """Action 1 costs now and shortens the queue. Each episode has a lasting kind, which scales what waiting costs."""

    episodes, hazard, shares, costs, labelled = 400, 0.15, (1.0,), (1.0,), False

    def start(self, n, rng):
        return np.array([rng.integers(0, 3, n), rng.choice(len(self.shares), n, p=self.shares)])

    def logging(self, state, t):
        return logistic(0.4 * state[0] - 1, 0.2)

    def target(self, state, t):
        return soft(state[0] >= 1)

    def targets(self):
        return {"target": self.target} | ({"late": lambda state, t: soft(state[0] >= 2)} if self.baseline else {})

    def step(self, state, action, t, rng):
        length, kind = state
        arrives, served = rng.random((2, len(length))) < [0.35 + 0.05 * (kind % 3), 0.25 + 0.5 * action]
        reward = 2 - 0.5 * np.take(self.costs, kind) * length - 0.3 * action + rng.normal(size=len(length))
        return reward, [np.clip(length + arrives - 1 * served, 0, 5), kind], self.hazard

    def columns(self, state):
        kind = {"kind": np.char.add("k", state[1].astype(str))} if len(self.shares) > 1 else {}
        return {"state" if self.labelled else "length": state[0]} | kind


class Habit(World):
    """A prompt earns now and wears out a habit. People differ in a logged, lasting level, which also feeds it."""

    episodes, hazard, variety = 400, 0.15, 1.0

    def start(self, n, rng):
        return np.array([rng.normal(size=n), self.variety * rng.normal(size=n)])

    def logging(self, state, t):
        return logistic(0.5 * state[0], 0.2)

    def target(self, state, t):
        return logistic(-1.5 - state[0])

    def targets(self):
        return {"target": self.target} | ({"near": lambda state, t: logistic(-1 - state[0])} if self.baseline else {})

    def step(self, state, action, t, rng):
        (habit, level), noise = state, rng.normal(size=(2, len(action)))
        onward = 0.7 * habit + 0.3 * level + 0.2 - 0.4 * action + 0.5 * noise[0]
        return np.tanh(habit) + level + 0.3 * action + noise[1], [onward, level], self.hazard

    def columns(self, state):
        return {"habit": state[0]} | ({"level": state[1]} if self.variety else {})


class Offer(World):
    """One step, with a rare purchase. An offer adds the same chance of it in every region, and one region is tiny."""

    episodes, truth_episodes, term, shares = 3000, 3_000_000, 1, (0.4, 0.3, 0.2, 0.07, 0.028, 0.002)

    def start(self, n, rng):
        return rng.choice(len(self.shares), n, p=self.shares)

    def logging(self, state, t):
        return binary(0.3 + 0.05 * state)

    def target(self, state, t):
        return binary(0.7 + 0.05 * state)

    def targets(self):
        return {"target": self.target} | ({"rare": lambda state, t: binary(0.05 * state)} if self.baseline else {})

    def step(self, state, action, t, rng):
        return 1.0 * (rng.random(len(state)) < 0.1 + 0.04 * state + 0.1 * action), state, 1.0

    def columns(self, state):
        return {"state": state}


class Stock(World):
    """A slow stock that action 1 builds up at a cost. People have an unlogged, lasting level, which may feed it."""

    variety, feeds, memory = 0.0, 0.0, 0.95

    def start(self, n, rng):
        return np.array([rng.normal(size=n), self.variety * rng.normal(size=n)])

    def logging(self, state, t):
        return logistic(0.2 * state[0], 0.2)

    def target(self, state, t):
        return logistic(0.2 * state[0] + 1)

    def step(self, state, action, t, rng):
        (stock, level), noise = state, rng.normal(size=(2, len(action)))
        onward = self.memory * stock + (1 - self.memory) * (3 * action - 1.5 + self.feeds * level) + 0.3 * noise[0]
        return stock + level - 0.5 * action + noise[1], [onward, level], 0.0

    def columns(self, state):
        return {"stock": state[0]}


KINDS = {"shares": (0.5, 0.35, 0.15), "costs": (0.2, 1.0, 2.0)}
ENDLESS = {"average": True, "hazard": 0.0}
WORLDS = by_name(
    Queue("baseline-queue", baseline="late", labelled=True),
    Queue("baseline-cut-off", baseline="late", labelled=True, hazard=0.0, cutoff=12, episodes=300),
    Habit("baseline-habit", baseline="near"),
    Offer("baseline-offer", baseline="rare"),
    Offer("by-offer", by="state"),
    Offer("by-offer-even", by="state", shares=(0.25,) * 4),
    Queue("by-queue", by="kind", episodes=600, **KINDS),
    Queue("average-one-run", episodes=1, cutoff=4000, labelled=True, **ENDLESS),
    Queue("average-kinds", episodes=200, cutoff=20, labelled=True, **KINDS, **ENDLESS),
    Habit("average-three-runs", episodes=3, cutoff=1000, variety=0.0, **ENDLESS),
    Habit("average-people", episodes=100, cutoff=40, **ENDLESS),
    Stock("average-slow", episodes=1, cutoff=4000, **ENDLESS),
    Stock("average-short", episodes=800, cutoff=5, memory=0.85, **ENDLESS),
    Stock("average-unlogged", episodes=80, cutoff=50, memory=0.7, variety=1.0, feeds=0.5, **ENDLESS),
)
