"""One learner as a JAX `scan`: the other loop that a user would write."""

import jax
import jax.numpy as jnp
import numpy as np
from loops import ALPHA, BETA, DISCOUNT

jax.config.update("jax_enable_x64", True)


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

    compiled = jax.jit(learn, compiler_options={"xla_cpu_prefer_vector_width": 512})
    return lambda: np.asarray(compiled(*arrays))
