"""Sentences on what an interval assumes, and why it is wide or absent."""

from collections.abc import Iterator

from tdlab.evaluation.bounds import CUT_OFF
from tdlab.evaluation.evaluator import Findings
from tdlab.evaluation.views import POOLED
from tdlab.fitting.folds import Folds
from tdlab.fitting.survey import Interval

_LEAST_SHARE_TO_MENTION = 5e-4
NO_NUMBER = (
    "More episodes like these would not settle it: the bounds on what the log can't show are larger than the "
    "difference seen."
)
IMPOSSIBLE = (
    "There is no interval: the estimate lay far beyond what the rewards allow, so the model does not fit this log. Log "
    "more of the state, or more of the policy's actions."
)
NOT_FITTED = (
    "The policy must not have been fitted to this log, or chosen by looking at it: it would then seem better than it "
    "is. To learn and judge from one log, use tdlab improve, or train= in Python."
)


def notes(folds: Folds, found: Findings, bounds: dict[str, Interval]) -> Iterator[str]:
    if folds.clusters < 2:
        yield f"There is no interval: one {folds.kind} can't show how much they vary. Log more."
    elif not any(folds.survey.rewards):
        yield "There is no interval: every reward is 0, so the log doesn't show what could be earned."
    if not folds.log.has_propensities:
        yield (
            "The log has no propensities, so they were estimated. The answer assumes that every cause of the logged "
            "actions is in the state's columns. If the actions also followed something else, it can be wrong."
        )
    if folds.survey.longest > 1:
        yield _assumptions(found)
    if any(each.levels for each in found.gains):
        yield (
            "Earlier rewards tell something that the state doesn't. The interval spans two readings of that: effects "
            "that fade slowly, and lasting differences between episodes. To narrow it, log more of the state."
        )
    if any(each.unshrunk for each in found.gains):
        yield (
            "The policy seems to spend far longer in some states than the log does, as it would in a loop. The "
            "interval spans two readings: that the logged steps there show how it goes on, and that it soon leaves."
        )
    if CUT_OFF in bounds and max(map(abs, found.tails)) > _LEAST_SHARE_TO_MENTION * abs(found.logged.value):
        yield (
            f"The records stop before the episodes do. {found.tails[0]:+.3g} of the difference and "
            f"{found.tails[1]:.3g} of the value lie beyond them, if things go on as in their last third. The "
            "intervals let each be anything from none to twice that; to narrow them, log for longer."
        )
    exposure = found.exposure
    if (by_chance := exposure.unsupported - exposure.avoided) >= _LEAST_SHARE_TO_MENTION:
        allowed = (
            "the propensities make up for" if folds.log.has_propensities else "the interval takes to be like others"
        )
        yield (
            f"Up to {by_chance:.1%} of the policy's episodes meet an action that the log happens not to show in that "
            f"state, which {allowed}."
        )
    if exposure.avoided >= _LEAST_SHARE_TO_MENTION:
        yield (
            f"Up to {exposure.avoided:.1%} of the policy's episodes meet an action that the log says nothing about. "
            "The interval lets them earn any possible return; to narrow it, log those actions."
        )
    if found.baseline and found.baseline.avoided >= _LEAST_SHARE_TO_MENTION:
        yield (
            f"Up to {found.baseline.avoided:.1%} of the baseline's episodes meet an action that the log says nothing "
            "about. The difference's interval lets them earn any possible return."
        )
    mean, error = found.ratio_diagnostics["mean_ratio"], found.ratio_diagnostics["mean_ratio_error"]
    if mean is not None and error is not None and abs(mean - 1) > max(4 * error, 0.01):
        yield (
            f"Ratios average {mean:.3g}, not 1. Either the policy takes actions that the logging policy doesn't, "
            "or the propensities are wrong."
        )


def _assumptions(found: Findings) -> str:
    lightest = max(found.gains, key=lambda each: (each.products, each.trace_decay))
    if lightest.products:
        return "The interval spans that of reweighting whole episodes, which assumes nothing about the state."
    stationary = ", and that an episode's early and late steps are alike" * (lightest.time == POOLED)
    if lightest.trace_decay == 0:
        return f"The interval assumes that the state sums up all that matters of the past{stationary}."
    return (
        f"The interval assumes that the state sums up most of what matters of the past{stationary}. It also credits "
        f"each action with the rewards that were seen to follow it, by a trace decay of {lightest.trace_decay:g}."
    )
