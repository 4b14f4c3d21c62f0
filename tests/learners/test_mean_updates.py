"""Every episode of a small off-policy MDP, weighted by its probability, against the matrix formulas."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tdlab as td
from tdlab.rules import Dots, Step, Update

STATES, ACTIONS, FEATURES = 5, 2, 3
rng = np.random.default_rng(7)
# States only lead on to later ones, so there are finitely many episodes. The last state is terminal.
P = rng.random((STATES, ACTIONS, STATES)) * np.triu(np.ones((STATES, STATES)), 1)[:, None]
P[-1, :, -1] = 1
P /= P.sum(axis=2, keepdims=True)
R, GAMMA = rng.normal(size=P.shape), rng.uniform(0.5, 1, P.shape)
GAMMA[:, :, -1] = 0
TARGET, BEHAVIOR = rng.dirichlet([2, 2], (2, STATES))
X = rng.normal(size=(STATES, FEATURES))
W, H = rng.normal(size=(2, FEATURES))


def episodes(state=0):
    if state == STATES - 1:
        yield 1.0, []
        return
    for action, successor in itertools.product(range(ACTIONS), range(state + 1, STATES)):
        for chance, rest in episodes(successor):
            yield (
                chance * BEHAVIOR[state, action] * P[state, action, successor],
                [(state, action, successor), *rest],
            )


def as_data(episode):
    s, a, n = np.array(episode).T
    return td.Transitions(X[s], R[s, a, n], X[n], GAMMA[s, a, n], TARGET[s, a] / BEHAVIOR[s, a], n == STATES - 1)


def formulas(method, decay):
    """The expected sum of an episode's updates to w and h."""
    live = slice(0, STATES - 1)
    flow = np.einsum("sa,san->sn", BEHAVIOR, P)[live, live]
    visits = np.linalg.solve(np.eye(STATES - 1) - flow.T, np.eye(STATES - 1)[0])
    discounted = np.einsum("sa,san->sn", TARGET, P * GAMMA)[live, live]
    reward, x, identity = np.einsum("sa,san->s", TARGET, P * R)[live], X[live], np.eye(STATES - 1)
    left = x.T * visits @ np.linalg.inv(identity - decay * discounted)
    a, c = left @ (identity - discounted) @ x, x.T * visits @ x
    error = left @ reward - a @ W
    gaps = X[:, None, None] - GAMMA[..., None] * X
    residual = np.einsum("s,sa,san,sanf->f", np.append(visits, 0), TARGET, P * (R - gaps @ W), gaps)
    to_w = {"td": error, "gtd2": a.T @ H, "tdc": error + (a.T - c) @ H, "residual-gradient": residual}
    return to_w[method], error - c @ H


def summed_updates(rule, data, decay):
    z, incoming, totals = np.zeros(FEATURES), 0.0, np.zeros((2, FEATURES))
    for x, reward, next_x, discount, ratio in zip(
        data.features, data.rewards, data.next_features, data.continuation, data.ratios, strict=True
    ):
        change = W @ (discount * next_x - x)
        step = Step(reward + change, ratio, discount, incoming, decay, decay, np.nan, 1.0, ratio, 0.0, 0.0, 1.0, 1.0)
        dot = Dots(W @ x, change, H @ x, H @ z, *[np.nan] * 5)
        trace = rule.trace(step, dot)
        z, incoming = trace.decay * z + trace.gain * x, discount
        moves = rule.update(step, dot._replace(h_z=H @ z))
        totals += np.array(moves[:2] if isinstance(moves, Update) else [moves, (0, 0, 0)]) @ [z, x, next_x]
    return totals


@pytest.mark.parametrize("decay", [0, 0.7, 1])
@pytest.mark.parametrize("method", [td.TD, td.GTD2, td.TDC, td.ResidualGradient])
def test_mean_update_is_the_matrix_formula(method, decay):
    mean = sum(chance * summed_updates(method.rule, as_data(steps), decay) for chance, steps in episodes())
    to_w, to_h = formulas(method.name, decay)
    assert_allclose(mean[0], to_w, rtol=0, atol=1e-12)
    assert_allclose(mean[1], to_h * method.rule.secondary, rtol=0, atol=1e-12)


def test_monte_carlo_moves_toward_the_true_values_in_the_mean():
    def summed(data):
        """Each row's update from the same weights: the only step that isn't zero is the first."""
        learners = (td.GradientMC(lambda t: float(t == 0), initial_weights=W) for _ in range(len(data)))
        return sum(learner.fit(data[t:]).weights - W for t, learner in enumerate(learners))

    mean = sum(chance * summed(as_data(steps)) for chance, steps in episodes())
    assert_allclose(mean, formulas("td", 1)[0], rtol=0, atol=1e-12)


@pytest.mark.parametrize("decay", [0, 0.7])
def test_least_squares_on_every_episode_is_the_tasks_fixed_point(decay):
    weighted = []
    for chance, steps in episodes():
        data = as_data(steps).scaled(np.full(FEATURES, chance**0.5))
        weighted.append(td.Transitions(**data.arrays() | {"rewards": data.rewards * chance**0.5}))
    terminal, start = np.eye(STATES, dtype=bool)[[-1, 0]]
    task = td.Task(P, R, X, TARGET, BEHAVIOR, GAMMA, start=start * 1.0, terminal=terminal)
    learnt = td.LSTD(decay).fit(td.Transitions.concatenate(weighted)).weights
    assert_allclose(learnt, task.fixed_point(decay), rtol=0, atol=1e-12)
