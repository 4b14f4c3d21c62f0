import copy
import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import tdlab as td
from tdlab import features as f

ROWS = np.random.default_rng(0).random((200, 2))
UNIT = {"low": 0, "high": 1}
MAPS = [
    "tiles",
    "tiles:tiles=3/5,tilings=6,size=100,wrap=true/false,low=0,high=1",
    "aggregate",
    "fourier",
    "fourier:coupled=false",
    "radial:centres=2/4",
    "polynomial:degree=3",
    "traces",
    "aggregate:tiles=2 > one-hot",
    "traces:horizons=2/8 > scale > tiles:tilings=2 + polynomial:columns=Y + columns",
]


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@pytest.mark.parametrize("make", [*MAPS, lambda: f.Chain(f.Scale(20), f.Traces())])
def test_a_batch_equals_its_rows_with_a_save_among_them(make, tmp_path):
    feature_map = make() if callable(make) else f.parse(make, ["x", "y"]).fit(ROWS)
    whole = dense(copy.deepcopy(feature_map)(ROWS))
    assert whole.shape == (len(ROWS), feature_map.width(2))
    first = dense(feature_map(ROWS[:150]))
    feature_map.save(tmp_path / "map.npz")
    loaded = td.load(tmp_path / "map.npz")
    np.testing.assert_array_equal(np.vstack([first, [dense(loaded(row)) for row in ROWS[150:]]]), whole)


