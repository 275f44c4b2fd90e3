"""A file's column that matches nothing in the table is never rewritten away. One that the table dropped may go."""

import json

import fastavro
import pyarrow as pa
import pytest
from pyarrow import orc
from pyiceberg.manifest import FileFormat

from tests.maintenance.compaction.foreign import MAPPING, field, map_names, set_properties
from tests.maintenance.compaction.tables import NAME, add, compact, create, declare, on_disk, paths, stored_rows, write
from tests.support.files import path_of

TEXT = pa.string()
POINT = pa.struct([("x", TEXT)])
SCHEMA = pa.schema(
    [("id", pa.int64()), ("name", TEXT), ("at", POINT), ("path", pa.list_(POINT)), ("by", pa.map_(TEXT, POINT))]
)
ID = field("id", pa.int64(), 1)


def imported(table, column, value, id_field=None):
    schema = pa.schema([id_field or field("id", pa.int64()), column])
    return write(table, pa.Table.from_pylist([{"id": 9, column.name: value}], schema), as_is=True)


def ordinary(table):
    return [write(table, [{"id": number}]) for number in range(2)]


def struct(name, field_id=None):
    return pa.struct([field(name, TEXT, field_id)])


STRAYS = {
    "another case": (None, field("Name", TEXT), "v", "Name"),
    "an extra column": (None, field("note", TEXT), "v", "note"),
    "in a struct": (None, field("at", struct("X")), {"X": "v"}, "at.X"),
    "in a list": (None, field("path", pa.list_(struct("y"))), [{"y": "v"}], "path.y"),
    "in a map": (None, field("by", pa.map_(TEXT, struct("y"))), [("k", {"y": "v"})], "by.y"),
    "a foreign id": (ID, field("name", TEXT, 77), "v", "name"),
    "a foreign id in a struct": (ID, field("at", struct("x", 77), 3), {"x": "v"}, "at.x"),
    "the id of a nested field": (ID, field("name", TEXT, 6), "v", "name"),
    "only some ids": (ID, field("name", TEXT), "v", "name"),
    "no ids in a struct": (ID, field("at", struct("x"), 3), {"x": "v"}, "at.x"),
    "ids only in a struct": (None, field("at", struct("x", 6)), {"x": "v"}, "at"),
}


@pytest.mark.parametrize(("id_field", "column", "value", "named"), STRAYS.values(), ids=STRAYS)
def test_the_file_is_named_and_left_and_the_others_are_compacted(lake, id_field, column, value, named):
    table = create(lake, SCHEMA)
    map_names(table)
    add(table, stray := imported(table, column, value, id_field), *ordinary(table))
    before = on_disk(lake)

    outcome = lake.run("compact", NAME, "--yes")

    assert outcome.status == 1 and stray.file_path in outcome.text and f" {named} match" in outcome.text, outcome.text
    assert stray.file_path in paths(lake) and len(paths(lake)) == 2 and on_disk(lake) == before | paths(lake)


def test_any_number_of_such_files_makes_one_message_and_holds_back_no_other(lake):
    table = create(lake, SCHEMA)
    map_names(table)
    add(table, *(imported(table, field("NAME", TEXT), "v") for _ in range(30)), *ordinary(table))

    outcome = lake.run("compact", NAME, "--yes")

    assert "and 29 files like it" in outcome.text and "2 other files rewritten" in outcome.text, outcome.text
    assert len(paths(lake)) == 31


@pytest.mark.parametrize("way_out", ["declare", "map", "give up"])
def test_each_way_out_works(lake, way_out):
    columns = [{"name": "id", "type": "long"}, {"name": "name", "type": "string"}]
    lake.declare({"table": NAME, "columns": columns})
    lake.apply()
    table = lake.table(NAME)
    map_names(table, *[{"names": ["note"]}] * (way_out == "give up"))
    add(table, imported(table, field("note", TEXT), "v"))
    if way_out == "declare":
        lake.declare({"table": NAME, "columns": [*columns, {"name": "note", "type": "string"}]})
        lake.apply()
    elif way_out == "map":
        mapping = [{"field-id": 1, "names": ["id"]}, {"field-id": 2, "names": ["name", "note"]}]
        set_properties(table, {MAPPING: json.dumps(mapping)})

    compact(lake, "--all")

    rest = {"declare": {"name": None, "note": "v"}, "map": {"name": "v"}, "give up": {"name": None}}[way_out]
    assert stored_rows(lake) == [{"id": 9, **rest}]


