"""Counts expired rows, reading only the files that partition values and statistics leave in doubt."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from pyiceberg.table import Table

from reconciler.iceberg.convert import read_spec
from reconciler.iceberg.manifests import read_inventory
from reconciler.iceberg.manifests import schemas as ids
from reconciler.iceberg.manifests.entries import scan
from reconciler.iceberg.neighbours import table_folders
from reconciler.model.files import Content, DataFile, Inventory
from reconciler.plan.compaction.selection import unreadable
from reconciler.plan.deletes import DeleteIndex
from reconciler.plan.retention.guards import is_mass_expiry
from reconciler.plan.retention.proof import Bounds, Cutoff, Expired
from reconciler.plan.retention.rows import Census
from reconciler.storage.filesystem import Storage
from reconciler.storage.spellings import Spellings
from reconciler.threads import workers

_READERS = 8


def is_kept(cutoff: Cutoff, values: Any) -> Any:
    """For each value of an Arrow array, whether its row stays."""
    import pyarrow as pa
    from pyarrow import compute

    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if cutoff.limit is None:
        old = [value for value in compute.unique(values).to_pylist() if cutoff.is_old(value)]
        return compute.invert(compute.is_in(values, pa.array(old, values.type)))
    numbers = values.cast(pa.int32()) if pa.types.is_date32(values.type) else values
    limit = max(cutoff.limit, -(2**63))
    return compute.greater_equal(numbers.cast(pa.int64()), limit).fill_null(True)


def _verdicts(storage: Storage, table: Table, inventory: Inventory, cutoff: Cutoff) -> list[Expired]:
    specs = {spec.spec_id: read_spec(spec, {}) for spec in table.metadata.partition_specs}
    by_partition = cache(lambda spec_id, partition: cutoff.by_partition(specs[spec_id], partition))
    verdicts = [by_partition(file.spec_id, file.partition) for file in inventory.data]
    doubtful = {file.path for file, each in zip(inventory.data, verdicts, strict=True) if each is Expired.UNKNOWN}
    manifests = [listed for listed, each in (inventory.handle or {}).items() if not doubtful.isdisjoint(each.paths)]
    by_statistics = {}
    for _, row in scan(storage, manifests, counts=True):
        if row[ids.PATH] in doubtful:
            kinds = ids.LOWER_BOUNDS, ids.UPPER_BOUNDS, ids.NULL_COUNTS, ids.VALUE_COUNTS
            bounds = Bounds(*((row.get(kind) or {}).get(cutoff.column_id) for kind in kinds))
            by_statistics[row[ids.PATH]] = cutoff.by_statistics(bounds, row[ids.ROWS])
    return [by_statistics.get(file.path, each) for file, each in zip(inventory.data, verdicts, strict=True)]


def _read(
    storage: Storage, table: Table, inventory: Inventory, cutoff: Cutoff, files: list[DataFile]
) -> Iterator[tuple[DataFile, int, int]]:
    """Each file with its rows and its expired rows, deletes applied."""
    if not files:
        return
    from reconciler.iceberg.rewrite.source import SnapshotRows

    source = SnapshotRows(storage, table, inventory)

    def tally(file: DataFile) -> tuple[DataFile, int, int]:
        masks: Iterable[Any] = map(partial(is_kept, cutoff), source.column([file], cutoff.column_id))
        counts = [(len(mask), mask.false_count) for mask in masks]
        return file, sum(rows for rows, _ in counts), sum(old for _, old in counts)

    with workers(_READERS) as pool:
        yield from pool.map(tally, files)


@dataclass(slots=True)
class _Sorted:
    """A table's files, by what the metadata alone says of them."""

    proved: list[DataFile] = field(default_factory=list)
    """Every row has expired."""
    to_read: list[DataFile] = field(default_factory=list)
    """Which rows have expired, or how many are live, is known only from reading."""
    counted: list[tuple[DataFile, Expired]] = field(default_factory=list)
    """The metadata says how many rows are live, or is all that can be read."""
    uncounted: list[DataFile] = field(default_factory=list)
    """No row has expired, and only reading would say how many are live."""
    reasons: list[str] = field(default_factory=list)
    """Why some files that may hold expired rows cannot be read."""


def _sort_files(files: Iterable[tuple[DataFile, Expired]], index: DeleteIndex | None) -> _Sorted:
    found = _Sorted()
    for file, verdict in files:
        deletes = index.for_file(file) if index else ()
        reason = unreadable(file, deletes)
        # Positions can be counted from metadata, unless two files may name the same one.
        countable = not deletes or (len(deletes) == 1 and deletes[0].content is Content.POSITION_DELETES)
        if verdict is Expired.ALL:
            found.proved.append(file)
        if reason:
            found.counted.append((file, verdict))
            found.reasons += [reason] if verdict is Expired.UNKNOWN else []
        elif verdict is Expired.UNKNOWN or (verdict is Expired.ALL and not countable):
            found.to_read.append(file)
        elif countable:
            found.counted.append((file, verdict))
        else:
            found.uncounted.append(file)
    return found


def take_census(storage: Storage, table: Table, cutoff: Cutoff) -> Census:
    inventory = read_inventory(storage, table)
    if cutoff.column_id not in table.schema().field_ids:  # it is about to be added, so it is NULL in every row
        return Census(inventory)
    index = DeleteIndex(inventory.deletes) if inventory.deletes else None
    files = _sort_files(zip(inventory.data, _verdicts(storage, table, inventory, cutoff), strict=True), index)
    read = partial(_read, storage, table, inventory, cutoff)

    def live_by_metadata(file: DataFile) -> int:
        return max(file.rows - index.deleted_positions(file), 0) if index else file.rows

    rows = total = 0
    for file, verdict in files.counted:
        left = live_by_metadata(file)
        rows, total = rows + (left if verdict is Expired.ALL else 0), total + left
    proved = {file.path for file in files.proved}
    dropped, rewritten = list(files.proved), list[DataFile]()
    for file, left, old in read(files.to_read):
        rows, total = rows + old, total + left
        if old and file.path not in proved:
            (dropped if old == file.rows else rewritten).append(file)
    if is_mass_expiry(rows, total):  # only then can the exact total change what the guard says
        total += sum(left for _, left, _ in read(files.uncounted))
    else:
        total += sum(map(live_by_metadata, files.uncounted))

    spellings = Spellings(storage)
    own = spellings.prefixes(table_folders(table.metadata))
    borrowed = sum(not spellings.key(file.path).startswith(own) for file in (*dropped, *rewritten))
    return Census(inventory, rows, total, tuple(dropped), tuple(rewritten), tuple(files.reasons), borrowed)
