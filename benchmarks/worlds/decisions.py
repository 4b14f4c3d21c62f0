"""Worlds for improving a policy, comparing it with a baseline, splitting its gain, and running it for ever."""

import numpy as np
from scipy.special import expit, softmax

from .base import World, binary, by_name, logistic, soft


def mixed(*scores, floor=0.09):
    """A softmax over a score for each action, none of which falls below the floor."""
    return floor + (1 - floor * len(scores)) * softmax(np.column_stack(np.broadcast_arrays(*scores)), axis=1)


def pick(action, *values):
    return np.asarray(values)[action]


def bump(x, centre, width):
    return np.exp(-0.5 * ((x - centre) / width) ** 2)


class Improvable(World):
    """Episodes end by chance, so the best rule doesn't depend on time. `rule` takes `knobs`, tuned by simulation."""

    kind = "improve"
    episodes = 3000
    truth_episodes = 100_000
    distractors = 3
    actions = 3
    names = ()
    knobs = ()

    def rule(self, state, *knobs):
        raise NotImplementedError

    def target(self, state, t):
        return soft(self.rule(state, *self.knobs), self.actions, 0.0)

    def columns(self, state):
        return dict(zip(self.names, state, strict=True))


class PumpService(Improvable):
    """A pump is run, greased or overhauled. Both kinds of care cost now, and save output later."""

    discount = 0.95
    names = ("wear", "grease", "load")
    knobs = (0.3, 0.09, 0.2, 0.81, 0.23, -0.41)

    def start(self, n, rng):
        return [rng.beta(2, 4, n), rng.random(n), rng.random(n)]

    def logging(self, state, t):
        wear, grease, load = state
        return mixed(0.6 + load, 0.5 - grease, 2 * wear - 1.2)

    def rule(self, state, *k):
        wear, grease, load = state
        overhaul = wear > k[0] + k[1] * load + k[2] * grease
        return np.where(overhaul, 2, grease < k[3] + k[4] * load + k[5] * wear)

    def step(self, state, action, t, rng):
        wear, grease, load = state
        noise = rng.normal(size=(3, len(action)))
        output = (1.5 + 1.5 * load) * expit(8 * (0.62 - wear))
        reward = output * pick(action, 1, 0.95, 0.4) - pick(action, 0, 0.25, 1.3) + 0.8 * noise[0]
        grease = np.where(action == 1, 1.0, grease * (0.85 - 0.2 * load))
        worn = wear + (0.02 + 0.3 * (1 - grease) ** 2 * (0.5 + load)) * np.exp(0.3 * noise[1])
        wear = np.where(action == 2, 0.05 + 0.1 * wear, np.minimum(worn, 1.2))
        return reward, [wear, grease, np.clip(0.15 + 0.7 * load + 0.17 * noise[2], 0, 1)], 0.115


class RetailMail(Improvable):
    """A shop sends nothing, a story or a coupon. Coupons sell at once, but tire customers and teach them to wait."""

    discount = 0.95
    names = ("interest", "fatigue", "coupon_habit", "basket")
    knobs = (1.05, -1.08, 0.13, -0.07, 0.01, 0.6, -0.76, -0.19)

    def start(self, n, rng):
        return [rng.beta(2, 3, n), rng.beta(1, 4, n), rng.beta(1, 5, n), np.exp(3.6 + 0.35 * rng.normal(size=n))]

    def logging(self, state, t):
        interest, fatigue, habit, basket = state
        return mixed(fatigue, interest - 0.5, 0.6 - interest + habit + (basket - 40) / 50)

    def rule(self, state, *k):
        interest, fatigue, habit, basket = state
        coupon = interest > k[0] + k[1] * habit + k[2] * fatigue + k[3] * np.log(basket / 36) + k[7] * habit**2
        return np.where(coupon, 2, fatigue < k[5] + k[6] * interest + k[4] * habit)

    def step(self, state, action, t, rng):
        interest, fatigue, habit, basket = state
        noise, chance = rng.normal(size=(2, len(action))), rng.random(len(action))
        coupon = action == 2
        buys = chance < expit(-2.3 + 4 * interest - 1.8 * fatigue + np.where(coupon, 1.5, -2.5 * habit))
        reward = buys * basket * np.where(coupon, 0.22, 0.3) * np.exp(0.2 * noise[0]) - pick(action, 0, 0.4, 0.2)
        told = (action == 1) * 0.5 * (1 - interest) * (1 - 1.6 * fatigue)
        interest = np.clip(0.03 + 0.9 * interest + told + 0.05 * noise[1], 0, 1)
        fatigue = 0.6 * fatigue + pick(action, 0, 0.25, 0.25)
        return reward, [interest, fatigue, 0.8 * habit + 0.2 * coupon, basket], 0.115

    def columns(self, state):
        digits = (state[3] * 1e4).astype(int)  # The far digits of the basket say nothing about the customer.
        return super().columns(state) | {
            "mail_client": np.array(["web", "phone", "desktop"])[digits % 3],
            "has_app": digits % 7 < 3,
            "survey": np.where(digits % 11 < 4, np.nan, 1.0 + digits % 5),
        }


