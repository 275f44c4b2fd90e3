"""The table that statements are written for."""

from dataclasses import dataclass

from reconciler.core.formats import FormatName
from reconciler.core.names import TableName
from reconciler.core.plan import TablePlan
from reconciler.core.sql import qualified
from reconciler.core.table import DeclaredTable, Definition

Statements = list[str]
"""Each without its semicolon. One that starts with `-- ` is a remark."""


@dataclass(frozen=True, slots=True)
class Target:
    catalog: str
    plan: TablePlan

    @property
    def format(self) -> FormatName:
        return self.plan.declaration.format

    @property
    def declared(self) -> Definition:
        declaration = self.plan.declaration
        return declaration.definition if isinstance(declaration, DeclaredTable) else Definition()

    @property
    def name(self) -> str:
        return self.qualify(self.plan.name)

    def qualify(self, name: TableName) -> str:
        return qualified((self.catalog, *name))

    def alter(self, action: str) -> str:
        return f"ALTER TABLE {self.name} {action}"

    def ensure_namespace(self) -> Statements:
        return [
            f"CREATE NAMESPACE IF NOT EXISTS {self.qualify(self.plan.name[:depth])}"
            for depth in range(1, len(self.plan.name))
        ]


class Inexpressible(Exception):
    """Says why Spark SQL has no statement for a step."""
