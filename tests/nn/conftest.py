import sys

import pytest


@pytest.fixture(autouse=True)
def one_thread():
    """PyTorch's threads would spin against the other test processes."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
