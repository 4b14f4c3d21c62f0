"""Sparse learners through the public interface, validation included, beside plain loops; and the slow corners."""

import itertools
import os
import subprocess
import sys
import tempfile
import time

import numba
import numpy as np
from scipy import sparse
from timing import print_table

import tdlab as td

DISCOUNT, ALPHA, BETA, TRACE_CUT = 0.99, 1e-4, 2e-4, 1e-5
AS_FLOAT = np.array([0.0, 1.0])  # Without AVX-512, a product with a flag compiles to a branch.
compiled = numba.njit(fastmath=True, cache=True, error_model="numpy")
inlined = numba.njit(fastmath=True, inline="always")


@inlined
def span(x, t):
    return range(np.uint64(x[0][t]), np.uint64(x[0][t + 1]))


@compiled
def plain_td(w, x, next_x, rewards, ratios):
    """TD(0), with unsigned indices and no checks."""
    (_, columns, values), (_, next_columns, next_values) = x, next_x
    real = w.dtype.type
    for t in range(len(rewards)):
        value = next_value = real(0)
        for k in span(x, t):
            value += w[columns[k]] * values[k]
        for k in span(next_x, t):
            next_value += w[next_columns[k]] * next_values[k]
        along = real(ALPHA * ratios[t] * (rewards[t] + DISCOUNT * next_value - value))
        for k in span(x, t):
            w[columns[k]] += along * values[k]
    return w


@compiled
def plain_tdc(table, x, next_x, rewards, ratios):
    """TDC(0), likewise, with w and h side by side."""
    (_, columns, values), (_, next_columns, next_values) = x, next_x
    assert table.shape[1] == 2
    real = table.dtype.type
    for t in range(len(rewards)):
        value = next_value = h_x = real(0)
        for k in span(x, t):
            value += table[columns[k], 0] * values[k]
            h_x += table[columns[k], 1] * values[k]
        for k in span(next_x, t):
            next_value += table[next_columns[k], 0] * next_values[k]
        delta = rewards[t] + DISCOUNT * next_value - value
        along, to_h = real(ALPHA * ratios[t] * delta), real(BETA * ratios[t] * (delta - h_x))
        back = real(ALPHA * ratios[t] * DISCOUNT * h_x)
        for k in span(x, t):
            table[columns[k], 0] += along * values[k]
            table[columns[k], 1] += to_h * values[k]
        for k in span(next_x, t):
            table[next_columns[k], 0] -= back * next_values[k]
    return table[:, 0]


def lazy_trace(corrected):
    """On-policy TD(λ), or TDC(λ) if `corrected`, with z = s·u and w = w̃ + c·u. A feature's numbers share a row.

    When s falls to the cut it is folded into the live features, and traces below the cut are dropped. The table is
    float64 for any input, since w̃ and c·u cancel to five digits.
    """
    width = 3 if corrected else 2

    @compiled
    def loop(table, x, next_x, rewards, decay):
        (_, columns, values), (_, next_columns, next_values) = x, next_x
        assert table.shape[1] == width
        live, count, fade = np.empty(len(table) + 1, np.uint32), 0, DISCOUNT * decay
        s, c, c_h, h_z, z_z = 1.0, 0.0, 0.0, 0.0, 0.0
        for t in range(len(rewards)):
            w_x = h_x = u_x = next_value = u_next = u_both = 0.0
            for k in span(x, t):
                w_x += table[columns[k], 0] * values[k]
                u_x += table[columns[k], 1] * values[k]
                h_x += table[columns[k], 2] * values[k] if corrected else 0.0
            for k in span(next_x, t):
                next_value += table[next_columns[k], 0] * next_values[k]
                u_next += table[next_columns[k], 1] * next_values[k]
            delta, h_x = rewards[t] + DISCOUNT * (next_value + c * u_next) - w_x - c * u_x, h_x + c_h * u_x
            s *= fade
            for k in span(x, t):
                i, added = columns[k], values[k] / s
                live[count] = i
                count += table[i, 1] == 0
                u_both += (2 * table[i, 1] + added) * values[k]
                table[i, 0] -= c * added
                table[i, 1] += added
                if corrected:
                    table[i, 2] -= c_h * added + BETA * h_x * values[k]
            c += ALPHA * delta * s
            if corrected:
                c_h, h_z, z_z = c_h + BETA * delta * s, fade * h_z + h_x, fade * fade * z_z + s * u_both
                for k in span(next_x, t):
                    table[next_columns[k], 0] -= ALPHA * DISCOUNT * (1 - decay) * h_z * next_values[k]
                h_z += BETA * (delta * z_z - h_x * s * (u_both - u_x))
            if s < TRACE_CUT or t == len(rewards) - 1:
                kept = 0
                for i in live[:count]:
                    u = table[i, 1]
                    table[i, 0] += c * u
                    if corrected:
                        table[i, 2] += c_h * u
                    stays = abs(s * u) > TRACE_CUT
                    table[i, 1], live[kept] = s * u * AS_FLOAT[np.uint64(stays)], i
                    kept += stays
                s, c, c_h, count = 1.0, 0.0, 0.0, kept
        return table[:, 0]

    return lambda size, *rest: loop(np.zeros((size, width)), *rest)


LAZY = {"TD": lazy_trace(False), "TDC": lazy_trace(True)}
PLAIN = {  # NumPy allocates, since it asks for huge pages and Numba does not.
    "TD": lambda size, x, *rest: plain_td(np.zeros(size, x[2].dtype), x, *rest),
    "TDC": lambda size, x, *rest: plain_tdc(np.zeros((size, 2), x[2].dtype), x, *rest),
}


