"""How a text table is laid out, judged from its first lines: separator, title, header and decimal mark."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from tdlab.errors import InputError

SAMPLE_LINES = 100
SPACED_CELL = r'"[^"]*"|\S+'
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_VALUE = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ eTZ]*|true|false|nan?", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    """The layout of a text table.

    Attributes:
        separator: One character; a space stands for any run of white space.
        skip: The number of lines above the first row of data.
        skip_rows: The rows that those lines make, which are fewer if a cell holds a line break.
        width: The number of cells in a line, counting stray empty ones at its end.
        names: The header's cells, which are empty if there is no header.
        decimal: The decimal mark.
    """

    separator: str
    skip: int
    skip_rows: int
    width: int
    names: list[str]
    decimal: str


def find_dialect(lines: list[str], separator: str | None, header: bool | None) -> Dialect:
    """The layout of the table that starts with `lines`, not all of which are blank."""
    separator = _SEPARATOR_NAMES.get(separator, separator) if separator else _find_separator(lines)
    if len(separator) != 1:
        raise InputError(f"The separator is {separator!r}, but it must be one character, tab or space.")
    every_row = _split(lines, separator)
    rows = {end: cells for end, cells in every_row.items() if _span(cells)}
    usual = _commonest([_span(cells) for cells in rows.values()] or [0])
    # A title or a note above the table fills few of its columns.
    top = next((end for end, cells in rows.items() if len(cells) >= usual and 2 * _span(cells) > usual), 0)
    body = [cells for end, cells in rows.items() if end >= top] or [[]]
    first = [cell.strip() for cell in body[0]]
    if header is None:
        header = first[:1] == [""] or not all(_VALUE.fullmatch(cell) for cell in first if cell)
    filled = min(len(first), max(map(_span, body)))
    names = first[:filled] if header else [""] * filled
    above = [end for end in every_row if end < top + header]
    return Dialect(separator, max(above, default=0), len(above), len(first), names, find_decimal(body, separator))


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark is {decimal!r}, but it must be '.' or ','.")


def shows_data(lines: list[str], dialect: Dialect) -> bool:
    """Whether `lines` reach past the title and header, to a row with a number or a date."""
    rows = split_rows(lines[dialect.skip :], dialect.separator)
    return any(_VALUE.fullmatch(cell.strip()) for cells in rows for cell in cells)


def split_rows(lines: list[str], separator: str, strict: bool = False) -> Any:
    """An iterator over the cells of each row. If `strict`, a quote left open raises `csv.Error`."""
    if separator == " ":
        return ([cell.strip('"') for cell in re.findall(SPACED_CELL, line)] for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _split(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The cells of each row, by the number of the line on which it ends."""
    rows = split_rows(lines, separator)
    return dict(enumerate(rows, 1)) if separator == " " else {rows.line_num: cells for cells in rows}  # noqa: B035


def _find_separator(lines: list[str]) -> str:
    """The separator that cuts most lines into the same number of cells."""
    lines = [line for line in lines if line.strip()]

    def agreement(separator: str) -> float:
        widths = [len(cells) for cells in _split(lines, separator).values()]
        usual = _commonest(widths)
        return widths.count(usual) / len(widths) if usual > 1 else 0.0

    # Commas and spaces also occur inside cells, so they lose ties.
    best = max("\t;|,", key=agreement)
    if agreement(best) < 1 and agreement(" ") == 1:
        return " "
    return best if agreement(best) else ","


def find_decimal(rows: list[list[str]], separator: str) -> str:
    """A comma only if some number's comma can't be marking thousands, and every number's point can."""

    def is_decimal(mark: str) -> bool:
        number, grouped = rf"[-+−]?\d[\d.,\s]*[{mark}]\d+(?i:e.\d+)?", rf"[-+−]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+"
        cells = (cell.strip() for row in rows for cell in row if cell.count(mark) == 1)
        return any(re.fullmatch(number, cell) and not re.fullmatch(grouped, cell) for cell in cells)

    return "," if separator != "," and is_decimal(",") and not is_decimal(".") else "."


def _span(cells: list[str]) -> int:
    """The number of cells up to the last one that holds anything."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip(",; \t")), 0)


def _commonest(counts: list[int]) -> int:
    return max(Counter(counts).items(), key=lambda item: (item[1], item[0]))[0]
