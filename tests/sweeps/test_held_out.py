import numpy as np
import pytest
from scipy import sparse

import tdlab as td
from tdlab.sweeps.held_out import HeldOut


def episodes(count=20, length=4, width=None):
    """Each row has a feature of its own, so the features name the rows."""
    rng, rows = np.random.default_rng(0), count * length
    x = np.eye(rows + 1, rows) if width is None else sparse.eye_array(rows + 1, width, format="csr")
    ends = np.arange(rows) % length == length - 1
    return td.Transitions(x[:-1], rng.normal(size=rows), x[1:], 0.9, rng.uniform(0.8, 1.2, rows), ends)


@pytest.mark.parametrize("width", [None, 5000])
def test_the_score_is_of_the_returns_of_whole_episodes_that_are_never_learnt(width):
    data = episodes(width=width)
    (prediction,) = HeldOut(data)(3)
    learnt = np.concatenate(
        [chunk.transitions().features.argmax(axis=1) for chunk in prediction.batches(128, 3, rows=7)]
    )
    held = np.setdiff1d(np.arange(80), learnt)
    assert len(held) == 16
    assert (learnt.reshape(-1, 4) % 4 == np.arange(4)).all()
    assert sorted(learnt[:64]) == sorted(learnt[64:])
    returns = np.zeros(81)
    for t in reversed(range(80)):
        returns[t] = data.ratios[t] * (data.rewards[t] + data.continuation[t] * returns[t + 1])
    weights = np.random.default_rng(1).normal(size=prediction.feature_count)
    assert prediction.root_error(weights) == pytest.approx(np.sqrt(np.mean((weights[held] - returns[held]) ** 2)))
    result = td.sweep(data, "td", runs=2, every=16, step_size=[0, 0.5])
    assert result[0]["mean_error"] == pytest.approx(result[1]["mean_error"])


def test_off_policy_scores_differ_as_value_errors_do():
    task = td.tasks.random_walk_5("dependent", off_policy=True)
    (prediction,) = HeldOut(task.sample(400_000))(0)
    candidates = [np.zeros(3), task.best_weights()]
    scored = np.diff([prediction.root_error(weights) ** 2 for weights in candidates])
    # Twice a mean of x·w G, whose spread is about 1, over some 9,000 episodes: four standard errors are under 0.1.
    assert scored == pytest.approx(np.diff([task.value_error(weights) for weights in candidates]), abs=0.1)


def test_a_continuing_record_is_scored_only_where_its_returns_are_known():
    x = np.ones((5001, 1))
    data = td.Transitions(x[:-1], np.ones((5000, 2)) * [1, 3], x[1:], discount=0.9)
    (row,) = td.sweep(data, "td", runs=2, step_size=0.5)
    assert row["final_error"] < 0.01 * (10 + 30) / 2


def test_unsupported_scores_are_refused():
    x, rng = np.ones((1001, 1)), np.random.default_rng(0)
    ends = np.arange(1000) % 50 == 49
    for changes, message in [
        ({}, "stops too soon after 100%"),
        ({"terminated": ends & (np.arange(1000) < 500), "truncated": ends}, "stops too soon after 50%"),
        ({"terminated": ends, "ratios": 2.0 * rng.integers(2, size=1000)}, "too few of them follow the target"),
    ]:
        with pytest.raises(td.InputError, match=message):
            td.sweep(td.Transitions(x[:-1], rng.random(1000), x[1:], 1.0, **changes), "td", step_size=0.1)
