"""The spiral of Tsitsiklis & Van Roy: with a nonlinear value function, TD diverges even on-policy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tdlab.arrays import Floats
from tdlab.plots.style import GREEN, RED, SKY, legend_below, panels
from tdlab.reproduce.registry import Progress, reproduction
from tdlab.reproduce.results import INDEPENDENT, Comparison, Reproduction
from tdlab.transitions import Transitions

_AXES = np.array([[100, -70, -30], [23.094, 75.0555, -98.1495]])
_GROWTH, _TURN = 0.05, math.sqrt(3) / 2
_STEPS, _WARM_UP, _SECONDARY_SHARE = 500, 50, 0.5
_TINY_STEP = 1e-6
_SHARES = {"TD": 0.5, "GTD2": 25.0, "TDC": 25.0}
_LINES = {"TD": (RED, "-"), "GTD2": (SKY, "-"), "TDC": ("black", ":")}


@reproduction("spiral")
def spiral(runs: int, seed: int, progress: Progress) -> Reproduction:
    title, paths = "On the spiral, TD diverges while GTD2 and TDC converge", {}
    for done, name in enumerate(_SHARES, 1):
        paths[name] = _path(name)
        progress(done / len(_SHARES))
    references = {"TD": "1573.4", "GTD2": "-31.23", "TDC": "-31.23"}
    return Reproduction(
        title,
        f"The counterexample of Tsitsiklis & Van Roy (1997), with the methods of Maei et al. (2009): {_STEPS} expected "
        "updates of one parameter θ. The true values are 0, which the spiral nears as θ falls. Step sizes are divided "
        f"by the mean of (dV/dθ)², to keep one pace at every radius: β is {_SECONDARY_SHARE}, and α rises over "
        f"{_WARM_UP} steps to {_SHARES['TD']} for TD and {_SHARES['GTD2']:g} for the others.",
        [
            *(
                Comparison(f"{name}: dθ/dt at 0", _mean_update(name), ours, INDEPENDENT)
                for name, ours in references.items()
            ),
            Comparison("root value error at the start", float(_root_error(np.zeros(1))[0])),
            *(Comparison(f"{name}: final root value error", _root_error(path)[-1]) for name, path in paths.items()),
        ],
        _draw(title, paths),
    )


def _transitions() -> Transitions:
    """All six, which are equally likely: each state stays, or moves to the one before."""
    states = np.eye(3)
    return Transitions(np.vstack([states, states]), np.zeros(6), np.vstack([states, states[[2, 0, 1]]]), 0.9)


def _learner(
    name: str, step_size: float | Callable[[int], float], secondary_step_size: float | Callable[[int], float]
) -> Any:
    from tdlab import nn  # First, since it says what to install.

    import torch  # isort: skip

    class Spiral(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.theta = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))

        def forward(self, states: torch.Tensor) -> torch.Tensor:
            direction = torch.stack([torch.cos(_TURN * self.theta), torch.sin(_TURN * self.theta)])
            return states @ (torch.exp(_GROWTH * self.theta) * direction @ torch.from_numpy(_AXES))

    sizes = (step_size,) if name == "TD" else (step_size, secondary_step_size)
    return getattr(nn, name)(Spiral(), *sizes, batch_size=6)


def _mean_square_slope(theta: float) -> float:
    return (_GROWTH**2 + _TURN**2) * float(_root_error(np.array(theta))) ** 2


def _mean_update(name: str) -> float:
    """θ's expected update over its step size, once h has settled."""
    learner = _learner(name, lambda update: _TINY_STEP * (update == 3), 1 / _mean_square_slope(0))
    return float(learner.fit(_transitions(), passes=4).module.theta.item() / _TINY_STEP)


def _path(name: str) -> Floats:
    data, path = _transitions(), [0.0]
    learner = _learner(
        name,
        lambda update: _SHARES[name] * min(1, update / _WARM_UP) / _mean_square_slope(path[-1]),
        lambda update: _SECONDARY_SHARE / _mean_square_slope(path[-1]),
    )
    for _ in range(_STEPS):
        path.append(learner.partial_fit(data).module.theta.item())
    return np.array(path)


def _root_error(theta: Floats) -> Floats:
    return np.asarray(np.exp(_GROWTH * theta) * np.mean(_AXES[0] ** 2) ** 0.5)


def _draw(title: str, paths: dict[str, Floats]) -> Figure:
    figure, (plane, errors) = panels(title, (9.5, 4.8), columns=2)
    for name, path in paths.items():
        colour, dashes = _LINES[name]
        style: dict[str, Any] = {"color": colour, "linestyle": dashes, "linewidth": 1.2 if name == "TDC" else 2}
        thetas = np.linspace(0, min(path[-1], 2.6 * math.tau / _TURN), 3000)
        x, y = _root_error(thetas) * [np.cos(_TURN * thetas), np.sin(_TURN * thetas)]
        plane.plot(x, y, **style)
        if path[-1] > 0:
            arrow = {"arrowstyle": "-|>", "color": colour, "mutation_scale": 20, "shrinkA": 0, "shrinkB": 0}
            plane.annotate(
                "", (x[-1] + 12 * (x[-1] - x[-2]), y[-1] + 12 * (y[-1] - y[-2])), (x[-9], y[-9]), arrowprops=arrow
            )
        errors.semilogy(_root_error(path), label=f"{name}, relative step {_SHARES[name]:g}", **style)
    start = float(_root_error(np.zeros(())))
    plane.plot(start, 0, "o", color="black", markerfacecolor="white", label="start")
    plane.plot(0, 0, "*", color=GREEN, markersize=11, label="true values")
    plane.set(
        title="The values, in the plane of the spiral", aspect="equal", xlabel="component along the starting values"
    )
    plane.set(ylabel="component across them")
    errors.set(title="Their distance from the truth", xlabel="expected updates", ylabel="root value error")
    errors.set_xlim(0, _STEPS)
    legend_below(figure, ncols=5)
    return figure
