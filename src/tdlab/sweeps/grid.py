"""Expand methods and grids of values into settings."""

import dataclasses
import functools
import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from tdlab import checks
from tdlab.errors import InputError
from tdlab.learners.base import Learner, LearnerState
from tdlab.learners.differential import DifferentialTD
from tdlab.learners.registry import method_named
from tdlab.sweeps.limits import require_at_most
from tdlab.sweeps.parsing import parse_values

Method: TypeAlias = str | type[Learner[LearnerState]] | Learner[LearnerState]
Methods: TypeAlias = Method | Iterable[Method] | Mapping[str, Method]


class GridPoint(NamedTuple):
    """One row of a sweep: an unfitted learner, and what the table says of it."""

    method: str
    parameters: dict[str, object]
    learner: Learner[LearnerState]


def expand(methods: Methods, grids: Mapping[str, object]) -> list[GridPoint]:
    """Each method at every combination of the grids that it takes."""
    given = {name: _values(name, grid) for name, grid in grids.items() if grid is not None}
    if {"secondary_ratio", "secondary_step_size"} <= given.keys():
        raise InputError("secondary_ratio and secondary_step_size set the same thing. Give one of them.")
    labelled = _labelled(methods)
    taken = [{name: grid for name, grid in given.items() if name in _open_settings(base)} for _, base in labelled]
    for name in given:
        if not any(name in own for own in taken):
            choices = sorted({setting for _, base in labelled for setting in _open_settings(base)})
            raise InputError(f"None of these methods takes {name}. They take: {', '.join(choices) or 'no grid'}.")
    require_at_most("settings", sum(math.prod(map(len, own.values())) for own in taken), "Use coarser grids.")
    return [
        _setting(label, base, dict(zip(own, values, strict=True)))
        for (label, base), own in zip(labelled, taken, strict=True)
        for values in itertools.product(*own.values())
    ]


def settings_of(learner: Learner[LearnerState]) -> dict[str, Any]:
    return {name: getattr(learner, name) for name in _defaults(type(learner))}


@functools.cache
def _defaults(kind: type[Learner[LearnerState]]) -> dict[str, object]:
    return {field.name: field.default for field in dataclasses.fields(kind) if field.repr}


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _values(name: str, grid: object) -> list[object]:
    if isinstance(grid, str):
        grid = parse_values(name, grid)
    elif not np.iterable(grid):
        grid = [grid]
    values = []
    for value in grid:
        values.append(value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value)
        require_at_most("settings", len(values), f"Give fewer values of {name}.")
    if not values or any(checks.dimensions(value) for value in values):
        raise InputError(f"{name} must be one value, or a flat list of at least one.")
    return list(dict.fromkeys(values))


def _labelled(methods: Methods) -> list[tuple[str, Learner[LearnerState]]]:
    if isinstance(methods, str):
        methods = methods.replace(",", " ").split()
    if isinstance(methods, Mapping):
        labelled = [(str(label), _learner(method)) for label, method in methods.items()]
    else:
        learners = map(_learner, dict.fromkeys(methods) if isinstance(methods, Iterable) else [methods])
        # A subclass must not pass for the method whose name it inherits.
        labelled = [(vars(type(learner)).get("name", type(learner).__name__), learner) for learner in learners]
    if not labelled:
        raise InputError("There is no method to sweep. Give at least one, such as td.")
    return labelled


def _learner(method: Method) -> Learner[LearnerState]:
    kind = method_named(method) if isinstance(method, str) else method
    learner = kind() if isinstance(kind, type) and issubclass(kind, Learner) else kind
    if not isinstance(learner, Learner):
        raise InputError(f"{method!r} is not a method. Give a name such as 'td', a learner class, or a learner.")
    if isinstance(learner, DifferentialTD):
        raise InputError(f"A sweep scores discounted values, which {learner.name} doesn't learn. Use td.")
    return learner


def _fixed_settings(learner: Learner[LearnerState]) -> dict[str, object]:
    defaults = _defaults(type(learner))
    return {name: value for name, value in settings_of(learner).items() if value != defaults[name]}


def _open_settings(learner: Learner[LearnerState]) -> set[str]:
    names = settings_of(learner).keys() - _fixed_settings(learner).keys()
    return names | {"secondary_ratio"} if "secondary_step_size" in names else names


def _setting(label: str, base: Learner[LearnerState], chosen: dict[str, Any]) -> GridPoint:
    settings = settings_of(base) | chosen
    if "secondary_step_size" not in chosen and settings.get("secondary_step_size", 0) is None:
        size, ratio = settings["step_size"], chosen.get("secondary_ratio", 1)
        if "secondary_ratio" in chosen and not (is_number(size) and is_number(ratio) and 0 <= ratio < math.inf):
            raise InputError("secondary_ratio multiplies step_size, so give both as numbers, 0 or more.")
        chosen["secondary_step_size"] = size if ratio == 1 else size * ratio
    learner = dataclasses.replace(base, **{name: value for name, value in chosen.items() if name != "secondary_ratio"})
    return GridPoint(label, settings | chosen, learner)


def columns_of(settings: list[GridPoint]) -> list[str]:
    """The parameters worth a column: the usual ones, and any other that somewhere departs from its default."""
    usual = ("step_size", "trace_decay", "secondary_ratio", "secondary_step_size")
    names = [name for name in usual if any(name in setting.parameters for setting in settings)]
    return list(dict.fromkeys([*names, *(name for setting in settings for name in _fixed_settings(setting.learner))]))
