"""Makes a plan: loads each table, runs the rules, fetches the facts that they ask for, and collects the findings."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Literal, TypeVar

from reconciler.core.codes import Code
from reconciler.core.errors import ReconcileError
from reconciler.core.facts import Facts
from reconciler.core.findings import Block, Findings
from reconciler.core.names import TableName
from reconciler.core.plan import Plan, TablePlan
from reconciler.core.policy import Policy
from reconciler.core.record import Record
from reconciler.core.step import MaintenanceStep
from reconciler.core.table import Declaration, DeclaredDrop, DeclaredTable, Definition, LiveTable
from reconciler.definition.hazards import definition_hazards, inherited_deletions
from reconciler.definition.identity import identify, is_leaving, rename_pending, successor
from reconciler.definition.outline import outline
from reconciler.definition.steps.table import RenameTable
from reconciler.formats import FORMATS
from reconciler.maintenance.finishing import FinishCompaction, only_finishes
from reconciler.maintenance.permitted import casts_doubt, permitted_policy, stopped
from reconciler.maintenance.rule_context import RuleContext
from reconciler.maintenance.tasks import TASKS
from reconciler.run.checkout import Checkout, with_commit
from reconciler.run.lookalikes import Lookalikes
from reconciler.run.session import Session, explain
from reconciler.runtime.job import Progress, no_progress
from reconciler.runtime.threads import workers

log = logging.getLogger(__name__)
T = TypeVar("T")
Only = Literal["definition", "maintenance"] | None


def make_plan(
    session: Session,
    declarations: Sequence[Declaration],
    *,
    only: Only = None,
    jobs: int | None = None,
    progress: Progress = no_progress,
) -> Plan:
    """Plan `declarations`, some or all of the project's. One table's failure is that table's alone."""
    address = session.address  # a catalog that cannot be reached is one error, not one per table
    checkout = None if session.is_offline else Checkout(session)
    planner = _Planner(session, only, datetime.now(UTC), _claims(session.project.declarations), checkout)
    whole = len(declarations) == len(session.project.declarations)
    threads = jobs or max(session.backend(format_).concurrency for format_ in session.formats)
    with workers(threads) as pool:
        counting = pool.submit(_count_unmanaged, session) if whole else None
        with progress("planning", len(declarations), "tables") as advance:
            tables = []
            for table in pool.map(planner.plan, declarations):
                tables.append(table)
                advance(1)
        unmanaged = counting.result() if counting else None
        if unmanaged and only != "definition":
            tables += _finish_undeclared(session)

    renamed = {step.old for table in tables for step in table.steps if isinstance(step, RenameTable)}
    tables = [
        TablePlan(table.declaration, table.name, blocked=(rename_pending(planner.claims[table.name].name),))
        if table.name in planner.displaced - renamed
        else table
        for table in tables
    ]
    environment = session.project.environment
    return Plan(
        environment.name,
        address,
        environment.catalog_name,
        tuple(sorted((table for table in tables if not table.is_quiet), key=lambda table: table.name)),
        up_to_date=sum(map(_is_up_to_date, tables)),
        unmanaged=unmanaged,
        maintenance_only=only == "maintenance",
    )


def plan_step(session: Session, name: TableName, step: MaintenanceStep) -> Plan:
    """A plan of one maintenance step on a live table, declared or not."""
    live = session.find(name)
    declared = next((each for each in session.project.declarations if each.name == name), None)
    declaration = declared or DeclaredTable(name, live.definition, live.format, foreign_definition=True)
    facts = Facts()
    policy, _ = session.settle(live.format, name, live, facts, partial(permitted_policy, declared, live, facts))
    rule_context = RuleContext(live, policy, facts, datetime.now(UTC), session.engines)
    findings = session.settle(
        live.format, name, live, rule_context.facts, partial(FORMATS[live.format].plan_maintenance, step, rule_context)
    )
    table = _table_plan(declaration, name, findings, outline(declaration, live, maintenance_only=True))
    environment = session.project.environment
    tables = () if table.is_quiet else (table,)
    up_to_date = int(not (table.steps or table.blocked))
    return Plan(environment.name, session.address, environment.catalog_name, tables, up_to_date, maintenance_only=True)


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


def recorded_policy(live: LiveTable) -> Policy:
    return live.record.policy if live.record else Policy()


def _is_up_to_date(table: TablePlan) -> bool:
    return not (
        table.steps
        or table.blocked
        or table.error
        or any(each.code == Code.MAINTENANCE_STOPPED for each in table.hazards)
    )


def _claims(declarations: Sequence[Declaration]) -> dict[TableName, DeclaredTable]:
    """Who would take over each former name."""
    return {name: each for each in declarations if isinstance(each, DeclaredTable) for name in each.renamed_from}


def _known_names(session: Session) -> set[str]:
    declarations = session.project.declarations
    return {".".join(name).lower() for name in (*(each.name for each in declarations), *_claims(declarations))}


def _finish_undeclared(session: Session) -> list[TablePlan]:
    """`reconcile compact` works on tables with no file, so the apply after a kill has to find those too."""
    known = _known_names(session)
    names = [name for format_ in session.formats for name in session.backend(format_).unfinished()]
    undeclared = [name for name in names if ".".join(name).lower() not in known]
    return [table for name in undeclared for table in plan_step(session, name, FinishCompaction()).tables]


def _count_unmanaged(session: Session) -> int | None:
    known = _known_names(session)
    try:
        return sum(".".join(name).lower() not in known for name, _ in session.list_tables())
    except Exception as error:  # the count is a courtesy, and a role may be allowed to load tables but not to list
        log.debug("cannot count the tables with no file", exc_info=error)
        return None


