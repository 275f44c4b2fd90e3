import json
import re
import shlex
from datetime import date, timedelta

import pyarrow as pa
import pytest
import yaml
from pyarrow import parquet

from tests.maintenance.retention.scene import COLUMNS, NOW, TODAY, WEEK, Scene, days_ago, instant

KEEP = {"rows": {"column": "ts", "keep": "30d"}}
CUTOFF = days_ago(30)
TICK = timedelta(microseconds=1)


@pytest.fixture(autouse=True)
def _one_day(monkeypatch):
    """Midnight must not pass during a test."""
    create = Scene.create

    def at_a_fixed_time(scene, **keys):
        scene.now = scene.now or NOW
        create(scene, **keys)

    monkeypatch.setattr(Scene, "create", at_a_fixed_time)


def test_whole_files_are_dropped_and_only_those_with_expired_rows_are_rewritten(scene):
    scene.create(retention=KEEP)
    scene.append((1, CUTOFF), (2, TODAY), (3, None), (4, TODAY))
    scene.append((5, None))
    untouched = scene.data_files()
    scene.append((6, days_ago(90)), (7, CUTOFF - TICK))
    scene.append((8, days_ago(90)), (9, None))
    before = scene.append((10, CUTOFF - TICK), (11, CUTOFF))
    plan = " ".join(scene.lake.run("plan").text.split())
    assert f"ts before {CUTOFF:%Y-%m-%d} UTC: 4 rows, 36.4% of the table" in plan
    assert "drops 1 whole file" in plan and "rewrites 2 files" in plan

    scene.apply()

    assert scene.ids() == [1, 2, 3, 4, 5, 9, 11] and untouched <= scene.data_files()
    assert scene.ids(before) == list(range(1, 12))
    assert [each.summary.operation.value for each in scene.table.snapshots()[-2:]] == ["delete", "overwrite"]
    assert scene.table.current_snapshot().summary["total-records"] == "7"


def test_rows_written_by_day_expire_after_a_change_to_hours(scene):
    scene.now = TODAY + timedelta(hours=15, minutes=30)
    scene.create(partition_by=["day(ts)"])
    scene.append((1, days_ago(2)), (2, days_ago(0, hours=2, minutes=59)), (3, days_ago(0, hours=3)), (4, None))
    scene.create(partition_by=["hour(ts)"])
    scene.append((5, days_ago(0, hours=2)), (6, days_ago(0, hours=3)), (7, days_ago(0, hours=9)))
    scene.declare(retention={"rows": {"column": "ts", "keep": "12h"}})

    scene.apply()

    assert scene.ids() == [3, 4, 6, 7]


@pytest.mark.parametrize("partition", ["ts", "year(ts)", "month(ts)", "day(ts)", "hour(ts)", None])
def test_what_metadata_proves_is_not_read(local, partition):
    metrics = {"write.metadata.metrics.default": "none" if partition else "full"}
    local.create(partition_by=[partition] if partition else None, properties=metrics, retention=KEEP)
    local.append((1, days_ago(800)))
    local.append((2, days_ago(-400)))
    for location in local.data_files():
        local.table.io.delete(location)

    assert "expired 1 row (dropped 1 file, rewrote 0)" in local.apply().text


def stamp(time, per_second):
    return int(time.timestamp()) * per_second


OLD = days_ago(31)
LAST_MONTH = CUTOFF.replace(day=1) - TICK
SPELLINGS = {
    "date": ("date", None, [OLD.date(), date(1901, 1, 1)], [CUTOFF.date()]),
    "no zone": ("timestamp", None, [(CUTOFF - TICK).replace(tzinfo=None)], [CUTOFF.replace(tzinfo=None)]),
    "text": ("string", "yyyyMMdd", [f"{OLD:%Y%m%d}", "20200101"], [f"{CUTOFF:%Y%m%d}", "20200230", "2020011", ""]),
    "day first": ("string", "dd/MM/yyyy", ["31/12/2020"], ["01/01/2999", "1/1/2020", "n/a"]),
    "month": ("string", "yyyy-MM", [f"{LAST_MONTH:%Y-%m}"], [f"{CUTOFF:%Y-%m}"]),
    "offset": ("string", "yyyy-MM-dd'T'HH:mmXXX", [f"{CUTOFF:%F}T00:29+00:30"], [f"{OLD:%F}T23:30-00:30"]),
    "no offset": ("string", "yyyy-MM-dd HHXXX", ["2020-01-01 00+18"], ["2020-01-01 00+99"]),
    "digits": ("int", "yyyyMMdd", [20200101, 20200301], [int(f"{CUTOFF:%Y%m%d}"), 20200199, 0, -1]),
    "millis": ("long", "epoch_millis", [stamp(CUTOFF, 1000) - 1], [stamp(CUTOFF, 1000)]),
    "seconds as text": ("string", "epoch_seconds", [str(stamp(OLD, 1)), "999"], [str(stamp(CUTOFF, 1)), "1e3"]),
}


