"""Plans nothing but the end of the work that stopped runs have left open."""

from reconciler.core.errors import ReconcileError
from reconciler.core.plan import Plan, TablePlan
from reconciler.core.table import DeclaredTable, Definition
from reconciler.maintenance.finishing import FinishCompaction
from reconciler.run.planning import plan_step
from reconciler.run.session import Session, explain


def plan_finishing(session: Session) -> Plan:
    """Covers every table of the environment, declared or not. One table's failure is that table's alone."""
    tables: list[TablePlan] = []
    for format_ in session.formats:
        for name in sorted(session.backend(format_).unfinished()):
            try:
                tables += plan_step(session, name, FinishCompaction()).tables
            except (ReconcileError, OSError) as error:
                tables.append(
                    TablePlan(DeclaredTable(name, Definition(columns=()), format_), name, error=explain(error))
                )
    environment = session.project.environment
    return Plan(environment.name, session.address, environment.catalog_name, tuple(tables), maintenance_only=True)
