"""The dense kernels through the public interface, validation included, beside baselines that give the same answer.

Run as `python benchmarks/kernels.py [many] [dense] [sweeps] [lstd]`. Both sides get one thread, and are timed in CPU
time. For AVX2 on a processor with AVX-512, set `NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES= OPENBLAS_CORETYPE=Haswell`.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import functools
import importlib.util
import itertools
import platform
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loops
import numpy as np
from llvmlite import binding
from loops import ALPHA, BETA, DISCOUNT
from timing import best_times, print_table

import tdlab as td
from tdlab.engines.target import TARGET
from tdlab.sweeps.plan import run_seed

scans = importlib.import_module("scans") if importlib.util.find_spec("jax") else None
JAX = ["× JAX"] if scans else []
DTYPES, NUMBERS = ("float64", "float32"), 32_000_000
SWEEP_STEPS, SWEEP_RUNS, BETA_RATIO = 20_000, 16, 2.0


@functools.lru_cache(maxsize=1)
def trajectory(rows, features, dtype):
    """x, x', rewards and ratios. The ratios' product neither dies out nor blows up."""
    rng = np.random.default_rng(0)
    states = rng.random((rows + 1, features), dtype)
    states /= features**0.5
    return states[:-1], states[1:], rng.random(rows), rng.uniform(0.9, 1.1, rows)


def fitting(learner, x, next_x, rewards, ratios, discount=DISCOUNT):
    return lambda: learner.fit(td.Transitions(x, rewards, next_x, discount, ratios)).weights


def compared(ours, *others, tolerance, repeats):
    """Our seconds, and each baseline's time over ours. The first turn also shows that they all give our answer."""
    answers = {}
    jobs = [lambda job=job: answers.update({job: job()}) for job in (ours, *others)]
    own, *theirs = best_times(*jobs, repeats=repeats, clock=time.process_time)
    for other in others:
        np.testing.assert_allclose(answers[other], answers[ours], rtol=0, atol=tolerance * np.abs(answers[ours]).max())
    return own, [seconds / own for seconds in theirs]


def rounding(dtype, rows):
    return 10 * np.finfo(dtype).eps * rows**0.5


def many(features, dtype):
    rows, discounts = 2_000_000 // features, np.tile([0.75, 0.9, 0.95, 0.99], 250)
    states, rewards = trajectory(rows + 1, features, dtype)[0], np.random.default_rng(1).random((rows, 1000))
    blocks = (loops.numpy_block, loops.blas_block, loops.shared_trace_block)
    own, ratios = compared(
        fitting(td.TD(ALPHA, trace_decay=0.9), states[:-1], states[1:], rewards, None, discounts),
        *(functools.partial(loops.many_td, block, states, rewards, discounts, 0.9) for block in blocks),
        tolerance=rounding(dtype, rows),
        repeats=3,
    )
    return features, dtype, own / rewards.size * 1e9, 4e-9 * features * rewards.size / own, *ratios, min(ratios)


