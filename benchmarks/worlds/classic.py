"""The six tasks of `simulators`, each with a near and a far target and three sizes of log."""

import copy
import functools

from simulators import TASKS, draw

from .base import WITH_PROPENSITIES, World, by_name


@functools.cache
def task_named(name):
    return TASKS[name]()


@functools.cache
def true_value(name, policy):
    return float(task_named(name).value(policy))


def inert_twin(task):
    twin = copy.copy(task)
    twin.step = lambda state, action, rng: task.step(state, draw(task.probabilities("logging", state), rng), rng)
    return twin


class Classic(World):
    def __init__(self, task, policy, episodes):
        super().__init__(f"{task}-{policy}-{episodes}", task=task, policy=policy, episodes=episodes)
        if task == "collision":  # The logging policy tells apart states that look alike.
            self.variants = WITH_PROPENSITIES
        if (task, episodes) == ("icu-sepsis", 5000):
            self.most_rmse, self.least_right = {"near": 0.007, "far": 0.010}[policy], 0.8

    @property
    def discount(self):
        return task_named(self.task).discount

    def sample(self, rng, propensities=True, inert=False):
        task = task_named(self.task)
        frame, keywords, policy = (inert_twin(task) if inert else task).log(self.episodes, rng)(self.policy)
        return frame.drop(columns=[] if propensities else "propensity"), keywords, policy

    def truth(self, inert=False):
        logged = true_value(self.task, "logging")
        return logged, {"target": logged if inert else true_value(self.task, self.policy)}


WORLDS = by_name(
    *(Classic(task, policy, size) for task in TASKS for size in (200, 1000, 5000) for policy in ("near", "far"))
)
