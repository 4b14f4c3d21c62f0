"""`tdlab stream`: reading, pipes, and checkpoints under real signals."""

import csv
import io
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tdlab as td
from tdlab.plots.streams import Recent
from tdlab.streams.feeds import FeedBatch

COMMAND = [sys.executable, "-c", "import sys, tdlab.cli; sys.exit(tdlab.cli.main())", "stream"]
CLEAN = "time,a,b\n2024-03-13 10:00:00,1,20\n2024-03-13 10:05:00,2.5,\n2024-03-13 10:05:00,1.5,21\n"
CLEAN += "2024-03-13 11:00:00,3,19.25\n"


def walks(rows, signals=2):
    return np.random.default_rng(0).normal(size=(rows, signals)).cumsum(axis=0).round(3)


def table(readings):
    return pd.DataFrame(readings).add_prefix("s").to_csv(index=False)


def numbers(text, skip=0):
    _, *rows = csv.reader(io.StringIO(text))
    return np.array([[float(cell or "nan") for cell in row[skip:]] for row in rows])


@pytest.fixture
def piped(tdlab, monkeypatch):
    """Run a command with `text` on standard input, all at once or a few bytes at a time."""

    def run(text, line, status=0, piece=None):
        reading, writing = os.pipe()
        data = text.encode()

        def send():
            with open(writing, "wb", buffering=0) as pipe:  # noqa: PTH123
                for start in range(0, len(data), piece or len(data) or 1):
                    pipe.write(data[start : start + (piece or len(data))])
                    time.sleep(0.003)

        sender = threading.Thread(target=send)
        with open(reading) as pipe:  # noqa: PTH123
            monkeypatch.setattr(sys, "stdin", pipe)
            sender.start()
            try:
                return tdlab(f"stream - {line}", status)
            finally:
                sender.join()

    return run


@contextmanager
def started(line):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *line.split()], text=True, bufsize=1, **pipes) as process:
        deadline = threading.Timer(120, process.kill)
        deadline.start()
        try:
            yield process
        finally:
            deadline.cancel()
            process.kill()


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def lines_in(name):
    return Path(name).read_text().count("\n") if Path(name).exists() else 0


def test_rows_are_exactly_the_librarys_predictions(tdlab):
    readings = walks(300)
    readings[:2, 1] = np.nan
    Path("in.csv").write_text(table(readings))
    out, err = tdlab("stream in.csv --horizons 4,16 --surprise")
    header, first, *_ = csv.reader(io.StringIO(out))
    assert header[:5] == ["s0@4", "s0@16", "s1@4", "s1@16", "s0@4:surprise"]
    assert first[2:4] == ["", ""]
    expected = td.Stream(["s0", "s1"], [4, 16]).run(readings, surprise=True)
    np.testing.assert_array_equal(numbers(out), np.hstack([part.reshape(300, 4) for part in expected]))
    assert "moving average" in err


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (CLEAN, "--time time"),
        ("\ufeffPlant 4\r\n\r\n" + CLEAN.replace("\n", "\r\n") + ",,\r\n", "--time time"),
        (CLEAN.replace(",\n", ",-200\n").replace(",", ";").replace(".", ",").rstrip(), "--time time --missing -200"),
        (CLEAN.replace("time", "d,t").replace("2024-03-13 ", "13/03/2024,").replace(":", "."), "--time d,t"),
        (CLEAN.replace(",\n", ",NA\n").replace(" ", "T").replace(",", "  "), "--time time"),
        (CLEAN.replace("\n2024", '\n"a,\nb",2024').replace("time", "note,time"), "--time time"),
        ("t,a,b\n1710324000000,1,20\n1710324300000,2.5\n1710324300000,1.5,21\n1710327600000,3,19.25\n", "--time t"),
    ],
    ids=["clean", "title", "commas", "day-first", "spaces", "quoted", "milliseconds"],
)
def test_any_spelling_gives_the_same_numbers_from_a_file_or_a_slow_pipe(tdlab, piped, text, flags):
    readings, seconds = [[1, 20], [2.5, np.nan], [1.5, 21], [3, 19.25]], 1710324000 + np.array([0.0, 300, 300, 3600])
    expected = td.Stream(["a", "b"], [2, "10min"]).run(np.array(readings), time=seconds).reshape(4, 4)
    Path("in.csv").write_bytes(text.encode())
    out, _ = tdlab(f"stream in.csv --horizons 2,10min {flags}")
    np.testing.assert_array_equal(numbers(out, -4), expected)
    assert piped(text, f"--horizons 2,10min {flags}", piece=7)[0] == out


