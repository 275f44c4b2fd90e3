"""One table under retention, a clock that can be moved, and a reader that judges what is left."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
from pyiceberg.table.update import AssertTableUUID, SetSnapshotRefUpdate

NOW = datetime.now(UTC)
TODAY = NOW.replace(hour=0, minute=0, second=0, microsecond=0)
WEEK = timedelta(days=7)
COLUMNS = [{"name": "id", "type": "long"}, {"name": "ts", "type": "timestamptz"}]


def days_ago(days, **more):
    return TODAY - timedelta(days=days) + timedelta(**more)


def instant():
    """A time that lies strictly between the commits before it and those after it."""
    time.sleep(0.003)
    moment = datetime.now(UTC)
    time.sleep(0.003)
    return moment


class Scene:
    """`judge` is None where PyIceberg reads the rows. The CLI takes `now` for the time, once that is set."""

    def __init__(self, lake, judge=None, s3=None, name="db.t"):
        self.lake, self.judge, self.s3, self.name = lake, judge, s3, name
        self.now = None
        self.declaration = {"table": name, "columns": COLUMNS}

    def declare(self, **keys):
        self.declaration = {key: value for key, value in (self.declaration | keys).items() if value is not None}
        self.lake.declare(self.declaration)

    def create(self, **keys):
        self.declare(**keys)
        self.lake.apply()

    @property
    def table(self):
        return self.lake.table(self.name)

    @property
    def spark_name(self):
        return f"{self.judge.attach(self.lake.catalog)}.{self.name}"

    def append(self, *rows, **options):
        """A row is an id, or a value for each column. Returns the snapshot's id."""
        table = self.table
        schema = table.schema().as_arrow()
        records = [dict(zip(schema.names, row if isinstance(row, tuple) else (row,), strict=False)) for row in rows]
        table.append(pa.Table.from_pylist(records, schema=schema), **options)
        return table.snapshots()[-1].snapshot_id

    def replace_rows(self, *rows):
        self.table.delete()
        return self.append(*rows)

    def point(self, name, snapshot_id, type="branch", **settings):
        table = self.table
        update = SetSnapshotRefUpdate(ref_name=name, snapshot_id=snapshot_id, type=type, **settings)
        self.lake.catalog.commit_table(table, (AssertTableUUID(uuid=table.metadata.table_uuid),), (update,))

    def snapshots(self):
        return [snapshot.snapshot_id for snapshot in self.table.snapshots()]

    def ids(self, snapshot_id=None):
        table = self.table
        if self.judge:
            return sorted(row["id"] for row in self.judge.rows(table.metadata_location, snapshot_id=snapshot_id))
        return sorted(table.scan(snapshot_id=snapshot_id, selected_fields=("id",)).to_arrow()["id"].to_pylist())

    def data_files(self):
        return {task.file.file_path for task in self.table.scan().plan_files()}

    def files(self, folder=""):
        location = f"{self.table.location()}/{folder}"
        if location.startswith("s3"):
            return set(self.s3.keys(location))
        return {f"file://{path}" for path in Path(location.removeprefix("file://")).rglob("*") if path.is_file()}

    def put(self, path, content=b"stray"):
        table = self.table
        with table.io.new_output(f"{table.location()}/{path}").create(overwrite=True) as file:
            file.write(content)
        return f"{table.location()}/{path}"

    def step(self, kind):
        plan = self.lake.plan()
        steps = [step for table in plan.json["tables"] for step in table["steps"] if step["kind"] == kind]
        assert len(steps) == 1, plan.text
        return steps[0]

    def apply(self):
        outcome = self.lake.apply()
        self.lake.assert_converged()
        return outcome

    def assert_blocked(self, code):
        """In the plan and in the apply, which deletes nothing. Returns what the apply printed."""
        before = self.files()
        assert self.lake.plan().blocked == [code]
        outcome = self.lake.run("apply", "--yes")
        assert outcome.status == 1 and before <= self.files()
        return " ".join(outcome.text.split())

    def assert_no_garbage(self):
        """Every stored file is one that the metadata reaches, by Java's own search where there is Java."""
        table = self.table
        if self.judge:
            java = self.judge.spark._jvm.org.apache.iceberg.spark.actions
            search = java.SparkActions.get().deleteOrphanFiles(self.judge.java_table(self.spark_name))
            found = search.olderThan(int(time.time() * 1000) + 60_000).usePrefixListing(True).execute()
            # PyArrow marks a folder on S3 with an empty object when a test deletes a file from it.
            files = [location for location in found.orphanFileLocations() if not location.endswith("/")]
            assert not files, files
            return
        reached = {table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log)}
        reached |= {each.statistics_path for each in (*table.metadata.statistics, *table.metadata.partition_statistics)}
        for snapshot in table.snapshots():
            reached.add(snapshot.manifest_list)
            for manifest in snapshot.manifests(table.io):
                reached.add(manifest.manifest_path)
                reached |= {entry.data_file.file_path for entry in manifest.fetch_manifest_entry(table.io)}
        assert self.files() == reached
