"""Sparse maps, whose features are 0 or 1."""

import itertools
import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.arrays import Flags, Floats, Integers, Sparse, sparse_vector
from tdlab.checks import MatrixLike
from tdlab.compiling import inlined, kernel
from tdlab.errors import InputError
from tdlab.features.base import (
    MOST_SPARSE,
    Batches,
    FeatureMap,
    as_unread_rows,
    counts,
    is_plain_row,
    ones_at,
    room_for,
)
from tdlab.features.ranges import Ranged

_MOST_TILINGS = 4096
_BLOCK = 128


class _Layout(NamedTuple):
    """By input; but `shifts` is by input and grid, in steps, and `starts` is each grid's first feature."""

    low: Floats
    high: Floats
    tiles: Integers
    wrap: Flags
    strides: Integers
    shifts: Integers
    starts: Integers


class RowCoder(NamedTuple):
    """A `_Layout` in few arrays, since for one row it costs more to pass them than to use them."""

    box: Floats
    """For each input: low, the span, tiles, wrap and stride."""
    grids: Integers
    """Each grid's shift for each input, and then its first feature."""
    used: Flags
    """Empty unless the tiles are hashed."""


@dataclass(frozen=True, eq=False)
class OneHot(FeatureMap):
    """A feature for each value of each input, which must be a whole number from 0.

    Args:
        values: How many values all inputs have, or each. Left out, `fit` finds it.
    """

    name = "one-hot"
    values: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.values is not None:
            counts("values", self.values, MOST_SPARSE)

    def fit_batches(self, batches: Batches) -> Self:
        if self.values is not None:
            return self
        largest = np.max([rows.max(axis=0) for rows in batches()], axis=0)
        return replace(self, values=[max(0, int(value)) + 1 for value in largest])

    def width(self, inputs: int) -> int:
        if self.values is None:
            raise InputError("one-hot needs to know how many values there are. Give values, or use map.fit(rows).")
        return self._within(int(self._by_input("values", inputs).sum()), MOST_SPARSE, "Use hashed tiles.")

    def _apply(self, rows: Floats) -> Sparse:
        sizes = self._by_input("values", rows.shape[1])
        if (wrong := (rows < 0) | (rows >= sizes) | (rows != np.floor(rows))).any():
            row, column = np.argwhere(wrong)[0]
            raise InputError(
                f"one-hot takes whole numbers from 0 to {sizes[column] - 1} in input {column}, not "
                f"{rows[row, column]:g}. Raise values, or use aggregate for other numbers."
            )
        return ones_at((rows + (sizes.cumsum() - sizes)).astype(np.int32), int(sizes.sum()))


