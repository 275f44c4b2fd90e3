"""Checks that the store has the files that a commit is about to name."""

from collections.abc import Mapping

from reconciler.core.errors import ReconcileError
from reconciler.core.secrets import one_line
from reconciler.storage.fetch import read_in_order
from reconciler.storage.filesystem import Storage


def find_unstored(storage: Storage, sizes: Mapping[str, int]) -> str | None:
    """Describe the first file that the store lacks or has at the wrong size. Return None if all are there.

    A gateway or a failing store can acknowledge an upload and keep nothing, or only a part of it.
    """
    try:
        stored = list(read_in_order(storage.size, sizes))
    except OSError as error:
        raise ReconcileError(f"cannot check that the new files were stored: {one_line(error)}") from error
    for (location, size), found in zip(sizes.items(), stored, strict=True):
        if found is None:
            return f"the store does not have the new file {location}"
        if found != size:
            return f"the store has {found:,} of the {size:,} bytes of the new file {location}"
    return None


def require_stored(storage: Storage, sizes: Mapping[str, int]) -> None:
    if problem := find_unstored(storage, sizes):
        raise ReconcileError(
            f"{problem}, though it accepted the upload. The file was not committed, because the table would have "
            "become unreadable. Check the store and any proxy in front of it, then apply again"
        )
