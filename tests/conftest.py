import numpy as np
import pytest

from tdlab.solvers.kernels import recurrence


@pytest.fixture(scope="session", autouse=True)
def compiled():
    """Or else the first command that passes over a log, in whichever test, would say that it is compiling."""
    recurrence()


@pytest.fixture
def saved(tmp_path):
    def save(text, name="log.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


@pytest.fixture
def columns():
    """Some fields of every step of a log, as lists."""

    def of(log, *names):
        return [np.concatenate([getattr(batch, name) for batch in log.batches()]).tolist() for name in names]

    return of
