"""The methods that are one rule each."""

import math
from dataclasses import dataclass, field

from tdlab import checks
from tdlab.engines.plan import Plan
from tdlab.errors import InputError
from tdlab.learners.incremental import GradientLearner, RuleLearner, SecondaryLearner, TraceLearner
from tdlab.rules import cutting, emphatic, gradient, one_vector
from tdlab.transitions import Transitions

_UNSTABLE = (
    "Lower the step size, or leave it out. Off-policy, this method can diverge at any step size: use TDC or LSTD."
)


class TD(TraceLearner):
    """Semi-gradient TD(λ): w += αδz (Sutton & Barto §9.4, §12.2).

    Converges on-policy as the steps fall. Off-policy it can diverge at any step size.
    """

    name = "td"
    rule = one_vector.TD
    remedy = _UNSTABLE


class TrueOnlineTD(TraceLearner):
    """True online TD(λ), which equals the online λ-return algorithm (van Seijen et al. 2016). On-policy only."""

    name = "true-online-td"
    rule = one_vector.TRUE_ONLINE_TD
    on_policy = True


class ResidualGradient(RuleLearner):
    """The naive residual gradient: w += αρδ(x - γ'x') (Sutton & Barto §11.5).

    Always converges, but to the least mean squared TD error, which is not the true values if transitions are random.
    """

    name = "residual-gradient"
    rule = one_vector.RESIDUAL_GRADIENT


class DoubleSampledResidualGradient(RuleLearner):
    """w += αρ₁δ₁(x - ρ₂γ'₂x'₂), from two independent steps out of each state (Baird 1995).

    Converges to the least Bellman error. Its rows come from `task.sample(steps, paired=True)`; a log has none such.
    """

    name = "double-sampled-residual-gradient"
    rule = one_vector.DOUBLE_SAMPLED
    paired = needs_order = True

    def check(self, data: Transitions) -> None:
        if len(data) % 2 or data.interest[::2].any():
            raise InputError(f"{self.name} needs whole pairs of rows, from a task's `sample(steps, paired=True)`.")


@dataclass(frozen=True, eq=False)
class GTD2(GradientLearner):
    """GTD2(λ): w += α(h·z)(x - γ'x'), h += β(δz - ρ(h·x)x) (Sutton et al. 2009).

    Stable in the mean, on- or off-policy, for any ratio of the two step sizes; usually slower than TDC.

    Args:
        expanded: Move w along (h·x)x - γ'(1 - λ)(h·z)x' instead. The mean is the same, with less noise near λ = 1.
    """

    name = "gtd2"
    rule = gradient.GTD2
    _expanded_rule = gradient.EXPANDED_GTD2

    expanded: bool = field(default=False, kw_only=True)

    def plan(self) -> Plan:
        return super().plan()._replace(rule=self._expanded_rule if self.expanded else self.rule)


class ProximalGTD2(GTD2):
    """GTD2(λ) by extragradient steps, which bears a larger α while β is small (Liu et al. 2015)."""

    name = "proximal-gtd2"
    rule = gradient.PROXIMAL_GTD2
    _expanded_rule = gradient.EXPANDED_PROXIMAL_GTD2


class TDC(GradientLearner):
    """TD(λ) with gradient correction: w += α(δz - γ'(1 - λ)(h·z)x'), with h as in GTD2 (Sutton et al. 2009).

    Stable in the mean, on- or off-policy, when β is large enough beside α.
    """

    name = "tdc"
    rule = gradient.TDC
    remedy = "Lower the step sizes, keeping the secondary one the larger, or leave them out; or use GTD2 or LSTD."


@dataclass(frozen=True, eq=False)
class TDRC(GradientLearner):
    """TDC(λ) with h shrunk toward 0, which makes it nearly as quick as TD (Ghiassian et al. 2020).

    Unlike TDC it is unstable on some tasks at every step size; `tdlab analyze` shows which.

    Args:
        regularization: h loses β times this share each step. It has the units of x·x, whose mean it is if left out.
    """

    name = "tdrc"
    rule = gradient.TDRC
    remedy = _UNSTABLE

    regularization: float | None = field(default=None, kw_only=True)

    def parameter(self) -> float | None:
        return None if self.regularization is None else checks.number("regularization", self.regularization, 0)


