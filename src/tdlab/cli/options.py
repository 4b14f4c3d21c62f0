"""Flags that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from tdlab.cli.output import say
from tdlab.errors import InputError, optional
from tdlab.files import PathLike, require_writable

_SECONDS_TO_CONNECT = 10

Source = Annotated[str, Parameter(allow_leading_hyphen=True)]
"""A table's path, or - for standard input."""


def require_picture(path: Path | None, *inputs: PathLike) -> None:
    """Refuse, before any work, a picture that could not be written."""
    if path is not None:
        from tdlab.plots.saving import picture_format

        require_writable(path, inputs)
        picture_format(path)


@contextmanager
def cluster(address: str | None) -> Iterator[Any]:
    """A Dask client for --scheduler, if that was given."""
    if address is None:
        yield None
        return
    distributed = optional("distributed", "--scheduler needs Dask", "tdlab[dask]")
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Check the address.") from None
    with client:
        if not client.nthreads():
            say(f"The scheduler at {address} has no workers. Waiting for one.")
        yield client


class _Options:
    def keywords(self: Any) -> dict[str, Any]:
        """The flags that were given, as keyword arguments for the reader."""
        return {name: value for name, value in asdict(self).items() if value is not None}


@Parameter(name="*", group="Reading a table")
@dataclass(frozen=True, kw_only=True)
class TableOptions(_Options):
    """A table's format."""

    separator: str | None = None
    """One character, tab or space. Found from the first lines if left out."""
    decimal: str | None = None
    """The decimal mark, a point or a comma. Found from the first lines if left out."""
    encoding: str | None = None
    """The encoding of a text file that is not UTF-8, such as cp1252 or utf-16. A policy file shares the log's."""
    missing: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    """A cell that stands for no value, such as -200. May be repeated."""
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    """Whether a row names the columns. Without one they are column1, column2 and so on."""
    time_format: str | None = None
    """How dates are spelled, such as %d/%m/%Y, where the dates themselves don't show it."""


@Parameter(name="*", group="Columns of the log")
@dataclass(frozen=True, kw_only=True)
class LogOptions(_Options):
    """Which columns of a log hold what."""

    episode: str | None = None
    """The column that tells episodes apart, if it is not 'episode'; or '' to go by the rows' positions."""
    time: str | None = None
    """The numbers or dates that order an episode's rows, if not 't'; or '' to go by the rows' positions."""
    state: str | None = None
    """The column, or comma-separated columns, that label the state, if not 'state'; or '' for none."""
    features: str | None = None
    """Columns of numbers, dates, text or flags that describe the state: comma-separated names or globs, as 'x*'."""
    action: str | None = None
    """The column of actions, if it is not 'action'."""
    reward: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    """The column of rewards, if it is not 'reward', or a number that every row earns."""
    propensity: str | None = None
    """The logging policy's probability of each action taken, if not 'propensity'."""
    terminated: str | None = None
    """The column that flags a step after which nothing follows, if it is not 'terminated'."""
    truncated: str | None = None
    """The column that flags a step after which the record stops, if it is not 'truncated'."""
    next_state: str | None = None
    """The state reached, if not 'next_state'. Without one, the episode's next row gives it."""
    cluster: str | None = None
    """The column that groups episodes which are not independent, such as one customer's visits."""
    available: str | None = None
    """The column that flags the rows in which there was a choice. In the others, any policy does as the log did."""
    policy_columns: Annotated[list[str] | None, Parameter(negative=())] = None
    """Columns that hold a policy's probabilities, such as 'p_*', with * for the action. May be repeated."""
    one_step: Annotated[bool | None, Parameter(negative=())] = None
    """Each row is a whole episode, as in an A/B test or a contextual bandit."""
    ends: Literal["terminated", "truncated"] | None = None
    """Whether episodes that stop without a flag finished or were cut off."""
    gaps: Literal["cut", "join"] | None = None
    """Where evenly spaced times skip a step, cut the episode there or join the two rows."""
    ties: Literal["keep"] | None = None
    """Take an episode's rows that have one time in the table's order."""
    resets: Literal["drop", "keep"] | None = None
    """What to do with the rows that a vector environment spends on its resets."""
    period: str | None = None
    """Rows are events, such as orders: add them up by this span, such as 1w or 1mo, or a number. It is one step."""
    until: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    """With --period, the last date that counts, such as 2024-03-31, or a number. By default the table's last."""
