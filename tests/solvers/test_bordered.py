import numpy as np
import pytest
from numpy.testing import assert_allclose

from tdlab.arrays import as_dense, summed
from tdlab.fitting.blocks import one_hot
from tdlab.solvers.design import Design
from tdlab.solvers.fixed_point import System
from tdlab.solvers.moments import Moments


def rows(seed, labels, count=900):
    rng = np.random.default_rng(seed)
    return Design(rng.normal(1, size=(count, 3)), one_hot(rng.integers(-1, labels, size=count), labels))


def written(design):
    return np.hstack([design.dense, design.sparse.toarray()])


def test_sums_of_products_act_as_the_dense_matrix_and_plus_leaves_its_terms_alone():
    x, y, z = (rows(seed, 700) for seed in range(3))
    first, second, third = x.cross(x, symmetric=True), z.cross(z, symmetric=True), y.cross(z)
    symmetric = first + second
    total = symmetric + first
    total += third
    dense = [written(left).T @ written(right) for left, right in ((x, x), (z, z), (y, z))]
    vectors = np.random.default_rng(3).normal(size=(703, 2))
    for found, right in (third, dense[2]), (symmetric, dense[0] + dense[1]), (total, dense[0] + sum(dense)):
        for matrix in found.toarray(), found.tocsr().toarray():
            assert_allclose(matrix, right, atol=1e-10)
        assert_allclose(found.diagonal(), right.diagonal(), atol=1e-10)
        assert_allclose(found @ vectors, right @ vectors, atol=1e-9)
        assert_allclose(found.T @ vectors[:, 0], right.T @ vectors[:, 0], atol=1e-9)


@pytest.mark.parametrize("labels", [400, 1600])
def test_a_ridge_solution_and_its_adjoint_are_those_of_dense_elimination(labels):
    now, rng = rows(0, labels, 4000), np.random.default_rng(2)
    change, ridge, target = now - rows(1, labels, 4000).scaled(np.full(4000, 0.9)), 0.2, rng.normal(size=labels + 3)
    factors = System(Moments(now.cross(change), target, now.cross(now, symmetric=True), 4000)).factors(ridge)
    inverse = np.linalg.inv(written(now).T @ written(change) + ridge * np.eye(labels + 3))
    assert_allclose(factors.solve(target), inverse @ target, atol=1e-8)
    assert_allclose(factors.adjoint(target), inverse.T @ target, atol=1e-8)


def test_a_ridge_settles_nearly_collinear_features_however_long_the_log():
    x, other, noise = np.random.default_rng(0).normal(size=(3, 1000))
    features, copies = np.column_stack([x, x + 1e-5 * other]), 10**7
    gram, target = copies * features.T @ features, copies * features.T @ (3 * x + noise)
    weights = System(Moments(gram, target, gram, 1000 * copies)).fixed_point(0.1)
    assert weights.sum() == pytest.approx(x @ (3 * x + noise) / (x @ x), rel=1e-3)


@pytest.mark.parametrize("labels", [40, 700, 1500])
def test_a_sum_of_many_parts_is_that_of_all_their_rows_and_changes_none(labels):
    pairs = [(rows(seed, labels, 300), rows(seed + 50, labels, 300)) for seed in range(12)]
    terms = [
        {"sums": (Moments(x.cross(y), x.total(np.ones(300)), x.cross(x, symmetric=True), 300), [at])}
        for at, (x, y) in enumerate(pairs)
    ]
    x, y = (np.vstack([written(design) for design in side]) for side in zip(*pairs, strict=True))
    for _ in range(2):
        total, order = summed(terms)["sums"]
        assert (order, total.rows) == (list(range(12)), 3600)
        for found, kept in (total, x[0] < np.inf), (total.omitting(slice(1, 3)), ~np.isin(range(labels + 3), [1, 2])):
            assert_allclose(as_dense(found.a), x[:, kept].T @ y[:, kept], atol=1e-9)
            assert_allclose(as_dense(found.c), x[:, kept].T @ x[:, kept], atol=1e-9)
            assert_allclose(found.b, x[:, kept].sum(axis=0))
