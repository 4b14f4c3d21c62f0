"""Small worlds of ten kinds, which the evaluator's defaults may be tuned on."""

import functools

import numpy as np
from scipy.special import expit, softmax

from .base import WITH_PROPENSITIES, World, binary, by_name, logistic, soft


def drift(x, rng, memory=0.8):
    """A step of an autoregression that stays standard normal."""
    return memory * x + np.sqrt(1 - memory**2) * rng.normal(size=x.shape)


class Course(World):
    """Practice costs now and raises a skill that pays more at each step of a fixed term. Time is not in the state."""

    kind, discount, episodes, term = 1, 1.0, 500, 10

    def start(self, n, rng):
        return rng.integers(0, 2, n)

    def logging(self, skill, t):
        return binary(0.35 + 0.04 * skill)

    def target(self, skill, t):
        return soft(skill < 4, epsilon=0.4)

    def step(self, skill, action, t, rng):
        luck = rng.random(len(skill))
        change = np.where(action, 1 * (luck < 0.6), -1 * (luck < 0.3))
        reward = (0.1 + 0.03 * t) * skill - 0.2 * action + rng.normal(0, 2, len(skill))
        return reward, np.clip(skill + change, 0, 4), 0

    def columns(self, skill):
        return {"state": skill}


class Fading(World):
    """Prompts work less at each step, while their fatigue lasts. The logging policy tapers them off."""

    kind, discount, episodes, term = 1, 0.95, 600, 20

    def start(self, n, rng):
        return rng.normal(size=n), np.zeros(n)

    def logging(self, state, t):
        return logistic(0.5 + 0.5 * state[0] - 0.1 * t)

    def target(self, state, t):
        return soft(state[0] > -0.5, epsilon=0.4)

    def step(self, state, action, t, rng):
        mood, fatigue = state
        reward = 0.85**t * (2 + mood + action * (1.5 + mood)) - 0.3 * fatigue + rng.normal(size=len(mood))
        return reward, (drift(mood, rng), 0.7 * fatigue + 0.3 * action), 0.03


class Thresholds(World):
    """Treatment helps in one corner of the state, harms elsewhere, and shifts the next state."""

    kind, discount, scale = 2, 0.95, 1.28

    def start(self, n, rng):
        return rng.normal(size=(3, n))

    def logging(self, x, t):
        return logistic(1.2 * (x[0] > 0.5) - (x[1] * x[2] > 0))

    def target(self, x, t):
        return soft((x[0] > 0) & (x[1] > -0.5), epsilon=0.1)

    def step(self, x, action, t, rng):
        effect = np.where((x[0] > 0) & (x[1] > -0.5), 1.2, -0.6)
        reward = 1 + 1.5 * (x[0] > 0.5) + (x[1] * x[2] > 0) + action * effect + rng.normal(0, 1.5, len(action))
        successor = drift(x, rng, 0.7)
        successor[0] += 0.25 * action * np.sign(effect)
        return reward, successor, 0.08 + 0.06 * (x[0] < -0.5)


class Accounts(World):
    """A label for the plan, beside text, a flag, and a score whose being blank is itself telling."""

    kind, episodes = 2, 1200
    PLANS, REGIONS = np.array(["free", "basic", "pro"]), np.array(["north", "south", "east", "west", None])

    def start(self, n, rng):
        return rng.integers(0, 2, n), rng.integers(0, 5, n), rng.random(n) < 0.4, rng.random(n) < 0.25, rng.random(n)

    def logging(self, state, t):
        plan, region, mobile, blank, score = state
        return logistic(np.where(blank, -1, 2 * score - 1) + 0.8 * mobile * (region < 2) - 0.3 * plan)

    def target(self, state, t):
        _, region, mobile, blank, score = state
        return soft(np.where(blank, mobile, (score > 0.4) & (region != 3)))

    def step(self, state, action, t, rng):
        plan, region, mobile, blank, score = state
        n, receptive = len(plan), np.where(blank, mobile, score > 0.5) * (region != 3)
        reward = plan + mobile * (region < 2) - blank + action * (0.6 * receptive - 0.3) + rng.normal(0, 1.5, n)
        upgraded = np.minimum(plan + (rng.random(n) < 0.03 + 0.12 * action * receptive), 2)
        score = np.where(rng.random(n) < 0.3, rng.random(n), score)
        return reward, (upgraded, region, mobile, rng.random(n) < 0.1 + 0.6 * blank, score), 0.16 - 0.03 * plan

    def columns(self, state):
        plan, region, mobile, blank = state[:4].astype(int)
        shown = {"state": self.PLANS[plan], "region": self.REGIONS[region], "mobile": mobile > 0}
        return shown | {"score": np.where(blank, np.nan, state[4])}


