import inspect
import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from tdlab import compiling
from tdlab.engines.scalars import plus


def test_a_coefficient_that_is_never_set_is_compiled_away():
    """Multiplying by it would turn the infinity into NaN, as it does where the zero is known only at run time."""
    assert numba.njit(lambda value: plus(1.0, 0.0, value))(np.inf) == 1
    assert np.isnan(numba.njit(lambda coefficient, value: plus(1.0, coefficient, value))(0.0, np.inf))


@pytest.mark.parametrize("ours", [compiling._Part, compiling._PartCompiler, compiling._Cache, compiling._Entry])
def test_the_private_hooks_that_are_overridden_exist(ours):
    """Numba would ignore an override of a method that it had renamed."""
    overrides = {name: method for name, method in vars(ours).items() if inspect.isfunction(method)}
    assert overrides
    for name, method in overrides.items():
        theirs = getattr(ours.__base__, name)
        assert len(inspect.signature(theirs).parameters) == len(inspect.signature(method).parameters)


def run(program, **variables):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=os.environ | variables)


def test_disabling_the_compiler_is_refused_with_a_remedy():
    refusal = run("import tdlab as td; td.TD()", NUMBA_DISABLE_JIT="1").stderr.splitlines()[-1]
    assert "NUMBA_DISABLE_JIT is set" in refusal
    assert "Unset it" in refusal


def test_each_compile_target_has_kernels_of_its_own(tmp_path):
    program = """
import numpy as np
from tdlab.solvers.kernels import add_decayed_rows
add_decayed_rows(np.ones((1, 1)), np.ones(1), np.ones(1))
print(len(add_decayed_rows.stats.cache_hits))
"""
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    hits = [run(program, NUMBA_CACHE_DIR=str(tmp_path), **target).stdout for target in ({}, generic, {}, generic)]
    assert hits == ["0\n", "0\n", "1\n", "1\n"]
