"""Routes a maintenance step to its rule."""

from reconciler.core.findings import Findings
from reconciler.core.step import MaintenanceStep
from reconciler.hive.rules import compaction, expiry, finishing
from reconciler.maintenance.compaction.step import Compact
from reconciler.maintenance.finishing import FinishCompaction
from reconciler.maintenance.retention import gc_disabled
from reconciler.maintenance.rows.step import ExpireRows
from reconciler.maintenance.situation import Situation


def review_maintenance(step: MaintenanceStep, situation: Situation) -> Findings:
    """Whatever the step, what an earlier run left open is finished before it."""
    findings = Findings()
    if FinishCompaction() not in situation.pending:
        findings.extend(finishing.review(situation))
    match step:
        case Compact():
            findings.extend(_if_it_may_delete(compaction.review(step, situation), "files", situation))
        case ExpireRows():
            findings.extend(_if_it_may_delete(expiry.review(step, situation), "retention.rows", situation))
    return findings


def _if_it_may_delete(findings: Findings, key: str, situation: Situation) -> Findings:
    """With no snapshots to keep them, a Hive table's files go as soon as they are replaced or expired."""
    return Findings().add(gc_disabled(key)) if findings.steps and not situation.live.gc_enabled else findings
