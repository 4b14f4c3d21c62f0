"""What `improve` says."""

from dataclasses import dataclass, field, replace

from tdlab.evaluation import Evaluation, report
from tdlab.evaluation.report import Section
from tdlab.fitting.learnt_policy import LearntPolicy
from tdlab.improving.rules import DecisionRule

_VERDICTS = {
    "better": "The learnt policy is better than the logging policy",
    "worse": "Nothing was found that beats the logging policy: the learnt policy is worse",
    "cannot tell": "Nothing was found that this log shows to beat the logging policy",
}
_SHOWN = {"better": "so they are better", "worse": "so they are worse", "cannot tell": "which may be chance"}


@dataclass(frozen=True)
class Departure:
    """Where the policy leaves the logging policy.

    Attributes:
        where: A state's label, or a rule's conditions.
        share: Of the logged steps with a choice.
        action: The one whose chance there rises most.
        logged_chance, chance: That chance, under the logging policy and under the new one.
    """

    where: str
    share: float
    action: str
    logged_chance: float
    chance: float


@dataclass(frozen=True)
class Choice:
    """A policy, and what is known of it.

    Attributes:
        policy: Learnt from the whole log.
        evaluation: Of the policy learnt in the same way from half the episodes, by the other half.
        departures: Where `policy` changes most steps' actions.
        rules: That half's policy as a shallow tree.
        rules_evaluation: Of those very rules, by the other half.
    """

    policy: LearntPolicy = field(repr=False)
    evaluation: Evaluation
    departures: list[Departure]
    rules: list[DecisionRule]
    rules_evaluation: Evaluation

    def sections(self) -> list[Section]:
        reading, headline, *details = report.layout([self.evaluation])
        changes = [
            (f"{each.share:.1%}", each.action, f"{each.logged_chance:.0%}", f"{each.chance:.0%}", each.where)
            for each in self.departures
        ]
        rules = [(f"{each.share:.0%}", each.action or "as logged", each.where) for each in self.rules]
        own, numbers = self.rules_evaluation, report.Rounding([self.evaluation])
        worth = (
            f"These rules are worth {numbers.value(own.value)}: a difference of {numbers.value(own.difference, '+')} "
            f"({numbers.interval(own.difference_interval, '+')}), {_SHOWN[own.verdict]}. Where the log doesn't "
            "support a rule's action, they do as logged."
        )
        header = ("Steps", "Action", "Logged", "Now", "Where")
        return [
            reading,
            replace(headline, title=_VERDICTS[self.evaluation.verdict]),
            *([Section("What changes most", changes, header, numeric=[0, 2, 3])] if changes else []),
            Section("As a few rules", rules, ("Steps", "Action", "Where"), numeric=[0], items=[worth]),
            *details,
        ]

    def __str__(self) -> str:
        return report.as_text(self.sections())

    def _repr_html_(self) -> str:
        return report.as_html(self.sections())
