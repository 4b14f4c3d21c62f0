"""Tables as CSV, TSV or Parquet, with cells that neither a spreadsheet nor a terminal will obey."""

import io
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tdlab.errors import InputError
from tdlab.files import PathLike, replacing
from tdlab.tables.database import Database, Source
from tdlab.text import plain

SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^(\s*[-=+@]|[\t\r])"
_NUMBER = r" *[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? *"
_NEEDS_QUOTES = re.compile('[,\t"\r\n]')
# Codes such as 007 and long ids stay text.
_LOSSLESS = {
    "BIGINT": r"-?(0|[1-9]\d{0,17})",
    "DOUBLE": r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d\d?)?",
    "BOOLEAN": "(?i)true|false",
}


def _is_formula(text: str) -> bool:
    return bool(re.match(_FORMULA, text)) and not re.fullmatch(_NUMBER, text)


def unescaped(cell: str) -> str:
    """Without the apostrophe that `text_cell` adds."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell.lstrip("'")) else cell


def text_cell(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    text = f"'{text}" if _is_formula(text) else text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def text_line(cells: Iterable[str], separator: str) -> str:
    return separator.join(map(text_cell, cells)) + "\n"


def table_format(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (*SEPARATORS, ".parquet"):
        raise InputError(f"Can't tell which format {path} should have. End it in .csv, .tsv or .parquet.")
    return suffix


def with_columns(database: Database, source: Source, decimal: str, columns: Mapping[str, ArrayLike]) -> Source:
    """The table's cells, with decimal points, and more columns."""
    added = {f"c{at}": np.ascontiguousarray(each) for at, each in enumerate(columns.values(), len(source.names))}
    pointed = r"regexp_replace({}, '^([-+]?\d+),(\d+([eE][-+]?\d+)?)$', '\1.\2')"
    cells = {
        cell: pointed.format(cell) if decimal == "," and kind == "VARCHAR" else cell
        for cell, kind in zip(source.cells, source.types, strict=True)
    }
    [(count,)] = database.run(f"CREATE OR REPLACE TABLE kept AS {source.computing(cells)}")
    if shapes := {each.shape for each in added.values()} - {(count,)}:
        raise InputError(f"{database.name} has {count:,} rows, but a new column has shape {shapes.pop()}.")
    if not added:
        return replace(source, query="FROM kept")
    database.connection.register("new_columns", added)  # NaN becomes a blank.
    types = [*source.types, *database.types("FROM new_columns")]
    return replace(source, query="FROM kept POSITIONAL JOIN new_columns", names=[*source.names, *columns], types=types)


def write(database: Database, source: Source, path: PathLike | None) -> None:
    """Write a whole file or none; or with no path, CSV to standard output."""
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        with _body(database, source, ",").open(encoding="utf-8", newline="") as body:
            for lines in ([text_line(source.names, ",")], body):
                sys.stdout.writelines(map(plain, lines) if sys.stdout.isatty() else lines)
        return
    suffix = table_format(path)
    with replacing(path) as draft:
        if suffix == ".parquet":
            _write_parquet(database, source, draft)
            return
        with draft.open("wb") as file, _body(database, source, SEPARATORS[suffix]).open("rb") as rows:
            file.write(text_line(source.names, SEPARATORS[suffix]).encode())
            shutil.copyfileobj(rows, file)


def _body(database: Database, source: Source, separator: str) -> Path:
    """The rows, escaped as by `text_cell` but in the database, which would rename columns in a header."""
    escaped = "if(regexp_matches({0}, '{1}') AND NOT regexp_full_match({0}, '{2}'), '''' || {0}, {0})"
    rows = source.computing({cell: escaped.format(f"{cell}::VARCHAR", _FORMULA, _NUMBER) for cell in source.cells})
    body = database.new_file(database.name)
    database.run(f"COPY (SELECT * EXCLUDE (row) FROM ({rows})) TO ? (HEADER false, DELIMITER '{separator}')", str(body))
    return body


def _write_parquet(database: Database, source: Source, file: Path) -> None:
    database.run(f"COPY ({typed(database, source)}) TO ? (FORMAT parquet, USE_TMP_FILE false)", str(file))


def typed(database: Database, source: Source, as_text: Collection[str] = ()) -> str:
    """A query for the columns under their own names, with text as numbers or flags where nothing is lost by it."""
    cells, titles = source.cells, source.titles
    texts = [at for at, kind in enumerate(source.types) if kind == "VARCHAR" and titles[at] not in as_text]
    if source.untyped and texts:
        fits = " ".join(f"WHEN bool_and(regexp_full_match(cell, '{it}')) THEN '{to}'" for to, it in _LOSSLESS.items())
        query = f"SELECT place, CASE {fits} ELSE 'VARCHAR' END FROM ({source.melted(texts)}) GROUP BY place"
        for at, kind in database.run(query):
            cells[at] += f"::{kind}"
    names = [name.replace('"', '""') for name in titles]
    columns = ", ".join(f'{cell} AS "{name}"' for cell, name in zip(cells, names, strict=True))
    return f"SELECT {columns} FROM ({source.query})"
