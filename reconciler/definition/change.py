"""What a backend needs to commit a definition change, and the result of trying one on a copy of the table."""

from dataclasses import dataclass
from typing import Literal

from reconciler.core.plan import TablePlan
from reconciler.core.step import DefinitionStep
from reconciler.core.table import LiveTable


@dataclass(frozen=True, slots=True)
class Change:
    steps: tuple[DefinitionStep, ...]
    result: LiveTable
    """The table after the steps: its name, its whole definition with ids, its specs and its record."""
    depends_on_files: bool = False
    """The change was checked against the table's files, so it is unsafe if other files have been committed since."""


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
