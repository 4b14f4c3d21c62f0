import numpy as np
import pandas as pd
import pytest

from tdlab.errors import InputError
from tdlab.logs import policy_functions, read_log, read_policy
from tdlab.tables import limits

LOG = """episode,state,x,z,action,reward,terminated,p_0,p_2,q2,site
1,5,0.1,0,0,1,0,0.9,0.1,1,north
1,6,0.2,0,2,1,1,0.8,0.2,1,north
2,5,0.3,0,2,1,0,0.7,0.3,1,south
2,7,0.4,0,0,1,0,0.6,0.4,1,south
3,8,0.5,0,0,1,0,0.5,0.5,1,east
"""


def assert_follows_x(policy, log):
    [steps] = log.batches()
    assert policy.taken(steps) == pytest.approx([0.9, 0.2, 0.3])
    assert policy.choices(steps)[0][:, 1] == pytest.approx([0.1, 0.2, 0.3])
    assert policy.choices(steps)[1][:, 1] == pytest.approx([0.2, 0.2, 0.4])


def test_clusters_without_a_usable_step_are_not_counted(saved, columns):
    log = read_log(saved(LOG), cluster="site")
    assert (log.clusters, columns(log, "cluster")) == (2, [[0, 0, 1]])
    with pytest.raises(InputError, match=r"row 1, column 'state'.*another cluster"):
        read_log(saved(LOG), cluster="state", state="site")


def test_the_reading_names_every_column_that_is_used(saved):
    log = read_log(saved(LOG), propensity="p_0", available="q2", cluster="site")
    assert log.reading == (
        "episode=episode; order=row order; state=state; action=action; propensity=p_0; available=q2; reward=reward; "
        "endings=terminated; cluster=site; unused=x,z,p_2"
    )


def test_columns_of_the_log(saved):
    log = read_log(saved(LOG), policy_columns=["q*", "p_*"])
    assert_follows_x(read_policy("p_*", log), log)
    assert read_policy("q*", log).taken(next(log.batches())).tolist() == [0, 1, 1]
    with pytest.raises(InputError, match=r"row 3.*sum to 0\.8"):
        read_policy("p_*", read_log(saved(LOG.replace("0.7,", "0.5,")), policy_columns="p_*"))


def test_a_policy_serves_only_its_own_log(saved):
    log = read_log(saved(LOG), policy_columns="p_*")
    policy = read_policy("p_*", log)
    assert read_policy(policy, log) is policy
    with pytest.raises(InputError, match="another log"):
        read_policy(policy, read_log(saved(LOG)))


def test_a_function_of_features_is_called_once(saved):
    calls = []

    def choose(states):
        calls.append(len(states))
        return np.column_stack((1 - states[:, 0], states[:, 0]))

    log = read_log(saved(LOG), features="x")
    assert_follows_x(read_policy(choose, log), log)
    assert calls == [4]


def test_a_classifier_orders_its_own_inputs_and_classes(saved):
    class Classifier:
        classes_, feature_names_in_ = np.array([2.0, 0.0]), np.array(["z", "x"])

        def predict_proba(self, states):
            x = np.asarray(states)[:, 1]
            return np.column_stack((x, 1 - x))

    log = read_log(saved(LOG), features="x,z")
    assert_follows_x(read_policy(Classifier().predict_proba, log), log)
    assert_follows_x(read_policy(Classifier(), log), log)


@pytest.mark.parametrize("function", [lambda states: states - 5, lambda states: np.eye(3)[states - 5]])
def test_a_function_of_labels_may_choose_unseen_actions(saved, function):
    policy = read_policy(function, read_log(saved(LOG)))
    assert policy.actions == ("0", "2", "1")
    now, then = (each.toarray().tolist() for each in policy.choices(next(policy.log.batches())))
    assert (now, then) == ([[1, 0, 0], [0, 0, 1], [1, 0, 0]], [[0, 0, 1], [0, 0, 1], [0, 1, 0]])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: 0, "shape"),
        (lambda x: x[:, 0], "no action"),
        (lambda x: np.ones((len(x), 1)), "1 columns"),
        (lambda x: np.ones((len(x), 2)), "row 1.*sum to 2"),
        (lambda x: np.full((len(x), 2), np.nan), "not a probability"),
    ],
)
def test_bad_functions(saved, function, message):
    with pytest.raises(InputError, match=message):
        read_policy(function, read_log(saved(LOG), features="x"))


