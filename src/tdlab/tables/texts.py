"""Read text cells that are in memory as numbers and times, by the rules of `Cells`."""

import contextlib
from collections.abc import Iterable, Sequence

import numpy as np

from tdlab.arrays import Flags, Floats
from tdlab.tables.cells import Cells
from tdlab.tables.database import Database, Source
from tdlab.tables.rows import Texts

_QUERY = "SELECT unnest(string_split(getvariable('texts'), chr(31))) AS c0"


def _hold(database: Database, texts: Iterable[str]) -> None:
    """One long string passes into the database far faster than a list."""
    database.run("SET VARIABLE texts = ?", "\x1f".join(text.replace("\x1f", "?") for text in texts))


class NumberReader:
    """Plain numbers are read here, and every other spelling by the database."""

    def __init__(self, database: Database, decimal: str, missing: Sequence[str]) -> None:
        self.decimal, self._database = decimal, database
        self._number = Cells(database, Source(_QUERY, [""], ["VARCHAR"]), decimal, missing, None).try_number(0)
        self._markers = []
        for marker in missing:
            with contextlib.suppress(ValueError):
                self._markers.append(float(marker.replace(decimal, ".")))

    def read(self, texts: Texts) -> tuple[Floats, Flags]:
        """The numbers, with NaN for those that are missing or infinite, and which cells are no number."""
        numbers, unreadable = np.empty(texts.shape), np.zeros(texts.shape, bool)
        odd = [at for at in range(texts.shape[1]) if not self._read_plain(texts[:, at], numbers[:, at])]
        if odd:
            cells = texts[:, odd].ravel().tolist()
            codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
            _hold(self._database, codes)
            found = self._database.arrays(
                f"SELECT x, x IS NULL AS bad FROM (SELECT {self._number} AS x FROM ({_QUERY}))"
            )
            places = np.array([codes[cell] for cell in cells], int).reshape(len(texts), len(odd))
            numbers[:, odd], unreadable[:, odd] = found["x"][places], found["bad"][places]
        numbers[~np.isfinite(numbers) | np.isin(numbers, self._markers)] = np.nan
        return numbers, unreadable

    def _read_plain(self, texts: Texts, numbers: Floats) -> bool:
        if self.decimal != ".":
            return False
        try:
            numbers[:] = texts
        except ValueError:
            return False
        return True


class TimeReader:
    """Reads times as those of `survey` are spelled.

    Attributes:
        numeric: Whether they are bare numbers. Dates are read as seconds since 1970.
    """

    def __init__(self, database: Database, name: str, survey: Texts, decimal: str, time_format: str | None) -> None:
        self._database = database
        _hold(database, survey)
        cells = Cells(database, Source(_QUERY, [name], ["VARCHAR"]), decimal, (), time_format)
        time = cells.try_time(0)
        self.numeric = time.per_second is None
        self._query = f"SELECT ({time.sql})::DOUBLE / {time.per_second or 1} AS time FROM ({_QUERY})"

    def read(self, texts: Texts) -> Floats:
        """NaN stands for a cell that is no time."""
        _hold(self._database, texts)
        return self._database.arrays(self._query)["time"]
