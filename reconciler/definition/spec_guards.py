"""Changes of partition spec that would break the table, or the jobs that write to it."""

from collections.abc import Iterator, Sequence

from reconciler.core.codes import Code
from reconciler.core.facts import Facts
from reconciler.core.findings import Block, Findings, Hazard, waiver
from reconciler.core.layout import VOID, Spec
from reconciler.core.names import show_path
from reconciler.core.questions import EqualityDeleteKeys, SpecsInUse
from reconciler.core.step import Step
from reconciler.core.table import DeclaredTable, LiveTable
from reconciler.definition.column_guards import ids_within
from reconciler.definition.steps.columns import DropColumn
from reconciler.definition.steps.layout import RemovePartitionSpec
from reconciler.maintenance.timeline import SnapshotTimeline

_UPSERT_RISK = (
    "an equality delete applies only to files of its own partition spec, so after this change an upsert would leave "
    "the old row beside the new one"
)


def remove_specs_of_dropped_columns(
    drops: list[DropColumn], specs: tuple[Spec, ...], current: Spec, facts: Facts
) -> Findings:
    """Remove the specs that use a dropped column, or block the drop while such a spec is still needed.

    Java cannot read a table that has a spec whose column is missing.
    """
    findings = Findings()
    for drop in drops:
        ids, name = ids_within(drop.column), show_path(drop.path)
        affected = [spec for spec in specs if any(each.source_id in ids for each in spec.fields)]
        if current in affected:
            message = (
                f"{name} has been a partition column, and format 1 cannot remove a partition field. Keep the column, "
                "and apply `format_version: 2` first."
            )
            findings.add(Block(Code.COLUMN_IN_PARTITION_SPEC, message))
        elif used := [spec for spec in affected if spec.id in facts[SpecsInUse()]]:
            message = (
                f"{name} cannot be dropped while a kept snapshot has files partitioned by {used[0]}. Keep the column "
                "for now, and apply the new partitioning with:\n"
                "  files: {rewrite_old_partitions: true}\n"
                "  retention: {snapshots: 7d}\n"
                "Drop it once the snapshots from before the rewrite have expired."
            )
            findings.add(Block(Code.COLUMN_IN_PARTITION_SPEC, message))
        else:
            findings.add(*(s for spec in affected if (s := RemovePartitionSpec(spec=spec)) not in findings.steps))
    return findings


def spec_change_blocks(
    declared: DeclaredTable, live: LiveTable, new: Spec, steps: Sequence[Step], facts: Facts
) -> list[Block]:
    """Return the reasons why `steps` must not make `new` the default spec."""
    blocks, line = [], declared.source.line_of("partition_by")
    if live.has_rows and any(isinstance(step, RemovePartitionSpec) and step.spec.id == live.spec_id for step in steps):
        message = (
            "a dropped column is in the current partition spec, which a running job may be writing with. If that job "
            "committed after the spec was removed, the table would be unreadable. Keep the column, apply the new "
            "partitioning, and drop the column once those jobs have finished."
        )
        blocks.append(Block(Code.COLUMN_IN_PARTITION_SPEC, message, line))
    is_waived = Code.UPSERT_REPARTITION in declared.policy.allow
    if not is_waived and _misses_deletes(declared, live, new) and _takes_upserts(declared, live, facts):
        message = (
            f"{_UPSERT_RISK}. Stop the jobs that upsert, apply with the lines below, and start the jobs again once the "
            "apply has moved every file:\n  files: {rewrite_old_partitions: true}"
        )
        blocks.append(
            Block(Code.UPSERT_REPARTITION, message + waiver(Code.UPSERT_REPARTITION, declared.policy.allow), line)
        )
    return blocks


def upsert_hazards(declared: DeclaredTable, live: LiveTable, result: LiveTable, facts: Facts) -> Iterator[Hazard]:
    """Warn about upserts if the block was waived, or if equality deletes are the only sign of them."""
    new = next(spec for spec in result.specs if spec.id == result.spec_id)
    if _misses_deletes(declared, live, new) and (_takes_upserts(declared, live, facts) or facts[EqualityDeleteKeys()]):
        message = (
            f"{_UPSERT_RISK}. Keep the jobs that upsert stopped until files.rewrite_old_partitions has moved every "
            "file."
        )
        yield Hazard(Code.UPSERT_REPARTITION, message, declared.source.line_of("partition_by"))


def _misses_deletes(declared: DeclaredTable, live: LiveTable, new: Spec) -> bool:
    """Whether equality deletes could miss existing rows after the change of spec.

    The deletes of an unpartitioned spec apply to every file. Even so, a running job still writes deletes under the old
    spec, and those miss the rows that compaction has moved.
    """
    moves_rows = bool(declared.policy.files and declared.policy.files.rewrite_old_partitions)
    is_partitioned = any(field.transform != VOID for field in new.fields)
    return live.has_rows and new.id != live.spec_id and (is_partitioned or moves_rows)


def _takes_upserts(declared: DeclaredTable, live: LiveTable, facts: Facts) -> bool:
    if any(each.definition.properties.get("write.upsert.enabled", "").lower() == "true" for each in (declared, live)):
        return True
    # Flink and Kafka Connect can also be told to upsert in their own settings.
    is_streamed = any(snapshot.markers for snapshot in facts[SnapshotTimeline()].snapshots.values())
    return is_streamed and bool(live.definition.identifier or facts[EqualityDeleteKeys()])
