"""The compiled loop that takes each row through screening, features, regression, the guard, bands and scores."""

import math
from typing import NamedTuple

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.compiling import inlined, kernel
from tdlab.streams.alarms import is_alarming, is_rare, rate_of_each
from tdlab.streams.averages import (
    FOUR_HORIZONS,
    LENGTHS,
    OWN_LENGTH,
    advance_averages,
    are_outdated,
    fill_decays,
    restart,
    tuned_lead,
)
from tdlab.streams.bands import half_width
from tdlab.streams.clocks import advance_clock
from tdlab.streams.cycles import HISTORY, SEARCH_INTERVAL, rows_to_search
from tdlab.streams.features import CALENDAR_TERMS, OWN, PER_INPUT, advance_features, advance_input, fill_calendar
from tdlab.streams.guard import (
    LAST_READING,
    LEARNT,
    SHORTEST,
    close_stretch,
    fade_share,
    restrained,
    trusted,
    widen,
    within_range,
    within_walls,
)
from tdlab.streams.horizons import DECAYS, DISCOUNT, FRESH, HOLD, SLOWEST, SLOWEST_FRESH, fill_pace
from tdlab.streams.records import Record
from tdlab.streams.regression import active_features, add_outer, dot, factorise, fade, solve, take_row
from tdlab.streams.scoring import tally_jump, tally_prediction
from tdlab.streams.screening import REACH, clipped, flushed, is_out, is_reading, recent_mean, screen_reading
from tdlab.streams.state import StreamState

# These were chosen on the data of benchmarks/streams.py, and the simulated signals of the tests.
_SOLVE_INTERVAL, _YOUNG_INTERVAL, _YOUNG, _RANGE_INTERVAL = 32, 8, 256, 128
_NOISE_HORIZONS, _WIDEST = 8.0, 3.0
_MEMORY_ROWS, _MEMORY_HORIZONS = 8192.0, 128.0
_FIRST_ERRORS, _MOST_SURPRISE, _GRADUAL = 8, 1000.0, 1.03


class StreamSettings(NamedTuple):
    """`lengths` are from `horizons.lengths_of`, and `inputs` are places in a row. An option that is off is 0."""

    persistence: Floats
    lengths: Floats
    inputs: Integers
    is_timed: bool
    coverage: float
    quantile: float
    rate: float


PREDICTION, SURPRISE, LOW, HIGH = range(4)
"""The kinds of forecast. The last two are there only with bands."""


class _Run(NamedTuple):
    """What the signals share, for each of one device's next rows: its place, its decays, and some features."""

    rows: Integers
    pace: Floats
    ticks: Floats
    shared: Floats


@kernel
def predict_rows(
    state: StreamState,
    settings: StreamSettings,
    values: Floats,
    seconds: Floats,
    local: Floats,
    codes: Integers,
    order: Integers,
    start: int,
    forecasts: Floats,
    alarms: Floats,
) -> tuple[int, int, int]:
    """Learn from the rows in `order[start:]`, which groups them by device, until one is due a search for cycles.

    It fills `forecasts`, by kind, row, signal and horizon, and `alarms`, by row and signal. Times may be empty.
    Returns where it stopped, the device that is due or else -1, and how many rows were late.
    """
    (signals, width), horizons = state.features.shape[1:], len(settings.lengths)
    room, late = min(len(order) - start, SEARCH_INTERVAL), 0
    shared = np.empty((room, CALENDAR_TERMS + width - OWN))
    run = _Run(np.empty(room, np.int64), np.empty((room, horizons, DECAYS)), np.empty(room), shared)
    upper, active = np.empty((width + 2, width)), np.empty(width, np.int64)
    decays, pace, spans = np.full((horizons, 2, LENGTHS), np.nan), np.empty((horizons, DECAYS)), (-1.0, -1.0)
    while start < len(order):
        d, count = codes[order[start]], 0
        device = state.devices[d]
        due = rows_to_search(int(device.rows))
        while start < len(order) and codes[order[start]] == d and count < due:
            t, start = order[start], start + 1
            elapsed, fresh = advance_clock(device, seconds[t]) if len(seconds) else (0.0, 0.0)
            if elapsed < 0:
                late += 1
                for s in range(signals):
                    _leave_blank(forecasts, alarms, t, s)
                continue
            if spans[0] < 0 or (settings.is_timed and (elapsed, fresh) != spans):
                fill_pace(pace, elapsed, fresh, settings.lengths)
                spans = elapsed, fresh
            for k in range(horizons):
                for i in range(DECAYS):
                    run.pace[count, k, i] = pace[k, i]
            run.rows[count], run.ticks[count] = t, elapsed if settings.is_timed else 1.0
            state.ticks[d, (int(device.rows) + count) % HISTORY] = run.ticks[count]
            fill_calendar(shared[count], local[t] if len(local) else np.nan, device.last_time - device.first_time)
            for i, place in enumerate(settings.inputs):
                advance_input(state.inputs[d, i], values[t, place])
                for j in range(PER_INPUT):
                    shared[count, CALENDAR_TERMS + i * PER_INPUT + j] = state.inputs[d, i].features[j]
            count += 1
        _predict_run(state, settings, values, run, count, d, forecasts, alarms, decays, upper, active)
        if count == due:
            return start, d, late
    return start, -1, late


