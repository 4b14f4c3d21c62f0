"""Score learners on a user's own rows: each run holds out some episodes, and learns from the others.

The return G = ρ(R + γ'G') has the target policy's value as its mean, so the mean of (x·w - G)² is the value error
plus a variance that no weights can change.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from tdlab.arrays import Flags, Floats, Integers, Matrix, as_dense, scale_rows
from tdlab.errors import InputError
from tdlab.indexed import IndexedBatch, is_worth_tabulating
from tdlab.solvers.traces import accumulate
from tdlab.sweeps.digests import digest
from tdlab.sweeps.problems import ErrorForm, Prediction
from tdlab.transitions import Transitions

_HELD_OUT_SHARE = 0.2
_FEWEST_PARTS = 10
_NEGLIGIBLE_TAIL = 0.01
_MOST_UNFINISHED_SHARE = 0.2
_FEWEST_EFFECTIVE_ROWS = 30
_WIDEST_REDUCED = 512
_ROWS_PER_REDUCTION = 4096


class HeldOut:
    """The problem of predicting held-out returns. Its parts are episodes, or stretches of a few long ones."""

    def __init__(self, data: Transitions) -> None:
        data.require_intact()
        data.require_finite()
        ends = data.terminated | data.truncated
        ends[-1] = True
        if ends.sum() < _FEWEST_PARTS:
            ends[np.arange(1, _FEWEST_PARTS) * len(data) // _FEWEST_PARTS - 1] = True
        whole = Transitions(**data.arrays() | {"truncated": ends & ~data.terminated})
        self._edges = np.append(0, np.flatnonzero(ends) + 1)
        self._columns = [(rows, *_scored_returns(rows, ends)) for rows in whole.by_prediction()]
        self._digest = digest(*data.arrays().values())
        self.usual_steps = max(1, round(len(data) * (1 - _HELD_OUT_SHARE)))

    def __call__(self, seed: int) -> list[Prediction]:
        order = np.random.default_rng(seed).permutation(len(self._edges) - 1)
        return [self._prediction(order, *column) for column in self._columns]

    def _prediction(self, order: Integers, data: Transitions, returns: Floats, weights: Floats) -> Prediction:
        scored = order[np.add.reduceat(weights, self._edges[:-1])[order] > 0]
        held = scored[: max(1, round(len(scored) * _HELD_OUT_SHARE))]
        rows = _rows_of(self._edges, np.sort(held))
        form = _error_form(data.features[rows], returns[rows], weights[rows])
        stream = functools.partial(_stream, data, self._edges, np.setdiff1d(order, held))
        return Prediction(stream, form, np.zeros(data.features.shape[1]), self._digest)


def _scored_returns(data: Transitions, ends: Flags) -> tuple[Floats, Floats]:
    """Each row's return, and its weight in the score: its interest, or 0 if the record stops too soon after it."""
    discounts, ratios = data.continuation, data.ratios

    def returns(rewards: Floats, ratios: Floats | float) -> Floats:
        return accumulate((ratios * discounts * ~ends)[::-1], (ratios * rewards)[::-1])[::-1]

    finished = returns(discounts * ends, 1.0) <= _NEGLIGIBLE_TAIL
    weights = data.interest * finished
    # Where episodes can end, those that were cut off are the long ones, and leaving out many would bias the score.
    if not weights.any() or (data.terminated.any() and 1 - finished.mean() > _MOST_UNFINISHED_SHARE):
        raise InputError(
            f"These rows can't be scored on held-out returns: the record stops too soon after {1 - finished.mean():.0%}"
            f" of them. Give {_FEWEST_PARTS} or more finished episodes, a longer record, or a lower discount."
        )
    if (ratios != 1).any():
        # With rewards of 1 - γ', every return has the mean 1. The ratios that carry it there must be well sampled.
        importance = returns(1 - discounts, ratios)[weights > 0]
        with np.errstate(over="ignore", invalid="ignore"):
            if not (
                0.5 < importance.mean() < 2
                and importance.sum() ** 2 >= _FEWEST_EFFECTIVE_ROWS * (importance @ importance)
            ):
                raise InputError(
                    "These rows can't be scored on held-out returns: too few of them follow the target policy to "
                    "the end of a return. Give more rows, a target closer to the behaviour, or a lower discount."
                )
    return np.where(weights > 0, returns(data.rewards, ratios), 0.0), weights


def _error_form(features: Matrix, returns: Floats, weights: Floats) -> ErrorForm:
    roots, width = np.sqrt(weights / weights.sum()), features.shape[1]
    matrix, target = scale_rows(roots, features), roots * returns
    if width > _WIDEST_REDUCED:
        return sparse.csr_array(matrix), target, 0.0
    triangle: Any = np.zeros((width + 1, width + 1))
    for at in range(0, len(target), _ROWS_PER_REDUCTION):
        rows = slice(at, at + _ROWS_PER_REDUCTION)
        triangle = np.linalg.qr(np.vstack([triangle, np.column_stack([as_dense(matrix[rows]), target[rows]])]), "r")
    return triangle[:-1, :-1].copy(), triangle[:-1, -1].copy(), float(triangle[-1, -1] ** 2)


def _rows_of(edges: Integers, parts: Integers) -> Integers:
    lengths = edges[parts + 1] - edges[parts]
    rows: Integers = np.repeat(edges[parts + 1] - lengths.cumsum(), lengths) + np.arange(lengths.sum())
    return rows


def _stream(
    data: Transitions, edges: Integers, parts: Integers, steps: int, seed: int, rows: int, paired: bool = False
) -> Iterator[IndexedBatch]:
    """Passes over the parts, each in a new order."""
    if paired:
        raise InputError("A method that draws two next states needs a Task. Logged rows have only one.")
    random, tabulated = np.random.default_rng([seed, 1]), is_worth_tabulating(len(data), data.features.shape[1], steps)
    while steps:
        order = _rows_of(edges, random.permutation(parts))[:steps]
        steps -= len(order)
        for at in range(0, len(order), rows):
            chunk = order[at : at + rows]
            yield IndexedBatch(data, chunk) if tabulated else IndexedBatch(data.picked(chunk))
