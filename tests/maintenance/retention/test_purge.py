"""What `drop: with_data` deletes and what it spares, on local files and on S3."""

import pytest

from tests.maintenance.retention.test_snapshots import add_statistics


def declare_drop(scene, name="db.t"):
    scene.lake.declare({"table": name, "drop": "with_data"})


def exists(io, location):
    return io.new_input(location).exists()


def test_every_file_of_the_table_goes_and_no_other(scene):
    elsewhere = scene.lake.properties["warehouse"] + "/elsewhere"
    scene.create(properties={"write.data.path": elsewhere})
    statistics = add_statistics(scene, scene.append(1))
    table, replaced = scene.table, scene.data_files()
    # Its folder's name begins like the table's.
    borrowed = f"{table.location()}2/data/theirs.parquet"
    with table.io.new_input(min(replaced)).open() as source, table.io.new_output(borrowed).create() as copy:
        copy.write(source.read())
    scene.replace_rows(2)
    written = scene.data_files()
    scene.table.add_files([borrowed])
    orphan = scene.put("data/orphan.parquet")
    own = scene.files() | replaced | written
    declare_drop(scene)
    assert f"{len(own)} files" in scene.step("drop_table")["summary"] and scene.lake.plan().hazards == ["files-stay"]

    scene.apply()

    assert statistics | {orphan} <= own and not [location for location in own if exists(table.io, location)]
    assert exists(table.io, borrowed) and not scene.lake.catalog.table_exists("db.t")


def test_gc_disabled_blocks_it(scene):
    scene.create(properties={"gc.enabled": "false"})
    scene.append(1)
    declare_drop(scene)

    scene.assert_blocked("gc-disabled")

    assert scene.ids() == [1]


@pytest.mark.parametrize("dropped", ["db.t", "db.renamed"])
def test_a_renamed_table_and_its_successor_share_a_location(scene, dropped):
    scene.create()
    scene.append(1)
    table, catalog = scene.table, scene.lake.catalog
    catalog.rename_table("db.t", "db.renamed")
    successor = catalog.create_table("db.t", table.schema())
    assert successor.location() == table.location()
    scene.append(2)
    identity = str(catalog.load_table(dropped).metadata.table_uuid)
    scene.lake.declare({"table": dropped, "drop": "with_data", "drop_id": identity})

    scene.assert_blocked("shared-location")

    assert scene.ids() == [2] and [row["id"] for row in scene.lake.rows("db.renamed")] == [1]


def test_our_own_successor_of_a_renamed_table_can_be_dropped(scene):
    scene.create()
    scene.append(1)
    columns = scene.declaration["columns"]
    scene.create(table="db.renamed", renamed_from="db.t")
    scene.lake.declare({"table": "db.renamed", "columns": columns}, "renamed.yaml")
    scene.create(table="db.t", renamed_from=None)
    scene.append(2)
    declare_drop(scene)

    scene.apply()

    scene.name = "db.renamed"
    assert scene.ids() == [1]
    scene.assert_no_garbage()
