"""SwiftTD's kernels: true online TD(λ) that learns a step size for each feature (Javed, Sharifnassab & Sutton 2024).

A table has a column for each live feature, and one function takes a step on it. With dense rows every feature is
live. With sparse rows a feature is woken when it is active, and goes back to rest once its trace has faded.
"""

import math
from typing import NamedTuple

import numpy as np

from tdlab.arrays import Flags, Floats, Integers
from tdlab.compiling import inlined, kernel
from tdlab.engines import DECLINED, DIVERGED, TAKEN
from tdlab.engines.csr import CsrArrays
from tdlab.errors import GROWTH_LIMIT

# What a feature keeps at rest too. The lag is what the mean of the weights trails the last by, times the steps.
WEIGHT, STEP_SIZE, LAG, H = range(4)
KEPT = 4
# The rest of a live feature's column. In the paper: the last Δw, z, z^δ, z̄, p, h^old and h^temp.
CHANGE, TRACE, FRESH, BAR, P, OLD_H, NEXT_H, FADE = range(KEPT, KEPT + 8)
LIVE_FIELDS = FADE + 1
# The rest of a resting feature's row: the count of overshoots when it left the table, and its column plus one.
STAMP, COLUMN = KEPT, KEPT + 1
RESTING_FIELDS = COLUMN + 1
STEPS, OVERSHOOTS, LIVE, SCALE, LARGEST_INITIAL = range(5)
SCALAR_FIELDS = LARGEST_INITIAL + 1

_TINY = 1e-200


class SwiftSettings(NamedTuple):
    trace_decay: float
    meta_step_size: float
    max_step_size: float
    min_step_size: float
    step_size_decay: float
    trace_cutoff: float


@kernel
def learn_dense(
    table: Floats,
    scalar_state: Floats,
    settings: SwiftSettings,
    features: Floats,
    next_features: Floats,
    rows: tuple[Floats, Floats, Flags],
) -> int:
    """The number of rows taken, or DIVERGED."""
    rewards, discounts, cuts = rows
    for t in range(len(features)):
        if not _dense_step(
            table, scalar_state, settings, features[t], next_features[t], rewards[t], discounts[t], cuts[t]
        ):
            return DIVERGED
    return len(features)


@kernel
def learn_one(
    table: Floats,
    scalar_state: Floats,
    values: tuple[float, ...],
    x: Floats,
    next_x: Floats,
    reward: float,
    discount: float,
    cut: bool,
) -> int:
    """As `learn_dense`, for one unchecked row, which is not taken if it looks wrong. Plain tuples pass faster."""
    if not (len(x) == len(next_x) == table.shape[1] and 0 <= discount <= 1):
        return DECLINED
    total = reward
    for i in range(len(x)):
        total += abs(x[i]) + abs(next_x[i])
    if not math.isfinite(total):
        return DECLINED
    return (
        TAKEN
        if _dense_step(table, scalar_state, SwiftSettings(*values), x, next_x, reward, discount, cut)
        else DIVERGED
    )


@kernel
def learn_sparse(
    table: Floats,
    owners: Integers,
    resting: Floats,
    scalar_state: Floats,
    settings: SwiftSettings,
    features: CsrArrays,
    next_features: CsrArrays,
    rows: tuple[Floats, Floats, Flags],
) -> int:
    """The number of rows taken before the table ran out of room, or DIVERGED."""
    rewards, discounts, cuts = rows
    starts, indices, values = features
    next_starts, next_indices, next_values = next_features
    x = np.zeros(len(owners))
    for t in range(len(rewards)):
        if min(scalar_state[LIVE] + (starts[t + 1] - starts[t]), len(resting)) > len(owners):
            return t
        for k in range(starts[t], starts[t + 1]):
            column = _wake(table, owners, resting, scalar_state, indices[k])
            x[column] += values[k]
            table[FADE, column] = 1.0
        next_value = 0.0
        for k in range(next_starts[t], next_starts[t + 1]):
            column = int(resting[next_indices[k], COLUMN]) - 1
            next_value += next_values[k] * (resting[next_indices[k], WEIGHT] if column < 0 else table[WEIGHT, column])
        live, target = int(scalar_state[LIVE]), rewards[t] + discounts[t] * next_value
        if not _step(table, live, scalar_state, settings, x, target, rewards[t], discounts[t], cuts[t]):
            return DIVERGED
        decay = 0.0 if cuts[t] else discounts[t] * settings.trace_decay
        for column in range(live - 1, -1, -1):
            # It rests only after a whole step without a trace, which brings its three copies of h together.
            if table[FADE, column] <= settings.trace_cutoff and x[column] == 0:
                _rest(table, owners, resting, scalar_state, column)
            else:
                table[FADE, column] *= decay
            x[column] = 0.0
    return len(rewards)


@inlined
def _dense_step(
    table: Floats,
    scalar_state: Floats,
    settings: SwiftSettings,
    x: Floats,
    next_x: Floats,
    reward: float,
    discount: float,
    cut: bool,
) -> bool:
    next_value = 0.0
    for i in range(len(x)):
        next_value += table[WEIGHT, i] * next_x[i]
    return _step(table, len(x), scalar_state, settings, x, reward + discount * next_value, reward, discount, cut)


