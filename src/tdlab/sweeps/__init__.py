"""Methods × settings × runs, scored as they learn."""

from tdlab.sweeps.results import Sweep as Sweep
from tdlab.sweeps.sweep import sweep as sweep
