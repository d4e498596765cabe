"""Handling SIGTERM like SIGINT."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interrupt_on_sigterm() -> Iterator[threading.Event]:
    """Raise ``KeyboardInterrupt`` at the first SIGTERM, and set the yielded event. An existing handler is kept."""
    was_received = threading.Event()

    def raise_interrupt(*_: object) -> None:
        # A repeated SIGTERM must not interrupt the saving that the first one started.
        if not was_received.is_set():
            was_received.set()
            raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield was_received
        return
    signal.signal(signal.SIGTERM, raise_interrupt)
    try:
        yield was_received
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
