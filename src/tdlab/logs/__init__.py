"""Tables, logs and policy files, read as people save them."""

from tdlab.logs.log import Log, read_log
from tdlab.logs.policy import Policy
from tdlab.logs.policy_reading import read_policy
from tdlab.logs.steps import Steps
from tdlab.logs.table import Table, read_table

__all__ = ["Log", "Policy", "Steps", "Table", "read_log", "read_policy", "read_table"]
