"""`tdlab improve`, and `tdlab predict` with the policy that it writes."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from tdlab.cli.options import LogOptions, Source, TableOptions, cluster
from tdlab.cli.output import print_json, progress_bar, require_page, say
from tdlab.files import require_writable

if TYPE_CHECKING:
    from tdlab.tables import Table


def improve(
    log: Source,
    /,
    *,
    discount: float,
    discount_per: str | None = None,
    out: Path | None = None,
    report: Path | None = None,
    scheduler: str | None = None,
    json: bool = False,
    columns: LogOptions = LogOptions(),
    table_format: TableOptions = TableOptions(),
) -> None:
    """Learn a better policy from a log, and say how much better by episodes that it was not learnt on.

    Args:
        log: A table with one row a step, in any order.
        discount: How much a reward one step later counts, from 0 to 1.
        discount_per: Discount by elapsed time: the span that one discount is for, such as 30d, or a number.
        out: Where to save the policy: .npz, or if the state is only a label, .csv, .tsv or .parquet.
        report: Also write a page to hand on, in this .html file.
        scheduler: Run on the Dask scheduler at this address. Its workers read a Parquet log themselves.
        json: Print one JSON object in place of the report.
    """
    from tdlab import improving, logs
    from tdlab.fitting.learnt_policy import is_policy_table

    require_page(report, log)
    if out is not None:
        require_writable(out, [log])
    with cluster(scheduler) as executor, progress_bar("Improving") as progress:
        reading = columns.keywords() | table_format.keywords() | {"executor": executor}
        steps = logs.as_log(log, reading, elapsed=discount_per is not None)
        if out is not None:
            is_policy_table(out, steps)
        choice = improving.improve(steps, discount=discount, discount_per=discount_per, progress=progress)
    if out is not None:
        choice.policy.save(out)
        say(f"Wrote {out}" + ", though it is not shown to be better" * (choice.evaluation.verdict != "better"))
    if report is not None:
        from tdlab.plots.page import write_page

        write_page(report, choice.sections(), [choice.evaluation, choice.rules_evaluation])
        say(f"Wrote {report}")
    if json:
        results = {name: asdict(getattr(choice, name)) for name in ("evaluation", "rules_evaluation")}
        print_json(results | {name: list(map(asdict, getattr(choice, name))) for name in ("departures", "rules")})
    else:
        print(choice)


def choose(model: Path, table: "Table", out: Path | None) -> None:
    """Add to a table the policy's likeliest action, as `choice`, and each action's chance."""
    import numpy as np

    from tdlab.fitting.learnt_policy import open_policy

    policy = open_policy(model)
    chances = policy.predict_proba(table)
    likeliest = np.where(chances.any(axis=1), np.array(policy.actions, object)[chances.argmax(axis=1)], None)
    columns = {f"chance_{action}": chances[:, at] for at, action in enumerate(policy.actions)}
    table.write_with({"choice": likeliest, **columns}, out)
    if unseen := policy.unseen(table):
        say(f"{unseen:,} of {len(chances):,} rows have a label that the policy never saw, so their choice is a guess.")
