"""Routes the loop's calls. PyArrow and Spark are imported when files are first opened."""

import threading
from collections.abc import Iterator
from typing import Any

from reconciler.catalogs.metastore import LONGEST_COMMENT, LONGEST_PROPERTY, Metastore
from reconciler.catalogs.settings import catalog_settings
from reconciler.core import questions
from reconciler.core.errors import Conflict, ReconcileError
from reconciler.core.facts import Question
from reconciler.core.history import Entry, read_history
from reconciler.core.names import TableName
from reconciler.core.plan import Done
from reconciler.core.project import Environment
from reconciler.core.secrets import public_uri
from reconciler.core.step import MaintenanceStep
from reconciler.core.table import LiveTable, Occupant
from reconciler.definition.change import Change
from reconciler.definition.rehearsal import NotRehearsable
from reconciler.definition.steps.table import DropTable
from reconciler.hive import definition, drop, entries, expiry, folders, neighbours
from reconciler.hive.finishing import Finisher, open_runs
from reconciler.hive.partitions import partitions
from reconciler.hive.rules import questions as hive
from reconciler.hive.rules.finishing import is_staged, open_expiries
from reconciler.hive.staged import finishing as staged
from reconciler.hive.staged.expiring import bring_back
from reconciler.hive.work_folder import CLAIM
from reconciler.maintenance.compaction.step import Compact
from reconciler.maintenance.finishing import FinishCompaction
from reconciler.maintenance.rows.step import ExpireRows
from reconciler.maintenance.situation import Situation
from reconciler.maintenance.timeline import SnapshotTimeline
from reconciler.ownership.questions import ForeignFile, ForeignMetadata
from reconciler.runtime.job import Job
from reconciler.storage.filesystem import Storage

_LIMITS = questions.Limits(max_comment_length=LONGEST_COMMENT, max_property_length=LONGEST_PROPERTY)


