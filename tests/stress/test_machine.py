"""A full disk, a closed pipe, Ctrl-C, a cache that can't be trusted, threads and forks."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import as_transitions, random_rows
from scipy import sparse

import tdlab as td
from tdlab import transitions
from tdlab.engines import dense
from tdlab.engines.dense import DenseEngine
from tdlab.engines.sparse import SparseEngine

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Signals, forks and resource limits are POSIX's.")

# A shell ignores SIGINT in the jobs that it puts in the background, and their children inherit that.
HEARS_CTRL_C = "import os, signal, threading; signal.signal(signal.SIGINT, signal.default_int_handler)"
COMMAND = "import sys; from tdlab.cli import main; sys.exit(main(sys.argv[1:]))"
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))\n"
SMALL_KERNEL = "import tdlab as td; print(td.features.Traces([2])([[3.0], [6.0]])[1, 0], flush=True)"
SAYS_WHEN_COMPILING = "import logging; logging.basicConfig(); logging.getLogger('tdlab').setLevel('INFO')\n"
FIT = ["fit", "log.csv", "--discount=0.5"]


def finished(process):
    out, err = process.communicate(timeout=45)
    assert "Traceback" not in err
    assert "Exception ignored" not in err
    return process.returncode, out, err


def learner():
    return td.TD(trace_decay=0.8)


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("state,reward,terminated\n" + "".join(f"{at},{at / 7},1\n" for at in range(1000)))
    td.fit(td.read_log(path), discount=0.5).model.save(tmp_path / "model")
    return path


def test_a_full_disk_is_named_and_keeps_the_old_files(python, log, tmp_path):
    lines = [
        "fit log.csv --discount=0.5 --out=model",
        "predict model log.csv --out=out.csv",
        "predict model log.csv --out=out.parquet",
    ]
    log.write_text("state,reward,terminated\n" + "".join(f"{at},1,1\n" for at in range(450)))  # This much fits.
    for name in ("out.csv", "out.parquet"):
        (tmp_path / name).write_text("precious")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    script = f"{FULL_DISK}import sys; from tdlab.cli import main; print(*(main(line.split()) for line in sys.argv[1:]))"
    _, statuses, err = finished(python(script, *lines, TMPDIR=tmp_path))
    assert statuses == "2 2 2\n"
    assert ["Free some space" in line for line in err.splitlines()] == [True] * 3, err
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_standard_output_on_a_full_disk(python, log, tmp_path):
    log.write_text("state,reward,terminated\na,1,1\n")
    with (tmp_path / "report").open("w") as report:
        report.write(" " * 4000)
        report.flush()
        status, _, err = finished(python(FULL_DISK + COMMAND, *FIT, "--json", stdout=report))
    assert (status, err.count("Free some space")) == (2, 1)


@pytest.mark.parametrize("arguments", [FIT, ["predict", "model", "log.csv"], ["--help"]], ids=lambda line: line[0])
def test_a_closed_pipe_ends_a_command_quietly(python, log, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        assert finished(python(COMMAND, *arguments, stdout=pipe)) == (128 + signal.SIGPIPE, None, "")


def test_the_longest_file_name_can_be_written(tmp_path):
    td.features.Polynomial(3).save(path := tmp_path / ("m" * 255))
    assert td.load(path).degree == 3


def test_ctrl_c_in_a_query_ends_the_command_quietly(python, log, tmp_path):
    script = f"""
        {HEARS_CTRL_C}
        from tdlab.logs import shards
        from tdlab.tables import database
        def endless(*_):
            reader = database.Database("log")
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            reader.run("SELECT sum(hash(range)) FROM range(1000000000000000)")
        shards.OrderedRows = endless
        {COMMAND}
    """
    (scratch := tmp_path / "scratch").mkdir()
    assert finished(python(script, *FIT, TMPDIR=scratch)) == (128 + signal.SIGINT, "", "")
    assert not list(scratch.iterdir())


def test_ctrl_c_in_a_finalizer_is_not_lost(python):
    script = f"""
        {HEARS_CTRL_C}
        import time, weakref
        from tdlab.cli import app
        @app.command
        def tidy():
            weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
            while True:
                time.sleep(0.01)
        {COMMAND}
    """
    assert finished(python(script, "tidy")) == (128 + signal.SIGINT, "", "")


def test_ctrl_c_in_hours_of_learning_leaves_the_learner_as_it_was(python):
    script = f"""
        {HEARS_CTRL_C}
        import numpy as np, tdlab as td
        x = np.broadcast_to(np.ones(4000), (10**6, 4000))
        data = td.Transitions(x, np.ones(10**6), x, 0.5)
        learner = td.TD(trace_decay=0.8).fit(data[:9])
        before = learner.weights
        for call in (learner.partial_fit, lambda data: learner.fit(data, passes=10**4)):
            try:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                call(data)
            except KeyboardInterrupt:
                print(learner.steps, (learner.weights == before).all())
    """
    assert finished(python(script))[:2] == (0, "9 True\n" * 2)


def test_many_predictions_come_back_to_python_as_often_as_one(monkeypatch):
    """Python hears Ctrl-C only between calls of a kernel."""
    work = []

    def kernel(tables, scalar_states, settings, chosen, run, columns, features, next_features):
        work.append(len(chosen) * features.size)
        return True

    monkeypatch.setattr(dense, "_kernel", lambda *_: kernel)
    x = np.ones((4000, 1000))
    td.TDC().fit(td.Transitions(x, np.broadcast_to(1.0, (4000, 500)), x, 0.5))
    assert sum(work) == 500 * x.size
    assert max(work) <= 1 << 28


@pytest.mark.parametrize(("engine", "layout"), [(DenseEngine, np.asarray), (SparseEngine, sparse.csr_array)])
@pytest.mark.parametrize("rows", [1, 3, 40])
def test_ctrl_c_between_kernels_takes_all_the_rows_or_none(request, monkeypatch, engine, layout, rows):
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    shape = {"rewards": np.ones((60, 2)), "discount": 0.9} if engine is SparseEngine else {}
    data = as_transitions(random_rows(0, 60, 100, density=0.1) | shape, layout)
    interrupted, learn = learner().fit(data[:20]), engine.learn

    def learn_and_interrupt(*arguments):
        outcome = learn(*arguments)
        signal.raise_signal(signal.SIGINT)
        return outcome

    with monkeypatch.context() as patch:
        patch.setattr(transitions, "_NUMBERS_PER_BLOCK", 1)
        patch.setattr(engine, "learn", learn_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            interrupted.partial_fit(data[20 : 20 + rows])
    assert interrupted.steps in (20, 20 + rows)
    assert_allclose(interrupted.weights, learner().fit(data[: interrupted.steps]).weights, atol=1e-12)


def test_an_install_with_nowhere_to_keep_a_cache(python, tmp_path):
    """A file stands wherever a cache folder would go, since permissions don't bind root."""
    package = shutil.copytree(Path(td.__file__).parent, tmp_path / "tdlab", ignore=shutil.ignore_patterns("__py*"))
    for folder in {file.parent for file in package.rglob("*.py")}:
        (blocked := folder / "__pycache__").touch()
    process = python(f"{SMALL_KERNEL}; print(td.__file__)", HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CACHE_DIR="")
    assert finished(process) == (0, f"5.0\n{package.resolve() / '__init__.py'}\n", "")


