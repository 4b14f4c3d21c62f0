"""Files as SQL. Text is never given a guessed type."""

import csv
import itertools
import json
import logging
import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tdlab.errors import InputError
from tdlab.tables import limits
from tdlab.tables.database import NOT_UTF8, Database, Source
from tdlab.tables.datasets import find_dataset, load_dataset
from tdlab.tables.dialect import SAMPLE_LINES, Dialect, find_dialect, whole_rows
from tdlab.tables.frames import from_pandas, with_enums
from tdlab.tables.locating import as_utf8, find_files, format_of


def source_name(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return "standard input" if os.fspath(source) == "-" else os.fspath(source)
    return "the data frame" if "Frame" in type(source).__name__ else "the data set"


def open_source(database: Database, source: Any, separator: str | None, encoding: str, header: bool | None) -> Source:
    if isinstance(source, str | os.PathLike):
        source = Path(source).expanduser()
    if chunks := find_dataset(source, database.name):
        return load_dataset(database, chunks)
    if not isinstance(source, Path):
        return _frame(database, source)
    keys = find_files(database, None if source == Path("-") else source)
    try:
        return _with_keys(database, _files(database, list(keys), separator, encoding, header), list(keys.values()))
    except UnicodeError:
        other = f"is not {encoding} text. Save it as that, or change --encoding."
        raise InputError(f"{database.name} {NOT_UTF8 if encoding == 'utf-8' else other}") from None
    except csv.Error as error:
        raise InputError(f"Can't read {database.name}: {error}. Correct the file.") from None
    except (LookupError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if getattr(error, "errno", None):  # The system's fault, not the file's.
            raise
        raise InputError(f"Can't read {database.name}: {error}. Check the file and --encoding.") from None


def _files(database: Database, files: list[Path], separator: str | None, encoding: str, header: bool | None) -> Source:
    kind = format_of(files[0])
    if kind in ("parquet", "arrow") or files[0].suffix == ".parquet":
        return _parquet(database, [_from_arrow(database, file) if kind == "arrow" else file for file in files])
    if kind == "workbook":
        copies, separator = [_from_workbook(database, file) for file in files], ","
    else:
        copies = [as_utf8(database, file, encoding) for file in files]
    with copies[0].open(encoding="utf-8") as text:
        lines = list(itertools.islice(text, SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise UnicodeError
    if re.search(r"\.(jsonl?|ndjson)(\.\w+)?$", files[0].name.lower()) or re.match(r'[\s[]*\{\s*"', "".join(lines)):
        return _json(database, copies)
    if len(files) > 1:
        raise InputError(f"{database.name} is several files. Give one, or use Parquet or JSON Lines.")
    if not any(line.strip(",; \t\n") for line in lines):
        raise InputError(f"{database.name} is empty. Give a table with a header and rows.")
    return _text(database, copies[0], find_dialect(lines, separator, header))


def _with_keys(database: Database, source: Source, keys: list[dict[str, str | None]]) -> Source:
    """A key=value folder is a column, unless the files have one of that name."""
    own = {name.casefold() for name in source.names}
    new = [key for key in dict.fromkeys(itertools.chain(*keys)) if key.casefold() not in own]
    values = [f"{database.bind([file.get(key) for file in keys])}[file_index::BIGINT + 1]::VARCHAR" for key in new]
    return source.selecting([*source.cells, *values], [*source.names, *new], database) if new else source


def _parquet(database: Database, files: list[Path]) -> Source:
    paths = database.bind_files(files)
    scan = f"read_parquet({paths}, union_by_name = true, hive_partitioning = false)"
    # Unlike a running count, these numbers let several threads read, and a filter skip what it doesn't need.
    sizes = dict(database.run(f"SELECT file_name, num_rows FROM parquet_file_metadata({paths})"))
    firsts = list(itertools.accumulate((sizes[str(file.absolute())] for file in files[:-1]), initial=1))
    first = f"{database.bind(firsts)}[file_index::BIGINT + 1]" if len(files) > 1 else "1"
    source = database.scanned(scan, carried="file_index", row=f"file_row_number + {first}")
    source = replace(source, files=() if any(file.parent == database.folder for file in files) else files)
    # DuckDB renames a column that differs from another only by case.
    fields = "list((name, num_children) ORDER BY column_id)"
    schemas = database.run(f"SELECT {fields} FROM parquet_schema({paths}) GROUP BY file_name")
    headers = {tuple(_top_level(iter(schema[1:]))) for (schema,) in schemas}
    if len(headers) > 1 and any(len(set(map(str.lower, names))) < len(names) for names in headers):
        raise InputError(f"{database.name} has unlike files, with columns that differ only in case. Rename those.")
    names = headers.pop() if len(headers) == 1 else source.names
    names = ["" if re.fullmatch(r"__index_level_\d+__", name) else name for name in names]
    order = sorted(range(len(names)), key=lambda at: bool(names[at]))
    if "" not in names:
        return replace(source, names=names)
    return source.selecting([f"c{at}" for at in order], [names[at] for at in order], database)


def _top_level(fields: Iterator[tuple[str, int | None]]) -> Iterator[str]:
    """A Parquet schema lists each field's descendants after it."""
    for name, children in fields:
        list(itertools.islice(_top_level(fields), children or 0))
        yield name


def _from_arrow(database: Database, file: Path) -> Path:
    import arro3.io

    try:
        arro3.io.write_parquet(arro3.io.read_ipc(file), copy := database.new_file(file.name))
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"Can't read {database.name}: {error}. Export it again.") from None
    return copy


def _from_workbook(database: Database, file: Path) -> Path:
    import python_calamine

    try:
        with file.open("rb") as opened:
            book = python_calamine.load_workbook(opened)
        every = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
        sheets = sorted((sheet for sheet in every if sheet.height), key=lambda sheet: -sheet.height * sheet.width)
    except python_calamine.CalamineError:
        raise InputError(
            f"{database.name} is a ZIP archive, or a locked or damaged workbook. Unpack it, or save it as CSV."
        ) from None
    if len(sheets) > 1:
        note = "%s has %d sheets with cells. Reading the largest, %r; to read another, save it by itself."
        logging.getLogger(__name__).warning(note, database.name, len(sheets), sheets[0].name)
    rows = sheets[0].to_python() if sheets else []
    # A workbook holds every number as a float.
    return _as_csv(database, ([repr(c).removesuffix(".0") if type(c) is float else c for c in row] for row in rows))


def _json(database: Database, files: list[Path]) -> Source:
    """Keys are looked up by pointer, since DuckDB's own reader can't tell them apart by case."""
    lines = f"read_json_objects({database.bind_files(files)}, format = 'auto', hive_partitioning = false)"
    [(found,)] = database.run(f"SELECT json_group_structure(json) FROM {lines}")
    shape, root = json.loads(found or "null"), ""
    if not isinstance(shape, dict):
        raise InputError(f"{database.name} is empty, or holds more than records. Give one JSON object a line.")
    # RLlib's older stack writes a batch on each line, with a list for each column.
    batched = "type" in shape and isinstance(shape.get("rewards"), list)
    if isinstance(policies := shape.get("policy_batches"), dict):
        if len(policies) > 1 or batched:
            raise InputError(f"{database.name} holds RLlib's batches for several policies. Save each one's apart.")
        [(policy, shape)], batched = policies.items(), True
        root = f"/policy_batches{_pointer(policy)}"
    texts = f"json_extract_string(json, {database.bind([root + _pointer(key) for key in shape])})"
    # Looking up every key takes quadratic time, and is needless where a line has them all in order.
    texts = f"if(json_keys(json) = {database.bind(list(shape))}, json_extract_string(json, '$.*'), {texts})"
    cells = []
    for at, nesting in enumerate(map(_nesting, shape.values()), 1):
        cell = f"texts[{at}]"
        if nesting != "VARCHAR":
            cell = f"json_transform({cell}, {database.bind(json.dumps(nesting))})"
        cells.append(f"unnest({cell})" if batched and isinstance(nesting, list) else cell)
    scan = f"(SELECT {', '.join(cells)}, file_index FROM (SELECT {texts} AS texts, file_index FROM {lines}))"
    return replace(database.scanned(scan, list(shape), "file_index"), untyped=True)


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _nesting(shape: Any) -> Any:
    """Only arrays and records are taken from DuckDB's guess at a value's type."""
    if isinstance(shape, dict) and 0 < len(set(map(str.lower, shape))) == len(shape) <= limits.MOST["features"]:
        return {key: _nesting(inner) for key, inner in shape.items()}
    return [_nesting(shape[0])] if isinstance(shape, list) else "VARCHAR"


def _frame(database: Database, frame: Any) -> Source:
    library = {kind.__module__.partition(".")[0] for kind in type(frame).__mro__}
    if "polars" in library and hasattr(frame, "lazy"):
        # DuckDB's own way into Polars needs PyArrow.
        frame.lazy().sink_parquet(file := database.new_file(database.name))
        return with_enums(database, _parquet(database, [file]), frame.collect_schema())
    if "pandas" not in library or not hasattr(frame, "columns"):
        raise InputError(f"Can't read a {type(frame).__name__}. Give a path, a data frame or a data set.")
    return from_pandas(database, frame)


def _text(database: Database, file: Path, dialect: Dialect) -> Source:
    limits.require_within(database.name, "columns", dialect.width, "Keep only the columns that you need.")
    with file.open(encoding="utf-8") as text:
        blocks = iter(lambda: text.read(1 << 20) + text.readline(), "")
        # DuckDB drops the rows that follow an open quote, so a quote that outlasts its line is not left to it.
        open_quote = re.compile(rf'"(?<![^{re.escape(dialect.separator)}\n ]")(?:[^"\n]++|"")*+(?!")')
        if dialect.separator == " " or any(map(open_quote.search, blocks)):
            text.seek(0)
            rows = whole_rows(itertools.islice(text, dialect.skip, None), dialect, database.name)
            file = _as_csv(database, (cells for _, cells in rows))
            dialect = replace(dialect, separator=",", skip=0)
    columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(dialect.width))
    scan = f"""read_csv({database.bind_files([file])}, auto_detect = false, header = false, skip = {dialect.skip},
        delim = {database.bind(dialect.separator)}, quote = '"', escape = '"', columns = {{{columns}}},
        null_padding = true, parallel = false, hive_partitioning = false)"""
    source = database.scanned(scan, dialect.names)
    filled = f"trim(c0) <> '' OR trim(concat({', '.join(source.cells)})) <> ''"
    return replace(source, query=f"FROM ({source.query}) WHERE {filled}", decimal=dialect.decimal, untyped=True)


def _as_csv(database: Database, rows: Iterable[Sequence[object]]) -> Path:
    with (copy := database.new_file(database.name)).open("w", encoding="utf-8", newline="") as text:
        csv.writer(text, lineterminator="\n").writerows(rows)
    return copy
