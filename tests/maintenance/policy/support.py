"""A table whose row 1 is 90 days old, and whose rows 2 and 3 are from today."""

import json

from tests.maintenance.retention.scene import TODAY, days_ago

ALL = [1, 2, 3]
RECENT = [2, 3]


def keep(age, column="ts"):
    return {"rows": {"column": column, "keep": age}}


def fill(scene):
    scene.append((1, days_ago(90)))
    scene.append((2, TODAY), (3, TODAY))


def nightly(scene):
    return scene.lake.run("apply", "--yes", "--only", "maintenance", "--format", "json")


def destructive(plan):
    return [step["kind"] for table in plan.json["tables"] for step in table["steps"] if step["destructive"]]


def as_version_1(scene):
    """Rewrites the record as the first release stored it."""
    table = scene.table
    state = json.loads(table.properties["reconcile.state.0"])
    old = {"version": 1} | {key: state[key] for key in ("properties", "policy", "dropped_columns", "table")}
    with table.transaction() as change:
        change.set_properties({"reconcile.state.0": json.dumps(old)})
        change.remove_properties("reconcile.history-of-state.0")


def remove_old_schemas(table):
    """As Java's snapshot expiry does when it is told to clean up metadata."""
    metadata = table.metadata.model_copy(update={"schemas": [table.schema()]})
    with table.io.new_output(table.metadata_location).create(overwrite=True) as file:
        file.write(metadata.model_dump_json().encode())
