"""A small network on a log's columns, stopped early on held-out episodes.

It starts as the linear least-squares values and learns what they miss, in units of that miss, so one step size suits
every log. Importing this needs PyTorch.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tdlab import checks, nn
from tdlab.arrays import Floats, as_dense
from tdlab.errors import InputError
from tdlab.fitting.folds import Part
from tdlab.fitting.held_out import Judge, advantage
from tdlab.fitting.model import ValueModel
from tdlab.fitting.problem import Problem
from tdlab.learners import LSTD
from tdlab.solvers.moments import differences
from tdlab.transitions import Transitions

# After tdlab.nn, which says what to install.
import torch  # isort: skip

# Each with its step size and the fewest updates in a round. GTD2 moves only by h, so it must give h time.
_METHODS: dict[str, tuple[Any, float, int]] = {
    "tdrc": (nn.TDRC, 0.005, 100),
    "tdc": (nn.TDC, 0.005, 100),
    "gtd2": (nn.GTD2, 0.001, 400),
    "td": (nn.TD, 0.005, 100),
}
_WIDTH, _BATCH_SIZE, _MOST_BATCHES = 64, 256, 500
_MOST_ROUNDS, _PATIENCE = 100, 6
_MOST_NUMBERS = 200_000_000


@dataclass(frozen=True)
class Trained:
    """A network, its values of the held-out states, and how it was learnt."""

    module: Any
    held_out: Floats
    trace_decay: float

    def values(self, part: Part) -> Floats:
        return self.held_out


class NetworkFit:
    """Learn in rounds from all folds but the first, and keep the network that does best on that one.

    Args:
        trace_decay: That which least squares would choose.

    Attributes:
        held_out: The number of transitions that only judge.
        passes: Passes made over the others.
        converged: Whether it stopped because the held-out episodes showed no more gain.
    """

    def __init__(
        self, problem: Problem, method: str, settings: dict[str, Any], most_passes: int | None, trace_decay: float
    ) -> None:
        if method not in _METHODS:
            raise InputError(f"A network can't learn by {method}. Choose from {', '.join(_METHODS)}.")
        accepted = {"trace_decay", "step_size", *(() if method == "td" else ("secondary_step_size",))}
        if unknown := sorted(settings.keys() - accepted):
            raise InputError(f"A network's {method} takes no {unknown[0].replace('_', ' ')}. Leave it out.")
        self._problem, self._most_passes, folds = problem, most_passes, problem.folds
        self._kind, step_size, self._fewest_updates = _METHODS[method]
        self._sizes = {"step_size": step_size} | {
            name: checks.positive(name, size) for name, size in settings.items() if name != "trace_decay"
        }
        self._decays = [trace_decay] if "trace_decay" in settings else sorted({0.0, trace_decay})
        if folds.log.transitions * problem.encoder.width > _MOST_NUMBERS:
            raise InputError(f"A network takes up to {_MOST_NUMBERS:,} cells of features. Give it fewer episodes.")
        self._judging, *others = folds.sample
        if not others or not all(any(problem.ratios(each).any() for each in own) for own in ([self._judging], others)):
            raise InputError(
                f"Too few episodes of {folds.log.name} follow the policy to hold some out. Use a linear model."
            )

        self._basis = as_dense(problem.conditioning(problem.moments(0.0))[0])
        self.rank = self._basis.shape[1]
        self._parts = [part for part in folds.parts() if part.fold != self._judging.fold]
        rows = Transitions.concatenate([problem.rows(part) for part in self._parts]).projected(self._basis)
        self._linear = LSTD(self._decays[-1]).fit(rows).weights
        self._states = [self._features(part) for part in self._parts]
        misses = self._returns(lambda x: x @ self._linear, 1.0) - rows.features @ self._linear
        self._unit = float(np.mean((rows.ratios * misses) ** 2) ** 0.5) or 1.0
        # With the linear values' TD errors as rewards, the values are what the linear ones miss.
        errors = rows.rewards - differences(rows) @ self._linear
        self._training = Transitions(**rows.arrays() | {"rewards": errors / self._unit})
        self.held_out, self.passes, self.converged = folds.survey.transitions - len(rows), 0, True

    def best(self, progress: Callable[[float], None]) -> Trained:
        # So small a network gains nothing from threads, and on a busy machine they slow it tenfold.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            first, *others = (self._train(decay, progress) for decay in self._decays)
        finally:
            torch.set_num_threads(threads)
        return next((other for other in others if self._beats(other, first)), first)

    def model(self, trained: Trained) -> ValueModel:
        """The network on the log's own features and in its own units."""
        first, first_bias, second, second_bias, last, last_bias = (
            parameter.detach().double().numpy() for parameter in trained.module.parameters()
        )
        linear, inward = self._problem.model(self._basis @ self._linear), self._basis @ first.T
        layers = {"first": inward[1:], "first_bias": first_bias + inward[0], "second": second.T}
        layers |= {"second_bias": second_bias, "last": self._unit * last[0]}
        return replace(linear, intercept=linear.intercept + self._unit * float(last_bias[0]), network=layers)

    def errors(self, trained: Trained) -> tuple[float, float]:
        return Judge(self._problem.folds, self._problem.ratios, trained.values, [self._judging]).errors(trained.values)

    def _features(self, part: Part) -> Floats:
        return self._problem.encoder.encode(part) @ self._basis

    def _returns(self, values: Callable[[Floats], Floats], trace_decay: float) -> Floats:
        """Of the training rows, with all that they don't show valued by this function of the features."""
        pairs = zip(self._parts, self._states, strict=True)
        return np.concatenate([part.returns(values(x), self._problem.ratios(part), trace_decay) for part, x in pairs])

    def _train(self, trace_decay: float, progress: Callable[[float], None]) -> Trained:
        """A round that doesn't beat the best so far halves the step sizes, and several such end the training."""
        rows, share, defeats, passes = len(self._training), 1.0, 0, 0
        batch_size = max(_BATCH_SIZE, rows // _MOST_BATCHES)
        per_round = math.ceil(self._fewest_updates / math.ceil(rows / batch_size))
        most = self._most_passes or _MOST_ROUNDS * per_round
        sizes = {name: lambda _, size=size: share * size for name, size in self._sizes.items()}
        module = _new_module(self._basis.shape[1])
        learner = self._kind(module, batch_size=batch_size, optimizer=torch.optim.Adam, **sizes)

        def values(features: Floats) -> Floats:
            return np.asarray(features @ self._linear + self._unit * learner.predict(features))

        def candidate() -> Trained:
            return Trained(copy.deepcopy(module), values(self._features(self._judging)), trace_decay)

        best = candidate()
        while defeats < _PATIENCE and passes < most:
            more = min(per_round, most - passes)
            learner.partial_fit(self._looking_ahead(values, trace_decay), more)
            passes += more
            if self._beats(latest := candidate(), best):
                best = latest
            else:
                share, defeats = share / 2, defeats + 1
            progress((self._decays.index(trace_decay) + max(defeats / _PATIENCE, passes / most)) / len(self._decays))
        self.passes += passes
        self.converged &= defeats == _PATIENCE
        return best

    def _looking_ahead(self, values: Callable[[Floats], Floats], trace_decay: float) -> Transitions:
        """One-step rows whose targets are λ-returns, with all beyond the next state valued as it is now."""
        data = self._training
        if not trace_decay:
            return data
        ahead = np.where(data.terminated | data.truncated, 0.0, trace_decay / np.maximum(data.ratios, 1))
        now = values(as_dense(data.features))
        returns = now + data.ratios * (self._returns(values, trace_decay) - now)
        left_over = np.roll(returns - data.features @ self._linear, -1) / self._unit
        rewards = data.rewards + data.continuation * ahead * left_over
        return Transitions(**data.arrays() | {"rewards": rewards, "discount": data.discount * (1 - ahead)})

    def _beats(self, challenger: Trained, holder: Trained) -> bool:
        problem = self._problem
        return advantage(problem.folds, problem.ratios, challenger.values, holder.values, [self._judging])[0] > 0


def _new_module(inputs: int) -> torch.nn.Module:
    """One that predicts 0. The caller's random numbers are left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        first, second, last = (torch.nn.Linear(*size) for size in ((inputs, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 1)))
    for parameter in last.parameters():
        torch.nn.init.zeros_(parameter)
    return torch.nn.Sequential(first, torch.nn.SiLU(), second, torch.nn.SiLU(), last)
