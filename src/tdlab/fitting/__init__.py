"""Learn the value of each state from a log, and look values up for the rows of a table."""

from tdlab.fitting.fit import Fit, fit
from tdlab.fitting.mapped_learner import MappedLearner
from tdlab.fitting.model import ValueModel

__all__ = ["Fit", "MappedLearner", "ValueModel", "fit"]
