"""One answer from the model, which is precise but may be biased, and the doubly robust estimate, the reverse."""

from dataclasses import dataclass, replace

from tdlab.evaluation.estimators import Direct, Reweighted
from tdlab.evaluation.result import Interval
from tdlab.evaluation.sampling import Sampled

MODEL, STATE_VALUES, DOUBLY_ROBUST = "action-value LSTD", "state-value LSTD", "doubly robust"
_MARKOV = "The interval assumes that the state sums up all that matters of the past."
_MOST_DRIFT_ERRORS = 3.5
_ENOUGH_EPISODES = 100
_COMPARABLE_WIDTH = 2.0


@dataclass(frozen=True)
class Headline:
    """The estimator that gives the value, and the estimates whose intervals the answer must span."""

    basis: str
    value: float
    spanned: list[Sampled]
    notes: list[str]


def hull(estimates: list[Sampled]) -> Interval | None:
    intervals = [estimate.interval() for estimate in estimates]
    if not intervals or None in intervals:
        return None
    lows, highs = zip(*filter(None, intervals), strict=True)
    return min(lows), max(highs)


def toward(estimate: Sampled, ends: Interval, share: float) -> Sampled:
    """Allow for a share of the episodes earning anything between the ends."""
    return estimate.widened(share * max(estimate.value - ends[0], 0), share * max(ends[1] - estimate.value, 0))


def reaching(estimate: Sampled, ends: Interval, share: float) -> Sampled:
    """Widen the interval only as far as it fails to allow for a share of the episodes earning either end."""
    if (interval := estimate.interval()) is None:
        return estimate
    low, high = (estimate.value + share * (end - estimate.value) for end in ends)
    return estimate.widened(max(interval[0] - low, 0), max(high - interval[1], 0))


def drift_doubt(direct: Direct) -> str | None:
    if abs(direct.drift.value) > _MOST_DRIFT_ERRORS * direct.drift.error + 1e-9 * direct.value_spread:
        return "TD errors can be foretold from earlier steps, so the state or the model leaves something out"
    return None


def guarded(reweighted: Reweighted, direct: Direct, seen: Interval) -> Sampled:
    """The doubly robust estimate, allowing for what it leaves to the model.

    Its own interval is too narrow when the log lacks the rare episodes with large weights. That shows as a mean
    weight below 1, and the episodes that are missing may earn anything that logged ones did. A shortfall within
    the noise counts only as ordinary episodes.
    """
    estimate, mass = reweighted.doubly_robust, reweighted.mass
    tail = min(reweighted.cut_off, 1.0)
    estimate = replace(estimate, influence=estimate.influence + tail * direct.value.influence)
    missing = max(1 - mass.value, 0)
    by_chance = min(missing, 2 * mass.error) if reweighted.effective_episodes >= _ENOUGH_EPISODES else 0.0
    bias = tail * abs(direct.drift.value) + by_chance * direct.value_spread
    share = min(1.0, missing - by_chance + 1 / max(reweighted.effective_episodes, 1))
    return toward(estimate.widened(bias, bias), seen, share)


def choose(
    model: Sampled, doubt: str | None, robust: Sampled | None, effective_episodes: float, state_values: float | None
) -> Headline:
    """Lean on the model only as far as the log gives no cause to doubt it.

    Args:
        model: With its allowances.
        doubt: Why the model may be biased beyond those, if it may.
        robust: The doubly robust estimate, with its allowances.
        effective_episodes: What the reweighted log is worth.
        state_values: State-value LSTD's estimate. It has less to approximate than a model of each action.
    """
    model_ends, robust_ends = model.interval(), robust.interval() if robust else None
    if robust is None or robust_ends is None or model_ends is None:
        note = f"There is no interval: {doubt}, and nothing here can measure the bias." if doubt else _MARKOV
        return Headline(MODEL, model.value, [] if doubt else [model], [note])
    agree = robust_ends[0] <= model.value <= robust_ends[1]
    apart = model_ends[1] < robust_ends[0] or robust_ends[1] < model_ends[0]
    model_width, robust_width = (high - low for low, high in (model_ends, robust_ends))
    if effective_episodes >= _ENOUGH_EPISODES and (robust_width <= model_width or apart or (doubt and not agree)):
        note = "The answer is the doubly robust estimate, which assumes only that the propensities are right."
        return Headline(DOUBLY_ROBUST, robust.value, [robust], [note])
    if robust_width <= _COMPARABLE_WIDTH * model_width and agree:
        note = "The interval spans the model's and the doubly robust one, so it holds if either is sound."
        chosen = (DOUBLY_ROBUST, robust.value) if doubt else (MODEL, model.value)
        return Headline(*chosen, [model, robust], [note])
    if doubt or not agree:
        note = (
            f"The interval rests on reweighting the log, since {doubt or 'the estimators disagree'}. That leaves "
            f"{effective_episodes:,.0f} effective episodes. To narrow it, log more, or under a policy nearer this one."
        )
        if state_values is not None and robust_ends[0] <= state_values <= robust_ends[1]:
            return Headline(STATE_VALUES, state_values, [model, robust], [note])
        return Headline(DOUBLY_ROBUST, robust.value, [model, robust], [note])
    return Headline(MODEL, model.value, [model], [_MARKOV])
