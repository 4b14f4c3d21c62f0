"""Labels and column names stay text in queries, the terminal, plots and output files."""

import csv
import json
import re
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tdlab as td
from tdlab.cli import main
from tdlab.tables import read_table

NAMES = [
    "=1+1'); DROP TABLE kept; --",
    '@a"b" [/bold] :smile: <b>&',
    "+$\\nope{$ %s {0} ?",
    "-\x1b[2J\x07\x9b\u202ez",
]
OBEYED = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
PIECES = ["'", '"', "''", ";", "--", "\\", "%", "?", "$1", "{0}", "[b]", "<i>", "=", ",", "\n", "\t", "\x1b", "é", "😀"]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map(lambda pieces: f"={''.join(pieces)}z")


def write(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def drawn(path):
    """Matplotlib writes each text into a comment beside its outlines. Parsing fails on a control character."""
    ElementTree.parse(path)
    return path.read_text(encoding="utf-8")


@pytest.fixture
def tdlab(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(arguments) == status, capfd.readouterr().err
        shown = "".join(capfd.readouterr())
        assert not OBEYED.search(shown)
        return shown

    return run


@settings(max_examples=8)
@given(column=texts, labels=st.lists(texts, min_size=2, max_size=4, unique=True))
def test_any_text_survives_fit_save_and_predict(tmp_path_factory, column, labels):
    folder = tmp_path_factory.mktemp('it\'s "a" $folder')
    log = write(folder / "'log'.csv", [[column, "reward", "terminated"], *([x, at, 1] for at, x in enumerate(labels))])
    td.fit(td.read_log(log, state=[column]), discount=0.5).model.save(folder / "model")
    values = td.load(folder / "model").predict(table := read_table(log))
    assert values == pytest.approx(range(len(labels)))
    table.write_with({"value": values}, folder / "out.csv")
    assert [row[0] for row in read(folder / "out.csv")] == [f"'{text}" for text in (column, *labels)]
    table.write_with({"value": values}, folder / "out.parquet")
    assert pl.read_parquet(folder / "out.parquet").to_dict()[column].to_list() == labels


@pytest.mark.parametrize("title", ["", "A title\n\n", '"Two\nlines",\n'])
def test_a_line_break_in_a_heading_costs_no_row(tmp_path, title):
    (path := tmp_path / "log.csv").write_text(f'{title}"Heat\n(K)",reward,terminated\n1,1,1\n2,2,1\n3,3,1\n')
    assert td.read_log(path, state=["Heat\n(K)"]).states == ("1", "2", "3")


def test_errors_spell_names_out(tdlab, tmp_path):
    write(tmp_path / "log.csv", [["state", *NAMES, "terminated"], *[["a", *"wxyz", 1]] * 3])
    assert "DROP TABLE" in tdlab("fit", "log.csv", "--discount=0.5", status=2)
    for name in NAMES:
        assert "row 1" in tdlab("fit", "log.csv", "--discount=0.5", f"--reward={name}", status=2)
    assert "[2J" in tdlab("predict", f"x{NAMES[3]}", "log.csv", status=2)
    assert "[2J" in tdlab("fit", "log.csv", f"--discount={NAMES[3]}", status=2)


def test_evaluate(tdlab, tmp_path):
    rng = np.random.default_rng(0)
    steps = [[NAMES[at % 4], NAMES[rng.integers(4)], rng.random(), 0.25, 1] for at in range(200)]
    write(tmp_path / "log.csv", [["state", "action", "reward", "propensity", "terminated"], *steps])
    for at, name in enumerate(NAMES[2:]):
        write(tmp_path / f"{name}.csv", [["state", "action"], *([state, NAMES[3 * at]] for state in NAMES)])
    policies = [f"--policy={name}.csv" for name in NAMES[2:]]
    assert NAMES[2] in tdlab("evaluate", "log.csv", "--discount=0.5", *policies, "--plot=plot.svg")
    assert NAMES[2] in drawn(tmp_path / "plot.svg")


def test_stream(tdlab, tmp_path):
    write(tmp_path / "feed.csv", [NAMES, *np.random.default_rng(0).random((60, 4))])
    shown = tdlab("stream", "feed.csv", "--horizons=2", "--out=out.csv", "--plot=plot.svg")
    assert all(name in shown for name in NAMES[:3])
    assert read(tmp_path / "out.csv")[0] == [f"'{name}@2" for name in NAMES]
    assert NAMES[2] in drawn(tmp_path / "plot.svg")
    assert json.loads(tdlab("stream", "feed.csv", "--horizons=2", "--json"))["signals"] == NAMES


def test_analyze(tdlab, tmp_path):
    name = f"{NAMES[2]}{NAMES[3]}.npz"
    td.tasks.for_run("baird", 0)[0].save(tmp_path / name)
    assert NAMES[2] in tdlab("analyze", name, "--plot=plot.svg")
    assert NAMES[2] in drawn(tmp_path / "plot.svg")
