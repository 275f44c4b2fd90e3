"""Timeouts, and retries with backoff."""

import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from reconciler.core.errors import ReconcileError
from reconciler.remote.properties import number

T = TypeVar("T")

_LONGEST_PAUSE = 30.0


class Transient(ReconcileError):
    """A failure that may pass: throttling, a server's error, a lost connection, a timeout."""

    def __init__(
        self, message: str, *, maybe_done: bool = True, retry_after: float = 0.0, may_last: bool = False
    ) -> None:
        super().__init__(message)
        self.maybe_done = maybe_done
        """False only if the server surely did not act on the request."""
        self.retry_after = retry_after
        self.may_last = may_last
        """A server answers so when the table itself is broken, too."""
        self.given_up = False
        """It has had its retries, so a caller's own retries do not multiply them."""


def will_pass(error: BaseException | None) -> bool:
    """Whether a failure, or one of its causes, only says that a server was busy or out of reach."""
    if isinstance(error, Transient):
        return not error.may_last
    return error is not None and (isinstance(error, TimeoutError | ConnectionError) or will_pass(error.__cause__))


@contextmanager
def before_the_write() -> Iterator[None]:
    """A failure in here cannot mean that the write which follows has landed."""
    try:
        yield
    except Transient as failure:
        failure.maybe_done = False
        raise


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    timeout: float = 60.0
    """Seconds that a server may stay silent."""
    retries: int = 5
    first_pause: float = 0.2
    connect_timeout: float = 10.0

    @classmethod
    def of(cls, settings: Mapping[str, str], service: str = "") -> "RetryPolicy":
        """PyIceberg's properties for one `service`, such as `glue.max-retries`, come before the general ones."""
        usual = cls()
        timeout = number(settings, "request-timeout", usual.timeout, 0.001)
        timeout = number(settings, f"{service}.request-timeout", timeout, 0.001)
        retries = number(settings, "request-retries", usual.retries, 0)
        return cls(
            timeout,
            int(number(settings, f"{service}.max-retries", retries, 0)),
            number(settings, "request-backoff", usual.first_pause, 0),
            number(settings, f"{service}.connect-timeout", min(timeout, usual.connect_timeout), 0.001),
        )

    def pause(self, attempt: int, at_least: float = 0.0) -> None:
        backoff = self.first_pause * 2 ** min(attempt, 20) * random.uniform(0.5, 1.0)
        time.sleep(min(max(backoff, at_least), _LONGEST_PAUSE))

    def retry(self, request: Callable[[], T], *, repeatable: bool = True) -> T:
        """A request that is not `repeatable` is sent again only if it surely had no effect."""
        attempt = 0
        while True:
            try:
                return request()
            except Transient as failure:
                failure.given_up |= attempt == self.retries
                if failure.given_up or (failure.maybe_done and not repeatable):
                    raise
                self.pause(attempt, failure.retry_after)
            attempt += 1
