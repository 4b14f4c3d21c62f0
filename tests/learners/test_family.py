"""The wider family of methods, against transcriptions of their equations and against each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import (
    as_transitions,
    cutting_rows,
    emphatic_traces,
    family,
    n_step,
    online_lambda_return,
    scrambled_csr,
    small_task,
    sums,
    transcription,
    with_traces,
)
from scipy import sparse

import tdlab as td

ONE = {"step_size": 0.01, "trace_decay": 0.8}
TWO = ONE | {"secondary_step_size": 0.03}
UNTRACED = {"trace_decay": 0}
ROWS = cutting_rows(0, density=0.4)
ON_POLICY = ROWS | {"ratios": np.ones(300)}


def same(found, wanted, tolerance=1e-12):
    assert np.abs(wanted).max() > 1e-3
    assert_allclose(found, wanted, rtol=0, atol=tolerance)


def resumed(learner, data, path, edges=(1, 2, 37, 150)):
    """Learn in uneven chunks, with a save and a load after each."""
    for start, stop in zip((0, *edges), (*edges, len(data)), strict=True):
        learner.partial_fit(data[start:stop]).save(path / "learner.npz")
        learner = td.load(path / "learner.npz")
    return learner


@pytest.mark.parametrize(
    ("method", "settings", "layout"),
    [
        *(
            (method, settings, layout)
            for method, settings in [
                (td.TDRC, TWO | {"regularization": 0.7}),
                (td.TDRC, TWO | {"regularization": 0.7, "published": True}),
                (td.TDRC, TWO | {"regularization": 1 / 0.03}),
                (td.HTD, TWO),
                (td.ProximalGTD2, TWO),
                (td.ProximalGTD2, TWO | {"published": True}),
                (td.ProximalGTD2, TWO | {"expanded": True}),
                (td.ETD, ONE),
                (td.ABTD, ONE | {"xi_zero": 1.3, "xi_max": 4}),
                (td.ABTD, ONE | {"trace_decay": 0.3}),
            ]
            for layout in (np.asarray, scrambled_csr)
        ),
        (td.TDC, TWO | {"published": True}, np.asarray),
        (td.GTD2008, TWO | UNTRACED, scrambled_csr),
        (td.HTD, TWO | UNTRACED, scrambled_csr),
        (td.ProximalGTD2, TWO | UNTRACED, np.asarray),
        (td.GQ, TWO, np.asarray),
        (td.ETDBeta, ONE | {"follow_on_decay": 0.4}, np.asarray),
        (td.VTrace, ONE, np.asarray),
        (td.VTrace, ONE | {"ratio_limit": 1.2}, np.asarray),
        (td.TreeBackup, ONE, np.asarray),
    ],
)
def test_matches_the_transcription_across_saves(method, settings, layout, tmp_path):
    learner = resumed(method(**settings), as_transitions(ROWS, layout), tmp_path)
    w, h = family(method.name, ROWS, **settings)
    same(learner.weights, w, 1e-11)
    if method.rule.secondary:
        same(learner.secondary_weights, h, 1e-11)


def test_one_hot_rows_that_stay_or_move_give_the_products_of_dense_ones():
    rng = np.random.default_rng(0)
    states = sparse.csr_array(np.eye(3)[rng.integers(3, size=201)] * rng.normal(size=(201, 1)))
    data = td.Transitions(states[:-1], rng.normal(size=200), states[1:], 0.9)
    dense = td.Transitions(data.features.toarray(), data.rewards, data.next_features.toarray(), 0.9)
    same(*(td.ProximalGTD2(**TWO, expanded=True).fit(rows).weights for rows in (data, dense)), 1e-11)


@pytest.mark.parametrize("decay", [0.3, 1])
@pytest.mark.parametrize(
    ("method", "settings"), [(td.HTD, {}), (td.TDRC, {"regularization": 20}), (td.ProximalGTD2, {})]
)
def test_sparse_matches_dense_over_a_long_uncut_trace(method, settings, decay, tmp_path):
    rows = cutting_rows(1, rows=12_000, features=150, density=0.03, end_chance=0)
    rows |= {"ratios": np.random.default_rng(0).uniform(0.8, 1.2, 12_000), "discount": np.full(12_000, 0.98)}
    dense, scattered = (method(0.002, 0.002, trace_decay=decay, **settings) for _ in "12")
    dense.fit(as_transitions(rows))
    scattered = resumed(scattered, as_transitions(rows, scrambled_csr), tmp_path, [1000])
    same(scattered.weights, dense.weights, 1e-9)
    same(scattered.secondary_weights, dense.secondary_weights, 1e-9)


@pytest.mark.parametrize("layout", [np.asarray, scrambled_csr])
@pytest.mark.parametrize("decay", [0.8, 1])
def test_true_online_td_is_the_online_lambda_return_algorithm(decay, layout, tmp_path):
    schedule = td.Decay(0.3, delay=50)
    learner = resumed(td.TrueOnlineTD(schedule, trace_decay=decay), as_transitions(ON_POLICY, layout), tmp_path)
    same(learner.weights, online_lambda_return(ON_POLICY, schedule, decay), 1e-12 if layout is np.asarray else 1e-11)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n", [1, 2, 5, 1000])
def test_n_step_td_in_any_chunks(n, layout, tmp_path):
    rows = ROWS | {"truncated": np.append(ROWS["truncated"][:-1], True)}
    data, wanted = as_transitions(rows, layout), n_step(rows, 0.02, n)
    same(td.NStepTD(0.02, n=n).fit(data).weights, wanted)
    same(resumed(td.NStepTD(0.02, n=n), data, tmp_path, (*range(1, 12), 37, 299)).weights, wanted)


@pytest.mark.parametrize("task", [small_task(0, episodic=True), td.tasks.rooms()[0]])
def test_double_sampling_uses_both_ratios(task):
    data, w = task.sample(1000, paired=True), np.zeros(task.features.shape[1])
    for t in range(0, 2000, 2):
        x, next_x, discount, ratio = data.features[t], data.next_features[t:], data.continuation[t:], data.ratios[t:]
        delta = data.rewards[t] + discount[0] * w @ next_x[0] - w @ x
        w = w + 0.02 * ratio[0] * delta * (x - ratio[1] * discount[1] * next_x[1])
    same(td.DoubleSampledResidualGradient(0.02).fit(data).weights, w)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("decay", [0, 0.8])
def test_emphatic_lstd(decay, layout, tmp_path):
    z = np.array(list(emphatic_traces(ROWS, decay)))
    gaps = np.array([x - discount * next_x for x, _, next_x, discount, *_ in with_traces(ROWS, 0)])
    learner = resumed(td.EmphaticLSTD(decay), as_transitions(ROWS, layout), tmp_path)
    same(learner.weights, np.linalg.solve(z.T @ gaps, z.T @ ROWS["rewards"]))


@pytest.mark.parametrize("settings", [{}, {"step_size": 0.5, "ridge": 3}])
@pytest.mark.parametrize("decay", [0, 0.8])
def test_lspe_settles_at_lstds_solution(decay, settings, tmp_path):
    a, b, _ = sums(ROWS, decay)
    same(resumed(td.LSPE(decay, **settings), as_transitions(ROWS), tmp_path).weights, np.linalg.solve(a, b), 1e-9)


def test_lspe_diverges_where_its_iteration_expands():
    """From x = 1 to x' = 2, each round multiplies the error by 2γ."""
    settling, growing = (td.Transitions([[1.0]], [1], [[2.0]], discount) for discount in (0.4, 0.6))
    same(td.LSPE().fit(settling).weights, [5], 1e-8)
    with pytest.raises(td.DivergenceError):
        td.LSPE().fit(growing).predict([1.0])


