"""Defers SIGINT and SIGTERM until the current training step has ended."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class TrainingInterrupted(KeyboardInterrupt):
    """Raised after an interrupt between steps, once the checkpoint is saved."""


@contextmanager
def defer_interrupts() -> Iterator[threading.Event]:
    """Yield an event that a signal, or the caller, sets. A second signal raises `KeyboardInterrupt` immediately."""
    interrupted, has_received_signal = threading.Event(), False

    def handle_signal(*_: object) -> None:
        nonlocal has_received_signal
        if has_received_signal:
            raise KeyboardInterrupt
        has_received_signal = True
        interrupted.set()

    on_main_thread = threading.current_thread() is threading.main_thread()  # only it can handle signals
    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
        if on_main_thread
    }
    try:
        yield interrupted
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
