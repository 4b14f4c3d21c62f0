"""Twelve simulated sensor records from plants, buildings, vehicles, servers, wearables and weather.

Each function in `WORLDS` takes a NumPy Generator and returns `(values, interval)`: a float array of shape
(rows, signals), with NaN for a missing reading, and the seconds between rows.
"""

import numpy as np
from scipy.signal import lfilter

DAY = 86400


def _lag(x, tau):
    """A first-order lag of `tau` rows that starts at the first value."""
    a = np.exp(-1 / tau)
    return x[0] + lfilter([1 - a], [1, -a], x - x[0])


def _wander(rng, n, tau):
    """Stationary noise of unit variance with a memory of `tau` rows."""
    a = np.exp(-1 / tau)
    return lfilter([np.sqrt(1 - a * a)], [1, -a], rng.normal(size=n), zi=[a * rng.normal()])[0]


def _spells(rng, n, gap, length):
    """A mask of spells that last about `length` rows and come about every `gap` rows."""
    mask = np.zeros(n, bool)
    for start in np.flatnonzero(rng.random(n) < 1 / gap):
        mask[start : start + rng.geometric(1 / length)] = True
    return mask


def _hold(rng, n, length, levels):
    """One of `levels` at a time, each held for about `length` rows."""
    lengths = 1 + rng.gamma(3, length / 3, n).astype(int)
    return rng.choice(levels, n)[np.searchsorted(np.cumsum(lengths), np.arange(n), side="right")]


def _clock(n, interval):
    """The hour of the day and the day number of each row; day 0 is a Monday."""
    seconds = np.arange(n) * interval
    return seconds % DAY / 3600, seconds // DAY


def _peak(hour, at, width):
    """A daily bump of height one, `width` hours wide."""
    return np.exp(-0.5 * (((hour - at + 12) % 24 - 12) / width) ** 2)


def _round(x, step):
    return np.round(x / step) * step


def cold_room(rng):
    """A cold room on a thermostat, with door openings and timed defrosts: air (C) and compressor current (A)."""
    n, interval = 10080, 60
    hour, _ = _clock(n, interval)
    outside = 21 + 4 * np.cos((hour - 15) * np.pi / 12) + 1.5 * _wander(rng, n, 1500)
    door = _spells(rng, n, 70, 2) & (hour > 6) & (hour < 20)
    defrost = (hour + 3) % 8 < 0.4
    air, goods, coil, on = 3.5, 3.5, 0.0, False
    temp, running = np.zeros(n), np.zeros(n)
    for i in range(n):
        on = not defrost[i] and air > (2.5 if on else 4.5)
        coil += (0.1 * defrost[i] - 0.45 * on - coil) / 3
        air += (0.008 + 0.05 * door[i]) * (outside[i] - air) + 0.06 * (goods - air) + coil
        goods += 0.004 * (air - goods)
        temp[i], running[i] = air, on
    amps = running * (5 + 0.08 * outside + rng.normal(0, 0.08, n))
    amps += (np.diff(running, prepend=0) > 0) * rng.uniform(0.5, 3, n)
    return np.column_stack([_round(_lag(temp, 1.5) + rng.normal(0, 0.04, n), 0.1), _round(amps, 0.05)]), interval


