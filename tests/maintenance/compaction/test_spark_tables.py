"""Spark writes awkward tables, and finds each row by each of its values after they are compacted."""

import pytest

from tests.maintenance.compaction.tables import assert_nothing_to_compact, compact
from tests.maintenance.compaction.test_java import Java

COLUMNS = {
    "`a b`": ("int", ["-2147483600", "-1", "7"]),
    "`é.x`": ("string", ["''", "'a/b=😀😀😀'", "repeat('\\uFFFF', 20)"]),
    "small": ("decimal(9,2)", ["-0.01", "0.00", "1.28"]),
    "big": ("decimal(38,4)", ["-0.0129", "0.0000", "9999999999999999999999999999999999.9999"]),
    "ts": ("timestamp", [f"TIMESTAMP '{at}'" for at in ("1500-01-01", "1969-12-31 23:59:59.999999", "9999-12-31")]),
    "d": ("date", ["DATE '0001-01-01'", "DATE '1969-12-31'", "DATE '2024-02-29'"]),
    "raw": ("binary", ["X''", "X'00FF'", "unhex(repeat('FF', 20))"]),
    "f": ("float", ["float('-inf')", "float(0.1)", "float('nan')"]),
}
LAYOUTS = [
    ["bucket(64, small)", "bucket(64, big)", "bucket(64, ts)", "bucket(64, d)", "bucket(64, raw)", "bucket(9, `a b`)"],
    ["truncate(10, small)", "truncate(10, `a b`)", "truncate(1, raw)", "hour(ts)", "month(d)", "f"],
    [],
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=["buckets", "ranges", "none"])
def test_each_value_finds_its_row(lake, judge, layout):
    java = Java(lake, judge)
    columns = ", ".join(f"{name} {type_}" for name, (type_, _) in COLUMNS.items())
    blooms = ", ".join(f"'write.parquet.bloom-filter-enabled.column.{name.strip('`')}' = 'true'" for name in COLUMNS)
    rows = [", ".join([str(at), *(values[at] for _, values in COLUMNS.values())]) for at in range(3)]
    java.sql(
        f"CREATE TABLE $t (id bigint, {columns}) USING iceberg",
        f"INSERT INTO $t VALUES ({'), ('.join(rows)})",
        f"INSERT INTO $t VALUES (3{', NULL' * len(COLUMNS)})",
        f"ALTER TABLE $t SET TBLPROPERTIES ({blooms})",
        *(f"ALTER TABLE $t ADD PARTITION FIELD {field}" for field in layout),
    )
    everything = f"SELECT id, {', '.join(f'hex(string({name})) AS c{at}' for at, name in enumerate(COLUMNS))} FROM $t"
    before = java.sql(f"{everything} ORDER BY id")
    compact(lake, "--rewrite-old-partitions")
    assert_nothing_to_compact(lake, "--rewrite-old-partitions")
    assert java.sql(f"{everything} ORDER BY id") == before
    for name, (_, values) in COLUMNS.items():
        filters = [*(f"{name} = {value}" for value in values), f"{name} IS NULL"]
        query = " UNION ALL ".join(f"SELECT id, {at} AS n FROM $t WHERE {where}" for at, where in enumerate(filters))
        assert sorted((row["id"], row["n"]) for row in java.sql(query)) == [(at, at) for at in range(4)], name
