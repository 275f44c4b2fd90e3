import shutil
import time
from datetime import timedelta
from pathlib import Path

import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.manifest import DataFile

from reconciler.storage.filesystem import Storage
from tests.maintenance.retention.scene import NOW, instant
from tests.support.lakehouse import Lakehouse

RETENTION = {"orphan_files": "3d"}
LATER = NOW + timedelta(days=4)


def add_as(scene, location):
    """Make a copy of the table's one data file live, under a spelling of the caller's."""
    table = scene.table
    size = next(iter(table.scan().plan_files())).file.file_size_in_bytes
    fields = {"content": 0, "file_format": "PARQUET", "partition": [], "record_count": 1, "file_size_in_bytes": size}
    file = DataFile.from_args(file_path=location, **fields)
    file.spec_id = 0
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def copy_of_data(scene, path):
    with scene.table.io.new_input(scene.data_files().pop()).open() as file:
        return scene.put(path, file.read())


def test_only_unreached_files_in_the_two_folders_go(scene):
    scene.create(retention=RETENTION)
    first = scene.append(1)
    scene.point("work", first)
    on_branch = scene.append(2, branch="work")
    scene.replace_rows(3)
    orphans = {scene.put(path) for path in ("data/a.parquet", "data/_p=x y/b.parquet", "metadata/c-m0.avro")}
    spared = {scene.put(path) for path in ("notes.txt", "database/d", "data/_tmp/e", "metadata/version-hint.text")}
    before = scene.files()
    assert scene.lake.plan().kinds == []
    scene.now = LATER
    assert "3 files, 15 B" in scene.step("remove_orphans")["summary"]

    scene.apply()

    assert before - scene.files() == orphans
    assert (scene.ids(first), scene.ids(on_branch), scene.ids()) == ([1], [1, 2], [3])
    assert "remove orphans" in "".join(scene.table.properties.values())
    for location in spared:
        scene.table.io.delete(location)
    scene.assert_no_garbage()


def test_staged_files_of_a_running_write_are_kept(scene):
    scene.create(retention=RETENTION)
    scene.put("data/old.parquet")
    scene.now = instant() + timedelta(days=3)
    time.sleep(1)  # S3 gives times in whole seconds
    staged = scene.put("data/staged.parquet")

    scene.apply()

    assert scene.files("data") == {staged}
    scene.declare(retention={"orphan_files": "23h"})
    refused = scene.lake.run("plan")
    assert refused.status == 1 and "at least 1d" in refused.text


def test_no_live_file_is_an_orphan_however_it_is_spelled(scene):
    scene.create(retention=RETENTION)
    scene.append(1)
    copies = [copy_of_data(scene, f"data/{name}.parquet") for name in ("a", "b%20c")]
    for copy, (local, remote) in zip(copies, [("file:", "s3a://"), ("", "s3n://")], strict=True):
        add_as(scene, copy.replace("file://", local).replace("s3://", remote))
    orphan = scene.put("data/orphan.parquet")
    before, scene.now = scene.files(), LATER

    scene.apply()

    assert before - scene.files() == {orphan} and scene.ids() == [1, 1, 1]


def test_a_file_reached_through_a_link_is_kept(local, tmp_path):
    local.create(retention=RETENTION)
    local.append(1)
    copy = Path(copy_of_data(local, "data/a.parquet").removeprefix("file://"))
    (tmp_path / "mount").symlink_to(copy.parent)
    add_as(local, f"{tmp_path}/mount/a.parquet")
    local.now = LATER

    assert local.lake.plan().json["tables"] == []


@pytest.mark.parametrize("difference", [("://", "://alias"), (" ", "%20")], ids=["host", "escape"])
def test_a_spelling_that_cannot_be_matched_stops_the_step(scene, difference):
    scene.create(retention=RETENTION)
    scene.append(1)
    add_as(scene, copy_of_data(scene, "data/a b.parquet").replace(*difference))
    scene.now = LATER

    scene.assert_blocked("path-mismatch")