def test_a_cold_cache_shared_by_two_processes_and_then_damaged(python, tmp_path):
    def start():
        return python(SAYS_WHEN_COMPILING + SMALL_KERNEL, NUMBA_CACHE_DIR=tmp_path)

    assert [finished(process)[:2] for process in (start(), start())] == [(0, "5.0\n")] * 2
    assert finished(start()) == (0, "5.0\n", "")
    for file in tmp_path.rglob("*.nb?"):
        file.write_bytes(file.read_bytes()[:20])
    status, out, err = finished(start())
    assert (status, out, "Compiling" in err) == (0, "5.0\n", True)


def test_a_disk_that_fills_never_leaves_an_index_without_its_code(python, tmp_path):
    assert finished(python(FULL_DISK + SMALL_KERNEL, NUMBA_CACHE_DIR=tmp_path)) == (0, "5.0\n", "")
    assert not list(tmp_path.rglob("*.nb*"))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_threads_with_a_learner_each_or_one_between_them(layout):
    data = as_transitions(random_rows(0, 3000, 40, density=0.3), layout).cut_off()
    shared, alone = learner(), learner().fit(data)
    with ThreadPoolExecutor(4) as pool:
        for weights in pool.map(lambda _: learner().fit(data).weights, range(8)):
            assert_array_equal(weights, alone.weights)
        list(pool.map(shared.partial_fit, [data] * 16))
    assert shared.steps == 16 * len(data)
    assert_allclose(shared.weights, learner().fit(data, passes=16).weights, atol=1e-10)


