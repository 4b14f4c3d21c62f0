"""Which learner each lane holds."""

import numpy as np

from tdlab.arrays import Floats, Integers
from tdlab.engines.plan import EngineSettings, Plan
from tdlab.engines.target import TARGET

PACK = TARGET.sweep_lanes
# A shared trace saves about an eighth of the work, so it isn't worth more idle lanes than this.
_MOST_EXTRA_LANES = 0.1


class Packing:
    """Learners with one plan, in packs of lanes. Spare lanes repeat the last learner of their pack.

    Args:
        settings: A row for each learner: its `EngineSettings` (for any feature count), and then its two step sizes.

    Attributes:
        shared: Whether each pack's learners differ only in step sizes, and so keep one trace between them.
        lane_of: Each learner's lane, counted through all the packs.
        learner_in: [pack, lane].
        settings: [pack, setting, lane].
    """

    def __init__(self, plan: Plan, settings: Floats) -> None:
        self.plan, count = plan, len(settings)
        fixed = settings[:, : len(EngineSettings._fields)]
        sizes = np.diff([0, *1 + np.flatnonzero((fixed[1:] != fixed[:-1]).any(axis=1)), count])
        fits = np.sum(sizes + -sizes % PACK) <= (1 + _MOST_EXTRA_LANES) * (count + -count % PACK)
        self.shared = bool(plan.traced and fits and plan.rule.trace_ignores_learning)
        sizes = sizes if self.shared else np.array([count])
        spare = -sizes % PACK
        self.lane_of: Integers = np.arange(count) + np.repeat(spare.cumsum() - spare, sizes)
        lanes = np.arange(count + spare.sum()).reshape(-1, PACK)
        self.learner_in = np.searchsorted(self.lane_of, lanes, side="right") - 1
        self.settings = settings[self.learner_in].mT
