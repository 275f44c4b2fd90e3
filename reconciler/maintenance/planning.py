"""The maintenance that a policy asks for, in the order in which it runs."""

from collections.abc import Sequence
from datetime import datetime

from reconciler.core.codes import Code
from reconciler.core.findings import Block, Findings
from reconciler.core.formats import FormatName
from reconciler.core.policy import Policy
from reconciler.core.record import HOLD
from reconciler.core.step import MaintenanceStep, Step
from reconciler.core.table import LiveTable
from reconciler.hive import rules as hive
from reconciler.maintenance import orphans
from reconciler.maintenance.compaction import rule as compaction
from reconciler.maintenance.compaction.step import Compact
from reconciler.maintenance.finishing import FinishCompaction
from reconciler.maintenance.orphans import RemoveOrphans
from reconciler.maintenance.retention import RetentionStep
from reconciler.maintenance.rows import rule as rows
from reconciler.maintenance.rows.step import ExpireRows
from reconciler.maintenance.situation import Situation
from reconciler.maintenance.snapshots import rule as snapshots
from reconciler.maintenance.snapshots.step import ExpireSnapshots
from reconciler.ownership.guard import may_commit

_DOUBTS = (Code.MAINTENANCE_FAILED, Code.METADATA_UNREADABLE, Code.FILES_ON_HOLD)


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
        Code.FILES_ON_HOLD,
        f"retention deletes nothing here, because in an earlier run {reason}. Once you have what you need, let "
        f"retention go on with:\n  ALTER TABLE ... UNSET TBLPROPERTIES ('{HOLD}')",
    )


def deletes(step: MaintenanceStep, format_: FormatName) -> bool:
    """Whether a step removes rows or files. Only a Hive compaction deletes the files that it replaces."""
    return isinstance(step, RetentionStep) or (isinstance(step, Compact) and format_ == "hive")


def casts_doubt(blocks: Sequence[Block]) -> bool:
    """Whether a table may not be what its metadata says, so that its later steps must delete nothing."""
    return any(block.code in _DOUBTS for block in blocks)


def only_finishes(steps: Sequence[Step]) -> bool:
    """A stopped compaction is finished whatever the table's file says, and even if it has none."""
    return all(isinstance(step, FinishCompaction) for step in steps)
