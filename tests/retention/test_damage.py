"""Files that were not stored whole are noticed before anything is committed or deleted on their account."""

import json
from pathlib import Path

import fastavro
import pytest

from reconciler.storage.local import LocalStore
from tests.retention.scene import WEEK, instant
from tests.services.proxy import PASS

EVERYTHING = {"files": {"min_files": 2}, "retention": {"snapshots": "7d", "orphan_files": "3d"}}


def on_disk(location):
    return Path(location.removeprefix("file://"))


def keep_first_manifests(snapshot, number):
    """Return a function that restores the list."""
    path = on_disk(snapshot.manifest_list)
    whole = path.read_bytes()
    with path.open("rb") as stream:
        reader = fastavro.reader(stream)
        rows = list(reader)
    with path.open("wb") as stream:
        fastavro.writer(stream, reader.writer_schema, rows[:number])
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
    restore = keep_first_manifests(local.table.snapshot_by_id(ids[-1]), 2)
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
