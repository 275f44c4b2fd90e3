"""Expires snapshots: commit, load again, and only then work out which files nothing kept reaches."""

from collections.abc import Set
from dataclasses import dataclass, field

from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import (
    AssertDefaultSpecId,
    RemovePartitionSpecsUpdate,
    RemoveSnapshotRefUpdate,
    RemoveSnapshotsUpdate,
    TableUpdate,
)

from reconciler.errors import Conflict, ReconcileError
from reconciler.iceberg.catalog import Catalog
from reconciler.iceberg.catalog.metadata_file import read_metadata
from reconciler.iceberg.commit import Attempt, assert_refs, commit, reload
from reconciler.iceberg.manifests import read_inventory
from reconciler.iceberg.manifests.lists import read_list, read_lists
from reconciler.iceberg.neighbours import table_folders
from reconciler.iceberg.policy_check import hold_if_policy_changed
from reconciler.iceberg.reach import Reached, files_in, manifests_of, statistics_files
from reconciler.iceberg.replace import ENGINE, Rewrite, commit_rewrite
from reconciler.iceberg.retention.sweep import Spellings, sweep
from reconciler.job import Job
from reconciler.model.properties import gc_enabled
from reconciler.model.record import require_same_policy
from reconciler.model.units import count, some
from reconciler.plan.result import Done
from reconciler.plan.retention.snapshots import Freed, SpecTraces, limits_of
from reconciler.plan.retention.timeline import MAIN, Expiry, Ref, SnapshotInfo, Timeline, select
from reconciler.plan.situation import Situation
from reconciler.steps.retention import ExpireSnapshots, show_time
from reconciler.storage.filesystem import Storage

_FLINK_CHECKPOINT = "flink.max-committed-checkpoint-id"


def _summary(snapshot: Snapshot | None) -> dict[str, str]:
    return snapshot.summary.additional_properties if snapshot and snapshot.summary else {}


def _flink_checkpoint(table: Table) -> dict[str, str]:
    """The job, operator and checkpoint that Flink would now find."""
    way = timeline(table.metadata).way_to_checkpoint
    summary = _summary(table.snapshot_by_id(way[-1])) if way else {}
    return {key: value for key, value in summary.items() if key.startswith("flink.")}


def timeline(metadata: TableMetadata) -> Timeline:
    def version(snapshot: Snapshot) -> SnapshotInfo:
        summary = _summary(snapshot)
        is_ours = ENGINE.items() <= summary.items()
        return SnapshotInfo(snapshot.parent_snapshot_id, snapshot.timestamp_ms, _FLINK_CHECKPOINT in summary, is_ours)

    refs = [
        Ref(
            name,
            ref.snapshot_id,
            ref.snapshot_ref_type == "branch",
            ref.max_ref_age_ms,
            ref.max_snapshot_age_ms,
            ref.min_snapshots_to_keep,
        )
        for name, ref in metadata.refs.items()
    ]
    if MAIN not in metadata.refs and metadata.current_snapshot_id is not None:
        refs.append(Ref(MAIN, metadata.current_snapshot_id))
    log = tuple((entry.timestamp_ms, entry.snapshot_id) for entry in metadata.snapshot_log)
    return Timeline({snapshot.snapshot_id: version(snapshot) for snapshot in metadata.snapshots}, tuple(refs), log)


def current_specs(storage: Storage, table: Table) -> SpecTraces:
    listed = read_list(storage, table.current_snapshot())
    with_files = frozenset(each.partition_spec_id for each in listed if not each.is_empty)
    return SpecTraces(frozenset(each.partition_spec_id for each in listed), with_files)


@dataclass(frozen=True, slots=True)
class _Part:
    """Some of a table's snapshots."""

    snapshots: list[Snapshot]
    statistics: list[Reached]

    @classmethod
    def of(cls, metadata: TableMetadata, ids: Set[int]) -> "_Part":
        return cls([each for each in metadata.snapshots if each.snapshot_id in ids], statistics_files(metadata, ids))

    @classmethod
    def without(cls, metadata: TableMetadata, ids: Set[int]) -> "_Part":
        gone = set(statistics_files(metadata, ids))
        kept = cls.of(metadata, {each.snapshot_id for each in metadata.snapshots} - ids)
        return cls(kept.snapshots, [*kept.statistics, *(set(statistics_files(metadata)) - gone)])


def _garbage(storage: Storage, expired: _Part, kept: _Part) -> tuple[dict[str, int], frozenset[int]]:
    """The sizes of the files that only `expired` reaches, and the specs that `kept` uses.

    Holes in what has expired only leave orphans. A hole in what is kept raises.
    """
    path = Spellings(storage).path
    kept_manifests = manifests_of(storage, kept.snapshots)
    doomed = {path(each.location): (each.location, each.size or 0) for each in expired.statistics}
    manifests = {}
    for location, size, rows in read_lists(storage, expired.snapshots, tolerant=True):
        doomed[path(location)] = location, size
        manifests.update({each.manifest_path: each for each in rows})
    old = [each for location, each in manifests.items() if location not in kept_manifests]
    doomed |= {path(each.manifest_path): (each.manifest_path, each.manifest_length) for each in old}
    contents = {path(each.location): (each.location, each.size or 0) for each in files_in(storage, old, tolerant=True)}
    doomed |= contents

    lists = (snapshot.manifest_list for snapshot in kept.snapshots)
    for location in (*lists, *kept_manifests, *(each.location for each in kept.statistics)):
        doomed.pop(path(location), None)
    for file in files_in(storage, kept_manifests.values() if contents else ()):
        doomed.pop(path(file.location), None)
    return dict(doomed.values()), frozenset(each.partition_spec_id for each in kept_manifests.values())


