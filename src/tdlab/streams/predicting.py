"""The compiled loop that takes each row through screening, features, regression, the guard and the scores."""

import math

import numpy as np

from tdlab.arrays import Floats
from tdlab.compiling import inlined, kernel
from tdlab.streams.blending import BLEND, choose_shares, mixture, open_blend
from tdlab.streams.inputs import (
    CALENDAR_TERMS,
    FEATURES,
    FIRST_CYCLE,
    INPUTS,
    RESPONSE,
    advance_inputs,
    fill_calendar,
    flushed,
    gap_after,
)
from tdlab.streams.records import Record, record
from tdlab.streams.regression import REGRESSION, add_outer, credit_move, fade, open_return, predicted_change, solve
from tdlab.streams.scoring import TALLY, tally_jump, tally_prediction
from tdlab.streams.screening import SCREEN, is_out, is_reading, recent_mean, screen_reading, trusted_level

SIGNAL = record(screen=SCREEN, inputs=INPUTS, gram=FEATURES * FEATURES)
COLUMN = record(
    "change",  # the prediction less the level
    "lead",  # the prediction less the last reading
    "gap",  # the level less its moving average
    "shortfall",  # the mean of 1 - γ
    "residual",  # the discounted sum of past TD errors of `change`, in usual moves: as large as an error in the return
    "noise",  # its mean square
    "error_size",  # the mean squared TD error of the prediction
    regression=REGRESSION,
    blend=BLEND,
    tally=TALLY,
)
_SOLVE_INTERVAL = 32
_NOISE_HORIZONS = 8.0
_MEMORY_ROWS, _MEMORY_HORIZONS = 8192.0, 128.0
_BLEND_ROWS, _BLEND_HORIZONS = 1024.0, 32.0
_FIRST_ERRORS, _MOST_SURPRISE, _SURPRISE_REACH = 8, 1000.0, 8.0


@kernel
def predict_rows(
    signals: Record,
    columns: Record,
    values: Floats,
    gammas: Floats,
    ticks: Floats,
    times: Floats,
    first_time: float,
    moves: Floats,
    predictions: Floats,
    surprises: Floats,
) -> None:
    """Learn from each row and predict from it, filling the last three arrays. A time may be NaN."""
    calendar = np.zeros((len(values), CALENDAR_TERMS))
    for t in range(len(values)):
        fill_calendar(calendar[t], times[t], times[t] - first_time)
    scaled, lower = np.empty(FEATURES), np.zeros((FEATURES, FEATURES))
    for s in range(len(signals)):
        signal, own = signals[s], columns[s]
        screen, x = signal.screen, signal.inputs.features
        for t in range(len(values)):
            if not (screen.readings or is_reading(values[t, s])):
                moves[s, t], predictions[t, s], surprises[t, s] = 0.0, np.nan, np.nan
                continue
            previous = screen.reading if screen.readings else values[t, s]
            move = moves[s, t] = screen_reading(screen, values[t, s])
            jump = screen.reading - previous
            advance_inputs(signal.inputs, screen, move, ticks[t], calendar[t])
            # Each row counts in its own usual moves, so that a wild spell doesn't outweigh the rest for ever.
            unit = 1 / screen.scale if screen.scale and not is_out(screen) else 0.0
            for i in range(FEATURES):
                scaled[i] = x[i] * unit
            add_outer(signal.gram, scaled)
            for k in range(len(own)):
                column, gamma = own[k], gammas[t, k]
                lead = column.lead
                _predict(column, screen, x, move, gamma, unit)
                predictions[t, s, k] = screen.reading + column.lead
                surprises[t, s, k] = _surprise(column, screen, jump + gamma * column.lead - lead)
                tally_jump(column.tally, jump, gamma, screen.scale)
                # A first reading is often junk, so it is neither scored nor left in the moving average.
                if screen.readings <= 2:
                    column.tally.gap = 0.0
                if not screen.silence and screen.readings > 1:
                    tally_prediction(column.tally, column.lead)
            if screen.rows % _SOLVE_INTERVAL == 0 and unit:
                _refit(signal, own, lower)


