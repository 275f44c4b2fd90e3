"""Row expiry beside partition values and statistics that are wrong, and files that a rewrite would damage."""

import struct

import pyarrow as pa
import pytest

from tests.maintenance.compaction.extremes import to_raw
from tests.maintenance.compaction.foreign import DAY, live_entries, map_names
from tests.maintenance.compaction.tables import add, live_files, stored, write
from tests.maintenance.retention.scene import COLUMNS, TODAY

NOW = int(TODAY.timestamp()) * 10**6
OLD = NOW - 400 * DAY
FAR = 250_000 * 365 * DAY
MOMENT = pa.timestamp("us", "UTC")


def create(scene, partition=None, type_="timestamptz", **rows):
    scene.create(
        columns=[COLUMNS[0], {"name": "ts", "type": type_}],
        partition_by=partition and [partition],
        retention={"rows": {"column": "ts", "keep": "30d", **rows}},
        allow=["mass-expiry"],
    )
    return scene.table


def bounds(lower, upper, nulls=0):
    packed = [{2: struct.pack("<q", bound)} for bound in (lower, upper)]
    return {"lower_bounds": packed[0], "upper_bounds": packed[1], "null_value_counts": {2: nulls}}


def left(scene):
    return [row["ts"] for file in live_files(scene.lake) for row in to_raw(stored(file))]


CASES = {
    "bounds of the first row group only": (None, (), [OLD, NOW], bounds(OLD, OLD)),
    "bounds in nanoseconds": (None, (), [OLD, NOW], bounds(OLD * 1000, NOW * 1000)),
    "a null count of zero": (None, (), [OLD, None], bounds(OLD, OLD)),
    "a null count of another file": (None, (), [OLD, NOW], bounds(OLD, NOW, nulls=2)),
    "an hour that overflowed": ("hour(ts)", [FAR // (DAY // 24) - 2**32], [FAR], None),
    "a day from milliseconds": ("day(ts)", [NOW // 1000 // DAY], [OLD, NOW], None),
    "a year from milliseconds of 9999": ("year(ts)", [8], [253402214400 * 10**6], None),
    "a day that the bounds contradict": ("day(ts)", [OLD // DAY], [OLD, NOW], bounds(OLD, NOW)),
    "a day that the null count contradicts": ("day(ts)", [OLD // DAY], [OLD, None], bounds(OLD, OLD, nulls=1)),
}


@pytest.mark.parametrize(("partition", "value", "moments", "stated"), CASES.values(), ids=CASES)
def test_the_rows_decide(local, partition, value, moments, stated):
    table = create(local, partition)
    rows = pa.table({"id": range(len(moments)), "ts": pa.array(moments, MOMENT)})
    add(table, write(table, rows, value, stated=stated))

    local.apply()

    assert left(local) == [moment for moment in moments if moment != OLD]


@pytest.mark.parametrize(
    ("width", "partition", "value", "kept"),
    [(2**31 - 1, 1 - 2**31, 2**31 - 2, True), (1000, 2**31 - 352, -(2**31), False)],
)
def test_a_truncated_value_that_java_overflowed(local, width, partition, value, kept):
    table = create(local, f"truncate({width}, ts)", "int", format="epoch_seconds")
    add(table, write(table, [{"id": 1, "ts": value}], [partition]))

    local.apply()

    assert left(local) == [value] * kept


def test_a_string_that_is_not_utf8_is_no_date(local):
    table = create(local, None, "string", format="yyyy-MM-dd")
    texts = pa.array([b"2020-01-01", b"2020-01-01\xff"]).view(pa.string())
    add(table, write(table, pa.table([[1, 2], texts], schema=table.schema().as_arrow()), as_is=True))

    local.apply()

    assert left(local) == [b"2020-01-01\xff"]


@pytest.mark.parametrize("fault", ["an extra column", "the column in another case", "no name mapping", "listed twice"])
def test_a_file_that_a_rewrite_would_damage_is_named_and_the_others_expire(local, fault):
    table = create(local)
    if fault != "no name mapping":
        map_names(table)
    columns = {"id": [1, 2], "TS" if "case" in fault else "ts": pa.array([OLD, NOW], MOMENT)}
    kept = write(table, pa.table(columns | ({"note": ["a", "b"]} if "extra" in fault else {})), as_is=True)
    add(table, kept, write(table, pa.table({"id": [3], "ts": pa.array([OLD], MOMENT)})))
    if fault == "listed twice":
        add(table, kept)

    assert kept.file_path in "".join(local.assert_blocked("file-not-rewritable").split())
    assert {each["file_path"] for each in live_entries(local.table)} == {kept.file_path}


def test_such_a_file_goes_once_all_its_rows_have_expired(local):
    map_names(table := create(local))
    add(table, write(table, pa.table({"id": [1], "ts": pa.array([OLD], MOMENT), "note": ["a"]}), as_is=True))

    local.apply()

    assert left(local) == []
