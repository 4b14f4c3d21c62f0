"""Take a feed through a `Stream` to a writer, and stop and resume without losing or doubling a row."""

import itertools
import math
import signal
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tdlab.arrays import Floats
from tdlab.errors import InputError
from tdlab.streams import output
from tdlab.streams.clocks import Times, most_late
from tdlab.streams.feeds import Feed, FeedBatch
from tdlab.streams.predicting import PREDICTION, SURPRISE
from tdlab.streams.stream import Stream
from tdlab.tables.table import listing

_PREDICTIONS_PER_STEP = 250_000
_START_AGAIN = "Give the same input and flags as then, or remove the checkpoint to start again."


@dataclass
class Position:
    """What a checkpoint holds beside the stream's own state.

    Attributes:
        header: The columns of the output.
        timed: Whether the stream is given times.
        input_checksum: The CRC-32 of every reading and time so far.
        out_size: The bytes written to the output file, if there is one.
        out_checksum: Their CRC-32.
    """

    header: list[str]
    timed: bool
    input_checksum: int = 0
    out_size: int = 0
    out_checksum: int = 0


@dataclass
class Run:
    """One pass of a stream over a feed.

    Attributes:
        checkpoint: Saved after the first rows, then every `interval` seconds, and at the end.
        stopped_by: The number of the signal that ended the run early, if one did.
    """

    feed: Feed
    stream: Stream
    surprise: bool = False
    checkpoint: Path | None = None
    interval: float = 5.0
    stopped_by: int | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        columns = list(self.stream.columns)
        kinds = ["surprise"] * self.surprise + ["low", "high"] * bool(self.stream.bands)
        columns += [f"{column}:{kind}" for kind in kinds for column in self.stream.columns]
        columns += [f"{signal}:alarm" for signal in self.stream.signals if self.stream.alarm]
        self._position = Position([*self.feed.time_columns, *self.feed.device_columns, *columns], self.feed.timed)
        self._batches = iter(self.feed)
        self._saved_rows, self._saved_at = 0, -math.inf

    def resume(self, saved: object) -> None:
        """Carry on from the checkpoint's stream. A file's first rows are checked against it and passed over."""
        foreign = InputError(f"{self.checkpoint} is not a checkpoint of tdlab stream. Give another name.")
        if not isinstance(saved, Stream):
            raise foreign
        try:
            position = Position(**{name: each for name, each in saved.extra.items() if name != "latest"})
        except TypeError:
            raise foreign from None
        if _settings(position, saved) != _settings(self._position, self.stream):
            raise InputError(
                f"{self.checkpoint} was made with other signals, horizons or options: "
                f"its columns are {listing(position.header)}. {_START_AGAIN}"
            )
        if self.feed.count is not None and self._pass_over(saved.rows) != position.input_checksum:
            raise InputError(
                f"{self.feed.name} does not start with the {saved.rows:,} rows that {self.checkpoint} was made from. "
                + _START_AGAIN
            )
        self.stream, self._position, self._saved_rows = saved, position, saved.rows

    def finish(self, out: Path | BinaryIO | None, watch: Callable[[FeedBatch, Floats], None]) -> None:
        """Go on until the input ends or SIGINT or SIGTERM comes. `watch` sees each batch and its predictions."""
        with self._catching_signals(), self._writer(out) as writer:
            if writer and not writer.size:
                writer.write_header(self._position.header)
            file = writer if isinstance(out, Path) else None
            for batch in self._until_stopped(file):
                predictions = self._predict(batch, writer)
                watch(batch, predictions)
            if self.stopped_by and self.checkpoint is None and self.feed.count is not None:
                # Half a file's predictions must not take the place of an older output.
                raise SystemExit(128 + self.stopped_by)
            self._save(file)

    def _until_stopped(self, file: output.Writer | None) -> Iterator[FeedBatch]:
        size = max(1, _PREDICTIONS_PER_STEP // len(self.stream.columns))
        while not self.stopped_by:
            try:
                batch = next(self._batches, None)
            except InputError:
                self._save(file)
                raise
            if batch is None:
                return
            for start in range(0, len(batch), size):
                yield batch[start : start + size]
            if time.monotonic() - self._saved_at >= self.interval:
                self._save(file)

    def _predict(self, batch: FeedBatch, writer: output.Writer | None) -> Floats:
        time = Times(batch.times, batch.clocks) if self.feed.time_columns else None
        forecasts, alarms = self.stream.take(batch.readings, time, batch.devices, most_late=self._most_late())
        parts = [part for kind, part in enumerate(forecasts) if kind != SURPRISE or self.surprise] + [alarms]
        if writer:
            writer.write(batch.stamps, np.hstack([part.reshape(len(batch), -1) for part in parts if len(part)]))
        self._position.input_checksum = _checksum(batch, self._position.input_checksum)
        predictions: Floats = forecasts[PREDICTION]
        return predictions

    def _most_late(self) -> float:
        """A pipe can't be sorted, so it is never refused."""
        return math.inf if self.feed.count is None else most_late(self.feed.count) - self.stream.late

    def _save(self, file: output.Writer | None) -> None:
        """The output reaches the disk first, so a checkpoint never counts a row that the output lacks."""
        if self.checkpoint is None or self.stream.rows == self._saved_rows:
            return
        if file:
            file.sync()
        self._position.out_size, self._position.out_checksum = (file.size, file.checksum) if file else (0, 0)
        self.stream.save(self.checkpoint, extra=asdict(self._position))
        self._saved_rows, self._saved_at = self.stream.rows, time.monotonic()

    def _pass_over(self, rows: int) -> int | None:
        """The checksum of the first `rows` rows, or None if there are fewer."""
        checksum = 0
        for batch in self._batches:
            checksum = _checksum(batch[:rows], checksum)
            if len(batch) >= rows:
                self._batches = itertools.chain([batch[rows:]], self._batches)
                return checksum
            rows -= len(batch)
        return None

    def _writer(self, out: Path | BinaryIO | None) -> AbstractContextManager[output.Writer | None]:
        live, position = self.feed.count is None, self._position
        if not isinstance(out, Path):
            if position.out_size and not live:
                raise InputError(f"{self.checkpoint} was made with --out, which would now miss rows. {_START_AGAIN}")
            return nullcontext(None if out is None else output.Writer(out))
        if self.checkpoint is None:
            return output.growing(out) if live else output.whole(out)
        # A pipe may go on into a new file, as when logs are rotated.
        if not self.stream.rows or (live and not out.exists()):
            return output.continued(out, 0, 0)
        if not position.out_size:
            raise InputError(f"{self.checkpoint} was made without --out, so {out} would lack its rows. {_START_AGAIN}")
        return output.continued(out, position.out_size, position.out_checksum)

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """The first signal is noted, and acted on between batches. A second of its kind kills at once."""

        def note(number: int, frame: object) -> None:
            self.stopped_by = number
            signal.signal(number, signal.SIG_DFL)

        before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _settings(position: Position, stream: Stream) -> tuple[object, ...]:
    return position.header, position.timed, stream.inputs, stream.bands, stream.alarm


def _checksum(batch: FeedBatch, so_far: int) -> int:
    columns = [batch.times, batch.readings]
    if batch.devices is not None:
        hashes = {label: zlib.crc32(label.encode()) for label in set(batch.devices)}
        columns.append(np.fromiter(map(hashes.get, batch.devices), float, len(batch)))
    return zlib.crc32(np.column_stack(columns).tobytes(), so_far)
