"""Worlds written without sight of the estimator, to test it and never to tune it."""

from functools import partial

import numpy as np
from scipy.special import expit, softmax

from worlds.base import WITH_PROPENSITIES, World, binary, by_name, logistic, soft


def noise(like, rng):
    return rng.normal(size=len(like))


def coin(chance, rng):
    return 1.0 * (rng.random(len(chance)) < chance)


def nearest(level, actions, width=1.0):
    """Probabilities of ordered actions that fall off around a preferred level."""
    return softmax(-(((np.arange(actions) - level[:, None]) / width) ** 2) / 2, axis=1)


def text(code, *words):
    return np.array(words, object)[code.astype(int)]


class Named(World):
    """Shows the first rows of the state under `shown`, and hides the rest."""

    shown = ()

    def columns(self, state):
        return dict(zip(self.shown, state, strict=False))


class Rehab(Named):
    """Ten weeks of knee therapy at three intensities, with progress that fades week by week."""

    kind, discount, term, episodes, shown = 1, 1.0, 10, 500, ("pain", "age")

    def start(self, n, rng):
        return [rng.uniform(3, 8, n), rng.normal(62, 10, n).round()]

    def logging(self, state, t):
        return nearest(1.7 - 0.2 * state[0], 3)

    def target(self, state, t):
        return soft(np.where(state[0] > 6, 0, 1 + (t < 4)), 3, 0.15)

    def step(self, state, action, t, rng):
        pain, age = state
        progress = 0.82**t * (6 + 1.2 * action * expit(6.5 - pain) - 0.4 * pain - (age - 62) / 20)
        after = np.clip(0.85 * pain + 0.3 * action + 0.3 + 0.8 * noise(pain, rng), 0, 10)
        return progress + 2 * noise(pain, rng), [after, age], 0.01 + 0.03 * (pain > 7)


class Course(World):
    """Eight graded units that count for more and more, with tutoring that lifts a student's level."""

    kind, discount, term, episodes = 1, 0.97, 8, 900

    def start(self, n, rng):
        return rng.binomial(5, 0.35, n)

    def logging(self, state, t):
        return logistic(0.2 - 0.4 * state)

    def target(self, state, t):
        return binary(np.where((state < 4) & (t < 5), 0.7, 0.15))

    def step(self, state, action, t, rng):
        marks = (1 + 0.4 * t) * coin(expit(0.7 * state - 1.5), rng)
        move = coin(0.2 + 0.22 * action, rng) - (rng.random(len(state)) < 0.15)
        return marks - 0.15 * action, np.clip(state + move, 0, 5).astype(int), 0.04 * (state == 0)

    def columns(self, state):
        return {"state": state}


class Collections(World):
    """Overdue accounts get a letter, a call or a plan, which suit different jobs, arrears and credit files."""

    kind, discount, episodes, distractors = 2, 0.95, 1200, 24

    def start(self, n, rng):
        job, phone, filed = rng.choice(3, n, p=[0.55, 0.25, 0.2]), rng.random(n) < 0.7, rng.random(n) < 0.8
        return [rng.uniform(10, 90, n), rng.normal(620, 60, n) * filed, job, phone]

    def logging(self, state, t):
        return nearest(0.3 + state[0] / 100, 3, 1.1)

    def target(self, state, t):
        late, _, job, phone = state
        return soft(np.where((late > 60) & (job > 0), 2, phone), 3, 0.1)

    def step(self, state, action, t, rng):
        late, score, job, phone = state
        odds = -0.7 + 0.8 * (score > 650) - 0.4 * (score == 0) - 0.7 * (late > 60) - 0.5 * (job == 2)
        odds += 0.45 * (action == 1) * phone * (late < 90) + 0.8 * (action == 2) * (late > 60) * (job > 0)
        paid = coin(expit(odds), rng)
        after = np.clip(late + 15 - 35 * paid + 4 * noise(late, rng), 0, 180)
        return 100 * paid - 3 * action, [after, score, job, phone], 0.06 + 0.3 * (after < 10) + 0.25 * (after > 130)

    def columns(self, state):
        late, score, job, phone = state
        shown = {"days_late": late, "score": np.where(score > 0, score, np.nan), "phone": phone > 0}
        return shown | {"job": text(job, "salaried", "self-employed", "none")}


