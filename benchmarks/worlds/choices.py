"""Worlds in which a policy is to be learned from the log. Each target is the best rule found by simulation."""

import numpy as np
from scipy.special import expit, softmax

from .base import World, by_name


def habit(*scores):
    """A softmax of the scores in which every action has at least 9%."""
    return 0.09 + (1 - 0.09 * len(scores)) * softmax(np.column_stack(np.broadcast_arrays(*scores)), axis=1)


class Choice(World):
    """A subclass names its columns in `shown` and gives `rule`, which picks an action from the state and `knobs`."""

    kind = "improve"
    episodes = 3000
    truth_episodes = 100_000
    actions = 3
    shown = knobs = ()

    def rule(self, state, k):
        raise NotImplementedError

    def target(self, state, t):
        return np.eye(self.actions)[np.asarray(self.rule(state, self.knobs), int)]

    def columns(self, state):
        return dict(zip(self.shown, state, strict=True))


class Battery(Choice):
    """A battery idles, buys or sells at a price that reverts to its mean. Cycling heats it, and heat wastes energy."""

    shown = ("charge", "price", "heat")
    distractors = 3
    discount = 0.95
    knobs = (44.99, -25.5, -12.33, 54.04, -20.41, 4.58)

    def start(self, n, rng):
        return rng.uniform(0, 0.7, n), 50 * np.exp(0.45 * rng.normal(size=n)), rng.uniform(0, 0.6, n)

    def logging(self, state, t):
        charge, price, _ = state
        return habit(0.4, 0.8 - 1.5 * charge - (price - 50) / 70, 1.5 * charge - 0.6 + (price - 50) / 70)

    def rule(self, state, k):
        charge, price, heat = state
        buy = (price < k[0] + k[1] * charge + k[2] * heat) & (charge < 0.98)
        sell = (price > k[3] + k[4] * charge + k[5] * heat) & (charge > 0.02)
        return np.select([sell, buy], [2, 1])

    def step(self, state, action, t, rng):
        charge, price, heat = state
        noise = rng.normal(size=(3, len(action)))
        bought, sold = (action == 1) * np.minimum(0.4, 1 - charge), (action == 2) * np.minimum(0.4, charge)
        efficiency = 0.98 - 0.25 * expit(7 * (heat - 0.9))
        reward = price * (sold * efficiency - bought / efficiency) + 3 * noise[0]
        price = 50 * (price / 50) ** 0.35 * np.exp(0.48 * noise[1])
        heat = np.maximum(0.6 * heat + 2.4 * (bought + sold) ** 2 + 0.06 * noise[2], 0)
        return reward, (charge + bought - sold, price, heat), 0.11


class CreditLine(Choice):
    """A lender holds, raises or cuts a card's limit. A change costs now; a raise earns later, barring default."""

    shown = ("limit", "income", "score", "appetite")
    distractors = 3
    discount = 0.95
    knobs = (1.15, 0.57, -0.05, -0.25, 1.13, -0.13)

    def start(self, n, rng):
        income = 4000 * np.exp(0.35 * rng.normal(size=n))
        return income * rng.uniform(0.3, 1.3, n), income, rng.normal(670, 55, n), rng.beta(2, 2, n)

    def logging(self, state, t):
        limit, income, score, _ = state
        return habit(0.8, (score - 680) / 90, limit / income - 1 - (score - 670) / 120)

    def rule(self, state, k):
        limit, income, score, appetite = state
        quality, need = (score - 670) / 55, np.log(2 * appetite + 0.2)
        gap = k[0] * quality + k[1] * need + k[3] * quality**2 + k[5] * np.log(income / 4000) - np.log(limit / income)
        return np.select([gap > k[4], gap < -k[2]], [1, 2])

    def step(self, state, action, t, rng):
        limit, income, score, appetite = state
        noise, luck = rng.normal(size=(3, len(action))), rng.random(len(action))
        wanted = income * (0.2 + 2 * appetite)
        balance = wanted * np.tanh(limit / wanted)
        risk = 0.2 * expit(-2.6 - (score - 670) / 35 + 1.2 * balance / income)
        arrears = luck < 3 * risk
        reward = 0.055 * balance - 0.012 * limit - 0.3 * balance * arrears - np.array([0, 25, 10])[action]
        limit = np.clip(limit * np.array([1, 1.4, 0.65])[action], 300, 20_000)
        score = np.clip(score + 3 - 20 * arrears + 12 * noise[0], 450, 850)
        appetite = np.clip(appetite + 0.05 * noise[1], 0, 1)
        return reward + 25 * noise[2], (limit, income, score, appetite), 0.1 + 0.5 * (luck < risk)


