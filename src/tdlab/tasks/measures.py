"""Errors in a form that a sweep can evaluate without the task."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.tasks.model import Model


class ErrorForm(NamedTuple):
    """The mean squared error of w is ‖matrix @ w - target‖² + floor. `matrix` has shape (rank, features)."""

    matrix: Floats
    target: Floats
    floor: float


def _value(model: Model) -> ErrorForm:
    coordinates = model.whitened.weighted_features
    target = coordinates @ model.values
    floor = model.distribution @ (model.whitened.features @ target - model.values) ** 2
    return ErrorForm(coordinates @ model.features, target, float(floor))


def _projected_bellman(model: Model) -> ErrorForm:
    coordinates = model.whitened.weighted_features
    return ErrorForm(coordinates @ (model.features - model.chain @ model.features), coordinates @ model.rewards, 0.0)


def _unweighted(model: Model) -> ErrorForm:
    visited = model.distribution > 0
    return _value(replace(model, distribution=visited / np.sum(visited)))


MEASURES = {"value": _value, "projected-bellman": _projected_bellman, "unweighted": _unweighted}


def error_form(model: Model, measure: str) -> ErrorForm:
    if measure not in MEASURES:
        raise InputError(f"There is no measure of error called {measure!r}. Choose from {', '.join(MEASURES)}.")
    return MEASURES[measure](model)
