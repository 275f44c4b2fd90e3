"""Types as Trino, Athena, Snowflake, BigQuery, PostgreSQL, Spark and Flink spell them."""

import random

import pytest

from reconciler.parsing.types import parse_type
from tests.project.loading import columns, mistakes, table

# The spellings, the type in an Iceberg table, and the type in a Hive table (None if it has none).
SIMPLE = [
    ("INT2; smallint", "int", "smallint"),
    ("int4; INT32", "int", "int"),
    ("int8; INT64", "long", "bigint"),
    ("float4; float(24); real; float", "float", "float"),
    ("float8; FLOAT64; float(25); float(53); DOUBLE PRECISION", "double", "double"),
    ("NUMBER; NUMBER(38); number(38, 0)", "decimal(38,0)", "decimal(38,0)"),
    ("BIGNUMERIC(20, 4); BIGDECIMAL(20,4); decimal[20,4]", "decimal(20,4)", "decimal(20,4)"),
    ("text; varchar; character varying; bpchar; varchar(max); TEXT(16777216)", "string", "string"),
    ("STRING(12); character varying(12); NVARCHAR2(12); varchar[12]", "string", "varchar(12)"),
    ("VARCHAR(2147483647)", "string", "varchar(2147483647)"),
    ("character(3); nchar(3); bpchar(3)", "string", "char(3)"),
    ("char; character", "string", "char(1)"),
    ("bytea; BYTES; BYTES(8); varbinary; VARBINARY(8); BINARY(8388608)", "binary", "binary"),
    ("timestamp(0); timestamp(3); timestamp(6)", "timestamp", "timestamp"),
    ("DATETIME; TIMESTAMP_NTZ(6); timestamp(3) without time zone", "timestamp", "timestamp_ntz"),
    ("timestamptz(3); TIMESTAMP_LTZ(6); timestamp_tz; TIMESTAMP(3) WITH LOCAL TIME ZONE", "timestamptz", "timestamp"),
    ("timestamp(9); TIMESTAMP_NTZ(9); datetime(7)", "timestamp_ns", None),
    ("timestamp(9) with time zone; TIMESTAMP_TZ(9)", "timestamptz_ns", None),
    ("time(6); time without time zone; time(0) without time zone", "time", None),
    ("SphericalGeography", "geography", None),
]
NESTINGS = [
    ("{}", "{}"),
    ("array({})", "list<{}>"),
    ("{}[]", "list<{}>"),
    ("{} ARRAY", "list<{}>"),
    ("map(varchar, {})", "map<string, {}>"),
    ('row(a {}, "b ""c" date)', 'struct<a:{}, `b "c`:date>'),
    ("OBJECT(a ARRAY({}))", "struct<a:list<{}>>"),
    ("ROW<`a` {} NULL>", "struct<a:{}>"),
    ("ARRAY<STRUCT<a {}>>", "list<struct<a:{}>>"),
]


@pytest.mark.parametrize(("spellings", "iceberg", "hive"), SIMPLE)
def test_a_spelling_means_the_same_at_any_depth(spellings, iceberg, hive):
    for spelling in spellings.split("; "):
        for typed, meant in NESTINGS:
            assert str(parse_type(typed.format(spelling))) == meant.format(iceberg)
            if hive:
                assert str(parse_type(typed.format(spelling), "hive")) == meant.format(hive)
            else:
                with pytest.raises(ValueError, match="write "):
                    parse_type(typed.format(spelling), "hive")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("integer[3][3]", "list<list<int>>"),
        ("text ARRAY[4]", "list<string>"),
        ("MULTISET<STRING>", "map<string, int not null>"),
        ("INT MULTISET", "map<int, int not null>"),
        ("ARRAY(NUMBER(9,2) NOT NULL)", "list<decimal(9,2) not null>"),
        ("row(date date, array array(int), time time)", "struct<date:date, array:list<int>, time:time>"),
    ],
)
def test_collections(typed, meant):
    assert str(parse_type(typed)) == meant


@pytest.mark.parametrize("typed", ["ROW<a INT 'It''s'>", 'STRUCT<a INT64 OPTIONS(description="It\'s")>'])
def test_a_fields_description_is_its_comment(typed):
    assert parse_type(typed).fields[0].comment == "It's"


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("jsonb", "string for the JSON text, or variant"),
        ("OBJECT", "for a known shape"),
        ("ARRAY", "string or variant"),
        ("bigserial", "write long, and let the writer number"),
        ("BYTEINT", "long for BigQuery's"),
        ("NUMERIC", "decimal(38,9) in BigQuery"),
        ("BIGNUMERIC", "76 digits"),
        ("numeric(50,2)", "string to keep every digit"),
        ("money", "decimal(19,2)"),
        ("timestamp(12)", "timestamp if microseconds are enough"),
        ("TIME(9)", "time if microseconds are enough"),
        ("time(3) with time zone", "timestamptz for an instant"),
        ("INTERVAL DAY TO SECOND", "write long"),
        ("array(ipaddress)", "write string"),
        ("bit varying(5)", "or binary"),
        ("VECTOR(FLOAT, 256)", "list<float>"),
        ("RANGE<DATE>", "its two ends"),
        ("geometry(Point, 3857)", "write geometry alone"),
        ("row(bigint, double)", "needs a name"),
        ("STRUCT<INT64>", "needs a name"),
        ("text COLLATE C", "no `collate`"),
        ("int8 PRIMARY KEY", "`identifier`"),
        ("int" + "[]" * 32, "32 levels"),
    ],
)
def test_what_cannot_be_held_gets_located_advice(typed, says):
    [message] = mistakes(columns(f"name: c\n    type: {typed}"))
    assert message.startswith("tables/t.yaml:4:11: ") and says in message


def test_an_array_inside_braces_is_told_to_take_quotes():
    [message] = mistakes(columns("{name: c, type: character varying(3)[]}"))
    assert 'put the value in quotes: "character varying(3)[]"' in message


def test_bigquerys_record_takes_fields():
    declared = table(columns("{name: c, type: RECORD, fields: [{name: a, type: INT64}]}"))
    assert str(declared.definition.columns[0].type) == "struct<a:long>"


def test_any_text_is_a_type_or_a_message():
    words = "row array map multiset timestamp time with zone character varying number int a ( ) < > [ ] , 3 9 \" ' null"
    chance, parsed = random.Random(5), 0
    for _ in range(5000):
        text = " ".join(chance.choices(words.split(), k=chance.randint(1, 7)))
        try:
            parsed += bool(parse_type(text, chance.choice(["iceberg", "hive"])))
        except ValueError as error:
            assert type(error) is ValueError and len(str(error)) > 20
    assert parsed > 100


def test_a_table_pasted_from_trino_is_created(lake):
    lake.declare("""\
        table: ods.t
        columns:
          - {name: Order Id, type: int8}
          - {name: ts, type: timestamp(6) with time zone}
          - {name: lines, type: array(row(sku varchar, price decimal(9,2)))}
        partition_by: ARRAY['day(ts)', 'bucket("Order Id", 8)']
        sort_by: ARRAY['"Order Id" DESC NULLS FIRST']
    """)
    lake.apply()
    lake.assert_converged()
    live = lake.table("ods.t")
    types = [str(live.schema().find_type(name)) for name in ("Order Id", "ts", "lines.element.price")]
    assert types == ["long", "timestamptz", "decimal(9, 2)"]
    assert [(each.source_id, str(each.transform)) for each in live.spec().fields] == [(2, "day"), (1, "bucket[8]")]
    assert [str(each) for each in live.sort_order().fields] == ["1 DESC NULLS FIRST"]
