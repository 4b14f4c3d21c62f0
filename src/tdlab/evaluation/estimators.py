"""Estimates of the mean start value, each with its units' influence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.evaluation.critics import Model, trace_weights
from tdlab.evaluation.sampling import Sampled, Totals, Units
from tdlab.fitting.encoding import encode, ratios_of
from tdlab.fitting.episodes import Running
from tdlab.logs import Log, Policy, Steps

_CHECK_DECAY = 0.8


@dataclass(frozen=True)
class Direct:
    """A model's own estimate.

    Attributes:
        value: With the sandwich's influence.
        drift: How the value would move if TD errors were passed back along each episode. They can't be
            foretold from the steps before if the state sums up the past and the model fits, and then it is 0.
        value_spread: The standard deviation of a step's reward plus its successor's value.
    """

    value: Sampled
    drift: Sampled
    value_spread: float


def direct_estimate(units: Units, model: Model, policy: Policy | None, discount: float) -> Direct:
    totals, inherited = Totals(units), Running()
    for steps, unit in units.batches():
        values, (weight, leverage) = model.critic.values(steps), model.critic.weights(steps)
        errors, size = values.td_errors(steps, discount), np.abs(weight)
        kept = trace_weights(steps, policy)
        earlier = kept * inherited.before(steps, _CHECK_DECAY * discount * kept, _CHECK_DECAY * discount * weight)
        totals.add(unit, episodes=steps.first, starts=steps.first * values.state, moved=weight * errors)
        totals.add(unit, drift=earlier * errors, hidden=weight**2 * leverage, size=size, freedom=size * (1 - leverage))
        totals.add(unit, rows=np.ones(len(steps)), targets=values.action + errors, residual=size * errors**2)
        totals.add(unit, squared_targets=(values.action + errors) ** 2)

    # A rare action's residuals are small because it was fitted to them. Its share of the pooled variance is put
    # back, and that variance counts one more row as variable as all the targets, in case every residual is zero.
    spread = max(0.0, totals.mean("squared_targets", "rows").value - totals.mean("targets", "rows").value ** 2)
    one_row = totals.mean("size", "rows").value or 1.0
    variance = (totals["residual"].sum() + one_row * spread) / (totals["freedom"].sum() + one_row)
    starts = totals.mean("starts")
    value = Sampled(starts.value, starts.influence + totals["moved"], float(variance * totals["hidden"].sum()))
    return Direct(value, Sampled(float(totals["drift"].sum()), totals["drift"]), spread**0.5)


@dataclass(frozen=True)
class Reweighted:
    """Estimates that multiply ratios along each episode.

    Attributes:
        plain: Per-decision importance sampling.
        doubly_robust: The same for the TD errors of a model learnt from other episodes.
        mass: The mean weight of an episode, which is 1 if the log shows all that the policy does.
        effective_episodes: (Σ weight)² / Σ weight².
        cut_off: The share of an episode's discounted weight that lies beyond the end of its record.
    """

    plain: Sampled
    doubly_robust: Sampled
    mass: Sampled
    effective_episodes: float
    cut_off: float


def reweighted_estimates(units: Units, model: Model | None, policy: Policy | None, discount: float) -> Reweighted:
    """With no policy and no model, these are the logged returns."""
    totals, arriving, gained = Totals(units), Running(1.0), Running(1.0)
    for steps, unit in units.batches():
        ratios = ratios_of(steps, policy)
        before = arriving.before(steps, discount * ratios)
        weight = before * ratios
        mass = (gained.before(steps, 1.0, weight - before) + weight - before) * (steps.terminated | steps.truncated)
        totals.add(unit, episodes=steps.first, plain=weight * steps.reward, mass=mass, squared_mass=mass**2)
        totals.add(unit, cut_off=discount * weight * steps.truncated)
        for half, critic in enumerate(() if model is None else model.held_out):
            values = critic.values(steps)
            terms = steps.first * values.state + weight * values.td_errors(steps, discount)
            totals.add(unit, doubly_robust=np.where(unit % 2 == half, terms, 0.0))
    effective = float(totals["mass"].sum() ** 2 / (totals["squared_mass"].sum() or 1))
    plain, doubly_robust, mean_mass, cut_off = map(totals.mean, ("plain", "doubly_robust", "mass", "cut_off"))
    return Reweighted(plain, doubly_robust, mean_mass, effective, cut_off.value)


def completed_returns(units: Units, model: Model, direct: Sampled, discount: float) -> Sampled:
    """The mean logged return, with the model's value for what came after each episode was cut off."""
    totals, arriving = Totals(units), Running(1.0)
    for steps, unit in units.batches():
        weight = arriving.before(steps, discount)
        tail = discount * weight * steps.truncated
        returns = weight * steps.reward + tail * model.critic.values(steps).successor
        totals.add(unit, episodes=steps.first, returns=returns, tail=tail)
    mean = totals.mean("returns")
    return replace(mean, influence=mean.influence + totals.mean("tail").value * direct.influence)


