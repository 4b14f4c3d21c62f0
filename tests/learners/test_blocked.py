"""Many predictions at once against as many separate learners, and single steps against whole calls."""

import copy
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import as_transitions, random_rows

import tdlab as td
from tdlab.engines.dense import DenseEngine

ROWS, COUNT = random_rows(0, rows=203, features=13), 75
rng = np.random.default_rng(1)
# Two large groups that share a discount and ratios, and five predictions that share with none.
GROUP = rng.permutation([0] * 50 + [1] * 20 + [2, 3, 4, 5, 6])
MANY = ROWS | {
    "rewards": rng.normal(size=(203, COUNT)),
    "discount": rng.uniform(0.5, 1, 7)[GROUP],
    "ratios": rng.uniform(0.5, 1.5, (203, 7))[:, GROUP],
}


def separately(make, rows):
    spread = {name: np.broadcast_to(rows[name], (203, COUNT)) for name in ("rewards", "discount", "ratios")}
    columns = ({name: array[:, k] for name, array in spread.items()} for k in range(COUNT))
    return np.column_stack([make().fit(as_transitions(rows | column)).weights for column in columns])


@pytest.mark.parametrize(
    "make",
    [
        partial(td.TD, trace_decay=0.8),
        partial(td.TD, td.Decay(0.1, 0.5)),
        partial(td.ResidualGradient, 0.05),
        partial(td.ETD, 0.01, trace_decay=0.5),
        partial(td.TDC, 0.05, 0.05, trace_decay=0.8),
    ],
)
def test_equal_to_separate_learners_in_any_chunks(make, tmp_path):
    data = as_transitions(MANY)
    make().fit(data[:100]).save(tmp_path / "m")
    together = td.load(tmp_path / "m").partial_fit(data[100:103]).partial_fit(data[103:])
    assert_allclose(together.weights, separately(make, MANY), rtol=0, atol=1e-12)


def test_only_predictions_that_share_nothing_run_one_by_one(monkeypatch):
    alone = []
    monkeypatch.setattr(DenseEngine, "_learn_each", lambda self, chosen, *_: alone.extend(chosen) is None)
    td.TD(trace_decay=0.8).fit(as_transitions(MANY))
    assert alone == list(np.flatnonzero(GROUP > 1))


def test_predictions_with_different_pasts_do_not_share_a_trace():
    rows = MANY | {"discount": 0.9, "ratios": np.where(np.arange(203)[:, None] < 100, MANY["ratios"], 1.0)}
    rows |= {"terminated": False, "truncated": False}
    make, data = partial(td.TD, trace_decay=0.8), as_transitions(rows)
    assert_allclose(make().fit(data[:100]).partial_fit(data[100:]).weights, separately(make, rows), rtol=0, atol=1e-12)


def test_divergence_and_bad_features_are_noticed_within_a_block():
    rows = {"features": np.ones((500, 1)), "rewards": np.zeros((500, 40)), "next_features": np.full((500, 1), 2.0)}
    with pytest.raises(td.DivergenceError, match=r"step 36\d"):
        td.TD(td.Decay(0.1, 0), initial_weights=[1]).fit(td.Transitions(**rows, discount=0.9))
    learner, spoiled = td.TD(trace_decay=0.8).fit(as_transitions(MANY)), MANY["features"].copy()
    before, spoiled[202, 1] = learner.weights, np.nan
    with pytest.raises(ValueError, match=r"features\[202, 1\]"):
        learner.partial_fit(as_transitions(MANY | {"features": spoiled}))
    assert_array_equal(learner.weights, before)


@pytest.mark.parametrize(
    "change",
    [
        {"features": np.array([np.nan, 0])},
        {"next_features": np.ones(3)},
        {"reward": np.inf},
        {"discount": 1.5},
        {"ratio": -1.0},
        {"terminated": 0.5},
    ],
)
def test_a_bad_single_step_changes_nothing(change):
    good = {"features": np.array([1.0, 0]), "reward": 1, "next_features": np.array([0, 1.0]), "discount": 0.5}
    learner = td.TD(0.5).step(**good).step(**good)
    with pytest.raises(ValueError, match="must"):
        learner.step(**good | change)
    twin = copy.deepcopy(learner).step(**good | {"features": [1, 0]}).step(**good)
    assert (list(learner.weights), list(twin.weights)) == ([0.75, 0], [0.9375, 0])


def test_single_steps_notice_divergence():
    learner, x = td.TD(0.1, initial_weights=[1]), np.ones(1)
    with pytest.raises(td.DivergenceError, match=r"step 36\d"):
        [learner.step(x, 0, 2 * x, discount=0.9) for _ in range(1000)]
    with pytest.raises(td.DivergenceError):
        learner.step(x, 0, x, discount=0.9)