@inlined
def _predict_run(
    state: StreamState,
    settings: StreamSettings,
    values: Floats,
    run: _Run,
    count: int,
    d: int,
    forecasts: Floats,
    alarms: Floats,
    decays: Floats,
    upper: Floats,
    active: Integers,
) -> None:
    """Signal by signal, so that each one's state stays in the cache."""
    device = state.devices[d]
    for s in range(state.signals.shape[1]):
        for at in range(count):
            difference, t = 0.0, run.rows[at]
            if state.signals[d, s].screen.readings or is_reading(values[t, s]):
                difference = _take_reading(state, settings, values[t, s], run, at, d, s, forecasts, alarms, decays)
                _tend(state, settings, d, s, upper, active)
            else:
                _leave_blank(forecasts, alarms, t, s)
            state.differences[d, s, (int(device.rows) + at) % HISTORY] = difference
    device.rows += count


@inlined
def _leave_blank(forecasts: Floats, alarms: Floats, t: int, s: int) -> None:
    for kind in range(len(forecasts)):
        for k in range(forecasts.shape[3]):
            forecasts[kind, t, s, k] = np.nan
    if len(alarms):
        alarms[t, s] = np.nan


@inlined
def _take_reading(
    state: StreamState,
    settings: StreamSettings,
    value: float,
    run: _Run,
    at: int,
    d: int,
    s: int,
    forecasts: Floats,
    alarms: Floats,
    decays: Floats,
) -> float:
    signal, x, t = state.signals[d, s], state.features[d, s], run.rows[at]
    screen, seen = signal.screen, signal.seen
    previous = screen.reading if screen.readings else value
    scale, difference = screen.scale, screen_reading(screen, value)
    # Open returns count in the scale at their start. Where it leaps, what they are yet to see must count for less.
    damping = min(1.0, _GRADUAL * scale / screen.scale) if scale else 1.0
    jump, first = screen.reading - previous, screen.rows == 1
    fall = widen(seen.low, -screen.reading, -screen.level, first, jump != 0)
    rise = widen(seen.high, screen.reading, screen.level, first, jump != 0)
    advance_features(x, signal.frequencies, screen, difference, run.ticks[at], run.shared[at])
    # Each row counts in its own usual differences, so that a wild spell doesn't outweigh the rest for ever.
    unit = 1 / screen.scale if screen.scale and not is_out(screen) else 0.0
    add_outer(state.gram[d, s], x, unit * unit)
    rare, horizons = 0, state.columns.shape[2]
    rate = rate_of_each(state.alarms[d, s], settings.rate, 2 * horizons + 1) if settings.rate else 0.0
    for k in range(horizons):
        column, pace, whole, fresh = state.columns[d, s, k], run.pace[at, k], decays[k, 0], decays[k, 1]
        gamma, reward, lead = pace[DISCOUNT], pace[HOLD] * jump, column.lead
        if whole[-1] != pace[SLOWEST] or fresh[-1] != pace[SLOWEST_FRESH]:
            fill_decays(whole, pace[SLOWEST])
            fill_decays(fresh, pace[SLOWEST_FRESH])
        column.shortfall = recent_mean(column.shortfall, 1 - gamma, screen.rows)
        column.below = flushed(whole[FOUR_HORIZONS] * column.below + fall, screen.scale)
        column.above = flushed(whole[FOUR_HORIZONS] * column.above + rise, screen.scale)
        _regress(state, d, s, k, pace[HOLD] * difference, gamma, damping, unit)
        # A first reading is often junk, and the usual spacing isn't yet known, so the averages start from the second.
        if screen.readings > 2:
            advance_averages(column.averages, jump, reward, gamma, whole, fresh)
        else:
            restart(column.averages, 0.0, 0.0, True)
        prediction = forecasts[PREDICTION, t, s, k] = _guarded(column, signal, reward, gamma, 1.0 * (unit > 0))
        error = reward + gamma * column.lead - lead
        forecasts[SURPRISE, t, s, k] = _surprise(column, screen, error)
        if settings.coverage:
            size, ahead = column.error_size, _rows_ahead(column)
            counted = clipped(error, REACH * REACH * math.sqrt(size)) if size else error
            width = half_width(state.bands[d, s, k], counted, gamma, ahead, settings.coverage, settings.quantile)
            forecasts[LOW, t, s, k] = min(prediction, within_walls(prediction - width, seen, screen.reading))
            forecasts[HIGH, t, s, k] = max(prediction, within_walls(prediction + width, seen, screen.reading))
        if settings.rate and not screen.silence:
            watch, alarm = state.watches[d, s, k], state.alarms[d, s]
            watch.residual = flushed(gamma * watch.residual + error, screen.scale)
            rare += is_rare(watch.error, error, alarm, rate, False)
            rare += is_rare(watch.sustained, watch.residual, alarm, rate, False)
        tally_jump(column.tally, jump, reward, gamma, pace[FRESH], screen.scale)
        if screen.readings <= 2:
            column.tally.gap = 0.0
        if not screen.silence and screen.readings > 1:
            tally_prediction(column.tally, column.lead, column.average)
    if settings.rate and screen.silence:
        alarms[t, s] = np.nan
    elif settings.rate:
        alarm = state.alarms[d, s]
        alarms[t, s] = is_alarming(alarm, rare + is_rare(alarm.level, screen.reading, alarm, rate, True))
    return difference