class Inventory(World):
    """Orders of 0, 4 or 8 units meet a drifting demand. The target keeps more stock than the log often shows."""

    kind, discount, episodes = 3, 0.95, 500

    def start(self, n, rng):
        return rng.uniform(0, 8, n), rng.normal(size=n)

    def logging(self, state, t):
        return 0.15 + 0.55 * softmax(np.outer(1 - 0.5 * state[0], np.arange(3)) - [0, 0.5, 1.5], axis=1)

    def target(self, state, t):
        return soft(np.clip(np.round((9 + 1.5 * state[1] - state[0]) / 4), 0, 2), 3, epsilon=0.1)

    def step(self, state, action, t, rng):
        stock, market = state
        stock = np.minimum(stock + 4 * action, 20)
        sold = np.minimum(stock, rng.gamma(4, 1, len(stock)) * np.exp(0.25 * market))
        reward = 3 * sold - 4 * action - (action > 0) - 0.15 * (stock - sold)
        return reward, (stock - sold, drift(market, rng)), 0.05


class Queue(World):
    """Fast service costs more. The target stints on it, and so meets long queues that are rare in the log."""

    kind, discount, episodes, cutoff, truth_episodes = 3, 0.95, 300, 40, 40_000

    def start(self, n, rng):
        return rng.integers(0, 4, n)

    def logging(self, length, t):
        return logistic(0.3 * length, floor=0.15)

    def target(self, length, t):
        return soft(length > 5, epsilon=0.3)

    def step(self, length, action, t, rng):
        arrives, served = rng.random((2, len(length)))
        successor = np.clip(length + (arrives < 0.5) - (served < 0.35 + 0.45 * action), 0, 12)
        return -0.4 * length - 0.8 * action, successor, 0

    def columns(self, length):
        return {"state": length}


class People(World):
    """A few people, followed for long. With `spread`, they differ in unlogged level and response."""

    kind, discount, episodes, cutoff, truth_episodes, spread = 4, 0.95, 40, 150, 30_000, 0.0

    def start(self, n, rng):
        return rng.normal(size=n), rng.uniform(0, 0.8, n), *self.spread * rng.normal(size=(2, n))

    def logging(self, state, t):
        return logistic(0.4 * state[0] - 0.4)

    def target(self, state, t):
        return soft(state[0] > -0.3)

    def step(self, state, action, t, rng):
        context, burden, level, response = state
        effect = (0.9 + np.tanh(context) + 0.6 * response) * (1 - 0.6 * burden)
        reward = 1 + level + 0.5 * context - 0.5 * burden + action * effect + rng.normal(size=len(action))
        successor = drift(context, rng, 0.6) + 0.2 * level, 0.8 * burden + 0.2 * action, level, response
        return reward, successor, 0

    def columns(self, state):
        return {"context": state[0], "burden": state[1]}


class Keenness(World):
    """Keen users are active and spend. A costly nudge makes anyone look active, and makes nobody keen."""

    kind, discount, episodes = 5, 0.95, 2000

    def start(self, n, rng):
        keen = rng.random(n) < 0.4
        return rng.binomial(3, 0.2 + 0.5 * keen), keen

    def logging(self, state, t):
        return binary(0.3 + 0.05 * state[0])

    def target(self, state, t):
        return binary(np.full(state.shape[1], 0.85))

    def step(self, state, action, t, rng):
        keen = state[1]
        activity = (rng.random((3, len(keen))) < 0.15 + 0.5 * keen + 0.3 * action).sum(axis=0)
        return 3 * keen - 0.4 * action + rng.normal(size=len(keen)), (activity, keen), 0.12

    def columns(self, state):
        return {"state": state[0]}


class Biomarker(World):
    """A marker tracks unlogged health. The drug lowers the marker a lot, and helps only a little."""

    kind, discount, episodes = 5, 0.9, 1500

    def start(self, n, rng):
        illness = rng.normal(size=n)
        return illness + rng.normal(0, 0.5, n), illness

    def logging(self, state, t):
        return logistic(0.7 * state[0] - 0.3)

    def target(self, state, t):
        return soft(state[0] > -1, epsilon=0.3)

    def step(self, state, action, t, rng):
        marker, illness = state
        marker = 0.5 * (marker + illness) - 0.6 * action + rng.normal(0, 0.3, len(action))
        return 2 - illness + 0.4 * action + rng.normal(size=len(action)), (marker, drift(illness, rng, 0.98)), 0.12

    def columns(self, state):
        return {"marker": state[0]}


