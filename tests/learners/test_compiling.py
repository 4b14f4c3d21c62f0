import numba
import numpy as np

from tdlab.engines.scalars import plus


def test_a_coefficient_that_is_never_set_is_compiled_away():
    """Multiplying by it would turn the infinity into NaN, as it does where the zero is known only at run time."""
    assert numba.njit(lambda value: plus(1.0, 0.0, value))(np.inf) == 1
    assert np.isnan(numba.njit(lambda coefficient, value: plus(1.0, coefficient, value))(0.0, np.inf))