@inlined
def _regress(
    state: StreamState, d: int, s: int, k: int, reward: float, gamma: float, damping: float, unit: float
) -> None:
    column, screen, x = state.columns[d, s, k], state.signals[d, s].screen, state.features[d, s]
    if is_out(screen):  # What happens in an outage is unknown, so the open returns end on the last prediction.
        take_row(state.traces[d, s, k], state.moments[d, s, k], x, column.change, 0.0, 0.0)
        column.own = column.change = flushed(gamma * column.change, screen.scale)
        return
    take_row(state.traces[d, s, k], state.moments[d, s, k], x, reward, gamma * damping, unit * unit)
    change = own = dot(state.own_weights[d, s, k], x, 0, OWN)
    if len(x) > OWN:
        departure, error = dot(state.weights[d, s, k], x, 0, len(x)) - own, reward + gamma * own - column.own
        change += trusted(column.inputs, departure, error, gamma * damping, unit * unit, _luck(column), LEARNT)
    column.residual = flushed(gamma * column.residual + (reward + gamma * change - column.change) * unit, 1.0)
    column.noise = recent_mean(column.noise, column.residual**2, screen.rows, _NOISE_HORIZONS * _rows_ahead(column))
    column.own, column.change = own, change


@inlined
def _guarded(column: Record, signal: Record, reward: float, gamma: float, weight: float) -> float:
    """The tuned average, moved toward the regression, and then toward the last reading."""
    screen, reading = signal.screen, signal.screen.reading
    luck = _luck(column) * screen.scale**2
    average = within_range(reading + tuned_lead(column.averages), signal.seen, reading, 0.0, 0.0) - reading
    departure = restrained(column.regression, screen.level - reading + column.change - average, 0.0, screen, LEARNT)
    error = clipped(reward + gamma * average - column.average, REACH * screen.scale)
    guarded = average + trusted(column.regression, departure, error, gamma, weight, luck, LEARNT)
    # What has moved the average of the horizon's own length has lasted for long enough to matter.
    lasting, error = guarded + column.averages.gaps[OWN_LENGTH], reward + gamma * guarded - column.guarded
    departure = restrained(column.persistence, -guarded, lasting, screen, LAST_READING)
    lead = guarded + trusted(column.persistence, departure, error, gamma, weight, luck, LAST_READING)
    prediction = within_range(reading + lead, signal.seen, reading, column.below, column.above)
    column.average, column.guarded, column.lead = average, guarded, prediction - reading
    return prediction


