import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tdlab as td
from tdlab.arrays import as_dense


@pytest.mark.parametrize("name", ["baird", "boyan", "rooms", "FrozenLake-v1"])
def test_a_saved_task_is_the_same_task(name, tmp_path):
    task = td.tasks.named(name, 0.9)
    task.save(tmp_path / "task.npz")
    (loaded,) = td.tasks.for_run(tmp_path / "task.npz")
    assert_array_equal(loaded.initial_weights, task.initial_weights)
    assert_array_equal(loaded.fixed_point(), task.fixed_point())
    for field, array in task.sample(200).arrays().items():
        again = getattr(loaded.sample(200), field)
        assert type(again) is type(array)
        assert_array_equal(as_dense(again), as_dense(array))
    halved = td.Task.load(tmp_path / "task.npz", discount=0.5)
    assert_array_equal(halved.true_values(), td.tasks.named(name, 0.5).true_values())


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_users_own_arrays(problem, write, tmp_path):
    write(tmp_path / "mine.npz", **{name.replace("behavior", "Behaviour"): array for name, array in problem.items()})
    assert_array_equal(td.tasks.named(tmp_path / "mine.npz").fixed_point(), td.Task(**problem).fixed_point())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"discount": None}, "no array named 'discount'"),
        ({"terminals": [0]}, "'terminals' is not part of a task"),
        ({"rewards": np.array([{}])}, "numeric arrays"),
        ({"target": [0.5, 0.6]}, r"mine\.npz: target\[0\] sums to 1.1"),
    ],
)
def test_bad_arrays(problem, change, cause, tmp_path):
    np.savez(tmp_path / "mine.npz", **{name: array for name, array in (problem | change).items() if array is not None})
    with pytest.raises(td.InputError, match=cause):
        td.Task.load(tmp_path / "mine.npz")


def test_bad_files(tmp_path):
    path = tmp_path / "task.npz"
    with pytest.raises(td.InputError, match="no such file"):
        td.Task.load(path)
    td.tasks.baird().save(path)
    with np.load(path) as saved:
        arrays = dict(saved)
    np.savez(path, **arrays | {"outcomes.next_state": arrays["outcomes.next_state"] + 1})
    with pytest.raises(td.InputError, match="from 0 to 6"):
        td.Task.load(path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(td.InputError, match="can't be read"):
        td.Task.load(path)


def test_a_file_has_a_format_and_one_without_still_opens(tmp_path):
    path = tmp_path / "task.npz"
    td.tasks.boyan().save(path)
    with np.load(path) as saved:
        arrays = dict(saved)
    assert arrays.pop("format") == 1
    np.savez(path, **arrays)
    assert_array_equal(td.Task.load(path).true_values(), td.tasks.boyan().true_values())
    for version, cause in [(2, "format 2.*Upgrade"), ("one", "format"), ([1, 1], "format")]:
        np.savez(path, **arrays, format=version, novelty=0)
        with pytest.raises(td.InputError, match=cause):
            td.Task.load(path)