def office(rng):
    """An office with meetings, weekends, a holiday and radio dropouts: CO2 (ppm), air (C) and power (kW)."""
    n, interval = 12096, 300
    hour, day = _clock(n, interval)
    working = (day % 7 < 5) & (day != rng.choice([14, 21, 25, 28]))
    turnout = rng.lognormal(0, 0.15, day[-1] + 1)[day] * np.where(day % 7 == 4, 0.6, 1)
    meetings = _spells(rng, n, 45, 10) & (hour > 9) & (hour < 17)
    people = rng.poisson(working * turnout * (22 * (_peak(hour, 10.3, 1.4) + _peak(hour, 15, 1.6)) + 10 * meetings))
    plant = working & (hour >= 6.5) & (hour < 19)
    excess = np.zeros(n)
    for i in range(1, n):
        excess[i] = excess[i - 1] * (0.88 if plant[i] else 0.98) + 2.8 * people[i]
    co2 = 420 + excess + 12 * _wander(rng, n, 2000) + rng.normal(0, 7, n)
    air = _lag(np.where(plant, 21, 17 + _wander(rng, n, 900)) + 0.05 * people, 25) + rng.normal(0, 0.04, n)
    power = 3 + plant * (6 + 0.6 * _wander(rng, n, 20)) + 0.15 * _lag(people, 4) + 0.2 * _wander(rng, n, 3)
    power += 2 * (rng.random(n) < 0.004 * people)
    values = np.column_stack([np.round(co2), _round(air, 0.1), _round(power, 0.01)])
    values[_spells(rng, n, 700, 10) | (rng.random(n) < 0.01), :2] = np.nan
    return values, interval


def heat_exchanger(rng):
    """A PI loop with dead time, a sticky valve and set-point changes: outlet (C), valve (%) and flow (m3/h)."""
    n, interval = 8640, 5
    target = _hold(rng, n, 650, [60.0, 65.0, 70.0, 74.0, 80.0])
    flow = _lag(_hold(rng, n, 1100, [17.0, 20.0, 22.0, 24.0]), 6) + 0.3 * _wander(rng, n, 40)
    noise = rng.normal(0, 0.08, n)
    temp, valve = np.full(n, target[0]), np.full(n, (target[0] - 25) * flow[0] / 13)
    integral = valve[0]
    for i in range(6, n):
        temp[i] = temp[i - 1] + (25 + 13 * valve[i - 6] / flow[i] - temp[i - 1]) / 22
        error = target[i] - temp[i] - noise[i]
        integral = np.clip(integral + 0.1 * error, 0, 100)
        demand = np.clip(integral + 1.8 * error, 0, 100)
        valve[i] = demand if abs(demand - valve[i - 1]) > 1.5 else valve[i - 1]
    valve = np.clip(valve + rng.normal(0, 0.05, n), 0, 100)
    flow *= 1 + rng.normal(0, 0.008, n)
    return np.column_stack([_round(temp + noise, 0.01), _round(valve, 0.1), _round(flow, 0.01)]), interval


def milling_machine(rng):
    """A mill on two weekday shifts whose tool wears and is replaced: spindle load (%) and vibration (mm/s)."""
    n, interval = 15120, 120
    hour, day = _clock(n, interval)
    shift = (day % 7 < 5) & (hour >= 6) & (hour < 22) & ((hour - 2) % 8 >= 0.5)
    running = shift & ~_spells(rng, n, 200, 10)
    program = np.array([0.15, 1, 1, 0.9, 0.55, 0.6, 0.35])
    cut = program[np.cumsum(running) % len(program)] * running * _hold(rng, n, 1200, [0.8, 1.0, 1.15])
    wear, rate = np.zeros(n), 1 / 300
    for i in range(1, n):
        wear[i] = wear[i - 1] + rate * cut[i]
        if wear[i] > 1:
            wear[i], rate = 0, rng.lognormal(0, 0.25) / 300
    load = 55 * cut * (1 + 0.3 * wear) * rng.normal(1, 0.03, n)
    vibration = (0.12 + cut * (1.4 + 3 * wear**3)) * np.exp((0.05 + 0.1 * wear * running) * rng.standard_t(5, n))
    return np.column_stack([_round(load, 0.5), _round(vibration, 0.01)]), interval


