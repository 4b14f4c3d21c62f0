"""A sweep that measures its error at every step, beside the same in JAX; and the gain from more cores.

Needs JAX 0.12 or later, and so Python 3.12. Run as `python benchmarks/sweeps.py`.
"""

import functools
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from timing import best_times, print_table

import tdlab as td
from tdlab.sweeps.plan import run_seed

jax.config.update("jax_enable_x64", True)

STEPS, MOST_RUNS, RATIO = 20_000, 32, 2.0
CORES = len(os.sched_getaffinity(0))


def task_with(feature_count, basis=None):
    rng, states = np.random.default_rng(feature_count), 2 * feature_count
    moves, rewards = rng.dirichlet(np.ones(states), (states, 2)), rng.normal(size=(states, 2))
    features = rng.normal(size=(states, feature_count)) / feature_count**0.5
    features = features if basis is None else features @ basis
    return td.Task(moves, rewards, features, target=[0.6, 0.4], behavior=[0.5, 0.5], discount=0.9)


def jax_sweep(task, sizes, decays, settings_axis, measure):
    """TDC(λ), vmapped over the settings inside a scan over steps. Each core draws and learns whole runs.

    The steps come from tdlab's sampler, and with one λ all settings share a trace. The "axes" measure also borrows
    tdlab's change of basis, in which the error costs O(d).
    """
    matrix, target, floor = task.error_form()
    if measure == "axes":
        left, lengths, basis = np.linalg.svd(matrix)
        task, target = task_with(len(basis), basis.T), left.T @ target
    shared = len(decays) == 1
    alphas, decays = np.repeat(sizes, len(decays)), decays[0] if shared else np.tile(decays, len(sizes))

    def update(w, h, z, total, alpha, decay, row):
        x, reward, next_x, discount, ratio, truncated = row
        z = ratio * (discount * decay * z + x)
        error = reward + jnp.sum(w * (discount * next_x - x))
        w = w + alpha * (error * z - discount * jnp.where(truncated, 1, 1 - decay) * jnp.sum(h * z) * next_x)
        h = h + RATIO * alpha * (error * z - ratio * jnp.sum(h * x) * x)
        values = lengths * w if measure == "axes" else matrix @ w if measure == "product" else jnp.sum(matrix * w, 1)
        return w, h, z, total + jnp.sqrt(jnp.sum((values - target) ** 2) + floor)

    axes = (settings_axis, settings_axis, None if shared else settings_axis, 0)
    update_all = jax.vmap(update, (*axes, 0, None if shared else 0, None), axes)

    stock = next(task.draws(STEPS)).stock
    columns = list(map(jnp.asarray, (stock.features, stock.rewards, stock.next_features, stock.discount, stock.ratios)))

    @functools.partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})
    def learn(order):
        last = jnp.arange(len(order)) == len(order) - 1
        rows = (*(column[order] for column in columns), last)
        zeros = jnp.moveaxis(jnp.zeros((len(alphas), matrix.shape[1])), 0, settings_axis)
        start = (zeros, zeros, jnp.zeros(matrix.shape[1]) if shared else zeros, jnp.zeros(len(alphas)))
        return jax.lax.scan(lambda state, row: (update_all(*state, alphas, decays, row), None), start, rows)[0][-1]

    def run(number):
        return np.asarray(learn(next(task.draws(STEPS, run_seed(0, number), rows=STEPS)).order)) / STEPS

    def sweep(runs):
        with ThreadPoolExecutor(CORES) as pool:
            return np.mean(list(pool.map(run, range(runs))), axis=0)

    return sweep


def compare(feature_count, decay_count):
    task, sizes = task_with(feature_count), np.geomspace(2**-12, 2**-4, 32)
    decays, runs = np.linspace(0.5, 0.9, decay_count), MOST_RUNS // decay_count
    grids = {"step_size": sizes, "trace_decay": decays, "secondary_ratio": RATIO}
    ours = functools.partial(td.sweep, task, "tdc", steps=STEPS, runs=runs, every=1, **grids)

    def quickest(*measures):
        layouts = [jax_sweep(task, sizes, decays, *layout) for layout in itertools.product((0, 1), measures)]
        trials = best_times(*(functools.partial(sweep, CORES) for sweep in layouts), repeats=3)
        theirs = functools.partial(layouts[np.argmin(trials)], runs)
        np.testing.assert_allclose(ours()["mean_error"], theirs(), rtol=1e-10)
        return theirs

    with ThreadPoolExecutor(1) as one:
        own, *others = best_times(ours, quickest("product", "sum"), quickest("axes"), lambda: ours(executor=one))
    each = 1e9 / (STEPS * runs * len(sizes) * decay_count)
    shape = f"32 × {decay_count} × {runs}"
    return feature_count, shape, own * each, *(time / own for time in others)


if __name__ == "__main__":
    header = ["Features", "α × λ × runs", "ns an update", "× JAX", "× JAX on principal axes", "Gain over one thread"]
    print_table(
        header, itertools.starmap(compare, itertools.product((6, 8, 16, 32), (1, 8))), f"Sweeps on {CORES} cores"
    )
