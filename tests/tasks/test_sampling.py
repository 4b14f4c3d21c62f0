import numpy as np
from numpy.testing import assert_array_equal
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