def sewage_station(rng):
    """A wet well that a pump empties between two floats, with storm inflow: level (m) and discharge (l/s)."""
    n, interval = 14400, 60
    hour, day = _clock(n, interval)
    use = 5 + 13 * _peak(hour - 1.5 * (day % 7 >= 5), 8, 1.6) + 7 * _peak(hour, 13, 3) + 10 * _peak(hour, 20, 2)
    rain = _spells(rng, n, 2500, 150) * np.exp(0.7 * _wander(rng, n, 20))
    inflow = use * np.exp(0.12 * _wander(rng, n, 15)) + 35 * _lag(rain, 45) + 25 * _lag(rain, 900)
    capacity = 42 + 1.5 * _wander(rng, n, 3000)
    level, discharge, pumps = np.ones(n), np.zeros(n), 0
    for i in range(1, n):
        last = level[i - 1]
        pumps = 0 if last < 0.7 else max(pumps, int(last > 1.8) + int(last > 2.3))
        discharge[i] = capacity[i] * (0, 1, 1.7)[pumps] * (0.9 + 0.08 * last)
        level[i] = min(last + (inflow[i] - discharge[i]) * 0.06 / 18, 3.5)
    level += rng.normal(0, 0.004 + 0.0002 * discharge)
    level[rng.random(n) < 0.003] = np.nan
    return np.column_stack([_round(level, 0.01), _round(discharge * rng.normal(1, 0.015, n), 0.1)]), interval


def delivery_van(rng):
    """A van in town and on open roads, with stops and GPS gaps: speed (km/h), engine (rpm) and coolant (C)."""
    n, interval = 7200, 1
    limit = _hold(rng, n, 300, [30.0, 50.0, 50.0, 70.0, 100.0])
    target = limit * (0.92 + 0.08 * _wander(rng, n, 25)) * ~(_spells(rng, n, 100, 35) & (limit < 80))
    jitter = 0.3 * _wander(rng, n, 3)
    speed, coolant, push = np.zeros(n), np.full(n, 15.0), 0.0
    for i in range(1, n):
        push += 0.5 * (np.clip(0.25 * (target[i] - speed[i - 1]), -9, 6 - speed[i - 1] / 28) - push)
        speed[i] = max(0, speed[i - 1] + push + jitter[i] * (speed[i - 1] > 3))
        heat = 0.06 + 0.0015 * speed[i] + 0.03 * max(push, 0)
        opening = np.clip((coolant[i - 1] - 85) / 12, 0, 1)
        coolant[i] = coolant[i - 1] + heat - (0.0004 + opening * (0.002 + 0.00002 * speed[i])) * (coolant[i - 1] - 15)
    ratio = np.array([120, 66, 43, 31, 24])[np.digitize(speed, [19, 36, 55, 76])]
    rpm = np.maximum(speed * ratio, 800 + 4 * np.maximum(70 - coolant, 0)) + rng.normal(0, 12, n)
    gps = _round(np.abs(speed + rng.normal(0, 0.25, n)) * (speed > 0.5), 0.1)
    gps[_spells(rng, n, 800, 15)] = np.nan
    return np.column_stack([gps, np.round(rpm), np.round(coolant + rng.normal(0, 0.15, n))]), interval


def web_server(rng):
    """A web server with traffic bursts, a cron job and a leak: requests, p95 latency (ms) and memory (MB)."""
    n, interval = 20000, 60
    hour, day = _clock(n, interval)
    usual = (60 + 260 * _peak(hour, 12, 3.5) + 200 * _peak(hour, 20, 2)) * np.where(day % 7 < 5, 1, 0.65)
    bursts = _lag((rng.random(n) < 0.001) * 10 * (1 + rng.pareto(2.5, n)), 15)
    requests = rng.poisson(usual * (1 + bursts) * np.exp(0.08 * _wander(rng, n, 120)) * rng.gamma(150, 1 / 150, n))
    cron = np.arange(n) % 60 < 3
    memory, release = np.full(n, 700.0), np.zeros(n, int)
    deploy = (rng.random(n) < 1 / 900) & (day % 7 < 5) & (hour > 9) & (hour < 17)
    for i in range(1, n):
        restart = deploy[i] or memory[i - 1] > 1800
        memory[i] = 600 if restart else memory[i - 1] + 0.002 * requests[i]
        release[i] = release[i - 1] + deploy[i]
    busy = np.minimum(requests / 850 + 0.2 * cron, 0.96)
    latency = 45 * rng.lognormal(0, 0.12, n)[release] / (1 - busy) * np.exp(0.08 * rng.standard_t(4, n))
    latency += (rng.random(n) < 0.01) * 120 * rng.pareto(1.6, n)
    memory += 0.15 * requests + 60 * cron + rng.uniform(0, 35, n)
    values = np.round(np.column_stack([requests, np.minimum(latency, 5000), memory]))
    values[_spells(rng, n, 2500, 6)] = np.nan
    return values, interval


