"""Single steps take compiled shortcuts, and must learn what batches do."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import as_transitions, random_rows, scrambled_csr
from scipy import sparse

import tdlab as td
from tdlab.features import Fourier, Tiles

ROWS = random_rows(0, rows=120, features=5, density=0.6)
INPUTS = random_rows(1, rows=120, features=2)
TDC = partial(td.TDC, trace_decay=0.8, average=True)


def vectors(matrix):
    if isinstance(matrix, np.ndarray):
        return list(matrix)
    entries = map(slice, matrix.indptr[:-1], matrix.indptr[1:])
    return [
        sparse.csr_array((matrix.data[k], matrix.indices[k], [0, k.stop - k.start]), matrix.shape[1:]) for k in entries
    ]


def stepped(learner, data):
    rest = (data.discount, data.ratios, data.terminated, data.truncated)
    for row in zip(vectors(data.features), data.rewards, vectors(data.next_features), *rest, strict=True):
        learner.step(*row)
    return learner


def tiled(learner, **settings):
    return td.MappedLearner(Tiles(3, 4, low=-1, high=1, **settings), learner)


@pytest.fixture
def batches(monkeypatch):
    """The calls that took the general path."""
    calls, usual = [], td.learners.Learner.partial_fit
    monkeypatch.setattr(td.learners.Learner, "partial_fit", lambda self, data: calls.append(data) or usual(self, data))
    return calls


@pytest.mark.parametrize("layout", [np.asarray, scrambled_csr])
@pytest.mark.parametrize(
    "make",
    [TDC, partial(td.TD, td.Decay(0.1, 0.5, 10)), partial(td.NStepTD, 0.05, n=3), partial(td.NStepTD, 0.05, n=1)],
)
def test_steps_are_quick_and_equal_a_batch(make, layout, batches):
    data = as_transitions(ROWS, layout)
    learner, whole = stepped(make(), data), make().fit(data)
    assert len(batches) == 1
    assert_allclose(learner.weights, whole.weights, rtol=0, atol=1e-10)
    assert_allclose([learner.predict(x) for x in vectors(data.features)], ROWS["features"] @ whole.weights, atol=1e-10)


@pytest.mark.parametrize("layout", [np.asarray, scrambled_csr])
@pytest.mark.parametrize("make", [partial(td.NStepTD, 0.05, n=5), partial(td.GradientMC, 0.05)])
def test_held_rows_pass_between_steps_batches_and_files(make, layout, tmp_path):
    data = as_transitions(ROWS, layout)
    stepped(stepped(make(), data[:22]).partial_fit(data[22:43]), data[43:71]).save(tmp_path / "m")
    learner = stepped(td.load(tmp_path / "m"), data[71:])
    assert_allclose(learner.weights, make().fit(data).weights, rtol=0, atol=1e-10)


def test_sparse_swift_steps_equal_a_batch(batches):
    rows = random_rows(2, rows=120, features=40, density=0.2) | {"ratios": 1.0}
    data, make = as_transitions(rows, sparse.csr_array), partial(td.SwiftTD, trace_decay=0.8)
    assert_allclose(stepped(make(), data).weights, make().fit(data).weights, rtol=0, atol=1e-10)
    assert len(batches) < 5  # The first step, and each that outgrows the table of live features.


def test_held_rows_are_copies():
    learner, (x, next_x) = td.NStepTD(0.05, n=3), np.empty((2, 5))
    for t in range(20):
        x[:], next_x[:] = ROWS["features"][t], ROWS["next_features"][t]
        learner.step(x, ROWS["rewards"][t], next_x, 0.9)
    data = td.Transitions(ROWS["features"], ROWS["rewards"], ROWS["next_features"], 0.9)[:20]
    assert_allclose(learner.weights, td.NStepTD(0.05, n=3).fit(data).weights, rtol=0, atol=1e-12)


@pytest.mark.parametrize("settings", [{}, {"size": 64}, {"wrap": [True, False]}])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_tiled_steps_equal_numpy_on_the_batch_coder(settings, dtype, batches):
    data = as_transitions(INPUTS, lambda x: np.asfortranarray(np.round(x * 6) / 6, dtype))  # On the tiles' edges.
    model, tiles = stepped(tiled(td.TD(0.05, trace_decay=0.8), **settings), data), tiled(None, **settings).feature_map
    x, next_x = tiles(data.features).toarray(), tiles(data.next_features).toarray()
    (w, z), decay = np.zeros((2, x.shape[1])), 0
    for t, discount in enumerate(data.continuation):
        z = data.ratios[t] * (decay * z + x[t])
        w = w + 0.05 * (data.rewards[t] + discount * w @ next_x[t] - w @ x[t]) * z
        decay = 0.8 * discount * (not data.truncated[t])
    assert len(batches) == 1
    assert (model.feature_map.out_of_range, model.feature_map.load) == (tiles.out_of_range, tiles.load)
    assert_allclose([model.predict(row) for row in data.features], x @ w, rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": np.array([0.0, np.nan])},
        {"next_inputs": np.array([np.inf, 0.0])},
        {"inputs": np.zeros(3)},
        {"inputs": np.zeros((2, 2))},
        {"inputs": None},
        {"reward": np.nan},
        {"reward": None},
        {"reward": np.ones(2)},
        {"discount": 1.5},
        {"ratio": -1},
        {"terminated": 0.5},
    ],
)
def test_a_bad_tiled_step_changes_nothing(change):
    data = as_transitions(INPUTS)
    model = stepped(tiled(td.TD(0.05, trace_decay=0.8)), data[:60])
    with pytest.raises(td.InputError):
        model.step(**{"inputs": np.zeros(2), "reward": 1.0, "next_inputs": np.zeros(2), "discount": 0.9} | change)
    expected = tiled(td.TD(0.05, trace_decay=0.8)).fit(data).learner.weights
    assert_allclose(stepped(model, data[60:]).learner.weights, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("make", [TDC, partial(td.NStepTD, 0.05, n=3)])
@pytest.mark.parametrize(("part", "bad"), [("indices", -1), ("indices", 5), ("data", np.nan), ("indptr", 7)])
def test_a_bad_sparse_vector_changes_nothing(make, part, bad):
    data, x = as_transitions(ROWS, scrambled_csr), sparse.csr_array(np.ones(5))
    learner = stepped(make(), data[:60])
    getattr(x, part)[-1] = bad
    for call in (partial(learner.step, x, 1.0, x, 0.9), partial(learner.predict, x)):
        with pytest.raises(td.InputError):
            call()
    assert_allclose(stepped(learner, data[60:]).weights, make().fit(data).weights, rtol=0, atol=1e-10)


def test_tiled_steps_notice_divergence():
    model = tiled(td.TD(50.0, trace_decay=0.8))
    with pytest.raises(td.DivergenceError):
        stepped(model, as_transitions(INPUTS))
    with pytest.raises(td.DivergenceError):
        model.predict(np.zeros(2))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_tiled_learner_goes_its_own_way(duplicate):
    data = as_transitions(INPUTS)
    model = stepped(tiled(td.TD(0.05, trace_decay=0.8)), data[:60])
    twin = stepped(duplicate(model), data[60:])
    assert (model.learner.steps, twin.learner.steps) == (60, 120)
    assert_allclose(stepped(model, data[60:]).learner.weights, twin.learner.weights, rtol=0, atol=1e-10)


def test_a_tiled_step_follows_a_change_of_learner_or_map():
    data = as_transitions(INPUTS)
    model = stepped(tiled(td.TD(0.05, trace_decay=0.8)), data[:10])
    old, model.learner = model.learner, model.learner.clone()
    assert (stepped(model, data[:5]).learner.steps, old.steps) == (5, 10)
    model.feature_map.set_params(tilings=2)
    with pytest.raises(td.InputError, match="has 64 features"):
        stepped(model, data[:1])


def test_threads_lose_no_tiled_step():
    model, data = tiled(td.TD(0.001, trace_decay=0.8)), as_transitions(INPUTS)
    jobs = [partial(stepped, model, data), partial(model.partial_fit, data), partial(model.predict, data.features)] * 20
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda job: job(), jobs))
    assert model.learner.steps == 40 * len(data)


@pytest.mark.parametrize("make", [td.TD, td.LSTD, td.SwiftTD, td.NStepTD])
def test_a_new_learner_predicts_zero(make):
    assert make().predict([1.0, 2.0]) == 0
    assert_array_equal(make().predict(sparse.eye_array(3)), np.zeros(3))
    assert td.MappedLearner(Fourier(low=0, high=1), make()).predict([0.5]) == 0
    with pytest.raises(td.InputError, match="is nan"):
        make().predict([np.nan])
