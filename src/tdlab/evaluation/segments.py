"""Answers for each label of a column, and whether they differ."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from tdlab.arrays import Integers
from tdlab.errors import InputError
from tdlab.evaluation.answer import answer
from tdlab.evaluation.evaluator import Findings
from tdlab.evaluation.result import Evaluation
from tdlab.evaluation.statistic import LEVEL, Statistic, simultaneous_level
from tdlab.fitting.folds import MOST_CLUSTERS, Folds
from tdlab.logs import Log, Policy
from tdlab.logs.subsets import clusters_of, subset
from tdlab.tables import limits
from tdlab.tables.cells import label_order

_MOST, _FEWEST_CLUSTERS, _BLANK = 30, 10, "(blank)"


class Segments:
    """Each is studied as a log of its own, so nothing is assumed to be alike in them.

    Attributes:
        reading: The log's, with the column's part in it.
    """

    def __init__(self, log: Log, by: str) -> None:
        self._log, table = log, log.table
        if not isinstance(by, str):
            raise InputError(f"by is {by!r}, but it must name one column. To divide by several, join them into one.")
        at = table.position(by)
        self._column = table.columns[at]
        self._labels, codes = _coded(log, at)
        self._codes = np.concatenate([codes[steps.row[steps.first]] for steps in log.batches()])
        for steps in log.batches():
            if len(rows := np.flatnonzero(codes[steps.row] != self._codes[steps.episode])):
                now, first = (self._labels[each[rows[0]]] for each in (codes[steps.row], self._codes[steps.episode]))
                problem = (
                    f"it is {now!r}, but {first!r} where the episode starts. Give --by a column that stays the same "
                    "within an episode, such as one with its first value."
                )
                raise table.error(int(steps.row[rows[0]]), at, problem)
        used, _, unused = log.reading.partition("; unused=")
        unused = re.sub(rf"(^|,){re.escape(self._column[:40])}(?=,|$| and )", "", unused).lstrip(",")
        self.reading = f"{used}; by={self._column}" + f"; unused={unused}" * bool(unused)

    def added_to(
        self,
        whole: Folds,
        results: list[Evaluation],
        study: Callable[[Log, Integers | None], tuple[Folds, list[Findings]]],
        policies: list[Policy],
        baseline: Policy | None,
    ) -> list[Evaluation]:
        """`study` gives a log's findings for each policy, keeping its clusters in the groups given."""
        log, clusters = self._log, clusters_of(self._log)
        studies, places, size = dict[str, tuple[Folds, list[Findings]]](), {}, 0
        for code in np.unique(self._codes):
            flags, label = self._codes == code, self._labels[code]
            # A cluster's influence on every segment must stand in one place, however the clusters are grouped.
            shared, groups = np.unique(np.unique(clusters[flags]) % MOST_CLUSTERS, return_inverse=True)
            folds, _ = studies[label] = study(subset(log, flags), groups if log.clusters else None)
            folds.sample.clear()
            folds.survey.take_ranges(whole.survey)
            if folds.clusters >= _FEWEST_CLUSTERS:
                places[label] = shared[np.argsort(folds.places)] if log.clusters else size + np.arange(folds.clusters)
                size = max(size, int(places[label].max()) + 1)

        def aligned(label: str, own: Statistic) -> Statistic:
            return Statistic(own.value, np.asarray(np.bincount(places[label], own.influence, size), float))

        every = [(label, found) for label in places for found in studies[label][1]]
        levels = (
            simultaneous_level([aligned(label, found.gain) for label, found in every]),
            simultaneous_level([aligned(label, found.values[0]) for label, found in every]),
        )

        def with_segments(at: int) -> Evaluation:
            def answers(levels: Sequence[float]) -> dict[str, Evaluation]:
                return {
                    label: answer(
                        folds, found[at], levels, policies[at], baseline, _thin(folds) * (label not in places)
                    )
                    for label, (folds, found) in studies.items()
                }

            alone = {label: each for label, each in answers((LEVEL, LEVEL)).items() if each.difference_interval}
            chance = _chance_if_alike(
                [aligned(label, studies[label][1][at].gain) for label in alone], [*alone.values()]
            )
            return replace(results[at], by=self._column, segments=answers(levels), segments_p_value=chance)

        return [with_segments(at) for at in range(len(results))]


def _thin(folds: Folds) -> str:
    return f"There is no interval: a segment needs {_FEWEST_CLUSTERS} {folds.kind}s for one."


def _coded(log: Log, at: int) -> tuple[list[str], Integers]:
    """A column's labels in order, and each row's place among them, by the row's number."""
    table, run = log.table, log.table.database.run
    staged, rows = table.stage({"label": f"coalesce({table.cells.label([at])}, '{_BLANK}')"})
    order = f"label = '{_BLANK}', {label_order('label')}"
    labels = [
        label for (label,) in run(f"FROM (SELECT DISTINCT label FROM {staged}) ORDER BY {order} LIMIT {_MOST + 1}")
    ]
    if len(labels) > _MOST:
        raise InputError(
            f"{log.name}, column {table.columns[at]!r} has more than {_MOST} values, the most that --by takes. Group "
            "them into fewer segments."
        )
    [(last,)], size = run(f"SELECT max(row) FROM {staged}"), limits.batch_rows(2)
    codes = np.zeros(last + 1, np.int8)
    for start in range(0, rows, size):
        columns = table.fetch(staged, start, start + size)
        codes[columns["row"]] = list(map(labels.index, columns["label"]))
    run(f"DROP TABLE {staged}")
    return labels, codes


def _chance_if_alike(gains: list[Statistic], results: list[Evaluation]) -> float | None:
    """Wald's test. Whatever widens a segment's 95% interval beyond its standard error counts as noise of its own."""
    if len(gains) < 2:
        return None
    influences = np.array([each.influence for each in gains])
    covariance = influences @ influences.T
    reach = np.array([np.abs(np.subtract(each.difference_interval or 0, each.difference)).max() for each in results])
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), (reach / special.ndtri(LEVEL / 2)) ** 2))
    contrasts = np.diff(np.eye(len(gains)), axis=0)
    gaps = contrasts @ [each.difference for each in results]
    return float(special.chdtrc(len(gaps), gaps @ np.linalg.pinv(contrasts @ covariance @ contrasts.T) @ gaps))
