"""What definition rules ask about a table's files and past."""

import json
from collections import Counter, defaultdict
from typing import Any

from pyiceberg.table import Table

from reconciler.core.properties import NAME_MAPPING
from reconciler.core.types import Field, children
from reconciler.iceberg.convert import read_fields
from reconciler.iceberg.manifests import read_inventory
from reconciler.iceberg.observe import summary_total
from reconciler.storage.filesystem import Storage


def bytes_by_spec(storage: Storage, table: Table) -> dict[int, int]:
    snapshot = table.current_snapshot()
    total = summary_total(snapshot, "total-files-size") if snapshot else 0
    if total is not None and len(table.metadata.partition_specs) == 1:
        return {table.metadata.default_spec_id: total}
    sizes: Counter[int] = Counter()
    for file in read_inventory(storage, table).data:
        sizes[file.spec_id] += file.size
    return sizes


def equality_delete_keys(storage: Storage, table: Table) -> frozenset[int]:
    heads = {ref.snapshot_id for ref in table.refs().values() if ref.snapshot_ref_type == "branch"}
    return frozenset(
        id_
        for snapshot in table.metadata.snapshots
        if snapshot.snapshot_id in heads and summary_total(snapshot, "total-delete-files") != 0
        for file in read_inventory(storage, table, snapshot.snapshot_id).deletes
        for id_ in file.equality_ids
    )


def past_names(table: Table) -> dict[tuple[int, str], frozenset[int]]:
    found: defaultdict[tuple[int, str], set[int]] = defaultdict(set)

    def from_schema(fields: tuple[Field, ...], parent: int) -> None:
        for each in fields:
            found[parent, each.name].add(each.id)
            from_schema(children(each.type), each.id)

    def from_mapping(entries: list[dict[str, Any]], parent: int) -> None:
        for entry in entries:
            id_ = entry.get("field-id") or -1
            for name in entry["names"]:
                found[parent, name].add(id_)
            from_mapping(entry.get("fields") or [], id_)

    for schema in table.metadata.schemas:
        from_schema(read_fields(schema.fields), 0)
    from_mapping(json.loads(table.properties.get(NAME_MAPPING, "[]")), 0)
    return {key: frozenset(ids) for key, ids in found.items()}