class Feed(Choice):
    """A feed shows news, clickbait, a long read or an advert. Quick wins tire readers and spend their trust."""

    shown = ("trust", "fatigue", "curiosity", "intent")
    actions = 4
    distractors = 4
    knobs = (-0.74, -1.17, -0.83, 0.1, 0.58, -1.82, 2.1, -2.44, 1.72, -2.77, 2.36, -0.03, -1.52)

    def start(self, n, rng):
        return rng.beta(3, 3, n), rng.beta(2, 5, n), rng.random(n), rng.normal(size=n)

    def logging(self, state, t):
        _, fatigue, curiosity, intent = state
        return habit(0.3, 0.9 - curiosity, curiosity - fatigue - 0.3, 0.4 * intent)

    def rule(self, state, k):
        trust, fatigue, curiosity, intent = state
        bait = k[0] - 1 + k[1] * trust + k[2] * fatigue + k[3] * curiosity
        read = k[4] + k[5] * fatigue + k[6] * curiosity + k[7] * trust
        advert = k[9] + k[8] * intent + k[10] * trust * expit(2 * intent) + k[11] * trust + k[12] * fatigue
        return np.argmax([0 * trust, bait, read, advert], axis=0)

    def step(self, state, action, t, rng):
        trust, fatigue, curiosity, intent = state
        noise = rng.normal(size=(4, len(action)))
        attention = (0.25 + 1.5 * trust**2) * (1 - 0.6 * fatigue)
        worth = np.choose(action, [0.8, 1.9 - 0.7 * curiosity, 0.3 + 0.5 * curiosity, 3 * expit(2 * intent - 1.5)])
        reward = attention * worth * np.exp(0.35 * noise[0]) + 0.3 * noise[1]
        hazard = 0.065 + 0.2 * expit(6 * (fatigue - trust - 0.2))
        absorbed = expit(8 * (curiosity - fatigue - 0.1))
        change = np.choose(action, [0.02, -0.16 * trust - 0.04, 0.4 * absorbed * (1 - trust) - 0.03, -0.06])
        trust = np.clip(trust + change + 0.03 * noise[2], 0, 1)
        fatigue = np.clip(0.7 * fatigue + np.array([0, 0.2, 0.17, 0.1])[action], 0, 1)
        return reward, (trust, fatigue, curiosity, 0.6 * intent + 0.8 * noise[3]), hazard


class FishPen(Choice):
    """A fish farm feeds lightly, feeds heavily or flushes a pen. Feed fouls the water, the faster when it is warm."""

    shown = ("weight", "ammonia", "temperature")
    distractors = 2
    term = 9
    knobs = (0.67, -0.02, -0.08, 0.02, 1.68, -1.66, -0.73, 0.11, 0.03)

    def start(self, n, rng):
        return rng.uniform(0.8, 3, n), rng.uniform(0, 0.8, n), rng.normal(14, 3.5, n)

    def logging(self, state, t):
        weight, ammonia, _ = state
        return habit(0.6, 0.9 - 0.25 * weight, 0.8 * ammonia - 1)

    def rule(self, state, k):
        weight, ammonia, temperature = state
        warmth, size = (temperature - 14) / 5, weight - 2.5
        flush = ammonia > k[0] + k[1] * warmth + k[2] * warmth**2 + k[3] * size
        heavy = ammonia < k[4] + k[5] * warmth**2 + k[6] * warmth + k[7] * size + k[8] * size**2
        return np.select([flush, heavy], [2, 1])

    def step(self, state, action, t, rng):
        weight, ammonia, temperature = state
        noise = rng.normal(size=(3, len(action)))
        ration = np.array([0.5, 1.2, 0.2])[action]
        hunger = np.exp(-(((temperature - 14) / 6) ** 2)) * expit(6 * (0.85 - ammonia))
        growth = 0.22 * weight**0.6 * hunger * np.tanh(0.9 * ration)
        reward = 40 * growth - 1.5 * ration - 2 * (action == 2) - 1.2 * weight * expit(6 * (ammonia - 1.2))
        waste = 0.27 * ration**1.5 * np.exp((temperature - 14) / 9) * (weight / 2) ** 0.5
        ammonia = np.clip(np.where(action == 2, 0.2, 0.92) * ammonia + waste + 0.05 * noise[0], 0, 3)
        temperature = 14 + 0.85 * (temperature - 14) + 1.8 * noise[1]
        return reward + 2.5 * noise[2], (weight + growth, ammonia, temperature), 0.0


