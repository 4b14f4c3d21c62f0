"""The stored form of every model: an uncompressed `.npz` of numeric arrays, with a JSON description."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from tdlab import checks
from tdlab.arrays import Floats, Integers, Matrix
from tdlab.errors import InputError
from tdlab.files import PathLike, replacing

Storable: TypeAlias = "ArrayLike | sparse.csr_array"
Contents: TypeAlias = tuple[dict[str, object], dict[str, Storable]]
"""A description that JSON can hold, and arrays by name."""
_Value = TypeVar("_Value")
_Array = TypeVar("_Array", bound="Matrix | Integers")

FORMAT_VERSION = 2
_DESCRIPTION_BYTES = 1 << 20
"""Unpacked even from a smaller file, to find the version of a format that compresses."""
_CSR_PARTS = ("data", "indices", "indptr", "shape")


def write_archive(path: PathLike, description: Mapping[str, object], arrays: Mapping[str, Storable]) -> None:
    """Save dense and CSR arrays under their names, replacing `path` only once all is written."""
    members: dict[str, ArrayLike] = {}
    for name, array in arrays.items():
        if sparse.issparse(array):
            rows = array.tocsr()
            members |= {f"{name}.{part}": getattr(rows, part) for part in _CSR_PARTS}
        else:
            members[name] = array
    text = json.dumps({"format": FORMAT_VERSION, **description}, allow_nan=False)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, tdlab=np.frombuffer(text.encode(), np.uint8), **members)


@contextmanager
def open_archive(path: PathLike) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield the description and the arrays. Whatever goes wrong in using them is reported as damage."""
    if not Path(path).is_file():
        raise InputError(f"There is no model file at {path}. Check the name.")
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                room = Path(path).stat().st_size
                description = json.loads(_read_member(archive, "tdlab", max(room, _DESCRIPTION_BYTES)).tobytes())
                version = checks.count("format", description["format"])
                if version <= FORMAT_VERSION:
                    yield description, _read_arrays(archive, room)
        except Exception as error:
            raise InputError(
                f"{path} is damaged, or is not a tdlab model ({error}). Restore it from a copy, or fit it again."
            ) from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, but this tdlab reads up to {FORMAT_VERSION}. Upgrade tdlab.")


def shaped(arrays: Mapping[str, _Array], name: str, *shape: int) -> _Array:
    """The stored array of that name, which must have this shape."""
    if arrays[name].shape != shape:
        raise ValueError(f"{name} has shape {arrays[name].shape}, not {shape}")
    return arrays[name]


def shaped_floats(arrays: Mapping[str, Matrix], name: str, *shape: int) -> Floats:
    """As `shaped`, for an array that a kernel will update in place."""
    array = shaped(arrays, name, *shape)
    if not isinstance(array, np.ndarray) or array.dtype not in (np.float32, np.float64):
        raise ValueError(f"{name} is not a dense array of floats")
    return array


def dense(arrays: Mapping[str, Matrix], name: str) -> Floats:
    """The stored array of that name, which must not be sparse."""
    if not isinstance(array := arrays[name], np.ndarray):
        raise ValueError(f"{name} is not a dense array")
    return array


def within(arrays: Mapping[str, _Value], folder: str) -> dict[str, _Value]:
    """The arrays named `folder/name`, by name."""
    return {name.removeprefix(f"{folder}/"): array for name, array in arrays.items() if name.startswith(f"{folder}/")}


def _read_member(archive: zipfile.ZipFile, name: str, room: int) -> Any:
    with archive.open(f"{name}.npy") as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if math.prod(length or 1 for length in shape) * dtype.itemsize > room:
            raise ValueError(f"{name} claims the shape {shape}, which is more than the file holds")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


def _read_arrays(archive: zipfile.ZipFile, room: int) -> dict[str, Any]:
    if sum(member.file_size for member in archive.infolist()) > room:
        raise ValueError("it is compressed, or claims to hold more than it does")
    names = [name.removesuffix(".npy") for name in archive.namelist()]
    arrays = {name: _read_member(archive, name, room) for name in names if name != "tdlab"}
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise ValueError(f"{name} holds something other than finite numbers")
    for name in [name.removesuffix(".indptr") for name in arrays if name.endswith(".indptr")]:
        *parts, shape = (arrays.pop(f"{name}.{part}") for part in _CSR_PARTS)
        arrays[name] = checks.feature_matrix(name, sparse.csr_array(tuple(parts), shape=tuple(shape)))
    return arrays
