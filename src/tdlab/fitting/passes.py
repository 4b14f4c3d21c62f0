"""Pass over a log until an iterative method's predictions settle."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tdlab.arrays import Floats
from tdlab.fitting.encoding import Encoding
from tdlab.learners.base import Learner
from tdlab.solvers.moments import Moments, differences
from tdlab.transitions import Transitions

_MOST_STEPS = 2e8
_FEWEST_PASSES = 16
_NUMBERS_IN_MEMORY = 2e7
_ROWS_PER_CALL = 20_000


@dataclass(frozen=True)
class Outcome:
    weights: Floats
    passes: int
    settled: bool


def settle(
    learner: Learner[Any], encoding: Encoding, moments: Moments, most_passes: int | None, progress: Callable[[float], None]
) -> Outcome:
    """Learn in rounds, each as long as all before it, until two rounds' mean predictions agree.

    Doubling is what tells a slow drift from rest. The learner must average its iterates.
    """
    row_size = len(moments.b) if isinstance(moments.c, np.ndarray) else 1
    most_passes = most_passes or max(_FEWEST_PASSES, int(_MOST_STEPS / (1 + row_size / 32) / moments.rows))
    basis, constant = encoding.conditioning(moments)
    learner = dataclasses.replace(learner, initial_weights=_best_multiple(basis @ constant, moments) * constant)

    def batches() -> Iterable[Transitions]:
        return (data.mapped(basis) for data in encoding.transitions())

    copies, kept = 1, None
    if moments.rows * row_size <= _NUMBERS_IN_MEMORY:
        copies = max(1, min(_ROWS_PER_CALL // moments.rows, most_passes // _FEWEST_PASSES))
        kept = [Transitions.concatenate(list(batches()) * copies)]

    passes, weights, total = 0, np.zeros_like(moments.b), np.zeros_like(moments.b)
    while passes + copies <= most_passes:
        steps_before, total_before, weights_before = learner.steps, total, weights
        for _ in range(max(1, min(passes, most_passes - passes) // copies)):
            for data in kept or batches():
                learner.partial_fit(data)
            passes += copies
            progress(passes / most_passes)
        total = basis @ learner.weights * learner.steps
        weights = (total - total_before) / (learner.steps - steps_before)
        if learner.steps == 2 * steps_before and _agree(weights_before, weights, encoding, moments):
            return Outcome(weights, passes, settled=True)
    return Outcome(weights, passes, settled=False)


def _best_multiple(weights: Floats, moments: Moments) -> float:
    """TD's fixed point among the multiples of `weights`. A constant is what these methods learn most slowly."""
    curvature = weights @ (moments.a @ weights)
    return float(weights @ moments.b / curvature) if curvature > 1e-9 * weights @ (moments.c @ weights) else 0.0


def _agree(before: Floats, after: Floats, encoding: Encoding, moments: Moments) -> bool:
    """Whether the change is a tenth of the values' sampling error, taken as 0.01% to 1% of their size."""
    change, size = (np.sqrt(abs(w @ (moments.c @ w)) / moments.rows) for w in (after - before, after))
    if change > 1e-2 * size:
        return False
    errors = (data.ratios * (data.rewards - differences(data) @ after) for data in encoding.transitions())
    sampling_error = np.sqrt(sum(batch @ batch for batch in errors) * encoding.rank) / moments.rows
    return bool(change <= max(0.1 * sampling_error, 1e-4 * size))
