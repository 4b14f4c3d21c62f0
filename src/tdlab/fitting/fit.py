"""From a log to a model and a report."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tdlab import checks
from tdlab.errors import InputError
from tdlab.features import FeatureMap
from tdlab.fitting.coverage import require_coverage
from tdlab.fitting.encoding import Encoding, encode
from tdlab.fitting.mapping import fitted_map
from tdlab.fitting.model import ValueModel
from tdlab.fitting.passes import Outcome, Passes
from tdlab.fitting.trace_decay import choose_trace_decay
from tdlab.learners.base import Learner
from tdlab.learners.registry import method_named
from tdlab.logs import Log, read_log, read_policy


@dataclass(frozen=True)
class Fit:
    """A model, and what is known about how it was learnt.

    Attributes:
        model: Predicts for a table, and can be saved.
        method: The method's name.
        trace_decay: λ. Unless given, least squares on numeric columns chooses it on held-out episodes.
        rows: Rows read.
        transitions: Rows that were usable steps.
        episodes: Episodes with such a step.
        dropped: How many of the other rows there are, by reason.
        features: Labels that the log acts from; or numeric columns, with an intercept unless one is constant; or a
            map's features.
        rank: How many of those the log tells apart under the policy; of a sparse map's, how many it shows.
        hash_load: The share of a hashed map's table that the log uses; of several, the greatest.
        pooled_states: States that the policy reaches but the log can't value. Each counted as an average state.
        unlogged: The share of the policy's choices, over the logged steps, that the log never shows in that state.
        passes: Passes made over the log.
        settled: Whether more passes would change the predictions by much less than their sampling error. A
            linear model that has not settled is given only if it is near the least-squares one.
        projected_bellman_error: Mean squared, on this log. It shows convergence, and is no measure of accuracy.
            None for a network.
        mean_start_value: The mean value of the episodes' first states.
        held_out: Transitions that a network didn't learn from, and that told it when to stop.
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
    mean_start_value: float
    held_out: int = 0


def fit(
    log: Any,
    *,
    discount: float,
    method: str | None = None,
    model: str = "linear",
    policy: Any = None,
    feature_map: FeatureMap | str | None = None,
    passes: int | None = None,
    progress: Callable[[float], None] = lambda done: None,
    **settings: Any,
) -> Fit:
    """Learn the value of each state of a log.

    Args:
        log: A `Log`, or a file or data frame with the default column names.
        discount: In [0, 1].
        method: A method's name, such as "lstd", "td", "gtd2" or "tdc". By default "lstd", or "tdrc" for a network.
        model: "linear", or "mlp" for a neural network on numeric columns, which needs PyTorch.
        policy: A policy file or data frame. Without one, the values are the logging policy's.
        feature_map: A map of the numeric columns, or text such as "tiles:tilings=4". Its ranges come from the log.
        passes: The most passes that an iterative method may make before it has settled.
        progress: Called with the fraction of the work done.
        settings: For the method, such as `trace_decay` or `step_size`.
    """
    discount = checks.number("discount", discount, 0, 1)
    settings = {name: value for name, value in settings.items() if value is not None}
    if passes is not None:
        checks.count("passes", passes)
    if model.lower() == "mlp":
        if feature_map is not None:
            raise InputError("A network makes its own features. Leave out the feature map, or use a linear model.")
        return _fit_network(log, policy, discount, (method or "tdrc").lower(), passes, progress, settings)
    if model.lower() != "linear":
        raise InputError(f"There is no model called {model!r}. Choose linear or mlp.")
    learner = _learner(method or "lstd", settings)
    log = log if isinstance(log, Log) else read_log(log)
    feature_map = fitted_map(feature_map, log)
    encoding, counts = _encoded(log, policy, discount, feature_map)
    trace_decay = settings.get("trace_decay", 0.0)
    if learner.name == "lstd" and log.feature_columns and "trace_decay" not in settings:
        trace_decay = choose_trace_decay(encoding)
    system = encoding.system(trace_decay, progress)
    if learner.name == "lstd":
        outcome = Outcome(system.fixed_point(settings.get("ridge", encoding.ridge)))
    elif getattr(learner, "average", False):
        outcome = Passes(learner, encoding, system, passes).settle(progress)
    else:
        for data in encoding.transitions():
            learner.partial_fit(data)
        outcome = Outcome(learner.weights)
    loads = [load for each in (feature_map.walk() if feature_map else ()) if (load := getattr(each, "load", None))]
    return Fit(
        model=encoding.model(outcome.weights),
        method=learner.name,
        trace_decay=trace_decay,
        hash_load=max(loads, default=None),
        passes=outcome.passes,
        settled=outcome.settled,
        projected_bellman_error=system.projected_bellman_error(outcome.weights),
        mean_start_value=float(encoding.mean_start() @ outcome.weights),
        **counts,
    )


def _fit_network(
    log: Any,
    policy: Any,
    discount: float,
    method: str,
    passes: int | None,
    progress: Callable[[float], None],
    settings: dict[str, Any],
) -> Fit:
    from tdlab.fitting.network import NetworkFit

    log = log if isinstance(log, Log) else read_log(log)
    if not log.feature_columns:
        raise InputError(f"A network takes numeric columns. Name those of {log.name} with --features.")
    encoding, counts = _encoded(log, policy, discount)
    training = NetworkFit(encoding, method, settings, passes)
    best = training.best(progress)
    return Fit(
        model=training.model(best),
        method=method,
        trace_decay=best.trace_decay,
        hash_load=None,
        passes=training.passes,
        settled=training.settled,
        projected_bellman_error=None,
        mean_start_value=training.mean_start_value(best),
        held_out=training.held_out,
        **counts,
    )


def _encoded(
    log: Log, policy: Any, discount: float, feature_map: FeatureMap | None = None
) -> tuple[Encoding, dict[str, Any]]:
    """The encoding, and what the report says of it."""
    target = None if policy is None else read_policy(policy, log)
    encoding = encode(log, target, discount, feature_map)
    return encoding, {
        "rows": log.rows,
        "transitions": log.transitions,
        "episodes": log.episodes,
        "dropped": {reason: len(rows) for reason, rows in log.dropped.items()},
        "features": encoding.described,
        "rank": encoding.rank,
        "pooled_states": encoding.pooled,
        "unlogged": 0.0 if target is None else require_coverage(log, target),
    }


def _learner(method: str, settings: dict[str, Any]) -> Learner[Any]:
    kind = method_named(method)
    if kind.name == "gq":
        raise InputError("gq learns the values of actions, and fit those of states. Use tdc, its counterpart.")
    accepted = {field.name for field in dataclasses.fields(kind) if field.repr}
    if unknown := sorted(settings.keys() - (accepted - {"average"})):
        raise InputError(f"{kind.name} takes no {unknown[0].replace('_', ' ')}. Leave it out, or change the method.")
    return kind(**settings, **({"average": True} if "average" in accepted else {}))
