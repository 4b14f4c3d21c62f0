"""The data sets of Minari, d3rlpy and D4RL, as chunks of rows under D4RL's names."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tdlab.errors import InputError, optional
from tdlab.tables import limits
from tdlab.tables.database import Columns, Database, Source

# An observation may be a dictionary or tuple of arrays, so a column is named by its path.
Chunk: TypeAlias = dict[tuple[str, ...], Any]

_HDF5 = {".h5", ".hdf5", ".hdf"}
_JPEG = b"\xff\xd8\xff"
_MINARI = ("observations", "actions", "rewards", "terminations", "truncations")


def find_dataset(source: Any, name: str) -> Iterator[Chunk] | None:
    """The rows of `source`, or None if it is no such data set."""
    if isinstance(source, Path):
        return _stored(source, name)
    if isinstance(source, Mapping):
        return _flat(source, name)
    if hasattr(source, "iterate_episodes"):
        return (_minari(episode.id, vars(episode)) for episode in source.iterate_episodes())
    if hasattr(type(source), "episodes"):
        return (_d3rlpy(number, episode.serialize()) for number, episode in enumerate(source.episodes))
    return None


def load_dataset(database: Database, chunks: Iterator[Chunk]) -> Source:
    source = None
    try:
        for columns, wholes, vectors in _joined(chunks, database.name):
            database.connection.register("chunk", {f"c{at}": array for at, array in enumerate(columns.values())})
            cells = (f"c{at}::VARCHAR" if it.dtype == object else f"c{at}" for at, it in enumerate(columns.values()))
            rows = f"SELECT {', '.join(cells)} FROM chunk"
            database.run(f"INSERT INTO dataset {rows}" if source else f"CREATE TABLE dataset AS {rows}")
            source = source or replace(database.scanned("dataset", list(columns)), wholes=wholes, vectors=vectors)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, AttributeError) as error:
        raise InputError(f"Can't read {database.name}: {error}. Download or export it again.") from None
    if not source:
        raise InputError(f"{database.name} is empty. Give a data set with at least one step.")
    return source


def _joined(chunks: Iterator[Chunk], name: str) -> Iterator[tuple[Columns, list[str], frozenset[str]]]:
    """Batches of plain columns, the field that each comes from, and the fields that hold vectors."""
    for first in chunks:
        width = sum(int(np.prod(array.shape[1:])) for array in first.values())
        limits.require_within(name, "columns", width, "Reduce images and the like to a few features first.")
        waiting, room = [first], limits.batch_rows(width + 50) - _length(first)
        while room > 0 and len(waiting) < 2_000 and (chunk := next(chunks, None)):
            waiting.append(chunk)
            room -= _length(chunk)
        columns, wholes, vectors = {}, {}, set()
        for path in first:
            array = _readable(np.concatenate([chunk[path] for chunk in waiting]), name)
            parts = array.reshape(len(array), -1).T
            vectors |= {path[0]} if len(parts) > 1 else set()
            for at, part in enumerate(parts):
                column = "_".join((*path, str(at)) if len(parts) > 1 else path)
                columns[column], wholes[column] = np.ascontiguousarray(part), path[0]
        yield columns, list(wholes.values()), frozenset(vectors)


def _readable(array: NDArray[Any], name: str) -> NDArray[Any]:
    """`array` in a type that DuckDB reads."""
    if any(isinstance(cell, bytes | np.ndarray) and bytes(cell[:3]) == _JPEG for cell in array[:1]):
        raise InputError(f"{name} holds images. Reduce them to a few features first.")
    if array.dtype.kind in "OSU":
        return np.vectorize(_text, [object])(array)  # type: ignore[no-any-return]
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] != "ns":
        return array.astype(f"{array.dtype.kind}8[us]")
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _text(cell: object) -> str | None:
    if isinstance(cell, np.ndarray | list):
        raise ValueError("its rows hold arrays of unlike lengths")
    if cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>", "NaT")):
        return None
    return cell.decode() if isinstance(cell, bytes) else str(cell)


def _length(chunk: Chunk) -> int:
    return len(next(iter(chunk.values())))


def _extra(module: str, name: str) -> Any:
    return optional(module, f"Reading {name} needs {module}", "tdlab[datasets]")


def _stored(path: Path, name: str) -> Iterator[Chunk] | None:
    if path.suffix.lower() in _HDF5 and path.is_file():
        return _hdf5(path, name)
    for folder in (path, path / "data"):
        if (folder / "main_data.hdf5").is_file():
            return _hdf5(folder / "main_data.hdf5", name)
        if (folder / "metadata.json").is_file() and (folder / "0" / "metadata.json").is_file():
            return _minari_folders(folder, name)
    return None


def _hdf5(path: Path, name: str) -> Iterator[Chunk]:
    with _extra("h5py", name).File(path, "r") as file:
        if "num_episodes" in file:
            for number in range(int(file["num_episodes"][()])):
                fields = ("observations", "actions", "rewards", "terminated")
                yield _d3rlpy(number, {field: _d3rlpy_field(file, f"{field}_{number}") for field in fields})
        elif "episode_0" in file:
            for key in filter(re.compile(r"episode_\d+").fullmatch, file):
                yield _minari(int(key.removeprefix("episode_")), file[key])
        elif "discrete_action" in file and "version" not in file:
            raise InputError(
                f"{name} was saved by d3rlpy 0.x, which puts each reward on the row after its action. "
                "Move each episode's rewards and terminals up one row, and give the arrays as a dictionary."
            )
        elif "rewards" in file:
            yield from _flat(file, name)
        else:
            raise InputError(f"{name} has no 'rewards', and no episodes as Minari or d3rlpy save them. Export a table.")


def _d3rlpy_field(file: Any, key: str) -> Any:
    if key in file or f"{key}_0" not in file:
        return file[key][()]
    return tuple(
        file[part] for part in itertools.takewhile(file.__contains__, map(f"{key}_{{}}".format, itertools.count()))
    )


def _minari_folders(folder: Path, name: str) -> Iterator[Chunk]:
    """Each column has a row for the final observation, which in the others is padding."""
    arrow = _extra("pyarrow.dataset", name)
    for episode in (episode for episode in folder.iterdir() if episode.name.isdigit()):
        files = sorted(episode.glob("part-*"))
        if not files:
            raise InputError(f"{name} has no data for episode {episode.name}. Download or create it again.")
        table = arrow.dataset(files, format=files[0].suffix[1:]).to_table(columns=list(_MINARI))
        fields = {field: _from_arrow(table[field].combine_chunks()[:-1]) for field in _MINARI[1:]}
        yield _minari(int(episode.name), fields | {"observations": _from_arrow(table["observations"].combine_chunks())})


def _from_arrow(column: Any) -> Any:
    if hasattr(column, "field"):
        return {field.name: _from_arrow(part) for field, part in zip(column.type, column.flatten(), strict=True)}
    if hasattr(column.type, "list_size"):
        return np.asarray(column.flatten()).reshape(len(column), column.type.list_size)
    return column.to_numpy(zero_copy_only=False)


def _leaves(field: Any, *path: str) -> Chunk:
    if isinstance(field, tuple) or (isinstance(field, list) and path == ("observations",) and np.ndim(field[0])):
        field = dict(enumerate(field))
    if not isinstance(field, Mapping):
        return {path: field}
    parts = (_leaves(field[key], *path, str(key).removeprefix("_index_")) for key in sorted(field))
    return {leaf: array for part in parts for leaf, array in part.items()}


def _episode(number: int, fields: Any) -> Chunk:
    chunk = {path: np.asarray(array) for path, array in _leaves(fields).items()}
    return {("episode",): np.full(len(chunk["rewards",]), number)} | chunk


def _minari(number: int, episode: Any) -> Chunk:
    """An episode of T steps has T + 1 observations."""
    chunk = _episode(number, {field: episode[field] for field in _MINARI})
    for path in [path for path in chunk if path[0] == "observations"]:
        chunk[path], chunk["next_observations", *path[1:]] = chunk[path][:-1], chunk[path][1:]
    return _even(chunk, f"Episode {number}")


def _d3rlpy(number: int, episode: dict[str, Any]) -> Chunk:
    """An episode keeps no final observation, so the last row of one that timed out is only a successor."""
    last = np.arange(len(episode["rewards"])) == len(episode["rewards"]) - 1
    terminals = last & bool(episode.pop("terminated"))
    return _even(_episode(number, episode | {"terminals": terminals}), f"Episode {number}")


def _flat(arrays: Mapping[str, Any], name: str) -> Iterator[Chunk]:
    """Arrays with a row for each step. Settings, such as a file's version, have no rows."""
    leaves = _leaves({key: arrays[key] for key in arrays if key not in ("infos", "metadata") and "/" not in str(key)})
    leaves = {path: array if hasattr(array, "shape") else _array(array) for path, array in leaves.items()}
    if leaves := _even({path: array for path, array in leaves.items() if array.shape}, name):
        size = limits.batch_rows(sum(int(np.prod(array.shape[1:])) for array in leaves.values()) + 1)
        for start in range(0, _length(leaves), size):
            yield {path: np.asarray(array[start : start + size]) for path, array in leaves.items()}


def _array(cells: Any) -> NDArray[Any]:
    """NumPy would spell out a NaN that stands among text."""
    array = np.asarray(cells)
    return np.asarray(cells, object) if array.dtype.kind == "U" else array


def _even(chunk: Chunk, name: str) -> Chunk:
    if len(lengths := {len(array): path[0] for path, array in chunk.items()}) > 1:
        counts = " but ".join(f"{length:,} {field}" for length, field in lengths.items())
        raise InputError(f"{name} has {counts}. Give one of each for every step.")
    return chunk
