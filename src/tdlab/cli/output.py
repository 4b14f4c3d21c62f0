"""Reports go to standard output; messages and progress go to standard error. Users' text stays text."""

import functools
import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tdlab.errors import InputError
from tdlab.files import PathLike, require_writable
from tdlab.text import plain


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


@functools.cache
def say_what_the_library_logs() -> None:
    """Each message once."""
    handler, say_once = logging.Handler(), functools.cache(say)
    handler.emit = lambda record: say_once(record.getMessage())  # type: ignore[method-assign]
    logging.getLogger("tdlab").addHandler(handler)
    logging.getLogger("tdlab").setLevel(logging.INFO)


def require_page(path: Path | None, *inputs: PathLike | None) -> None:
    """Refuse, before any work, a page that could not be written."""
    if path is not None:
        require_writable(path, inputs)
        if path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"The report is a web page. End {path} in .html.")


def print_json(report: Mapping[str, object]) -> None:
    print(json.dumps(report, allow_nan=False, default=lambda array: array.tolist()))


def print_table(
    rows: Iterable[Sequence[object]], header: Sequence[str] = (), title: str = "", file: TextIO | None = None
) -> None:
    """Print aligned columns; floats get five significant digits."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, header_style="", show_header=bool(header), pad_edge=False)
    cells = [[f"{cell:.5g}" if isinstance(cell, float) else plain(cell) for cell in row] for row in rows]
    for name in header or [""] * len(cells[0]):
        table.add_column(plain(name), overflow="fold")
    for row in cells:
        table.add_row(*row)
    file = file or sys.stdout
    console = Console(file=file, markup=False, emoji=False, highlight=False, width=None if file.isatty() else 120)
    if title:
        console.print(plain(title), style="bold")
    with console.capture() as laid_out:
        console.print(table)
    print(*(line.rstrip() for line in laid_out.get().splitlines()), sep="\n", file=file)


@contextmanager
def progress_bar(description: str, shown: bool = True) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the fraction done. The bar shows on a terminal only, and clears itself."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, disable=not (shown and sys.stderr.isatty())) as bar:
        task = bar.add_task(description, total=1.0)
        yield lambda done: bar.update(task, completed=done)
