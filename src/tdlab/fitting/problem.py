"""The whole log as one learning problem on an encoder's features: its sums, its rows, and the model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tdlab.arrays import Flags, Floats, Matrix, Sparse, as_dense, scale_rows, sums_by
from tdlab.fitting.blocks import Mapped, Numbers, one_hot
from tdlab.fitting.columns import StateColumns
from tdlab.fitting.critic import Ratios, moments_of, on_policy, transitions
from tdlab.fitting.encoder import Encoder, labels
from tdlab.fitting.folds import LABEL, Folds, Part
from tdlab.fitting.model import ValueModel
from tdlab.fitting.target import Target
from tdlab.logs.steps import present
from tdlab.solvers.bordered import corner
from tdlab.solvers.fixed_point import whiten
from tdlab.solvers.moments import Moments
from tdlab.transitions import Transitions

_EXITS_TO_BELIEVE_A_LOOP = 10


class Problem:
    """The values of the target, or else of the logging policy.

    Attributes:
        pooled: The number of states that count as an average state.
        interested: Whether steps count by their interest, which only least squares can honour.
    """

    pooled, interested = 0, False

    def __init__(self, folds: Folds, encoder: Encoder, target: Target | None) -> None:
        self.folds, self.encoder, self._target = folds, encoder, target
        self.ratios: Ratios = target.ratios if target else on_policy

    def moments(self, trace_decay: float) -> Moments:
        return self.folds.total(lambda part: moments_of(self._weighed(part), self.encoder, self.ratios, trace_decay))

    def _weighed(self, part: Part) -> Part:
        return part if self.interested else replace(part, steps=replace(part.steps, interest=None))

    def rows(self, part: Part) -> Transitions:
        chances = self._target.choices(part).taken if self._target else part.steps.propensity
        chances = None if chances is None or chances.max() > 1 else chances
        return transitions(self._weighed(part), self.encoder.encode(part), self.ratios(part), chances)

    def transitions(self) -> Iterator[Transitions]:
        return map(self.rows, self.folds.parts())

    def model(self, weights: Floats, timed: bool = False) -> ValueModel:
        source, encoder = StateColumns.of(self.folds.log, timed), replace(self.encoder, intercept=False)
        return ValueModel(source, encoder, weights[1:], float(weights[0]), self.folds.survey.limits)

    def size(self, rank: int | None) -> tuple[int, int]:
        """How many features the columns amount to, and how many of them the log tells apart."""
        blocks, width = self.encoder.blocks, self.encoder.width
        for block in blocks:
            if isinstance(block, Mapped) and block.known is not None:
                return width - 1 - len(block.known) + block.feature_map.width(len(block.positions)), width - 1
        numbers = [block.numbers if isinstance(block, Mapped) else block for block in blocks]
        has_constant = any(isinstance(each, Numbers) and each.means[each.variances == 0].any() for each in numbers)
        return width - has_constant, rank or width

    def conditioning(self, moments: Moments) -> tuple[Matrix, Floats]:
        """A basis in which iterative methods converge sooner, and the coordinates in it that predict 1.

        Dense features are centred and decorrelated, and rare sparse ones take larger steps.
        """
        leading = self.encoder.dense_width
        gram = corner(moments.c, leading) / corner(moments.c, 1)
        covariance = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:])
        varies = covariance.diagonal() > 1e-12 * gram.diagonal()[1:]
        axes = as_dense(whiten(covariance * np.outer(varies, varies))[0])
        # Beside sparse features, which can make a constant too, an intercept in every row would take all the error.
        intercept = 1.0 if leading == self.encoder.width else 0.1
        basis: Matrix = np.block([[intercept, -gram[0, 1:] @ axes], [np.zeros((leading - 1, 1)), axes]])
        if leading < self.encoder.width:
            basis = sparse.csr_array(sparse.block_diag([basis, _favouring_the_rare(moments.c.diagonal()[leading:])]))
        return basis, np.eye(1, basis.shape[1])[0] / intercept


class Tabular(Problem):
    """A value for each label from which the log takes an action that the policy might take.

    The other labels can't be learnt, nor can those caught in a loop by chance. Yet steps lead to them, and to count
    them as 0 would drag every value toward 0. They share one more feature, which extra rows tie to the mean value of
    the logged steps.
    """

    def __init__(self, folds: Folds, target: Target | None) -> None:
        ratios = target.ratios if target else on_policy
        count = len(folds.log.states)  # The last row and column stand for termination.

        def moves(part: Part) -> tuple[Sparse, Sparse, Floats]:
            steps, state = part.steps, present(part.steps.state)
            kept, places = ratios(part) > 0, (state, np.where(steps.terminated, count, present(steps.next_state)))
            taken, declined = (sparse.csr_array((1.0 * each, places), (count + 1, count + 1)) for each in (kept, ~kept))
            return taken, declined, sums_by(state, steps.first, count + 1) + taken.sum(axis=0)

        taken, declined, arrivals = folds.total(moves)
        learnable = (taken.sum(axis=1) > 0)[:count] & ~_chance_loops(taken, declined)[:count]
        self._known = np.flatnonzero(learnable)
        self.pooled = int(np.count_nonzero(arrivals[:count][~learnable]))
        super().__init__(folds, Encoder((labels(self._known, rest=True),), intercept=False), target)
        self.ratios = lambda part: ratios(part) * learnable[part.states[: len(part), LABEL].astype(int)]

    def moments(self, trace_decay: float) -> Moments:
        moments = super().moments(trace_decay)
        return moments.plus(self._ties(), 0.0, np.zeros(self.encoder.width))[0] if self.pooled else moments

    def transitions(self) -> Iterator[Transitions]:
        yield from super().transitions()
        if self.pooled:
            yield self._ties()

    def model(self, weights: Floats, timed: bool = False) -> ValueModel:
        log, count = self.folds.log, len(self._known)
        source = StateColumns(log.state_columns, tuple(log.states[code] for code in self._known))
        encoder = Encoder((labels(np.arange(count)),), intercept=False)
        return ValueModel(source, encoder, weights[:count], limits=self.folds.survey.limits)

    def size(self, rank: int | None) -> tuple[int, int]:
        return int(np.count_nonzero(self.folds.log.visits)), len(self._known)

    def conditioning(self, moments: Moments) -> tuple[Matrix, Floats]:
        basis = _favouring_the_rare(moments.c.diagonal())
        return basis, 1 / basis.diagonal()

    def _ties(self) -> Transitions:
        """Weighted through their features, not their ratios, so that an on-policy log stays on-policy."""
        count, visits = len(self._known), self.folds.log.visits[self._known]
        roots = np.sqrt(visits / visits.max())
        pool, known = (
            scale_rows(roots, one_hot(codes, count + 1)) for codes in (np.full(count, count), np.arange(count))
        )
        return Transitions(pool, np.zeros(count), known, 1.0, truncated=True, target_probabilities=0.0)


def _chance_loops(taken: Sparse, declined: Sparse) -> Flags:
    """States that the policy's logged steps never leave, though at the rate of other steps that could be chance."""
    count, loop = connected_components(taken > 0, connection="strong")

    def steps_and_exits(moves: Sparse) -> tuple[Floats, Floats]:
        edges = moves.tocoo()
        source, target = loop[edges.row], loop[edges.col]
        return sums_by(source, edges.data, count), sums_by(source, edges.data * (source != target), count)

    (steps, exits), (other_steps, other_exits) = steps_and_exits(taken), steps_and_exits(declined)
    expected_exits = steps * other_exits / np.maximum(other_steps, 1)
    by_chance = (exits == 0) & (expected_exits > 0) & (expected_exits < _EXITS_TO_BELIEVE_A_LOOP)
    return np.asarray(by_chance & (steps < steps.sum() / 20))[loop]


def _favouring_the_rare(visits: Floats) -> Sparse:
    visits = np.maximum(visits, 1)
    return sparse.diags_array((np.median(visits) / visits) ** 0.25, format="csr")
