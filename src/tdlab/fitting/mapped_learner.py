"""A learner together with the map that makes its features."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from tdlab.archive import within, write_archive
from tdlab.errors import InputError
from tdlab.features import FeatureMap
from tdlab.files import PathLike
from tdlab.learners.base import Learner
from tdlab.learners.registry import method_named
from tdlab.transitions import Transitions


@dataclass(eq=False)
class MappedLearner:
    """A learner that takes a map's inputs in place of features, and is saved with the map in one file.

    A map that remembers rows must see each just once: save it in here, but call `feature_map` and `learner` yourself.
    """

    kind: ClassVar[str] = "mapped learner"

    feature_map: FeatureMap
    learner: Learner[Any]

    def fit(self, data: Transitions, passes: int = 1) -> Self:
        """Learn from the start, taking any ranges that the map lacks from these rows."""
        fitted = self.feature_map.fit(data.features)
        self.learner.fit(_mapped(fitted, data), passes)
        self.feature_map = fitted
        return self

    def partial_fit(self, data: Transitions) -> Self:
        self.learner.partial_fit(_mapped(self.feature_map, data))
        return self

    def step(self, inputs: Any, reward: Any, next_inputs: Any, *others: Any, **named: Any) -> Self:
        feature_map = _memoryless(self.feature_map)
        self.learner.step(feature_map(inputs), reward, feature_map(next_inputs), *others, **named)
        return self

    def predict(self, inputs: Any) -> Any:
        return self.learner.predict(_memoryless(self.feature_map)(inputs))

    def save(self, path: PathLike) -> None:
        parts = {"learner": self.learner.to_archive(), "feature_map": self.feature_map.to_archive()}
        arrays = {f"{part}/{name}": array for part, (_, own) in parts.items() for name, array in own.items()}
        write_archive(path, {"kind": self.kind, **{part: own for part, (own, _) in parts.items()}}, arrays)

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        method = method_named(description["learner"]["method"])
        return cls(
            FeatureMap.from_archive(description["feature_map"], within(arrays, "feature_map")),
            method.from_archive(description["learner"], within(arrays, "learner")),
        )


def _mapped(feature_map: FeatureMap, data: Transitions) -> Transitions:
    mapped = copy.copy(data)
    mapped.features, mapped.next_features = map(_memoryless(feature_map), (data.features, data.next_features))
    return mapped


def _memoryless(feature_map: FeatureMap) -> FeatureMap:
    if feature_map.remembers:
        raise InputError("This map remembers rows. Call it on each row once, and give its features to the learner.")
    return feature_map
