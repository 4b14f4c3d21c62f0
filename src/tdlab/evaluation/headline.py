"""One answer from the model, which is precise but may be biased, and the doubly robust estimate, the reverse."""

from dataclasses import dataclass, replace

from tdlab.evaluation.estimators import Direct, Reweighted
from tdlab.evaluation.result import Interval
from tdlab.evaluation.returns import Returns
from tdlab.evaluation.sampling import Sampled

MODEL, DOUBLY_ROBUST = "action-value LSTD", "doubly robust"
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


def drifts(direct: Direct) -> bool:
    return abs(direct.drift.value) > _MOST_DRIFT_ERRORS * direct.drift.error + 1e-9 * direct.value_spread


def guarded(reweighted: Reweighted, direct: Direct, returns: Returns) -> Sampled:
    """The doubly robust estimate, allowing for what it leaves to the model.

    Its own interval is too narrow when the log lacks the rare episodes with large weights. That shows as a mean
    weight below 1, and the episodes that are missing may earn anything that logged ones did.
    """
    estimate, mass = reweighted.doubly_robust, reweighted.mass
    tail = min(reweighted.cut_off, 1.0)
    estimate = replace(estimate, influence=estimate.influence + tail * direct.value.influence)
    tail_bias = tail * abs(direct.drift.value)
    missing = 1 - mass.value - (mass.error if reweighted.effective_episodes >= _ENOUGH_EPISODES else 0)
    share = min(1.0, max(missing, 0) + 1 / max(reweighted.effective_episodes, 1))
    return toward(estimate.widened(tail_bias, tail_bias), returns.seen, share)


def choose(models: list[Sampled], doubt: str | None, robust: Sampled | None, effective_episodes: float) -> Headline:
    """Lean on the models only as far as the log gives no cause to doubt them.

    Args:
        models: With their allowances; the first gives the model's value.
        doubt: Why the models may be biased beyond those allowances, if they may.
    """
    model, model_ends, robust_ends = models[0], hull(models), robust and robust.interval()
    if robust is None or robust_ends is None or model_ends is None:
        notes = [f"There is no interval: {doubt}, and nothing here can measure the bias."] if doubt else []
        return Headline(MODEL, model.value, [] if doubt else models, notes)
    agree = robust_ends[0] <= model.value <= robust_ends[1]
    if not agree and effective_episodes >= _ENOUGH_EPISODES:
        if doubt or model_ends[1] < robust_ends[0] or robust_ends[1] < model_ends[0]:
            note = "The model misses the doubly robust estimate, which has no bias, so the answer is that estimate."
            return Headline(DOUBLY_ROBUST, robust.value, [robust], [note])
    if robust_ends[1] - robust_ends[0] <= _COMPARABLE_WIDTH * (model_ends[1] - model_ends[0]):
        note = "The interval spans the model's and the doubly robust one, so it holds if either is sound."
        chosen = (DOUBLY_ROBUST, robust.value) if doubt else (MODEL, model.value)
        return Headline(*chosen, [*models, robust], [note])
    if doubt or not agree:
        note = (
            f"The interval is wide because {doubt or 'the estimators disagree'}, and reweighting, which would correct "
            f"that, leaves only {effective_episodes:,.0f} effective episodes. A policy nearer the logged one needs less."
        )
        return Headline(MODEL, model.value, [*models, robust], [note])
    return Headline(MODEL, model.value, models, ["The interval assumes that the state sums up all that matters of the past."])