class Subscription(World):
    """A year's record of customers who stay for several. With `frailty`, they churn at unlogged rates of their own."""

    kind, discount, episodes, cutoff, truth_episodes, frailty = 6, 0.99, 1200, 12, 60_000, 0.0

    def start(self, n, rng):
        return rng.integers(0, 4, n), np.exp(self.frailty * rng.choice([-1, 1], n))

    def logging(self, state, t):
        return binary(0.5 - 0.06 * state[0])

    def target(self, state, t):
        return soft(state[0] < 3)

    def step(self, state, action, t, rng):
        use, frailty = state
        luck = rng.random(len(use))
        successor = np.clip(use + (luck < 0.15 + 0.25 * action) - (luck > 0.75), 0, 3)
        reward = 1 + 0.3 * use - 0.2 * action + rng.normal(0, 0.5, len(use))
        return reward, (successor, frailty), frailty * (0.055 - 0.012 * use)

    def columns(self, state):
        return {"state": state[0].astype(int)}


class Revenue(World):
    """Few visits end in a purchase, whose size is lognormal."""

    kind, episodes = 7, 2500

    def start(self, n, rng):
        return rng.normal(size=(2, n))

    def logging(self, x, t):
        return logistic(0.5 * x[1] - 0.5)

    def target(self, x, t):
        return soft(x[0] < 0.7)

    def step(self, x, action, t, rng):
        buys = rng.random(len(action)) < expit(0.6 * x[0] - 2 + action * (x[0] < 0.7))
        return buys * (1 - 0.1 * action) * rng.lognormal(2 + 0.4 * x[1], 1.4), drift(x, rng), 0.2


class Donations(World):
    """One appeal to each donor. Gifts are Pareto, with a variance but no third moment."""

    kind, episodes, term = 7, 10_000, 1

    def start(self, n, rng):
        return rng.integers(0, 6, n)

    def logging(self, segment, t):
        return binary(0.2 + 0.08 * segment)

    def target(self, segment, t):
        return soft(segment > 1, epsilon=0)

    def step(self, segment, action, t, rng):
        gives = rng.random(len(segment)) < 0.08 + 0.025 * segment * action
        return gives * (10 + 4 * segment) * rng.pareto(2.2, len(segment)), segment, 1

    def columns(self, segment):
        return {"state": segment}


class Triage(World):
    """One decision. Those at high risk, which is far from linear, fare worse and are treated more."""

    kind, episodes, term, distractors = 8, 4000, 1, 6

    def start(self, n, rng):
        return rng.normal(size=(4, n))

    def risk(self, x):
        return np.tanh(x[0] * x[1]) + np.abs(x[2]) - 0.8 + 0.8 * (x[3] > 0.7)

    def logging(self, x, t):
        return logistic(1.5 * self.risk(x) - 0.5, floor=0.08)

    def target(self, x, t):
        return soft(x[0] > -0.8, epsilon=0)

    def step(self, x, action, t, rng):
        return action * (0.45 + 0.3 * x[0]) - 1.2 * self.risk(x) + rng.normal(size=len(action)), x, 1


class Classification(World):
    """Naming an example's class earns 1. A class is a pair of Gaussian blobs, and the logger sees few columns."""

    kind, episodes, term = 8, 5000, 1
    CLASSES = 8
    CENTRES = np.random.default_rng(1).normal(0, 0.8, (2 * CLASSES, 12))

    def start(self, n, rng):
        blob = rng.integers(len(self.CENTRES), size=n)
        return np.vstack([self.CENTRES[blob].T + rng.normal(size=(12, n)), blob % self.CLASSES])

    def posterior(self, state, columns):
        centres = self.CENTRES[:, :columns]
        blobs = softmax(state[:columns].T @ centres.T - (centres**2).sum(axis=1) / 2, axis=1)
        return blobs[:, : self.CLASSES] + blobs[:, self.CLASSES :]

    def logging(self, state, t):
        return 0.7 * self.posterior(state, 6) + 0.3 / self.CLASSES

    def target(self, state, t):
        return soft(self.posterior(state, 4).argmax(axis=1), self.CLASSES, epsilon=0)

    def step(self, state, action, t, rng):
        return action == state[-1], state, 1

    def columns(self, state):
        return super().columns(state[:-1])


class Catalogue(World):
    """One of 60 items is shown to one of ten segments. The logger favours popular items."""

    kind, episodes, term = 8, 12_000, 1
    POPULARITY = np.random.default_rng(2).normal(0, 0.5, 60)
    APPEAL = POPULARITY + np.random.default_rng(3).normal(0, 0.5, (10, 60))
    CLICKS = expit(APPEAL - 1.5)

    def start(self, n, rng):
        return rng.integers(0, 10, n)

    def logging(self, segment, t):
        return softmax(self.POPULARITY + 0.3 * self.APPEAL, axis=1)[segment]

    def target(self, segment, t):
        return softmax(2.5 * self.APPEAL, axis=1)[segment]

    def step(self, segment, action, t, rng):
        return rng.random(len(segment)) < self.CLICKS[segment, action], segment, 1

    def columns(self, segment):
        return {"state": segment}

    def value(self, policy):
        return float((policy(np.arange(10), 0) * self.CLICKS).sum(axis=1).mean())


