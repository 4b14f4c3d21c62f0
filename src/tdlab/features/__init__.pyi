from .base import FeatureMap as FeatureMap
from .running import Scale as Scale
from .running import Traces as Traces
