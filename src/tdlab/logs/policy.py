"""A policy to evaluate: the probability of each action at each step of a log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tdlab.arrays import Floats, Integers, Matrix, Sparse, as_dense
from tdlab.errors import InputError
from tdlab.logs.log import Log
from tdlab.logs.steps import Steps
from tdlab.tables import limits
from tdlab.tables.table import listing

_MOST_ROUNDING = 0.05


@dataclass(frozen=True, eq=False)
class Policy:
    """A policy, lined up with one log.

    Attributes:
        name: What messages call the policy.
        actions: The log's actions, followed by any that only the policy has.
        matrix: A row for each of the log's states, or one row if it has none, and a column for each action.
            A state in which the log never acts may be absent from the policy; its row is then zero.
            It is None if the policy is not a function of the state's label.
        log: The log that it was read for.
    """

    name: str
    actions: tuple[str, ...]
    matrix: "Sparse | None"
    log: Log | None = field(default=None, kw_only=True)

    def probabilities(self, steps: Steps) -> Floats:
        """(n, A) probabilities of each action in each step's state."""
        return as_dense(self.choices(steps)[0])

    def next_probabilities(self, steps: Steps) -> Floats:
        """(n, A) probabilities of each action in each step's successor."""
        return as_dense(self.choices(steps)[1])

    def choices(self, steps: Steps) -> tuple[Matrix, Matrix]:
        """Both of those, as sparse matrices if they are kept so."""
        return self._table[_or_zeros(steps.state, steps)], self._table[_or_zeros(steps.next_state, steps)]

    def taken(self, steps: Steps) -> Floats:
        """(n,) probabilities of the logged actions."""
        return np.asarray(self._table[_or_zeros(steps.state, steps), _or_zeros(steps.action, steps)])

    @property
    def _table(self) -> Sparse:
        assert self.matrix is not None
        return self.matrix


@dataclass(frozen=True, eq=False)
class RowPolicy(Policy):
    """A policy that may differ between rows with the same label.

    Attributes:
        chances: Gives a batch's probabilities in its states and in its successors, in the policy's own columns.
        places: Where in `actions` each of those columns stands.
    """

    chances: Callable[[Steps], tuple[Floats, Floats]]
    places: Integers

    def choices(self, steps: Steps) -> tuple[Matrix, Matrix]:
        now, then = self.chances(steps)
        return self._lined_up(now), self._lined_up(then)

    def taken(self, steps: Steps) -> Floats:
        return np.asarray(self.probabilities(steps)[np.arange(len(steps)), steps.action])

    def _lined_up(self, chances: Floats) -> Floats:
        lined_up = np.zeros((len(chances), len(self.actions)))
        lined_up[:, self.places[: chances.shape[1]]] = chances
        return lined_up


def _or_zeros(codes: Integers | None, steps: Steps) -> Integers:
    return np.zeros(len(steps), dtype=np.int32) if codes is None else codes


def rounding_allowance(values: Floats, actions: int) -> float:
    """How far from 1 a sum may be: each entry by half of the last digit typed, taking at least two digits."""
    digits = next((d for d in range(2, 6) if np.allclose(values, values.round(d), rtol=0, atol=1e-7)), 6)
    return min(0.4999 * 10.0**-digits * actions, _MOST_ROUNDING) + 1e-6 * (digits > 2)


def normalised(chances: Floats, where: Callable[[int], str]) -> Floats:
    """Rows of probabilities, rescaled to sum to 1. `where` names a row that is more than rounding away."""
    if (faulty := ~((chances >= 0) & (chances <= 1 + 1e-6))).any():
        at, column = np.argwhere(faulty)[0]
        raise InputError(f"{where(int(at))}: {chances[at, column]:g} is not a probability. Give a number from 0 to 1.")
    totals = chances.sum(axis=1)
    off = np.abs(totals - 1)
    if off.max() > 1e-6 and (faulty := off > rounding_allowance(chances, chances.shape[1])).any():
        at = int(faulty.argmax())
        raise InputError(f"{where(at)}: the probabilities sum to {totals[at]:.7g}, not 1. Give one for every action.")
    return np.asarray(chances / totals[:, None])


def line_up_actions(policy: str, names: Sequence[str], log: Log) -> tuple[tuple[str, ...], Integers]:
    """All actions, and where among them each of `names` stands. Letter case counts only if it must."""
    codes = {action: at for at, action in enumerate(log.actions)}
    given = set(names)
    spare = {action.casefold(): action for action in log.actions if action not in given}
    names = [name if name in codes else spare.pop(name.casefold(), name) for name in names]
    if not any(name in codes for name in names):
        raise InputError(
            f"None of the actions of {policy} ({listing(names, 5)}) is among those of {log.name} "
            f"({listing(log.actions, 5)}). Spell them as in the log."
        )
    if len(set(names)) < len(names):
        raise InputError(f"{policy} names an action twice among {listing(names)}. Keep one of each.")
    places = np.array([codes.setdefault(name, len(codes)) for name in names])
    limits.require_within(policy, "actions", len(codes), "Group them into fewer choices.")
    return tuple(codes), places
