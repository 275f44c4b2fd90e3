"""A commit keeps what others wrote in the catalog's entry, and never turns the table's time back."""

import json
import time
from pathlib import Path

import pytest

from tests.catalogs.kinds import declaration, new_namespace

HOUR = 3_600_000


def columns(*names, **comments):
    return [
        {"name": name, "type": "long"} | ({"comment": comments[name]} if name in comments else {}) for name in names
    ]


def test_glue_keeps_what_was_edited_there_until_the_file_changes_it(lake_on, glue):
    lake = lake_on("glue")

    def apply(listed, **keys):
        lake.declare({"table": "db.t", "columns": listed, **keys})
        lake.apply()
        return glue.client.get_table(DatabaseName="db", Name="t")["Table"]

    entry = apply(columns("a", "b", "c", b="declared", c="declared"), comment="Orders", properties={"team": "x"})
    assert entry["Description"] == "Orders"
    stored = entry["StorageDescriptor"]["Columns"]
    stored[0] |= {"Comment": "in Glue", "Parameters": stored[0]["Parameters"] | {"pii": "yes"}}
    stored.append({"Name": "former", "Type": "int", "Parameters": {"iceberg.field.current": "false"}})
    edited = {key: entry[key] for key in ("Name", "TableType", "StorageDescriptor")}
    edited |= {"Description": "Edited", "Owner": "ana", "Parameters": entry["Parameters"] | {"team": "y", "tier": "1"}}
    glue.client.update_table(DatabaseName="db", TableInput=edited)

    renamed = [{"name": "z", "type": "long", "renamed_from": "a"}, *columns("b", "c", b="changed")]
    entry = apply(renamed, comment="Orders", properties={"team": "x"})

    stored = entry["StorageDescriptor"]["Columns"]
    comments = {"z": "in Glue", "b": "changed", "c": None, "former": None}
    assert {each["Name"]: each.get("Comment") for each in stored} == comments
    assert (stored[0]["Parameters"]["pii"], entry["Description"], entry["Owner"]) == ("yes", "Edited", "ana")
    assert (entry["Parameters"]["team"], entry["Parameters"]["tier"]) == ("y", "1")
    assert not apply(renamed).get("Description")


@pytest.mark.jvm
def test_a_metastore_keeps_a_column_comment_that_was_set_there(lake_on):
    lake, database = lake_on("hive"), new_namespace()
    lake.declare(declaration(f"{database}.t"))
    lake.apply()
    with lake.catalog._client as client:
        entry = client.get_table(database, "t")
        entry.sd.cols[0].comment, entry.parameters["tier"] = "in Hive", "1"
        client.alter_table(database, "t", entry)

    lake.declare(declaration(f"{database}.t", "extra"))
    lake.apply()

    with lake.catalog._client as client:
        entry = client.get_table(database, "t")
    assert ([each.comment for each in entry.sd.cols], entry.parameters["tier"]) == (["in Hive", None], "1")


@pytest.mark.parametrize("kind", ["sqlite", "glue", pytest.param("hive", marks=pytest.mark.jvm)])
def test_no_time_is_written_before_that_of_a_writer_whose_clock_is_ahead(lake_on, kind, tmp_path):
    lake, name = lake_on(kind, warehouse=(tmp_path / "warehouse").as_uri()), f"{new_namespace()}.t"
    lake.declare(declaration(name))
    lake.apply()
    for id_ in range(3):
        lake.append(name, [{"id": id_}])
    path = Path(lake.table(name).metadata_location.removeprefix("file:"))
    document = json.loads(path.read_text())
    document["last-updated-ms"] += HOUR
    for entry in (document["snapshots"][-1], document["snapshot-log"][-1]):
        entry["timestamp-ms"] += HOUR
    path.write_text(json.dumps(document))

    lake.declare(declaration(name, "extra", files={"min_files": 2}))
    lake.apply()

    metadata = lake.table(name).metadata
    assert len(metadata.snapshots) == 4
    for entries in (metadata.snapshots, metadata.snapshot_log, metadata.metadata_log):
        times = [*(each.timestamp_ms for each in entries), metadata.last_updated_ms]
        assert times == sorted(times)


@pytest.mark.jvm
def test_a_machine_whose_clock_is_far_ahead_of_a_rest_catalogs_commits_nothing(lake_on, monkeypatch):
    lake = lake_on("rest")
    lake.declare(declaration("db.t"))
    lake.apply()
    before, real = lake.table("db.t").metadata_location, time.time
    lake.declare(declaration("db.t", "extra"))
    monkeypatch.setattr(time, "time", lambda: real() + 86_400)

    outcome = lake.run("apply", "--yes")

    assert outcome.status == 1 and "24.0 hours ahead" in outcome.text
    assert lake.table("db.t").metadata_location == before
