"""Deleting when a second catalog may point at the same files."""

import shutil

import pytest
from pyiceberg.catalog import load_catalog

from reconciler.catalogs.sql import SqlClient
from reconciler.iceberg import foreign_metadata
from tests.ownership.sharing import EXPIRY, LATER, ORPHANS, add_environment, append, borrow, ids, second_catalog
from tests.support.files import path_of

DROP = {"table": "db.t", "drop": "with_data"}


def copied(scene, **options):
    scene.create(retention=EXPIRY | ORPHANS)
    scene.append(1)
    second = second_catalog(scene.lake, **options)
    second.catalog.register_table("db.t", scene.table.metadata_location)
    return second


@pytest.mark.parametrize("same_warehouse", [False, True])
def test_a_registered_copy_deletes_nothing_of_the_original(local, same_warehouse):
    second = copied(local, same_warehouse=same_warehouse)
    second.declare(local.declaration | {"comment": "applied in the second catalog"})
    second.catalog.load_table("db.t").delete()
    append(second.catalog, "db.t", 2)
    local.put("data/being-written.parquet")
    local.now, before = LATER, local.files()

    for _ in range(2):
        assert second.run("apply", "--yes").status == 1
    assert second.plan().blocked == ["files-not-owned"] * 2
    second.declare(DROP)
    assert second.plan().blocked == ["files-not-owned"] and second.run("apply", "--yes").status == 1

    assert before <= local.files() and local.ids() == [1]


def test_owns_files_counts_in_the_listed_environment_once_it_is_applied(local):
    lake = local.lake
    add_environment(lake, "other", catalog=lake.properties | {"name": "other"})
    lake.catalog.create_namespace("db")
    template = second_catalog(lake)
    template.declare(local.declaration)
    template.apply()
    lake.catalog.create_table("db.t", template.table("db.t").schema(), location=f"file://{lake.root}/elsewhere/t")
    local.create(retention=EXPIRY, owns_files="other")
    local.append(1)
    (replaced,) = local.data_files()
    local.replace_rows(2)
    local.now = LATER
    assert "owns_files: [test]" in local.assert_blocked("files-not-owned")

    local.declare(owns_files=["test"])
    assert lake.run("apply", "--yes", "--only", "maintenance").status == 1 and replaced in local.files()
    assert local.step("set_policy")["destructive"]
    local.apply()

    assert replaced not in local.files()


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"owns_files": "tset"}, "unknown environment"), ({"owns_files": "test", "format": "hive"}, "for Iceberg tables")],
)
def test_owns_files_is_checked(local, keys, message):
    local.declare(**keys)
    outcome = local.lake.run("validate")
    assert outcome.status == 1 and message in outcome.text


def test_owns_files_can_be_a_default_and_never_overrides_evidence(local):
    second = copied(local)
    second.configure(top={"defaults": {"owns_files": "test"}})
    second.declare(local.declaration)
    local.append(2)
    second.catalog.load_table("db.t").delete()
    append(second.catalog, "db.t", 7)
    local.now = LATER

    assert "files-shared" in second.apply().text

    assert (local.ids(), ids(second.catalog), len(second.table("db.t").snapshots())) == ([1, 2], [7], 1)
    second.declare(DROP)
    assert second.plan().blocked == ["shared-location"]


def test_a_table_that_we_created_elsewhere_frees_its_bytes_after_a_rename(local):
    local.create(location=f"file://{local.lake.root}/elsewhere/t")
    local.append(1)
    (replaced,) = local.data_files()
    local.replace_rows(2)
    local.create(table="db.new", renamed_from="db.t", retention=EXPIRY)
    local.name, local.now = "db.new", LATER

    local.apply()

    assert replaced not in local.files()


@pytest.mark.parametrize(("environment", "warehouse"), [("test", ""), ("restored", ""), ("test", "-copy")])
def test_a_catalog_at_a_new_address_is_the_same_one_if_nothing_else_has_changed(local, environment, warehouse):
    local.create(retention=EXPIRY)
    local.append(1)
    local.replace_rows(2)
    shutil.copy(local.lake.root / "catalog.db", local.lake.root / "moved.db")
    moved = local.lake.properties | {"uri": f"sqlite:///{local.lake.root}/moved.db"}
    moved["warehouse"] += warehouse
    add_environment(local.lake, environment, catalog=moved)
    local.now = LATER

    plan = local.lake.plan("--env", environment)

    assert plan.kinds + plan.blocked == [
        "expire_snapshots" if (environment, warehouse) == ("test", "") else "files-not-owned"
    ]


