"""Column names, and scikit-learn's conventions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import as_transitions, random_rows, with_traces
from scipy import sparse

import tdlab as td
from tdlab.features import Chain, Fourier, Polynomial, Scale, Stack, Tiles
from tdlab.learners.registry import all_methods

ROWS = random_rows(0, rows=80, features=3)
X, NEXT = (pd.DataFrame(ROWS[name], columns=["a", "b", "c"]) for name in ("features", "next_features"))
SWAPPED = ["c", "a", "b"]
MODELS = {
    "td": lambda: td.TD(0.05),
    "lstd": td.LSTD,
    "mapped": lambda: td.MappedLearner(Tiles(3, 2, low=-1, high=1), td.TD(0.05)),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def transitions(x=X, next_x=NEXT):
    return td.Transitions(x, ROWS["rewards"], next_x, 0.9)


@each_model
@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table])
def test_predict_matches_columns_by_name(make, kind, tmp_path):
    model = make().fit(transitions(kind(X), kind(NEXT)))
    model.save(tmp_path / "m")
    expected = make().fit(transitions(X.to_numpy(), NEXT.to_numpy())).predict(X.to_numpy())
    for each in (model, td.load(tmp_path / "m")):
        assert_allclose(each.predict(kind(X[SWAPPED].assign(note="unused"))), expected)
        assert each.predict(X[SWAPPED].iloc[3]) == pytest.approx(expected[3])
        with pytest.raises(td.InputError, match="no column 'b'"):
            each.predict(kind(X.rename(columns={"b": "d"})))


@each_model
@pytest.mark.parametrize("renamed", [NEXT[SWAPPED], NEXT[SWAPPED].add_prefix("next_"), NEXT])
def test_later_rows_are_matched_by_name(make, renamed):
    model = make().step(X.iloc[0], ROWS["rewards"][0], NEXT.iloc[0], 0.9)
    model.partial_fit(transitions(X[SWAPPED], renamed)[1:70])
    for t in range(70, 80):
        model.step(X[SWAPPED].iloc[t], ROWS["rewards"][t], renamed.iloc[t], 0.9)
    assert_allclose(model.predict(X), make().fit(transitions()).predict(X), atol=1e-10)


def test_names_that_cannot_be_matched_are_refused():
    with pytest.raises(td.InputError, match="next_features has no column 'c'"):
        transitions(X, NEXT.set_axis(["b", "a", "d"], axis=1))
    with pytest.raises(td.InputError, match="two columns share one"):
        td.TD().fit(transitions()).predict(pd.concat([X, X[["a"]]], axis=1))


def test_joined_transitions_are_matched_by_name():
    joined = td.Transitions.concatenate([transitions(), transitions(X[SWAPPED], NEXT[SWAPPED])])
    assert_array_equal(joined.features, np.vstack([X, X]))
    assert list(td.TD().fit(joined).feature_names_in_) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "fitted",
    [
        lambda: Fourier(1).fit(X),
        lambda: Chain(Scale(), Polynomial()).fit(X),
        lambda: Stack(Fourier(1).fit(X), Polynomial()),
    ],
)
def test_maps_match_columns_by_name(fitted, tmp_path):
    fitted().save(tmp_path / "m")
    for each in (fitted(), td.load(tmp_path / "m"), fitted().fit(X[SWAPPED])):
        assert_allclose(each.transform(X[SWAPPED]), fitted()(X.to_numpy()))


def test_every_learner_is_rebuilt_from_its_parameters():
    for kind in (each for each in all_methods().values() if each.__module__.startswith("tdlab")):
        assert kind(**kind().get_params()).get_params() == kind().clone().get_params()


def test_set_params_starts_afresh_or_changes_nothing():
    learner = td.TD(0.05).fit(transitions())
    for bad in ({"trace_decay": 2}, {"alpha": 0.1}, {"step_size__share": 1}):
        with pytest.raises(td.InputError):
            learner.set_params(**bad)
    assert (learner.steps, learner.clone().steps) == (80, 0)
    assert learner.set_params(trace_decay=0.5).steps == 0
    assert_array_equal(learner.fit(transitions()).weights, td.TD(0.05, trace_decay=0.5).fit(transitions()).weights)


def test_parts_have_nested_parameters():
    model = td.MappedLearner(Chain(Scale(), Tiles()), td.TD())
    settings = model.set_params(feature_map__1__tilings=2, learner__step_size=0.1).get_params()
    assert (settings["feature_map__1__tilings"], settings["learner__step_size"]) == (2, 0.1)


def test_fit_transform_takes_its_ranges_afresh():
    fourier = Fourier(1)
    fourier.fit_transform(X)
    assert_array_equal(fourier.fit_transform(2 * X), Fourier(1).fit(2 * X)(2 * X))
    with pytest.raises(AttributeError, match="set_params"):
        fourier.order = 2
    assert fourier.get_params()["low"] is None
    assert fourier.low == (2 * X).min().tolist()


def test_maps_work_in_a_scikit_learn_search():
    pytest.importorskip("sklearn", "1.6")
    from sklearn.base import clone
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    target = X["a"] * X["b"]
    pipeline = make_pipeline(Chain(Scale(), Polynomial()), LinearRegression())
    search = GridSearchCV(pipeline, {"chain__1__degree": [1, 2]}, cv=2, error_score="raise").fit(X, target)
    assert_allclose(search.predict(X[SWAPPED]), target, atol=1e-9)
    assert make_pipeline(Tiles(), LinearRegression()).fit(X, target).score(X[SWAPPED], target) > 0.99
    assert clone(td.TDC(0.1).fit(transitions())).get_params() == td.TDC(0.1).get_params()


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_lstd_shows_its_system(layout):
    learner = td.LSTD(0.7).fit(as_transitions(ROWS, layout))
    terms = [(np.outer(z, x - g * next_x), z * r) for x, r, next_x, g, _, z, _ in with_traces(ROWS, 0.7)]
    a, b = (np.mean(each, axis=0) for each in zip(*terms, strict=True))
    assert_allclose(learner.a @ np.eye(3), a)
    assert_allclose(learner.b, b)


def test_predictions_with_different_systems_have_no_one_a():
    learner = td.LSTD().fit(td.Transitions(X, np.ones((80, 2)), NEXT, [0.5, 0.9]))
    assert learner.b.shape == (3, 2)
    with pytest.raises(td.InputError, match="so does A"):
        _ = learner.a
