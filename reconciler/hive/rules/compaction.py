"""Which files of a Hive table are rewritten, and into how many."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

from reconciler.core.codes import Code
from reconciler.core.findings import Block, Findings, Hazard
from reconciler.core.table import LiveTable
from reconciler.core.units import count, some
from reconciler.hive.rules.damage import FileCheck, folder_damage, table_damage
from reconciler.hive.rules.expiry import expired
from reconciler.hive.rules.guards import sharing_findings
from reconciler.hive.rules.questions import (
    NULL_PARTITION,
    File,
    Footer,
    Footers,
    Listing,
    Listings,
    OpenRuns,
    Partition,
    Partitions,
)
from reconciler.maintenance.compaction.selector import SelectableField, select_partitions
from reconciler.maintenance.compaction.sizing import (
    expected_files,
    is_oversized,
    is_small,
    share_files,
    target_size,
    worth_merging,
)
from reconciler.maintenance.compaction.step import Compact
from reconciler.maintenance.rows.step import ExpireRows
from reconciler.maintenance.task import RuleContext

QUIET_TIME = timedelta(hours=1)
"""A `files` policy compacts a partition only when nothing has been written to it for this long."""


_Chosen = dict[Partition, tuple[File, ...]]


@dataclass(frozen=True, slots=True)
class PartitionRewrite:
    partition: Partition
    files: tuple[File, ...]
    footers: tuple[Footer, ...]
    files_out: int

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def rows(self) -> int:
        return sum(footer.rows for footer in self.footers)


@dataclass(frozen=True, slots=True)
class Work:
    rewrites: list[PartitionRewrite] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    hazards: list[Hazard] = field(default_factory=list)


def review(step: Compact, rule_context: RuleContext) -> Findings:
    step = replace(step, target_size=target_size(step.files, rule_context.live))
    work = select(step, rule_context)
    findings = Findings().add(*work.blocks, *work.hazards)
    if not work.rewrites:
        return findings
    partitioned = bool(rule_context.live.definition.partition_by)
    estimated = replace(
        step,
        engine="spark",
        engine_reason="as for every Hive table",
        predicate=some([each.partition.label for each in work.rewrites]) if partitioned else None,
        files_in=sum(len(each.files) for each in work.rewrites),
        files_out=sum(each.files_out for each in work.rewrites),
        size=sum(each.size for each in work.rewrites),
        partitions=len(work.rewrites) if partitioned else 0,
    )
    message = (
        "while a partition's files are swapped, queries that read it fail rather than count rows twice: for a moment "
        "on HDFS, and for seconds on S3. If the run is killed just then, they fail until `reconcile finish` or the "
        "next apply. A Spark session that has cached the old files' names needs REFRESH TABLE"
    )
    return findings.add(estimated, Hazard(Code.QUERIES_MAY_FAIL, message))


def select(step: Compact, rule_context: RuleContext) -> Work:
    """Choose the files to rewrite. A partition that a rewrite would damage is refused, and the others go ahead."""
    live, facts = rule_context.live, rule_context.facts
    refusal = table_damage(rule_context)
    if refusal and step.on_demand:
        return Work(blocks=[_refused("the table", refusal, step)])
    scope = _scope(step, rule_context)
    if isinstance(scope, Block):
        return Work(blocks=[scope])
    listings = facts[Listings(tuple(each.location for each in scope))]
    if facts[OpenRuns()].exist:  # a fenced folder may hold rows twice, so it is looked at once its swap is closed
        scope = [each for each in scope if not listings[each.location].fence]
    chosen = {each: _worth_rewriting(listings[each.location].files, step, rule_context) for each in scope}
    if refusal and (any(chosen.values()) or any(each.subfolders for each in listings.values())):
        return Work(blocks=[_refused("the table", refusal, step)])
    refused = _unsafe_folders(chosen, listings, step, live)
    chosen = {each: files for each, files in chosen.items() if files and each not in refused}
    rewrites, unsafe_files = _plan_rewrites(chosen, step, rule_context)
    return _work(rewrites, refused | unsafe_files, step, rule_context)


def _unsafe_folders(
    chosen: _Chosen, listings: dict[str, Listing], step: Compact, live: LiveTable
) -> dict[Partition, str]:
    return {
        each: reason
        for each, files in chosen.items()
        if (files or step.on_demand or listings[each.location].fence)
        and (reason := folder_damage(each, listings[each.location], live))
    }


def _plan_rewrites(
    chosen: _Chosen, step: Compact, rule_context: RuleContext
) -> tuple[list[PartitionRewrite], dict[Partition, str]]:
    """Read the files' footers. Return the rewrites, and the reason for each partition that its files rule out."""
    wanted = tuple((each.location, file) for each, files in chosen.items() for file in files)
    footers = rule_context.facts[Footers(wanted)]
    check, rewrites, refused = FileCheck(rule_context.live), [], {}
    for partition, files in chosen.items():
        found = tuple(footers[partition.location, file] for file in files)
        if reason := check.damage(list(zip((file.name for file in files), found, strict=True))):
            refused[partition] = reason
        else:
            rewrite = PartitionRewrite(partition, files, found, 1)
            files_out = min(expected_files(rewrite.size, step.target_size), max(1, rewrite.rows))
            if step.into is not None or step.all or len(files) > 1 or files_out > 1:  # one huge row cannot be split
                rewrites.append(replace(rewrite, files_out=files_out))
    return rewrites, refused


