import numpy as np
import pytest
from numpy.testing import assert_allclose

import tdlab as td
from tdlab.tasks.analysis import analyze


def chain(matrix, rewards, discount, features=None, **options):
    matrix = np.array(matrix, dtype=float)
    features = np.eye(len(matrix)) if features is None else features
    return td.Task(matrix[:, None], np.c_[rewards], features, [1], [1], discount, **options)


def test_recurrent_classes_are_weighted_by_the_chance_of_reaching_them():
    matrix = [[0.2, 0.2, 0.6, 0], [0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]
    task = chain(matrix, [0, 1, 2, 2], 0.5, start=[1, 0, 0, 0])
    assert_allclose(task.state_distribution(), [0, 1 / 4, 3 / 8, 3 / 8])
    assert_allclose(task.fixed_point(), [0, 2, 4, 4])
    assert any("2 recurrent classes" in note for note in analyze(task).notes)
    assert_allclose(chain(np.eye(2), [1, 2], 0.5, start=[0.3, 0.7]).state_distribution(), [0.3, 0.7])
    with pytest.raises(td.InputError, match="Give start"):
        chain(matrix, [0, 1, 2, 2], 0.5).state_distribution()


def test_nearly_separate_states_keep_their_shares():
    assert_allclose(chain([[1, 1e-20], [3e-20, 1]], [0, 0], 0.5).state_distribution(), [0.75, 0.25])


def test_very_rare_states_are_still_solved():
    states = np.arange(30)
    moves = np.eye(30)[np.clip(states[:, None] + [-1, 1], 0, 29)]
    task = td.Task(moves, np.c_[states, states], np.eye(30), [0, 1], [0.99, 0.01], 0.9)
    assert_allclose(task.state_distribution(), 98 / 99 * 99.0**-states)
    assert_allclose(task.fixed_point(), task.true_values())
    assert all(task.is_stable(method) for method in ("td", "gtd2", "gradient-mc"))
    with_bias = np.c_[np.eye(30), np.ones(30)]
    redundant = td.Task(moves, np.c_[states, states], with_bias, [0, 1], [0.99, 0.01], 0.9)
    assert_allclose(with_bias @ redundant.fixed_point(), task.true_values())


def test_an_unvisited_state_without_a_value_spoils_nothing_else():
    task = chain([[0, 0, 1], [0, 1, 0], [0, 0, 0]], [2, 1, 0], 1, start=[1, 0, 0], terminal=[0, 0, 1])
    assert_allclose(task.fixed_point(trace_decay=1), [2, 0, 0])
    assert task.value_error([1, 5, 5]) == 1
    with pytest.raises(td.InputError, match="State 1 has no finite value"):
        task.true_values()


def test_undiscounted_rewards_that_never_end():
    task = chain([[0, 1], [1, 0]], [1, 0], 1)
    for question, cause in [
        (task.true_values, "no finite value"),
        (task.fixed_point, "no weights solve"),
        (lambda: task.matrices(trace_decay=1), "grows for ever"),
    ]:
        with pytest.raises(td.InputError, match=cause):
            question()
    report = analyze(task)
    assert report.true_values is report.solutions["fixed_point"] is report.stable["gradient-mc"] is None
    assert report.stable["td"] is False


def test_an_absorbing_state_without_reward_is_worth_nothing():
    task = chain([[0, 1], [0, 1]], [3, 0], 1)
    assert_allclose(task.true_values(), [3, 0])
    with pytest.raises(td.InputError, match="no single fixed point"):
        task.fixed_point()


def test_features_that_are_all_zero():
    report = analyze(chain([[1]], [1], 0.5, features=[[0, 0]]))
    assert report.rank == 0
    assert report.solutions["fixed_point"].root_value_error == 2


def test_a_task_keeps_its_own_copies(problem):
    task = td.Task(**problem)
    expected = td.Task(**problem).fixed_point()
    for array in [*problem.values(), task.state_distribution()]:
        array[...] = 0
    assert_allclose(task.fixed_point(), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"transitions": np.eye(6)}, r"P\[:, None, :\]"),
        ({"transitions": np.full((6, 2, 6), 0.25)}, r"transitions\[0, 0\] sums to 1.5"),
        ({"rewards": np.zeros(6)}, "rewards has shape"),
        ({"rewards": np.full((6, 2), np.nan)}, r"rewards\[0, 0\] is nan"),
        ({"features": np.eye(5)}, "each of the 6 states"),
        ({"features": np.full((6, 1), np.inf)}, "is inf"),
        ({"features": np.ones((6, 10_001))}, "at most 10,000"),
        ({"target": [0.5, 0.6]}, "sums to 1.1"),
        ({"behavior": [1, 0]}, "action 1 in state 0, but the behaviour never"),
        ({"discount": 1.01}, "from 0 to 1"),
        ({"start": np.eye(6)[5]}, "terminal"),
        ({"start": 2}, "a probability for each state"),
        ({"start": np.zeros(6)}, "start sums to 0"),
        ({"terminal": [5]}, "mask"),
        ({"terminal": np.ones(6)}, "Every state"),
    ],
)
def test_bad_definitions(problem, change, cause):
    with pytest.raises(td.InputError, match=cause):
        td.Task(**problem | change)


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        (lambda task: task.value_error([1, 2]), r"needs shape \(1,\)"),
        (lambda task: task.fixed_point(1.5), "trace_decay"),
        (lambda task: task.error_bound(), "only on-policy"),
        (lambda task: task.expected_update("sarsa", [1]), "Choose from gradient-mc"),
        (lambda task: task.is_stable("residual-gradient", 0.5), "has no trace"),
        (lambda task: task.expected_learning("td", 10, -1), "above 0"),
        (lambda task: task.sample(0), "1 or more"),
        (lambda task: task.sample(10**12), "too many"),
    ],
)
def test_bad_questions(question, cause):
    with pytest.raises(td.InputError, match=cause):
        question(td.tasks.w_to_2w())
