import itertools
from datetime import UTC, datetime, timedelta

import numba
import numpy as np
import pytest
from scipy.signal import lfilter

import tdlab as td
from tdlab.streams import realised_returns
from tdlab.streams.features import OWN, persistence
from tdlab.streams.regression import add_outer, factorise, solve

HORIZONS = [4, 16, 64]
ROWS = 8000


def noise(seed=0, rows=ROWS):
    return np.random.default_rng(seed).normal(size=rows)


def rarely(chance):
    return np.random.default_rng(1).random(ROWS) < chance


def seasonal(period=37.3):
    return np.sin(2 * np.pi * np.arange(ROWS) / period) + 0.3 * noise()


def awkward(rows=1300):
    """Three signals with a cycle, gaps, a spike and a late start, and uneven times over some days."""
    rng = np.random.default_rng(2)
    values = np.column_stack([seasonal()[:rows], noise(3, rows).cumsum(), np.full(rows, 7.0)])
    values[rng.random(values.shape) < 0.1] = np.nan
    values[:20, 1], values[500, 0] = np.nan, 1e6
    return values, 1.7e9 + rng.exponential(600, rows).cumsum()


def predict(signal, horizons=HORIZONS, times=None):
    return td.Stream(1, horizons).run(signal, times)[:, 0]


def rms(errors):
    return np.sqrt(np.nanmean(errors**2, axis=0))


def ratios(signal):
    """RMSE over the better baseline's, after the first fifth."""
    returns = realised_returns(signal, None, HORIZONS)[:, 0]
    averages = np.column_stack([lfilter([1 / h], [1, 1 / h - 1], signal - signal[0]) + signal[0] for h in HORIZONS])
    ours, last, average = (
        rms((guess - returns)[ROWS // 5 :]) for guess in (predict(signal), signal[:, None], averages)
    )
    return ours / np.minimum(last, average)


KINDS = {
    "random walk": noise().cumsum(),
    "white noise": noise(),
    "steps": (rarely(0.005) * noise()).cumsum(),
    "noisy steps": (rarely(0.005) * noise()).cumsum() + 0.02 * noise(4),
    "bursts": lfilter([1], [1, -0.8], rarely(0.01) * 10 * noise() ** 2) + 0.1 * noise(4),
    "pulses": lfilter(np.ones(6), [1], rarely(0.004)) + 0.01 * noise(),
    "counts": np.random.default_rng(0).poisson(3, ROWS).astype(float),
    "rare counts": rarely(0.02).astype(float),
    "spikes": noise() + 1e3 * rarely(0.002),
    "heavy tails": noise() / noise(4),
    "growing range": noise() * np.geomspace(1, 1e6, ROWS),
    "shrinking range": noise().cumsum() * np.geomspace(1e6, 1, ROWS),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_never_much_worse_than_the_better_baseline(kind):
    assert ratios(KINDS[kind]).max() <= 1.1


@pytest.mark.parametrize("period", [7, 37.3, 288])
def test_it_finds_a_cycle_without_being_told_the_time(period):
    assert ratios(seasonal(period)).max() < 1
    assert ratios(seasonal(period))[1] < 0.5


def test_it_nears_the_best_prediction_of_an_autoregression():
    signal, gamma = lfilter([1], [1, -0.9], noise()), 1 - 1 / np.array(HORIZONS)
    best = signal[:, None] * 0.9 * (1 - gamma) / (1 - 0.9 * gamma)
    returns = realised_returns(signal, None, HORIZONS)[:, 0]
    # Fitting d weights to n/h independent returns adds about dh/n to the squared error. Here d is 11.
    allowed = 1 + 11 * np.array(HORIZONS) / 2000
    assert (rms((predict(signal) - returns)[2000:]) ** 2 < allowed * rms((best - returns)[2000:]) ** 2).all()


def test_a_timed_horizon_is_right_under_uneven_sampling_and_a_gap():
    elapsed = np.random.default_rng(0).exponential(1, ROWS)
    elapsed[3000] = 5000
    times, rate = elapsed.cumsum(), 2 * np.pi / 200
    # The mean of sin over an exponential delay, at each horizon. A reading holds, so is a second old on average.
    exact = (np.exp(1j * rate * (times[:, None] - 1)) / (1 - 1j * rate * np.array([20, 30, 45]))).imag
    shorter, own, longer = rms((predict(np.sin(rate * times), "30s", times) - exact)[4000:])
    assert own < min(shorter, longer) / 2


@pytest.mark.parametrize(
    ("rows", "junk"),
    [(0, -1e9), (1, 1e9), (3000, 1e12), (slice(3000, 3010), -9999), (slice(2700, 3000), np.nan), (3000, np.inf)],
)
def test_junk_does_not_poison_later_predictions(rows, junk):
    clean, spoilt = seasonal(), seasonal()
    spoilt[rows] = junk
    returns = realised_returns(clean, None, HORIZONS)[:, 0]
    before, after = (rms((predict(signal) - returns)[3500:]) for signal in (clean, spoilt))
    assert (after < 1.15 * before).all()


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e9)])
def test_units_do_not_matter(scale, offset):
    moved = (predict(seasonal() * scale + offset) - offset) / scale
    np.testing.assert_allclose(moved, predict(seasonal()), atol=1e-3)


