"""How often the default intervals hold the truth, and the verdict is right, over many simulated logs.

Needs pandas and Gymnasium, and for the classic suite `pip install --no-deps icu-sepsis`. The exit status is 1 if a
target is missed. For a ranking, intervals hold if all do at once, a verdict is wrong if any is, and the other figures
are over all its policies. A refused log, or an absent interval, counts as not holding and as infinitely wide.
Segments are scored as a ranking's policies are, except those that are too small to get an interval. "Differ" is how
often the test of segments rejects at 5%.
"""

import argparse
import contextlib
import functools
import hashlib
import importlib
import json
import multiprocessing
import os
import sys
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import print_table

import tdlab as td

TRUTHS = Path(__file__).resolve().parents[1] / "build" / "truths"
VARIANTS = {
    "given": (True, False),
    "given-inert": (True, True),
    "absent": (False, False),
    "absent-inert": (False, True),
}
HEADER = [
    *("World", "Kind", "Propensities", "True gain", "Gain holds", "Value holds", "No interval", "Wrong verdict"),
    *("Right verdict", "Gain bias", "Gain RMSE", "Value RMSE", "Gain width", "Value width", "Differ"),
    *("Seconds", "Misses"),
]
LEAST_COVERAGE, LEAST_OVERALL_COVERAGE, MOST_WRONG = 0.9, 0.93, 0.05
SIGNS = {"better": 1, "worse": -1, "cannot tell": 0}
ABSENT = np.nan, np.nan
FEWEST_IN_SEGMENT = 10


class Cell(NamedTuple):
    row: list
    gain_holds: float
    value_holds: float
    missed: bool


def worlds_of(suite):
    return importlib.import_module(f"worlds.{suite}").WORLDS


def truth(suite, world, inert):
    """By segment, or for "" if there are none. Kept on disk until a module that defines the world changes."""
    modules = {"simulators", f"worlds.{suite}", *(parent.__module__ for parent in type(world).__mro__[:-1])}
    source = b"".join(Path(importlib.import_module(name).__file__).read_bytes() for name in sorted(modules))
    path = TRUTHS / f"{suite}-{world.name}-{inert:d}-{hashlib.sha256(source).hexdigest()[:16]}.json"
    if not path.exists():
        TRUTHS.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(world.truths_by_segment(inert) if world.by else {"": world.truth(inert)}))
        draft.replace(path)
    return json.loads(path.read_text())


def evaluate_log(suite, name, variant, questions, seed):
    """The seconds taken, the p-value of the segments, and a row of `figures` for each policy and segment."""
    world = worlds_of(suite)[name]
    frame, keywords, policy = world.sample(np.random.default_rng([zlib.crc32(name.encode()), seed]), *VARIANTS[variant])
    start = time.perf_counter()
    try:
        answer = td.evaluate(td.read_log(frame, **keywords), policy, **world.question())
    except td.InputError:
        return time.perf_counter() - start, np.nan, [[np.nan] * 6 + [0, False]] * len(questions)
    except Exception as error:
        error.add_note(f"In {name}, variant {variant}, with seed {seed}.")
        raise
    results = {each.policy: each for each in answer} if isinstance(policy, dict) else {questions[0][0]: answer}
    rows = [
        figures(results[name].segments.get(label) if world.by else results[name], world) for name, label in questions
    ]
    chance = next(iter(results.values())).segments_p_value
    return time.perf_counter() - start, np.nan if chance is None else chance, rows


def figures(r, world):
    """The gain and its bounds, the value and its bounds, the verdict, and whether it is excused from having any."""
    if r is None or (world.by and r.interval is None and r.diagnostics.episodes < FEWEST_IN_SEGMENT):
        return [np.nan] * 6 + [0, True]
    return [r.difference, *(r.difference_interval or ABSENT), r.value, *(r.interval or ABSENT), SIGNS[r.verdict], False]


def accuracy(truths, excused, estimate, low, high):
    """Coverage, bias, RMSE and median width, from arrays of [log, policy]."""
    holds = (excused | ((low - 1e-9 <= truths) & (truths <= high + 1e-9))).all(axis=1).mean()
    errors = (estimate - truths)[~np.isnan(estimate)]
    bias, rmse = (errors.mean(), np.sqrt(np.mean(errors**2))) if errors.size else ABSENT
    return holds, bias, rmse, np.median(np.where(np.isnan(low), np.inf, high - low)[~excused])


