"""Say what a new policy is worth from a log, with an interval that holds."""

from tdlab.evaluation.evaluate import evaluate
from tdlab.evaluation.result import Evaluation, Ranking

__all__ = ["Evaluation", "Ranking", "evaluate"]
