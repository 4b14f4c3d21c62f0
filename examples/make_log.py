"""Write log.csv, policy.csv and never.csv: a simulated subscription business, small enough to know the truth about.

Each week a customer is keen, steady or drifting, pays 10, and may leave. The firm either waits or makes an
offer, which costs 3. The log comes from making offers at random; the new policy saves them for those who drift.
"""

import csv
from pathlib import Path

import numpy as np

STATES, ACTIONS = ["keen", "steady", "drifting"], ["wait", "offer"]
# [state, action, next state], where the last next state is leaving.
MOVES = np.array(
    [
        [[0.75, 0.20, 0.03, 0.02], [0.78, 0.18, 0.02, 0.02]],
        [[0.10, 0.60, 0.25, 0.05], [0.15, 0.60, 0.20, 0.05]],
        [[0.02, 0.13, 0.45, 0.40], [0.10, 0.35, 0.40, 0.15]],
    ]
)
REWARDS = np.array([10, 7])
LOGGING, NEW = np.full((3, 2), [0.7, 0.3]), np.array([[1, 0], [0.9, 0.1], [0.2, 0.8]])


def true_value(policy):
    flow = np.einsum("sa,san->sn", policy, MOVES[..., :3])
    return np.linalg.solve(np.eye(3) - flow, policy @ REWARDS).mean()


def steps(customers):
    rng = np.random.default_rng(0)
    for customer in range(customers):
        state, week = rng.integers(3), 0
        while state < 3:
            action = rng.choice(2, p=LOGGING[state])
            successor = rng.choice(4, p=MOVES[state, action])
            yield (
                customer,
                week,
                STATES[state],
                ACTIONS[action],
                REWARDS[action],
                LOGGING[state, action],
                successor == 3,
            )
            state, week = successor, week + 1


def write(name, header, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


if __name__ == "__main__":
    write("log.csv", ["episode", "t", "state", "action", "reward", "propensity", "terminated"], steps(3000))
    write("policy.csv", ["state", *ACTIONS], ([state, *row] for state, row in zip(STATES, NEW, strict=True)))
    write("never.csv", ["state", "action"], ([state, "wait"] for state in STATES))
    print(f"Wrote three files. True values: logged {true_value(LOGGING):.1f}, new {true_value(NEW):.1f}.")