@pytest.mark.parametrize("found_by", ["id", "escaped name", "mapping", "past schema"])
def test_a_column_that_the_table_dropped_goes(lake, found_by):
    table = create(lake, pa.schema([("id", pa.int64()), ("a b", TEXT)]))
    map_names(table)
    column = {"id": field("a b", TEXT, 2), "escaped name": field("a_x20b", TEXT, 2)}.get(found_by)
    add(table, imported(table, column or field("a b", TEXT), "v", column and ID))
    table.update_schema().rename_column("a b", "later").commit()
    table.update_schema().delete_column("later").commit()
    if found_by == "past schema":
        map_names(table)

    compact(lake, "--all")

    assert stored_rows(lake) == [{"id": 9}]


@pytest.mark.parametrize("cause", ["a dropped column's id", "an old name that the mapping lacks"])
def test_the_tables_past_does_not_excuse_another_column(lake, cause):
    table = create(lake, pa.schema([("id", pa.int64()), ("old", TEXT), ("gone", TEXT)]))
    table.update_schema().rename_column("old", "new").delete_column("gone").commit()
    map_names(table)
    by_id = cause == "a dropped column's id"
    add(
        table,
        stray := imported(table, field("price", TEXT, 3) if by_id else field("old", TEXT), "v", ID if by_id else None),
    )

    assert lake.run("compact", NAME, "--yes", "--all").status == 1
    assert paths(lake) == {stray.file_path}


def in_format(table, format_, name):
    rows = pa.table({"id": [9], name: ["v"]})
    file = write(table, rows, as_is=True, stated={"file_format": format_})
    if format_ == FileFormat.ORC:
        orc.write_table(rows, path_of(file.file_path))
    elif format_ == FileFormat.AVRO:
        fields = [{"name": "id", "type": "long"}, {"name": name, "type": ["null", "string"]}]
        with path_of(file.file_path).open("wb") as stream:
            fastavro.writer(stream, {"type": "record", "name": "row", "fields": fields}, rows.to_pylist())
    return file


@pytest.mark.parametrize("format_", [FileFormat.PARQUET, FileFormat.ORC, FileFormat.AVRO])
def test_spark_is_not_started_on_such_a_file(lake, format_):
    lake.configure(spark={"master": "local[1]"})
    table = create(lake, SCHEMA)
    map_names(table)
    add(table, stray := in_format(table, format_, "NAME"), good := in_format(table, format_, "name"))

    outcome = lake.run("compact", NAME, "--yes", "--engine", "spark")

    assert outcome.status == 1 and "its column NAME matches" in outcome.text and "Spark was not started" in outcome.text
    assert stray.file_path in outcome.text and good.file_path not in outcome.text
    assert paths(lake) == {stray.file_path, good.file_path}


@pytest.mark.parametrize("format_", ["orc", "avro"])
def test_spark_compacts_its_own_files_with_dropped_and_nested_columns(lake, judge, format_):
    lake.catalog.create_namespace("db")
    name = f"{judge.attach(lake.catalog)}.{NAME}"
    columns = (
        "id int, `a b` int, s struct<x:int, y:int>, m map<int, struct<x:int>>, t map<string, array<struct<x:int>>>"
    )
    judge.sql(f"CREATE TABLE {name} ({columns}) USING iceberg TBLPROPERTIES ('write.format.default' = '{format_}')")
    for number in range(2):
        judge.sql(
            f"INSERT INTO {name} VALUES ({number}, 1, struct(1, 2), map(1, struct(1)), map('k', array(struct(1))))"
        )
    judge.sql(f"ALTER TABLE {name} DROP COLUMNS `a b`, s.y")
    lake.configure(spark={"master": "local[1]"})

    compact(lake)

    assert len(paths(lake)) == 1 and judge.sql(f"SELECT sum(s.x) AS n FROM {name}") == [{"n": 2}]


def test_a_file_that_is_listed_twice_is_left_out(lake):
    table = create(lake, SCHEMA)
    add(table, twice := write(table, [{"id": 9}]), *ordinary(table))
    add(table, twice)
    declare(lake, min_files=2)
    assert lake.plan().hazards == ["files-skipped"]
    for option in (["--all"], ["--into", "1"]):
        outcome = lake.run("compact", NAME, "--yes", *option)
        assert outcome.status == 1 and "more than once" in " ".join(outcome.text.split())

    lake.configure(spark={"master": "local[1]"})
    compact(lake, "--engine", "spark", "--max-rewrite", "1MB")

    assert twice.file_path in paths(lake) and len(paths(lake)) == 2
    assert [row["id"] for row in lake.rows(NAME)] == [0, 1, 9, 9]
