"""Labels that another program has spelled its own way, as a data frame makes 12.5 of 12.50."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal

from tdlab.tables.cells import split_label
from tdlab.tables.writing import unescaped

_QUANTITY = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?")


def meaning(cell: str) -> Hashable:
    """The same for equal numbers, and with or without a spreadsheet's apostrophe. A code such as 007 is no number."""
    return Decimal(cell) if _QUANTITY.fullmatch(cell) else unescaped(cell)


def respelled(labels: Sequence[str], known: Iterable[str], parts: int = 1) -> list[str]:
    """Each label as `known` spells it, where neither has two spellings with its meaning."""
    given, known = set(labels), set(known)
    if given <= known:
        return list(labels)
    ours, theirs = _sole_spellings(given, parts), _sole_spellings(known, parts)
    spellings = {label: theirs[key] for key, label in ours.items() if key in theirs}
    return [spellings.get(label, label) for label in labels]


def _sole_spellings(labels: set[str], parts: int) -> dict[Hashable, str]:
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for label in labels:
        groups[tuple(map(meaning, split_label(label, parts)))].append(label)
    return {key: group[0] for key, group in groups.items() if len(group) == 1}
