"""Files and data frames as SQL. Text is never given a guessed type."""

import csv
import glob
import gzip
import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from tdlab.errors import InputError
from tdlab.tables import limits
from tdlab.tables.database import NOT_UTF8, Database, refuse
from tdlab.tables.datasets import Chunk, find_dataset, joined
from tdlab.tables.dialect import SAMPLE_LINES, SPACED_CELL, Dialect, find_dialect

_PARQUET = {".parquet", ".pq", ".parq"}
_JSON = {".jsonl", ".ndjson", ".json"}
_SPREADSHEETS = {".xlsx", ".xls", ".ods"}


@dataclass(frozen=True)
class Source:
    """A query whose columns are `row`, which counts rows of data from 1, and `c0`, `c1` and so on.

    Attributes:
        wholes: If arrays or records were opened out, the name of the column that each is a part of.
        vectors: Those of `wholes` that hold an array.
    """

    query: str
    names: list[str]
    types: list[str]
    decimal: str = "."
    untyped: bool = False
    wholes: Sequence[str] = ()
    vectors: frozenset[str] = frozenset()

    def whole(self, at: int) -> str:
        return (self.wholes or self.names)[at]


def source_name(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return "the data frame" if "Frame" in type(source).__name__ else "the data set"


def open_source(database: Database, source: Any, separator: str | None, encoding: str, header: bool | None) -> Source:
    if isinstance(source, str | os.PathLike):
        source = Path(source).expanduser()
    if chunks := find_dataset(source, database.name):
        return _dataset(database, chunks)
    if not isinstance(source, Path):
        return _frame(database, source)
    files = _files(source)
    suffix = Path(files[0].name.lower().removesuffix(".gz")).suffix
    if suffix in _PARQUET:
        return _parquet(database, files, partitioned=not source.is_file())
    if suffix in _SPREADSHEETS:
        raise InputError(f"{database.name} is a spreadsheet. Save it as CSV.")
    try:
        if suffix in _JSON:
            return _json(database, [_as_utf8(database, file, encoding) for file in files])
        if len(files) > 1:
            raise InputError(f"{database.name} is several files. Give one, or use Parquet or JSON Lines.")
        return _text(database, _as_utf8(database, files[0], encoding), separator, header)
    except UnicodeError:
        other = f"is not {encoding} text. Save it as that, or change --encoding."
        raise InputError(f"{database.name} {NOT_UTF8 if encoding == 'utf-8' else other}") from None
    except (LookupError, EOFError, csv.Error, gzip.BadGzipFile) as error:
        raise InputError(f"Can't read {database.name}: {error}. Check the file and --encoding.") from None


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        # Spark and its like keep their own records under names that start with _ or a dot.
        shown = [file for file in path.rglob("*") if not any(part[0] in "._" for part in file.relative_to(path).parts)]
        found = [file for file in shown if file.suffix in _PARQUET] or [file for file in shown if file.suffix in _JSON]
        if not found:
            raise InputError(f"The folder {path} holds no Parquet or JSON Lines files. Name a file instead.")
    else:
        found = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not found:
            raise InputError(f"There is no file {path}. Check its name and folder.")
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _bind_files(database: Database, files: list[Path]) -> str:
    return database.bind([glob.escape(str(file.absolute())) for file in files])


def _open(file: Path, encoding: str) -> IO[str]:
    return gzip.open(file, "rt", encoding=encoding) if file.suffix == ".gz" else file.open(encoding=encoding)


def _as_utf8(database: Database, file: Path, encoding: str) -> Path:
    """A copy with plain line ends and no byte-order mark, which can be reread even if `file` is a pipe."""
    copy = database.folder / f"{len(list(database.folder.iterdir()))}.txt"
    database.originals[str(copy)] = file.name
    with _open(file, encoding) as text, copy.open("w", encoding="utf-8", newline="") as plain:
        plain.write(text.read(1).removeprefix("\ufeff"))
        shutil.copyfileobj(text, plain)
    return copy


def _numbered(scan: str, count: int) -> str:
    names = ", ".join(f"c{at}" for at in range(count))
    return f"SELECT row_number() OVER () AS row, {names} FROM {scan} AS scanned({names})"


def _typed(database: Database, scan: str, untyped: bool = False) -> Source:
    described = database.run(f"DESCRIBE FROM {scan}")
    names, types = [column[0] for column in described], [column[1] for column in described]
    return Source(_numbered(scan, len(names)), names, types, untyped=untyped)


def _parquet(database: Database, files: list[Path], partitioned: bool = False) -> Source:
    options = f"union_by_name = true, hive_partitioning = {partitioned}, hive_types_autocast = false"
    return _typed(database, f"read_parquet({_bind_files(database, files)}, {options})")


def _json(database: Database, files: list[Path]) -> Source:
    paths = _bind_files(database, files)
    whole = "sample_size = -1, union_by_name = true, map_inference_threshold = -1, field_appearance_threshold = 0"
    found = _typed(database, f"read_json({paths}, records = true, maximum_depth = 6, {whole})")
    # Only the nesting of arrays is taken from the guess.
    types = ["VARCHAR" + kind[len(kind.rstrip("[]")) :] for kind in found.types]
    columns = database.bind(dict(zip(found.names, types, strict=True)))
    source = _typed(database, f"read_json({paths}, records = true, columns = {columns})", untyped=True)
    if "policy_batches" in source.names:
        raise InputError(f"{database.name} holds RLlib's batches for several policies. Save each one's apart.")
    batched = {"type", "rewards"} <= set(source.names) and types[source.names.index("rewards")] != "VARCHAR"
    return _unbatched(database, source) if batched else source


def _unbatched(database: Database, source: Source) -> Source:
    """RLlib's older stack writes a batch on each line, with a list for each column."""
    cells = [f"unnest(c{at})" if kind.endswith("]") else f"c{at}" for at, kind in enumerate(source.types)]
    rows = _typed(database, f"(SELECT {', '.join(cells)} FROM ({source.query}))", untyped=True)
    return replace(rows, names=source.names)


def _dataset(database: Database, chunks: Iterator[Chunk]) -> Source:
    source = None
    try:
        for columns, wholes, vectors in joined(chunks, database.name):
            database.connection.register("chunk", {f"c{at}": array for at, array in enumerate(columns.values())})
            database.run("INSERT INTO dataset FROM chunk" if source else "CREATE TABLE dataset AS FROM chunk")
            if not source:
                plain = _typed(database, "dataset")
                source = replace(plain, names=list(columns), wholes=list(wholes.values()), vectors=frozenset(vectors))
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{database.name} holds images. Reduce them to a few features first.") from None
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"Can't read {database.name}: {error}. Download or export it again.") from None
    if not source:
        raise InputError(f"{database.name} is empty. Give a data set with at least one step.")
    return source


