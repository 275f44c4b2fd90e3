"""Deleting when the catalogs change during a run, cannot be listed, or look alike."""

import json
import shutil
from collections import Counter

import pytest

from reconciler.catalogs.catalog import Catalog
from reconciler.catalogs.sql import SqlClient
from tests.ownership.sharing import EXPIRY, LATER, ORPHANS, add_environment, append, borrow, ids, second_catalog
from tests.support.files import path_of

DROP = {"table": "db.t", "drop": "with_data"}


@pytest.fixture
def lender(local):
    local.create(retention=EXPIRY)
    local.append(1)
    return local


def save_plan(lake):
    file = lake.root / "plan.json"
    assert lake.run("plan", "--out", file).status == 0
    return lambda: lake.run("apply", "--yes", "--plan", file)


@pytest.mark.parametrize("today", [{}, {"owns_files": "test", "drop_id": "another-table"}])
def test_a_saved_drop_needs_what_its_file_still_says(lender, today):
    second = second_catalog(lender.lake)
    second.catalog.register_table("db.t", lender.table.metadata_location)
    drop = DROP | {"drop_id": str(lender.table.metadata.table_uuid)}
    second.declare(drop | {"owns_files": "test"})
    apply = save_plan(second)
    second.declare(drop | today)

    assert apply().status == 1 and lender.ids() == [1]


def test_a_borrower_that_is_renamed_between_the_listing_and_its_load_is_found(lender, monkeypatch):
    catalog, load = lender.lake.catalog, Catalog.load
    borrow(catalog, "db.other", lender.table)
    lender.replace_rows(2)
    lender.now = LATER

    def rename_first(self, name):
        if name == ("db", "other"):
            catalog.rename_table("db.other", "db.moved")
        return load(self, name)

    monkeypatch.setattr(Catalog, "load", rename_first)
    lender.lake.apply()

    assert ids(catalog, "db.moved") == [1] and len(lender.snapshots()) == 1


def test_scratch_tables_that_come_and_go_stop_no_expiry(lender, monkeypatch):
    catalog, load, loads = lender.lake.catalog, Catalog.load, Counter()
    (replaced,) = lender.data_files()
    lender.replace_rows(2)
    lender.now = LATER
    catalog.create_table("db.steady", lender.table.schema())

    def make_scratch_table():
        name = f"db.scratch{loads.total()}"
        catalog.create_table(name, lender.table.schema())
        append(catalog, name, 7)

    def purge_once_loaded(self, name):
        loads[name] += 1
        table = load(self, name)
        if table and name[1].startswith("scratch"):
            catalog.purge_table(name)
            make_scratch_table()
        return table

    make_scratch_table()
    monkeypatch.setattr(Catalog, "load", purge_once_loaded)
    lender.lake.apply()

    assert replaced not in lender.files() and loads["db", "steady"] == 1


@pytest.mark.parametrize("readable", [True, False])
def test_a_copy_is_known_by_its_uuid_under_any_name_and_location(lender, readable):
    second, source = second_catalog(lender.lake), lender.table
    add_environment(lender.lake, "staging", catalog=second.properties)
    folder = second.root / "warehouse" / "copy"
    (folder / "metadata").mkdir(parents=True)
    document = json.loads(path_of(source.metadata_location).read_text())
    document |= {"location": folder.as_uri(), "metadata-log": []}
    manifest_list = folder / "metadata" / "list.avro"
    shutil.copy(path_of(source.current_snapshot().manifest_list), manifest_list)
    document["snapshots"][0]["manifest-list"] = manifest_list.as_uri()
    (start := folder / "metadata" / "00000-copy.metadata.json").write_text(json.dumps(document))
    second.catalog.register_table("db.copy", start.as_uri())
    lender.replace_rows(2)
    lender.now = LATER

    if readable:
        lender.lake.apply()
    else:
        manifest_list.rename(away := folder / "away")
        lender.assert_blocked("unverified-neighbours")
        away.rename(manifest_list)

    assert ids(second.catalog, "db.copy") == [1]


def test_a_role_that_may_not_list_databases_still_expires_snapshots(stage, glue, proxy):
    scene, between = stage("glue"), proxy(glue.endpoint)
    scene.create(table="db.first")
    catalog = scene.lake.catalog
    catalog.create_table("db.t", scene.lake.table("db.first").schema())
    scene.append(1)
    (lent,) = scene.data_files()
    borrow(catalog, "db.other", scene.table)
    scene.replace_rows(5)
    (replaced,) = scene.data_files()
    scene.replace_rows(2)
    denied = json.dumps({"__type": "AccessDeniedException", "message": "denied"}).encode()
    between.inject(400, headers={"x-amz-target": "GetDatabases"}, reply=denied, times=None)
    add_environment(scene.lake, "test", catalog=scene.lake.properties | {"glue.endpoint": between.url})
    scene.declare(table="db.t", retention=EXPIRY)
    scene.now = LATER

    assert "unchecked-neighbours" in scene.lake.apply().text

    assert [scene.table.io.new_input(each).exists() for each in (lent, replaced)] == [True, False]
    catalog.drop_table("db.other")
    scene.lake.declare(DROP)
    assert scene.lake.plan().blocked == ["unverified-neighbours"]


@pytest.fixture
def one_address(monkeypatch):
    """As for two Glue accounts that do not tell their ids, or two clusters that each have a `metastore:9083`."""
    connect = SqlClient.__init__

    def at_one_address(self, *arguments):
        connect(self, *arguments)
        self.address = "thrift://metastore:9083"

    monkeypatch.setattr(SqlClient, "__init__", at_one_address)


@pytest.mark.parametrize("deleting", ["copy", "original"])
def test_two_catalogs_at_one_address_are_told_apart_by_their_environments(one_address, lender, deleting):
    second = second_catalog(lender.lake)
    add_environment(second, "staging", catalog=second.properties)
    second.catalog.register_table("db.t", lender.table.metadata_location)
    second.declare(lender.declaration | {"comment": "a copy"})
    second.apply("--env", "staging")
    if deleting == "copy":
        second.table("db.t").delete()
        lender.now = LATER
        assert second.run("apply", "--yes", "--env", "staging", "--format", "json").blocked == ["files-not-owned"]
        assert lender.ids() == [1]
    else:
        lender.replace_rows(2)
        lender.now = LATER
        lender.create(retention=EXPIRY | ORPHANS)
        assert ids(second.catalog) == [1]


def test_an_environment_that_is_renamed_keeps_its_tables(local):
    local.create(retention=EXPIRY, location=f"file://{local.lake.root}/elsewhere/t")
    local.append(1)
    local.replace_rows(2)
    add_environment(local.lake, "production", catalog=local.lake.properties)
    local.now = LATER

    assert local.lake.plan("--env", "production").kinds == ["expire_snapshots"]


@pytest.mark.parametrize("step", ["expiry", "drop"])
def test_a_saved_plan_looks_in_the_other_environments_too(lender, step):
    second, lent = second_catalog(lender.lake), lender.table
    add_environment(lender.lake, "staging", catalog=second.properties)
    lender.replace_rows(2)
    lender.now = LATER
    if step == "drop":
        lender.lake.declare(DROP)
    apply = save_plan(lender.lake)
    second.catalog.register_table("db.t", lent.metadata_location)

    outcome = apply()

    assert ids(second.catalog) == [1] and outcome.status == (step == "drop")