class Irrigation(World):
    """Hay plots are watered or not; growth stalls when dry and hot, and on clay when sodden."""

    kind, discount, episodes, distractors = 2, 0.9, 450, 6

    def start(self, n, rng):
        return [rng.uniform(0.2, 0.7, n), rng.normal(26, 4, n), rng.random(n) < 0.4]

    def logging(self, state, t):
        return logistic((state[1] - 28) / 5 + 2 * (0.4 - state[0]))

    def target(self, state, t):
        return soft(state[0] < 0.4 + 0.1 * (state[1] > 29), 2, 0)

    def step(self, state, action, t, rng):
        wet, heat, clay = state
        rain = 0.2 * (rng.random(len(wet)) < 0.2)
        after = np.clip(wet * (0.78 + 0.1 * clay - 0.008 * (heat - 26)) + 0.16 * action + rain, 0, 1)
        growth = 3 - 1.0 * (wet < 0.25) - 0.8 * (wet < 0.35) * (heat > 29) - 0.9 * (wet > 0.7) * clay
        forecast = 26 + 0.7 * (heat - 26) + 2.8 * noise(wet, rng)
        return growth - 0.25 * action + 1.5 * noise(wet, rng), [after, forecast, clay], 0.06

    def columns(self, state):
        return {"moisture": state[0], "heat": state[1], "soil": text(state[2], "loam", "clay")}


