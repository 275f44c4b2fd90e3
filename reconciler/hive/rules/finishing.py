"""What an earlier run has left open on a Hive table, and how much of that may be finished."""

from dataclasses import dataclass, field

from reconciler.core import locations
from reconciler.core.codes import Code
from reconciler.core.findings import Block, Findings, Hazard
from reconciler.core.units import some
from reconciler.hive.rules.expiry import expired_now
from reconciler.hive.rules.guards import sharing_findings
from reconciler.hive.rules.questions import Leftovers, OpenRuns, Partition, Partitions
from reconciler.maintenance.finishing import FinishCompaction
from reconciler.maintenance.retention import gc_disabled
from reconciler.maintenance.situation import Situation
from reconciler.ownership.folders import outside_partitions_blocks


@dataclass(frozen=True, slots=True)
class OpenExpiries:
    dropped: tuple[Partition, ...] = ()
    """Partitions whose entry is gone, and whose remaining files may be deleted."""
    hidden: tuple[Partition, ...] = ()
    """Partitions that the first release pointed at an empty folder, and that the policy no longer expires."""
    blocks: list[Block] = field(default_factory=list)


def review(situation: Situation) -> Findings:
    runs, expiries = situation.facts[OpenRuns()], open_expiries(situation)
    findings, staged = Findings().add(*expiries.blocks), is_staged(situation)
    if not (runs.exist or expiries.hidden or staged):
        return findings
    findings.add(FinishCompaction(swaps=runs.swaps, expiries=tuple(each.label for each in expiries.dropped)))
    if runs.swaps:
        message = (
            f"a swap of files is open in {some(list(runs.swaps))}, so queries that read there may fail until it is "
            "finished. If its run was killed, `reconcile finish` does that now"
        )
        findings.add(Hazard(Code.OPEN_SWAP, message))
    if expiries.hidden:
        message = (
            f"an earlier release began to expire {some([each.label for each in expiries.hidden])}, which the policy "
            "now keeps. Each shows its rows again, but those in files that were already deleted are gone"
        )
        findings.add(Hazard(Code.EXPIRY_REVERSED, message))
    return findings


def is_staged(situation: Situation) -> bool:
    """Whether the first release left a partition at a staged folder, or a slow writer has left files in one."""
    found = situation.facts[Partitions()]
    return any(each.is_away for each in found) or situation.facts[Leftovers(tuple(each.home for each in found))]


def open_expiries(situation: Situation) -> OpenExpiries:
    """An expiry that has dropped its entry is finished whatever the policy now says, but not past the other guards."""
    hidden = [each for each in situation.facts[Partitions()] if each.is_expiring]
    due = expired_now(situation) if hidden else []
    dropped = situation.facts[OpenRuns()].expiries
    blocks = _deletion_blocks(dropped, situation) if dropped else []
    return OpenExpiries(() if blocks else dropped, tuple(each for each in hidden if each not in due), blocks)


def _deletion_blocks(dropped: tuple[Partition, ...], situation: Situation) -> list[Block]:
    if not situation.live.gc_enabled:
        return [gc_disabled("retention.rows")]
    table = situation.live.definition.location or ""
    outside = [each.home for each in dropped if not locations.contains(table, each.home)]
    blocks = outside_partitions_blocks("expired partitions", outside, situation.policy.allow)
    return blocks or sharing_findings(dropped, situation).blocked
