"""How a text table is laid out, judged from its first lines: separator, title, header and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tdlab.errors import InputError

SAMPLE_LINES = 100
LONGEST_ROW = 1 << 22
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_VALUE = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ eTZ]*|true|false|nan?", re.IGNORECASE)

# A wide line is one long cell to every separator but its own.
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))


class OpenQuoteError(InputError):
    """The lines end inside a quoted cell, which in a pipe may yet be closed."""


@dataclass(frozen=True)
class Dialect:
    """The layout of a text table.

    Attributes:
        separator: One character; a space stands for any run of white space.
        skip: The number of lines above the first row of data.
        width: The number of cells in a line, counting stray empty ones at its end.
        names: The header's cells, which are empty if there is no header.
        decimal: The decimal mark.
    """

    separator: str
    skip: int
    width: int
    names: list[str]
    decimal: str


def find_dialect(lines: list[str], separator: str | None, header: bool | None) -> Dialect:
    """The layout of the table that starts with `lines`, not all of which are blank."""
    separator = _SEPARATOR_NAMES.get(separator, separator) if separator else _find_separator(lines)
    if len(separator) != 1:
        raise InputError(f"The separator is {separator!r}, but it must be one character, tab or space.")
    every_row = dict(_split(lines, separator))
    rows = {end: cells for end, cells in every_row.items() if _span(cells)}
    usual = _commonest([_span(cells) for cells in rows.values()] or [0])
    if header is not False and _has_row_names(list(rows.values()), lines[0]):
        rows[min(rows)].insert(0, "")
    # A title or a note above the table fills few of its columns.
    top = next((end for end, cells in rows.items() if len(cells) >= usual and 2 * _span(cells) > usual), 0)
    body = [cells for end, cells in rows.items() if end >= top] or [[]]
    first = [cell.strip() for cell in body[0]]
    if header is None:
        header = first[:1] == [""] or not all(_VALUE.fullmatch(cell) for cell in first if cell)
    filled = min(len(first), max(map(_span, body)))
    names = first[:filled] if header else [""] * filled
    skip = max((end for end in every_row if end < top + header), default=0)
    dialect = Dialect(separator, skip, len(first), names, find_decimal(body, separator))
    if any(_holds_rows(cells, dialect, header=True) for end, cells in every_row.items() if end <= skip):
        raise csv.Error("a stray quote in the header joins it to the rows after it")
    return dialect


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark is {decimal!r}, but it must be '.' or ','.")


def shows_data(lines: list[str], dialect: Dialect) -> bool:
    """Whether `lines` reach past the title and header, to a row with a number or a date."""
    return any(_has_value(cells) for _, cells in _split(lines[dialect.skip :], dialect.separator))


def whole_rows(lines: Iterable[str], dialect: Dialect, name: str, done: int = 0) -> Iterator[tuple[int, list[str]]]:
    """As `_split`, the rows that hold anything, each of the table's width. `done` rows came before `lines`."""
    start, ended = 0, []

    def noting_the_end() -> Iterator[str]:
        yield from lines
        ended.append(True)

    try:
        for end, cells in _split(noting_the_end(), dialect.separator):
            if ended:  # The reader asked for a line that was not there, to finish this row.
                raise OpenQuoteError(f"{name}, row {done + 1}: a quote is never closed. Correct or remove the row.")
            if end > start + 1 and _holds_rows(cells, dialect):
                raise csv.Error(f"a stray quote joins it to the rows after it, {end - start:,} lines in all")
            start = end
            if "".join(cells).strip():
                yield end, cells if len(cells) == dialect.width else _padded(cells, dialect)
                done += 1
    except csv.Error as error:
        problem = "a quote is never closed" if "field limit" in str(error) else error
        raise InputError(f"{name}, row {done + 1}: {problem}. Correct or remove the row.") from None


def _padded(cells: list[str], dialect: Dialect) -> list[str]:
    if dialect.separator == " " or "".join(cells[dialect.width :]).strip():
        raise csv.Error(f"{len(cells)} cells, not {dialect.width}")
    return (cells + [""] * dialect.width)[: dialect.width]


def _split(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row, after the number of the line on which it ends."""
    if separator == " ":
        return enumerate(([cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)] for line in lines), 1)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((rows.line_num, cells) for cells in rows)


def _has_value(cells: list[str]) -> bool:
    return any(_VALUE.fullmatch(cell.strip()) for cell in cells)


def _holds_rows(cells: list[str], dialect: Dialect, header: bool = False) -> bool:
    """Whether most lines of a row that spans several would be rows by themselves."""
    lines = [line.split(dialect.separator) for line in dialect.separator.join(cells).split("\n") if line.strip()]
    whole = [at for at, line in enumerate(lines) if len(line) >= len(dialect.names)]
    return len(lines) > 1 and sum(_has_value(lines[at]) or (header and not at) for at in whole) > len(lines) / 2


def _has_row_names(rows: list[list[str]], first_line: str) -> bool:
    """R writes no heading over its row names. One bare word above two columns is more likely a title."""
    names, *body = rows or [[]]
    if not body or _has_value(names) or not all(names) or not (len(names) > 1 or first_line.startswith('"')):
        return False
    return _has_value(body[0]) and len({cells[0] for cells in body if _span(cells) == len(names) + 1}) > len(body) / 2


def _find_separator(lines: list[str]) -> str:
    """The separator that cuts most lines into the same number of cells."""
    lines = [line for line in lines if line.strip()]

    def agreement(separator: str) -> float:
        rows = [cells for _, cells in _split(lines, separator)]
        widths = [len(cells) for cells in rows[_has_row_names(rows, lines[0]) :]]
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
