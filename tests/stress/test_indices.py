"""An index out of range is an error at every door, never a write out of bounds."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import tdlab as td

EYE, REWARDS = np.eye(4), np.ones(4)
FAR = 2_000_000_000


def spoil(matrix, index):
    if matrix.format == "lil":
        matrix.rows[-1][-1] = index
    else:
        (matrix.coords[0] if matrix.format == "coo" else matrix.indices)[-1] = index
    return matrix


def transitions(matrix):
    return td.Transitions(matrix, REWARDS, EYE, 0.5)


def fitted(method=td.TD):
    return method(trace_decay=0.8).fit(transitions(sparse.csr_array(EYE)))


DOORS = {
    "transitions": transitions,
    "predict": lambda matrix: fitted().predict(matrix),
    "feature map": td.features.Polynomial(),
    "fitting a map": td.features.Scale().fit,
    "task": lambda matrix: td.Task(
        transitions=EYE[:, None],
        rewards=np.ones((4, 1)),
        discount=0.5,
        features=matrix,
        target=np.ones((4, 1)),
        behavior=np.ones((4, 1)),
    ),
}


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil"])
def test_a_matrix(door, layout):
    for index in (-1, 4, FAR):
        with pytest.raises(td.InputError, match="index outside"):
            DOORS[door](spoil(sparse.coo_array(EYE).asformat(layout), index))


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.coo_array])
@pytest.mark.parametrize("shape", [(4,), (1, 4)])
def test_one_vector(layout, shape):
    learner, good = fitted(), EYE[0]
    for index in (-1, 4, FAR):
        bad = spoil(layout(good.reshape(shape)), index)
        with pytest.raises(td.InputError, match="index outside"):
            learner.step(good, 1.0, bad, 0.5)
        with pytest.raises(td.InputError, match="index outside"):
            learner.predict(bad)
    assert_array_equal(learner.weights, fitted().weights)


CHANGES = {
    "index": lambda matrix: spoil(matrix, FAR),
    "negative index": lambda matrix: spoil(matrix, -1),
    "row start": lambda matrix: matrix.indptr.put(2, FAR),
    "fewer values": lambda matrix: setattr(matrix, "data", matrix.data[:1]),
    "fewer rows": lambda matrix: matrix.resize(2, 4),
    "more columns": lambda matrix: matrix.resize(4, 9),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("method", [td.TD, td.LSTD, td.SwiftTD])
def test_a_matrix_changed_after_the_transitions_were_built(method, change):
    learner = method(trace_decay=0.8) if method is td.SwiftTD else fitted(method)
    data = transitions(matrix := sparse.csr_array(EYE))
    CHANGES[change](matrix)
    for call in (
        learner.fit,
        learner.partial_fit,
        lambda data: learner.partial_fit(td.Transitions.concatenate([data, data])),
        lambda data: td.sweep(data, methods="td"),
    ):
        with pytest.raises(td.InputError, match=r"index|indptr|row for each|must match"):
            call(data)
    assert learner.steps == (0 if method is td.SwiftTD else 4)
