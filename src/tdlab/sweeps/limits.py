"""Sizes past which a sweep is refused before it starts."""

from tdlab.errors import InputError

_MOST = {"settings": 200_000, "runs": 1_000_000, "steps": 10**11, "curve points": 20_000_000, "updates": 10**15}


def require_at_most(what: str, size: int, remedy: str) -> None:
    if size > _MOST[what]:
        raise InputError(f"This sweep has {size:,} {what}, and the limit is {_MOST[what]:,}. {remedy}")
