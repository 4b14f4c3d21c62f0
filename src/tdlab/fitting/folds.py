"""A log dealt into folds of whole clusters, and walked a part at a time."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tdlab.arrays import Flags, Floats, Integers, summed, sums_by
from tdlab.fitting.discounting import Discount
from tdlab.fitting.survey import Surprises, Survey, absorbing_labels, evenly
from tdlab.logs import Log, Steps
from tdlab.solvers.traces import accumulate

_Sums = TypeVar("_Sums")

LABEL, STEP, FEATURES = 0, 1, 2
"""Where a state's inputs have its label's code and its step's index, and where its features start."""

FOLDS = 5
# Beyond this many, clusters are dealt into groups. Groups are independent too, and memory stays flat.
MOST_CLUSTERS = 8190
# After five horizons a reward counts for under 1%, so longer blocks of one episode are all but independent.
_HORIZONS_PER_BLOCK, _MOST_BLOCKS, _STRETCHES = 5, 200, 20
# Enough to learn features from, and little enough to hold and to boost in seconds.
_SAMPLE_ROWS, _SAMPLE_NUMBERS, _ROWS_PER_RUN = 100_000, 5_000_000, 1024
_MOST_LABELS_IN_PARALLEL = 200_000


@dataclass(frozen=True, eq=False)
class Part:
    """Steps of one fold, in order.

    Attributes:
        cluster: Of each step.
        states: Rows of inputs: a row for each step's state, and then the successors that are not the next step's.
        successor: Each step's, as a row of `states`.
        follows: Whether the next step carries on from this one.
        continuation: The weight of the successor's value: the discount, or 0 on termination.
    """

    steps: Steps
    fold: int
    cluster: Integers
    states: Floats
    successor: Integers
    follows: Flags
    continuation: Floats
    memos: dict[object, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.steps)

    def memo(self, compute: Callable[["Part"], _Sums]) -> _Sums:
        if compute not in self.memos:
            self.memos[compute] = compute(self)
        return self.memos[compute]  # type: ignore[no-any-return]

    @functools.cached_property
    def runs(self) -> Integers:
        """Where each run of one cluster's steps starts."""
        return np.flatnonzero(np.diff(self.cluster, prepend=-1))

    def td_errors(self, values: Floats, continuation: Floats | None = None) -> Floats:
        """From the values of `states`."""
        continuation = self.continuation if continuation is None else continuation
        return self.steps.reward + continuation * values[self.successor] - values[: len(self)]

    def ahead(self, terms: Floats, factors: Floats) -> Floats:
        """y = term + factor × y', where y' is the next step's."""
        return accumulate((factors * self.follows)[::-1], terms[::-1])[::-1]

    def behind(self, terms: Floats, factors: Floats) -> Floats:
        """y' = term' + factor × y, likewise."""
        return accumulate(np.roll(factors * self.follows, 1), terms)

    def returns(self, values: Floats, ratios: Floats, trace_decay: float) -> Floats:
        """Each step's λ-return, given its action. Later ratios are clipped at 1, as in V-trace, so it is stable."""
        errors, kept = self.td_errors(values), trace_decay * self.continuation * np.roll(np.minimum(ratios, 1), -1)
        return values[: len(self)] + self.ahead(errors, kept)