class Pharmacy(World):
    """A branch orders up to three packs of two doses; the target holds much more stock than the log does."""

    kind, discount, episodes, truth_episodes = 3, 0.92, 400, 60_000

    def start(self, n, rng):
        return rng.integers(0, 7, n)

    def logging(self, state, t):
        return 0.8 * nearest(1.3 - 0.3 * state, 4, 0.8) + 0.05

    def target(self, state, t):
        return soft(np.clip((9 - state) // 2, 0, 3), 4, 0)

    def step(self, state, action, t, rng):
        sold = np.minimum(state, rng.negative_binomial(4, 0.62, len(state)))
        return 5.0 * sold - 4.0 * action - 0.1 * state, np.minimum(state - sold + 2 * action, 14), 0.04

    def columns(self, state):
        return {"state": state}


class HelpDesk(Named):
    """Extra agents are called in against a queue that the log often lets grow and the target keeps short."""

    kind, discount, episodes, truth_episodes, shown = 3, 0.9, 300, 60_000, ("queue", "traffic")

    def start(self, n, rng):
        return [rng.poisson(7, n), rng.normal(size=n)]

    def logging(self, state, t):
        return 0.85 * nearest(state[0] / 14 - 0.2, 3, 0.7) + 0.05

    def target(self, state, t):
        return nearest((state[0] + 2 * state[1]) / 6, 3, 0.5)

    def step(self, state, action, t, rng):
        queue, traffic = state
        arrivals = rng.poisson(6 * np.exp(0.25 * traffic))
        served = rng.poisson(2, (3, len(queue))) * (np.arange(3)[:, None] <= action)
        after = np.clip(queue + arrivals - 3 - served.sum(0), 0, 40)
        cost = 0.2 * after + 3 * expit((after - 14) / 2) + 2.3 * action
        return -cost, [after, 0.7 * traffic + 0.7 * noise(queue, rng)], 0.05


class Scooters(Named):
    """Shared scooters earn little on a low battery; the target swaps batteries long before the crews do."""

    kind, discount, episodes, truth_episodes, shown = 3, 0.85, 450, 90_000, ("charge", "km_from_centre")

    def start(self, n, rng):
        return [rng.uniform(0.2, 1, n), rng.gamma(3, 0.8, n)]

    def logging(self, state, t):
        return logistic(9 * (0.2 - state[0]) - 0.2 * state[1], 0.08)

    def target(self, state, t):
        return logistic(14 * (0.5 - state[0] - 0.03 * state[1]), 0.02)

    def step(self, state, action, t, rng):
        charge, km = state
        charge = np.maximum(charge, action)
        rides = rng.gamma(2, 1, len(km)) * expit(10 * (charge - 0.3)) * (0.5 + np.exp(-km / 2))
        after = np.clip(charge - 0.03 - 0.08 * rides, 0, 1)
        moved = np.abs(0.8 * km + 0.5 + 0.7 * noise(km, rng))
        return 3 * rides - action * (5 + 0.8 * km), [after, moved], 0.05 + 0.05 * (km > 4)


class Walking(Named):
    """Forty people get prompts to walk, tire of them, and differ in unlogged habit and response."""

    kind, discount, episodes, cutoff, truth_episodes, shown = 4, 0.9, 40, 150, 60_000, ("yesterday", "prompts")

    def start(self, n, rng):
        habit = rng.normal(6, 1.3, n)
        return [habit + 1.5 * noise(habit, rng), rng.uniform(0, 3, n), habit, rng.gamma(4, 0.25, n)]

    def logging(self, state, t):
        return logistic(-0.4 - 0.1 * (state[0] - 6))

    def target(self, state, t):
        return binary(np.where(state[1] < 1.8, 0.85, 0.25))

    def step(self, state, action, t, rng):
        yesterday, prompts, habit, response = state
        mean = 0.75 * habit + 0.25 * yesterday + 2.0 * action * response * np.exp(-prompts / 2)
        steps = np.maximum(mean + 1.6 * noise(mean, rng), 0)
        return steps, [steps, 0.75 * prompts + action, habit, response], 0.0


class Pumps(Named):
    """Thirty-five identical pumps are left alone, greased or overhauled as their vibration grows."""

    kind, discount, episodes, cutoff, truth_episodes, shown = 4, 0.95, 35, 180, 30_000, ("vibration", "load")

    def start(self, n, rng):
        return [rng.uniform(0, 4, n), rng.uniform(0.5, 1.5, n)]

    def logging(self, state, t):
        return softmax(np.outer(state[0], [0, 0.1, 0.6]) + np.array([0, -1.2, -4]), axis=1)

    def target(self, state, t):
        return soft(np.where(state[0] > 3.2, 2, state[1] > 1.15), 3, 0.1)

    def step(self, state, action, t, rng):
        wear, load = state
        wear = wear * (action < 2) + load * rng.gamma(2, 0.2, len(wear)) * np.where(action == 1, 0.3, 1)
        broke = coin(0.5 * expit(1.2 * (wear - 5)), rng)
        reward = 5 * load - 0.25 * wear - 15 * broke - np.array([0, 0.5, 5])[action]
        return reward, [wear * (1 - broke), 0.5 * load + 0.5 * rng.uniform(0.2, 1.8, len(load))], 0.0


class Loyalty(World):
    """A tier follows spending and so reveals wealth; bonus points lift spending a little, and the tier for nothing."""

    kind, discount, episodes = 5, 0.9, 900

    def start(self, n, rng):
        wealth = rng.normal(size=n)
        return [np.clip(np.round(1.5 + 0.8 * wealth + 0.6 * noise(wealth, rng)), 0, 3), wealth]

    def logging(self, state, t):
        return logistic(0.3 * state[0] - 1.1)

    def target(self, state, t):
        return binary(np.where(state[0] < 3, 0.7, 0.4))

    def step(self, state, action, t, rng):
        tier, wealth = state
        spend = (40 * np.exp(0.3 * wealth) + 6 * action) * rng.gamma(6, 1 / 6, len(tier))
        move = coin(0.4 * (spend + 8 * action > 25 + 14 * tier), rng) - coin(0.4 * (spend < 12 + 12 * tier), rng)
        return spend - action, [np.clip(tier + move, 0, 3), wealth], 0.1

    def columns(self, state):
        return {"state": text(state[0], "basic", "bronze", "silver", "gold")}


class Dairy(Named):
    """A collar's rumination count tracks a cow's unseen health; a supplement raises milk by another route."""

    kind, discount, episodes, shown = 5, 0.8, 600, ("rumination", "parity")

    def start(self, n, rng):
        health = rng.normal(size=n)
        return [480 + 35 * health + 25 * noise(health, rng), rng.integers(1, 6, n), health]

    def logging(self, state, t):
        return logistic((455 - state[0]) / 50)

    def target(self, state, t):
        return soft((state[1] > 2) | (state[0] < 450), 2, 0)

    def step(self, state, action, t, rng):
        _, parity, health = state
        milk = 28 + 2.5 * health + 2 * np.log(parity) + action * (0.6 * parity - 0.6) + 2.5 * noise(health, rng)
        health = 0.9 * health + 0.44 * noise(health, rng)
        return milk, [480 + 35 * health + 10 * action + 25 * noise(health, rng), parity, health], 0.08


class Streaming(World):
    """Eight months of subscribers who stay for years, and whose viewing, all logged, sets their churn."""

    kind, discount, episodes, cutoff = 6, 0.98, 1600, 8
    truth_episodes = 50_000

    def start(self, n, rng):
        return [rng.normal(2, 0.8, n), rng.random(n) < 0.3]

    def logging(self, state, t):
        return logistic(0.2 - 0.4 * state[0])

    def target(self, state, t):
        return binary(0.15 + 0.7 * expit(3 * (2.4 - state[0])))

    def step(self, state, action, t, rng):
        viewing, premium = state
        after = 0.7 * viewing + 0.5 + 0.3 * action + 0.5 * noise(viewing, rng)
        return 9 + 6 * premium - 0.6 * action, [after, premium], 0.015 + 0.3 * expit(-1.4 * after)

    def columns(self, state):
        return {"hours": np.exp(state[0]), "premium": state[1] > 0}


class MealKits(World):
    """Ten weeks of meal-kit customers with unlogged differences in loyalty; a gift holds those who skip boxes."""

    kind, discount, episodes, cutoff, truth_episodes = 6, 0.97, 1500, 10, 70_000

    def start(self, n, rng):
        return [rng.choice(3, n, p=[0.7, 0.2, 0.1]), rng.lognormal(-0.18, 0.6, n)]

    def logging(self, state, t):
        return binary(0.25 + 0.08 * state[0])

    def target(self, state, t):
        return binary(np.where(state[0] > 0, 0.85, 0.2))

    def step(self, state, action, t, rng):
        skips, frailty = state
        ordered = coin(0.75 - 0.15 * skips + 0.12 * action, rng)
        hazard = frailty * (0.03 + 0.05 * skips * (1 - 0.5 * action))
        return 18 * ordered - 2.5 * action, [np.minimum(skips + 1, 3) * (1 - ordered), frailty], hazard

    def columns(self, state):
        return {"state": state[0].astype(int)}


class Whales(Named):
    """A mobile game shows no offer, a small one or a bundle; purchases are rare and log-normal."""

    kind, discount, episodes, shown = 7, 0.95, 1600, ("engagement", "past_spend")

    def start(self, n, rng):
        return [rng.normal(size=n), np.zeros(n)]

    def logging(self, state, t):
        return nearest(0.7 + 0.2 * np.tanh(state[0]), 3, 1.1)

    def target(self, state, t):
        return soft(np.where(state[1] > 1, 2, state[0] > -0.5), 3, 0.1)

    def step(self, state, action, t, rng):
        keen, past = state
        odds = -2.6 + np.tanh(keen) + 0.8 * (past > 1) + 0.7 * (action == 1) + 0.6 * (action == 2) * (past > 1)
        spend = coin(expit(odds), rng) * rng.lognormal(1.2, 1.2, len(keen)) * (1 + 0.5 * (action == 2) * (past > 1))
        after = 0.8 * keen + 0.08 - 0.1 * action + 0.5 * noise(keen, rng)
        return spend, [after, 0.7 * past + np.log1p(spend)], 0.06 + 0.2 * expit(-2 * keen - 1)


class Wholesale(World):
    """Visits revive a wholesaler's accounts, whose orders have a Pareto tail of index 2.3."""

    kind, discount, episodes, truth_episodes = 7, 1.0, 1300, 200_000

    def start(self, n, rng):
        return rng.choice(4, n, p=[0.3, 0.4, 0.2, 0.1])

    def logging(self, state, t):
        return binary(0.25 + 0.12 * state)

    def target(self, state, t):
        return binary(np.array([0.8, 0.8, 0.5, 0.3])[state])

    def step(self, state, action, t, rng):
        ordered = coin(0.15 + 0.17 * state + 0.14 * action * (state < 2), rng)
        revenue = ordered * 200 * (1 + state) * (0.2 + rng.pareto(2.3, len(state)))
        move = coin(np.where(ordered > 0, 0.5, 0.35), rng) * (2 * ordered - 1)
        return revenue - 15 * action, np.clip(state + move, 0, 3).astype(int), 0.18 - 0.04 * state

    def columns(self, state):
        return {"state": text(state, "dormant", "occasional", "regular", "key")}


class OneStep(Named):
    term, discount, episodes = 1, 1.0, 6000


class Readmission(OneStep):
    """Nurses follow up by a risk that is U-shaped in sodium and steep in old age with poor kidneys."""

    kind, distractors, shown = 8, 5, ("age", "sodium", "creatinine", "admissions")

    def start(self, n, rng):
        return [rng.normal(68, 12, n), rng.normal(139, 4, n), rng.lognormal(0.1, 0.35, n), rng.poisson(0.8, n)]

    def risk(self, state):
        age, sodium, creatinine, admissions = state
        frail = expit((age - 75) / 4) * creatinine
        return -2.4 + np.minimum(((sodium - 139) / 6) ** 2, 2) + 1.1 * frail + 0.6 * np.sqrt(admissions)

    def logging(self, state, t):
        return logistic(1.1 * self.risk(state) + 0.3, 0.05)

    def target(self, state, t):
        return soft((state[0] > 72) | (state[3] > 1) | (np.abs(state[1] - 139) > 6), 2, 0)

    def step(self, state, action, t, rng):
        return -coin(expit(self.risk(state) - 0.8 * action), rng) - 0.03 * action, state, 1.0


class Sorting(OneStep):
    """Classification as a bandit: six grades of fruit, each two clusters in twelve readings, and 1 for a right bin."""

    kind, episodes, shown = 8, 4000, tuple(f"reading{i}" for i in range(12))
    centres = 0.75 * np.random.default_rng(31).normal(size=(2, 6, 12))

    def start(self, n, rng):
        grade = rng.choice(6, n, p=[0.3, 0.25, 0.15, 0.15, 0.1, 0.05])
        return np.vstack([self.centres[rng.integers(2, size=n), grade].T + rng.normal(size=(12, n)), grade])

    def scores(self, state, readings):
        means = self.centres.mean(0)[:, :readings]
        return state[:readings].T @ means.T - (means**2).sum(1) / 2

    def logging(self, state, t):
        return 0.85 * softmax(1.5 * self.scores(state, 9), axis=1) + 0.025

    def target(self, state, t):
        return soft(self.scores(state, 7).argmax(1), 6, 0)

    def step(self, state, action, t, rng):
        return 1.0 * (action == state[-1]), state, 1.0


class Banners(OneStep):
    """One of sixty banners is shown, mostly the popular ones; the target matches them to a visitor's tastes."""

    kind, episodes, shown = 8, 7000, ("fashion", "sport", "home")
    truth_episodes = 500_000
    traits = np.random.default_rng(32).normal(size=(4, 60))

    def start(self, n, rng):
        return rng.normal(size=(3, n))

    def logging(self, state, t):
        return softmax(0.6 * self.traits[3] + 0.2 * np.outer(state[0], self.traits[0]), axis=1)

    def target(self, state, t):
        return softmax(0.7 * self.traits[3] + 0.6 * state[:2].T @ self.traits[:2], axis=1)

    def step(self, state, action, t, rng):
        match = (state * self.traits[:3, action]).sum(0)
        return coin(expit(-2.3 + 0.3 * self.traits[3, action] + 0.6 * np.tanh(match / 2)), rng), state, 1.0


class Routing(Named):
    """A new route planner reaches more depots each week while the approach of winter slows every van."""

    kind, discount, term, episodes, shown = 9, 1.0, 16, 350, ("backlog", "rural")

    def start(self, n, rng):
        return [rng.gamma(4, 0.5, n), rng.random(n) < 0.35]

    def logging(self, state, t):
        return logistic((t - 8) / 2.5 - 0.7 * state[1], 0.08)

    def target(self, state, t):
        return binary(np.where(state[1] > 0, 0.5, 0.95))

    def step(self, state, action, t, rng):
        backlog, rural = state
        punctual = 92 - 0.45 * t - 3 * rural - backlog + action * (0.6 - 0.5 * rural) + 3 * noise(rural, rng)
        return punctual, [np.maximum(0.6 * backlog + 0.1 * (94 - punctual), 0), rural], 0.0


class Flashcards(Named):
    """A bandit for each student learns, from scores that it keeps out of the log, which of three drills works."""

    kind, discount, term, episodes, shown = 9, 0.95, 20, 350, ("level", "on_phone")
    variants = WITH_PROPENSITIES

    def start(self, n, rng):
        return np.vstack([rng.normal(size=n), rng.random(n) < 0.6, np.ones((3, n)), np.full((3, n), 2)])

    def logging(self, state, t):
        return 0.85 * softmax(6 * (state[2:5] / state[5:]).T, axis=1) + 0.05

    def target(self, state, t):
        return soft(np.where(state[0] > 0.5, 2, state[1]), 3, 0.15)

    def step(self, state, action, t, rng):
        level, phone = state[:2]
        fit = np.choose(action, [0.3 - 0.5 * phone, 0.3 * phone, 0.4 * level - 0.1])
        right, tried = coin(expit(0.5 * level + fit), rng), np.arange(3)[:, None] == action
        after = 0.95 * level + 0.1 * (right - 0.4) + 0.15 * noise(level, rng)
        return right, np.vstack([after, phone, state[2:5] + tried * right, state[5:] + tried]), 0.02


class CreditLimit(Named):
    """A fixed rule lends only above a score of 680, so the log cannot tell what a bar of 640 would earn."""

    kind, discount, episodes, shown = 9, 0.9, 700, ("score", "utilisation")

    def start(self, n, rng):
        return [rng.normal(670, 50, n), rng.beta(2, 3, n)]

    def logging(self, state, t):
        return soft(state[0] > 680, 2, 0)

    def target(self, state, t):
        return soft(state[0] > 640, 2, 0)

    def step(self, state, action, t, rng):
        score, used = state
        missed = coin(expit(-3.3 - (score - 670) / 45 + used), rng)
        after = 0.9 * score + 69 - 35 * missed + 12 * noise(score, rng)
        profit = (1 + 0.6 * action) * (30 * used - 60 * missed)
        return profit, [after, 0.7 * used + 0.3 * rng.beta(2, 3, len(used))], 0.08 + 0.2 * missed


class Shipping(OneStep):
    """Twenty basket sizes above which shipping is free, all close in profit."""

    kind, episodes, shown = 10, 5000, ("basket", "returning")
    truth_episodes = 300_000

    def start(self, n, rng):
        return [rng.lognormal(3.8, 0.5, n), rng.random(n) < 0.45]

    def logging(self, state, t):
        return binary(0.5 - 0.15 * state[1])

    def above(self, bar, state, t):
        return binary(1.0 * (state[0] > bar))

    def targets(self):
        return {f"over{bar}": partial(self.above, bar) for bar in range(30, 70, 2)}

    def step(self, state, action, t, rng):
        basket, returning = state
        return coin(expit(-0.6 + 0.7 * returning + 0.9 * action), rng) * (0.3 * basket - 4 * action), state, 1.0


class Dosing(Named):
    """Twenty rules for choosing one of three doses from blood pressure, with different aims and steepness."""

    kind, discount, episodes, truth_episodes, shown = 10, 0.85, 520, 50_000, ("pressure", "elderly")

    def start(self, n, rng):
        return [rng.normal(148, 14, n), rng.random(n) < 0.4]

    def logging(self, state, t):
        return nearest(0.8 + (state[0] - 145) / 40, 3)

    def rule(self, aim, span, state, t):
        return soft(np.clip(np.round(1 + (state[0] - aim) / span), 0, 2), 3, 0.3)

    def targets(self):
        return {f"aim{a}span{s}": partial(self.rule, a, s) for a in range(134, 144, 2) for s in (12, 16, 20, 24)}

    def step(self, state, action, t, rng):
        pressure, elderly = state
        after = 0.6 * pressure + 60 - 4.5 * action + 9 * noise(pressure, rng)
        return 1 - np.abs(after - 125) / 30 - action * (0.04 + 0.05 * elderly), [after, elderly], 0.15


WORLDS = by_name(
    Rehab("rehab"),
    Course("course"),
    Collections("collections"),
    Irrigation("irrigation"),
    Pharmacy("pharmacy"),
    HelpDesk("help-desk"),
    Scooters("scooters"),
    Walking("walking"),
    Pumps("pumps"),
    Loyalty("loyalty"),
    Dairy("dairy"),
    Streaming("streaming"),
    MealKits("meal-kits"),
    Whales("whales"),
    Wholesale("wholesale"),
    Readmission("readmission"),
    Sorting("sorting"),
    Banners("banners"),
    Routing("routing"),
    Flashcards("flashcards"),
    CreditLimit("credit-limit"),
    Shipping("shipping"),
    Dosing("dosing"),
)

# The log shows the whole state, nothing depends on the step, and episodes end only by their hazard.
MARKOV = ["collections", "irrigation", "help-desk", "scooters", "whales"]
