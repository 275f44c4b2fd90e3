"""Adds to a plan the queries that its steps affect."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from reconciler.core.codes import Code
from reconciler.core.findings import Hazard
from reconciler.core.names import ColumnPath, show_path, show_table
from reconciler.core.plan import Plan, TablePlan
from reconciler.core.project import Project
from reconciler.core.step import Step
from reconciler.core.table import DeclaredTable
from reconciler.definition.steps.columns import DropColumn, RenameColumn
from reconciler.definition.steps.layout import DropPartitionField, ReplacePartitionField
from reconciler.definition.steps.table import DropTable, RenameTable

if TYPE_CHECKING:
    from reconciler.run.consumers.queries import Use
    from reconciler.run.consumers.survey import Survey

_MOST_PLACES = 200
_INSIDES = ("element", "key", "value")


def with_consumer_hazards(plan: Plan, project: Project) -> Plan:
    if not (project.consumers and any(map(_telling_steps, plan.tables))):
        return plan
    from reconciler.run.consumers.survey import survey

    found = survey(project)
    tables = (replace(table, hazards=(*table.hazards, *_hazards(table, found))) for table in plan.tables)
    return replace(plan, tables=tuple(tables))


def _telling_steps(table: TablePlan) -> list[Step]:
    declared = table.declaration
    kept = {each.source for each in declared.definition.partition_by} if isinstance(declared, DeclaredTable) else set()
    return [
        step
        for step in table.steps
        if isinstance(step, DropTable | RenameTable | DropColumn | RenameColumn)
        or (isinstance(step, DropPartitionField | ReplacePartitionField) and step.old.source not in kept)
    ]


def _hazards(table: TablePlan, found: "Survey") -> Iterator[Hazard]:
    steps = _telling_steps(table)
    names = [table.name, *(step.old for step in steps if isinstance(step, RenameTable))]
    uses = [each for name in names for each in found.uses(name)]
    changed = []
    for step in steps:
        match step:
            case DropTable() | RenameTable():
                moved = isinstance(step, RenameTable)
                name, fate = (names[1], "renamed") if moved else (table.name, "dropped")
                # After a move to another namespace, a query with the new name in full is ready.
                ready = set(found.uses(table.name)) if moved else set()
                readers = (
                    (file, use)
                    for file, use in found.uses(name)
                    if use.kind == "table" and not ((file, use) in ready and len(use.table) > 1)
                )
                if places := _places(readers):
                    yield Hazard(
                        Code.CONSUMER_BREAKS, f"{show_table(name)} is {fate}, and these queries use it:{places}"
                    )
            case DropColumn() | RenameColumn():
                path, fate = (step.old_path, "renamed") if isinstance(step, RenameColumn) else (step.path, "dropped")
                changed.append(show_path(path))
                if places := _places(each for each in uses if _touches(each[1], "column", path)):
                    yield Hazard(
                        Code.CONSUMER_BREAKS, f"{show_path(path)} is {fate}, and these queries use it:{places}"
                    )
            case DropPartitionField(old=old) | ReplacePartitionField(old=old):
                paths = {old.source, *_former_paths(old.source, steps)}
                if places := _places(each for each in uses if any(_touches(each[1], "filter", p) for p in paths)):
                    message = f"new files are not partitioned by {show_path(old.source)}, which these queries filter by"
                    line = table.declaration.source.line_of("partition_by")
                    yield Hazard(Code.CONSUMER_LOSES_PRUNING, f"{message}:{places}", line)
    if changed and (places := _places(each for each in uses if each[1].kind == "star")):
        yield Hazard(Code.CONSUMER_SELECTS_ALL, f"these queries pass on {', '.join(changed)} through SELECT *:{places}")
    if steps and found.unchecked:
        yield Hazard(
            Code.CONSUMER_UNCHECKED, f"these consumers could not be checked in full:{_listed(found.unchecked)}"
        )


def _former_paths(path: ColumnPath, steps: list[Step]) -> list[ColumnPath]:
    return [step.old_path for step in steps if isinstance(step, RenameColumn) and step.path == path]


def _touches(use: "Use", kind: str, path: ColumnPath) -> bool:
    """Using a struct uses its fields, and the other way round."""
    typed = [name.lower() for at, name in enumerate(path) if at in (0, len(path) - 1) or name not in _INSIDES]
    return use.kind == kind and all(a == b for a, b in zip(use.column, typed, strict=False))


def _places(uses: Iterable[tuple[str, "Use"]]) -> str:
    return _listed([f"{file}:{line}" for file, line in sorted({(file, use.line) for file, use in uses})])


def _listed(items: list[str]) -> str:
    more = [f"and {len(items) - _MOST_PLACES:,} more"] if len(items) > _MOST_PLACES else []
    return "".join(f"\n  {item}" for item in [*items[:_MOST_PLACES], *more])