@pytest.mark.parametrize("wrap", [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize(("tilings", "steps"), [(1, (1, 3)), (8, (1, 3)), (6, (1, 5))])
def test_tiles_are_shifted_grids(tilings, steps, wrap):
    tiles, wrap = np.array([3, 5]), np.array(wrap)
    sides = tiles + (~wrap & (tilings > 1))
    shifts = np.outer(np.arange(tilings), steps) % tilings / tilings
    cells = np.floor(ROWS[:, None] * tiles + shifts).astype(int) % sides
    expected = np.arange(tilings) * sides.prod() + cells[..., 0] * sides[1] + cells[..., 1]
    coder = f.Tiles(tiles, tilings, wrap=wrap, **UNIT)
    np.testing.assert_array_equal(coder.indices(ROWS - 3 * wrap), expected)
    np.testing.assert_array_equal(coder(ROWS).toarray().nonzero()[1], expected.ravel())
    assert coder.out_of_range == 0


def test_inputs_beyond_the_range_count_as_its_edges():
    coder = f.Tiles(5, 2, low=0, high=20)
    below, low, high, above = coder.indices([[-6], [0], [20], [31]]).tolist()
    assert below == low != high == above
    assert coder.out_of_range == 2
    assert coder.indices(20).tolist() == coder.indices(20.0).tolist() == high
    for bound in (np.inf, 3.4e38):
        with pytest.raises(td.InputError, match="high is"):
            f.Tiles(5, 2, low=0, high=bound)


def test_a_full_hash_table_says_so_and_is_the_same_everywhere(tmp_path):
    coder, rows = f.Tiles(100, 1, size=16, low=0, high=100), np.arange(100)[:, None]
    assert coder.load == 0
    indices = coder.indices(rows)
    assert coder.load == len(np.unique(indices)) / 16 > 0.9
    coder.save(path := tmp_path / "tiles.npz")
    code = f"import tdlab; print(tdlab.load({str(path)!r}).indices({rows.tolist()}).tolist())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(indices.tolist())


def test_hashing_keeps_tiles_whole_and_spreads_them_evenly():
    rows = np.random.default_rng(0).random((20_000, 3))
    grid, hashed = f.Tiles(10, 4, **UNIT), f.Tiles(10, 4, size=8192, **UNIT)
    pairs = np.unique(np.column_stack([grid.indices(rows).ravel(), hashed.indices(rows).ravel()]), axis=0)
    assert len(pairs) == len(np.unique(pairs[:, 0]))
    assert hashed.load == pytest.approx(1 - np.exp(-len(pairs) / 8192), abs=4 * 0.5 / 8192**0.5)


def test_groups_and_codes():
    states = np.arange(1000)
    np.testing.assert_array_equal(f.Aggregate(10, low=0, high=1000).indices(states[:, None])[:, 0], states // 100)
    assert f.OneHot([2, 3])([1, 2]).toarray().tolist() == [0, 1, 0, 0, 1]


def test_smooth_maps_match_their_formulas():
    grid = np.array(list(itertools.product(range(4), repeat=2)))
    np.testing.assert_allclose(f.Fourier(3, low=2, high=4)(2 + 2 * ROWS), np.cos(np.pi * ROWS @ grid.T), atol=1e-13)
    alone = np.array([[0, 0], [1, 0], [2, 0], [0, 1], [0, 2]])
    np.testing.assert_allclose(f.Fourier(2, coupled=False, **UNIT)(ROWS), np.cos(np.pi * ROWS @ alone.T), atol=1e-13)
    distances = np.linalg.norm(ROWS[:, None] - grid / 3, axis=2)
    np.testing.assert_allclose(f.Radial(4, 0.5, **UNIT)(ROWS), np.exp(-(distances**2) / (2 * (0.5 / 3) ** 2)))
    assert f.Polynomial(2)([2, 3]).tolist() == [1, 2, 3, 4, 6, 9]


def test_running_maps_use_weighted_statistics_of_the_rows_so_far():
    rows = 1e6 + ROWS
    traces, scaled = f.Traces([1, 10])(rows), f.Scale(10)(rows)
    np.testing.assert_allclose(traces[:, ::2], rows, rtol=1e-15)
    for t in (1, 7, 199):
        weights = 0.9 ** np.arange(t, -1, -1)
        mean = np.average(rows[: t + 1], 0, weights)
        spread = np.average((rows[: t + 1] - mean) ** 2, 0, weights) ** 0.5
        np.testing.assert_allclose(traces[t, 1::2], mean, rtol=1e-14)
        np.testing.assert_allclose(scaled[t], (rows[t] - mean) / spread, atol=1e-7)
    np.testing.assert_allclose(f.Scale().fit(ROWS)(ROWS), (ROWS - ROWS.mean(0)) / ROWS.std(0))
    assert not f.Scale()(np.full((9, 1), 0.1)).any()


def test_a_refused_row_is_not_remembered():
    chain = f.Chain(f.Traces(2), f.Polynomial(3))
    chain([1.0])
    for bad in ([np.nan], [1e200], [1.0, 2.0]):
        with pytest.raises(td.InputError):
            chain(bad)
    assert chain([4.0])[1] == 3


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("tiles", "Hash them"),
        ("fourier", "coupled"),
        ("radial", "fewer centres"),
        ("polynomial:degree=20", "Lower the degree"),
        ("tiles:size=1000000 > scale", "must come last"),
        ("tiles:tilings=100000000000", "limit is 4,096"),
        ("one-hot", "whole numbers"),
        ("tile", "Choose from"),
        ("tiles:tilngs=2", "any of"),
        ("tiles:tiles=2.5", "whole number"),
        ("tiles:tiles=4/4", "2 values of tiles"),
        ("tiles:wrap=true", "Give low and high"),
        ("tiles:low=2,high=1", "low below high"),
    ],
)
def test_refusals_name_a_remedy(text, remedy):
    rows = np.tile(ROWS, 10)
    with pytest.raises(td.InputError, match=remedy):
        f.parse(text).fit(rows)(rows)


def test_a_learner_is_saved_with_its_map(tmp_path):
    data = td.Transitions(ROWS[:-1], ROWS[1:, 0], ROWS[1:], 0.9)
    tiles = f.Tiles(4, 4, **UNIT)
    td.MappedLearner(tiles, td.SwiftTD(trace_decay=0.5)).fit(data[:100]).save(tmp_path / "both.npz")
    both = td.load(tmp_path / "both.npz").partial_fit(data[100:198]).step(ROWS[198], ROWS[199, 0], ROWS[199], 0.9)
    x = tiles(ROWS)
    alone = td.SwiftTD(trace_decay=0.5).fit(td.Transitions(x[:-1], data.rewards, x[1:], 0.9))
    np.testing.assert_allclose(both.predict(ROWS), alone.predict(x))


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("rows", [1, 200])
def test_tile_indices_refuse_what_is_not_finite(rows, bad, wrap):
    coder, inputs = f.Tiles(size=64, wrap=wrap, **UNIT), ROWS[:rows].copy()
    inputs[-1, 1] = bad
    with pytest.raises(td.InputError, match=rf"inputs\[{rows - 1}, 1\]"):
        coder.indices(inputs)
    assert coder.load == coder.out_of_range == 0


def test_interrupted_rows_are_not_remembered(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    traces = f.Traces(2)
    traces([1.0])
    monkeypatch.setattr(f.Polynomial, "_apply", interrupt)
    with pytest.raises(KeyboardInterrupt):
        f.Chain(traces, f.Polynomial())([100.0])
    assert traces([4.0]) == 3


def test_a_sparse_index_out_of_range_is_refused():
    rows = sparse.csr_array(ROWS)
    rows.indices[0] = 2
    with pytest.raises(td.InputError, match="outside its shape"):
        f.Polynomial()(rows)
