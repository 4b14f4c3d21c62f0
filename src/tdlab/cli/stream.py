"""`tdlab stream`."""

import math
import statistics
import sys
import unicodedata
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TextIO

from tdlab.cli.options import Source, TableOptions, require_picture
from tdlab.cli.output import print_json, print_table, progress_bar, say
from tdlab.errors import InputError
from tdlab.files import require_writable
from tdlab.scratch import exclusive
from tdlab.text import plain

if TYPE_CHECKING:
    from tdlab.arrays import Floats
    from tdlab.streams import Score, Stream

_MOST_SCORES_IN_FULL = 30


def stream(
    file: Source,
    /,
    *,
    horizons: str,
    time: str | None = None,
    time_unit: Literal["ns", "us", "ms", "s", "min", "h", "d"] | None = None,
    signals: str | None = None,
    by: str | None = None,
    inputs: str | None = None,
    bands: float | None = None,
    alarm: float | None = None,
    out: Path | None = None,
    surprise: bool = False,
    plot: Path | None = None,
    json: bool = False,
    checkpoint: Path | None = None,
    checkpoint_every: float = 5.0,
    table_format: TableOptions = TableOptions(),
) -> None:
    """Predict every signal at several horizons, learning row by row.

    Args:
        file: A table with one row for each moment, in order, or - for a pipe.
        horizons: How far ahead to look: numbers of rows, such as 4,16,64, or with --time spans, such as 5min,2h.
        time: The column of times, or two that give it together, such as Date,Time.
        time_unit: The unit of a time that is a bare number, unless its name or size shows it.
        signals: Comma-separated names or globs. Every numeric column if left out.
        by: The column, or columns, that tell devices apart. Each is predicted by itself.
        inputs: Other columns, such as commands, to predict the signals from. Only --signals makes them signals.
        bands: Add a band around each prediction that holds this share of the returns, such as 0.9.
        alarm: Add an alarm for each signal, which about this share of ordinary rows may raise, such as 0.001.
        out: A CSV or TSV file for the predictions. They go to standard output if left out, except with --json.
        surprise: Add a column for each prediction, with its latest error over that error's usual size.
        plot: Also draw the latest predictions and their returns in this .png, .svg or .pdf file.
        json: Print one JSON object in place of the closing table.
        checkpoint: A file in which to save the run as it goes. If it exists, the run resumes from it.
        checkpoint_every: The seconds between saves.
    """
    import numpy as np

    from tdlab.streams import Stream
    from tdlab.streams.feeds import Feed, FeedBatch, open_rows
    from tdlab.streams.horizons import parse_horizons
    from tdlab.streams.running import Run

    spans = [horizon.name for horizon in parse_horizons(horizons) if horizon.timed]
    if spans and time is None:
        raise InputError(f"The horizon {spans[0]} needs each row's time. Name its column with --time.")
    if not checkpoint_every >= 0:
        raise InputError(f"--checkpoint-every is {checkpoint_every:g}. Give a number of seconds, 0 or more.")
    _check_outputs(file, out, plot, checkpoint)
    layout = table_format.keywords()
    cells = {name: layout.pop(name) for name in ("missing", "time_format") if name in layout}
    with exclusive(checkpoint), open_rows(file, checkpoint is not None, **layout) as rows:
        feed = Feed(rows, signals=signals, inputs=inputs, by=by, time=time, time_unit=time_unit, **cells)
        if spans and not feed.timed:
            raise InputError(
                f"{feed.name}, column {time!r} holds bare numbers. Give their unit, such as --time-unit s."
            )
        model = Stream(feed.signals, horizons, inputs=feed.inputs, bands=bands, alarm=alarm)
        run = Run(feed, model, surprise, checkpoint, checkpoint_every)
        for note in feed.notes:
            say(note)
        if checkpoint is not None and checkpoint.exists():
            from tdlab.loading import load

            run.resume(load(checkpoint))
            say(f"Resuming after row {run.stream.rows:,}.")
        if plot is not None:
            from tdlab.plots import streams as plots

            recent = plots.Recent(run.stream)
        to_stdout = out is None and not json
        with progress_bar("Predicting", shown=feed.count is not None and not to_stdout) as progress:

            def watch(batch: FeedBatch, predictions: "Floats") -> None:
                progress(run.stream.rows / (feed.count or math.inf))
                if plot is not None:
                    own = np.full(len(batch), True) if batch.devices is None else batch.devices == run.stream.devices[0]
                    recent.add(batch[own], predictions[own])

            run.finish(sys.stdout.buffer if to_stdout else out, watch)
    if late := run.stream.late:
        say(f"{late:,} of {run.stream.rows:,} rows came late, earlier than one before. Their predictions are blank.")
    _note_alike(run.stream.devices)
    if json:
        print_json(_report(run.stream))
    else:
        _print_scores(run.stream, sys.stderr if to_stdout else sys.stdout)
    if plot is not None and recent.count:
        from tdlab.plots.saving import save

        save(plots.draw(recent, run.stream, feed), plot)
        say(f"Wrote {plot}")
    elif plot is not None:
        say(f"{plot} was not drawn: there were no new rows.")
    if run.stopped_by:
        say(f"Stopped after row {run.stream.rows:,}." + (" The same command resumes it." if checkpoint else ""))
        raise SystemExit(128 + run.stopped_by)


