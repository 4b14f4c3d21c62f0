"""Step sizes: a number, a function of the step count, or None to derive them from the data."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias, TypedDict, overload

import numpy as np

from tdlab import checks
from tdlab.arrays import Floats, Integers
from tdlab.errors import InputError


@dataclass(frozen=True)
class Relative:
    """A step size that doesn't fall: this share of the largest one that the rows so far show to be stable.

    It suits values that drift, and like the default it doesn't depend on the scale of the features.
    """

    share: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "share", checks.positive("share", self.share))


StepSize: TypeAlias = float | Callable[[int], float] | Relative | None


@dataclass(frozen=True)
class Decay:
    """The step size `initial / (1 + t / delay) ** power`, where t counts the steps already taken.

    A power above 0.5 and up to 1 meets the usual conditions for convergence. `Decay(1)` is 1, 1/2, 1/3, ...
    """

    initial: float
    power: float = 1.0
    delay: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "initial", checks.positive("initial", self.initial))
        object.__setattr__(self, "power", checks.number("power", self.power, 0))
        object.__setattr__(self, "delay", checks.positive("delay", self.delay))

    @overload
    def __call__(self, step: float) -> float: ...

    @overload
    def __call__(self, step: Integers | Floats) -> Floats: ...

    def __call__(self, step: float | Integers | Floats) -> float | Floats:
        return self.initial / (1 + step / self.delay) ** self.power


class TimeScales(TypedDict):
    step_size: Decay
    secondary_step_size: Decay


def two_time_scales(step_size: float, secondary_step_size: float, delay: float = 1000.0) -> TimeScales:
    """Schedules for a gradient method, as in `TDC(**two_time_scales(0.1, 0.5))`.

    α falls as 1/t and β as t^-2/3, so α/β tends to 0 and h sees w as standing still.
    """
    return {
        "step_size": Decay(step_size, 1.0, delay),
        "secondary_step_size": Decay(secondary_step_size, 2 / 3, delay),
    }


def is_derived(step_size: StepSize) -> bool:
    return step_size is None or isinstance(step_size, Relative)


def check_step_size(name: str, step_size: StepSize) -> None:
    if not is_derived(step_size) and not callable(step_size):
        checks.number(name, step_size, 0)


def step_sizes(step_size: float | Callable[[int], float], start: int, count: int) -> Floats:
    """The step sizes of `count` steps, after `start` have been taken."""
    if not callable(step_size):
        return np.broadcast_to(float(step_size), count)
    if isinstance(step_size, Decay):
        return np.asarray(step_size(np.arange(start, start + count)))
    return checks.bounded_array("The schedule's step size", [step_size(t) for t in range(start, start + count)], 0)


def describe(setting: object) -> object:
    """A learner's setting as JSON holds it."""
    if isinstance(setting, Decay | Relative):
        return asdict(setting)
    if callable(setting):
        raise InputError("A step size that is your own function can't be saved. Use a number or `Decay`.")
    return np.asarray(setting).tolist()


def revive(setting: Any) -> Any:
    if isinstance(setting, dict):
        return (Relative if "share" in setting else Decay)(**setting)
    return setting
