"""Feature maps as they are spelled on a command line."""

import dataclasses
import json
import re
from collections.abc import Sequence

from tdlab.errors import InputError
from tdlab.features.base import FeatureMap, map_named
from tdlab.features.composing import Chain, Columns, Composite, Stack


def parse(text: str, columns: Sequence[str] = ()) -> FeatureMap:
    """The map that text such as `scale > polynomial:degree=2 + tiles:tilings=4,columns=x/y` describes.

    `>` chains maps, `+` stacks those chains, and `/` separates a list. `columns` are the inputs' names.
    """
    chains = []
    for chain in re.split(r"\+(?!\d)", text):
        first, *later = chain.split(">")
        maps = [*_parse_one(first, columns), *(each for part in later for each in _parse_one(part, ()))]
        chains.append(Chain(*maps) if len(maps) > 1 else maps[0])
    return Stack(*chains) if len(chains) > 1 else chains[0]


def _parse_one(text: str, columns: Sequence[str]) -> list[FeatureMap]:
    name, _, listed = text.partition(":")
    kind = map_named(name)
    if issubclass(kind, Composite):
        raise InputError("Write a chain as 'first > second', and a stack as 'one + another'.")
    accepted = [*(field.name for field in dataclasses.fields(kind) if field.init), "columns"]
    chosen: list[FeatureMap] = []
    settings = {}
    for entry in filter(str.strip, listed.split(",")):
        key, equals, value = (part.strip() for part in entry.partition("="))
        if not equals or key.lower() not in accepted:
            raise InputError(
                f"{kind.name} can't take {entry.strip()!r}. Write NAME=VALUE, with / between the values of a list, "
                f"for any of {', '.join(accepted)}."
            )
        items = [item.strip() for item in value.split("/")]
        if key.lower() == "columns":
            chosen = [Columns([_position(item, columns) for item in items])]
        else:
            values = [_number(key, item) for item in items]
            settings[key.lower()] = values if len(values) > 1 else values[0]
    return [*chosen, kind(**settings)]


def _position(name: str, columns: Sequence[str]) -> int:
    names = [column.casefold() for column in columns]
    if name.casefold() not in names:
        raise InputError(f"{name!r} is not among this map's inputs: {', '.join(columns) or 'they have no names'}.")
    return columns.index(name) if name in columns else names.index(name.casefold())


def _number(key: str, text: str) -> object:
    try:
        return json.loads(text.lower()) if re.fullmatch(r"(?i)true|false|-?\d+", text) else float(text)
    except ValueError:
        raise InputError(f"{key} is {text!r}, but it must be a number, true or false.") from None
