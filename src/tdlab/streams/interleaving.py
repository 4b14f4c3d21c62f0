"""Tell whether a table's rows take turns among several series."""

from collections.abc import Sequence

import numpy as np

from tdlab.arrays import Floats
from tdlab.tables.rows import Texts

_MOST_ROWS, _MOST_COLUMNS, _LEAST_SHARE, _SMOOTHER = 5000, 16, 0.8, 3


def interleaved_by(
    cells: Texts, columns: Sequence[int], readings: Floats, read: Sequence[int], times: Texts | None
) -> int | None:
    """The first of `columns` whose labels take turns, and either share out each time or each have a smoother signal.

    Args:
        read: The columns that `readings` come from.
    """
    cells, readings = cells[:_MOST_ROWS], readings[:_MOST_ROWS]
    moments = None if times is None else np.unique(times[:_MOST_ROWS].astype(str), return_inverse=True)[1]
    for at in columns[:_MOST_COLUMNS]:
        labels, codes = np.unique(cells[:, at].astype(str), return_inverse=True)
        measured = at in read and np.any(readings[:, read.index(at)] % 1 > 0)
        if measured or not 2 <= len(labels) <= len(cells) / 2 or np.mean(np.diff(codes) != 0) < _LEAST_SHARE:
            continue
        shared = moments is not None and moments.max() + 1 < 0.6 * len(cells)
        if shared and len(np.unique(np.asarray(moments) * len(labels) + codes)) == len(cells):
            return at
        order = np.argsort(codes, kind="stable")
        others = readings[:, np.not_equal(read, at)]
        within = np.abs(np.diff(others[order], axis=0))[np.diff(codes[order]) == 0]
        overall = np.abs(np.diff(others, axis=0))
        in_turn = np.mean(np.diff(order)[np.diff(codes[order]) == 0] == len(labels)) >= _LEAST_SHARE
        smoother = _SMOOTHER * np.nansum(within, axis=0) / len(within) < np.nansum(overall, axis=0) / len(overall)
        if smoother.any() and (in_turn or at not in read):
            return at
    return None
