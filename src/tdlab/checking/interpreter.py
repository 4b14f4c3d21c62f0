"""A rule applied in plain Python, with no engine."""

from typing import Any, NamedTuple

import numpy as np

from tdlab.arrays import Floats, as_dense
from tdlab.learners.incremental import RuleLearner
from tdlab.rules import Dots, Step, Trace
from tdlab.transitions import Transitions


class Past(NamedTuple):
    """What a step inherits from the one before."""

    discount: float
    memory: float
    z: Floats
    y: Floats


class Interpreter:
    """Runs a learner's rule on some rows, in plain Python."""

    def __init__(self, learner: RuleLearner, rows: Transitions, step_sizes: tuple[float, float]) -> None:
        self.x, self.next_x = (as_dense(x).astype(float) for x in (rows.features, rows.next_features))
        self.rule, self.rows, self.discounts, self.step_sizes = learner.plan().rule, rows, rows.continuation, step_sizes
        self.settings, self.parameter = learner.engine_settings(self.x.shape[1]), learner.parameter()

    def step(self, t: int, weights: Floats, past: Past) -> tuple[Trace, Past, Floats]:
        """How row t moves the trace, what it hands on, and the changes to w and h."""
        rows, (w, h), x, discount = self.rows, weights, self.x[t], self.discounts[t]
        change, decay, chances = discount * self.next_x[t] - x, self.settings.trace_decay, rows.target_probabilities
        step = Step(
            td_error=rows.rewards[t] + w @ change,
            ratio=rows.ratios[t],
            discount=discount,
            incoming_discount=past.discount,
            trace_decay=decay,
            next_trace_decay=0.0 if rows.truncated[t] else decay,
            target_probability=np.nan if chances is None else chances[t],
            interest=rows.interest[t],
            h_ratio=1.0 if self.settings.published else rows.ratios[t],
            memory=past.memory,
            parameter=self.parameter or 0.0,
            step_size=self.step_sizes[0],
            secondary_step_size=self.step_sizes[1],
        )

        def dots(z: Any, y: Any) -> Dots:
            return Dots(w @ x, w @ change, h @ x, h @ z, h @ y, z @ x, z @ z, x @ x, change @ change, x @ change)

        trace = self.rule.trace(step, dots(past.z, past.y))
        z, y = trace.decay * past.z + trace.gain * x, past.discount * decay * past.y + x
        moves = self.rule.update(step, dots(z, y))
        to_w, to_h, shrink = moves if self.rule.secondary else (moves, (0.0, 0.0, 0.0), 0.0)
        changes = np.array([to_w, to_h]) @ np.array([z, x, self.next_x[t]]) - np.outer([0, shrink], h)
        return trace, Past(0.0 if rows.truncated[t] else discount, trace.memory, z, y), changes
