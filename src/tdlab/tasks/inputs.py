"""Check the arrays that define a task."""

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.arrays import Flags, Floats, Matrix, as_dense
from tdlab.checks import MatrixLike
from tdlab.errors import InputError
from tdlab.tasks.outcomes import Outcomes

MOST_STATES_OR_FEATURES = 10_000
MOST_NUMBERS_RETURNED = 10**9


def require_size(name: str, size: int) -> None:
    if size > MOST_STATES_OR_FEATURES:
        raise InputError(
            f"The task has {size:,} {name}, but exact analysis takes at most {MOST_STATES_OR_FEATURES:,}. "
            "Merge some, or learn from samples instead."
        )


def step_count(steps: int, numbers_per_step: float, least: int) -> int:
    most = int(MOST_NUMBERS_RETURNED / numbers_per_step)
    if checks.count("steps", steps, least) > most:
        raise InputError(f"{steps:,} steps are too many to hold in memory. Ask for {most:,} or fewer.")
    return int(steps)


def shaped(name: str, array: Floats, *shapes: tuple[int, ...]) -> Floats:
    if array.shape not in shapes:
        wanted = " or ".join(f"shape {shape}" if shape else "one number" for shape in shapes)
        raise InputError(f"{name} has shape {array.shape}, but this task needs {wanted}.")
    return array


def vector(name: str, values: ArrayLike, size: int) -> Floats:
    return shaped(name, checks.bounded_array(name, values), (size,))


def normalized(name: str, probabilities: Floats, used: Flags | bool = True) -> Floats:
    """`probabilities` with rounding taken out of the sums along the last axis, which must be 1 if used."""
    sums = probabilities.sum(axis=-1)
    wrong = used & (np.abs(sums - 1) > 1e-6)
    if wrong.any():
        place = np.unravel_index(wrong.argmax(), wrong.shape)
        where = f"{name}[{', '.join(map(str, place))}]" if place else name
        raise InputError(f"{where} sums to {sums[place]:.8g}, but probabilities must sum to 1. Correct them.")
    return np.asarray(probabilities / np.where(sums > 0, sums, 1)[..., None])


def policy(name: str, values: ArrayLike, terminal: Flags, actions: int) -> Floats:
    shape = (len(terminal), actions)
    array = shaped(name, checks.bounded_array(name, values, 0, 1), shape, (actions,))
    return normalized(name, np.broadcast_to(array, shape), ~terminal)


def mask(name: str, values: ArrayLike, states: int) -> Flags:
    return checks.flags(name, vector(f"{name} (a mask over states)", values, states))


def terminal_mask(values: ArrayLike | None, states: int) -> Flags:
    terminal = np.zeros(states, dtype=bool) if values is None else mask("terminal", values, states)
    if terminal.all():
        raise InputError("Every state is terminal. Leave at least one in which an episode can start.")
    return terminal


def active_shares(distribution: Floats, active: Flags) -> Floats:
    if not distribution[active].any():
        raise InputError("In the long run, the behaviour visits no active state. Change active or behavior.")
    return np.asarray(distribution * active / distribution[active].sum())


def start_distribution(values: ArrayLike | None, terminal: Flags) -> Floats:
    if values is None:
        return np.asarray(~terminal / np.sum(~terminal))
    name = "start (a probability for each state)"
    start = shaped(name, checks.bounded_array("start", values, 0), terminal.shape)
    if start[terminal].any():
        state = np.flatnonzero(start * terminal)[0]
        raise InputError(f"start[{state}] is above 0, but that state is terminal. Start elsewhere.")
    return normalized("start", start)


def features(values: MatrixLike, blank: Flags) -> Floats:
    """A dense float64 copy, with zeros for the `blank` states."""
    matrix: Matrix = checks.feature_matrix("features", values)
    if matrix.shape[0] != len(blank):
        raise InputError(f"features has {matrix.shape[0]} rows, but needs one for each of the {len(blank)} states.")
    require_size("features", matrix.shape[1])
    return np.where(blank[:, None], 0.0, checks.bounded_array("features", as_dense(matrix)))


def transition_array(values: ArrayLike) -> Floats:
    array = checks.bounded_array("transitions", values, 0)
    if array.ndim != 3 or array.shape[0] != array.shape[2] or not array.size:
        raise InputError(
            f"transitions has shape {array.shape}, but must be indexed [state, action, next state]. "
            "For a chain P with no actions, pass P[:, None, :]."
        )
    return array


def outcomes(transitions: Floats, rewards: ArrayLike, discount: ArrayLike, terminal: Flags, taken: Flags) -> Outcomes:
    """The outcomes of the [state, action] pairs in `taken`; other rows of `transitions` may hold anything."""
    shape = transitions.shape
    reward = shaped("rewards", checks.bounded_array("rewards", rewards), shape[:2], shape)
    discounts = shaped("discount", checks.bounded_array("discount", discount, 0, 1), (), shape)
    transitions = normalized("transitions", transitions, taken)
    state, action, next_state = places = np.nonzero((transitions > 0) & taken[..., None])
    return Outcomes(
        state,
        action,
        next_state,
        transitions[places],
        np.broadcast_to(np.atleast_3d(reward), shape)[places],
        np.broadcast_to(discounts, shape)[places],
        terminal[next_state],
    )


def require_coverage(target: Floats, behavior: Floats, reachable: Flags) -> None:
    uncovered = np.argwhere((target > 0) & (behavior == 0) & reachable[:, None])
    if len(uncovered):
        state, action = uncovered[0]
        raise InputError(
            f"The target policy takes action {action} in state {state}, but the behaviour never does, so "
            "its experience can't show the target's values. Give that action some probability in behavior."
        )
