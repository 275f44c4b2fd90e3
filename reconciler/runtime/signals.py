"""Makes SIGTERM stop a run as Ctrl-C does, and keeps both from cutting short what must be finished."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_protected: set[int] = set()
"""The threads that are inside `uninterrupted`."""


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For a worker thread. The first signal makes the run wait for its workers, and here no later one ends the wait."""
    _protected.add(threading.get_ident())
    try:
        yield
    finally:
        _protected.discard(threading.get_ident())


def handle_stop_signals() -> None:
    """Call this once, from the main thread. A signal that the parent process has us ignore stays ignored."""
    stopping = False

    def stop(*_: object) -> None:
        nonlocal stopping
        if not (stopping and _protected):
            stopping = True
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
