"""Shows the progress of long work on stderr: as bars on a terminal, and as an occasional line in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from reconciler.cli import output
from reconciler.core.units import show_size
from reconciler.report.lines import printable
from reconciler.runtime.job import Advance, Unit

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BEFORE_A_BAR = 0.5
_SECONDS_BETWEEN_LOG_LINES = 30


def _figures(done: int, total: int, unit: Unit, seconds: float) -> str:
    rate = done / seconds
    left = f", {timedelta(seconds=round(max(total - done, 0) / rate))} left" if rate else ""
    if unit == "bytes":
        return f"{show_size(done)} of {show_size(total)}, {show_size(rate)}/s{left}"
    return f"{done:,} of {total:,} {unit}, {rate:,.0f}/s{left}"


class ProgressDisplay:
    """Implements `Progress`. Several tables may report to it at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bars: Progress | None = None

    @contextmanager
    def __call__(self, label: str, total: int, unit: Unit) -> Iterator[Advance]:
        terminal = sys.stderr.isatty()
        started = logged = time.monotonic()
        done, bar = 0, None

        def advance(amount: int) -> None:
            nonlocal done, bar, logged
            with self._lock:
                done += amount
                now = time.monotonic()
                if terminal and now - started > _SECONDS_BEFORE_A_BAR:
                    figures = _figures(done, total, unit, now - started)
                    if bar is None:
                        bar = self._start().add_task(printable(label), total=total, figures=figures)
                    self._start().update(bar, completed=done, figures=figures)
                elif not terminal and now - logged > _SECONDS_BETWEEN_LOG_LINES:
                    logged = now
                    output.say(f"{label}: {_figures(done, total, unit, now - started)}", stderr=True)

        try:
            yield advance
        finally:
            with self._lock:
                if bar is not None and self._bars is not None:
                    self._bars.remove_task(bar)
                    if not self._bars.tasks:
                        self._bars.stop()
                        self._bars = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Take the bars off the screen while results are printed."""
        with self._lock:
            if self._bars:
                self._bars.stop()
            try:
                yield
            finally:
                if self._bars:
                    self._bars.start()

    def _start(self) -> "Progress":
        if self._bars is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            self._bars = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TextColumn("{task.fields[figures]}", markup=False),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bars.start()
        return self._bars
