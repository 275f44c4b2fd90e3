"""Removes the partition specs that no kept snapshot uses, and that no writer can still be writing with."""

from collections.abc import Set

from pyiceberg.table import Table
from pyiceberg.table.update import AssertDefaultSpecId, RemovePartitionSpecsUpdate

from reconciler.catalogs.catalog import Catalog
from reconciler.catalogs.metadata_file import read_documents
from reconciler.core.errors import Conflict, ReconcileError
from reconciler.core.history import RunStamp
from reconciler.iceberg.commit import Attempt, assert_refs, commit
from reconciler.iceberg.manifests.lists import read_list, read_lists
from reconciler.maintenance.snapshots.rule import SnapshotSpecs
from reconciler.storage.filesystem import Storage


def current_specs(storage: Storage, table: Table) -> SnapshotSpecs:
    """Return the specs that the current snapshot has manifests of, and those of them that still have live files."""
    listed = read_list(storage, table.current_snapshot())
    with_files = frozenset(each.partition_spec_id for each in listed if not each.is_empty)
    return SnapshotSpecs(frozenset(each.partition_spec_id for each in listed), with_files)


def specs_replaced_before(storage: Storage, table: Table, time: int) -> frozenset[int]:
    """The specs that have not been the table's default at any moment since `time`."""
    metadata = table.metadata
    replaced = metadata.specs().keys() - {metadata.default_spec_id}
    if metadata.last_updated_ms < time:
        return frozenset(replaced)
    log = metadata.metadata_log
    start = max((at for at, entry in enumerate(log) if entry.timestamp_ms < time), default=None)
    files = [entry.metadata_file for entry in log[start:]]
    defaults = [document.get("default-spec-id") for _, document in read_documents(storage, files)]
    if start is None or len(defaults) < len(files):
        # The log does not reach back that far. A spec had been replaced by then if a later one was already in use.
        earlier = [snapshot for snapshot in metadata.snapshots if snapshot.timestamp_ms < time][-1:]
        used = [row.partition_spec_id for _, _, rows in read_lists(storage, earlier, tolerant=True) for row in rows]
        replaced = {id_ for id_ in replaced if id_ < max(used, default=0)}
    return frozenset(replaced.difference(defaults))


def remove_unused_specs(catalog: Catalog, table: Table, candidates: Set[int], default: int, stamp: RunStamp) -> str:
    """Remove those of `candidates` that no snapshot uses, if the default spec is still `default`.

    It is a commit of its own, because some catalogs cannot remove specs. Return what to add to the step's result.
    """
    storage, unused, read = catalog.storage(table), set(candidates), set[str]()

    def build(current: Table) -> Attempt:
        # A retry reads only the lists that are new, or a streaming writer would always win.
        for location, _, rows in read_lists(storage, [s for s in current.snapshots() if s.manifest_list not in read]):
            read.add(location)
            unused.difference_update(row.partition_spec_id for row in rows)
        unused.intersection_update(current.specs())
        if not unused or current.metadata.default_spec_id != default:
            raise Conflict("they have been used or removed meanwhile")
        requirements = [*assert_refs(current), AssertDefaultSpecId.model_validate({"default-spec-id": default})]
        return Attempt(requirements, [RemovePartitionSpecsUpdate.model_validate({"spec-ids": sorted(unused)})])

    try:
        commit(catalog, table, build, stamp, ["expire snapshots: remove unused partition specs"])
    except ReconcileError as error:  # whether or not it landed, no file depends on it
        return f"; the unused partition specs could not be removed ({error})"
    return ""
