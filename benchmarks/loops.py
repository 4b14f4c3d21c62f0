"""The loops that a Numba user would write: the baselines."""

import numba
import numpy as np

DISCOUNT, ALPHA, BETA, TRACE_CUT = 0.99, 1e-4, 2e-4, 1e-5
compiled = numba.njit(fastmath=True, cache=True)


@compiled
def dense_td(w, z, x, next_x, rewards, ratios, decay):
    real = x.dtype.type
    for t in range(len(x)):
        change = real(0)
        for i in range(len(w)):
            change += w[i] * (real(DISCOUNT) * next_x[t, i] - x[t, i])
        along, kept, ratio = real(ALPHA * (rewards[t] + change)), real(DISCOUNT * decay), real(ratios[t])
        for i in range(len(w)):
            z[i] = ratio * (kept * z[i] + x[t, i])
            w[i] += along * z[i]
    return w


@compiled
def dense_tdc(w, h, x, next_x, rewards, ratios, decay):
    """At λ = 0, with no trace."""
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


@numba.njit(fastmath=True, inline="always")
def dot(vector, x, t):
    starts, columns, values = x
    total = values.dtype.type(0)
    for k in range(starts[t], starts[t + 1]):
        total += vector[columns[k]] * values[k]
    return total


@numba.njit(fastmath=True, inline="always")
def add(vector, amount, x, t):
    starts, columns, values = x
    amount = values.dtype.type(amount)
    for k in range(starts[t], starts[t + 1]):
        vector[columns[k]] += amount * values[k]


@compiled
def sparse_td(w, h, x, next_x, rewards, ratios):
    for t in range(len(rewards)):
        add(w, ALPHA * ratios[t] * (rewards[t] + DISCOUNT * dot(w, next_x, t) - dot(w, x, t)), x, t)
    return w


@compiled
def sparse_tdc(w, h, x, next_x, rewards, ratios):
    (starts, columns, values), real = x, w.dtype.type
    for t in range(len(rewards)):
        value = h_x = real(0)
        for k in range(starts[t], starts[t + 1]):
            value += w[columns[k]] * values[k]
            h_x += h[columns[k]] * values[k]
        delta = rewards[t] + DISCOUNT * dot(w, next_x, t) - value
        along, to_h = real(ALPHA * ratios[t] * delta), real(BETA * ratios[t] * (delta - h_x))
        for k in range(starts[t], starts[t + 1]):
            w[columns[k]] += along * values[k]
            h[columns[k]] += to_h * values[k]
        add(w, -ALPHA * ratios[t] * DISCOUNT * h_x, next_x, t)
    return w


@compiled
def sparse_traced(w, h, x, next_x, rewards, decay, corrected):
    """On-policy TD(λ), or TDC(λ) if `corrected`. The trace is the last rows themselves, until it falls to the cut."""
    (starts, columns, values), real = x, w.dtype.type
    length = int(np.log(TRACE_CUT) / np.log(DISCOUNT * decay)) + 1
    fading = (DISCOUNT * decay) ** np.arange(length)
    for t in range(len(rewards)):
        delta, ages = rewards[t] + DISCOUNT * dot(w, next_x, t) - dot(w, x, t), range(min(length, t + 1))
        if not corrected:
            for age in ages:
                add(w, ALPHA * delta * fading[age], x, t - age)
            continue
        h_x, h_z = dot(h, x, t), 0.0
        for age in ages:
            h_z += fading[age] * dot(h, x, t - age)
        for age in ages:
            along, to_h = real(ALPHA * delta * fading[age]), real(BETA * delta * fading[age])
            for k in range(starts[t - age], starts[t - age + 1]):
                w[columns[k]] += along * values[k]
                h[columns[k]] += to_h * values[k]
        add(w, -ALPHA * DISCOUNT * (1 - decay) * h_z, next_x, t)
        add(h, -BETA * h_x, x, t)
    return w


@compiled
def many_td(x, rewards, discounts, decay):
    """TD(λ) for each column of rewards, a step at a time."""
    real, shape = x.dtype.type, (rewards.shape[1], x.shape[1])
    weights, traces = np.zeros(shape, x.dtype), np.zeros(shape, x.dtype)
    for t in range(len(rewards)):
        now, then = x[t], x[t + 1]
        for k in range(len(weights)):
            w, z, discount, change = weights[k], traces[k], real(discounts[k]), real(0)
            for i in range(len(w)):
                change += w[i] * (discount * then[i] - now[i])
            along, kept = real(ALPHA * (rewards[t, k] + change)), real(discount * decay)
            for i in range(len(w)):
                z[i] = kept * z[i] + now[i]
                w[i] += along * z[i]
    return weights.T


@compiled
def traces_of(x, ratios, decay):
    z = np.empty(x.shape)
    z[0] = ratios[0] * x[0]
    for t in range(1, len(x)):
        for i in range(x.shape[1]):
            z[t, i] = ratios[t] * (DISCOUNT * decay * z[t - 1, i] + x[t, i])
    return z


def numpy_lstd(x, next_x, rewards, ratios, decay):
    """The weights and the rank, from whole matrices."""
    z, rooted = traces_of(x, ratios, decay), np.sqrt(ratios)[:, None] * x
    weights = np.linalg.solve(z.T @ (x - DISCOUNT * next_x), z.T @ rewards)
    return weights, np.linalg.matrix_rank(rooted.T @ rooted, hermitian=True)


@compiled
def read_once(flat):
    total = flat.dtype.type(0)
    for i in range(len(flat)):
        total += flat[i]
    return total
