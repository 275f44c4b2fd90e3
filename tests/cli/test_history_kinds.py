"""What a user may want to undo stays in the history, whatever runs afterwards."""

import json
from itertools import count
from pathlib import Path

from reconciler.core.history import KEPT, RunStamp, history_property, read_history
from reconciler.core.step import label_of
from reconciler.maintenance.tasks import TASKS
from reconciler.run.applying import new_stamp

DROP, EXPIRY, COMPACTION = "drop column email string", "expire rows ts < 2020-01-01", "compact 5 files"
RUNS = count()


def run(properties, *steps, time="2026-01-01T00:00:00"):
    stamp = RunStamp(f"run{next(RUNS)}", time)
    for step in steps:
        properties |= history_property(properties, stamp, [step], commit=f"{stamp.run} {step}")
    return stamp.run


def runs(properties):
    return [entry.run for entry in read_history(properties)]


def test_nightly_runs_push_out_only_their_own_kind():
    properties = {}
    drop = run(properties, DROP, COMPACTION)
    expiries = [run(properties, EXPIRY, COMPACTION) for _ in range(50)]
    compactions = [run(properties, COMPACTION) for _ in range(50)]
    assert runs(properties)[::-1] == [drop, *expiries[-KEPT["rows"] :], *compactions[-KEPT["maintenance"] :]]
    assert read_history(properties)[-1].steps == [DROP, COMPACTION]


def test_an_expiry_is_kept_though_its_run_began_with_maintenance():
    properties = {}
    run(properties, COMPACTION, EXPIRY)
    for _ in range(30):
        run(properties, COMPACTION)
    assert read_history(properties)[-1].steps == [EXPIRY]


def test_maintenance_that_read_the_table_earlier_does_not_overwrite_a_change():
    properties, stale = {}, {}
    drop = run(properties, DROP)
    run(stale, COMPACTION)
    assert drop in runs(properties | stale)


def test_a_wrong_clock_changes_neither_the_order_nor_what_is_kept():
    properties = {}
    made = [run(properties, DROP, time=f"{2099 - year}-01-01T00:00:00") for year in range(30)]
    assert runs(properties)[::-1] == made[-KEPT["definition"] :]
    assert read_history(properties)[0].last_commit == f"{made[-1]} {DROP}"


def test_maintenance_of_version_1_makes_room_before_its_definition_changes():
    old = [{"run": f"old{n}", "time": f"20{n:02}", "steps": [COMPACTION if n else DROP]} for n in range(20)]
    properties = {f"reconcile.history.{slot}": json.dumps(entry) for slot, entry in enumerate(old)}
    made = [run(properties, DROP, time="1999") for _ in range(19)]
    assert runs(properties)[::-1] == ["old0", *made]


def test_a_damaged_entry_is_a_free_slot():
    properties = {"reconcile.history.0": '{"run": "a", "time": null}', "reconcile.history.1": "["}
    assert [run(properties, DROP)] == runs(properties)


def test_no_maintenance_step_counts_as_a_definition_change(tmp_path):
    labels = [label_of(task.step) for task in TASKS]
    entries = [read_history(history_property({}, new_stamp(tmp_path), [label]))[0] for label in labels]
    assert len(labels) >= 4 and "definition" not in {entry.kind for entry in entries}


def test_a_task_that_version_1_did_not_know_counts_as_maintenance():
    stamp = RunStamp("run", "2026-01-01T00:00:00", maintenance_labels=("rewrite manifests",))
    properties = history_property({}, stamp, ["rewrite manifests 9 → 1"])
    assert list(properties) == ["reconcile.history.maintenance.0"]
    assert read_history(properties)[0].kind == "maintenance"


def test_version_2_opens():
    stored = json.loads((Path(__file__).parents[1] / "stored/history-2.json").read_text())
    assert [(each.kind, each.sequence) for each in read_history(stored)] == [
        ("maintenance", 3),
        ("rows", 2),
        ("definition", 1),
    ]


def test_the_command_lists_a_drop_after_many_compactions(lake):
    lake.declare("table: ods.t\ncolumns: [{name: id, type: long}, {name: email, type: string}]")
    lake.apply()
    before = lake.table("ods.t").metadata_location
    lake.declare("table: ods.t\ncolumns: [{name: id, type: long}]\ndropped_columns: [email]\nfiles: {min_files: 2}")
    lake.apply()
    for night in range(22):
        lake.append("ods.t", [{"id": night}])
        lake.apply("--only", "maintenance")
    applies = lake.run("history", "ods.t", "--format", "json").json["applies"]
    assert [each["kind"] for each in applies] == ["maintenance"] * KEPT["maintenance"] + ["definition"] * 2
    assert applies[-2]["metadata_location"] == before
