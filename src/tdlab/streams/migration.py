"""Read a checkpoint of format 1, which held one device's records as raw floats."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tdlab.archive import shaped
from tdlab.streams.records import record
from tdlab.streams.state import StreamState, leaves

_FEATURES = 31
_SCREEN = record("rows", "readings", "silence", "reading", "level", "changes", "scale", "outliers", unused=6)
_SIGNAL = record(screen=_SCREEN, features=_FEATURES, frequencies=5, gram=(_FEATURES, _FEATURES))
_COHORT = record("count", "reach", squares=3, products=3)
COLUMN = record(
    *("change", "lead", "gap", "shortfall", "residual", "noise", "error_size"),
    traces=_FEATURES,
    moments=_FEATURES,
    own_weights=_FEATURES,
    blend=record(squares=3, trace=2, moments=2, shares=2),
    tally=record("count", "gap", "unseen", totals=3, young=_COHORT, waiting=_COHORT),
)


def migrate(description: Mapping[str, Any], arrays: Mapping[str, Any], state: StreamState) -> None:
    """Fill a new state. The tuned average starts as the one of the horizon's own length, with that one's score."""
    signals, columns = (
        shaped(arrays, "signals", len(state.signals[0]) * _SIGNAL.itemsize // 8).view(_SIGNAL),
        arrays["columns"].view(COLUMN),
    )
    new = state.named(1)
    old = dict([*leaves("signals", signals), *leaves("columns", columns)])
    old |= {name: each[name] for each in (signals, columns) for name in each.dtype.names if name in new}
    for name, array in (old | {"differences": arrays["moves"], "ticks": arrays["ticks"]}).items():
        if name in new:
            if array.shape != new[name].shape[1:] and name in ("differences", "ticks"):
                raise ValueError(f"{name} has shape {array.shape}")
            new[name][0][tuple(slice(size) for size in array.shape)] = array
            if name.startswith("columns/tally") and array.ndim == 3:
                new[name][0, ..., -1] = array[..., -1]
    first, last = description["times"]
    state.devices[0] = description["rows"], first is not None, first or 0, last or 0, 0
    screen, own, rows = signals["screen"], state.columns[0], signals["screen"]["rows"][:, None]
    levels = screen["level"][:, None] - np.cumsum(np.roll(arrays["moves"], -description["rows"], 1)[:, ::-1], axis=1)
    for name, sign in (("low", -1), ("high", 1)):
        end = state.signals[0]["seen"][name]
        for field in ("shown", "extreme", "previous", "earlier", "recurring"):
            end[field] = np.maximum((sign * levels).max(axis=1), sign * screen["level"])
        end["recent"] = sign * screen["reading"]
    own["own"], own["average"], own["guarded"] = columns["change"], -columns["gap"], columns["lead"]
    own["averages"]["gaps"][..., 1:] = columns["gap"][..., None]
    own["regression"]["usual"] = own["persistence"]["usual"] = columns["blend"]["squares"][..., [0, 2]].sum(
        axis=-1
    ) / np.clip(rows, 1, 1024)
    squares = columns["blend"]["squares"][..., 2]
    share = columns["blend"]["shares"][..., 1]
    own["regression"]["squares"], own["regression"]["moments"], own["regression"]["share"] = (
        squares,
        squares * share,
        share,
    )
