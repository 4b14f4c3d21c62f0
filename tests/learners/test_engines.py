"""The compiled engines against plain NumPy."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import as_transitions, random_rows, scrambled_csr, transcription
from scipy import sparse

import tdlab as td

LAYOUTS = {"dense": np.asarray, "sparse": sparse.csr_array, "scrambled": scrambled_csr}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("method", "decay"),
    [
        (td.ResidualGradient, 0),
        *((method, decay) for method in (td.TD, td.GTD2, td.TDC) for decay in (0, 0.9)),
    ],
)
def test_engines_match_the_transcription(method, decay, layout):
    settings = ({"trace_decay": decay} if decay else {}) | (
        {"secondary_step_size": 0.03} if method.rule.secondary else {}
    )
    for features in (1, 8, 21):
        rows = random_rows(features, features=features, density=0.4)
        learner = method(0.01, **settings).fit(as_transitions(rows, LAYOUTS[layout]))
        iterates, h = transcription(method.name, rows, 0.01, 0.03, decay)
        assert_allclose(learner.weights, iterates[-1], rtol=0, atol=1e-11)
        if method.rule.secondary:
            assert_allclose(learner.secondary_weights, h, rtol=0, atol=1e-11)


@pytest.mark.parametrize("decay", [0.3, 0.99, 1])
def test_sparse_matches_dense_over_a_long_uncut_trace(decay):
    rows = random_rows(1, rows=20_000, features=300, density=0.02, end_chance=0)
    rows["ratios"] = np.random.default_rng(0).uniform(0.8, 1.2, 20_000)
    rows["discount"] = np.full(20_000, 0.98)
    dense, scattered = (
        td.TDC(0.002, 0.002, trace_decay=decay).fit(as_transitions(rows, layout))
        for layout in (np.asarray, sparse.csr_array)
    )
    assert np.abs(dense.weights).max() > 0.01
    assert_allclose(scattered.weights, dense.weights, rtol=0, atol=1e-9)
    assert_allclose(scattered.secondary_weights, dense.secondary_weights, rtol=0, atol=1e-9)


def test_a_sparse_trace_may_swell_and_then_fade():
    rows = random_rows(2, rows=120, features=40, density=0.1, end_chance=0)
    rows["ratios"] = np.where(np.arange(120) % 60 < 20, 2.2, 0.6)
    learner = td.TD(1e-6, trace_decay=1).fit(as_transitions(rows, sparse.csr_array))
    assert_allclose(learner.weights, transcription("td", rows, 1e-6, trace_decay=1)[0][-1], rtol=0, atol=1e-11)


def test_a_sparse_trace_entry_that_cancels_is_not_counted_twice():
    rows = random_rows(3, rows=40, features=1, end_chance=0)
    rows |= {
        "features": np.resize([1.0, -1.0], (40, 1)),
        "ratios": np.ones(40),
        "discount": np.repeat([1, 0.1], 20),
    }
    learner = td.TD(0.1, trace_decay=1).fit(as_transitions(rows, sparse.csr_array))
    assert_allclose(learner.weights, transcription("td", rows, 0.1, trace_decay=1)[0][-1], atol=1e-11)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_float32(layout):
    rows = random_rows(4, features=37)
    data = as_transitions(rows, lambda x: LAYOUTS[layout](x.astype(np.float32)))
    weights = td.TDC(0.01, 0.03, trace_decay=0.9).fit(data).weights
    assert weights.dtype == (np.float32 if layout == "dense" else np.float64)
    assert_allclose(weights, transcription("tdc", rows, 0.01, 0.03, 0.9)[0][-1], atol=300 * np.finfo(np.float32).eps)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_schedules_and_averaging(layout):
    rows, schedules = random_rows(5, density=0.4), td.two_time_scales(0.02, 0.05, delay=20)
    learner = td.TDC(**schedules, trace_decay=0.9, average=True).fit(as_transitions(rows, LAYOUTS[layout]))
    iterates, _ = transcription(
        "tdc", rows, lambda t: 0.02 / (1 + t / 20), lambda t: 0.05 / (1 + t / 20) ** (2 / 3), 0.9
    )
    assert_allclose(learner.weights, iterates.mean(axis=0), rtol=0, atol=1e-11)


def test_one_hot_features_give_tabular_td():
    rng = np.random.default_rng(6)
    states, rewards, table = rng.integers(4, size=201), rng.normal(size=200), np.zeros(4)
    for state, reward, successor in zip(states, rewards, states[1:], strict=False):
        table[state] += 0.1 * (reward + 0.9 * table[successor] - table[state])
    x = sparse.csr_array(np.eye(4)[states])
    assert_allclose(td.TD(0.1).fit(td.Transitions(x[:-1], rewards, x[1:], 0.9)).weights, table, atol=1e-14)


def test_a_second_process_finds_the_kernels_on_disk():
    program = """
import numpy as np, scipy.sparse, tdlab as td
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    for x in (np.eye(2), scipy.sparse.eye_array(2)):
        td.TDC(0.1, 0.1).fit(td.Transitions(x, [1, 1], x, 0.5))
print(len(compiles.buffer))
"""
    runs = [subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True) for _ in "12"]
    assert runs[1].stdout == "0\n"
