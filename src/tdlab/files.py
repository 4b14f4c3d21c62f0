"""Write a file whole or not at all."""

import glob
import itertools
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from tdlab.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]
_NEVER_READ_IN_FOLDERS = {".npz", ".png", ".svg", ".pdf", ".html", ".csv", ".tsv"}


def require_writable(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> Path:
    """Refuse, before any long work, a path that can't be written or that would destroy an input."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Can't write {path}: it is not an ordinary file. Give a file name.")
    if not target.parent.is_dir():
        raise InputError(f"Can't write {path}: its folder does not exist. Create the folder first.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"Can't write {path}: it or its folder is read-only. Give a name somewhere else.")
    for source in filter(None, inputs):
        if _is_part_of(target, "/dev/stdin" if source == "-" else str(Path(source).expanduser())):
            raise InputError(f"Writing {path} would destroy an input, or add to it: {source}. Give another name.")
    return target


def _is_part_of(target: Path, source: str) -> bool:
    """Whether it is, or would be, read as `source`: a file, a folder or a glob."""
    named = [Path(source)] if Path(source).exists() else list(map(Path, glob.glob(source, recursive=True)))  # noqa: PTH207
    read_in_folders = target.suffix.lower() not in _NEVER_READ_IN_FOLDERS
    if read_in_folders and any(target.is_relative_to(each.resolve()) for each in named):
        return True
    if target.exists():
        inner = (file for each in named for file in each.rglob("*") if read_in_folders)
        return any(file.exists() and file.samefile(target) for file in itertools.chain(named, inner))
    return target.match(str(Path(source).resolve()))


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
