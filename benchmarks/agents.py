"""What the default agents learn in Gymnasium's environments, and where a run's time goes."""

import sys
import time

import gymnasium
import numpy as np

import tdlab as td
from tdlab.control import features_for

CART_POLE = {"low": [-2.4, -3, -0.21, -3.5], "high": [2.4, 3, 0.21, 3.5]}
SEEDS = range(10, 15)  # The defaults were chosen on others.


def learning(name, kind, episodes=500, ranges=None, **settings):
    env, means = gymnasium.make(name), []
    for seed in SEEDS:
        agent = kind(features_for(env, **ranges or {}), env.action_space.n, seed=seed, **settings)
        returns = agent.train(env, episodes)
        means.append((returns[:20].mean(), returns[-100:].mean()))
    first, last = np.transpose(means)
    print(f"{name} {kind.name} {settings}: {first.mean():.1f} at first, {last.mean():.1f} at last", last.round())


class Recorder(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.episodes = []

    def reset(self, seed):
        self.episodes.append((seed, []))
        return super().reset(seed=seed)

    def step(self, action):
        self.episodes[-1][1].append(action)
        return super().step(action)


def time_spent(repeats=5):
    """The environment's part is the time to replay the same run's actions with no agent."""
    env = gymnasium.make("MountainCar-v0")
    recorder, wholes, replays = Recorder(env), [], []

    def run(env):
        agent = td.Sarsa(features_for(env), 3, discount=1, trace_decay=0.9, exploration=0.0)
        agent.train(env, 500)
        return agent.steps

    steps = run(recorder)
    for _ in range(repeats):
        started = time.process_time()
        run(env)
        wholes.append(time.process_time() - started)
        for seed, actions in recorder.episodes:
            env.reset(seed=seed)
            for action in actions:
                env.step(action)
        replays.append(time.process_time() - started - wholes[-1])
    whole, replay = (1e6 * min(seconds) / steps for seconds in (wholes, replays))
    print(f"Sarsa(0.9): {whole:.1f} µs a step, {replay:.1f} in Gymnasium, so {1 - replay / whole:.0%} in tdlab")


if __name__ == "__main__":
    time_spent()
    if "--time-only" not in sys.argv:
        for kind in (td.Sarsa, td.ExpectedSarsa, td.QLearning, td.GreedyGQ):
            learning("MountainCar-v0", kind)
        learning("MountainCar-v0", td.Sarsa, true_online=True)
        learning("CartPole-v1", td.Sarsa, ranges=CART_POLE)
        learning("Acrobot-v1", td.Sarsa)
        learning("Taxi-v4", td.Sarsa, episodes=2000)
