"""Answers that can be worked out by hand, or from a task's exact theory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import as_transitions, random_rows
from scipy import sparse

import tdlab as td

CONVERGING = [
    td.LSTD(),
    td.RecursiveLSTD(),
    td.ProjectedBellmanDescent(),
    td.TD(0.1),
    td.TDC(0.1, 0.1),
    td.GradientMC(0.1),
]


@pytest.mark.parametrize("learner", CONVERGING, ids=lambda learner: learner.name)
def test_a_time_limit_is_not_the_end_of_the_world(learner):
    data = td.Transitions(np.ones((3, 1)), [1, 1, 1], np.ones((3, 1)), 0.9, truncated=[0, 0, 1])
    assert learner.fit(data, passes=5000 if hasattr(learner, "average") else 1).predict([1]) == pytest.approx(
        10, abs=1e-4
    )


def test_one_step_episodes_all_count():
    data = td.Transitions([[1], [1]], [1, 0], [[1], [1]], 0.9, terminated=True)
    for learner in (td.LSTD(), td.TD(td.Decay(1)), td.GradientMC(td.Decay(1))):
        assert (learner.fit(data).steps, learner.predict([1])) == (2, pytest.approx(0.5))


@pytest.mark.parametrize(("ratios", "expected"), [(None, [0.09, 0.1]), ([2, 0.5], [0.09, 0.05])])
def test_time_indices_inside_the_trace(ratios, expected):
    data = td.Transitions(np.eye(2), [0, 1], [[0, 1], [0, 0]], 0.9, ratios, terminated=[0, 1])
    assert_allclose(td.TD(0.1, trace_decay=1).fit(data).weights, expected)


def doubling(rows, layout=np.asarray):
    return td.Transitions(layout(np.ones((rows, 1))), np.zeros(rows), layout(np.full((rows, 1), 2.0)), 0.9)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_divergence_is_an_error_and_never_an_answer(layout, tmp_path):
    learner = td.TD(0.1, initial_weights=[1]).fit(doubling(100, layout))
    assert learner.weights[0] == pytest.approx(2199.76, abs=0.005)
    with pytest.raises(td.DivergenceError, match=r"step 36\d\. .*TDC"):
        learner.partial_fit(doubling(1000, layout))
    for use in (lambda: learner.predict([1]), lambda: learner.weights, lambda: learner.save(tmp_path / "m")):
        with pytest.raises(td.DivergenceError):
            use()
    assert learner.fit(doubling(1, layout)).weights[0] == pytest.approx(1.08)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_divergence_in_the_last_update_is_noticed(layout):
    with pytest.raises(td.DivergenceError):
        td.TD(1e20, initial_weights=[1]).fit(doubling(1, layout))


def test_gradient_td_and_least_squares_converge_where_td_diverges():
    for learner in (td.TDC(0.1, 0.5, initial_weights=[1]), td.GTD2(0.1, 0.5, initial_weights=[1]), td.LSTD()):
        assert abs(learner.fit(doubling(2000)).weights[0]) < 1e-9


def test_baird():
    task = td.tasks.baird()
    data, start = task.sample(300_000), task.initial_weights
    with pytest.raises(td.DivergenceError):
        td.TD(0.01, initial_weights=start).fit(data)
    for learner in (
        td.TDC(0.005, 0.05, initial_weights=start),
        td.TDC(initial_weights=start),
        td.GTD2(initial_weights=start),
    ):
        assert task.projected_bellman_error(learner.fit(data).weights) < 1e-5 * task.projected_bellman_error(start)


@pytest.mark.parametrize(("learner", "limit"), [(td.GradientMC(average=True), 0.05438), (td.LSTD(), 0.11674)])
def test_the_thousand_state_walks_limits(learner, limit):
    task, steps = td.tasks.random_walk_1000(), 1_000_000
    # Returns are ±1, and there is about one independent return an episode of 83 steps.
    standard_error = (83 / steps) ** 0.5
    assert task.value_error(learner.fit(task.sample(steps)).weights) ** 0.5 == pytest.approx(
        limit, abs=2 * standard_error
    )


@pytest.mark.parametrize(("learner", "values"), [(td.TD, [0.5, 1, 0]), (td.ResidualGradient, [0.5, 0.75, 0.25])])
def test_the_residual_gradient_is_biased_on_a_split(learner, values):
    weights = learner(average=True).fit(td.tasks.a_split().sample(200_000)).weights
    assert_allclose(weights, values, atol=4 * 0.5 / 100_000**0.5)


@pytest.mark.parametrize("scale", [1e3, 1e-3])
@pytest.mark.parametrize(
    "method",
    [
        td.TD,
        td.GTD2,
        td.TDC,
        td.ResidualGradient,
        td.GradientMC,
        td.LSTD,
        td.RecursiveLSTD,
        td.ProjectedBellmanDescent,
    ],
)
def test_defaults_ignore_the_scale_of_the_features(method, scale):
    data = as_transitions(random_rows(0))
    scaled = data.scaled(np.full(11, scale))
    assert_allclose(method().fit(scaled).predict(scaled.features), method().fit(data).predict(data.features), atol=1e-8)


@pytest.mark.parametrize("method", [td.TD, td.GTD2, td.TDC, td.GradientMC])
def test_defaults_learn_in_one_pass(method):
    task = td.tasks.random_walk_5()
    assert task.value_error(method().fit(task.sample(200_000)).weights) < task.value_error(np.zeros(5)) / 100


def test_update_moves_toward_any_target():
    assert_allclose(td.GradientMC(0.1, initial_weights=[1, 0]).update([1, 2], target=3).weights, [1.2, 0.4])


def test_monte_carlo_returns_and_bootstraps():
    data = td.Transitions(np.eye(3)[:2], [1, 4], np.eye(3)[1:], 0.5, ratios=[2, 0.5], truncated=[0, 1])
    assert_allclose(
        td.GradientMC(1, initial_weights=[0, 0, 8]).fit(data).weights, [2 * (1 + 0.5 * 4), 0.5 * (4 + 4), 8]
    )
    with pytest.raises(ValueError, match="none does"):
        td.GradientMC().fit(data[:1])