class Tutoring(Improvable):
    """A pupil gets a quiz, a lesson, a challenge or a break. Quizzes score now, and the others prepare for later."""

    discount = 0.95
    actions = 4
    distractors = 2
    names = ("skill", "energy", "aptitude")
    knobs = (0.49, 0.03, 0.73, 0.07, 0.21, 0.46, 0.0)

    def start(self, n, rng):
        return [0.8 * rng.beta(2, 4, n), rng.beta(4, 2, n), rng.normal(size=n)]

    def logging(self, state, t):
        skill, energy, aptitude = state
        return mixed(0.3 + skill, 0.5 - skill, 0.4 * aptitude, 0.6 - 1.2 * energy)

    def rule(self, state, *k):
        skill, energy, aptitude = state
        study = np.where(skill < k[5] + k[6] * energy, 1, 2)
        work = np.where(skill > k[2] + k[3] * np.tanh(aptitude) + k[4] * (energy - 0.5), 0, study)
        return np.where(energy < k[0] + k[1] * skill, 3, work)

    def step(self, state, action, t, rng):
        skill, energy, aptitude = state
        noise = rng.normal(size=(3, len(action)))
        reward = pick(action, 5, 1.5, 2, 0) * skill**2 * expit(7 * (energy - 0.25)) + 0.7 * noise[0]
        taught = np.choose(action, [0.0, 0.28 * bump(skill, 0.2, 0.22), 0.25 * bump(skill, 0.62, 0.18), 0.0])
        skill = np.clip(0.985 * skill + taught * np.sqrt(energy) * 2 * expit(aptitude) + 0.02 * noise[1], 0, 1)
        energy = np.clip(energy + pick(action, -0.09, -0.12, -0.2, 0.55) + 0.05 * noise[2], 0, 1)
        return reward, [skill, energy, aptitude], 0.115


class PressureDosing(Improvable):
    """A clinic gives no drug, a low dose or a high one. The drug builds up, most of all where the kidneys are weak."""

    names = ("systolic", "drug_level", "clearance", "age")
    distractors = 4
    knobs = (2.39, 0.52, 2.41, 2.11, -0.77, 0.85, -0.55)

    def start(self, n, rng):
        return [rng.normal(150, 16, n), 0.6 * rng.random(n), rng.uniform(0.25, 0.8, n), rng.uniform(40, 88, n)]

    def logging(self, state, t):
        systolic, level, _, age = state
        return mixed(0.3 * level + (age - 65) / 40, 0.3, (systolic - 145) / 30)

    def rule(self, state, *k):
        systolic, level, clearance, age = state
        excess, left, old = (systolic - 135) / 20, level * (1 - clearance), (age - 65) / 20
        need = k[0] + k[1] * excess - k[2] * left + k[4] * old + k[5] * (clearance - 0.5) + k[6] * old * excess
        return (need > 0.5).astype(int) + (need > k[3])

    def step(self, state, action, t, rng):
        systolic, level, clearance, age = state
        noise = rng.normal(size=(2, len(action)))
        level = level * (1 - clearance) + 0.55 * action
        systolic = systolic + 0.4 * (160 - systolic) - 19 * np.tanh(0.8 * level) + 6 * noise[0]
        harm = 1.6 * expit(5 * (level - 1.5 + (age - 65) / 45))
        reward = 2 * bump(systolic, 124, 13) - harm - 0.08 * action + 0.8 * noise[1]
        return reward, [systolic, level, clearance, age], 0.14


