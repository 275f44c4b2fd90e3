"""Dropping tables."""

from pathlib import Path

from tests.harness import others
from tests.harness.case import TABLE, Case, drop, table
from tests.support.lakehouse import Lakehouse

BASE = table("id long", "name string", location="@root/lake/t")
WITH_DATA = drop("with_data")


def leaves(*expected):
    """The files that remain in and beside the table's folder, other tables' aside."""

    def check(lake):
        files = [path for top in ("lake", "elsewhere") for path in (lake.root / top).rglob("*") if path.is_file()]
        assert sorted(
            str(path.relative_to(lake.root)) for path in files if not path.is_relative_to(lake.root / "lake/t2")
        ) == list(expected)
        assert (lake.root / "lake/t").exists() == any(name.startswith("lake/t/") for name in expected)

    return check


def scatter(*names):
    def setup(lake):
        for name in names:
            (path := lake.root / "lake/t" / name).parent.mkdir(exist_ok=True)
            path.write_text("x")

    return setup


def can_be_registered(lake):
    newest = max((lake.root / "lake/t/metadata").glob("*.metadata.json"))
    lake.catalog.register_table("db.back", str(newest))
    assert len(lake.rows("db.back")) == 4


def register_again(lake):
    lake.catalog.register_table(TABLE, str(max((lake.root / "lake/t/metadata").glob("*.metadata.json"))))


def neighbour_is_whole(lake):
    assert len(lake.rows("db.t2")) == 4
    leaves()(lake)


def lend_a_file(lake):
    others.create("db.other")(lake)
    others.import_file(lake, "db.other", others.folder_of(lake) / "data")


def break_a_neighbour(lake):
    others.create("db.other")(lake)
    Path(lake.table("db.other").metadata_location.removeprefix("file://")).write_text("{")


def reach_by_link(lake):
    (lake.root / "link").symlink_to(lake.root / "lake")
    others.create("db.other", location="@root/link/t/inner")(lake)


def move_to_another_catalog(lake):
    other = Lakehouse(lake.root / "other")
    other.catalog.create_namespace("db")
    other.catalog.register_table(TABLE, lake.table(TABLE).metadata_location)
    for id_ in (7, 8):
        other.append(TABLE, [{"id": id_}])


def leave_unlogged_metadata(lake):
    """Files that have left the log, and that of a commit which never landed."""
    others.set_properties({"write.metadata.previous-versions-max": "1"})(lake)
    for id_ in (7, 8, 9):
        lake.append(TABLE, [{"id": id_}])
    twin = lake.catalog.register_table("db.twin", lake.table(TABLE).metadata_location)
    twin.transaction().set_properties(a="b").commit_transaction()
    lake.catalog.drop_table("db.twin")


def shares(name, setup):
    return Case(f"drop with data {name}", BASE, WITH_DATA, blocked="shared-location", setup=setup)


