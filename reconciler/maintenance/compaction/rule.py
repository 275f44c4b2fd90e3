"""When a table gets a compaction step, and what the step will cost."""

from dataclasses import replace

from reconciler.core.codes import Code
from reconciler.core.findings import Block, Findings, Hazard
from reconciler.core.layout import VOID
from reconciler.core.questions import LiveFiles
from reconciler.core.table import LiveTable
from reconciler.core.units import count, show_size
from reconciler.maintenance.compaction.engine import choose_engine, spark_objection, unreadable_kinds
from reconciler.maintenance.compaction.groups import by_partition
from reconciler.maintenance.compaction.moves import files_after_move
from reconciler.maintenance.compaction.scope import covering
from reconciler.maintenance.compaction.selection import Selection, select, unreadable
from reconciler.maintenance.compaction.sizing import reachable_target, target_size
from reconciler.maintenance.compaction.step import Compact
from reconciler.maintenance.rows.step import ExpireRows
from reconciler.maintenance.rule_context import RuleContext
from reconciler.maintenance.unpublished import protect_unpublished


def review(step: Compact, rule_context: RuleContext) -> Findings:
    live, findings = rule_context.live, Findings()
    inventory = rule_context.facts[LiveFiles()]
    step = Compact(
        files=step.files,
        target_size=reachable_target(target_size(step.files, live), live),
        partition=step.partition,
        into=step.into,
        all=step.all,
        on_demand=step.on_demand,
    )
    work = select(step, live, inventory, any_format=True)
    if work.block:
        return findings.add(work.block)
    findings.add(*work.hazards)
    if work.groups:
        chosen = choose_engine(step, rule_context, work)
        if isinstance(chosen, Block):
            return findings.add(chosen)
        step = chosen
        if step.engine == "local" and unreadable_kinds(work):
            findings.add(_skipped(step, rule_context, work))
            if findings.blocked:
                return findings
            work = select(step, live, inventory)
        elif step.engine == "spark" and work.deletes:
            work = select(step, live, inventory)
    writable = not live.has_row_lineage
    if work.groups or (work.dangling and writable):
        findings.add(_estimated(step, live, work))
    elif writable and any(isinstance(pending, ExpireRows) for pending in rule_context.pending):
        findings.add(step)
    return protect_unpublished(findings, rule_context, is_routine=not step.on_demand, keeps_rows=step.engine == "local")


def _skipped(step: Compact, rule_context: RuleContext, work: Selection) -> Hazard | Block:
    files = [file for file in work.files if unreadable(file, work.deletes.get(file.path, ()))]
    amount = f"{count(len(files), 'file')} ({show_size(sum(file.size for file in files))})"
    reason = f"the local engine cannot read {unreadable_kinds(work)}, and {spark_objection(step, rule_context, work)}"
    if step.into is not None or step.all:
        return Block(Code.NOT_PARQUET, f"{amount} cannot be rewritten: {reason}")
    return Hazard(Code.FILES_SKIPPED, f"compaction skips {amount}: {reason}")


def _estimated(step: Compact, live: LiveTable, work: Selection) -> Compact:
    files = work.files
    partitioned = any(field.transform != VOID for spec in live.specs for field in spec.fields)
    moved = [partition for group in work.groups if group.moves for partition in by_partition(group.files)]
    staying = [group for group in work.groups if not group.moves]
    return replace(
        step,
        # Spark moves every file only if it is told to rewrite all, so its scope is then kept narrow.
        predicate=work.scope.predicate or (covering(live, files) if moved else None),
        files_in=len(files),
        files_out=sum(group.files_out(step.target_size) for group in staying)
        + files_after_move(live, moved, step.target_size),
        size=sum(group.size for group in work.groups),
        partitions=len(staying) + len(moved) if partitioned else 0,
        delete_files=work.delete_files(files) if files else work.dangling,
        moved_size=sum(group.size for group in work.groups if group.moves),
    )
