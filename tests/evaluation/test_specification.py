"""Logs on which the narrowest settings are wrong, and show it."""

import numpy as np
import pandas as pd
import pytest

import tdlab as td
from tdlab.evaluation import answer, notes
from tdlab.evaluation.statistic import Statistic

ALWAYS = pd.DataFrame({"action": [1]})


def jobs(count, seed):
    """Action 1 earns 1 on a sound job, which ends one time in ten. It keeps a stuck one stuck, at -1 a step."""
    rng, episode, steps = np.random.default_rng(seed), np.arange(count), []
    stuck = rng.random(count) < 0.3
    while len(episode):
        action, luck = rng.random((2, len(episode))) < [[0.5], [0.1]]
        ends = np.where(stuck, ~action, luck)
        columns = {"episode": episode, "t": len(steps), "state": stuck, "action": 1 * action, "terminated": ends}
        steps.append(pd.DataFrame(columns | {"reward": np.where(stuck, -1.0, action), "propensity": 0.5}))
        episode, stuck = episode[~ends], stuck[~ends]
    return pd.concat(steps, ignore_index=True)


@pytest.mark.parametrize("count", [1000, 15_000])
def test_a_policy_that_stays_in_a_loop_that_the_log_soon_leaves(count):
    result, true = td.evaluate(jobs(count, 0), ALWAYS, discount=0.99), -0.3 / 0.01 + 0.7 / (1 - 0.9 * 0.99)
    assert result.value == pytest.approx(true, abs=4 * 110 * (0.3 * 0.7 / count) ** 0.5)
    assert result.interval[0] <= true <= result.interval[1]
    assert result.verdict != "better"
    assert "loop" in str(result.notes)


@pytest.mark.parametrize("lag", [4, 10])
def test_a_harm_that_comes_some_steps_later_is_counted(lag):
    held, logs, days = 0, 10, 30
    episode, t = np.indices((400, days))
    for rng in map(np.random.default_rng, range(logs)):
        action = 1 * (rng.random(t.shape) < 0.5)
        reward = action - 2 * np.roll(action, lag, axis=1) * (t >= lag) + rng.normal(size=t.shape)
        columns = {"episode": episode, "t": t, "action": action, "reward": reward, "terminated": t == days - 1}
        rows = pd.DataFrame({name: each.ravel() for name, each in columns.items()}).assign(propensity=0.5)
        result = td.evaluate(rows, ALWAYS, discount=1)
        assert result.verdict != "better"
        held += result.difference_interval[0] <= (days - 2 * (days - lag)) / 2 <= result.difference_interval[1]
    assert held >= logs - 2  # Three misses of ten come by chance 1% of the time.


def test_an_estimate_far_beyond_the_possible_gets_no_verdict(monkeypatch):
    def inflated(folds, found, *rest):
        found.values[:] = [Statistic(each.value + 500, each.influence) for each in found.values]
        return answer.answer(folds, found, *rest)

    log = jobs(1000, 0).query("~state")
    assert td.evaluate(log, ALWAYS, discount=0.9).verdict == "better"
    monkeypatch.setitem(td.evaluate.__globals__, "answer", inflated)
    result = td.evaluate(log, ALWAYS, discount=0.9)
    assert (result.verdict, result.interval, result.notes[0]) == ("cannot tell", None, notes.IMPOSSIBLE)