class GTD2008(SecondaryLearner):
    """The first gradient TD method, which descends the norm of TD's expected update (Sutton, Szepesvári & Maei 2008).

    It is stable but slow, and depends on the features' scale.
    """

    name = "gtd-2008"
    rule = gradient.GTD_2008

    def check(self, data: Transitions) -> None:
        if self.plan().automatic:
            raise InputError(f"{self.name} depends on the features' scale, so give both step sizes; or use GTD2.")


class HTD(SecondaryLearner):
    """Hybrid TD(λ): TD on-policy, with a gradient correction as far as the policies differ (Hackman 2012)."""

    name = "htd"
    rule = gradient.HTD
    remedy = _UNSTABLE


class GQ(SecondaryLearner):
    """GQ(λ): TDC for action values (Maei & Sutton 2010).

    `features` are those of the state and action, and `next_features` their mean over the target's next actions.
    Ratios matter only if λ is above 0.
    """

    name = "gq"
    rule = gradient.GQ


class ETD(TraceLearner):
    """Emphatic TD(λ), stable in the mean off-policy with one weight vector (Sutton, Mahmood & White 2016).

    Its variance can be infinite. It weighs states by the transitions' `interest`.
    """

    name = "etd"
    rule = emphatic.ETD
    needs_order = True


@dataclass(frozen=True, eq=False)
class ETDBeta(TraceLearner):
    """ETD(λ, β), which trades ETD's variance for TD's bias and instability (Hallak et al. 2016).

    Args:
        follow_on_decay: β. At the discount this is ETD, and at 0 it is TD.
    """

    name = "etd-beta"
    rule = emphatic.ETD_BETA
    remedy = _UNSTABLE
    needs_order = True

    follow_on_decay: float = field(default=0.5, kw_only=True)

    def parameter(self) -> float:
        return checks.number("follow_on_decay", self.follow_on_decay, 0, 1)


@dataclass(frozen=True, eq=False)
class VTrace(TraceLearner):
    """V-trace(λ), whose trace decays by γλ min(1, ρ) (Espeholt et al. 2018).

    Args:
        ratio_limit: Also clip the ratio that multiplies δ. That evaluates a policy nearer to the behaviour.
    """

    name = "v-trace"
    rule = cutting.V_TRACE
    remedy = _UNSTABLE

    ratio_limit: float | None = field(default=None, kw_only=True)

    def parameter(self) -> float:
        return math.inf if self.ratio_limit is None else checks.positive("ratio_limit", self.ratio_limit)


class TreeBackup(TraceLearner):
    """Tree backup(λ), whose trace decays by γλπ (Precup, Sutton & Singh 2000). It needs `target_probabilities`."""

    name = "tree-backup"
    rule = cutting.TREE_BACKUP
    remedy = _UNSTABLE


@dataclass(frozen=True, eq=False)
class ABTD(TraceLearner):
    """ABTD(ζ), whose trace decays by γπ min(ξ, 1 / max(π, b)) (Mahmood, Yu & Sutton 2017).

    It needs `target_probabilities`. ζ is `trace_decay`, and ξ = 2ζξ₀ + max(0, 2ζ - 1)(ξ_max - 2ξ₀).

    Args:
        xi_zero: ξ₀, ideally 1 over the largest of max(π, b) among states and actions.
        xi_max: ξ_max, ideally 1 over the smallest.
    """

    name = "abtd"
    rule = cutting.ABTD
    remedy = _UNSTABLE

    xi_zero: float = field(default=1.0, kw_only=True)
    xi_max: float = field(default=2.0, kw_only=True)

    def parameter(self) -> float:
        low, high = checks.positive("xi_zero", self.xi_zero), checks.positive("xi_max", self.xi_max)
        return 2 * self.trace_decay * low + max(0, 2 * self.trace_decay - 1) * (high - 2 * low)
