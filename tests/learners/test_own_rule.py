"""A user's own rule: where it runs, the mistakes that are explained, and those that `check_rule` finds."""

import copy
import fractions
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import small_task

import tdlab as td
from tdlab.rules import Move, Rule, Trace, Update, cutting, emphatic, gradient, move, one_vector

TASK = small_task(0, episodic=True)


def damping(step, dot):
    return 1 + step.step_size * step.ratio * dot.x_x


def damped(step, dot):
    return move(step.step_size * step.td_error / damping(step, dot), x=0)


class Damped(td.TraceLearner):
    name = "Damped_TD"
    rule = Rule(damped, reads=("x_x",))


def learner_of(rule, base=td.TraceLearner, **attributes):
    return type("Mine", (base,), {"name": "mine", "rule": rule} | attributes)


def test_it_runs_on_every_engine():
    report = td.check_rule(Damped, TASK, "td")
    assert list(report.gaps) == ["mean update", "dense", "sparse", "lanes"]
    assert max(report.gaps.values()) < 1e-12


def test_it_is_saved_and_loaded(tmp_path):
    data = TASK.sample(100)
    Damped(0.5, trace_decay=0.5).fit(data[:40]).save(tmp_path / "mine.npz")
    loaded = td.load(tmp_path / "mine.npz")
    assert_allclose(loaded.partial_fit(data[40:]).weights, Damped(0.5, trace_decay=0.5).fit(data).weights, atol=1e-14)


def test_a_copy_is_the_same_rule_and_needs_no_compiling():
    assert copy.deepcopy(Damped.rule) is Damped.rule
    assert copy.copy(one_vector.TD) == one_vector.TD


def test_it_is_swept():
    swept = td.sweep(TASK, [Damped], steps=2000, runs=2, step_size=[0, 0.01], trace_decay=0.5)
    still, moving = (row["final_error"] for row in swept.rows)
    assert still == pytest.approx(TASK.value_error(np.zeros(3)) ** 0.5)
    assert moving < still / 2


def test_it_compiles_in_a_process_that_is_sent_its_code():
    cloudpickle = pytest.importorskip("cloudpickle")
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    sent = cloudpickle.dumps(Damped(1.0))
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    program = (
        "import pickle, sys; sent = sys.stdin.buffer.read(); rule = pickle.loads(sent).rule; "
        "again = pickle.loads(sent); assert again.rule is rule; print(again.step([1.0], 1, [0.0], 0).weights[0])"
    )
    assert float(subprocess.run([sys.executable, "-c", program], input=sent, stdout=subprocess.PIPE).stdout) == 0.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Rule(lambda step, dot: move(z=float(fractions.Fraction(1, 2)))), "can't compile"),
        (lambda: Rule(lambda step, dot: move(z=step.alpha)), "(?s)can't compile.*alpha"),
        (lambda: Rule(lambda step: move()), "can't compile"),
        (lambda: Rule(damped), "damping uses x_x"),
        (lambda: Rule(damped, reads=("xx",)), "may only name"),
        (lambda: Rule("td"), "plain functions"),
        (lambda: Rule(lambda step, dot: step.td_error), r"must return move\("),
        (lambda: Rule(lambda step, dot: Move(step.td_error, 0, 0)), r"must return move\("),
        (lambda: Rule(lambda step, dot: Update(move(), move())), "secondary=True"),
        (lambda: Rule(lambda step, dot: Update(1.0, move()), secondary=True), r"must return Update\("),
        (lambda: Rule(one_vector.td, lambda step, dot: (0.0, 1.0)), r"must return Trace\("),
        (lambda: learner_of(damped)(), "rule = Rule"),
        (lambda: learner_of(gradient.TDC)(), "SecondaryLearner"),
        (lambda: td.check_rule(td.LSTD, TASK), "applies a `Rule`"),
        (lambda: td.check_rule(Damped, TASK), "no expected update"),
        (lambda: td.check_rule(td.TD, TASK, lambda w, h: w[:1]), "3 entries"),
        (lambda: td.check_rule(td.TD, TASK, engines=["gpu"]), "no engine"),
        (
            lambda: td.check_rule(learner_of(Rule(lambda s, d: move(z=s.step_size * d.z_x), reads="z_x")), TASK, "td"),
            "not affine",
        ),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(td.InputError, match=message):
        make()


def test_it_is_not_saved_as_another_method(tmp_path):
    learner = learner_of(Damped.rule, name="td")(0.5, trace_decay=0.5).fit(TASK.sample(5))
    with pytest.raises(td.InputError, match="`name` of its own"):
        learner.save(tmp_path / "mine.npz")


def no_first_ratio(step, dot):
    decay = step.ratio * step.incoming_discount * step.trace_decay
    return Trace(decay, step.ratio if step.incoming_discount else 1.0)


def trace_moved_twice(step, dot):
    decay, gain, memory = emphatic.emphasised(step, step.incoming_discount)
    return Trace(decay * decay, decay * step.ratio + gain, memory)


def current_ratio_in_follow_on(step, dot):
    follow_on = 1 + step.incoming_discount * step.ratio * step.memory
    emphasis = step.trace_decay + (1 - step.trace_decay) * follow_on
    return Trace(step.ratio * step.incoming_discount * step.trace_decay, step.ratio * emphasis, follow_on)


def clipped_leading_ratio(step, dot):
    return move(z=step.step_size * min(1.0, step.ratio) * step.td_error)


def further_ratio(step, dot):
    return Update(gradient.corrected_td(step, dot), gradient.regress(step, step.ratio * step.td_error, dot.h_x, 1.0))


def no_second_ratio(step, dot):
    return one_vector.along_difference(step, step.step_size * step.interest * step.memory)


@pytest.mark.parametrize(
    ("right", "update", "trace"),
    [
        (td.TD, one_vector.td, no_first_ratio),
        (td.ETD, one_vector.td, trace_moved_twice),
        (td.ETD, one_vector.td, current_ratio_in_follow_on),
        (td.VTrace, clipped_leading_ratio, cutting.v_trace),
        (td.TDC, further_ratio, td.TDC.rule.trace),
        (td.DoubleSampledResidualGradient, no_second_ratio, one_vector.remember_error),
    ],
)
def test_check_rule_catches_mistakes_from_published_code(right, update, trace):
    td.check_rule(right, TASK, engines=())
    with pytest.raises(td.RuleMismatchError, match="mean update of mine is off"):
        td.check_rule(learner_of(Rule(update, trace, right.rule.secondary), right), TASK, right.name, engines=())


def test_check_rule_takes_a_formula():
    a, b, _ = TASK.matrices(0.5)
    td.check_rule(td.TD, TASK, lambda w, h: b - a @ w, engines=())
    with pytest.raises(td.RuleMismatchError):
        td.check_rule(td.TD, TASK, lambda w, h: b - a.T @ w, engines=())


def test_check_rule_notices_an_engine_that_differs():
    """Engines give NaN for a dot product that isn't declared, which an index hides from the rule's own check."""
    sly = Rule(lambda step, dot: move(z=step.step_size * step.td_error * (1.0 if dot[7] > 0 else 2.0)))
    with pytest.raises(td.RuleMismatchError, match="dense engine"):
        td.check_rule(learner_of(sly)(), TASK, "td")


def test_check_rule_refuses_a_trace_that_would_be_dropped():
    rule = Rule(one_vector.td, lambda step, dot: Trace(0.5 * step.incoming_discount, 1.0))
    with pytest.raises(td.RuleMismatchError, match="must be 0"):
        td.check_rule(learner_of(rule, td.RuleLearner), TASK, "td")
