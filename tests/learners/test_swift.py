import numpy as np
import pytest
from scipy import sparse

import tdlab as td
from tdlab.engines import swift


def transcription(data, learner):
    """The paper's loop over arriving states. Gives the weights, the step sizes, and how often the floor was met."""
    d, eta = data.features.shape[1], learner.max_step_size
    w, z, zd, zb, p, h, ho, ht = np.zeros((8, d))
    b, floor, floored = np.full(d, np.log(learner.step_size)), np.log(learner.min_step_size), 0
    dw, vo, starts = np.zeros(d), 0.0, True
    for t, (x, next_x) in enumerate(zip(data.features, data.next_features, strict=True)):
        if starts:
            z, zb, p, dw = np.zeros((4, d))
            vo = w @ x
        vd, tau, u = dw @ x, np.exp(b) @ x**2, z @ x
        zd = (eta / tau if tau > eta else 1) * np.exp(b) * x
        z, p, zb = z + (1 - u) * zd, p + ho * x, zb + zd * (1 - u - zb * x)
        ht = h - ho * x * (z - zd) - h * zd * x
        if tau > eta:
            h, ho, ht, zb = np.zeros((4, d))
            b = b + x**2 * np.log(learner.step_size_decay)
        v = w @ next_x
        delta = data.rewards[t] + (not data.terminated[t]) * data.discount[t] * v - vo
        dw = delta * z - vd * zd
        w = w + dw
        b = b + learner.meta_step_size * np.exp(-b) * (delta - vd) * p
        floored += np.sum(b < floor)
        b = b.clip(floor, np.log(eta))
        ho, h = h, ht + delta * zb - vd * zd
        z, p, zb = (data.discount[t] * learner.trace_decay * each for each in (z, p, zb))
        vo, starts = v, data.terminated[t] or data.truncated[t]
    return w, np.exp(b), floored


def episodes(rows=600, width=40, density=0.1, form=np.asarray):
    """Signed features, some large enough to overshoot, in episodes that end both ways."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows + 1, width)) * (rng.random((rows + 1, width)) < density)
    terminated, truncated = rng.random((2, rows)) < 0.01
    next_x = np.where((terminated | truncated)[:, None], rng.permutation(x[1:]), x[1:])
    rewards = x[:-1] @ rng.normal(size=width) + rng.normal(size=rows)
    return td.Transitions(form(x[:-1]), rewards, form(next_x), rng.uniform(0.7, 1, rows), None, terminated, truncated)


FORMS = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


@FORMS
@pytest.mark.parametrize("trace_decay", [0, 0.5, 0.95])
def test_matches_the_transcription_on_signed_features(form, trace_decay):
    learner = td.SwiftTD(trace_decay=trace_decay, step_size_decay=0.99, trace_cutoff=1e-14).fit(episodes(form=form))
    weights, step_sizes, _ = transcription(episodes(), learner)
    assert np.ptp(step_sizes) > 0.003
    np.testing.assert_allclose(learner.weights, weights, atol=1e-10)
    np.testing.assert_allclose(learner.step_sizes, step_sizes, rtol=1e-8)


def test_the_default_cutoff_hardly_matters_and_keeps_few_features_live():
    dense, thin = (
        td.SwiftTD(trace_decay=0.6).fit(episodes(1500, 600, 0.005, form)) for form in (np.asarray, sparse.csr_array)
    )
    np.testing.assert_allclose(thin.weights, dense.weights, atol=1e-5)
    assert thin._states()[0].scalar_state[swift.LIVE] <= 1.5 * 3 * np.log(1e-6) / np.log(0.6)


@FORMS
def test_the_floor_fires(form):
    learner = td.SwiftTD(0.05, trace_decay=0.5, min_step_size=0.04, step_size_decay=0.9, trace_cutoff=1e-14)
    weights, _, floored = transcription(episodes(), learner)
    assert floored > 100
    assert learner.fit(episodes(form=form)).step_sizes.min() == 0.04
    np.testing.assert_allclose(learner.weights, weights, atol=1e-10)


def test_with_fixed_step_sizes_it_is_true_online_td():
    fixed = td.SwiftTD(0.01, trace_decay=0.8, meta_step_size=0, max_step_size=100, average=True).fit(episodes())
    np.testing.assert_allclose(
        fixed.weights, td.TrueOnlineTD(0.01, trace_decay=0.8, average=True).fit(episodes()).weights
    )


@FORMS
def test_chunks_steps_and_saving_make_no_difference(form, tmp_path):
    data, dense = episodes(form=form), episodes()
    td.SwiftTD(trace_decay=0.7).fit(data[:101]).partial_fit(data[101:300]).save(tmp_path / "swift.npz")
    learner = td.load(tmp_path / "swift.npz")
    for t in range(300, 330):
        row = (dense.features[t], dense.rewards[t], dense.next_features[t], dense.discount[t])
        learner.step(*row, terminated=dense.terminated[t], truncated=dense.truncated[t])
    np.testing.assert_array_equal(
        learner.partial_fit(data[330:]).weights, td.SwiftTD(trace_decay=0.7).fit(data).weights
    )


def test_repeated_indices_add_up():
    x = sparse.csr_array(([1.0, 2.0, -1.0] * 2, [1, 1, 0] * 2, [0, 3, 6]), (2, 3))
    fits = [td.SwiftTD().fit(td.Transitions(each, [1, 2], each, 0.9)).weights for each in (x, x.toarray())]
    np.testing.assert_allclose(*fits)


@FORMS
def test_bad_rows_leave_it_as_it_was(form):
    data = episodes()
    learner = td.SwiftTD().fit(episodes(form=form))
    before, spoiled = learner.weights, data.next_features.copy()
    spoiled[400, 3] = np.nan
    with pytest.raises(td.InputError, match=r"next_features\[400, 3\]"):
        learner.partial_fit(td.Transitions(form(data.features), data.rewards, form(spoiled), 0.9))
    with pytest.raises(td.InputError, match="on-policy"):
        learner.partial_fit(td.Transitions(data.features, data.rewards, data.next_features, 0.9, ratios=0.5))
    for bad in (
        (spoiled[400], 1.0, spoiled[0], 0.9),
        (spoiled[0], 1.0, spoiled[0], 1.5),
        (np.ones(3), 1.0, np.ones(3), 0.9),
    ):
        with pytest.raises(td.InputError):
            learner.step(*bad)
    np.testing.assert_array_equal(learner.weights, before)


@FORMS
def test_divergence_is_an_error(form):
    ones = np.ones((20_000, 1))
    learner = td.SwiftTD(0.1, initial_weights=[1.0])
    with pytest.raises(td.DivergenceError):
        learner.fit(td.Transitions(form(ones), np.zeros(len(ones)), form(2 * ones), 0.99))
    with pytest.raises(td.DivergenceError):
        learner.predict([1.0])


def test_matches_the_authors_dense_class():
    package = pytest.importorskip("swifttd")
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2001, 8)).astype(np.float32)
    rewards = x[:-1] @ rng.normal(size=8)
    theirs = package.SwiftTDNonSparse(8, 0.9, 0.01, 0.9, 1e-5, 0.1, 0.999, 1e-3, 1e-10)
    for row, reward in zip(x, [0, *rewards], strict=True):
        theirs.step(row, reward)
    ours = td.SwiftTD(trace_decay=0.9).fit(td.Transitions(x[:-1], rewards, x[1:], 0.9))
    # Theirs is in float32.
    np.testing.assert_allclose(ours.weights, [theirs.predict(row) for row in np.eye(8)], atol=1e-4)
