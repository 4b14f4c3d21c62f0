"""Policies given as a function of the state, such as a classifier's `predict_proba`."""

import importlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from tdlab import checks
from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.guards import Turns
from tdlab.logs.log import Log
from tdlab.logs.policy import Policy, by_label, line_up_actions, normalised
from tdlab.logs.steps import Steps, present
from tdlab.tables import limits
from tdlab.tables.cells import split_label
from tdlab.tables.spellings import meaning
from tdlab.tables.table import listing

_BYTES_REMEMBERED = 256 << 20


def function_policy(function: Callable[[Any], object], log: Log) -> Policy:
    asker = _Asker(function, log)
    return _by_features(asker, log) if log.feature_columns else _by_label(asker, log)


class _Answers(dict[tuple[int, int], tuple[Floats, Floats]]):
    def __reduce__(self) -> tuple[object, ...]:
        """A worker asks again, since the answers are far larger than the function."""
        return _Answers, ()


def _by_features(ask: "_Asker", log: Log) -> Policy:
    remembered, spare, turns = _Answers(), _BYTES_REMEMBERED, Turns()

    def chances(steps: Steps) -> tuple[Floats, Floats]:
        nonlocal spare
        if (key := (len(steps), hash(steps.row.tobytes()))) in remembered:
            return remembered[key]
        # Most successors are the next row's state, which is asked about anyway.
        successor = np.minimum(np.arange(len(steps)) + ~steps.terminated, len(steps) - 1)
        now, named = present(steps.features), present(steps.next_features)
        following = now[successor]
        apart = np.flatnonzero(((following != named) & ~(np.isnan(following) & np.isnan(named))).any(axis=1))
        successor[apart] = len(steps) + np.arange(len(apart))
        rows = np.concatenate((steps.row, steps.row[apart]))
        with turns.lock:  # The user's function needn't be safe for threads.
            answer = ask(_spelled_out(np.vstack((now, named[apart])), log), lambda at: f"row {rows[at]}")
        both = answer[: len(steps)], answer[successor]
        if (spare := spare - 2 * answer.nbytes) >= 0:
            remembered[key] = both
        return both

    for steps in log.batches():
        chances(steps)
    actions, placing = line_up_actions(ask.name, list(ask.columns), log)

    def choices(steps: Steps) -> tuple[Floats, Floats]:
        now, then = (each @ placing[: each.shape[1]] for each in chances(steps))
        return now, then

    return Policy(ask.name, actions, choices, log, ask.note)


def _spelled_out(features: Floats, log: Log) -> NDArray[Any]:
    """With text in place of its codes, and None for its blanks."""
    if not log.levels:
        return features
    cells = features.astype(object)
    for name, levels in log.levels.items():
        at = log.feature_columns.index(name)
        cells[:, at] = np.array([*levels, None], object)[np.nan_to_num(features[:, at], nan=-1).astype(int)]
    return cells


def _by_label(ask: "_Asker", log: Log) -> Policy:
    """Ask once about each state in which a choice is made, so not about terminal ones."""
    needed = log.visits > 0 if log.states else np.array([True])
    if log.states:
        needed |= log.reduce(lambda steps: np.bincount(steps.arrays()["next_state"], minlength=len(needed))) > 0
    codes = np.flatnonzero(needed)
    labels = [log.states[code] for code in codes] if log.states else [""]
    states = np.array([split_label(label, len(log.state_columns)) for label in labels], dtype=object)
    states = _as_numbers(states)
    if len(log.state_columns) == 1 and not hasattr(ask.owner, "n_features_in_"):
        states = states[:, 0]

    def block(start: int) -> Any:
        return sparse.csr_array(ask(states[start : start + size], lambda at: f"state {labels[start + at]!r}"))

    size = limits.batch_rows(len(log.actions))
    blocks = [block(start) for start in range(0, len(states), size)]
    for answers in blocks:
        answers.resize((answers.shape[0], len(ask.columns)))
    actions, placing = line_up_actions(ask.name, list(ask.columns), log)
    matrix = sparse.eye_array(len(needed), format="csr")[:, codes] @ sparse.vstack(blocks) @ placing
    return Policy(ask.name, actions, by_label(matrix), log, ask.note)


