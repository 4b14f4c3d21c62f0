"""How the time to read a table grows with its columns: `python benchmarks/reading.py`."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import tdlab as td
from tdlab.tables import read_table

ROWS = 60
WIDTHS = (1_000, 10_000)


def as_log(file: Path) -> None:
    list(td.read_log(file, features="x*").batches())


def as_table(file: Path) -> None:
    list(read_table(file).batches(numbers="x*"))


def seconds(action: Callable[[], None]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def main() -> None:
    print(f"Processor seconds for {ROWS} rows of {WIDTHS[0]:,} and {WIDTHS[1]:,} columns")
    with tempfile.TemporaryDirectory() as folder:
        for width in WIDTHS:
            cells = np.random.default_rng(0).random((ROWS, width)).round(4)
            frame = pl.DataFrame(cells, [f"x{at}" for at in range(width)], orient="row")
            frame = frame.with_columns(reward=1.0, terminated=True)
            frame.write_csv(Path(folder, f"{width}.csv"))
            frame.write_parquet(Path(folder, f"{width}.parquet"))
        for suffix in ("parquet", "csv"):
            for read in (as_table, as_log):
                narrow, wide = (seconds(partial(read, Path(folder, f"{width}.{suffix}"))) for width in WIDTHS)
                print(f"{suffix:8} {read.__name__:9} {narrow:6.2f} {wide:6.2f} {wide / narrow:5.1f} times", flush=True)


if __name__ == "__main__":
    main()
