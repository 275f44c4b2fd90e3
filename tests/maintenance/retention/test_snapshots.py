import os
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from pyiceberg.table.statistics import PartitionStatisticsFile, StatisticsFile
from pyiceberg.table.update import SetPartitionStatisticsUpdate, SetStatisticsUpdate

from reconciler.catalogs.catalog import Catalog
from reconciler.core.errors import UnknownOutcome
from reconciler.storage.local import LocalStore
from tests.maintenance.retention.scene import COLUMNS, WEEK, days_ago, instant

RETENTION = {"snapshots": "7d"}


def add_statistics(scene, snapshot_id):
    common = {"snapshot-id": snapshot_id, "file-size-in-bytes": 5}
    table_file, partition_file = (scene.put(f"metadata/{snapshot_id}.{kind}") for kind in ("stats", "parquet"))
    puffin = {"statistics-path": table_file, "file-footer-size-in-bytes": 1, "blob-metadata": []}
    partitions = PartitionStatisticsFile(**common, **{"statistics-path": partition_file})
    updates = (
        SetStatisticsUpdate(statistics=StatisticsFile(**common, **puffin)),
        SetPartitionStatisticsUpdate(partition_statistics=partitions),
    )
    scene.lake.catalog.commit_table(scene.table, (), updates)
    return {table_file, partition_file}


def test_expiry_frees_what_only_old_snapshots_reach_and_the_plan_says_how_much(scene):
    scene.create(retention=RETENTION)
    old_statistics = add_statistics(scene, scene.append(1))
    old_data = scene.data_files()
    current_at_cutoff = scene.replace_rows(2)
    kept_statistics = add_statistics(scene, current_at_cutoff)
    scene.now = instant() + WEEK
    head = scene.append(3)
    before, step = scene.files(), scene.step("expire_snapshots")
    assert step["destructive"] and "2 of 4" in step["summary"]

    scene.apply()

    gone = before - scene.files()
    assert old_data | old_statistics <= gone and not kept_statistics & gone
    assert f"freeing {len(gone)} files" in step["summary"]
    assert {id_: scene.ids(id_) for id_ in scene.snapshots()} == {current_at_cutoff: [2], head: [2, 3]}
    scene.assert_no_garbage()

    settled = scene.files()
    scene.lake.apply()
    assert scene.files() == settled


def test_tags_and_branches_keep_all_that_they_reach_by_their_own_settings(scene):
    scene.create(retention=RETENTION)
    tagged = scene.append(1)
    scene.point("audit", tagged, "tag")
    scene.point("fleeting", scene.replace_rows(2), "tag", max_ref_age_ms=1000)
    scene.point("work", scene.replace_rows(3))
    _, second, third = (scene.append(id_, branch="work") for id_ in (4, 5, 6))
    scene.point("work", third, min_snapshots_to_keep=2)
    head = scene.replace_rows(7)
    scene.now = instant() + WEEK
    assert "removes tag fleeting" in scene.lake.run("plan").text

    scene.apply()

    assert set(scene.table.refs()) == {"main", "audit", "work"}
    assert scene.table.refs()["work"].min_snapshots_to_keep == 2
    expected = {tagged: [1], second: [3, 4, 5], third: [3, 4, 5, 6], head: [7]}
    assert {id_: scene.ids(id_) for id_ in scene.snapshots()} == expected
    # With the tag's snapshot still in the log, time travel to any expired instant would find it.
    assert [entry.snapshot_id for entry in scene.table.history()] == [head]
    scene.assert_no_garbage()


def test_time_travel_works_across_a_rollback_inside_the_window(scene):
    scene.create(retention=RETENTION)
    _, second, third = scene.append(1), scene.append(2), scene.append(3)
    cutoff = instant()
    scene.point("main", second)
    scene.now = cutoff + WEEK

    scene.apply()

    assert scene.snapshots() == [second, third]
    assert scene.table.snapshot_as_of_timestamp(int(cutoff.timestamp() * 1000)).snapshot_id == third
    assert (scene.ids(third), scene.ids()) == ([1, 2, 3], [1, 2])