def freed_by(storage: Storage, metadata: TableMetadata, expired: Set[int]) -> Freed:
    try:
        files, specs = _garbage(storage, _Part.of(metadata, expired), _Part.without(metadata, expired))
    except ReconcileError as error:
        return Freed(unreadable=str(error))
    spellings = Spellings(storage)
    own = spellings.owned_prefixes(metadata)
    sizes = [size for location, size in files.items() if spellings.key(location).startswith(own)]
    return Freed(len(sizes), sum(sizes), len(files) - len(sizes), specs)


@dataclass
class _Expirer:
    storage: Storage
    step: ExpireSnapshots
    base: Table
    """The table that the last attempt was built from."""
    expiry: Expiry = field(default_factory=Expiry)
    specs_of: dict[str, set[int]] = field(default_factory=dict)
    """By manifest list. A retry reads at most the lists that are new, or a streaming writer would always win."""

    def build(self, table: Table) -> Attempt:
        self.base, metadata = table, table.metadata
        self.expiry = select(timeline(metadata), limits_of(self.step, metadata.properties))
        if not self.expiry or not gc_enabled(metadata.properties):
            raise Conflict("the table's snapshots or settings changed meanwhile")
        requirements = assert_refs(table)
        updates: list[TableUpdate] = [
            RemoveSnapshotRefUpdate.model_validate({"ref-name": ref.name}) for ref in self.expiry.refs
        ]
        if self.expiry.snapshots:
            updates.append(RemoveSnapshotsUpdate.model_validate({"snapshot-ids": sorted(self.expiry.snapshots)}))
        if unused := self._unused_specs(metadata):
            requirements.append(AssertDefaultSpecId.model_validate({"default-spec-id": metadata.default_spec_id}))
            updates.append(RemovePartitionSpecsUpdate.model_validate({"spec-ids": sorted(unused)}))
        return Attempt(requirements, updates)

    def _unused_specs(self, metadata: TableMetadata) -> set[int]:
        unused = metadata.specs().keys() - {metadata.default_spec_id}
        kept = [each for each in metadata.snapshots if each.snapshot_id not in self.expiry.snapshots]
        for snapshot in kept:
            unused -= self.specs_of.get(snapshot.manifest_list, set())
        unread = [each for each in kept if each.manifest_list not in self.specs_of] if unused else []
        for location, _, rows in read_lists(self.storage, unread):
            self.specs_of[location] = {each.partition_spec_id for each in rows}
            if not (unused := unused - self.specs_of[location]):
                break
        return unused


def _check_no_ref_was_lost(storage: Storage, base: Table, after: Table, expiry: Expiry) -> None:
    """No requirement can say that there is no new ref, and a REST server drops one with its snapshot."""
    log = [entry.metadata_file for entry in after.metadata.metadata_log]
    between = log[log.index(base.metadata_location) + 1 :] if base.metadata_location in log else log
    for location in between:
        try:
            refs = read_metadata(storage, location).refs
        except FileNotFoundError:
            continue
        lost = [name for name in refs.keys() - base.refs().keys() if refs[name].snapshot_id in expiry.snapshots]
        if lost:
            raise ReconcileError(
                f"{some(lost)} was created on a snapshot while that was being expired, and went with it. No file was "
                f"deleted: to get it back, register the table from {location}"
            )


def run(catalog: Catalog, step: ExpireSnapshots, situation: Situation, job: Job) -> Done:
    table: Table = situation.live.handle
    storage = catalog.storage(table)
    if step.releases_specs or step.copies_checkpoint:
        checkpoint = _flink_checkpoint if step.copies_checkpoint else None
        empty = Rewrite(read_inventory(storage, table), more_summary=checkpoint)
        why = "copy Flink's last checkpoint id" if checkpoint else "release emptied partition specs"
        table = commit_rewrite(catalog, table, empty, job.stamp, [why])
        require_same_policy(situation.live.handle.properties, table.properties)
        if not select(timeline(table.metadata), limits_of(step, table.properties)):
            return Done(f"added an empty snapshot to {why}; no snapshot is due yet")

    expirer = _Expirer(storage, step, table)
    summary = f"expire snapshots replaced before {show_time(step.cutoff)}"
    committed = commit(catalog, table, expirer.build, job.stamp, [summary])
    _check_no_ref_was_lost(storage, expirer.base, committed, expirer.expiry)
    hold_if_policy_changed(catalog, expirer.base, committed, job.stamp)
    now = reload(catalog, committed).metadata
    gone = expirer.expiry.snapshots - {snapshot.snapshot_id for snapshot in now.snapshots}
    files, _ = _garbage(storage, _Part.of(expirer.base.metadata, gone), _Part.without(now, frozenset()))
    outcome = sweep(storage, files, table_folders(now), now, job)
    refs = "".join(f", {ref}" for ref in expirer.expiry.refs)
    return Done(f"expired {count(len(gone), 'snapshot')}{refs}; {outcome}")
