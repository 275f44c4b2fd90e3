"""Another tool commits just before ours: an unrelated commit is waited out, a related one refused."""

import pytest
from pyiceberg.types import StringType

from reconciler.catalogs.catalog import Catalog
from tests.harness import others
from tests.harness.case import column, drop, table
from tests.support.lakehouse import Lakehouse

BASE = ("id long", "name string")


@pytest.fixture(params=["sqlite", pytest.param("rest", marks=pytest.mark.jvm)])
def lake(request, tmp_path):
    if request.param == "sqlite":
        return Lakehouse(tmp_path)
    server = request.getfixturevalue("rest_catalog").new(warehouse=f"file://{tmp_path}/warehouse")
    return Lakehouse(tmp_path, server.catalog_properties())


@pytest.fixture
def race(lake, monkeypatch):
    """Applies `new` to `old`, with `rival` running between our last look at the table and our write."""

    def run(old, new, rival, method="commit"):
        if old:
            lake.declare(old)
            lake.apply()
        lake.declare(new)
        ours, waiting = getattr(Catalog, method), [rival]

        def after_the_rival(*arguments, **options):
            while waiting:
                waiting.pop()(lake)
            return ours(*arguments, **options)

        monkeypatch.setattr(Catalog, method, after_the_rival)
        outcome = lake.run("apply", "--yes")
        assert not waiting
        return outcome

    return run


def names(lake):
    return [each.name for each in lake.table("db.t").schema().fields]


def append(lake):
    lake.append("db.t", [{"id": 1, "name": None}])


add_extra = others.alter(lambda update: update.add_column("extra", StringType()))


def test_new_rows_and_properties_do_not_stop_a_change(lake, race):
    rival = others.in_turn(append, others.set_properties({"theirs": "1"}))
    assert race(table(*BASE), table("id long", dropped_columns=["name"]), rival).status == 0
    assert lake.rows("db.t") == [{"id": 1}]
    assert lake.table("db.t").properties["theirs"] == "1"


def test_a_column_added_meanwhile_is_never_lost(lake, race):
    outcome = race(table(*BASE), table(*BASE, "note string"), add_extra)
    assert outcome.status == 1
    assert "column extra: absent → string" in outcome.stdout
    assert names(lake) == ["id", "name", "extra"]


def test_a_kept_column_added_meanwhile_gets_its_own_id(lake, race):
    assert race(table(*BASE), table(*BASE, "note string", extra_columns="keep"), add_extra).status == 0
    assert [(f.field_id, f.name) for f in lake.table("db.t").schema().fields][2:] == [(3, "extra"), (4, "note")]


def test_a_column_that_came_and_went_keeps_its_id(lake, race):
    def rival(lake):
        add_extra(lake)
        lake.append("db.t", [{"id": 1, "extra": "secret"}])
        others.alter(lambda update: update.delete_column("extra"))(lake)

    assert race(table(*BASE), table(*BASE, "note string"), rival).status == 0
    assert lake.rows("db.t") == [{"id": 1, "name": None, "note": None}]


def test_a_first_row_stops_a_required_column(lake, race):
    outcome = race(table(*BASE), table("id long", "name string!"), append)
    assert (outcome.status, lake.table("db.t").schema().find_field("name").required) == (1, False)
    assert "required-column" in outcome.stdout


def test_a_new_spec_is_not_overwritten(lake, race):
    def rival(lake):
        with lake.table("db.t").update_spec() as update:
            update.add_identity("name")

    assert race(table(*BASE), table(*BASE, partition_by=["id"]), rival).status == 1
    assert [each.name for each in lake.table("db.t").spec().fields] == ["name"]


def test_a_table_replaced_meanwhile_is_left_alone(lake, race):
    replace = others.in_turn(lambda lake: lake.catalog.drop_table("db.t"), others.create())
    outcome = race(table(*BASE), table(column("key long", renamed_from="id"), "name string"), replace)
    assert (outcome.status, names(lake)) == (1, ["id", "name"])


def test_a_table_dropped_meanwhile_is_not_brought_back(lake, race):
    outcome = race(table(*BASE), table(*BASE, "note string"), lambda lake: lake.catalog.drop_table("db.t"))
    assert (outcome.status, lake.catalog.table_exists("db.t")) == (1, False)


def test_the_same_change_by_another_apply_counts_as_done(lake, race):
    assert race(table(*BASE), table(*BASE, "note string"), lambda lake: lake.apply()).status == 0
    assert (names(lake), len(lake.table("db.t").schemas())) == (["id", "name", "note"], 2)


def test_a_table_created_meanwhile_is_left_alone(lake, race):
    assert race(None, table("other int"), others.create(), method="create").status == 1
    assert len(lake.rows("db.t")) == 4


def test_a_table_renamed_just_before_its_drop_keeps_its_files(lake, race):
    rival = others.in_turn(append, lambda lake: lake.catalog.rename_table("db.t", "db.saved"))
    assert race(table(*BASE), drop("with_data"), rival, method="drop").status == 1
    assert lake.run("apply", "--yes").status == 1
    assert len(lake.rows("db.saved")) == 1


def test_a_table_replaced_just_before_its_drop_is_left_alone(lake, race):
    replace = others.in_turn(lambda lake: lake.catalog.drop_table("db.t"), others.create())
    assert race(table(*BASE), drop("with_data"), replace, method="drop").status == 1
    assert len(lake.rows("db.t")) == 4
