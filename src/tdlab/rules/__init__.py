"""Update rules: scalar functions that read like their papers. `tdlab.rules.vocabulary` has the notation."""

from tdlab.compiling import inlined
from tdlab.rules.vocabulary import Dots, Move, Rule, Step, Trace, Update, importance_trace, move

__all__ = ["Dots", "Move", "Rule", "Step", "Trace", "Update", "importance_trace", "inlined", "move"]
