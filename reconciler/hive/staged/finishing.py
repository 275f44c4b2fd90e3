"""Finds the partitions that the first release left staged or half expired, and restores their locations."""

from collections.abc import Iterable

from reconciler.catalogs.metastore import Metastore
from reconciler.core import locations
from reconciler.core.errors import ReconcileError
from reconciler.core.table import LiveTable
from reconciler.core.units import count, some
from reconciler.hive.folders import delete_folder, for_each, visible_files
from reconciler.hive.partitions import partitions
from reconciler.hive.staged import journal
from reconciler.hive.staged.claim import Claim, Stopped
from reconciler.hive.staged.switch import Switch
from reconciler.hive.work_folder import CLAIM, WORK, home_of
from reconciler.maintenance.finishing import FinishCompaction
from reconciler.runtime.job import Job
from reconciler.storage.deletion import remove_empty_folders
from reconciler.storage.filesystem import Storage

_UNFINISHED = "Queries see every row once, and the next apply finishes the compaction"


def has_leftovers(storage: Storage, live: LiveTable, homes: Iterable[str]) -> bool:
    if CLAIM in (live.handle.parameters or {}):
        return True
    return any(
        any(visible_files(storage, each)) for each in _work_folders(storage, live.definition.location or "", homes)
    )


def bring_home(metastore: Metastore, storage: Storage, live: LiveTable, job: Job) -> str:
    """Restore every staged partition, and return a message. If one of them fails, the others are still restored."""
    claim = Claim(metastore, live, job)
    claim.take()
    switches, works = _discover(storage, claim)
    failures: list[Exception] = []
    for switch in switches:
        if job.cancelled.is_set():
            raise Stopped(f"stopped. {_UNFINISHED}")
        try:
            switch.bring_home()
            switch.clear()
        except Stopped:
            raise
        except (ReconcileError, OSError) as error:
            failures.append(error)
    if failures:
        raise ReconcileError(f"{failures[0]}. {_UNFINISHED}") from failures[0]
    for work in works:
        claim.check()
        delete_folder(storage, f"{work}/drafts")
        delete_folder(storage, f"{work}/journals")
        remove_empty_folders(storage, work)
    claim.release(FinishCompaction().summary)
    where = f" in {count(len(switches), 'partition')}" if switches and live.definition.partition_by else ""
    left = [file.location for work in works for file in visible_files(storage, work)]
    strays = f"; a writer left files that belong to no partition. Move or delete {some(left, 3)}" if left else ""
    return f"finished an earlier release's compaction{where}{strays}"


def _work_folders(storage: Storage, table: str, homes: Iterable[str]) -> list[str]:
    """Find the work folders. They are in the table's folder, or in a partition's if that is outside the table's."""
    outside = (home for home in homes if not home.startswith(f"{table}/"))
    listed = for_each(lambda folder: storage.list_folder(folder)[1], [table, *outside])
    return [each for folder, inner in listed.items() for each in inner if WORK.fullmatch(each.removeprefix(folder))]


def _discover(storage: Storage, claim: Claim) -> tuple[list[Switch], list[str]]:
    """Return the staged partitions and the work folders.

    They are found from the metastore, from the journals, and from files that a late writer left where neither points.
    """
    table, found = claim.live.definition.location or "", partitions(claim.metastore, claim.check())
    by_home = {locations.canonical(each.home): each.values for each in found}
    staged = {each.location: each.values for each in found if each.is_away}
    works = _work_folders(storage, table, (each.home for each in found))
    for work in works:
        for file in storage.list_files(f"{work}/journals"):
            if file.location.endswith(".json") and (read := journal.load(storage, file.location)):
                staged.setdefault(work + read.folder, read.values)
        for file in visible_files(storage, f"{work}/files"):
            folder = file.location
            while (folder := folder.rpartition("/")[0]) != work:
                if (home := locations.canonical(home_of(folder))) in by_home:
                    staged.setdefault(folder, by_home[home])
                    break
    distinct = {locations.canonical(folder): (folder, values) for folder, values in staged.items()}
    switches = [Switch(storage, claim, folder, values) for folder, values in distinct.values()]
    return switches, list({locations.canonical(each): each for each in (*(s.work for s in switches), *works)}.values())
