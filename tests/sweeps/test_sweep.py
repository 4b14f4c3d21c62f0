import csv
import itertools
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import tdlab as td
from tdlab.plots import sweeps as plots
from tdlab.sweeps.parsing import parse_values
from tdlab.sweeps.plan import run_seed

WALK = td.tasks.random_walk_5("dependent", off_policy=True)


def errors_by_hand(make_learner, task, steps, seed):
    data, learner = task.sample(steps, seed), make_learner()
    return np.sqrt([task.value_error(learner.partial_fit(data[t : t + 1]).weights) for t in range(steps)])


@pytest.mark.parametrize("average", [False, True], ids=["in lanes", "one by one"])
def test_scores_are_those_of_a_learner_stepped_by_hand(average):
    grids = {"step_size": 0.05, "secondary_ratio": 4, "trace_decay": 0.5, "average": average}
    result = td.sweep(WALK, "tdc", steps=60, runs=3, seed=7, every=3, points=5, **grids)
    runs = np.array(
        [
            errors_by_hand(lambda: td.TDC(0.05, 0.2, trace_decay=0.5, average=average), WALK, 60, run_seed(7, run))
            for run in range(3)
        ]
    )
    means, bins = runs[:, ::3].mean(axis=1), runs[:, ::3].reshape(3, 5, 4).mean(axis=2)
    expected = [means.mean(), means.std(ddof=1) / 3**0.5, runs[:, -1].mean(), runs[:, -1].std(ddof=1) / 3**0.5, 0]
    assert list(result[0].values())[-5:] == pytest.approx(expected, rel=1e-9)
    assert result.curves[0] == pytest.approx(bins.mean(axis=0), rel=1e-9)
    assert result.curve_standard_errors[0] == pytest.approx(bins.std(axis=0, ddof=1) / 3**0.5, rel=1e-9)
    assert result.curve_steps == pytest.approx(np.arange(1, 61)[::3].reshape(5, 4).mean(axis=1))


@pytest.mark.parametrize(("steps", "every", "points"), [(1, 1, 100), (47, 1, 10), (50, 7, 3), (23, 5, 100)])
@pytest.mark.parametrize("method", ["td", "n-step-td", "gradient-mc", "double-sampled-residual-gradient"])
def test_a_constant_schedule_run_alone_matches_its_number_in_lanes(method, steps, every, points):
    result = td.sweep(WALK, method, steps=steps, runs=1, every=every, points=points, step_size=[0.1, td.Decay(0.1, 0)])
    assert result.curves[0] == pytest.approx(result.curves[1], rel=1e-9)
    assert result[0]["final_error"] == pytest.approx(result[1]["final_error"], rel=1e-9)
    assert result[0]["standard_error"] is None


def test_errors_of_several_tasks_are_averaged_and_each_run_gets_its_seed():
    seeds, other = [], td.tasks.boyan()

    def tasks(seed):
        seeds.append(seed)
        return [WALK, other]

    both, *each = (td.sweep(task, "td", steps=50, runs=3, step_size=0.1)[0] for task in (tasks, WALK, other))
    assert both["mean_error"] == pytest.approx(np.mean([row["mean_error"] for row in each]))
    assert set(seeds) == {run_seed(0, run) for run in range(3)}
    assert not set(seeds) & {run_seed(1, run) for run in range(3)}


def test_learners_start_from_the_tasks_weights_unless_they_have_their_own():
    baird = td.tasks.baird()
    methods = {"usual": "td", "own": td.TD(initial_weights=np.ones(8)), "solved": "lstd"}
    result = td.sweep(baird, methods, steps=20, runs=1, step_size=0)
    expected = [baird.value_error(baird.initial_weights) ** 0.5, baird.value_error(np.ones(8)) ** 0.5, 0]
    assert result["final_error"] == pytest.approx(expected)


def test_grids_apply_only_where_they_are_taken():
    class Mine(td.TD):
        pass

    methods = ["TDC", "residual-gradient", td.TD(step_size=0.3), Mine]
    result = td.sweep(WALK, methods, steps=5, runs=1, step_size=np.array([0.1, 0.2, 0.1]), trace_decay=[0, 0.5])
    pairs = list(itertools.product([0.1, 0.2], [0, 0.5]))
    assert [tuple(row.values())[:4] for row in result] == [
        *(("tdc", size, decay, size) for size, decay in pairs),
        *(("residual-gradient", size, None, None) for size in (0.1, 0.2)),
        *(("td", 0.3, decay, None) for decay in (0, 0.5)),
        *(("Mine", size, decay, None) for size, decay in pairs),
    ]


