"""Audit branches, staged snapshots, late tags and writes in flight outlive maintenance."""

from datetime import timedelta

import pyarrow as pa
import pytest
from pyiceberg.table.snapshots import ancestors_of

from reconciler.catalogs.catalog import Catalog
from reconciler.iceberg.rewrite.task import RewriteTask
from tests.maintenance.retention.scene import WEEK, days_ago, instant

SNAPSHOTS, FILES = {"snapshots": "7d"}, {"min_files": 2}
WAP = {"write.wap.enabled": "true"}


def can_fast_forward(scene, branch="audit"):
    table = scene.table
    return table.current_snapshot() in ancestors_of(table.snapshot_by_name(branch), table.metadata)


def audit(scene, commits=1, **keys):
    scene.create(**keys)
    scene.append((1, days_ago(100)))
    scene.point("audit", [scene.append((id_, days_ago(0))) for id_ in (2, 3)][-1])
    for id_ in range(commits):
        scene.append((10 + id_, days_ago(0)), branch="audit")


def test_compaction_waits_for_an_audit_branch_and_goes_on_once_it_is_published(local):
    audit(local)
    local.declare(files=FILES)
    assert local.lake.plan().hazards == ["awaiting-publish"]
    local.apply()
    on_demand = local.lake.run("compact", "db.t", "--yes")
    assert on_demand.status == 1 and "branch audit" in on_demand.text and can_fast_forward(local)

    local.point("main", local.table.refs()["audit"].snapshot_id)
    local.apply()
    assert len(local.data_files()) == 1 and local.ids() == [1, 2, 3, 10]


def test_row_expiry_waits_for_an_audit_branch(local):
    audit(local)
    local.declare(retention={"rows": {"column": "ts", "keep": "30d"}})
    assert "branch audit" in local.assert_blocked("awaiting-publish")
    assert can_fast_forward(local) and local.ids() == [1, 2, 3]


def test_an_abandoned_branch_is_named_and_holds_nothing_up(local):
    audit(local)
    local.declare(files=FILES)
    local.now = instant() + timedelta(days=14)
    plan = local.lake.plan()
    assert plan.hazards == ["publish-will-fail"] and "branch audit" in plan.text
    local.apply()
    assert len(local.data_files()) == 1


def test_an_audit_that_begins_during_a_compaction_is_not_stranded(local, before_commit):
    audit(local, commits=0, files=FILES)
    before_commit(lambda: local.append(10, branch="audit"))
    local.apply()
    assert can_fast_forward(local)
    local.assert_no_garbage()


@pytest.mark.jvm
@pytest.mark.parametrize("version", [1, 2])
def test_an_audit_that_begins_while_files_are_rewritten_is_seen_through_a_rest_catalog(stage, monkeypatch, version):
    scene = stage("rest")
    scene.create(files=FILES, format_version=version)
    head, run = [scene.append(id_) for id_ in range(3)][-1], RewriteTask.run

    def run_beside_an_audit(task):
        scene.point("audit", head)
        scene.append(10, branch="audit")
        run(task)

    monkeypatch.setattr(RewriteTask, "run", run_beside_an_audit)
    scene.lake.run("apply", "--yes")

    assert can_fast_forward(scene) and len(scene.files("data")) == 4


@pytest.mark.parametrize("properties", [WAP, {}])
def test_a_branch_that_is_level_with_main_follows_it_or_is_named(local, properties):
    audit(local, commits=0, files=FILES, properties=properties)
    assert local.lake.plan().hazards == ["branch-follows-main" if properties else "publish-will-fail"]
    local.apply()
    assert len(local.data_files()) == 1 and can_fast_forward(local) == bool(properties)
    assert local.ids(local.table.refs()["audit"].snapshot_id) == [1, 2, 3]


