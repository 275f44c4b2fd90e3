import math
from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest
import yaml

from reconciler.iceberg import rehearsal
from tests.cli.repository import table

TYPES = ["boolean", "float", "decimal(4,4)", "decimal(9,2)", "date", "time", "timestamp", "timestamptz", "uuid"]
TYPES += ["fixed[3]", "binary", "list<uuid not null>", "map<string, struct<a: int not null, b: list<uuid>>>"]


def rehearse(lake, *arguments, status=0):
    outcome = lake.run("rehearse", "--format", "json", *arguments)
    assert outcome.status == status, outcome.text
    return outcome.json["tables"]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*") if path.suffix != ".yaml"}


def test_old_rows_are_read_and_new_ones_written_and_nothing_live_is_touched(lake):
    properties = {"write.data.path": f"{lake.root}/elsewhere", "write.metadata.path": f"{lake.root}/metadata"}
    lake.declare(table("ods.orders", "d date", "f float", "s list<struct<a: int, b: int>>", properties=properties))
    lake.apply()
    for day in (1, 2, 3):
        row = {"id": day, "total": 5, "d": date(2024, 1, day), "f": math.nan, "s": [{"a": 1, "b": 2}, None]}
        lake.append("ods.orders", [row] * 10)
    columns = [
        {"name": "amount", "type": "long", "renamed_from": "total"},
        {"name": "total", "type": "string"},
        {"name": "d", "type": "date"},
        {"name": "f", "type": "double"},
        {"name": "s", "type": "list<struct<c: int, a: long>>"},
    ]
    change = {"dropped_columns": ["id", "s.b"], "partition_by": ["day(d)"], "sort_by": ["amount"]}
    lake.declare(table("ods.new", columns=columns, properties=properties, renamed_from="ods.orders", **change))
    before = contents(lake.root)

    [result] = rehearse(lake, "--rows", "12")
    assert result["outcome"] == "passed"
    assert result["checks"][1:] == [
        "12 old rows of 3 files read the same through the new definition",
        "14 new rows written to 5 partitions and read back",
    ]
    assert contents(lake.root) == before


@pytest.mark.parametrize("required", [True, False])
def test_a_new_table_of_every_type(lake, required):
    columns = [{"name": f"c{at}", "type": type_, "required": required} for at, type_ in enumerate(TYPES)]
    lake.declare(table("ods.orders", *columns, partition_by=["bucket(4, c8)", "hour(c7)"], location=f"{lake.root}/t"))
    assert rehearse(lake)[0]["outcome"] == "passed"
    assert not (lake.root / "t").exists()


def test_a_lost_file_and_a_misread_value_fail(lake, monkeypatch):
    lake.declare(table())
    lake.apply()
    lake.append("ods.orders", [{"id": 1, "total": 31337}])
    lake.declare(table("ods.orders", "coupon int"))
    first_rows = rehearsal._first_rows

    def misread(source, file, most):
        rows = first_rows(source, file, most)
        return rows.set_column(2, "coupon", pa.array([31337])) if "coupon" in rows.column_names else rows

    with monkeypatch.context() as patch:
        patch.setattr(rehearsal, "_first_rows", misread)
        assert rehearse(lake, status=1)[0]["reason"].endswith("would read other values in coupon")
    (file := next(lake.warehouse.rglob("*.parquet"))).unlink()
    assert file.name in rehearse(lake, status=1)[0]["reason"]


def test_blocked_and_dropped_tables_say_so(lake):
    lake.declare(table())
    lake.apply()
    assert lake.run("rehearse").stdout == "No changes to rehearse.\n"
    lake.declare(table(columns=[{"name": "id", "type": "long"}]))
    assert rehearse(lake, status=1)[0]["outcome"] == "blocked"
    lake.declare({"table": "ods.orders", "drop": "with_data"})
    assert "not rehearsable" in lake.run("rehearse").stdout and lake.table("ods.orders")


def test_tables_of_other_engines(foreign):
    foreign.run("import")
    for file in (foreign.root / "tables").rglob("*.yaml"):
        declaration = yaml.safe_load(file.read_text())
        declaration["columns"].append({"name": "rehearsed", "type": "string"})
        file.write_text(yaml.safe_dump(declaration))
    before = contents(Path())
    results = foreign.run("rehearse", "--format", "json").json["tables"]
    assert [each for each in results if each["outcome"] not in ("passed", "blocked")] == []
    assert sum(each["outcome"] == "passed" for each in results) >= 12
    assert contents(Path()) == before
