"""Setup shared by all commands: UTF-8 streams, logging, signal handling and error reporting."""

import functools
import gc
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nmt.errors import UserError

Arguments = Sequence[str] | None


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM or SIGHUP, so that the stack unwinds and temporary files are removed, as on SIGINT."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def wrap_entry_point(command: Callable[[Arguments], None]) -> Callable[..., int]:
    """Return an entry point that calls `command(arguments)`, prints a `UserError`, and returns the exit status."""

    @functools.wraps(command)
    def main(arguments: Arguments = None) -> int:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        logger = logging.getLogger("nmt")
        logger.handlers = [logging.StreamHandler(sys.stderr)]
        logger.setLevel(logging.INFO)
        try:
            with _raise_on_termination():
                command(arguments)
                sys.stdout.flush()
        except BrokenPipeError:  # the reader, such as `head`, closed the pipe
            redirect_to_null(sys.stdout.fileno())
            return 141
        except (UserError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            return 1
        except Terminated as termination:
            return 128 + termination.signal_number
        except KeyboardInterrupt:
            return 130
        return 0

    return main


def redirect_to_null(descriptor: int) -> None:
    """Discard all further writes to `descriptor`, including buffered ones."""
    with Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), descriptor)


@contextmanager
def _raise_on_termination() -> Iterator[None]:
    """Raise `Terminated` on SIGTERM and SIGHUP. Signals that are ignored (nohup) or have a handler are unchanged."""
    process_id = os.getpid()

    def handle_signal(signal_number: int, _frame: object) -> None:
        if os.getpid() != process_id:  # a forked worker must not run its parent's cleanup
            signal.signal(signal_number, signal.SIG_DFL)
            signal.raise_signal(signal_number)
        elif not isinstance(sys.exception(), Terminated):  # a second signal must not abort the cleanup
            raise Terminated(signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    handled_signals = [
        signal_number
        for signal_number in signal.Signals
        if is_main_thread
        and signal_number.name in ("SIGTERM", "SIGHUP")
        and signal.getsignal(signal_number) == signal.SIG_DFL
    ]
    for signal_number in handled_signals:
        signal.signal(signal_number, handle_signal)
    try:
        yield
    finally:
        for signal_number in handled_signals:
            signal.signal(signal_number, signal.SIG_DFL)


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector, and freeze all tracked objects on exit from the block.

    Importing torch creates about a million objects, which would otherwise be scanned during import and at shutdown.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
