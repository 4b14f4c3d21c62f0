"""Tasks whose policies have known values, and logs drawn from them. Nothing here uses tdlab.

Each task has three policies, "logging", "near" and "far". Its logs are simulated all episodes at once.
"""

import itertools
from importlib.metadata import distribution

import gymnasium
import numpy as np
import pandas as pd


def draw(probabilities, rng):
    """A column for each row."""
    totals = probabilities.cumsum(axis=1)
    return (totals <= rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1)


def rollout(task, policy, episodes, rng):
    """For each time, the steps of the episodes that are still going."""
    episode, state = np.arange(episodes), task.start(episodes, rng)
    for t in itertools.count():
        probabilities = task.probabilities(policy, state)
        action = draw(probabilities, rng)
        reward, next_state, terminated = task.step(state, action, rng)
        truncated = ~terminated & (t + 1 == task.longest)
        yield {
            "episode": episode,
            "t": np.full(len(episode), t),
            "state": state,
            "action": action,
            "reward": reward,
            "propensity": probabilities[np.arange(len(action)), action],
            "terminated": terminated,
            "truncated": truncated,
            "next_state": next_state,
        }
        going = ~(terminated | truncated)
        if not going.any():
            return
        episode, state = episode[going], next_state[going]


def logged_steps(task, episodes, rng):
    times = list(rollout(task, "logging", episodes, rng))
    return {name: np.concatenate([steps[name] for steps in times]) for name in times[0]}


def numbered(prefix, matrix):
    return {f"{prefix}{at}": column for at, column in enumerate(matrix.T)}


class Finite:
    """A task whose outcomes are listed, as arrays of [state, action, outcome].

    A log cuts episodes off after `longest` steps, but values count every step.
    """

    def __init__(self, chance, successor, reward, ends, starts, discount, longest=None):
        self.chance, self.successor, self.reward, self.ends = np.broadcast_arrays(chance, successor, reward, ends)
        self.starts, self.discount, self.longest = starts, discount, longest
        self.policies = {}

    def start(self, episodes, rng):
        return rng.choice(len(self.starts), episodes, p=self.starts)

    def probabilities(self, policy, state):
        return self.policies[policy][state]

    def step(self, state, action, rng):
        outcome = state, action, draw(self.chance[state, action], rng)
        return self.reward[outcome], self.successor[outcome], self.ends[outcome]

    def state_values(self, policy):
        chance, flow = policy[..., None] * self.chance, np.zeros((len(policy), len(policy)))
        np.add.at(flow, (np.arange(len(policy))[:, None, None], self.successor), chance * ~self.ends)
        return np.linalg.solve(np.eye(len(policy)) - self.discount * flow, (chance * self.reward).sum(axis=(1, 2)))

    def value(self, policy):
        return self.starts @ self.state_values(self.policies[policy])

    def optimal(self, usual):
        """By policy iteration. Ties go to the action that the `usual` policy favours."""
        policy = usual
        while True:
            ahead = self.discount * ~self.ends * self.state_values(policy)[self.successor]
            worth = (self.chance * (self.reward + ahead)).sum(axis=2)
            best = np.where(worth >= worth.max(axis=1, keepdims=True) - 1e-10, usual, -1).argmax(axis=1)
            policy, previous = np.eye(worth.shape[1])[best], policy
            if np.array_equal(policy, previous):
                return policy

    def log(self, episodes, rng):
        """A log, as a function from a target's name to a frame, the keywords for reading it, and the policy."""
        frame = pd.DataFrame(logged_steps(self, episodes, rng))
        return lambda target: (frame, {}, self._table(target))

    def _table(self, policy):
        return pd.DataFrame({"state": range(len(self.starts)), **numbered("", self.policies[policy])})


def icu_sepsis():
    """Logged by 0.8 of the clinicians' policy and 0.2 of a uniform one over admissible actions."""
    # Importing the package would need its many dependencies.
    assets = distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets")
    with np.load(assets / "dynamics.npz") as arrays:
        chance, reward, starts, clinicians = (arrays[name] for name in ("tx_mat", "r_mat", "d_0", "expert_policy"))
    successor = np.argsort(chance == 0, axis=2, kind="stable")[..., : (chance > 0).sum(axis=2).max()].copy()
    chance, reward = (np.take_along_axis(array, successor, axis=2) for array in (chance, reward))
    task = Finite(chance, successor, reward, successor >= 713, starts, discount=1.0)
    uniform = np.zeros_like(clinicians)
    for state, line in enumerate((assets / "admissible_actions.txt").read_text().splitlines()[1:]):
        admissible = [int(action) for action in line.split()]
        uniform[state, admissible] = 1 / len(admissible)
    logging = 0.8 * clinicians + 0.2 * uniform
    logging /= logging.sum(axis=1, keepdims=True)
    optimal = task.optimal(logging)
    task.policies = {"logging": logging, "near": (logging + optimal) / 2, "far": optimal}
    return task