def dense(features, dtype, method):
    rows = min(1_000_000, NUMBERS // features)
    data = trajectory(rows, features, dtype)
    learner, loop = {
        "TD(0.9)": (td.TD(ALPHA, trace_decay=0.9), loops.dense_td),
        "TDC(0)": (td.TDC(ALPHA, BETA), loops.dense_tdc),
    }[method]
    others = [lambda: loop(*np.zeros((2, features), dtype), *data, learner.trace_decay)]
    others += [scans.scan(method, *data)] if scans and features >= 1000 else []
    own, ratios = compared(fitting(learner, *data), *others, tolerance=rounding(dtype, rows), repeats=5)
    (reading,) = best_times(lambda: loops.read_once(data[0].ravel()), repeats=3, clock=time.process_time)
    blank = [""] * (1 + len(JAX) - len(ratios))
    return features, dtype, method, own / rows * 1e9, own / reading, *ratios, *blank, min(ratios)


def sweep(features, decay_count):
    """Every side draws its rows with tdlab's sampler, learns on principal axes, and measures the error at each step."""
    rng, states = np.random.default_rng(features), 2 * features
    moves, rewards = rng.dirichlet(np.ones(states), (states, 2)), rng.normal(size=(states, 2))
    table = rng.normal(size=(states, features)) / features**0.5
    task = td.Task(moves, rewards, table, target=[0.6, 0.4], behavior=[0.5, 0.5], discount=0.9)
    sizes, decays, runs = np.geomspace(2**-12, 2**-4, 32), np.linspace(0.5, 0.9, decay_count), SWEEP_RUNS // decay_count
    grids = {"step_size": sizes, "trace_decay": decays, "secondary_ratio": BETA_RATIO}

    matrix, target, floor = task.error_form()
    left, lengths, axes = np.linalg.svd(matrix)
    rows = next(task.draws(SWEEP_STEPS)).table.projected(axes.T)
    columns = [np.array(each) for each in (rows.features, rows.rewards, rows.next_features, rows.discount, rows.ratios)]
    shared = (lengths, left.T @ target, floor, sizes, BETA_RATIO)

    def in_numba(order):
        learn = loops.sweep_tdc(len(sizes))
        return np.column_stack([learn(order.view(np.uint64), *columns, *shared, decay) for decay in decays]).ravel()

    def over_runs(learn):
        orders = (next(task.draws(SWEEP_STEPS, run_seed(0, run), rows=SWEEP_STEPS)).order for run in range(runs))
        return np.mean(list(map(learn, orders)), axis=0)

    learns = [in_numba] + [scans.sweep_tdc(columns, *shared, decays, axis) for axis in (0, 1) if scans]
    with ThreadPoolExecutor(1) as one:
        own, (loop, *layouts) = compared(
            lambda: td.sweep(task, "tdc", steps=SWEEP_STEPS, runs=runs, every=1, executor=one, **grids)["mean_error"],
            *(functools.partial(over_runs, learn) for learn in learns),
            tolerance=1e-10,
            repeats=3,
        )
    ratios, updates = [loop, min(layouts)] if layouts else [loop], SWEEP_STEPS * SWEEP_RUNS * len(sizes)
    return features, f"32 × {decay_count} × {runs}", own / updates * 1e9, *ratios, min(ratios)


def least_squares(features, rows):
    data = trajectory(rows, features, "float64")

    def ours():
        learner = td.LSTD(0.9)
        return np.append(fitting(learner, *data)(), learner.rank)

    own, (ratio,) = compared(ours, lambda: np.append(*loops.numpy_lstd(*data, 0.9)), tolerance=1e-9, repeats=2)
    return features, rows, own, 3e-9 * rows * features**2 / own, ratio


def processor():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{named[1] if named else platform.processor()} ({binding.get_host_cpu_name()})"


TABLES = {
    "many": (
        "1,000 predictions",
        [
            "Features",
            "dtype",
            "ns an update",
            "GFLOP/s",
            "× NumPy blocks",
            "× BLAS in place",
            "× shared trace",
            "× best",
        ],
        itertools.starmap(many, itertools.product((128, 900), DTYPES)),
    ),
    "dense": (
        "One dense learner",
        ["Features", "dtype", "Method", "ns a step", "Over one read of the data", "× plain Numba", *JAX, "× best"],
        itertools.starmap(dense, itertools.product((8, 30, 128, 1024, 3000, 16384), DTYPES, ("TD(0.9)", "TDC(0)"))),
    ),
    "sweeps": (
        "Sweeps of TDC(λ)",
        ["Features", "α × λ × runs", "ns an update", "× Numba across settings", *JAX, "× best"],
        itertools.starmap(sweep, itertools.product((6, 16, 32), (1, 8))),
    ),
    "lstd": (
        "Batch LSTD(0.9)",
        ["Features", "Rows", "Seconds", "GFLOP/s", "× NumPy"],
        itertools.starmap(least_squares, [(32, 500_000), (256, 50_000), (1000, 20_000), (2048, 10_000)]),
    ),
}

if __name__ == "__main__":
    blas = os.environ.get("OPENBLAS_CORETYPE") or "its own choice of"
    print(f"One core of {processor()}, compiled for {TARGET.name}. OpenBLAS uses {blas} kernels.\n")
    for title, header, rows in map(TABLES.get, sys.argv[1:] or TABLES):
        print_table(header, rows, title)
