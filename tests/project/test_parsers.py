from datetime import date, timedelta

import pytest

from reconciler.parsing.expressions import parse_partition_field, parse_sort_field, parse_table_name
from reconciler.parsing.types import parse_type
from reconciler.parsing.units import parse_duration, parse_size


def hive_type(text):
    return parse_type(text, "hive")


@pytest.mark.parametrize(
    ("parser", "text", "expected"),
    [
        (parse_type, "BIGINT", "long"),
        (parse_type, " Decimal ( 18 , 2 ) ", "decimal(18,2)"),
        (parse_type, "numeric(9)", "decimal(9,0)"),
        (parse_type, "varchar(10)", "string"),
        (parse_type, "fixed(16)", "fixed[16]"),
        (parse_type, "timestamp_ntz", "timestamp"),
        (parse_type, "timestamp_ltz", "timestamptz"),
        (parse_type, "TIMESTAMP WITH TIME ZONE", "timestamptz"),
        (parse_type, "ARRAY<Integer NOT NULL>", "list<int not null>"),
        (parse_type, "map<string,array<string not null>>", "map<string, list<string not null>>"),
        (parse_type, "struct<Id : int, `a b` string, not:date>", "struct<Id:int, `a b`:string, not:date>"),
        (hive_type, "list<long>", "list<bigint>"),
        (hive_type, "VARCHAR( 10 )", "varchar(10)"),
        (hive_type, "short", "smallint"),
        (hive_type, "decimal", "decimal(10,0)"),
        (hive_type, "timestamp_ltz", "timestamp"),
        (hive_type, "timestamp_ntz", "timestamp_ntz"),
        (parse_partition_field, "DAYS( ts )", "day(ts)"),
        (parse_partition_field, "bucket(id, 16) AS shard", "bucket(16, id) as shard"),
        (parse_partition_field, "bucket(16, 2024)", "bucket(16, 2024)"),
        (parse_partition_field, "truncate(`2024`, 4)", "truncate(4, 2024)"),
        (parse_partition_field, "identity(a.`b.c`)", "a.`b.c`"),
        (parse_partition_field, "as as `a``s`", "as as `a``s`"),
        (parse_partition_field, "alias", "alias"),
        (parse_partition_field, "void(a)", "void(a)"),
        (parse_sort_field, "ts DESC NULLS LAST", "ts desc"),
        (parse_sort_field, "ts asc nulls last", "ts nulls last"),
        (parse_sort_field, "item_desc", "item_desc"),
        (parse_sort_field, "desc desc", "desc desc"),
        (parse_sort_field, "bucket(4, id) desc nulls first", "bucket(4, id) desc nulls first"),
    ],
)
def test_spellings(parser, text, expected):
    assert str(parser(text)) == expected


@pytest.mark.parametrize("text", ["128MB", "128 MiB", "128m", "0.125 gb", "134217728B", "134,217,728 bytes"])
def test_sizes_are_binary(text):
    assert parse_size(text) == 134217728


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("30min", 1800), ("12H", 43200), ("7 days", 604800), ("1w", 604800), ("1.5d", 129600)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


def test_months_and_years_are_never_shorter_than_the_calendars():
    for start in range(2023 * 12, 2029 * 12):
        for months in (1, 2, 11, 12, 18, 84):
            first, last = (date(month // 12, month % 12 + 1, 1) for month in (start, start + months))
            assert parse_duration(f"{months} months") >= last - first
    assert parse_duration("84 months") == parse_duration("7y") == timedelta(days=7 * 366)


def test_table_names():
    assert parse_table_name("a.b-c.`d.e``f`") == ("a", "b-c", "d.e`f")


@pytest.mark.parametrize(
    ("parser", "text", "says"),
    [
        (parse_duration, "7", "ambiguous"),
        (parse_duration, "1m", "1min or 1 months"),
        (parse_duration, "1M", "ambiguous"),
        (parse_duration, "-1d", "not a duration"),
        (parse_duration, "9999999999999y", "longer than"),
        (parse_size, "128", "needs a unit"),
        (parse_size, "1,500MB", "no comma"),
        (parse_size, "0MB", "too small"),
        (parse_type, "decimal", "precision and a scale"),
        (parse_type, "decimal(39,0)", "1 to 38"),
        (parse_type, "strng", "did you mean string"),
        (parse_type, "int not null", "required: true"),
        (parse_type, "list<int", "expected '>'"),
        (parse_type, "struct<a:int,a:int>", "repeated"),
        (parse_type, "list<" * 40, "32 levels"),
        (hive_type, "uuid", "no type uuid"),
        (parse_partition_field, "bucket(id)", "whole number"),
        (parse_partition_field, "bucket(0, id)", "out of range"),
        (parse_partition_field, "dya(ts)", "did you mean 'day'"),
        (parse_partition_field, "a, b", "one per list item"),
        (parse_table_name, "orders", "needs a namespace"),
        (parse_table_name, "ods..orders", "not a table name"),
        (parse_table_name, "ods.`../x`", "folder"),
    ],
)
def test_refusals(parser, text, says):
    with pytest.raises(ValueError, match=says):
        parser(text)
