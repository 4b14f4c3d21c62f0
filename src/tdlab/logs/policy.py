"""A policy to evaluate: the probability of each action at each step of a log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tdlab.arrays import Floats, Integers, Matrix, Sparse, as_dense, scale_rows
from tdlab.errors import InputError
from tdlab.logs.log import Log
from tdlab.logs.steps import Steps
from tdlab.tables import limits
from tdlab.tables.spellings import meaning, respelled
from tdlab.tables.table import listing

_MOST_ROUNDING = 0.05


@dataclass(frozen=True, eq=False)
class Policy:
    """A policy, lined up with one log.

    Attributes:
        name: What messages call the policy.
        actions: The log's actions, followed by any that only the policy has.
        choices: Gives a batch's (n, A) probabilities of those, in its states and in its successors. A state in which
            the log never acts may be absent from the policy; its row is then zero.
        note: What was assumed in reading it.
        held_out: Whether it is known not to have been learnt from the log.
    """

    name: str
    actions: tuple[str, ...]
    choices: Callable[[Steps], tuple[Matrix, Matrix]]
    log: Log
    note: str = ""
    held_out: bool = False

    def taken(self, steps: Steps) -> Floats:
        """(n,) probabilities of the logged actions."""
        return np.asarray(as_dense(self.choices(steps)[0])[np.arange(len(steps)), steps.action])


def by_label(matrix: Sparse) -> Callable[[Steps], tuple[Matrix, Matrix]]:
    """From a row for each of the log's states, or one row if it has none."""

    def choices(steps: Steps) -> tuple[Matrix, Matrix]:
        now, then = (np.zeros(len(steps), int) if codes is None else codes for codes in (steps.state, steps.next_state))
        return matrix[now], matrix[then]

    return choices


def normalised(chances: Any, where: Callable[[int], str]) -> Any:
    """Rows of probabilities, rescaled to sum to 1. `where` names a row that is more than rounding away."""
    values = chances if isinstance(chances, np.ndarray) else chances.data
    if not ((values >= 0) & (values <= 1 + 1e-6)).all():
        entries = sparse.coo_array(chances)
        at = np.argmin((entries.data >= 0) & (entries.data <= 1 + 1e-6))
        value = "a blank" if np.isnan(entries.data[at]) else f"{entries.data[at]:g}"
        raise InputError(f"{where(int(entries.row[at]))}: {value} is not a probability. Give a number from 0 to 1.")
    if (off := np.abs((totals := chances.sum(axis=1)) - 1)).max() > 1e-6:
        # Each entry may be off by half of the last digit typed, taking at least two digits.
        digits = next((d for d in range(2, 6) if np.allclose(values, values.round(d), rtol=0, atol=1e-7)), 6)
        if (faulty := off > min(0.4999 * 10.0**-digits * chances.shape[1], _MOST_ROUNDING) + 1e-6 * (digits > 2)).any():
            at = faulty.argmax()
            raise InputError(f"{where(int(at))}: the probabilities sum to {totals[at]:.7g}, not 1. Correct them.")
    return scale_rows(1 / totals, chances)


def line_up_actions(policy: str, names: Sequence[str], log: Log) -> tuple[tuple[str, ...], Sparse]:
    """All actions, and the matrix that takes each of `names` to its place among them. Case counts only if it must."""
    names = respelled(names, log.actions)
    codes, given = {action: at for at, action in enumerate(log.actions)}, set(names)
    spare = {action.casefold(): action for action in log.actions if action not in given}
    names = [name if name in codes else spare.pop(name.casefold(), name) for name in names]
    meant = {meaning(action): action for action in spare.values()}
    if unclear := [name for name in names if name not in codes and meaning(name) in meant]:
        raise InputError(
            f"{policy} has the action {unclear[0]!r}, which may or may not be {meant[meaning(unclear[0])]!r} of "
            f"{log.name}, since one of them spells it in two ways. Spell the actions as in the log."
        )
    if not any(name in codes for name in names):
        raise InputError(
            f"None of the actions of {policy} ({listing(names, 5)}) is among those of {log.name} "
            f"({listing(log.actions, 5)}). Spell them as in the log."
        )
    if len(set(names)) < len(names):
        raise InputError(f"{policy} names an action twice among {listing(names)}. Keep one of each.")
    places: Integers = np.array([codes.setdefault(name, len(codes)) for name in names])
    limits.require_within(policy, "actions", len(codes), "Group them into fewer choices.")
    return tuple(codes), sparse.eye_array(len(codes), format="csr")[places]
