"""All that a stream remembers. Every array has a row for each device, and a checkpoint has each under its name."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tdlab.arrays import Floats
from tdlab.streams.alarms import ALARM, MEASURE
from tdlab.streams.averages import AVERAGES
from tdlab.streams.bands import BAND
from tdlab.streams.clocks import DEVICE
from tdlab.streams.cycles import HISTORY
from tdlab.streams.features import CYCLES, INPUT, OWN, PER_INPUT
from tdlab.streams.guard import RANGE, SHARE
from tdlab.streams.records import Records, record
from tdlab.streams.scoring import TALLY
from tdlab.streams.screening import SCREEN

SIGNAL = record(screen=SCREEN, seen=RANGE, frequencies=CYCLES)
COLUMN = record(
    "own",  # the regression on the signal's own features, less the level
    "change",  # the same with the inputs
    "average",  # the tuned average less the last reading
    "guarded",  # the same, moved toward the regression
    "lead",  # the prediction, likewise
    "below",  # how far the signal's range has grown lately
    "above",
    "shortfall",  # the mean of 1 - γ
    "residual",  # the discounted sum of past TD errors of `change`, over the scale: as large as an error in the return
    "noise",  # its mean square
    "error_size",  # the mean squared TD error of the prediction
    averages=AVERAGES,
    inputs=SHARE,
    regression=SHARE,
    persistence=SHARE,
    tally=TALLY,
)
WATCH = record("residual", error=MEASURE, sustained=MEASURE)


class StreamState(NamedTuple):
    """Arrays by device, and then by input, or by signal and horizon. Those that aren't asked for are empty."""

    devices: Records
    ticks: Floats
    inputs: Records
    signals: Records
    differences: Floats
    features: Floats
    gram: Floats
    alarms: Records
    columns: Records
    traces: Floats
    moments: Floats
    own_weights: Floats
    weights: Floats
    bands: Records
    watches: Records

    @classmethod
    def new(cls, devices: int, signals: int, horizons: int, inputs: int, bands: bool, alarms: bool) -> Self:
        width, columns = OWN + PER_INPUT * inputs, (signals, horizons)
        layouts: dict[str, tuple[tuple[int, ...], DTypeLike]] = {
            "devices": ((), DEVICE),
            "ticks": ((HISTORY,), float),
            "inputs": ((inputs,), INPUT),
            "signals": ((signals,), SIGNAL),
            "differences": ((signals, HISTORY), float),
            "features": ((signals, width), float),
            "gram": ((signals, width, width), float),
            "alarms": ((signals * alarms,), ALARM),
            "columns": (columns, COLUMN),
            "traces": ((*columns, width), float),
            "moments": ((*columns, width), float),
            "own_weights": ((*columns, OWN), float),
            "weights": ((*columns, width * bool(inputs)), float),
            "bands": ((signals * bands, horizons), BAND),
            "watches": ((signals * alarms, horizons), WATCH),
        }
        return cls(**{name: np.zeros((devices, *shape), kind) for name, (shape, kind) in layouts.items()})

    def with_room(self, devices: int) -> "StreamState":
        """For so many. It doubles, and memory that is still untouched costs nothing."""
        if devices <= (count := len(self.devices)):
            return self
        room = max(devices, 2 * count)
        larger = StreamState._make(np.zeros((room, *each.shape[1:]), each.dtype) for each in self)
        for new, old in zip(larger, self, strict=True):
            new[:count] = old
        return larger

    def named(self, devices: int) -> dict[str, Floats]:
        """Views of the first so many devices' numbers, under names such as signals/screen/scale."""
        return {name: leaf for name, array in self._asdict().items() for name, leaf in leaves(name, array[:devices])}


def leaves(name: str, array: NDArray[Any]) -> Iterator[tuple[str, Floats]]:
    for field in array.dtype.names or ():
        yield from leaves(f"{name}/{field}", array[field])
    if not array.dtype.names and array.size:
        yield name, array
