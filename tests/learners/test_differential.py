import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import tdlab as td

each_layout = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


def rows(layout=np.asarray, predictions=(), **changes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(201, 5)) * (rng.random((201, 5)) < 0.6)
    given = {"ratios": rng.choice([0, 0.5, 1.8], 200), "truncated": rng.random(200) < 0.05, "discount": 0.9} | changes
    return td.Transitions(layout(x[:-1]), rng.normal(1, size=(200, *predictions)), layout(x[1:]), **given)


def task_of(features, on_policy):
    rng = np.random.default_rng(1)
    target = rng.dirichlet([2, 2], 6)
    moves, rewards = rng.dirichlet(np.ones(6), (6, 2)), rng.normal(size=(6, 2)) + 3 * (target > 0.5)
    return td.Task(moves, rewards, features, target, target if on_policy else [0.5, 0.5], 0.9)


@each_layout
@pytest.mark.parametrize("trace_decay", [0, 0.7])
def test_it_matches_a_transcription(layout, trace_decay):
    data, alpha, eta = rows(), 0.02, 0.3
    w, z, u, average = np.ones(5), np.zeros(5), 0.0, 0.0
    columns = data.features, data.rewards, data.next_features, data.ratios, data.truncated
    for x, reward, next_x, ratio, truncated in zip(*columns, strict=True):
        delta = reward - average + w @ next_x - w @ x
        z, u = ratio * (trace_decay * z + x), ratio * (trace_decay * u + 1)
        w, average = w + alpha * delta * z, average + eta * alpha * delta * u
        z, u = z * (not truncated), u * (not truncated)
    learner = td.DifferentialTD(alpha, trace_decay=trace_decay, reward_step_ratio=eta, initial_weights=np.ones(5))
    learner.fit(rows(layout))
    assert_allclose(learner.weights, w, atol=1e-10, rtol=0)
    assert learner.average_reward == pytest.approx(average, abs=1e-10)
    assert learner.predict(layout(np.eye(5)[4:])) == pytest.approx(w[4:])


@pytest.mark.parametrize("on_policy", [True, False])
@pytest.mark.parametrize("trace_decay", [0, 0.7])
def test_a_table_learns_the_exact_answers(on_policy, trace_decay):
    task = task_of(np.eye(6), on_policy)
    data = task.sample(200_000)
    learner = td.DifferentialTD(trace_decay=trace_decay, average=True).fit(data)
    assert on_policy or abs(data.rewards.mean() - task.average_reward()) > 0.3
    assert learner.average_reward == pytest.approx(task.average_reward(), abs=0.02)
    assert np.ptp(learner.weights - task.differential_values()) < 0.05 * np.ptp(task.differential_values())


def test_on_policy_the_average_is_right_with_poor_features():
    task = task_of(np.linspace(-1, 1, 6)[:, None], on_policy=True)
    learner = td.DifferentialTD(average=True).fit(task.sample(200_000))
    assert learner.average_reward == pytest.approx(task.average_reward(), abs=0.02)


@each_layout
def test_chunks_steps_and_resuming_agree_for_each_prediction(layout, tmp_path):
    data, settings = rows(layout, (2,)), {"trace_decay": 0.7, "reward_step_ratio": 0.5}
    whole = td.DifferentialTD(**settings).fit(data)
    td.DifferentialTD(**settings).fit(data[:77]).save(tmp_path / "m.npz")
    resumed = td.load(tmp_path / "m.npz").partial_fit(data[77:])
    assert_allclose(resumed.weights, whole.weights, atol=1e-12)
    assert_allclose(resumed.average_reward, whole.average_reward, atol=1e-12)
    stepped, dense = td.DifferentialTD(**settings), rows(predictions=(2,))
    for t in range(200):
        x, next_x = dense.features[t], dense.next_features[t]
        stepped.step(x, dense.rewards[t, 1], next_x, 0.9, dense.ratios[t], truncated=dense.truncated[t])
    assert stepped.average_reward == pytest.approx(whole.average_reward[1], abs=1e-10)


@pytest.mark.parametrize("changes", [{"terminated": np.arange(200) == 9}, {"discount": 0}])
def test_episodes_and_bad_rows_are_refused_and_change_nothing(changes):
    learner = td.DifferentialTD().fit(rows()).step(np.ones(5), 1.0, np.ones(5), 1.0)
    before = learner.weights
    with pytest.raises(td.InputError, match="never ends"):
        learner.partial_fit(rows(**changes))
    with pytest.raises(td.InputError, match="never ends"):
        learner.step(np.ones(5), 1.0, np.ones(5), 1.0, terminated=True)
    for bad in (np.full(5, np.nan), np.ones(4), np.ones(6)):
        with pytest.raises(td.InputError):
            learner.step(bad, 1.0, bad, 1.0)
    assert_array_equal(learner.weights, before)


def test_what_it_cannot_do_is_refused():
    with pytest.raises(td.InputError, match="below 1"):
        td.DifferentialTD(trace_decay=1)
    with pytest.raises(td.InputError, match="reward_step_ratio"):
        td.DifferentialTD(reward_step_ratio=0)
    with pytest.raises(td.InputError, match="discounted values"):
        td.sweep("random-mdp", "differential-td")
    with pytest.raises(td.DivergenceError, match="differential TD"):
        td.DifferentialTD(5.0).fit(rows())
