"""Maps made of maps."""

import copy
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from tdlab.archive import Contents, within
from tdlab.arrays import Floats, Matrix, as_dense, as_sparse
from tdlab.checks import MatrixLike
from tdlab.errors import InputError
from tdlab.features.base import MOST_SPARSE, Batches, FeatureMap, as_rows, counts, slices

_MOST_TO_PASS_ON = 4096


@dataclass(frozen=True, eq=False)
class Columns(FeatureMap):
    """Some of the inputs, by their positions from 0; or, left out, all of them as they are."""

    name = "columns"
    positions: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.positions is not None:
            counts("positions", self.positions, MOST_SPARSE, least=0)

    def width(self, inputs: int) -> int:
        if self.positions is None:
            return inputs
        if (last := np.max(self.positions)) >= inputs:
            raise InputError(f"There is no input {last}: the rows have {inputs}, counted from 0.")
        return int(np.size(self.positions))

    def _apply(self, rows: Floats) -> Floats:
        return rows.copy() if self.positions is None else rows.take(np.ravel(self.positions), axis=1)


class Composite(FeatureMap):
    """A map with `parts`. If it refuses some rows or is interrupted, no part remembers them."""

    parts: tuple[FeatureMap, ...]

    def __init__(self, *parts: FeatureMap) -> None:
        if not parts or not all(isinstance(part, FeatureMap) for part in parts):
            raise InputError(f"{type(self).__name__} takes one or more feature maps, such as Tiles().")
        named = {part.columns for part in self._readers(parts)} - {None}
        if len(named) > 1:
            raise InputError("These maps were fitted on different columns. Stack them first, and fit the stack.")
        self._set(parts=parts, _columns=named.pop() if named else None)
        remembering = [each for each in self.walk() if each.remembers]
        if len(set(remembering)) < len(remembering):
            raise InputError("A map that remembers rows can serve in only one place. Make another for the second.")

    @staticmethod
    def _readers(parts: tuple[FeatureMap, ...]) -> tuple[FeatureMap, ...]:
        """The parts that take the inputs themselves."""
        return parts

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() if self._unfitted else {str(index): part for index, part in enumerate(self.parts)}

    def _with_arguments(self, settings: dict[str, Any]) -> Self:
        return type(self)(*settings.values())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.parts))})"

    def __call__(self, inputs: MatrixLike) -> Any:
        before = [(each, dict(vars(each))) for each in self.walk()]
        try:
            return super().__call__(inputs)
        except BaseException:
            for each, values in before:
                each._set(**values)
            raise

    def walk(self) -> Iterator[FeatureMap]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def remembers(self) -> bool:
        return any(part.remembers for part in self.parts)

    def reset(self) -> None:
        for part in self.parts:
            part.reset()

    def to_archive(self) -> Contents:
        descriptions, arrays = zip(*(part.to_archive() for part in self.parts), strict=True)
        named = {f"{index}/{name}": array for index, own in enumerate(arrays) for name, array in own.items()}
        return {"map": self.name, "parts": descriptions, "columns": self._columns}, named

    @classmethod
    def _restore(cls, description: Mapping[str, Any], arrays: Mapping[str, Matrix]) -> Self:
        parts = enumerate(description["parts"])
        return cls(*(FeatureMap.from_archive(part, within(arrays, str(index))) for index, part in parts))


class Chain(Composite):
    """Maps in sequence: each takes the features of the one before."""

    name = "chain"

    @staticmethod
    def _readers(parts: tuple[FeatureMap, ...]) -> tuple[FeatureMap, ...]:
        return parts[:1]

    def fit_batches(self, batches: Batches) -> Self:
        fitted, inputs = list[FeatureMap](), next(iter(batches())).shape[1]
        for part in self.parts[:-1]:
            fitted.append(part.fit_batches(batches))
            inputs = _width_to_pass_on(fitted[-1], inputs)
            batches = functools.partial(_through, fitted[-1], batches)
        return type(self)(*fitted, self.parts[-1].fit_batches(batches))

    def width(self, inputs: int) -> int:
        for part in self.parts[:-1]:
            inputs = _width_to_pass_on(part, inputs)
        return self.parts[-1].width(inputs)

    def _apply(self, rows: Floats) -> Matrix:
        for part in self.parts[:-1]:
            rows = as_rows(part._apply(rows))
        return self.parts[-1]._apply(rows)


class Stack(Composite):
    """Maps side by side on the same inputs. The result is sparse if any part is."""

    name = "stack"

    def fit_batches(self, batches: Batches) -> Self:
        return type(self)(*(part.fit_batches(batches) for part in self.parts))

    def width(self, inputs: int) -> int:
        return self._within(sum(part.width(inputs) for part in self.parts), MOST_SPARSE, "Use smaller parts.")

    def _apply(self, rows: Floats) -> Matrix:
        blocks = [part._apply(rows) for part in self.parts]
        if any(map(sparse.issparse, blocks)):
            return sparse.hstack(list(map(as_sparse, blocks)), format="csr")
        return np.hstack(list(map(as_dense, blocks)))


def _width_to_pass_on(part: FeatureMap, inputs: int) -> int:
    return part._within(part.width(inputs), _MOST_TO_PASS_ON, "So wide a map must come last in a chain.")


def _through(feature_map: FeatureMap, batches: Batches) -> Iterator[Floats]:
    own = copy.deepcopy(feature_map)
    for rows in batches():
        for part in slices(len(rows), own.width(rows.shape[1])):
            yield as_rows(own(rows[part]))
