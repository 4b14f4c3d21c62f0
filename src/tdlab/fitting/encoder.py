"""From a state's labels, numbers, text and blanks to features, for `fit`, `evaluate` and `predict` alike."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tdlab.archive import Contents, within
from tdlab.arrays import Floats, Integers
from tdlab.errors import InputError
from tdlab.features import FeatureMap
from tdlab.features.base import slices
from tdlab.fitting.blocks import KINDS, REST, Blanks, Block, Clock, Indicators, LabelClock, Mapped, Numbers, OneHot
from tdlab.fitting.folds import FEATURES, LABEL, STEP, Folds, Part
from tdlab.fitting.mapping import is_sparse, numbers_per_row, numeric_columns
from tdlab.solvers.design import Design
from tdlab.solvers.fixed_point import require_few_overlapping
from tdlab.solvers.moments import require_few_features

_MOST_DENSE_LEVELS, _ROWS_TO_CENTRE = 32, 8192
_MOST_LABELS_WITH_CLOCKS, _ROWS_PER_RAMP = 24, 30
_KNOTS = (0.1, 0.25, 0.45, 0.65, 0.85, 1.0)
"""The shares of the steps' weight at which the clock's ramps end. Most trends are steepest at first."""
_UNLIMITED = float(np.finfo(float).max)


@dataclass(frozen=True, eq=False)
class Encoder:
    """An intercept, if it has one, and then the features of each block: the dense ones first."""

    blocks: tuple[Block, ...]
    intercept: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", tuple(sorted(self.blocks, key=lambda block: block.is_sparse)))

    def plus(self, *blocks: Block | None) -> "Encoder":
        return Encoder((*self.blocks, *(each for each in blocks if each and len(each.penalty))), self.intercept)

    def __call__(self, inputs: Floats) -> Design:
        return Design.of(np.ones((len(inputs), self.intercept + 0)), *(block(inputs) for block in self.blocks))

    def encode(self, part: Part) -> Design:
        """Its states' features. Those that were learnt, were learnt without its fold."""
        return Design.of(
            np.ones((len(part.states), self.intercept + 0)), *(block.encode(part) for block in self.blocks)
        )

    @functools.cached_property
    def width(self) -> int:
        return len(self.ridge(1, 1))

    @property
    def dense_width(self) -> int:
        return self.width - sum(len(block.penalty) for block in self.blocks if block.is_sparse)

    def columns(self, block: Block) -> slice:
        start = self.intercept + sum(len(each.penalty) for each in self.blocks[: self.blocks.index(block)])
        return slice(start, start + len(block.penalty))

    @property
    def has_labels(self) -> bool:
        return any(isinstance(block, Indicators) for block in self.blocks)

    def ridge(self, labels: float, others: float) -> Floats:
        """For each feature, worth so many rows: on those of labels and of sparse maps, and on the others."""
        ridges = (
            block.penalty * (labels if block.is_sparse or isinstance(block, Indicators | LabelClock) else others)
            for block in self.blocks
        )
        return np.concatenate([np.zeros(self.intercept + 0), *ridges])

    def to_archive(self) -> Contents:
        parts = [block.to_archive() for block in self.blocks]
        blocks = [{"block": type(block).__name__, **own} for block, (own, _) in zip(self.blocks, parts, strict=True)]
        arrays = {f"{at}/{name}": array for at, (_, own) in enumerate(parts) for name, array in own.items()}
        return {"blocks": blocks, "intercept": self.intercept}, arrays

    @classmethod
    def from_archive(cls, description: Mapping[str, Any], arrays: Mapping[str, Any]) -> Self:
        blocks = enumerate(description["blocks"])
        restored = (KINDS[each["block"]].from_archive(each, within(arrays, str(at))) for at, each in blocks)
        return cls(tuple(restored), bool(description["intercept"]))


