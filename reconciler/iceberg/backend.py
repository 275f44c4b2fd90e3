"""Routes the loop's calls. What reads or writes files is imported when it is first needed."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from reconciler.catalogs.catalog import Catalog
from reconciler.core import questions
from reconciler.core.facts import Question
from reconciler.core.history import Entry, read_history
from reconciler.core.names import TableName
from reconciler.core.plan import Done
from reconciler.core.project import Environment
from reconciler.core.step import MaintenanceStep
from reconciler.core.table import LiveTable, Occupant
from reconciler.definition.change import Change
from reconciler.definition.steps.table import DropTable
from reconciler.iceberg import answers, creation, drop, foreign_metadata, manifests, origin, reach
from reconciler.iceberg.definition import alter_table
from reconciler.iceberg.observe import observe
from reconciler.maintenance.compaction.step import Compact
from reconciler.maintenance.rows.column import KeepsEverySchema
from reconciler.maintenance.situation import Situation
from reconciler.ownership import questions as ownership
from reconciler.runtime.job import Job


class IcebergBackend:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self.catalog = Catalog(environment)
        self._namespace_folder_in_table = cache(partial(creation.namespace_folder_in_table, self.catalog))
        self._table_folders = cache(partial(creation.table_folders_in, self.catalog))

    @property
    def address(self) -> str:
        return self.catalog.address

    @property
    def concurrency(self) -> int:
        return self.catalog.concurrency

    def list_tables(self) -> list[TableName]:
        return self.catalog.list_tables()

    def unfinished(self) -> list[TableName]:
        return []  # a rewrite is one atomic commit

    def observe(self, name: TableName) -> LiveTable | Occupant | None:
        table = self.catalog.load(name)
        return self.catalog.occupant(name) if table is None else observe(name, table)

    def answer(self, name: TableName, live: LiveTable | None, question: Question[Any]) -> Any:
        table = live.handle if live else None
        storage = self.catalog.storage(table)
        match question:
            case questions.CatalogLimits():
                return self.catalog.limits
            case questions.HoldsFiles(folder):
                return creation.holds_files(self.catalog, name, folder)
            case questions.TakenFolder():
                return creation.taken_folder(self.catalog, name, self._table_folders(name[:-1]))
            case questions.RealFolders(folders):
                return tuple(map(storage.resolve, folders))
            case questions.EarlierDrop():
                return drop.earlier_drop(self.catalog, name)
            case questions.TableDropScope():
                return drop.scope(self.catalog, name, table)
            case ownership.ForeignMetadata(folders):
                return drop.find_foreign_metadata(self.catalog, name, table, folders)
            case ownership.NamespaceFolderInTable():
                return self._namespace_folder_in_table(name[:-1])
        assert table is not None, f"{question} is about a table's files"
        match question:
            case ownership.TableOrigin():
                return origin.table_origin(self.catalog, table)
            case ownership.ForeignFilesInUse(metadata_files):
                return foreign_metadata.files_in_use(storage, metadata_files)
            case ownership.MetadataFiles():
                return tuple(file.location for file in reach.metadata_files(table.metadata, table.metadata_location))
            case questions.LiveFiles():
                return manifests.read_inventory(storage, table)
            case questions.BytesBySpec():
                return answers.bytes_by_spec(storage, table)
            case questions.SpecsInUse():
                return manifests.specs_in_use(storage, table)
            case questions.EqualityDeleteKeys():
                return answers.equality_delete_keys(storage, table)
            case questions.FilesWithout(column_ids):
                return manifests.files_without(storage, table, column_ids)
            case questions.PastNames():
                return answers.past_names(table)
            case KeepsEverySchema():
                return table.schemas().keys() == set(range(len(table.metadata.schemas)))
        from reconciler.iceberg.retention.answers import answer

        return answer(self.catalog, table, question)

    def history(self, live: LiveTable) -> list[Entry]:
        return read_history(live.handle.properties)

    def change_definition(self, live: LiveTable | None, change: Change, job: Job) -> None:
        if live is None:
            creation.create_table(self.catalog, change, job.stamp)
        else:
            alter_table(self.catalog, live, change, job.stamp)
        drop.forget_drop(self.catalog, change.result.name)

    def rehearse(self, live: LiveTable | None, change: Change, rows: int) -> Iterator[str]:
        from reconciler.iceberg.rehearsal import try_change

        return try_change(self.catalog, live, change, rows)

    def drop(self, name: TableName, live: LiveTable | None, step: DropTable, job: Job) -> Done:
        return drop.drop_table(self.catalog, name, live.handle if live else None, step, job)

    def maintain(self, step: MaintenanceStep, situation: Situation, job: Job) -> Done:
        if isinstance(step, Compact):
            if step.engine == "spark":
                from reconciler.iceberg import spark_rewrite

                return spark_rewrite.run(self.catalog, self._environment, step, situation, job)
            from reconciler.iceberg.rewrite import compact

            return compact.run(self.catalog, step, situation, job)

        from reconciler.iceberg.retention import orphans, rows, snapshots
        from reconciler.maintenance.orphans import RemoveOrphans
        from reconciler.maintenance.rows.step import ExpireRows
        from reconciler.maintenance.snapshots.step import ExpireSnapshots

        match step:
            case ExpireRows():
                return rows.run(self.catalog, step, situation, job)
            case ExpireSnapshots():
                return snapshots.run(self.catalog, step, situation, job)
            case RemoveOrphans():
                return orphans.run(self.catalog, step, situation, job)
        raise TypeError(step)

    def close(self) -> None:
        self.catalog.close()
