"""What every learner promises alike."""

import itertools
import json
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import as_transitions, random_rows, scrambled_csr
from scipy import sparse

import tdlab as td

LEARNERS = {
    "td": partial(td.TD, trace_decay=0.8),
    "gtd2": partial(td.GTD2, td.Decay(0.02, 0.5, 10), 0.02, trace_decay=0.8),
    "tdc": partial(td.TDC, trace_decay=0.8, average=True),
    "residual-gradient": partial(td.ResidualGradient, td.Relative(0.1)),
    "gradient-mc": td.GradientMC,
    "lstd": partial(td.LSTD, 0.8),
    "recursive-lstd": partial(td.RecursiveLSTD, 0.8, ridge=0.1),
    "descent": partial(td.ProjectedBellmanDescent, 0.8),
}
each_learner = pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)
each_layout = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
ROWS = random_rows(0, rows=200, features=5, density=0.6)


@each_learner
@each_layout
def test_fit_chunks_steps_and_resuming_agree(make, layout, tmp_path):
    data = as_transitions(ROWS, layout)
    whole, chunked, stepped = make().fit(data), make(), make()
    for start, stop in itertools.pairwise([0, 1, 2, 37, 38, 120, 200]):
        chunked.partial_fit(data[start:stop]).save(tmp_path / "learner")
        chunked = td.load(tmp_path / "learner")
    for t in range(200):
        x, next_x = data.features[t : t + 1], data.next_features[t : t + 1]
        flags = {"terminated": data.terminated[t], "truncated": data.truncated[t]}
        stepped.step(x, data.rewards[t], next_x, data.discount[t], data.ratios[t], **flags)
    assert np.abs(whole.weights).max() > 1e-3
    assert_allclose(chunked.weights, whole.weights, rtol=0, atol=1e-9)
    assert_allclose(stepped.weights, whole.weights, rtol=0, atol=1e-9)


@each_learner
def test_any_layout_and_any_mix_of_layouts_agree(make):
    dense, scrambled = as_transitions(ROWS), as_transitions(ROWS, scrambled_csr)
    expected = make().fit(dense).weights
    for first, second in [
        (scrambled, scrambled),
        (dense, scrambled),
        (scrambled, as_transitions(ROWS, np.asfortranarray)),
    ]:
        assert_allclose(make().fit(first[:90]).partial_fit(second[90:]).weights, expected, rtol=0, atol=1e-9)


@each_learner
def test_many_predictions_equal_separate_learners(make, tmp_path):
    rng = np.random.default_rng(1)
    rewards, ratios = rng.normal(size=(200, 2)), rng.uniform(0.5, 1.5, (200, 2))
    make().fit(as_transitions(ROWS | {"rewards": rewards, "ratios": ratios, "discount": [0.5, 0.9]})).save(
        tmp_path / "m"
    )
    together = td.load(tmp_path / "m")
    for k, discount in enumerate([0.5, 0.9]):
        alone = make().fit(
            as_transitions(ROWS | {"rewards": rewards[:, k], "ratios": ratios[:, k], "discount": discount})
        )
        assert_allclose(together.predict(ROWS["features"])[:, k], alone.predict(ROWS["features"]), atol=1e-9)


def test_passes_cut_the_trace_between_them():
    data = as_transitions(ROWS)[:150]
    assert not (data.terminated | data.truncated)[-1]
    expected = LEARNERS["td"]().fit(data.cut_off()).partial_fit(data).weights
    assert_array_equal(LEARNERS["td"]().fit(data[:9]).fit(data, passes=2).weights, expected)


@each_layout
def test_predict_takes_a_matrix_or_one_vector(layout):
    learner = LEARNERS["tdc"]().fit(as_transitions(ROWS, layout))
    x = np.array([[0, 2.0, 0, 0, 1], [0, 0, 0, 0, 0]])
    assert_allclose(learner.predict(layout(x)), x @ learner.weights)
    assert learner.predict(x[0]) == pytest.approx(x[0] @ learner.weights)