def column_encoder(
    folds: Folds, feature_map: FeatureMap | None = None, reach: float = np.inf, most: int | None = None
) -> Encoder:
    """Linear in every column of the state. A map takes the place of the numeric ones.

    Args:
        reach: The most standard deviations by which a number counts as away from its mean.
        most: Of more numeric columns than this, only those most correlated with the reward are taken.
    """
    log, inputs = folds.log, np.vstack([part.states[: len(part)] for part in folds.sample])
    texts = {FEATURES + log.feature_columns.index(name): len(levels) for name, levels in log.levels.items()}
    described = FEATURES + np.arange(len(log.feature_columns))
    numeric = FEATURES + numeric_columns(log)
    if most and len(numeric) > most:
        every = _numbers(inputs, numeric, reach)
        rewards = np.concatenate([folds.surprises(part.steps) for part in folds.sample])
        numeric = np.sort(numeric[np.argsort(-((rewards @ every(inputs)) ** 2) / every.penalty)[:most]])
    encoder = Encoder(()).plus(
        _numbers(inputs, numeric, reach) if feature_map is None else _mapped(folds, inputs, feature_map)
    )
    if len(described):
        encoder = encoder.plus(
            Blanks(described[folds.total(lambda part: np.isnan(part.states[:, described]).any(axis=0))])
        )
    for position, count in texts.items():
        kind = Indicators if count <= _MOST_DENSE_LEVELS else OneHot
        encoder = encoder.plus(kind(np.full(count, position), np.arange(count)))
    require_few_features(encoder.dense_width)
    return encoder.plus(labels(np.flatnonzero(log.visits)))


def labels(codes: Integers, rest: bool = False) -> OneHot:
    codes = np.append(codes, REST) if rest else codes
    return OneHot(np.full(len(codes), LABEL), codes)


def clocks(folds: Folds, weights: Floats) -> list[Block]:
    """Features of the step's index, alone and for each common label, as far as it has these weights."""
    survey = folds.survey
    # A ramp needs some episodes at its end, if it isn't to be fitted to a handful.
    mass = np.cumsum(weights * survey.reaching[: len(weights)])
    mass = mass[: max(1, np.count_nonzero(survey.reaching >= min(_ROWS_PER_RAMP, survey.episodes / 2)))]
    knots = np.unique([0, *np.searchsorted(mass, np.multiply(_KNOTS, mass[-1]))]).astype(float)
    starts, stops, visits = knots[:-1], knots[1:], folds.log.visits
    common = np.flatnonzero((visits >= _ROWS_PER_RAMP * len(_KNOTS)) & (1 < len(visits) <= _MOST_LABELS_WITH_CLOCKS))
    codes = np.repeat(common, len(starts))
    return [
        Clock(np.full(len(starts), STEP), starts, stops),
        LabelClock(np.full(len(codes), LABEL), np.tile(starts, len(common)), np.tile(stops, len(common)), codes),
    ]


def history(folds: Folds) -> Numbers:
    """The averages of an episode's earlier rewards."""
    inputs = np.vstack([part.states for part in folds.sample])
    return _numbers(inputs, np.arange(FEATURES + len(folds.log.feature_columns), inputs.shape[1]))


def centred(positions: Integers, means: Floats) -> Numbers:
    return Numbers(positions, means, np.ones(len(means)), np.full(len(means), _UNLIMITED))


def _numbers(inputs: Floats, positions: Integers, reach: float = np.inf) -> Numbers:
    rows = inputs[:, positions]
    present = ~np.isnan(rows)
    counts = np.maximum(present.sum(axis=0), 1)
    with np.errstate(over="ignore", invalid="ignore"):
        # Measured from a row of the log, a constant column is exactly zero.
        origin = np.nan_to_num(rows[present.argmax(axis=0), np.arange(len(positions))])
        means = origin + np.nansum(rows - origin, axis=0) / counts
        variances = np.nansum((rows - means) ** 2, axis=0) / counts
        if not np.isfinite(variances).all():
            raise InputError("The features are too large to square. Scale them down.")
        return Numbers(positions, means, variances, np.fmin(reach * variances**0.5, _UNLIMITED))


def _mapped(folds: Folds, inputs: Floats, feature_map: FeatureMap) -> Mapped:
    log = folds.log
    plain = _numbers(inputs, FEATURES + numeric_columns(log))

    def filled(states: Floats) -> Floats:
        return np.where(np.isnan(rows := states[:, plain.positions]), plain.means, rows)

    size = numbers_per_row(feature_map, filled(inputs[:1]))
    if is_sparse(feature_map, len(plain.positions)):
        pieces = (part.states[: len(part)][at] for part in folds.parts() for at in slices(len(part), size))
        known = functools.reduce(np.union1d, (np.unique(feature_map(filled(each)).indices) for each in pieces))
        require_few_overlapping(len(known))
        return Mapped(plain.positions, plain.means, feature_map, None, known)
    features = feature_map(filled(np.random.default_rng(0).permutation(inputs)[:_ROWS_TO_CENTRE]))
    return Mapped(plain.positions, plain.means, feature_map, _numbers(features, np.arange(size)), None)
