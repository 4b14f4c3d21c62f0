"""Known answers, each to the digits given. Most are from Sutton and Barto, chapters 9 and 11."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy.optimize import minimize

import tdlab as td


def root_error(task, weights):
    return task.value_error(weights) ** 0.5


def test_baird_matrices_and_initial_errors():
    task = td.tasks.baird()
    assert task.state_distribution() == approx(1 / 7)
    assert task.rank == 7
    assert root_error(task, task.initial_weights) == approx(5.31843, abs=5e-6)
    assert task.projected_bellman_error(task.initial_weights) ** 0.5 == approx(8.22141, abs=5e-6)
    eigenvalues = np.sort(np.linalg.eigvals(task.matrices().A).real)
    assert eigenvalues == approx([-0.23925, -0.02218, 0] + [4 / 7] * 5, abs=5e-6)


def test_td_diverges_on_baird():
    task = td.tasks.baird()
    assert task.expected_learning("td", 1000, 0.01).weights == approx([114.43372] * 6 + [6.85003, 335.00121], abs=5e-6)
    with pytest.raises(td.DivergenceError, match="unstable"):
        task.expected_learning("td", 20_000, 0.01)


def test_tdc_on_baird_has_little_projected_error_and_much_value_error():
    task = td.tasks.baird()
    weights = task.expected_learning("tdc", 1000, 0.005, 0.05).weights
    assert weights == approx([2.13531] * 6 + [6.62805, -2.33796], abs=5e-6)
    assert root_error(task, weights) == approx(1.93546, abs=5e-6)
    assert task.projected_bellman_error(weights) ** 0.5 == approx(0.007379, abs=5e-7)


def test_stability_on_baird():
    task = td.tasks.baird()
    assert not task.is_stable("td")
    assert not task.is_stable("tdc", step_size_ratio=0.1)
    assert task.is_stable("tdc", step_size_ratio=10)
    assert task.is_stable("gtd2", step_size_ratio=0.1)
    assert task.is_stable("td", trace_decay=1)


def test_boyan_is_exactly_representable():
    task = td.tasks.boyan()
    assert task.true_values() == approx(-2 * np.arange(12, -1, -1))
    assert task.fixed_point() == approx([-24, -16, -8, 0])


def test_boyan_as_in_dann_neumann_and_peters():
    # Fourteen states. The last loops on itself for 14 steps an episode: only the behaviour restarts.
    transitions = np.zeros((14, 2, 14))
    transitions[:, 0] = (np.eye(14, k=1) + np.eye(14, k=2)) / 2
    transitions[12:, 0, 13] = transitions[:, 1, 0] = 1
    rewards = np.tile([-3] * 12 + [-2, 0], (2, 1)).T
    features = np.maximum(0, 1 - np.abs(np.arange(14)[:, None] * 3 / 13 - np.arange(4)))
    task = td.Task(transitions, rewards, features, [1, 0], [[1, 0]] * 13 + [[13 / 14, 1 / 14]], 0.95)
    assert task.true_values()[0] == approx(-21.47941, abs=5e-6)
    least_bellman_error = minimize(task.bellman_error, np.zeros(4), tol=1e-10).x
    solutions = task.fixed_point(method="residual-gradient"), least_bellman_error, task.fixed_point()
    assert [root_error(task, weights) for weights in solutions] == approx([1.934, 0.044, 0.095], abs=5e-4)


def test_five_state_walk():
    task = td.tasks.random_walk_5("dependent")
    assert task.state_distribution()[:5] == approx(np.array([1, 2, 3, 2, 1]) / 9)
    assert task.true_values()[:5] == approx(np.arange(1, 6) / 6)
    assert task.fixed_point() == approx([0.01104, 0.07862, 0.54333], abs=5e-6)
    assert td.tasks.random_walk_5("inverted").features[:5] == approx((1 - np.eye(5)) / 2)


def test_five_state_walk_off_policy():
    task = td.tasks.random_walk_5("dependent", off_policy=True)
    assert task.true_values()[:5] == approx([-0.26917, 0.21805, 0.54286, 0.75940, 0.90376], abs=5e-6)
    assert task.fixed_point() == approx([-0.18755, 0.32498, 0.71920], abs=5e-6)
    assert root_error(task, task.fixed_point()) == approx(0.09299, abs=5e-6)
    assert root_error(task, task.best_weights()) == approx(0.06977, abs=5e-6)


def test_nineteen_state_walk():
    assert td.tasks.random_walk_19().true_values()[:19] == approx(np.arange(-9, 10) / 10)


def test_thousand_state_walk():
    task = td.tasks.random_walk_1000()
    percentages, values = 100 * task.state_distribution(), task.true_values()[:1000]
    assert percentages[[499, 500]] == approx([1.3692, 0.1726], abs=5e-5)
    assert percentages[0] == approx(0.01471, abs=5e-6)
    assert values[-1] == approx(0.92196, abs=5e-6)
    assert np.sqrt(np.mean(values**2)) == approx(0.5435, abs=5e-5)
    monte_carlo = [-83005, -65164, -46614, -27907, -8669, 9282, 27910, 46614, 65164, 83005]
    bootstrapped = [-69322, -48051, -30333, -14583, -94, 12238, 24972, 38806, 54369, 73053]
    assert 1e5 * task.best_weights() == approx(monte_carlo, abs=0.5)
    assert 1e5 * task.fixed_point() == approx(bootstrapped, abs=0.5)
    assert root_error(task, task.best_weights()) == approx(0.05438, abs=5e-6)
    assert root_error(task, task.fixed_point()) == approx(0.11674, abs=5e-6)
    # With zero weights, δ² is 1 on the last step of an episode and 0 on the others.
    assert 1 / task.td_error(np.zeros(10)) == approx(83.152, abs=5e-4)


@pytest.mark.parametrize("discount", [0.5, 0.83, 0.84, 0.9])
def test_w_to_2w(discount):
    task = td.tasks.w_to_2w(discount)
    A, _, C = task.matrices()
    assert (A.item(), C.item()) == approx(((5 - 6 * discount) / 2, 2.5))
    assert task.is_stable("td") == (discount < 5 / 6)


@pytest.mark.parametrize("build", [td.tasks.a_split, td.tasks.a_presplit])
def test_residual_gradient_misses_the_values_that_td_finds(build):
    assert build().fixed_point() == approx([1 / 2, 1, 0])
    assert build().fixed_point(method="residual-gradient") == approx([1 / 2, 3 / 4, 1 / 4])


def test_the_wrong_values_have_less_error_of_the_wrong_kind():
    right, wrong = [1 / 2, 1, 0], [1 / 2, 3 / 4, 1 / 4]
    split, presplit = td.tasks.a_split(), td.tasks.a_presplit()
    assert (split.td_error(right), split.td_error(wrong)) == approx((1 / 8, 1 / 16))
    assert (split.bellman_error(right), split.bellman_error(wrong)) == approx((0, 1 / 32))
    assert minimize(presplit.bellman_error, right).x == approx(wrong, abs=1e-4)


@pytest.mark.parametrize(("share", "error", "digit"), [(0.5, 0.00123, 1e-5), (0.7, 0.3162, 1e-4), (0.711, 9.6, 1e-3)])
def test_kolter(share, error, digit):
    task = td.tasks.kolter(share)
    assert task.true_values() == approx([1, 1.05])
    assert root_error(task, task.fixed_point()) == approx(error, abs=digit / 2)


def test_off_policy_error_is_not_bounded_by_the_best():
    task = td.tasks.kolter(0.7)
    assert root_error(task, task.best_weights()) == approx(0.00045, abs=5e-6)
    assert task.value_error(task.fixed_point()) / task.value_error(task.best_weights()) == approx(4.9e5, abs=5e3)


def test_kolter_has_no_fixed_point_at_its_pole():
    first, second = (td.tasks.kolter(share).matrices().A.item() for share in (0.25, 0.75))
    pole = 0.25 + 0.5 * first / (first - second)
    assert pole == approx(0.711397, abs=5e-7)
    task = td.tasks.kolter(pole)
    with pytest.raises(td.InputError, match="no weights solve"):
        task.fixed_point()
    assert not task.is_stable("td")
    assert task.is_stable("gtd2")


def test_the_package_lists_its_tasks_and_not_their_imports():
    assert {"Task", "baird", "rooms"} <= set(dir(td.tasks))
    assert not {"np", "checks", "InputError"} & set(dir(td.tasks))