@pytest.mark.parametrize("layout", ["one file", "identity"])
@pytest.mark.parametrize("case", SPELLINGS)
def test_every_spelling_of_time(local, case, layout):
    type_, format_, old, kept = SPELLINGS[case]
    rows = {"column": "ts", "keep": "30d"} | ({"format": format_} if format_ else {})
    columns = [COLUMNS[0], {"name": "ts", "type": type_}]
    local.create(columns=columns, partition_by=["ts"] if layout == "identity" else None, retention={"rows": rows})
    local.append(*enumerate([*kept, None, *old]))

    local.apply()

    assert local.ids() == list(range(len(kept) + 1))


def test_a_value_that_is_no_date_survives_between_two_old_dates(local):
    rows = {"column": "ts", "keep": "30d", "format": "yyyyMMdd"}
    local.create(
        columns=[COLUMNS[0], {"name": "ts", "type": "string"}], retention={"rows": rows}, allow=["mass-expiry"]
    )
    local.append((1, "20200101"), (2, "202001xx"), (3, "20200301"))

    local.apply()

    assert local.ids() == [2]


def test_a_nested_column_and_one_that_is_only_now_added(local):
    local.create(columns=[COLUMNS[0], {"name": "meta", "type": "struct<at:timestamptz>"}])
    local.append((1, {"at": OLD}), (2, None), (3, {"at": None}), (4, {"at": TODAY}))
    local.declare(columns=[*local.declaration["columns"], COLUMNS[1]], retention=KEEP)
    local.apply()
    assert local.ids() == [1, 2, 3, 4]

    local.declare(retention={"rows": {"column": "meta.at", "keep": "30d"}})
    local.apply()
    assert local.ids() == [2, 3, 4]


def test_more_than_half_blocks_until_the_table_allows_it(local):
    local.create(retention=KEEP)
    local.append((1, OLD), (2, OLD), (3, TODAY))
    assert "2 of 3 rows (66.7%)" in local.assert_blocked("mass-expiry")

    local.declare(allow=["mass-expiry"])
    assert local.lake.plan("--only", "maintenance").blocked == ["mass-expiry"]
    local.apply()
    assert local.ids() == [3]


def test_a_column_that_another_tool_dropped_blocks_only_its_step(local):
    local.create(retention=KEEP | {"snapshots": "7d"})
    local.append(1)
    local.append(2)
    with local.table.update_schema() as update:
        update.delete_column("ts")
    local.now = instant() + WEEK

    plan = local.lake.plan("--only", "maintenance")

    assert (plan.blocked, plan.kinds) == (["retention-column"], ["expire_snapshots"])


@pytest.mark.parametrize(
    ("keys", "tag", "sentence"),
    [
        ({}, False, "for ever, unless you set retention.snapshots"),
        ({"properties": {"gc.enabled": "false"}}, False, "for ever, because gc.enabled=false"),
        ({"retention": KEEP | {"snapshots": "7d"}}, False, "in old snapshots, for 7d, and the first apply after that"),
        ({"retention": KEEP | {"snapshots": "7d", "min_snapshots": 3}}, False, "for 7d and for 2 more commits"),
        ({"retention": KEEP | {"snapshots": "7d"}}, True, "except what is held by tag audit for ever"),
    ],
)
def test_the_plan_says_when_the_bytes_are_gone(local, keys, tag, sentence):
    local.create(**{"retention": KEEP} | keys)
    snapshot = local.append((1, OLD), (2, TODAY))
    if tag:
        local.point("audit", snapshot, "tag")

    assert sentence in " ".join(local.lake.run("plan").text.split())


