"""Keep other threads, and Ctrl-C, from coming in halfway through a change."""

import _thread
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import FrameType


class Turns:
    """Holds a lock. A copy, or a pickle, gets one of its own."""

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[type["Turns"], tuple[()]]:
        return Turns, ()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the block has ended."""
    heard: list[Callable[[], object]] = []
    try:
        with _passing_ctrl_c_to(heard.append):
            yield
    finally:
        for react in heard:
            react()


@contextmanager
def repeating_lost_interrupts() -> Iterator[None]:
    """Python prints and then drops a Ctrl-C that lands in a finalizer or a compiler's callback. Send it again."""
    usual = sys.unraisablehook

    def repeat(lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(0.05, _thread.interrupt_main).start()
        else:
            usual(lost)

    sys.unraisablehook = repeat
    try:
        yield
    finally:
        sys.unraisablehook = usual


@contextmanager
def stopping_like_ctrl_c() -> Iterator[list[int]]:
    """SIGTERM and SIGHUP unwind the program as Ctrl-C does, so that it tidies up. Yields those that were heard."""
    heard: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        heard.append(number)
        signal.signal(number, signal.SIG_DFL)
        usual = signal.getsignal(signal.SIGINT)
        (usual if callable(usual) else signal.default_int_handler)(number, frame)

    def ignore_ctrl_c(number: int, frame: FrameType | None) -> None:
        if number != signal.SIGINT:
            raise KeyboardInterrupt

    numbers = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    in_main = threading.current_thread() is threading.main_thread()
    numbers = [each for each in numbers if in_main and signal.getsignal(each) == signal.SIG_DFL]
    # A shell's background job ignores SIGINT, but the other guards hear these signals only through its handler.
    is_ignored = bool(numbers) and signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    if is_ignored:
        signal.signal(signal.SIGINT, ignore_ctrl_c)
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield heard
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if is_ignored:
            signal.signal(signal.SIGINT, signal.SIG_IGN)


def cancelling(cancel: Callable[[], object]) -> AbstractContextManager[None]:
    """If Ctrl-C stops the block, call `cancel` first: it may be waiting for threads that don't hear."""

    def relay(react: Callable[[], object]) -> None:
        try:
            react()
        except BaseException:
            cancel()
            raise

    return _passing_ctrl_c_to(relay)


@contextmanager
def _passing_ctrl_c_to(receiver: Callable[[Callable[[], object]], None]) -> Iterator[None]:
    """`receiver` is given the usual reaction, to call or not. Only the main thread ever hears Ctrl-C."""
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda number, frame: receiver(partial(usual, number, frame)))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
