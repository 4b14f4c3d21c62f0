"""Learners through the public interface, validation included, beside the baselines, on the same data and dtype."""

import functools
import itertools
import timeit
import tracemalloc

import loops
import numpy as np
from loops import ALPHA, BETA, DISCOUNT
from scans import scan
from scipy import sparse
from swifttd import SwiftTDNonSparse
from timing import best_times, print_table

import tdlab as td
from tdlab.learners.registry import all_methods

DTYPES, NUMBERS = ("float64", "float32"), 32_000_000


def trajectory(rows, features, dtype, active=None):
    """x, x', rewards and ratios. The ratios' product neither dies out nor blows up."""
    rng = np.random.default_rng(0)
    if active:
        columns = rng.integers(features, size=(rows + 1) * active, dtype=np.int32)
        starts = np.arange(rows + 2, dtype=np.int32) * active
        states = sparse.csr_array((np.ones(len(columns), dtype), columns, starts), (rows + 1, features))
    else:
        states = rng.random((rows + 1, features), dtype)
        states /= features**0.5
    return states[:-1], states[1:], rng.random(rows), rng.uniform(0.9, 1.1, rows)


def fitting(learner, x, next_x, rewards, ratios, discount=DISCOUNT):
    return lambda: learner.fit(td.Transitions(x, rewards, next_x, discount, ratios)).weights


def agreeing_times(ours, *others, steps, tolerance, repeats=7):
    """Nanoseconds a step, once each baseline is seen to give our answer."""
    answer = ours()
    for other in others:
        np.testing.assert_allclose(other(), answer, rtol=0, atol=tolerance * np.abs(answer).max())
    return [seconds / steps * 1e9 for seconds in best_times(ours, *others, repeats=repeats)]


def rounding(dtype, rows):
    return 10 * np.finfo(dtype).eps * rows**0.5


