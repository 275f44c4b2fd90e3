"""Makes sure that only one process at a time changes the locations of a table's staged partitions."""

import uuid

from reconciler.catalogs.metastore import Metastore, ttypes
from reconciler.core.errors import Conflict, ReconcileError
from reconciler.core.history import history_property
from reconciler.core.table import LiveTable
from reconciler.hive import entries
from reconciler.hive.commit import alter_table, reload
from reconciler.hive.partitions import partition_location, point_partition, relocate, same_folder
from reconciler.hive.rules.questions import Listing
from reconciler.hive.work_folder import CLAIM
from reconciler.runtime.job import Job


class Stopped(ReconcileError):
    """This process must not touch the table again."""


class Claim:
    """A token in a table parameter. A later run replaces it, which the earlier one notices before its next write."""

    def __init__(self, metastore: Metastore, live: LiveTable, job: Job) -> None:
        self.metastore, self.live, self.job = metastore, live, job
        self._token = uuid.uuid4().hex

    def take(self) -> None:
        def edit(entry: ttypes.Table) -> None:
            entry.parameters[CLAIM] = self._token

        alter_table(self.metastore, self.live.name, self.live.identity, edit)

    def release(self, summary: str) -> None:
        def edit(entry: ttypes.Table) -> None:
            self._require_held(entry)
            del entry.parameters[CLAIM]
            entry.parameters |= history_property(entry.parameters, self.job.stamp, [summary])

        alter_table(self.metastore, self.live.name, self.live.identity, edit)

    def check(self) -> ttypes.Table:
        """Return the table's entry. Raise `Stopped` if this process no longer holds the claim."""
        self._require_held(entry := self._entry())
        return entry

    def _entry(self) -> ttypes.Table:
        try:
            return reload(self.metastore, self.live.name, self.live.identity)
        except Conflict as error:
            raise Stopped(f"{error}, so its compaction stops here") from error

    def _require_held(self, entry: ttypes.Table) -> None:
        if (entry.parameters or {}).get(CLAIM) != self._token:
            raise Stopped("another apply has taken over the table's compaction, and will finish it")

    def location(self, values: tuple[str, ...]) -> str | None:
        """Return a partition's current location, or None if it has been dropped."""
        entry = self.check()
        if not entry.partitionKeys:
            return entries.stored_location(entry)
        partition = self.metastore.partition(self.live.name, values)
        return partition_location(partition) if partition else None

    def created(self, values: tuple[str, ...]) -> int | None:
        partition = self.metastore.partition(self.live.name, values) if values else None
        return partition.createTime if partition else None

    def point(self, values: tuple[str, ...], old: str, new: str, contents: Listing | None = None) -> None:
        """Point a partition, or an unpartitioned table, at `new`, unless it no longer points at `old`."""
        if not self.live.definition.partition_by:

            def edit(entry: ttypes.Table) -> None:
                self._require_held(entry)
                if same_folder(entries.stored_location(entry), old):
                    relocate(entry, old, new, contents, by_path=bool(entries.provider(entry)))

            alter_table(self.metastore, self.live.name, self.live.identity, edit)
            return
        point_partition(self.metastore, self.live.name, values, old, new, contents, check=self.check)
