import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import tdlab as td

W, H = np.array([0.3, -1.2, 0.7]), np.array([0.5, 0.2, -0.4])


def assert_mean(samples, expected):
    """Within five standard errors, taken from batches far longer than the chain's memory."""
    batches = samples.reshape(100, -1, *samples.shape[1:]).mean(axis=1)
    assert np.all(np.abs(batches.mean(axis=0) - expected) <= 5 * batches.std(axis=0, ddof=1) / 10)


def test_states_and_errors_average_to_the_exact_ones(problem):
    task = td.Task(**problem | {"features": np.eye(6)})
    data, weights = task.sample(200_000), np.arange(6.0)
    errors = data.rewards + data.continuation * (data.next_features @ weights) - data.features @ weights
    assert_mean(data.features, task.state_distribution())
    assert_mean(data.features[1:][data.terminated[:-1]][:10_000], problem["start"])
    assert_mean(data.ratios * errors**2, task.td_error(weights))
    assert_mean(data.target_probabilities, task.state_distribution() @ np.sum(task.target * task.behavior, 1))


def test_updates_average_to_the_expected_ones(problem):
    task, decay = td.Task(**problem), 0.5
    data = task.sample(100_000, seed=1)
    x, onward, ratio = data.features, data.continuation[:, None] * data.next_features, data.ratios[:, None]
    z = ratio * x
    for _ in range(50):  # Each pass extends every trace one step further back.
        z[1:] = ratio[1:] * (x[1:] + decay * data.continuation[:-1, None] * z[:-1])
    error = (data.rewards + (onward - x) @ W)[:, None]
    secondary = error * z - ratio * (x @ H)[:, None] * x
    updates = {
        "td": (error * z, 0 * z),
        "gtd2": ((z @ H)[:, None] * (x - onward), secondary),
        "tdc": (error * z - (1 - decay) * (z @ H)[:, None] * onward, secondary),
    }
    for method, sampled in updates.items():
        assert_mean(np.hstack(sampled), np.hstack(task.expected_update(method, W, H, decay)))
    assert_mean(ratio * error * (x - onward), task.expected_update("residual-gradient", W)[0])


def test_a_sample_is_one_unbroken_run(problem):
    data = td.Task(**problem).sample(1000)
    goes_on = ~data.terminated[:-1]
    assert_array_equal(data.next_features[:-1][goes_on], data.features[1:][goes_on])
    assert not data.next_features[data.terminated].any()


def test_only_an_unfinished_last_row_is_truncated():
    assert td.tasks.a_split().sample(3).truncated.tolist() == [False, False, True]
    assert not td.tasks.a_split().sample(4).truncated.any()


def test_the_seed_alone_decides_the_run(problem):
    task = td.Task(**problem)
    compressed = td.Task(**problem | {"features": sparse.csr_array(problem["features"])})
    assert_array_equal(compressed.sample(200, seed=3).features.toarray()[:50], task.sample(50, seed=3).features)
    assert not np.array_equal(task.sample(50, seed=3).rewards, task.sample(50, seed=4).rewards)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("rows", [1, 7, 100, None])
def test_a_stream_is_the_sample_in_chunks(problem, rows, paired):
    task = td.Task(**problem)
    drawn = [each.transitions() for each in task.draws(100, seed=2, rows=rows, paired=paired)]
    for joined in map(td.Transitions.concatenate, (list(task.stream(100, seed=2, rows=rows, paired=paired)), drawn)):
        for name, array in task.sample(100, seed=2, paired=paired).arrays().items():
            assert_array_equal(getattr(joined, name), array)


def test_each_step_inverts_the_distribution_function():
    """The odds are so uneven that many outcomes share a cell of the guide table."""
    rng, states = np.random.default_rng(0), 40
    moves = rng.dirichlet(np.full(states, 0.2), (states, 1))
    task = td.Task(moves, np.zeros((states, 1)), np.arange(states)[:, None], [1.0], [1.0], 0.9)
    data, uniforms = task.sample(5000, seed=3), np.random.default_rng(3).random((5000, 2))
    assert data.features[0, 0] == int(uniforms[0, 0] * states)
    below = moves[data.features[:, 0].astype(int), 0].cumsum(axis=1) <= uniforms[:, 1:]
    assert_array_equal(data.next_features[:, 0], below.sum(axis=1))


def test_a_stream_is_drawn_only_as_it_is_read():
    assert len(next(td.tasks.baird().stream(10**15, rows=50))) == 50


def test_pairs_follow_the_plain_run_with_independent_seconds(problem):
    task = td.Task(**problem)
    pairs = task.sample(100_000, seed=1, paired=True)
    assert_array_equal(pairs.rewards[::2], task.sample(100_000, seed=1).rewards)
    assert_array_equal(pairs.features[::2], pairs.features[1::2])
    assert pairs.interest[:4].tolist() == [0, 1, 0, 1]
    errors = pairs.ratios * (pairs.rewards + pairs.continuation * (pairs.next_features @ W) - pairs.features @ W)
    assert_mean(errors[::2] * errors[1::2], task.bellman_error(W))


def test_possible_steps_average_to_the_exact_update(problem):
    task = td.Task(**problem)
    data, frequencies, states, next_states = task.outcomes()
    assert_array_equal(data.features, task.features[states])
    assert_array_equal(data.next_features, task.features[next_states])
    errors = data.rewards + data.continuation * (data.next_features @ W) - data.features @ W
    assert_allclose((frequencies * data.ratios * errors) @ data.features, task.expected_update("td", W)[0])


def test_error_forms_give_the_errors(problem):
    task = td.Task(**problem)
    errors = {
        "value": task.value_error(W),
        "projected-bellman": task.projected_bellman_error(W),
        "unweighted": np.mean((task.features @ W - task.true_values())[:5] ** 2),
    }
    for measure, error in errors.items():
        matrix, target, floor = task.error_form(measure)
        assert_allclose(np.sum((matrix @ W - target) ** 2) + floor, error)
