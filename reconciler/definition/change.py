"""What a backend needs in order to commit a definition."""

from dataclasses import dataclass

from reconciler.core.step import DefinitionStep
from reconciler.core.table import LiveTable


@dataclass(frozen=True, slots=True)
class Change:
    steps: tuple[DefinitionStep, ...]
    result: LiveTable
    """The table after the steps: its name, its whole definition with ids, its specs and its record."""
    rests_on_files: bool = False
    """The change was checked against the table's files, so it is unsafe if other files have been committed since."""
