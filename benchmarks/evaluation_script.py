"""What a user could write in place of `tdlab evaluate` for the log of scale.py. It checks and cross-fits nothing."""

import sys

import duckdb
import numpy as np

query = "SELECT state, action, reward, propensity, terminated FROM read_parquet(?) ORDER BY episode, t"
state, action, reward, propensity, ended = duckdb.execute(query, [sys.argv[1]]).fetchnumpy().values()
chosen = np.loadtxt(sys.argv[2], int, delimiter=",", skiprows=1)[:, 1]
starts, n = np.flatnonzero(np.roll(ended, 1)), len(chosen)
rows = np.flatnonzero(action == chosen[state])  # The others have no weight.
now, then, ratio = state[rows], np.where(ended[rows], n, state[(rows + 1) % len(state)]), 1 / propensity[rows]
flow = np.bincount(now * (n + 1) + then, ratio, n * (n + 1)).reshape(n, n + 1)
matrix = np.diag(flow.sum(axis=1)) - flow[:, :n]
values = np.append(np.linalg.solve(matrix, np.bincount(now, ratio * reward[rows], n)), 0)
adjoint = np.linalg.solve(matrix.T, np.bincount(state[starts], minlength=n))
errors = adjoint[now] * ratio * (reward[rows] + values[then] - values[now])
scores = values[state[starts]] + np.bincount(starts.searchsorted(rows, "right") - 1, errors, len(starts))
print(f"{scores.mean():.4f} ± {1.96 * scores.std() / len(scores) ** 0.5:.4f}")
