"""A fault anywhere between reading and writing stops the commit. Wrong statistics in the inputs do not."""

import math
import struct

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from reconciler.iceberg.rewrite import reader
from tests.maintenance.compaction.tables import NAME, add, compact, create, live_files, on_disk, paths, write

SCHEMA = pa.schema([("id", pa.int64()), ("text", pa.string()), ("ratio", pa.float64())])
ROWS = [{"id": 1, "text": "a" * 30, "ratio": 0.1}, {"id": 2, "text": "z" * 30, "ratio": math.nan}, {"id": 3}]
FAULTS = {
    "NULL count of text": ("text", lambda column: pa.nulls(len(column), pa.string())),
    "NaN count of ratio": ("ratio", lambda column: pc.if_else(pc.is_nan(column), 0.1, column)),
    "lower bound of ratio": ("ratio", lambda column: column.cast(pa.float32()).cast(pa.float64())),
    "upper bound of id": ("id", lambda column: pc.min_element_wise(column, 2)),
    "upper bound of text": ("text", lambda column: pc.replace_substring(column, "z", "y")),
}


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("finding", FAULTS)
def test_a_changed_value_stops_the_commit(lake, monkeypatch, finding, recorded):
    table = create(lake, SCHEMA)
    for _ in range(2):
        lake.append(NAME, ROWS) if recorded else add(table, write(table, ROWS))
    if recorded:  # PyIceberg counts no NaNs, so let a first compaction record them
        compact(lake)
    (name, change), convert = FAULTS[finding], reader._converted

    def faulty(*arguments):
        rows = convert(*arguments)
        return rows.set_column(SCHEMA.names.index(name), rows.field(name), change(rows[name]))

    monkeypatch.setattr(reader, "_converted", faulty)
    before = paths(lake), on_disk(lake)

    outcome = lake.run("compact", NAME, "--yes", "--all")

    assert outcome.status == 1 and finding in outcome.text, outcome.text
    assert (paths(lake), on_disk(lake)) == before


@pytest.mark.parametrize(
    "stated",
    [
        {"null_value_counts": {1: 3, 2: 0, 3: 99}, "nan_value_counts": {3: 0}, "value_counts": {1: 7}},
        {"lower_bounds": {1: struct.pack("<q", 2), 2: b"m", 3: struct.pack("<d", math.nan)}},
        {"upper_bounds": {1: b"", 2: b"\xff", 3: b"abc"}},
    ],
)
def test_wrong_statistics_of_an_input_are_no_alarm_and_are_put_right(lake, stated):
    table = create(lake, SCHEMA)
    add(table, write(table, ROWS, stated=stated), write(table, ROWS, stated=stated))

    compact(lake)

    (file,) = live_files(lake)
    assert (dict(file.null_value_counts), dict(file.nan_value_counts)) == ({1: 0, 2: 2, 3: 2}, {3: 2})
    assert (file.lower_bounds[1], file.upper_bounds[1]) == (struct.pack("<q", 1), struct.pack("<q", 3))


def test_inputs_whose_statistics_agree_are_read_once(lake, monkeypatch):
    create(lake, SCHEMA)
    for _ in range(2):
        lake.append(NAME, [ROWS[0], ROWS[2] | {"text": "z" * 30}])
    monkeypatch.delattr(reader.Reader, "stored_values")

    compact(lake)

    assert len(paths(lake)) == 1
