"""A value function over a table's columns."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit

from tdlab.archive import Contents, Storable, shaped, within, write_archive
from tdlab.arrays import Floats, as_dense
from tdlab.errors import InputError
from tdlab.features import FeatureMap
from tdlab.features.base import slices
from tdlab.files import PathLike
from tdlab.fitting.blocks import Blanks, Mapped
from tdlab.fitting.columns import StateColumns
from tdlab.fitting.encoder import Encoder, centred, labels
from tdlab.fitting.folds import FEATURES, STEP
from tdlab.fitting.outlook import Outlook
from tdlab.fitting.survey import Interval
from tdlab.logs.recipe import Recipe
from tdlab.tables import Table, read_table

_LAYERS = ("first", "first_bias", "second", "second_bias", "last")


@dataclass(frozen=True, eq=False)
class ValueModel:
    """What `fit` learns. It carries its column names and their encoding.

    Attributes:
        weights: The value of each label, or the coefficient of each numeric column or feature.
        intercept: What is added to every value.
        limits: The least and greatest return that can be had. No prediction lies beyond them.
        network: The layers of SiLU units whose output is added too, if any.
        timeless: If the values depend on the step, the model for tables that don't give it.
        recipe: If it was learnt from events, their columns, `period` and `until`.
    """

    kind: ClassVar[str] = "values"

    source: StateColumns = field(repr=False)
    encoder: Encoder = field(repr=False)
    weights: Floats
    intercept: float = 0.0
    limits: Interval = (-np.inf, np.inf)
    network: Mapping[str, Floats] = field(default_factory=dict, repr=False)
    timeless: "ValueModel | None" = None
    recipe: Recipe | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that describe a state."""
        return tuple(dict.fromkeys(self.source.state_columns + self.source.feature_columns))

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of the states that it knows."""
        return self.source.states

    @property
    def feature_map(self) -> FeatureMap | None:
        """What turns numeric columns into features, if anything."""
        return next((block.feature_map for block in self.encoder.blocks if isinstance(block, Mapped)), None)

    def for_table(self, table: Table) -> "ValueModel":
        """This model, or the timeless one if the table doesn't give the step."""
        counter = self.source.counter
        return self.timeless if self.timeless and counter and counter[0] not in table else self

    def predict(self, table: object, *, until: object = None, **table_options: Any) -> Any:
        """The value of each row of a file or data frame; NaN if the log never had its label, text or blank.

        A model learnt with `period` takes events. It gives a dictionary of arrays with a row for each episode: its id,
        and the "value" of what follows `until`, which is by default the date that the model was learnt to.
        """
        table = table if isinstance(table, Table) else read_table(table, **table_options)
        if self.recipe or until is not None:
            return self.outlook(table, until).columns()
        model = self.for_table(table)
        return np.concatenate([np.zeros(0), *map(model.values, model.source.inputs(table))])

    def outlook(self, events: Table, until: object) -> Outlook:
        if self.recipe is None:
            raise InputError("--until is for a model that was learnt from events, with --period. Leave it out.")
        return Outlook(events, until, self.recipe, self.source, self.values)

    def values(self, inputs: Floats) -> Floats:
        """Of rows of inputs."""
        blank = np.isnan(inputs) & np.isin(np.arange(inputs.shape[1]), self._may_be_blank)
        usable = np.flatnonzero((np.isfinite(inputs) | blank).all(axis=1) & (inputs[:, STEP] >= 0))
        values = np.full(len(inputs), np.nan)
        for piece in slices(len(usable), min(self.encoder.width, self.encoder.dense_width + 4096)):
            rows = inputs[usable[piece]]
            familiar = np.all([block.is_familiar(rows) for block in self.encoder.blocks], axis=0)
            with np.errstate(over="ignore", invalid="ignore"):
                values[usable[piece]] = np.where(familiar, self._of(rows), np.nan)
        return np.where(np.isfinite(values), np.clip(values, *self.limits), np.nan)

    @functools.cached_property
    def _may_be_blank(self) -> list[int]:
        return [at for block in self.encoder.blocks if isinstance(block, Blanks) for at in block.positions]

    def _of(self, rows: Floats) -> Floats:
        features = self.encoder(rows)
        values = self.intercept + features @ self.weights
        if not self.network:
            return values
        hidden = as_dense(features.joined())
        for layer in ("first", "second"):
            hidden = hidden @ self.network[layer] + self.network[f"{layer}_bias"]
            hidden *= expit(hidden)
        return np.asarray(values + hidden @ self.network["last"])

    def save(self, path: PathLike) -> None:
        description, arrays = self.to_archive()
        write_archive(path, {"kind": self.kind, **description}, arrays)

    def to_archive(self) -> Contents:
        limits = [end if np.isfinite(end) else None for end in self.limits]
        description: dict[str, object] = {"source": dataclasses.asdict(self.source), "limits": limits}
        if self.recipe:
            description["recipe"] = dataclasses.asdict(self.recipe)
        arrays: dict[str, Storable] = {"weights": self.weights, "intercept": self.intercept, **self.network}
        for name, part in (("encoder", self.encoder), ("timeless", self.timeless)):
            if part is not None:
                description[name], own = part.to_archive()
                arrays |= {f"{name}/{member}": array for member, array in own.items()}
        return description, arrays

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        limits, timeless = (-np.inf, np.inf), None
        if description.get("format") == 1:
            source, encoder = _format_1(description, arrays)
        else:
            source = StateColumns.restored(description["source"])
            encoder = Encoder.from_archive(description["encoder"], within(arrays, "encoder"))
            low, high = (
                far if end is None else float(end) for end, far in zip(description["limits"], limits, strict=True)
            )
            limits = low, high
            if "timeless" in description:
                timeless = cls.from_archive(description["timeless"], within(arrays, "timeless"))
        network = {}
        if "last" in arrays:
            units = arrays["last"].size
            shapes = {"first": (encoder.width, units), "second": (units, units)}
            network = {name: shaped(arrays, name, *shapes.get(name, (units,))) for name in _LAYERS}
        weights, intercept = shaped(arrays, "weights", encoder.width), float(arrays.get("intercept", 0))
        recipe = Recipe(**description["recipe"]) if "recipe" in description else None
        model = cls(source, encoder, weights, intercept, limits, network, timeless, recipe)
        model._of(np.zeros((0, FEATURES + len(source.feature_columns))))  # Parts that don't fit fail here, as damage.
        return model


def _format_1(description: Mapping[str, Any], arrays: Mapping[str, Any]) -> tuple[StateColumns, Encoder]:
    """A model had labels, or else numeric columns that were centred or mapped."""
    columns = tuple(map(str, description["columns"]))
    if "labels" in description:
        states = tuple(map(str, description["labels"]))
        return StateColumns(columns, states), Encoder((labels(np.arange(len(states))),), intercept=False)
    source, positions = StateColumns(feature_columns=columns), FEATURES + np.arange(len(columns))
    if "feature_map" not in description:
        return source, Encoder((centred(positions, shaped(arrays, "means", len(columns))),), intercept=False)
    feature_map, numbers = FeatureMap.from_archive(description["feature_map"], within(arrays, "feature_map")), None
    if "known" not in arrays:
        means = shaped(arrays, "means", feature_map.width(len(columns)))
        numbers = centred(np.arange(len(means)), means)
    mapped = Mapped(positions, np.zeros(len(columns)), feature_map, numbers, arrays.get("known"))
    return source, Encoder((mapped,), intercept=False)
