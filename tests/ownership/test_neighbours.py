"""Deleting beside the other tables of the same catalog."""

from collections import Counter

import fastavro
import pytest

from reconciler.catalogs.catalog import Catalog
from tests.ownership.sharing import EXPIRY, LATER, ORPHANS, append, borrow, clone, ids
from tests.support.files import path_of


def replace_and_wait(scene):
    """Row 1 is left only in a snapshot that is due to expire. Returns its file."""
    (file,) = scene.data_files()
    scene.replace_rows(2)
    scene.now = LATER
    return file


@pytest.fixture
def lender(scene):
    scene.create(retention=EXPIRY)
    scene.append(1)
    return scene


@pytest.fixture
def local_lender(local):
    local.create(retention=EXPIRY)
    local.append(1)
    return local


def test_expiry_spares_what_an_unmarked_table_borrows_and_frees_the_rest(lender):
    borrow(lender.lake.catalog, "db.other", lender.table)
    (lent,) = lender.data_files()
    lender.replace_rows(5)
    own = replace_and_wait(lender)
    plan = lender.lake.plan()
    assert plan.hazards == ["files-shared"] and "db.other" in plan.text
    promised, before = lender.step("expire_snapshots")["details"]["files"], lender.files()

    lender.apply()

    assert (lent in lender.files(), own in lender.files(), len(before - lender.files())) == (True, False, promised)
    assert ids(lender.lake.catalog, "db.other") == [1] and lender.ids() == [2]


def test_a_spared_file_goes_once_its_borrower_has(local_lender):
    scene, catalog = local_lender, local_lender.lake.catalog
    borrow(catalog, "db.other", scene.table)
    lent = replace_and_wait(scene)
    scene.apply()
    scene.declare(retention=EXPIRY | ORPHANS)
    scene.assert_blocked("files-borrowed")

    catalog.drop_table("db.other")
    scene.apply()

    assert lent not in scene.files()


@pytest.mark.parametrize("held_by", ["snapshot", "tag", "branch"])
def test_expiry_spares_what_only_the_borrowers_past_reads(local_lender, held_by):
    catalog = local_lender.lake.catalog
    other = borrow(catalog, "db.other", local_lender.table)
    past = other.current_snapshot().snapshot_id
    if held_by != "snapshot":
        getattr(other.manage_snapshots(), f"create_{held_by}")(past, "kept").commit()
    catalog.load_table("db.other").delete()
    append(catalog, "db.other", 7)
    replace_and_wait(local_lender)

    local_lender.apply()

    assert ids(catalog, "db.other", past) == [1]


@pytest.mark.parametrize("forgets_its_past", [False, True])
def test_a_clone_with_a_uuid_of_its_own_keeps_its_rows(local_lender, forgets_its_past):
    scene, catalog = local_lender, local_lender.lake.catalog
    copy = clone(catalog, "db.copy", scene.table, f"{scene.table.location()}_copy")
    append(catalog, "db.copy", 7)
    if forgets_its_past:
        past = copy.current_snapshot().snapshot_id
        catalog.load_table("db.copy").maintenance.expire_snapshots().by_id(past).commit()
    replace_and_wait(scene)

    scene.apply()
    scene.lake.declare({"table": "db.t", "drop": "with_data"})
    scene.assert_blocked("files-borrowed")

    assert ids(catalog, "db.copy") == [1, 7]


def test_one_borrowed_file_among_a_tables_own_is_seen(local_lender):
    scene, catalog = local_lender, local_lender.lake.catalog
    merging = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "2"}
    borrow(catalog, "db.other", scene.table).transaction().set_properties(merging).commit_transaction()
    for id_ in (7, 8):
        append(catalog, "db.other", id_)
    other = catalog.load_table("db.other")
    assert len(other.current_snapshot().manifests(other.io)) == 1
    replace_and_wait(scene)

    scene.apply()

    assert ids(catalog, "db.other") == [1, 7, 8]


def test_a_borrower_that_spells_the_folder_through_a_link_is_seen(local_lender, tmp_path):
    scene = local_lender
    (file,) = map(path_of, scene.data_files())
    (tmp_path / "mount").symlink_to(file.parent)
    other = scene.lake.catalog.create_table("db.other", scene.table.schema())
    other.add_files([f"{tmp_path}/mount/{file.name}"])
    replace_and_wait(scene)

    scene.apply()

    assert ids(scene.lake.catalog, "db.other") == [1]


def test_tables_that_share_a_write_path_each_free_their_own_files(local):
    shared = {"write.data.path": f"file://{local.lake.root}/shared"}
    local.create(retention=EXPIRY, properties=shared)
    local.lake.declare(local.declaration | {"table": "db.other"}, "other.yaml")
    local.apply()
    local.append(1)
    append(local.lake.catalog, "db.other", 7)
    replaced = replace_and_wait(local)

    assert local.lake.plan().hazards == []
    local.apply()

    assert not path_of(replaced).exists() and ids(local.lake.catalog, "db.other") == [7]


