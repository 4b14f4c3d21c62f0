import json

import numpy as np
import pandas as pd
import pytest

import tdlab as td
from tdlab.cli import main
from tdlab.features import base


def height(x):
    return 100 + np.sin(6 * x)


@pytest.fixture(scope="module")
def frame():
    """Two-step episodes that keep their x. Going pays its height, so a random policy's first state is worth that."""
    rng = np.random.default_rng(0)
    x, goes = np.repeat(rng.random(3000), 2), rng.random(6000) < 0.5
    t = np.tile([0, 1], 3000)
    rewards = 50 + goes * np.sin(6 * x) + rng.normal(0, 0.1, 6000)
    columns = {"episode": np.arange(6000) // 2, "t": t, "x": x, "late": t, "action": np.where(goes, "go", "stay")}
    return pd.DataFrame(columns | {"reward": rewards, "propensity": 0.5, "terminated": t == 1})


def start_error(model):
    x = np.linspace(0.02, 0.98, 50)
    return np.sqrt(np.mean((model.predict(pd.DataFrame({"x": x, "late": 0})) - height(x)) ** 2))


@pytest.mark.parametrize(
    ("text", "method"),
    [
        ("tiles:tiles=6/2,tilings=4", "lstd"),
        ("tiles:tiles=6/2,tilings=4,size=4096", "td"),
        ("tiles:tiles=6/2,tilings=4", "swift-td"),
        ("fourier:order=4", "lstd"),
        ("radial:centres=6/2", "tdc"),
        ("scale > polynomial:degree=6", "lstd"),
    ],
)
def test_a_map_learns_what_a_line_cannot(frame, text, method, tmp_path):
    log = td.read_log(frame, features="x,late")
    result = td.fit(log, discount=1, method=method, feature_map=text)
    result.model.save(tmp_path / "model.npz")
    # The return's noise is 0.5, and a tile averages some 500 of them.
    assert (
        start_error(td.load(tmp_path / "model.npz"))
        < 0.1
        < start_error(td.fit(log, discount=1, model="linear").model) / 3
    )
    assert result.mean_start_value == pytest.approx(height(frame.x).mean(), abs=0.05)


def test_small_pieces_give_the_same_answers(frame, monkeypatch):
    def answers():
        log = td.read_log(frame.assign(p_go=0.9, p_stay=0.1), features="x,late", policy_columns="p_*")
        model = td.fit(log, discount=1, feature_map="radial", trace_decay=0.5).model
        return [*model.predict(frame), td.evaluate(log, "p_*", discount=1, feature_map="radial").value]

    whole = answers()
    monkeypatch.setattr(base, "_NUMBERS_PER_PIECE", 25 * 777)
    np.testing.assert_allclose(answers(), whole, rtol=1e-6)


def test_a_row_with_no_known_tile_has_no_value(frame):
    log = td.read_log(frame[(frame.x < 0.3) | (frame.x > 0.7)], features="x,late")
    model = td.fit(log, discount=1, feature_map=td.features.Tiles(10, 2)).model
    assert np.isnan(model.predict(pd.DataFrame({"x": [0.1, 0.5, None], "late": 0}))).tolist() == [False, True, True]


def test_the_commands(frame, tmp_path, monkeypatch, capfd):
    def run(line, status=0):
        assert main(line.split()) == status
        return capfd.readouterr()

    monkeypatch.chdir(tmp_path)
    good = np.sin(6 * frame.x) > 0
    frame.assign(p_go=1.0 * good, p_stay=1.0 - good).to_csv("log.csv", index=False)
    pd.DataFrame({"x": [0.25, frame.x.max(), 7], "late": 0}).to_csv("new.csv", index=False)
    common = "log.csv --discount 1 --features x,late --feature-map"

    assert "raise its size" in run(f"fit {common} tiles:size=32").out
    run(f"fit {common} tiles:tiles=8,tilings=8 --out model.npz")
    out, err = run("predict model.npz new.csv")
    inside, edge, beyond = (float(line.split(",")[-1]) for line in out.split()[1:])
    assert inside == pytest.approx(height(0.25), abs=0.2)
    assert beyond == edge
    assert "1 of 3 rows lie beyond" in err

    for text in ("tiles:tilings=4", "fourier"):
        report = json.loads(run(f"evaluate {common} {text} --policy-columns p_* --json").out)
        assert "mapped" in report["diagnostics"]["settings"]["features"]
        assert report["interval"][0] < 100 + 2 * np.mean(good * np.sin(6 * frame.x)) < report["interval"][1]
    assert "tdlab stream" in run(f"fit {common} traces", status=2).err


def test_a_map_of_named_columns_is_not_applied_to_others(frame):
    tiles = td.features.Tiles(tiles=2, tilings=2).fit(frame[["late", "x"]])
    with pytest.raises(td.InputError, match="fitted to the columns 'late', 'x'"):
        td.fit(frame, features="x,late", discount=1, feature_map=tiles)
    assert td.fit(frame, features="late,x", discount=1, feature_map=tiles).model.feature_map.name == "tiles"
