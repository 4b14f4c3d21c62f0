"""Every episode of a small off-policy MDP, weighted by its probability, against the matrix formulas."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import small_task

import tdlab as td
from tdlab.checking import mean_update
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
    known = (X[s], R[s, a, n], X[n], GAMMA[s, a, n], TARGET[s, a] / BEHAVIOR[s, a], n == STATES - 1)
    return td.Transitions(*known, target_probabilities=TARGET[s, a])


def whole_task():
    terminal, start = np.eye(STATES, dtype=bool)[[-1, 0]]
    return td.Task(P, R, X, TARGET, BEHAVIOR, GAMMA, start=start * 1.0, terminal=terminal)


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


def summed_updates(rule, data, decay, parameter=0.0):
    z, y, incoming, memory, totals = np.zeros(FEATURES), np.zeros(FEATURES), 0.0, 0.0, np.zeros((2, FEATURES))
    columns = (data.rewards, data.continuation, data.ratios, data.target_probabilities)
    for x, next_x, reward, discount, ratio, chance in zip(data.features, data.next_features, *columns, strict=True):
        change, y = W @ (discount * next_x - x), incoming * decay * y + x
        step = Step(reward + change, ratio, discount, incoming, decay, decay, chance, 1, ratio, memory, parameter, 1, 1)
        dot = Dots(W @ x, change, H @ x, H @ z, H @ y, *[np.nan] * 5)
        trace = rule.trace(step, dot)
        z, incoming, memory = trace.decay * z + trace.gain * x, discount, trace.memory
        moves = rule.update(step, dot._replace(h_z=H @ z))
        moves = moves if isinstance(moves, Update) else Update(moves, (0, 0, 0))
        totals += np.array(moves[:2]) @ [z, x, next_x] - np.outer([0, moves.h_shrink], H)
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
@pytest.mark.parametrize(("method", "like"), [(td.LSTD, "td"), (td.EmphaticLSTD, "etd")])
def test_least_squares_on_every_episode_is_the_tasks_fixed_point(method, like, decay):
    weighted = []
    for chance, steps in episodes():
        data = as_data(steps).scaled(np.full(FEATURES, chance**0.5))
        weighted.append(td.Transitions(**data.arrays() | {"rewards": data.rewards * chance**0.5}))
    learnt = method(decay).fit(td.Transitions.concatenate(weighted)).weights
    assert_allclose(learnt, whole_task().fixed_point(decay, method=like), rtol=0, atol=1e-12)


FAMILY = [
    (td.TDRC, {"regularization": 0.7}),
    (td.HTD, {}),
    (td.ETD, {}),
    (td.ETDBeta, {"follow_on_decay": 0.3}),
    (td.VTrace, {}),
    (td.VTrace, {"ratio_limit": 1.1}),
    (td.TreeBackup, {}),
    (td.ABTD, {"xi_zero": 1.2, "xi_max": 3}),
]


@pytest.mark.parametrize("decay", [0, 0.3, 0.7, 1])
@pytest.mark.parametrize(("method", "settings"), FAMILY)
def test_every_episode_agrees_with_the_task_and_with_check_rule(method, settings, decay):
    learner, task = method(trace_decay=decay, **settings), whole_task()
    total = sum(p * summed_updates(method.rule, as_data(steps), decay, learner.parameter()) for p, steps in episodes())
    mean = total / sum(chance * len(steps) for chance, steps in episodes())
    assert_allclose(mean, task.expected_update(method.name, W, H, decay, **settings), rtol=0, atol=1e-12)
    assert_allclose(mean, mean_update(learner, task, W, H), rtol=0, atol=1e-12)


@pytest.mark.parametrize("episodic", [False, True])
@pytest.mark.parametrize(
    ("learner", "like"),
    [
        *((method(trace_decay=0.8, **settings), None) for method, settings in FAMILY),
        (td.TDRC(trace_decay=0.8), None),
        (td.GTD2008(), None),
        (td.DoubleSampledResidualGradient(), None),
        (td.ProximalGTD2(trace_decay=0.8), "gtd2"),
        (td.TDC(trace_decay=0.8, published=True), None),
        (td.GTD2(trace_decay=0.8, published=True), None),
    ],
)
def test_mean_update_on_tasks_with_loops(learner, like, episodic):
    report = td.check_rule(learner, small_task(1, episodic), like, engines=())
    assert report.gaps["mean update"] < 1e-12


def test_true_online_td_has_tds_mean_for_small_steps():
    report = td.check_rule(td.TrueOnlineTD, small_task(1, episodic=True, on_policy=True), "td", engines=())
    assert report.gaps["mean update"] < 1e-12


@pytest.mark.parametrize("decay", [0, 0.7])
def test_gq_is_tdc_on_the_chain_of_states_and_actions(decay):
    x = np.random.default_rng(0).normal(size=(STATES, ACTIONS, FEATURES))
    mean, visits = 0, np.zeros((STATES, ACTIONS))
    for chance, steps in episodes():
        s, a, n = np.array(steps).T
        features = {"features": x[s, a], "next_features": np.einsum("na,naf->nf", TARGET[n], x[n])}
        mean += chance * summed_updates(td.GQ.rule, td.Transitions(**as_data(steps).arrays() | features), decay)
        visits[s, a] += chance
    x, identity = x.reshape(-1, FEATURES), np.eye(STATES * ACTIONS)
    chain = np.einsum("san,nb->sanb", P * GAMMA, TARGET).reshape(identity.shape)
    left = x.T * visits.ravel() @ np.linalg.inv(identity - decay * chain)
    a, c = left @ (identity - chain) @ x, x.T * visits.ravel() @ x
    error = left @ (P * R).sum(axis=2).ravel() - a @ W
    assert_allclose(mean, [error + (a.T - c) @ H, error - c @ H], rtol=0, atol=1e-12)