CASES = [
    Case("drop with data", BASE, WITH_DATA, "drop_table", says="cannot be undone", check=leaves()),
    Case("drop an empty table with data", BASE, WITH_DATA, "drop_table", rows=False, check=leaves()),
    Case(
        "drop and keep the data",
        BASE,
        drop("keep_data"),
        "drop_table",
        "files-stay",
        says="register_table",
        check=can_be_registered,
    ),
    Case("drop a table that is not there", None, WITH_DATA),
    Case("a table's drop entry stays", [BASE, WITH_DATA], WITH_DATA),
    Case(
        "drop a table never adopted",
        None,
        WITH_DATA,
        blocked="drop-not-adopted",
        says="drop_id: ",
        setup=others.create(),
    ),
    Case(
        "drop a table never adopted, by id",
        None,
        drop("with_data", drop_id="@uuid"),
        "drop_table",
        setup=others.create(),
    ),
    Case(
        "drop a table by the wrong id",
        BASE,
        drop("with_data", drop_id="0b3f0c1e-0000-4000-8000-000000000000"),
        blocked="table-reappeared",
    ),
    Case(
        "a dropped table is created again",
        [BASE, WITH_DATA],
        WITH_DATA,
        blocked="table-reappeared",
        setup=others.create(),
    ),
    Case(
        "a dropped table is registered again",
        [BASE, drop("keep_data")],
        WITH_DATA,
        blocked="table-reappeared",
        setup=register_again,
    ),
    Case(
        "drop after a rename",
        [BASE | {"table": "db.a"}, BASE | {"renamed_from": "db.a"}],
        WITH_DATA,
        "drop_table",
        check=leaves(),
    ),
    Case("drop with unlogged metadata", BASE, WITH_DATA, "drop_table", setup=leave_unlogged_metadata, check=leaves()),
    Case(
        "drop, declare and drop again",
        [BASE, WITH_DATA, BASE | {"start_empty": "@dropped"}],
        WITH_DATA,
        "drop_table",
        check=leaves(),
    ),
    Case(
        "drop takes unreferenced files only from data and metadata",
        BASE,
        WITH_DATA,
        "drop_table",
        "files-stay",
        setup=scatter("data/failed.parquet", "metadata/failed.avro", "notes.txt", "database/x"),
        check=leaves("lake/t/database/x", "lake/t/notes.txt"),
    ),
    Case(
        "drop spares borrowed files",
        BASE,
        WITH_DATA,
        "drop_table",
        "files-stay",
        setup=others.import_file,
        check=leaves("elsewhere/imported.parquet"),
    ),
    Case(
        "drop takes imported files in its own folder",
        BASE,
        WITH_DATA,
        "drop_table",
        setup=lambda lake: others.import_file(lake, folder=lake.root / "lake/t/day=1"),
        check=leaves(),
    ),
    Case(
        "drop takes files under write paths",
        BASE | {"properties": {"write.data.path": "@root/elsewhere/d", "write.metadata.path": "@root/elsewhere/m"}},
        WITH_DATA,
        "drop_table",
        check=leaves(),
        any_catalog=False,
    ),
    Case("drop with gc disabled", BASE | {"properties": {"gc.enabled": "false"}}, WITH_DATA, blocked="gc-disabled"),
    Case(
        "drop beside a table with a longer name",
        BASE,
        WITH_DATA,
        "drop_table",
        setup=others.create("db.t2", location="@root/lake/t2"),
        check=neighbour_is_whole,
    ),
    shares("that another catalog has taken over", move_to_another_catalog),
    shares("in a shared folder", others.create("db.other", location="file://@root/lake/t")),
    shares("around another table", others.create("x.y.other", location="@root/lake/t/data/inner")),
    shares("inside another table", others.create("db.other", location="@root/lake")),
    shares("around another table, through a link", reach_by_link),
    shares(
        "registered under a second name",
        lambda lake: lake.catalog.register_table("db.twin", lake.table(TABLE).metadata_location),
    ),
    shares(
        "beside another catalog's metadata",
        others.in_turn(others.create("db.other"), lambda lake: others.copy_metadata(lake, "db.other", TABLE)),
    ),
    Case(
        "drop with data after a rename, when the old name is in use again",
        [table("id long", table="db.a"), table("id long", renamed_from="db.a")],
        WITH_DATA,
        blocked="shared-location",
        setup=others.create("db.a"),
    ),
    Case(
        "drop with data at the warehouse's root",
        None,
        drop("with_data", drop_id="@uuid"),
        blocked="location-is-root",
        setup=others.create(location="@root/warehouse"),
        any_catalog=False,
    ),
    Case(
        "drop with data at a namespace's root",
        None,
        drop("with_data", drop_id="@uuid"),
        blocked="location-is-root",
        setup=others.create(location="@root/warehouse/db"),
        any_catalog=False,
    ),
    Case("drop with data that another table borrows", BASE, WITH_DATA, blocked="files-borrowed", setup=lend_a_file),
    Case(
        "drop with data beside a broken table",
        BASE,
        WITH_DATA,
        blocked="unverified-neighbours",
        setup=break_a_neighbour,
        any_catalog=False,
    ),
    Case(
        "drop with data beside a broken table, allowed",
        BASE,
        drop("with_data", allow=["unverified-neighbours"]),
        "drop_table",
        setup=break_a_neighbour,
        check=leaves(),
        any_catalog=False,
    ),
]
