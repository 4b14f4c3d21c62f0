"""One observation's features, in the form that the engine's step takes."""

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.arrays import Floats, Integers
from tdlab.errors import InputError
from tdlab.features import FeatureMap, Tiles

NO_FEATURES = np.zeros(0, np.int32), np.zeros(0)


class ActiveFeatures:
    """Gives the int32 numbers and float64 values of an observation's features, each number once and in range."""

    def __init__(self, feature_map: FeatureMap, inputs: int) -> None:
        self.inputs, self.width, self._map = inputs, feature_map.width(inputs), feature_map
        self._tiles = feature_map if isinstance(feature_map, Tiles) else None
        self._ones = np.ones(self._tiles.tilings if self._tiles else 0)

    def __call__(self, observation: ArrayLike) -> tuple[Integers, Floats]:
        row = checks.float_array("observation", observation).ravel()
        self.require(len(row))
        if self._tiles is not None:
            return self._tiles.indices(row), self._ones
        features = checks.feature_matrix("The map's features", self._map(row[None]))
        checks.require_finite("The map's features", features)
        if features.shape != (1, self.width):
            raise InputError(f"The map gave features of shape {features.shape}, but its width is {self.width}.")
        if isinstance(features, np.ndarray):
            columns = np.flatnonzero(features)
            return columns.astype(np.int32), features[0, columns].astype(np.float64)
        features.sum_duplicates()
        return features.indices.astype(np.int32), features.data.astype(np.float64)

    def require(self, inputs: int) -> None:
        if inputs != self.inputs:
            raise InputError(f"This agent's observations have {self.inputs} numbers, not {inputs}. Give the same ones.")