def test_parquet_and_chosen_signals(tdlab):
    pd.DataFrame(walks(50, 3), columns=["x1", "y", "x2"]).to_parquet("in.parquet")
    out, _ = tdlab("stream in.parquet --horizons 4 --signals x*")
    np.testing.assert_array_equal(numbers(out), td.Stream(["x1", "x2"], [4]).run(walks(50, 3)[:, ::2])[..., 0])


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("t,a\n1,1\n,2\n", "4 --time t", "row 2, column 't': '' is not a time"),
        ("t,a\n1,1\n2,2\n", "5s --time t", "--time-unit"),
        ("t,a\n1,1\n2,2\n", "5s", "--time"),
        ("t,a\n,kW\n1,1\n2,2\n", "5s --time t", "row 1, column 't': '' is not a time"),
        ("t,a\n01/02/2024,1\n02/02/2024,2\n", "4 --time t", "day first or month first"),
        ("a,b\n1,1\n2,2\n3,ERR\n", "4", "row 3, column 'b': 'ERR' is not a plain number"),
        ("a,b\n1,1\n2,2,2\n3,3\n", "4", "Correct"),
        ("a,a\n1,1\n", "4", "2 columns named 'a'"),
        ("a,b\n1,1\n", "4 --signals c", "no column 'c'"),
        ("a,b\n", "4", "no rows"),
    ],
)
def test_bad_input_is_named_and_the_old_output_stays(tdlab, piped, text, flags, message):
    Path("in.csv").write_text(text)
    Path("out.csv").write_text("old")
    assert message in tdlab(f"stream in.csv --out out.csv --horizons {flags}", status=2)[1]
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out.csv"]
    assert message in piped(text, f"--out out.csv --horizons {flags}", status=2)[1]
    assert Path("out.csv").read_text() == "old"


def test_flags_settle_units_and_the_order_of_dates(tdlab):
    def last(text, flags):
        Path("in.csv").write_text(text)
        return numbers(tdlab(f"stream in.csv --horizons 1h --time t {flags}")[0], 1)

    readings = np.array([[1.0], [2], [4]])
    for text, flags, start in [
        ("t,a\n0,1\n30,2\n1440,4\n", "--time-unit min", 0),
        ("t,a\n01/02/2024 00:00,1\n01/02/2024 00:30,2\n01/03/2024 00:00,4\n", "--time-format %m/%d/%Y", 1704153600),
    ]:
        expected = td.Stream(["a"], ["1h"]).run(readings, time=start + np.array([0.0, 1800, 86400]))
        np.testing.assert_array_equal(last(text, flags), expected[..., 0])


def test_json_plot_and_names_that_stay_text(tdlab):
    Path("in.csv").write_text(table(walks(400)).replace("s0,s1", "=cmd(),$\x1b[2J_{$"))
    report, _ = tdlab("stream in.csv --horizons 4,16 --json --plot out.png")
    assert (report["rows"], len(report["scores"])) == (400, 4)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    out, _ = tdlab("stream in.csv --horizons 4,16 --out out.tsv")
    assert "\x1b" not in out
    assert f"{report['scores'][0]['prediction']:.5g}" in out
    assert Path("out.tsv").read_text().startswith("'=cmd()@4\t")
    assert "destroy an input" in tdlab("stream in.csv --horizons 4 --out in.csv", status=2)[1]


def test_a_pipe_is_answered_row_by_row_and_resumes_after_a_signal(tdlab, piped):
    header, *rows = table(walks(30)).splitlines(keepends=True)
    Path("in.csv").write_text("".join([header, *rows]))
    expected = tdlab("stream in.csv --horizons 4")[0].splitlines(keepends=True)
    with started("- --horizons 4 --checkpoint state.npz") as process:
        process.stdin.write(header + rows[0])
        assert process.stdout.readline() == expected[0]
        for row, answer in zip(rows[1:10], expected[1:], strict=False):
            assert process.stdout.readline() == answer
            process.stdin.write(row)
        assert process.stdout.readline() == expected[10]
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    out, _ = piped("".join([header, *rows[10:]]), "--horizons 4 --checkpoint state.npz")
    assert out == "".join([expected[0], *expected[11:]])


