"""Learn a better policy from a log, and judge it by episodes that it was not learnt on."""

from tdlab.improving.choice import Choice
from tdlab.improving.improve import improve

__all__ = ["Choice", "improve"]
