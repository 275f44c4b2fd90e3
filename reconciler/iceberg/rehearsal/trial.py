"""The three checks. The table's own storage is only read: all that is written goes to the local scratch folder."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice, zip_longest
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyiceberg.table import Table
from pyiceberg.table.metadata import new_table_metadata

from reconciler.catalogs import metadata_file
from reconciler.catalogs.catalog import Catalog
from reconciler.catalogs.table_io import TableIO, make_table
from reconciler.core.errors import ReconcileError
from reconciler.core.files import DataFile, Inventory
from reconciler.core.table import LiveTable
from reconciler.core.units import count, some
from reconciler.definition.change import Change
from reconciler.definition.rehearsal import NotRehearsable
from reconciler.iceberg.convert import write_order, write_schema, write_spec
from reconciler.iceberg.definition import definition_updates
from reconciler.iceberg.manifests import read_inventory
from reconciler.iceberg.rehearsal.values import differences, made_up_rows
from reconciler.iceberg.rewrite.columns import arrow_schema
from reconciler.iceberg.rewrite.source import SnapshotRows
from reconciler.iceberg.rewrite.task import write_rows
from reconciler.storage.filesystem import Storage

_SAMPLE_FILES = 20
_PLACING = ("write.data.", "write.metadata.path", "write.folder-storage.", "write.object-storage.", "write.py-location")
"""The properties that could send a new file anywhere but under the table's location."""


def try_change(catalog: Catalog, live: LiveTable | None, change: Change, rows: int) -> Iterator[str]:
    """Yields each check as it passes."""
    with TemporaryDirectory(prefix="reconcile-rehearsal-") as folder:
        scratch = _scratch_table(live, change, folder)
        yield f"{'a copy of the metadata' if live else 'a scratch table'} takes {count(len(change.steps), 'step')}"
        try:
            arrow_schema(scratch.schema().fields + (live.handle.schema().fields if live else ()))
        except ReconcileError as error:
            raise NotRehearsable(str(error)) from error
        sample: list[pa.Table] = []
        if live:
            sample = _read_old_rows(catalog.storage(live.handle), live.handle, scratch, rows)
            read = f"{count(sum(map(len, sample)), 'old row')} of {count(len(sample), 'file')}"
            yield f"{read} read the same through the new definition" if sample else "there are no old rows to read"
        yield _write_and_read_back(scratch, [*sample, made_up_rows(scratch.schema().fields)])


def _scratch_table(live: LiveTable | None, change: Change, folder: str) -> Table:
    new = change.result.definition
    if live:
        updates = list(definition_updates(live.handle.metadata, live, change.result))
        document = metadata_file.updated(
            metadata_file.dump(live.handle.metadata), live.handle.metadata_location, updates
        )
    else:
        properties = new.properties | {"format-version": str(min(new.format_version or 2, 2))}
        layout = write_schema(new), write_spec(new.partition_by), write_order(new)
        document = metadata_file.dump(new_table_metadata(*layout, folder, properties))
    kept = {key: value for key, value in document.get("properties", {}).items() if not key.startswith(_PLACING)}
    metadata = metadata_file.parse(document | {"location": folder, "properties": kept})
    return make_table(change.result.name, metadata, f"{folder}/metadata.json", TableIO(Storage({})))


def _spread(files: Sequence[DataFile]) -> list[DataFile]:
    """Files of every spec, and of every age within each."""
    by_age = sorted(files, key=lambda file: (file.sequence, file.path))
    picks = []
    for spec_id in sorted({file.spec_id for file in files}):
        own = [file for file in by_age if file.spec_id == spec_id]
        picks.append(own[:: -(-len(own) // _SAMPLE_FILES)])
    return list(islice(filter(None, chain.from_iterable(zip_longest(*picks))), _SAMPLE_FILES))


def _first_rows(source: SnapshotRows, file: DataFile, most: int) -> pa.Table:
    taken = [arrow_schema(source.table.schema().fields).empty_table()]
    with closing(source.rows([file])) as pieces:
        for piece in pieces:
            taken.append(piece)
            if sum(map(len, taken)) >= most:
                break
    rows = pa.concat_tables(taken)
    return rows.take(pa.array(range(min(most, len(rows))), pa.int64()))  # a slice would keep the whole piece in memory


def _read_old_rows(storage: Storage, table: Table, scratch: Table, rows: int) -> list[pa.Table]:
    inventory = read_inventory(storage, table)
    files = _spread([file for file in inventory.data if file.format == "PARQUET"])[:rows]
    if (inventory.data and not files) or any(file.format != "PARQUET" for file in inventory.deletes):
        raise NotRehearsable("its rows or deletes are in files other than Parquet, which only Spark reads")
    before, after = SnapshotRows(storage, table, inventory), SnapshotRows(storage, scratch, inventory)
    old_type, new_type = table.schema().as_struct(), scratch.schema().as_struct()
    sample: list[pa.Table] = []
    for done, file in enumerate(files):
        share = (rows - sum(map(len, sample))) // (len(files) - done)
        old, new = _first_rows(before, file, share), _first_rows(after, file, share)
        if len(old) != len(new):
            raise ReconcileError(f"{file.path} gives {count(len(new), 'row')} where it gave {len(old):,}")
        pairs = zip(old.to_pylist(), new.to_pylist(), strict=True)
        # Columns are named and values are not, because the report may end up in a public log.
        if changed := {path for was, now in pairs for path in differences(was, old_type, now, new_type)}:
            raise ReconcileError(f"{file.path} would read other values in {some(sorted(changed))}")
        sample += [new] if len(new) else []
    return sample


def _write_and_read_back(scratch: Table, pieces: list[pa.Table]) -> str:
    local = Storage({})
    written = write_rows(local, scratch, pieces)
    files = tuple(DataFile(new.path, new.size, new.rows, new.spec_id, new.partition) for new in written)
    read = SnapshotRows(local, scratch, Inventory(data=files)).rows(files)
    sent, back = (Counter(repr(row) for piece in each for row in piece.to_pylist()) for each in (pieces, read))
    if sent != back:
        raise ReconcileError(
            f"{(sent - back).total():,} of {count(sent.total(), 'new row')} did not read back the same"
        )
    partitions = f" to {count(len({file.partition for file in files}), 'partition')}" if files[0].partition else ""
    return f"{count(sent.total(), 'new row')} written{partitions} and read back"
