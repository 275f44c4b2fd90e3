"""What came of trying a definition change on a scratch copy."""

from dataclasses import dataclass
from typing import Literal

from reconciler.core.plan import TablePlan


@dataclass(frozen=True, slots=True)
class Rehearsal:
    table: TablePlan
    outcome: Literal["passed", "failed", "blocked", "skipped"]
    checks: tuple[str, ...] = ()
    """Those that passed, in order."""
    reason: str | None = None
    """Why it failed or was skipped."""


class NotRehearsable(Exception):
    """The rehearsal cannot go on, which says nothing against the change."""