UNIT_INTEREST = ROWS | {"interest": np.ones(300), "discount": np.full(300, 0.9)}


@pytest.mark.parametrize(
    ("learner", "like", "rows"),
    [
        (td.TDRC(**TWO, regularization=0), "tdc", ROWS),
        (td.GQ(**TWO), "tdc", ON_POLICY),
        (td.HTD(**TWO), "td", ON_POLICY),
        (td.VTrace(**ONE), "td", ON_POLICY),
        (td.ETDBeta(**ONE, follow_on_decay=0), "td", UNIT_INTEREST),
        (td.ETD(0.01, trace_decay=1), "td", UNIT_INTEREST),
        (td.VTrace(0.01), "td", ROWS),
        (td.TreeBackup(0.01), "td", ROWS),
        (td.ABTD(0.01), "td", ROWS),
        (td.TrueOnlineTD(0.01), "td", ON_POLICY),
        (td.NStepTD(0.01, n=1), "td", ROWS),
    ],
)
def test_limiting_cases(learner, like, rows):
    iterates, _ = transcription(like, rows, 0.01, 0.03, getattr(learner, "trace_decay", 0))
    same(learner.fit(as_transitions(rows)).weights, iterates[-1])


def test_etd_beta_at_the_discount_is_etd():
    data = as_transitions(ROWS | {"discount": 0.9})
    same(td.ETDBeta(**ONE, follow_on_decay=0.9).fit(data).weights, td.ETD(**ONE).fit(data).weights)


@pytest.mark.parametrize(
    ("learner", "like"),
    [
        (td.TDRC(trace_decay=0.5), "td"),
        (td.HTD(trace_decay=0.5), "td"),
        (td.ProximalGTD2(trace_decay=0.5), "td"),
        (td.TrueOnlineTD(trace_decay=0.5), "td"),
        (td.ETD(), "etd"),
        (td.VTrace(trace_decay=0.5), "v-trace"),
        (td.NStepTD(), "n-step-td"),
        (td.DoubleSampledResidualGradient(), "double-sampled-residual-gradient"),
    ],
)
def test_defaults_learn_whatever_the_scale_of_the_features(learner, like):
    values = []
    for scale in (1e-3, 1e3, 1):
        task = small_task(0, episodic=True, on_policy=isinstance(learner, td.TrueOnlineTD), scale=scale)
        values.append(learner.fit(task.sample(100_000, paired=learner.paired)).predict(task.features))
    same(values[:2], [values[2]] * 2, 1e-8)
    settings = {"n": 4} if like == "n-step-td" else {}
    goal = task.features @ task.fixed_point(getattr(learner, "trace_decay", 0), method=like, **settings)
    assert np.linalg.norm(values[2] - goal) < 0.1 * np.linalg.norm(goal)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (td.TrueOnlineTD(), "on-policy"),
        (td.TreeBackup(), "target_probabilities"),
        (td.ABTD(), "target_probabilities"),
        (td.GTD2008(), "both step sizes"),
        (td.DoubleSampledResidualGradient(), "paired=True"),
    ],
)
def test_a_method_says_what_it_lacks(learner, message):
    with pytest.raises(td.InputError, match=message):
        learner.fit(as_transitions(ROWS | {"target_probabilities": None}))
