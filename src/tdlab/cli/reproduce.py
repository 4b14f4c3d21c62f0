"""`tdlab reproduce`."""

import dataclasses
import textwrap
import time
from pathlib import Path
from typing import TYPE_CHECKING

from tdlab.cli.options import require_picture
from tdlab.cli.output import print_json, print_table, progress_bar, say

if TYPE_CHECKING:
    from tdlab.reproduce import Comparison

_VERDICTS = {True: "yes", False: "NO", None: ""}


def reproduce(
    name: str, /, *, out: Path | None = None, runs: int | None = None, seed: int = 0, json: bool = False
) -> None:
    """Compute a published figure or study afresh, and put our numbers beside the reference ones.

    Args:
        name: Such as figure-11.5, tdrc or collision. An unknown name lists them all.
        out: The picture: a .png, .svg or .pdf file. By default NAME.png.
        runs: The number of runs to average, in place of the original's.
        seed: Decides all the runs.
        json: Print one JSON object in place of the report.
    """
    from tdlab.plots.saving import save
    from tdlab.reproduce import find, run

    name = find(name)
    out = out or Path(f"{name}.png")
    require_picture(out)
    started = time.perf_counter()
    with progress_bar(name) as progress:
        result = run(name, runs=runs, seed=seed, progress=progress)
    seconds = time.perf_counter() - started
    save(result.figure, out)
    say(f"Wrote {out}")
    if json:
        numbers = [dataclasses.asdict(each) | {"agrees": each.agrees} for each in result.comparisons]
        facts = {
            "name": name,
            "title": result.title,
            "method": result.method,
            "seed": seed,
            "picture": str(out),
        }
        print_json({**facts, "updates": result.updates, "seconds": seconds, "comparisons": numbers})
        return
    print(result.title, textwrap.fill(result.method, 100), sep="\n", end="\n\n")
    print_table(map(_row, result.comparisons), ["", "ours", "reference", "agrees", "source"])
    if result.updates:
        print(
            f"\n{result.updates:,} updates in {seconds:.1f} s: {result.updates / seconds / 1e6:,.0f} million a second."
        )


def _row(comparison: "Comparison") -> list[str]:
    ours = "diverged" if comparison.ours is None else f"{comparison.ours:.8g}"
    if comparison.standard_error:
        ours = f"{comparison.ours:#.4g} ± {comparison.standard_error:#.2g}"
    return [comparison.quantity, ours, comparison.reference or "", _VERDICTS[comparison.agrees], comparison.source]
