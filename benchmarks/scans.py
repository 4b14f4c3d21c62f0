"""One learner, and a sweep, as a JAX `scan`: the other loops that a user would write."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from loops import ALPHA, BETA, DISCOUNT

from tdlab.engines.target import TARGET

# XLA reads this when it first compiles, and is then held to the instructions that Numba has.
if TARGET.name == "AVX2":
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_cpu_max_isa=AVX2"
jax.config.update("jax_enable_x64", True)
OPTIONS = {"xla_cpu_prefer_vector_width": 8 * TARGET.register_bytes}


def td(state, row):
    (w, z), (x, next_x, reward, ratio) = state, row
    z = ratio * (DISCOUNT * 0.9 * z + x)
    return (w + ALPHA * (reward + w @ (DISCOUNT * next_x - x)) * z, z), None


def tdc(state, row):
    (w, h), (x, next_x, reward, ratio) = state, row
    delta, h_x = reward + w @ (DISCOUNT * next_x - x), h @ x
    return (w + ALPHA * ratio * (delta * x - DISCOUNT * h_x * next_x), h + BETA * ratio * (delta - h_x) * x), None


def scan(method, x, next_x, rewards, ratios):
    """A job that gives the weights. Its data is already JAX's, and is one array of states, as ours is."""
    update, zeros = {"TD(0.9)": td, "TDC(0)": tdc}[method], jnp.zeros(x.shape[1], x.dtype)
    arrays = [jnp.asarray(array, x.dtype) for array in (np.vstack([x, next_x[-1:]]), rewards, ratios)]

    def learn(states, rewards, ratios):
        def step(state, row):
            t, reward, ratio = row
            return update(state, (states[t], states[t + 1], reward, ratio))

        return jax.lax.scan(step, (zeros, zeros), (jnp.arange(len(rewards)), rewards, ratios))[0][0]

    compiled = jax.jit(learn, compiler_options=OPTIONS)
    return lambda: np.asarray(compiled(*arrays))


def sweep_tdc(columns, lengths, target, floor, sizes, beta_ratio, decays, settings_axis):
    """TDC(λ) on principal axes, vmapped over the settings inside a scan over steps. With one λ they share a trace."""
    shared, columns = len(decays) == 1, list(map(jnp.asarray, columns))
    alphas, decays = np.repeat(sizes, len(decays)), decays[0] if shared else np.tile(decays, len(sizes))

    def update(w, h, z, total, alpha, decay, row):
        x, reward, next_x, discount, ratio, truncated = row
        z = ratio * (discount * decay * z + x)
        error = reward + jnp.sum(w * (discount * next_x - x))
        w = w + alpha * (error * z - discount * jnp.where(truncated, 1, 1 - decay) * jnp.sum(h * z) * next_x)
        h = h + beta_ratio * alpha * (error * z - ratio * jnp.sum(h * x) * x)
        return w, h, z, total + jnp.sqrt(jnp.sum((lengths * w - target) ** 2) + floor)

    axes = (settings_axis, settings_axis, None if shared else settings_axis, 0)
    update_all = jax.vmap(update, (*axes, 0, None if shared else 0, None), axes)

    def learn(order):
        rows = (*(column[order] for column in columns), jnp.arange(len(order)) == len(order) - 1)
        zeros = jnp.moveaxis(jnp.zeros((len(alphas), len(lengths))), 0, settings_axis)
        start = (zeros, zeros, jnp.zeros(len(lengths)) if shared else zeros, jnp.zeros(len(alphas)))
        return jax.lax.scan(lambda state, row: (update_all(*state, alphas, decays, row), None), start, rows)[0][-1]

    compiled = jax.jit(learn, compiler_options=OPTIONS)
    return lambda order: np.asarray(compiled(order)) / len(order)
