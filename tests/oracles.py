"""Plain NumPy transcriptions of the published methods, and random experience to run them on."""

import numpy as np
from scipy import sparse

import tdlab as td


def random_rows(seed, rows=300, features=11, density=1.0, end_chance=0.05):
    """Off-policy rows with a discount each, zero ratios, termination and truncation."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows + 1, features)) * (rng.random((rows + 1, features)) < density)
    x /= np.sqrt(features * density)
    return {
        "features": x[:-1],
        "rewards": rng.normal(size=rows),
        "next_features": x[1:],
        "discount": rng.uniform(0.6, 1, rows),
        "ratios": rng.choice([0, 0.5, 1, 1.6], rows, p=[end_chance, 0.3, 0.4 - end_chance, 0.3]),
        "terminated": rng.random(rows) < end_chance,
        "truncated": rng.random(rows) < end_chance,
    }


def as_transitions(rows, layout=np.asarray):
    return td.Transitions(**rows | {name: layout(rows[name]) for name in ("features", "next_features")})


def scrambled_csr(matrix):
    """The same matrix with each entry split in two, and each row's entries shuffled."""
    rng = np.random.default_rng(0)
    row, column = (np.tile(places, 2) for places in np.nonzero(matrix))
    values = matrix[row, column] * np.repeat([1.5, -0.5], len(row) // 2)
    order = np.lexsort((rng.random(len(row)), row))
    starts = np.searchsorted(row[order], np.arange(len(matrix) + 1))
    return sparse.csr_array((values[order], column[order], starts), shape=matrix.shape)


def with_traces(rows, trace_decay):
    """Yield x, R, x', γ', ρ, z and λ' for each row."""
    z, incoming = 0.0, 0.0
    for t, x in enumerate(rows["features"]):
        discount = 0.0 if rows["terminated"][t] else rows["discount"][t]
        z = rows["ratios"][t] * (incoming * trace_decay * z + x)
        next_decay = 0.0 if rows["truncated"][t] else trace_decay
        yield x, rows["rewards"][t], rows["next_features"][t], discount, rows["ratios"][t], z, next_decay
        incoming = 0.0 if rows["truncated"][t] else discount


def transcription(method, rows, alpha, beta=0.0, trace_decay=0.0):
    """Every iterate of w, and the last h."""
    w, h, iterates = np.zeros(rows["features"].shape[1]), np.zeros(rows["features"].shape[1]), []
    for t, (x, reward, next_x, discount, ratio, z, next_decay) in enumerate(with_traces(rows, trace_decay)):
        delta = reward + discount * w @ next_x - w @ x
        direction = {
            "td": delta * z,
            "residual-gradient": ratio * delta * (x - discount * next_x),
            "gtd2": (h @ z) * (x - discount * next_x),
            "tdc": delta * z - discount * (1 - next_decay) * (h @ z) * next_x,
        }[method]
        w = w + (alpha(t) if callable(alpha) else alpha) * direction
        h = h + (beta(t) if callable(beta) else beta) * (delta * z - ratio * (h @ x) * x)
        iterates.append(w)
    return np.array(iterates), h


def sums(rows, trace_decay):
    """A, b and C."""
    terms = [
        (np.outer(z, x - discount * next_x), z * reward, ratio * np.outer(x, x))
        for x, reward, next_x, discount, ratio, z, _ in with_traces(rows, trace_decay)
    ]
    return [sum(term) for term in zip(*terms, strict=True)]
