import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from tdlab.errors import InputError
from tdlab.solvers import krylov
from tdlab.solvers.fixed_point import Factors

COUNT = 7**4
STATES = np.arange(COUNT)


def grid():
    cells = np.array(np.unravel_index(STATES, (7,) * 4)).T
    moves = np.vstack([np.eye(4, dtype=int), -np.eye(4, dtype=int)])
    return [np.ravel_multi_index((cells + move).T, (7,) * 4, mode="clip") for move in moves]


SUCCESSORS = {
    "grid": grid(),
    "random": list(np.random.default_rng(0).integers(COUNT, size=(3, COUNT))),
    "ring": [(STATES + 1) % COUNT],
    "drift": [(STATES + 1) % COUNT, (STATES + 2) % COUNT, STATES - (STATES > 0)],
}


def system(shape, discount):
    moves = [sparse.csr_array((np.ones(COUNT), (STATES, each)), (COUNT, COUNT)) for each in SUCCESSORS[shape]]
    return sparse.eye_array(COUNT, format="csr") - discount * sum(moves) / len(moves)


def factors(matrix):
    return Factors(matrix, np.ones(COUNT))


@pytest.mark.parametrize("shape", SUCCESSORS)
def test_solutions_and_adjoints_are_those_of_dense_elimination(shape):
    matrix = system(shape, 0.999)
    targets = np.column_stack([1e-30 * np.random.default_rng(1).normal(size=COUNT), STATES == 5, 0 * STATES])
    inverse, solver = np.linalg.inv(matrix.toarray()), factors(matrix)
    for found, right in (solver.solve(targets), inverse @ targets), (solver.adjoint(targets), inverse.T @ targets):
        assert (np.abs(found - right) <= 1e-9 * np.abs(right).max(axis=0)).all()


@pytest.mark.parametrize("shape", ["grid", "random"])
def test_states_that_mix_need_no_factors_even_for_one_rewarded_state(shape, monkeypatch):
    for name in "spilu", "splu":
        monkeypatch.delattr(krylov, name)
    matrix, target = system(shape, 0.999), 1.0 * (STATES == 5)
    assert_allclose(matrix @ factors(matrix).solve(target), target, atol=1e-10)


@pytest.mark.parametrize("shape", SUCCESSORS)
def test_a_singular_system_gets_the_values_that_average_zero_or_is_refused(shape):
    matrix, planted = system(shape, 1.0), np.random.default_rng(2).normal(size=COUNT)
    stationary = np.linalg.solve(matrix.toarray().T + 1, np.ones(COUNT))
    assert_allclose(factors(matrix).solve(matrix @ planted), planted - stationary @ planted, atol=1e-5)
    with pytest.raises(InputError, match="no finite values"):
        factors(matrix).solve(matrix @ planted + 1e-3)


def test_exact_factors_take_over_if_no_iteration_converges(monkeypatch):
    monkeypatch.setattr(krylov, "_MOST_ITERATIONS", 1)
    matrix, planted = system("grid", 0.99), np.random.default_rng(3).normal(size=COUNT)
    assert_allclose(factors(matrix).adjoint(matrix.T @ planted), planted, atol=1e-9)
