"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from tdlab.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def require_writable(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> Path:
    """Refuse, before any long work, a path that can't be written or that would destroy an input."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Can't write {path}: it is not an ordinary file. Give a file name.")
    if not target.parent.is_dir():
        raise InputError(f"Can't write {path}: its folder does not exist. Create the folder first.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"Can't write {path}: it or its folder is read-only. Give a name somewhere else.")
    if any(source is not None and Path(source).resolve() == target for source in inputs):
        raise InputError(f"Writing {path} would destroy an input. Give another name.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds."""
    target = require_writable(path)
    draft = target.with_name(f".{secrets.token_hex(4)}.{target.name[-50:]}")  # The name may be as long as any can be.
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
