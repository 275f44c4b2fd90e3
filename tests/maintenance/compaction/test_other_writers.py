"""Encodings, manifests and table properties as other engines and older versions leave them."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.maintenance.compaction import foreign
from tests.maintenance.compaction.extremes import to_raw
from tests.maintenance.compaction.foreign import (
    DAY,
    int96,
    live_entries,
    map_names,
    read_avro,
    restyle_manifests,
    write_avro,
)
from tests.maintenance.compaction.tables import NAME, add, compact, create, fill, ids, live_files, paths, stored, write
from tests.maintenance.compaction.test_java import Java
from tests.support.files import path_of

MOMENT = pa.timestamp("us", "UTC")


def test_doubles_that_share_a_float_stay_apart_and_can_be_picked(lake):
    table = create(lake, pa.schema([("id", pa.int64()), ("rate", pa.float64())]), ["rate"])
    rates = [0.1, 0.1 + 2**-55, 1e300]
    add(table, *(write(table, [{"id": 1, "rate": rate}], [rate]) for rate in rates * 2))

    compact(lake, "--partition", "rate=0.1")

    table = lake.table(NAME)
    assert sorted(each["partition"]["rate"] for each in live_entries(table)) == sorted([*rates, *rates[1:]])
    summaries = [manifest["partitions"][0] for manifest in read_avro(table.current_snapshot().manifest_list)[1]]
    assert {pa.py_buffer(each["lower_bound"]) == pa.array([0.1]).buffers()[1] for each in summaries} == {True}


@pytest.mark.parametrize("partition_by", [[], ["part"]])
@pytest.mark.parametrize("style", foreign.STYLES)
def test_entries_of_another_engines_manifest_are_carried_over_for_java(lake, judge, style, partition_by):
    table = create(lake, partition_by=partition_by)
    fill(table, [5000, 3, 3])
    lake.append(NAME, [{"id": 5006, "part": "a"}])
    restyle_manifests(lake.table(NAME), style)
    before = {each["file_path"] for each in live_entries(lake.table(NAME))}

    compact(lake, "--target-size", "40KB")

    after = {each["file_path"] for each in live_entries(lake.table(NAME))}
    assert (len(after), len(after & before)) == (2, 1)
    java = Java(lake, judge)
    assert java.ids() == list(range(5007))
    if style != "bigquery":  # Java cannot read its statistics, whoever has copied them
        assert java.ids("part = 'a' AND id > 4997") == list(range(4998, 5007))


def test_a_manifest_that_is_listed_twice_is_refused(lake):
    fill(table := create(lake), [1, 1])
    schema, manifests, header = read_avro(listing := table.current_snapshot().manifest_list)
    write_avro(listing, schema, manifests * 2, header)

    outcome = lake.run("compact", NAME, "--yes")

    assert outcome.status == 1 and "more than once" in outcome.text
    assert lake.table(NAME).metadata_location == table.metadata_location


@pytest.mark.parametrize(
    ("encoded", "micros"), [(int96(-1500, 0), -1), (int96(1999, -1), 1 - DAY), (int96(0, 2 * 10**8), None)]
)
def test_int96_is_read_as_java_reads_it_or_refused(lake, encoded, micros):
    table = create(lake, pa.schema([("at", pa.list_(MOMENT))]))
    map_names(table)
    rows = pa.table({"at": pa.array([[DAY, None, DAY], None], pa.list_(MOMENT))})
    add(table, file := write(table, rows, as_is=True, use_deprecated_int96_timestamps=True, compression="none"))
    path = path_of(file.file_path)
    path.write_bytes(path.read_bytes().replace(int96(0, 1), encoded))

    outcome = lake.run("compact", NAME, "--yes", "--all")

    if micros is None:
        assert outcome.status == 1 and "overflow" in outcome.text and paths(lake) == {file.file_path}
    else:
        assert to_raw(stored(*live_files(lake))) == [{"at": [micros, None, micros]}, {"at": None}]


@pytest.mark.parametrize("null_key", [False, True])
def test_a_nested_map_with_optional_keys_in_hives_layout(lake, judge, null_key):
    table = create(lake, pa.schema([("s", pa.struct([("m", pa.map_(pa.string(), pa.int32()))]))]))
    map_names(table)
    file = write(table, [{}, {}])
    path, jvm = path_of(file.file_path), judge.spark._jvm
    path.unlink()
    parquet = jvm.org.apache.parquet
    pairs = "repeated group map (MAP_KEY_VALUE) { optional binary key (UTF8); optional int32 value; }"
    schema = parquet.schema.MessageTypeParser.parseMessageType(
        f"message hive {{ optional group s {{ optional group m (MAP) {{ {pairs} }} }} }}"
    )
    full, empty = (parquet.example.data.simple.SimpleGroup(schema) for _ in range(2))
    entries = full.addGroup("s").addGroup("m")
    entries.addGroup("map").append("key", "a")
    last = entries.addGroup("map").append("value", 2)
    if not null_key:
        last.append("key", "b")
    empty.addGroup("s")
    builder = parquet.hadoop.example.ExampleParquetWriter.builder(jvm.org.apache.hadoop.fs.Path(path.as_uri()))
    writer = builder.withType(schema).build()
    for row in (full, empty):
        writer.write(row)
    writer.close()
    add(table, file)

    outcome = lake.run("compact", NAME, "--yes", "--all")

    if null_key:
        assert outcome.status == 1 and "key holds NULL" in outcome.text and paths(lake) == {file.file_path}
    else:
        assert judge.rows(lake.table(NAME).metadata_location) == [{"s": {"m": {"a": None, "b": 2}}}, {"s": {"m": None}}]


def test_a_string_that_is_not_utf8_hides_no_other_row_from_java(lake, judge):
    """Java reads the stray byte as U+FFFD, which as a lower bound would lie above é."""
    java = Java(lake, judge)
    java.sql(
        "CREATE TABLE $t (id int, name string) USING iceberg",
        "ALTER TABLE $t SET TBLPROPERTIES ('write.metadata.metrics.default' = 'counts')",
        "INSERT INTO $t VALUES (1, 'é')",
        "INSERT INTO $t VALUES (2, string(X'80'))",
    )
    compact(lake)
    assert java.ids("name = 'é'") == [1]
    assert java.sql("SELECT hex(name) AS name FROM $t WHERE id = 2") == [{"name": "80"}]

    lake.table(NAME).update_spec().add_identity("name").commit()
    outcome = lake.run("compact", NAME, "--yes", "--rewrite-old-partitions")
    assert outcome.status == 1 and "cannot partition by name" in outcome.text


@pytest.mark.parametrize(
    ("hashed", "keys", "chosen"),
    [
        (True, ["object-storage", "folder-storage"], "object-storage"),
        (True, ["folder-storage"], "folder-storage"),
        (False, ["object-storage", "folder-storage"], "folder-storage"),
        (True, ["data", "object-storage"], "data"),
    ],
)
def test_older_names_of_the_data_path_count_in_javas_order(lake, hashed, keys, chosen):
    folders = {key: f"file://{lake.warehouse}/{key}" for key in keys}
    properties = {f"write.{key}.path": folder for key, folder in folders.items()}
    fill(create(lake, **properties, **{"write.object-storage.enabled": str(hashed).lower()}), [1, 1])

    compact(lake)

    assert [path.startswith(f"{folders[chosen]}/") for path in paths(lake)] == [True] and ids(lake) == [0, 1]


def test_the_codec_none_ignores_a_level_left_from_another(lake):
    fill(create(lake, **{"write.parquet.compression-codec": "NONE", "write.parquet.compression-level": "9"}), [1, 1])
    compact(lake)
    assert pq.read_metadata(path_of(*paths(lake))).row_group(0).column(0).compression == "UNCOMPRESSED"
