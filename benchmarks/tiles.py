"""Tile coding and SwiftTD beside their peers: `pip install pyfixedreps-andnp==4.1.2 swifttd==0.2.0`."""

import numba
import numpy as np
from PyFixedReps import TileCoder, TileCoderConfig
from swifttd import SwiftTDBinaryFeatures, SwiftTDNonSparse
from timing import best_times, print_table

import tdlab as td

TILES, TILINGS, INPUTS = 8, 32, 4
RNG = np.random.default_rng(0)


@numba.njit
def plain_tiles(rows):
    active = np.empty((len(rows), TILINGS), np.int32)
    for t in range(len(rows)):
        for k in range(TILINGS):
            index = k
            for i in range(INPUTS):
                index = index * (TILES + 1) + (int(rows[t, i] * TILES * TILINGS) + k * (2 * i + 1) % TILINGS) // TILINGS
            active[t, k] = index
    return active


def tile_rates():
    rows = RNG.random((100_000, INPUTS))
    few = list(rows[:2000])
    grid, hashed = (td.features.Tiles(TILES, TILINGS, size=size, low=0, high=1) for size in (None, 1 << 16))
    peer = TileCoder(TileCoderConfig(tiles=TILES, tilings=TILINGS, dims=INPUTS))
    assert np.array_equal(grid.indices(rows), plain_tiles(rows))
    jobs = {
        "PyFixedReps, a row a call": (len(few), lambda: [peer.get_indices(row) for row in few]),
        "Plain Numba, sizes compiled in, no checks": (len(rows), lambda: plain_tiles(rows)),
        "tdlab, indices": (len(rows), lambda: grid.indices(rows)),
        "tdlab, CSR matrix": (len(rows), lambda: grid(rows)),
        "tdlab, hashed indices": (len(rows), lambda: hashed.indices(rows)),
        "tdlab, indices, a row a call": (len(few), lambda: [grid.indices(row) for row in few]),
    }
    counts, work = zip(*jobs.values(), strict=True)
    rates = np.array(counts) / best_times(*work, repeats=15)
    return zip(jobs, rates / 1e6, rates / rates[0], strict=True)


def swift_row(label, x, rows, make_peer):
    rewards = RNG.normal(size=len(rows) - 1)
    data = td.Transitions(x[:-1], rewards, x[1:], 0.9)
    learner, peers = td.SwiftTD(0.001, trace_decay=0.9, trace_cutoff=1e-5), []

    def run_peer():
        peers[:] = [make_peer(x.shape[1], 0.9, 0.001, 0.9, 1e-5, 0.1, 0.999, 1e-3, 1e-10)]
        for row, reward in zip(rows, [0.0, *rewards.tolist()], strict=True):
            peers[0].step(row, reward)

    ours, theirs = (seconds / len(data) * 1e6 for seconds in best_times(lambda: learner.fit(data), run_peer, repeats=3))
    gap = np.abs(learner.predict(x[:100]) - [peers[0].predict(row) for row in rows[:100]]).max()
    return label, ours, theirs, theirs / ours, gap


def swift_rates():
    for width in (8, 128, 1024):
        x = RNG.normal(size=(3000, width)) / width**0.5
        yield swift_row(f"{width:,} dense", x, x.tolist(), SwiftTDNonSparse)
    coder, inputs = td.features.Tiles(TILES, TILINGS, size=1 << 20, low=0, high=1), RNG.random((5000, INPUTS))
    yield swift_row("32 of 1,048,576", coder(inputs), coder.indices(inputs).tolist(), SwiftTDBinaryFeatures)


if __name__ == "__main__":
    print_table(["Tile coder", "Million rows a second", "Against PyFixedReps"], tile_rates(), "Tile coding")
    print_table(
        ["Features", "tdlab, µs a step", "swifttd", "Speed-up", "Largest gap in predictions"], swift_rates(), "SwiftTD"
    )