@pytest.mark.parametrize("ref", ["main", "work", "new"])
def test_a_ref_that_moves_just_before_the_commit_keeps_its_files(scene, before_commit, ref):
    scene.create(retention=RETENTION)
    old = scene.append(1)
    scene.point("work", scene.replace_rows(2))
    scene.now = instant() + WEEK
    before_commit(lambda: scene.point(ref, old))

    scene.apply()

    assert scene.table.refs()[ref].snapshot_id == old and scene.ids(old) == [1]
    assert len(scene.snapshots()) == 2


def test_the_plan_names_a_branch_that_goes_by_an_age_of_its_own(local):
    local.create(retention=RETENTION)
    local.append(1)
    local.point("main", local.append(2), max_snapshot_age_ms=3_600_000)
    local.now = instant() + timedelta(hours=1)
    assert "main keeps 1h" in local.lake.run("plan").text

    local.apply()

    assert len(local.snapshots()) == 1


def test_a_streaming_writer_does_not_starve_expiry(scene, before_commit):
    scene.create(retention=RETENTION)
    scene.append(1)
    scene.replace_rows(2)
    scene.now = instant() + WEEK
    turns = before_commit(lambda: scene.append(9), times=4)

    scene.apply()

    assert not turns and scene.ids() == [2, 9, 9, 9, 9] and len(scene.snapshots()) == 5
    scene.assert_no_garbage()


def test_an_apply_never_expires_the_state_that_it_replaces(local):
    local.create()
    before = [local.append(id_) for id_ in range(5)][-1]
    local.declare(files={"min_files": 2}, retention={"snapshots": "1s"})
    local.now = instant() + timedelta(seconds=1)

    local.apply()

    assert local.snapshots()[:-1] == [before] and local.ids(before) == local.ids() == [0, 1, 2, 3, 4]


def test_a_rewrite_that_pushes_a_snapshot_out_of_the_minimum_is_foreseen(local):
    local.create()
    snapshots = [local.append(id_) for id_ in range(3)]
    local.declare(files={"min_files": 2}, retention=RETENTION | {"min_snapshots": 3})
    local.now = instant() + WEEK

    local.apply()

    assert local.snapshots()[:-1] == snapshots[1:]


def test_a_saved_plan_keeps_its_cutoff(local, tmp_path):
    local.create(retention=RETENTION)
    _, second = local.append(1), local.append(2)
    local.now = instant() + WEEK
    local.lake.run("plan", "--out", tmp_path / "plan.json")
    third = local.append(3)
    local.now += WEEK

    local.lake.apply("--plan", tmp_path / "plan.json")

    assert local.snapshots() == [second, third]


def test_gc_disabled_blocks_expiry(scene):
    scene.create(retention=RETENTION, properties={"gc.enabled": "false"})
    scene.append(1)
    scene.replace_rows(2)
    scene.now = instant() + WEEK

    scene.assert_blocked("gc-disabled")

    assert len(scene.snapshots()) == 3


def test_files_imported_from_elsewhere_survive(local, tmp_path):
    local.create(retention=RETENTION)
    local.append(1)
    borrowed = shutil.copy(local.data_files().pop().removeprefix("file://"), tmp_path / "theirs.parquet")
    local.table.add_files([str(borrowed)])
    local.replace_rows(2)
    local.now = instant() + WEEK
    assert "leaves 1 file outside" in local.lake.run("plan").text

    local.apply()

    assert borrowed.exists() and len(local.snapshots()) == 1


def test_a_file_that_came_back_under_another_spelling_survives(local):
    local.create(retention=RETENTION)
    local.append(1)
    path = local.data_files().pop()
    local.table.delete()
    local.table.add_files([path.replace("file://", "file:")])
    local.now = instant() + WEEK

    local.apply()

    assert len(local.snapshots()) == 1 and local.ids() == [1]


