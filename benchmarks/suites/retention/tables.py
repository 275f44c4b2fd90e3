"""Tables with long histories and many files. Retention reads no data file, so these are empty."""

import itertools
import os
import random
import time
import uuid
from pathlib import Path

from pyiceberg.table.refs import SnapshotRef
from pyiceberg.table.snapshots import MetadataLogEntry, Operation, Snapshot, SnapshotLogEntry, Summary

from reconciler.core.files import NewFile
from reconciler.iceberg.manifests.lists import encode_list
from reconciler.iceberg.manifests.writer import ManifestWriter
from tests.support.lakehouse import Lakehouse

NAME = "db.events"
_TYPES = ["int", "long", "long", "timestamptz", "string", "string", "double", "double"]
_MONTH_AGO = time.time() - 30 * 86400
_COMPACT_EVERY = 100
"""Java Iceberg merges manifests at this count, so lists are as long as its writers leave them."""


class History:
    """Builds snapshots in memory, a month back, and registers them all with one metadata file."""

    def __init__(self, root, retention):
        self.lake = Lakehouse(root)
        columns = [{"name": f"c{at}", "type": type_} for at, type_ in enumerate(_TYPES)]
        self.lake.declare({"table": NAME, "columns": columns, "partition_by": ["c0"], "retention": retention})
        self.lake.apply()
        table = self.lake.table(NAME)
        self.metadata, self.first_file = table.metadata, table.metadata_location
        self.folder = Path(table.location().removeprefix("file://"))
        self.snapshots, self.manifests = [], {}
        self._random = random.Random(0)

    def write(self, path, content=b""):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        os.utime(file, (_MONTH_AGO, _MONTH_AGO))
        return f"file://{file}"

    def data_file(self, partition):
        ids = range(1, len(_TYPES) + 1)
        sizes = {id_: self._random.randrange(10**5) for id_ in ids}
        lower, upper = ({id_: b"%08d" % self._random.randrange(10**8) for id_ in ids[1:]} for _ in "lu")
        location = self.write(f"data/c0={partition}/00000-0-{uuid.uuid4()}.parquet")
        counts, nulls = dict.fromkeys(ids, 1000), dict.fromkeys(ids, 0)
        return NewFile(location, 10**6, 1000, 0, (partition,), 0, [4], sizes, counts, nulls, {}, lower, upper)

    def commit(self, added, removed=frozenset()):
        sequence, id_ = len(self.snapshots) + 1, self._random.getrandbits(63)
        writer = ManifestWriter(
            self.metadata, id_, sequence, lambda content: self.write(f"metadata/{uuid.uuid4()}-m0.avro", content)
        )
        writer.add(added, sequence)
        for listed, manifest in self.manifests.items() if removed else ():
            writer.carry(listed, manifest, removed)
        self.manifests = writer.close() | ({} if removed else self.manifests)
        path = f"metadata/snap-{id_}-1-{uuid.uuid4()}.avro"
        snapshot = Snapshot(
            snapshot_id=id_,
            parent_snapshot_id=self.snapshots[-1].snapshot_id if self.snapshots else None,
            sequence_number=sequence,
            timestamp_ms=int(_MONTH_AGO * 1000) + sequence,
            manifest_list=f"file://{self.folder / path}",
            summary=Summary(Operation.REPLACE if removed else Operation.APPEND),
            schema_id=0,
        )
        self.write(path, encode_list(2, snapshot, list(self.manifests)))
        self.snapshots.append(snapshot)

    def register(self):
        head = self.snapshots[-1]
        log = [SnapshotLogEntry(snapshot_id=s.snapshot_id, timestamp_ms=s.timestamp_ms) for s in self.snapshots]
        changes = {
            "snapshots": self.snapshots,
            "snapshot_log": log,
            "metadata_log": [MetadataLogEntry(metadata_file=self.first_file, timestamp_ms=log[0].timestamp_ms)],
            "current_snapshot_id": head.snapshot_id,
            "last_sequence_number": head.sequence_number,
            "refs": {"main": SnapshotRef(snapshot_id=head.snapshot_id, snapshot_ref_type="branch")},
        }
        content = self.metadata.model_copy(update=changes).model_dump_json().encode()
        self.lake.catalog.drop_table(NAME)
        self.lake.catalog.register_table(NAME, self.write(f"metadata/00001-{uuid.uuid4()}.metadata.json", content))
        return self

    def reached_by_head(self):
        paths = {path for manifest in self.manifests.values() for path in manifest.paths}
        return {self.snapshots[-1].manifest_list, *(listed.manifest_path for listed in self.manifests), *paths}

    def stored(self):
        """All but the metadata files."""
        files = (f"file://{folder}/{name}" for folder, _, names in os.walk(self.folder) for name in names)
        return {file for file in files if not file.endswith(".metadata.json")}


def streamed(root, snapshots):
    """A streaming writer's table, compacted now and then. All but its newest snapshot are due to expire."""
    history, small = History(root, {"snapshots": "7d"}), set()
    for number in range(snapshots + 1):
        if number % _COMPACT_EVERY == _COMPACT_EVERY - 1:
            history.commit([history.data_file(partition) for partition in range(5)], small)
            small = set()
        else:
            files = [history.data_file(partition) for partition in range(5)]
            small |= {file.path for file in files}
            history.commit(files)
    return history.register()


def littered(root, files):
    """A table in 100 partitions, and the one file in a hundred that it does not reach."""
    history, partitions = History(root, {"orphan_files": "3d"}), itertools.cycle(range(100))
    orphans = {history.data_file(next(partitions)).path for _ in range(max(files // 100, 1))}
    for start in range(len(orphans), files, 1000):
        history.commit([history.data_file(next(partitions)) for _ in range(min(1000, files - start))])
    return history.register(), orphans
