"""Exact answers against their definitions, on random tasks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

import tdlab as td
from tdlab.tasks.methods import METHODS

WEIGHTS, SECONDARY = np.array([0.3, -1.2, 0.7]), np.array([0.5, 0.2, -0.4])


def test_distribution_and_values_are_the_limits_of_iteration(problem):
    task, live = td.Task(**problem), ~problem["terminal"]
    flow = np.einsum("sa,sat->st", problem["behavior"], problem["transitions"]) * live
    visits, values = np.zeros(6), np.zeros(6)
    for _ in range(1000):
        visits = problem["start"] + visits @ flow
        returns = problem["rewards"] + problem["discount"] * values
        values = live * np.einsum("sa,sat,sat->s", problem["target"], problem["transitions"], returns)
    assert_allclose(task.state_distribution(), visits / visits.sum(), atol=1e-13)
    assert_allclose(task.true_values(), values, atol=1e-13)


def test_projected_bellman_error_is_the_projection_of_the_residuals(problem):
    task = td.Task(**problem)
    X, d = task.features, task.state_distribution()
    projection = X @ np.linalg.inv(X.T * d @ X) @ X.T * d
    returns = problem["rewards"] + problem["discount"] * (X @ WEIGHTS)
    residuals = np.einsum("sa,sat,sat->s", problem["target"], problem["transitions"], returns) - X @ WEIGHTS
    assert_allclose(task.projection(), projection, atol=1e-13)
    assert_allclose(task.bellman_error(WEIGHTS), d @ residuals**2)
    assert_allclose(task.projected_bellman_error(WEIGHTS), d @ (projection @ residuals) ** 2)
    assert_allclose(task.expected_update_norm(WEIGHTS), np.sum((X.T * d @ residuals) ** 2))


@pytest.mark.parametrize("trace_decay", [0, 0.6, 1])
def test_gradient_methods_descend_the_projected_bellman_error(problem, trace_decay):
    task = td.Task(**problem)
    gradient = approx_fprime(WEIGHTS, task.projected_bellman_error, 1e-7, trace_decay)
    assert_allclose(task.projected_bellman_gradient(WEIGHTS, trace_decay), gradient, atol=1e-5)
    settled = task.secondary_weights(WEIGHTS, trace_decay)
    for method in "gtd2", "tdc":
        primary, secondary = task.expected_update(method, WEIGHTS, settled, trace_decay)
        assert_allclose(primary, -gradient / 2, atol=1e-5)
        assert_allclose(secondary, 0, atol=1e-13)


@pytest.mark.parametrize(
    ("method", "error"),
    [
        ("gradient-mc", "value_error"),
        ("residual-gradient", "td_error"),
        ("double-sampled-residual-gradient", "bellman_error"),
    ],
)
def test_true_gradient_methods_descend_their_errors(problem, method, error):
    task = td.Task(**problem)
    primary, secondary = task.expected_update(method, WEIGHTS, SECONDARY)
    assert_allclose(primary, -approx_fprime(WEIGHTS, getattr(task, error), 1e-7) / 2, atol=1e-5)
    assert not secondary.any()


def test_a_full_trace_gives_the_best_weights(problem):
    task = td.Task(**problem)
    assert_allclose(task.fixed_point(trace_decay=1), task.best_weights())


@pytest.mark.parametrize("method", METHODS)
def test_expected_learning_reaches_the_fixed_point(method):
    task = td.tasks.random_walk_5("dependent", off_policy=True, discount=0.8)
    path = task.expected_learning(method, 5000, 0.5, initial_weights=WEIGHTS)
    assert_allclose(path.history[0], WEIGHTS)
    assert_allclose(path.weights, task.fixed_point(method=method), atol=1e-9)
    with pytest.raises(td.DivergenceError, match="smaller step sizes"):
        task.expected_learning(method, 5000, 100)


@pytest.mark.parametrize("trace_decay", [0, 0.5])
def test_the_on_policy_bound_holds(problem, trace_decay):
    task = td.Task(**problem | {"behavior": problem["target"], "discount": 0.9, "terminal": None})
    contraction = {0: 0.9, 0.5: 9 / 11}[trace_decay]
    bound = task.error_bound(trace_decay)
    assert_allclose(bound, task.value_error(task.best_weights()) / (1 - contraction**2))
    assert task.value_error(task.fixed_point(trace_decay)) <= bound


@pytest.mark.parametrize(("discount", "ratio"), [(0.5, 1.3333), (0.9, 5.263), (0.99, 50.25)])
def test_the_on_policy_bound_is_attained(discount, ratio):
    # Two states that swap, with a feature whose correlation from one step to the next is the discount.
    angle = np.arcsin(discount) / 2
    swap, features = np.eye(2)[::-1, None], [[np.cos(angle)], [np.sin(angle)]]
    task = td.Task(swap, [[1], [0]], features, [1], [1], discount)
    assert_allclose(task.value_error(task.fixed_point()), task.error_bound())
    assert_allclose(task.error_bound() / task.value_error(task.best_weights()), ratio, rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-100, 1e100, np.array([1e-9, 1, 1e9])])
def test_answers_ignore_the_units_of_features(problem, scale):
    task, scaled = td.Task(**problem), td.Task(**problem | {"features": problem["features"] * scale})
    assert scaled.rank == 3
    assert_allclose(scaled.fixed_point(0.5) * scale, task.fixed_point(0.5))
    assert_allclose(scaled.secondary_weights(WEIGHTS / scale) * scale, task.secondary_weights(WEIGHTS))
    assert_allclose(scaled.projected_bellman_error(WEIGHTS / scale), task.projected_bellman_error(WEIGHTS))


@pytest.mark.parametrize("scale", [1, np.array([1e-9, 1, 1e9]), np.array([1e9, 1, 1e-9])])
def test_redundant_features_change_no_value_and_give_the_shortest_weights(problem, scale):
    features = problem["features"] * scale
    redundant = np.column_stack([features, 2 * features[:, 0], np.zeros(6)])
    a, b, c = td.Task(**problem | {"features": features}).fixed_point()
    task = td.Task(**problem | {"features": redundant})
    assert task.rank == 3
    assert_allclose(task.fixed_point(), [a / 5, b, c, 2 * a / 5, 0])


def test_stability_matches_the_eigenvalues_at_any_scale():
    rng, verdicts = np.random.default_rng(0), set()
    choose_next = np.tile(np.eye(6), (6, 1, 1))
    for _ in range(40):
        features, target, behavior = rng.random((6, 3)), rng.dirichlet([0.1] * 6, 6), rng.dirichlet([1] * 6)
        A, _, C = td.Task(choose_next, np.eye(6), features, target, behavior, 0.99).matrices()
        for method, matrix in [("td", A), ("tdc", np.block([[A, C - A.T], [A / 100, C / 100]]))]:
            stable = np.linalg.eigvals(matrix).real.min() > 0
            verdicts.add((method, stable))
            for scale in 1e-30, 1, 1e30:
                task = td.Task(choose_next, np.eye(6), features * scale, target, behavior, 0.99)
                assert task.is_stable(method, step_size_ratio=0.01) == stable
                assert task.is_stable("gtd2", step_size_ratio=0.01)
    assert len(verdicts) == 4


def test_a_large_stable_feature_does_not_hide_a_small_unstable_one():
    # Two separate copies of w→2w, of which only the second has a discount that makes TD diverge.
    transitions = np.eye(4)[[[0, 1], [0, 1], [2, 3], [2, 3]]]
    discount = np.broadcast_to([0.5, 0.5, 0.9, 0.9], (4, 2, 4))
    features = np.kron(np.diag([1e6, 1e-6]), [[1], [2]])
    task = td.Task(transitions, np.zeros((4, 2)), features, [0, 1], [0.5, 0.5], discount, [0.25] * 4)
    assert not task.is_stable("td")


def test_each_state_has_a_bellman_error_even_if_unvisited():
    task = td.Task(np.eye(3)[[1, 2, 1]][:, None], [[1], [2], [3]], [[1], [2], [4]], [1], [1], 0.5)
    assert task.state_distribution()[0] == 0
    assert task.bellman_residuals([1]).tolist() == [1 + 1 - 1, 2 + 2 - 2, 3 + 1 - 4]


@pytest.mark.parametrize("method", ["td", "tdc"])
def test_the_flow_is_the_limit_of_small_steps(method):
    task = td.tasks.random_mdp()
    times, history = task.expected_flow(method, 0.5, step_size_ratio=3)
    size = times[60] / 5000
    stepped = task.expected_learning(method, 5000, size, 3 * size, trace_decay=0.5)
    np.testing.assert_allclose(history[60], stepped.weights, atol=1e-4)


def test_a_flow_that_diverges_ends_early():
    times, history = td.tasks.w_to_2w().expected_flow("td")
    np.testing.assert_allclose(history[:, 0], np.exp(0.2 * times), rtol=1e-9)
    assert 1e9 < history[-1, 0] <= 1e12
