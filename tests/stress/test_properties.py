"""How rows are divided, laid out, ordered or stored makes no difference."""

import copy
import itertools
import pickle
from functools import partial
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import as_transitions, random_rows, scrambled_csr
from scipy import sparse

import tdlab as td
from tdlab import transitions
from tdlab.tables import limits

LEARNERS = {
    "td": partial(td.TD, trace_decay=0.8),
    "tdc": partial(td.TDC, trace_decay=0.8, average=True),
    "gradient-mc": td.GradientMC,
    "lstd": partial(td.LSTD, 0.8, 0.1),
    "recursive-lstd": partial(td.RecursiveLSTD, 0.8, ridge=0.1),
}


def with_stored_zeros(matrix):
    full = sparse.csr_array(np.ones_like(matrix))
    full.data[:] = matrix.ravel()
    return full


def with_long_indices(matrix):
    long = scrambled_csr(matrix)
    long.indices, long.indptr = long.indices.astype(np.int64), long.indptr.astype(np.int64)
    return long


def read_only_and_strided(matrix):
    view = np.repeat(matrix, 2, axis=1)[:, ::2]
    view.flags.writeable = False
    return view


LAYOUTS = [
    np.asarray,
    np.ndarray.tolist,
    read_only_and_strided,
    with_stored_zeros,
    scrambled_csr,
    lambda matrix: scrambled_csr(matrix).tocoo(),
    lambda matrix: scrambled_csr(matrix.T).T,
    sparse.csr_matrix,
    sparse.bsr_array,
    sparse.lil_array,
    sparse.dok_array,
]
JOURNEYS = ["none", "file", "pickle", "deepcopy"]


def after(journey, learner, path):
    if journey == "file":
        learner.save(path)
        return td.load(path)
    if journey == "pickle":
        return pickle.loads(pickle.dumps(learner))
    return copy.deepcopy(learner) if journey == "deepcopy" else learner


@pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)
@given(
    seed=st.integers(0, 999),
    features=st.sampled_from([9, 1, 2, 8, 33]),
    density=st.sampled_from([0.4, 0.05, 1]),
    block=st.sampled_from([1 << 22, 70]),
    chunks=st.lists(
        st.tuples(st.integers(1, 30), st.sampled_from(LAYOUTS), st.sampled_from(JOURNEYS)), min_size=2, max_size=5
    ),
)
def test_any_chunks_in_any_layouts_after_any_journeys(make, tmp_path_factory, seed, features, density, block, chunks):
    edges = np.cumsum([0, *(size for size, _, _ in chunks)])
    rows = random_rows(seed, edges[-1], features, density, end_chance=0.1)
    whole, learner = make().partial_fit(as_transitions(rows)), make()
    with mock.patch.object(transitions, "_NUMBERS_PER_BLOCK", block):
        for (start, stop), (_, layout, journey) in zip(itertools.pairwise(edges), chunks, strict=True):
            learner.partial_fit(as_transitions({name: array[start:stop] for name, array in rows.items()}, layout))
            learner = after(journey, learner, tmp_path_factory.getbasetemp() / "learner.npz")
    assert learner.steps == whole.steps
    assert_allclose(learner.weights, whole.weights, rtol=1e-7, atol=1e-8)
    assert_allclose(learner.predict(layout(rows["features"])), rows["features"] @ whole.weights, rtol=1e-7, atol=1e-7)


def test_long_indices():
    rows = random_rows(0, density=0.3)
    dense, long = (LEARNERS["td"]().fit(as_transitions(rows, each)) for each in (np.asarray, with_long_indices))
    assert_allclose(long.weights, dense.weights)


def test_an_empty_sparse_row_that_ends_an_episode_is_no_divergence():
    x = np.array([[1.0], [0], [1], [0]])
    rows = {"features": x[:-1], "rewards": [1, 1, 1], "next_features": x[1:], "discount": 0.9, "terminated": [0, 1, 0]}
    dense, scattered = (LEARNERS["td"]().fit(as_transitions(rows, each)) for each in (np.asarray, sparse.csr_array))
    assert_allclose(scattered.weights, dense.weights)


@pytest.mark.parametrize("journey", JOURNEYS[1:])
@pytest.mark.parametrize("make", [LEARNERS["td"], LEARNERS["lstd"]], ids=["td", "lstd"])
def test_a_copy_taken_between_single_steps_goes_its_own_way(make, journey, tmp_path):
    data, learner = as_transitions(random_rows(0, 20, 5, end_chance=0)), make()

    def step_through(learner, rows):
        for t in rows:
            learner.step(data.features[t], data.rewards[t], data.next_features[t], data.discount[t], data.ratios[t])

    step_through(learner, range(10))
    twin = after(journey, learner, tmp_path / "learner.npz")
    step_through(twin, range(10, 20))
    assert_allclose(learner.weights, make().fit(data[:10]).weights, atol=1e-10)
    assert_allclose(twin.weights, make().fit(data).weights, atol=1e-10)


@given(data=st.data(), lengths=st.lists(st.integers(1, 6), min_size=2, max_size=6), batch=st.sampled_from([40, 4000]))
def test_any_order_of_rows_and_columns_in_batches_of_any_size(tmp_path_factory, data, lengths, batch):
    spell = data.draw(st.sampled_from([str, "{}.5".format, "2024-03-{:02} 10:00".format]))
    rows = [
        {"episode": f"e{e}", "t": spell(8 + t), "state": 10 * e + t, "reward": e - t, "terminated": t == length - 1}
        for e, length in enumerate(lengths)
        for t in range(length)
    ]
    shuffled, names = data.draw(st.permutations(rows)), data.draw(st.permutations(list(rows[0])))
    lines = [names, *([str(row[name]) for name in names] for row in shuffled)]
    (path := tmp_path_factory.getbasetemp() / "log.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    with mock.patch.object(limits, "NUMBERS_PER_BATCH", batch):
        log = td.read_log(path)
    found = [
        (int(log.states[state]), reward, int(log.states[successor]), ends)
        for steps in log.batches()
        for state, reward, successor, ends in zip(
            steps.state, steps.reward, steps.next_state, steps.terminated, strict=True
        )
    ]
    assert found == [(r["state"], r["reward"], r["state"] + (not r["terminated"]), r["terminated"]) for r in rows]
