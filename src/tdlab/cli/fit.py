"""`tdlab fit` and `tdlab predict`."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tdlab.cli.options import LogOptions, Source, TableOptions, cluster
from tdlab.cli.output import print_json, print_table, progress_bar, say
from tdlab.errors import InputError
from tdlab.files import require_writable
from tdlab.text import plain

if TYPE_CHECKING:
    from tdlab.fitting import Fit, ValueModel
    from tdlab.tables import Table


def fit(
    log: Source,
    /,
    *,
    discount: float,
    discount_per: str | None = None,
    method: str | None = None,
    model: str = "auto",
    policy: str | None = None,
    feature_map: str | None = None,
    out: Path | None = None,
    trace_decay: float | None = None,
    step_size: float | None = None,
    secondary_step_size: float | None = None,
    ridge: float | None = None,
    passes: int | None = None,
    scheduler: str | None = None,
    json: bool = False,
    columns: LogOptions = LogOptions(),
    table_format: TableOptions = TableOptions(),
) -> None:
    """Learn the value of each state from a log.

    Args:
        log: A table with one row a step, in any order; or with --period, one row an event.
        discount: How much a reward one step later counts, from 0 to 1.
        discount_per: Discount by elapsed time: the span that one discount is for, such as 30d, or a number.
        method: Such as lstd, td, gtd2, tdc or gradient-mc. By default lstd, or tdrc for a network.
        model: auto, which adds learnt features and the step where held-out episodes favour them; linear, which
            doesn't; or mlp for a neural network on the --features columns, which needs PyTorch.
        policy: A file with the policy to learn about. Without one, it is the policy that wrote the log.
        feature_map: Features to make from the --features columns: tiles, aggregate, one-hot, fourier, radial,
            polynomial or scale, with any settings, as in tiles:tiles=8,tilings=8. Ranges come from the log.
        out: Where to save the model, for tdlab predict.
        trace_decay: Lambda, from 0 to 1. Left out it is 0, except with --features, where lstd and mlp choose it.
        step_size: For iterative methods. Derived from the log if left out.
        secondary_step_size: For gradient-TD methods. Derived from the log if left out.
        ridge: For least squares; added to the sums.
        passes: The most passes that an iterative method may make before it has converged.
        scheduler: Run on the Dask scheduler at this address. Its workers read a Parquet log themselves.
        json: Print one JSON object in place of the report.
    """
    from tdlab import fitting

    policies = {*(columns.policy_columns or ()), policy} - {None}
    if len(policies) > 1:
        raise InputError("fit learns about one policy. Give --policy or --policy-columns, once.")
    if out is not None:
        require_writable(out, inputs=(log, policy))
    policy = next(iter(policies), None)
    settings: dict[str, Any] = {
        "trace_decay": trace_decay,
        "step_size": step_size,
        "secondary_step_size": secondary_step_size,
        "ridge": ridge,
    }
    with cluster(scheduler) as executor, progress_bar("Learning") as progress:
        result = fitting.fit(
            log,
            discount=discount,
            discount_per=discount_per,
            method=method,
            model=model,
            policy=policy,
            feature_map=feature_map,
            passes=passes,
            progress=progress,
            executor=executor,
            **settings | columns.keywords() | table_format.keywords(),
        )
    if out is not None:
        result.model.save(out)
        say(f"Wrote {out}")
    if json:
        print_json({name: value for name, value in vars(result).items() if name != "model"})
    else:
        print(plain(f"Read: {result.reading}"), end="\n\n")
        print_table(_report(result))
    if not result.settled:
        kept = "its best network so far is kept" if result.held_out else "its values are within 1% of lstd's"
        say(f"{result.method} did not converge in {result.passes:,} passes, but {kept}. Raise --passes to go on.")


def predict(
    model: Path,
    table: Source,
    /,
    *,
    until: str | None = None,
    out: Path | None = None,
    table_format: TableOptions = TableOptions(),
) -> None:
    """Add a column of values to a table, or value each episode of a table of events.

    Args:
        model: A file that tdlab fit wrote; or a policy from tdlab improve, whose choices are added in place of values.
        table: A table with the columns that described a state in the log; or of events, if fit had --period.
        until: For events, the date after which rewards count. By default it is the one that fit used.
        out: A CSV, TSV or Parquet file to write. CSV goes to standard output if left out.
    """
    from tdlab import fitting, loading, tables
    from tdlab.cli.improve import choose
    from tdlab.fitting.learnt_policy import LearntPolicy

    if out is not None:
        require_writable(out, inputs=(model, table))
    is_table = model.suffix.lower() in (".csv", ".tsv", ".parquet") and not zipfile.is_zipfile(model)
    loaded = None if is_table else loading.load(model)
    if not isinstance(loaded, fitting.ValueModel | LearntPolicy | None):
        raise InputError(
            f"{model} holds a saved {type(loaded).__name__}, which predict can't apply to a table. Give a model from "
            "tdlab fit or a policy from tdlab improve, or open this file in Python with tdlab.load."
        )
    rows = tables.read_table(table, **table_format.keywords())
    if until is not None and not getattr(loaded, "recipe", None):
        raise InputError(f"--until is for a model that was learnt from events, with --period, and {model} is none.")
    if isinstance(loaded, fitting.ValueModel):
        _write_values(loaded, rows, until, out)
    else:
        choose(model, rows, out)
    if out is not None:
        say(f"Wrote {out}")


def _write_values(values_of: "ValueModel", rows: "Table", until: str | None, out: Path | None) -> None:
    import numpy as np

    if values_of.recipe:
        outlook = values_of.outlook(rows, until)
        values = outlook.values
        outlook.write(out)
    else:
        values = values_of.predict(rows)
        rows.write_with({"value": values}, out)
    if values_of.for_table(rows) is not values_of and (counter := values_of.source.counter):
        say(f"{rows.name} has no column {counter[0]!r}, so these values are averages over the steps of an episode.")
    if unknown := np.count_nonzero(np.isnan(values)):
        say(f"{unknown:,} of {len(values):,} rows have no value: the log never had their label, text or blank.")
    maps = values_of.feature_map.walk() if values_of.feature_map else ()
    if outside := max((getattr(each, "out_of_range", 0) for each in maps), default=0):
        say(f"{outside:,} of {len(values):,} rows lie beyond the feature map's ranges, and count as the nearest edge.")


def _report(result: "Fit") -> list[tuple[str, object]]:
    method = f"{result.method}, trace decay {result.trace_decay:g}" if result.trace_decay else result.method
    lines: list[tuple[str, object]] = [("Method", method), ("Rows", f"{result.rows:,}")]
    lines += [("", f"{count:,} left out: {reason}") for reason, count in result.dropped.items()]
    lines += [
        ("Transitions", f"{result.transitions:,}"),
        ("Episodes", f"{result.episodes:,}"),
        ("Rank", f"{result.rank:,} of {result.features:,}"),
    ]
    if result.learnt_features:
        lines.append(("Features", "the columns, and boosted trees on them"))
    if result.step_column is not None:
        lines.append(("Step", f"the values depend on {result.step_column}; without it, predict averages over steps"))
    if result.hash_load is not None:
        advice = "; many tiles collide, so raise its size" if result.hash_load > 0.5 else ""
        lines.append(("Hash table", f"{result.hash_load:.0%} used{advice}"))
    if result.pooled_states:
        lines.append(("States with no data", f"{result.pooled_states:,}, each counted as an average state"))
    if result.unlogged >= 5e-4:
        lines.append(("Unlogged actions", f"{result.unlogged:.1%} of the policy's choices; logged ones stand in"))
    if result.passes > 1 or not result.settled:
        lines.append(("Passes", f"{result.passes:,} ({'converged' if result.settled else 'not converged'})"))
    if result.held_out:
        lines.append(("Held out", f"{result.held_out:,} transitions, which told the network when to stop"))
    if result.held_out_error is not None:
        lines.append(
            ("Held-out error", f"{result.held_out_error:.4g}, against {result.constant_error:.4g} for a constant")
        )
    if (error := result.projected_bellman_error) is not None:
        lines.append(("Projected Bellman error", f"{error:.3g} (shows convergence, not accuracy)"))
    lines.append(("Mean start value", "unknown" if result.mean_start_value is None else result.mean_start_value))
    return lines + [("Note", note) for note in result.notes]
