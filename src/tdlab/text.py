"""Users' text as a terminal should show it."""

import re

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: object) -> str:
    """`text` with anything that a terminal would obey spelled out."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match.group())[1:-1], str(text))
