"""Tables whose files the tests write by hand, with plain PyArrow, and read back the same way."""

import uuid
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntryStatus
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.typedef import Record

from reconciler.iceberg.rewrite import runner
from tests.support.files import path_of

NAME = "db.t"
NOISE = pa.schema([("id", pa.int64()), ("part", pa.string()), ("noise", pa.float64())])


def create(lake, schema=NOISE, partition_by=(), **properties):
    lake.catalog.create_namespace_if_not_exists("db")
    table = lake.catalog.create_table(NAME, schema, properties=properties)
    if partition_by:
        with table.update_spec() as spec:
            for column in partition_by:
                spec.add_identity(column)
    return table


def noise(start, rows, part="a"):
    """About 10 bytes a row, however it is compressed."""
    values = np.random.default_rng(start).random(rows)
    return pa.table([np.arange(start, start + rows), [part] * rows, values], schema=NOISE)


def write(table, rows, partition=(), as_is=False, stated=None, **options):
    """A data file for `add`. Unless `as_is`, the rows get the table's types and field ids."""
    if not as_is:
        schema = table.schema().as_arrow()
        rows = pa.Table.from_pylist(rows, schema) if isinstance(rows, list) else rows.cast(schema)
    path = path_of(f"{table.location()}/data/input-{uuid.uuid4().hex}.parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows, path, **{"compression": "zstd", "data_page_version": "1.0"} | options)
    fields = {"record_count": len(rows), "file_size_in_bytes": path.stat().st_size, "file_format": FileFormat.PARQUET}
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=f"file://{path}",
        partition=Record(*partition),
        **fields | (stated or {}),
    )
    file.spec_id = table.spec().spec_id
    return file


def add(table, *files):
    # PyIceberg spells each partition for the snapshot's summary, and fails on a year after 9999.
    spelling = mock.patch.object(PartitionSpec, "partition_to_path", lambda _, values, schema: repr(values))
    with spelling, table.transaction() as change, change.update_snapshot().fast_append() as append:
        for file in files:
            append.append_data_file(file)


def fill(table, sizes, part="a", start=0, **options):
    """Adds a file of `noise` for each number of rows."""
    starts = np.cumsum([start, *sizes]).tolist()
    partition = [part] * len(table.spec().fields)
    add(table, *(write(table, noise(starts[at], n, part), partition, **options) for at, n in enumerate(sizes)))


def live_files(lake, name=NAME, deletes=False):
    """As PyIceberg decodes the manifests."""
    table = lake.table(name)
    found = []
    for manifest in table.current_snapshot().manifests(table.io):
        for entry in manifest.fetch_manifest_entry(table.io):
            if entry.status != ManifestEntryStatus.DELETED and bool(entry.data_file.content) == deletes:
                entry.data_file.spec_id = manifest.partition_spec_id
                found.append(entry.data_file)
    return sorted(found, key=lambda file: file.file_path)


def paths(lake):
    return {file.file_path for file in live_files(lake)}


def stored(file):
    return pq.ParquetFile(path_of(file.file_path)).read()


def stored_rows(lake):
    return [row for file in live_files(lake) for row in stored(file).to_pylist()]


def ids(lake):
    return sorted(id_ for file in live_files(lake) for id_ in stored(file)["id"].to_pylist())


def on_disk(lake):
    return {f"file://{path}" for path in lake.warehouse.rglob("*.parquet")}


def compact(lake, *arguments, name=NAME):
    outcome = lake.run("compact", name, "--yes", "--debug", *arguments)
    assert outcome.status == 0, outcome.text
    return outcome


def assert_nothing_to_compact(lake, *arguments, name=NAME):
    outcome = lake.run("compact", name, "--dry-run", *arguments)
    assert outcome.status == 0 and "~ compact" not in outcome.stdout, outcome.text


def declare(lake, name=NAME, **files):
    lake.declare({"table": name, "definition": "external", "files": files})


def before_commits(monkeypatch, *actions):
    """Runs each action before one of the next rewrites' commits. Returns the list of rewrites that were tried."""
    real, waiting, tried = runner.commit_rewrite, list(actions), []

    def commit(catalog, table, rewrite, *rest):
        tried.append(rewrite)
        if waiting:
            waiting.pop(0)()
        return real(catalog, table, rewrite, *rest)

    monkeypatch.setattr(runner, "commit_rewrite", commit)
    return tried