def test_a_constant_is_predicted_exactly_from_its_first_reading():
    predictions = predict(np.r_[np.nan, np.nan, np.full(300, 0.1)])
    assert np.isnan(predictions[:2]).all()
    assert (predictions[2:] == 0.1).all()


def test_steps_chunks_and_a_resumed_stream_agree_exactly(tmp_path):
    (values, times), horizons = awkward(), [4, "2h"]
    whole, stepped, resumed = (td.Stream(3, horizons) for _ in range(3))
    expected = np.array(whole.run(values, times, surprise=True))
    steps = [stepped.step(row, time, surprise=True) for row, time in zip(values, times, strict=True)]
    np.testing.assert_array_equal(np.swapaxes(steps, 0, 1), expected)
    for part in np.split(np.arange(len(values)), [0, 7, 501, 1024]):
        np.testing.assert_array_equal(resumed.run(values[part], times[part], surprise=True), expected[:, part])
        resumed.save(tmp_path / "stream.npz", {"offset": 5})
        resumed = td.load(tmp_path / "stream.npz")
    assert (resumed.rows, resumed.extra, resumed.scores()) == (len(values), {"offset": 5}, whole.scores())


def test_returns_and_scores_match_their_definitions():
    values, times = awkward()
    stream = td.Stream(3, [8, "1h"])
    predictions, returns = stream.run(values, times), realised_returns(values, times, [8, "1h"])
    present = np.flatnonzero(~np.isnan(values[:, 1]))
    held = values[present[np.maximum(np.searchsorted(present, np.arange(len(values)), "right") - 1, 0)], 1]
    elapsed = np.diff(times, prepend=times[0])
    fresh = np.array([0, *itertools.accumulate(elapsed[1:], lambda usual, span: min(span, 1.01 * usual))])
    paces = np.full((2, len(held)), 7 / 8), np.exp(-np.array([elapsed, fresh]) / 3600)
    for k, (gammas, latest) in enumerate(paces):
        expected, average = held.copy(), held.copy()
        for t in range(1, len(held)):
            # The old reading holds for a span's first part, and the new one stands for the rest.
            arrives = gammas[-t] / latest[-t]
            expected[-t - 1] = (
                (1 - arrives) * held[-t - 1] + (arrives - gammas[-t]) * held[-t] + gammas[-t] * expected[-t]
            )
            if t > present[1]:
                average[t] = (
                    (1 - latest[t]) * held[t] + (latest[t] - gammas[t]) * held[t - 1] + gammas[t] * average[t - 1]
                )
        np.testing.assert_allclose(returns[present[0] : -100, 1, k], expected[present[0] : -100], atol=1e-9)
        assert np.isnan(returns[-3:, 1, k]).all()
        score = stream.scores()[2 + k]
        assert len(present) - 100 < score.count < len(present) - 15
        errors = [
            rms((guess - expected)[present[1:][: score.count]]) for guess in (predictions[:, 1, k], held, average)
        ]
        # Up to 1% of a few returns was unseen when they were counted.
        np.testing.assert_allclose([score.prediction, score.last_reading, score.moving_average], errors, rtol=1e-3)


def test_a_junk_first_reading_does_not_handicap_the_moving_average():
    clean, spoiled, signal = td.Stream(1, 64), td.Stream(1, 64), seasonal()
    clean.run(signal)
    spoiled.run(np.append(-1e4, signal[1:]))
    assert spoiled.scores()[0].moving_average == pytest.approx(clean.scores()[0].moving_average)


def test_surprise_is_about_one_until_a_fault():
    signal = seasonal()
    signal[0], signal[5000] = -1e9, signal[5000] + 6
    surprise = td.Stream(1, 4).run(signal, surprise=True)[1][:, 0, 0]
    assert 0.8 < rms(surprise[1000:5000]) < 1.2
    assert surprise[100:].argmax() == 4900


