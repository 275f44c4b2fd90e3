"""Checks that the store has the files that a commit is about to name."""

from collections.abc import Mapping

from reconciler.errors import ReconcileError
from reconciler.iceberg.manifests.fetch import read_in_order
from reconciler.secrets import one_line
from reconciler.storage.filesystem import Storage


def require_stored(storage: Storage, sizes: Mapping[str, int]) -> None:
    """Raise unless each file is in the store with the given size.

    A gateway or a failing store can acknowledge an upload and keep nothing, or only a part of it.
    """
    try:
        stored = list(read_in_order(storage.size, sizes))
    except OSError as error:
        raise ReconcileError(f"cannot check that the new files were stored: {one_line(error)}") from error
    for (location, size), found in zip(sizes.items(), stored, strict=True):
        if found != size:
            problem = "does not have the file" if found is None else f"has {found:,} bytes instead of {size:,}"
            raise ReconcileError(
                f"the store accepted the upload of {location}, but {problem}. It was not committed, because the "
                "table would have become unreadable. Check the store and any proxy in front of it, then apply again"
            )