class Folds:
    """The one way to divide a log. Folds are drawn at random, so the rows' order doesn't decide them.

    Args:
        for_intervals: Whether blocks must be long enough to be independent, and all that the log reaches must have a
            value. A state's inputs then also end with two averages of its episode's earlier rewards.
        groups: For each of the log's clusters, the number of a group to keep it with.

    Attributes:
        discount: That of a usual step.
        kind: What counts as independent: "cluster", "episode", or "block" of a few long episodes.
        clusters: How many of those there are.
        count: The number of folds; 1 if there are too few clusters to hold any out.
        places: Where each of the `groups`, in order, is among those.
        sample: A part for each fold, with all its steps unless the log is long.
    """

    def __init__(
        self, log: Log, discounts: Discount, for_intervals: bool = False, groups: Integers | None = None
    ) -> None:
        self.discounts, discount = discounts, discounts.usual
        absorbing = absorbing_labels(log) if for_intervals and log.states and discount == 1 else None
        self.log, self.discount, self.survey = log, discount, Survey(log, discounts.greatest, absorbing)
        self._for_intervals, self.history = for_intervals, for_intervals and self.survey.longest > 1
        blocks = min(int(log.transitions * (1 - discount) / _HORIZONS_PER_BLOCK), _MOST_BLOCKS)
        if discounts.average:
            self.survey.per_step()
            blocks = min(int(1.5 * log.transitions ** (1 / 3)), _MOST_BLOCKS)  # The rate that suits batch means.
        if not for_intervals and log.transitions >= _STRETCHES:
            blocks = max(blocks, _STRETCHES)
        self.kind, units = ("cluster", log.clusters) if log.clusters else ("episode", log.episodes)
        if not log.clusters and log.episodes < FOLDS and blocks >= 2 * FOLDS:
            self.kind, units = "block", blocks
            lengths = log.reduce(lambda steps: np.bincount(steps.episode, minlength=log.episodes))
            self._offsets = np.cumsum(lengths) - lengths
        units = units if groups is None else int(groups.max()) + 1
        self.clusters = min(units, MOST_CLUSTERS)
        self.count = FOLDS if self.clusters >= FOLDS else 1
        self.places = (np.random.default_rng(0).permutation(units) % self.clusters).astype(np.int16)
        self._dealt = self.places if groups is None else self.places[groups]
        self._share = min(_SAMPLE_ROWS, _SAMPLE_NUMBERS / (len(log.feature_columns) + 1)) / log.transitions
        sampled = Steps.concatenate(log.reduce(lambda steps: [self._sampled(steps)]))
        self.surprises = Surprises(sampled, self.survey)
        self.sample = list(self._parts(sampled))

    def reduce(self, function: Callable[[Part], _Sums]) -> dict[int, _Sums]:
        """One pass: the sum of `function` over each fold's parts."""
        if self._share >= 1:
            return self.reduce_sample(function)
        if self._has_many_labels:
            return summed({part.fold: function(part)} for part in self.parts())
        return self.log.reduce(lambda steps: {part.fold: function(part) for part in self._parts(steps)})

    def reduce_sample(self, function: Callable[[Part], _Sums]) -> dict[int, _Sums]:
        return {part.fold: function(part) for part in self.sample}

    def parts(self, but: int | None = None) -> Iterator[Part]:
        """All of them, `but` those of one fold if there are others."""
        parts = self.sample if self._share >= 1 else (part for steps in self._joined() for part in self._parts(steps))
        return (part for part in parts if part.fold != but or len(self.sample) == 1)

    def total(self, function: Callable[[Part], _Sums]) -> _Sums:
        if self._share >= 1 or self._has_many_labels:
            return summed(map(function, self.parts()))
        sums = self.log.reduce(
            lambda steps: {0: whole(own)} if (own := {part.fold: function(part) for part in self._parts(steps)}) else {}
        )
        return sums[0]

    @property
    def _has_many_labels(self) -> bool:
        """Their sums are then too large to have several at once."""
        return max(map(len, [self.log.states, *self.log.levels.values()])) > _MOST_LABELS_IN_PARALLEL

    def __getstate__(self) -> dict[str, object]:
        """A worker needs no sample."""
        return vars(self) | {"sample": []}

    def by_cluster(self, part: Part, terms: Floats) -> Floats:
        return sums_by(part.cluster[part.runs], np.add.reduceat(terms, part.runs), self.clusters)

    def starts(self, part: Part) -> Floats:
        """How much the value of each step's state counts toward the answer."""
        return part.memo(self._starts)

    def _starts(self, part: Part) -> Floats:
        return np.full(len(part), self.discounts.scale) if self.discounts.average else 1.0 * part.steps.first

    @property
    def starts_are_given(self) -> bool:
        """A few long episodes say nothing of how first states vary."""
        return self.kind == "block" and not self.discounts.average

    def forget(self) -> None:
        """Free all that has been worked out for the sample."""
        for part in self.sample:
            part.memos.clear()

    def _joined(self) -> Iterator[Steps]:
        """Sums take work for each label in each part, so the more labels, the longer the parts."""
        least, held = max(map(len, [self.log.states, *self.log.levels.values()])) // 2, list[Steps]()
        for steps in self.log.partitions():
            held.append(steps)
            if sum(map(len, held)) >= least:
                steps, held = Steps.concatenate(held), []
                yield steps
        if held:
            yield Steps.concatenate(held)

    def _sampled(self, steps: Steps) -> Steps:
        """Whole episodes, or runs of long ones."""
        if self._share >= 1:
            return steps
        return steps[evenly(steps.episode + steps.index // _ROWS_PER_RUN * self.log.episodes, 2**0.5) < self._share]

    def _parts(self, steps: Steps) -> Iterator[Part]:
        steps, _ = self.survey.used(steps)
        if not len(steps):
            return
        unit = steps.episode if steps.cluster is None else steps.cluster
        if self.kind == "block":
            unit = (self._offsets[steps.episode] + steps.index) * self.clusters // self.log.transitions
        cluster = self._dealt[unit]
        follows = ~(steps.terminated | steps.truncated) & np.append(np.diff(steps.index) == 1, False)
        follows &= steps.episode == np.roll(steps.episode, -1)
        histories = self._histories(steps, follows)
        follows &= cluster == np.roll(cluster, -1)
        folds = cluster % self.count
        for fold in range(self.count):
            if len(rows := np.flatnonzero(folds == fold)):
                own, carries_on = steps[rows], follows[rows]
                apart = np.flatnonzero(~(carries_on | own.terminated))
                successor = np.arange(len(rows)) + carries_on
                successor[apart] = len(rows) + np.arange(len(apart))
                states = self._inputs(own, apart, *(each.take(rows, axis=0) for each in histories))
                yield Part(
                    own, fold, cluster[rows], states, successor, carries_on, self.discounts(own) * ~own.terminated
                )

    def _histories(self, steps: Steps, follows: Flags) -> tuple[Floats, Floats]:
        """Two averages of the episode's surprises, before each step and after it, if states have them."""
        if not self.history:
            return np.zeros((len(steps), 0)), np.zeros((len(steps), 0))
        # Clipped, so that one huge reward doesn't give the rest of its episode all the leverage.
        surprise, carried = np.clip(self.surprises(steps), -3, 3), 1.0 * np.roll(follows, 1)
        mean = accumulate(carried, surprise) / (accumulate(carried, np.ones(len(steps))) + 3)
        after = mean, accumulate(carried / 2, surprise / 2)
        return np.column_stack([np.roll(each, 1) * carried for each in after]), np.column_stack(after)

    def _inputs(self, steps: Steps, apart: Integers, before: Floats, after: Floats) -> Floats:
        """Of each step's state, and then of the successors of those that are `apart`."""
        last, features = steps[apart], slice(FEATURES, FEATURES + len(self.log.feature_columns))
        inputs = np.zeros((len(steps) + len(apart), features.stop + before.shape[1]))
        now, then = inputs[: len(steps)], inputs[len(steps) :]
        for place, own, onward in (
            (LABEL, steps.state, last.next_state),
            (STEP, steps.index, last.index + 1),
            (features, steps.features, last.next_features),
            (slice(features.stop, None), before, after[apart]),
        ):
            if own is not None:
                now[:, place], then[:, place] = own, onward
        if self._for_intervals:
            # Nothing can value a label or text that only ever ends a record, so the state is taken to stay as it was.
            texts = {FEATURES + at: visits for at, visits in self.survey.acted_from.items()}
            for at, visits in (texts | ({LABEL: self.log.visits} if self.log.states else {})).items():
                np.copyto(then[:, at], now[apart, at], where=np.isin(then[:, at], np.flatnonzero(visits == 0)))
        return inputs


def whole(sums: Mapping[int, _Sums]) -> _Sums:
    return summed(sums.values())


def without(sums: Mapping[int, _Sums], fold: int) -> _Sums:
    """The other folds' sums; or its own, if it is the only one."""
    return whole({other: each for other, each in sums.items() if other != fold} or sums)
