import numpy as np
import pandas as pd
import pytest

import tdlab as td
from tdlab.evaluation import evaluator


def log_of(labels, episodes, steps):
    """Each step earns its action, so at a discount of 1 a state is worth more the earlier it comes."""
    rng, (episode, t) = np.random.default_rng(0), np.divmod(np.arange(episodes * steps), steps)
    action, state = rng.integers(2, size=len(t)), rng.permutation(len(t)) % labels
    columns = {"episode": episode, "t": t, "state": state, "action": action, "reward": action, "propensity": 0.5}
    return pd.DataFrame(columns | {"terminated": t == steps - 1})


def test_a_pass_for_each_system_gives_the_answer_of_one_pass(monkeypatch):
    log, policy = td.read_log(log_of(300, 500, 6)), pd.DataFrame({"action": [0, 1], "probability": [0.2, 0.8]})
    held = td.evaluate(log, policy, discount=1)
    monkeypatch.setattr(evaluator, "_MOST_HELD", 0)
    apart = td.evaluate(log, policy, discount=1)
    assert apart.interval[0] < 6 * 0.8 < apart.interval[1]
    assert (apart.value, *apart.interval) == pytest.approx((held.value, *held.interval), rel=1e-9)


def test_fit_takes_the_step_beside_any_number_of_labels_but_not_other_columns():
    log = log_of(21_000, 7000, 6)
    result = td.fit(log, discount=1)
    assert (result.step_column, result.mean_start_value) == ("t", pytest.approx(3, abs=0.1))
    with pytest.raises(ValueError, match="21,000 labels and texts"):
        td.fit(td.read_log(log.assign(x=1.0), state="state", features="x"), discount=1)