def toy_text(name, discount, longest, logging, near):
    """`logging` and `near` are the chances that those policies act at random in place of optimally."""
    env = gymnasium.make(name).unwrapped
    shape = env.observation_space.n, env.action_space.n
    table = np.zeros((*shape, max(len(env.P[s][a]) for s, a in np.ndindex(shape)), 4))
    for s, a in np.ndindex(shape):
        table[s, a, : len(env.P[s][a])] = env.P[s][a]
    chance, successor, reward, ends = np.moveaxis(table, -1, 0)
    task = Finite(chance, successor.astype(int), reward, ends > 0, env.initial_state_distrib, discount, longest)
    uniform = np.full(shape, 1 / shape[1])
    optimal = task.optimal(uniform)
    softness = {"logging": logging, "near": near, "far": 0}
    task.policies = {policy: (1 - share) * optimal + share * uniform for policy, share in softness.items()}
    return task


class Collision(Finite):
    """Eight states in a row, with a reward for walking off the end. In the last four, turning ends the episode.

    A log shows only six binary features, three of them on, drawn afresh for each log. Two states may look alike,
    so a target comes as columns of the log.
    """

    def __init__(self):
        state, action = np.indices((8, 2, 1))[:2]
        arrives = (state == 7) & (action == 0)
        starts = np.repeat([0.25, 0], 4)
        super().__init__(1.0, np.minimum(state + 1, 7), 1.0 * arrives, arrives | (action == 1), starts, discount=0.9)
        turning = {"logging": 0.5, "near": 0.4, "far": 0.0}
        self.policies = {name: np.repeat([[1, 0], [1 - turn, turn]], 4, axis=0) for name, turn in turning.items()}

    def log(self, episodes, rng):
        features = rng.permuted(np.tile([1.0, 1, 1, 0, 0, 0], (8, 1)), axis=1)
        steps = logged_steps(self, episodes, rng)
        state, _ = steps.pop("state"), steps.pop("next_state")
        frame = pd.DataFrame(steps | numbered("x", features[state]))
        return lambda target: (
            frame.assign(**numbered("p_", self.probabilities(target, state))),
            {"features": "x*", "policy_columns": "p_*"},
            "p_*",
        )


class Dosing:
    """A symptom drifts upwards, and a drug that lingers pushes it down. The doses are 0, 1 and 2.

    The reward is a bell curve around no symptom, less the dose's cost, and the further off the symptom is, the
    likelier the patient is to leave. So the value is far from linear in the state, (symptom, drug).
    """

    discount, longest = 0.9, None

    def start(self, episodes, rng):
        return np.column_stack([rng.normal(0.8, 0.7, episodes), rng.uniform(0, 0.5, episodes)])

    def probabilities(self, policy, state):
        """Doses near an ideal one. The far policy takes the nearest, and is alone in allowing for the drug."""
        symptom, drug = np.asarray(state).T
        ideal = 1.2 + 1.5 * symptom - drug if policy == "far" else 0.5 + 0.8 * symptom
        misses = (np.arange(3) - np.clip(ideal, 0, 2)[:, None]) ** 2
        if policy == "far":
            return np.eye(3)[misses.argmin(axis=1)]
        weights = np.exp(-{"logging": 0.7, "near": 1.4}[policy] * misses)
        return weights / weights.sum(axis=1, keepdims=True)

    def step(self, state, action, rng):
        drug = 0.5 * state[:, 1] + 0.5 * action
        symptom = 0.8 * state[:, 0] + 0.5 - 0.9 * np.tanh(drug) + rng.normal(0, 0.25, len(drug))
        leaves = rng.random(len(drug)) < 0.06 + 0.3 * np.tanh(symptom**2 / 2)
        return np.exp(-2 * symptom**2) - 0.05 * action, np.column_stack([symptom, drug]), leaves

    def value(self, policy, episodes=1_000_000):
        """By Monte Carlo, with a standard error of about 0.002."""
        times = rollout(self, policy, episodes, np.random.default_rng(0))
        return sum(self.discount**t * steps["reward"].sum() for t, steps in enumerate(times)) / episodes

    def log(self, episodes, rng):
        steps = logged_steps(self, episodes, rng)
        state, _ = steps.pop("state"), steps.pop("next_state")
        frame = pd.DataFrame(steps | numbered("x", state))
        return lambda target: (frame, {"features": "x*"}, lambda states: self.probabilities(target, states))


# Taxi's near target is worse than its logging policy, so that both verdicts are put to the test.
TASKS = {
    "icu-sepsis": icu_sepsis,
    "frozen-lake": lambda: toy_text("FrozenLake-v1", discount=0.99, longest=100, logging=0.3, near=0.15),
    "cliff-walking": lambda: toy_text("CliffWalkingSlippery-v1", discount=0.95, longest=60, logging=0.2, near=0.1),
    "taxi": lambda: toy_text("Taxi-v4", discount=0.95, longest=200, logging=0.2, near=0.3),
    "collision": Collision,
    "dosing": Dosing,
}
