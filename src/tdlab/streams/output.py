"""Where a stream's predictions go, one line for each row of input."""

import os
import re
import secrets
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import orjson

from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.files import replacing
from tdlab.tables.rows import Texts
from tdlab.tables.writing import SEPARATORS, text_cell, text_line
from tdlab.text import plain

_BLOCK_BYTES = 1 << 20
_PLAIN_CELLS = re.compile(r"(?:\w[-\w:. /+]*+\0)*+")


def separator_for(path: Path | None) -> str:
    suffix = ".csv" if path is None else path.suffix.lower()
    if suffix not in SEPARATORS:
        raise InputError(f"Predictions are written row by row, as text. End {path} in .csv or .tsv.")
    return SEPARATORS[suffix]


class Writer:
    """Writes and flushes whole lines. Numbers read back exactly, and NaN is an empty cell.

    Attributes:
        size: The number of bytes in the file.
        checksum: Their CRC-32.
    """

    def __init__(self, file: BinaryIO, separator: str = ",", size: int = 0, checksum: int = 0) -> None:
        self._file, self._separator, self._terminal = file, separator, file.isatty()
        self.size, self.checksum = size, checksum

    def write_header(self, names: Sequence[str]) -> None:
        self._put(text_line(names, self._separator).encode())

    def write(self, stamps: Texts, numbers: Floats) -> None:
        # A JSON array of arrays is nearly CSV, and orjson formats floats twenty times as fast as Python does.
        text = orjson.dumps(np.ascontiguousarray(numbers), option=orjson.OPT_SERIALIZE_NUMPY)
        # A line with nothing on it would be skipped by readers.
        alone = stamps.shape[1] + numbers.shape[1] == 1
        if not np.isfinite(numbers).all():
            text = text.replace(b"null", b'""' if alone else b"")
        separator = self._separator.encode()
        lines = text[2:-2].replace(b",", separator).split(b"]" + separator + b"[")
        if stamps.shape[1]:
            lines = list(map(separator.join, zip(*map(_cells, stamps.T.tolist()), lines, strict=True)))
        self._put(b"\n".join([*lines, b""]))

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def _put(self, data: bytes) -> None:
        self._file.write(plain(data.decode()).encode() if self._terminal else data)
        self._file.flush()
        self.size += len(data)
        self.checksum = zlib.crc32(data, self.checksum)


def _cells(texts: list[str]) -> Iterator[bytes]:
    """Times and labels seldom need escaping, and one look at them all is much the quicker."""
    return map(str.encode, texts if _PLAIN_CELLS.fullmatch("\0".join([*texts, ""])) else map(text_cell, texts))


@contextmanager
def whole(path: Path) -> Iterator[Writer]:
    """The file appears when the block succeeds."""
    with replacing(path) as draft, draft.open("wb") as file:
        yield Writer(file, separator_for(path))


@contextmanager
def growing(path: Path) -> Iterator[Writer]:
    """The file can be read as it grows. If the block fails, an older file comes back and the new one moves aside."""
    older = path.with_stem(f"{path.stem}.older-{secrets.token_hex(2)}") if path.exists() else None
    if older:
        path = path.resolve()
        older = path.rename(path.with_name(older.name))
    try:
        with path.open("wb") as file:
            yield Writer(file, separator_for(path))
    except BaseException as error:
        if older:
            partial = older.with_name(older.name.replace(".older-", ".partial-"))
            if path.exists():
                path.rename(partial)
            older.rename(path)
            if isinstance(error, InputError):
                raise InputError(f"{error} {path.name} is as it was; the rows so far are in {partial.name}.") from None
        raise
    if older:
        older.unlink()


@contextmanager
def continued(path: Path, size: int, checksum: int) -> Iterator[Writer]:
    """Carry on after the first `size` bytes, which must have this checksum, and drop whatever follows them."""
    if size and not _starts_with(path, size, checksum):
        raise InputError(
            f"{path} does not hold the rows that were written before the checkpoint. "
            "Give the same --out as then, or remove the checkpoint to start again."
        )
    with path.open("ab") as file:
        file.truncate(size)
        yield Writer(file, separator_for(path), size, checksum)


def _starts_with(path: Path, size: int, checksum: int) -> bool:
    if not path.exists() or path.stat().st_size < size:
        return False
    found = 0
    with path.open("rb") as file:
        for start in range(0, size, _BLOCK_BYTES):
            found = zlib.crc32(file.read(min(_BLOCK_BYTES, size - start)), found)
    return found == checksum
