"""Tile coding and a rule's step in one compiled call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tdlab.arrays import Floats
from tdlab.engines import DIVERGED, TAKEN
from tdlab.features.base import FeatureMap
from tdlab.features.tiles import Aggregate, Tiles
from tdlab.learners.base import Learner, LearnerState
from tdlab.learners.incremental import RuleLearner

_ARRAY = np.ndarray


@dataclass(frozen=True, slots=True)
class TiledStep:
    """Bound to a map's settings and a learner's arrays. It is good for as long as the learner's own shortcut is."""

    kernel: Callable[..., int]
    dtype: np.dtype[np.floating]
    tiles: Tiles
    coders: object
    """The map's own cache, which goes when its settings change."""
    shortcut: object
    on_policy: bool

    @classmethod
    def bind(cls, tiles: FeatureMap, learner: Learner[LearnerState], like: Floats) -> Self | None:
        """For a learner that has just taken a step on this row; None if anything has to run in Python between steps."""
        if not (isinstance(tiles, Tiles) and type(tiles) in (Tiles, Aggregate) and isinstance(learner, RuleLearner)):
            return None
        with learner._turns.lock:
            progress = learner._progress
            if not progress.shortcut or progress.shape != (tiles.width(len(like)),):
                return None
            if type(learner).step is not Learner.step:
                return None
            kernel = progress.states[0].tiled_step(tiles.row_coder(len(like)), like.dtype)
            return (
                None
                if kernel is None
                else cls(kernel, like.dtype, tiles, tiles._coders, progress.shortcut, learner.on_policy)
            )

    def take(
        self,
        tiles: FeatureMap,
        learner: Learner[LearnerState],
        x: Any,
        reward: object,
        next_x: Any,
        discount: object,
        ratio: object,
        terminated: object,
        truncated: object,
        interest: object,
    ) -> bool:
        """False, with nothing changed, for arguments that need a closer look."""
        kernel = self.kernel  # Called as an attribute, it would be looked up as a method, which is slow.
        try:
            if not (
                tiles is self.tiles
                and tiles._coders is self.coders
                and type(x) is type(next_x) is _ARRAY
                and (x.dtype is next_x.dtype is self.dtype or x.dtype == next_x.dtype == self.dtype)
                and x.ndim == next_x.ndim == 1
                and (not self.on_policy or ratio == 1)
                # Last, since Python doesn't switch threads between reading this and the call.
                and learner._progress.shortcut is self.shortcut
            ):
                return False
            outcome = kernel(x, reward, next_x, discount, ratio, terminated, truncated, interest)
        except (TypeError, ValueError):
            return False
        if outcome == TAKEN:
            return True
        if outcome == DIVERGED:
            learner._give_up()
        self.tiles._count_outside(max(0, outcome - TAKEN))
        return outcome > TAKEN
