"""TDC through the public interface, validation included, beside the loop that a Numba user would write."""

import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
from scipy import sparse
from timing import best_times, print_table

import tdlab as td

DISCOUNT, ALPHA, BETA = 0.9, 0.001, 0.002


@numba.njit(fastmath=True)
def plain_dense(w, h, x, next_x, rewards, ratios):
    real = x.dtype.type
    for t in range(len(x)):
        value = next_value = h_x = real(0)
        for i in range(len(w)):
            value += w[i] * x[t, i]
            next_value += w[i] * next_x[t, i]
            h_x += h[i] * x[t, i]
        delta = rewards[t] + DISCOUNT * next_value - value
        along, back = real(ALPHA * ratios[t] * delta), real(ALPHA * ratios[t] * DISCOUNT * h_x)
        to_h = real(BETA * ratios[t] * (delta - h_x))
        for i in range(len(w)):
            w[i] += along * x[t, i] - back * next_x[t, i]
            h[i] += to_h * x[t, i]
    return w


@numba.njit(fastmath=True)
def plain_sparse(w, h, x, next_x, rewards, ratios):
    (starts, columns, values), (next_starts, next_columns, next_values) = x, next_x
    real = values.dtype.type
    for t in range(len(rewards)):
        value = next_value = h_x = real(0)
        for k in range(starts[t], starts[t + 1]):
            value += w[columns[k]] * values[k]
            h_x += h[columns[k]] * values[k]
        for k in range(next_starts[t], next_starts[t + 1]):
            next_value += w[next_columns[k]] * next_values[k]
        delta = rewards[t] + DISCOUNT * next_value - value
        along, back = real(ALPHA * ratios[t] * delta), real(ALPHA * ratios[t] * DISCOUNT * h_x)
        to_h = real(BETA * ratios[t] * (delta - h_x))
        for k in range(starts[t], starts[t + 1]):
            w[columns[k]] += along * values[k]
            h[columns[k]] += to_h * values[k]
        for k in range(next_starts[t], next_starts[t + 1]):
            w[next_columns[k]] -= back * next_values[k]
    return w


def compare(features, active, dtype):
    rng = np.random.default_rng(0)
    rows = min(2_000_000, 32_000_000 // (active or features))
    rewards, ratios = rng.random(rows), rng.uniform(0.5, 1.5, rows)
    if active:
        columns = rng.integers(features, size=(rows + 1) * active, dtype=np.int32)
        starts = np.arange(rows + 2, dtype=np.int32) * active
        states = sparse.csr_array((np.ones(len(columns), dtype), columns, starts), (rows + 1, features))
        pair, loop = (states[:-1], states[1:]), plain_sparse
        raw = [(x.indptr.view(np.uint32), x.indices.view(np.uint32), x.data) for x in pair]
    else:
        states = (rng.random((rows + 1, features)) / features**0.5).astype(dtype)
        raw = pair = states[:-1], states[1:]
        loop = plain_dense

    def ours():
        return td.TDC(ALPHA, BETA).fit(td.Transitions(pair[0], rewards, pair[1], DISCOUNT, ratios)).weights

    def theirs():
        return loop(np.zeros(features, dtype), np.zeros(features, dtype), *raw, rewards, ratios)

    np.testing.assert_allclose(ours(), theirs(), atol=np.finfo(dtype).eps * rows**0.5 * 10)
    mine, plain = (seconds / rows * 1e9 for seconds in best_times(ours, theirs))
    return features, active or "dense", dtype, mine, plain, plain / mine


if __name__ == "__main__":
    shapes = [(8, 0), (30, 0), (128, 0), (1024, 0), (16384, 0), (1000, 1), (4096, 8), (2**20, 32)]
    header = ["Features", "Active", "dtype", "tdlab, ns a step", "Plain Numba", "Speed-up"]
    print_table(header, (compare(*shape, dtype) for shape in shapes for dtype in ("float64", "float32")))
    command = [Path(sys.executable).with_name("tdlab"), "--help"]
    print(f"tdlab --help: {best_times(lambda: subprocess.run(command, capture_output=True, check=True))[0]:.2f} s")