class Courier(Choice):
    """A depot sends each parcel run by van, bike or contractor. Traffic is blank, and typical, if unmeasured."""

    shown = ("distance", "load", "rain", "traffic", "zone", "measured")
    distractors = 3
    term = 6

    def start(self, n, rng):
        distance, load = rng.gamma(3, 2, n), 20 * np.exp(0.7 * rng.normal(size=n))
        return distance, load, rng.random(n) < 0.3, rng.beta(2, 2, n), rng.integers(3, size=n), rng.random(n) < 0.85

    def columns(self, state):
        distance, load, rain, traffic, zone, measured = state
        return {
            "distance": distance,
            "load": load,
            "rain": rain > 0,
            "traffic": np.where(measured > 0, traffic, np.nan),
            "zone": np.array(["centre", "suburb", "docks"], object)[zone.astype(int)],
        }

    def logging(self, state, t):
        distance, load, rain, *_ = state
        return habit(0.5 + load / 80, 1 - distance / 6 - 0.5 * rain, 0.0)

    def margins(self, state):
        distance, load, rain, traffic, zone, measured = state
        jam = np.where(measured > 0, traffic, 0.5) ** 2
        van = 14 - distance * (0.3 + 1.7 * jam) - 5 * (zone == 0) + 2 * np.tanh(load / 40)
        bike = 17 - 0.45 * np.minimum(distance, 16) ** 1.5 - 9 * expit((load - 32) / 5) - 5 * rain - 3 * (zone == 2)
        contractor = 10.5 - 1.5 * np.ceil(distance / 5) - 2 * rain * (zone == 1)
        return np.array([van, bike, contractor])

    def rule(self, state, k):
        return self.margins(state).argmax(axis=0)

    def step(self, state, action, t, rng):
        n = len(action)
        reward = np.choose(action, self.margins(state)) + np.array([4, 3, 2])[action] * rng.standard_t(4, n)
        distance, load, rain, traffic, _, measured = self.start(n, rng)
        rain = np.where(rng.random(n) < 0.7, state[2], rain)
        return reward, (distance, load, rain, traffic, state[4], measured), 0.0


class Rehab(Choice):
    """A physiotherapist prescribes a gentle or a hard session. Hard ones hurt, and build strength only if tolerated."""

    shown = ("strength", "soreness", "age", "sleep")
    actions = 2
    distractors = 5
    discount = 0.95
    knobs = (0.49, 0.05, -0.18, 0.14, -0.29, -0.51)

    def start(self, n, rng):
        return rng.uniform(0.1, 0.6, n), rng.uniform(0, 0.8, n), rng.uniform(25, 85, n), rng.normal(7, 1.2, n)

    def logging(self, state, t):
        strength, soreness, age, _ = state
        return habit(0.0, 2 * strength - 0.4 * soreness - (age - 55) / 50 - 0.6)

    def rule(self, state, k):
        strength, soreness, age, sleep = state
        years = (age - 55) / 30
        limit = k[0] + k[1] * strength + k[2] * years + k[3] * (sleep - 7) + k[4] * strength**2
        return soreness < limit + k[5] * strength**4

    def step(self, state, action, t, rng):
        strength, soreness, age, sleep = state
        noise = rng.normal(size=(4, len(action)))
        reward = 10 * expit(6 * (strength - 0.5)) - 1.2 * soreness**2 - 0.8 * action + 1.5 * noise[0]
        tolerated = expit(7 * (0.55 - soreness + 0.14 * (sleep - 7) - (age - 55) / 150))
        gain = action * (0.26 * tolerated * (1 - strength) - 0.14 * (1 - tolerated) * strength)
        strength = np.clip(strength + gain - 0.01 + 0.02 * noise[1], 0, 1)
        soreness = np.clip(0.6 * soreness + action * (0.5 - 0.2 * strength) + 0.07 * noise[2], 0, 1.5)
        return reward, (strength, soreness, age, 7 + 0.4 * (sleep - 7) + 1.1 * noise[3]), 0.115


WORLDS = by_name(
    Battery("battery"),
    CreditLine("credit-line"),
    Feed("feed"),
    FishPen("fish-pen"),
    Courier("courier"),
    Rehab("rehab"),
)
