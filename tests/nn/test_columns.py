"""A network matches a frame's columns by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tdlab as td

torch = pytest.importorskip("torch")


def test_columns_are_matched_by_name_after_restoring(tmp_path):
    from tdlab import nn

    x = pd.DataFrame(np.random.default_rng(0).random((9, 2)), columns=["a", "b"])
    learner = nn.TD(torch.nn.Linear(2, 1)).fit(td.Transitions(x[:-1], np.ones(8), x[1:], 0.9))
    learner.save(tmp_path / "m")
    restored, swapped = nn.TD(torch.nn.Linear(2, 1)).restore(tmp_path / "m"), x[["b", "a"]]
    learner.partial_fit(td.Transitions(x[:-1], np.ones(8), x[1:], 0.9))
    restored.partial_fit(td.Transitions(swapped[:-1], np.ones(8), swapped[1:], 0.9))
    assert_allclose(restored.predict(swapped), learner.predict(x), rtol=1e-5)