class Launch(World):
    """A slightly harmful feature reaches more users each day, while rewards rise for other reasons."""

    kind, episodes, term, discount = 9, 1500, 6, 1.0

    def start(self, n, rng):
        return rng.integers(0, 60, n), rng.normal(size=n)

    def logging(self, state, t):
        return logistic((state[0] - 32) / 8, floor=0.12)

    def target(self, state, t):
        return binary(np.full(state.shape[1], 0.85))

    def step(self, state, action, t, rng):
        day, interest = state
        reward = 3 * (day / 60) ** 2 + 0.5 * interest - 0.2 * action + rng.normal(size=len(day))
        return reward, (day + 1, drift(interest, rng) - 0.05 * action), 0

    def columns(self, state):
        return {"day": state[0], "interest": state[1]}


class Learner(World):
    """The logging policy is a gradient bandit for each user. Its preference and the user's taste go unlogged."""

    kind, discount, episodes, term, variants = 9, 0.95, 600, 20, WITH_PROPENSITIES

    def start(self, n, rng):
        return rng.integers(0, 3, n), rng.normal(0, 0.7, n), np.zeros(n)

    def logging(self, state, t):
        return logistic(state[2], floor=0.15)

    def target(self, state, t):
        return soft(state[0] > 0, epsilon=0.3)

    def step(self, state, action, t, rng):
        context, taste, preference = state
        reward = action * (taste + 0.45 * context - 0.25) + rng.normal(size=len(action))
        preference = preference + 0.6 * reward * (action - expit(preference))
        return reward, (rng.integers(0, 3, len(action)), taste, preference), 0

    def columns(self, state):
        return {"state": state[0].astype(int)}


class Protocol(World):
    """The log follows a fixed rule, so it never shows what the target does otherwise."""

    kind = 9

    def start(self, n, rng):
        return rng.normal(size=(2, n))

    def logging(self, x, t):
        return soft(x[0] > 0.5, epsilon=0)

    def target(self, x, t):
        return soft(x[0] > -0.5, epsilon=0)

    def step(self, x, action, t, rng):
        reward = 1 + 0.3 * x[1] - 0.5 * x[0] + action * np.tanh(2 * x[0] - 0.6) + rng.normal(size=len(action))
        return reward, drift(x, rng), 0.15


class Segments(World):
    """Twenty rules each treat by the sign of their own irrelevant column, and differ a little in how often."""

    kind, episodes, term, truth_episodes = 10, 3000, 1, 200_000

    def start(self, n, rng):
        return rng.normal(size=(21, n))

    def logging(self, x, t):
        return logistic(0.5 * x[20])

    def rule(self, at, x, t):
        return binary(0.104 + 0.005 * at + 0.8 * (x[at] > 0))

    def targets(self):
        return {f"rule{at:02}": functools.partial(self.rule, at) for at in range(20)}

    def step(self, x, action, t, rng):
        return 0.5 * x[20] + 0.3 * action + rng.normal(size=len(action)), x, 1


class Schedules(Course):
    """Twenty timetables for practice, each a small random change to the logging policy."""

    kind, episodes, term = 10, 600, 8
    CHANGES = np.random.default_rng(4).uniform(-0.15, 0.25, (20, 5))

    def schedule(self, change, skill, t):
        return binary(self.logging(skill, t)[:, 1] + change[skill])

    def targets(self):
        return {f"plan{at:02}": functools.partial(self.schedule, change) for at, change in enumerate(self.CHANGES)}


WORLDS = by_name(
    Course("fixed-term", scale=0.72),
    Fading("fading"),
    Thresholds("thresholds-5", distractors=2),
    Thresholds("thresholds-30", distractors=27),
    Accounts("mixed-columns", distractors=8),
    Inventory("inventory", scale=1.45),
    Queue("queue"),
    People("people-alike", scale=2.5),
    People("people-differ", scale=2.5, spread=0.7),
    Keenness("keenness", scale=2.3),
    Biomarker("biomarker"),
    Subscription("cut-off", scale=3.1),
    Subscription("cut-off-frailty", scale=3.1, frailty=0.9),
    Revenue("revenue"),
    Donations("donations"),
    Triage("triage", scale=1.2),
    Classification("classification"),
    Catalogue("sixty-actions"),
    Launch("roll-out"),
    Learner("learning-logger"),
    Protocol("deterministic"),
    Segments("ranking-one-step"),
    Schedules("ranking-steps"),
)
# Those whose columns are a whole state, for `values.py`.
MARKOV = ["thresholds-5", "thresholds-30", "mixed-columns", "inventory", "revenue"]
