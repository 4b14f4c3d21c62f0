"""The pipeline from a log and a policy to estimates: features, two passes, and the choice of settings."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tdlab.arrays import Floats, Integers, summed
from tdlab.evaluation.advantages import ActionEncoder, Advantages
from tdlab.evaluation.bounds import Exposure, exposure_sums
from tdlab.evaluation.classical import Classical, EpisodeWeights
from tdlab.evaluation.dials import Ladder, Setting
from tdlab.evaluation.gain import Gain, Sums
from tdlab.evaluation.propensities import Propensities
from tdlab.evaluation.result import Estimate
from tdlab.evaluation.specification import has_delayed_effects, predicts_td_errors
from tdlab.evaluation.statistic import Statistic, by_cluster, midway, width
from tdlab.evaluation.views import ENDLESS, POOLED, TIMED, Level, views_of
from tdlab.features import FeatureMap
from tdlab.fitting.blocks import Block, Clock
from tdlab.fitting.critic import Critic, Ratios, on_policy, trees_for_residuals
from tdlab.fitting.discounting import Discount
from tdlab.fitting.encoder import Encoder, column_encoder, history
from tdlab.fitting.folds import STEP, Folds, Part, whole, without
from tdlab.fitting.target import Target
from tdlab.fitting.trees import QUICK, Booster, Trees
from tdlab.logs import Log, Policy
from tdlab.parallel import mapped

_REACH = 4.0
"""A number counts as at most so many standard deviations from its mean, so that no outlier takes a huge weight."""
_ROWS_PER_COLUMN, _MOST_LINEAR = 50, 512
"""More columns make the linear systems noisy, and slow. The trees still read them all."""
_MOST_HELD = 4_000_000
"""Products of a dense feature with any other. Each takes some 250 bytes in the sums of all the folds."""
_TREE_TRACE_DECAY = 0.8
_RECENT, _LARGEST_RATIO = 0.7, 10.0


@dataclass(frozen=True)
class Findings:
    """All that the log says of one policy, before any interval is drawn.

    Attributes:
        gains: First the estimate, and then any others whose intervals the answer's must span.
        values: Likewise, for the policy's value.
        tails: The parts of the gain and of the value that lie beyond the end of the records.
        baseline: The exposure of the policy that the gains are over, unless that is the logging policy.
        delayed: Whether its actions, or the baseline's, have effects that the state doesn't carry.
        ladders, exposures, weights: For use as a baseline: at every setting. Weights are of each reward in the value.
    """

    gains: dict[Setting, Statistic]
    values: list[Statistic]
    logged: Statistic
    tails: tuple[float, float]
    exposure: Exposure
    estimates: dict[str, Estimate]
    ratio_diagnostics: dict[str, float | None]
    settings: dict[str, float | str]
    baseline: Exposure | None
    delayed: bool
    ladders: dict[Block | None, Ladder]
    exposures: dict[str, Exposure]
    weights: Callable[[Part, str], Floats]

    @property
    def gain(self) -> Statistic:
        return next(iter(self.gains.values()))


class Evaluator:
    """What is learnt from a log before any policy is chosen, and then about each."""

    def __init__(
        self, log: Log, discount: Discount, feature_map: FeatureMap | None, groups: Integers | None = None
    ) -> None:
        self.folds = folds = Folds(log, discount, for_intervals=True, groups=groups)
        self.views, self._mapped = views_of(folds), feature_map is not None
        # The step's index can't help where it never comes twice.
        self._timed = TIMED in self.views
        self._booster = Booster(folds, QUICK, step=self._timed)
        most = int(np.clip(log.transitions // _ROWS_PER_COLUMN, _ROWS_PER_COLUMN, _MOST_LINEAR))
        columns = column_encoder(folds, feature_map, _REACH, most)
        self._fullest = next(name for name in (ENDLESS, TIMED, POOLED) if name in self.views)
        timed = self.views.get(TIMED, self.views[POOLED])
        ramps = [block for block in timed.clock if isinstance(block, Clock)]
        self._propensities = None if log.has_propensities else Propensities(folds, columns.plus(*ramps), self._booster)
        self._encoder = self._with_trees(columns, on_policy)
        # If the state leaves out something that earlier rewards tell, they may help as features. But they are also
        # moved by actions, and only true propensities can take that out. So both ways are tried, if there are any.
        earlier = history(folds)
        self._markov = not (folds.history and predicts_td_errors(folds, earlier, timed.encoder(self._encoder)))
        self._histories: list[Block | None] = [None] if self._markov or not log.has_propensities else [None, earlier]
        if discount.average and not self._markov:  # In the long run, only what lasts matters.
            self._histories = [None, Level(np.array([STEP]), folds.surprises)]

    def study(self, policy: Policy, progress: Callable[[float], None], baseline: Findings | None = None) -> Findings:
        folds, target = self.folds, Target(self.folds, policy, self._propensities)
        ratios = target.supported_ratios
        encoder = self._with_trees(self._encoder, ratios).plus(self._occupancy_trees(ratios))
        gains = {
            (history, time): Gain(folds, view, encoder.plus(history))
            for history in self._histories
            for time, view in self.views.items()
        }
        actions = ActionEncoder(folds, target, encoder)
        classical = Classical(folds, target, encoder, actions)
        progress(0.3)

        self._solve(gains, classical, ratios)
        advantages = Advantages(folds, target, actions, gains[None, self._fullest].td_errors)
        delayed = has_delayed_effects(folds, gains[None, self._fullest], ratios) or bool(baseline and baseline.delayed)
        progress(0.7)

        ends = {POOLED, self._fullest}

        def scores(part: Part) -> tuple[Any, ...]:
            control, own, unshrunk = advantages.control(part), ratios(part), gains[None, POOLED].unshrunk(part)
            theirs = {time: baseline.weights(part, time) if baseline else None for time in ends}
            return (
                by_cluster(folds, part, np.zeros(len(part)), 1 / folds.discounts.scale),
                tuple(gain.scores(part, own, control, unshrunk) for gain in gains.values()),
                {
                    time: exposure_sums(folds, target, part, own, gains[None, time].nuisances(part), theirs[time])
                    for time in ends
                },
                classical.scores(part),
                EpisodeWeights.sums(folds, part, own),
            )

        episodes, in_order, exposed, others, weights = folds.total(scores)
        totals = dict(zip(gains, in_order, strict=True))  # As keys, blocks would come back from a worker as copies.
        folds.forget()
        episode_weights = EpisodeWeights.of(weights, episodes)
        ladders = {
            history: Ladder.of(
                {time: totals[history, time] for time in self.views}, episodes, episode_weights.can_be_trusted
            )
            for history in self._histories
        }
        compared = {key: own.against(baseline.ladders[key]) if baseline else own for key, own in ladders.items()}
        spans = {history: ladder.choose(self._markov, delayed) for history, ladder in compared.items()}
        # An error that two policies share leaves their difference alone, so the value also spans its own choice.
        values = {
            key: [own.logged + own.gains[each] for each in (next(iter(spans[key])), *own.choose(self._markov, delayed))]
            for key, own in ladders.items()
        }
        if isinstance(history := self._histories[-1], Level):
            # Without it, lasting differences pass for slow dynamics; with it, the reverse. So the answer spans both.
            (setting, first), (_, second) = (next(iter(own.items())) for own in spans.values())
            levelled = {each._replace(levels=1): own for each, own in spans[history].items()}
            spans[history] = {setting._replace(levels=0.5): midway(first, second)} | spans[None] | levelled
            values[history] = [midway(values[None][0], values[history][0]), *values[None], *values[history]]
        else:
            history = min(spans, key=lambda each: width(spans[each].values()))
        ladder, setting = ladders[history], next(iter(spans[history]))
        exposures = {time: Exposure.of(folds, target, own, episodes) for time, own in exposed.items()}
        time = POOLED if setting.time == POOLED else self._fullest
        estimates, diagnostics = classical.estimates(others, episodes, ladders[None].doubly_robust, episode_weights)
        return Findings(
            gains=spans[history],
            values=values[history],
            logged=ladder.logged,
            tails=compared[history].tails,
            exposure=exposures[time],
            estimates=estimates,
            ratio_diagnostics=diagnostics,
            settings={
                "features": self._described(encoder, history),
                "time": setting.time,
                "trace_decay": setting.trace_decay,
                "ridge": advantages.ridge,
            },
            baseline=baseline.exposures[time] if baseline else None,
            delayed=delayed,
            ladders=ladders,
            exposures=exposures,
            weights=lambda part, time: gains[None, time].nuisances(part).weights * ratios(part),
        )

    def _solve(self, gains: dict[tuple[Block | None, str], Gain], classical: Classical, ratios: Ratios) -> None:
        """In one pass, if there is room to hold every fold's sums; or else in a pass for each fold and view."""
        folds, fullest = self.folds, {time: gains[self._histories[-1], time] for time in self.views}

        def solve(time: str, fold: int, sums: Sums) -> None:
            for gain in (gains[each, time] for each in self._histories):
                gain.solve(fold, *(own := fullest[time].narrowed(sums, gain.encoder)))
                if gain is gains[None, POOLED]:
                    gain.solve_unshrunk(fold, own[1])

        def solve_from(sums: dict[int, Sums], time: str) -> None:
            list(mapped(lambda fold: solve(time, fold, without(sums, fold)), sums))

        if sum(gain.encoder.width * gain.encoder.dense_width for gain in fullest.values()) <= _MOST_HELD:
            sums = folds.reduce(
                lambda part: (
                    classical.sums(part),
                    {time: own.sums(part, ratios(part)) for time, own in fullest.items()},
                )
            )
            classical.solve(whole({fold: own[0] for fold, own in sums.items()}))
            for time in fullest:
                solve_from({fold: own[1][time] for fold, own in sums.items()}, time)
            return
        classical.solve(folds.total(classical.sums))
        for time, fold in itertools.product(fullest, range(folds.count)):
            solve(time, fold, summed(fullest[time].sums(part, ratios(part)) for part in folds.parts(but=fold)))

    def _with_trees(self, encoder: Encoder, ratios: Ratios) -> Encoder:
        """With one more feature: what these miss of a policy's values. Labels alone miss nothing of the state."""
        if not self.folds.log.feature_columns:
            return encoder
        critic = Critic.on_sample(self.folds, encoder, ratios, encoder.ridge(3, 3))
        return encoder.plus(trees_for_residuals(self.folds, self._booster, critic.values, ratios, _TREE_TRACE_DECAY))

    def _occupancy_trees(self, ratios: Ratios) -> Trees | None:
        """A feature that tells where the policy goes more than the log does: the recent steps' mean ratio."""
        if not self.folds.log.feature_columns or self.folds.survey.longest == 1:
            return None

        def recent(part: Part) -> Floats:
            excess = (np.minimum(ratios(part), _LARGEST_RATIO) - 1) * part.follows
            return part.behind(np.roll(excess, 1), np.full(len(part), _RECENT))

        return Booster(self.folds, QUICK, step=self._timed).regression([recent(part) for part in self.folds.sample])

    def _described(self, encoder: Encoder, history: Block | None) -> str:
        log = self.folds.log
        kinds = {
            "labels": log.states,
            "mapped columns" if self._mapped else "columns": log.feature_columns,
            "episodes' levels" if isinstance(history, Level) else "earlier rewards": history,
            "boosted trees": any(isinstance(block, Trees) for block in encoder.blocks),
        }
        return ", ".join(kind for kind, used in kinds.items() if used) or "none"
