"""Write a table back out with one more column."""

import csv
import io
import re
import shutil
import sys
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from tdlab import checks
from tdlab.errors import InputError
from tdlab.files import PathLike, replacing
from tdlab.tables.database import Database
from tdlab.tables.sources import Source

SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^(\s*[-=+@]|[\t\r])"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if re.match(_FORMULA, cell) and not re.fullmatch(_NUMBER, cell) else cell


def table_format(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (*SEPARATORS, ".parquet"):
        raise InputError(f"Can't tell which format {path} should have. End it in .csv, .tsv or .parquet.")
    return suffix


def write_with_column(
    database: Database, source: Source, decimal: str, name: str, values: ArrayLike, path: PathLike | None
) -> None:
    suffix = ".csv" if path is None else table_format(path)
    rows = _joined(database, source, decimal, values)
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        _write_text(database, source, rows, name, ",", sys.stdout)
        return
    with replacing(path) as draft:
        if suffix == ".parquet":
            _write_parquet(database, source, rows, name, draft)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                _write_text(database, source, rows, name, SEPARATORS[suffix], file)


def _joined(database: Database, source: Source, decimal: str, values: ArrayLike) -> str:
    """A query for the table's cells, with decimal points, and the new column as `added`."""
    added = np.ascontiguousarray(checks.float_array("values", values), dtype=np.float64)
    cells = [
        rf"regexp_replace(c{at}, '^([-+]?\d+),(\d+([eE][-+]?\d+)?)$', '\1.\2') AS c{at}"
        if decimal == "," and kind == "VARCHAR"
        else f"c{at}"
        for at, kind in enumerate(source.types)
    ]
    [(count,)] = database.run(f"CREATE OR REPLACE TABLE kept AS SELECT {', '.join(cells)} FROM ({source.query})")
    if added.shape != (count,):
        raise InputError(f"{database.name} has {count:,} rows, but the new column has shape {added.shape}.")
    database.connection.register("new_column", {"added": added})
    return "SELECT kept.*, nullif(added, 'nan'::DOUBLE) AS added FROM kept POSITIONAL JOIN new_column"


def _write_text(database: Database, source: Source, rows: str, name: str, separator: str, file: IO[str]) -> None:
    """The cells are escaped as `as_text` would, but in the database."""
    cells = "".join(
        f"""if(regexp_matches({cell}, '{_FORMULA}') AND NOT regexp_full_match(trim({cell}), '{_NUMBER}'),
            '''' || {cell}, {cell}), """
        for cell in (f"c{at}::VARCHAR" for at in range(len(source.names)))
    )
    body = database.folder / "body.csv"
    database.run(f"COPY (SELECT {cells} added FROM ({rows})) TO ? (HEADER false, DELIMITER '{separator}')", str(body))
    # DuckDB would rename a column that has no name, or one that differs from another only by case.
    csv.writer(file, delimiter=separator, lineterminator="\n").writerow(map(as_text, [*source.names, name]))
    with body.open(encoding="utf-8", newline="") as text:
        shutil.copyfileobj(text, file)


def _write_parquet(database: Database, source: Source, rows: str, name: str, file: Path) -> None:
    cells = [f"c{at}" for at in range(len(source.names))]
    if source.untyped:
        fitting = (
            _lossless_type(cell) if kind == "VARCHAR" else f"'{kind}'"
            for cell, kind in zip(cells, source.types, strict=True)
        )
        [types] = database.run(f"SELECT {', '.join(fitting)} FROM ({rows})")
        cells = [f"{cell}::{kind}" for cell, kind in zip(cells, types, strict=True)]
    names = [(text or f"column{at + 1}").replace('"', '""') for at, text in enumerate([*source.names, name])]
    columns = ", ".join(f'{cell} AS "{text}"' for cell, text in zip([*cells, "added"], names, strict=True))
    database.run(f"COPY (SELECT {columns} FROM ({rows})) TO ? (FORMAT parquet, USE_TMP_FILE false)", str(file))


def _lossless_type(cell: str) -> str:
    """SQL for the type that every cell of a text column fits. Codes such as 007 and long ids stay text."""
    return rf"""CASE WHEN bool_and(regexp_full_match({cell}, '-?(0|[1-9]\d{{0,17}})')) THEN 'BIGINT'
        WHEN bool_and(regexp_full_match({cell}, '-?(0|[1-9]\d{{0,14}})(\.\d+)?([eE][-+]?\d\d?)?'))
            THEN 'DOUBLE'
        WHEN bool_and(lower({cell}) IN ('true', 'false')) THEN 'BOOLEAN' ELSE 'VARCHAR' END"""
