"""How much is read at a time, and how much is too much."""

from tdlab.errors import InputError

NUMBERS_PER_BATCH = 2_000_000
LONGEST_WHOLE_EPISODE = 1 << 17
MOST = {"columns": 25_000, "features": 10_000, "actions": 10_000} | dict.fromkeys(
    ("states", "clusters", "levels"), 2_000_000
)
MOST |= {"periods in an episode": 100_000, "periods in all": 200_000_000}


def batch_rows(numbers_per_row: int) -> int:
    return max(1, NUMBERS_PER_BATCH // numbers_per_row)


def require_within(source: str, kind: str, count: int, remedy: str) -> None:
    if count > MOST[kind]:
        raise InputError(f"{source} has more than the limit of {MOST[kind]:,} {kind}. {remedy}")
