"""The `tdlab` command. Command modules import the library inside their functions, to keep `--help` quick."""

import io
import os
import signal
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from tdlab.cli.analyze import analyze
from tdlab.cli.evaluate import evaluate
from tdlab.cli.fit import fit, predict
from tdlab.cli.improve import improve
from tdlab.cli.output import say, say_what_the_library_logs
from tdlab.cli.reproduce import reproduce
from tdlab.cli.stream import stream
from tdlab.cli.sweep import sweep
from tdlab.cli.train import train
from tdlab.errors import NO_ROOM, DivergenceError, InputError
from tdlab.guards import repeating_lost_interrupts, stopping_like_ctrl_c
from tdlab.scratch import remove_abandoned

app = App(
    name="tdlab",
    help="Learn long-term values from experience by temporal-difference methods.",
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
app.command(evaluate)
app.command(improve)
app.command(fit)
app.command(predict)
app.command(stream)
app.command(train)
app.command(analyze)
app.command(reproduce)
app.command(sweep)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 on success, 1 if learning diverged, and 2 for bad input."""
    say_what_the_library_logs()
    remove_abandoned()
    for file in (sys.stdout, sys.stderr):
        if isinstance(file, io.TextIOWrapper):
            file.reconfigure(errors="backslashreplace")  # Its encoding may lack some of the text.
    heard: list[int] = []
    try:
        with repeating_lost_interrupts(), stopping_like_ctrl_c() as heard:
            app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        say(f"Error: {error}")
        return 2
    except KeyboardInterrupt:
        return 128 + (heard or [signal.SIGINT])[0]
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # Rich turns it into an exit with the status of divergence.
            return 141
        raise
    except BrokenPipeError:
        _discard_output()
        return 141
    except (InputError, OSError, DivergenceError) as error:
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            say(f"Error: {error.strerror}. Free some space for the output and the temporary folder, which TMPDIR sets.")
            _discard_output()
        else:
            say(f"Error: {error}")
        return 1 if isinstance(error, DivergenceError) else 2
    return 0


def _discard_output() -> None:
    """Python flushes once more on exit, which would fail again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
