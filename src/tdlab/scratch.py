"""Temporary folders, which hold private copies of users' data. None may outlive its run."""

import contextlib
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from tdlab.errors import InputError

_PREFIX, _LOCK = "tdlab-scratch-", "in-use"
_INHERITED: list[object] = []


def scratch_folder(owner: object) -> Path:
    """A temporary folder that lasts as long as `owner`. A lock, which dies with the process, shows it to be in use."""
    remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    lock = (folder / _LOCK).open("wb", buffering=0)

    def remove() -> None:
        lock.close()
        shutil.rmtree(folder, ignore_errors=True)

    when_done_with(owner, remove)
    _hold(lock, wait=True)
    lock.write(b"held")  # Until now, another run leaves it alone.
    return folder


def remove_abandoned() -> None:
    """Those of runs that were killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder.is_symlink() or not (folder / _LOCK).is_file():
                continue
            with (folder / _LOCK).open("rb+") as lock:
                _hold(lock, wait=False)
                abandoned = lock.read(1)
            if abandoned:
                (folder / _LOCK).unlink()
                shutil.rmtree(folder)


@contextlib.contextmanager
def exclusive(path: Path | None) -> Iterator[None]:
    """Keep other runs from `path`, by a lock beside it that dies with the process."""
    if path is None:
        yield
        return
    beside = path.resolve().with_name(f".{path.resolve().name[-200:]}.lock")
    with beside.open("ab") as lock:
        try:
            _hold(lock, wait=False)
            if not os.path.samestat(os.fstat(lock.fileno()), beside.stat()):  # Its last holder has just removed it.
                raise BlockingIOError
        except (BlockingIOError, FileNotFoundError):
            raise InputError(f"Another run is using {path}. Wait for it to end, or give another name.") from None
        try:
            yield
        finally:
            beside.unlink(missing_ok=True)


def _hold(lock: IO[bytes], wait: bool) -> None:
    if sys.platform != "win32":  # There, a file that is open can't be removed.
        import fcntl

        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def when_done_with(owner: object, tidy: Callable[[], None]) -> None:
    """A forked worker must leave alone what its parent still uses: to free a database waits for its threads."""
    maker = os.getpid()
    weakref.finalize(owner, lambda: tidy() if os.getpid() == maker else _INHERITED.append(tidy))
