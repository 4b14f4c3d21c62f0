"""The widths of every target give the same answers. LLVM splits or widens them to suit this processor."""

import pickle
import platform

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tdlab as td
from tdlab.engines import blocked, dense
from tdlab.engines.target import BLOCK_STEPS, InstructionSet, target_of
from tdlab.sweeps.blocks import LearnerBlock

TARGETS = AVX512, AVX2, NEON = (
    InstructionSet("AVX-512", 64, 32),
    InstructionSet("AVX2", 32, 16),
    InstructionSet("NEON", 16, 32),
)


@pytest.fixture
def use(monkeypatch):
    def target(chosen):
        monkeypatch.setattr(dense, "TARGET", chosen)
        monkeypatch.setattr(blocked, "TARGET", chosen)

    return target


def rows(features, *predictions):
    rng = np.random.default_rng(features)
    x = rng.normal(size=(102, features)) / features**0.5
    return td.Transitions(x[:-1], rng.normal(size=(101, *predictions)), x[1:], 0.9)


def plain_td(data):
    w, z = np.zeros((data.features.shape[1], *data.rewards.shape[1:])), 0.0
    for x, reward, next_x in zip(data.features, data.rewards, data.next_features, strict=True):
        z = 0.9 * 0.5 * z + x
        w += 0.1 * np.multiply.outer(z, reward + (0.9 * next_x - x) @ w)
    return w


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="LLVM may have no x86 back end here")
@pytest.mark.parametrize(
    ("processor", "features", "name"),
    [("haswell", "", "AVX2"), ("znver4", "", "AVX-512"), ("znver4", "-avx512f", "AVX2"), ("x86-64", "", "128-bit")],
)
def test_the_target_follows_the_processor_and_its_features(processor, features, name):
    assert target_of("x86_64-unknown-linux-gnu", processor, features).name == name


@pytest.mark.parametrize("target", TARGETS)
def test_a_tile_fits_the_registers(target):
    across = target.slab_lanes(np.float32) // target.lanes(np.float32)
    assert across * BLOCK_STEPS + across + 1 <= target.registers


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(3,), (37,), (1027,), (37, 43), (2801, 17)])
def test_every_width_matches_the_plain_loop(use, target, shape):
    use(target)
    data = rows(*shape)
    assert_allclose(td.TD(0.1, trace_decay=0.5).fit(data).weights, plain_td(data), rtol=0, atol=1e-12)


def test_a_pickled_learner_carries_on_with_other_registers(use):
    data = rows(37)
    use(AVX512)
    sent = pickle.dumps(td.TD(0.1, trace_decay=0.5).fit(data[:50]))
    use(NEON)
    assert_allclose(pickle.loads(sent).partial_fit(data[50:]).weights, plain_td(data), rtol=0, atol=1e-12)


def test_a_block_of_a_sweep_travels_unpacked():
    block = LearnerBlock([0], [td.TD(0.1)], in_lanes=True)
    assert block._lineup.groups
    assert "_lineup" not in vars(pickle.loads(pickle.dumps(block)))
