"""Temporary folders, which hold private copies of users' data."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path


def scratch_folder(owner: object) -> Path:
    """A temporary folder that lasts as long as `owner`."""
    folder = tempfile.mkdtemp(prefix="tdlab-")
    when_done_with(owner, lambda: shutil.rmtree(folder, ignore_errors=True))
    return Path(folder)


def when_done_with(owner: object, tidy: Callable[[], None]) -> None:
    """A forked worker must leave alone what its parent still uses."""
    maker = os.getpid()
    weakref.finalize(owner, lambda: tidy() if os.getpid() == maker else None)
