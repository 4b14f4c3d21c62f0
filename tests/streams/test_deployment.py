"""What a plant brings: devices, inputs, late rows, uneven times, ranges, bands and alarms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import tdlab as td
from tdlab.streams import realised_returns

HORIZONS = [4, 16, 64]


def noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=rows)


def drifting(rows, seed=0):
    return lfilter([1], [1, -0.9], noise(rows, seed))


def errors(predictions, signal, start):
    return np.sqrt(np.nanmean((predictions - realised_returns(signal, None, HORIZONS)[:, 0])[start:] ** 2, axis=0))


def naive_errors(signal, start):
    averages = np.column_stack([pd.Series(signal).ewm(alpha=1 / horizon).mean() for horizon in HORIZONS])
    return np.minimum(errors(signal[:, None], signal, start), errors(averages, signal, start))


def test_each_device_gets_the_answer_that_it_would_alone(tmp_path):
    rng, rows = np.random.default_rng(0), 3000
    devices = np.where(np.arange(rows) < 1500, rng.integers(0, 2, rows), rng.integers(1, 4, rows))
    values = np.column_stack([drifting(rows) + 100 * devices, noise(rows, 1)])
    times = rng.exponential(60, rows).cumsum() - 1e5 * devices

    def new():
        return td.Stream(["y"], [4, "1h"], inputs="u", bands=0.9, alarm=0.01)

    first = new()
    parts = [(first.run(values[:1000], times[:1000], by=devices[:1000]), first.low, first.alarms)]
    first.save(tmp_path / "s.npz")
    second = td.load(tmp_path / "s.npz")
    parts.append((second.run(values[1000:], times[1000:], by=devices[1000:]), second.low, second.alarms))
    for device in range(4):
        alone, own = new(), devices == device
        expected = alone.run(values[own], times[own]), alone.low, alone.alarms
        for pair, each in zip(zip(*parts, strict=True), expected, strict=True):
            assert_array_equal(np.concatenate(pair)[own], each)
        assert second.scores(device) == alone.scores()


def test_too_many_devices_are_refused_and_nothing_changes():
    stream = td.Stream(50, HORIZONS)
    with pytest.raises(td.InputError, match=r"at most .* devices"):
        stream.run(np.zeros((20_000, 50)), by=np.arange(20_000))
    assert (stream.rows, stream.devices) == (0, ())


def test_a_late_row_is_counted_and_teaches_nothing():
    values, times = drifting(200), np.arange(200.0)
    stream = td.Stream(1, ["10s"])
    predictions = stream.run(np.insert(values, 50, 1e3), np.insert(times, 50, 7.5))
    assert stream.late == 1
    assert np.isnan(predictions[50]).all()
    assert_array_equal(np.delete(predictions, 50, axis=0), td.Stream(1, ["10s"]).run(values, times))


def test_an_unsorted_table_is_refused():
    with pytest.raises(td.InputError, match="Sort them"):
        td.Stream(1, [4]).run(noise(100), np.random.default_rng(0).permutation(100))


def test_a_reading_holds_until_the_next():
    """A plug reports on change: nothing for three hours, and then 2,000 W for three minutes."""
    times, watts = np.tile([180.0, 10800.0], 400).cumsum(), np.tile([0.0, 2000.0], 400)
    predictions = td.Stream(1, ["6h"]).run(watts, times)[-100:, 0, 0]
    returns = realised_returns(watts, times, ["6h"])[600:700, 0, 0]
    pulse = 2000 * np.exp(-10620 / 21600) * -np.expm1(-180 / 21600)
    assert_allclose(returns, pulse / -np.expm1(-10980 / 21600), rtol=0.03)
    assert_allclose(predictions, 2000 * 180 / 10980, rtol=0.03)


def test_predictions_and_bands_keep_to_the_range():
    rng, hours = np.random.default_rng(0), np.arange(4000)
    counts = rng.poisson(30 * np.sin(2 * np.pi * hours / 24).clip(0))
    stream = td.Stream(2, [2, 4, 16], bands=0.9)
    predictions = stream.run(np.column_stack([counts, hours % 50 < 20]), 3600.0 * hours)
    assert predictions.min() >= 0
    assert predictions[:, 1].max() <= 1
    assert stream.low[200:].min() >= 0


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_the_guard_recovers_when_the_units_change(factor):
    signal = (50 + drifting(8000)) * np.where(np.arange(8000) < 3000, 1, factor)
    assert (errors(td.Stream(1, HORIZONS).run(signal)[:, 0], signal, 4500) < 1.1 * naive_errors(signal, 4500)).all()


def test_the_guard_recovers_after_a_burst():
    signal = drifting(8000) + 300 * drifting(8000, 1) * (np.abs(np.arange(8000) - 3000) < 100)
    assert (errors(td.Stream(1, HORIZONS).run(signal)[:, 0], signal, 4500) < 1.1 * naive_errors(signal, 4500)).all()


def test_daily_patterns_follow_the_local_clock():
    zoned = pd.date_range("2024-02-01", periods=24 * 120, freq="h", tz="Europe/Berlin")
    load = ((zoned.hour >= 8) & (zoned.hour < 18)) + 0.1 * noise(len(zoned))
    local = zoned.tz_localize(None).to_numpy()
    with_zone, without = (td.Stream(1, HORIZONS).run(load, times)[:, 0] for times in (zoned.to_pydatetime(), local))
    assert_allclose(errors(with_zone, load, 24 * 59), errors(without, load, 24 * 59), rtol=0.02)


def test_inputs_show_a_dead_time_and_useless_ones_do_no_harm():
    command = np.repeat(noise(600, 1), 10)
    signal = lfilter([0] * 6 + [0.2], [1, -0.8], command) + 0.01 * noise(6000)
    alone = errors(td.Stream(1, HORIZONS).run(signal)[:, 0], signal, 1200)
    useful, useless = (
        errors(td.Stream(1, HORIZONS, inputs="u").run(np.column_stack([signal, each]))[:, 0], signal, 1200)
        for each in (command, noise(6000, 2).cumsum())
    )
    assert useful[0] < 0.4 * alone[0]
    assert (useless < 1.03 * alone).all()


def test_white_noise_shows_no_skill():
    stream = td.Stream(1, HORIZONS)
    stream.run(noise(20_000))
    assert all(0.97 < score.ratio < 1.1 for score in stream.scores())


@pytest.mark.parametrize("coverage", [0.7, 0.9])
def test_bands_hold_their_share_as_the_noise_changes(coverage):
    busy = np.arange(40_000) % 4000 < 2000
    signal = lfilter([1], [1, -0.9], noise(40_000) * np.where(busy, 5, 1))
    stream = td.Stream(1, [4], bands=coverage)
    stream.run(signal)
    returns = realised_returns(signal, None, [4])
    inside = ((stream.low <= returns) & (returns <= stream.high))[:, 0, 0]
    # Errors stay alike for about two horizons, so each half has some 2,500 independent ones.
    for half in (busy, ~busy):
        assert inside[half].mean() == pytest.approx(coverage, abs=4 * np.sqrt(coverage * (1 - coverage) / 2500))


def test_alarms_keep_their_rate_and_last_as_long_as_a_fault():
    signal = drifting(30_000)
    signal[25_000:25_100] += 25
    stream = td.Stream(1, HORIZONS, alarm=0.005)
    stream.run(signal)
    assert 0.002 < stream.alarms[:25_000].mean() < 0.008
    assert stream.alarms[25_000:25_100].mean() > 0.9


@pytest.mark.parametrize("setting", [{"bands": 90}, {"alarm": 0.5}, {"inputs": map(str, range(17))}])
def test_settings_out_of_range(setting):
    with pytest.raises(td.InputError, match=next(iter(setting))):
        td.Stream(1, HORIZONS, **setting)


def test_a_level_shift_after_a_long_calm_is_followed_within_a_horizon():
    signal = noise(4000) + 100 * (np.arange(4000) >= 3000)
    predictions = td.Stream(1, HORIZONS).run(signal)[:, 0]
    assert (np.abs(predictions[3064:3200] - 100) < 10).all()


def test_a_set_point_that_is_held_is_no_limit_to_a_band():
    stream = td.Stream(1, [64], bands=0.9)
    stream.run(np.repeat([0.0, 50.0], [100, 200]))
    assert (stream.high[110:] > 50).all()


def test_bands_hold_their_share_on_short_records():
    signals = lfilter([1], [1, -0.9], np.random.default_rng(0).standard_t(3, (800, 300)), axis=0)
    stream = td.Stream(300, HORIZONS, bands=0.9)
    stream.run(signals)
    returns = realised_returns(signals, None, HORIZONS)
    inside = ((stream.low <= returns) & (returns <= stream.high))[160:500]
    assert (inside.mean(axis=(0, 1)) > 0.87).all()


def test_spikes_do_not_hide_a_small_lasting_fault():
    signal = noise(12_000) + 30 * (np.random.default_rng(1).random(12_000) < 0.004)
    signal[10_000:10_300] += 3
    stream = td.Stream(1, HORIZONS, alarm=0.003)
    stream.run(signal)
    assert stream.alarms[10_000:10_300].sum() > 10