class HiveBackend:
    concurrency = 8

    def __init__(self, environment: Environment) -> None:
        settings = catalog_settings(environment)
        uri = environment.metastore or settings.get("uri", "")
        if not environment.metastore and not uri.startswith("thrift:"):
            raise ReconcileError(
                f"a `format: hive` table needs a metastore. Give environment {environment.name} one in reconcile.yaml:"
                "\n  metastore: thrift://host:9083"
            )
        self.address = public_uri(uri)
        self._environment = environment
        self._metastore = Metastore(uri, settings)
        self._storage = Storage(settings)
        self._footers: dict[tuple[str, hive.File], hive.Footer] = {}
        self._listed: dict[TableName, bool] | None = None
        self._listing = threading.Lock()
        self._metastore.repeatable("get_all_databases")  # an unreachable metastore is one error, not one per table

    def _tables(self) -> dict[TableName, bool]:
        """Each table, and whether a run has flagged it. A database that we may not read has none."""
        with self._listing:
            if self._listed is None:
                self._listed = {
                    (entry.dbName, entry.tableName): entries.is_flagged(entry)
                    for tables in neighbours.tables_by_database(self._metastore).values()
                    if isinstance(tables, list)
                    for entry in tables
                    if not entries.occupant(entry)
                }
            return self._listed

    def list_tables(self) -> list[TableName]:
        return list(self._tables())

    def unfinished(self) -> list[TableName]:
        return [name for name, claimed in self._tables().items() if claimed]

    def observe(self, name: TableName) -> LiveTable | Occupant | None:
        name = tuple(part.lower() for part in name)
        entry = self._metastore.table(*name) if len(name) == 2 else None
        return entries.observe(name, entry) if entry else None

    def answer(self, name: TableName, live: LiveTable | None, question: Question[Any]) -> Any:
        storage = self._storage
        match question:
            case questions.CatalogLimits():
                return _LIMITS
            case questions.PastNames() | questions.BytesBySpec():
                return {}  # a column keeps its name, and a table its partitioning
            case SnapshotTimeline():
                return None
            case questions.HoldsFiles(folder):
                return storage.holds_files(folder)
            case questions.RealFolders(places):
                return tuple(map(storage.resolve, places))
            case ForeignMetadata(places):
                return tuple(map(ForeignFile, folders.other_metadata(storage, places)))
            case questions.EarlierDrop():
                return drop.earlier_drop(self._metastore, name)
            case questions.TableDropScope():
                return drop.scope(self._metastore, storage, name, live)
        assert live is not None, f"{question} is about a live table"
        match question:
            case questions.LiveFiles():
                return folders.inventory(storage, partitions(self._metastore, live.handle))
            case hive.TableTraits():
                return entries.traits(live.handle)
            case hive.Partitions():
                return partitions(self._metastore, live.handle)
            case hive.FileLogs():
                return folders.file_logs(storage, live.definition.location or "")
            case hive.Leftovers(homes):
                return staged.has_leftovers(storage, live, homes)
            case hive.OpenRuns():
                return open_runs(self._metastore, storage, live)
            case hive.Listings(places):
                return folders.for_each(lambda folder: folders.listing(storage, folder), places)
            case hive.FolderSizes(places):
                return folders.for_each(lambda folder: folders.weight(storage, folder), places)
            case hive.Footers(files):
                return self._read_footers(files, live.definition.stored_as or "")
        raise TypeError(question)

    def _read_footers(
        self, files: tuple[tuple[str, hive.File], ...], stored_as: str
    ) -> dict[tuple[str, hive.File], hive.Footer]:
        """An apply opens no file again that is still as its plan found it."""
        if unread := [each for each in files if each not in self._footers]:
            from reconciler.hive.footers import read_footer

            self._footers |= folders.for_each(lambda each: read_footer(self._storage, *each, stored_as), unread)
        return {each: self._footers[each] for each in files}

    def history(self, live: LiveTable) -> list[Entry]:
        return read_history(live.handle.parameters or {})

    def change_definition(self, live: LiveTable | None, change: Change, job: Job) -> None:
        if live is None:
            definition.create(self._metastore, self._storage, change, job.stamp)
        else:
            definition.alter(self._metastore, live, change, job.stamp)
        drop.forget_drop(self._metastore, change.result.name)

    def rehearse(self, live: LiveTable | None, change: Change, rows: int) -> Iterator[str]:
        raise NotRehearsable("a Hive table's definition lives in the metastore, and has no copy to try it on")

    def drop(self, name: TableName, live: LiveTable | None, step: DropTable, job: Job) -> Done:
        if live and not step.with_data:  # else the files kept could hold some rows twice
            if CLAIM in (live.handle.parameters or {}):
                staged.bring_home(self._metastore, self._storage, live, job)
            if live.unfinished:
                Finisher(self._metastore, self._storage, live, job, may_delete=None).finish_runs()
        return drop.drop_table(self._metastore, self._storage, name, live, step, job)

    def _finish(self, situation: Situation, job: Job) -> Done:
        metastore, storage, live = self._metastore, self._storage, situation.live
        expiries = open_expiries(situation)
        messages = Finisher(metastore, storage, live, job, {each.home for each in expiries.dropped}).finish_runs()
        messages += [staged.bring_home(metastore, storage, live, job)] if is_staged(situation) else []
        messages += [bring_back(metastore, storage, live.name, each) for each in expiries.hidden]
        return Done("; ".join(messages) or "deleted the working files of a stopped run")

    def maintain(self, step: MaintenanceStep, situation: Situation, job: Job) -> Done:
        if isinstance(step, FinishCompaction):
            return self._finish(situation, job)
        if any(each.is_away for each in situation.facts[hive.Partitions()]):
            raise Conflict("the step was worked out while an earlier release's compaction was unfinished")
        if isinstance(step, ExpireRows):
            return expiry.expire(self._metastore, self._storage, step, situation, job)
        assert isinstance(step, Compact)
        from reconciler.hive.compaction.run import compact

        return compact(self._metastore, self._storage, self._environment, step, situation, job)

    def close(self) -> None:
        self._metastore.close()