class RidePricing(Improvable):
    """A fare is cut, kept or raised, according to the hour, the rain, a rival's fare and the drivers on hand."""

    names = ("hour", "rain", "rival_fare", "drivers", "events")
    distractors = 2
    knobs = (-0.07, 0.21, 0.91, -0.45, 0.39, -0.67, 1.24)

    def start(self, n, rng):
        hour, rain = 24 * rng.random(n), rng.beta(1, 3, n)
        return [hour, rain, rng.normal(10, 1.6, n), rng.uniform(3, 16, n), rng.poisson(0.5, n)]

    def demand(self, state):
        hour, rain, _, _, events = state
        return (4 + 8 * bump(hour, 8, 2) + 10 * bump(hour, 18, 2.5)) * (1 + 0.8 * rain) + 3 * events

    def logging(self, state, t):
        _, rain, rival, drivers, _ = state
        return mixed((drivers - 10) / 8, 0.5, 1.5 * rain - 0.4 + (rival - 10) / 6)

    def rule(self, state, *k):
        tight, rival = np.log(self.demand(state) / state[3]), (state[2] - 10) / 2
        score = k[1] * tight + rival + k[2] * np.maximum(tight, 0) + k[4] * tight * rival + k[0] * state[1]
        score = score + k[3] * (state[3] - 10) / 10
        return (score > k[5]).astype(int) + (score > k[6])

    def step(self, state, action, t, rng):
        hour, rain, rival, drivers, events = state
        noise, chance = rng.normal(size=(4, len(action))), rng.random((2, len(action)))
        fare = pick(action, 7.5, 10, 13)
        riders = 1.5 * self.demand(state) * expit(0.6 * (rival - fare)) * np.exp(0.25 * noise[0])
        rides = drivers * np.tanh(riders / drivers)
        drivers = np.clip(4 + 0.7 * drivers - 0.25 * rides + 0.25 * (fare - 10) + 1.5 * noise[1], 1, 25)
        rain = np.clip(0.05 + 0.8 * rain + 0.12 * noise[2], 0, 1)
        rival = 10 + 0.7 * (rival - 10) + 0.08 * (fare - 10) + 1.1 * noise[3]
        events = np.floor(events * (0.5 + chance[0] / 2) + 1.3 * chance[1])
        return rides * (fare - 2), [(hour + 1.5) % 24, rain, rival, drivers, events], 0.16


class Irrigation(Improvable):
    """A plot is watered or left. Water costs now and helps the next growth, unless rain comes and drowns the roots."""

    actions = 2
    names = ("moisture", "forecast", "heat", "water_price", "vigour")
    knobs = (0.6, -0.3, 0.19, -0.05, 0.1, -0.14)

    def start(self, n, rng):
        return [rng.beta(3, 3, n), rng.random(n), rng.normal(size=n), rng.uniform(0.2, 1.2, n), rng.beta(4, 3, n)]

    def logging(self, state, t):
        moisture, _, heat, price, _ = state
        return logistic(0.6 + 0.5 * heat - moisture - 0.4 * price)

    def rule(self, state, *k):
        moisture, forecast, heat, price, vigour = state
        line = k[0] + k[1] * forecast + 0.3 * k[2] * heat + k[3] * price**2 + k[4] * vigour + k[5] * forecast**2
        return moisture < line

    def step(self, state, action, t, rng):
        moisture, forecast, heat, price, vigour = state
        noise, chance = rng.normal(size=(3, len(action))), rng.random((3, len(action)))
        comfort = bump(moisture, 0.55, 0.17)
        reward = 3 * comfort * (0.3 + vigour) - price * action + 0.9 * noise[0]
        wetter = 0.3 * action + 0.25 * (chance[0] < forecast**2)
        moisture = np.clip(moisture * (0.8 - 0.3 * expit(heat)) + wetter + 0.03 * noise[1], 0, 1.1)
        price = 0.5 * price + 0.5 * (0.2 + chance[2])
        return reward, [moisture, chance[1], 0.7 * heat + 0.7 * noise[2], price, 0.75 * vigour + 0.25 * comfort], 0.125