def test_a_file_resumes_byte_for_byte_after_each_kind_of_stop(tdlab):
    rows, flags = 150_000, "in.csv --horizons 4,16 --surprise"
    Path("in.csv").write_text(table(walks(rows, 6)))
    tdlab(f"stream {flags} --out whole.csv")
    flags += " --out out.csv --checkpoint state.npz"
    done = 0
    for stop, status, interval in [(signal.SIGINT, 130, 99), (signal.SIGTERM, 143, 99), (signal.SIGKILL, -9, 0)]:
        size = Path("out.csv").stat().st_size if done else 1000
        with started(f"{flags} --checkpoint-every {interval}") as process:
            wait_for(lambda size=size: Path("out.csv").exists() and Path("out.csv").stat().st_size > size, process)
            process.send_signal(stop)
            assert process.wait() == status
        before, done = done, td.load("state.npz").rows
        assert stop == signal.SIGKILL or before < done == lines_in("out.csv") - 1 < rows
    with Path("out.csv").open("a") as file:
        file.write("0.5,half a ro")
    for _ in range(2):
        tdlab(f"stream {flags}")
        assert Path("out.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_a_signal_ends_a_pipe_but_abandons_a_file(tdlab):
    Path("in.csv").write_text(table(walks(150_000, 6)))
    Path("out.csv").write_text("old")
    with started("in.csv --horizons 4,16 --out out.csv") as process:
        wait_for(lambda: list(Path().glob(".*.out.csv")), process)
        process.terminate()
        assert process.wait() == 143
    assert Path("out.csv").read_text() == "old"
    with started("- --horizons 4 --out out.csv") as process:
        process.stdin.write("a\n1\n")
        wait_for(lambda: list(Path().glob("out.older*")) and lines_in("out.csv") == 2, process)
        process.terminate()
        assert process.wait() == 143
    assert Path("out.csv").read_text() == "a@4\n1.0\n"
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out.csv"]


def test_the_plot_keeps_only_the_latest_rows():
    recent, rows = Recent(td.Stream(1, [4])), np.arange(450_000.0)
    for part in np.split(rows, [7, 250_000, 390_000]):
        recent.add(FeedBatch(part[:, None], part, part, np.empty((len(part), 0)), None), -part[:, None, None])
    times, readings, predictions = recent.rows()
    for kept in (times, readings[:, 0], -predictions[:, 0, 0]):
        np.testing.assert_array_equal(kept, rows[-200_000:])


def test_a_kill_in_the_middle_of_a_save_loses_nothing(tdlab):
    text = table(walks(60))
    Path("in.csv").write_text("".join(text.splitlines(keepends=True)[:21]))
    flags = "in.csv --horizons 4 --out out.csv --checkpoint state.npz"
    tdlab(f"stream {flags}")
    Path("in.csv").write_text(text)
    dying = "import os, numpy; numpy.savez = lambda f, **_: (f.write(b'PK'), f.flush(), os.kill(os.getpid(), 9)); "
    assert subprocess.run([*COMMAND[:2], dying + COMMAND[2], "stream", *flags.split()]).returncode == -9
    assert (td.load("state.npz").rows, lines_in("out.csv")) == (20, 61)
    tdlab(f"stream {flags}")
    assert Path("out.csv").read_text() == tdlab("stream in.csv --horizons 4")[0]


def test_a_bad_row_can_be_corrected_and_the_run_resumed(tdlab):
    flags = "stream in.csv --horizons 4 --out out.csv --checkpoint state.npz"
    Path("in.csv").write_text("a,b\n1,2\n2,3\n3,oops\n4,5\n")
    tdlab(flags, status=2)
    Path("in.csv").write_text("a,b\n1,2\n2,3\n3,4\n4,5\n")
    assert "after row 2" in tdlab(flags)[1]
    assert Path("out.csv").read_text() == tdlab("stream in.csv --horizons 4")[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("in.csv --horizons 8 --out out.csv", "other signals, horizons"),
        ("in.csv --horizons 4 --signals s0 --out out.csv", "other signals, horizons"),
        ("other.csv --horizons 4 --out out.csv", "does not start with the 20 rows"),
        ("short.csv --horizons 4 --out out.csv", "does not start with the 20 rows"),
        ("in.csv --horizons 4 --out other.csv", "does not hold the rows"),
        ("in.csv --horizons 4", "was made with --out"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused(tdlab, flags, message):
    for name, readings in {"in": walks(20), "other": walks(90) + 1, "short": walks(10)}.items():
        Path(f"{name}.csv").write_text(table(readings))
    tdlab("stream in.csv --horizons 4 --out out.csv --checkpoint state.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in tdlab(f"stream {flags} --checkpoint state.npz", status=2)[1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_wide_table_closes_with_a_row_for_each_signal(tdlab):
    readings = np.random.default_rng(0).normal(size=(200, 11)) * (np.arange(11) > 0)
    np.savetxt("wide.csv", readings, delimiter=",")
    lines = tdlab("stream wide.csv --horizons 2,4,8 --out out.csv")[0].splitlines()
    scores = tdlab("stream wide.csv --horizons 2,4,8 --json")[0]["scores"]
    assert lines[1].split() == ["signal", "2", "4", "8"]
    assert lines[2].split() == ["column2", *(f"{score['ratio']:.2f}" for score in scores[3:6])]
    assert lines[12] == "Constant: column1."
