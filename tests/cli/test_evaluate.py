import dataclasses
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tdlab as td
from tdlab.evaluation.result import Estimate, Evaluation
from tdlab.plots.estimates import draw

GOOD = "evaluate log.csv --policy good.csv --discount 1"


@pytest.fixture(autouse=True)
def _files(tdlab):
    """Two steps, in A and then B, that pay 1 with chance 0.8 for "up" and 0.2 for "down", logged at random.

    So always going up is worth 1.6, the logging policy 1, and always going down 0.4.
    """
    rng, rows = np.random.default_rng(0), np.arange(2000)
    up = rng.random(len(rows)) < 0.5
    log = {
        "episode": rows // 2,
        "state": np.where(rows % 2, "B", "A"),
        "action": np.where(up, "up", "down"),
        "reward": 1 * (rng.random(len(rows)) < np.where(up, 0.8, 0.2)),
        "propensity": 0.5,
        "terminated": rows % 2,
        "p_up": 0.9,
        "p_down": 0.1,
    }
    pd.DataFrame(log).to_csv("log.csv", index=False)
    Path("good.csv").write_text("state,action\nA,up\nB,up\n")
    Path("bad.csv").write_text("state,action\nA,down\nB,down\n")


@pytest.fixture
def result():
    return td.evaluate("log.csv", policy="good.csv", discount=1)


def test_json_has_the_attributes_of_the_result(tdlab, result):
    report, messages = tdlab(f"{GOOD} --json")
    assert list(report) == [field.name for field in dataclasses.fields(Evaluation)]
    assert report["interval"] == pytest.approx(result.interval)
    assert report["interval"][0] < 1.6 < report["interval"][1]
    assert (report["verdict"], messages) == ("better", "")


def test_the_report_leads_with_the_answer(tdlab, result):
    report, _ = tdlab(GOOD)
    reading, _, verdict, _, value, logged, difference, *_ = report.splitlines()
    assert reading == (
        "Read: episode=episode; order=row order; state=state; action=action; propensity=propensity; reward=reward; "
        "endings=terminated; unused=p_up,p_down"
    )
    assert verdict == "good.csv is better than the logging policy"
    assert [float(word) for word in value.split()[2:] if word != "to"] == pytest.approx(
        [result.value, *result.interval], abs=0.005
    )
    assert float(logged.split()[-1]) == pytest.approx(result.logged_value, abs=0.005)
    assert float(difference.split()[1]) == pytest.approx(result.difference, abs=0.005)
    assert report.index("Estimators") < report.index("weighted importance sampling") < report.index("Diagnostics")
    assert report == f"{result}\n"


def test_files_and_columns_are_ranked_together(tdlab):
    line = "evaluate log.csv --policy bad.csv --policy-columns p_* --policy good.csv --discount 1"
    ranked = [(each["policy"], each["verdict"]) for each in tdlab(f"{line} --json")[0]["policies"]]
    assert ranked == [("good.csv", "better"), ("p_*", "better"), ("bad.csv", "worse")]
    report, _ = tdlab(f"{line} --plot ranking.svg")
    assert [row.split()[:2] for row in report.splitlines()[4:7]] == [
        ["1.", "good.csv"],
        ["2.", "p_*"],
        ["3.", "bad.csv"],
    ]
    assert "bad.csv" in Path("ranking.svg").read_text()


def test_policies_of_one_name_in_two_folders_are_both_kept(tdlab):
    Path("old").mkdir()
    Path("bad.csv").rename("old/good.csv")
    report, _ = tdlab(f"{GOOD} --policy old/good.csv --json")
    assert [each["policy"] for each in report["policies"]] == ["good.csv", "old/good.csv"]


def test_dropped_rows_are_listed_with_their_reason(tdlab):
    with Path("log.csv").open("a") as log:
        log.write("1000,A,up,1,0.5,0,0.9,0.1\n1000,B,up,1,0.5,0,0.9,0.1\n")
    ((reason, rows),) = tdlab(f"{GOOD} --json")[0]["diagnostics"]["dropped"].items()
    assert rows == [2002]
    assert f"1 left out: {reason} (row 2002)" in " ".join(tdlab(GOOD)[0].split())


