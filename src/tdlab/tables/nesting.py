"""Columns of arrays or records, opened out into numbered and named columns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tdlab.tables import limits
from tdlab.tables.database import Database, Source, refuse


def is_nested(kind: str) -> bool:
    return kind.endswith("]") or kind.startswith("STRUCT")


def opened_out(database: Database, source: Source) -> Source:
    """A column obs of arrays becomes obs_0, obs_1 and so on, and a column of records likewise."""
    if not any(map(is_nested, source.types)):
        return source
    vectors = set()

    def parts(cell: str, kind: Any, name: str, whole: str) -> Iterator[tuple[str, str, str]]:
        if kind.id == "struct":
            for field, inner in kind.children:
                yield from parts(f"struct_extract({cell}, {database.bind(field)})", inner, f"{name}_{field}", whole)
            return
        items, item = cell, kind
        while item.id in ("list", "array"):
            items, item = (f"flatten({items})" if item is not kind else items), item.children[0][1]
        if item is kind or not 0 < (width := _width(database, source, items)) <= limits.MOST["features"]:
            yield cell, name, whole
            return
        problem = f"concat(len({items}), ' values, not {width}. Give every row as many.')"
        uneven = refuse("row", database.bind(f", column {name!r}"), problem)
        vectors.update([whole] if width > 1 else [])
        for at in range(width):
            part = f"if(len({items}) <> {width}, {uneven}, {items}[{at + 1}])"
            yield part, f"{name}_{at}" if width > 1 else name, whole

    kinds = database.attempt(lambda: database.connection.sql(source.query).types[-len(source.names) :])
    found = [
        part
        for at, (kind, name) in enumerate(zip(kinds, source.names, strict=True))
        for part in parts(f"whole.c{at}", kind, name, name)
    ]
    cells, names, wholes = map(list, zip(*found, strict=True))
    return replace(source.selecting(cells, names, database), wholes=wholes, vectors=frozenset(vectors))


def _width(database: Database, source: Source, items: str) -> int:
    first = database.run(f"SELECT len({items}) FROM ({source.query}) whole WHERE {items} IS NOT NULL LIMIT 1")
    return int(first[0][0]) if first else 0
