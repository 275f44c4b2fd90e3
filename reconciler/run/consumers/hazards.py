"""Adds hazards to a plan for the downstream queries that its steps affect."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from reconciler.core.codes import Code
from reconciler.core.findings import Hazard
from reconciler.core.names import ColumnPath, TableName, show_path, show_table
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
_COLLECTION_PARTS = ("element", "key", "value")


def with_consumer_hazards(plan: Plan, project: Project) -> Plan:
    if not (project.consumers and any(map(_steps_that_affect_queries, plan.tables))):
        return plan
    from reconciler.run.consumers.survey import survey

    found = survey(project)
    tables = (replace(table, hazards=(*table.hazards, *_hazards(table, found))) for table in plan.tables)
    return replace(plan, tables=tuple(tables))


def _steps_that_affect_queries(table: TablePlan) -> list[Step]:
    declared = table.declaration
    kept = {each.source for each in declared.definition.partition_by} if isinstance(declared, DeclaredTable) else set()
    return [
        step
        for step in table.steps
        if isinstance(step, DropTable | RenameTable | DropColumn | RenameColumn)
        or (isinstance(step, DropPartitionField | ReplacePartitionField) and step.old.source not in kept)
    ]


def _hazards(table: TablePlan, found: "Survey") -> Iterator[Hazard]:
    steps = _steps_that_affect_queries(table)
    names = [table.name, *(step.old for step in steps if isinstance(step, RenameTable))]
    uses = [each for name in names for each in found.uses(name)]
    changed = []
    for step in steps:
        match step:
            case DropTable():
                yield from _breaks(f"{show_table(table.name)} is dropped", _table_uses(found, table.name))
            case RenameTable():
                yield from _breaks(f"{show_table(step.old)} is renamed", _uses_of_old_name(found, step.old, table.name))
            case DropColumn() | RenameColumn():
                path, fate = (step.old_path, "renamed") if isinstance(step, RenameColumn) else (step.path, "dropped")
                changed.append(show_path(path))
                readers = (each for each in uses if _touches(each[1], "column", path))
                yield from _breaks(f"{show_path(path)} is {fate}", readers)
            case DropPartitionField(old=old) | ReplacePartitionField(old=old):
                yield from _loses_pruning(table, old.source, steps, uses)
    if changed and (places := _places(each for each in uses if each[1].kind == "star")):
        yield Hazard(Code.CONSUMER_SELECTS_ALL, f"these queries pass on {', '.join(changed)} through SELECT *:{places}")
    if steps and found.unchecked:
        yield Hazard(
            Code.CONSUMER_UNCHECKED, f"these consumers could not be checked in full:{_listed(found.unchecked)}"
        )


def _table_uses(found: "Survey", name: TableName) -> Iterator[tuple[str, "Use"]]:
    return ((file, use) for file, use in found.uses(name) if use.kind == "table")


def _uses_of_old_name(found: "Survey", old: TableName, new: TableName) -> Iterator[tuple[str, "Use"]]:
    """Leave out the queries that have the new name in full. After a move to another namespace, those already work."""
    ready = {(file, use) for file, use in found.uses(new) if len(use.table) > 1}
    return (each for each in _table_uses(found, old) if each not in ready)


def _breaks(change: str, uses: Iterable[tuple[str, "Use"]]) -> Iterator[Hazard]:
    if places := _places(uses):
        yield Hazard(Code.CONSUMER_BREAKS, f"{change}, and these queries use it:{places}")


def _loses_pruning(
    table: TablePlan, column: ColumnPath, steps: list[Step], uses: list[tuple[str, "Use"]]
) -> Iterator[Hazard]:
    paths = {column, *_former_paths(column, steps)}
    if places := _places(each for each in uses if any(_touches(each[1], "filter", path) for path in paths)):
        message = f"new files are not partitioned by {show_path(column)}, which these queries filter by:{places}"
        yield Hazard(Code.CONSUMER_LOSES_PRUNING, message, table.declaration.source.line_of("partition_by"))


def _former_paths(path: ColumnPath, steps: list[Step]) -> list[ColumnPath]:
    return [step.old_path for step in steps if isinstance(step, RenameColumn) and step.path == path]


def _touches(use: "Use", kind: str, path: ColumnPath) -> bool:
    """Return whether a use of this kind involves the column. Using a struct uses its fields, and vice versa."""
    typed = [name.lower() for at, name in enumerate(path) if at in (0, len(path) - 1) or name not in _COLLECTION_PARTS]
    return use.kind == kind and all(a == b for a, b in zip(use.column, typed, strict=False))


def _places(uses: Iterable[tuple[str, "Use"]]) -> str:
    return _listed([f"{file}:{line}" for file, line in sorted({(file, use.line) for file, use in uses})])


def _listed(items: list[str]) -> str:
    more = [f"and {len(items) - _MOST_PLACES:,} more"] if len(items) > _MOST_PLACES else []
    return "".join(f"\n  {item}" for item in [*items[:_MOST_PLACES], *more])
