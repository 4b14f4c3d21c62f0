"""Grids of values as they are typed."""

import re

from tdlab.errors import InputError

_POWER = r"(\d+(?:\.\d+)?)(?:\^|\*\*)\(?([-+]?\d{1,4})\)?"
_WORDS = {"true": True, "false": False, "auto": None}


def parse_values(name: str, text: str) -> list[float | None]:
    """Values separated by commas: numbers, powers such as 2^-4, ranges such as 2^-12..2^-2 or 1..5, and words."""
    values: list[float | None] = []
    for item in re.sub(r"\s*(\.{2,})\s*", "..", text.strip().replace("−", "-")).replace(",", " ").split():
        try:
            values += _parse_item(item.lower())
        except (ValueError, ArithmeticError):
            raise InputError(
                f"Can't read {item!r} as {name}. Give numbers with commas between them, such as 0,0.5,2^-4, "
                "or a range of powers of one base, such as 2^-12..2^-2."
            ) from None
    return values


def _parse_item(item: str) -> list[float | None]:
    if item in _WORDS:
        return [_WORDS[item]]
    if ".." not in item:
        if power := re.fullmatch(_POWER, item):
            return [float(power[1]) ** int(power[2])]
        return [int(item) if item.isdigit() else float(item)]
    if whole := re.fullmatch(r"(\d{1,5})\.\.(\d{1,5})", item):
        return list(_between(whole[1], whole[2]))
    if (powers := re.fullmatch(rf"{_POWER}\.\.{_POWER}", item)) and powers[1] == powers[3]:
        return [float(powers[1]) ** exponent for exponent in _between(powers[2], powers[4])]
    raise ValueError(item)


def _between(*ends: str) -> range:
    return range(min(map(int, ends)), max(map(int, ends)) + 1)
