"""A small network on a log's numeric columns, stopped early on held-out episodes.

It starts as the linear least-squares values and learns what they miss, in units of that miss, so one step size suits
every log. Importing this needs PyTorch.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tdlab import checks, nn
from tdlab.arrays import Floats, as_dense
from tdlab.errors import InputError
from tdlab.fitting.encoding import Encoding
from tdlab.fitting.model import NetworkValues
from tdlab.fitting.trace_decay import choose_trace_decay
from tdlab.learners import LSTD
from tdlab.solvers.traces import accumulate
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
_FEWEST_GROUPS, _HELD_OUT_ONE_IN = 20, 5
_MOST_NUMBERS = 200_000_000


@dataclass(frozen=True)
class Candidate:
    """A network, its corrections to the held-out rows' values and next values, and how it was learnt."""

    module: Any
    corrections: Floats
    trace_decay: float


class NetworkFit:
    """Learn in rounds, and keep the network that does best on held-out episodes.

    Attributes:
        held_out: The number of transitions that only judge.
        passes: Passes made over the others.
        settled: Whether it stopped because the held-out episodes showed no more gain.
    """

    def __init__(self, encoding: Encoding, method: str, settings: dict[str, Any], most_passes: int | None) -> None:
        if method not in _METHODS:
            raise InputError(f"A network can't learn by {method}. Choose from {', '.join(_METHODS)}.")
        accepted = {"trace_decay", "step_size", *(() if method == "td" else ("secondary_step_size",))}
        if unknown := sorted(settings.keys() - accepted):
            raise InputError(f"A network's {method} takes no {unknown[0].replace('_', ' ')}. Leave it out.")
        self._encoding, self._most_passes = encoding, most_passes
        self._kind, step_size, self._fewest_updates = _METHODS[method]
        self._sizes = {"step_size": step_size} | {
            name: checks.positive(name, size) for name, size in settings.items() if name != "trace_decay"
        }
        training, judging = _split(encoding)
        if "trace_decay" in settings:
            self._decays = [checks.number("trace_decay", settings["trace_decay"], 0, 1)]
        else:
            self._decays = sorted({0.0, choose_trace_decay(encoding)})
        self._linear = LSTD(self._decays[-1]).fit(training).weights
        self._training, self._judging = (self._left_over(data) for data in (training, judging))
        self._unit = float(np.mean(_advantages(self._training, np.zeros((2, len(training))), 1.0) ** 2) ** 0.5) or 1.0
        for data in (self._training, self._judging):
            data.rewards = data.rewards / self._unit
        self.held_out, self.passes, self.settled = len(judging), 0, True

    def best(self, progress: Callable[[float], None]) -> Candidate:
        # So small a network gains nothing from threads, and on a busy machine they slow it tenfold.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            first, *others = (self._train(decay, progress) for decay in self._decays)
        finally:
            torch.set_num_threads(threads)
        return next((other for other in others if self._beats(other, first)), first)

    def model(self, candidate: Candidate) -> NetworkValues:
        """The network on the log's own columns and in its own units."""
        first, first_bias, second, second_bias, last, last_bias = (
            parameter.detach().double().numpy() for parameter in candidate.module.parameters()
        )
        linear: Any = self._encoding.model(self._linear)
        units: list[Any] = [self._encoding.model(weights) for weights in first]
        return NetworkValues(
            linear.columns,
            linear.weights,
            linear.means,
            linear.intercept + self._unit * float(last_bias[0]),
            first=np.column_stack([unit.weights for unit in units]),
            first_bias=first_bias + [unit.intercept for unit in units],
            second=second.T,
            second_bias=second_bias,
            last=self._unit * last[0],
        )

    def mean_start_value(self, candidate: Candidate) -> float:
        encoding = self._encoding
        starts = np.vstack([as_dense(encoding.features(steps)[0])[steps.first] for steps in encoding.batches()])
        return float(np.mean(starts @ self._linear + self._unit * self._kind(candidate.module).predict(starts)))

    def _left_over(self, data: Transitions) -> Transitions:
        """With the linear values' TD errors as rewards, the values are what the linear ones miss."""
        rewards = data.rewards + data.continuation * (data.next_features @ self._linear) - data.features @ self._linear
        return Transitions(**data.arrays() | {"rewards": rewards})

    def _train(self, trace_decay: float, progress: Callable[[float], None]) -> Candidate:
        """A round that doesn't beat the best so far halves the step sizes, and several such end the training."""
        rows, share, defeats, passes = len(self._training), 1.0, 0, 0
        batch_size = max(_BATCH_SIZE, rows // _MOST_BATCHES)
        per_round = math.ceil(self._fewest_updates / math.ceil(rows / batch_size))
        most = self._most_passes or _MOST_ROUNDS * per_round
        sizes = {name: lambda _, size=size: share * size for name, size in self._sizes.items()}
        module = _new_module(self._encoding.width)
        learner = self._kind(module, batch_size=batch_size, optimizer=torch.optim.Adam, **sizes)

        def candidate() -> Candidate:
            return Candidate(copy.deepcopy(module), _both_values(learner, self._judging), trace_decay)

        best = candidate()
        while defeats < _PATIENCE and passes < most:
            more = min(per_round, most - passes)
            learner.partial_fit(_looking_ahead(learner, self._training, trace_decay), more)
            passes += more
            if self._beats(latest := candidate(), best):
                best = latest
            else:
                share, defeats = share / 2, defeats + 1
            progress((self._decays.index(trace_decay) + max(defeats / _PATIENCE, passes / most)) / len(self._decays))
        self.passes += passes
        self.settled &= defeats == _PATIENCE
        return best

    def _beats(self, challenger: Candidate, holder: Candidate) -> bool:
        """Whether it is nearer to the held-out returns. Each one's own TD errors would not rank them.

        Where the log leaves the policy or breaks off, a return is completed by the mean of the two, which favours
        neither. With that mean m, the gain in squared error is 2(challenger - holder)(return - m).
        """
        middle = (challenger.corrections + holder.corrections) / 2
        return bool((challenger.corrections[0] - holder.corrections[0]) @ _advantages(self._judging, middle, 1.0) > 0)


def _split(encoding: Encoding) -> tuple[Transitions, Transitions]:
    """Four fifths of the episodes, and the rest. A log of few episodes is divided into stretches instead."""
    log = encoding.log
    if log.transitions * encoding.width > _MOST_NUMBERS:
        raise InputError(f"A network takes up to {_MOST_NUMBERS:,} cells of features. Give it fewer episodes.")
    if log.transitions < _FEWEST_GROUPS:
        raise InputError(f"A network needs {_FEWEST_GROUPS} transitions or more, to hold some out. Use a linear model.")
    data = Transitions.concatenate(list(encoding.transitions()))
    if log.episodes >= _FEWEST_GROUPS:
        group = np.concatenate([steps.episode for steps in encoding.batches()])
    else:
        group = np.arange(len(data)) * _FEWEST_GROUPS // len(data)
    held = np.random.default_rng(0).permutation(group[-1] + 1)[group] % _HELD_OUT_ONE_IN == 0
    data.truncated = data.truncated | np.append(held[1:] != held[:-1], True)
    if not (data.ratios[held].any() and data.ratios[~held].any()):
        raise InputError(f"Too few episodes of {log.name} follow the policy to hold some out. Use a linear model.")
    return data.picked(~held), data.picked(held)


def _new_module(inputs: int) -> torch.nn.Module:
    """One that predicts 0. The caller's random numbers are left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        first, second, last = (torch.nn.Linear(*size) for size in ((inputs, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 1)))
    for parameter in last.parameters():
        torch.nn.init.zeros_(parameter)
    return torch.nn.Sequential(first, torch.nn.SiLU(), second, torch.nn.SiLU(), last)


def _both_values(learner: nn.NetworkLearner, data: Transitions) -> Floats:
    return np.array([learner.predict(data.features), learner.predict(data.next_features)])


def _following(data: Transitions, trace_decay: float) -> Floats:
    """The share of each row's target that is the next row's return, in place of the next value."""
    return np.where(data.terminated | data.truncated, 0.0, trace_decay / np.maximum(data.ratios, 1))


def _advantages(data: Transitions, values: Floats, trace_decay: float) -> Floats:
    """Each row's return less its value. Ratios weigh each TD error in full, and are clipped at 1 in the trace."""
    errors = data.ratios * (data.rewards + data.continuation * values[1] - values[0])
    kept = data.ratios * data.continuation * _following(data, trace_decay)
    return accumulate(kept[::-1].copy(), errors[::-1].copy())[::-1]


def _looking_ahead(learner: nn.NetworkLearner, data: Transitions, trace_decay: float) -> Transitions:
    """One-step rows whose targets are λ-returns, with all beyond the next state valued as the network does now."""
    if not trace_decay:
        return data
    values, share = _both_values(learner, data), _following(data, trace_decay)
    next_returns = np.roll(values[0] + _advantages(data, values, trace_decay), -1)
    rewards = data.rewards + data.continuation * share * next_returns
    return Transitions(**data.arrays() | {"rewards": rewards, "discount": data.discount * (1 - share)})
