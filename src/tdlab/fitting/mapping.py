"""A feature map on a log's numeric columns."""

import copy
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from tdlab import features
from tdlab.arrays import Floats, Integers, Sparse
from tdlab.errors import InputError
from tdlab.features import FeatureMap
from tdlab.logs import Log
from tdlab.tables.table import listing

_MOST_DENSE = 1024


def fitted_map(given: FeatureMap | str | None, log: Log) -> FeatureMap | None:
    """The map, or the one that the text describes, with its ranges taken from the log."""
    if given is None:
        return None
    if not isinstance(given, FeatureMap | str):
        raise InputError(f"feature_map must be a map from tdlab.features, or text such as 'tiles', not {given!r}.")
    if not len(numeric := numeric_columns(log)):
        raise InputError(f"A feature map takes numeric columns. Name those of {log.name} with --features.")
    names = [log.feature_columns[at] for at in numeric]
    feature_map = features.parse(given, names) if isinstance(given, str) else given
    if feature_map.columns and list(map(str.casefold, feature_map.columns)) != list(map(str.casefold, names)):
        raise InputError(
            f"The map was fitted to the columns {listing(feature_map.columns)}, but the log's numeric features are "
            f"{listing(names)}. Name the map's as features, in its order."
        )

    def batches() -> Iterator[Floats]:
        for steps in log.batches():
            rows = np.vstack([steps.features, steps.next_features])[:, numeric]  # type: ignore[list-item]
            # A blank takes one of its column's own values, which leaves the range as it is.
            yield np.where(np.isnan(rows), np.nan_to_num(np.fmax.reduce(rows)), rows)

    fitted = feature_map.fit_batches(batches)
    if fitted.remembers:
        raise InputError(
            "Traces depend on the rows before, but a model of a log values each row by itself. "
            "Add the moving averages to the table as columns, or use tdlab stream."
        )
    width = fitted.width(len(numeric))
    if width > _MOST_DENSE and not is_sparse(fitted, len(numeric)):
        raise InputError(f"The map makes {width:,} dense features, and a log's limit is {_MOST_DENSE:,}. Use tiles.")
    return fitted


def numeric_columns(log: Log) -> Integers:
    return np.flatnonzero([name not in log.levels for name in log.feature_columns])


def is_sparse(feature_map: FeatureMap, inputs: int) -> bool:
    return sparse.issparse(feature_map(np.zeros((0, inputs))))


def numbers_per_row(feature_map: FeatureMap, rows: Floats) -> int:
    """How many features the first row has. A copy makes them, so that the map's counts don't change."""
    return int(copy.deepcopy(feature_map)(rows[:1]).size)


def only(known: Integers, matrix: Sparse) -> Sparse:
    """These columns of the matrix, at a cost that doesn't grow with the others."""
    places = np.searchsorted(known, matrix.indices).clip(max=len(known) - 1).astype(matrix.indices.dtype)
    values = np.where(known[places] == matrix.indices, matrix.data, np.float64(0))
    kept = sparse.csr_array((values, places, matrix.indptr.copy()), (matrix.shape[0], len(known)))
    kept.eliminate_zeros()
    return kept