@pytest.mark.parametrize("method", [td.TD, td.SwiftTD])
def test_threads_that_mix_single_steps_with_chunks_lose_none(method):
    x, shared = np.full((3, 2000), 0.01), method(trace_decay=0.8)

    def work(_):
        for _ in range(200):
            shared.step(x[0], 1.0, x[0], 0.5)
        shared.partial_fit(td.Transitions(x, np.ones(3), x, 0.5))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(20)))
    assert shared.steps == 20 * 203


def test_a_chunk_that_comes_in_the_middle_of_a_step_waits_for_it():
    x, shared = np.full((3, 20), 0.01), td.TD(trace_decay=0.8)
    shared.step(x[0], 1.0, x[0], 0.5)
    shortcut, chunks = shared._progress.shortcut, []
    with ThreadPoolExecutor(1) as pool:

        def interrupted(*row):
            chunks.append(pool.submit(shared.partial_fit, td.Transitions(x, np.ones(3), x, 0.5)))
            assert not wait(chunks, timeout=0.3).done
            return shortcut(*row)

        shared._progress.shortcut = interrupted
        shared.step(x[0], 1.0, x[0], 0.5)
    assert shared.steps == 5


def test_forked_workers_learn_and_leave_their_parents_log_alone(python, log):
    script = """
        import multiprocessing, numpy as np, tdlab as td
        from tdlab.logs import spools
        spools._BYTES_IN_MEMORY = 0
        logs, x = [td.read_log("log.csv")], np.eye(3)
        data = td.Transitions(x, [1, 2, 3], x[::-1], 0.5)
        learner = td.TD(trace_decay=0.8).fit(data)
        def work(source):
            total = td.fit(td.read_log(source) if source else logs.pop(), discount=0.5).model.weights.sum()
            return round(total), learner.partial_fit(data).weights.tolist()
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            answers = pool.map(work, ["log.csv", None], chunksize=1)
        print(answers == [work(None)] * 2, answers[0][0])
    """
    assert finished(python(script))[:2] == (0, f"True {round(sum(range(1000)) / 7)}\n")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_no_copy_of_a_log_outlives_its_run(python, log, tmp_path, name):
    script = f"""
        import signal
        from tdlab.logs import shards
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        def endless(table, roles):
            print(flush=True)
            table.database.run("SELECT sum(hash(range)) FROM range(1000000000000000)")
        shards.OrderedRows = endless
        {COMMAND}
    """
    (scratch := tmp_path / "scratch").mkdir()
    running = python(script, *FIT, TMPDIR=scratch)
    running.stdout.readline()
    assert finished(python(COMMAND, "--version", TMPDIR=scratch))[0] == 0
    assert len(list(scratch.iterdir())) == 1
    running.send_signal(number := getattr(signal, name))
    assert finished(running)[0] == (-number if name == "SIGKILL" else 128 + number)
    if name == "SIGKILL":
        finished(python(COMMAND, "--version", TMPDIR=scratch))
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("arguments", [["fit", "named.csv", "--discount=1"], ["analyze", "baird"], ["sweep", "--help"]])
def test_output_that_lacks_some_characters(python, tmp_path, arguments):
    (tmp_path / "named.csv").write_text("state,reward,terminated,价格\nA,1,1,2\n", encoding="utf-8")
    assert finished(python(COMMAND, *arguments, PYTHONIOENCODING="ascii"))[0] == 0


def test_sigterm_cancels_and_waits_in_a_job_that_ignores_ctrl_c(python):
    script = """
        import signal
        from tdlab.guards import cancelling, stopping_like_ctrl_c, uninterrupted
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for guard in (lambda: cancelling(lambda: print("cancelled")), uninterrupted):
            try:
                with stopping_like_ctrl_c(), guard():
                    signal.raise_signal(signal.SIGINT)
                    signal.raise_signal(signal.SIGTERM)
                    print("finished")
            except KeyboardInterrupt:
                print("stopped")
        assert signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    """
    status, out, _ = finished(python(script))
    assert (status, out.split()) == (0, ["cancelled", "stopped", "finished", "stopped"])
