"""What a backend needs in order to commit a definition."""

from dataclasses import dataclass

from reconciler.core.step import DefinitionStep
from reconciler.core.table import LiveTable


@dataclass(frozen=True, slots=True)
class Change:
    steps: tuple[DefinitionStep, ...]
    result: LiveTable
    """The table as the steps leave it: its name, its whole definition with ids, its specs and its record."""
    rests_on_files: bool = False
    """It is safe only for the files that the table had when it was planned."""