def switch_port(rng):
    """A gigabit uplink under heavy-tailed transfers that sometimes fill it: throughput (Mbit/s)."""
    n, interval = 12000, 2
    load = 70 * np.exp(0.25 * _wander(rng, n, 1500) + 0.25 * _wander(rng, n, 30))
    for start in np.repeat(np.arange(n), rng.poisson(0.2, n)):
        load[start : start + int(3 * (1 + rng.pareto(1.3)))] += rng.lognormal(4, 1)
    offered = load * rng.gamma(25, 1 / 25, n)
    return _round(np.minimum(offered, 941 + rng.normal(0, 1.5, n)), 0.01)[:, None], interval


def wristband(rng):
    """A wristband through sleep, walks and runs, taken off to charge: heart rate (bpm) and steps a minute."""
    n, interval = 14400, 60
    hour, day = _clock(n, interval)
    days = day[-1] + 1
    wake = rng.normal(6.8, 0.4, days)[day] + 1.3 * (day % 7 >= 5)
    awake = (hour > wake) & (hour < rng.normal(22.9, 0.5, days)[day])
    start = rng.normal(18, 0.6, days)[day]
    run = (rng.random(days) < 0.45)[day] & (hour > start) & (hour < start + rng.uniform(0.4, 1, days)[day])
    steps = awake * _spells(rng, n, 10, 2) * rng.gamma(2, 11, n)
    steps = np.where(awake & _spells(rng, n, 130, 10), rng.normal(106, 8, n), steps)
    steps = np.where(run, rng.normal(164, 4, n), steps)
    pulse = _lag(54 + 14 * awake + 0.27 * steps + 42 * run, 1.5) + 12 * _lag(run * 1.0, 40)
    pulse += 2 * _wander(rng, n, 700) + (1.5 + 2 * awake) * _wander(rng, n, 8)
    pulse += (0.8 + awake + 0.015 * steps) * rng.standard_t(5, n)
    values = np.round(np.column_stack([np.clip(pulse, 38, 200), steps]))
    values[rng.random(n) < 0.004 + 0.0004 * steps, 0] = np.nan
    values[(day % 3 == 2) & (hour > 20.5) & (hour < 22)] = np.nan
    return values, interval