def test_deletes_are_applied_and_counted(java):
    java.create(retention=KEEP)
    java.append((1, OLD), (2, OLD), (3, TODAY), (4, TODAY))
    mixed = java.data_files().pop()
    java.append((5, OLD), (6, TODAY))
    expired_row_is_deleted = (java.data_files() - {mixed}).pop()
    java.append((7, OLD), (8, OLD))
    java.judge.position_delete(java.spark_name, {mixed: [0]})
    java.judge.equality_delete(java.spark_name, ["id"], [(4,), (5,), (7,)])
    assert "2 rows, 50%" in java.step("expire_rows")["summary"]

    java.apply()

    assert java.ids() == [3, 6]
    assert {"file_path": expired_row_is_deleted} in java.judge.sql(f"SELECT file_path FROM {java.spark_name}.files")


def test_rows_that_deletes_hide_do_not_dilute_the_guard(java):
    java.create(retention=KEEP)
    java.append(*((id_, TODAY) for id_ in range(9)))
    java.judge.equality_delete(java.spark_name, ["id"], [(id_,) for id_ in range(8)])
    java.append((10, OLD), (11, OLD))

    assert "2 of 3 rows" in java.assert_blocked("mass-expiry")


def test_a_row_deleted_during_the_rewrite_stays_deleted(java, before_commit):
    java.create(retention=KEEP)
    java.append((1, OLD), (2, TODAY), (3, TODAY))
    file = java.data_files().pop()
    deletes = java.judge.spark._jvm.services.Deletes(java.judge.java_table(java.spark_name), "main")
    before_commit(lambda: deletes.position(json.dumps({file: [1]})))

    java.apply()

    assert java.ids() == [3]
    java.assert_no_garbage()


def test_files_that_cannot_be_read_are_reported_and_the_way_out_works(java):
    java.create(partition_by=["year(ts)"], properties={"write.format.default": "avro"}, retention=KEEP)
    times = [days_ago(800), CUTOFF.replace(month=12, day=31), days_ago(-400), CUTOFF.replace(month=1, day=1)]
    values = ", ".join(f"({id_}, timestamp '{time:%F}')" for id_, time in enumerate(times))
    java.judge.sql(f"INSERT INTO {java.spark_name} VALUES {values}")
    java.now = CUTOFF.replace(month=6, day=1) + timedelta(days=30)

    message = java.assert_blocked("not-parquet")
    assert java.ids() == [1, 2, 3]

    setting, command = re.findall("`(.*?)`", message)
    java.declare(properties=yaml.safe_load(setting))
    java.lake.run("apply", "--yes")
    java.lake.configure(spark={"master": "local[2]"})
    outcome = java.lake.run(*shlex.split(command)[1:], "--yes")
    assert outcome.status == 0, outcome.text
    java.apply()
    assert java.ids() == [1, 2]


@pytest.mark.parametrize("format_", ["orc", "parquet"])
def test_a_row_whose_struct_is_null_is_not_old(java, format_):
    """ORC counts no NULL in a field for the rows in which its whole struct is NULL."""
    columns = [COLUMNS[0], {"name": "meta", "type": "struct<at:timestamptz>"}]
    retention = {"rows": {"column": "meta.at", "keep": "30d"}}
    java.create(columns=columns, properties={"write.format.default": format_}, retention=retention)
    java.declare(allow=["mass-expiry"])
    values = "(1, named_struct('at', timestamp '2020-01-01')), (2, NULL)"
    java.judge.sql(f"INSERT INTO {java.spark_name} SELECT /*+ COALESCE(1) */ * FROM VALUES {values}")

    java.lake.run("apply", "--yes")

    assert java.ids() == ([1, 2] if format_ == "orc" else [2])


def test_imported_bounds_in_milliseconds_do_not_make_new_rows_look_old(java, tmp_path):
    java.create(retention=KEEP, allow=["mass-expiry"])
    (tmp_path / "import").mkdir()
    rows = pa.table({"id": [1, 2], "ts": pa.array([OLD, TODAY], pa.timestamp("ms", "UTC"))})
    parquet.write_table(rows, tmp_path / "import" / "a.parquet")
    catalog = java.spark_name.partition(".")[0]
    java.judge.sql(f"CALL {catalog}.system.add_files('db.t', '`parquet`.`{tmp_path}/import`')")

    java.apply()

    assert java.ids() == [2]
