"""The off-policy family's matrix formulas, against every episode of a small task and against each other."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tdlab as td
from tdlab.tasks.analysis import analyze

W, H, DECAY = np.array([0.3, -1.2, 0.7]), np.array([0.5, 0.2, -0.4]), 0.7


@pytest.fixture
def finite(problem):
    """States only rise, so there are few episodes."""
    rising = problem["transitions"] * np.triu(np.ones((6, 6)), 1)[:, None]
    rising[5] = np.eye(6)[5]
    return problem | {"transitions": rising / rising.sum(axis=2, keepdims=True)}


def mean_update(problem, update, cut=None, follow_on_decay=None):
    """The mean of `update` per step, over every episode. The trace decays by γ times `cut` of the step before."""
    total, steps = 0, 0
    pending = [(state, share, np.zeros(3), np.zeros(3), 0) for state, share in enumerate(problem["start"]) if share]
    while pending:
        state, share, carried, plain, follow_on = pending.pop()
        x = problem["features"][state]
        emphasis = DECAY + (1 - DECAY) * (1 + follow_on) if follow_on_decay else 1
        u, y = carried + emphasis * x, plain + x
        for action, reached in itertools.product(range(2), range(state + 1, 6)):
            pi, b, place = (
                problem["target"][state, action],
                problem["behavior"][state, action],
                (state, action, reached),
            )
            weight, discount = share * b * problem["transitions"][place], problem["discount"][place] * (reached < 5)
            change = x - discount * problem["features"][reached]
            total = total + weight * update(pi / b, problem["rewards"][place] - change @ W, u, y, change)
            steps += weight
            if reached < 5:
                decay = cut(pi, b) if cut else DECAY * pi / b
                onward = follow_on_decay(discount) * pi / b * (1 + follow_on) if follow_on_decay else 0
                pending.append((reached, weight, discount * decay * u, discount * DECAY * y, onward))
    return total / steps


@pytest.mark.parametrize(
    ("method", "settings", "traces"),
    [
        ("td", {}, {}),
        ("etd", {}, {"follow_on_decay": lambda discount: discount}),
        ("etd-beta", {"follow_on_decay": 0.3}, {"follow_on_decay": lambda discount: 0.3}),
        ("v-trace", {}, {"cut": lambda pi, b: DECAY * min(1, pi / b)}),
        ("v-trace", {"ratio_limit": 1.1}, {"cut": lambda pi, b: DECAY * min(1, pi / b)}),
        ("tree-backup", {}, {"cut": lambda pi, b: DECAY * pi}),
        ("abtd", {"xi_max": 3}, {"cut": lambda pi, b: pi * min(2 * DECAY + (2 * DECAY - 1), 1 / max(pi, b))}),
    ],
)
def test_one_vector_methods(finite, method, settings, traces):
    limit = settings.get("ratio_limit", np.inf)
    expected = mean_update(finite, lambda ratio, error, u, y, change: min(ratio, limit) * error * u, **traces)
    assert_allclose(td.Task(**finite).expected_update(method, W, None, DECAY, **settings)[0], expected)


def test_htd(finite):
    def update(ratio, error, u, y, change):
        z = ratio * u
        return np.array([error * z + (z - y) @ H * change, error * z - y @ H * change])

    assert_allclose(td.Task(**finite).expected_update("htd", W, H, DECAY), mean_update(finite, update))


def test_identities(problem):
    task = td.Task(**problem)
    (A, b, C), (primary, secondary) = task.matrices(), task.expected_update("tdc", W, H)
    assert_allclose(task.expected_update("tdrc", W, H), [primary, secondary - np.trace(C) * H])
    assert_allclose(task.expected_update("tdrc", W, H, regularization=0), [primary, secondary])
    assert_allclose(task.expected_update("gtd-2008", W, H), [A.T @ H, b - A @ W - H])
    assert_allclose(task.expected_update("lspe", W)[0], np.linalg.solve(C, b - A @ W))
    assert_allclose(task.fixed_point(method="n-step-td", n=1), task.fixed_point())
    assert_allclose(task.fixed_point(method="n-step-td", n=200), task.best_weights())
    with pytest.raises(td.InputError, match="It has regularization"):
        task.is_stable("tdrc", beta=1)


def test_clipping_the_leading_ratio_evaluates_another_policy():
    walk = td.tasks.random_walk_5(off_policy=True)
    assert round(walk.fixed_point(method="v-trace", ratio_limit=1)[2], 3) == 0.323


def test_stability_matches_the_eigenvalues_at_any_scale():
    rng, verdicts = np.random.default_rng(1), set()
    choose_next = np.tile(np.eye(6), (6, 1, 1))
    for _ in range(25):
        features, target, behavior = rng.random((6, 3)), rng.dirichlet([0.1] * 6, 6), rng.dirichlet([1] * 6)
        A, _, C = td.Task(choose_next, np.eye(6), features, target, behavior, 0.99).matrices()
        tdrc = np.block([[A, C - A.T], [A, C + np.trace(C) * np.eye(3)]])
        for method, matrix in [("tdrc", tdrc), ("lspe", np.linalg.solve(C, A))]:
            stable = np.linalg.eigvals(matrix).real.min() > 0
            verdicts.add((method, stable))
            for scale in 1e-30, 1, 1e30:
                task = td.Task(choose_next, np.eye(6), features * scale, target, behavior, 0.99)
                assert task.is_stable(method) == stable
                assert task.is_stable("gtd-2008")
                assert task.is_stable("etd")
    assert len(verdicts) == 4


@pytest.mark.parametrize("ratio", [0.01, 1, 100])
def test_tdrc_fails_on_w_to_2w_whatever_the_step_sizes(ratio):
    report = analyze(td.tasks.w_to_2w(), step_size_ratio=ratio, regularization=1)
    assert report.stable["tdrc"] is False
    assert any("odd number of real eigenvalues" in note and "-0.2" in note for note in report.notes)
    assert analyze(td.tasks.w_to_2w(), regularization=0.1).stable["tdrc"]


def test_tdrc_survives_bairds_problem_only_if_its_regularization_follows_the_features():
    baird = td.tasks.baird()
    moves = np.tile([[1 / 6] * 6 + [0], [0] * 6 + [1]], (7, 1, 1))
    small = td.Task(moves, np.zeros((7, 2)), baird.features / 10, baird.target, baird.behavior, 0.99)
    assert baird.is_stable("tdrc", regularization=1)
    assert not small.is_stable("tdrc", regularization=1)
    assert small.is_stable("tdrc") == baird.is_stable("tdrc")
