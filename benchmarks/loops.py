"""The quickest loops that a Numba or NumPy user would write: the baselines."""

import functools

import numba
import numpy as np
from scipy.linalg import get_blas_funcs

DISCOUNT, ALPHA, BETA = 0.99, 1e-4, 2e-4
compiled = numba.njit(fastmath=True, nogil=True, error_model="numpy", cache=True)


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


@compiled
def _take_steps(w, differences, directions, rewards):
    """Each pass over w makes one step's update and takes the next step's dot product."""
    real, last = w.dtype.type, len(rewards) - 1
    change = real(0)
    for i in range(len(w)):
        change += w[i] * differences[0, i]
    for t in range(last + 1):
        error, direction, difference = real(rewards[t] + change), directions[t], differences[min(t + 1, last)]
        change = real(0)
        for i in range(len(w)):
            w[i] += error * direction[i]
            change += w[i] * difference[i]


@compiled
def _prepare_block(x, z, discount, decay):
    """Each step's γx' - x and αz."""
    real, shape = x.dtype.type, (len(x) - 1, len(z))
    differences, directions = np.empty(shape, x.dtype), np.empty(shape, x.dtype)
    for t in range(len(differences)):
        for i in range(len(z)):
            z[i] = real(discount * decay) * z[i] + x[t, i]
            differences[t, i], directions[t, i] = real(discount) * x[t + 1, i] - x[t, i], real(ALPHA) * z[i]
    return differences, directions


@compiled
def shared_trace_block(weights, differences, directions, rewards):
    for k in range(len(weights)):
        _take_steps(weights[k], differences, directions, rewards[:, k])


def _block_errors(weights, differences, directions, rewards):
    trsm, targets = get_blas_funcs("trsm", [weights]), rewards + differences @ weights.T
    return trsm(1.0, -(differences @ directions.T).T, targets.T, side=1, diag=1, overwrite_b=True)


def numpy_block(weights, differences, directions, rewards):
    weights += _block_errors(weights, differences, directions, rewards) @ directions


def blas_block(weights, differences, directions, rewards):
    """The same, but BLAS adds to the weights in place, which NumPy can't ask for."""
    errors, gemm = _block_errors(weights, differences, directions, rewards), get_blas_funcs("gemm", [weights])
    gemm(1.0, directions.T, errors, 1.0, weights.T, trans_b=True, overwrite_c=True)


def many_td(take_block, x, rewards, discounts, decay, steps=32):
    """TD(λ) for each column of rewards, a block of steps at a time. Columns with one discount share a trace."""
    learnt = np.empty((len(discounts), x.shape[1]), x.dtype)
    for discount in np.unique(discounts):
        group = np.flatnonzero(discounts == discount)
        weights, z = np.zeros((len(group), x.shape[1]), x.dtype), np.zeros(x.shape[1], x.dtype)
        for t in range(0, len(rewards), steps):
            own = rewards[t : t + steps].take(group, axis=1).astype(x.dtype, copy=False)
            take_block(weights, *_prepare_block(x[t : t + steps + 1], z, discount, decay), own)
        learnt[group] = weights
    return learnt.T


@functools.cache
def sweep_tdc(count):
    """TDC(λ) for `count` step sizes with one trace, on principal axes, giving each one's mean error.

    The inner loops run across the step sizes, and their length is a constant, so the compiler vectorises them whole.
    One pass over the features updates, measures, and takes the next step's dot products. Rows of one array need no
    checks for overlap.
    """

    @compiled
    def learn(order, x, rewards, next_x, discounts, ratios, lengths, target, floor, alphas, beta_ratio, decay):
        size, last = x.shape[1], len(order) - 1
        vectors, z, scalars = np.zeros((size, 2, count)), np.zeros(size), np.zeros((8, count))
        change, h_x, h_z, squares, total = scalars[0], scalars[1], scalars[2], scalars[3], scalars[4]
        along, back, shrink = scalars[5], scalars[6], scalars[7]
        for t in range(last + 1):
            row, ahead = order[t], order[min(t + 1, last)]
            ratio, discount = ratios[row], discounts[row]
            correction, kept = discount * (1.0 if t == last else 1 - decay), discount * decay
            for k in range(count):
                along[k] = alphas[k] * (rewards[row] + change[k])
                back[k] = alphas[k] * correction * ratio * (kept * h_z[k] + h_x[k])
                shrink[k] = beta_ratio * alphas[k] * ratio * h_x[k]
                change[k] = h_x[k] = h_z[k] = 0.0
                squares[k] = floor
            for i in range(size):
                now, then, coming = x[row, i], next_x[row, i], x[ahead, i]
                z[i] = trace = ratio * (kept * z[i] + now)
                difference, length, aim = discounts[ahead] * next_x[ahead, i] - coming, lengths[i], target[i]
                for k in range(count):
                    vectors[i, 0, k] = new_w = vectors[i, 0, k] + along[k] * trace - back[k] * then
                    vectors[i, 1, k] = new_h = vectors[i, 1, k] + along[k] * (beta_ratio * trace) - shrink[k] * now
                    change[k] += new_w * difference
                    h_x[k] += new_h * coming
                    h_z[k] += new_h * trace
                    squares[k] += (length * new_w - aim) ** 2
            for k in range(count):
                total[k] += np.sqrt(squares[k])
        return total / len(order)

    return learn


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