@pytest.mark.parametrize("options", [{}, {"state": "s", "one_step": True}])
@pytest.mark.parametrize("table", [{"a": [0.25], "b": [0.75]}, {"action": ["b", "a"], "probability": [0.75, 0.25]}])
def test_a_policy_without_states(saved, options, table):
    log = read_log(saved("s,action,reward\n1,a,1\n2,b,0\n"), **options)
    assert log.episodes == 2
    assert read_policy(pd.DataFrame(table), log).taken(next(log.batches())).tolist() == [0.25, 0.75]


@pytest.mark.parametrize("ends", [None, "terminated"])
def test_unrelated_rows_are_not_taken_for_one_episode(saved, ends):
    with pytest.raises(InputError, match="--one-step"):
        read_log(saved("state,action,reward\n1,a,1\n2,b,0\n"), ends=ends)


@pytest.mark.parametrize("memory", [0, 10**6])
def test_row_policies_carry_over_from_batch_to_batch(monkeypatch, memory):
    monkeypatch.setattr(limits, "NUMBERS_PER_BATCH", 50)
    monkeypatch.setattr(policy_functions, "_BYTES_REMEMBERED", memory)
    x, t = np.random.default_rng(0).random(40), np.arange(40)
    frame = pd.DataFrame({"episode": t // 10, "x": x, "action": t % 2, "p0": 1 - x, "p1": x, "terminated": t == 19})
    log = read_log(frame, features="x", policy_columns="p*", reward=1)
    for source in ("p*", lambda states: np.hstack((1 - states, states))):
        policy = read_policy(source, log)
        for steps in log.batches():
            assert policy.choices(steps)[0][:, 1:] == pytest.approx(steps.features)
            assert policy.choices(steps)[1][:, 1:] == pytest.approx(steps.next_features)


@pytest.mark.parametrize(
    "actions",
    [
        ["1", "2", "10"],
        ["dose2", "dose10", "dose1"],
        ["low", "medium", "high"],
        ["b", "C", "a"],
        pd.Categorical(["stay", "go", "wait"], ["wait", "stay", "go"]),
    ],
)
def test_unnamed_columns_need_the_actions_to_have_one_order(actions):
    log = read_log(pd.DataFrame({"action": actions, "reward": 1, "x": 0.5}), features="x", one_step=True)

    def chances(states):
        return np.tile([0.5, 0.3, 0.2], (len(states), 1))

    with pytest.raises(InputError, match="classes_"):
        read_policy(chances, log)
    chances.classes_ = list(actions)
    assert read_policy(chances, log).taken(next(log.batches())) == pytest.approx([0.5, 0.3, 0.2])


def test_the_order_that_was_taken_is_noted():
    log = read_log(pd.DataFrame({"action": ["mail", "call"], "reward": 1}))
    assert "'call', 'mail'" in read_policy(lambda states: [[0.2, 0.8]], log).note


@pytest.mark.parametrize(
    "options", [{"state": "tier,plan"}, {"state": "tier", "features": "plan"}, {"state": "", "features": "tier,plan"}]
)
def test_a_policy_may_leave_out_columns_of_the_state(options):
    rows = pd.DataFrame({"tier": list("aabb"), "plan": ["pro", "free"] * 2, "action": list("xxyy"), "reward": 1})
    log = read_log(rows, one_step=True, **options)
    by_plan = pd.DataFrame({"plan": ["free", "pro"], "x": [0.1, 0.7], "y": [0.9, 0.3]})
    by_both = pd.DataFrame({"plan": rows.plan, "tier": rows.tier, "action": list("xyyx")})
    assert read_policy(by_plan, log).taken(next(log.batches())) == pytest.approx([0.7, 0.1, 0.3, 0.9])
    assert read_policy(by_both, log).taken(next(log.batches())) == pytest.approx([1, 0, 1, 0])
    with pytest.raises(InputError, match=r"lacks.*'pro'"):
        read_policy(by_plan[:1], log).taken(next(log.batches()))


@pytest.mark.parametrize("segment", ["x", 1])
def test_a_misnamed_state_is_not_taken_for_a_note(saved, segment):
    with pytest.raises(InputError, match="'segment', but none of the state's columns"):
        read_policy(pd.DataFrame({"segment": [segment], "action": [0]}), read_log(saved(LOG)))
