"""A learner together with the map that makes its features."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from tdlab import checks, frames
from tdlab.archive import within, write_archive
from tdlab.arrays import Floats, Matrix
from tdlab.errors import InputError
from tdlab.features import FeatureMap
from tdlab.features.base import is_plain_row
from tdlab.files import PathLike
from tdlab.learners.base import Learner, LearnerState, require_transitions
from tdlab.learners.registry import method_named
from tdlab.learners.tiled import TiledStep
from tdlab.parameters import Parameters
from tdlab.transitions import Transitions


@dataclass(eq=False)
class MappedLearner(Parameters):
    """A learner that takes a map's inputs in place of features, and is saved with the map in one file.

    A map that remembers rows must see each just once: save it in here, but call `feature_map` and `learner` yourself.
    """

    kind: ClassVar[str] = "mapped learner"

    feature_map: FeatureMap
    learner: Learner[LearnerState]
    _columns: frames.Names = field(default=None, init=False, repr=False)
    _tiled: TiledStep | None = field(default=None, init=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_tiled": None}

    @property
    def columns(self) -> frames.Names:
        """The names of the inputs, if they were first given as a data frame. Later frames are matched by them."""
        return self.feature_map.columns or self._columns

    def fit(self, data: Transitions, passes: int = 1) -> Self:
        """Learn from the start, taking any ranges that the map lacks from these rows."""
        require_transitions(data)
        data = data.in_order(self.feature_map.columns)
        fitted = self.feature_map.fit(data.features)
        self.learner.fit(_mapped(fitted, data), passes)
        self.feature_map, self._columns = fitted, data.columns
        return self

    def partial_fit(self, data: Transitions) -> Self:
        require_transitions(data)
        self.learner.partial_fit(_mapped(self.feature_map, data.in_order(self.columns)))
        self._columns = self.columns or data.columns
        return self

    def step(
        self,
        inputs: ArrayLike,
        reward: ArrayLike,
        next_inputs: ArrayLike,
        discount: ArrayLike,
        ratio: ArrayLike = 1.0,
        terminated: bool = False,
        truncated: bool = False,
        target_probability: float | None = None,
        interest: float = 1.0,
    ) -> Self:
        """Carry on with one transition."""
        tiled, feature_map, learner = self._tiled, self.feature_map, self.learner
        if (
            tiled is not None
            and target_probability is None
            and tiled.take(
                feature_map, learner, inputs, reward, next_inputs, discount, ratio, terminated, truncated, interest
            )
        ):
            return self
        given, columns = frames.column_names(inputs), self.columns
        if given:
            next_inputs = _renamed(frames.in_order_of("next_inputs", next_inputs, given), given, columns)
        pair = (frames.in_order("inputs", each, columns) for each in (inputs, next_inputs))
        x, next_x = map(_memoryless(feature_map), pair)
        learner.step(x, reward, next_x, discount, ratio, terminated, truncated, target_probability, interest)
        self._columns = columns or given
        if is_plain_row(inputs):
            self._tiled = TiledStep.bind(feature_map, learner, inputs)
        return self

    def predict(self, inputs: ArrayLike) -> Any:
        return self.learner.predict(_memoryless(self.feature_map)(frames.in_order("inputs", inputs, self._columns)))

    def save(self, path: PathLike) -> None:
        parts = {"learner": self.learner.to_archive(), "feature_map": self.feature_map.to_archive()}
        arrays = {f"{part}/{name}": array for part, (_, own) in parts.items() for name, array in own.items()}
        descriptions = {part: own for part, (own, _) in parts.items()}
        write_archive(path, {"kind": self.kind, "columns": self.columns, **descriptions}, arrays)

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Matrix]) -> Self:
        method = method_named(description["learner"]["method"])
        restored = cls(
            FeatureMap.from_archive(description["feature_map"], within(arrays, "feature_map")),
            method.from_archive(description["learner"], within(arrays, "learner")),
        )
        restored._columns = frames.stored_names(description.get("columns"))
        return restored


def _renamed(successor: ArrayLike, given: tuple[str, ...], columns: frames.Names) -> Floats:
    """The next inputs stand as the given ones do, whatever they are called."""
    values = checks.float_array("next_inputs", successor)
    is_reordered = columns not in (None, given) and values.shape[-1:] == (len(given),)
    return values[..., frames.positions("inputs", given, columns or ())] if is_reordered else values


def _mapped(feature_map: FeatureMap, data: Transitions) -> Transitions:
    mapped = copy.copy(data)
    mapped.columns = None
    mapped.features, mapped.next_features = map(_memoryless(feature_map), (data.features, data.next_features))
    return mapped


def _memoryless(feature_map: FeatureMap) -> FeatureMap:
    if feature_map.remembers:
        raise InputError("This map remembers rows. Call it on each row once, and give its features to the learner.")
    return feature_map
