"""Files as they are really saved, files past the limits, and noise."""

import os
import random

import pytest

from reconciler.parsing.expressions import parse_partition_field, parse_sort_field, parse_table_name
from reconciler.parsing.problems import InvalidProject
from reconciler.parsing.types import parse_type
from reconciler.parsing.units import parse_duration, parse_size
from tests.project.loading import HIVE, TABLE, load, mistakes, table
from tests.project.test_project import PROJECT

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1000"))
FULL = (
    TABLE
    + """\
  - name: s
    type: list<struct>
    fields: [{name: a, type: decimal(9,2), renamed_from: b}]
comment: |
  Café
  orders
location: s3://lake/t
format_version: 2
dropped_columns: [{name: s.c, id: 3}]
identifier: [id]
partition_by: [bucket(16, id) as shard, day(ts)]
sort_by: [ts desc]
properties: &p {a: "${size}"}
files: {target_size: 1MB}
retention: {snapshots: 7d, rows: {column: note, keep: 1y, format: yyyyMMdd}}
"""
)
PIECES = [
    *"<>()[]{},:.`'\"-+_*&!#|~$ \t\n\0²٣é\u00a0\ufeff",
    *["list<", "map<", "struct", "decimal(", "fixed", "int", "not null", "comment", "bucket(", "day(", " as ", "desc"],
    *[
        "0",
        "16",
        "1.5",
        "9" * 30,
        "MB",
        "d",
        "months",
        "${",
        "<<: ",
        "*p",
        "---\n",
        ": ",
        "- ",
        "null",
        "off",
        "\\ud800",
    ],
]


def project(content):
    return {"reconcile.yaml": PROJECT, "tables/t.yaml": content}


@pytest.mark.parametrize(
    "content",
    [
        FULL.replace("\n", "\r\n").encode(),
        FULL.replace("\n", "\r").encode(),
        FULL.encode("utf-8-sig"),
        FULL.encode("utf-16"),
        f"%YAML 1.1\n---\n{FULL}...\n".encode(),
        FULL.replace(": ", ":   ").replace("]\n", "]  \n\n").encode(),
    ],
    ids=["crlf", "cr", "bom", "utf-16", "markers", "spaces"],
)
def test_however_it_was_saved(content):
    assert table(project(content)) == table(project(FULL))


def test_another_encoding_is_refused_where_it_shows():
    [message] = mistakes(project(FULL.encode("cp1252")))
    assert message.startswith("tables/t.yaml:14:")
    assert "save the file as UTF-8" in message


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"#" * (4 * 2**20 + 1), "larger than 4 MiB"),
        (b"[" * 1_000_000, "100 levels"),
        (b"- " * 1_000_000, "100 levels"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases expand"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "100 levels"),
        ("a: &a " + "x" * 100_000 + "\nb: [" + "*a," * 100 + "]", "aliases expand"),
        ("a: &a [*a]", "no anchor"),
        ("{" + "a: 1," * 5000 + "}", "stopped after 1,000 mistakes"),
    ],
    ids=["size", "flow depth", "block depth", "laughs", "alias depth", "aliased text", "recursion", "mistakes"],
)
def test_limits(content, says):
    assert says in mistakes(content)[-1]


def mutated(text, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(["", *PIECES]) + text[at + chance.choice([0, 0, 1, 3, 12]) :]
    return text


@pytest.mark.parametrize(
    ("parser", "valid"),
    [
        (parse_type, "map<int, struct<a:decimal(9,2) not null comment 'x', `b`:fixed[3]>>"),
        (parse_partition_field, "bucket(16, a.`b`) as c"),
        (parse_sort_field, "day(ts) desc nulls last"),
        (parse_table_name, "a.`b`.c"),
        (parse_size, "1.5 GB"),
        (parse_duration, "18 months"),
    ],
)
def test_a_parser_gives_a_value_or_a_message_of_its_own(parser, valid):
    chance = random.Random(1)
    for _ in range(ROUNDS * 2):
        try:
            parser(mutated(valid, chance))
        except ValueError as error:
            assert type(error) is ValueError
            assert str(error).isprintable()
            assert "invalid literal" not in str(error).lower()


def test_a_file_gives_a_project_or_located_messages():
    chance = random.Random(2)
    for _ in range(ROUNDS):
        files = project(chance.choice([FULL, FULL, HIVE])) | {"tables/_defaults.yaml": "files: {min_files: 3}"}
        victim = chance.choice([*files, "tables/t.yaml"])
        files[victim] = mutated(files[victim], chance).encode()
        try:
            load(files, connect=False)
        except InvalidProject as error:
            for problem in error.problems:
                assert problem.file in files
                assert min(problem.line, problem.column) >= 1
                assert str(problem).isprintable()
