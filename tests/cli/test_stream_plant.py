"""`tdlab stream` on a plant's files: devices, late rows, switches, zones and files that grow."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

import tdlab as td
from tdlab.scratch import exclusive


def written():
    cells = pd.read_csv("out.csv", dtype=str)  # pandas's own parser may round the last digit otherwise.
    return cells.assign(**{name: cells[name].map(float) for name in cells if "@" in name or ":" in name})


def sites(rows=300):
    noise = np.random.default_rng(0).normal(size=(2, rows)).round(2)
    names, levels = np.tile(["a", "b", "c"], rows // 3), np.tile([20, 200, 500], rows // 3)
    return pd.DataFrame({"t": np.arange(rows) // 3, "site": names, "load": levels + noise[0], "valve": noise[1]})


def test_several_series_are_not_blended(tdlab):
    sites().to_csv("in.csv", index=False)
    assert "--by site" in tdlab("stream in.csv --time t --horizons 4", status=2)[1]


def test_devices_spelled_almost_alike_are_named(tdlab):
    sites().replace({"site": {"c": "A"}}).to_csv("in.csv", index=False)
    assert "'a' and 'A' were kept apart" in tdlab("stream in.csv --by site --horizons 4")[1]


def test_every_option_equals_python_and_resumes(tdlab):
    line = "stream in.csv --time t --by site --inputs valve --bands 0.9 --alarm 0.01 --horizons 4 --out out.csv"
    for rows in (100, 300):
        sites()[:rows].to_csv("in.csv", index=False)
        tdlab(f"{line} --checkpoint c.npz")
    stream = td.Stream(["load"], [4], inputs="valve", bands=0.9, alarm=0.01)
    expected = [stream.run(sites(), by="site"), stream.low, stream.high, stream.alarms]
    assert list(written()) == ["t", "site", "load@4", "load@4:low", "load@4:high", "load:alarm"]
    assert_array_equal(written().iloc[:, 2:], np.column_stack([each.ravel() for each in expected]))


def test_a_late_row_is_counted_but_an_unsorted_file_is_refused(tdlab):
    Path("in.csv").write_text("t,a\n0,1\n2,2\n1,3\n3,4\n")
    report, messages = tdlab("stream in.csv --time t --horizons 4 --out out.csv --json")
    assert report["late"] == 1
    assert "1 of 4 rows came late" in messages
    assert written()["a@4"].isna().tolist() == [False, False, True, False]
    Path("in.csv").write_text("t,a\n" + "".join(f"{t},{t / 7}\n" for t in range(20, 0, -1)))
    assert "Sort them" in tdlab("stream in.csv --time t --horizons 4", status=2)[1]


def test_switches_are_signals(tdlab):
    Path("in.csv").write_text("pump\nON\noff\nOn\nOFF\n")
    tdlab("stream in.csv --horizons 4 --out out.csv")
    assert_array_equal(written()["pump@4"], td.Stream(1, [4]).run([1.0, 0, 1, 0]).ravel())


def test_a_zone_in_a_file_is_the_zone_in_python(tdlab):
    times = pd.date_range("2024-03-20", periods=500, freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame({"time": times, "load": times.hour + np.random.default_rng(0).normal(size=500).round(2)})
    frame.to_csv("in.csv", index=False)
    tdlab("stream in.csv --time time --horizons 4 --out out.csv")
    local = td.Stream(["load"], [4]).run(frame["load"].to_numpy(), times.to_pydatetime())
    assert_array_equal(written()["load@4"], local.ravel())
    assert_array_equal(td.Stream(["load"], [4]).run(frame, "time"), local)


def test_half_a_line_waits(tdlab):
    line = "stream in.csv --horizons 4 --out out.csv --checkpoint c.npz"
    Path("in.csv").write_text("a\n1130.5\n1132\n11")
    assert "waits" in tdlab(line)[1]
    Path("in.csv").write_text("a\n1130.5\n1132\n1134.5\n")
    tdlab(line)
    assert_array_equal(written()["a@4"], td.Stream(1, [4]).run([1130.5, 1132, 1134.5]).ravel())


def test_a_checkpoint_serves_one_run_at_a_time(tdlab):
    Path("in.csv").write_text("a\n1\n2\n")
    with exclusive(Path("c.npz")):
        assert "c.npz" in tdlab("stream in.csv --horizons 4 --out out.csv --checkpoint c.npz", status=2)[1]
    assert not Path("out.csv").exists()