@each_learner
@each_layout
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(("name", "rows"), [("features", 50), ("next_features", 50), ("next_features", 1)])
def test_a_bad_feature_is_named_and_changes_nothing(make, layout, bad, name, rows):
    data, spoiled = as_transitions(ROWS, layout), ROWS[name].copy()
    spoiled[99 + rows, 3] = bad
    learner, spoiled_data = make().fit(data[:100]), as_transitions(ROWS | {name: spoiled}, layout)
    for call in (learner.partial_fit, learner.fit):
        with pytest.raises(ValueError, match=rf"^{name}\[{rows - 1}, 3\] is {bad}|none does"):
            call(spoiled_data[100 : 100 + rows])
    assert_allclose(learner.partial_fit(data[100:]).weights, make().fit(data).weights, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": np.full(200, np.nan)}, r"rewards\[0\] is nan"),
        ({"rewards": np.zeros(199)}, "rewards has shape"),
        ({"next_features": np.zeros((200, 4))}, "must match"),
        ({"features": np.zeros(200)}, "reshape"),
        ({"features": [["a"]]}, "real numbers"),
        ({"ratios": -1}, "0 or more"),
        ({"ratios": np.ones(3)}, "ratios has shape"),
        ({"discount": 1.01}, "from 0 to 1"),
        ({"discount": None}, "from 0 to 1"),
        ({"terminated": np.full(200, 0.5)}, "True and False"),
        ({"features": np.zeros((0, 5))}, "no transitions"),
    ],
)
def test_bad_transitions(change, message):
    with pytest.raises(ValueError, match=message):
        td.Transitions(**ROWS | change)


@pytest.mark.parametrize("index", [-1, 2])
def test_a_sparse_index_out_of_range_is_refused(index):
    x = sparse.csr_array(([1.0], [index], [0, 1]), shape=(1, 2))
    with pytest.raises(ValueError, match="column index"):
        td.Transitions(x, [1], x, 0.9)


@pytest.mark.parametrize(
    "make",
    [
        partial(td.TD, trace_decay=1.1),
        partial(td.TD, -0.1),
        partial(td.TDC, secondary_step_size=np.nan),
        partial(td.TD, initial_weights=[np.inf]),
        partial(td.LSTD, ridge=-1),
        partial(td.RecursiveLSTD, ridge=0),
        partial(td.ProjectedBellmanDescent, batches=2),
    ],
)
def test_bad_settings(make):
    with pytest.raises(ValueError, match="must be"):
        make()


def test_other_widths_and_unfitted_learners_are_refused():
    with pytest.raises(ValueError, match="no rows yet"):
        _ = td.TD().weights
    learner = LEARNERS["td"]().fit(as_transitions(ROWS))
    with pytest.raises(ValueError, match="has 5 features"):
        learner.step([1.0], 0, [1.0], 0.9)
    with pytest.raises(ValueError, match=r"features\[0, 1\] is nan"):
        learner.predict([0, np.nan, 0, 0, 0])


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "learner.npz"
    path.write_text("precious")
    with pytest.raises(ValueError, match="own function"):
        td.TD(lambda t: 0.01).fit(as_transitions(ROWS)).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


def rewritten(path, **members):
    with np.load(path) as archive:
        np.savez(path, **dict(archive) | members)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:300]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text("state,value\n"),
        lambda path: np.savez(path, weights=np.ones(3)),
        lambda path: rewritten(path, **{"0/weights": np.full(5, np.nan)}),
        lambda path: rewritten(path, **{"0/trace": np.ones(50)}),
        lambda path: rewritten(path, **{"0/weights": np.array([print], dtype=object)}),
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    LEARNERS["td"]().fit(as_transitions(ROWS)).save(tmp_path / "m.npz")
    damage(tmp_path / "m.npz")
    with pytest.raises(ValueError, match=r"m\.npz is damaged"):
        td.load(tmp_path / "m.npz")


def test_a_later_format_is_refused(tmp_path):
    np.savez(tmp_path / "m.npz", tdlab=np.frombuffer(json.dumps({"format": 99}).encode(), np.uint8))
    with pytest.raises(ValueError, match="Upgrade tdlab"):
        td.load(tmp_path / "m.npz")
