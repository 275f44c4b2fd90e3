"""Tables written by other engines gain a column and a file size, or are left alone for a true reason."""

import yaml

from tests.support.fixtures import FOREIGN_ROWS

REFUSED = {"iceberg_v1_repro": "format-unsupported"}
UNREADABLE_IN_SPARK = {"add_columns_with_defaults"}  # it has a `time` column


def test_add_a_column_and_a_file_size(foreign, foreign_judge):
    def read(name):
        location = location_of(foreign, name)
        if name in UNREADABLE_IN_SPARK:
            return foreign.rows(f"foreign.{name}")
        return sorted(foreign_judge.rows(location), key=repr)

    imported = foreign.run("import")
    files = {path.stem: path for path in (foreign.root / "tables").rglob("*.yaml")}
    assert set(FOREIGN_ROWS) - set(files) <= {"iceberg_v1_deprecated"}, imported.text
    before = {name: read(name) for name in files}
    assert {name: len(rows) for name, rows in before.items()} == {name: FOREIGN_ROWS[name] for name in files}
    for path in files.values():
        declared = yaml.safe_load(path.read_text())
        declared["columns"].append({"name": "added", "type": "string", "comment": "New"})
        path.write_text(yaml.safe_dump(declared | {"files": {"target_size": "64MB", "min_files": 2}}))

    outcome = foreign.run("apply", "--yes", "--format", "json")
    blocked = {each["name"][-1]: each["blocked"][0]["code"] for each in outcome.json["tables"] if each["blocked"]}
    assert blocked == REFUSED, outcome.stderr
    failed = {each["table"].partition(".")[2] for each in outcome.json["results"] if each["status"] != "done"}
    assert failed == REFUSED.keys(), outcome.stderr
    for name, rows in before.items():
        assert read(name) == (rows if name in REFUSED else [row | {"added": None} for row in rows]), name
    assert foreign.plan().kinds == []


def location_of(lake, name):
    return lake.table(f"foreign.{name}").metadata_location
