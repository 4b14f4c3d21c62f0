"""The lanes engine against the dense one."""

from contextlib import nullcontext
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import as_transitions, cutting_rows, small_task

import tdlab as td
from tdlab.engines.quadratic import QuadraticError
from tdlab.indexed import IndexedBatch
from tdlab.learners.lanes import Lanes, Lineup, Schedule
from tdlab.rules import Rule, move

STEPS, FEATURES = 120, 5
rng = np.random.default_rng(0)
FORM = MATRIX, TARGET, FLOOR = rng.normal(size=(7, FEATURES)), rng.normal(size=7), 0.3
ROWS = cutting_rows(0, rows=STEPS, features=FEATURES)
DATA = as_transitions(ROWS)


def root_error(weights):
    return np.sqrt(np.sum((MATRIX @ weights - TARGET) ** 2) + FLOOR)


def in_lanes(learners, data=DATA, edges=(0, 2, 50, 52, None), **schedule):
    lanes = Lanes(Lineup(learners), QuadraticError(*FORM), Schedule(STEPS, **schedule))
    for start, stop in pairwise(edges):
        lanes.learn(IndexedBatch(data[start:stop]))
    return lanes.results()


def assert_like_dense(learners, data=DATA, every=4):
    results, rows = in_lanes(learners, data, every=every, points=6), len(data) // STEPS
    for place, learner in enumerate(learners):
        edges = [0, *range(rows, len(data) + 1, every * rows)]
        errors = [root_error(learner.partial_fit(data[a:b]).weights) for a, b in pairwise(edges)]
        assert_allclose(results.curve[place], np.reshape(errors, (6, -1)).mean(axis=1), rtol=0, atol=1e-10)
        assert_allclose(results.mean_error[place], np.mean(errors), rtol=0, atol=1e-10)
        assert_allclose(results.weights[place], learner.fit(data).weights, rtol=0, atol=1e-10)
        assert_allclose(results.final_error[place], root_error(learner.weights), rtol=0, atol=1e-10)
    assert_allclose(Schedule(STEPS, every, 6).curve_steps, np.arange(1, STEPS + 1, every).reshape(6, -1).mean(axis=1))
    assert not results.diverged.any()


@pytest.mark.parametrize(
    "make",
    [
        lambda size, share: td.TD(size, initial_weights=np.full(FEATURES, share)),
        lambda size, share: td.TDRC(size, 2 * size, trace_decay=share, regularization=share, published=share > 0.5),
        lambda size, share: td.HTD(size, 2 * size, trace_decay=share),
        lambda size, share: td.HTD(td.Relative(size), trace_decay=share),
        lambda size, share: td.ProximalGTD2(size, 2 * size, trace_decay=share, expanded=True),
        lambda size, share: td.ETDBeta(size, trace_decay=share, follow_on_decay=1 - share),
        lambda size, share: td.ABTD(size, trace_decay=share),
    ],
)
def test_lanes_match_dense(make):
    assert_like_dense([make(0.002 + share / 20, share) for share in np.linspace(0.05, 1, 35)])


@pytest.mark.parametrize("method", [td.HTD, td.ProximalGTD2, td.ETD])
def test_lanes_that_share_traces_match_dense(method):
    grid = [(size, decay) for size in np.linspace(0.002, 0.03, 31) for decay in (0.9, 0.3, 0.6)]
    learners = [method(*[size] * (1 + method.rule.secondary), trace_decay=decay) for size, decay in grid]
    assert Lineup(learners).groups[0].packing.shared
    assert_like_dense(learners)


def fickle(step, dot):
    size = step.step_size * step.td_error
    if not step.next_trace_decay:
        return move(next_x=size)
    return move(z=size) if step.td_error > 0 else move(x=size)


class Fickle(td.TraceLearner):
    name = "fickle"
    rule = Rule(fickle)


def test_a_coefficient_that_only_some_lanes_or_steps_set_is_kept():
    assert_like_dense([Fickle(size, trace_decay=0.5) for size in np.linspace(0.001, 0.05, 20)])


def test_rare_measurements_need_no_change_of_basis():
    assert not QuadraticError(*FORM).suited_to(7, np.zeros((1, FEATURES))).rotated
    assert_like_dense([td.TD(size, initial_weights=np.arange(FEATURES) / 9) for size in (0.01, 0.03)], every=7)