def test_expiry_neither_cuts_an_audit_branch_off_nor_moves_main_to_repeat_a_marker(local):
    local.create(retention=SNAPSHOTS)
    first = local.append(1)
    local.append(2, snapshot_properties={"spark.sql.streaming.queryId": "q", "spark.sql.streaming.epochId": "4"})
    local.point("audit", local.append(3))
    for id_ in (4, 5, 6):
        local.append(id_, branch="audit")
    before, local.now = local.snapshots(), instant() + WEEK
    assert "needed to publish branch audit" in local.lake.run("plan").text

    local.apply()

    assert [first, *local.snapshots()] == before and can_fast_forward(local)


@pytest.mark.jvm
@pytest.mark.parametrize("statement", ["INSERT INTO {} VALUES (9, NULL)", "DELETE FROM {} WHERE id = 1"])
def test_a_staged_snapshot_can_be_published_after_maintenance(java, statement):
    java.create(properties=WAP)
    for id_ in range(3):
        java.append(id_, id_ + 3)
    name, spark = java.spark_name, java.judge.spark
    spark.conf.set("spark.wap.id", "load")
    try:
        java.judge.sql(statement.format(name))
    finally:
        spark.conf.unset("spark.wap.id")
    staged = java.snapshots()[-1]
    java.declare(files=FILES, retention=SNAPSHOTS)
    java.now = instant() + WEEK

    java.lake.apply()

    java.judge.java_table(java.spark_name).manageSnapshots().cherrypick(staged).commit()
    assert java.ids() == ([0, 1, 2, 3, 4, 5, 9] if "INSERT" in statement else [0, 2, 3, 4, 5])


def test_snapshots_from_the_future_are_kept_and_named(local):
    local.create(retention=SNAPSHOTS)
    snapshots = [local.append(1), local.append(2)]
    local.now = instant() - 5 * WEEK
    assert local.lake.plan().hazards == ["clock-skew"]
    local.apply()
    assert local.snapshots() == snapshots


def test_a_spec_stays_until_no_write_can_have_begun_with_it(local):
    local.create(retention=SNAPSHOTS)
    local.append(1)
    local.append(2)
    local.create(partition_by=["id"])
    local.now, table = instant() + WEEK, local.table
    in_flight = table.transaction()
    in_flight.append(pa.Table.from_pylist([{"id": 3}], schema=table.schema().as_arrow()))
    local.create(partition_by=["day(ts)"], retention=None)
    local.declare(retention=SNAPSHOTS)

    local.apply()

    assert len(local.snapshots()) == 1 and set(local.table.specs()) == {0, 1, 2}
    local.append(4)
    local.now = instant() + WEEK
    local.apply()
    assert set(local.table.specs()) == {0, 2}


def test_a_spec_stays_while_a_stream_may_be_running_with_it(local):
    local.create(retention=SNAPSHOTS, partition_by=["id"])
    local.create(partition_by=["day(ts)"])
    local.append(1)
    local.append(2, snapshot_properties={"flink.job-id": "job", "flink.max-committed-checkpoint-id": "1"})
    local.now = instant() + WEEK
    local.apply()
    assert len(local.snapshots()) == 1 and len(local.table.specs()) == 2


def test_a_column_of_the_current_spec_is_dropped_in_a_second_apply(local):
    local.create()
    local.append(1)
    local.create(partition_by=["day(ts)"])
    columns = local.declaration["columns"]
    local.declare(partition_by=None, columns=columns[:1], dropped_columns=["ts"])
    assert "running job" in local.assert_blocked("column-in-partition-spec")
    local.create(columns=columns, dropped_columns=None)
    local.create(columns=columns[:1], dropped_columns=["ts"])
    assert local.table.schema().column_names == ["id"] and local.ids() == [1]


