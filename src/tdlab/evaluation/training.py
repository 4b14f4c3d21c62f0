"""Judge a way of making a policy, by episodes that it didn't see."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tdlab.fitting.learnt_policy import as_policy
from tdlab.logs import Log, Policy
from tdlab.logs.subsets import halves
from tdlab.tables.spellings import meaning


def trained(log: Log, train: Callable[[Any], object]) -> tuple[Log, Policy]:
    """The half of the log to judge by, and the policy that `train` makes from the table's rows for the other half."""
    learning, judging = halves(log)
    rows = np.sort(np.concatenate([steps.row for steps in learning.batches()]))
    labels = {name: log.labels_of(name) for name in filter(None, (*log.state_columns, log.action_column))}
    # As numbers, 1.1 and 1.10 would become one label.
    as_text = [name for name, own in labels.items() if len(set(map(meaning, own))) < len(own)]
    policy = train(log.table.frame(rows, as_text))
    return judging, held_out(as_policy(policy, judging), learning)


def held_out(policy: Policy, learning: Log) -> Policy:
    note = (
        f"The policy was learnt from {learning.episodes:,} episodes, and is judged by the other "
        f"{policy.log.episodes:,} alone. One learnt from all is usually a little better."
    )
    return replace(policy, note=f"{note} {policy.note}".strip(), held_out=True)
