"""The one place that deletes files."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice

from reconciler.core import locations
from reconciler.core.errors import ReconcileError
from reconciler.storage.filesystem import Storage
from reconciler.storage.store import Store

_BATCH = 1000


@dataclass(frozen=True, slots=True)
class Ownership:
    """The bounds within which a table's files may go."""

    folders: tuple[str, ...]
    gc_enabled: bool = field(kw_only=True)

    @classmethod
    def of_uncommitted(cls, folder: str) -> "Ownership":
        """For files that no snapshot has ever named. No other table can use them, so `gc.enabled` has no say."""
        return cls((folder,), gc_enabled=True)


@dataclass(slots=True)
class Deleted:
    files: int = 0
    not_owned: list[str] = field(default_factory=list)
    """Left alone, because they lie outside the table's folders."""
    failed: dict[str, str] = field(default_factory=dict)
    """Location → why."""


class _Bounds:
    def __init__(self, storage: Storage, folders: Iterable[str]) -> None:
        self._storage = storage
        # An empty location would be the working folder, and no table owns the whole disk.
        self._folders = [storage.resolve(each) for each in folders if locations.canonical(each) != "file://"]
        self._verdicts: dict[str, bool] = {}

    def hold(self, location: str) -> bool:
        parent, _, name = location.rpartition("/")
        if parent not in self._verdicts:
            self._verdicts[parent] = self._hold_folder(parent)
        return self._verdicts[parent] and name not in ("", ".", "..")

    def _hold_folder(self, folder: str) -> bool:
        scheme, _, path = locations.split(folder)
        if not folder or (scheme != "file" and ".." in path.split("/")):  # to an object store, `..` is a name
            return False
        real = self._storage.resolve(folder)
        return any(locations.contains(bound, real) for bound in self._folders)


def delete_files(
    storage: Storage,
    files: Iterable[str],
    owner: Ownership,
    advance: Callable[[int], None] = lambda files: None,
    *,
    etags: Mapping[str, str] | None = None,
) -> Deleted:
    """Delete those of `files` that lie in the owner's folders, and not behind a link that leads out of them.

    One that is already gone counts as deleted. With `etags`, a store that can do so leaves a file that has changed.
    """
    if not owner.gc_enabled:
        raise ReconcileError("gc.enabled is false, so no file of this table may be deleted")
    bounds = _Bounds(storage, owner.folders)
    result = Deleted()
    remaining = iter(files)
    while batch := list(islice(remaining, _BATCH)):
        owned: dict[Store, list[str]] = defaultdict(list)
        for location in batch:
            if bounds.hold(location):
                owned[storage.store(location)].append(location)
            else:
                result.not_owned.append(location)
        for store, doomed in owned.items():
            failed = store.delete_unchanged(doomed, etags) if etags else store.delete(doomed)
            result.failed |= failed
            result.files += sum(location not in failed for location in doomed)
            advance(len(doomed))
    return result


def remove_empty_folders(storage: Storage, folder: str) -> None:
    """Remove `folder` and the folders in it, as far as they hold no file. One that resists does no harm."""
    if not locations.is_store_root(folder):
        with contextlib.suppress(OSError):
            storage.store(folder).remove_empty_folders(folder.rstrip("/"))
