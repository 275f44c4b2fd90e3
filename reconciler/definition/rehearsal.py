"""The result of trying a definition change on a scratch copy of the table."""

from dataclasses import dataclass
from typing import Literal

from reconciler.core.plan import TablePlan


@dataclass(frozen=True, slots=True)
class Rehearsal:
    table: TablePlan
    outcome: Literal["passed", "failed", "blocked", "skipped"]
    checks: tuple[str, ...] = ()
    """The checks that passed, in order."""
    reason: str | None = None
    """Why it failed or was skipped."""


class NotRehearsable(Exception):
    """The rehearsal cannot be run. This does not mean that the change is unsafe."""
