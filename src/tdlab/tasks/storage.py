"""A task as an `.npz` of numeric arrays, named like the arguments of `Task`.

`Task.save` writes a table of outcomes in place of `transitions`, `rewards` and `discount`, because a
Gymnasium environment can reach one state in several ways. A file with no `format` is of format 1.
"""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.arrays import Flags, Floats
from tdlab.errors import InputError
from tdlab.files import PathLike, replacing
from tdlab.tasks import inputs
from tdlab.tasks.outcomes import Outcomes

FORMAT_VERSION = 1
OUTCOME_COLUMNS = tuple(f"outcomes.{field}" for field in Outcomes._fields)
_DENSE = ("transitions", "rewards", "discount")
_ALWAYS = ("features", "target", "behavior")
_OPTIONAL = ("start", "terminal", "active", "initial_weights")
_MOST_BYTES = 4 * 10**9


def write(path: PathLike, arrays: Mapping[str, ArrayLike]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, format=FORMAT_VERSION, **arrays)


def read(path: PathLike, discount: float | None) -> dict[str, Any]:
    """The arrays by name, with `discount`, if given, in place of the stored one."""
    arrays = {name.lower().replace("behaviour", "behavior"): array for name, array in _members(path).items()}
    version = checks.count("format", np.asarray(arrays.pop("format", 1)).tolist())
    if version > FORMAT_VERSION:
        raise InputError(f"it has format {version}, but this tdlab reads tasks up to {FORMAT_VERSION}. Upgrade tdlab.")
    tabled = OUTCOME_COLUMNS[0] in arrays
    if discount is not None:
        arrays["outcomes.discount" if tabled else "discount"] = discount
    required = (*((*OUTCOME_COLUMNS, "sparse") if tabled else _DENSE), *_ALWAYS)
    missing, unknown = set(required) - set(arrays), set(arrays) - {*required, *_OPTIONAL}
    if missing or unknown:
        problem = f"there is no array named {min(missing)!r}" if missing else f"{min(unknown)!r} is not part of a task"
        raise InputError(
            f"{problem}. Name the arrays {', '.join(_DENSE + _ALWAYS)} and, if needed, {', '.join(_OPTIONAL)}."
        )
    return arrays


def outcomes(arrays: Mapping[str, ArrayLike], taken: Flags) -> Outcomes:
    """The stored table, which must cover the [state, action] pairs in `taken`."""
    states, actions = taken.shape
    rows = np.size(arrays["outcomes.state"])

    def column(field: str, low: float = 0, high: float = 1) -> Floats:
        name = f"outcomes.{field}"
        return np.broadcast_to(
            inputs.shaped(name, checks.bounded_array(name, arrays[name], low, high), (rows,), ()), rows
        )

    table = Outcomes(
        column("state", high=states - 1).astype(int),
        column("action", high=actions - 1).astype(int),
        column("next_state", high=states - 1).astype(int),
        column("probability"),
        column("reward", -np.inf, np.inf),
        column("discount"),
        column("terminated").astype(bool),
    )
    inputs.normalized("transitions", table.totals(states, actions), taken)
    order = np.argsort(table.state, kind="stable")
    return Outcomes._make(entries[order] for entries in table)


def _members(path: PathLike) -> dict[str, ArrayLike]:
    if not Path(path).is_file():
        raise InputError("there is no such file. Check the name.")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
                raise ValueError(f"they take more than {_MOST_BYTES / 1e9:g} GB")
        with np.load(path, allow_pickle=False) as members:
            return dict(members)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"its arrays can't be read ({error}). Save dense, numeric arrays with numpy.savez.") from None
