"""The snapshots and manifests that a rewrite commits, as other readers see them."""

import bz2
import io
import math
import shutil
import uuid
from dataclasses import replace

import fastavro
import pyarrow as pa
import pytest
from pyiceberg.table.update import SetSnapshotRefUpdate

from reconciler.catalogs.catalog import Catalog
from reconciler.core.errors import Conflict, ReconcileError
from reconciler.core.files import NewFile, partition_float
from reconciler.core.history import RunStamp
from reconciler.core.project import Environment
from reconciler.iceberg.manifests import avro, files_without, read_inventory, specs_in_use
from reconciler.iceberg.manifests.entries import decode_manifest
from reconciler.iceberg.manifests.lists import read_list
from reconciler.iceberg.reachable import FileKind, reachable_files
from reconciler.iceberg.replace import Rewrite, commit_rewrite
from tests.support.files import path_of
from tests.support.fixtures import FOREIGN_ROWS

NAME = ("db", "t")


class Rewriter:
    """Rewrites by copying files, so that only metadata is under test."""

    def __init__(self, lake):
        self.lake = lake
        lake.catalog.create_namespace_if_not_exists("db")
        self.catalog = Catalog(Environment("test", "test", {k: v for k, v in lake.properties.items() if k != "name"}))
        self.storage = self.catalog.storage()

    @property
    def table(self):
        return self.catalog.load(NAME)

    def create(self, *batches, **properties):
        table = self.lake.catalog.create_table(NAME, pa.schema([("id", pa.int64())]), properties=properties)
        with table.update_spec() as update:
            update.add_identity("id")
        for ids in batches:
            self.append(*ids)

    def append(self, *ids):
        self.lake.append(NAME, [{"id": id_} for id_ in ids])

    def read(self):
        return read_inventory(self.storage, self.table)

    def copy(self, read, files, table=None):
        added = []
        for file in files:
            path = shutil.copy(path_of(file.path), path_of(file.path).with_name(f"{uuid.uuid4()}.parquet"))
            added.append(NewFile(f"file://{path}", file.size, file.rows, file.spec_id, file.partition))
        return commit_rewrite(
            self.catalog, table or self.table, Rewrite(read, files, added), RunStamp("run", "now"), []
        )

    def ids(self):
        return sorted(row["id"] for row in self.lake.rows(NAME))

    def listed(self):
        return read_list(self.storage, self.table.current_snapshot())

    def records(self):
        """By another Avro library."""
        entries = [
            row for m in self.listed() for row in fastavro.reader(io.BytesIO(self.storage.read(m.manifest_path)))
        ]
        return {entry["data_file"]["file_path"]: entry for entry in entries}

    def unreached(self):
        table = self.table
        reached = {path_of(each.location) for each in reachable_files(self.storage, table.metadata, None)}
        return set(path_of(table.location()).rglob("*.avro")) - reached


@pytest.fixture
def rewriter(lake):
    made = Rewriter(lake)
    yield made
    made.catalog.close()


@pytest.fixture
def sql(rewriter, judge):
    name = f"{judge.attach(rewriter.lake.catalog)}.db.t"

    def run(*statements):
        return [judge.sql(statement.replace("$t", name)) for statement in statements][-1]

    run.name = name
    return run


@pytest.mark.parametrize("version", ["1", "2", "upgraded"])
def test_only_affected_manifests_change_and_carried_entries_lose_nothing(rewriter, version):
    rewriter.create([1, 2], [3, 4], [5], **{"format-version": "2" if version == "2" else "1"})
    if version == "upgraded":
        rewriter.lake.table(NAME).transaction().upgrade_table_version(2).commit_transaction()
    read, before, manifests = rewriter.read(), rewriter.records(), rewriter.listed()
    files = {file.partition[0]: file for file in read.data}
    rewriter.append(6)

    table = rewriter.copy(read, [files[1], files[3]])

    assert rewriter.ids() == [1, 2, 3, 4, 5, 6] and len(set(manifests) & set(rewriter.listed())) == 1
    after, head = rewriter.records(), table.current_snapshot()
    for id_ in (2, 4):
        old, new = before[files[id_].path], after[files[id_].path]
        assert old["data_file"].items() <= new["data_file"].items()
        assert (new["status"], new["snapshot_id"]) == (0, old["snapshot_id"])
        assert new.get("sequence_number", 0) == new.get("file_sequence_number", 0) == files[id_].sequence
    assert [(after[files[n].path]["status"], after[files[n].path]["snapshot_id"]) for n in (1, 3)] == [
        (2, head.snapshot_id)
    ] * 2
    assert {file.sequence for file in rewriter.read().data if file.partition[0] in (1, 3)} == {read.sequence}
    totals = {"added-data-files": "2", "deleted-records": "2", "total-data-files": "6", "total-records": "6"}
    assert totals.items() <= head.summary.additional_properties.items()
    assert head.summary["total-files-size"] == str(sum(file.size for file in rewriter.read().data))


