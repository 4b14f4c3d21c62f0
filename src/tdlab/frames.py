"""A data frame's column names, and matching by them."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tdlab.errors import InputError

Names: TypeAlias = tuple[str, ...] | None
_Values = TypeVar("_Values")


def column_names(values: object) -> Names:
    """Of a pandas, Polars or Arrow table, or of a row of a pandas one. An array has none."""
    labels = _labels(values)
    return None if labels is None else tuple(map(str, labels))


def in_order(name: str, values: _Values, wanted: Names) -> _Values:
    """These columns of a frame, in this order. Where either side has no names, position is all there is to go by."""
    if wanted is None or (labels := _labels(values)) is None or (given := tuple(map(str, labels))) == wanted:
        return values
    chosen = [labels[at] for at in positions(name, given, wanted)]
    frame: Any = values
    ordered: _Values = frame.select(chosen) if hasattr(type(frame), "column_names") else frame[chosen]
    return ordered


def in_order_of(name: str, successors: _Values, names: Names) -> _Values:
    """As `in_order`, for the next states, whose columns may have names of their own, such as `next_x`."""
    given = column_names(successors)
    if names and given and all(own == other or own not in names for own, other in zip(given, names, strict=False)):
        return successors
    return in_order(name, successors, names)


def positions(name: str, given: Sequence[str], wanted: Sequence[str]) -> list[int]:
    places = {column: at for at, column in enumerate(given)}
    if missing := [column for column in wanted if column not in places]:
        raise InputError(
            f"{name} has no column {missing[0]!r}. Give the columns {', '.join(wanted[:10])}"
            f"{' and the rest' * (len(wanted) > 10)}, in any order; or an array, to go by position."
        )
    if len(places) < len(given) or len(set(wanted)) < len(wanted):
        raise InputError(f"{name} can't be matched by name, since two columns share one. Rename them.")
    return [places[column] for column in wanted]


def stored_names(stored: Sequence[str] | None) -> Names:
    return None if stored is None else tuple(map(str, stored))


def feature_names_in(names: Names) -> np.ndarray[tuple[int], np.dtype[np.object_]]:
    """As scikit-learn's attribute, which is absent unless a frame was fitted."""
    if names is None:
        raise AttributeError("There are no feature_names_in_ until a data frame has been fitted.")
    return np.array(names, object)


def _labels(values: Any) -> list[object] | None:
    kind = type(values)
    if kind is np.ndarray:
        return None
    for attribute in ("column_names", "columns"):
        if hasattr(kind, attribute):
            return list(getattr(values, attribute))
    if hasattr(kind, "iloc") and (labels := list(values.index)) != list(range(len(labels))):
        return labels
    return None
