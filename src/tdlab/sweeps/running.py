"""Hand a plan's jobs to an executor, and add up their scores in a fixed order."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import NamedTuple

from tdlab.parallel import Workers, cores, require_executor, threads_of
from tdlab.sweeps.blocks import CancellationToken, Scores
from tdlab.sweeps.checkpoints import Checkpoint
from tdlab.sweeps.plan import SweepPlan, run_seed
from tdlab.sweeps.totals import RunTotals

_JOBS_PER_THREAD, _JOBS_AHEAD_ELSEWHERE = 8, 256
_SECONDS_BETWEEN_REPORTS = 0.25


class _BlockRun(NamedTuple):
    block: int
    token: CancellationToken
    scores: Future[Scores]


def run(
    plan: SweepPlan,
    executor: "Workers | None",
    checkpoint: Checkpoint | None,
    progress: Callable[[float], None],
) -> list[RunTotals]:
    """Each block's totals over all the runs. Whatever stops this, the checkpoint keeps what was finished."""
    totals = [RunTotals.zero(len(block.rows), len(plan.schedule.curve_steps)) for block in plan.blocks]
    totals = checkpoint.restore(totals) if checkpoint else totals
    sizes, steps = [len(block.rows) for block in plan.blocks], plan.schedule.steps
    done, whole = sum(size * block.runs for size, block in zip(sizes, totals, strict=True)), sum(sizes) * plan.runs
    progress(done / whole)
    started = deque[_BlockRun]()
    with _executing(executor) as (pool, ahead):
        jobs = _submit(plan, [block.runs for block in totals], pool)
        try:
            started.extend(itertools.islice(jobs, ahead))
            while started:
                if not started[0].scores.done():
                    # Waking for each job would take the GIL from a worker just as it sets up its next.
                    wait([job.scores for job in itertools.islice(started, ahead // 2)], _SECONDS_BETWEEN_REPORTS)
                if started[0].scores.done():
                    block, _, scores = started.popleft()
                    totals[block] = totals[block].plus(scores.result())
                    done += sizes[block]
                    started.extend(itertools.islice(jobs, 1))
                    if checkpoint:
                        checkpoint.save_if_due(totals)
                progress(min(1.0, (done + sum(sizes[job.block] * job.token.steps for job in started) / steps) / whole))
        finally:
            for job in started:
                job.token.cancelled = True
                job.scores.cancel()
            if checkpoint:
                checkpoint.save(totals)
    return totals


def _submit(plan: SweepPlan, runs_done: list[int], pool: Executor) -> Iterator[_BlockRun]:
    for run in range(min(runs_done), plan.runs):
        seed = run_seed(plan.seed, run)
        predictions = plan.problem(seed)
        for at, block in enumerate(plan.blocks):
            if run >= runs_done[at]:
                token = CancellationToken()
                yield _BlockRun(at, token, pool.submit(block.score, predictions, seed, plan.schedule, token))


@contextmanager
def _executing(executor: "Workers | None") -> Iterator[tuple[Executor, int]]:
    """An executor, and how many jobs to have under way on it."""
    require_executor(executor)
    if executor is None:
        threads = cores()
        with ThreadPoolExecutor(threads) as pool:
            yield pool, threads * _JOBS_PER_THREAD
    elif isinstance(executor, Executor):
        yield executor, _JOBS_AHEAD_ELSEWHERE
    else:
        threads = threads_of(executor)
        dask_pool = executor.get_executor(pure=False)  # type: ignore[no-untyped-call]
        yield dask_pool, max(4, threads) * _JOBS_PER_THREAD
