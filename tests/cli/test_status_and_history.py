from pyiceberg.types import StringType

from reconciler.core.history import KEPT
from tests.cli.repository import commit, table
from tests.support.fixtures import FOREIGN_ROWS


def status(lake, *arguments):
    return lake.run("status", "--format", "json", *arguments).json["tables"]


def test_status_counts_what_is_on_disk(lake):
    files = {"target_size": "64KB", "min_files": 99}
    lake.declare(table(files=files))
    lake.apply()
    lake.append("ods.orders", [{"id": number * 2654435761 % 2**32, "total": 1} for number in range(60_000)])
    lake.declare(table(files=files, partition_by=["total"]))
    lake.apply("--only", "definition")
    lake.append("ods.orders", [{"id": 1, "total": 1}, {"id": 2, "total": 2}])
    sizes = [path.stat().st_size for path in lake.warehouse.rglob("*.parquet")]

    [found] = status(lake)
    assert (found["files"], found["bytes"], found["rows"]) == (len(sizes), sum(sizes), 60_002)
    assert (found["target_size"], found["snapshots"], found["drift"]) == (65536, 2, [])
    assert found["small_files"] == sum(size < 49152 for size in sizes)
    for bucket in found["histogram"]:
        assert bucket["files"] == sum(bucket["min_bytes"] <= size < (bucket["max_bytes"] or 2**40) for size in sizes)
    layouts = [(spec["partition_by"], spec["current"], spec["files"]) for spec in found["specs"]]
    assert layouts == [("total", True, 2), ("unpartitioned", False, len(sizes) - 2)]
    text = lake.run("status").stdout
    assert "█" in text and "← target" in text and "(earlier)" in text


def test_status_shows_drift_absence_and_tables_with_no_file(lake):
    lake.declare(table())
    lake.apply()
    lake.catalog.create_table("ods.other", lake.table("ods.orders").schema())
    lake.table("ods.orders").update_schema().add_column("stray", StringType()).commit()
    lake.declare(table("ods.new"), "new.yaml")
    new, orders = status(lake)
    assert (new["exists"], new["drift"]) == (False, ["create table with 2 columns"])
    assert "stray is in the table and not in the file" in orders["drift"][0]
    assert [(each["declared"], each["files"]) for each in status(lake, "ods.other")] == [(False, 0)]
    assert lake.run("status").status == 0
    assert "did you mean ods.other?" in lake.run("status", "ods.othre").stderr


def test_an_unreadable_table_fails_alone(lake):
    for name in ("a", "b"):
        lake.declare(table(f"ods.{name}"), f"{name}.yaml")
    lake.apply()
    lake.append("ods.a", [{"id": 1}])
    next(lake.warehouse.rglob("snap-*.avro")).unlink()
    assert [bool(each["error"]) for each in status(lake)] == [True, False]
    assert lake.run("status").status == 1


def test_status_of_many_tables_of_other_engines(foreign):
    found = {each["table"]: each for each in status(foreign)}
    assert found["foreign.uuid"]["rows"] == FOREIGN_ROWS["uuid"]
    assert found["foreign.mytable"]["equality_delete_files"] > 0
    lines = foreign.run("status").stdout.splitlines()
    assert sum(line.startswith("foreign.") for line in lines) == len(FOREIGN_ROWS)


def test_history_outlives_the_metadata_log(repo):
    rolling = {"write.metadata.previous-versions-max": "1", "write.metadata.delete-after-commit.enabled": "true"}
    repo.declare(table(properties=rolling))
    repo.apply()
    repo.append("ods.orders", [{"id": 1}])
    start = repo.table("ods.orders")
    repo.declare(table("ods.orders", "coupon string", properties=rolling))
    sha = commit(repo.root)
    repo.apply()
    for number in range(4):
        repo.append("ods.orders", [{"id": number}])

    newest, oldest = repo.run("history", "ods.orders", "--format", "json").json["applies"]
    assert (newest["git_commit"], newest["steps"]) == (sha, ["add column coupon string"])
    assert (newest["metadata_location"], newest["snapshot_id"]) == (
        start.metadata_location,
        start.metadata.current_snapshot_id,
    )
    assert oldest["steps"] == ["create table with 2 columns"]
    text = repo.run("history", "ods.orders").stdout
    assert sha[:12] in text and start.metadata_location in text


def test_history_is_bounded(lake):
    assert "does not exist" in lake.run("history", "ods.orders").stderr
    for number in range(KEPT["definition"] + 2):
        lake.declare(table(comment=f"v{number}"))
        lake.apply()
    applies = lake.run("history", "ods.orders", "--format", "json").json["applies"]
    assert len(applies) == KEPT["definition"] and f"v{KEPT['definition'] + 1}" in applies[0]["steps"][0]
