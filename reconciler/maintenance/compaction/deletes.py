"""Which delete files apply to which data files."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from reconciler.core.files import Content, DataFile, Inventory, Partition

PartitionKey = tuple[int, Partition]


def place(file: DataFile) -> PartitionKey:
    """Return the spec and partition that a file belongs to."""
    return file.spec_id, file.partition


def _first_unaffected_sequence(delete: DataFile) -> int:
    """Return the lowest sequence number of data files that the delete file does not apply to.

    A position delete also applies to the files of its own commit, but an equality delete does not.
    """
    return delete.sequence + (delete.content == Content.POSITION_DELETES)


def _named(delete: DataFile) -> Iterable[str] | None:
    return delete.named_files if delete.referenced_file is None else (delete.referenced_file,)


class DeleteIndex:
    def __init__(self, deletes: Iterable[DataFile]) -> None:
        self._by_path: dict[str, list[DataFile]] = defaultdict(list)
        self._by_partition: dict[PartitionKey | None, list[DataFile]] = defaultdict(list)
        for delete in sorted(deletes, key=_first_unaffected_sequence):
            if (paths := _named(delete)) is None:
                self._by_partition[None if delete.is_global else place(delete)].append(delete)
            for path in paths or ():
                self._by_path[path].append(delete)

    def for_file(self, file: DataFile) -> tuple[DataFile, ...]:
        """Return all the delete files that apply to a data file."""
        found = self.naming(file)
        if self._by_partition:
            for scope in (place(file), None):
                deletes = self._by_partition.get(scope, [])
                found += deletes[bisect_left(deletes, file.sequence + 1, key=_first_unaffected_sequence) :]
        return tuple(found)

    def deleted_positions(self, file: DataFile) -> int:
        """How many of the file's rows its position deletes are known to name. A row named twice counts twice."""
        return sum(each.named_files[file.path] if each.named_files else each.rows for each in self.naming(file))

    def naming(self, file: DataFile) -> list[DataFile]:
        """Return the position delete files that are known to name this data file."""
        return [
            delete
            for delete in self._by_path.get(file.path, ())
            if file.sequence < _first_unaffected_sequence(delete)
            and (delete.referenced_file or place(delete) == place(file))
        ]


def dangling(inventory: Inventory) -> tuple[DataFile, ...]:
    """Return the delete files that apply to no live data file."""
    if not inventory.deletes:
        return ()
    paths = {path for delete in inventory.deletes for path in _named(delete) or ()}
    oldest: dict[PartitionKey, DataFile] = {}
    named_files = []
    for file in inventory.data:
        if file.path in paths:
            named_files.append(file)
        key = file.spec_id, file.partition
        if key not in oldest or file.sequence < oldest[key].sequence:
            oldest[key] = file
    index = DeleteIndex(inventory.deletes)
    needed = {delete.path for file in named_files for delete in index.naming(file)}
    first = min(oldest.values(), key=lambda file: file.sequence, default=None)
    for delete in inventory.deletes:
        if _named(delete) is None:
            oldest_file = first if delete.is_global else oldest.get(place(delete))
            if oldest_file and oldest_file.sequence < _first_unaffected_sequence(delete):
                needed.add(delete.path)
    return tuple(delete for delete in inventory.deletes if delete.path not in needed)
