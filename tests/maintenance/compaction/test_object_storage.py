"""Reading ahead, streaming and cleaning up on S3."""

from reconciler.core.errors import ReconcileError
from tests.maintenance.compaction.tables import NAME, before_commits, compact, create, noise, paths
from tests.support.lakehouse import Lakehouse


def test_small_and_large_objects_are_compacted_and_a_failure_leaves_none(tmp_path, s3, monkeypatch):
    bucket = s3.new_bucket()
    catalog = {"type": "sql", "uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": bucket}
    lake = Lakehouse(tmp_path, catalog | s3.properties, compaction={"memory": "16MB"})
    table = create(lake)
    for start, rows in [(0, 10), (10, 150_000), (150_010, 10)]:
        table.append(noise(start, rows))
    inputs = paths(lake)

    def refuse():
        raise ReconcileError("the catalog is down")

    before_commits(monkeypatch, refuse)
    assert lake.run("compact", NAME, "--yes").status == 1
    assert {key for key in s3.keys(bucket) if key.endswith(".parquet")} == inputs
    compact(lake)
    assert len(paths(lake)) == 1
    assert sorted(lake.table(NAME).scan().to_arrow()["id"].to_pylist()) == list(range(150_020))
