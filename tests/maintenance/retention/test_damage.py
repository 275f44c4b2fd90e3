"""Files that were not stored whole are noticed before anything is committed or deleted on their account."""

import json
from pathlib import Path

import fastavro
import pytest

from reconciler.iceberg import spark_rewrite
from reconciler.storage.local import LocalStore
from tests.maintenance.retention.scene import WEEK, instant
from tests.services.proxy import PASS

EVERYTHING = {"files": {"min_files": 2}, "retention": {"snapshots": "7d", "orphan_files": "3d"}}


def on_disk(location):
    return Path(location.removeprefix("file://"))


def edit_avro(location, edit):
    """Return a function that restores the file."""
    path = on_disk(location)
    whole = path.read_bytes()
    with path.open("rb") as stream:
        reader = fastavro.reader(stream)
        rows = list(reader)
    with path.open("wb") as stream:
        fastavro.writer(stream, reader.writer_schema, edit(rows))
    return lambda: path.write_bytes(whole)


@pytest.mark.parametrize("history", ["kept", "expired", "built on", "tagged"])
@pytest.mark.parametrize("work", ["files", "snapshots", "orphan_files"])
def test_a_list_that_has_lost_manifests_costs_no_file(local, history, work):
    local.create()
    ids = [local.append(id_) for id_ in range(4)]
    if history == "tagged":
        local.point("audit", ids[-1], "tag")
        local.replace_rows(9)
    if history == "expired":
        local.table.maintenance.expire_snapshots().by_ids(ids[:-1]).commit()
    restore = edit_avro(local.table.snapshot_by_id(ids[-1]).manifest_list, lambda rows: rows[:2])
    if history == "built on":
        local.append(4)
    needed = {file for file in local.files() if file.endswith((".parquet", "-m0.avro"))}
    local.declare(**{"files": {"min_files": 2}} if work == "files" else {"retention": {work: "7d"}})
    local.now = instant() + WEEK

    outcome = local.lake.run("apply", "--yes")

    has_no_work = (history, work) in {("tagged", "files"), ("expired", "snapshots")}
    assert has_no_work or (outcome.status == 1 and "looks cut short" in outcome.text)
    restore()
    assert needed <= local.files() and local.ids(ids[-1]) == [0, 1, 2, 3]


@pytest.mark.parametrize("stated_length", [None, 1], ids=["true", "understated"])
def test_a_manifest_that_has_lost_entries_costs_no_file(local, stated_length):
    local.create(partition_by=["id"])
    local.append(1, 2, 3)
    snapshot, needed = local.table.current_snapshot(), local.data_files()
    (manifest,) = snapshot.manifests(local.table.io)
    edit_avro(manifest.manifest_path, lambda rows: rows[:1])
    if stated_length:
        edit_avro(snapshot.manifest_list, lambda rows: [row | {"manifest_length": stated_length} for row in rows])
    local.declare(retention={"orphan_files": "3d"})
    local.now = instant() + WEEK

    outcome = local.lake.run("apply", "--yes")

    assert outcome.status == 1 and "cut short" in " ".join(outcome.text.split()) and needed <= local.files()


@pytest.mark.parametrize("totals", ["absent", "too high", "too low", "never subtracted"])
def test_wrong_totals_raise_no_alarm(local, totals):
    local.create()
    local.append(9)
    local.append(8)
    local.replace_rows(1)
    local.append(2)
    path = on_disk(local.table.metadata_location)
    document, added = json.loads(path.read_text()), 0
    for summary in (snapshot["summary"] for snapshot in document["snapshots"]):
        added += int(summary.get("added-data-files", 0))
        wrong = {"too high": int(summary["total-data-files"]) + 7, "too low": 0, "never subtracted": added}
        for key in ("total-data-files", "total-records"):
            summary.pop(key) if totals == "absent" else summary.update({key: str(wrong[totals])})
    path.write_text(json.dumps(document))
    local.declare(retention=EVERYTHING["retention"])
    local.now = instant() + WEEK
    local.apply()
    local.declare(**EVERYTHING)

    local.lake.apply()

    assert local.ids() == [1, 2] and len(local.data_files()) == 1


