"""A value function over a table's columns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tdlab.archive import shaped, write_archive
from tdlab.arrays import Floats
from tdlab.files import PathLike
from tdlab.logs import Table, read_table


@dataclass(frozen=True, eq=False)
class ValueModel(ABC):
    """What `fit` learns. It carries its column names and their encoding.

    Attributes:
        columns: The columns that describe a state.
        weights: The value of each label, or the coefficient of each numeric column.
    """

    kind: ClassVar[str] = "values"

    columns: tuple[str, ...]
    weights: Floats

    def predict(self, table: Any, **table_options: Any) -> Floats:
        """The value of each row of a file or data frame; NaN where the state is unknown or has a blank."""
        table = table if isinstance(table, Table) else read_table(table, **table_options)
        return np.concatenate([np.zeros(0), *self._values(table)])

    def save(self, path: PathLike) -> None:
        arrays = {name: value for name, value in vars(self).items() if not isinstance(value, tuple)}
        names = {name: value for name, value in vars(self).items() if isinstance(value, tuple)}
        write_archive(path, {"kind": self.kind, **names}, arrays)

    @staticmethod
    def from_archive(description: Mapping[str, Any], arrays: Mapping[str, Any]) -> "ValueModel":
        columns = tuple(map(str, description["columns"]))
        if "labels" in description:
            labels = tuple(map(str, description["labels"]))
            return LabelValues(columns, shaped(arrays, "weights", len(labels)), labels)
        weights, means = (shaped(arrays, name, len(columns)) for name in ("weights", "means"))
        return LinearValues(columns, weights, means, float(arrays["intercept"]))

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


@dataclass(frozen=True, eq=False)
class LinearValues(ValueModel):
    """value = intercept + weights · (row - means)."""

    means: Floats
    intercept: float

    def _values(self, table: Table) -> list[Floats]:
        with np.errstate(over="ignore", invalid="ignore"):
            batches = table.batches(numbers=self.columns)
            values = [self.intercept + (numbers - self.means) @ self.weights for _, numbers in batches]
        return [np.where(np.isfinite(batch), batch, np.nan) for batch in values]
