"""Creates new data files: chooses their locations and encodings, and collects their statistics."""

import contextlib
import uuid
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote_plus

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.partitioning import PartitionKey
from pyiceberg.table import Table
from pyiceberg.table.locations import LocationProvider, load_location_provider

from reconciler.core.files import NewFile, Partition
from reconciler.core.types import Primitive
from reconciler.iceberg.rewrite.columns import arrow_schema
from reconciler.iceberg.rewrite.encoding import leaves, row_group_size, writer_options
from reconciler.iceberg.rewrite.statistics import Metrics
from reconciler.maintenance.compaction.values import show_value, value_type
from reconciler.storage.deletion import Ownership, delete_files
from reconciler.storage.filesystem import Storage

_LONGEST_FOLDER = 200
_SAMPLE_ROWS = 20_000
_TRIAL_ROWS = 4_000


@dataclass(frozen=True)
class _Folder(PartitionKey):
    """A partition key with a ready-made path. PyIceberg's own fails if two partition fields share a column."""

    path: str

    def to_path(self) -> str:
        return self.path


def _location_provider(table: Table) -> LocationProvider:
    """PyIceberg knows only `write.data.path`. Older tables name their data folder with one of its predecessors."""
    properties = table.properties
    hashed = properties.get("write.object-storage.enabled", "").lower() == "true"
    keys = ["write.data.path", *(["write.object-storage.path"] if hashed else []), "write.folder-storage.path"]
    folder = next(filter(None, map(properties.get, keys)), "")
    return load_location_provider(table.location(), {**properties, "write.data.path": folder})


class Output:
    """The files of one task."""

    def __init__(self, storage: Storage, table: Table, not_utf8: Set[int] = frozenset()) -> None:
        """The string columns in `not_utf8` get no Parquet statistics."""
        self._storage, self._table, self._not_utf8 = storage, table, not_utf8
        self._locations = _location_provider(table)
        self._leaves = list(leaves(table.schema().fields))
        self._schema = arrow_schema(table.schema().fields)
        self._options: dict[str, Any] = {}
        self._name = uuid.uuid4()
        self._created: list[str] = []
        self._open: contextlib.ExitStack = contextlib.ExitStack()
        order = table.sort_order()
        self._metrics = Metrics(table.properties, self._leaves, {field.source_id for field in order.fields})
        self._order_id = order.order_id if order.fields else 0
        self.row_group_size = row_group_size(table.properties)
        self.row_size = 0.0
        """The bytes that a row takes on disk, estimated from recent row groups."""
        self.footer = 0
        """The size of the footer of a file with no row groups."""
        self.footer_per_group = 0

    def calibrate(self, rows: pa.Table, most_rows: int, target: int) -> None:
        """Choose the encodings from the first rows, and measure the sizes of a row and of the footer."""
        if self._options:
            return
        sample = rows.slice(0, _SAMPLE_ROWS)
        self._options = writer_options(self._table.properties, self._leaves, sample, len(sample), self._not_utf8)
        self.row_size = self.trial(sample.slice(0, _TRIAL_ROWS))[0] / min(len(sample), _TRIAL_ROWS)
        if self._options["bloom_filter_options"]:
            most_rows = min(most_rows, int(2 * min(target, self.row_group_size) / self.row_size) + 1)
            self._options = writer_options(self._table.properties, self._leaves, sample, most_rows, self._not_utf8)
        self.footer = self.trial(sample.slice(0, 0))[1]
        self.footer_per_group = max(self.trial(sample.slice(0, 100))[1] - self.footer, 0)

    def trial(self, rows: pa.Table) -> tuple[int, int]:
        """Encode the rows as one row group without storing it. Return its size and that of the footer."""
        sink = pa.MockOutputStream()
        with pq.ParquetWriter(sink, self._schema, **self._options) as writer:
            if len(rows):
                writer.write_table(rows, len(rows))
            body = sink.size()
        return body, sink.size() - body

    def start(self, spec_id: int, partition: Partition) -> None:
        name = f"{self._name}-{len(self._created):05d}.parquet"
        self._created.append(self._locations.new_data_location(name, self._folder(spec_id, partition)))
        self._place, self._footers, self._nans = (spec_id, partition), list[pq.FileMetaData](), Counter[int]()
        self._stream = self._open.enter_context(self._storage.create(self._created[-1]))
        writer = pq.ParquetWriter(self._stream, self._schema, metadata_collector=self._footers, **self._options)
        self._writer = self._open.enter_context(writer)

    def write(self, rows: pa.Table) -> int:
        """Add one row group to the open file, and return its size."""
        before = self._stream.tell()
        self._writer.write_table(rows, len(rows))
        self._nans.update(self._metrics.nans(rows))
        return int(self._stream.tell() - before)

    def finish(self) -> NewFile:
        body = self._stream.tell()
        self._writer.close()
        size, footer = self._stream.tell(), self._footers[0]
        self._open.close()
        self.footer_per_group = max(size - body - self.footer, 0) // footer.num_row_groups
        spec_id, partition = self._place
        statistics = self._metrics.of(footer, self._nans)
        return NewFile(self._created[-1], size, footer.num_rows, spec_id, partition, self._order_id, **statistics)

    def discard(self) -> None:
        """Delete this task's files, whatever `gc.enabled` says. Call it only if no commit can reference them."""
        with contextlib.suppress(Exception):
            self._open.close()
        for location in self._created:
            delete_files(self._storage, [location], Ownership.of_uncommitted(location.rpartition("/")[0]))

    def _folder(self, spec_id: int, partition: Partition) -> PartitionKey | None:
        spec, schema = self._table.specs()[spec_id], self._table.schema()
        parts = []
        for field, value in zip(spec.fields, partition, strict=True):
            known = field.source_id in schema.field_ids
            source = Primitive(str(schema.find_type(field.source_id)).replace(" ", "") if known else "unknown")
            shown = show_value(value, value_type(str(field.transform).partition("[")[0], source))
            parts.append(f"{quote_plus(field.name)}={quote_plus(shown)}"[:_LONGEST_FOLDER])
        return _Folder([], spec, schema, "/".join(parts)) if parts else None
