"""Drops a table, with or without its files, so that a kill at any point can be made good."""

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
from reconciler.core.properties import SWEPT_FOLDERS, gc_enabled
from reconciler.core.questions import DropScope
from reconciler.definition.drop import how_to_register
from reconciler.definition.steps.table import DropTable
from reconciler.iceberg import foreign_metadata, neighbours
from reconciler.iceberg.commit import reload
from reconciler.iceberg.reach import Kind, reach
from reconciler.ownership.questions import ForeignFile
from reconciler.runtime.job import Job
from reconciler.storage.deletion import Ownership
from reconciler.storage.filesystem import Storage
from reconciler.storage.purge import purge

_LEAVES, _MANIFESTS, _LISTS_AND_LOG, _CURRENT_METADATA = range(4)
_ROUND_OF = {Kind.DATA: _LEAVES, Kind.DELETES: _LEAVES, Kind.STATISTICS: _LEAVES, Kind.MANIFEST: _MANIFESTS}


@dataclass(frozen=True, slots=True)
class PendingDrop:
    """A table that is being dropped, whether or not the catalog still has its entry."""

    storage: Storage
    location: str
    metadata_location: str
    metadata: TableMetadata | None
    """None once the last file is gone."""
    out_of_reach: bool = False
    """The only credentials for its folder came with the entry, which is gone."""

    @property
    def folders(self) -> tuple[str, ...]:
        return neighbours.table_folders(self.metadata) if self.metadata else (self.location,)


def earlier_drop(catalog: Catalog, name: TableName) -> DropTrace:
    return drop_trace.read_trace(catalog.namespace_properties(name[:-1]), name[-1], "iceberg")


def remains(catalog: Catalog, name: TableName, table: Table | None) -> PendingDrop:
    if table is not None:
        return PendingDrop(catalog.storage(table), table.location(), table.metadata_location, table.metadata)
    intent = earlier_drop(catalog, name).unfinished
    if intent is None or intent.metadata_location is None:
        raise Conflict("another apply has finished dropping the table")
    storage = catalog.storage()
    if not catalog.can_look_into(intent.location):
        return PendingDrop(storage, intent.location, intent.metadata_location, None, out_of_reach=True)
    try:
        metadata = read_metadata(storage, intent.metadata_location)
    except FileNotFoundError:
        metadata = None
    return PendingDrop(storage, intent.location, intent.metadata_location, metadata)


def find_foreign_metadata(
    catalog: Catalog, name: TableName, table: Table | None, folders: tuple[str, ...]
) -> tuple[ForeignFile, ...]:
    found = remains(catalog, name, table)
    if (metadata := found.metadata) is None:
        return ()

    def load() -> tuple[TableMetadata, str]:
        now = reload(catalog, table) if table else None
        return (now.metadata, now.metadata_location) if now else (metadata, found.metadata_location)

    return foreign_metadata.find_foreign_metadata(found.storage, folders, load, catalog.fingerprint)


@dataclass(slots=True)
class _DropList:
    rounds: tuple[list[str], ...] = field(default_factory=lambda: ([], [], [], []))
    """Files to delete, in order. A file goes before the one that names it, so a killed drop can find what is left."""
    size: int = 0
    borrowed: int = 0
    strays: list[str] = field(default_factory=list)

    @property
    def files(self) -> int:
        return sum(map(len, self.rounds))


def _list_files(table: PendingDrop) -> _DropList:
    doomed = _DropList()
    if table.metadata is None:
        return doomed
    own = tuple(locations.canonical(folder) + "/" for folder in table.folders)
    rounds = {}
    for each in reach(table.storage, table.metadata, table.metadata_location, tolerant=True):
        place = locations.canonical(each.location)
        if place.startswith(own):
            rounds[place] = _ROUND_OF.get(each.kind, _LISTS_AND_LOG)
        elif each.kind in (Kind.DATA, Kind.DELETES):
            doomed.borrowed += 1
    rounds[locations.canonical(table.metadata_location)] = _CURRENT_METADATA
    swept = tuple(f"{locations.canonical(table.location)}/{folder}/" for folder in SWEPT_FOLDERS)
    for folder in table.folders:
        # In order of name, the oldest metadata files go first, and a kill leaves no gap in the table's history.
        for file in sorted(table.storage.list_files(folder), key=lambda each: each.location):
            place = locations.canonical(file.location)
            if place in rounds or place.startswith(swept):
                doomed.rounds[rounds.get(place, _LEAVES)].append(file.location)
                doomed.size += file.size
            else:
                doomed.strays.append(file.location)
    return doomed


def scope(catalog: Catalog, name: TableName, table: Table | None) -> DropScope:
    found = remains(catalog, name, table)
    if any(map(locations.is_store_root, found.folders)):
        return DropScope(found.folders)  # it will be blocked: do not list a whole bucket first
    if found.out_of_reach:
        return DropScope(found.folders, out_of_reach=True)
    doomed = _list_files(found)
    by_server = table is not None and catalog.server_purges(table)
    return DropScope(found.folders, doomed.files, doomed.size, doomed.borrowed, len(doomed.strays), by_server=by_server)


def drop_table(catalog: Catalog, name: TableName, table: Table | None, step: DropTable, job: Job) -> Done:
    if table is not None:
        planned, table = table, reload(catalog, table)
        if (table.location(), table.properties) != (planned.location(), planned.properties):
            raise Conflict("the table changed meanwhile")
    found = remains(catalog, name, table)
    # Once a server has purged the metadata, nothing says which files were the table's.
    before = _list_files(found) if step.by_server else None
    if table is not None:
        intent = Intent(step.identity, step.with_data, found.location, found.metadata_location)
        _record(catalog, name, lambda properties: drop_trace.begin(properties, name[-1], intent))
        catalog.drop(table, purge=step.by_server)
    if step.with_data and found.out_of_reach:
        message = f"dropped; whatever is left in {found.location} stays, since no credentials open it"
    elif step.with_data:
        doomed = before or _list_files(found)
        owner = Ownership(found.folders, gc_enabled=found.metadata is None or gc_enabled(found.metadata.properties))
        message = purge(found.storage, name, doomed.rounds, doomed.size, owner, job)
    else:
        message = f"dropped, with its files kept; {how_to_register(show_table(name), found.metadata_location)}"
    _record(catalog, name, lambda properties: drop_trace.finish(properties, name[-1], step.identity))
    return Done(message)


def forget_drop(catalog: Catalog, name: TableName) -> None:
    _record(catalog, name, lambda properties: ({}, drop_trace.forget(properties, name[-1])))


def _record(catalog: Catalog, name: TableName, edit: Callable[[dict[str, str]], drop_trace.Edit]) -> None:
    if catalog.keeps_namespace_properties:
        updates, removals = edit(catalog.namespace_properties(name[:-1]))
        if updates or removals:
            catalog.update_namespace(name[:-1], updates, removals)
