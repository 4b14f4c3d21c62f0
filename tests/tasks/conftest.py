import numpy as np
import pytest


@pytest.fixture(params=range(3))
def problem(request):
    """The arguments of a random off-policy episodic task, with rewards and discounts by transition."""
    rng = np.random.default_rng(request.param)
    return {
        "transitions": rng.dirichlet(np.ones(6), (6, 2)),
        "rewards": rng.normal(size=(6, 2, 6)),
        "features": rng.normal(size=(6, 3)),
        "target": rng.dirichlet([3, 3], 6),
        "behavior": rng.dirichlet([9, 9], 6),
        "discount": rng.uniform(0.5, 1, (6, 2, 6)),
        "start": np.array([0.5, 0.3, 0.2, 0, 0, 0]),
        "terminal": np.arange(6) == 5,
    }