def _table_plan(declaration: Declaration, name: TableName, findings: Findings, basis: dict[str, str]) -> TablePlan:
    return TablePlan(
        declaration, name, tuple(findings.steps), tuple(findings.hazards), tuple(findings.blocked), basis=basis
    )


@dataclass
class _Planner:
    session: Session
    only: Only
    now: datetime
    claims: dict[TableName, DeclaredTable]
    checkout: Checkout | None
    """None when planning against the files of a git ref."""

    def __post_init__(self) -> None:
        self.displaced: set[TableName] = set()
        """Declared names whose live table another declaration is about to rename."""
        self.lookalikes = Lookalikes(self.session)

    def plan(self, declaration: Declaration) -> TablePlan:
        try:
            live = self._identify(declaration)
            if isinstance(live, Block) and self.only == "maintenance":
                why = f"its file does not match what the catalog has under its name ({live.code})"
                return TablePlan(declaration, declaration.name, hazards=tuple(stopped(declaration, why)))
            if isinstance(live, Block):
                return TablePlan(declaration, declaration.name, blocked=(live,))
            return self._plan(declaration, live)
        except Exception as error:
            return TablePlan(declaration, declaration.name, error=explain(error))

    def _identify(self, declaration: Declaration) -> LiveTable | Block | None:
        observe = self.session.backend(declaration.format).observe
        if not is_leaving(declaration, self.claims, observe):
            return identify(declaration, observe)
        if self.only == "maintenance":
            return None
        if successor(declaration, observe):
            return rename_pending(self.claims[declaration.name].name)
        self.displaced.add(declaration.name)
        return None

    def _plan(self, declaration: Declaration, live: LiveTable | None) -> TablePlan:
        facts, record = Facts(), None
        if self.only == "maintenance":
            findings = self._only_maintain(declaration, live, facts)
        elif isinstance(declaration, DeclaredDrop):
            findings = self._settle(
                declaration, live, facts, partial(FORMATS[declaration.format].plan_drop, declaration, live, facts)
            )
            if blocks := self._out_of_date(declaration, live, findings):
                findings = Findings(blocked=blocks)
        else:
            findings, record = self._converge(declaration, live, facts)
            if record and self.checkout and (commit := self.checkout.commit_to_record(declaration, live)):
                declaration, record = with_commit(declaration, commit), replace(record, commit=commit)
        maintenance_only = self.only == "maintenance" or only_finishes(findings.steps)
        basis = outline(declaration, live, maintenance_only=maintenance_only) if findings.steps else {}
        name = live.name if live and findings.steps and maintenance_only else declaration.name
        table = _table_plan(declaration, name, findings, basis)
        return replace(table, record=record, old_record=live.record if live else None) if record else table

    def _only_maintain(self, declaration: Declaration, live: LiveTable | None, facts: Facts) -> Findings:
        if live is None:
            return Findings().add(*stopped(declaration, "the catalog has no such table"))
        policy, findings = self._settle(declaration, live, facts, partial(permitted_policy, declaration, live, facts))
        self._maintain(declaration, live, self._rule_context(live, policy, facts), findings)
        return findings

    def _out_of_date(self, declaration: Declaration, live: LiveTable | None, findings: Findings) -> list[Block]:
        return list(self.checkout.blocks(declaration, live, findings.steps)) if self.checkout else []

    def _converge(
        self, declared: DeclaredTable, live: LiveTable | None, facts: Facts
    ) -> tuple[Findings, Record | None]:
        """The definition's steps, the maintenance after them, and the record that they leave."""
        change, findings = self._settle(
            declared, live, facts, partial(FORMATS[declared.format].plan_definition, declared, live, facts)
        )
        blocks = self._out_of_date(declared, live, findings)
        if change and live is None:
            twins = self.lookalikes.review(declared, facts)
            blocks += twins.blocked
            findings.add(*twins.hazards)
        if blocks:
            change, findings = None, Findings(blocked=blocks)
        if change is None:
            if live is not None and self.only is None:
                self._maintain(declared, live, self._rule_context(live, Policy(), facts), findings)
            return findings, None
        rule_context = replace(self._rule_context(change.result, declared.policy, facts), pending=change.steps)
        hazards = partial(definition_hazards, declared, live, change, rule_context)
        findings.add(*self._settle(declared, live, facts, lambda: list(hazards())))
        if live is not None and self.only is None:
            self._maintain(declared, live, rule_context, findings)
        findings.add(*inherited_deletions(declared, findings.steps))
        return findings, change.result.record if change.steps else None

    def _maintain(
        self, declaration: Declaration, live: LiveTable, rule_context: RuleContext, findings: Findings
    ) -> None:
        format_ = FORMATS[live.format]
        for request in filter(None, (task.request(live, rule_context.policy, self.now) for task in TASKS)):
            if format_.deletes(request) and casts_doubt(findings.blocked):
                continue
            rule = partial(format_.plan_maintenance, request, replace(rule_context, pending=tuple(findings.steps)))
            try:
                found = self.session.settle(live.format, live.name, live, rule_context.facts, rule)
                if self.checkout and found.steps and format_.deletes(request):
                    block = self.checkout.maintenance_block(declaration, live, request)
                    found = Findings().add(block) if block else found
                findings.extend(found)
            except (ReconcileError, OSError) as error:
                findings.add(Block(Code.MAINTENANCE_FAILED, f"cannot {request.label}: {explain(error)}"))

    def _rule_context(self, live: LiveTable, policy: Policy, facts: Facts) -> RuleContext:
        return RuleContext(live, policy, facts, self.now, self.session.engines)

    def _settle(self, declaration: Declaration, live: LiveTable | None, facts: Facts, rule: Callable[[], T]) -> T:
        return self.session.settle(declaration.format, declaration.name, live, facts, rule)
