"""Methods that learn from returns of several steps, and so must wait for them."""

from dataclasses import dataclass, field
from typing import Self

from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.checks import MatrixLike
from tdlab.errors import InputError
from tdlab.learners.base import as_row
from tdlab.learners.incremental import RuleLearner, RuleState
from tdlab.learners.lookahead import Lookahead, ends
from tdlab.rules import one_vector
from tdlab.transitions import Transitions


class GradientMC(RuleLearner):
    """Gradient Monte Carlo: w += α(G - w·x)x, with G = ρ(R + γ'G') (Sutton & Barto §9.3).

    Converges to the least value error. An episode's rows are learnt when it ends, and held until then; a
    truncated one bootstraps from its last state.
    """

    name = "gradient-mc"
    rule = one_vector.TD
    needs_order = True

    def lookahead(self) -> Lookahead:
        return Lookahead(None)

    def fit(self, data: Transitions, passes: int = 1) -> Self:
        if isinstance(data, Transitions) and not ends(data).any():
            raise InputError("Monte Carlo learns when an episode ends, and none does. Mark the last row truncated.")
        return super().fit(data, passes)

    def update(self, features: MatrixLike, target: ArrayLike) -> Self:
        """w += α(target - w·x)x, for any target."""
        x = as_row("features", features)
        return self._take(Transitions(x, checks.bounded_array("target", target)[None], x, 0.0), RuleState.apply)


@dataclass(frozen=True, eq=False)
class NStepTD(RuleLearner):
    """n-step TD: w += αx Σ_k (Πγ)(Πρ)δ_k over the next n rows, all with the current w (Sutton & Barto §7.4, §9.4).

    A row is learnt once the n - 1 after it have arrived, or its episode has ended.

    Args:
        n: The number of steps in the return.
    """

    name = "n-step-td"
    rule = one_vector.TD
    needs_order = True

    n: int = field(default=4, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.count("n", self.n)

    def lookahead(self) -> Lookahead:
        return Lookahead(int(self.n))
