"""A table as batches of text cells, in order: from a file, or from a pipe as its rows arrive."""

import codecs
import csv
import io
import itertools
import os
import re
import select
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tdlab.errors import InputError
from tdlab.tables import dialect, limits
from tdlab.tables.cells import Cells
from tdlab.tables.database import NOT_UTF8, Database, Source
from tdlab.tables.table import Table

Texts: TypeAlias = NDArray[np.object_]

_SURVEY_ROWS = 500
_CELLS_PER_BATCH = 100_000
_BYTES_PER_BATCH = 1 << 18
_PATIENCE_SECONDS = 0.1
_FRACTION = re.compile(r"\s*[-+−]?\d*[.,]\d+([eE][-+]?\d+)?\s*")


class Rows(Iterable[Texts]):
    """Iterating gives (rows, columns) arrays of text, without the rows that are empty.

    Attributes:
        table: The names of the columns.
        survey: A few rows, the first among them, from which to judge what each column holds.
        count: The number of rows, or None for a pipe.
        decimal: The decimal mark of the latest batch.
        held_back: Whether the last row is left out.
    """

    table: Table
    survey: Texts
    count: int | None
    decimal: str
    held_back = False


class StoredRows(Rows):
    """The rows of anything that `read_table` opens."""

    def __init__(self, table: Table, held_back: bool = False) -> None:
        self.table, self.decimal = table, table.cells.decimal
        cells = {cell: f"coalesce({cell}::VARCHAR, '')" for cell in table.source.cells}
        self._staged, self._count = table.stage(cells)
        self.held_back = held_back and self._count > 0
        self.count = self._count = self._count - self.held_back
        self.survey = self._where(f"rowid % {self._count // _SURVEY_ROWS + 1} = 0")

    def __iter__(self) -> Iterator[Texts]:
        size = max(1, _CELLS_PER_BATCH // len(self.table.columns))
        for start in range(0, self._count, size):
            yield self._where(f"rowid >= {start} AND rowid < {start + size}")

    def _where(self, condition: str) -> Texts:
        columns = self.table.database.arrays(
            f"SELECT * EXCLUDE (row) FROM {self._staged} WHERE rowid < {self._count} AND {condition}"
        )
        return np.column_stack(list(columns.values()))


class LiveRows(Rows):
    """The rows of a pipe. A batch is whatever was waiting, and is empty if nothing came for a moment."""

    def __init__(
        self,
        descriptor: int,
        name: str,
        *,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str = "utf-8",
        header: bool | None = None,
    ) -> None:
        dialect.check_decimal(decimal)
        self.count = None
        self._name = name
        self._arrivals = _arrivals(descriptor, name, encoding)
        lines = self._find_layout(separator, header)
        self.decimal = decimal or self._dialect.decimal
        self._decimal_known = decimal is not None or self.decimal == "," or self._dialect.separator == ","
        database = Database(name)
        source = Source("", self._dialect.names, ["VARCHAR"] * len(self._dialect.names))
        self.table = Table(database, source, source, Cells(database, source, self.decimal, (), None))
        self._batches = self._split(itertools.chain([lines[self._dialect.skip :]], self._arrivals))
        self._first = next((batch for batch in self._batches if len(batch)), self._matrix([]))
        self.survey = self._first[:: len(self._first) // _SURVEY_ROWS + 1]

    def __iter__(self) -> Iterator[Texts]:
        return itertools.chain([self._first], self._batches)

    def _find_layout(self, separator: str | None, header: bool | None) -> list[str]:
        """Read no further than the first row of data, which is owed an answer at once."""
        lines: list[str] = []
        for arrived in filter(None, self._arrivals):
            lines += arrived
            sample = lines[: dialect.SAMPLE_LINES]
            if any("\0" in line for line in sample):
                raise InputError(f"{self._name} {NOT_UTF8}")
            if any(line.strip(",; \t\n") for line in sample):
                try:
                    self._dialect = dialect.find_dialect(sample, separator, header)
                except csv.Error as error:
                    raise InputError(f"Can't read {self._name}: {error}. Send a table of text.") from None
                limits.require_within(self._name, "columns", self._dialect.width, "Send fewer.")
                if len(sample) == dialect.SAMPLE_LINES or dialect.shows_data(sample, self._dialect):
                    return lines
            elif len(sample) == dialect.SAMPLE_LINES:
                break
        raise InputError(f"{self._name} has no rows of numbers. Send a table with a header and rows.")

    def _split(self, arrivals: Iterator[list[str]]) -> Iterator[Texts]:
        lines: list[str] = []
        done, problem = 0, None
        for arrived in arrivals:
            lines += arrived
            rows, used, problem = [], 0, None
            try:
                for end, cells in dialect.whole_rows(lines, self._dialect, self._name, done):
                    rows.append(cells)
                    used = end
            except InputError as error:
                problem = error
            done, lines = done + len(rows), lines[used:] if problem else []
            yield self._matrix(rows)
            if problem and not isinstance(problem, dialect.OpenQuoteError):
                break
        if problem:
            raise problem

    def _matrix(self, rows: list[list[str]]) -> Texts:
        if not self._decimal_known and any(map(_FRACTION.fullmatch, itertools.chain.from_iterable(rows))):
            self.decimal, self._decimal_known = dialect.find_decimal(rows, self._dialect.separator), True
        return np.array(rows, dtype=object).reshape(len(rows), self._dialect.width)[:, : len(self._dialect.names)]


def _arrivals(descriptor: int, name: str, encoding: str) -> Iterator[list[str]]:
    """The whole lines that have come since last time."""
    try:
        characters = codecs.getincrementaldecoder("utf-8-sig" if encoding == "utf-8" else encoding)()
        decoder, rest, ended = io.IncrementalNewlineDecoder(characters, translate=True), "", False
        while not ended:
            waiting, ended = _waiting_bytes(descriptor)
            whole, end, rest = (rest + decoder.decode(waiting, ended)).rpartition("\n")
            yield io.StringIO(whole + end).readlines()
            if len(rest) > (most := dialect.LONGEST_ROW):
                raise InputError(f"{name} has a line of over {most:,} characters. End each row with a newline.")
    except UnicodeError:
        raise InputError(f"{name} {NOT_UTF8}") from None
    except LookupError as error:
        raise InputError(f"Can't read {name}: {error}. Check --encoding.") from None
    yield [rest] if rest else []


def _waiting_bytes(descriptor: int) -> tuple[bytes, bool]:
    """What can be read without a long wait, and whether the pipe has closed."""
    waiting = b""
    while (
        len(waiting) < _BYTES_PER_BATCH and select.select([descriptor], [], [], 0 if waiting else _PATIENCE_SECONDS)[0]
    ):
        if not (more := os.read(descriptor, _BYTES_PER_BATCH)):
            return waiting, True
        waiting += more
    return waiting, False