def _work(
    rewrites: list[PartitionRewrite], refused: dict[Partition, str], step: Compact, rule_context: RuleContext
) -> Work:
    """Report the refused partitions, divide `--into` among the others, and check that their files may be deleted."""
    blocks = []
    if refused:
        first, reason = next(iter(refused.items()))
        more = f" (and {count(len(refused) - 1, 'other partition')})" if len(refused) > 1 else ""
        blocks.append(_refused(first.label + more, reason, step))
    if step.into is not None:
        shared = blocks[0] if blocks else _share(step.into, rewrites, step.all)
        if isinstance(shared, Block):
            return Work(blocks=[shared])
        rewrites = shared
    guards = _table_guards(rewrites, rule_context) if rewrites else Findings()
    return Work(blocks=blocks + guards.blocked) if guards.blocked else Work(rewrites, blocks, guards.hazards)


def _refused(what: str, reason: str, step: Compact) -> Block:
    way_out = "leave it as it is" if step.on_demand else "declare `files: off`"
    return Block(Code.REWRITE_WOULD_DAMAGE, f"{what} is not compacted: {reason}. Fix that, or {way_out}.")


def _scope(step: Compact, rule_context: RuleContext) -> Sequence[Partition] | Block:
    partitions: Sequence[Partition] = rule_context.facts[Partitions()]
    gone = {
        each for other in rule_context.pending if isinstance(other, ExpireRows) for each in expired(other, rule_context)
    }
    partitions = [each for each in partitions if each not in gone and not each.is_expiring]
    return choose_partitions(step.partition, partitions, rule_context.live)


def choose_partitions(
    selectors: Sequence[tuple[str, str]], partitions: Sequence[Partition], live: LiveTable
) -> Sequence[Partition] | Block:
    """Return the partitions that `--partition` names."""
    fields = {each.source[0].lower(): _selectable(at) for at, each in enumerate(live.definition.partition_by)}
    selected = select_partitions(selectors, partitions, fields)
    return selected if isinstance(selected, Block) else selected.items


def _selectable(position: int) -> SelectableField[Partition]:
    return SelectableField(
        values=lambda partitions: ((each, each.values[position]) for each in partitions),
        meanings=lambda text: [text, NULL_PARTITION] if text.lower() == "null" else [text],
        show=lambda value: "null" if value == NULL_PARTITION else str(value),
    )


def _worth_rewriting(files: tuple[File, ...], step: Compact, rule_context: RuleContext) -> tuple[File, ...]:
    busy_since = (rule_context.now - QUIET_TIME).timestamp() * 1000
    if not step.on_demand and any(file.modified_ms > busy_since for file in files):
        return ()
    if step.all or step.into is not None:
        return files
    target = step.target_size
    small = tuple(file for file in files if is_small(file.size, target))
    oversized = tuple(file for file in files if is_oversized(file.size, target))
    if oversized or worth_merging([file.size for file in small], target, step.files.min_files):
        return small + oversized
    return ()


def _share(into: int, rewrites: list[PartitionRewrite], all_: bool) -> list[PartitionRewrite] | Block:
    shares = share_files(into, [(each.size, each.rows) for each in rewrites])
    if isinstance(shares, Block):
        return shares
    return [
        replace(each, files_out=share)
        for each, share in zip(rewrites, shares, strict=True)
        if share and (all_ or share != len(each.files))
    ]


def _table_guards(rewrites: list[PartitionRewrite], rule_context: RuleContext) -> Findings:
    if rule_context.engines.choice == "local":
        message = "only Spark can compact a Hive table. Leave out `--engine local`."
        return Findings().add(Block(Code.HIVE_NEEDS_SPARK, message))
    return sharing_findings([each.partition for each in rewrites], rule_context)
