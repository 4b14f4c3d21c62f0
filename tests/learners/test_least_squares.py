import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import as_transitions, random_rows, scrambled_csr, sums
from scipy import sparse

import tdlab as td
from tdlab.solvers.descent import descent_direction
from tdlab.solvers.moments import Moments

ROWS = random_rows(0, rows=900, features=6, density=0.5)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("decay", [0, 0.6, 1])
@pytest.mark.parametrize("ridge", [0, 3])
def test_lstd_solves_the_summed_system(layout, decay, ridge):
    a, b, _ = sums(ROWS, decay)
    learner = td.LSTD(decay, ridge).fit(as_transitions(ROWS, layout))
    assert_allclose(learner.weights, np.linalg.solve(a + ridge * np.eye(6), b), atol=1e-12)


def test_recursive_lstd_equals_the_batch_solution_with_a_prior():
    (a, b, _), start = sums(ROWS, 0.6), np.arange(6.0)
    learner = td.RecursiveLSTD(0.6, ridge=2, initial_weights=start).fit(as_transitions(ROWS))
    assert_allclose(learner.weights, np.linalg.solve(a + 2 * np.eye(6), b + 2 * start), atol=1e-11)


def test_the_logs_projected_bellman_error():
    (a, b, c), w = sums(ROWS, 0), np.arange(6.0)
    error = td.LSTD().fit(as_transitions(ROWS)).projected_bellman_error(w)
    assert error == pytest.approx((b - a @ w) @ np.linalg.solve(c, b - a @ w) / 900)


def test_identical_columns():
    learner = td.LSTD().fit(td.Transitions([[1, 1]], [1], [[0, 0]], 0.9, terminated=True))
    assert (learner.predict([1, 1]), learner.rank) == (pytest.approx(1), 1)


def test_columns_of_very_different_scales_keep_their_rank():
    data, scales = as_transitions(ROWS), np.logspace(-9, 9, 6)
    learner = td.LSTD().fit(data.scaled(scales))
    assert learner.rank == 6
    assert_allclose(learner.weights * scales, td.LSTD().fit(data).weights, atol=1e-12)


def test_an_undiscounted_loop_is_worth_nothing_or_has_no_value():
    def loop(reward):
        return td.LSTD().fit(td.Transitions(np.eye(2), [5, reward], np.eye(2)[[1, 1]], 1.0))

    assert_allclose(loop(0).weights, [5, 0], atol=1e-9)
    with pytest.raises(ValueError, match="Lower the discount"):
        loop(1).predict([1, 0])


@pytest.mark.parametrize("shape", ["chain", "mixing"])
def test_many_labels_are_solved_sparsely(shape):
    count, rng = 30_000, np.random.default_rng(0)
    states = np.tile(np.arange(count), 3)
    successors = np.minimum(states + 1, count - 1) if shape == "chain" else rng.integers(count, size=len(states))
    discount, ends = (1.0, states == count - 1) if shape == "chain" else (0.9, None)
    planted, one_hot = rng.normal(size=count), sparse.eye_array(count, format="csr")
    rewards = planted[states] - discount * planted[successors] * (1 if ends is None else ~ends)
    learner = td.LSTD().fit(td.Transitions(one_hot[states], rewards, one_hot[successors], discount, terminated=ends))
    assert learner.rank == count
    assert_allclose(learner.weights, planted, atol=1e-6)


def test_too_many_dense_features_are_refused():
    with pytest.raises(ValueError, match="limit"):
        td.LSTD().fit(td.Transitions(np.ones((1, 10_000)), [1], np.ones((1, 10_000)), 0.5))


@pytest.mark.parametrize("step_size", [None, 1.0])
def test_descent_ends_at_lstds_solution(step_size):
    data = as_transitions(ROWS)
    assert_allclose(
        td.ProjectedBellmanDescent(step_size=step_size).fit(data).weights,
        td.LSTD().fit(data).weights,
        atol=1e-9,
    )
    three = td.ProjectedBellmanDescent(step_size=step_size, batches=3).fit(data[:100]).partial_fit(data[100:])
    assert_allclose(three.weights, td.LSTD().fit(data[512:768]).weights, atol=1e-9)


def test_descent_with_too_large_a_step_diverges():
    with pytest.raises(td.DivergenceError):
        td.ProjectedBellmanDescent(step_size=1e3).fit(as_transitions(ROWS)).predict(np.ones(6))


def test_the_product_of_one_samples_terms_is_biased():
    """One feature is 1, and then 0 or 2 alike. C is 1 in every sample, so independent samples are exact."""
    discount, w = 0.9, 1.0
    samples = [
        Moments.zero(1).plus(td.Transitions([[1.0]], [0], [[successor]], discount), 0, np.zeros(1))[0]
        for successor in (0, 2)
    ]

    def direction(*batches):
        offset, curvature, _ = descent_direction(batches)
        return (offset - curvature @ [w]).item()

    exact = -((1 - discount) ** 2) * w
    assert np.mean([direction(a, c, e) for a in samples for c in samples for e in samples]) == pytest.approx(exact)
    assert np.mean([direction(sample) for sample in samples]) == pytest.approx(exact - discount**2 * w)


def test_a_sparse_trace_that_fades_and_swells_again_is_kept():
    rows = random_rows(1, rows=120, features=40, density=0.02, end_chance=0)
    rows["ratios"] = np.repeat([1, 1e-3, 1e3, 1], [40, 10, 10, 60])
    rows["discount"] = np.full(120, 0.99)
    rows["features"][40:60] = 0
    moments, carried = Moments.zero(40), np.zeros(40)
    for part in (slice(20), slice(20, None)):
        moments, carried = moments.plus(as_transitions(rows, sparse.csr_array)[part], 1, carried)
    z, a = np.zeros(40), np.zeros((40, 40))
    for x, next_x, ratio in zip(rows["features"], rows["next_features"], rows["ratios"], strict=True):
        z = ratio * (0.99 * z + x)
        a += np.outer(z, x - 0.99 * next_x)
    assert_allclose(moments.a.toarray(), a, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("density", [0.002, 0.05])
def test_sparse_sums_over_more_features_than_rows(density):
    rows = random_rows(2, rows=60, features=400, density=density)
    moments, _ = Moments.zero(400).plus(as_transitions(rows, scrambled_csr), 0.7, np.zeros(400))
    a, b, _ = sums(rows, 0.7)
    assert_allclose(moments.a.toarray(), a, atol=1e-12)
    assert_allclose(moments.b, b, atol=1e-12)