class Compared(World):
    """A subclass gives the policies `new` and `current`."""

    kind = "baseline"
    baseline = "current"

    def targets(self):
        return {"new": self.new, "current": self.current}


class Collections(Compared):
    """A lender waits, texts or calls, by how late an account is. The new policy calls earlier."""

    episodes = 800
    stages = np.array(["on_time", "grace", "late_30", "late_60", "late_90"])

    def start(self, n, rng):
        return rng.choice(5, n, p=[0.35, 0.3, 0.2, 0.1, 0.05])

    def logging(self, state, t):
        return mixed(0.7 - 0.3 * state, 0.2, 0.25 * state - 0.4)

    def new(self, state, t):
        return soft(pick(state, 0, 1, 2, 2, 1), 3, 0.1)

    def current(self, state, t):
        return soft(pick(state, 0, 0, 1, 1, 2), 3, 0.1)

    def step(self, state, action, t, rng):
        chance, noise = rng.random(len(action)), rng.normal(size=len(action))
        reach = np.choose(action, [0.0, 0.22 * bump(state, 1, 1), 0.35 * bump(state, 2.2, 1)])
        pays = chance < pick(state, 0.72, 0.45, 0.28, 0.16, 0.08) + reach
        reward = 2.0 * pays - 0.15 * state - pick(action, 0, 0.08, 0.4) + 0.5 * noise
        return reward, np.where(pays, np.maximum(state - 2, 0), np.minimum(state + 1, 4)), 0.12 + 0.03 * state

    def columns(self, state):
        return {"state": self.stages[state]}


class RehabVisits(Compared):
    """A therapist visits patients whose mobility is low for their pain. The new policy moves the line a little."""

    episodes = 750
    distractors = 2

    def start(self, n, rng):
        return rng.normal(size=(2, n))

    def logging(self, state, t):
        return logistic(0.5 * state[1] - 0.7 * state[0], 0.15)

    def new(self, state, t):
        return binary(expit(4 * (0.4 * state[1] - state[0] - 0.08)))

    def current(self, state, t):
        return binary(expit(4 * (0.4 * state[1] - state[0] - 0.15)))

    def step(self, state, action, t, rng):
        mobility, pain = state
        noise = rng.normal(size=(3, len(action)))
        reward = 1 + 1.5 * np.tanh(mobility) - 0.4 * np.logaddexp(0, pain) - 0.35 * action + 0.7 * noise[0]
        gained = 0.9 * action * expit(1 - mobility)
        successor = [0.75 * mobility - 0.25 + gained - 0.1 * pain + 0.4 * noise[1], 0.7 * pain + 0.6 * noise[2]]
        return reward, successor, 0.125

    def columns(self, state):
        return {"mobility": state[0], "pain": state[1]}


class RenewalOffer(Compared):
    """One offer at renewal: nothing, a perk or a discount. The current policy ignores how much the plan is used."""

    episodes = 6000
    term = 1
    distractors = 2

    def start(self, n, rng):
        return [rng.gamma(2, 1.5, n), rng.normal(size=n), rng.uniform(20, 80, n)]

    def logging(self, state, t):
        tenure, usage, fee = state
        return mixed(0.15 * tenure, 0.3 * usage, (fee - 45) / 30)

    def new(self, state, t):
        tenure, usage, _ = state
        return soft(np.where(usage < -0.2, 2, tenure < 5), 3, 0.0)

    def current(self, state, t):
        return soft(2 * (state[2] > 50), 3, 0.0)

    def step(self, state, action, t, rng):
        tenure, usage, fee = state
        lift = np.choose(action, [0.0, 1.1 * expit(3 * usage), 1.9 * expit(-2 * usage)])
        renews = rng.random(len(action)) < expit(-0.6 + 0.7 * np.log1p(tenure) + 0.7 * usage - fee / 80 + lift)
        return renews * fee * pick(action, 1, 1, 0.82) - 3 * (action == 1), state, 1.0

    def columns(self, state):
        return dict(zip(("tenure", "usage", "fee"), state, strict=True))


