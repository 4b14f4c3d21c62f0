"""Time things side by side."""

import time


def best_times(*jobs, repeats=7, clock=time.perf_counter):
    """Each job's least time in seconds. They take turns, so that a busy moment hurts all alike."""
    times = [[] for _ in jobs]
    for _ in range(repeats):
        for job, taken in zip(jobs, times, strict=True):
            start = clock()
            job()
            taken.append(clock() - start)
    return [min(taken) for taken in times]


def print_table(header, rows, title=""):
    print(f"### {title}\n\n" if title else "", end="")
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for row in rows:
        print(
            "|",
            " | ".join(f"{cell:,.3g}" if isinstance(cell, float) and cell < 999 else _whole(cell) for cell in row),
            "|",
            flush=True,
        )
    print()


def _whole(cell):
    return f"{cell:,.0f}" if isinstance(cell, int | float) else cell