def spoil(location, damage):
    path = Path(location.removeprefix("file://"))
    content = path.read_bytes()
    if damage == "missing":
        path.unlink()
    else:  # cut after the header, it is still valid Avro
        path.write_bytes(content[: content.index(content[-16:]) + 16 if damage == "cut" else 0])


def avro_file(table, snapshot, kind):
    return snapshot.manifest_list if kind == "list" else snapshot.manifests(table.io)[0].manifest_path


@pytest.mark.parametrize("kind", ["list", "manifest"])
@pytest.mark.parametrize("damage", ["missing", "cut"])
def test_a_hole_in_what_is_kept_stops_the_step(local, damage, kind):
    local.create(retention=RETENTION)
    local.append(1)
    local.replace_rows(2)
    path = avro_file(local.table, local.table.current_snapshot(), kind)
    spoil(path, damage)
    local.now = instant() + WEEK

    assert os.path.basename(path) in local.assert_blocked("metadata-unreadable")


@pytest.mark.parametrize("kind", ["list", "manifest"])
@pytest.mark.parametrize("damage", ["missing", "empty"])
def test_a_hole_in_what_expires_does_not(local, damage, kind):
    local.create(retention=RETENTION)
    local.append(9)
    local.replace_rows(1, 2)
    spoil(avro_file(local.table, local.table.snapshots()[0], kind), damage)
    local.now = instant() + WEEK

    local.apply()

    assert len(local.snapshots()) == 1 and local.ids() == [1, 2]


def test_nothing_is_deleted_after_a_commit_of_unknown_outcome(scene, before_commit):
    scene.create(retention=RETENTION)
    scene.append(1)
    scene.replace_rows(2)
    scene.now, before = instant() + WEEK, scene.files()

    def lose():
        raise UnknownOutcome("no reply")

    before_commit(lose, times=99)
    outcome = scene.lake.run("apply", "--yes")

    assert outcome.status == 1 and "cannot tell" in outcome.text and scene.files() == before


def test_a_commit_whose_reply_is_lost_is_found_and_its_files_go(local, monkeypatch):
    local.create(retention=RETENTION)
    local.append(1)
    local.replace_rows(2)
    local.now, send = instant() + WEEK, Catalog.commit

    def lossy(*arguments):
        send(*arguments)
        raise UnknownOutcome("no reply")

    monkeypatch.setattr(Catalog, "commit", lossy)
    local.apply()

    assert local.ids() == [2] and len(local.snapshots()) == 1
    local.assert_no_garbage()


def test_files_that_cannot_be_deleted_are_an_error(local, monkeypatch):
    local.create(retention=RETENTION)
    local.append(1)
    local.replace_rows(2)
    local.now = instant() + WEEK
    monkeypatch.setattr(LocalStore, "delete", lambda self, files: dict.fromkeys(files, "access denied"))

    outcome = local.lake.run("apply", "--yes")

    assert outcome.status == 1 and "access denied" in outcome.text and local.ids() == [2]


def test_the_way_out_of_dropping_a_former_partition_column(scene):
    scene.create(columns=[*COLUMNS, {"name": "a", "type": "int"}], partition_by=["bucket(2, a)"])
    scene.append(*((id_, days_ago(id_ % 2), id_) for id_ in range(6)))
    with_a, without_a = scene.declaration["columns"], {"columns": COLUMNS, "dropped_columns": ["a"]}
    scene.declare(partition_by=["day(ts)"], **without_a)
    assert "rewrite_old_partitions: true" in scene.assert_blocked("column-in-partition-spec")

    scene.create(columns=with_a, dropped_columns=None, files={"rewrite_old_partitions": True}, retention=RETENTION)
    scene.lake.assert_converged()
    scene.now = instant() + WEEK
    assert "bucket(2, a)" in scene.lake.run("plan").text
    scene.apply()
    assert len(scene.table.specs()) == 1

    scene.declare(**without_a)
    assert scene.lake.plan().hazards == ["dropped-column-bytes"]
    scene.apply()
    assert scene.table.schema().column_names == ["id", "ts"] and scene.ids() == list(range(6))
    scene.assert_no_garbage()