def test_many_commits_from_one_inventory_split_at_the_target_size_and_read_nothing_twice(rewriter, monkeypatch):
    rewriter.create(range(40), **{"commit.manifest.target-size-bytes": "400"})
    read, table, opened = rewriter.read(), rewriter.table, []
    fetch = rewriter.storage.read
    monkeypatch.setattr(rewriter.storage, "read", lambda location: opened.append(location) or fetch(location))

    for start in range(0, 30, 3):
        table = rewriter.copy(read, read.data[start : start + 3], table)
        assert start or len(rewriter.listed()) > 3

    assert not [location for location in opened if "-m" in path_of(location).name[30:] and "snap" not in location]
    assert rewriter.ids() == list(range(40)) and len(set(read.data) & set(rewriter.read().data)) == 10


def test_the_main_branch_keeps_its_settings(rewriter):
    rewriter.create([1])
    table, settings = rewriter.lake.table(NAME), {"min_snapshots_to_keep": 3, "max_snapshot_age_ms": 5}
    update = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=rewriter.read().snapshot_id, **settings)
    rewriter.lake.catalog.commit_table(table, (), (update,))
    read = rewriter.read()

    main = rewriter.copy(read, read.data).refs()["main"]

    assert (main.min_snapshots_to_keep, main.max_snapshot_age_ms) == (3, 5)


def test_a_lost_race_leaves_no_manifest_behind(rewriter):
    rewriter.create([1], [2])
    read, stale = rewriter.read(), rewriter.table
    rewriter.append(3)
    rewriter.copy(read, read.data[:1], stale)
    assert rewriter.ids() == [1, 2, 3] and not rewriter.unreached()

    with pytest.raises(Conflict, match="another writer removed"):
        rewriter.copy(read, read.data, stale)
    assert rewriter.ids() == [1, 2, 3] and not rewriter.unreached()


def test_a_rollback_that_takes_an_input_away_is_a_conflict(rewriter):
    rewriter.create([1], [2])
    read, table = rewriter.read(), rewriter.lake.table(NAME)
    table.manage_snapshots().rollback_to_snapshot(table.snapshots()[0].snapshot_id).commit()

    with pytest.raises(Conflict):
        rewriter.copy(read, read.data)
    assert rewriter.ids() == [1]


def test_a_file_that_is_listed_twice_keeps_both_its_copies_of_the_rows(rewriter):
    rewriter.create([1])
    table = rewriter.lake.table(NAME)
    table.add_files([rewriter.read().data[0].path], check_duplicate_files=False)
    read = rewriter.read()

    with pytest.raises(ReconcileError, match="more than once"):
        rewriter.copy(read, read.data[:1])
    rewriter.copy(read, read.data)
    assert rewriter.ids() == [1, 1]


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "snappy", "zstandard"])
def test_any_codec_field_name_and_field_order_is_read(rewriter, codec):
    rewriter.create([1, 2])
    (listed,) = rewriter.listed()
    source = fastavro.reader(io.BytesIO(rewriter.storage.read(listed.manifest_path)))
    schema, rows = avro.parse_schema(source.metadata["avro.schema"]), list(source)
    fields = avro.field_type(schema, 2)["fields"]
    fields.reverse()
    next(field for field in fields if field["field-id"] == 100)["name"] = "where"
    block = io.BytesIO()
    for row in rows:
        row["data_file"]["where"] = row["data_file"]["file_path"]
        fastavro.schemaless_writer(block, schema, row)
    packed = {
        "null": bytes,
        "deflate": lambda raw: avro.compress([raw]),
        "bzip2": bz2.compress,
        "snappy": lambda raw: pa.compress(raw, "snappy", asbytes=True) + b"\0\0\0\0",
        "zstandard": lambda raw: pa.compress(raw, "zstd", asbytes=True),
    }[codec](block.getvalue())
    content = avro.encode_container(schema, {}, [(len(rows), packed)])
    content = content.replace(b"\x0edeflate", avro.encode_long(len(codec)) + codec.encode(), 1)

    assert tuple(decode_manifest(content, listed, rewriter.table.spec()).files) == rewriter.read().data


def test_what_definitions_ask(rewriter):
    rewriter.create([1, 2])
    with rewriter.lake.table(NAME).update_schema() as update:
        update.union_by_name(pa.schema([("late", pa.int32())]))
    rewriter.append(3)

    assert specs_in_use(rewriter.storage, rewriter.table) == {1}
    assert [files_without(rewriter.storage, rewriter.table, ids) for ids in ({1}, {2}, {1, 2})] == [0, 2, 0]


