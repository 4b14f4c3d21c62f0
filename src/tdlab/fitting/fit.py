"""From a log to a model and a report."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.features import FeatureMap
from tdlab.fitting.critic import on_policy
from tdlab.fitting.discounting import Discount
from tdlab.fitting.encoder import column_encoder
from tdlab.fitting.folds import Folds
from tdlab.fitting.learnt_policy import as_policy
from tdlab.fitting.mapping import fitted_map
from tdlab.fitting.model import ValueModel
from tdlab.fitting.passes import Outcome, Passes
from tdlab.fitting.problem import Problem, Tabular
from tdlab.fitting.selection import TRACE_DECAYS, Candidate, Selection
from tdlab.fitting.target import Target, require_coverage
from tdlab.fitting.trees import Trees
from tdlab.learners.base import Learner, LearnerState
from tdlab.learners.registry import method_named
from tdlab.logs import as_log
from tdlab.logs.log import KEYWORDS
from tdlab.solvers.fixed_point import MOST_OVERLAPPING, System

if TYPE_CHECKING:
    from tdlab.fitting.network import NetworkFit
_Solved: TypeAlias = tuple[ValueModel, dict[str, Any]]
_ERRORS = ("held_out_error", "constant_error")


@dataclass(frozen=True)
class Fit:
    """A model, and what is known about how it was learnt.

    Attributes:
        model: Predicts for a table, and can be saved.
        method: The method's name.
        trace_decay: λ. Unless given, least squares on features chooses it on held-out episodes.
        rows: Rows read.
        transitions: Rows that were usable steps; or periods, if the rows are events.
        episodes: Episodes with such a step.
        dropped: How many of the other rows there are, by reason.
        features: Labels that the log acts from; or the model's features, with an intercept unless a column is
            constant; or a sparse map's.
        rank: How many of those the log tells apart under the policy; of a sparse map's, how many it shows.
        hash_load: The share of a hashed map's table that the log uses; of several, the greatest.
        pooled_states: States that the policy reaches but the log can't value. Each counted as an average state.
        unlogged: The share of the policy's choices, over the logged steps, that the log never shows in that state.
        passes: Passes made over the log.
        settled: Whether more passes would change the predictions by much less than their sampling error. A
            linear model that has not converged is given only if it is near the least-squares one.
        projected_bellman_error: Mean squared, on this log. It shows convergence, and is no measure of accuracy.
            None for a network.
        mean_start_value: The mean value of the episodes' first states. None if the rows don't show which those are.
        reading: Which columns were read as what, and which went unused.
        notes: Sentences on what was assumed.
        held_out: Transitions that a network didn't learn from, and that told it when to stop.
        held_out_error: The root mean squared distance of least squares' values, or the network's, from the returns of
            episodes that they weren't learnt on. Most of it is usually those returns' own noise. None for a tiny log.
        constant_error: The same for the best constant.
        learnt_features: Whether the features include boosted trees.
        step_column: The column that counts the steps, if the values depend on it.
    """

    model: ValueModel = dataclasses.field(repr=False)
    method: str
    trace_decay: float
    rows: int
    transitions: int
    episodes: int
    dropped: dict[str, int]
    features: int
    rank: int
    hash_load: float | None
    pooled_states: int
    unlogged: float
    passes: int
    settled: bool
    projected_bellman_error: float | None
    mean_start_value: float | None
    reading: str
    notes: list[str]
    held_out: int = 0
    held_out_error: float | None = None
    constant_error: float | None = None
    learnt_features: bool = False
    step_column: str | None = None


def fit(
    log: object,
    *,
    discount: float,
    discount_per: str | float | None = None,
    method: str | None = None,
    model: str = "auto",
    policy: object = None,
    feature_map: FeatureMap | str | None = None,
    passes: int | None = None,
    progress: Callable[[float], None] = lambda done: None,
    **settings: Any,
) -> Fit:
    """Learn the value of each state of a log.

    Args:
        log: A `Log`, or a file or data frame.
        discount: In [0, 1].
        discount_per: The span of time that one discount is for, such as "30d". Left out, it is for one row.
        method: A method's name, such as "lstd", "td", "gtd2" or "tdc". By default "lstd", or "tdrc" for a network.
        model: "auto" adds learnt features and the step's index where held-out episodes favour them; "linear" doesn't.
            "mlp" is a neural network, which needs PyTorch.
        policy: A policy file or data frame. Without one, the values are the logging policy's.
        feature_map: A map of the numeric columns, or text such as "tiles:tilings=4". Its ranges come from the log.
        passes: The most passes that an iterative method may make before it has converged.
        progress: Called with the fraction of the work done.
        settings: For the method, such as `trace_decay` or `step_size`; and keywords for `read_log`.
    """
    discount, model = checks.number("discount", discount, 0, 1), model.lower()
    settings = {name: value for name, value in settings.items() if value is not None}
    reading = {name: settings.pop(name) for name in settings.keys() & KEYWORDS}
    if passes is not None:
        checks.count("passes", passes)
    if model not in ("auto", "linear", "mlp"):
        raise InputError(f"There is no model called {model!r}. Choose auto, linear or mlp.")
    if model == "mlp" and feature_map is not None:
        raise InputError("A network makes its own features. Leave out the feature map, or use a linear model.")
    learner = None if model == "mlp" else _learner(method or "lstd", settings)
    log = as_log(log, reading, elapsed=discount_per is not None)
    if log.recipe and policy is not None:
        raise InputError("With --period a step has no one action, so no policy applies. Leave out one of the two.")
    if not log.feature_columns and not log.states:
        raise InputError(f"{log.name} has no column 'state'. Name it with --state, or other columns with --features.")
    if model == "mlp" and not log.feature_columns:
        raise InputError(f"A network takes numeric columns. Name those of {log.name} with --features.")
    feature_map, folds = fitted_map(feature_map, log), Folds(log, Discount(log, discount, discount_per))
    if (
        log.feature_columns
        and (count := np.count_nonzero(log.visits) + sum(map(len, log.levels.values()))) > MOST_OVERLAPPING
    ):
        raise InputError(
            f"{log.name} has {count:,} labels and texts, and with --features fit is limited to {MOST_OVERLAPPING:,}. "
            "Leave out the column with the most, or name only columns of labels, with --state."
        )
    target = None if policy is None else Target(folds, as_policy(policy, log))
    unlogged = 0.0 if target is None else require_coverage(folds, target)

    encoder = column_encoder(folds, feature_map)
    # A table can fit any values of its labels, and the other methods' traces are left to the user.
    decays: Sequence[float] = TRACE_DECAYS if log.feature_columns and folds.survey.longest > 1 else (0.0,)
    if "trace_decay" in settings or (learner and learner.name != "lstd"):
        decays = [checks.number("trace_decay", settings.get("trace_decay", 0.0), 0, 1)]
    selection = Selection(folds, target.ratios if target else on_policy, decays, settings.get("ridge"))
    chosen = timeless = selection.linear(encoder)
    progress(0.2)
    if model == "auto" and feature_map is None:
        chosen = timeless = selection.learnt(chosen, timed=False)
        if log.counter and log.counter[0] not in log.feature_columns + log.state_columns and folds.survey.longest > 1:
            chosen = selection.learnt(timeless, timed=True)

    def solved(candidate: Candidate) -> _Solved:
        timed = candidate is not timeless
        problem = Problem(folds, candidate.encoder, target) if timed or log.feature_columns else Tabular(folds, target)
        if learner is None:
            return _by_network(problem, (method or "tdrc").lower(), settings, passes, candidate.trace_decay, progress)
        ridge = settings.get("ridge", 0.0) if isinstance(problem, Tabular) else selection.ridge(candidate)
        values, report = _by_weights(
            problem, copy.deepcopy(learner), candidate.trace_decay, ridge, passes, progress, timed
        )
        return values, report | dict(zip(_ERRORS, selection.errors(candidate), strict=True))

    values, report = solved(chosen)
    values = dataclasses.replace(values, recipe=log.recipe)
    if chosen is not timeless:
        values = dataclasses.replace(values, timeless=solved(timeless)[0])
    starts = np.concatenate(folds.total(lambda part: [values.values(part.states[: len(part)][part.steps.first])]))
    # A first state that can't be learnt counts as an average state, as it does on the way.
    average = (
        np.nanmean(np.concatenate([values.values(part.states) for part in folds.sample]))
        if np.isnan(starts).any()
        else 0
    )
    loads = [load for each in (feature_map.walk() if feature_map else ()) if (load := getattr(each, "load", None))]
    return Fit(
        model=values,
        rows=log.rows,
        transitions=folds.survey.transitions,
        episodes=folds.survey.episodes,
        dropped={reason: len(rows) for reason, rows in folds.survey.dropped.items()},
        reading=log.reading,
        notes=[str(note) for note in (log.unchained, folds.discounts.note, target and target.policy.note) if note],
        hash_load=max(loads, default=None),
        unlogged=unlogged,
        mean_start_value=None if log.unchained else float(np.nan_to_num(starts, nan=average).mean()),
        learnt_features=any(isinstance(block, Trees) for block in chosen.encoder.blocks),
        step_column=log.counter[0] if log.counter and chosen is not timeless else None,
        **report,
    )


def _by_weights(
    problem: Problem,
    learner: Learner[LearnerState],
    trace_decay: float,
    ridge: Floats | float,
    passes: int | None,
    progress: Callable[[float], None],
    timed: bool,
) -> _Solved:
    problem.interested = learner.name == "lstd"
    system = System(problem.moments(trace_decay))
    if learner.name == "lstd":
        outcome = Outcome(system.fixed_point(ridge))
    elif getattr(learner, "average", False):
        outcome = Passes(learner, problem, system, passes).converge(progress)
    else:
        basis = problem.conditioning(system.moments)[0]
        for data in problem.transitions():
            learner.partial_fit(data.projected(basis))
        outcome = Outcome(basis @ learner.weights)
    error = system.projected_bellman_error(outcome.weights)
    report = _report(problem, system.rank, learner.name, trace_decay, outcome)
    return problem.model(outcome.weights, timed), report | {"projected_bellman_error": error}


def _by_network(
    problem: Problem,
    method: str,
    settings: dict[str, Any],
    passes: int | None,
    trace_decay: float,
    progress: Callable[[float], None],
) -> _Solved:
    from tdlab.fitting.network import NetworkFit

    training = NetworkFit(problem, method, settings, passes, trace_decay)
    best = training.best(progress)
    report = _report(problem, training.rank, method, best.trace_decay, training)
    report |= dict(zip(_ERRORS, training.errors(best), strict=True))
    return training.model(best), report | {"projected_bellman_error": None, "held_out": training.held_out}


def _report(
    problem: Problem, rank: int | None, method: str, trace_decay: float, outcome: "Outcome | NetworkFit"
) -> dict[str, Any]:
    features, rank = problem.size(rank)
    report = {"method": method, "trace_decay": trace_decay, "features": features, "rank": rank}
    return report | {"pooled_states": problem.pooled, "passes": outcome.passes, "settled": outcome.converged}


def _learner(method: str, settings: dict[str, Any]) -> Learner[LearnerState]:
    kind = method_named(method)
    if kind.name == "gq":
        raise InputError("gq learns the values of actions, and fit those of states. Use tdc, its counterpart.")
    if kind.name == "differential-td":
        raise InputError("differential-td has no discount, and fit needs one. Use td, or evaluate with --average.")
    accepted = {field.name for field in dataclasses.fields(kind) if field.repr}
    if unknown := sorted(settings.keys() - (accepted - {"average"})):
        raise InputError(f"{kind.name} takes no {unknown[0].replace('_', ' ')}. Leave it out, or change the method.")
    return kind(**settings, **({"average": True} if "average" in accepted else {}))