def _frame(database: Database, frame: Any) -> Source:
    library = {kind.__module__.partition(".")[0] for kind in type(frame).__mro__}
    if "polars" in library and hasattr(frame, "lazy"):
        # DuckDB's own way into Polars needs PyArrow.
        file = database.folder / "frame.parquet"
        frame.lazy().sink_parquet(file)
        return _parquet(database, [file])
    if "pandas" not in library or not hasattr(frame, "columns"):
        raise InputError(f"Can't read a {type(frame).__name__}. Give a path, a data frame or a data set.")
    if indexed := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(indexed)
    # DuckDB would guess the type of a column of objects from a sample.
    database.run(f"SET pandas_analyze_sample = {len(frame) + 1}")
    objects = frame.loc[:, frame.dtypes == "object"]
    plain = [
        name for name, cells in objects.head(1).items() if not any(isinstance(c, list | np.ndarray) for c in cells)
    ]
    frame = frame.astype(dict.fromkeys(plain, "string"))
    database.attempt(lambda: database.connection.register("frame", frame))
    return _typed(database, "frame")


def _text(database: Database, file: Path, separator: str | None, header: bool | None) -> Source:
    with file.open(encoding="utf-8") as text:
        lines = list(itertools.islice(text, SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise UnicodeError
    if not any(line.strip(",; \t\n") for line in lines):
        raise InputError(f"{database.name} is empty. Give a table with a header and rows.")
    dialect = find_dialect(lines, separator, header)
    limits.require_within(database.name, "columns", dialect.width, "Keep only the columns that you need.")
    count = len(dialect.names)
    filled = " OR ".join(f"trim(c{at}) <> ''" for at in range(count))
    query = f"FROM ({_cells(database, file, dialect)}) WHERE {filled}"
    return Source(query, dialect.names, ["VARCHAR"] * count, dialect.decimal, untyped=True)


def _cells(database: Database, file: Path, dialect: Dialect) -> str:
    def scan(separator: str, quote: str, width: int) -> str:
        columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width))
        return f"""read_csv({_bind_files(database, [file])}, auto_detect = false, header = false,
            skip = {dialect.skip_rows}, delim = {database.bind(separator)}, quote = '{quote}', escape = '{quote}',
            columns = {{{columns}}}, null_padding = true, parallel = false)"""

    if dialect.separator != " ":
        return _numbered(scan(dialect.separator, '"', dialect.width), len(dialect.names))
    lines = _numbered(scan("\x1f", "", 1), 1)
    uneven = refuse("row", "''", f"concat(len(cells), ' cells, not {dialect.width}. Fill in or remove the row.')")
    split = f"SELECT row, regexp_extract_all(c0, '{SPACED_CELL}') AS cells FROM ({lines})"
    checked = f"SELECT row, if(len(cells) NOT IN (0, {dialect.width}), {uneven}, cells) AS cells FROM ({split})"
    cells = ", ".join(f"trim(cells[{at + 1}], '\"') AS c{at}" for at in range(len(dialect.names)))
    return f"SELECT row, {cells} FROM ({checked})"