def _as_numbers(labels: NDArray[Any]) -> NDArray[Any]:
    """Labels as numbers if they all are. Codes such as 007 are not."""
    for kind, pattern in ((np.int64, r"-?(0|[1-9]\d{0,17})"), (np.float64, r"-?(0|[1-9]\d{0,14})(\.\d+)?(e.\d+)?")):
        if all(re.fullmatch(pattern, label) for label in labels.flat):
            return labels.astype(kind)
    return labels


def _label(action: object) -> str:
    if isinstance(action, bool | np.bool_):
        return str(action).lower()
    return str(action).removesuffix(".0") if isinstance(action, float | np.floating) else str(action)


class _Asker:
    """Calls the function and checks its answer, which becomes probabilities of the actions in `columns`."""

    def __init__(self, function: Callable[[Any], object], log: Log) -> None:
        self._function, self._log = function, log
        self.owner = getattr(function, "__self__", function)
        self.name: str = getattr(function, "__name__", type(function).__name__).strip("<>")
        if self.owner is not function:
            self.name = f"{type(self.owner).__name__}.{self.name}"
        self.columns: dict[str, int] = {}
        self.note = ""
        self._logged = set(map(meaning, log.actions))

    def __call__(self, states: NDArray[Any], where: Callable[[int], str]) -> Floats:
        returned = self._function(self._as_fitted(states))
        answer = np.asarray(returned)
        if answer.ndim not in (1, 2) or len(answer) != len(states):
            raise InputError(
                f"{self.name} returned shape {answer.shape} for {len(states):,} states. Return an action for "
                "each state, or a row of probabilities."
            )
        if answer.ndim == 1:
            chosen, inverse = np.unique(answer.astype(str) if answer.dtype == object else answer, return_inverse=True)
            names = [self._action(action) for action in chosen]
            chances = (inverse[:, None] == np.arange(len(names))).astype(np.float64)
        else:
            names = self._names(returned, answer.shape[1])
            chances = checks.float_array(f"The result of {self.name}", answer).astype(np.float64)
            chances = normalised(chances, lambda at: f"{self.name}, for {where(at)} of {self._log.name}")
        places = [self.columns.setdefault(name, len(self.columns)) for name in names]
        spread = np.zeros((len(states), len(self.columns)))
        spread[:, places] = chances
        return spread

    def _as_fitted(self, states: NDArray[Any]) -> Any:
        """A model that was fitted on named columns gets them by name, whatever their order in the log."""
        if (fitted := getattr(self.owner, "feature_names_in_", None)) is None:
            return states
        columns = self._log.feature_columns or self._log.state_columns
        if absent := [name for name in fitted if name not in columns]:
            raise InputError(f"{self.name} was fitted on {listing(absent)}. Name them in features=.")
        return importlib.import_module("pandas").DataFrame(states, columns=columns)[list(fitted)].infer_objects()

    def _action(self, action: object) -> str:
        label = _label(action)
        if meaning(label) not in self._logged and re.fullmatch(r"None|nan|-?inf|-?\d+\.\d+(e.\d+)?", label):
            raise InputError(
                f"{self.name} returned {label}, which is no action of {self._log.name}. Return actions, or a "
                "column of probabilities for each action."
            )
        return label

    def _names(self, returned: object, width: int) -> list[str]:
        actions = self._log.actions
        given = [_label(name) for name in getattr(self.owner, "classes_", getattr(returned, "columns", ()))]
        counting = [str(at) for at in range(width)]
        if given and (given != counting or hasattr(self.owner, "classes_")):
            actions = tuple(given)
        elif set(actions) <= set(counting) and not self._log.rival_order:
            return counting
        elif other := self._log.rival_order:
            raise InputError(
                f"The columns of {self.name} could be {listing(actions, 5)} or {listing(other, 5)}. Return a data "
                "frame whose columns are the actions, or list them in the function's attribute classes_."
            )
        else:
            self.note = f"The columns of {self.name} were taken to be {listing(actions)}, in that order."
        if width != len(set(actions)):
            raise InputError(
                f"{self.name} returned {width} columns. Return one for each of {listing(actions)}, in that order."
            )
        return list(actions)
