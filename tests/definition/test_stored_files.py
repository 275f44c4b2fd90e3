"""Definition changes that depend on what other engines have stored."""

from pyiceberg.types import IntegerType

from tests.harness import others
from tests.harness.case import column, table


def test_the_key_of_an_equality_delete_stays_until_compaction(lake, judge):
    lake.declare(table("id long", "name string"))
    lake.apply()
    lake.append("db.t", [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}])
    judge.equality_delete(f"{judge.attach(lake.catalog)}.db.t", ["id"], [{"id": 1}])

    lake.declare(table("name string", dropped_columns=["id"]))
    plan = lake.plan()
    assert plan.blocked == ["column-in-equality-deletes"] and "`reconcile compact db.t`" in plan.stdout
    assert lake.run("compact", "db.t", "--yes").status == 0
    lake.apply()
    assert judge.rows(lake.table("db.t").metadata_location) == [{"name": "b"}]


def test_defaults_survive_a_change(lake):
    others.create()(lake)
    others.alter(lambda update: update.add_column("n", IntegerType(), default_value=7))(lake)
    others.alter(lambda update: update.set_default_value("n", 8))(lake)
    lake.declare(table("id long", "name string", column("total long", renamed_from="n"), "clock time"))
    lake.apply()
    total = lake.table("db.t").schema().find_field("total")
    assert (total.initial_default, total.write_default) == (7, 8)
    lake.assert_converged()


def test_our_properties_fit_any_catalog(lake):
    for round_ in range(25):
        lake.declare(table("id long", properties={f"{'é' * 30}.{n}": str(round_) for n in range(60)}))
        lake.apply()
    ours = {key: value for key, value in lake.table("db.t").properties.items() if key.startswith("reconcile.")}
    assert max(len(value.encode()) for value in ours.values()) < 4000
    assert sum(key.startswith("reconcile.history.") for key in ours) == 20
    lake.declare(table("id long"))
    lake.apply()
    assert [key for key in lake.table("db.t").properties if key.startswith("reconcile.state")] == ["reconcile.state.0"]


def test_a_plan_with_nothing_to_do_reads_no_manifest(lake):
    lake.declare(table("id long"))
    lake.apply()
    lake.append("db.t", [{"id": 1}])
    for path in lake.warehouse.rglob("*.avro"):
        path.unlink()
    lake.assert_converged()
    lake.declare(table("id long", "n int", partition_by=["n"]))
    lake.apply()
    assert len(lake.table("db.t").spec().fields) == 1
