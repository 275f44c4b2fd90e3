"""What the functions that answer a question or run a task are given."""

from dataclasses import dataclass

from reconciler.catalogs.metastore import Metastore
from reconciler.core.names import TableName
from reconciler.core.project import Environment
from reconciler.core.table import LiveTable
from reconciler.hive.rules.questions import File, Footer
from reconciler.storage.filesystem import Storage


@dataclass(frozen=True, slots=True)
class Context:
    environment: Environment
    metastore: Metastore
    storage: Storage
    name: TableName
    existing: LiveTable | None
    """None if the table is yet to be created, or has been dropped."""
    footers: dict[tuple[str, File], Footer]
    """Those that this run has read, so that an apply opens no file again that is still as its plan found it."""

    @property
    def live(self) -> LiveTable:
        assert self.existing is not None, "only a live table has partitions and files to ask about"
        return self.existing