def summarise(world, variant, logged, values, outcomes):
    propensities, inert = VARIANTS[variant]
    seconds, chances, answers = zip(*outcomes, strict=True)
    gain, value, (verdict, excused) = np.split(np.moveaxis(np.array(answers, float), -1, 0), [3, 6])
    gains, excused, differ = values - logged, excused > 0, np.mean(np.array(chances) < 0.05) if world.by else np.nan
    gain_holds, gain_bias, gain_rmse, gain_width = accuracy(gains, excused, *gain)
    value_holds, _, value_rmse, value_width = accuracy(values, excused, *value)
    absent = (np.isnan([gain[1], value[1]]) & ~excused).any(axis=(0, 2)).mean()
    wrong = ((verdict != 0) & (verdict != np.sign(gains))).any(axis=1).mean()
    right = (verdict * gains > 0).mean() if gains.any() else np.nan

    met = {"gain": gain_holds >= LEAST_COVERAGE, "value": value_holds >= LEAST_COVERAGE, "wrong": wrong <= MOST_WRONG}
    if inert:
        met["differ"] = not differ > MOST_WRONG
    else:
        met |= {"RMSE": not round(value_rmse, 3) > world.most_rmse, "right": not right < world.least_right}
    row = [
        *(world.name, str(world.kind), ("given" if propensities else "absent") + ", inert" * inert),
        " to ".join(f"{end:.3g}" for end in sorted({gains.min(), gains.max()})),
        *(shown(100 * share, "{:.3g}%") for share in (gain_holds, value_holds, absent, wrong, right)),
        shown(gain_bias, "{:+.2g}"),
        *map(shown, (gain_rmse, value_rmse, gain_width, value_width)),
        shown(100 * differ, "{:.3g}%"),
        f"{np.median(seconds):.2f}",
        ", ".join(f"**{goal}**" for goal, passed in met.items() if not passed),
    ]
    return Cell(row, gain_holds, value_holds, not all(met.values()))


def shown(number, form="{:.3g}"):
    return form.format(number) if np.isfinite(number) else "-"


def study(suite, cells, seeds, apply):
    for world, variant in cells:
        truths = {
            (name, label): (values.get(world.baseline, logged), value)
            for label, (logged, values) in truth(suite, world, inert=VARIANTS[variant][1]).items()
            for name, value in values.items()
            if name != world.baseline
        }
        outcomes = apply(functools.partial(evaluate_log, suite, world.name, variant, list(truths)), seeds)
        yield summarise(world, variant, *np.transpose(list(truths.values())), outcomes)


@contextlib.contextmanager
def mapper(workers):
    if workers == 1:
        yield map
        return
    # Spawned workers load their BLAS afresh, and so obey these.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        yield pool.map


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", default="tuning", help="a module of benchmarks/worlds, such as tuning or classic")
    parser.add_argument("--worlds", nargs="+", default=["*"], help="names or globs")
    parser.add_argument(
        "--variants",
        nargs="+",
        choices=VARIANTS,
        default=list(VARIANTS),
        help="propensities are given or absent; in an inert twin, actions change nothing",
    )
    parser.add_argument("--logs", type=int, default=100, help="logs in a cell")
    parser.add_argument("--first-seed", type=int, default=0, help="change it for logs not seen before")
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="processes")
    options = parser.parse_args()

    worlds = worlds_of(options.suite)
    chosen = [
        (world, variant)
        for name, world in worlds.items()
        for variant in options.variants
        if VARIANTS[variant] in world.variants and any(fnmatch(name, glob) for glob in options.worlds)
    ]
    if not chosen:
        parser.error(f"No cell matches. The suite has {', '.join(worlds)}.")
    seeds, cells = range(options.first_seed, options.first_seed + options.logs), []

    def rows(apply):
        for cell in study(options.suite, chosen, seeds, apply):
            cells.append(cell)
            yield cell.row

    with mapper(options.workers) as apply:
        print_table(HEADER, rows(apply))
    gain, value = np.mean([(cell.gain_holds, cell.value_holds) for cell in cells], axis=0)
    missed = sum(cell.missed for cell in cells)
    print(
        f"Overall, the gain's interval holds {gain:.1%} and the value's {value:.1%} "
        f"(target {LEAST_OVERALL_COVERAGE:.0%}). {missed} of {len(cells)} cells miss a target."
    )
    return bool(missed or min(gain, value) < LEAST_OVERALL_COVERAGE)


if __name__ == "__main__":
    sys.exit(main())
