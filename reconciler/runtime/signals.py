"""Makes SIGTERM stop a run as Ctrl-C does, and keeps both from interrupting work that must finish."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_protected: set[int] = set()
"""The threads that are inside `uninterrupted`."""


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Protect a worker thread's block. After a first signal the run waits for it, and ignores further signals."""
    _protected.add(threading.get_ident())
    try:
        yield
    finally:
        _protected.discard(threading.get_ident())


def handle_stop_signals() -> None:
    """Install the handlers, once, from the main thread. A signal that was inherited as ignored stays ignored."""
    stopping = False

    def stop(*_: object) -> None:
        nonlocal stopping
        if not (stopping and _protected):
            stopping = True
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