def test_grids_as_people_type_them():
    assert parse_values("x", "2^-2..2^0, 10**-1 1e-3,2^(−3) .. 2^-4,") == [0.25, 0.5, 1, 0.1, 0.001, 0.0625, 0.125]
    assert parse_values("x", "1..3,True,auto") == [1, 2, 3, True, None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stepsize": 0.1}, "None of these methods takes stepsize"),
        ({"methods": "td", "secondary_ratio": 2}, "takes secondary_ratio"),
        ({"secondary_ratio": 2}, "multiplies step_size"),
        ({"secondary_ratio": 2, "secondary_step_size": 1}, "Give one"),
        ({"step_size": []}, "at least one"),
        ({"step_size": "2^-3..3^1"}, "Can't read"),
        ({"step_size": "2^1..2^9999"}, "Can't read"),
        ({"step_size": [np.nan]}, "step_size is nan"),
        ({"trace_decay": 1.5}, "trace_decay is 1.5"),
        ({"methods": []}, "no method"),
        ({"methods": [3]}, "not a method"),
        ({"task": 3}, "not a task"),
        ({"measure": "mse"}, "no measure"),
        ({"discount": 0.5}, "given by name"),
        ({"executor": 2}, "Executor"),
        ({"steps": 0}, "steps is 0"),
        ({"steps": 10**12}, "limit"),
        ({"runs": 10**9}, "limit"),
        ({"runs": 10**6, "steps": 10**10}, "updates"),
        ({"step_size": range(10**12)}, "settings"),
        ({"step_size": range(1000), "trace_decay": np.linspace(0, 1, 1000)}, "1,000,000 settings"),
        ({"steps": 10**9, "points": 10**9}, "curve points"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(td.InputError, match=message):
        td.sweep(**{"task": WALK, "methods": "tdc", "steps": 10} | arguments)


def test_one_diverged_run_is_counted_and_bars_a_setting_from_being_best():
    def task(seed):
        features = WALK.features * (10 if seed == run_seed(0, 1) else 1)
        moves = np.roll(np.eye(len(features)), 1, axis=1)[:, None]
        return td.Task(moves, np.ones((len(features), 1)), features, [1], [1], 0.5)

    sizes = [1e-4, 0.3]
    for grid in (sizes, [td.Decay(size, 0) for size in sizes]):
        result = td.sweep(task, "td", steps=300, runs=4, every=50, step_size=grid)
        assert result["diverged"].tolist() == [0, 1]
        assert (result[1]["mean_error"], result[1]["standard_error"]) == (np.inf, None)
        assert result.best().rows == result.best(by="final_error").rows == [result[0]]
    assert td.sweep(task, "td", steps=300, runs=1, step_size=sizes).best()[0]["step_size"] == 0.3


def test_results_depend_on_neither_threads_nor_neighbours():
    arguments = {"steps": 200, "runs": 7, "trace_decay": [0, 0.9]}
    sizes = np.geomspace(1e-3, 8, 50)
    results = []
    for threads in (1, 5):
        with ThreadPoolExecutor(threads) as pool:
            results.append(td.sweep("collision", "td,tdc", executor=pool, step_size=sizes, **arguments))
    assert results[0].rows == results[1].rows
    assert np.array_equal(results[0].curves, results[1].curves)
    assert results[0]["diverged"].any()
    alone = td.sweep("collision", "tdc", step_size=sizes[9], **arguments)
    assert alone.rows == results[0].where(method="tdc", step_size=sizes[9]).rows


def test_memory_does_not_grow_with_steps():
    peaks = []
    for steps in (10, 100_000, 2_000_000):
        tracemalloc.start()
        td.sweep(WALK, "td", steps=steps, runs=1, step_size=0.01)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.fixture(scope="module")
def result():
    methods = {"=1+$x$": "td", "tdc": "tdc"}
    return td.sweep(WALK, methods, steps=300, runs=3, step_size=[0.01, 0.1, 50], trace_decay=[0, 0.5])


def test_best_at_each_value(result):
    frame = result.to_pandas().query("diverged == 0")
    expected = frame.groupby(["method", "trace_decay"]).mean_error.min()
    assert result.best("trace_decay")["mean_error"].tolist() == sorted(expected)


def test_every_form_of_the_table_agrees(result, tmp_path):
    frame = result.to_pandas()
    for name in ("t.csv", "t.parquet"):
        result.save(tmp_path / name)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "t.parquet"), frame, check_dtype=False)
    pd.testing.assert_frame_equal(result.to_polars().to_pandas(), frame, check_dtype=False)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "t.csv").iloc[:, 1:], frame.iloc[:, 1:])
    assert next(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))["method"] == "'=1+$x$"


def test_a_missing_data_frame_library_is_named(result, monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(td.InputError, match="pip install 'polars'"):
        result.to_polars()


def test_plots_show_the_tables_numbers_and_mark_divergence(result):
    curves, sizes, *_ = plots.draw(result).axes
    own = result.where(trace_decay=0)
    assert np.array_equal(curves.lines[0].get_ydata(), own.best().curves[0])
    line, crosses = sizes.lines[:2]
    assert line.get_ydata()[:2].tolist() == own["mean_error"][:2].tolist()
    assert crosses.get_xdata().tolist() == [50]


@pytest.mark.parametrize("method", [td.TDC(), td.TDC(average=True)], ids=["in lanes", "alone"])
def test_a_blow_up_short_of_overflow_is_counted(method):
    result = td.sweep("random-walk-19", method, steps=2000, runs=3, every=20, step_size=[0.01, 0.25], trace_decay=0.9)
    assert result[0]["diverged"] == 0
    assert result[1]["diverged"] > 0


def test_a_higher_growth_limit_shows_how_far_a_run_got():
    usual, lenient = (
        td.sweep("w-to-2w", td.TD(0.02), steps=4000, runs=2, growth_limit=each)[0] for each in (1e3, 1e12)
    )
    assert (usual["diverged"], lenient["diverged"]) == (2, 0)
    assert 1e4 < lenient["final_error"] < 1e12


def test_noise_and_a_distant_start_are_not_blow_ups():
    coin = td.Task(np.ones((1, 2, 1)), [[-1e6, 1e6]], [[1]], [0.5, 0.5], [0.5, 0.5], 0.5)
    result = td.sweep(coin, {"near": td.TD(0.1), "far": td.TD(0.1, initial_weights=[1e12])}, steps=50, runs=2)
    assert result["diverged"].tolist() == [0, 0]
