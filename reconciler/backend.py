"""A format's connection to an environment. Every method may be called from several threads at once."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

from reconciler.core.facts import Answer, Question
from reconciler.core.history import Entry
from reconciler.core.names import TableName
from reconciler.core.plan import Done
from reconciler.core.step import MaintenanceStep
from reconciler.core.table import LiveTable, OtherObject
from reconciler.definition.change import Change
from reconciler.definition.steps.table import DropTable
from reconciler.maintenance.rule_context import RuleContext
from reconciler.runtime.job import Job

if TYPE_CHECKING:
    from reconciler.catalogs.catalog import Catalog


class Backend(Protocol):
    @property
    def catalog(self) -> "Catalog | None":
        """The backend's catalog client, if it has one that the survey of neighbours can share."""

    @property
    def address(self) -> str:
        """Where the catalog is, with no secret. A saved plan applies only at the same address."""

    @property
    def concurrency(self) -> int:
        """How many threads pay off when observing tables."""

    def list_tables(self) -> list[TableName]:
        """The tables of this format."""

    def unfinished(self) -> list[TableName]:
        """The tables on which a compaction has begun a switch that someone has to finish."""

    def observe(self, name: TableName) -> LiveTable | OtherObject | None:
        """None only if the catalog says that nothing has this name. A failure to load raises."""

    def answer(self, name: TableName, live: LiveTable | None, question: Question[Answer]) -> Answer:
        """Reads, and never writes. A `NeighbourQuestion` never comes here: the run's index of tables answers it."""

    def history(self, live: LiveTable) -> list[Entry]:
        """Newest first."""

    def change_definition(self, live: LiveTable | None, change: Change, job: Job) -> None:
        """Create or rename the table, and commit the rest at once. `Conflict` if it is no longer as `live` shows."""

    def rehearse(self, live: LiveTable | None, change: Change, rows: int) -> Iterator[str]:
        """Try `change` on a copy, and yield each check as it passes. `NotRehearsable` if there can be no copy."""

    def drop(self, name: TableName, live: LiveTable | None, step: DropTable, job: Job) -> Done:
        """Drop `live`, or finish the unfinished drop under `name`."""

    def maintain(self, step: MaintenanceStep, rule_context: RuleContext, job: Job) -> Done:
        """Run a step that its rule has just confirmed in `rule_context`, whose facts hold all that the rule asked.

        On `Conflict` the loop observes the table again, reruns the rule, and calls this again.
        """

    def close(self) -> None: ...
