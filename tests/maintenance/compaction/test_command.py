"""`reconcile compact`, and the limits on a run."""

from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from pyiceberg.transforms import DayTransform

from reconciler.core.types import Primitive
from reconciler.maintenance.compaction.values import parse_value, show_value
from reconciler.runtime.job import Budget
from tests.maintenance.compaction.tables import (
    NAME,
    add,
    assert_nothing_to_compact,
    compact,
    create,
    fill,
    ids,
    live_files,
    paths,
    stored,
    write,
)


@pytest.fixture
def three_partitions(lake):
    table = create(lake, partition_by=["part"])
    fill(table, [1000] * 6, "a")
    fill(table, [1000] * 3, "b", start=6000)
    fill(table, [1, 1], "c", start=9000)


def files_by_partition(lake):
    return Counter(file.partition[0] for file in live_files(lake))


def test_the_plan_comes_first_and_a_dry_run_writes_nothing(lake, three_partitions):
    before = lake.table(NAME).metadata_location
    shown = lake.run("compact", NAME, "--dry-run")
    assert shown.status == 0 and "11 files → about 3" in shown.stdout and "in 3 partitions" in shown.stdout
    assert lake.run("compact", NAME).status == 1  # no terminal to ask on
    assert lake.table(NAME).metadata_location == before
    assert "compacted 11 files into 3" in compact(lake).stdout
    snapshot = lake.table(NAME).current_snapshot()
    assert snapshot.summary.operation.value == "replace" and len(lake.table(NAME).snapshots()) == 4


def test_into_shares_files_among_partitions_by_size(lake, three_partitions):
    compact(lake, "--into", 7)
    assert files_by_partition(lake) == {"a": 4, "b": 2, "c": 1}
    assert sorted(file.record_count for file in live_files(lake)) == [2] + [1500] * 6
    assert ids(lake) == list(range(9002))
    assert_nothing_to_compact(lake, "--into", 7)


@pytest.mark.parametrize(("sizes", "into"), [([7, 3, 1], 11), ([7, 3, 1], 4), ([200] * 40, 6), ([200] * 40, 1)])
def test_into_gives_near_equal_rows(lake, sizes, into):
    fill(create(lake), sizes)
    compact(lake, "--into", into)
    rows = [file.record_count for file in live_files(lake)]
    assert len(rows) == into and max(rows) <= 1.03 * min(rows) + 1
    assert ids(lake) == list(range(sum(sizes)))


@pytest.mark.parametrize("into", [0, 2, 9003, 10**12])
def test_an_impossible_into_is_refused_with_the_range(lake, three_partitions, into):
    outcome = lake.run("compact", NAME, "--yes", "--into", into)
    assert outcome.status == 1 and "from 3 to 9,002" in outcome.text
    assert len(paths(lake)) == 11


def test_partition_limits_the_work(lake, three_partitions):
    compact(lake, "--partition", "part=a", "--partition", "part=c")
    assert files_by_partition(lake) == {"a": 1, "b": 3, "c": 1}
    compact(lake, "--partition", "part=b", "--into", 2)
    assert files_by_partition(lake) == {"a": 1, "b": 2, "c": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--partition", "prt=a"], "Use one of: part"),
        (["--partition", "part=z"], "The values are: a, b, c"),
        (["--partition", "part"], "FIELD=VALUE"),
        (["--target-size", "big"], "--target-size"),
        (["--into", "3", "--target-size", "1MB"], "--into"),
    ],
)
def test_mistakes_are_named(lake, three_partitions, arguments, message):
    outcome = lake.run("compact", NAME, "--yes", *arguments)
    assert outcome.status == 1 and message in outcome.text
    assert len(paths(lake)) == 11


def test_a_day_is_typed_as_a_date(lake):
    table = create(lake, pa.schema([("ts", pa.timestamp("us", "UTC"))]))
    with table.update_spec() as spec:
        spec.add_field("ts", DayTransform(), "ts_day")
    days = [(15, 19950), (15, 19950), (16, 19951), (16, 19951)]
    add(table, *(write(table, [{"ts": datetime(2024, 8, day, tzinfo=UTC)}], [number]) for day, number in days))
    compact(lake, "--partition", "ts_day=2024-08-15")
    assert files_by_partition(lake) == {19950: 1, 19951: 2}
    assert any("/ts_day=2024-08-15/" in path for path in paths(lake))