@dataclass(frozen=True, eq=False)
class Tiles(Ranged):
    """Several grids over the inputs, each shifted by a fraction of a tile (Sutton & Barto §9.5.4).

    A row has one active feature in each grid. Successive inputs shift by 1, 3, 5... steps from one grid to the
    next, skipping any count that shares a factor with `tilings`, so that the grids don't line up diagonally.

    Args:
        tiles: How many tiles span the range of all inputs, or of each.
        tilings: The number of grids.
        size: Hash the tiles into so many features. Left out, each tile has its own.
        wrap: Whether all inputs, or each, go round from `high` to `low`, as an angle does.
    """

    name = "tiles"
    tiles: ArrayLike = 8
    tilings: int = 8
    size: int | None = field(default=None, kw_only=True)
    wrap: ArrayLike = field(default=False, kw_only=True)
    _used: Flags | None = field(default=None, init=False, repr=False)
    _layouts: dict[int, _Layout] = field(default_factory=dict, init=False, repr=False)
    _coders: dict[int, RowCoder] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        counts("tiles", self.tiles, MOST_SPARSE)
        counts("tilings", checks.count("tilings", self.tilings), _MOST_TILINGS)
        if checks.flags("wrap", self.wrap).any() and (self.low is None or self.high is None):
            raise InputError("Rows don't show where an input wraps round. Give low and high.")
        if self.size is not None:
            counts("size", checks.count("size", self.size, self.tilings), MOST_SPARSE)
            self._set(_used=np.zeros(self.size, bool))

    @property
    def load(self) -> float | None:
        """The share of a hashed table that the rows so far have used. About half that share of the tiles collide."""
        return None if self._used is None else float(self._used.mean())

    def width(self, inputs: int) -> int:
        return int(self._layout(inputs).starts[-1])

    def indices(self, inputs: MatrixLike) -> Integers:
        """The active features: `tilings` of them for one row, or for each row of a matrix."""
        if is_plain_row(inputs):
            return self._active_in_row(inputs)
        active = self._active(as_unread_rows(self._in_order(inputs)))
        return active[0] if checks.dimensions(inputs) < 2 else active

    def row_coder(self, inputs: int) -> RowCoder:
        """The first arguments of `locate_row`, with which a kernel can find the active features itself."""
        if inputs not in self._coders:
            low, high, tiles, wrap, strides, shifts, starts = self._layout(inputs)
            box = np.ascontiguousarray(np.column_stack([low, high - low, tiles, wrap, strides]), np.float64)
            used = np.zeros(0, bool) if self._used is None else self._used
            self._coders[inputs] = RowCoder(box, np.vstack([shifts[:inputs], starts[:-1]]), used)
        return self._coders[inputs]

    def _apply_to_row(self, row: Floats) -> Sparse:
        ones = np.empty(self.tilings, np.float32)
        ones.fill(1)
        return sparse_vector(self._active_in_row(row), ones, self.width(len(row)))

    def _active_in_row(self, row: Floats) -> Integers:
        active = np.empty(self.tilings, np.int32)
        if outside := _locate_row(*self.row_coder(len(row)), row, active):
            if outside < 0:
                checks.require_finite("inputs", row[None])
            self._count_outside(outside)
        return active

    def _apply(self, rows: Floats) -> Sparse:
        return ones_at(self._active(rows), self.width(rows.shape[1]))

    def _active(self, rows: Floats) -> Integers:
        layout = self._layout(rows.shape[1])
        active: Integers = room_for(len(rows), self.tilings, np.int32)
        if outside := _locate(rows, *layout, active):
            checks.require_finite("inputs", rows)
            self._count_outside(outside)
        if self._used is not None:
            _hash(layout.starts, self._used, active)
        return active

    def _layout(self, inputs: int) -> _Layout:
        if inputs not in self._layouts:
            tiles, wrap = self._by_input("tiles", inputs).astype(np.int64), self._by_input("wrap", inputs) != 0
            # A shifted grid needs one more tile to cover the range.
            sides = (tiles + (~wrap & (self.tilings > 1))).tolist()
            remedy = "Hash them, with size=4096 for instance, or tile a few columns at a time."
            width = self.size or self._within(self.tilings * math.prod(sides), MOST_SPARSE, remedy)
            if self.size is None:
                strides = np.cumprod([1, *sides[:0:-1]])[::-1].astype(np.int32)
            else:
                strides = (_mixed(np.arange(1, inputs + 1, dtype=np.uint64)) | 1).astype(np.int32)
            steps = (step for step in itertools.count(1, 2) if math.gcd(step, self.tilings) == 1)
            shifts = np.outer(list(itertools.islice(steps, inputs)), np.arange(self.tilings)) % self.tilings
            shifts = np.pad(shifts, ((0, -inputs % 4), (0, 0)))
            starts = (np.arange(self.tilings + 1) * width // self.tilings).astype(np.int32)
            self._layouts[inputs] = _Layout(*self._box(inputs), tiles, wrap, strides, shifts.astype(np.int32), starts)
        return self._layouts[inputs]


@dataclass(frozen=True, eq=False)
class Aggregate(Tiles):
    """State aggregation: one grid, and a feature for each of its cells (Sutton & Barto §9.3)."""

    name = "aggregate"
    tilings: int = field(default=1, init=False, repr=False)


@kernel
def _locate(
    rows: Floats,
    low: Floats,
    high: Floats,
    tiles: Integers,
    wrap: Flags,
    strides: Integers,
    shifts: Integers,
    starts: Integers,
    active: Integers,
) -> int:
    """Write each tile's number, modulo 2³², and count the rows that are out of range or not finite."""
    tilings, outside = active.shape[1], 0
    # By input and row of a block: its part of the number, that in the next tile, and the shift that takes it there.
    size = min(_BLOCK, len(rows))
    here, onward, needed = np.zeros((3, len(shifts), size), np.int32)
    clipped, column = np.empty(size, np.bool_), np.empty(size)
    for first in range(0, len(rows), _BLOCK):
        block, out = rows[first : first + _BLOCK], active[first : first + _BLOCK]
        clipped[:] = False
        for i in range(len(low)):
            least, span, count, stride, wraps = low[i], high[i] - low[i], tiles[i], strides[i], wrap[i]
            for t in range(len(block)):
                column[t] = block[t, i] - least
            if wraps:
                for t in range(len(block)):
                    column[t] %= span
            for t in range(len(block)):
                is_clipped, here[i, t], onward[i, t], needed[i, t] = _place(
                    column[t], span, count, stride, wraps, tilings
                )
                clipped[t] |= is_clipped
        outside += int(np.count_nonzero(clipped))
        _add_four(out, starts, here, onward, needed, shifts, 0, True)
        for i in range(4, len(shifts), 4):
            _add_four(out, starts, here, onward, needed, shifts, i, False)
    return outside


@inlined
def _place(
    offset: float, span: float, count: int, stride: int, wraps: bool, tilings: int
) -> tuple[bool, Any, Any, Any]:
    """Whether an input is out of range; its part of a tile's number, that in the next tile, and the shift to there."""
    inside = min(max(offset, 0.0), span)
    place = inside * count / span
    tile: Any = min(np.int32(place), count - 1)
    onward = 0 if wraps and tile == count - 1 else (tile + 1) * stride
    return inside != offset, tile * stride, onward, max(1, tilings - np.int32((place - tile) * tilings))


@inlined
def locate_row(box: Floats, grids: Integers, used: Flags, row: Floats, active: Integers) -> int:
    """Write one row's active features. Gives 1 if it is out of range, -1 if it is unusable, and otherwise 0."""
    tilings, starts, outside = len(active), grids[len(box)], False
    if len(row) != len(box):
        return -1
    for k in range(tilings):
        active[k] = starts[k]
    for i in range(len(box)):
        if not math.isfinite(row[i]):
            return -1
        offset, span, wraps = row[i] - box[i, 0], box[i, 1], box[i, 3] != 0
        offset = offset % span if wraps else offset
        is_clipped, here, onward, needed = _place(offset, span, int(box[i, 2]), int(box[i, 4]), wraps, tilings)
        outside |= is_clipped
        for k in range(tilings):
            active[k] += onward if grids[i, k] >= needed else here
    if len(used):
        for k in range(tilings):
            active[k] = _bucket(active[k], len(used) // tilings)
            active[k] += starts[k]
            used[active[k]] = True
    return int(outside)


@kernel
def _locate_row(box: Floats, grids: Integers, used: Flags, row: Floats, active: Integers) -> int:
    return locate_row(box, grids, used, row, active)


@inlined
def _add_four(
    out: Integers,
    starts: Integers,
    here: Integers,
    onward: Integers,
    needed: Integers,
    shifts: Integers,
    i: int,
    first: bool,
) -> None:
    """Four inputs a pass, since starting a loop over the grids costs more than running it."""
    at = np.uint64(i)
    a, b, c, d = at, at + np.uint64(1), at + np.uint64(2), at + np.uint64(3)
    for t in range(len(out)):
        stay = here[a, t], here[b, t], here[c, t], here[d, t]
        move = onward[a, t], onward[b, t], onward[c, t], onward[d, t]
        least = needed[a, t], needed[b, t], needed[c, t], needed[d, t]
        for k in range(out.shape[1]):
            number = starts[k] if first else out[t, k]
            number += move[0] if shifts[a, k] >= least[0] else stay[0]
            number += move[1] if shifts[b, k] >= least[1] else stay[1]
            number += move[2] if shifts[c, k] >= least[2] else stay[2]
            number += move[3] if shifts[d, k] >= least[3] else stay[3]
            out[t, k] = number


@kernel
def _hash(starts: Integers, used: Flags, active: Integers) -> None:
    """Each grid has its own part of the table, so that a row's features never collide with each other."""
    numbers, room = active.ravel(), len(used) // active.shape[1]
    for k in range(len(numbers)):
        numbers[k] = _bucket(numbers[k], room)
    for t in range(len(active)):
        for k in range(active.shape[1]):
            active[t, k] += starts[k]
            used[np.uint32(active[t, k])] = True


@inlined
def _bucket(number: int, room: int) -> Any:
    return _mixed(np.uint64(np.uint32(number))) * np.uint64(np.uint32(room)) >> np.uint64(32)


@inlined
def _mixed(key: Any) -> Any:
    """MurmurHash3's 32-bit finaliser. Saved models depend on it."""
    key = (key ^ key >> np.uint64(16)) * np.uint64(0x85EBCA6B) & np.uint64(0xFFFFFFFF)
    key = (key ^ key >> np.uint64(13)) * np.uint64(0xC2B2AE35) & np.uint64(0xFFFFFFFF)
    return key ^ key >> np.uint64(16)
