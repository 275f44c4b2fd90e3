"""A project whose second version needs every kind of step, and the rows that other engines write to it."""

import hashlib
import os
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

from tests.harness.case import column, nested, table

PLACEHOLDER = "/lake"
"""The project's folder, as the samples spell it."""
METASTORE = "thrift://metastore:9083"

LONG_AGO, FAR_AHEAD = datetime(2001, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
FILES = {"target_size": "64MB", "min_files": 2}
RETENTION = {"rows": {"column": "ts", "keep": "3650d"}, "snapshots": "3650d", "orphan_files": "3650d"}
EVENTS = ("id long", "ts timestamptz")
NESTED = (nested("address struct", "city string"), "tags list<string>", "labels map<string, int>")
SETTINGS = {
    "identifier": ["id"],
    "partition_by": ["bucket(4, id) as shard"],
    "sort_by": ["id desc"],
    "properties": {"team": "a"},
    "files": FILES | {"rewrite_old_partitions": True},
    "retention": RETENTION | {"min_snapshots": 2},
    "allow": ["mass-expiry"],
}

ICEBERG = {
    "created": (None, table("id long!", "ts timestamptz", *NESTED, comment="Größe", **SETTINGS)),
    "columns": (
        table("id long!", "n int", "name string!", "old string", *NESTED, identifier=["id"], sort_by=["n"]),
        table(
            column("n long", comment="A count"),
            "id long!",
            column("title string", renamed_from="name"),
            *NESTED,
            "added decimal(9,2)",
            dropped_columns=["old"],
            sort_by=["id desc"],
            comment="Changed",
        ),
    ),
    "partitions": (
        table(*EVENTS, partition_by=["day(ts)", "bucket(4, id)"], format_version=1),
        table(
            *EVENTS,
            partition_by=["hour(ts)", "bucket(4, id) as shard", "truncate(10, id)"],
            format_version=2,
        ),
    ),
    "empty": (table("a int", "b int", partition_by=["a"]), table("b int!", dropped_columns=["a"])),
    "settings": (
        table("id long!", "ts timestamptz", **SETTINGS),
        table(
            "id long!",
            "ts timestamptz",
            **SETTINGS | {"properties": {"tier": "gold"}, "retention": RETENTION | {"snapshots": "3000d"}},
        ),
    ),
    "tidied": (table("id long", dropped_columns=["old"]), table("id long")),
    "adopted": (None, table("id long", files=FILES)),
    "moved": (table("id long"),) * 2,
    "dropped": (table("id long"), {"drop": "with_data"}),
    "events": (table(*EVENTS, files=FILES, retention=RETENTION),) * 2,
}
"""For each table in the namespace `db`: its file as first applied, and its file as planned. `moved` is renamed."""

DAYS = {"columns": [column("id bigint"), column("day string")], "partition_by": ["day"]}
DAILY = {"files": FILES, "retention": {"rows": {"column": "day", "keep": "3650d", "format": "yyyy-MM-dd"}}}
HIVE = {
    "created": (None, DAYS | DAILY | {"stored_as": "orc", "external": True}),
    "columns": (
        table("id bigint", properties={"team": "a"}),
        table(column("id bigint", comment="A key"), "name varchar(10)", comment="Changed", properties={"tier": "gold"}),
    ),
    "settings": (DAYS, DAYS | {"files": FILES}),
    "moved": (DAYS | {"external": True},) * 2,
    "dropped": (DAYS, {"drop": "with_data"}),
    "events": (DAYS | DAILY,) * 2,
    "stopped": (DAYS, DAYS),
}

COLUMNS_ROW = {"id": 1, "n": 2, "address": {"city": "Oslo"}, "tags": ["a"], "labels": [("k", 3)]}
ROWS = {
    "columns": [COLUMNS_ROW | {"name": "first", "old": "x"}],
    "partitions": [{"id": 1, "ts": FAR_AHEAD}],
    "moved": [{"id": 1}],
    "dropped": [{"id": 1}],
    "events": [{"id": 1, "ts": LONG_AGO}, *({"id": id_, "ts": FAR_AHEAD} for id_ in (2, 3, 4))],
}


def write_rows(lake):
    """Commit each row on its own and leave one orphan file, all long enough ago for retention to act on them."""
    for name, rows in ROWS.items():
        for second, row in enumerate(rows):
            with mock.patch("pyiceberg.table.snapshots.time") as clock:
                clock.time.return_value = LONG_AGO.timestamp() + second
                lake.append(f"db.{name}", [row])
    orphan(lake).write_bytes(b"left by a failed job")
    os.utime(orphan(lake), (LONG_AGO.timestamp(),) * 2)


def write_hive_rows(lake):
    """Add partitions of two small files each, and flag one table as the first release did during a compaction."""
    for number, day in enumerate(("2001-01-01", "2200-01-01", "2200-01-02")):
        lake.add_partition(day, [2 * number], [2 * number + 1], name="events", hours_old=48)
    stopped = lake.entry("stopped")
    stopped.parameters["reconcile.compacting"] = "0" * 32
    lake.alter(stopped)


def declare(lake, tables, version, db="db", **keys):
    """Write the first (0) or the second (1) version of the tables' files."""
    for name, versions in tables.items():
        if file := versions[version]:
            names = {"table": f"{db}.{name}"}
            if name == "moved" and version:
                names = {"table": f"{db}.renamed", "renamed_from": f"{db}.moved"}
            lake.declare(names | file | names | keys, f"{name}.yaml")


def orphan(lake):
    return Path(lake.warehouse, "db/events/data/orphan.parquet")


def relocate(text, old_root, new_root):
    """Rewrite stored text for a project in another folder, with the hashes of its catalog and warehouse."""

    def hashes(root):
        address = f"sqlite:///{root}/catalog.db (catalog test)"
        texts = [*(f"{address} db.{name}" for name in ICEBERG), f"{address} test", f"file://{root}/warehouse"]
        return [hashlib.sha256(each.encode()).hexdigest() for each in texts]

    for old, new in zip(hashes(old_root), hashes(new_root), strict=True):
        text = text.replace(old[:16], new[:16]).replace(old[:8], new[:8])
    return text.replace(f"{old_root}/", f"{new_root}/")
