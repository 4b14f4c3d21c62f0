"""What an evaluation says."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tdlab.evaluation import report
from tdlab.fitting.survey import Interval

Verdict: TypeAlias = Literal["better", "worse", "cannot tell"]


@dataclass(frozen=True)
class Estimate:
    """One estimator's answer.

    Attributes:
        value: None if the log doesn't allow this estimator.
        interval: 95%, for sampling noise alone.
        note: Why there is no value, or why not to believe it.
    """

    value: float | None
    interval: Interval | None = None
    note: str = ""


@dataclass(frozen=True)
class Gap:
    """An action that the policy takes and the log never shows.

    Attributes:
        state: The state's label, or None if the log never shows the action at all.
        action: The action's label.
        chance: That an episode of the policy meets this gap, at most.
    """

    state: str | None
    action: str
    chance: float


@dataclass(frozen=True)
class Diagnostics:
    """How well the log suits the policy. Those about ratios are None without propensities.

    Attributes:
        reading: Which columns were read as what, and which went unused.
        rows: Rows read.
        transitions: Rows that were usable steps.
        episodes: Episodes with such a step.
        dropped: The other rows' numbers, by reason.
        sampled_by: What counts as independent: "episode", "cluster" or "block".
        gaps: The likeliest unsupported actions.
        effective_episodes: How many of the policy's own episodes the reweighted log is worth.
        mean_ratio: Near 1 if the propensities are right and the log covers the policy.
        mean_ratio_error: Its standard error.
        largest_ratio: Of one step.
        amplification: The most by which an error in each step's reward can be multiplied in the value:
            about the horizon if all is well, and far more if the system is nearly singular.
        disagreement: The largest gap between two estimators that give possible values.
        settings: What was chosen from the log: features, how time is treated, trace decay, and the advantages' ridge.
    """

    reading: str
    rows: int
    transitions: int
    episodes: int
    dropped: dict[str, list[int]]
    sampled_by: str
    gaps: list[Gap]
    effective_episodes: float | None
    mean_ratio: float | None
    mean_ratio_error: float | None
    largest_ratio: float | None
    amplification: float
    disagreement: float
    settings: dict[str, float | str]


@dataclass(frozen=True)
class Evaluation:
    """What a policy is worth, from the log's first states.

    Attributes:
        policy: The policy's name.
        value: Its expected discounted return, or its long-run reward a step if `average`.
        interval: 95%, allowing for noise and for `bounds`; None if the log gives none.
        logged_value: The value of the policy that wrote the log.
        difference: `value` less `baseline_value`, or without a baseline, less `logged_value`.
        difference_interval: 95%, like `interval`.
        verdict: "better" or "worse" if that interval excludes zero, and otherwise "cannot tell".
        unsupported: The chance, at most, that an episode of the policy meets a state and action never logged.
        worst_case: The interval if such episodes go on to earn anything in `possible_returns`.
        possible_returns: What the logged rewards and episode lengths allow a return to be.
        basis: The name, among `estimates`, of the one that gave `value`.
        estimates: By name: "cross-fitted TD", "action-value LSTD", "state-value LSTD", "importance sampling",
            "weighted importance sampling" and "doubly robust".
        notes: Sentences on what the interval assumes, and why it is wide or absent.
        diagnostics: How well the log suits the policy.
        bounds: What the log can't show, by name, and how far each widens `difference_interval` down and up.
        baseline, baseline_value: The name and the value of the policy that it is compared with, if one was given.
        average: Whether values are the long-run reward a step.
        episodes_needed: Where the verdict is "cannot tell", about how many episodes in all would settle a difference
            of the size seen, 80% of the time. None if no number would.
        by, segments: The column that divides the episodes, if any, and the evaluation for each of its labels. Their
            intervals hold at once.
        segments_p_value: Of the hypothesis that all segments have one true difference; None unless two have intervals.
    """

    policy: str
    value: float
    interval: Interval | None
    logged_value: float
    difference: float
    difference_interval: Interval | None
    verdict: Verdict
    unsupported: float
    worst_case: Interval | None
    possible_returns: Interval
    basis: str
    estimates: dict[str, Estimate]
    notes: list[str]
    diagnostics: Diagnostics
    bounds: dict[str, Interval] = field(default_factory=dict)
    baseline: str | None = None
    baseline_value: float | None = None
    average: bool = False
    episodes_needed: int | None = None
    by: str | None = None
    segments: dict[str, "Evaluation"] = field(default_factory=dict)
    segments_p_value: float | None = None

    def __str__(self) -> str:
        return report.as_text(report.layout([self]))

    def _repr_html_(self) -> str:
        return report.as_html(report.layout([self]))


class Ranking(tuple[Evaluation, ...]):
    """Several policies' evaluations from one log, best first."""

    __slots__ = ()

    def __str__(self) -> str:
        return report.as_text(report.layout(self))

    def _repr_html_(self) -> str:
        return report.as_html(report.layout(self))
