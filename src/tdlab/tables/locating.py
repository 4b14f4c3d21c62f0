"""The files that a path stands for, and what each of them is."""

import bz2
import glob
import gzip
import lzma
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from tdlab.errors import InputError
from tdlab.tables.database import Database

_PARTS = (r"\.(parquet|pq|parq)$", r"\.(jsonl|ndjson|json)(\.gz)?$")
_OPENERS: dict[str, Callable[..., IO[Any]]] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
_SIGNATURES = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh\d",
    "xz": rb"\xfd7zXZ",
    "a Zstandard archive": rb"\x28\xb5\x2f\xfd",
    "an SQLite database": rb"SQLite format 3",
    "a NumPy array": rb"\x93NUMPY",
    "a pickle, which can run any code when it is loaded": rb"\x80[\x02-\x05]",
}


def find_files(database: Database, source: Path | None) -> dict[Path, dict[str, str | None]]:
    """Each file, with the key=value folders between it and what the user named. None is standard input."""
    if source is None or source.is_fifo() or source.is_char_device():
        # A pipe can be read only once.
        copy = database.new_file(source.name if source else database.name)
        with source.open("rb") if source else sys.stdin.buffer as pipe, copy.open("wb") as kept:
            shutil.copyfileobj(pipe, kept)
        return {copy: {}}
    root, matches = source, [source]
    if not source.exists():
        root = next((folder for folder in source.parents if not glob.has_magic(str(folder))), source)
        matches = list(map(Path, glob.glob(str(source), recursive=True)))  # noqa: PTH207
        matches = [match for match in matches if _is_shown(match, root)] or matches
    if not matches:
        raise InputError(f"There is no file {source}. Check its name and folder.")
    files = {file for match in matches for file in (_parts(match) if match.is_dir() else [match])}
    if not files:
        raise InputError(f"The folder {source} holds no Parquet or JSON Lines files. Name a file instead.")
    in_order = sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
    return {file: _keys(file.relative_to(root).parent) for file in in_order}


def format_of(file: Path) -> str:
    """One of `_SIGNATURES`, or else "text"."""
    with file.open("rb") as opened:
        start = opened.read(16)
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, start)), "text")


def as_utf8(database: Database, file: Path, encoding: str) -> Path:
    """An uncompressed copy with plain line ends and no byte-order mark."""
    if (kind := format_of(file)) not in ("text", *_OPENERS):
        raise InputError(f"{database.name} is {kind}. Unpack it, or export its table as CSV or Parquet.")
    copy = database.new_file(file.name)
    with _OPENERS.get(kind, open)(file, "rt", encoding=encoding) as text, copy.open("w", encoding="utf-8") as plain:
        plain.write(text.read(1).removeprefix("\ufeff"))
        shutil.copyfileobj(text, plain)
    return copy


def _parts(folder: Path) -> list[Path]:
    shown = [file for file in folder.rglob("*") if file.is_file() and _is_shown(file, folder)]
    return next(filter(None, ([file for file in shown if re.search(kind, file.name.lower())] for kind in _PARTS)), [])


def _is_shown(file: Path, root: Path) -> bool:
    """Spark and its like keep their own records under names that start with _ or a dot."""
    return not any(part[0] in "._" and "=" not in part for part in file.relative_to(root).parts)


def _keys(folder: Path) -> dict[str, str | None]:
    pairs = (map(unquote, part.split("=", 1)) for part in folder.parts if "=" in part)
    return {key: None if value in ("__HIVE_DEFAULT_PARTITION__", "NULL") else value for key, value in pairs}
