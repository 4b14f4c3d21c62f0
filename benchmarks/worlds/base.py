"""A simulated world: logs drawn from it, and the true values of its policies."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import expit
from simulators import draw, numbered

# Each variant is (propensities, inert).
EVERY_VARIANT = ((True, False), (True, True), (False, False), (False, True))
WITH_PROPENSITIES = EVERY_VARIANT[:2]
BURN_IN, LONG_RUN = 500, 1500


def binary(chance):
    """The probabilities of actions 0 and 1, given that of 1."""
    return np.column_stack([1 - chance, chance])


def logistic(score, floor=0.1):
    return binary(floor + (1 - 2 * floor) * expit(score))


def soft(action, actions=2, epsilon=0.2):
    return (1 - epsilon) * np.eye(actions)[np.asarray(action, int)] + epsilon / actions


def by_name(*worlds):
    return {world.name: world for world in worlds}


class World:
    """A subclass gives `start`, `logging`, `target` (or `targets`), `step` and `columns`.

    A state is an array whose last axis runs over episodes, and may hold more than the log shows. `step` must draw as
    many random numbers whatever the actions, so that policies are compared on common ones. In the inert twin, the
    world obeys a second, unseen draw from the logging policy, so every policy has the logging policy's value.

    The log shows a column named "state" as a label, and the others as features.
    """

    kind = 0
    discount = 0.9
    variants = EVERY_VARIANT  # Only `WITH_PROPENSITIES` if the logging policy uses anything that `columns` omits.
    episodes = 1000
    term = None  # Every episode ends after this many steps.
    cutoff = None  # The record stops after this many steps, but the episode goes on.
    average = False  # Whether values are the long-run reward a step. It needs a `cutoff`.
    baseline = None  # The name of the target that the others are compared with.
    by = None  # A column that is constant in an episode, and divides the answer.
    distractors = 0  # Irrelevant features.
    scale = 1.0  # Of rewards.
    truth_episodes = None  # A hundred logs' worth, unless given.
    most_rmse, least_right = np.inf, 0.0  # Targets for the value's error and the share of right verdicts.

    def __init__(self, name, **settings):
        self.name = name
        vars(self).update(settings)

    def start(self, n, rng):
        raise NotImplementedError

    def logging(self, state, t):
        """Probabilities, as [episode, action]."""
        raise NotImplementedError

    def target(self, state, t):
        raise NotImplementedError

    def targets(self):
        """Policies by name. Several make a ranking."""
        return {"target": self.target}

    def step(self, state, action, t, rng):
        """The reward, the next state, and the chance that the episode ends."""
        raise NotImplementedError

    def columns(self, state):
        """What the log shows of a state, by column."""
        return numbered("x", np.atleast_2d(state).T)

    def rollout(self, policy, n, rng, inert=False):
        """Steps of all episodes. Those that have ended run on with `alive` false, to keep the random numbers common."""
        state, alive = np.asarray(self.start(n, rng)), np.ones(n, bool)
        for t in itertools.count():
            probabilities = policy(state, t)
            action = draw(probabilities, rng)
            obeyed = draw(self.logging(state, t), rng) if inert else action
            reward, successor, hazard = self.step(state, obeyed, t, rng)
            ends = (rng.random(n) < hazard) | (t + 1 == self.term)
            yield t, alive, state, action, probabilities[np.arange(n), action], self.scale * reward, ends
            state, alive = np.asarray(successor), alive & ~ends
            if not alive.any():
                return

    def sample(self, rng, propensities=True, inert=False):
        """A log as a frame, the keywords for reading it, and the policy, or a dict of them for a ranking."""
        prefixes = {name: f"p_{name}_" for name in self.targets()}
        times, steps = [], self.rollout(self.logging, self.episodes, rng, inert)
        for t, alive, state, action, propensity, reward, ends in steps:
            shown = self.columns(state)
            row = {"episode": np.arange(self.episodes), "t": np.full(self.episodes, t), **shown}
            row |= {"action": action, "propensity": propensity, "reward": reward, "terminated": ends}
            for name, policy in self.targets().items():
                row |= numbered(prefixes[name], policy(state, t))
            if t == self.cutoff:  # A last row that is only a successor.
                row |= dict.fromkeys(["action", "propensity", "reward"], np.full(self.episodes, np.nan))
                row["terminated"] = np.zeros(self.episodes, bool)
            times.append({name: column[alive] for name, column in row.items()})
            if t == self.cutoff:
                break
        table = {name: np.concatenate([row[name] for row in times]) for name in times[0]}
        lasting = rng.normal(size=(self.episodes, self.distractors))[table["episode"]]
        distractors = numbered("z", 0.6 * lasting + 0.8 * rng.normal(size=lasting.shape))
        frame = pd.DataFrame(table | distractors).drop(columns=[] if propensities else "propensity")

        patterns = {name: f"{prefix}*" for name, prefix in prefixes.items()}
        keywords = {"policy_columns": list(patterns.values())}
        if "state" in shown:
            keywords["state"] = "state"
        if features := [name for name in shown | distractors if name != "state"]:
            keywords["features"] = features
        patterns.pop(self.baseline, None)
        return frame, keywords, patterns if len(patterns) > 1 else patterns.popitem()[1]

    def question(self):
        """The keywords for `evaluate`."""
        aim = {"average": True} if self.average else {"discount": self.discount}
        return aim | {"baseline": self.baseline and f"p_{self.baseline}_*", "by": self.by}

    def returns(self, policy):
        """Each episode's discounted return or long-run mean reward, on the same random numbers for every policy."""
        n, total = self.truth_episodes or 100 * self.episodes, 0.0
        if self.average:
            n = self.truth_episodes or max(20 * self.episodes, 5000)
            steps = itertools.islice(self.rollout(policy, n, np.random.default_rng(0)), BURN_IN, BURN_IN + LONG_RUN)
            return sum(reward for *_, reward, _ in steps) / LONG_RUN
        for t, alive, *_, reward, _ in self.rollout(policy, n, np.random.default_rng(0)):
            total += self.discount**t * alive * reward
            if self.discount**t * alive.mean() < 1e-4:
                break
        return total

    def value(self, policy):
        return float(self.returns(policy).mean())

    def truth(self, inert=False):
        """The logging policy's value, and each target's by name."""
        logged = self.value(self.logging)
        return logged, {name: logged if inert else self.value(policy) for name, policy in self.targets().items()}

    def truths_by_segment(self, inert=False):
        """The same for each label of `by`."""
        logged = self.returns(self.logging)
        targets = {name: logged if inert else self.returns(policy) for name, policy in self.targets().items()}
        column = self.columns(np.asarray(self.start(len(logged), np.random.default_rng(0))))[self.by]
        labels = pd.Series(column).map(label).to_numpy()
        return {
            each: (logged[labels == each].mean(), {name: own[labels == each].mean() for name, own in targets.items()})
            for each in np.unique(labels)
        }


def label(value):
    """As a report spells a cell."""
    if pd.isna(value) or value == "":
        return "(blank)"
    return value if isinstance(value, str) else f"{float(value):g}"
