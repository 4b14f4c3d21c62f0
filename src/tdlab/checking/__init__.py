"""Check a rule against a task's exact answers."""

from tdlab.checking.gaps import RuleMismatchError
from tdlab.checking.means import mean_update
from tdlab.checking.rule import RuleReport, check_rule

__all__ = ["RuleMismatchError", "RuleReport", "check_rule", "mean_update"]
