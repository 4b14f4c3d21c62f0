import numpy as np
import pytest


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
