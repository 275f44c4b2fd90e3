import json
from datetime import timedelta
from pathlib import Path

import pytest

from reconciler.core.drop_trace import DropTrace, Intent, read_trace
from reconciler.core.errors import ReconcileError
from reconciler.core.history import read_history
from reconciler.core.policy import FilesPolicy, Policy, RowRetention
from reconciler.core.record import read_record
from reconciler.hive.staged import journal
from reconciler.report.json import parse_plan, render_json
from reconciler.storage.filesystem import Storage

PLAN = Path(__file__).with_name("plan-1.json").read_bytes()
PROPERTIES = json.loads(Path(__file__).with_name("table-properties-1.json").read_bytes())


def holds(whole, part):
    """Whether all of `part` is in `whole`, which may have gained keys. The wording of a summary may change."""
    if isinstance(part, dict):
        return all(key == "summary" or (key in whole and holds(whole[key], value)) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_saved_plan():
    again = json.loads(render_json(parse_plan(PLAN, "plan")))
    for table, stored in zip(again["tables"], json.loads(PLAN)["tables"], strict=True):
        assert holds(table, stored), stored["steps"]


def test_the_record():
    record = read_record(PROPERTIES)
    assert record.policy == Policy(
        files=FilesPolicy(64 * 2**20, min_files=3, rewrite_old_partitions=True),
        rows=RowRetention(("ts",), timedelta(days=400)),
        snapshots=timedelta(hours=36),
        min_snapshots=2,
        orphan_files=timedelta(days=3),
        allow=("mass-expiry",),
    )
    assert (record.table, record.dropped_columns, "team" in record.properties) == ("db.t", (("old",),), True)


def test_the_history():
    change, creation = read_history(PROPERTIES)
    assert creation.steps == ["create table with 3 columns"]
    assert change.metadata_location.startswith("file:///lake/warehouse/db/t/metadata/00000-")


def test_a_drop():
    intent = '{"version":1,"identity":"a","with_data":true,"location":"/t","metadata_location":"/t/m"}'
    properties = {"reconcile.dropping.t": intent, "reconcile.dropped.t": "b"}
    assert read_trace(properties, "t", "iceberg") == DropTrace(Intent("a", True, "/t", "/t/m"), "b")


def test_a_hive_journal():
    loaded = journal.load(Storage({}), str(Path(__file__).with_name("journal-1.json")))
    assert (loaded.phase, loaded.values, loaded.outputs, loaded.carried) == ("staged", ("a",), ["new"], {"new": False})
    assert [file.name for file in (*loaded.inputs, *loaded.kept[0])] == ["old", "big", "big-copy"]


def test_what_a_newer_release_stored_is_refused():
    with pytest.raises(ReconcileError, match="upgrade reconcile"):
        read_record({"reconcile.state.0": '{"version":99}'})
    with pytest.raises(ReconcileError, match="upgrade reconcile"):
        parse_plan(b'{"format_version":2}', "plan")
