"""The maintenance that a policy asks for, in the order in which it runs."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from reconciler.model.policy import Policy
from reconciler.model.record import HOLD
from reconciler.model.table import DeclaredTable, Format, LiveTable
from reconciler.plan import hive
from reconciler.plan.compaction import rule as compaction
from reconciler.plan.findings import Block, Findings, Hazard
from reconciler.plan.ownership.guard import may_commit
from reconciler.plan.retention import orphans, rows, snapshots
from reconciler.plan.situation import Situation
from reconciler.steps.base import MaintenanceStep, Step
from reconciler.steps.compaction import Compact
from reconciler.steps.hive import FinishCompaction
from reconciler.steps.retention import ExpireRows, ExpireSnapshots, RemoveOrphans, RetentionStep
from reconciler.steps.table import Adopt, CreateTable, SetPolicy

_DELETIONS: dict[str, type[Step]] = {"retention.snapshots": ExpireSnapshots, "retention.orphan_files": RemoveOrphans}
_DOUBTS = ("maintenance-failed", "metadata-unreadable", "files-on-hold")


def requests(live: LiveTable, policy: Policy, now: datetime) -> list[MaintenanceStep]:
    """Steps with their cutoffs and no estimates."""
    wanted = (
        FinishCompaction() if live.unfinished else None,
        rows.request(policy, now),
        compaction.request(policy),
        snapshots.request(policy, now),
        orphans.request(policy, now),
    )
    return [step for step in wanted if step is not None]


def review(step: MaintenanceStep, situation: Situation) -> Findings:
    """The step with its estimates if there is work for it, or why it cannot run."""
    if situation.live.hold and isinstance(step, RetentionStep):
        return Findings().add(_on_hold(situation.live.hold))
    if situation.live.format == "hive":
        return hive.review_maintenance(step, situation)
    findings = _review_iceberg(step, situation)
    blocks = may_commit(situation.live, situation.policy, situation.facts) if findings.steps else []
    return Findings(blocked=blocks) if blocks else findings


def _review_iceberg(step: MaintenanceStep, situation: Situation) -> Findings:
    match step:
        case ExpireRows():
            return rows.review(step, situation)
        case Compact():
            return compaction.review(step, situation)
        case ExpireSnapshots():
            return snapshots.review(step, situation)
        case RemoveOrphans():
            return orphans.review(step, situation)
    raise TypeError(step)


def _on_hold(reason: str) -> Block:
    return Block(
        "files-on-hold",
        f"retention deletes nothing here, because in an earlier run {reason}. Once you have what you need, let "
        f"retention go on with:\n  ALTER TABLE ... UNSET TBLPROPERTIES ('{HOLD}')",
    )


def deletes(step: MaintenanceStep, format_: Format) -> bool:
    """Whether a step removes rows or files. Only a Hive compaction deletes the files that it replaces."""
    return isinstance(step, RetentionStep) or (isinstance(step, Compact) and format_ == "hive")


def casts_doubt(blocks: Sequence[Block]) -> bool:
    """Whether a table may not be what its metadata says, so that its later steps must delete nothing."""
    return any(block.code in _DOUBTS for block in blocks)


def only_finishes(steps: Sequence[Step]) -> bool:
    """A stopped compaction is finished whatever the table's file says, and even if it has none."""
    return all(isinstance(step, FinishCompaction) for step in steps)


def inherited_deletions(declared: DeclaredTable, steps: list[Step]) -> Iterator[Hazard]:
    """A reviewer of the table's file cannot see what it inherits, so the plan names the source."""
    settings = declared.policy.settings()
    for key, kind in _DELETIONS.items():
        if key in settings and key in declared.source.inherited and any(_brings(s, key, kind) for s in steps):
            yield Hazard("inherited-deletion", f"{key}: {settings[key]} comes from {declared.source.inherited[key]}")


def _brings(step: Step, key: str, kind: type[Step]) -> bool:
    if isinstance(step, SetPolicy):
        return step.old.settings().get(key) != step.new.settings().get(key)
    return isinstance(step, CreateTable | kind) or (isinstance(step, Adopt) and step.policy is not None)
