"""Eligibility traces for a whole block of rows at once: z_t = decay_t z_(t-1) + gain_t x_t."""

from typing import Any

import numpy as np

from tdlab.arrays import Floats, scale_rows
from tdlab.errors import InputError
from tdlab.transitions import Transitions


def accumulate(factors: Floats, terms: Floats) -> Floats:
    """y_t = factors_t y_(t-1) + terms_t, from 0. The terms may be rows of a matrix."""
    if terms.ndim == 2:
        return np.array([accumulate(factors, column) for column in terms.T]).T
    from tdlab.solvers.kernels import recurrence

    sums = np.empty(len(terms))
    recurrence()(np.asarray(factors, float), np.asarray(terms, float), sums)
    return sums


def emphasised(data: Transitions, trace_decay: float, carried: float) -> tuple[Transitions, float]:
    """The rows with emphatic TD's emphasis M in place of their interest, and the γρF to carry into the next block."""
    outgoing = data.ratios * np.where(data.truncated, 0.0, data.continuation)
    follow_on = accumulate(np.append(0.0, outgoing[:-1]), data.interest + np.eye(1, len(data))[0] * carried)
    if not np.isfinite(follow_on).all():
        raise InputError("The emphasis overflowed, because of a long run of large ratios. Use LSTD.")
    emphasis = trace_decay * data.interest + (1 - trace_decay) * follow_on
    return Transitions(**data.arrays() | {"interest": emphasis}), float(outgoing[-1] * follow_on[-1])


def block_traces(data: Transitions, trace_decay: float, carried: Floats, emphatic: bool = False) -> tuple[Any, Floats]:
    """Each row's z = ρ(γλz + x), in float64, and the γλz to carry on. If emphatic, x is times its interest.

    The rows come as a matrix, or as `SparseTraces`.
    """
    traces = scale_rows(data.ratios * data.interest if emphatic else data.ratios, data.features)
    if trace_decay == 0:
        return traces, carried
    outgoing = trace_decay * np.where(data.truncated, 0.0, data.continuation)
    decays = data.ratios * np.append(1.0, outgoing[:-1])
    if isinstance(traces, np.ndarray):
        from tdlab.solvers.kernels import add_decayed_rows

        add_decayed_rows(traces, decays, carried)
        return traces, outgoing[-1] * traces[-1]
    from tdlab.solvers.sparse_traces import SparseTraces

    scattered = SparseTraces.of(traces, decays, carried)
    return scattered, outgoing[-1] * (scattered.T @ np.eye(1, len(data), len(data) - 1)[0])