def test_rows_and_times_may_come_in_any_form(tmp_path):
    start, minutes, values = datetime(2024, 1, 1), [0, 1, 5, 6], [[1, 2], [2, None], [4, 3], [3, 1]]
    dates = [start + timedelta(minutes=minute) for minute in minutes]
    seconds = [date.replace(tzinfo=UTC).timestamp() for date in dates]
    expected = td.Stream(2, "5min").run(values, seconds)
    lines = [f"{date},{b or ''},{a}" for date, (a, b) in zip(dates, values, strict=True)]
    (tmp_path / "rows.csv").write_text("\n".join(["when,b,a", *lines]))
    stream = td.Stream(["a", "b"], timedelta(minutes=5))
    assert stream.columns == ["a@5min", "b@5min"]
    np.testing.assert_array_equal(stream.run(tmp_path / "rows.csv", "when"), expected)
    for times in (dates, np.array(dates, "M8[ns]")):
        stream = td.Stream(["a", "b"], ["5min"])
        steps = [stream.step({"b": b, "a": a}, time) for (a, b), time in zip(values, times, strict=True)]
        np.testing.assert_array_equal(steps, expected)


@pytest.mark.parametrize(
    ("row", "time", "message"),
    [
        ([1], 20, "2 readings"),
        ([1, "x"], 20, "real numbers"),
        ({"z": 1}, 20, "none of the signals"),
        ([1, 2], None, "needs each row's time"),
        ([1, 2], np.nan, "finite"),
    ],
)
def test_bad_input_changes_nothing(row, time, message):
    stream, untouched = td.Stream(2, "5s"), td.Stream(2, "5s")
    stream.step([0, 0], 10), untouched.step([0, 0], 10)
    with pytest.raises(td.InputError, match=message):
        stream.step(row, time)
    np.testing.assert_array_equal(stream.step([3, 4], 11), untouched.step([3, 4], 11))
    assert stream.rows == 2


@pytest.mark.parametrize("horizons", [0, 0.5, -4, "0s", "5 parsecs", [], [4, 4.0], np.inf])
def test_bad_horizons_are_refused(horizons):
    with pytest.raises(td.InputError, match="horizon"):
        td.Stream(1, horizons)


def test_a_slow_trend_under_noise_is_learnt_at_a_long_horizon():
    trend = 1e-3 * np.arange(100_000)
    # Repeating the last reading would fall short by 1.
    assert rms((predict(trend + 0.3 * noise(0, len(trend)), 1000)[:, 0] - (trend + 1))[50_000:]) < 0.1


def test_extreme_readings_leave_a_stream_that_can_be_loaded(tmp_path):
    signal = np.r_[np.arange(200) * 2e-50, np.tile([0, 1e59], 300), 1e300, noise(0, 2000) * 1e-200]
    stream = td.Stream(1, [1, "1s", 1e9])
    assert np.isfinite(stream.run(signal, np.arange(len(signal)) // 3 * 1e3, surprise=True)).all()
    stream.save(tmp_path / "stream.npz")
    assert td.load(tmp_path / "stream.npz").scores() == stream.scores()


def test_an_interrupted_run_leaves_the_stream_as_it_was(monkeypatch):
    values, times = seasonal()[:600], 60.0 * np.arange(600)
    hurt, spared = td.Stream(1, "5min"), td.Stream(1, "5min")
    for stream in (hurt, spared):
        stream.run(values[:100], times[:100])

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("tdlab.streams.stream.retune", interrupt)
        with pytest.raises(KeyboardInterrupt):
            hurt.run(values[100:], times[100:])
    assert hurt.rows == 100
    np.testing.assert_array_equal(*(stream.run(values[100:], times[100:]) for stream in (hurt, spared)))


def test_too_many_signals_are_refused_at_once():
    with pytest.raises(td.InputError, match="at most 100,000 signals"):
        td.Stream(10**12, HORIZONS)


def test_the_regression_solves_its_ridge_equations():
    rng, width = np.random.default_rng(0), len(persistence(1))
    rows = rng.normal(size=(200, width)) * (np.arange(width) % 7 != 3)
    active, moments = np.flatnonzero(rows[0]), rng.normal(size=width)

    @numba.njit
    def weights_of(rows, active, moments, persistence, count):
        gram, upper, weights = np.zeros((width, width)), np.full((width + 2, width), np.nan), np.ones(count)
        for x in rows:
            add_outer(gram, x, 1.0)
        factorise(gram, active, persistence, 0.0, 4.0, upper)
        solve(upper, active, moments, moments, 1.0, weights)
        return weights

    for count in (OWN, width):
        used, expected = active[active < count], np.zeros(count)
        expected[used] = np.linalg.solve(rows[:, used].T @ rows[:, used], 2 * moments[used])
        np.testing.assert_allclose(weights_of(rows, active, moments, persistence(1), count), expected, atol=1e-8)
