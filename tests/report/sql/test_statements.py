"""What the harness has no case for: awkward text, maintenance, and Hive tables."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from tests.catalogs.kinds import declaration, new_namespace
from tests.harness.case import column, nested, table
from tests.report.sql.script import NOT_EXPRESSIBLE, printed_sql, run_script, statements
from tests.support.lakehouse import Lakehouse

AWKWARD = 'it\'s \\ `a` "b"; -- /* drop tag, add partition field\n$${env:HOME} é 💥 \\'
AWKWARD_NAME = "a `b`; '$${env:HOME}"


def converge_through_sql(lake, judge):
    script = printed_sql(lake)
    assert NOT_EXPRESSIBLE not in script
    try:
        run_script(judge, lake, script)
    finally:
        judge.sql("RESET spark.sql.variable.substitute")
    plan = lake.plan()
    assert (plan.status, plan.kinds) == (0, []), script + plan.text


def test_any_text_stays_text(lake, judge):
    first = {"name": AWKWARD_NAME, "type": "int", "comment": AWKWARD}
    lake.declare(table(first, comment=AWKWARD, properties={"k'\\": AWKWARD}))
    converge_through_sql(lake, judge)
    more = column("more string", comment=AWKWARD)
    lake.declare(table(first | {"comment": AWKWARD * 2}, more, comment=AWKWARD * 2, properties={"other": AWKWARD}))
    converge_through_sql(lake, judge)


def test_a_creation_with_all_that_sql_can_say(lake, judge):
    types = "boolean int long float double decimal(9,2) date timestamp timestamptz string binary map<string,int>"
    lake.declare(
        table(
            "id long!",
            *(f"c{number} {type_}" for number, type_ in enumerate(types.split())),
            nested("items list<struct>", column("sku string!", comment="key")),
            identifier=["id"],
            partition_by=["day(c8)", "bucket(4, id) as shard", "bucket(8, id)"],
            sort_by=["c1 desc", "truncate(2, c9)"],
            retention={"snapshots": "7d"},
            location=f"{lake.root}/elsewhere",
        )
    )
    converge_through_sql(lake, judge)


def test_a_reserved_property_leaves_nothing_to_run(lake):
    lake.declare(declaration("db.t"))
    lake.apply()
    lake.declare(declaration("db.t", "extra", properties={"owner": "me"}))
    script = printed_sql(lake)
    assert NOT_EXPRESSIBLE in script and "ADD COLUMNS" in script
    assert statements(script) == [] and "reconcile.state" not in script


@pytest.mark.parametrize(
    ("type_", "spelling", "spell"),
    [
        ("timestamptz", {}, lambda time: time),
        ("date", {}, lambda time: time.date()),
        ("string", {"format": "yyyy-MM-dd"}, lambda time: f"{time:%Y-%m-%d}"),
    ],
    ids=["timestamp", "date", "pattern"],
)
def test_maintenance(lake, judge, type_, spelling, spell):
    retention = {"rows": {"column": "at", "keep": "30d", **spelling}, "snapshots": "1s", "orphan_files": "3d"}
    columns = ("id long", f"at {type_}")
    lake.declare(table(*columns))
    lake.apply()
    for age in (0, 1, 2, 3, 4, 29, 30, 31):
        lake.append("db.t", [{"id": age, "at": spell(datetime.now(UTC) - timedelta(days=age))}])
    lake.append("db.t", [{"id": -1, "at": "0000 is no date" if spelling else None}])
    orphan, note = lake.warehouse / "db/t/data/orphan.parquet", lake.warehouse / "db/t/README"
    for path in (orphan, note):
        path.write_text("old")
        os.utime(path, (0, 0))
    lake.declare(table(*columns, files={"min_files": 2}, retention=retention))

    run_script(judge, lake, printed_sql(lake))

    live = lake.table("db.t")
    assert sorted(row["id"] for row in judge.rows(live.metadata_location)) == [-1, 0, 1, 2, 3, 4, 29, 30]
    assert (len(live.scan().plan_files()), orphan.exists(), note.exists()) == (1, False, True)
    assert set(lake.plan().kinds) <= {"expire_snapshots"}


@pytest.mark.parametrize("stored_as", ["parquet", "json"])
def test_a_hive_table(tmp_path, judge, metastore, stored_as):
    lake = Lakehouse(tmp_path, metastore=metastore.uri)
    keys = {"table": f"{new_namespace()}.t", "format": "hive", "stored_as": stored_as, "partition_by": ["p"]}
    lake.declare(table("userId bigint", "p string", comment="it's", **keys))
    converge_through_sql(lake, judge)
    changed = (column("userId bigint", comment="who"), "tags list<string>", "p string")
    lake.declare(table(*changed, properties={"team": "a"}, **keys))
    converge_through_sql(lake, judge)
    lake.declare({"table": keys["table"], "format": "hive", "drop": "keep_data"})
    assert statements(printed_sql(lake)) == []