@pytest.mark.parametrize("how", ["registered", "borrowed"])
def test_a_table_of_another_environment_keeps_its_rows_though_it_left_no_trace(scene, how):
    scene.create(retention=EXPIRY)
    scene.append(1)
    second, name = second_catalog(scene.lake), "db.t" if how == "registered" else "db.other"
    if how == "registered":
        second.catalog.register_table("db.t", scene.table.metadata_location)
    else:
        borrow(second.catalog, name, scene.table)
    add_environment(scene.lake, "staging", catalog=second.properties)
    scene.replace_rows(2)
    scene.now = LATER

    assert f"{name} in environment staging" in " ".join(scene.lake.apply().text.split())
    scene.lake.declare(DROP)
    scene.assert_blocked("shared-location" if how == "registered" else "files-borrowed")

    assert ids(second.catalog, name) == [1] and len(scene.snapshots()) == 1


def test_a_borrower_in_the_same_database_under_another_catalog_name_is_seen(local):
    local.create(retention=EXPIRY)
    local.append(1)
    sibling = load_catalog(**local.lake.properties | {"name": "sibling"})
    sibling.create_namespace("db")
    borrow(sibling, "db.other", local.table)
    local.replace_rows(2)
    local.now = LATER

    assert "db.other in catalog sibling" in " ".join(local.lake.apply().text.split())

    assert ids(sibling, "db.other") == [1] and len(local.snapshots()) == 1


@pytest.mark.jvm
@pytest.mark.parametrize("path", ["/tables/other", "/namespaces/db/tables$"])
def test_expiry_waits_for_a_busy_catalog_and_goes_on_beside_a_broken_table(stage, proxy, path):
    scene = stage("rest")
    direct, between = scene.lake.catalog, proxy(scene.lake.properties["uri"])
    scene.lake.properties |= {"uri": between.url, "request-retries": "0"}
    scene.lake.configure()
    scene.create(retention=EXPIRY)
    scene.append(1)
    borrow(direct, "db.other", scene.table)
    scene.replace_rows(2)
    scene.now, saved = LATER, scene.lake.root / "plan.json"
    assert scene.lake.plan("--out", saved).hazards == ["files-shared"]

    for status, planned in ((503, ["unverified-neighbours"]), (500, ["unchecked-neighbours"])):
        between.inject(status, "GET", path, times=None)
        plan = scene.lake.plan()
        assert plan.blocked + plan.hazards == planned
        assert scene.lake.run("apply", "--plan", saved, "--yes").status == 1
        between.reset()

    assert ids(direct, "db.other") == [1]


def test_other_environments_that_are_out_of_reach_stop_nothing(local, proxy, s3):
    local.create(retention=EXPIRY)
    local.append(1)
    local.replace_rows(2)
    refusing = proxy(s3.endpoint)
    refusing.inject(403, "GET", "config", times=None)
    add_environment(local.lake, "locked", catalog={"type": "rest", "uri": refusing.url})
    add_environment(local.lake, "no_secret", catalog={"type": "rest", "uri": refusing.url, "token": "${NOT_SET_HERE}"})
    add_environment(local.lake, "same_catalog", catalog=local.lake.properties)
    local.now = LATER

    plan = local.lake.plan()

    assert (plan.kinds, plan.hazards) == (["expire_snapshots"], ["unchecked-neighbours"])
    assert all(word in plan.text for word in ("environment locked", "environment no_secret", "NOT_SET_HERE"))


