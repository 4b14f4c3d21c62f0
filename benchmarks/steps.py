"""One tile-coded step from Python, beside a NumPy loop on index arrays. Tile coding is timed on both sides."""

import numpy as np
from scipy.linalg.blas import daxpy, dscal
from timing import best_times, print_table

import tdlab as td
from tdlab.features import Fourier, Tiles

STEPS, TILES, DISCOUNT = 5000, 8, 0.99
RNG = np.random.default_rng(0)


def numpy_loop(states, rewards, tilings, step_size, trace_decay):
    """It checks nothing, codes each state once, and moves the trace and the weights in place through BLAS."""
    inputs = len(states[0])
    shifts = np.outer(np.arange(tilings), 2 * np.arange(inputs) + 1) % tilings / tilings
    strides = (TILES + 1) ** np.arange(inputs)[::-1]
    starts = np.arange(tilings) * (TILES + 1) ** inputs
    w, z = np.zeros((2, tilings * (TILES + 1) ** inputs))
    ones = np.ones(tilings)
    active = (states[0] * TILES + shifts).astype(np.intp).dot(strides) + starts
    for state, reward in zip(states[1:], rewards, strict=True):
        following = (state * TILES + shifts).astype(np.intp).dot(strides) + starts
        own = w[active]
        change = step_size * (reward + DISCOUNT * w[following].dot(ones) - own.dot(ones))
        if trace_decay:
            dscal(DISCOUNT * trace_decay, z)
            z[active] += ones
            daxpy(z, w, len(w), change)
        else:
            w[active] = own + change
        active = following
    return w


def tdlab_loop(model, states, rewards):
    for state, reward, following in zip(states, rewards, states[1:], strict=False):
        model.step(state, reward, following, DISCOUNT)
    return model


def walk(inputs):
    """A smooth path through the unit box, as an environment's states are."""
    path = np.cumsum(RNG.normal(0, 0.05, (STEPS + 1, inputs)), axis=0)
    return list(0.5 + 0.499 * np.sin(path)), RNG.normal(size=STEPS).tolist()


def against_numpy(inputs, tilings, trace_decay):
    (states, rewards), step_size = walk(inputs), 0.05 / tilings
    model = td.MappedLearner(Tiles(TILES, tilings, low=0, high=1), td.TD(step_size, trace_decay=trace_decay))
    jobs = (
        lambda: tdlab_loop(model.clone(), states, rewards).learner.weights,
        lambda: numpy_loop(states, rewards, tilings, step_size, trace_decay),
    )
    assert np.allclose(jobs[0](), jobs[1](), atol=1e-8)
    ours, theirs = (seconds / STEPS * 1e6 for seconds in best_times(*jobs, repeats=15))
    return (
        f"{inputs} inputs, {tilings} tilings",
        model.feature_map.width(inputs),
        trace_decay,
        ours,
        theirs,
        theirs / ours,
    )


def other_calls():
    states, rewards = walk(2)
    tiles, fourier = Tiles(low=0, high=1), Fourier(low=0, high=1)
    coded, dense = [tiles(state) for state in states], list(fourier(states))
    steps = {
        "`TD.step`, dense": (td.TD(0.01), dense),
        "`TD.step`, sparse": (td.TD(0.01), coded),
        "`TD.step`, dense, with `Decay`": (td.TD(td.Decay(0.01)), dense),
        "`NStepTD.step`, dense": (td.NStepTD(0.01), dense),
        "`NStepTD.step`, sparse": (td.NStepTD(0.01), coded),
        "`SwiftTD.step`, sparse": (td.SwiftTD(trace_decay=0.9), coded),
        "`LSTD.step`, dense": (td.LSTD(), dense),
        "`MappedLearner.step`, Fourier": (td.MappedLearner(fourier, td.TD(0.01)), states),
    }
    jobs = {name: lambda each=each: tdlab_loop(each[0].clone(), each[1], rewards) for name, each in steps.items()}
    model = tdlab_loop(td.MappedLearner(tiles, td.TD(0.01, trace_decay=0.9)), states, rewards)
    jobs["`MappedLearner.predict`, tiles"] = lambda: [model.predict(state) for state in states]
    return zip(jobs, np.array(best_times(*jobs.values(), repeats=3)) / STEPS * 1e6, strict=True)


if __name__ == "__main__":
    rows = (against_numpy(*size, trace_decay) for size in ((2, 8), (4, 16)) for trace_decay in (0, 0.9))
    print_table(["Tiles", "Features", "λ", "tdlab, µs", "NumPy, µs", "Speed-up"], rows, "A tile-coded step")
    print_table(["Call", "µs"], other_calls(), "Other single calls")
