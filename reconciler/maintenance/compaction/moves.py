"""Estimates how many files come of moving old partitions into the current spec."""

from collections import defaultdict
from collections.abc import Iterable
from math import prod

from reconciler.core.files import DataFile
from reconciler.core.layout import VOID, PartitionField
from reconciler.core.table import LiveTable
from reconciler.maintenance.compaction.sizing import expected_files
from reconciler.maintenance.compaction.values import Value, show_value, source_type, value_type

_HOURS = {"year": 8760, "month": 730, "date": 24, "hour": 1}


def files_after_move(live: LiveTable, partitions: Iterable[tuple[DataFile, ...]], target: int) -> int:
    """Only the rows can tell how many values a new column has, so such a field counts as one."""
    specs = {spec.id: spec.fields for spec in live.specs}
    merged: dict[tuple[tuple[object, int], ...], list[DataFile]] = defaultdict(list)
    for files in partitions:
        old = list(zip(specs[files[0].spec_id], files[0].partition, strict=True))
        merged[tuple(_outcome(live, new, old) for new in specs[live.spec_id] if new.transform != VOID)] += files
    total = 0
    for outcomes, held in merged.items():
        ways = min(prod(ways for _, ways in outcomes), max(sum(file.rows for file in held), 1))
        total += ways * expected_files(sum(file.size for file in held) // ways, target)
    return total


def _outcome(live: LiveTable, new: PartitionField, old: list[tuple[PartitionField, Value]]) -> tuple[object, int]:
    """What tells one old partition's new values from another's, and how many they are."""
    source = source_type(live, new)
    unit = value_type(new.transform.name, source)
    for field, value in old:
        if field.source != new.source or field.transform == VOID:
            continue
        if field.transform == new.transform or value is None:
            return value, 1
        was = value_type(field.transform.name, source)
        if was.name in _HOURS and unit.name in _HOURS and isinstance(value, int):
            if _HOURS[was.name] >= _HOURS[unit.name]:
                return value, _HOURS[was.name] // _HOURS[unit.name]
            return show_value(value, was)[: len(show_value(0, unit))], 1
    return None, (new.transform.width or 1) if new.transform.name == "bucket" else 1
