"""Plans against the files at a git ref, with no catalog and no credentials.

What only a catalog knows is tried both ways. A guard that blocks only at worst is reported as a hazard.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from reconciler.core import questions
from reconciler.core.codes import Code
from reconciler.core.drop_trace import DropTrace
from reconciler.core.errors import ReconcileError
from reconciler.core.facts import Answer, Answers, Question
from reconciler.core.findings import Hazard
from reconciler.core.formats import FormatName
from reconciler.core.names import TableName, show_path, show_table
from reconciler.core.plan import Plan, TablePlan
from reconciler.core.project import Project
from reconciler.core.table import Declaration, DeclaredDrop, DeclaredTable, LiveTable, OtherObject
from reconciler.core.types import resolve
from reconciler.definition.rule import as_created
from reconciler.definition.steps.columns import DropColumn
from reconciler.definition.steps.table import UnmeasuredDrop
from reconciler.formats import FORMATS
from reconciler.maintenance.policy import policy_settings
from reconciler.maintenance.timeline import SnapshotTimeline, Timeline
from reconciler.ownership import questions as ownership
from reconciler.run.baseline import Baseline
from reconciler.run.planning import make_plan
from reconciler.run.session import Session

# The context is the table as the baseline would create it. At worst it has rows, and so every spec is in use.
_ASSUMED = Answers[LiveTable | None]()
_ASSUMED.to(questions.CatalogLimits).by(lambda *_: questions.Limits())
_ASSUMED.to(questions.EarlierDrop).by(lambda *_: DropTrace())
_ASSUMED.to(questions.HoldsFiles).by(lambda *_: False)
_ASSUMED.to(questions.PastNames).by(lambda *_: {})
_ASSUMED.to(questions.BytesBySpec).by(lambda *_: {})
_ASSUMED.to(questions.EqualityDeleteKeys).by(lambda *_: frozenset())
_ASSUMED.to(questions.SpecsInUse).by(
    lambda live, _: frozenset(spec.id for spec in live.specs) if live and live.has_rows else frozenset()
)
_ASSUMED.to(questions.FilesWithout).by(
    lambda live, question: int(not live or all(id_ > live.last_column_id for id_ in question.column_ids))
)
_ASSUMED.to(ownership.Neighbours).by(lambda *_: ownership.Neighbourhood())
_ASSUMED.to(ownership.NamespaceFolderInTable).by(lambda *_: None)
_ASSUMED.to(SnapshotTimeline).by(lambda *_: Timeline())
_ASSUMED.to(questions.TakenFolder).by(lambda *_: None)


def plan_offline(project: Project, declarations: Sequence[Declaration], baseline: Baseline, ref: str) -> Plan:
    changed = [each for each in declarations if baseline.differs(each)]
    settled = {each.name: table for each in changed if (table := _without_diff(each, baseline, ref))}
    compared = [each for each in changed if each.name not in settled]
    assumed = _with_old_formats(baseline, compared)
    best, worst = (_plan(project, compared, assumed, at_worst) for at_worst in (False, True))
    at_best, at_worst = ({table.name: table for table in plan.tables} for plan in (best, worst))
    doubted = (
        _with_doubts(at_best.get(each.name, TablePlan(each, each.name)), at_worst.get(each.name), baseline)
        for each in compared
    )
    tables = [*settled.values(), *(table for table in doubted if not table.is_quiet)]
    return replace(
        best,
        tables=tuple(sorted(tables, key=lambda table: table.name)),
        up_to_date=len(declarations) - len(tables),
        unmanaged=None,
        base=ref,
    )


def _without_diff(declaration: Declaration, baseline: Baseline, ref: str) -> TablePlan | None:
    """The plan of a table that there is nothing to compare with."""
    if isinstance(declaration, DeclaredDrop):
        return TablePlan(declaration, declaration.name, (UnmeasuredDrop(with_data=declaration.with_data),))
    before = baseline.declarations.get(declaration.name)
    was_foreign = isinstance(before, DeclaredTable) and before.foreign_definition
    if file := baseline.invalid_file(declaration):
        reason = f"{file} does not validate at {ref}"
    elif was_foreign != declaration.foreign_definition and (was_foreign or not isinstance(before, DeclaredTable)):
        reason = f"its definition is not in the files at {ref}"
    else:
        return None
    settings = "".join(f"\n{key}: {value}" for key, value in policy_settings(declaration.policy).items())
    message = f"{reason}, so only a plan against the catalog can show its steps{settings and '. It asks for:'}"
    return TablePlan(declaration, declaration.name, hazards=(Hazard(Code.NEEDS_CATALOG, message + settings),))


def _plan(project: Project, declarations: Sequence[Declaration], baseline: Baseline, at_worst: bool) -> Plan:
    backends: dict[FormatName, Any] = {format_: _Files(baseline, format_, at_worst) for format_ in FORMATS}
    with Session(project, backends=backends) as session:
        return make_plan(session, declarations, only="definition")


def _with_doubts(table: TablePlan, at_worst: TablePlan | None, baseline: Baseline) -> TablePlan:
    at_worst = at_worst or table
    doubts = [
        Hazard(Code.NEEDS_CATALOG, f"blocked if the table has rows: {block.message}", block.line)
        for block in at_worst.blocked
        if block not in table.blocked
    ]
    if (before := _first_given_a_format(table.declaration, baseline)) and not table.blocked:
        message = (
            f"no `format_version` was declared for {show_table(before.name)}: "
            "a table of an earlier format is upgraded for good, and one of a later format is blocked"
        )
        doubts.append(Hazard(Code.NEEDS_CATALOG, message, table.declaration.source.key_lines.get("format_version", 0)))
    if baseline.other_catalog and table.name in baseline.declarations:
        doubts.append(
            Hazard(
                Code.NEEDS_CATALOG, "reconcile.yaml may now lead to another catalog, where this table is not as assumed"
            )
        )
    hazards = (
        *table.hazards,
        *at_worst.hazards,
        *doubts,
        *_unseen_drops(table, baseline),
        *_reverted_drops(table, baseline),
    )
    return replace(table, hazards=tuple(dict.fromkeys(hazards)))


def _first_given_a_format(now: Declaration, baseline: Baseline) -> DeclaredTable | None:
    """The table's earlier declaration, if only today's has a `format_version`."""
    if isinstance(now, DeclaredTable) and now.definition.format_version:
        for name in (*now.renamed_from, now.name):
            if isinstance(before := baseline.declarations.get(name), DeclaredTable):
                return None if before.definition.format_version else before
    return None


def _with_old_formats(baseline: Baseline, declarations: Sequence[Declaration]) -> Baseline:
    """A file with no `format_version` creates format 2, but it may have adopted a table of format 1."""
    old = {
        before.name: replace(before, definition=replace(before.definition, format_version=1))
        for now in declarations
        if isinstance(now, DeclaredTable) and now.definition.format_version == 1
        if (before := _first_given_a_format(now, baseline))
    }
    return replace(baseline, declarations=baseline.declarations | old)


def _unseen_drops(table: TablePlan, baseline: Baseline) -> Iterator[Hazard]:
    """A writer may have added a column that no file ever declared."""
    now, before = table.declaration, baseline.declarations.get(table.name)
    if isinstance(now, DeclaredTable) and not table.blocked:
        spent = before.dropped_columns if isinstance(before, DeclaredTable) else ()
        shown = {step.path[-1] for step in table.steps if isinstance(step, DropColumn)}
        for entry in now.dropped_columns:
            if entry not in spent and entry.names[-1] not in shown:
                message = f"{show_path(entry.names)} is dropped if the table has such a column"
                yield Hazard(Code.NEEDS_CATALOG, message, now.source.key_lines.get("dropped_columns", 0))


def _reverted_drops(table: TablePlan, baseline: Baseline) -> Iterator[Hazard]:
    """Only the catalog knows whether a drop in the earlier file was applied, and what `start_empty` has to hold."""
    now, before = table.declaration, baseline.declarations.get(table.name)
    if not isinstance(now, DeclaredTable) or before is None:
        return
    if isinstance(before, DeclaredDrop):
        names = [] if now.start_empty else ["the table"]
    else:
        back = (resolve(now.definition.columns, entry.names) for entry in before.dropped_columns)
        names = [show_path(found[0]) for found in back if found and found[1].start_empty is None]
    for name in names:
        message = f"{name} is declared again after a drop. If that drop was applied, this is blocked: it would be empty"
        yield Hazard(Code.NEEDS_CATALOG, message)


class _Files:
    """The reading half of a `Backend`, whose tables are as the baseline's files would create them."""

    address = "no catalog"
    concurrency = 1

    def __init__(self, baseline: Baseline, format_: FormatName, at_worst: bool) -> None:
        self._tables = {name: each for name, each in baseline.declarations.items() if isinstance(each, DeclaredTable)}
        self._format, self._at_worst = format_, at_worst
        self._assumed = Answers(_ASSUMED)
        FORMATS[format_].assume(self._assumed)

    def list_tables(self) -> list[TableName]:
        return []

    def observe(self, name: TableName) -> LiveTable | OtherObject | None:
        if (declared := self._tables.get(name)) is None:
            return None
        if declared.format != self._format:
            return OtherObject.of_format(name, declared.format)
        created = as_created(FORMATS[declared.format].align(declared, None))
        return replace(created, has_rows=self._at_worst)

    def answer(self, name: TableName, live: LiveTable | None, question: Question[Answer]) -> Answer:
        if question not in self._assumed:
            raise ReconcileError("this change cannot be planned without the catalog: leave out --base")
        return self._assumed.ask(live, question)

    def close(self) -> None:
        pass
