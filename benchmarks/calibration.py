"""How often the default interval holds the truth, and the verdict is right, over many simulated logs.

Needs pandas, Gymnasium and `pip install --no-deps icu-sepsis`. The exit status is 1 if a cell misses a target.
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from simulators import TASKS
from timing import print_table

import tdlab as td

TARGETS = ("near", "far")
HEADER = [
    *("Task", "Target", "Episodes", "Truth", "Logged", "Holds", "No interval", "Wrong verdict", "Right verdict"),
    *("Bias", "RMSE", "Width", "Doubly robust width", "Misses"),
]
# The most RMSE and median width allowed on ICU-Sepsis at 5,000 episodes.
TIGHTNESS = {"near": (0.010, 0.045), "far": (0.018, 0.08)}


@functools.cache
def task_named(name):
    return TASKS[name]()


def true_value(name, policy):
    return float(task_named(name).value(policy))


def evaluate_log(name, episodes, targets, seed):
    """One log's evaluation of each target. The log depends on the task, its size and the seed alone."""
    task = task_named(name)
    arguments = task.log(episodes, np.random.default_rng([zlib.crc32(name.encode()), episodes, seed]))
    results = []
    for frame, columns, policy in map(arguments, targets):
        try:
            results.append(td.evaluate(td.read_log(frame, **columns), policy=policy, discount=task.discount))
        except Exception as error:
            error.add_note(f"In {name}, with {episodes} episodes and seed {seed}.")
            raise
    return results


def median_width(intervals):
    """An absent interval counts as infinitely wide."""
    return np.median([np.inf if interval is None else interval[1] - interval[0] for interval in intervals])


def summarise(name, target, episodes, truth, logged, results):
    """A row of the table. "Holds" is a share of the intervals that were given; the other shares are of all logs."""
    given = [result.interval for result in results if result.interval is not None]
    holds = np.mean([low - 1e-9 <= truth <= high + 1e-9 for low, high in given]) if given else None
    correct, incorrect = ("better", "worse") if truth > logged else ("worse", "better")
    right, wrong = (np.mean([result.verdict == verdict for result in results]) for verdict in (correct, incorrect))
    errors = np.array([result.value for result in results]) - truth
    rmse = np.sqrt(np.mean(errors**2))
    width = median_width(result.interval for result in results)
    robust_width = median_width(result.estimates["doubly robust"].interval for result in results)

    met = {"coverage": holds is None or holds >= 0.9, "wrong verdicts": wrong <= 0.05}
    if episodes == 5000 and target == "near":
        met["width against doubly robust"] = width <= 2 * robust_width < np.inf
    if episodes == 5000 and name == "icu-sepsis":
        most_rmse, most_width = TIGHTNESS[target]
        met |= {"RMSE": rmse <= most_rmse, "width": width <= most_width, "right verdicts": right >= 0.8}
    shares = holds, 1 - len(given) / len(results), wrong, right
    return [
        *(name, target, episodes, f"{truth:.4g}", f"{logged:.4g}"),
        *("-" if share is None else f"{100 * share:.3g}%" for share in shares),
        f"{errors.mean():+.2g}",
        *(f"{size:.3g}" if np.isfinite(size) else "-" for size in (rmse, width, robust_width)),
        ", ".join(f"**{goal}**" for goal, passed in met.items() if not passed),
    ]


def study(pool, options):
    seeds = range(options.first_seed, options.first_seed + options.logs)
    for name in options.tasks:
        logged, *truths = pool.map(functools.partial(true_value, name), ["logging", *options.targets])
        for episodes in options.sizes:
            by_log = pool.map(functools.partial(evaluate_log, name, episodes, options.targets), seeds)
            for target, truth, results in zip(options.targets, truths, zip(*by_log, strict=True), strict=True):
                yield summarise(name, target, episodes, truth, logged, results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[200, 1000, 5000], help="episodes in a log")
    parser.add_argument("--logs", type=int, default=100, help="logs in a cell")
    parser.add_argument("--first-seed", type=int, default=0, help="change it for logs not seen before")
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="processes")
    options = parser.parse_args()

    # Spawned workers load their BLAS afresh, and so obey these.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        shown, rows = itertools.tee(study(pool, options))
        print_table(HEADER, shown)
    misses = [row[-1] for row in rows]
    print(f"{sum(map(bool, misses))} of {len(misses)} cells miss a target.")
    return any(misses)


if __name__ == "__main__":
    sys.exit(main())