def best_times(*jobs, repeats=5):
    """Each job's least processor time in seconds, taking turns."""
    times = np.empty((repeats, len(jobs)))
    for turn, (at, job) in itertools.product(range(repeats), enumerate(jobs)):
        start = time.process_time()
        job()
        times[turn, at] = time.process_time() - start
    return times.min(axis=0)


def trajectory(rows, features, active, dtype="float64"):
    """x, x', rewards and ratios. With no number of active features, the rows are dense."""
    rng = np.random.default_rng(0)
    if active:
        columns = rng.integers(features, size=(rows + 1) * active, dtype=np.int32)
        starts = np.arange(rows + 2, dtype=np.int32) * active
        states = sparse.csr_array((np.ones(len(columns), dtype), columns, starts), (rows + 1, features))
    else:
        states = rng.random((rows + 1, features), dtype) / features**0.5
    return states[:-1], states[1:], rng.random(rows), rng.uniform(0.9, 1.1, rows)


def sides(features, active, method, decay, dtype):
    """The number of rows, and tdlab and the loop as functions that learn from them."""
    rows = min(1_000_000, 8_000_000 // active)
    x, next_x, rewards, ratios = trajectory(rows, features, active, dtype)
    raw = [(matrix.indptr.view(np.uint32), matrix.indices.view(np.uint32), matrix.data) for matrix in (x, next_x)]
    learner = td.TD(ALPHA, trace_decay=decay) if method == "TD" else td.TDC(ALPHA, BETA, trace_decay=decay)
    loop, last = (LAZY[method], decay) if decay else (PLAIN[method], ratios)
    return (
        rows,
        lambda: learner.fit(td.Transitions(x, rewards, next_x, DISCOUNT, None if decay else ratios)).weights,
        lambda: loop(features, *raw, rewards, last),
    )


def compare(features, active, method, decay, dtype="float64"):
    rows, ours, theirs = sides(features, active, method, decay, dtype)
    answer, tolerance = ours(), 10 * TRACE_CUT if decay else 10 * np.finfo(dtype).eps * rows**0.5
    np.testing.assert_allclose(theirs(), answer, rtol=0, atol=tolerance * np.abs(answer).max())
    mine, other = best_times(ours, theirs) / rows * 1e9
    return features, active, f"{method}({decay})", dtype, mine, other, other / mine


def slow_corners():
    """Episodes have 50 steps unless the row says that there is only one."""
    rows = 20_000
    inputs = [trajectory(rows, 100, 0), trajectory(rows, 1000, 1), trajectory(rows, 1000, 8)]
    for label, learner, length in (
        ("TD(0), for scale", td.TD(ALPHA), 50),
        ("NStepTD, n = 4", td.NStepTD(ALPHA), 50),
        ("NStepTD, n = 16", td.NStepTD(ALPHA, n=16), 50),
        ("GradientMC", td.GradientMC(ALPHA), 50),
        ("LSTD(0)", td.LSTD(), 50),
        ("LSTD(0.5)", td.LSTD(0.5), 50),
        ("LSTD(0.9)", td.LSTD(0.9), 50),
        ("LSTD(0.9), one episode", td.LSTD(0.9), rows),
    ):
        ends = np.arange(rows) % length == length - 1
        batches = (td.Transitions(x, rewards, next_x, 0.9, None, ends) for x, next_x, rewards, _ in inputs)
        jobs = [lambda data=data, learner=learner: learner.fit(data) for data in batches]
        yield label, *best_times(*jobs, repeats=2) / rows * 1e9


def first_answers():
    """A new process, with an empty kernel cache and then again."""
    rows = "x = scipy.sparse.eye_array(9); data = td.Transitions(x, [1] * 9, x, 0.9)"
    for label, job in (
        ("Sparse TD(0.9)", f"{rows}; td.TD(0.1, trace_decay=0.9).fit(data)"),
        ("A small sweep", "td.sweep('collision', 'td', steps=100, runs=2, step_size=[0.01, 0.1])"),
    ):
        command, seconds = [sys.executable, "-c", f"import scipy.sparse, tdlab as td; {job}"], []
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(2):
                start = time.perf_counter()
                subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": folder}, check=True)
                seconds.append(time.perf_counter() - start)
        yield label, *seconds


SHAPES, METHODS = [(2**20, 32), (5000, 8), (1000, 1)], ("TD", "TDC")
TRACED = [(*shape, method, decay) for shape in SHAPES for method in METHODS for decay in (0.9, 0.99)]
UNTRACED = [(*shape, method, 0) for shape in SHAPES for method in METHODS]
UNTRACED += [(*SHAPES[0], method, 0, "float32") for method in METHODS]

if __name__ == "__main__":
    header = ["Features", "Active", "Method", "dtype", "ns a step", "The loop's"]
    print_table([*header, "× lazy-trace loop"], itertools.starmap(compare, TRACED), "Sparse, with traces")
    print_table([*header, "× plain loop"], itertools.starmap(compare, UNTRACED), "Sparse, λ = 0")
    header = ["`fit`", "100 dense", "One-hot of 1,000", "8 active of 1,000"]
    print_table(header, slow_corners(), "Slow corners, in ns a row")
    print_table(["Job", "Cold cache", "Warm cache"], first_answers(), "Seconds to a first answer")
