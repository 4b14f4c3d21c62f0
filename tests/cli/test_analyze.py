import json
import re
import subprocess
import sys

import numpy as np
import pytest

import tdlab as td
from tdlab.cli import main
from tdlab.tasks import analysis


def test_the_report_for_a_person(capsys):
    assert main(["analyze", "Baird"]) == 0
    report = capsys.readouterr().out
    for line in [r"features +8 \(rank 7\)", r"td +unstable", r"gtd2 +stable", r"value error +5\.3184"]:
        assert re.search(f"^{line}", report, re.MULTILINE)


@pytest.mark.parametrize("name", td.tasks.BUILT_IN)
def test_every_built_in_task_reports_a_solution_of_its_own_equations(name, capsys):
    assert main(["analyze", name, "--trace-decay", "0.5", "--discount", "0.9", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    solutions = report["solutions"]
    assert np.array(report["A"]) @ solutions["fixed_point"]["weights"] == pytest.approx(report["b"])
    assert np.array(report["projection"]) @ report["true_values"] == pytest.approx(solutions["best"]["values"])


def test_a_gymnasium_id(capsys):
    assert main(["analyze", "FrozenLake-v1", "--discount", "1"]) == 0
    assert "16 (11 visited)" in capsys.readouterr().out


def test_what_does_not_exist_is_explained(capsys):
    assert main(["analyze", "w-to-2w", "--discount", str(5 / 6), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["solutions"]["fixed_point"] is None
    assert any("A is singular" in note for note in report["notes"])


def test_a_plot(tmp_path, capsys):
    path = tmp_path / "walk.svg"
    assert main(["analyze", "random-walk-5-dependent", "--plot", str(path), "--json"]) == 0
    error = json.loads(capsys.readouterr().out)["solutions"]["fixed_point"]["root_value_error"]
    assert "TD fixed point" in path.read_text()
    assert f"{error:.3g}" in path.read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bard"], "baird, boyan"),
        (["FrozenLake-v1"], "--discount"),
        (["baird", "--discount", "2"], "from 0 to 1"),
        (["baird", "--trace-decay", "-1"], "from 0 to 1"),
        (["baird", "--step-size-ratio", "0"], "above 0"),
        (["baird", "--plot", "picture.txt"], ".png"),
        (["baird", "--plot", "absent/picture.png"], "folder"),
    ],
)
def test_bad_input(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["analyze", *arguments]) == 2
    output = capsys.readouterr()
    assert cause in output.err
    assert not output.out
    assert not list(tmp_path.iterdir())


def test_analysis_loads_no_compiler():
    code = "import sys, tdlab.cli; sys.exit(tdlab.cli.main(['analyze', 'baird']) or 'numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_bairds_plot_shows_the_divergence(tmp_path):
    baird = td.tasks.baird()
    curves = analysis.learning_curves(baird, analysis.analyze(baird))
    assert curves["td"][1][-1] > 1e6
    assert curves["gtd2"][1].max() < 10
    assert main(["analyze", "baird", "--plot", str(tmp_path / "baird.svg")]) == 0
    assert "td (unstable)" in (tmp_path / "baird.svg").read_text()
