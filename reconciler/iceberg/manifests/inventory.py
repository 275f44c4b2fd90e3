"""The live files of a snapshot."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

from pyiceberg.table import Table

from reconciler.core.errors import Conflict, ReconcileError
from reconciler.core.files import Content, DataFile, Inventory
from reconciler.core.units import MIB
from reconciler.iceberg.manifests import schemas as ids
from reconciler.iceberg.manifests.entries import Manifest, decode_manifest, scan, spec_of
from reconciler.iceberg.manifests.lists import ManifestFile, read_list, read_lists
from reconciler.storage.fetch import fetch, read_in_order
from reconciler.storage.filesystem import Storage

Manifests = dict[ManifestFile, Manifest]

_BYTES_PER_ENTRY = 700


class _Cache:
    """An LRU cache of decoded manifests. They never change, so plan and apply decode each only once."""

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._held: OrderedDict[ManifestFile, tuple[Manifest, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, listed: ManifestFile) -> Manifest | None:
        with self._lock:
            if listed not in self._held:
                return None
            self._held.move_to_end(listed)
            return self._held[listed][0]

    def put(self, listed: ManifestFile, manifest: Manifest) -> None:
        weight = listed.manifest_length + _BYTES_PER_ENTRY * len(manifest.files)
        with self._lock:
            if listed not in self._held:
                self._held[listed] = manifest, weight
                self._room -= weight
            while self._room < 0:
                self._room += self._held.popitem(last=False)[1][1]


_cache = _Cache(192 * MIB)


def load_manifests(
    storage: Storage, table: Table, listed: Iterable[ManifestFile], known: Mapping[ManifestFile, Manifest] | None = None
) -> Manifests:
    """Decode the manifests in `listed` that hold live files, in order. Those in `known` are not read again."""
    wanted = [each for each in listed if not each.is_empty]
    if len({each.manifest_path for each in wanted}) < len(wanted):
        path = Counter(each.manifest_path for each in wanted).most_common(1)[0][0]
        raise ReconcileError(
            f"the table lists the manifest {path} more than once, so readers may count its rows more than once. "
            "Roll the table back to the snapshot before the commit that repeated it"
        )
    found = {each: manifest for each in wanted if (manifest := (known or {}).get(each) or _cache.get(each))}
    missing = [each for each in wanted if each not in found]
    for each, (_, content) in zip(missing, fetch(storage, (each.manifest_path for each in missing)), strict=True):
        found[each] = decode_manifest(content, each, spec_of(table.metadata, each))
    _name_deleted_files(storage, [found[each] for each in missing if each.content])
    for each in missing:
        _cache.put(each, found[each])
    return {each: found[each] for each in wanted}


def _name_deleted_files(storage: Storage, manifests: list[Manifest]) -> None:
    """Read the position delete files whose metadata does not say which data files they apply to, and record that."""
    unnamed = [
        (block.entries, position)
        for manifest in manifests
        for block in manifest.blocks
        for position, (file, *_) in enumerate(block.entries)
        if file.content == Content.POSITION_DELETES and file.referenced_file is None and file.format == "PARQUET"
    ]
    paths = [entries[position].file.path for entries, position in unnamed]
    for (entries, position), named in zip(
        unnamed, read_in_order(partial(_positions_by_file, storage), paths), strict=True
    ):
        entries[position] = entries[position]._replace(file=replace(entries[position].file, named_files=named))


def _positions_by_file(storage: Storage, location: str) -> dict[str, int]:
    from pyarrow import parquet

    filesystem, path = storage.locate(location)
    counts: dict[str, int] = {}
    with filesystem.open_input_file(path) as stream:
        for batch in parquet.ParquetFile(stream, read_dictionary=["file_path"]).iter_batches(columns=["file_path"]):
            for each in batch.column(0).value_counts().to_pylist():
                counts[each["values"]] = counts.get(each["values"], 0) + each["counts"]
    return counts


def live_files(manifests: Manifests, *, deletes: bool) -> tuple[DataFile, ...]:
    files: list[DataFile] = []
    for listed, manifest in manifests.items():
        if bool(listed.content) == deletes:
            files += manifest.files
    return tuple(files)


def read_inventory(storage: Storage, table: Table, snapshot_id: int | None = None) -> Inventory:
    """Read the live data and delete files of a snapshot, by default the current one."""
    snapshot = table.current_snapshot() if snapshot_id is None else table.snapshot_by_id(snapshot_id)
    if snapshot is None:
        if snapshot_id is not None:
            raise Conflict(f"snapshot {snapshot_id} has expired meanwhile")
        return Inventory()
    manifests = load_manifests(storage, table, read_list(storage, snapshot))
    data, deletes = live_files(manifests, deletes=False), live_files(manifests, deletes=True)
    return Inventory(snapshot.snapshot_id, snapshot.sequence_number or 0, data, deletes, handle=manifests)


def specs_in_use(storage: Storage, table: Table) -> frozenset[int]:
    """The specs that any snapshot has a manifest of."""
    return frozenset(each.partition_spec_id for _, _, rows in read_lists(storage, table.snapshots()) for each in rows)


def files_without(storage: Storage, table: Table, column_ids: Collection[int]) -> int:
    """How many live data files have no statistic on any of these leaf columns."""
    listed = [each for each in read_list(storage, table.current_snapshot()) if not each.content and not each.is_empty]
    wanted = set(column_ids)
    return sum(
        all(wanted.isdisjoint(row.get(kind) or ()) for kind in (ids.COLUMN_SIZES, ids.VALUE_COUNTS, ids.NULL_COUNTS))
        for _, row in scan(storage, listed, counts=True)
    )
