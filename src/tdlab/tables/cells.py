"""SQL that reads a column as labels, numbers, flags or times, and refuses a cell that is none."""

import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tdlab.errors import InputError
from tdlab.tables.database import Database, Source, refuse

_NO_NUMBER = "('', 'na', 'n/a', '#n/a', '<na>', 'nan', 'null', 'none')"
_DATES = ["%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%b/%Y", "%b/%d/%Y", "%d/%B/%Y", "%B/%d/%Y"]
_CLOCKS = ["", "/%H/%M", "/%H/%M/%S", "/%H/%M/%S/%f", "/%I/%M/%p", "/%I/%M/%S/%p"]
_DATE_MARKS = "[-/.,: ]+"
_MONTH = r"(\d\d?|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_YEAR_MONTH = r"(19|20)\d\d[-/](0?[1-9]|1[0-2])"
_COMPACT_DATE = r"(19|20)\d\d[01]\d([0-3]\d)?(\.0+)?"
_DAY = rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_MONTH}[-/. ]{_MONTH}[-/., ]+(\d\d){{1,2}})([t ]\d\d?:.*)?"
_DATE = f"{_DAY}|{_YEAR_MONTH}"
_ZONE = " ([A-Za-z]{2,5})$"
# Hours ahead of UTC. BST and CST also name other zones, so abbreviations are compared only within one region.
REGIONS = [
    {"": 0, "UTC": 0, "GMT": 0, "BST": 1, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
]
# With any currency, thousands marks or short unit. Such a cell is refused, which is better than taking it for a word.
_MEASURE = r"[-+−$€£ ]*[.,]?\d[\d.,'' \x{a0}\x{202f}]*(e[-+]?\d+|[%$€£]|[a-z]{1,3})?|true|false"
_ROWS_TO_TELL_KIND = 2048

Kind: TypeAlias = Literal["number", "date", "text"]

NOT_A_TIME = (
    "is not a time like the others. Use numbers or dates (2024-03-31, with any zone as +01:00), or --time-format."
)


class Time(NamedTuple):
    """A column as a number that orders the rows.

    Attributes:
        per_second: If it holds dates, which count from 1970, how much a second adds.
        ambiguous: Whether they could be day first or month first, in the same order either way.
    """

    sql: str
    per_second: int | None
    ambiguous: bool = False


def not_a_number(decimal: str) -> str:
    other_mark = "," if decimal == "." else "."
    return f'is not a plain number. Remove any unit or thousands mark, or give --decimal "{other_mark}" or --missing.'


def canonical(text: str, decimal: str = ".") -> str:
    """SQL for the label that `text` spells: 3.0 is 3 and TRUE is true, but 007 and 1.10 stay as typed."""
    pointed = text if decimal == "." else rf"regexp_replace({text}, '^(-?\d+),(\d+)$', '\1.\2')"
    whole = rf"regexp_replace({pointed}, '^(?:-?(0)|(-?[1-9]\d*))\.0+$', '\1\2')"
    return f"""CASE WHEN contains({text}, '{decimal}') THEN {whole}
        WHEN {text} IN ('True', 'TRUE', 'False', 'FALSE') THEN lower({text})
        ELSE nullif(nfc_normalize({text}), '') END"""


def label_order(label: str) -> str:
    """SQL sort keys that put numbers first, by value, and then other labels."""
    return f"try_cast({label} AS DOUBLE), {label}"


def split_label(label: str, parts: int) -> list[str]:
    """The cells that `Cells.label` joined."""
    if parts < 2:
        return [label] * parts
    return [re.sub(r"\\(.)", r"\1", part) for part in re.findall(r"(?:\\.|[^|])+", label, re.DOTALL)]


def joined_label(cells: Sequence[str]) -> str:
    """The label that `split_label` takes apart."""
    return cells[0] if len(cells) == 1 else "|".join(re.sub(r"[\\|]", r"\\\g<0>", cell) for cell in cells)


def _dated(text: str, date: str) -> str:
    """SQL for the microseconds that `text` spells as one of `_DATES`, with any marks and any time of day."""
    formats = [day + clock for day in (date.replace("%Y", "%y"), date) for clock in _CLOCKS]
    return f"epoch_us(try_strptime(regexp_replace({text}, '{_DATE_MARKS}', '/', 'g'), {formats}))"


class Cells:
    """Expressions over the columns of one source, which are given by position."""

    def __init__(
        self,
        database: Database,
        source: Source,
        decimal: str,
        missing: Sequence[str],
        time_format: str | None,
    ) -> None:
        self._database = database
        self._source = source
        self._time_format = time_format
        self._names = database.bind(source.titles)
        self.decimal = decimal
        self._kinds: dict[int, Kind] = {}
        self._missing = ""
        if missing:
            spelled = f"SELECT trim(unnest({database.bind(list(missing))})) AS marker"
            markers = database.run(f"SELECT marker, {canonical('marker')} FROM ({spelled})")
            self._missing = database.bind([spelling for marker in markers for spelling in marker])

    def is_integer(self, at: int) -> bool:
        return bool(re.fullmatch(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT)", self._source.types[at]))

    def is_number(self, at: int) -> bool:
        return self.is_integer(at) or bool(re.fullmatch(r"FLOAT|DOUBLE|DECIMAL\S+\)", self._source.types[at]))

    def label(self, columns: Sequence[int]) -> str:
        """Several columns make one label, with | between its parts. It is blank if any part is."""
        parts = [self._label(at) for at in columns]
        if len(parts) == 1:
            return parts[0]
        return " || '|' || ".join(rf"replace(replace({part}, '\', '\\'), '|', '\|')" for part in parts)

    def labels(self, texts: Sequence[str]) -> list[str]:
        """The labels that `texts` spell."""
        trimmed = f"SELECT trim(unnest({self._database.bind(list(texts))})) AS text"
        return [label or "" for (label,) in self._database.run(f"SELECT {canonical('text')} FROM ({trimmed})")]

    def is_plain(self, columns: Sequence[int]) -> bool:
        """Whether these are one column of integers, which needn't be spelled out to be told apart."""
        return len(columns) == 1 and self.is_integer(columns[0]) and not self._missing

    def key(self, columns: Sequence[int]) -> str:
        """What tells labels apart as `label` does."""
        return f"c{columns[0]}" if self.is_plain(columns) else self.label(columns)

    def number(self, at: int, advice: str = "") -> str:
        if self.is_number(at) or self._source.types[at] == "BOOLEAN":
            return self._unless_missing(at, f"c{at}::DOUBLE")
        return self._unless_missing(at, self._spelled_number(at, self._refuse(at, not_a_number(self.decimal) + advice)))

    def kinds(self, columns: Sequence[int]) -> list[Kind]:
        """What most of each column's cells hold, of those that hold anything."""
        found = self._kinds
        found |= {at: "number" for at in columns if self.is_number(at)}
        for limit in (f"LIMIT {_ROWS_TO_TELL_KIND}", ""):
            if not (unknown := [at for at in columns if at not in found]):
                break
            each = f"SELECT place, lower(trim(cell)) AS cell FROM ({self._source.melted(unknown, limit)})"
            marked = f"AND NOT list_contains(list_transform({self._missing}, lambda m: lower(m)), cell)"
            found |= self._database.run(
                f"""SELECT place, CASE WHEN avg(regexp_full_match(cell, '{_DATE}')::INTEGER) >= 0.5 THEN 'date'
                    WHEN avg(regexp_full_match(cell, '{_MEASURE}')::INTEGER) >= 0.5 THEN 'number' ELSE 'text' END
                FROM ({each}) WHERE cell NOT IN {_NO_NUMBER} {marked if self._missing else ""} GROUP BY place"""
            )
        return [found.get(at, "number") for at in columns]

    def feature(self, at: int, kind: Kind) -> str:
        """Text as a label, and a date as the days since 1970."""
        if kind != "date":
            return self.label([at]) if kind == "text" else self.number(at, " If it holds labels, name it with --state.")
        time = self.try_time(at)
        if time.per_second:
            days = f"coalesce({time.sql} / {86_400.0 * time.per_second}, {self._refuse(at, NOT_A_TIME)})"
        else:
            problem = "is read as a plain number, but this feature is a date. Write every cell like 2024-01-31."
            days = f"{self._refuse(at, problem)}::DOUBLE"
        return self._unless_missing(at, f"if(coalesce(lower({self._text(at)}), '') IN {_NO_NUMBER}, NULL, {days})")

    def try_number(self, at: int) -> str:
        """For a column of text: NaN where the number is missing, and NULL where the cell is no number."""
        return self._unless_missing(at, self._spelled_number(at, "NULL"), "'nan'::DOUBLE")

    def _spelled_number(self, at: int, otherwise: str) -> str:
        text = f"lower({self._text(at)})"
        spelled = f"""CASE WHEN c{at} IS NULL OR {text} IN {_NO_NUMBER} THEN 'nan'::DOUBLE
            WHEN {text} IN ('true', 'false', 'on', 'off', 'yes', 'no') THEN ({text} IN ('true', 'on', 'yes'))::DOUBLE
            ELSE coalesce({self._typeset(at)}, {otherwise}) END"""
        return f"coalesce({self._parsed(at)}, {spelled})"

    def flag(self, at: int) -> str:
        """A blank flag is not set."""
        if self._source.types[at] == "BOOLEAN":
            return f"coalesce(c{at}, false)"
        label = self._label(at)
        problem = self._refuse(at, "is not a flag. Write true or false, yes or no, or 1 or 0.")
        return f"coalesce(try_cast({label} AS BOOLEAN), if({label} IS NULL, false, {problem}))"

    def time(self, at: int) -> Time:
        time = self.try_time(at, order_only=True)
        return time._replace(sql=f"if(isfinite({time.sql}), {time.sql}, {self._refuse(at, NOT_A_TIME)})")

    def try_time(self, at: int, order_only: bool = False) -> Time:
        """As `time`, but NULL where the cell is none."""
        kind, text = self._source.types[at], self._text(at)
        if re.match("DATE|TIME|INTERVAL", kind):
            return (
                Time(f"epoch_ns(c{at}::TIMESTAMP_NS)", 10**9)
                if re.match("TIMESTAMP.*_NS", kind)
                else Time(f"epoch_us(c{at})", 10**6)
            )
        filled = f"FROM ({self._source.query}) WHERE lower({text}) NOT IN {_NO_NUMBER}"
        first, number = next(iter(self._database.run(f"SELECT {text}, {self._parsed(at)} {filled} LIMIT 1")), ("", 0))
        if self._time_format and not self.is_number(at):
            return Time(self._formatted(text, first, self._time_format), 10**6)
        if re.fullmatch(_COMPACT_DATE, first):
            digits = f"(split_part({text}, '.', 1) || '01')[:8]"  # A month stands for its first day.
            day = f"if(regexp_full_match({text}, '{_COMPACT_DATE}'), try_strptime({digits}, '%Y%m%d'), NULL)"
            if not self._database.run(f"SELECT 1 {filled} AND {day} IS NULL LIMIT 1"):
                return Time(f"epoch_us({day})", 10**6)
        if self.is_number(at):
            return Time(f"c{at}::BIGINT" if self.is_integer(at) else f"c{at}::DOUBLE", None)
        if number is not None:
            # Nanoseconds since 1970 have more digits than a float holds.
            return Time(f"try_cast({text} AS BIGINT)" if re.fullmatch(r"\d{16,}", first) else self._parsed(at), None)
        if re.match(r"\d{4}[-/]\d\d?[-/]\d\d?(?!.*[AP]M$)", first, re.IGNORECASE):
            return Time(self._zoned(text, first, "epoch_us(try_cast({} AS TIMESTAMPTZ))".format), 10**6)
        if re.fullmatch(_YEAR_MONTH, first):
            return Time(f"epoch_us(try_strptime({text}, ['%Y-%m', '%Y/%m']))", 10**6)
        if re.fullmatch(r"\d+:\d\d[:.\d]*", first):
            return Time(f"epoch_us(try_cast({text} AS INTERVAL))", 10**6)
        return self._local_date(at, order_only)

    def _formatted(self, text: str, first: str, time_format: str) -> str:
        read = f"epoch_us(try_strptime({{}}, {self._database.bind(time_format.removesuffix(' %Z'))}))".format
        if time_format.endswith(" %Z") and re.search(_ZONE, first):
            return self._zoned(text, first, read)
        time = f"epoch_us(try_strptime({text}, {self._database.bind(time_format)}))"
        return (
            f"coalesce({_dated(text, date)}, {time})"
            if (date := re.sub(_DATE_MARKS, "/", time_format)) in _DATES
            else time
        )

    def _zoned(self, text: str, first: str, read: Callable[[str], str]) -> str:
        """Microseconds, by `read`, which is not trusted with a zone's abbreviation or a space before its offset."""
        zone = found[1].upper() if (found := re.search(_ZONE, first)) else ""
        region = next((region for region in REGIONS if zone in region), {zone: 0})
        zones = f"{self._database.bind(list(region))}, upper(regexp_extract({text}, '{_ZONE}', 1))"
        bare = rf"regexp_replace({text}, ' ([-+]\d[\d:]*)$|{_ZONE}', '\1')"
        shifted = f"{read(bare)} - 3600000000 * {list(region.values())}[list_position({zones})]"
        return shifted if zone else f"coalesce(if(right({text}, 2) < 'A', {read(text)}, NULL), {shifted})"

    def _local_date(self, at: int, order_only: bool) -> Time:
        """The reading that fits most dates. Of several that agree on the order, the one with the most even gaps."""
        dates = f"SELECT DISTINCT {self._text(at)} AS date FROM ({self._source.query})"
        readings = ", ".join(f"{_dated('date', date)}::DOUBLE AS reading{k}" for k, date in enumerate(_DATES))
        times = np.array(list(self._database.arrays(f"SELECT {readings} FROM ({dates})").values()))
        counts = np.isfinite(times).sum(axis=1)
        fitting = np.flatnonzero(counts == counts.max()).tolist()
        # A year-first reading of 01/02/24 is too rare to make it ambiguous.
        fitting = [k for k in fitting if _DATES[k][1] != "Y"] or fitting
        ambiguous = bool(counts.any()) and fitting[:2] == [0, 1]
        if len({np.argsort(times[k], stable=True).tobytes() for k in fitting}) > 1 or (ambiguous and not order_only):
            raise InputError(
                f"{self._database.name}, column {self._source.names[at]!r}: the dates could be day first or "
                "month first. Say which, such as --time-format %d/%m/%Y."
            )
        gaps = {k: np.diff(np.unique(times[k][np.isfinite(times[k])])) for k in fitting}
        best = min(fitting, key=lambda k: gaps[k].std() / gaps[k].mean() if len(gaps[k]) else 0)
        return Time(_dated(self._text(at), _DATES[best]), 10**6, ambiguous)

    def _text(self, at: int) -> str:
        return f"trim(c{at}::VARCHAR)"

    def _parsed(self, at: int) -> str:
        text = f"c{at}::VARCHAR"
        # Where the comma is the decimal mark, a point may mark thousands, so it makes the cell unreadable.
        return f"try_cast({text if self.decimal == '.' else f'''translate({text}, ',.', '.?')'''} AS DOUBLE)"

    def _typeset(self, at: int) -> str:
        """A number with a true minus sign, or with thousands marks that can't be decimal marks: not 1,234 alone."""
        text, other = f"replace({self._text(at)}, '−', '-')", "," if self.decimal == "." else "."
        space, fraction = r" \x{a0}\x{202f}", rf"[{self.decimal}]\d+"
        shape = rf"-?(\d+|\d{{1,3}}([{space}]\d{{3}})+)({fraction})?(e-?\d+)?|-?\d{{1,3}}([{other}]\d{{3}})+{fraction}"
        plain = f"replace(regexp_replace({text}, '[{space}{other}]', '', 'g'), ',', '.')"
        return f"if(regexp_full_match({text}, '{shape}'), try_cast({plain} AS DOUBLE), NULL)"

    def _spelling(self, at: int) -> str:
        if self.is_integer(at):
            return f"c{at}::VARCHAR"
        if self.is_number(at):
            return f"if(isnan(c{at}), NULL, {canonical(f'c{at}::VARCHAR')})"
        return canonical(self._text(at), self.decimal)

    def _label(self, at: int) -> str:
        return self._unless_missing(at, self._spelling(at))

    def _unless_missing(self, at: int, value: str, blank: str = "NULL") -> str:
        return f"if(list_contains({self._missing}, {self._spelling(at)}), {blank}, {value})" if self._missing else value

    def _refuse(self, at: int, problem: str) -> str:
        cell = f"coalesce('''' || left({self._text(at)}, 60) || '''', 'a blank')"
        return refuse("row", f"', column ''' || {self._names}[{at} + 1] || ''''", f"{cell} || ' {problem}'")
