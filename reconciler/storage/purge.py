"""Deletes a dropped table's files, once its catalog entry is gone."""

from collections.abc import Sequence

from reconciler.core.errors import ReconcileError
from reconciler.core.names import TableName, show_table
from reconciler.core.units import count, show_size, some
from reconciler.runtime.job import Job
from reconciler.storage.deletion import Ownership, delete_files, remove_empty_folders
from reconciler.storage.filesystem import Storage


def purge(
    storage: Storage, name: TableName, rounds: Sequence[list[str]], size: int, owner: "Ownership", job: Job
) -> str:
    """Delete the files one round after another, then the empty folders. Return the message to report."""
    total = sum(map(len, rounds))
    with job.progress(f"{show_table(name)}: deleting", total, "files") as advance:
        for files in rounds:
            if job.cancelled.is_set():
                raise ReconcileError("stopped while deleting; the next apply finishes the drop")
            if failed := delete_files(storage, files, owner, advance).failed:
                raise ReconcileError(
                    f"the table is dropped, but {count(len(failed), 'file')} in {some(list(owner.folders))} could not "
                    f"be deleted ({next(iter(failed.values()))}). The next apply tries again"
                )
    for folder in owner.folders:
        remove_empty_folders(storage, folder)
    message = f"dropped, and deleted {count(total, 'file')}, {show_size(size)}"
    if left := sorted(file.location for folder in owner.folders for file in storage.list_files(folder)):
        message += f"; left {count(len(left), 'file')} that it did not own: {some(left, 3)}"
    return message