@pytest.mark.parametrize("file", [r"\.parquet", r"-m\d+\.avro", r"/snap-", r"\.metadata\.json"])
def test_an_upload_that_the_store_acknowledged_and_lost_is_not_committed(stage, proxy, file):
    scene = stage("s3")
    scene.create()
    for id_ in range(3):
        scene.append(id_)
    gateway = proxy(scene.s3.endpoint)
    scene.lake.properties["s3.endpoint"] = gateway.url
    scene.lake.configure()
    before, fault = scene.table.metadata_location, gateway.inject(200, "PUT", file, reply=b"")

    outcome = scene.lake.run("compact", "db.t", "--yes")

    assert fault.fired and outcome.status == 1
    assert scene.table.metadata_location == before and scene.ids() == [0, 1, 2]


def test_a_file_that_was_stored_in_part_is_not_committed(local, monkeypatch):
    local.create()
    for id_ in range(3):
        local.append(id_)
    before, write = local.files(), LocalStore.write
    monkeypatch.setattr(LocalStore, "write", lambda self, location, content: write(self, location, content[:-20]))

    outcome = local.lake.run("compact", "db.t", "--yes")

    assert outcome.status == 1 and "bytes of the new file" in outcome.text and local.files() == before


@pytest.fixture
def spark_commits(local, monkeypatch):
    """`spark_commits(then)` compacts with a stand-in for Spark, and calls `then` after the stand-in's commit."""
    local.lake.configure(spark={"master": "local[1]"})
    local.create()
    for id_ in range(3):
        local.append(id_)

    def compact(then):
        def rewrite(*_):
            assert local.lake.run("compact", "db.t", "--yes", "--engine", "local").status == 0
            then()
            return True

        monkeypatch.setattr(spark_rewrite, "require_same_table", lambda *_: None)
        monkeypatch.setattr(spark_rewrite, "rewrite_data_files", rewrite)
        return local.lake.run("compact", "db.t", "--yes", "--engine", "spark")

    return compact


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"PAR1")], ids=["lost", "cut"])
def test_the_old_files_are_held_if_the_store_did_not_keep_sparks_output(local, spark_commits, damage):
    before, originals = local.snapshots()[-1], local.data_files()

    outcome = spark_commits(lambda: damage(on_disk(*local.data_files())))

    assert outcome.status == 1 and f"back to snapshot {before}" in " ".join(outcome.text.split())
    local.declare(retention=EVERYTHING["retention"])
    local.now = instant() + WEEK
    assert local.lake.run("apply", "--yes").status == 1
    assert originals <= local.files() and local.ids(before) == [0, 1, 2]


def test_the_advice_to_roll_back_names_what_other_writers_would_lose(local, spark_commits):
    appended = []

    def lose_the_output_and_append():
        on_disk(*local.data_files()).unlink()
        appended.append(local.append(3))

    outcome = spark_commits(lose_the_output_and_append)

    assert outcome.status == 1 and f"other writers have committed since ({appended[0]})" in " ".join(
        outcome.text.split()
    )


@pytest.mark.jvm
@pytest.mark.parametrize("status", [PASS, 400, 500])
def test_snapshots_expire_whether_or_not_the_server_can_remove_specs(stage, proxy, status):
    scene = stage("rest")
    scene.create()
    scene.create(partition_by=["id"], retention={"snapshots": "7d"})
    scene.append(1)
    scene.replace_rows(2)
    gateway = proxy(scene.lake.properties["uri"])
    scene.lake.properties["uri"] = gateway.url
    scene.lake.configure()
    fault = gateway.inject(status, "POST", body="remove-partition-specs", times=None)
    scene.now = instant() + WEEK

    outcome = scene.apply()

    assert fault.fired and ("could not be removed" in outcome.text) == (status != PASS)
    assert len(scene.snapshots()) == 1 and len(scene.table.specs()) == (1 if status == PASS else 2)
    assert {file for file in scene.files() if file.endswith(".parquet")} == scene.data_files()
