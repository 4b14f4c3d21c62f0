"""Eligibility traces for a whole block of rows at once: z_t = decay_t z_(t-1) + gain_t x_t."""

import numpy as np
from scipy import sparse

from tdlab.arrays import Floats, Matrix, Sparse, as_dense, scale_rows
from tdlab.transitions import Transitions


def block_traces(data: Transitions, trace_decay: float, carried: Floats) -> tuple[Matrix, Floats]:
    """Each row's z = ρ(γλz + x), in float64, and the γλz to carry into the next block."""
    traces = scale_rows(data.ratios, data.features)
    if trace_decay == 0:
        return traces, carried
    outgoing = trace_decay * np.where(data.truncated, 0.0, data.continuation)
    decays = data.ratios * np.append(1.0, outgoing[:-1])
    if isinstance(traces, np.ndarray):
        from tdlab.solvers.kernels import add_decayed_rows

        add_decayed_rows(traces, decays, carried)
    else:
        traces = _scan(traces, decays, carried)
    return traces, outgoing[-1] * as_dense(traces[-1:])[0]


def _scan(traces: Sparse, decays: Floats, carried: Floats) -> Sparse:
    """The recurrence by doubling: after round k, each row holds its last 2^k terms."""
    traces = sparse.vstack([sparse.csr_array(carried[None]), traces], format="csr")
    shift = sparse.diags_array(decays, offsets=-1, format="csr")
    while shift.nnz and shift.max() > np.finfo(float).eps:
        traces, shift = traces + shift @ traces, shift @ shift
    return traces[1:]
