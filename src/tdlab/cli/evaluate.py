"""`tdlab evaluate`."""

from dataclasses import asdict, replace
from pathlib import Path

from tdlab.cli.options import LogOptions, Source, TableOptions, cluster, require_picture
from tdlab.cli.output import print_json, progress_bar, require_page, say
from tdlab.errors import InputError


def evaluate(
    log: Source,
    /,
    *,
    discount: float | None = None,
    discount_per: str | None = None,
    average: bool = False,
    policy: list[str] | None = None,
    baseline: str | None = None,
    by: str | None = None,
    feature_map: str | None = None,
    plot: Path | None = None,
    report: Path | None = None,
    scheduler: str | None = None,
    json: bool = False,
    columns: LogOptions = LogOptions(),
    table_format: TableOptions = TableOptions(),
) -> None:
    """Say what a new policy is worth, and whether it beats the one that wrote the log.

    Args:
        log: A table with one row a step, in any order.
        discount: How much a reward one step later counts, from 0 to 1.
        discount_per: Discount by elapsed time: the span that one discount is for, such as 30d, or a number.
        average: In place of a discount, the long-run reward a step, for a log that never ends.
        policy: A file with the policy to evaluate. Repeat it, or add --policy-columns, to rank several.
        baseline: The policy to compare with, in place of the logging policy: a file, or columns such as 'q_*'.
        by: A column that is constant in each episode. Also give the answer for each of its labels, up to 30.
        feature_map: Features for the model of the --features columns, as for tdlab fit, such as tiles:tilings=4.
        plot: Also draw the estimates and intervals in this .png, .svg or .pdf file.
        report: Also write a page to hand on, in this .html file.
        scheduler: Run on the Dask scheduler at this address. Its workers read a Parquet log themselves.
        json: Print one JSON object in place of the report. Several policies come as a list under "policies".
    """
    from tdlab import evaluation

    patterns = [each for each in columns.policy_columns or () if each != baseline]
    policies = list(dict.fromkeys([*(policy or ()), *patterns]))
    if baseline is not None and "*" in baseline and not baseline.endswith(".parquet"):
        columns = replace(columns, policy_columns=[*patterns, baseline])
    if not policies:
        raise InputError("There is no policy to evaluate. Give --policy FILE, or --policy-columns 'p_*'.")
    require_picture(plot, log, *policy or (), *filter(None, [baseline]))
    require_page(report, log, *policy or (), baseline)
    with cluster(scheduler) as executor, progress_bar("Evaluating") as progress:
        ranking = evaluation.evaluate(
            log,
            policy=_by_name(policies),
            discount=discount,
            discount_per=discount_per,
            average=average,
            baseline=baseline,
            by=by,
            feature_map=feature_map,
            progress=progress,
            executor=executor,
            **columns.keywords(),
            **table_format.keywords(),
        )
    if plot is not None:
        from tdlab.plots.estimates import draw
        from tdlab.plots.saving import save

        save(draw(ranking), plot)
        say(f"Wrote {plot}")
    if report is not None:
        from tdlab.evaluation.report import layout
        from tdlab.plots.page import write_page

        write_page(report, layout(ranking), ranking)
        say(f"Wrote {report}")
    if json:
        reports = [asdict(result) for result in ranking]
        print_json({"policies": reports} if len(reports) > 1 else reports[0])
    else:
        print(ranking)


def _by_name(policies: list[str]) -> dict[str, str]:
    """A file goes by its own name, unless its folder is needed to tell it from another."""
    short = {Path(policy).name: policy for policy in policies}
    return short if len(short) == len(policies) else {policy: policy for policy in policies}
