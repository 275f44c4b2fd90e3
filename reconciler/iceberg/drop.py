"""Drops a table, with or without its files. If the process is killed at any point, the next apply can finish."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata

from reconciler.catalogs.catalog import Catalog
from reconciler.catalogs.metadata_file import read_metadata
from reconciler.core import drop_trace, locations
from reconciler.core.drop_trace import DropTrace, Intent
from reconciler.core.errors import Conflict
from reconciler.core.names import TableName, show_table
from reconciler.core.plan import Done
from reconciler.core.properties import ORPHAN_FOLDERS, gc_enabled
from reconciler.core.questions import DropScope
from reconciler.definition.drop import how_to_register
from reconciler.definition.steps.table import DropTable
from reconciler.iceberg import foreign_metadata, neighbours
from reconciler.iceberg.commit import reload
from reconciler.iceberg.reachable import FileKind, reachable_files
from reconciler.ownership.questions import ForeignFile
from reconciler.runtime.job import Job
from reconciler.storage.deletion import Ownership, purge
from reconciler.storage.filesystem import Storage

_LEAVES, _MANIFESTS, _LISTS_AND_LOG, _CURRENT_METADATA = range(4)
_ROUND_OF = {
    FileKind.DATA: _LEAVES,
    FileKind.DELETES: _LEAVES,
    FileKind.STATISTICS: _LEAVES,
    FileKind.MANIFEST: _MANIFESTS,
}


@dataclass(frozen=True, slots=True)
class PendingDrop:
    """A table that is being dropped, whether or not the catalog still has its entry."""

    storage: Storage
    location: str
    metadata_location: str
    metadata: TableMetadata | None
    """None once the last file is gone."""
    out_of_reach: bool = False
    """True if the only credentials for its folder came with the catalog entry, which is gone."""

    @property
    def folders(self) -> tuple[str, ...]:
        return neighbours.table_folders(self.metadata) if self.metadata else (self.location,)


def earlier_drop(catalog: Catalog, name: TableName) -> DropTrace:
    return drop_trace.read_trace(catalog.namespace_properties(name[:-1]), name[-1], "iceberg")


def _pending_drop(catalog: Catalog, name: TableName, table: Table | None) -> PendingDrop:
    """Describe the table to drop. If its catalog entry is already gone, use what the interrupted drop recorded."""
    if table is not None:
        return PendingDrop(catalog.storage(table), table.location(), table.metadata_location, table.metadata)
    intent = earlier_drop(catalog, name).unfinished
    if intent is None or intent.metadata_location is None:
        raise Conflict("another apply has finished dropping the table")
    storage = catalog.storage()
    if not catalog.can_list(intent.location):
        return PendingDrop(storage, intent.location, intent.metadata_location, None, out_of_reach=True)
    try:
        metadata = read_metadata(storage, intent.metadata_location)
    except FileNotFoundError:
        metadata = None
    return PendingDrop(storage, intent.location, intent.metadata_location, metadata)


def find_foreign_metadata(
    catalog: Catalog, name: TableName, table: Table | None, folders: tuple[str, ...]
) -> tuple[ForeignFile, ...]:
    found = _pending_drop(catalog, name, table)
    if (metadata := found.metadata) is None:
        return ()

    def load() -> tuple[TableMetadata, str]:
        now = reload(catalog, table) if table else None
        return (now.metadata, now.metadata_location) if now else (metadata, found.metadata_location)

    return foreign_metadata.find_foreign_metadata(found.storage, folders, load, catalog.fingerprint)


@dataclass(slots=True)
class _DropList:
    rounds: tuple[list[str], ...] = field(default_factory=lambda: ([], [], [], []))
    """The files to delete, in order. Each goes before the file that names it, so an interrupted drop can resume."""
    size: int = 0
    borrowed: int = 0
    unrelated: list[str] = field(default_factory=list)

    @property
    def files(self) -> int:
        return sum(map(len, self.rounds))


def _list_files(table: PendingDrop) -> _DropList:
    to_delete = _DropList()
    if table.metadata is None:
        return to_delete
    own = tuple(locations.canonical(folder) + "/" for folder in table.folders)
    rounds = {}
    for each in reachable_files(table.storage, table.metadata, table.metadata_location, tolerant=True):
        place = locations.canonical(each.location)
        if place.startswith(own):
            rounds[place] = _ROUND_OF.get(each.kind, _LISTS_AND_LOG)
        elif each.kind in (FileKind.DATA, FileKind.DELETES):
            to_delete.borrowed += 1
    rounds[locations.canonical(table.metadata_location)] = _CURRENT_METADATA
    swept = tuple(f"{locations.canonical(table.location)}/{folder}/" for folder in ORPHAN_FOLDERS)
    for folder in table.folders:
        # Sorting by name deletes the oldest metadata files first, so a kill leaves no gap in the history.
        for file in sorted(table.storage.list_files(folder), key=lambda each: each.location):
            place = locations.canonical(file.location)
            if place in rounds or place.startswith(swept):
                to_delete.rounds[rounds.get(place, _LEAVES)].append(file.location)
                to_delete.size += file.size
            else:
                to_delete.unrelated.append(file.location)
    return to_delete


def scope(catalog: Catalog, name: TableName, table: Table | None) -> DropScope:
    """Count the files that dropping the table with its data would delete, and those that it would leave."""
    found = _pending_drop(catalog, name, table)
    if any(map(locations.is_store_root, found.folders)):
        return DropScope(found.folders)  # it will be blocked: do not list a whole bucket first
    if found.out_of_reach:
        return DropScope(found.folders, out_of_reach=True)
    to_delete = _list_files(found)
    by_server = table is not None and catalog.server_purges(table)
    return DropScope(
        found.folders,
        to_delete.files,
        to_delete.size,
        to_delete.borrowed,
        len(to_delete.unrelated),
        by_server=by_server,
    )


def drop_table(catalog: Catalog, name: TableName, table: Table | None, step: DropTable, job: Job) -> Done:
    if table is not None:
        planned, table = table, reload(catalog, table)
        if (table.location(), table.properties) != (planned.location(), planned.properties):
            raise Conflict("the table changed meanwhile")
    found = _pending_drop(catalog, name, table)
    # Once a server has purged the metadata, nothing says which files were the table's.
    before = _list_files(found) if step.by_server else None
    if table is not None:
        intent = Intent(step.identity, step.with_data, found.location, found.metadata_location)
        _update_trace(catalog, name, lambda properties: drop_trace.begin(properties, name[-1], intent))
        catalog.drop(table, purge=step.by_server)
    if step.with_data and found.out_of_reach:
        message = f"dropped; whatever is left in {found.location} stays, since no credentials open it"
    elif step.with_data:
        to_delete = before or _list_files(found)
        owner = Ownership(found.folders, gc_enabled=found.metadata is None or gc_enabled(found.metadata.properties))
        message = purge(found.storage, name, to_delete.rounds, to_delete.size, owner, job)
    else:
        message = f"dropped, with its files kept; {how_to_register(show_table(name), found.metadata_location)}"
    _update_trace(catalog, name, lambda properties: drop_trace.finish(properties, name[-1], step.identity))
    return Done(message)


def forget_drop(catalog: Catalog, name: TableName) -> None:
    """Remove the namespace's record of an earlier drop of a table with this name."""
    _update_trace(catalog, name, lambda properties: ({}, drop_trace.forget(properties, name[-1])))


def _update_trace(catalog: Catalog, name: TableName, edit: Callable[[dict[str, str]], drop_trace.Edit]) -> None:
    if catalog.keeps_namespace_properties:
        updates, removals = edit(catalog.namespace_properties(name[:-1]))
        if updates or removals:
            catalog.update_namespace(name[:-1], updates, removals)