def test_a_borrower_that_is_renamed_during_the_run_is_found_again(local_lender, monkeypatch):
    scene, catalog, load, loads = local_lender, local_lender.lake.catalog, Catalog.load, Counter()
    borrow(catalog, "db.other", scene.table)
    replace_and_wait(scene)

    def rename_after_the_survey(self, name):
        loads[name] += 1
        if name == ("db", "other") and loads[name] == 2:
            catalog.rename_table("db.other", "db.moved")
        return load(self, name)

    monkeypatch.setattr(Catalog, "load", rename_after_the_survey)
    scene.lake.apply()

    assert ids(catalog, "db.moved") == [1] and len(scene.snapshots()) == 1


@pytest.mark.parametrize("damaged", ["metadata", "manifest list"])
def test_an_unreadable_stranger_is_named_and_stops_no_expiry(local_lender, damaged):
    scene, catalog = local_lender, local_lender.lake.catalog
    catalog.create_table("db.other", scene.table.schema())
    append(catalog, "db.other", 7)
    other = catalog.load_table("db.other")
    path_of(other.metadata_location if damaged == "metadata" else other.current_snapshot().manifest_list).unlink()
    replaced = replace_and_wait(scene)
    plan = scene.lake.plan()
    assert (plan.hazards, plan.blocked, "db.other" in plan.text) == (["unchecked-neighbours"], [], True)

    scene.apply()

    assert replaced not in scene.files()


@pytest.mark.parametrize("suspect", ["imported files", "registered copy"])
def test_an_unreadable_table_that_may_share_blocks_expiry_until_it_is_allowed(local_lender, suspect):
    scene, catalog = local_lender, local_lender.lake.catalog
    if suspect == "imported files":
        other = catalog.create_table("db.other", scene.table.schema())
        other.add_files(list(scene.data_files()))
        damaged = other.current_snapshot().manifest_list
    else:
        damaged = catalog.register_table("db.other", scene.table.metadata_location).metadata_location
    replaced = replace_and_wait(scene)
    path_of(damaged).write_bytes(b"{")
    assert "db.other" in scene.assert_blocked("unverified-neighbours")

    scene.create(allow=["unverified-neighbours"])

    assert replaced not in scene.files()


def test_neighbours_are_loaded_once_and_only_when_something_is_to_be_deleted(local, monkeypatch):
    catalog, load, loads = local.lake.catalog, Catalog.load, Counter()
    names = [f"db.t{number}" for number in range(3)]
    for name in names:
        local.lake.declare(local.declaration | {"table": name, "retention": EXPIRY | ORPHANS}, f"{name}.yaml")
    local.lake.apply()
    catalog.create_table("db.other", catalog.load_table("db.t0").schema())
    for name in (*names, *names, "db.other"):
        append(catalog, name, 1)
    (path_of(catalog.load_table("db.t0").location()) / "data/being-written.parquet").touch()
    monkeypatch.setattr(Catalog, "load", lambda self, name: loads.update([name]) or load(self, name))

    local.lake.apply()
    assert loads["db", "other"] == 0
    local.now = LATER
    local.lake.apply()

    assert loads["db", "other"] == 1 and [len(catalog.load_table(name).snapshots()) for name in names] == [1, 1, 1]


def test_no_commit_deletes_the_metadata_file_that_a_copy_is_registered_from(local):
    rolling = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}
    local.create(properties=rolling)
    local.append(1)
    local.lake.catalog.register_table("db.copy", local.table.metadata_location)
    local.append(2)
    local.declare(comment="one commit too many")

    local.assert_blocked("shared-location")
    assert local.lake.run("compact", "db.t", "--yes").status == 1
    local.create(properties=rolling | {"write.metadata.delete-after-commit.enabled": "false"})

    assert ids(local.lake.catalog, "db.copy") == [1]


@pytest.mark.parametrize(
    "keys",
    [
        {"location": "@/outer/data/inner"},
        {"location": "@"},
        {"properties": {"write.data.path": "@/outer/data"}},
        {"table": "inner.t"},
    ],
    ids=["inside", "around", "write path", "default folder"],
)
def test_a_table_is_not_created_in_or_around_another(local, keys):
    base, catalog = f"file://{local.lake.root}/lake", local.lake.catalog
    local.create(table="db.outer", location=f"{base}/outer")
    catalog.create_namespace("inner", {"location": f"{base}/outer/data"})
    text = str({"table": "db.t", "columns": local.declaration["columns"]} | keys).replace("@", base)
    local.lake.declare(text)

    plan = local.lake.plan()

    code = "location-not-empty" if keys.get("location") == "@" else "shared-location"
    assert (plan.blocked, plan.kinds) == ([code], []) and (code != "shared-location" or "db.outer" in plan.text)


def test_a_borrower_whose_manifest_list_is_cut_short_blocks_expiry(local_lender):
    scene, catalog = local_lender, local_lender.lake.catalog
    catalog.create_table("db.other", scene.table.schema()).add_files(list(scene.data_files()))
    append(catalog, "db.other", 7)
    snapshot = catalog.load_table("db.other").current_snapshot()
    with path_of(snapshot.manifest_list).open("rb") as file:
        reader = fastavro.reader(file)
        own = [row for row in reader if row["added_snapshot_id"] == snapshot.snapshot_id]
    with path_of(snapshot.manifest_list).open("wb") as file:
        fastavro.writer(file, reader.writer_schema, own)
    replace_and_wait(scene)

    assert "db.other" in scene.assert_blocked("unverified-neighbours")