def test_reach_gives_leaves_first_and_tolerates_holes_only_when_told(rewriter):
    rewriter.create([1], [2])
    table = rewriter.table
    found = list(reachable_files(rewriter.storage, table.metadata, table.metadata_location))
    assert sorted(path_of(each.location) for each in found) == sorted(path_of(table.location()).rglob("*.*"))
    assert [each.kind for each in found] == sorted((each.kind for each in found), key=list(FileKind).index)

    path_of(table.current_snapshot().manifest_list).unlink()
    with pytest.raises(ReconcileError, match="missing"):
        list(reachable_files(rewriter.storage, table.metadata, None))
    assert [each.kind for each in reachable_files(rewriter.storage, table.metadata, None, tolerant=True)].count(
        FileKind.DATA
    ) == 1


def test_other_engines_manifests_read_as_pyiceberg_reads_them(foreign):
    rewriter = Rewriter(foreign)
    for name in FOREIGN_ROWS.keys() - {"iceberg_v1_deprecated"}:
        table = foreign.table(("foreign", name))
        manifests = table.current_snapshot().manifests(table.io) if table.current_snapshot() else []
        entries = [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(table.io)]
        read = read_inventory(rewriter.storage, rewriter.catalog.load(("foreign", name)))
        assert sorted((file.path, file.rows, file.sequence) for file in read.data + read.deletes) == sorted(
            (each.data_file.file_path, each.data_file.record_count, each.sequence_number) for each in entries
        )


def test_zeros_and_nans_are_partitions_as_in_java():
    values = [partition_float(value) for value in (0.0, -0.0, -0.0, float("nan"), -math.nan)]
    assert len({(value,) for value in values}) == 3 and math.copysign(1, values[1]) == -1


PARTITIONS = {
    "int": ["-1", "7"],
    "float": ["float('NaN')", "-1.5"],
    "decimal(9,2)": ["-1.28", "1.28"],
    "string": ["''", "'é'"],
    "binary": ["x'00'", "x'ff'"],
    "boolean": ["false", "true"],
    "date": ["date '1969-12-31'", "date '2024-08-15'"],
    "timestamp": ["timestamp '1969-12-31 23:00:00'", "timestamp '2024-08-15 01:02:03'"],
}


@pytest.mark.parametrize("version", [1, 2])
def test_java_prunes_by_every_partition_type_also_after_promotion(rewriter, sql, version):
    columns = {f"`{at} c`": type_ for at, type_ in enumerate(PARTITIONS)}
    rows = [*zip(*PARTITIONS.values(), strict=True), ["NULL"] * len(columns)]
    insert = "INSERT INTO $t VALUES " + ", ".join(f"({id_}, {', '.join(row)})" for id_, row in enumerate(rows))
    sql(
        f"CREATE TABLE $t (id long, {', '.join(f'{name} {type_}' for name, type_ in columns.items())}) USING iceberg "
        f"PARTITIONED BY ({', '.join(columns)}) TBLPROPERTIES ('format-version'='{version}')",
        insert,
        "ALTER TABLE $t ALTER COLUMN `0 c` TYPE bigint",
        "ALTER TABLE $t ALTER COLUMN `1 c` TYPE double",
        "ALTER TABLE $t ALTER COLUMN `2 c` TYPE decimal(20,2)",
        insert,
    )
    read = rewriter.read()
    assert len({file.partition for file in read.data}) == 3
    before = sorted(map(repr, sql("SELECT * FROM $t")))

    rewriter.copy(read, [read.data[0], read.data[1], read.data[-1]])

    assert sorted(map(repr, sql("SELECT * FROM $t"))) == before
    for id_, row in enumerate(rows):
        where = " AND ".join(f"{name} <=> {value}" for name, value in zip(columns, row, strict=True))
        assert sql(f"SELECT id FROM $t WHERE {where}") == [{"id": id_}] * 2
    assert len(sql("SELECT * FROM $t.partitions")) == 3


def test_carried_delete_files_still_work_and_undone_or_hidden_deletes_conflict(rewriter, sql, judge):
    sql(
        "CREATE TABLE $t (id long) USING iceberg",
        *(f"INSERT INTO $t SELECT /*+ COALESCE(1) */ * FROM range({n}, {n + 3})" for n in (0, 10, 20)),
    )
    clean = rewriter.read()
    a, b, c = sorted(clean.data, key=lambda file: file.sequence)
    judge.position_delete(sql.name, {a.path: [0], b.path: [0]})
    deleted = rewriter.read()

    commit_rewrite(rewriter.catalog, rewriter.table, Rewrite(deleted, [a], (), "delete"), RunStamp("run", "now"), [])
    assert [each["id"] for each in sql("SELECT id FROM $t ORDER BY id")] == [11, 12, 20, 21, 22]
    assert [file.referenced_file for file in rewriter.read().deletes] == [b.path]

    judge.java_table(sql.name).expireSnapshots().expireSnapshotId(deleted.snapshot_id).commit()
    with pytest.raises(Conflict, match="deleted rows"):
        rewriter.copy(clean, [b])
    rewriter.copy(clean, [c])

    judge.java_table(sql.name).manageSnapshots().setCurrentSnapshot(clean.snapshot_id).commit()
    with pytest.raises(Conflict, match="rolled back"):
        rewriter.copy(replace(deleted, handle=None), [b])
