"""Features learnt by gradient boosting: for each fold, trees that have not seen it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tdlab.archive import Contents, Storable
from tdlab.arrays import Flags, Floats, Integers
from tdlab.fitting.blocks import Block
from tdlab.fitting.folds import FEATURES, FOLDS, LABEL, STEP, Folds, Part

if TYPE_CHECKING:
    import lightgbm
# One thread gives the same trees on any machine, and is safe in a forked process.
_SETTINGS = {"num_threads": 1, "verbose": -1, "force_col_wise": True, "max_bin": 63, "boost_from_average": False}
_FEWEST_ROWS, _LEAST_GAIN = 200, 1e-4
_TYPICAL_VARIANCE = 0.01
"""Of a prediction, where the target's is 1."""


@dataclass(frozen=True)
class Effort:
    """How far to boost. It stops once the held-out loss has not fallen for `patience` rounds."""

    settings: dict[str, object]
    rounds: int
    patience: int


# Random thresholds make smoother features, which left less bias on simulated logs.
QUICK = Effort({"learning_rate": 0.25, "num_leaves": 16, "extra_trees": True}, rounds=100, patience=5)
THOROUGH = Effort({"learning_rate": 0.1, "num_leaves": 8, "min_data_in_leaf": 40}, rounds=400, patience=10)


@dataclass(frozen=True, eq=False)
class Trees(Block):
    """Their prediction: for a fold, by those that have not seen it; for new rows, the mean of all."""

    boosters: tuple["lightgbm.Booster", ...]

    def __call__(self, inputs: Floats) -> Floats:
        return np.asarray(np.mean([self._predict(booster, inputs) for booster in self.boosters], axis=0))

    def encode(self, part: Part) -> Floats:
        return part.memo(self._held_out)

    def _held_out(self, part: Part) -> Floats:
        return self._predict(self.boosters[part.fold], part.states)

    def _predict(self, booster: "lightgbm.Booster", inputs: Floats) -> Floats:
        scores = booster.predict(inputs[:, self.positions], raw_score=True, num_threads=1)
        return np.asarray(scores).reshape(len(inputs), booster.num_model_per_iteration())

    @property
    def penalty(self) -> Floats:
        return np.full(self.boosters[0].num_model_per_iteration(), _TYPICAL_VARIANCE)

    def to_archive(self) -> Contents:
        text = "\0".join(booster.model_to_string() for booster in self.boosters).encode()
        arrays: dict[str, Storable] = {"positions": self.positions, "text": np.frombuffer(text, np.uint8)}
        return {"sha256": hashlib.sha256(text).hexdigest()}, arrays

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        import lightgbm

        if hashlib.sha256(text := arrays["text"].tobytes()).hexdigest() != description["sha256"]:
            raise ValueError("its trees have been changed")
        boosters = tuple(lightgbm.Booster(model_str=each) for each in text.decode().split("\0"))
        if any(booster.num_feature() != len(arrays["positions"]) for booster in boosters):
            raise ValueError("its trees take other columns")
        return cls(arrays["positions"], boosters)


class Booster:
    """Learns trees on a log's sample, from a state's columns and, if so asked, its step's index."""

    def __init__(self, folds: Folds, effort: Effort, step: bool) -> None:
        end = FEATURES + len(folds.log.feature_columns)
        positions = np.array([LABEL] * bool(folds.log.states) + [STEP] * step + [*range(FEATURES, end)], int)
        self._positions, self._effort = positions, effort
        self._inputs = np.vstack([part.states[: len(part), positions] for part in folds.sample])
        self._fold = np.concatenate([np.full(len(part), part.fold) for part in folds.sample])
        coded = {LABEL, *(FEATURES + folds.log.feature_columns.index(name) for name in folds.log.levels)}
        self._categories = [at for at, position in enumerate(positions) if position in coded]

    def regression(self, targets: Sequence[Floats], weights: Sequence[Floats] | None = None) -> Trees | None:
        """Trees for these targets of the sample's parts, in units of their size; or None if 0 predicts as well."""
        target = np.concatenate(targets)
        weight = np.ones(len(target)) if weights is None else np.concatenate(weights)
        if not (kept := weight > 0).any() or not (size := np.average(target**2, weights=weight) ** 0.5) > 0:
            return None
        weight = weight[kept] / weight[kept].mean()
        return self._boost({"objective": "l2"}, 1.0, kept, weight, label=target[kept] / size)

    def classification(self, kept: Flags, classes: Integers, logits: Floats) -> Trees | None:
        """Trees to add to these logarithms of each class's chance in the rows `kept`; or None if they can't improve."""
        loss = -float(np.mean(logits[np.arange(len(classes)), classes]))
        objective = {"objective": "multiclass", "num_class": logits.shape[1], "lambda_l2": 1.0}
        return self._boost(objective, loss, kept, np.ones(len(classes)), label=classes, init_score=logits)

    def _boost(
        self, objective: dict[str, object], loss: float, kept: Flags, weight: Floats, **known: Any
    ) -> Trees | None:
        inputs, fold, effort = self._inputs[kept], self._fold[kept], self._effort
        if len(fold) < _FEWEST_ROWS or len(np.unique(fold)) < FOLDS or not inputs.size:
            return None
        import lightgbm

        settings = _SETTINGS | objective | effort.settings
        rows = lightgbm.Dataset(inputs, weight=weight, categorical_feature=self._categories, params=settings, **known)
        boosters = []
        for each in range(FOLDS):
            training, held_out = (rows.subset(np.flatnonzero(own).tolist()) for own in (fold != each, fold == each))
            boosters.append(lightgbm.Booster(settings, training).add_valid(held_out, "held out"))
        shares, best = np.bincount(fold, weight) / weight.sum(), 0
        for rounds in range(1, effort.rounds + 1):
            for booster in boosters:
                booster.update()
            if (latest := float(shares @ [booster.eval_valid()[0][2] for booster in boosters])) < loss * (
                1 - _LEAST_GAIN
            ):
                loss, best = latest, rounds
            elif rounds - best >= effort.patience:
                break
        if not best:
            return None
        return Trees(
            self._positions, tuple(lightgbm.Booster(model_str=each.model_to_string(best)) for each in boosters)
        )