class Segmented(World):
    """The first row of a state is the segment, which lasts for the episode."""

    kind = "by"
    shares = ()

    def segments(self, n, rng):
        return rng.choice(len(self.shares), n, p=self.shares)


class RegionalPromotion(Segmented):
    """A grocer promotes to lapsing shoppers. That pays in the north and south, and loses in the other regions."""

    by = "region"
    shares = (0.42, 0.3, 0.18, 0.1)
    episodes = 1000
    distractors = 1

    def start(self, n, rng):
        return [self.segments(n, rng), rng.normal(size=n)]

    def logging(self, state, t):
        return logistic(-0.5 - 0.4 * state[1] + 0.15 * state[0], 0.15)

    def target(self, state, t):
        return soft(state[1] < 1.0)

    def step(self, state, action, t, rng):
        region, loyalty = state[0].astype(int), state[1]
        noise = rng.normal(size=(2, len(action)))
        response = action * pick(region, 1.0, 0.7, 0.3, -0.2) * expit(1 - loyalty)
        reward = pick(region, 2, 2.5, 1.8, 3) * expit(loyalty) + response - 0.45 * action + 0.7 * noise[0]
        return reward, [region, 0.7 * loyalty - 0.15 + 0.6 * response + 0.5 * noise[1]], 0.145

    def columns(self, state):
        return {"region": np.array(["north", "south", "east", "coast"])[state[0].astype(int)], "loyalty": state[1]}


class WardFollowUp(Segmented):
    """Nurses call patients who are doing badly. Calls help the highest risk tier most, the lowest not at all."""

    by = "tier"
    shares = (0.55, 0.3, 0.15)
    episodes = 1100
    term = 6

    def start(self, n, rng):
        tier = self.segments(n, rng)
        return [tier, 0.4 * tier + rng.normal(size=n), rng.beta(3, 2, n)]

    def logging(self, state, t):
        return logistic(0.5 * state[1] - state[2], 0.15)

    def target(self, state, t):
        return soft(state[1] - 1.5 * state[2] > -1.2, epsilon=0.3)

    def step(self, state, action, t, rng):
        tier, symptoms, adherence = state
        noise = rng.normal(size=(3, len(action)))
        reward = 2 - np.logaddexp(0, symptoms) * (1 + 0.3 * tier) - 0.05 * action + 0.6 * noise[0]
        symptoms = 0.7 * symptoms + 0.25 * tier + 0.6 * (0.6 - adherence) - 0.35 * tier * action + 0.5 * noise[1]
        adherence = np.clip(0.1 + 0.8 * adherence + 0.04 * tier * action + 0.08 * noise[2], 0, 1)
        return reward, [tier, symptoms, adherence], 0.0

    def columns(self, state):
        return {"tier": state[0].astype(int) + 1, "symptoms": state[1], "adherence": state[2]}


class DepotShifts(Segmented):
    """Depots add a shift when parcels pile up. Each has its own fixed margin, so values differ but gains don't."""

    by = "depot"
    shares = (0.36, 0.26, 0.18, 0.12, 0.08)
    episodes = 900
    distractors = 1

    def start(self, n, rng):
        return [self.segments(n, rng), rng.gamma(2, 0.8, n), rng.normal(size=n)]

    def logging(self, state, t):
        return logistic(0.3 * state[1] - 0.7, 0.15)

    def target(self, state, t):
        return soft(state[1] + 0.5 * state[2] > 1.0)

    def step(self, state, action, t, rng):
        depot, backlog, inflow = state
        noise = rng.normal(size=(3, len(action)))
        margin = pick(depot.astype(int), 3, 1.8, 4.2, 2.4, 1)
        reward = margin - 2.5 * np.tanh(backlog / 2.5) - 0.5 * action + 0.7 * noise[0]
        backlog = np.maximum(0.85 * backlog + 0.6 + 0.35 * inflow - 1.3 * action + 0.3 * noise[1], 0)
        return reward, [depot, backlog, 0.6 * inflow + 0.8 * noise[2]], 0.13

    def columns(self, state):
        depots = np.array(["central", "airport", "harbour", "valley", "upland"])
        return {"depot": depots[state[0].astype(int)], "backlog": state[1], "inflow": state[2]}


