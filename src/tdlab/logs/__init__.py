"""From a table's columns to episodes, and the policies that apply to them."""

from tdlab.logs.log import Log, as_log, read_log
from tdlab.logs.policy import Policy
from tdlab.logs.policy_reading import read_policy
from tdlab.logs.steps import Steps

__all__ = ["Log", "Policy", "Steps", "as_log", "read_log", "read_policy"]