def _check_outputs(file: str, out: Path | None, plot: Path | None, checkpoint: Path | None) -> None:
    from tdlab.streams.output import separator_for

    outputs = [path for path in (out, plot, checkpoint) if path is not None]
    for path in outputs:
        require_writable(path, inputs=[file])
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("--out, --plot and --checkpoint would overwrite each other. Give each a name of its own.")
    separator_for(out)
    require_picture(plot)


def _note_alike(devices: tuple[str, ...]) -> None:
    """Identifiers may well differ only in case, so they are never merged."""
    first: dict[str, str] = {}
    for device in devices:
        if (other := first.setdefault(unicodedata.normalize("NFKC", device).casefold().rstrip("."), device)) != device:
            say(f"The devices {other!r} and {device!r} were kept apart. If they are one, spell them alike.")
            return


def _report(stream: "Stream") -> dict[str, object]:
    scores = stream.scores()
    ratios = _ratios(scores)
    return {
        "rows": stream.rows,
        "late": stream.late,
        "devices": len(stream.devices),
        "signals": stream.signals,
        "horizons": stream.horizons,
        "mean_ratio": statistics.geometric_mean(ratios.values()) if ratios else None,
        "worst_ratio": max(ratios.values(), default=None),
        "scores": [{"column": score.column, **asdict(score), "ratio": score.ratio} for score in scores],
    }


def _ratios(scores: "list[Score]") -> dict[str, float]:
    return {score.column: ratio for score in scores if (ratio := score.ratio)}


def _print_scores(stream: "Stream", file: TextIO) -> None:
    scores, title = stream.scores(), f"RMSE against the realised return, {stream.rows:,} rows"
    title += f" of {len(stream.devices):,} devices" * (len(stream.devices) > 1)
    if len(scores) <= _MOST_SCORES_IN_FULL:
        _print_errors(scores, title, file)
    else:
        _print_ratios(scores, stream.horizons, title, file)
    if ratios := _ratios(scores):
        mean, worst = statistics.geometric_mean(ratios.values()), max(ratios, key=ratios.__getitem__)
        figures = f"geometric mean {mean:.2f}, worst {ratios[worst]:.2f} ({plain(worst)})"
        print(f"Ratio to the best baseline: {figures}. Below 1 is a gain.", file=file)
    if not all(score.count for score in scores):
        print("A prediction is scored only after readings for about ten times its horizon.", file=file)


def _print_errors(scores: "list[Score]", title: str, file: TextIO) -> None:
    def row(score: "Score") -> list[str | float]:
        errors = score.prediction, score.last_reading, score.moving_average, score.tuned_average
        return [score.signal, score.horizon, *("-" if error is None else error for error in errors), _ratio(score)]

    header = ["signal", "horizon", "prediction", "last reading", "moving average", "tuned average", "ratio"]
    print_table(map(row, scores), header, title, file)


def _print_ratios(scores: "list[Score]", horizons: tuple[str, ...], title: str, file: TextIO) -> None:
    """A row for each signal that changes, and a column for each horizon."""
    by_signal: dict[str, list[Score]] = {}
    for score in scores:
        by_signal.setdefault(score.signal, []).append(score)
    still = [name for name, own in by_signal.items() if {score.last_reading for score in own} - {None} == {0}]
    rows = ([name, *map(_ratio, own)] for name, own in by_signal.items() if name not in still)
    print_table(rows, ["signal", *horizons], f"{title}, over the best baseline's (--json has each)", file)
    if still:
        print(plain(f"Constant: {', '.join(still)}."), file=file)


def _ratio(score: "Score") -> str:
    return "-" if score.ratio is None else f"{score.ratio:.2f}"
