import json

import pytest

from tdlab import reproduce
from tdlab.cli import main
from tdlab.reproduce import Comparison, collision


def disagreements(result):
    return [each.quantity for each in result.comparisons if each.agrees is False]


@pytest.mark.parametrize(
    ("name", "runs", "references"),
    [("9.1", None, 6), ("9.2", 20, 6), ("11.2", None, 3), ("11.5", None, 6), ("11.6", None, 4), ("tdrc", 30, 30)],
)
def test_our_numbers_agree_with_the_references(name, runs, references):
    result = reproduce.run(name, runs=runs)
    assert disagreements(result) == []
    assert sum(bool(each.agrees) for each in result.comparisons) == references


def test_the_collision_study_on_a_coarser_grid(monkeypatch):
    monkeypatch.setattr(collision, "_STEP_SIZES", [2.0**-9, 2.0**-8, 2.0**-6, 2.0**-5, 2.0**-4])
    monkeypatch.setattr(collision, "_TRACE_DECAYS", [0, 0.9, 1])
    monkeypatch.setattr(collision, "_SECONDARY_RATIOS", [1])
    result = reproduce.run("collision", runs=25)
    assert result.updates == 11 * 15 * 25 * 20_000
    assert len(result.comparisons) == 31
    assert disagreements(result) == []


@pytest.mark.parametrize(
    ("comparison", "agrees"),
    [
        (Comparison("", 0.1234, "0.123"), True),
        (Comparison("", 0.1234, "0.1230"), False),
        (Comparison("", 5.4e4, "5e4"), True),
        (Comparison("", 1.042, "1.0000", "", 0.01, (1000, 1000)), True),
        (Comparison("", 1.043, "1.0000", "", 0.01, (1000, 1000)), False),
        (Comparison("", 1.043, "1.0000", "", 0.01, (4, 1000)), True),
        (Comparison("", None, "1"), False),
        (Comparison("", 1.0), None),
    ],
)
def test_agreement_allows_for_rounding_and_noise_only(comparison, agrees):
    assert comparison.agrees is agrees


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["reproduce", "Fig11_6"]) == 0
    assert "6.7692308 6.76923 yes" in " ".join(capsys.readouterr().out.split())
    assert (tmp_path / "figure-11.6.png").read_bytes().startswith(b"\x89PNG")
    assert main(["reproduce", "figure-11.6", "--out", "etd.svg", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["comparisons"][0]["ours"] == pytest.approx(22 / 13)
    assert "root value error" in (tmp_path / "etd.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["figure-1.1"], "collision, figure-10.2"),
        (["collision", "--out", "study.csv"], ".png"),
        (["collision", "--out", "absent/study.png"], "folder"),
        (["collision", "--runs", "1"], "2 or more"),
        (["11.6", "--runs", "5"], "not an average"),
    ],
)
def test_bad_input(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["reproduce", *arguments]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
