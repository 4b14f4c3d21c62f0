"""Published figures and studies, computed afresh and set beside their reference numbers."""

from tdlab.reproduce import baird, collision, random_walk, spiral, tdrc  # noqa: F401 (importing them lists their figures)
from tdlab.reproduce.registry import REPRODUCTIONS as REPRODUCTIONS
from tdlab.reproduce.registry import find as find
from tdlab.reproduce.registry import run as run
from tdlab.reproduce.results import Comparison as Comparison
from tdlab.reproduce.results import Reproduction as Reproduction