def test_a_listing_that_lacks_a_live_file_stops_the_step(scene):
    scene.create(retention=RETENTION)
    scene.append(1)
    scene.put("data/orphan.parquet")
    scene.table.io.delete(scene.data_files().pop())
    scene.now = LATER

    scene.assert_blocked("listing-incomplete")


def test_a_missing_manifest_list_stops_the_step(local):
    local.create(retention=RETENTION)
    local.append(1)
    local.replace_rows(2)
    local.table.io.delete(local.table.snapshots()[0].manifest_list)
    local.now = LATER

    local.assert_blocked("metadata-unreadable")


def test_gc_disabled_blocks_it(local):
    local.create(retention=RETENTION, properties={"gc.enabled": "false"})
    local.put("data/orphan.parquet")
    local.now = LATER

    local.assert_blocked("gc-disabled")


def test_a_writer_may_commit_during_every_listing_and_before_the_deletion(scene, monkeypatch, before_commit):
    """The clock makes even the newest file old enough, so only the later loads protect them."""
    scene.create(retention=RETENTION)
    scene.append(1)
    late, orphan = copy_of_data(scene, "data/late.parquet"), scene.put("data/orphan.parquet")
    scene.now, listing, written = LATER, Storage.find_files, [1, 1]

    def beside_a_writer(storage, folder, wanted):
        if folder.endswith("/data"):
            written.append(2)
            scene.append(2)
        return listing(storage, folder, wanted)

    monkeypatch.setattr(Storage, "find_files", beside_a_writer)
    before_commit(lambda: add_as(scene, late))
    scene.lake.apply()

    assert orphan not in scene.files() and scene.ids() == written and len(written) > 3


def test_metadata_files_that_the_apply_itself_pushes_out_of_the_log_go_too(local):
    local.create(properties={"write.metadata.previous-versions-max": "2"})
    local.append(1)
    local.append(2)
    local.declare(retention=RETENTION | {"snapshots": "3d"})
    local.now = instant() + timedelta(days=3)

    local.apply()

    local.assert_no_garbage()


@pytest.mark.parametrize("cleaned", ["db.t", "db.renamed"])
def test_a_renamed_table_and_its_successor_share_a_location(scene, cleaned):
    scene.create()
    scene.append(1)
    table = scene.table
    scene.lake.catalog.rename_table("db.t", "db.renamed")
    scene.lake.catalog.create_table("db.t", table.schema(), location=table.location())
    scene.append(2)
    scene.declare(table=cleaned, retention=RETENTION)
    scene.now = LATER

    scene.assert_blocked("shared-location")


def test_a_table_that_is_being_renamed_is_not_its_own_neighbour(local):
    local.create()
    orphan = local.put("data/orphan.parquet")
    local.declare(table="db.new", renamed_from="db.t", retention=RETENTION)
    local.name, local.now = "db.new", LATER

    local.apply()

    assert orphan not in local.files()


def test_staging_and_production_in_one_location_never_clean_each_other(scene, tmp_path):
    scene.create(location=f"{scene.lake.properties['warehouse']}/shared/t", retention=RETENTION)
    scene.append(1)
    properties = scene.lake.properties | {"uri": f"sqlite:///{tmp_path}/staging.db"}
    staging = Lakehouse(tmp_path / "staging", properties)
    staging.declare(scene.declaration)
    assert len(staging.plan().blocked) == 1 and staging.plan().kinds == []

    other = load_catalog(**properties)
    other.create_namespace("db")
    other.create_table("db.t", scene.table.schema(), location=scene.table.location())
    scene.now = LATER

    scene.assert_blocked("shared-location")
    assert staging.plan().blocked == ["shared-location"]


def test_files_that_another_table_borrows_are_no_orphans(local, tmp_path):
    local.create(retention=RETENTION)
    local.append(1)
    lent = f"{local.table.location()}/data/lent.parquet"
    shutil.copy(local.data_files().pop().removeprefix("file://"), lent.removeprefix("file://"))
    local.lake.catalog.create_table("db.other", local.table.schema()).add_files([lent])
    local.now = LATER

    assert "`reconcile compact db.other --all`" in local.assert_blocked("files-borrowed")