def test_an_unlogged_action_is_named(tdlab):
    Path("new.csv").write_text("state,action\nA,up\nB,sideways\n")
    report, _ = tdlab("evaluate log.csv --policy new.csv --discount 1")
    assert report.splitlines()[2].startswith("This log cannot tell whether new.csv is better")
    assert "100% take action sideways" in report


def test_a_log_that_gives_no_interval_is_still_reported_and_drawn(tdlab):
    Path("one.csv").write_text("state,action,reward,terminated\nA,up,1,0\nB,up,0,1\n")
    line = "evaluate one.csv --policy good.csv --discount 1"
    assert tdlab(f"{line} --json")[0]["interval"] is None
    report, _ = tdlab(f"{line} --plot one.png")
    assert report.splitlines()[4].endswith("none")
    assert Path("one.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate log.csv --discount 1", "Give --policy"),
        ("evaluate log.csv --policy absent.csv --discount 1", "absent.csv"),
        ("evaluate log.csv --policy good.csv --discount 2", "discount"),
        (f"{GOOD} --plot good.csv", "would destroy an input"),
        (f"{GOOD} --plot absent/plot.png", "folder does not exist"),
        (f"{GOOD} --plot plot.doc", ".png"),
    ],
)
def test_bad_input_is_explained(tdlab, line, message):
    out, err = tdlab(line, status=2)
    assert message in err
    assert not out


def test_names_stay_text(result):
    name = "<b>$a_$ & b\x1b[2J"
    odd = dataclasses.replace(result, policy=name, notes=[name], estimates={name: Estimate(1.0, note=name)})
    assert "\x1b" not in str(odd)
    parser, texts = HTMLParser(), []
    parser.handle_data = texts.append
    parser.feed(odd._repr_html_())
    assert "".join(texts).count(name) == 5
    draw([odd]).draw_without_rendering()


def test_a_ranking_displays_in_a_notebook():
    ranking = td.evaluate("log.csv", policy={"down": "bad.csv", "up": "good.csv"}, discount=1)
    page = ranking._repr_html_()
    assert page.index("1. up</td>") < page.index("2. down</td>")


def test_an_absurd_estimate_is_written_out_but_leaves_the_axis_alone(result):
    wild = dataclasses.replace(result, estimates=result.estimates | {"wild": Estimate(3e40, (-1e41, 2e41))})
    (usual,), (axes,) = draw([result]).axes, draw([wild]).axes
    assert axes.get_xlim() == usual.get_xlim()
    assert any(text.get_text().startswith("3e+40") for text in axes.texts)
    assert "3e+40" in str(wild)


@pytest.mark.parametrize("scale", [1e-12, 1e-4, 1e7])
def test_the_digits_shown_follow_the_units(result, scale):
    low, high = (scale * end for end in result.interval)
    scaled = dataclasses.replace(result, value=scale * result.value, interval=(low, high), logged_value=scale)
    shown = str(scaled).splitlines()[4].replace(",", "").split()
    assert [float(shown[-3]), float(shown[-1])] == pytest.approx([low, high], abs=(high - low) / 10)


@pytest.mark.parametrize(("baseline", "gain"), [("bad.csv", 1.2), ("p_*", 0.12)])
def test_a_baseline_is_a_file_or_columns_and_the_report_names_it(tdlab, baseline, gain):
    report, _ = tdlab(f"{GOOD} --baseline {baseline} --json --plot both.png")
    assert report["difference_interval"][0] < gain < report["difference_interval"][1]
    assert f"good.csv is better than {baseline}" in tdlab(f"{GOOD} --baseline {baseline}")[0]


def test_segments_of_a_long_run_average(tdlab):
    log = pd.read_csv("log.csv").drop(columns="terminated")
    log.assign(episode=log.episode // 20, arm=log.episode // 500).to_csv("endless.csv", index=False)
    command = "evaluate endless.csv --policy good.csv --average --by arm"
    report, _ = tdlab(f"{command} --json")
    assert [each["verdict"] for each in report["segments"].values()] == ["better", "better"]
    assert "The log does not show that the gain differs between segments" in tdlab(command)[0]
