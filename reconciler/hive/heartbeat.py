"""Tells other runs whether a run is still at work.

A wrong guess wastes work but loses no row, because any number of runs may follow one journal at the same time.
"""

import contextlib
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from reconciler.core.errors import ReconcileError
from reconciler.core.record import compact_json
from reconciler.storage.filesystem import Storage

_BEAT_SECONDS = 3.0
_WATCH_SECONDS = 10.0
_LAPSE_SECONDS = 600.0


class _Beat(NamedTuple):
    machine: str
    pid: int
    time: float


class Heartbeat:
    """Rewrites a small file in the run's folder until it is stopped."""

    def __init__(self, storage: Storage, run_folder: str) -> None:
        self._storage, self._location = storage, _location(run_folder)
        self._stopped = threading.Event()
        self._beat()
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)
        self._thread.start()

    def _beat(self) -> None:
        beat = {"machine": _machine(), "pid": os.getpid(), "time": time.time()}
        self._storage.write(self._location, compact_json(beat).encode())

    def _keep_beating(self) -> None:
        while not self._stopped.wait(_BEAT_SECONDS):
            with contextlib.suppress(OSError, ReconcileError):
                self._beat()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()


def state_of(storage: Storage, run_folder: str, is_urgent: Callable[[], bool]) -> Literal["working", "silent", "ended"]:
    """Say whether a run is alive. If it `is_urgent` or its last beat is very old, watch it for up to ten seconds.

    A `silent` run may have been killed on another machine, or may only be paused.
    """
    first = _read(storage, run_folder)
    if first is None or (first.machine == _machine() and not _process_exists(first.pid)):
        return "ended"
    lapsed = time.time() - first.time > _LAPSE_SECONDS
    deadline = time.monotonic() + _WATCH_SECONDS
    while lapsed or is_urgent():
        if time.monotonic() > deadline:
            return "ended" if lapsed else "silent"
        time.sleep(_WATCH_SECONDS / 40)
        if (latest := _read(storage, run_folder)) != first:
            return "working" if latest else "ended"
    return "working"


def _location(run_folder: str) -> str:
    return f"{run_folder}/heartbeat"


def _read(storage: Storage, run_folder: str) -> _Beat | None:
    try:
        beat = json.loads(storage.read(_location(run_folder)))
        return _Beat(beat["machine"], int(beat["pid"]), float(beat["time"]))
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):  # it may be half written, so it counts as old and is watched
        return _Beat("", 0, 0.0)


@cache
def _machine() -> str:
    """Return a name that two processes share only if they see the same process ids, which containers do not."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


def _process_exists(pid: int) -> bool:
    try:
        if os.name == "posix":  # on Windows, signal 0 would interrupt the process
            os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