def glucose_monitor(rng):
    """A glucose monitor with meals, night-time pressure dips and a new sensor every ten days: glucose (mg/dl)."""
    n, interval = 8064, 300
    hour, day = _clock(n, interval)
    meals = (rng.random(n) < 0.005) * (hour > 9) * rng.uniform(300, 1200, n)
    for midnight in range(0, n, 288):
        for at, size in [(7.5, 1700), (12.7, 2000), (19, 2600)]:
            meals[midnight + int(12 * rng.normal(at, 0.6))] += size * rng.lognormal(0, 0.4) * (rng.random() < 0.92)
    rise = _lag(_lag(meals, 6), 9)
    glucose = 115 * np.exp(0.16 * _lag(_wander(rng, n, 80), 6)) + 15 * _peak(hour, 6, 1.5) + rise - 0.4 * _lag(rise, 25)
    age = np.arange(n) % 2880
    gain = rng.normal(1, 0.06, 3)[day // 10] * (1 - 0.05 * age / 2880)
    gain *= 1 - 0.3 * _lag(1.0 * (_spells(rng, n, 150, 8) & (hour < 6)), 2)
    reading = np.round(np.clip(gain * glucose + (2.5 + 5 * np.exp(-age / 200)) * _wander(rng, n, 3), 40, 400))
    reading[((age < 24) & (day > 0)) | _spells(rng, n, 500, 6)] = np.nan
    return reading[:, None], interval


def weather_mast(rng):
    """A weather mast through fronts and showers: air (C), wind (m/s) and tipping-bucket rain (mm)."""
    n, interval = 17280, 600
    hour, _ = _clock(n, interval)
    front = _lag(_wander(rng, n, 220), 15)
    cloud = 1 / (1 + np.exp(-2 * front))
    rate = 0.5 * np.maximum(front + 0.6 * _wander(rng, n, 10) - 1.2, 0) * np.exp(0.8 * _wander(rng, n, 3))
    rain = 0.2 * np.diff(np.floor(np.cumsum(rate) / 0.2), prepend=0)
    daily = _peak(hour, 14.5, 4) - 0.4
    air = 11 - 6 * np.cos(np.arange(n) * np.pi / n * 0.65 + 0.9) + (12 - 9 * cloud) * daily
    air += 2.8 * _lag(_wander(rng, n, 500), 20) + 0.3 * _wander(rng, n, 5) - 1.5 * _lag(np.tanh(4 * rate), 4)
    wind = np.hypot(1.5 + 2.2 * _wander(rng, n, 120), 2.2 * _wander(rng, n, 120)) * (0.8 + 0.6 * cloud + 0.4 * daily)
    wind *= np.exp(0.14 * _wander(rng, n, 1.5))
    values = np.column_stack([_round(air, 0.1), _round(wind * (wind > 0.4), 0.1), rain])
    values[_spells(rng, n, 4000, 50)] = np.nan
    return values, interval


def solar_roof(rng):
    """A rooftop array under clear, broken and overcast skies, clipped by its inverter: power (kW) and panel (C)."""
    n, interval = 17280, 300
    hour, day = _clock(n, interval)
    tilt = np.radians(23.4) * np.sin(2 * np.pi * (day + 5) / 365)
    sun = np.maximum(0.71 * (np.sin(tilt) + np.cos(tilt) * np.cos((hour - 12.5) * np.pi / 12)), 0)
    cover = _wander(rng, n, 300)
    shade = 1 / (1 + np.exp(-5 * (cover + 0.7 * _wander(rng, n, 2.5) - 0.2)))
    light = 1.15 * sun**1.2 * (1 - shade * np.clip(0.65 + 0.12 * cover + 0.06 * _wander(rng, n, 10), 0, 0.95))
    air = 9 + 0.1 * day + 4.5 * np.cos((hour - 15) * np.pi / 12) + 2.5 * _wander(rng, n, 900)
    panel = air + _lag(28 * light * np.exp(0.12 * _wander(rng, n, 20)), 2)
    power = np.minimum(6.2 * light * (1 - 0.004 * (panel - 25)) * rng.normal(1, 0.008, n), 5)
    values = np.column_stack([_round(power * (power > 0.03), 0.001), _round(panel + rng.normal(0, 0.1, n), 0.1)])
    values[_spells(rng, n, 2500, 25)] = np.nan
    return values, interval


WORLDS = {
    "cold_room": cold_room,
    "office": office,
    "heat_exchanger": heat_exchanger,
    "milling_machine": milling_machine,
    "sewage_station": sewage_station,
    "delivery_van": delivery_van,
    "web_server": web_server,
    "switch_port": switch_port,
    "wristband": wristband,
    "glucose_monitor": glucose_monitor,
    "weather_mast": weather_mast,
    "solar_roof": solar_roof,
}