@inlined
def _surprise(column: Record, screen: Record, error: float) -> float:
    if screen.silence:
        return 0.0
    size, error = math.sqrt(column.error_size), abs(error)
    warmed_up = screen.readings > _FIRST_ERRORS
    counted = min(error, REACH * size) if warmed_up and size else error
    # The very first errors are left out, in case the stream began with junk.
    count = max(screen.readings - _FIRST_ERRORS / 2, 1.0)
    column.error_size = flushed(recent_mean(column.error_size, counted**2, count), screen.scale**2)
    return min(error / size, _MOST_SURPRISE) if warmed_up and error else 0.0


@inlined
def _tend(state: StreamState, settings: StreamSettings, d: int, s: int, upper: Floats, active: Integers) -> None:
    """At intervals, solve for the weights, and let the past fade over many horizons."""
    signal, columns = state.signals[d, s], state.columns[d, s]
    screen, seen, longest = signal.screen, signal.seen, 1.0
    interval = _YOUNG_INTERVAL if screen.rows <= _YOUNG else _SOLVE_INTERVAL
    if int(screen.rows) % interval:
        return
    for column in columns:
        longest = max(longest, _rows_ahead(column))
        fade(column.averages.gaps, 1.0, 1e-70)
    if not screen.scale or is_out(screen):
        return
    kept = _kept(screen, interval, max(_MEMORY_ROWS, _MEMORY_HORIZONS * longest))
    used = active[: active_features(state.gram[d, s], active)]
    for k, column in enumerate(columns):
        trace, moments, ahead = state.traces[d, s, k], state.moments[d, s, k], _rows_ahead(column)
        factorise(state.gram[d, s], used, settings.persistence, column.noise, ahead, upper)
        solve(upper, used, trace, moments, column.change, state.own_weights[d, s, k])
        if len(settings.inputs):
            solve(upper, used, trace, moments, column.change, state.weights[d, s, k])
        fade(moments, kept, 1e-70)
        fade(trace, kept, 1e-70)
        if screen.rows > _MEMORY_ROWS:
            fade(column.averages.squares, kept, screen.scale**2)
            column.averages.count *= kept
        fade(column.averages.products, 1.0, screen.scale)
        for sums in (column.inputs, column.regression):
            fade_share(sums, _kept(screen, interval, LEARNT.memory * max(SHORTEST, ahead)))
        # One level shift would outweigh all that followed, so the past counts for no more than as many usual rows.
        sums, memory = column.persistence, LAST_READING.memory * max(SHORTEST, ahead)
        fade_share(sums, min(_kept(screen, interval, memory), memory * sums.usual / (sums.squares + 1e-200)))
        column.noise = flushed(column.noise, 1.0)
    for i in used:
        fade(state.gram[d, s, i], kept, 1e-200)
    if int(screen.rows) % (_RANGE_INTERVAL * (1 + int(longest / (_RANGE_INTERVAL / 2 + 1)))) == 0:
        # No usual size can be far beyond the recent range. If one is, the units have changed.
        span = seen.high.recent + seen.low.recent
        largest = _WIDEST * span
        low, high = -close_stretch(seen.low, -screen.reading), close_stretch(seen.high, screen.reading)
        if largest > 0:
            screen.scale = max(min(screen.scale, largest), 1e-50)
            for column in columns:
                if restart(
                    column.averages, low - screen.reading, high - screen.reading, are_outdated(column.averages, span)
                ):
                    fade_share(column.regression, 0.0)
                    fade_share(column.persistence, 0.0)
                column.error_size = min(column.error_size, largest**2)
                for sums in (column.regression, column.persistence):
                    sums.usual = min(sums.usual, largest**2)


@inlined
def _luck(column: Record) -> float:
    """About the gain in squared error that luck alone could give a forecast, in usual differences."""
    return float(column.noise * _rows_ahead(column))


@inlined
def _rows_ahead(column: Record) -> float:
    return float(1 / max(column.shortfall, 1e-9))


@inlined
def _kept(screen: Record, interval: int, memory: float) -> float:
    """What one interval leaves of the past. A young signal forgets sooner, as its first rows had poor features."""
    return math.exp(-interval / min(memory, screen.rows))