@pytest.mark.parametrize("sign", ["property", "stream"])
def test_repartitioning_an_upsert_table_is_blocked_until_it_is_allowed(local, sign):
    properties = {"write.upsert.enabled": "true"} if sign == "property" else {}
    local.create(columns=[{"name": "id", "type": "long", "required": True}], identifier=["id"], properties=properties)
    local.append(1, snapshot_properties={"kafka.connect.offsets.c.g": "{}"} if sign == "stream" else {})
    local.declare(partition_by=["bucket(2, id)"])
    assert "allow: [upsert-repartition]" in local.assert_blocked("upsert-repartition")

    local.declare(allow=["upsert-repartition"], files={"rewrite_old_partitions": True})
    assert local.lake.plan().hazards == ["upsert-repartition"]
    local.apply()
    assert {task.file.spec_id for task in local.table.scan().plan_files()} == {1}


@pytest.fixture
def tagged_late(stage, before_commit):
    """A REST table whose first snapshot gets a tag just before the commit that expires it."""

    def arrange(**keys):
        scene = stage("rest", java=True)
        scene.create(retention=SNAPSHOTS | {"orphan_files": "3d"}, **keys)
        old, files = scene.append(1), scene.data_files()
        scene.replace_rows(2)
        scene.now = instant() + WEEK
        before_commit(lambda: scene.point("late", old, "tag"))
        return scene, files

    return arrange


@pytest.mark.jvm
@pytest.mark.parametrize("version", [1, 2])
def test_a_tag_that_a_rest_server_drops_with_its_snapshot_is_put_back(tagged_late, version):
    scene, _ = tagged_late(format_version=version)
    before = scene.files()

    outcome = scene.lake.run("apply", "--yes")

    assert outcome.status == 1 and "late was created" in outcome.text and before <= scene.files()
    scene.apply()
    scene.append(3)
    assert (scene.ids(scene.table.refs()["late"].snapshot_id), scene.ids()) == ([1], [2, 3])
    scene.assert_no_garbage()


@pytest.mark.jvm
def test_the_files_of_a_dropped_tag_outlive_a_run_that_died_after_its_commit(tagged_late, monkeypatch):
    scene, files = tagged_late()
    send = Catalog.commit

    def fatal(*arguments):
        monkeypatch.setattr(Catalog, "commit", send)
        send(*arguments)
        raise RuntimeError("killed")

    monkeypatch.setattr(Catalog, "commit", fatal)
    assert scene.lake.run("apply", "--yes").status == 1 and "late" not in scene.table.refs()

    assert "they belong to late" in " ".join(scene.lake.apply().text.split())
    assert files <= scene.files()


@pytest.mark.jvm
def test_a_dropped_tag_that_cannot_be_put_back_stops_later_deletions(tagged_late, proxy):
    scene, files = tagged_late()
    gateway = proxy(scene.lake.properties["uri"])
    scene.lake.properties["uri"] = gateway.url
    scene.lake.configure()
    gateway.inject(400, "POST", body="add-snapshot", times=None)

    outcomes = [scene.lake.run("apply", "--yes") for _ in range(2)]

    assert all(each.status == 1 and "late was created" in " ".join(each.text.split()) for each in outcomes)
    assert files <= scene.files()


@pytest.mark.jvm
def test_a_dropped_tag_of_a_format_3_table_keeps_its_row_ids(stage, before_commit):
    scene = stage("rest", java=True)
    scene.lake.catalog.create_namespace("db")
    name, sql = scene.spark_name, scene.judge.sql
    sql(f"CREATE TABLE {name} (id long, ts timestamp) USING iceberg TBLPROPERTIES ('format-version'='3')")
    for statement in ("INSERT INTO {} VALUES (1, NULL)", "INSERT OVERWRITE {} VALUES (2, NULL)"):
        sql(statement.format(name))
    scene.create(retention=SNAPSHOTS)
    old, scene.now = scene.snapshots()[0], instant() + WEEK
    before_commit(lambda: scene.point("late", old, "tag"))

    assert "put back" in " ".join(scene.lake.run("apply", "--yes").text.split())

    sql(f"REFRESH TABLE {name}")
    assert sql(f"SELECT id, _row_id AS r FROM {name} VERSION AS OF 'late'") == [{"id": 1, "r": 0}]