@pytest.mark.parametrize("commits", ["one append", "one property", "three appends", "a failed one last"])
@pytest.mark.parametrize("log", ["100", "1"])
def test_an_unknown_catalog_that_has_committed_keeps_its_rows(local, commits, log):
    local.declare(properties={"write.metadata.previous-versions-max": log})
    second, rows = copied(local), [1]
    if commits == "one property":
        second.table("db.t").transaction().set_properties(team="x").commit_transaction()
    for id_ in {"one property": [], "three appends": [7, 8, 9]}.get(commits, [7]):
        append(second.catalog, "db.t", id_)
        rows.append(id_)
    if commits == "a failed one last":
        second.catalog.register_table("db.failed", second.table("db.t").metadata_location)
        append(second.catalog, "db.failed", 99)
        path_of(second.table("db.failed").current_snapshot().manifest_list).unlink()
    local.replace_rows(2)
    (own,) = local.data_files()
    local.replace_rows(3)
    orphan, local.now = local.put("data/orphan.parquet"), LATER

    for _ in range(2):  # the first run deletes the metadata files from which the two catalogs parted
        assert "files-shared" in local.lake.apply().text

    assert ids(second.catalog) == rows and local.files().isdisjoint({own, orphan})


@pytest.mark.parametrize("commit", ["append", "apply"])
def test_one_commit_of_an_unknown_catalog_blocks_a_drop(local, commit):
    second = copied(local)
    if commit == "append":
        append(second.catalog, "db.t", 7)
    else:
        second.declare(local.declaration | {"comment": "a copy"})
        second.apply()
    local.lake.declare(DROP)

    assert second.table("db.t").metadata_location in local.assert_blocked("shared-location")


def test_the_metadata_file_of_our_own_lost_race_is_an_orphan(local, monkeypatch):
    local.create(retention=EXPIRY | ORPHANS)
    local.append(1)
    local.append(2)
    swap, rivals = SqlClient.swap, [3]
    with monkeypatch.context() as patch:
        patch.setattr(SqlClient, "swap", lambda *args: (rivals and local.append(rivals.pop()), swap(*args)))
        local.create(comment="after a lost race")
    local.now = LATER

    assert local.lake.plan().hazards == []
    local.apply()

    local.assert_no_garbage()


def test_the_tables_own_past_is_no_other_catalog_even_behind_a_gap(local):
    local.create(properties={"write.metadata.previous-versions-max": "1"})
    for id_ in range(6):
        local.append(id_)
    for file in sorted(each for each in local.files() if each.endswith(".json"))[3:5]:
        path_of(file).unlink()
    local.declare(retention=EXPIRY | ORPHANS)
    local.now = LATER

    assert local.lake.plan().hazards == []
    local.apply()

    local.assert_no_garbage()


def test_a_commit_that_is_on_its_way_is_not_taken_for_another_catalogs(local, monkeypatch):
    local.create(retention=EXPIRY)
    local.append(1)
    local.replace_rows(2)
    catalog, local.now = local.lake.catalog, LATER
    catalog.register_table("db.writer", local.table.metadata_location)
    append(catalog, "db.writer", 3)
    written = catalog.load_table("db.writer").metadata_location
    catalog.drop_table("db.writer")

    def arrive(seconds):
        catalog.drop_table("db.t")
        catalog.register_table("db.t", written)

    monkeypatch.setattr(foreign_metadata, "COMMIT_SECONDS", 600)
    monkeypatch.setattr(foreign_metadata.time, "sleep", arrive)
    plan = local.lake.plan()

    assert (plan.kinds, plan.hazards, local.ids()) == (["expire_snapshots"], [], [2, 3])


@pytest.mark.parametrize("place", ["glue", *(pytest.param(each, marks=pytest.mark.jvm) for each in ("rest", "hive"))])
def test_every_catalog_frees_a_table_that_another_engine_created_in_its_warehouse(stage, place):
    scene = stage(place)
    scene.create(table=f"{scene.name}_first")
    scene.lake.catalog.create_table(scene.name, scene.lake.table(f"{scene.name}_first").schema())
    scene.append(1)
    (lent,) = scene.data_files()
    borrow(scene.lake.catalog, f"{scene.name}_other", scene.table)
    scene.replace_rows(5)
    (replaced,) = scene.data_files()
    scene.replace_rows(2)
    scene.now = LATER

    scene.create(table=scene.name, retention=EXPIRY)

    assert [scene.table.io.new_input(each).exists() for each in (lent, replaced)] == [True, False]