def dense(features, method, dtype):
    rows = min(2_000_000, NUMBERS // features)
    data = trajectory(rows, features, dtype)
    learner, loop = {
        "TD(0.9)": (td.TD(ALPHA, trace_decay=0.9), loops.dense_td),
        "TDC(0)": (td.TDC(ALPHA, BETA), loops.dense_tdc),
    }[method]
    others = [lambda: loop(*np.zeros((2, features), dtype), *data, learner.trace_decay)]
    others += [scan(method, *data)] if features >= 1000 else []
    ours, plain, *jax = agreeing_times(fitting(learner, *data), *others, steps=rows, tolerance=rounding(dtype, rows))
    (reading,) = best_times(lambda: loops.read_once(data[0].ravel()))
    return features, method, dtype, ours, plain / ours, jax[0] / ours if jax else "", ours / (reading / rows * 1e9)


def scattered(features, active, method, decay, dtype):
    rows = {0: 1_000_000, 0.9: 100_000, 0.99: 30_000}[decay]
    x, next_x, rewards, ratios = trajectory(rows, features, dtype, active)
    raw = [(matrix.indptr.view(np.uint32), matrix.indices.view(np.uint32), matrix.data) for matrix in (x, next_x)]
    learner = td.TD(ALPHA, trace_decay=decay) if method == "TD" else td.TDC(ALPHA, BETA, trace_decay=decay)
    loop = loops.sparse_traced if decay else loops.sparse_td if method == "TD" else loops.sparse_tdc
    last = (decay, method == "TDC") if decay else (ratios,)
    ours, plain = agreeing_times(
        fitting(learner, x, next_x, rewards, None if decay else ratios),
        lambda: loop(*np.zeros((2, features), dtype), *raw, rewards, *last),
        steps=rows,
        tolerance=10 * loops.TRACE_CUT if decay else rounding(dtype, rows),
        repeats=3 if decay else 7,
    )
    return features, active, f"{method}({decay})", dtype, ours, plain / ours


def many(features, dtype):
    rows, discounts = 2_000_000 // features, np.tile([0.75, 0.9, 0.95, 0.99], 250)
    states, rewards = trajectory(rows + 1, features, dtype)[0], np.random.default_rng(1).random((rows, 1000))
    ours, plain = agreeing_times(
        fitting(td.TD(ALPHA, trace_decay=0.9), states[:-1], states[1:], rewards, None, discounts),
        lambda: loops.many_td(states, rewards, discounts, 0.9),
        steps=rewards.size,
        tolerance=rounding(dtype, rows),
        repeats=3,
    )
    return features, dtype, ours, plain / ours


def least_squares(features, rows):
    data = trajectory(rows, features, "float64")

    def ours():
        learner = td.LSTD(0.9)
        return np.append(fitting(learner, *data)(), learner.rank)

    def numpy():
        return np.append(*loops.numpy_lstd(*data, 0.9))

    mine, theirs = agreeing_times(ours, numpy, steps=1e9, tolerance=1e-9, repeats=3)
    return features, rows, mine, theirs / mine, peak_megabytes(ours), peak_megabytes(numpy)


def peak_megabytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def every_method():
    """With default step sizes where a method has them, and λ = 0.5 where it has a trace."""
    inputs = [
        trajectory(50_000, 100, "float64"),
        trajectory(50_000, 100, "float32"),
        trajectory(50_000, 1000, "float64", 8),
    ]
    ends = np.arange(50_000) % 50 == 49
    for name, kind in sorted(all_methods().items()):
        settings = {"trace_decay": 0.5} if hasattr(kind, "trace_decay") else {}
        learner = kind(**settings | ({"step_size": ALPHA, "secondary_step_size": BETA} if name == "gtd-2008" else {}))
        interest, times = np.arange(50_000) % 2 if kind.paired else 1, []
        for x, next_x, rewards, _ in inputs:
            rows = 2000 if name == "recursive-lstd" else 50_000
            data = td.Transitions(x, rewards, next_x, 0.9, None, ends, None, 0.5, interest)[:rows]
            times += [best_times(lambda: learner.fit(data).weights, repeats=2)[0] / rows * 1e9]  # noqa: B023
        yield name, *times


def single_steps():
    x, learner = np.random.default_rng(0).random(8), td.TD(ALPHA, trace_decay=0.9)
    theirs = SwiftTDNonSparse(8, 0.9, 1e-3, 0.99, 1e-5, 0.1, 0.999, 1e-3, 1e-10)
    calls = (lambda: learner.step(x, 1.0, x, discount=DISCOUNT), lambda: theirs.step(x, 1.0))
    ours, other = best_times(*(functools.partial(timeit.timeit, call, number=100_000) for call in calls))
    return [("TD(0.9), 8 features", ours * 10, other / ours)]


if __name__ == "__main__":
    header = ["Features", "Method", "dtype", "ns a step", "× plain Numba", "× JAX scan", "Over one read of the data"]
    sizes = itertools.product((8, 30, 128, 1024, 3000, 16384), ("TD(0.9)", "TDC(0)"), DTYPES)
    print_table(header, (dense(*size) for size in sizes), "One dense learner")
    sizes = [*itertools.product([2**20], [32], ("TD", "TDC"), (0, 0.9, 0.99), DTYPES)]
    sizes += [(5000, 8, "TDC", 0, "float64"), (1000, 1, "TDC", 0, "float64")]
    header = ["Features", "Active", "Method", "dtype", "ns a step", "× plain Numba"]
    print_table(header, itertools.starmap(scattered, sizes), "One sparse learner")
    sizes = itertools.product((128, 1000, 1024), DTYPES)
    print_table(
        ["Features", "dtype", "ns an update", "× plain Numba"], itertools.starmap(many, sizes), "1,000 predictions"
    )
    header = ["Features", "Rows", "Seconds", "× NumPy", "Peak MB", "NumPy's peak MB"]
    sizes = [(256, 50_000), (256, 500_000), (1000, 30_000), (2048, 20_000)]
    print_table(header, itertools.starmap(least_squares, sizes), "Batch LSTD(0.9)")
    print_table(["`learner.step`", "µs a call", "× swifttd, given an array"], single_steps(), "One step from Python")
    header = ["Method", "100 dense, float64", "100 dense, float32", "8 active of 1,000"]
    print_table(header, every_method(), "Every method, in ns a step")