class Endless(World):
    """Nothing ends, and a policy is worth its long-run reward for each step."""

    kind = "average"
    average = True
    discount = 1.0


class HelpDesk(Endless):
    """One long record of a queue. The log seldom opens a second desk, and the target keeps the queue short."""

    episodes = 1
    cutoff = 8000

    def start(self, n, rng):
        return np.full(n, 3)

    def logging(self, state, t):
        return logistic(0.2 * state - 1.6, 0.15)

    def target(self, state, t):
        return soft(state >= 2, epsilon=0.1)

    def step(self, state, action, t, rng):
        chance, noise = rng.random((4, len(action))), rng.normal(size=len(action))
        arrived = (chance[:2] < 0.4 - 0.015 * state).sum(axis=0)
        served = np.minimum(state, (chance[2] < 0.45).astype(int) + action * (chance[3] < 0.7))
        reward = 1.5 * served - 0.25 * state - 0.5 * action + 0.4 * noise
        return reward, np.minimum(state - served + arrived, 8), 0.0

    def columns(self, state):
        return {"state": state}


class FleetUpkeep(Endless):
    """Vans all start new, and age through six grades. The log services them late, and the target early."""

    episodes = 200
    cutoff = 39
    grades = np.array(["new", "good", "fair", "worn", "poor", "failing"])

    def start(self, n, rng):
        return np.zeros(n, int)

    def logging(self, state, t):
        return mixed(2.2 - 0.25 * state, 0.0, 0.3 * state - 1.8, floor=0.08)

    def target(self, state, t):
        return soft(pick(state, 0, 0, 1, 1, 2, 2), 3, 0.15)

    def step(self, state, action, t, rng):
        chance, noise = rng.random(len(action)), rng.normal(size=len(action))
        reward = pick(state, 3, 2.9, 2.5, 1.8, 0.9, -0.3) - pick(action, 0, 0.8, 3.5) + 0.8 * noise
        aged = np.minimum(state + (chance < 0.55) + (chance < 0.12), 5)
        serviced = np.maximum(state - (chance < 0.85 - 0.12 * state), 1)
        return reward, np.choose(action, [aged, serviced, np.zeros_like(state)]), 0.0

    def columns(self, state):
        return {"state": self.grades[state]}


class ColdStore(Endless):
    """A cold store's compressor runs or rests as the weather and the tariff drift. The log lets it get too warm."""

    episodes = 20
    cutoff = 399
    distractors = 1

    def start(self, n, rng):
        return [rng.normal(6, 1.5, n), rng.normal(size=n), rng.normal(size=n)]

    def logging(self, state, t):
        return logistic(0.35 * (state[0] - 7.5) - 0.3 * state[2], 0.15)

    def target(self, state, t):
        return logistic(1.5 * (state[0] - 4) + 0.5 * state[1] - 0.8 * state[2], 0.05)

    def step(self, state, action, t, rng):
        inside, weather, tariff = state
        noise = rng.normal(size=(4, len(action)))
        reward = 2 - 2.5 * expit(1.2 * (inside - 6)) - 1.2 * action * expit(tariff) + 0.5 * noise[0]
        inside = inside + 0.18 * (9.5 + 1.5 * weather - inside) - 1.6 * action + 0.4 * noise[1]
        return reward, [inside, 0.85 * weather + 0.5 * noise[2], 0.7 * tariff + 0.7 * noise[3]], 0.0

    def columns(self, state):
        return dict(zip(("temperature", "weather", "tariff"), state, strict=True))


WORLDS = by_name(
    PumpService("pump_service"),
    RetailMail("retail_mail"),
    Tutoring("tutoring"),
    PressureDosing("pressure_dosing"),
    RidePricing("ride_pricing"),
    Irrigation("irrigation"),
    Collections("collections"),
    RehabVisits("rehab_visits"),
    RenewalOffer("renewal_offer"),
    RegionalPromotion("regional_promotion"),
    WardFollowUp("ward_follow_up"),
    DepotShifts("depot_shifts"),
    HelpDesk("help_desk"),
    FleetUpkeep("fleet_upkeep"),
    ColdStore("cold_store"),
)
