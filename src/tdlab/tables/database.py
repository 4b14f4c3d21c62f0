"""A private DuckDB database that spills to a temporary folder and fetches nothing from a network."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import duckdb
import numpy as np
from numpy.typing import NDArray

from tdlab.errors import NO_ROOM, InputError
from tdlab.guards import cancelling
from tdlab.scratch import scratch_folder, when_done_with

Columns: TypeAlias = dict[str, NDArray[Any]]
_Result = TypeVar("_Result")

NOT_UTF8 = "is not UTF-8 text. Save it as UTF-8, or name its encoding, such as --encoding cp1252 or utf-16."


def refuse(row: str, column: str, problem: str) -> str:
    """SQL that stops the query with an `InputError`; each argument is an SQL expression."""
    return f"error(concat('<row ', {row}, {column}, ': ', {problem}))"


class Database:
    """Runs the queries for one source, and names that source when one fails."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = scratch_folder(self)
        self.originals: dict[str, str] = {}
        self._bound = 0
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "memory_limit": "1GB",
                "temp_directory": str(self.folder / "spill"),
                # Each thread needs its own share of the memory.
                "threads": min(4, os.cpu_count() or 1),
            }
        )
        when_done_with(self, self.connection.close)
        self.run("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def bind(self, value: object) -> str:
        """SQL that stands for `value`, so that users' text is never part of a query."""
        self._bound += 1
        self.run(f"SET VARIABLE v{self._bound} = ?", value)
        return f"getvariable('v{self._bound}')"

    def run(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        return self.attempt(lambda: self.connection.execute(query, values).fetchall())

    def arrays(self, query: str) -> Columns:
        fetched = self.attempt(lambda: self.connection.execute(query).fetchnumpy())
        return {name: _unmasked(column) for name, column in fetched.items()}

    def attempt(self, action: Callable[[], _Result]) -> _Result:
        try:
            with cancelling(self.connection.interrupt):
                return action()
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # This is how DuckDB passes on Ctrl-C.
                raise KeyboardInterrupt from None
            raise
        except duckdb.Error as error:
            for code in NO_ROOM:
                if isinstance(error, duckdb.IOException) and f": {os.strerror(code)}" in str(error):
                    raise OSError(code, os.strerror(code)) from None
            raise InputError(self._explain(str(error))) from None

    def _explain(self, message: str) -> str:
        if refusal := re.search(r"Error: <(row \d+.*)", message, re.DOTALL):
            return f"{self.name}, {refusal[1]}"
        if "Invalid unicode" in message:
            return f"{self.name} {NOT_UTF8}"
        for copy, original in self.originals.items():
            message = message.replace(copy, original)
        cause = re.split(r"Possible |\n\n|Try ", message)[0].strip().replace("\n", "; ")
        return f"Can't read {self.name}: {cause[:400].rstrip('.')}. Correct the file, or export it again."


def _unmasked(column: Any) -> NDArray[Any]:
    """Missing values become None among text, NaN among floats and -1 among codes."""
    if not np.ma.is_masked(column):
        return np.asarray(column)
    column.data[column.mask] = {"O": None, "f": np.nan}.get(column.dtype.kind, -1)
    return np.asarray(column.data)
