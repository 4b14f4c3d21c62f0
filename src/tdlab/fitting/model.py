"""A value function over a table's columns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from tdlab.archive import shaped, within, write_archive
from tdlab.arrays import Floats, Integers
from tdlab.features import FeatureMap
from tdlab.features.base import slices
from tdlab.files import PathLike
from tdlab.fitting.mapping import numbers_per_row, only
from tdlab.logs import Table, read_table


@dataclass(frozen=True, eq=False)
class ValueModel(ABC):
    """What `fit` learns. It carries its column names and their encoding.

    Attributes:
        columns: The columns that describe a state.
        weights: The value of each label, or the coefficient of each numeric column or feature.
        feature_map: What turns numeric columns into features, if anything.
    """

    kind: ClassVar[str] = "values"

    columns: tuple[str, ...]
    weights: Floats
    feature_map: FeatureMap | None = field(default=None, kw_only=True)

    def predict(self, table: Any, **table_options: Any) -> Floats:
        """The value of each row of a file or data frame; NaN where the state is unknown or has a blank."""
        table = table if isinstance(table, Table) else read_table(table, **table_options)
        return np.concatenate([np.zeros(0), *self._values(table)])

    def save(self, path: PathLike) -> None:
        arrays = {name: value for name, value in vars(self).items() if not isinstance(value, tuple)}
        names: dict[str, Any] = {name: value for name, value in vars(self).items() if isinstance(value, tuple)}
        if (feature_map := arrays.pop("feature_map")) is not None:
            names["feature_map"], own = feature_map.to_archive()
            arrays |= {f"feature_map/{name}": array for name, array in own.items()}
        write_archive(path, {"kind": self.kind, **names}, arrays)

    @staticmethod
    def from_archive(description: Mapping[str, Any], arrays: Mapping[str, Any]) -> "ValueModel":
        columns = tuple(map(str, description["columns"]))
        if "labels" in description:
            labels = tuple(map(str, description["labels"]))
            return LabelValues(columns, shaped(arrays, "weights", len(labels)), labels)
        feature_map, intercept = None, float(arrays["intercept"])
        if "feature_map" in description:
            feature_map = FeatureMap.from_archive(description["feature_map"], within(arrays, "feature_map"))
        if "known" in arrays:
            weights, known = (shaped(arrays, name, arrays["known"].size) for name in ("weights", "known"))
            return SparseValues(columns, weights, known, intercept, feature_map=feature_map)
        width = len(columns) if feature_map is None else feature_map.width(len(columns))
        weights, means = (shaped(arrays, name, width) for name in ("weights", "means"))
        if "last" in arrays:
            units = arrays["last"].size
            shapes = {"first": (width, units), "second": (units, units)}
            names = "first", "first_bias", "second", "second_bias", "last"
            layers = {name: shaped(arrays, name, *shapes.get(name, (units,))) for name in names}
            return NetworkValues(columns, weights, means, intercept, **layers)
        return LinearValues(columns, weights, means, intercept, feature_map=feature_map)

    @abstractmethod
    def _values(self, table: Table) -> list[Floats]: ...


@dataclass(frozen=True, eq=False)
class LabelValues(ValueModel):
    """A value for each of `labels`."""

    labels: tuple[str, ...]

    def _values(self, table: Table) -> list[Floats]:
        known = dict(zip(self.labels, self.weights.tolist(), strict=True))
        batches = table.batches(labels=self.columns)
        return [np.array([known.get(label, np.nan) for label in labels]) for labels, _ in batches]


class _NumericValues(ValueModel):
    def _values(self, table: Table) -> list[Floats]:
        batches = []
        for _, numbers in table.batches(numbers=self.columns):
            whole, values = np.flatnonzero(np.isfinite(numbers).all(axis=1)), np.full(len(numbers), np.nan)
            row_size = numbers_per_row(self.feature_map, numbers[whole[:1]]) if self.feature_map else 1
            for part in slices(len(whole), row_size):
                rows = numbers[whole[part]]
                with np.errstate(over="ignore", invalid="ignore"):
                    values[whole[part]] = self._of(self.feature_map(rows) if self.feature_map else rows)
            batches.append(np.where(np.isfinite(values), values, np.nan))
        return batches

    @abstractmethod
    def _of(self, features: Any) -> Any: ...


@dataclass(frozen=True, eq=False)
class LinearValues(_NumericValues):
    """value = intercept + weights · (features - means)."""

    means: Floats
    intercept: float

    def _of(self, features: Any) -> Any:
        return self.intercept + (features - self.means) @ self.weights


@dataclass(frozen=True, eq=False)
class NetworkValues(LinearValues):
    """The linear value, plus the output of two hidden layers of SiLU units on the same centred columns."""

    first: Floats
    first_bias: Floats
    second: Floats
    second_bias: Floats
    last: Floats

    def _of(self, features: Any) -> Any:
        hidden = features - self.means
        for weights, bias in ((self.first, self.first_bias), (self.second, self.second_bias)):
            hidden = hidden @ weights + bias
            hidden *= expit(hidden)
        return super()._of(features) + hidden @ self.last


@dataclass(frozen=True, eq=False)
class SparseValues(_NumericValues):
    """value = intercept + weights · features[known]. A row that has none of the known features has no value."""

    known: Integers
    intercept: float

    def _of(self, features: Any) -> Any:
        seen = only(self.known, features)
        return np.where(np.diff(seen.indptr) > 0, self.intercept + seen @ self.weights, np.nan)