@inlined
def _step(
    table: Floats,
    live: int,
    scalar_state: Floats,
    settings: SwiftSettings,
    x: Floats,
    target: float,
    reward: float,
    discount: float,
    cut: bool,
) -> bool:
    """Add x to the traces, then move the weights and step sizes. False if a prediction is out of bounds."""
    value = value_change = rate = overlap = size = 0.0
    for i in range(live):
        value += table[WEIGHT, i] * x[i]
        value_change += table[CHANGE, i] * x[i]
        rate += table[STEP_SIZE, i] * x[i] * x[i]
        overlap += table[TRACE, i] * x[i]
        size += abs(x[i])
    scalar_state[SCALE] = max(scalar_state[SCALE], abs(reward), scalar_state[LARGEST_INITIAL] * size)
    if not (abs(value) + abs(target) <= GROWTH_LIMIT * scalar_state[SCALE] and rate < math.inf):
        return False

    overshoots = rate > settings.max_step_size
    _extend_traces(table, live, x, settings.max_step_size / rate if overshoots else 1.0, overlap)
    if overshoots:
        _back_off(table, live, x, math.log(settings.step_size_decay))
        scalar_state[OVERSHOOTS] += 1
    _adapt_step_sizes(table, live, settings, target - value)
    decay = 0.0 if cut else discount * settings.trace_decay
    _move_weights(table, live, target - value + value_change, value_change, decay, scalar_state[STEPS])
    if cut:
        for i in range(live):
            table[CHANGE, i] = 0.0
    scalar_state[STEPS] += 1
    return True


@inlined
def _extend_traces(table: Floats, live: int, x: Floats, share: float, overlap: float) -> None:
    for i in range(live):
        fresh, trace = share * table[STEP_SIZE, i] * x[i], table[TRACE, i]
        table[FRESH, i] = fresh
        table[TRACE, i] = trace + (1 - overlap) * fresh
        table[NEXT_H, i] = table[H, i] * (1 - fresh * x[i]) - table[OLD_H, i] * x[i] * (trace - overlap * fresh)
    for i in range(live):
        table[P, i] += table[OLD_H, i] * x[i]
        table[BAR, i] += table[FRESH, i] * (1 - overlap - table[BAR, i] * x[i])


@inlined
def _back_off(table: Floats, live: int, x: Floats, log_decay: float) -> None:
    for field in (H, NEXT_H, BAR):
        for i in range(live):
            table[field, i] = 0.0
    for i in range(live):
        if x[i] != 0:
            table[STEP_SIZE, i] = max(table[STEP_SIZE, i] * math.exp(log_decay * x[i] * x[i]), _TINY)


@inlined
def _adapt_step_sizes(table: Floats, live: int, settings: SwiftSettings, error: float) -> None:
    for i in range(live):
        size = table[STEP_SIZE, i]
        if table[P, i] != 0:
            size *= math.exp(settings.meta_step_size * error * table[P, i] / size)
        table[STEP_SIZE, i] = min(max(size, settings.min_step_size), settings.max_step_size)


@inlined
def _move_weights(table: Floats, live: int, error: float, value_change: float, decay: float, steps: float) -> None:
    for i in range(live):
        change = error * table[TRACE, i] - value_change * table[FRESH, i]
        table[CHANGE, i] = change
        table[WEIGHT, i] += change
        table[LAG, i] += steps * change
    for i in range(live):
        table[OLD_H, i] = table[H, i]
        table[H, i] = table[NEXT_H, i] + error * table[BAR, i] - value_change * table[FRESH, i]
    for field in (TRACE, BAR, P):
        for i in range(live):
            # Left alone, a trace would stick at a denormal, which is slow.
            table[field, i] = decay * table[field, i] if abs(table[field, i]) > _TINY else 0.0


@inlined
def _wake(table: Floats, owners: Integers, resting: Floats, scalar_state: Floats, feature: int) -> int:
    """The feature's column, which is a new one if it was at rest."""
    if resting[feature, COLUMN] == 0:
        column = int(scalar_state[LIVE])
        if resting[feature, STAMP] != scalar_state[OVERSHOOTS]:
            resting[feature, H] = 0.0
        for field in range(LIVE_FIELDS):
            table[field, column] = resting[feature, field] if field < KEPT else 0.0
        table[OLD_H, column] = table[H, column]
        owners[column] = feature
        scalar_state[LIVE] = resting[feature, COLUMN] = column + 1
    return int(resting[feature, COLUMN]) - 1


@inlined
def _rest(table: Floats, owners: Integers, resting: Floats, scalar_state: Floats, column: int) -> None:
    """Take a feature out of the table, and fill its column with the last one."""
    feature, last = owners[column], int(scalar_state[LIVE]) - 1
    for field in range(KEPT):
        resting[feature, field] = table[field, column]
    for field in range(LIVE_FIELDS):
        table[field, column] = table[field, last]
    owners[column] = owners[last]
    resting[owners[last], COLUMN] = column + 1
    resting[feature, STAMP], resting[feature, COLUMN] = scalar_state[OVERSHOOTS], 0
    scalar_state[LIVE] = last
