"""The cost of a step of every method, and of one call from Python, through the public interface."""

import functools
import timeit

import numpy as np
from kernels import trajectory
from loops import ALPHA, BETA, DISCOUNT
from scipy import sparse
from swifttd import SwiftTDNonSparse
from timing import best_times, print_table

import tdlab as td
from tdlab.learners.registry import all_methods


def sparse_trajectory(rows, features, active):
    rng = np.random.default_rng(0)
    columns = rng.integers(features, size=(rows + 1) * active, dtype=np.int32)
    starts = np.arange(rows + 2, dtype=np.int32) * active
    states = sparse.csr_array((np.ones(len(columns)), columns, starts), (rows + 1, features))
    return states[:-1], states[1:], rng.random(rows), None


def every_method():
    """With default step sizes where a method has them, and λ = 0.5 where it has a trace."""
    inputs = [
        trajectory(50_000, 100, "float64"),
        trajectory(50_000, 100, "float32"),
        sparse_trajectory(50_000, 1000, 8),
    ]
    ends = np.arange(50_000) % 50 == 49
    for name, kind in sorted(all_methods().items()):
        settings = {"trace_decay": 0.5} if hasattr(kind, "trace_decay") else {}
        learner = kind(**settings | ({"step_size": ALPHA, "secondary_step_size": BETA} if name == "gtd-2008" else {}))
        interest, times = np.arange(50_000) % 2 if kind.paired else 1, []
        endings = (None, ends) if kind is td.DifferentialTD else (ends, None)
        for x, next_x, rewards, _ in inputs:
            rows = 2000 if name == "recursive-lstd" else 50_000
            data = td.Transitions(x, rewards, next_x, 0.9, None, *endings, 0.5, interest)[:rows]
            times += [best_times(lambda: learner.fit(data).weights, repeats=2)[0] / rows * 1e9]  # noqa: B023
        yield name, *times


def single_steps():
    x, learner = np.random.default_rng(0).random(8), td.TD(ALPHA, trace_decay=0.9)
    theirs = SwiftTDNonSparse(8, 0.9, 1e-3, 0.99, 1e-5, 0.1, 0.999, 1e-3, 1e-10)
    calls = (lambda: learner.step(x, 1.0, x, discount=DISCOUNT), lambda: theirs.step(x, 1.0))
    ours, other = best_times(*(functools.partial(timeit.timeit, call, number=100_000) for call in calls))
    return [("TD(0.9), 8 features", ours * 10, other / ours)]


if __name__ == "__main__":
    print_table(["`learner.step`", "µs a call", "× swifttd, given an array"], single_steps(), "One step from Python")
    header = ["Method", "100 dense, float64", "100 dense, float32", "8 active of 1,000"]
    print_table(header, every_method(), "Every method, in ns a step")