@pytest.mark.parametrize(
    ("type_", "texts", "value"),
    [
        ("year", ["2024"], 54),
        ("month", ["1969-12"], -1),
        ("hour", ["1970-01-02-01", "1970-01-02T01", "1970-01-02 01:00"], 25),
        ("timestamptz", ["1970-01-01T00:00:01+00:00", "1970-01-01 01:00:01+01:00", "1970-01-01T00:00:01Z"], 10**6),
        ("time", ["00:00:02"], 2 * 10**6),
        ("decimal(9,2)", ["-12.30", "-12.3"], -1230),
        ("boolean", ["true", "TRUE"], True),
        ("uuid", ["00000000-0000-0000-0000-000000000001"], bytes(15) + b"\x01"),
        ("string", [" a=b "], " a=b "),
    ],
)
def test_partition_values_are_typed_as_people_read_them(type_, texts, value):
    assert show_value(value, Primitive(type_)) == texts[0]
    assert {parse_value(text, Primitive(type_)) for text in texts} == {value}


def test_all_erases_a_dropped_columns_bytes(lake):
    table = create(lake)
    fill(table, [1000])
    with table.update_schema() as schema:
        schema.delete_column("noise")
    assert_nothing_to_compact(lake)
    compact(lake, "--all")
    assert [stored(file).column_names for file in live_files(lake)] == [["id", "part"]]


def test_max_rewrite_takes_the_most_useful_groups_first(lake):
    table = create(lake, partition_by=["part"])
    fill(table, [3000] * 2, "few")
    fill(table, [10] * 20, "many", start=6000)
    outcome = compact(lake, "--max-rewrite", "40KB")
    assert files_by_partition(lake) == {"few": 2, "many": 1} and "did not fit" in outcome.stdout


def test_max_rewrite_takes_part_of_a_group_that_is_too_large(lake):
    fill(create(lake), [1000] * 20)
    sizes = {file.file_path: file.file_size_in_bytes for file in live_files(lake)}
    compact(lake, "--max-rewrite", "60KB")
    assert 45 * 1024 < sum(sizes[path] for path in sizes.keys() - paths(lake)) <= 60 * 1024
    assert ids(lake) == list(range(20_000))


def test_a_deadline_commits_the_files_read_so_far(lake, monkeypatch):
    fill(create(lake), [10] * 20)
    clock = iter(range(8, -1000, -1))
    monkeypatch.setattr(Budget, "seconds_left", property(lambda _: next(clock)))
    outcome = compact(lake, "--max-duration", "8s")
    assert 1 < len(paths(lake)) < 19 and "did not fit" in outcome.stdout
    assert ids(lake) == list(range(200))


def test_max_rewrite_is_spent_only_on_parts_that_are_of_use(lake):
    fill(create(lake), [5900] * 6)
    before = paths(lake)
    assert "did not fit" in compact(lake, "--target-size", "100KB", "--max-rewrite", "150KB").stdout
    assert paths(lake) == before


def test_max_rewrite_does_not_rewrite_a_small_file_in_place_of_an_oversized_one(lake):
    fill(create(lake), [10, 40_000])
    before = paths(lake)
    assert "did not fit" in compact(lake, "--target-size", "100KB", "--max-rewrite", "150KB").stdout
    assert paths(lake) == before


def test_limited_runs_of_all_reach_every_file(lake):
    table = create(lake, partition_by=["part"])
    for number, part in enumerate("abcabc"):
        fill(table, [2000 + 10 * number], part, start=3000 * number)
    before = paths(lake)
    for _ in range(7):
        compact(lake, "--all", "--target-size", "24KB", "--max-rewrite", "30KB")
    assert before.isdisjoint(paths(lake))


@pytest.mark.parametrize("typed", ["part = a", "part='a'", 'part="a"'])
def test_a_partition_may_be_typed_as_in_sql(lake, typed):
    table = create(lake, partition_by=["part"])
    fill(table, [2, 2], "a")
    fill(table, [2, 2], "b", start=4)
    compact(lake, "--partition", typed)
    assert files_by_partition(lake) == {"a": 1, "b": 2}
