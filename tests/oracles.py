"""Plain NumPy transcriptions of the published methods, and random experience to run them on."""

import itertools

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


def cutting_rows(seed, **shape):
    """Random rows that also have interest, and target probabilities that agree with the ratios."""
    rows, rng = random_rows(seed, **shape), np.random.default_rng(seed)
    behavior = rng.uniform(0.1, 0.6, len(rows["ratios"]))
    return rows | {"target_probabilities": rows["ratios"] * behavior, "interest": rng.uniform(0, 2, len(behavior))}


def emphatic_traces(rows, trace_decay, follow_on_decay=None):
    z, follow_on, incoming, last_ratio = 0.0, 0.0, 0.0, 0.0
    for t, (x, _, _, discount, ratio, _, _) in enumerate(with_traces(rows, 0)):
        carried = incoming if follow_on_decay is None or not incoming else follow_on_decay
        follow_on = rows["interest"][t] + carried * last_ratio * follow_on
        emphasis = trace_decay * rows["interest"][t] + (1 - trace_decay) * follow_on
        z = ratio * (incoming * trace_decay * z + emphasis * x)
        yield z
        incoming, last_ratio = 0.0 if rows["truncated"][t] else discount, ratio


def family(method, rows, step_size, secondary_step_size=0.0, trace_decay=0.0, published=False, **settings):
    """The last w and h of the methods beyond `transcription`."""
    alpha, beta, decay = step_size, secondary_step_size, trace_decay
    w, h, u, y = np.zeros((4, rows["features"].shape[1]))
    emphatic, incoming, cut = emphatic_traces(rows, decay, settings.get("follow_on_decay")), 0.0, 0.0
    for t, (x, reward, next_x, discount, ratio, z, next_decay) in enumerate(with_traces(rows, decay)):
        gap, h_ratio, target = x - discount * next_x, 1.0 if published else ratio, rows["target_probabilities"][t]
        delta, y, to_h = reward - w @ gap, incoming * decay * y + x, 0.0
        if method == "gq":
            z = u = incoming * decay * ratio * u + x
            h_ratio = 1.0
        if method in ("tdc", "tdrc", "gq"):
            to_w = delta * z - discount * (1 - next_decay) * (z @ h) * next_x
            to_h = delta * z - h_ratio * (h @ x) * x - settings.get("regularization", 0) * h
        elif method == "gtd-2008":
            to_w, to_h = (z @ h) * gap, delta * z - h
        elif method == "htd":
            to_w, to_h = delta * z + ((z - y) @ h) * gap, delta * z - (y @ h) * gap
        elif method == "proximal-gtd2":
            expanded = np.outer(x, x) - discount * (1 - next_decay) * np.outer(next_x, z)
            along = expanded if settings.get("expanded") else np.outer(gap, z)
            half_w, half_h = w + alpha * along @ h, h + beta * (delta * z - h_ratio * (h @ x) * x)
            to_w, to_h = along @ half_h, (reward - half_w @ gap) * z - h_ratio * (half_h @ x) * x
        elif method in ("etd", "etd-beta"):
            to_w = delta * next(emphatic)
        else:
            u = incoming * cut * u + x
            to_w = min(ratio, settings.get("ratio_limit", np.inf)) * delta * u
            low, high = settings.get("xi_zero", 1), settings.get("xi_max", 2)
            xi = 2 * decay * low + max(0, 2 * decay - 1) * (high - 2 * low)
            cut = {
                "v-trace": decay * min(1, ratio),
                "tree-backup": decay * target,
                "abtd": target and target * min(xi, 1 / max(target, target / ratio)),
            }[method]
        w, h, incoming = w + alpha * to_w, h + beta * to_h, 0.0 if rows["truncated"][t] else discount
    return w, h


def episodes_of(rows):
    steps = list(with_traces(rows, 0))
    edges = [0, *np.flatnonzero(rows["terminated"] | rows["truncated"]) + 1, len(steps)]
    return [steps[start:stop] for start, stop in itertools.pairwise(edges) if start < stop]


def online_lambda_return(rows, step_size, trace_decay):
    """At each horizon, redo the episode's updates toward λ-returns that stop there."""
    w, done = np.zeros(rows["features"].shape[1]), 0
    for episode in episodes_of(rows):
        start, next_values = w, []
        for horizon in range(len(episode)):
            next_values.append(w @ episode[horizon][2])
            returns = [next_values[-1]]
            for t in range(horizon, -1, -1):
                _, reward, _, discount, *_ = episode[t]
                returns.insert(0, reward + discount * ((1 - trace_decay) * next_values[t] + trace_decay * returns[0]))
            w = start
            for t, (x, *_) in enumerate(episode[: horizon + 1]):
                w = w + step_size(done + t) * (returns[t] - w @ x) * x
        done += len(episode)
    return w


def n_step(rows, step_size, n):
    """The last row must end an episode."""
    w = np.zeros(rows["features"].shape[1])
    for episode in episodes_of(rows):
        for t, (features, *_) in enumerate(episode):
            error, weight = 0.0, 1.0
            for x, reward, next_x, discount, ratio, _, _ in episode[t : t + n]:
                error += weight * ratio * (reward + discount * w @ next_x - w @ x)
                weight *= ratio * discount
            w = w + step_size * error * features
    return w


def small_task(seed, episodic, on_policy=False, scale=1.0):
    """Four states and two actions, with loops, and a discount for each transition."""
    rng = np.random.default_rng(seed)
    target, behavior = rng.dirichlet([6, 6], (2, 4))
    shape = (4, 2, 4)
    table, rewards, features = rng.dirichlet(np.ones(4), shape[:2]), rng.normal(1, 1, shape), rng.normal(size=(4, 3))
    policies, terminal = (target, target if on_policy else behavior), np.arange(4) == (3 if episodic else -1)
    return td.Task(table, rewards, scale * features, *policies, rng.uniform(0.5, 0.95, shape), terminal=terminal)
