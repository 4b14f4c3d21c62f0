"""The kinds of feature that an encoder puts side by side. Each reads some columns of the states' inputs."""

import copy
import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from tdlab.archive import Contents, shaped, within
from tdlab.arrays import Flags, Floats, Integers, Matrix, Sparse
from tdlab.features import FeatureMap
from tdlab.fitting.folds import LABEL, STEP, Part
from tdlab.fitting.mapping import numbers_per_row, only
from tdlab.logs.steps import present
from tdlab.tables import limits

REST = np.iinfo(np.int32).max
KINDS: dict[str, type["Block"]] = {}


@dataclass(frozen=True, eq=False)
class Block(ABC):
    """Features from the inputs at `positions`. Its fields are arrays of one length, unless it saves itself."""

    is_sparse: ClassVar[bool] = False
    positions: Integers

    def __init_subclass__(cls) -> None:
        KINDS[cls.__name__] = cls

    @abstractmethod
    def __call__(self, inputs: Floats) -> Matrix: ...

    def encode(self, part: Part) -> Matrix:
        return self(part.states)

    @property
    def penalty(self) -> Floats:
        """The ridge on each feature that is worth about one row."""
        return np.ones(len(self.positions))

    def is_familiar(self, inputs: Floats) -> Flags:
        """Whether the log showed rows like these."""
        return np.ones(len(inputs), bool)

    def to_archive(self) -> Contents:
        return {}, {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        return cls(*(shaped(arrays, field.name, arrays["positions"].size) for field in dataclasses.fields(cls)))


@dataclass(frozen=True, eq=False)
class Numbers(Block):
    """Each number less its mean, and at most `reach` from it. A blank counts as the mean."""

    means: Floats
    variances: Floats
    reach: Floats

    def __call__(self, inputs: Floats) -> Floats:
        centred = np.clip(inputs[:, self.positions] - self.means, -self.reach, self.reach)
        centred[np.isnan(centred)] = 0
        return np.asarray(centred)

    @property
    def penalty(self) -> Floats:
        return np.where(self.variances > 0, self.variances, 1.0)


class Blanks(Block):
    """1 where the input is blank."""

    def __call__(self, inputs: Floats) -> Floats:
        return np.isnan(inputs[:, self.positions]).astype(float)


@dataclass(frozen=True, eq=False)
class Indicators(Block):
    """1 where one input has that code."""

    codes: Integers

    def __call__(self, inputs: Floats) -> Matrix:
        return np.asarray(inputs[:, self.positions] == self.codes, float)

    def is_familiar(self, inputs: Floats) -> Flags:
        return np.asarray(~(inputs[:, self.positions[0]] < 0))


class OneHot(Indicators):
    """The same for any number of codes, in rising order. If the last is `REST`, it stands for all others."""

    is_sparse = True

    def encode(self, part: Part) -> Matrix:
        return part.memo(self._encode)

    def _encode(self, part: Part) -> Matrix:
        return self(part.states)

    def __call__(self, inputs: Floats) -> Sparse:
        return one_hot(self._places(inputs), len(self.codes))

    def _places(self, inputs: Floats) -> Integers:
        codes = np.fmax(inputs[:, self.positions[0]], -1).clip(max=len(self._by_code) - 1)
        return self._by_code[codes.astype(np.intp)]

    @functools.cached_property
    def _by_code(self) -> Integers:
        """Each code's place. The last entry serves all that are unknown or blank."""
        named = self.codes[self.codes != REST]
        if not ((named >= 0) & (named <= limits.MOST["levels"])).all():
            raise ValueError("its codes are out of range")
        places = np.full(named.max(initial=0) + 2, len(named) if len(named) < len(self.codes) else -1, np.int32)
        places[named] = np.arange(len(named))
        return places

    def is_familiar(self, inputs: Floats) -> Flags:
        """Among so many texts, one more is just another rare one. A state's label must be known."""
        return (self._places(inputs) >= 0) | bool(self.positions[0] != LABEL)


@dataclass(frozen=True, eq=False)
class Clock(Block):
    """Ramps from 0 to 1, each over a span of the step's index. A ridge on them keeps neighbouring steps alike."""

    starts: Floats
    stops: Floats

    def __call__(self, inputs: Floats) -> Floats:
        return np.asarray(
            np.clip((inputs[:, STEP] - self.starts[:, None]) / (self.stops - self.starts)[:, None], 0, 1).T
        )


@dataclass(frozen=True, eq=False)
class LabelClock(Clock):
    """The same, where the input has that code."""

    codes: Integers

    def __call__(self, inputs: Floats) -> Floats:
        return np.asarray(super().__call__(inputs) * (inputs[:, self.positions] == self.codes))


@dataclass(frozen=True, eq=False)
class Mapped(Block):
    """A user's map of the numeric inputs, whose blanks are filled: of a sparse map, the features in `known`."""

    fill: Floats
    feature_map: FeatureMap
    numbers: Numbers | None
    """What centres a dense map's features."""
    known: Integers | None

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return self.known is not None

    def __call__(self, inputs: Floats) -> Matrix:
        return self._through(self.feature_map, inputs)

    def _through(self, feature_map: FeatureMap, inputs: Floats) -> Matrix:
        rows = inputs[:, self.positions]
        features = feature_map(np.where(np.isfinite(rows), rows, self.fill))
        return self.numbers(features) if self.numbers else only(np.asarray(self.known), features)

    @property
    def penalty(self) -> Floats:
        if self.known is None:
            return self.numbers.penalty  # type: ignore[union-attr]
        # A state's value then has the same prior variance, however many features share it.
        return np.full(len(self.known), numbers_per_row(self.feature_map, self.fill[None]) / 8)

    def is_familiar(self, inputs: Floats) -> Flags:
        if self.numbers:
            return super().is_familiar(inputs)
        seen: Any = self._through(copy.deepcopy(self.feature_map), inputs)  # A copy, whose counts don't matter.
        return np.asarray(np.diff(seen.indptr) > 0)

    def to_archive(self) -> Contents:
        description, own = self.feature_map.to_archive()
        arrays = {"positions": self.positions, "fill": self.fill} | {f"map/{name}": own[name] for name in own}
        if self.numbers is None:
            return description, arrays | {"known": present(self.known)}
        return description, arrays | {f"numbers/{name}": each for name, each in self.numbers.to_archive()[1].items()}

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        numbers = None if "known" in arrays else Numbers.from_archive({}, within(arrays, "numbers"))
        feature_map, positions = FeatureMap.from_archive(description, within(arrays, "map")), arrays["positions"]
        return cls(positions, shaped(arrays, "fill", len(positions)), feature_map, numbers, arrays.get("known"))


def one_hot(codes: Integers, width: int) -> Sparse:
    """A row for each code, empty if it is negative."""
    if (present := codes >= 0).all():
        starts = np.arange(len(codes) + 1, dtype=np.int32)
        return sparse.csr_array((np.ones(len(codes)), codes.astype(np.int32), starts), (len(codes), width))
    starts = np.append(0, np.cumsum(present)).astype(np.int32)
    return sparse.csr_array((np.ones(starts[-1]), codes[present].astype(np.int32), starts), (len(codes), width))