def mean_ratio(units: Units, policy: Policy) -> tuple[Sampled, float]:
    """The mean of one step's ratio, and the largest."""
    totals, largest = Totals(units), 0.0
    for steps, unit in units.batches():
        ratios = ratios_of(steps, policy)
        totals.add(unit, ratios=ratios, rows=np.ones(len(steps)))
        largest = max(largest, float(ratios.max()))
    return totals.mean("ratios", "rows"), largest


def mean_squared_ratio(log: Log, policy: Policy) -> float:
    """How many logged steps it takes to say as much as one of the policy's own. Without propensities, a guess."""
    if not log.has_propensities:
        return len(log.actions)
    return max(1.0, _second_moment(log, policy))


def _second_moment(log: Log, policy: Policy) -> float:
    return sum(float(np.sum(ratios_of(steps, policy) ** 2)) for steps in log.batches()) / log.transitions


def weighted_importance_sampling(units: Units, policy: Policy, discount: float, longest: int) -> Sampled:
    """Each time's weighted mean reward, summed. An episode that has ended keeps its last weight, and earns 0."""

    def walk() -> Iterator[tuple[Steps, Integers, Integers, Floats, Floats]]:
        product, clock = Running(1.0), Running()
        for steps, unit in units.batches():
            ratios = ratios_of(steps, policy)
            weight = product.before(steps, ratios) * ratios
            time = clock.before(steps, 1.0, 1.0).astype(int)
            yield steps, unit, time, weight, weight * (steps.terminated | steps.truncated)

    earned, running, ended = np.zeros((3, longest))
    for steps, _, time, weight, last_weight in walk():
        earned += np.bincount(time, weight * steps.reward, longest)
        running += np.bincount(time, weight, longest)
        ended += np.bincount(time, last_weight, longest)
    total = running + np.append(0, np.cumsum(ended[:-1]))
    scale = np.divide(discount ** np.arange(longest), total, out=np.zeros(longest), where=total > 0)
    means = earned / np.where(total > 0, total, 1)
    afterwards = np.append(np.cumsum((scale * means)[:0:-1])[::-1], 0)
    totals = Totals(units)
    for steps, unit, time, weight, last_weight in walk():
        totals.add(unit, moved=weight * scale[time] * (steps.reward - means[time]) - last_weight * afterwards[time])
    return Sampled(float(scale @ earned), totals["moved"])


def state_value_lstd(units: Units, policy: Policy, discount: float) -> tuple[Sampled, float]:
    """What `fit` learns, at the largest λ up to 0.9 that keeps the trace's variance small; and that λ."""
    log = units.log
    trace_decay = round(min(0.9, 0.7 / float(discount * _second_moment(log, policy) ** 0.5 or 1)), 1)
    encoding = encode(log, policy, discount)
    system = encoding.system(trace_decay)
    weights, adjoint = system.fixed_point(), system.adjoint(encoding.mean_start())
    totals, inherited = Totals(units), Running()
    for steps, unit in units.batches():
        (x, next_x), ratios = encoding.features(steps), encoding.ratios(steps)
        values, own, decay = x @ weights, ratios * (x @ adjoint), discount * trace_decay
        errors = steps.td_errors(discount, values, next_x @ weights)
        moved = (own + ratios * inherited.before(steps, decay * ratios, decay * own)) * errors
        totals.add(unit, episodes=steps.first, starts=steps.first * values, moved=moved)
    starts = totals.mean("starts")
    return replace(starts, influence=starts.influence + totals["moved"]), trace_decay
