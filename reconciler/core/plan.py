"""A plan, and what came of applying it."""

from dataclasses import dataclass, field

from reconciler.core.findings import Block, Hazard
from reconciler.core.names import TableName
from reconciler.core.record import Record
from reconciler.core.step import Step
from reconciler.core.table import Declaration


@dataclass(frozen=True, slots=True)
class TablePlan:
    declaration: Declaration
    name: TableName
    """The declared name; for maintenance alone, the name under which the table lives."""
    steps: tuple[Step, ...] = ()
    hazards: tuple[Hazard, ...] = ()
    blocked: tuple[Block, ...] = ()
    """A blocked definition leaves no steps; a blocked maintenance step leaves the others."""
    error: str | None = None
    """Why the table could not be planned."""
    basis: dict[str, str] = field(default_factory=dict)
    """An outline of the table that the steps were planned from."""
    record: Record | None = None
    """The record that the definition steps leave, if there are any."""
    old_record: Record | None = None

    @property
    def renames(self) -> bool:
        return any(step.renames_table for step in self.steps)

    @property
    def is_quiet(self) -> bool:
        return not (self.steps or self.hazards or self.blocked or self.error)


@dataclass(frozen=True, slots=True)
class Plan:
    environment: str
    catalog: str
    """Tells this catalog from others, and holds no secret."""
    catalog_name: str
    tables: tuple[TablePlan, ...]
    """Only those with something to say, sorted by name."""
    up_to_date: int = 0
    unmanaged: int | None = None
    """Live tables with no file. None where they were not counted."""
    maintenance_only: bool = False
    base: str | None = None
    """The git ref that stood in for the catalog. Such a plan cannot be applied."""

    @property
    def has_steps(self) -> bool:
        return any(table.steps for table in self.tables)

    @property
    def has_failures(self) -> bool:
        return any(table.blocked or table.error for table in self.tables)


@dataclass(frozen=True, slots=True)
class Done:
    """What a backend reports of a step."""

    message: str
    put_off: str | None = None
    """Work that a limit left for the next run. It is no error."""


@dataclass(slots=True)
class TableResult:
    name: TableName
    done: list[Done] = field(default_factory=list)
    blocked: list[Block] = field(default_factory=list)
    """Guards that passed in the plan and failed when apply looked again."""
    errors: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return bool(self.blocked or self.errors)
