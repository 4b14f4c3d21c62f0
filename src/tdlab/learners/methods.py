"""The methods that are one rule each."""

from tdlab.learners.incremental import GradientLearner, RuleLearner, TraceLearner
from tdlab.rules import gradient, one_vector


class TD(TraceLearner):
    """Semi-gradient TD(λ): w += αδz (Sutton & Barto §9.4, §12.2).

    Converges on-policy as the steps fall. Off-policy it can diverge at any step size.
    """

    name = "td"
    rule = one_vector.TD
    remedy = "Lower the step size, or leave it out. Off-policy, TD can diverge at any step size: use TDC or LSTD."


class ResidualGradient(RuleLearner):
    """The naive residual gradient: w += αρδ(x - γ'x') (Sutton & Barto §11.5).

    Always converges, but to the least mean squared TD error, which is not the true values if transitions are random.
    """

    name = "residual-gradient"
    rule = one_vector.RESIDUAL_GRADIENT


class GTD2(GradientLearner):
    """GTD2(λ): w += α(h·z)(x - γ'x'), h += β(δz - ρ(h·x)x) (Sutton et al. 2009).

    Stable in the mean, on- or off-policy, for any ratio of the two step sizes; usually slower than TDC.
    """

    name = "gtd2"
    rule = gradient.GTD2


class TDC(GradientLearner):
    """TD(λ) with gradient correction: w += α(δz - γ'(1 - λ)(h·z)x'), with h as in GTD2 (Sutton et al. 2009).

    Stable in the mean, on- or off-policy, when β is large enough beside α.
    """

    name = "tdc"
    rule = gradient.TDC
    remedy = "Lower the step sizes, keeping the secondary one the larger, or leave them out; or use GTD2 or LSTD."