@pytest.mark.parametrize("every", [1, 7])
@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (9, 9), (30, 17)])
def test_a_quadratic_error_gives_the_error_of_any_form(shape, every):
    rng = np.random.default_rng(shape)
    matrix, target = rng.normal(size=shape) * np.geomspace(1e-3, 1e3, shape[1]), rng.normal(size=shape[0])
    starts, rows = rng.normal(size=(3, shape[1])), rng.normal(size=(21, shape[1]))
    still = Lineup([td.TD(0.0, initial_weights=start) for start in starts])
    lanes = Lanes(still, QuadraticError(matrix, target, 0.5), Schedule(20, every))
    lanes.learn(IndexedBatch(td.Transitions(rows[:-1], np.ones(20), rows[1:], 0.9)))
    errors = np.sqrt(np.sum((starts @ matrix.T - target) ** 2, axis=1) + 0.5)
    assert_allclose(lanes.results().curve.T / errors, 1, rtol=1e-12)
    assert_allclose(lanes.results().weights, starts, rtol=0, atol=1e-13)


def test_small_features_with_large_weights_keep_their_precision():
    scales = np.geomspace(1e-12, 1e6, FEATURES)
    learner = td.TD(1e-14, initial_weights=1 / scales)
    lanes = Lanes(Lineup([learner]), QuadraticError(MATRIX * scales, TARGET, FLOOR), Schedule(STEPS, points=STEPS))
    lanes.learn(IndexedBatch(DATA.scaled(scales)))
    assert_allclose(lanes.results().curve[0, 9], root_error(learner.fit(DATA[:10].scaled(scales)).weights * scales))


def test_a_row_that_is_never_drawn_does_not_loosen_the_bound():
    features = np.outer([1, 1e9], np.ones(FEATURES))
    table = td.Transitions(features, [1.0, 1.0], 2 * features, 1.0)
    lanes = Lanes(Lineup([td.TD(0.2, initial_weights=np.ones(FEATURES))]), QuadraticError(*FORM), Schedule(45))
    lanes.learn(IndexedBatch(table, np.zeros(45, int)))  # The weights double at each step, and 2^45 is 3.5e13.
    assert lanes.results().diverged.all()


@pytest.mark.parametrize("episodic", [False, True])
def test_draws_from_a_table_teach_what_the_sample_does(episodic):
    task, steps = small_task(0, episodic=episodic), 2500
    learners = [td.HTD(0.01, 0.02, trace_decay=0.5), td.NStepTD(0.01, n=2)]
    lanes = Lanes(Lineup(learners), QuadraticError(*task.error_form()), Schedule(steps))
    for draws in task.draws(steps, seed=1, rows=2000):
        assert len(draws.table) < draws.length
        lanes.learn(draws)
    expected = [learner.fit(task.sample(steps, seed=1)).weights for learner in learners]
    assert_allclose(lanes.results().weights, expected, rtol=0, atol=1e-10)


def test_true_online_td():
    """Its trace depends on the step size, so lanes can't share it."""
    learners = [td.TrueOnlineTD(size, trace_decay=0.5) for size in (0.05, 0.1)]
    assert_like_dense(learners, as_transitions(ROWS | {"ratios": None}))


def test_a_pair_of_rows_counts_as_one_step():
    pairs = small_task(0, episodic=True).sample(STEPS, paired=True).arrays()
    wider = {name: np.pad(pairs[name], ((0, 0), (0, 2))) for name in ("features", "next_features")}
    assert_like_dense([td.DoubleSampledResidualGradient(0.01)], td.Transitions(**pairs | wider))


def test_methods_that_look_ahead_end_where_dense_does():
    learners = [td.NStepTD(0.05, n=2), td.GradientMC(0.05), td.TD(0.05), td.NStepTD(0.05, n=6)]
    assert_allclose(in_lanes(learners).weights, [each.fit(DATA).weights for each in learners], rtol=0, atol=1e-10)


def test_lanes_and_dense_agree_on_which_runs_diverge():
    """The values all grow together, so that they pass the limit well before their differences do."""
    data = td.Transitions(np.ones((STEPS, FEATURES)), np.ones(STEPS), np.full((STEPS, FEATURES), 1.01), 1.0)
    learners = [td.TD(size) for size in np.linspace(2, 8, 32)]
    diverged = in_lanes(learners, data).diverged
    assert 0 < diverged.sum() < len(learners)
    for learner, lost in zip(learners, diverged, strict=True):
        with pytest.raises(td.DivergenceError) if lost else nullcontext():
            learner.fit(data)


@pytest.mark.parametrize("wild", [30, 1e200])
def test_a_diverged_lane_leaves_its_neighbours_alone(wild):
    calm, mixed = (
        in_lanes([td.HTD(size, size, trace_decay=0.5) for size in (0.01, middle, 0.02)]) for middle in (0, wild)
    )
    assert mixed.diverged.tolist() == [False, True, False]
    assert np.isposinf([mixed.mean_error[1], mixed.final_error[1], *mixed.curve[1]]).all()
    assert_array_equal(mixed.curve[::2], calm.curve[::2])
    assert_array_equal(mixed.weights[::2], calm.weights[::2])
    with pytest.raises(td.DivergenceError):
        td.HTD(wild, wild, trace_decay=0.5).fit(DATA)