def forget_cycle(signal: Record, columns: Record, place: int) -> None:
    pair = slice(FIRST_CYCLE + 2 * place, FIRST_CYCLE + 2 * place + 2)
    gram = signal["gram"].reshape(FEATURES, FEATURES)
    gram[pair] = gram[:, pair] = signal["inputs"]["features"][pair] = 0.0
    for sums in ("trace", "moments", "weights"):
        columns["regression"][sums][:, pair] = 0.0


@inlined
def _predict(column: Record, screen: Record, x: Floats, move: float, gamma: float, unit: float) -> None:
    regression, blend = column.regression, column.blend
    column.shortfall = recent_mean(column.shortfall, 1 - gamma, screen.rows)
    if is_out(screen):
        # What happens in an outage is unknown, so the open returns end on the last prediction.
        credit_move(regression, column.change, 0.0)
        credit_move(blend, column.change, 0.0)
        column.change = flushed(gamma * column.change, screen.scale)
        column.lead = flushed(gamma * column.lead, screen.scale)
        return
    credit_move(regression, move, gamma)
    credit_move(blend, move, gamma)
    column.gap = gap_after(column.gap, move, min(gamma, 1 - 1 / screen.rows), screen.scale)
    learnt = predicted_change(regression, x)
    doubt = 4 * column.noise * screen.scale**2 * _rows_ahead(column)
    choose_shares(blend, mixture(blend, -column.gap, learnt), doubt)
    change = mixture(blend, -column.gap, learnt)
    column.residual = flushed(gamma * column.residual + (move + gamma * change - column.change) * unit, 1.0)
    column.noise = recent_mean(column.noise, column.residual**2, screen.rows, _NOISE_HORIZONS * _rows_ahead(column))
    column.change = column.lead = change
    if screen.suspicion:
        retained = 1 + mixture(blend, -gamma, predicted_change(regression, RESPONSE))
        column.lead += trusted_level(screen, gamma, retained) - screen.reading
    open_return(regression, x, unit * unit)
    open_blend(blend, -column.gap, learnt)


@inlined
def _surprise(column: Record, screen: Record, error: float) -> float:
    if screen.silence:
        return 0.0
    size, error = math.sqrt(column.error_size), abs(error)
    settled = screen.readings > _FIRST_ERRORS
    counted = min(error, _SURPRISE_REACH * size) if settled and size else error
    # The very first errors are left out, in case the stream began with junk.
    count = max(screen.readings - _FIRST_ERRORS / 2, 1.0)
    column.error_size = flushed(recent_mean(column.error_size, counted**2, count), screen.scale**2)
    return min(error / size, _MOST_SURPRISE) if settled and error else 0.0


@inlined
def _refit(signal: Record, columns: Record, lower: Floats) -> None:
    """Solve for the weights, and let the past fade over many horizons."""
    longest, screen = 1.0, signal.screen
    for column in columns:
        longest = max(longest, _rows_ahead(column))
    kept = _kept(screen, max(_MEMORY_ROWS, _MEMORY_HORIZONS * longest))
    for column in columns:
        regression, blend, ahead = column.regression, column.blend, _rows_ahead(column)
        solve(regression, signal.gram, column.change, column.noise, ahead, lower)
        fade(regression.moments, kept, 1.0)
        fade(regression.trace, kept, 1 / screen.scale)
        blend_kept = _kept(screen, max(_BLEND_ROWS, _BLEND_HORIZONS * ahead))
        fade(blend.squares, blend_kept, screen.scale**2)
        fade(blend.moments, blend_kept, screen.scale**2)
        fade(blend.trace, blend_kept, screen.scale)
        column.noise = flushed(column.noise, 1.0)
    fade(signal.gram, kept, 1e-30)


@inlined
def _rows_ahead(column: Record) -> float:
    return float(1 / max(column.shortfall, 1e-9))


@inlined
def _kept(screen: Record, memory: float) -> float:
    """What one interval leaves of the past. A young signal forgets sooner, as its first rows had poor features."""
    return math.exp(-_SOLVE_INTERVAL / min(memory, screen.rows))
