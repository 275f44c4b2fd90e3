"""Hive and Iceberg tables that read one another's files."""

import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog

from tests.hive.support import ID_AND_DAY, data_files, put, tree
from tests.ownership.sharing import add_environment, append, ids, second_catalog
from tests.support.files import path_of

SCHEMA = pa.schema([("id", pa.int64())])


@pytest.mark.parametrize("catalog", ["own", "metastore", "other environment"])
def test_a_successor_in_any_known_catalog_keeps_a_hive_tables_files(hive, metastore, catalog):
    rows = {"column": "day", "format": "yyyy-MM-dd", "keep": "30d"}
    folder = hive.create(external=True, retention={"rows": rows}, allow=["mass-expiry"])
    files = data_files(hive.add_partition("2020-01-01", [1], [2]))
    name, successors = f"{hive.db}.t", hive.catalog
    if catalog == "metastore":
        name, successors = f"{hive.db}.new", load_catalog("hms", **metastore.catalog_properties())
    elif catalog == "other environment":
        second = second_catalog(hive)
        successors = second.catalog
        add_environment(hive, "next", catalog=second.properties)
    successors.create_namespace_if_not_exists(hive.db)
    successors.create_table(name, SCHEMA).add_files([f"file://{file}" for file in files])
    before = tree(folder)

    assert hive.plan().blocked == ["files-borrowed"] and hive.run("apply", "--yes").status == 1
    hive.file(drop="with_data")
    assert hive.plan().blocked == ["files-borrowed"] and hive.run("apply", "--yes").status == 1

    assert tree(folder) == before and ids(successors, name) == [1, 2]


def test_snapshot_expiry_spares_the_files_that_a_hive_table_reads(hive):
    """The Iceberg table took over the Hive table's folder and files, as a migration in place does."""
    folder = hive.create(external=True, partition_by=[], columns=ID_AND_DAY[:1])
    hive.catalog.create_namespace("db")
    table = hive.catalog.create_table("db.t", SCHEMA, location=f"file://{folder}")
    table.add_files([f"file://{put(folder, [1])}"])
    table.delete()
    append(hive.catalog, "db.t", 2)
    keys = {"definition": "external", "retention": {"snapshots": "0s"}, "owns_files": "test"}
    hive.declare({"table": "db.t"} | keys)

    assert "files-shared" in hive.apply().text

    assert hive.ids() == [1] and len(hive.table("db.t").snapshots()) == 1


def test_a_hive_table_is_not_created_inside_another_table_but_may_be_a_second_name_for_one(hive):
    folder = hive.create(external=True)
    for location, external, blocked in (("day=x", True, True), ("", False, True), ("", True, False)):
        hive.file("other", columns=ID_AND_DAY, location=str(folder / location), external=external)
        assert hive.plan().blocked == ["shared-location"] * blocked


def test_a_table_in_a_metastore_is_not_its_own_neighbour_under_a_second_address(hive, metastore):
    hive.properties = {"name": "test"} | metastore.catalog_properties(uri=f"{metastore.uri},{metastore.uri}")
    hive.configure()
    hive.create(external=True)
    hive.declare({"table": f"{hive.db}.ice", "columns": ID_AND_DAY})
    hive.apply()
    hive.file(drop="with_data")
    hive.declare({"table": f"{hive.db}.ice", "drop": "with_data"})

    hive.apply()

    assert (hive.entry(), hive.entry("ice")) == (None, None)


@pytest.mark.parametrize("name", ["a_new_name", "the_new_name"])
def test_a_drop_spares_the_files_of_a_table_that_the_same_apply_creates_over_them(hive, name):
    folder = hive.create(external=True, partition_by=[], columns=ID_AND_DAY[:1])
    put(folder, [1])
    hive.file(drop="with_data")
    hive.file(name, columns=ID_AND_DAY[:1], location=str(folder))

    outcome = hive.run("apply", "--yes", "--jobs", "1")

    assert hive.ids(name) == [1] and "[shared-location]" in outcome.text


def test_a_damaged_borrower_in_the_metastore_blocks_a_drop(hive, metastore):
    folder = hive.create(external=True, partition_by=[], columns=ID_AND_DAY[:1])
    other = load_catalog("hms", **metastore.catalog_properties()).create_table(f"{hive.db}.new", SCHEMA)
    other.add_files([f"file://{put(folder, [1])}"])
    path_of(other.current_snapshot().manifest_list).write_bytes(b"{")
    hive.file(drop="with_data")

    assert hive.plan().blocked == ["unverified-neighbours"]
