"""The ways in which another table or catalog comes to read a table's files."""

import uuid
from datetime import timedelta

import pyarrow as pa
import yaml

from tests.maintenance.retention.scene import NOW
from tests.support.lakehouse import Lakehouse

LATER = NOW + timedelta(days=9)
EXPIRY = {"snapshots": "7d"}
ORPHANS = {"orphan_files": "3d"}


def ids(catalog, name="db.t", snapshot_id=None):
    return sorted(catalog.load_table(name).scan(snapshot_id=snapshot_id).to_arrow()["id"].to_pylist())


def append(catalog, name, id_):
    table = catalog.load_table(name)
    table.append(pa.Table.from_pylist([{"id": id_}], schema=table.schema().as_arrow()))


def borrow(catalog, name, source):
    """As Java's `newAppend().appendFile` does: unlike add_files, it leaves no name mapping to show for it."""
    table = catalog.create_table(name, source.schema())
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as producer:
        for task in source.scan().plan_files():
            producer.append_data_file(task.file)
    return table


def clone(catalog, name, source, location):
    """A copy of the metadata with a uuid and a location of its own."""
    changes = {"location": location, "table_uuid": uuid.uuid4(), "metadata_log": []}
    start = f"{location}/metadata/00000-{uuid.uuid4()}.metadata.json"
    with source.io.new_output(start).create() as file:
        file.write(source.metadata.model_copy(update=changes).model_dump_json().encode())
    return catalog.register_table(name, start)


def second_catalog(lake, *, same_warehouse=False):
    """A project of its own, which `lake` knows nothing of."""
    root = lake.root.with_name("second")
    warehouse = lake.properties["warehouse"] if same_warehouse else f"file://{root}/warehouse"
    second = Lakehouse(root, lake.properties | {"type": "sql", "uri": f"sqlite:///{root}/c.db", "warehouse": warehouse})
    second.catalog.create_namespace("db")
    return second


def add_environment(lake, name, **keys):
    file = lake.root / "reconcile.yaml"
    project = yaml.safe_load(file.read_text())
    project["environments"][name] = keys
    file.write_text(yaml.safe_dump(project, sort_keys=False))
